// A page of faults, beside the selected one.

/** @import { Fault, FaultState } from "../faults" */
/** @import { Content } from "./dom.js" */
import { button, h } from "./dom.js";
import { renderFaultPanels } from "./fault.js";
import { capitalize, formatCount, formatDuration } from "./format.js";
import { empty, panel } from "./overview.js";
import { escapeHidden } from "./record.js";
import {
  changeQuery,
  getFaultPath,
  getFaultQuery,
  getListRange,
  getQuery,
  isSearchRoute,
  makeListLink,
} from "./route.js";
import { getCurrentPage, getFaultsError, getSelectedFault, getSupersededMark } from "./selection.js";

/** @type {FaultState[]} */
const STATES = ["open", "replayed", "discarded"];
const MAX_ROW_TEXT_LENGTH = 120;

/** @param {string} text */
const truncateText = (text) => (text.length > MAX_ROW_TEXT_LENGTH ? `${text.slice(0, MAX_ROW_TEXT_LENGTH)}…` : text);

/** @param {Fault} fault @param {number} now */
function renderRow(fault, now) {
  const { record, source, attempt } = fault;
  const isSelected = getQuery().get("fault") === getFaultPath(fault);
  return h(
    "a.fault-row",
    { href: changeQuery(getFaultQuery(fault)), "data-key": getFaultPath(fault), "aria-current": isSelected && "true" },
    record.key === null ? h("em", {}, "No key") : h("code", {}, escapeHidden(truncateText(record.key))),
    h("span.note", {}, `${formatDuration(now - Date.parse(fault.failed_at))} ago`),
    isSearchRoute() && h("span.detail", {}, h("span.tag", {}, fault.stage), escapeHidden(truncateText(fault.what))),
    h(
      "span.detail.note",
      {},
      getSupersededMark(fault) === true && h("span.tag.warn", {}, "superseded"),
      attempt > 1 && h("span.tag", {}, `attempt ${attempt}`),
      source.topic && `${source.topic} ${source.partition}:${source.offset}`,
    ),
  );
}

/** @param {Record<FaultState, number>} counts @param {Content} filters @param {number} now */
function renderList(counts, filters, now) {
  const [{ state, skip }, page] = [getListRange(), getCurrentPage()];
  const renderTab = (/** @type {FaultState} */ it) =>
    h(
      "a",
      { href: makeListLink(it, 0), "aria-current": it === state && "page" },
      `${capitalize(it)} ${formatCount(counts[it])}`,
    );
  const tabs = h("nav.segments", { "aria-label": "State" }, STATES.map(renderTab));
  if (!page) return panel("Faults", null, tabs, filters, empty("Reading…", ""));
  const { faults, size, total } = page;
  const renderPageLink = (/** @type {string} */ label, /** @type {number} */ to) =>
    h("a", { href: makeListLink(state, Math.max(0, to)), "data-key": label }, label);
  const range = `${formatCount(skip + 1)} to ${formatCount(skip + faults.length)} of ${formatCount(total)}`;
  const rows = faults.map((fault) => renderRow(fault, now));
  return panel(
    "Faults",
    button("Refresh", "relist", { class: "quiet" }),
    tabs,
    filters,
    rows.length
      ? h("div.rows", {}, rows)
      : empty(total ? "These faults have expired" : `No ${state} faults`, "There are none here."),
    faults.some((fault) => getSupersededMark(fault) === "unknown") &&
      h("p.note.list-note", {}, "These rows were not checked for later records. The Superseded filter checks them."),
    total > 0 &&
      h(
        "footer.strip",
        {},
        h("span", { "data-key": "range" }, rows.length > 0 && range),
        skip > 0 && renderPageLink("Previous", skip - size),
        skip + size < total && renderPageLink("Next", skip + size),
      ),
  );
}

export function renderSelectedFault() {
  const [fault, error] = [getSelectedFault(), getFaultsError()];
  const missing = `${getQuery().get("id") ?? "It"} has expired, or its stage or its fault topic has been removed.`;
  return h(
    "div.stack",
    { "data-key": "selected" },
    error && h("pre.outcome.bad", { role: "alert", "data-key": "error" }, `The faults could not be read. ${error}`),
    fault && renderFaultPanels(fault),
    fault === null && panel("Fault", null, empty("This fault no longer exists", missing)),
  );
}

/** @param {Record<FaultState, number>} counts @param {Content} filters @param {number} now */
export const renderFaultBrowser = (counts, filters, now) =>
  h("div.split", { "data-key": "split" }, renderList(counts, filters, now), renderSelectedFault());

/** @param {boolean | null} current @param {(value: string | null) => string} makeFilterLink */
export function renderSupersededFilter(current, makeFilterLink) {
  /** @type {[string, string | null, boolean | null][]} */
  const choices = [
    ["All", null, null],
    ["Superseded", "yes", true],
    ["Not superseded", "no", false],
  ];
  const links = choices.map(([label, parameter, value]) =>
    h("a", { href: makeFilterLink(parameter), "aria-current": value === current && "page" }, label),
  );
  return h("nav.segments", { "aria-label": "Superseded filter", "data-key": "superseded" }, links);
}
