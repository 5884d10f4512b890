// The buttons that start dry runs, replays and discards, and the dialog that names their target.

/** @import { Group } from "../api" */
/** @import { Action, Fault, Job, JobRequest } from "../faults" */
/** @import { Content } from "./dom.js" */
import { callApi } from "./api.js";
import { button, h } from "./dom.js";
import { formatQuantity } from "./format.js";
import { ACTION_NAMES, dismissJob, findJob } from "./job.js";
import { escapeHidden, renderLabel, renderPairs } from "./record.js";
import { getSearch } from "./search_state.js";
import { getSelectedFault } from "./selection.js";
import { store } from "./store.js";

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));

/**
 * What the dialog asks about. It is fixed when the dialog opens.
 * @typedef {object} Confirmation
 * @property {JobRequest} request
 * @property {number} faultCount
 * @property {[string, Content][]} target
 * @property {Job} [interruptedJob] The job that `request` continues.
 */
/** @type {Confirmation | null} */
let confirmation = null;

const isJobRunning = () => store.job !== null && !store.job.result;

const getDeadLetters = () => store.history.at(-1)?.dead_letters;

/** @param {Fault} fault */
export function renderFaultButtons({ id, state }) {
  const attributes = { value: id, disabled: state !== "open" || isJobRunning(), class: "quiet" };
  return [button("Discard this…", "discardFault", attributes), button("Replay this…", "replayFault", attributes)];
}

/** @param {Group} group @param {boolean} [isMatches] Whether they act only on the matches of the current search. */
export function renderCauseButtons({ stage, group, open }, isMatches = false) {
  const renderButton = (/** @type {Action} */ action, /** @type {string} */ label, style = "") =>
    button(label, isMatches ? "actOnMatches" : "actOnCause", {
      value: `${action}/${stage}/${group}`,
      disabled: !open || isJobRunning(),
      class: isMatches ? "quiet" : style,
    });
  const noun = isMatches ? " matches" : "";
  return [
    renderButton("discard", `Discard${noun}…`),
    !getDeadLetters() && renderButton("dry_run", "Dry run"),
    renderButton("replay", `Replay${noun}…`, "primary"),
  ];
}

/** @param {JobRequest} request */
function renderReplayFields({ id, limit, rate, superseded }) {
  const renderField = (/** @type {string} */ label, /** @type {Element} */ input) => h("label.field", {}, label, input);
  /** @param {string} name @param {number | null | undefined} value @param {string} placeholder */
  const renderNumber = (name, value, placeholder) =>
    h("input", { name, value, placeholder, type: "number", min: 1, max: 2 ** 32 - 1 });
  const choices = Object.entries({ "": "Ask me", skip: "Leave the fault open", send: "Replay it all the same" });
  const options = choices.map(([value, label]) => h("option", { value, selected: value === superseded }, label));
  return [
    !id && renderField("At most", renderNumber("limit", limit, "all")),
    !id && renderField("Records a second", renderNumber("rate", rate, "no limit")),
    renderField("If a later record has the same key", h("select", { name: "superseded" }, options)),
  ];
}

/** @param {Confirmation} confirmation */
function renderConfirmation({ request, faultCount, target, interruptedJob }) {
  const [name, isReplay] = [ACTION_NAMES[request.action], request.action === "replay"];
  const quantity = request.id
    ? "this fault"
    : `${interruptedJob ? "up to " : ""}${formatQuantity(faultCount, "fault")}`;
  const explanation = isReplay
    ? (getDeadLetters()?.replay_notice ??
      `Each record goes to ${request.stage} again, exactly once, with its original bytes.${request.id ? "" : " To send a canary first, set a limit."}`)
    : "A discarded fault can no longer be replayed. Its record stays on the fault topic until retention removes it.";
  return h(
    "form",
    { "data-submit": "confirm" },
    h("h2", { id: "dialog-title" }, `${name} ${quantity}?`),
    h("p", {}, explanation),
    renderPairs(target),
    isReplay && renderReplayFields(request),
    h(
      "div.tools",
      {},
      button("Cancel", "close", { autofocus: !isReplay }),
      h(isReplay ? "button.primary" : "button.danger", { type: "submit" }, name),
    ),
  );
}

/** @param {JobRequest} request */
async function startJob(request) {
  store.job = await callApi("job", request);
  scrollTo({ top: 0 });
}

/** @param {Confirmation} details */
function requestJob(details) {
  if (details.request.action === "dry_run") return startJob(details.request);
  confirmation = details;
  dialog.replaceChildren(renderConfirmation(details));
  return dialog.showModal();
}

/** @param {Action} action @param {string} id */
function actOnFault(action, id) {
  const fault = getSelectedFault();
  if (fault?.id !== id) throw new Error(`Fault ${id} is no longer selected, so nothing was changed.`);
  const { stage, group } = fault;
  /** @type {[string, Content][]} */
  const target = [
    ["Key", renderLabel(fault.record.key)],
    ["Id", escapeHidden(id)],
    ["Stage", stage],
    ["Error", escapeHidden(fault.what)],
  ];
  return requestJob({ request: { action, stage, group, id }, faultCount: 1, target });
}

/** @param {string} value `ACTION/STAGE/GROUP`. @param {Group[] | undefined} groups @param {string} [search] */
function actOnGroup(value, groups, search) {
  const [action, stage, group] = /** @type {[Action, string, string]} */ (value.split("/"));
  const found = groups?.find((it) => it.stage === stage && it.group === group);
  if (!found) throw new Error(`Stage ${stage} no longer has the cause ${group}, so nothing was changed.`);
  /** @type {[string, Content][]} */
  const target = [
    ["Cause", escapeHidden(found.shape)],
    ["Stage", stage],
    ["Faults", search ? "Only the open matches of this search." : "All that are open now."],
  ];
  const request = { action, stage, group, search, until_ms: found.last_ms + 1 };
  return requestJob({ request, faultCount: found.open, target });
}

/** @param {string} id */
function continueJob(id) {
  const job = findJob(id);
  const { stage, group, id: faultId } = job.request;
  const groups = store.groups?.groups.filter((it) => it.stage === stage && (!group || it.group === group)) ?? [];
  /** @type {[string, Content][]} */
  const target = [
    ["Cause", escapeHidden(job.cause ?? group ?? "All")],
    ["Stage", stage],
    faultId ? ["Id", escapeHidden(faultId)] : ["Faults", "Those that the interrupted job had not closed."],
  ];
  const faultCount = groups.reduce((sum, { open }) => sum + open, 0);
  return requestJob({ request: { ...job.request, force: false }, faultCount, target, interruptedJob: job });
}

/** Repeats the request of job `id`, with the answer to its question. @param {string} id @param {Partial<JobRequest>} answer */
const repeatJob = (id, answer) => startJob({ ...findJob(id).request, ...answer });

/** @type {Record<string, (value: string) => unknown>} */
export const jobClicks = {
  replayFault: (id) => actOnFault("replay", id),
  discardFault: (id) => actOnFault("discard", id),
  actOnCause: (value) => actOnGroup(value, store.groups?.groups),
  actOnMatches: (value) => actOnGroup(value, getSearch()?.response.results?.groups, getSearch()?.id),
  forceJob: (id) => repeatJob(id, { force: true }),
  skipSuperseded: (id) => repeatJob(id, { superseded: "skip" }),
  sendSuperseded: (id) => repeatJob(id, { superseded: "send" }),
  cancelJob: (id) => callApi("job/cancel", { id }),
  dismissJob: (id) => dismissJob(findJob(id)),
  continueJob,
  close: () => dialog.close(),
};

/** @param {Record<string, string>} fields */
export async function confirmJob({ limit, rate, superseded }) {
  dialog.close();
  if (!confirmation) return;
  const { request, interruptedJob } = confirmation;
  confirmation = null;
  await startJob({
    ...request,
    limit: Number(limit) || null,
    rate: Number(rate) || null,
    superseded: superseded || null,
  });
  if (interruptedJob) await dismissJob(interruptedJob);
}
