// The search box, and the page of its results.

/** @import { Group, Overview } from "../api" */
/** @import { Progress, SearchResults } from "../faults" */
import { h } from "./dom.js";
import { formatCount, formatQuantity } from "./format.js";
import { renderProgress } from "./job.js";
import { renderCauseButtons } from "./job_request.js";
import { renderFaultBrowser, renderSelectedFault, renderSupersededFilter } from "./list.js";
import { panel } from "./overview.js";
import { escapeHidden } from "./record.js";
import { changeQuery, makeSearchLink } from "./route.js";
import { getSearch, getSearchQuery, resetSearch } from "./search_state.js";
import { makeLink, store } from "./store.js";

const MODES = { text: "Text or id", key: "Exact key", condition: "Bloblang condition" };
/** A change of the search starts at its first page, with no selection. */
const FIRST_PAGE = { skip: null, fault: null, id: null };

export function renderSearchBox() {
  const { by, text } = getSearchQuery();
  const options = Object.entries(MODES).map(([value, label]) => h("option", { value, selected: value === by }, label));
  return h(
    "form.search",
    { role: "search", "aria-label": "Faults", "data-submit": "search", "data-key": `search ${by} ${text}` },
    h("input", {
      type: "search",
      name: "q",
      value: text,
      placeholder: "Search the faults of all causes",
      "aria-label": "Search faults",
      autocomplete: "off",
      spellcheck: "false",
    }),
    h("select", { name: "by", "aria-label": "Search by" }, options),
    h("button", { type: "submit" }, "Search"),
  );
}

/** The box always searches all causes. @param {Record<string, string>} fields */
export function submitSearch({ q, by }) {
  location.hash = makeSearchLink({ q: by === "key" ? q : q.trim(), by });
  return resetSearch();
}

/** @param {Progress | null | undefined} progress */
const renderSearchProgress = (progress) =>
  h(
    "div.banner",
    { role: "status", "data-key": "progress" },
    h("div", {}, renderProgress(progress?.stage ? `Searching ${progress.stage}` : "Searching", progress)),
    h("a", { href: makeLink() }, "Cancel"),
  );

/** @param {Group} group */
const renderGroupRow = (group) =>
  h(
    "li",
    { "data-key": `${group.stage}/${group.group}` },
    h(
      "div",
      {},
      h("a", { href: makeLink(group.stage, group.group) }, escapeHidden(group.shape || "(no message)")),
      h(
        "p.note",
        {},
        h("span.tag", {}, group.stage),
        `${formatCount(group.open)} open, ${formatCount(group.replayed + group.discarded)} closed`,
      ),
    ),
    group.group !== "other" && h("div.tools", {}, renderCauseButtons(group, true)),
  );

/** @param {SearchResults} results @param {number} now */
function renderResults(results, now) {
  const { groups, group_count, untested } = results;
  const [reason] = untested.reasons.toSorted((a, b) => b.count - a.count);
  const filter = renderSupersededFilter(getSearchQuery().superseded, (superseded) =>
    changeQuery({ superseded, ...FIRST_PAGE }),
  );
  const omitted = `${formatQuantity(untested.total, "fault")} could not be tested, and did not match`;
  return [
    reason && h("p.outcome.warn", { "data-key": "untested" }, escapeHidden(`${omitted}: ${reason.why}`)),
    group_count > 0 &&
      panel(
        "Matches by cause",
        h("span.note", {}, group_count > groups.length && `The first ${groups.length} of ${formatCount(group_count)}.`),
        h("ul.matches", {}, groups.map(renderGroupRow)),
      ),
    renderFaultBrowser(results, filter, now),
  ];
}

/** @param {Overview} overview @param {Element[]} jobs */
export function renderSearchPage({ topology, now_ms }, jobs) {
  const [{ stage, group }, { progress, error, results } = {}] = [getSearchQuery(), getSearch()?.response];
  const total = results ? results.open + results.replayed + results.discarded : 0;
  const title = results ? `${formatQuantity(total, "fault")} ${total === 1 ? "matches" : "match"}` : "Search";
  const cause = store.groups?.groups.find((it) => it.stage === stage && it.group === group)?.shape ?? group;
  const scope = stage && [
    "Only in ",
    h("a", { href: group ? makeLink(stage, group) : makeLink(stage) }, escapeHidden(cause ?? stage)),
    ". ",
    h("a", { href: changeQuery({ stage: null, group: null, ...FIRST_PAGE }) }, "Search all causes"),
  ];
  return [
    h("nav.crumbs", { "aria-label": "Breadcrumb" }, h("a", { href: makeLink() }, topology), " / search"),
    h("div.heading", { "data-key": "search" }, h("div", {}, h("h1", { tabindex: -1 }, title), h("p.note", {}, scope))),
    ...jobs,
    error && h("pre.outcome.bad", { role: "alert", "data-key": "error" }, escapeHidden(error)),
    ...(results
      ? renderResults(results, now_ms)
      : error
        ? []
        : [renderSearchProgress(progress), renderSelectedFault()]),
  ];
}
