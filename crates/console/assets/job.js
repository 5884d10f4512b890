// The banners of dry runs, replays and discards: their target, their progress and their report.

/** @import { Action, Job, JobRequest, Progress, ReasonCounts, Report } from "../faults" */
/** @import { Content } from "./dom.js" */
import { callApi } from "./api.js";
import { button, h } from "./dom.js";
import { capitalize, formatCount, formatQuantity, formatTime } from "./format.js";
import { escapeHidden } from "./record.js";
import { getQuery } from "./route.js";
import { makeLink, parseRoute, store } from "./store.js";

/** @typedef {{ tone: string, title: Content, details?: Content, tools?: Content }} BannerParts */

export const ACTION_NAMES = { dry_run: "Dry run", replay: "Replay", discard: "Discard" };
/** @type {Record<string, string>} */
const PHASES = {
  reading: "reading the faults",
  checking: "looking for later records with the same keys",
  waiting: "waiting for the stage",
};

/** @type {Set<string>} */
const dismissedJobIds = new Set();

const listJobs = () => [...store.otherJobs, ...(store.job ? [store.job] : [])];

/** @param {string} id */
export function findJob(id) {
  const job = listJobs().find((it) => it.id === id);
  if (!job) throw new Error("Another job has replaced that one, so nothing was changed.");
  return job;
}

/** An interrupted job is dismissed for all nodes. @param {Job} job */
export async function dismissJob({ id, is_interrupted }) {
  if (is_interrupted) await callApi("jobs/dismiss", { id });
  dismissedJobIds.add(id);
}

/** @param {string} title @param {Progress | null | undefined} progress */
export function renderProgress(title, progress) {
  const { phase = "reading", done = 0, total = 0 } = progress ?? {};
  const label = `${title}: ${PHASES[phase] ?? phase}…`;
  return [
    h("strong", {}, label),
    total > 0 && h("span.note", { "aria-live": "off" }, ` ${formatCount(done)} of ${formatCount(total)}`),
    h("progress", { max: total || null, value: total ? done : null, "aria-label": label }),
  ];
}

/** @param {Action} action @param {Report} report */
function formatSummary(action, { fault_count, passed, filtered, failed, untested, waited }) {
  const dropped = filtered ? ` (${formatCount(filtered)} of them dropped by the stage)` : "";
  const faults = formatQuantity(fault_count, "fault");
  if (!fault_count) return `Nothing was ${{ dry_run: "tested", replay: "replayed", discard: "discarded" }[action]}.`;
  if (action === "discard") return `Discarded ${faults}.`;
  if (action === "replay")
    return `Replayed ${faults}${waited ? `: ${formatCount(passed)} passed${dropped}, ${formatCount(failed.total)} failed again` : ""}.`;
  return `Dry run of ${faults}: ${formatCount(passed)} would pass${dropped}, ${formatCount(failed.total)} would fail, ${formatCount(untested.total)} could not be tested.`;
}

/** @param {Report} report @param {JobRequest} request @param {boolean} isComplete */
function listDetails({ fault_count, failed, untested, refused, superseded, warnings }, request, isComplete) {
  const selectMostFrequent = (/** @type {ReasonCounts} */ { reasons }) =>
    reasons.toSorted((a, b) => b.count - a.count).slice(0, 5);
  const prefix = request.superseded === "skip" ? "Left open" : "A replay will ask about those";
  const isEmpty = isComplete && fault_count + refused.total + superseded === 0;
  return [
    ...(isEmpty ? [request.id ? "That fault is no longer open." : "None of those faults is still open."] : []),
    ...[failed, untested, refused]
      .flatMap(selectMostFrequent)
      .map(({ count: times, at, why }) => `${formatCount(times)} at ${at}: ${why}`),
    ...(refused.total ? [`Left open, since they cannot be sent: ${formatQuantity(refused.total, "fault")}.`] : []),
    ...(superseded
      ? [`${prefix} for which the source has a later record with the same key: ${formatQuantity(superseded, "fault")}.`]
      : []),
    ...warnings.map(capitalize),
  ];
}

/** @param {Job} job @param {NonNullable<Job["result"]>} result @returns {BannerParts} */
function describeResult({ id, request }, { report, error, needs }) {
  const isFullSuccess = report?.fault_count && report.failed.total + report.refused.total + report.untested.total === 0;
  const details = report ? listDetails(report, request, !error) : [];
  const notStarted = `${ACTION_NAMES[request.action]} did not start, and nothing was changed.`;
  return {
    tone: error ? "bad" : isFullSuccess ? "good" : "warn",
    title: h("strong", {}, report ? formatSummary(request.action, report) : notStarted),
    details: [
      error && h("pre", {}, report ? `It ended early: ${error}` : error),
      needs === "force" && h("p", {}, "Reload that node first, or the records will meet the old stage."),
      h(
        "ul",
        {},
        details.map((detail) => h("li", {}, escapeHidden(detail))),
      ),
    ],
    tools: [
      needs === "force" && button("Replay anyway", "forceJob", { value: id }),
      needs === "superseded" && button("Leave those open", "skipSuperseded", { value: id }),
      needs === "superseded" && button("Replay those too", "sendSuperseded", { value: id }),
      button("Dismiss", "dismissJob", { value: id, class: "quiet" }),
    ],
  };
}

/** @param {Job} job @returns {BannerParts} */
function describeInterruption({ id, request, node, updated_ms = 0 }) {
  const sentences = [
    `Node ${node} last reported on it at ${formatTime(updated_ms)}.`,
    "The faults that it had not reached are still open, and no fault is closed twice.",
    request.limit && "Some of its limit may have been used.",
    request.search && "To continue, repeat the search.",
  ];
  return {
    tone: "warn",
    title: h("strong", {}, `A ${request.action} was interrupted.`),
    details: h("p", {}, sentences.filter(Boolean).join(" ")),
    tools: [
      !request.search && button("Continue…", "continueJob", { value: id, disabled: store.job?.result === null }),
      button("Dismiss", "dismissJob", { value: id, class: "quiet" }),
    ],
  };
}

/** @param {Job} job @returns {BannerParts} */
function describeJob(job) {
  const { id, request, node, progress, result, is_cancelled } = job;
  if (job.is_interrupted) return describeInterruption(job);
  if (result) return describeResult(job, result);
  const [name, isLocal] = [ACTION_NAMES[request.action], job === store.job];
  return {
    tone: "info",
    title: renderProgress(is_cancelled ? "Cancelling" : isLocal ? name : `${name} on node ${node}`, progress),
    tools: isLocal && button("Cancel", "cancelJob", { value: id }),
  };
}

/** @param {Job} job */
function renderTarget({ request: { stage, group, id, search }, cause, by }) {
  const scope = id ? `Fault ${id}` : search ? "The matches of a search" : "The open faults";
  return h(
    "p",
    {},
    escapeHidden(`${scope} of stage ${stage}`),
    group && [", with the cause ", h("a", { href: makeLink(stage, group) }, escapeHidden(cause ?? group))],
    `. Started by ${by}.`,
  );
}

/** @param {Job} job */
function isForOtherCause({ request }) {
  const { stage, group } = parseRoute();
  if (!group || (request.id && request.id === getQuery().get("id"))) return false;
  return request.stage !== stage || (!!request.group && request.group !== group);
}

/** @param {Job} job */
function renderJob(job) {
  const attributes = { "data-key": `job ${job.id}`, role: "status" };
  if (isForOtherCause(job)) {
    // It explains why this page's buttons are disabled.
    const title = h("strong", {}, "This node is running a job for another cause.");
    return job === store.job && !job.result ? h("div.banner", attributes, h("div", {}, title, renderTarget(job))) : [];
  }
  const { tone, title, details, tools } = describeJob(job);
  const text = h("div", {}, title, renderTarget(job), details);
  return h(`div.banner.job.${tone}`, attributes, text, h("div.tools", {}, tools));
}

export const renderJobs = () =>
  listJobs()
    .filter(({ id }) => !dismissedJobIds.has(id))
    .flatMap(renderJob);
