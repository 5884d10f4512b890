// The stages as a sortable table.

/** @import { Stage } from "../api" */
import { h } from "./dom.js";
import { formatCompact, formatCount } from "./format.js";
import { renderStageButton } from "./stage_control.js";
import { computeRate, getStageStatus, getStateSeverity } from "./status.js";
import { makeLink } from "./store.js";
import { addViewHandlers, renderViewButton } from "./view_events.js";

const collator = new Intl.Collator("en", { numeric: true });

/** The numeric columns. @type {Record<string, (stage: Stage) => number | null | undefined>} */
const FIGURES = {
  "Open faults": (stage) => stage.faults?.open,
  Lag: (stage) => getStageStatus(stage).lag,
  "Per second": (stage) => computeRate(stage, (local) => local.settled),
};

const sorting = {
  column: "State",
  isDescending: true,
  /** The index of each stage's row at the last render. @type {Map<string, number> | null} */
  rowIndexes: null,
};

/** Later keys break ties. An unknown figure is less than zero. @param {Stage} stage */
function getSortKeys(stage) {
  const keys =
    sorting.column === "State"
      ? [getStateSeverity(getStageStatus(stage).state), stage.faults?.open]
      : [FIGURES[sorting.column]?.(stage)];
  return keys.map((key) => key ?? -1);
}

/** @param {Stage[]} stages */
function sortStages(stages) {
  const { column, isDescending, rowIndexes } = sorting;
  // A row must not move while the pointer or the focus is about to act on it.
  const isInUse = document.querySelector(".stages tbody:is(:hover, :focus-within)");
  if (rowIndexes && isInUse) {
    const getRowIndex = (/** @type {Stage} */ { name }) => rowIndexes.get(name) ?? rowIndexes.size;
    return stages.toSorted((a, b) => getRowIndex(a) - getRowIndex(b));
  }
  const sign = isDescending ? -1 : 1;
  const rows = stages.map((stage) => ({ stage, keys: getSortKeys(stage) }));
  rows.sort((a, b) => {
    const difference = a.keys.map((key, index) => key - b.keys[index]).find(Boolean) ?? 0;
    return sign * difference || (column === "Stage" ? sign : 1) * collator.compare(a.stage.name, b.stage.name);
  });
  sorting.rowIndexes = new Map(rows.map(({ stage }, index) => [stage.name, index]));
  return rows.map(({ stage }) => stage);
}

/** @param {string} column */
function renderHeading(column) {
  const direction = column === sorting.column && (sorting.isDescending ? "descending" : "ascending");
  const attributes = { scope: "col", "aria-sort": direction };
  return h(column in FIGURES ? "th.number" : "th", attributes, renderViewButton(column, "sort", { value: column }));
}

/** @param {Stage} stage @param {boolean} isSelected */
function renderRow(stage, isSelected) {
  const { state } = getStageStatus(stage);
  const inputs = stage.source ? [stage.source] : stage.inputs.map((input) => input.stream);
  const outputs = [...stage.outputs.map((output) => output.stream), ...stage.patterns.map(({ allow }) => allow)];
  const link = { href: isSelected ? makeLink() : makeLink(stage.name), "aria-current": isSelected && "true" };
  const figures = Object.entries(FIGURES).map(([column, getFigure]) => {
    const [value, isRate] = [getFigure(stage), column === "Per second"];
    const text = isRate ? formatCompact(value) : formatCount(value);
    return h(`td.number.${column === "Open faults" && value ? "alarm" : ""}`, { "data-label": column }, text);
  });
  return h(
    "tr",
    { "data-key": stage.name },
    h(
      "td.name",
      {},
      h(
        "a",
        link,
        stage.name.split(/(?<=[_.])/).flatMap((word) => [word, h("wbr")]),
      ),
      stage.role !== "stage" && h("span.tag", {}, stage.role),
      h("div.note", {}, [inputs.join(", "), outputs.join(", ")].filter(Boolean).join(" → ")),
    ),
    h(`td.state.${state}`, {}, `● ${state}`),
    figures,
    h("td.control", {}, renderStageButton(stage)),
  );
}

/** @param {Stage[]} stages @param {string} selectedStage */
export function renderStageTable(stages, selectedStage) {
  const headings = ["Stage", "State", ...Object.keys(FIGURES)].map(renderHeading);
  const rows = sortStages(stages).map((stage) => renderRow(stage, stage.name === selectedStage));
  return h(
    "div.stages",
    { "data-key": "stages" },
    h(
      "table",
      { "aria-label": "Stages" },
      h("thead", {}, h("tr", {}, headings, h("th.control", { "aria-label": "Control" }))),
      h("tbody", {}, rows),
    ),
  );
}

addViewHandlers({
  sort(column) {
    const isDescending = column === sorting.column ? !sorting.isDescending : column !== "Stage";
    Object.assign(sorting, { column, isDescending, rowIndexes: null });
  },
});
