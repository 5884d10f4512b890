// Shows a record. It is never parsed, so each number keeps its digits and each key its position.

/** @import { DisplayRecord, DisplayValue } from "../faults" */
/** @import { Content } from "./dom.js" */
import { h } from "./dom.js";
import { formatQuantity } from "./format.js";

/** @typedef {{ indent: string, tokens: string[] }} Line */

const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
/** Runs of characters that show as nothing or as a plain space, or that reorder their line. */
const HIDDEN = /((?:(?![\n\t ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
const MAX_INDENT = 16;
/** These bound the elements in a record, which is rendered at each refresh. Past them, text has no color. */
const MAX_HIGHLIGHTED_LINES = 300;
const MAX_HIGHLIGHTED_RUNS = 200;

/** @param {string} text */
function escapeCharacters(text) {
  const escapes = [...text].map((character) => (character.codePointAt(0) ?? 0).toString(16).padStart(4, "0"));
  return escapes.map((digits) => (digits.length > 4 ? `\\u{${digits}}` : `\\u${digits}`)).join("");
}

/** Text with its hidden characters escaped. @param {string} text */
export function escapeHidden(text) {
  const parts = text.split(HIDDEN).map((part, index) => (index % 2 ? escapeCharacters(part) : part));
  const highlighted = parts.splice(0, 2 * MAX_HIGHLIGHTED_RUNS);
  return [...highlighted.map((part, index) => (index % 2 ? h("span.escape", {}, part) : part)), parts.join("")];
}

/** @type {WeakMap<DisplayValue, Line[]>} */
const linesByValue = new WeakMap();

/** One line for each member of a value that is valid JSON. @param {DisplayValue} value */
function splitLines(value) {
  const cached = linesByValue.get(value);
  if (cached) return cached;
  /** @type {Line[]} */
  const lines = [{ indent: "", tokens: [] }];
  let depth = 0;
  const startLine = (/** @type {number} */ depthChange) => {
    depth += depthChange;
    lines.push({ indent: "  ".repeat(Math.min(depth, MAX_INDENT)), tokens: [] });
  };
  for (const token of value.text.match(TOKEN) ?? []) {
    if (token === "}" || token === "]") startLine(-1);
    lines[lines.length - 1].tokens.push(token === ":" ? ": " : token);
    if (token === "{" || token === "[") startLine(1);
    if (token === ",") startLine(0);
  }
  linesByValue.set(value, lines);
  return lines;
}

/** @param {string} token */
function getTokenKind(token) {
  if (token.startsWith('"')) return "string";
  return /^[-\d]/.test(token) ? "number" : /^[a-z]/.test(token) ? "word" : "mark";
}

/** @param {Line} line */
const formatLine = ({ indent, tokens }) => indent + tokens.join("");

/** @param {Line[]} lines @param {(line: Line) => string} getClass */
function renderColoredLines(lines, getClass) {
  return lines.map((line) => {
    const spans = line.tokens.map((token, index) =>
      h(`span.${line.tokens[index + 1] === ": " ? "key" : getTokenKind(token)}`, {}, escapeHidden(token)),
    );
    return h(`span.line.${getClass(line)}`, {}, line.indent, spans);
  });
}

/** One element for each run of lines that have the same class. @param {Line[]} lines @param {(line: Line) => string} getClass */
function renderPlainLines(lines, getClass) {
  /** @type {{ className: string, texts: string[] }[]} */
  const runs = [];
  for (const line of lines) {
    const className = runs.length < MAX_HIGHLIGHTED_RUNS ? getClass(line) : "";
    if (runs.at(-1)?.className !== className) runs.push({ className, texts: [] });
    runs[runs.length - 1].texts.push(formatLine(line));
  }
  return runs.map(({ className, texts }) => h(`span.line.${className}`, {}, escapeHidden(texts.join("\n"))));
}

/** @param {string} name What the value is called for a screen reader. @param {Content} content */
const renderCode = (name, content) => h("pre.code", { tabindex: 0, role: "region", "aria-label": name }, content);

/** @type {WeakMap<DisplayValue, Element>} */
const changesByValue = new WeakMap();

/**
 * Shows `value`, and marks the lines that `before` does not have.
 * @param {DisplayValue} value
 * @param {DisplayValue | null} before
 * @param {string} name
 */
export function renderValueChanges(value, before, name) {
  const renderContent = () => {
    if (value.form !== "json") return [...escapeHidden(value.text), value.is_cut && "…"];
    const getKey = (/** @type {Line} */ line) => formatLine(line).replace(/,$/, "");
    const oldLines = new Set(before?.form === "json" ? splitLines(before).map(getKey) : []);
    return renderPlainLines(splitLines(value), (line) => (oldLines.has(getKey(line)) ? "" : "changed"));
  };
  const element = changesByValue.get(value) ?? renderCode(name, renderContent());
  changesByValue.set(value, element);
  return element.cloneNode(true);
}

/** A key or a header, which the server gives as `hex:…` unless it is plain text. @param {string | null} text */
export function renderLabel(text) {
  if (text === null) return [h("em", {}, "null")];
  return [h("code", {}, escapeHidden(text)), text.startsWith("hex:") && h("span.tag", {}, "binary")];
}

/** @param {[string, Content][]} pairs */
export const renderPairs = (pairs) =>
  h(
    "dl.pairs",
    {},
    pairs.flatMap(([name, content]) => [h("dt", {}, escapeHidden(name)), h("dd", {}, content)]),
  );

/** @param {DisplayValue} value @param {boolean} isExact @param {Set<string>} markedKeys */
function renderValue(value, isExact, markedKeys) {
  if (value.form !== "json" || isExact) return escapeHidden(value.text);
  const lines = splitLines(value);
  const getClass = (/** @type {Line} */ { tokens }) =>
    tokens[1] === ": " && markedKeys.has(tokens[0].slice(1, -1)) ? "marked" : "";
  return (lines.length > MAX_HIGHLIGHTED_LINES ? renderPlainLines : renderColoredLines)(lines, getClass);
}

/**
 * @param {DisplayRecord} record
 * @param {string} name What the value is called for a screen reader.
 * @param {boolean} isExact Whether to keep the record's own spacing.
 * @param {Set<string>} [markedKeys]
 */
export function recordView(record, name, isExact, markedKeys = new Set()) {
  const { key, headers, more_headers, value, encoded_bytes, decode_error } = record;
  /** @type {[string, Content][]} */
  const pairs = [["Key", renderLabel(key)]];
  for (const header of headers) pairs.push(["Header", [renderLabel(header.name), " = ", renderLabel(header.value)]]);
  if (more_headers > 0) pairs.push(["", `and ${formatQuantity(more_headers, "more header")}`]);
  if (decode_error !== null) pairs.push(["Decoding", escapeHidden(decode_error)]);
  if (value) {
    const size = [
      formatQuantity(encoded_bytes ?? value.bytes, "byte"),
      encoded_bytes !== null && h("span.tag", {}, "decoded"),
      value.form === "binary" && h("span.tag", {}, "binary"),
      value.is_cut && ", of which only the start is shown.",
    ];
    pairs.push(["Size", size]);
  }
  const body = value ? renderValue(value, isExact, markedKeys) : h("em", {}, "A tombstone: it has no value.");
  return [renderCode(name, body), renderPairs(pairs)];
}
