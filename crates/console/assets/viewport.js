// The zoom and the scroll position of the graph. It scrolls natively, so touch, the wheel and the focus all move it.

/** @import { Point, Size } from "./vendor/dagre.esm.js" */
import { addDragListeners, addZoomListeners } from "./gestures.js";
import { computeFitScale } from "./graph_layout.js";

const MAX_SCALE = 2;
/** Below this scale a card's figures are illegible, so it shows only its name and state, in larger type. */
const MIN_DETAIL_SCALE = 0.6;
const MIN_HEIGHT = 160;

const viewport = {
  content: { width: 1, height: 1 },
  /** Null while the graph is fitted. @type {number | null} */
  scale: null,
  /** The point of the graph that is at the centre of the canvas. */
  center: { x: 0, y: 0 },
};

/** The page creates a new canvas whenever the graph comes back into view. @type {WeakSet<HTMLElement>} */
const initializedCanvases = new WeakSet();

const findCanvas = () => document.getElementById("canvas");

/** The space for the canvas. @returns {Size} */
export const getCanvasBounds = () => ({
  // The panel has a border.
  width: (document.getElementById("page")?.clientWidth ?? innerWidth) - 2,
  height: Math.max(320, Math.round(innerHeight * 0.68)),
});

const getFitScale = () => computeFitScale(viewport.content, getCanvasBounds());
const getScale = () => viewport.scale ?? getFitScale();

/** The attributes of the `svg` element that depend on the scale. */
export function getZoomAttributes() {
  const [scale, { width, height }] = [getScale(), viewport.content];
  return {
    width: Math.floor(width * scale),
    height: Math.floor(height * scale),
    "data-detail": scale < MIN_DETAIL_SCALE ? "low" : "high",
  };
}

/** Sets the size of the graph. Call it on each render. @param {Size} content */
export function setContentSize({ width, height }) {
  viewport.content = { width, height };
  // This runs once the page has been patched.
  queueMicrotask(() => {
    const canvas = findCanvas();
    const isNew = !!canvas && !initializedCanvases.has(canvas);
    if (isNew) initializeCanvas(canvas);
    updateCanvas(isNew);
  });
}

/** @param {HTMLElement} canvas */
function initializeCanvas(canvas) {
  initializedCanvases.add(canvas);
  addZoomListeners(canvas, zoomBy);
  addDragListeners(canvas);
  canvas.addEventListener("scroll", () => {
    viewport.center = toGraphPoint(canvas, getClientCenter(canvas));
  });
}

/** @param {boolean} shouldScroll */
function updateCanvas(shouldScroll) {
  const canvas = findCanvas();
  if (!canvas) return;
  // The height does not depend on the zoom, so nothing below the canvas moves.
  const fitScale = getFitScale();
  const minHeight = fitScale < MIN_DETAIL_SCALE ? 320 : MIN_HEIGHT;
  canvas.style.height = `${Math.max(minHeight, Math.ceil(viewport.content.height * fitScale))}px`;
  for (const [name, value] of Object.entries(getZoomAttributes())) {
    if (canvas.firstElementChild?.getAttribute(name) !== `${value}`) {
      canvas.firstElementChild?.setAttribute(name, `${value}`);
    }
  }
  if (!shouldScroll) return;
  const [scale, { x, y }] = [getScale(), viewport.center];
  canvas.scrollTo(x * scale - canvas.clientWidth / 2, y * scale - canvas.clientHeight / 2);
}

/** @param {HTMLElement} canvas @returns {Point} */
function getClientCenter(canvas) {
  const { left, top } = canvas.getBoundingClientRect();
  return { x: left + canvas.clientWidth / 2, y: top + canvas.clientHeight / 2 };
}

/** Converts a point of the window to one of the graph. @param {HTMLElement} canvas @param {Point} point */
function toGraphPoint(canvas, { x, y }) {
  const { left, top } = (canvas.firstElementChild ?? canvas).getBoundingClientRect();
  return { x: (x - left) / getScale(), y: (y - top) / getScale() };
}

/** @param {number} factor @param {Point} [anchor] The point of the window that stays fixed. Default: the centre. */
export function zoomBy(factor, anchor) {
  const canvas = findCanvas();
  if (!canvas) return;
  const center = getClientCenter(canvas);
  const fixed = anchor ?? center;
  const [point, scale] = [toGraphPoint(canvas, fixed), Math.min(MAX_SCALE, getScale() * factor)];
  viewport.scale = scale > getFitScale() ? scale : null;
  viewport.center = { x: point.x + (center.x - fixed.x) / scale, y: point.y + (center.y - fixed.y) / scale };
  updateCanvas(true);
}

export function zoomToFit() {
  viewport.scale = null;
  updateCanvas(true);
}

/** Centres `point` of the graph, at a legible scale. @param {Point} point */
export function revealPoint({ x, y }) {
  if (getScale() < MIN_DETAIL_SCALE) viewport.scale = 0.9;
  viewport.center = { x, y };
  queueMicrotask(() => updateCanvas(true));
}
