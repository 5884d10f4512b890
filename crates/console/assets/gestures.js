// Dragging, pinching and the wheel on the graph's canvas.

/** @import { Point } from "./vendor/dagre.esm.js" */

/** `anchor` is the point of the window that stays fixed. @typedef {(factor: number, anchor: Point) => void} Zoom */

/** In pixels. A shorter movement is a click. */
const MIN_DRAG_DISTANCE = 5;
/** One notch of a mouse wheel reports about 100 pixels, and a trackpad a few at a time. */
const MAX_WHEEL_DELTA = 25;

/** @param {HTMLElement} canvas @param {Zoom} zoomBy */
export function addZoomListeners(canvas, zoomBy) {
  // A pinch on a trackpad also arrives as a wheel event with `ctrlKey`.
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const delta = Math.max(-MAX_WHEEL_DELTA, Math.min(MAX_WHEEL_DELTA, event.deltaY));
    zoomBy(Math.exp(-delta / 100), { x: event.clientX, y: event.clientY });
  });
  let lastDistance = 0;
  const handlePinch = (/** @type {TouchEvent} */ event) => {
    if (event.touches.length !== 2) return;
    if (event.cancelable) event.preventDefault();
    const [a, b] = [event.touches[0], event.touches[1]];
    const distance = Math.max(1, Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY));
    const anchor = { x: (a.clientX + b.clientX) / 2, y: (a.clientY + b.clientY) / 2 };
    if (event.type === "touchmove" && lastDistance > 0) zoomBy(distance / lastDistance, anchor);
    lastDistance = distance;
  };
  canvas.addEventListener("touchstart", handlePinch);
  canvas.addEventListener("touchmove", handlePinch);
}

/** Scrolls `canvas` while the mouse drags it. @param {HTMLElement} canvas */
export function addDragListeners(canvas) {
  /** The last position of the mouse. @type {(Point & { hasMoved: boolean }) | null} */
  let drag = null;
  canvas.addEventListener("dragstart", (event) => event.preventDefault());
  canvas.addEventListener("pointerdown", (event) => {
    const isOnScrollbar =
      event.target === canvas && (event.offsetX >= canvas.clientWidth || event.offsetY >= canvas.clientHeight);
    const canDrag = event.pointerType === "mouse" && event.button === 0 && !isOnScrollbar;
    drag = canDrag ? { x: event.clientX, y: event.clientY, hasMoved: false } : null;
  });
  canvas.addEventListener("pointermove", ({ buttons, clientX: x, clientY: y, pointerId }) => {
    if (buttons !== 1) drag = null;
    if (!drag || (!drag.hasMoved && Math.hypot(x - drag.x, y - drag.y) < MIN_DRAG_DISTANCE)) return;
    // The click that ends the drag then goes to the canvas, and not to a stage.
    canvas.setPointerCapture(pointerId);
    canvas.scrollBy(drag.x - x, drag.y - y);
    drag = { x, y, hasMoved: true };
  });
}
