// The topology's panel: the search, the choice of graph or table, and the selected stage.

/** @import { Stage } from "../api" */
/** @import { GraphModel, Vertex } from "./graph_model.js" */
import { h } from "./dom.js";
import { formatCount, formatQuantity } from "./format.js";
import { renderGraph } from "./graph.js";
import { canLayOut } from "./graph_layout.js";
import { buildGraphModel } from "./graph_model.js";
import { renderStageButton } from "./stage_control.js";
import { renderStageTable } from "./stage_table.js";
import { getStageStatus } from "./status.js";
import { addViewHandlers, renderViewButton, requestRender } from "./view_events.js";
import { zoomBy, zoomToFit } from "./viewport.js";

const ZOOM_STEP = 1.5;
/** On a phone, a graph of more stages is illegible when fitted. */
const MAX_PHONE_GRAPH_STAGES = 3;
const phoneQuery = matchMedia("(width < 700px)");

const view = {
  /** `Graph` or `Table`, once the operator has chosen. */
  mode: sessionStorage.getItem("topologyMode"),
  query: "",
  /** Counts the presses of Enter in the search box. */
  matchIndex: 0,
  shouldRevealMatch: false,
  /** The selected stage at the last render of the graph. */
  revealedStage: "",
};

/** Stages come first. A stage also matches by its exact state. @param {GraphModel} model @param {string} query */
function findMatches({ vertices }, query) {
  const isMatch = (/** @type {Vertex} */ { label, stage }) =>
    label.toLowerCase().includes(query) || (stage && getStageStatus(stage).state === query);
  const getRank = (/** @type {Vertex} */ { label, stage }) => (label.toLowerCase() === query ? 0 : stage ? 1 : 2);
  return vertices.filter(isMatch).sort((a, b) => getRank(a) - getRank(b));
}

/** @param {GraphModel} model @param {Vertex[] | null} matches @param {string} selectedStage */
function renderGraphMode(model, matches, selectedStage) {
  const matchIndex = matches?.length ? view.matchIndex % matches.length : 0;
  let revealed = view.shouldRevealMatch ? matches?.[matchIndex] : undefined;
  if (selectedStage !== view.revealedStage) revealed = model.vertices.find((it) => it.stage?.name === selectedStage);
  Object.assign(view, { shouldRevealMatch: false, revealedStage: selectedStage });
  const zoomButtons = [
    renderViewButton("−", "zoomOut", { "aria-label": "Zoom out" }),
    renderViewButton("+", "zoomIn", { "aria-label": "Zoom in" }),
    renderViewButton("Fit", "zoomToFit"),
  ];
  return {
    summary: matches?.length ? `${matchIndex + 1} of ${matches.length}` : matches && "No match",
    tools: h("div.segments.zoom", { role: "group", "aria-label": "Zoom", "data-key": "zoom" }, zoomButtons),
    content: renderGraph(model, { selectedStage, matches: matches && new Set(matches), revealed }),
  };
}

/** Lists the stages that match, or that read or write a stream that does. @param {Stage[]} stages @param {GraphModel} model @param {Vertex[] | null} matches @param {string} selectedStage */
function renderTableMode(stages, { edges }, matches, selectedStage) {
  const streams = new Set(matches?.filter((vertex) => !vertex.stage));
  const adjacentEdges = edges.filter(({ from, to }) => streams.has(from) || streams.has(to));
  const matching = new Set([...(matches ?? []), ...adjacentEdges].map((it) => it.stage));
  const shown = matches ? stages.filter((stage) => matching.has(stage)) : stages;
  return {
    summary: `${matches ? `${shown.length} of ` : ""}${formatQuantity(stages.length, "stage")}`,
    tools: null,
    content: renderStageTable(shown, selectedStage),
  };
}

/** @param {Stage} stage */
const renderSelectedStage = (stage) =>
  h(
    "footer.strip",
    {},
    h("strong", {}, stage.name),
    h("span", {}, "revision ", h("code", {}, stage.revision)),
    stage.cluster && h("span", {}, formatQuantity(stage.cluster.workers, "worker")),
    stage.cluster && h("span", {}, `${formatCount(stage.cluster.returning)} in retry or replay`),
    renderStageButton(stage),
  );

/** Returns the panel's tools and its content. @param {Stage[]} stages @param {Stage | undefined} selected */
export function renderTopology(stages, selected) {
  const [model, query, selectedStage] = [
    buildGraphModel(stages),
    view.query.trim().toLowerCase(),
    selected?.name ?? "",
  ];
  const matches = query ? findMatches(model, query) : null;
  const canDrawGraph = canLayOut(model);
  const defaultMode = phoneQuery.matches && stages.length > MAX_PHONE_GRAPH_STAGES ? "Table" : "Graph";
  const mode = canDrawGraph ? (view.mode ?? defaultMode) : "Table";
  const { summary, tools, content } =
    mode === "Graph"
      ? renderGraphMode(model, matches, selectedStage)
      : renderTableMode(stages, model, matches, selectedStage);
  const searchBox = h("input", {
    id: "stage-search",
    type: "search",
    value: view.query,
    placeholder: "Find a stage or stream",
    "aria-label": "Find a stage or stream",
    "data-view": "search",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
  });
  const modeButtons = ["Graph", "Table"].map((it) =>
    renderViewButton(it, "setMode", { value: it, "aria-pressed": String(it === mode) }),
  );
  return {
    tools: [
      h("div.finder", { "data-key": "finder" }, h("output.note", {}, summary), searchBox),
      tools,
      canDrawGraph
        ? h("div.segments", { role: "group", "aria-label": "View", "data-key": "mode" }, modeButtons)
        : h("span.note", {}, "The topology is too large to draw."),
    ],
    content: [content, selected && renderSelectedStage(selected)],
  };
}

addViewHandlers({
  zoomIn: () => zoomBy(ZOOM_STEP),
  zoomOut: () => zoomBy(1 / ZOOM_STEP),
  zoomToFit,
  search(query) {
    Object.assign(view, { query, matchIndex: 0, shouldRevealMatch: true });
    if (!query) zoomToFit();
  },
  setMode(mode) {
    Object.assign(view, { mode, shouldRevealMatch: true });
    sessionStorage.setItem("topologyMode", mode);
  },
});

document.addEventListener("keydown", ({ key, target }) => {
  if (key !== "Enter" || !(target instanceof Element) || target.id !== "stage-search") return;
  Object.assign(view, { matchIndex: view.matchIndex + 1, shouldRevealMatch: true });
  requestRender();
});

addEventListener("resize", requestRender);
