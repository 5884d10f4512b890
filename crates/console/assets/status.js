// What the last responses say about each stage, and whether they are recent enough to be shown as live.

/** @import { Overview, Stage } from "../api" */
import { store } from "./store.js";

/** The page polls each second. */
const MAX_OVERVIEW_AGE_MS = 5000;
/** A node reads the cluster's status at least every 5 s while it is polled. */
const MAX_CLUSTER_AGE_MS = 15_000;
/** The first poll after an idle period gets an old status, and makes the node read a new one. */
const CLUSTER_REFRESH_GRACE_MS = 3000;

/** From the least to the most urgent. `idle` means that no node runs the stage. */
const STATES = ["running", "starting", "restoring", "unknown", "idle", "paused", "waiting", "stopped"];

/** @param {string} state */
export const getStateSeverity = (state) => STATES.indexOf(state);

export const getOverviewAgeMs = () => Date.now() - store.overviewReceivedMs;

/** Whether the last overview may no longer be true. */
export const isStale = () =>
  store.history.length > 0 && (store.hasOverviewFailed || getOverviewAgeMs() > MAX_OVERVIEW_AGE_MS);

/** @param {Overview} overview */
const hasOldClusterStatus = ({ cluster_age_ms }) => (cluster_age_ms ?? 0) > MAX_CLUSTER_AGE_MS;

/** Whether the node responds, but gets no response from the brokers. */
export function isClusterStale() {
  const [first, last] = [store.history[0], store.history.at(-1)];
  return !!last && last.now_ms - first.now_ms >= CLUSTER_REFRESH_GRACE_MS && store.history.every(hasOldClusterStatus);
}

/**
 * The increase per second of one of this node's counters, or null if it is unknown.
 * @param {Stage} stage
 * @param {(local: NonNullable<Stage["local"]>) => number} getCount
 */
export function computeRate(stage, getCount) {
  const [first, last] = [store.history[0], store.history.at(-1)];
  const before = first.stages.find((it) => it.name === stage.name)?.local;
  if (isStale() || !before || !stage.local || !last || last.now_ms <= first.now_ms) return null;
  // A reload resets the counters.
  return Math.max(0, (getCount(stage.local) - getCount(before) || 0) * 1000) / (last.now_ms - first.now_ms);
}

/**
 * The status in the last overview: the cluster's if it is recent, and otherwise this node's.
 * @param {Stage} stage
 * @returns {{ state: string, cause?: string | null, lag?: number | null }}
 */
export function getReportedStatus({ cluster, local }) {
  const overview = store.history.at(-1);
  const current = !overview || overview.error || hasOldClusterStatus(overview) ? null : cluster;
  const known = current && current.state !== "idle" ? current : (local ?? current);
  return { state: known?.state ?? "unknown", cause: known?.cause, lag: cluster?.lag ?? local?.lag };
}

/** The reported status, with the state `unknown` if that may no longer be true. @param {Stage} stage */
export function getStageStatus(stage) {
  const { state, lag } = getReportedStatus(stage);
  // A worker reports `running` until its own requests time out.
  const isUnconfirmed = state === "running" && isClusterStale() && !computeRate(stage, (local) => local.settled);
  return { state: isStale() || isUnconfirmed ? "unknown" : state, lag };
}
