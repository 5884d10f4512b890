// Draws the topology as a live graph.

/** @import { Stage } from "../api" */
/** @import { Box, EdgeShape, Layout } from "./graph_layout.js" */
/** @import { Edge, GraphModel, Vertex } from "./graph_model.js" */
import { h, svg } from "./dom.js";
import { formatCompact } from "./format.js";
import {
  CARD_BODY_HEIGHT,
  CARD_PADDING,
  CARD_WIDTH,
  getEdgeId,
  getFonts,
  LINE_HEIGHT,
  layOutGraph,
} from "./graph_layout.js";
import { renderStageButton } from "./stage_control.js";
import { computeRate, getStageStatus } from "./status.js";
import { makeLink } from "./store.js";
import { wrapText } from "./text_wrap.js";
import { getCanvasBounds, getZoomAttributes, revealPoint, setContentSize } from "./viewport.js";

/**
 * @typedef {object} Highlights
 * @property {string} selectedStage The stage whose faults are listed.
 * @property {Set<Vertex> | null} matches The result of the search, if there is one.
 * @property {Vertex | undefined} revealed The vertex to scroll to.
 */

/** The font sizes that a card's name may have at low detail. */
const LARGE_FONT_SIZES = [48, 40, 34, 28, 24, 20, 16];
const SUMMARY_HEIGHT = 30;
/** The layout is computed again when the canvas's width changes by about this many pixels. */
const WIDTH_STEP = 400;

/** @type {{ key: string, layout: Layout, largeNames: Map<string, { lines: string[], fontSize: number }> } | null} */
let cache = null;

/** The largest type in which a name fits its card. @param {string} name @param {Box} box @param {string} fontFamily */
function fitLargeName(name, box, fontFamily) {
  for (const fontSize of LARGE_FONT_SIZES) {
    const { lines } = wrapText(name, `600 ${fontSize}px ${fontFamily}`, box.width - 16);
    const breaksWord = lines.slice(0, -1).some((line) => /[a-z\d]$/i.test(line));
    if (!breaksWord && lines.length * fontSize * 1.1 <= box.height - SUMMARY_HEIGHT - 8) return { lines, fontSize };
  }
  return { lines: box.lines, fontSize: 14 };
}

/** Depends only on the structure, so that nothing moves between polls. @param {GraphModel} model */
function getLayout(model) {
  const bounds = getCanvasBounds();
  const key = JSON.stringify([
    Math.round(bounds.width / WIDTH_STEP),
    model.vertices.map(({ id, label }) => [id, label]),
    model.edges.map((edge) => [getEdgeId(edge), edge.label]),
  ]);
  if (cache?.key !== key) {
    const [layout, { family }] = [layOutGraph(model, bounds), getFonts()];
    const cards = model.vertices.filter((vertex) => vertex.stage);
    const getBox = (/** @type {string} */ id) => /** @type {Box} */ (layout.boxes.get(id));
    const largeNames = new Map(cards.map(({ id, label }) => [id, fitLargeName(label, getBox(id), family)]));
    cache = { key, layout, largeNames };
  }
  return cache;
}

/** @param {string[]} lines @param {number} x @param {number} centerY */
const renderLines = (lines, x, centerY, lineHeight = LINE_HEIGHT) =>
  lines.map((line, index) => svg("tspan", { x, y: centerY + (index - (lines.length - 1) / 2) * lineHeight }, line));

/** @param {Box} box */
const formatTransform = ({ x, y, width, height }) => `translate(${x - width / 2} ${y - height / 2})`;

/** @param {Box} box @param {number} cornerRadius */
const renderTextBox = ({ width, height, lines }, cornerRadius) => [
  svg("rect", { width, height, rx: cornerRadius }),
  svg("text.centered", {}, renderLines(lines, width / 2, height / 2)),
];

/** @param {Edge} edge @param {EdgeShape} shape @param {Highlights} highlights */
function renderEdge({ from, to, label, stage, getCount }, shape, { selectedStage, matches }) {
  // A rate is an average, so it outlasts the state `running` by some seconds.
  const isFlowing = getCount && getStageStatus(stage).state === "running" && computeRate(stage, getCount);
  const classes = [
    (from.kind === "faults" || to.kind === "faults") && "faults",
    !getCount && "lookup",
    isFlowing && "flowing",
    [from, to].some((vertex) => vertex.stage?.name === selectedStage) && "selected",
    matches && !matches.has(from) && !matches.has(to) && "dimmed",
  ];
  return svg(
    `g.edge.${classes.filter(Boolean).join(".")}`,
    {},
    svg("title", {}, [`${from.label} → ${to.label}`, label].filter(Boolean).join("\n")),
    svg("path", { d: shape.path }),
    svg("polygon", { points: shape.arrow }),
    shape.label && svg("g.route", { transform: formatTransform(shape.label) }, renderTextBox(shape.label, 4)),
  );
}

/** @param {Stage} stage @param {Box} box @param {{ lines: string[], fontSize: number }} largeName @param {boolean} isSelected */
function renderCard(stage, { width, height, lines }, largeName, isSelected) {
  const [{ state, lag }, openCount] = [getStageStatus(stage), stage.faults?.open];
  const bodyY = height - CARD_BODY_HEIGHT;
  const figures = Object.entries({
    "per second": computeRate(stage, (local) => local.settled),
    lag,
    "open faults": openCount,
  });
  const renderedFigures = figures.flatMap(([name, value], index) => {
    const x = CARD_PADDING + index * 78;
    return [
      svg(`text.figure.${name === "open faults" && value ? "alarm" : ""}`, { x, y: bodyY + 60 }, formatCompact(value)),
      svg("text.caption", { x, y: bodyY + 77 }, name),
    ];
  });
  const description = [state, ...figures.map(([name, value]) => `${name} ${formatCompact(value)}`)].join(", ");
  const role = stage.role !== "stage" && svg("tspan.caption", { dx: 8 }, stage.role);
  const faultSummary = `${formatCompact(openCount)} ${openCount === 1 ? "fault" : "faults"}`;
  const summary = state !== "running" ? state : openCount ? faultSummary : "";
  const nameHeight = summary ? height - SUMMARY_HEIGHT : height;
  return [
    svg(
      `a.stage.${state}.${openCount ? "has-faults" : ""}`,
      {
        href: isSelected ? makeLink() : makeLink(stage.name),
        "aria-current": isSelected && "true",
        "aria-label": `${stage.role} ${stage.name}: ${description}`,
      },
      svg("title", {}, `${stage.name}: ${description}`),
      svg("rect", { width, height, rx: 12 }),
      svg(
        "g.high-detail",
        {},
        svg("text.name", {}, renderLines(lines, CARD_PADDING, 5 + bodyY / 2)),
        svg(`text.state.${state}`, { x: CARD_PADDING, y: bodyY + 21 }, `● ${state}`, role),
        svg("path.rule", { d: `M1 ${bodyY + 36}H${width - 1}` }),
        renderedFigures,
      ),
      svg(
        "g.low-detail",
        {},
        svg(
          "text.centered",
          { "font-size": largeName.fontSize },
          renderLines(largeName.lines, width / 2, nameHeight / 2, largeName.fontSize * 1.1),
        ),
        svg("text.centered.summary", { x: width / 2, y: height - SUMMARY_HEIGHT / 2 - 4 }, summary),
      ),
    ),
    svg(
      "foreignObject.high-detail",
      { x: CARD_WIDTH - 90, y: bodyY, width: 84, height: 34 },
      h("div.card-tools", {}, renderStageButton(stage)),
    ),
  ];
}

/** @param {GraphModel} model @param {Highlights} highlights */
export function renderGraph(model, highlights) {
  const [{ layout, largeNames }, { selectedStage, matches, revealed }] = [getLayout(model), highlights];
  const getBox = (/** @type {Vertex} */ { id }) => /** @type {Box} */ (layout.boxes.get(id));
  setContentSize(layout);
  if (revealed) revealPoint(getBox(revealed));
  const matchedEdges = model.edges.filter(({ from, to }) => matches?.has(from) || matches?.has(to));
  const neighbors = new Set(matchedEdges.flatMap(({ from, to }) => [from, to]));
  const renderVertex = (/** @type {Vertex} */ vertex) => {
    const [{ id, kind, label, stage }, box] = [vertex, getBox(vertex)];
    const match = matches?.has(vertex) ? "matched" : matches && !neighbors.has(vertex) ? "dimmed" : "";
    const [attributes, largeName] = [{ "data-key": id, transform: formatTransform(box) }, largeNames.get(id)];
    if (stage && largeName) {
      return svg(`g.vertex.${match}`, attributes, renderCard(stage, box, largeName, label === selectedStage));
    }
    const title = svg("title", {}, kind === "computed" ? `${label}: streams that a route computes` : label);
    return svg(`g.vertex.stream.${kind}.${match}`, attributes, title, renderTextBox(box, kind === "source" ? 4 : 16));
  };
  const viewBox = `0 0 ${layout.width} ${layout.height}`;
  return h(
    "div.canvas",
    { id: "canvas", "data-key": "canvas" },
    svg(
      "svg.graph",
      { viewBox, role: "group", "aria-label": "Graph", ...getZoomAttributes() },
      model.edges.map((edge) =>
        renderEdge(edge, /** @type {EdgeShape} */ (layout.edges.get(getEdgeId(edge))), highlights),
      ),
      model.vertices.map(renderVertex),
    ),
  );
}
