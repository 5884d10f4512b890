// Gives the vertices and edges their coordinates. dagre assigns the ranks and the positions within them.

/** @import { Edge, GraphModel, Vertex } from "./graph_model.js" */
/** @import { Point, Size } from "./vendor/dagre.esm.js" */
import { wrapText } from "./text_wrap.js";
import { Graph, layout } from "./vendor/dagre.esm.js";

/** `x` and `y` are its centre. @typedef {Size & Point & { lines: string[] }} Box */
/** @typedef {{ path: string, arrow: string, label: Box | null }} EdgeShape */
/** @typedef {Size & { boxes: Map<string, Box>, edges: Map<string, EdgeShape> }} Layout */
/** @typedef {"LR" | "TB"} Direction */

export const LINE_HEIGHT = 18;
export const CARD_WIDTH = 248;
export const CARD_PADDING = 14;
/** The height of a card below its name. */
export const CARD_BODY_HEIGHT = 90;
const MAX_STREAM_TEXT_WIDTH = 190;
const MAX_LABEL_WIDTH = 170;
const MAX_LABEL_LINES = 4;
const MARGIN = 20;
const ARROW_LENGTH = 7;
/** Left to right is easier to read, so top to bottom must allow a scale that is larger by this factor. */
const MIN_VERTICAL_GAIN = 1.25;

/** The layout blocks the page: for some seconds at these limits. */
const MAX_EDGE_COUNT = 1000;
const MAX_TOTAL_SPAN = 12_000;

/** For each direction: the coordinate along which edges run, the other one, and a box's size in the former. */
const AXES = /** @type {const} */ ({
  LR: { along: "x", across: "y", depth: "width" },
  TB: { along: "y", across: "x", depth: "height" },
});

/** The sizes match those in `graph.css`. */
export function getFonts() {
  const style = getComputedStyle(document.body);
  const mono = style.getPropertyValue("--mono");
  return { family: style.fontFamily, name: `600 14px ${style.fontFamily}`, code: `12px ${mono}` };
}

/** @param {Edge} edge */
export const getEdgeId = ({ from, to }) => `${from.id}\n${to.id}`;

/** @param {Vertex} vertex @param {ReturnType<typeof getFonts>} fonts */
function measureVertex({ kind, label }, fonts) {
  if (kind === "stage") {
    const { lines } = wrapText(label, fonts.name, CARD_WIDTH - 2 * CARD_PADDING);
    return { lines, width: CARD_WIDTH, height: 10 + lines.length * LINE_HEIGHT + CARD_BODY_HEIGHT };
  }
  const { lines, width } = wrapText(label, fonts.code, MAX_STREAM_TEXT_WIDTH);
  return { lines, width: Math.ceil(width) + 28, height: lines.length * LINE_HEIGHT + 14 };
}

/** @param {string} label @param {string} font */
function measureLabel(label, font) {
  if (!label) return { lines: [], width: 0, height: 0 };
  const { lines, width } = wrapText(label, font, MAX_LABEL_WIDTH);
  if (lines.length > MAX_LABEL_LINES) lines.splice(MAX_LABEL_LINES - 1, Infinity, "…");
  return { lines, width: Math.ceil(width) + 10, height: lines.length * LINE_HEIGHT + 2 };
}

/** dagre adds a vertex for each rank that an edge spans. The edges are in topological order. @param {GraphModel} model */
export function canLayOut({ edges }) {
  /** @type {Map<Vertex, number>} */
  const ranks = new Map();
  const getRank = (/** @type {Vertex} */ vertex) => ranks.get(vertex) ?? 0;
  for (const { from, to } of edges) ranks.set(to, Math.max(getRank(to), getRank(from) + 1));
  const totalSpan = edges.reduce((sum, { from, to }) => sum + getRank(to) - getRank(from), 0);
  return edges.length <= MAX_EDGE_COUNT && totalSpan <= MAX_TOTAL_SPAN;
}

/** Splits the graph into its connected components. @param {GraphModel} model @returns {GraphModel[]} */
function splitComponents({ vertices, edges }) {
  const components = new Map(vertices.map((vertex) => [vertex, [vertex]]));
  for (const { from, to } of edges) {
    const [kept = [], merged = []] = [components.get(from), components.get(to)];
    if (kept === merged) continue;
    for (const vertex of merged) components.set(vertex, kept);
    kept.push(...merged);
  }
  const edgesByComponent = Map.groupBy(edges, (edge) => components.get(edge.from));
  return [...Map.groupBy(vertices, (vertex) => components.get(vertex))].map(([component, members]) => ({
    vertices: members,
    edges: edgesByComponent.get(component) ?? [],
  }));
}

/**
 * dagre's polyline may cut through the neighbours of its ends. This path crosses each rank in a straight line, at the
 * position that dagre reserved for it, and bends only between ranks, where there is no box.
 * @param {[Box, ...Point[], Box]} waypoints
 * @param {Map<number, number>} rankExtents Half the depth of each rank that has a box, by its coordinate.
 * @param {Direction} direction
 * @param {Point} offset
 */
function routeEdge(waypoints, rankExtents, direction, offset) {
  const { along, across, depth } = AXES[direction];
  const formatPoint = (/** @type {number} */ main, /** @type {number} */ cross) =>
    (direction === "LR" ? [main + offset.x, cross + offset.y] : [cross + offset.x, main + offset.y])
      .map((value) => value.toFixed(1))
      .join(",");
  const getExtent = (/** @type {Point} */ point) => rankExtents.get(Math.round(point[along])) ?? 0;
  const [first, last] = [waypoints[0], /** @type {Box} */ (waypoints.at(-1))];
  const stops = waypoints.filter((point) => getExtent(point) > 0);
  const tip = last[along] - last[depth] / 2;
  let path = `M${formatPoint(first[along] + first[depth] / 2, first[across])}`;
  for (const [index, to] of stops.slice(1).entries()) {
    const from = stops[index];
    const start = from[along] + getExtent(from);
    const end = to[along] - getExtent(to) - (to === last ? ARROW_LENGTH : 0);
    const controls = [from, to].map((point) => formatPoint((start + end) / 2, point[across]));
    path += `L${formatPoint(start, from[across])}C${controls.join(" ")} ${formatPoint(end, to[across])}`;
  }
  const corners = [-4, 4].map((side) => formatPoint(tip - ARROW_LENGTH, last[across] + side));
  return {
    path: `${path}L${formatPoint(tip - ARROW_LENGTH, last[across])}`,
    arrow: [...corners, formatPoint(tip, last[across])].join(" "),
  };
}

/** Returns its size, and a function that adds it to a layout. @param {GraphModel} component @param {Direction} direction */
function layOutComponent({ vertices, edges }, direction) {
  const fonts = getFonts();
  // Many edges need a wider gap between ranks to be told apart.
  const ranksep = edges.length > 20 ? 84 : 56;
  const graph = new Graph().setGraph({ rankdir: direction, ranksep, nodesep: 24, edgesep: 16 });
  // dagre adds the coordinates to these objects.
  const boxes = new Map(vertices.map((vertex) => [vertex.id, { x: 0, y: 0, ...measureVertex(vertex, fonts) }]));
  const labels = edges.map((edge) => ({ x: 0, y: 0, ...measureLabel(edge.label, fonts.code) }));
  for (const [id, box] of boxes) graph.setNode(id, box);
  // dagre puts the successors that were added last first.
  for (const [index, { from, to }] of [...edges.entries()].reverse()) {
    graph.setEdge(from.id, to.id, Object.assign(labels[index], /** @type {const} */ ({ labelpos: "c" })));
  }
  layout(graph);
  /** @type {Map<number, number>} */
  const rankExtents = new Map();
  for (const box of [...boxes.values(), ...labels]) {
    const rank = Math.round(box[AXES[direction].along]);
    rankExtents.set(rank, Math.max(rankExtents.get(rank) ?? 0, box[AXES[direction].depth] / 2));
  }
  const addTo = (/** @type {Layout} */ result, /** @type {Point} */ offset) => {
    const moveBox = (/** @type {Box} */ box) => ({ ...box, x: box.x + offset.x, y: box.y + offset.y });
    for (const [id, box] of boxes) result.boxes.set(id, moveBox(box));
    for (const [index, edge] of edges.entries()) {
      const [from, to] = [edge.from, edge.to].map(({ id }) => /** @type {Box} */ (boxes.get(id)));
      const bends = graph.edge(edge.from.id, edge.to.id).points.slice(1, -1);
      const shape = routeEdge([from, ...bends, to], rankExtents, direction, offset);
      result.edges.set(getEdgeId(edge), { ...shape, label: edge.label ? moveBox(labels[index]) : null });
    }
  };
  const { width, height } = graph.graph();
  return { width: width + 2 * MARGIN, height: height + 2 * MARGIN, addTo };
}

/** Puts `components` in rows of at most `maxWidth`. @param {Size[]} components @param {number} maxWidth */
function packRows(components, maxWidth) {
  let [x, y, width, height] = [0, 0, 0, 0];
  const offsets = components.map((component) => {
    if (x > 0 && x + component.width > maxWidth) [x, y] = [0, height];
    const offset = { x: x + MARGIN, y: y + MARGIN };
    x += component.width;
    [width, height] = [Math.max(width, x), Math.max(height, y + component.height)];
    return offset;
  });
  return { offsets, width, height };
}

/** The largest scale, up to 1, at which `content` fits in `bounds`. @param {Size} content @param {Size} bounds */
export const computeFitScale = (content, bounds) =>
  Math.min(1, bounds.width / content.width, bounds.height / content.height);

/** @param {GraphModel[]} models @param {Direction} direction @param {Size} bounds */
function layOutComponents(models, direction, bounds) {
  const components = models.map((model) => layOutComponent(model, direction)).sort((a, b) => b.height - a.height);
  const candidates = [1, 1.5, 2, 3, 4, 6, 9].map((factor) => {
    const packing = packRows(components, bounds.width * factor);
    return { ...packing, components, scale: computeFitScale(packing, bounds) };
  });
  return candidates.reduce((best, candidate) => (candidate.scale > best.scale ? candidate : best));
}

/** Chooses the direction and the packing that allow the largest scale. @param {GraphModel} model @param {Size} bounds */
export function layOutGraph(model, bounds) {
  const models = splitComponents(model);
  const horizontal = layOutComponents(models, "LR", bounds);
  const vertical = horizontal.scale * MIN_VERTICAL_GAIN < 1 ? layOutComponents(models, "TB", bounds) : horizontal;
  const { width, height, components, offsets } =
    vertical.scale > horizontal.scale * MIN_VERTICAL_GAIN ? vertical : horizontal;
  /** @type {Layout} */
  const result = { width, height, boxes: new Map(), edges: new Map() };
  for (const [index, component] of components.entries()) component.addTo(result, offsets[index]);
  return result;
}
