// The listed faults and the selected one. The URL names the selection, so no refresh can change it.

/** @import { Group } from "../api" */
/** @import { Fault, Page } from "../faults" */
import { callApi, getErrorMessage } from "./api.js";
import { requestRender } from "./dom.js";
import { refreshSteps } from "./playground_state.js";
import {
  changeQuery,
  getFaultPath,
  getFaultQuery,
  getListRange,
  getQuery,
  isSearchRoute,
  makeListLink,
  replaceLink,
} from "./route.js";
import { cancelAbandonedSearch, getSearch, getSearchQuery, pollSearch } from "./search_state.js";
import { getCurrentGroup, parseRoute, store } from "./store.js";

const SEARCH_POLL_INTERVAL_MS = 250;

/** @type {{ key: string, page: Page } | null} */
let list = null;
let isListOutdated = false;
/** `fault` is null if its position has no fault. @type {{ path: string, version: string, fault: Fault | null } | null} */
let selection = null;
/** As of the last refresh. @type {Group[]} */
let previousGroups = [];
/** By fault id. Null while it is checked, and "unknown" if the check gave up. @type {Map<string, boolean | "unknown" | null>} */
let supersededMarks = new Map();
let refreshError = "";
let searchTimer = 0;

function getListKey() {
  const [{ state, skip }, { stage, group }] = [getListRange(), parseRoute()];
  if (isSearchRoute()) return JSON.stringify([getSearch()?.id, state, skip]);
  return `faults/${[stage, group, state, skip].map(encodeURIComponent).join("/")}`;
}

export const getCurrentPage = () => (list?.key === getListKey() ? list.page : null);

export const getFaultsError = () => refreshError;

export function invalidateList() {
  isListOutdated = true;
}

const getSelectedPath = () =>
  getQuery()
    .get("fault")
    ?.match(/^\w[\w.-]*\/\d+\/\d+$/)?.[0];

/** The fault that the URL names. It is null if that fault no longer exists, and undefined until that is known. */
export function getSelectedFault() {
  const [path, id] = [getSelectedPath(), getQuery().get("id")];
  const listed = getCurrentPage()?.faults.find((fault) => getFaultPath(fault) === path);
  const fault = selection && selection.path === path ? selection.fault : listed;
  return fault && id !== null && fault.id !== id ? null : fault;
}

/** @param {Fault} fault */
export function getSupersededMark({ id, state }) {
  if (state !== "open") return false;
  const isListed = isSearchRoute() && getCurrentPage()?.faults.some((fault) => fault.id === id);
  return (isListed ? getSearchQuery().superseded : null) ?? supersededMarks.get(id);
}

/** Whether a listed fault may have changed its state. New faults alone must not move the list while it is read. */
function hasListedGroupChanged() {
  const { stage, group } = parseRoute();
  const groups = new Map(store.groups?.groups.map((it) => [`${it.stage}/${it.group}`, it]));
  return previousGroups.some((old) => {
    if (!isSearchRoute() && (old.stage !== stage || old.group !== group)) return false;
    const now = groups.get(`${old.stage}/${old.group}`);
    if (!now || now.replayed !== old.replayed || now.discarded !== old.discarded) return true;
    // A fault that fails again for the same cause changes no count.
    return now.open > old.open ? old.open === 0 : now.open < old.open || now.last_ms !== old.last_ms;
  });
}

async function refreshList() {
  isListOutdated ||= hasListedGroupChanged();
  previousGroups = store.groups?.groups ?? [];
  if (!(isSearchRoute() || getCurrentGroup()) || (getCurrentPage() && !isListOutdated)) return;
  isListOutdated = false;
  /** @type {Promise<Page | null>} */
  const request = isSearchRoute() ? pollSearch() : callApi(getListKey());
  const key = getListKey();
  const page = await request.catch((error) => {
    invalidateList();
    throw error;
  });
  if (key !== getListKey()) return;
  const { state, skip } = getListRange();
  if (!page) {
    list = null;
    clearTimeout(searchTimer);
    if (!getSearch()?.response.error) searchTimer = setTimeout(refreshFaults, SEARCH_POLL_INTERVAL_MS);
  } else if (page.total > 0 && skip >= page.total) {
    replaceLink(makeListLink(state, Math.floor((page.total - 1) / page.size) * page.size, true));
    await refreshList();
  } else {
    [list, supersededMarks] = [{ key, page }, new Map()];
  }
}

async function refreshSelection() {
  const [first] = getCurrentPage()?.faults ?? [];
  if (!getSelectedPath() && first) replaceLink(changeQuery(getFaultQuery(first)));
  const path = getSelectedPath();
  if (!path) return;
  const stage = store.history.at(-1)?.stages.find(({ name }) => name === path.split("/")[0]);
  const groups = store.groups?.groups.filter((group) => group.stage === stage?.name) ?? [];
  const counts = groups.map(({ open, replayed, discarded, last_ms }) => [open, replayed, discarded, last_ms]);
  const version = JSON.stringify([stage?.revision, stage?.faults?.open, counts]);
  if (selection?.path === path && selection.version === version) return;
  selection = { path, version, fault: stage ? await callApi(`fault/${path}`) : null };
  const { fault } = selection;
  const row = getCurrentPage()?.faults.find((it) => it.id === fault?.id);
  if (row && row.state !== fault?.state) invalidateList();
}

/** It reads the faults' sources, so nothing waits for it. */
async function checkSuperseded() {
  const [marks, selected] = [supersededMarks, getSelectedFault()];
  const faults = [...(getCurrentPage()?.faults ?? []), ...(selected ? [selected] : [])];
  const unchecked = faults.filter((fault) => getSupersededMark(fault) === undefined && fault.record.key !== null);
  if (!unchecked.length) return;
  for (const { id } of unchecked) marks.set(id, null);
  const references = unchecked.map(({ stage, id, position }) => ({ stage, id, position }));
  /** @type {boolean[] | null} */
  const results = await callApi("superseded", references).catch(() => null);
  for (const [index, { id }] of unchecked.entries()) marks.set(id, results?.[index] ?? "unknown");
  requestRender();
}

async function runRefresh() {
  try {
    await cancelAbandonedSearch();
    if (!store.groups) return;
    await refreshList();
    await refreshSelection();
    void checkSuperseded();
    const fault = getSelectedFault();
    if (fault) await refreshSteps(fault.stage);
    refreshError = "";
  } catch (error) {
    refreshError = getErrorMessage(error);
  }
  if (isSearchRoute() || parseRoute().group) requestRender();
}

let lastRefresh = Promise.resolve();
let isRefreshQueued = false;

/** Refreshes run one at a time, apart from the overview's, which a slow read of the fault topic must not delay. */
export function refreshFaults() {
  if (isRefreshQueued) return;
  isRefreshQueued = true;
  lastRefresh = lastRefresh.then(() => {
    isRefreshQueued = false;
    return runRefresh();
  });
}
