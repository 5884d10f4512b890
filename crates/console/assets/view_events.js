// Controls that change only what the overview shows, and call no API. Each names its handler in `data-view`.

/** @import { Attributes, Content } from "./dom.js" */
import { h } from "./dom.js";

/** Each gets its control's value. @type {Map<string, (value: string) => void>} */
const handlers = new Map();

export const requestRender = () => document.dispatchEvent(new Event("viewchange"));

/** @param {Record<string, (value: string) => void>} added */
export function addViewHandlers(added) {
  for (const [name, handler] of Object.entries(added)) handlers.set(name, handler);
}

/** @param {Content} label @param {string} handler @param {Attributes} [attributes] */
export const renderViewButton = (label, handler, attributes) =>
  h("button", { type: "button", "data-view": handler, ...attributes }, label);

/** @param {Event} event */
function dispatchToHandler({ type, target }) {
  const control = target instanceof Element && target.closest(`${type === "click" ? "button" : "input"}[data-view]`);
  if (!(control instanceof HTMLButtonElement || control instanceof HTMLInputElement)) return;
  handlers.get(control.dataset.view ?? "")?.(control.value);
  requestRender();
}

document.addEventListener("click", dispatchToHandler);
document.addEventListener("input", dispatchToHandler);
