// The playground: an editor for the stage's steps, beside the record after each step.

/** @import { Fault, MappingResult, StepText, Trace, TracedStep } from "../faults" */
import { button, h } from "./dom.js";
import { formatQuantity } from "./format.js";
import { panel } from "./overview.js";
import { getDraftKey, getEditor, getStepText, isEdited, isWithin, STANDALONE_MAPPING } from "./playground_state.js";
import { escapeHidden, recordView, renderLabel, renderPairs, renderValueChanges } from "./record.js";
import { store } from "./store.js";

/** @typedef {NonNullable<ReturnType<typeof getEditor>>} Editor */

const [MIN_EDITOR_ROWS, MAX_EDITOR_ROWS] = [8, 22];

/** @param {{ path: string, name: string, label: string }} step @param {string} stage */
function formatStepName({ path, name, label }, stage) {
  const relativePath = path.startsWith(`stages.${stage}.`) ? path.slice(`stages.${stage}.`.length) : path;
  return `${relativePath}: ${name}${label && ` "${label}"`}`;
}

/** @param {StepText} step @param {Fault} fault */
function formatChoice(step, fault) {
  if (step === STANDALONE_MAPPING) return "A replay mapping, without the stage's steps";
  if (!step.name) return "The stage as the file has it";
  const notes = [isWithin(fault.path, step.path) && "failed here", isEdited(step) && "edited"].filter(Boolean);
  return formatStepName(step, fault.stage) + (notes.length ? ` (${notes.join(", ")})` : "");
}

/** @param {string} tone @param {string} text */
const renderOutcome = (tone, text) => h(`p.outcome.${tone}`, {}, escapeHidden(text));

/** @param {Trace} trace */
function renderVerdict({ outcome, failure, output_count }) {
  switch (outcome) {
    case "written":
      return renderOutcome("good", `The stage passes, and writes ${formatQuantity(output_count, "record")}.`);
    case "dropped":
      return renderOutcome("good", "The stage drops the record.");
    case "stored":
      return renderOutcome("good", "The stage passes, and writes nothing yet.");
    case "untested":
      return renderOutcome("warn", `The run ends at ${failure?.path}, which calls an outside service.`);
    default:
      return renderOutcome("bad", `The stage fails at ${failure?.path}: ${failure?.what}`);
  }
}

/** @param {Trace} trace @param {number} index @param {Fault} fault */
function renderTracedStep({ steps }, index, fault) {
  const { records, record_count, failure } = steps[index];
  const name = formatStepName(steps[index], fault.stage);
  const previous = steps.slice(0, index).findLast((/** @type {TracedStep} */ it) => it.records.length > 0);
  const before = previous ? previous.records[0].value : fault.record.value;
  return h(
    "li",
    {},
    h("h4", {}, escapeHidden(name), record_count > 1 && h("span.tag", {}, formatQuantity(record_count, "record"))),
    records.flatMap(({ value, metadata }) => [
      renderValueChanges(value, before, `Record after ${name}`),
      metadata.length > 0 &&
        renderPairs(
          metadata.map((it) => [`@${it.name}`, it.value === null ? h("em", {}, "deleted") : renderLabel(it.value)]),
        ),
    ]),
    failure && renderOutcome(failure.is_untested ? "warn" : "bad", failure.is_untested ? "Not run." : failure.what),
    !failure && record_count === 0 && h("p.note", {}, "No record leaves this step."),
  );
}

/** @param {Trace} trace @param {Fault} fault */
const renderTrace = (trace, fault) => [
  renderVerdict(trace),
  trace.has_state && h("p.note", {}, "The stage ran with empty state, so a replay may differ."),
  h(
    "ol.trace",
    { "aria-label": "Steps" },
    trace.steps.map((_, index) => renderTracedStep(trace, index, fault)),
    trace.omitted_step_count > 0 && h("li.note", {}, `${formatQuantity(trace.omitted_step_count, "more step")} ran.`),
    trace.outputs.map(({ stream, record }) =>
      h("li", {}, h("h4", {}, escapeHidden(`Output to ${stream}`)), recordView(record, "Output record", store.isExact)),
    ),
  ),
];

/** @param {MappingResult} result */
function renderMappingResult(result) {
  if (result.outcome === "faulted") return renderOutcome("bad", result.what);
  if (result.outcome === "dropped") return renderOutcome("warn", "The mapping drops the record.");
  const note = h("p.note", {}, "The mapping gives this record. The stage's steps have not run on it.");
  return [note, ...recordView(result.record, "Mapped record", store.isExact)];
}

/** @param {Editor} editor @param {Fault} fault */
function renderResult({ run, inputKey }, fault) {
  if (!run) return h("p.note", {}, "Run takes the original through the stage. It writes nothing and calls no service.");
  const result = run.error
    ? h("pre.outcome.bad", {}, escapeHidden(run.error))
    : (run.trace && renderTrace(run.trace, fault)) || (run.mapped && renderMappingResult(run.mapped));
  if (!result) return h("p.note", {}, "Running…");
  const isOutdated = run.inputKey !== inputKey;
  return [
    isOutdated && h("p.note", {}, "The steps have changed since this run."),
    h(isOutdated ? "div.result.outdated" : "div.result", {}, result),
  ];
}

/** @param {Editor} editor */
function renderTextArea({ step, revertCount, error }) {
  const text = getStepText(step);
  if (text === null) {
    if (error) return h("pre.outcome.bad", {}, error);
    const reason = step.name ? "This step may read a file or call a service." : "This stage has no steps in YAML.";
    return h("p.note", {}, `${reason} Edit it in the topology file, and press Run.`);
  }
  const attributes = {
    "aria-label": step === STANDALONE_MAPPING ? "Mapping" : "Step in YAML",
    "data-draft": getDraftKey(step),
    "data-key": `${revertCount} ${getDraftKey(step)}`,
    rows: Math.min(Math.max(text.split("\n").length + 1, MIN_EDITOR_ROWS), MAX_EDITOR_ROWS),
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
  };
  return h("textarea.code", attributes, text);
}

/** @param {Fault} fault */
export function renderPlayground(fault) {
  const editor = getEditor(fault);
  if (!editor) return null;
  const { choices, step } = editor;
  const options = choices.map((it) => h("option", { value: it.path, selected: it === step }, formatChoice(it, fault)));
  const selectKey = `${fault.group} ${choices.map(({ path }) => path)}`;
  const form = h(
    "form",
    { "data-submit": "runPlayground" },
    h("h3", {}, h("label", { for: "step" }, "Step to edit")),
    h("select", { id: "step", "data-group": fault.group, "data-key": selectKey }, options),
    renderTextArea(editor),
    h(
      "div.tools",
      {},
      h("button.primary", { type: "submit" }, "Run"),
      button("Revert", "revertEdit", { value: getDraftKey(step), disabled: !isEdited(step) }),
      h("span.note", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter")),
    ),
  );
  const result = h("div", { "aria-live": "polite" }, h("h3", {}, "Result"), renderResult(editor, fault));
  return panel("Playground", h("span.note", {}, "Edits are not saved to the file."), h("div.pair", {}, form, result));
}
