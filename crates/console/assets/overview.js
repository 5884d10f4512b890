// The first page: totals, the graph, and the faults by cause.

/** @import { Group, Groups, Overview, Stage } from "../api" */
/** @import { Content } from "./dom.js" */
import { h } from "./dom.js";
import { formatCompact, formatCount, formatDuration, formatQuantity } from "./format.js";
import { escapeHidden } from "./record.js";
import { renderStateTable } from "./state.js";
import { computeRate, getStageStatus, getStateSeverity, isStale } from "./status.js";
import { makeLink, parseRoute, store } from "./store.js";
import { computeInputRate } from "./throughput.js";
import { renderTopology } from "./topology.js";
import { trendView, windowPicker } from "./trend.js";

/** @param {string} name @param {string} value @param {string} note @param {boolean} [isAlarm] */
export const tile = (name, value, note, isAlarm) =>
  h("div.tile", {}, h("dt", {}, name), h(isAlarm ? "dd.alarm" : "dd", {}, value), h("dd.note", {}, note));

/** @param {string} title @param {Content} tools @param {Content[]} content */
export const panel = (title, tools, ...content) =>
  h(
    "section.panel",
    { "data-key": title, "aria-label": title },
    h("header", {}, h("h2", {}, title), tools),
    ...content,
  );

/** The step that failed. @param {Group} group */
export const getStepName = ({ label, path }) => label || path;

/** The values that are known. @param {Stage[]} stages @param {(stage: Stage) => number | null | undefined} getValue */
const collectKnown = (stages, getValue) => stages.flatMap((stage) => getValue(stage) ?? []);

/** @param {number[]} numbers */
const sumOrNull = (numbers) => (numbers.length ? numbers.reduce((a, b) => a + b) : null);

/** @param {Overview} overview */
function renderOpenFaultsTile({ stages, now_ms }) {
  const open = sumOrNull(collectKnown(stages, (stage) => stage.faults?.open));
  const oldest = Math.min(...collectKnown(stages, (stage) => stage.faults?.oldest_open_ms));
  const expiry = Math.min(...collectKnown(stages, (stage) => stage.faults?.expires_ms));
  const age = `oldest ${formatDuration(now_ms - oldest)}${expiry < Infinity ? `, expires in ${formatDuration(expiry - now_ms)}` : ""}`;
  const note = open ? age : open === 0 ? "nothing to fix" : "counting…";
  return tile("Open faults", formatCount(open), note, Boolean(open));
}

/** @param {Stage[]} stages */
function renderStatesTile(stages) {
  if (isStale()) return tile("Stages running", `– of ${stages.length}`, "unknown");
  const byState = Map.groupBy(stages, (stage) => getStageStatus(stage).state);
  const others = [...byState]
    .filter(([state]) => state !== "running")
    .sort(([a], [b]) => getStateSeverity(b) - getStateSeverity(a))
    .map(([state, { length }]) => `${length} ${state}`);
  const value = `${byState.get("running")?.length ?? 0} of ${stages.length}`;
  return tile("Stages running", value, others.join(", ") || "none is blocked", byState.has("stopped"));
}

/** @param {Overview} overview */
function renderTotals(overview) {
  const { stages } = overview;
  const faultRate = sumOrNull(collectKnown(stages, (stage) => computeRate(stage, (local) => local.faulted)));
  const rateNote = `entering on this node${faultRate ? `; ${formatCompact(faultRate)} faults a second` : ""}`;
  const lag = sumOrNull(collectKnown(stages, (stage) => getStageStatus(stage).lag));
  return h(
    "dl.tiles",
    { "data-key": "totals" },
    renderOpenFaultsTile(overview),
    tile("Records a second", formatCompact(computeInputRate(stages)), rateNote),
    tile("Lag", formatCount(lag), "offsets to read, in the cluster"),
    renderStatesTile(stages),
  );
}

/** @param {Overview} overview @param {NonNullable<Overview["dead_letters"]>} deadLetters */
const renderDeadLetterTotals = (overview, { topic, state_topic }) =>
  h(
    "dl.tiles",
    { "data-key": "totals" },
    renderOpenFaultsTile(overview),
    tile("Causes", formatCount(store.groups?.groups.filter((group) => group.open > 0).length), "with open faults"),
    h(
      "div.tile.wide",
      {},
      h("dt", {}, "Dead-letter topic"),
      h("dd.topic", {}, topic),
      h("dd.note", {}, `replays and discards are recorded in ${state_topic}`),
    ),
  );

/** @param {Group} group @param {Groups} groups @param {number} now */
const groupRow = (group, groups, now) =>
  h(
    group.open ? "tr" : "tr.closed",
    { "data-key": `${group.stage}/${group.group}` },
    h(
      "td.cause",
      {},
      h("a", { href: makeLink(group.stage, group.group) }, escapeHidden(group.shape || "(no message)")),
      h(
        "div.note",
        {},
        !store.history.at(-1)?.dead_letters && h("span.tag", {}, group.stage),
        group.kind && h("span.tag", {}, `${group.kind} ${group.code}`),
        getStepName(group).replace(`stages.${group.stage}.`, ""),
      ),
    ),
    h("td.secondary", {}, trendView(group, groups)),
    h(group.open ? "td.number.alarm" : "td.number", {}, formatCount(group.open)),
    h("td.number.secondary", {}, formatCount(group.replayed)),
    h("td.number.secondary", {}, formatCount(group.discarded)),
    h("td.number.secondary", {}, `${formatDuration(now - group.last_ms)} ago`),
  );

/** @param {string} title @param {string} text */
export const empty = (title, text) => h("div.empty", {}, h("strong", {}, title), h("p", {}, text));

/** @param {string} stage @param {number} now */
function groupTable(stage, now) {
  const { groups } = store;
  if (!groups) return empty("Reading the faults…", "This is done once, and takes some seconds for ten million.");
  const shown = groups.groups.filter((group) => !stage || group.stage === stage);
  if (!shown.length) return empty("No faults", "A record that fails will be here, with its exact bytes and its cause.");
  const heads = [
    h("th", {}, "Cause"),
    h("th.secondary", {}, "Trend"),
    h("th.number", {}, "Open"),
    ...["Replayed", "Discarded", "Last seen"].map((name) => h("th.number.secondary", {}, name)),
  ];
  const rows = shown.map((group) => groupRow(group, groups, now));
  return [
    h("div.scroll.causes", {}, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, rows))),
    groups.hidden > 0 &&
      h(
        "footer.strip",
        {},
        `${formatQuantity(groups.hidden, "smaller group")} left out. \`catchment faults list\` gives them all.`,
      ),
  ];
}

/** @param {Overview} overview */
export function overviewPage(overview) {
  if (overview.dead_letters) {
    return [
      h("h1.unseen", { tabindex: -1 }, `Dead-letter topic ${overview.dead_letters.topic}`),
      renderDeadLetterTotals(overview, overview.dead_letters),
      panel("Faults by cause", windowPicker(), groupTable("", overview.now_ms)),
    ];
  }
  const stage = overview.stages.find((it) => it.name === parseRoute().stage);
  const name = stage?.name ?? "";
  const [topology, stateTable] = [renderTopology(overview.stages, stage), renderStateTable(overview.stages)];
  return [
    h("h1.unseen", { tabindex: -1 }, `Topology ${overview.topology}`),
    renderTotals(overview),
    panel("Topology", topology.tools, topology.content),
    panel(
      "Faults by cause",
      [stage && h("a", { href: makeLink() }, `Only ${name}: show all`), windowPicker()],
      groupTable(name, overview.now_ms),
    ),
    stateTable && panel("State and event time", h("span.note", {}, "As of each node's last heartbeat."), stateTable),
  ];
}
