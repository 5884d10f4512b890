// One fault: its original beside the failing line, and the playground.

/** @import { Fault } from "../faults" */
/** @import { Content } from "./dom.js" */
import { button, h } from "./dom.js";
import { capitalize, formatTime } from "./format.js";
import { renderFaultButtons } from "./job_request.js";
import { panel } from "./overview.js";
import { renderPlayground } from "./playground.js";
import { escapeHidden, recordView, renderPairs } from "./record.js";
import { getFaultPath, makeFaultLink, makeSearchLink } from "./route.js";
import { getSupersededMark } from "./selection.js";
import { store } from "./store.js";

/** The keys that an error's text names, as in `this.order.total`. @param {string} what */
const findNamedKeys = (what) =>
  new Set([...what.matchAll(/\bthis((?:\.\w+)+)/g)].map(([, path]) => path.split(".").at(-1) ?? ""));

const isDeadLetter = () => !!store.history.at(-1)?.dead_letters;

/** @param {Fault} fault */
function renderExcerpt({ excerpt, is_outdated, is_excerpt_exact }) {
  const renderCode = (/** @type {string} */ label, /** @type {Content} */ content) =>
    h("pre.code", { tabindex: 0, role: "region", "aria-label": label }, content);
  if (isDeadLetter()) return excerpt && renderCode("Stack trace", escapeHidden(excerpt));
  // An excerpt is formatted for a terminal.
  const [, location, line] = excerpt?.match(/--> (.*)[\s\S]*?^ *\d+ \| *(.*)$/m) ?? [];
  const changed = "The stage has changed since this record failed.";
  if (!location) return h("p.note", {}, is_outdated ? changed : "The file has no line for this.");
  const version = is_excerpt_exact ? "This is the line as it was." : "This is what is now at the same path and line.";
  return [
    renderCode("Failing expression", [
      h("span.line.mark", {}, location),
      h(is_excerpt_exact ? "span.line.marked" : "span.line", {}, escapeHidden(line)),
    ]),
    is_outdated && h("p.note", {}, `${changed} ${version}`),
  ];
}

/** @param {Fault} fault */
function renderFacts(fault) {
  const { stamp, source } = fault;
  const facts = [
    [isDeadLetter() ? "Frame" : "Step", fault.path],
    ["Failed", `${formatTime(fault.failed_at)}${fault.node && ` on ${fault.node}`}, attempt ${fault.attempt}`],
    ["Source", source.topic && `${source.topic}, partition ${source.partition}, offset ${source.offset}`],
    ["Id", fault.id],
    ...fault.failed_undos.map((undo) => ["Undo failed", `${undo.path}: ${undo.what}`]),
    [capitalize(fault.state), stamp ? `by ${stamp.by}, ${formatTime(stamp.at_ms)}` : ""],
  ];
  return renderPairs(facts.filter(([, text]) => text).map(([name, text]) => [name, escapeHidden(text)]));
}

/** @param {Fault} fault */
function renderStatus(fault) {
  const renderNotice = (/** @type {string} */ tone, /** @type {Content[]} */ ...content) =>
    h(`p.outcome.fault-status.${tone}`, { role: "status" }, ...content);
  if (fault.has_failed_again) {
    const link = makeSearchLink({ q: fault.id.replace(/\/\d+$/, "") });
    const text = `This was attempt ${fault.attempt}. The record has failed again since. `;
    return renderNotice("warn", text, h("a", { href: link }, "Open the latest attempt"));
  }
  if (fault.state !== "open") return renderNotice("info", `This fault has been ${fault.state}.`);
  const superseded = "Superseded: the source has a later record with this key, which a replay could undo.";
  return getSupersededMark(fault) === true && renderNotice("warn", superseded);
}

/** @param {Fault} fault */
function renderLinks(fault) {
  const renderDownload = (/** @type {string} */ part, /** @type {string} */ label) =>
    h("a", { href: `api/fault/${getFaultPath(fault)}/${part}`, download: true }, label);
  return h(
    "footer.strip",
    {},
    h("span", {}, h("a", { href: makeFaultLink(fault) }, "Link to this fault")),
    renderDownload("fault", "Download as JSON"),
    fault.record.value && renderDownload("value", "Download the exact value"),
  );
}

/** @param {Fault} fault */
export function renderFaultPanels(fault) {
  const exact = button("Exact text", "exact", { class: "quiet", "aria-pressed": String(store.isExact) });
  const original = fault.unavailable_reason
    ? h("p.outcome.bad", {}, `${capitalize(fault.unavailable_reason)}.`)
    : recordView(fault.record, "Original record", store.isExact, findNamedKeys(fault.what));
  const error = h("p.outcome.bad", { "data-key": "error" }, escapeHidden(fault.what));
  return [
    panel(
      "Fault",
      h("div.tools", {}, exact, renderFaultButtons(fault)),
      renderStatus(fault),
      h(
        "div.pair",
        { "data-key": fault.id },
        h("div", {}, h("h3", {}, "Original"), original),
        h("div", {}, h("h3", {}, "Where it failed"), renderExcerpt(fault), error, renderFacts(fault)),
      ),
      renderLinks(fault),
    ),
    !fault.unavailable_reason && !isDeadLetter() && renderPlayground(fault),
  ];
}
