// The playground's steps, the edits to them, and the result of its last run.

/** @import { Fault, MappingResult, StepText, Trace } from "../faults" */
import { callApi, getErrorMessage } from "./api.js";
import { requestRender } from "./dom.js";
import { store } from "./store.js";

/** A run may load tables. */
const RUN_TIMEOUT_MS = 120_000;

/** The choice that runs the stage where it has no step to edit. @type {StepText} */
const WHOLE_STAGE = { path: "stage", name: "", label: "", text: null };
/** The choice that runs no step of the stage. @type {StepText} */
export const STANDALONE_MAPPING = { path: "mapping", name: "", label: "", text: "root = this\n" };

/** `error` is why the file cannot be read. @type {{ stage: string, version: string, steps: StepText[], error: string }} */
let loaded = { stage: "", version: "", steps: [], error: "" };
/** By `getDraftKey`. @type {Map<string, string>} */
const drafts = new Map();
/** The path that the operator has chosen, by group. @type {Map<string, string>} */
const chosenPaths = new Map();
let revertCount = 0;
/** It has no result while it runs. @type {{ faultId: string, inputKey: string, trace?: Trace, mapped?: MappingResult, error?: string } | null} */
let lastRun = null;

/** @param {string} stage @param {boolean} [isForced] */
export async function refreshSteps(stage, isForced = false) {
  const overview = store.history.at(-1);
  const version = JSON.stringify([overview?.file, overview?.stages.find(({ name }) => name === stage)?.revision]);
  if (overview?.dead_letters || (!isForced && loaded.stage === stage && loaded.version === version)) return;
  try {
    loaded = { stage, version, steps: await callApi(`steps/${encodeURIComponent(stage)}`), error: "" };
  } catch (error) {
    loaded = { stage, version, steps: [], error: getErrorMessage(error) };
  }
}

/** A draft applies only to the text that it was made from. @param {StepText} step */
export const getDraftKey = ({ path, text }) => JSON.stringify([path, text]);

/** @param {StepText} step */
export const getStepText = (step) => drafts.get(getDraftKey(step)) ?? step.text;

/** @param {StepText} step */
export const isEdited = (step) => getStepText(step) !== step.text;

/** @param {string} path @param {string} parentPath */
export const isWithin = (path, parentPath) => `${path}.`.startsWith(`${parentPath}.`);

/** The state of the editor for `fault`, or null until its stage's steps are loaded. @param {Fault} fault */
export function getEditor(fault) {
  if (loaded.stage !== fault.stage) return null;
  const steps = loaded.steps.length ? loaded.steps : [WHOLE_STAGE];
  const choices = [...steps, STANDALONE_MAPPING];
  const step =
    choices.find(({ path }) => path === chosenPaths.get(fault.group)) ??
    steps.find(({ path }) => isWithin(fault.path, path)) ??
    steps[0];
  const edits = steps.filter(isEdited).map((it) => ({ path: it.path, original_text: it.text, text: getStepText(it) }));
  const request =
    step === STANDALONE_MAPPING ? { processor: "mapping", mapping: getStepText(STANDALONE_MAPPING) } : { edits };
  const inputKey = JSON.stringify([request, loaded.steps]);
  const run = lastRun?.faultId === fault.id ? lastRun : null;
  return { choices, step, request, inputKey, run, revertCount, error: loaded.error };
}

/** @param {string} draftKey */
export function revertEdit(draftKey) {
  drafts.delete(draftKey);
  revertCount += 1;
}

/** @param {Fault | null | undefined} fault */
export async function runPlayground(fault) {
  if (!fault) return;
  /** @type {NonNullable<typeof lastRun>} */
  const run = { faultId: fault.id, inputKey: "" };
  lastRun = run;
  await refreshSteps(fault.stage, true);
  const editor = getEditor(fault);
  if (!editor) return;
  run.inputKey = editor.inputKey;
  const request = { stage: fault.stage, position: fault.position, ...editor.request };
  try {
    if (editor.step === STANDALONE_MAPPING) run.mapped = await callApi("playground", request);
    else run.trace = await callApi("trace", request, RUN_TIMEOUT_MS);
  } catch (error) {
    run.error = getErrorMessage(error);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement && target.dataset.draft) drafts.set(target.dataset.draft, target.value);
  else if (target instanceof HTMLSelectElement && target.dataset.group)
    chosenPaths.set(target.dataset.group, target.value);
  else return;
  requestRender();
});
