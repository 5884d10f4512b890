// Builds the page. A string only ever becomes a text node, so a record can never become markup.

/** @typedef {Node | string | false | null | undefined} Piece */
/** @typedef {Piece | Piece[] | (Piece | Piece[])[]} Content */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/** @param {Content[]} content */
const toNodes = (content) => content.flat(2).flatMap((it) => (!it ? [] : typeof it === "string" ? new Text(it) : it));

/** @param {string} namespace */
const createElementFactory =
  (namespace) =>
  /** @param {string} selector A tag and its classes, as in `p.note`. @param {Attributes} attributes @param {Content[]} content */
  (selector, attributes = {}, ...content) => {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElementNS(namespace, tag);
    element.classList.add(...classes.filter(Boolean));
    for (const [name, value] of Object.entries(attributes)) {
      if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
    }
    for (const node of toNodes(content)) element.append(node);
    return element;
  };

export const h = createElementFactory("http://www.w3.org/1999/xhtml");
export const svg = createElementFactory("http://www.w3.org/2000/svg");

/**
 * @param {string} label
 * @param {string} action A name in `actions.js`.
 * @param {Attributes} [attributes]
 */
export const button = (label, action, attributes) =>
  h("button", { type: "button", "data-click": action, ...attributes }, label);

/** Renders the page after a change that no action or poll has made. */
export const requestRender = () => document.dispatchEvent(new Event("viewchange"));

/**
 * Makes an element's content equal to `content` by changing what differs, so that focus, selection, scrolling and what
 * has been typed outlive each refresh. An element with a `data-key` is never taken for one with another.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function patch(parent, ...content) {
  const newNodes = toNodes(content);
  const getKey = (/** @type {Node} */ node) =>
    node.nodeName + (node instanceof Element ? node.getAttribute("data-key") : "");
  const keys = new Set(newNodes.map(getKey));
  for (const old of [...parent.childNodes]) if (!keys.has(getKey(old))) old.remove();
  let next = parent.firstChild;
  for (const node of newNodes) {
    if (!next || getKey(next) !== getKey(node)) {
      parent.insertBefore(node, next);
      continue;
    }
    if (!next.isEqualNode(node)) update(next, node);
    next = next.nextSibling;
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

/** @param {Node} old @param {Node} node */
function update(old, node) {
  if (old instanceof Element && node instanceof Element) {
    // The browser keeps in `style` the size to which a box was dragged.
    for (const name of old.getAttributeNames())
      if (name !== "style" && !node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    patch(old, [...node.childNodes]);
  } else {
    old.nodeValue = node.nodeValue;
  }
}
