// The search that the URL describes, as it runs on the node.

/** @import { SearchResponse } from "../faults" */
import { callApi } from "./api.js";
import { getListRange, getQuery, isSearchRoute } from "./route.js";

/** `queryKey` is its query as JSON. @type {{ id: string, queryKey: string, response: SearchResponse } | null} */
let search = null;

export function getSearchQuery() {
  const query = getQuery();
  const superseded = query.get("superseded");
  return {
    by: query.get("by") ?? "text",
    text: query.get("q") ?? "",
    stage: query.get("stage"),
    group: query.get("group"),
    superseded: superseded === "yes" ? true : superseded === "no" ? false : null,
  };
}

/** The search of the current URL, once it has been requested. */
export const getSearch = () =>
  isSearchRoute() && search?.queryKey === JSON.stringify(getSearchQuery()) ? search : null;

/** Makes the next poll start a new search. One that still runs is cancelled. */
export function resetSearch() {
  const isRunning = search && !search.response.results && !search.response.error;
  // If this request fails, the node cancels the search once it is no longer polled.
  const cancelled = isRunning && callApi("search/cancel", { id: search?.id }).catch(() => null);
  search = null;
  return cancelled;
}

/** Cancels a search that the operator has navigated away from. A finished one is kept for the Back button. */
export const cancelAbandonedSearch = () => search && !getSearch() && !search.response.results && resetSearch();

/** Starts or polls the search. Returns the page of results that the URL names, once there is one. */
export async function pollSearch() {
  const [query, { state, skip }] = [getSearchQuery(), getListRange()];
  const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
  const current = getSearch() ?? { id, queryKey: JSON.stringify(query), response: {} };
  search = current;
  if (!current.response.error) current.response = await callApi("search", { id: current.id, query, state, skip });
  return current.response.results?.page ?? null;
}
