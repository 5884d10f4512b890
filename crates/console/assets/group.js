// The page of one cause.

/** @import { Group, Groups, Overview } from "../api" */
import { h } from "./dom.js";
import { formatCount, formatDuration } from "./format.js";
import { renderCauseButtons } from "./job_request.js";
import { renderFaultBrowser, renderSelectedFault, renderSupersededFilter } from "./list.js";
import { empty, getStepName, panel, tile } from "./overview.js";
import { escapeHidden } from "./record.js";
import { makeSearchLink } from "./route.js";
import { getCurrentGroup, makeLink, parseRoute, store } from "./store.js";
import { trendView, windowPicker } from "./trend.js";

/** @param {Group} group @param {Groups} groups @param {number} now */
const summary = (group, groups, now) =>
  h(
    "dl.tiles",
    { "data-key": "summary" },
    tile(
      "Open",
      formatCount(group.open),
      group.expires_ms ? `the oldest expires in ${formatDuration(group.expires_ms - now)}` : "",
      group.open > 0,
    ),
    tile(
      "Last seen",
      `${formatDuration(now - group.last_ms)} ago`,
      `first seen ${formatDuration(now - group.first_ms)} ago`,
    ),
    h("div.tile.wide", {}, h("dt", {}, "Failures", windowPicker()), h("dd", {}, trendView(group, groups))),
  );

/** @param {Overview} overview @param {Element[]} jobs */
export function groupPage({ topology, now_ms }, jobs) {
  const [group, { stage }] = [getCurrentGroup(), parseRoute()];
  const crumbs = h(
    "nav.crumbs",
    { "aria-label": "Breadcrumb" },
    h("a", { href: makeLink() }, topology),
    " / ",
    h("a", { href: makeLink(stage) }, stage),
  );
  if (!group || !store.groups) {
    const why = store.groups ? "Its faults have expired, or have failed again for another cause." : "";
    return [
      crumbs,
      ...jobs,
      panel("Group", null, empty(store.groups ? "There is no such group now" : "Reading the faults…", why)),
      renderSelectedFault(),
    ];
  }
  const title = h(
    "div",
    {},
    h("h1", { tabindex: -1 }, escapeHidden(group.shape || "(no message)")),
    h(
      "p.note",
      {},
      h("span.tag", {}, `${group.kind} ${group.code}`),
      `${getStepName(group)} · group `,
      h("code", {}, group.group),
    ),
  );
  const makeFilterLink = (/** @type {string | null} */ superseded) =>
    superseded ? makeSearchLink({ stage, group: group.group, superseded }) : makeLink(stage, group.group);
  return [
    crumbs,
    h(
      "div.heading",
      { "data-key": "heading" },
      title,
      group.group !== "other" && h("div.tools", {}, renderCauseButtons(group)),
    ),
    ...jobs,
    summary(group, store.groups, now_ms),
    renderFaultBrowser(group, group.group !== "other" && renderSupersededFilter(null, makeFilterLink), now_ms),
  ];
}
