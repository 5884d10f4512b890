// The state of the page, and its refresh from the API.

/** @import { Groups, Overview } from "../api" */
/** @import { FaultState, Job } from "../faults" */
import { callApi, getErrorMessage } from "./api.js";

/** Rates are averages over this long. */
const RATE_MS = 5000;
/** The node responds to a poll from its caches. */
const POLL_TIMEOUT_MS = 10_000;

export const store = {
  /** The last few, oldest first. @type {Overview[]} */
  history: [],
  /** When the last of them arrived, by the browser's clock. */
  overviewReceivedMs: 0,
  hasOverviewFailed: false,
  /** @type {Groups | null} */
  groups: null,
  /** @type {Job | null} */
  job: null,
  /** Those that run on other nodes, or were interrupted. @type {Job[]} */
  otherJobs: [],
  /** The length of one bar of a trend. */
  bucketSeconds: 30,
  isExact: false,
  isReloading: false,
  /** Why the last refresh failed. */
  refreshError: "",
  /** The result of the operator's last action. @type {{ tone: string, text: string } | null} */
  notice: null,
};

/** The current view, from the URL fragment: `#/STAGE/GROUP/STATE/SKIP`. */
export function parseRoute() {
  const [, stage = "", group = "", state, skip] = location.hash.split("?")[0].split("/");
  /** @type {FaultState} */
  const known = state === "replayed" || state === "discarded" ? state : "open";
  return { stage, group, state: known, skip: Math.max(0, Number.parseInt(skip, 10) || 0) };
}

/** @param {(string | number)[]} parts */
export const makeLink = (...parts) => `#/${parts.join("/")}`;

export function getCurrentGroup() {
  const { stage, group } = parseRoute();
  return store.groups?.groups.find((it) => it.stage === stage && it.group === group);
}

/** @param {string} path */
const pollApi = (path) => callApi(path, undefined, POLL_TIMEOUT_MS);

export async function refresh() {
  try {
    // Requested together, these mostly come from one version of the index.
    const groups = store.history.at(-1)?.indexed ? callApi(`groups/${store.bucketSeconds}`).catch(() => null) : null;
    const jobBeforePoll = store.job;
    const polls = Promise.all([pollApi("overview"), pollApi("job"), pollApi("jobs")]);
    /** @type {[Overview, Job | null, Job[]]} */
    const [overview, job, otherJobs] = await polls.catch((error) => {
      store.hasOverviewFailed = true;
      throw error;
    });
    store.history = [...store.history.filter((old) => overview.now_ms - old.now_ms <= RATE_MS), overview];
    Object.assign(store, { overviewReceivedMs: Date.now(), hasOverviewFailed: false });
    // A job that was started during this poll is newer than its response.
    if (store.job === jobBeforePoll) store.job = job;
    store.otherJobs = otherJobs;
    store.groups = overview.indexed ? ((await groups) ?? (await callApi(`groups/${store.bucketSeconds}`))) : null;
    store.refreshError = "";
  } catch (error) {
    store.refreshError = getErrorMessage(error);
  }
}
