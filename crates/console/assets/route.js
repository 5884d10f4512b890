// The query in the URL fragment, which holds the selected fault and the search: `#/PATH?fault=…&id=…&q=…`.

/** @import { Fault, FaultState } from "../faults" */
import { makeLink, parseRoute } from "./store.js";

/** @typedef {Record<string, string | number | null>} QueryChanges A null removes its parameter. */

export const getQuery = () => new URLSearchParams(location.hash.match(/\?(.*)/s)?.[1]);

export const isSearchRoute = () => getQuery().has("q");

/** @param {string} path @param {QueryChanges} changes @param {URLSearchParams} [query] */
export function makeQueryLink(path, changes, query = new URLSearchParams()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) query.delete(name);
    else query.set(name, String(value));
  }
  return query.size ? `${path}?${query.toString().replaceAll("%2F", "/")}` : path;
}

/** The current URL with `changes` to its query. @param {QueryChanges} changes */
export const changeQuery = (changes) => makeQueryLink(location.hash.split("?")[0] || "#/", changes, getQuery());

/** The stage, partition and offset of a fault, as the API takes them. @param {Fault} fault */
export const getFaultPath = ({ stage, position }) => `${stage}/${position.partition}/${position.offset}`;

/** The id is there too, since a recreated topic has another fault at the same position. @param {Fault} fault */
export const getFaultQuery = (fault) => ({ fault: getFaultPath(fault), id: fault.id });

/** @param {Fault} fault */
export const makeFaultLink = (fault) => makeQueryLink(makeLink(fault.stage, fault.group), getFaultQuery(fault));

/** @param {QueryChanges} parameters */
export const makeSearchLink = (parameters) => makeQueryLink(makeLink(), { q: "", ...parameters });

/** The state and the first row of the list, on a cause's page or in a search. */
export function getListRange() {
  if (!isSearchRoute()) return parseRoute();
  const [name, skip] = [getQuery().get("state"), Number.parseInt(getQuery().get("skip") ?? "", 10)];
  /** @type {FaultState} */
  const state = name === "replayed" || name === "discarded" ? name : "open";
  return { state, skip: Math.max(0, skip || 0) };
}

/** @param {FaultState} state @param {number} skip @param {boolean} [keepsSelection] */
export function makeListLink(state, skip, keepsSelection = false) {
  /** @type {QueryChanges} */
  const selection = keepsSelection ? {} : { fault: null, id: null };
  if (isSearchRoute()) return changeQuery({ state, skip, ...selection });
  const { stage, group } = parseRoute();
  return makeQueryLink(makeLink(stage, group, state, skip), selection, getQuery());
}

/** Changes the URL without a history entry or a `hashchange` event. @param {string} link */
export function replaceLink(link) {
  // A relative URL would be refused if the page's address had a password.
  history.replaceState(null, "", document.URL.split("#")[0] + link);
}
