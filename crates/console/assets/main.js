// Renders the page from the store, and keeps both up to date while the page is in view.

/** @import { Overview } from "../api" */
import { clicks, submissions } from "./actions.js";
import { renderAlerts } from "./alerts.js";
import { getErrorMessage } from "./api.js";
import { renderBanners } from "./banners.js";
import { h, patch } from "./dom.js";
import { formatQuantity } from "./format.js";
import { groupPage } from "./group.js";
import { renderJobs } from "./job.js";
import { overviewPage } from "./overview.js";
import { isSearchRoute } from "./route.js";
import { renderSearchBox, renderSearchPage } from "./search.js";
import { refreshFaults } from "./selection.js";
import { isStale } from "./status.js";
import { parseRoute, refresh, store } from "./store.js";

const [alerts, page, identity] = ["alerts", "page", "identity"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);

/** @param {Overview} overview */
function renderRoute(overview) {
  const jobs = renderJobs();
  if (isSearchRoute()) return renderSearchPage(overview, jobs);
  return parseRoute().group ? groupPage(overview, jobs) : [...jobs, ...overviewPage(overview)];
}

function render() {
  const overview = store.history.at(-1);
  patch(alerts, renderAlerts());
  document.body.classList.toggle("stale", isStale());
  if (!overview) return;
  const { topology, node, nodes, log, version } = overview;
  document.title = `${isStale() ? "Not live · " : ""}${topology} · Catchment`;
  const nodeFacts = [`node ${node}`, nodes && `${formatQuantity(nodes.length, "node")} in all`];
  const facts = [...(overview.dead_letters ? [] : nodeFacts), log].filter(Boolean).join("  ·  ");
  patch(identity, h("strong", {}, topology), h("span.note", { title: `Catchment ${version}` }, facts));
  patch(page, renderBanners(overview), renderSearchBox(), renderRoute(overview));
}

/** Refreshes go one after another, so that an old answer never replaces a newer one. */
let updated = Promise.resolve();

function update() {
  updated = updated.then(refresh).then(refreshFaults).then(render).catch(reportError);
  return updated;
}

/** @param {() => unknown} action */
async function runAction(action) {
  store.notice = null;
  try {
    const done = action();
    render();
    await done;
  } catch (error) {
    store.notice = { tone: "bad", text: getErrorMessage(error) };
  }
  render();
  await update();
}

document.addEventListener("click", ({ target }) => {
  const pressed = target instanceof Element && target.closest("[data-click]");
  if (!(pressed instanceof HTMLButtonElement)) return;
  const { click = "" } = pressed.dataset;
  // Every action first clears the notice.
  void runAction(() => click === "closeNotice" || clicks[click](pressed.value));
});

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  event.preventDefault();
  const fields = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  void runAction(() => submissions[form.dataset.submit ?? ""](fields));
});

document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target instanceof HTMLTextAreaElement) target.form?.requestSubmit();
});

addEventListener("hashchange", () => {
  store.notice = null;
  render();
  // The link that had the focus has gone with its page.
  if (document.activeElement === document.body) page.querySelector("h1")?.focus();
  void update();
});

// A module that keeps view state of its own dispatches this event after a change.
document.addEventListener("viewchange", render);

document.addEventListener("visibilitychange", () => document.hidden || update());

// A request that hangs renders nothing until its timeout.
setInterval(() => !document.hidden && isStale() && render(), 1000);

async function poll() {
  if (!document.hidden) await update();
  const isBusy = store.job?.result === null || !store.groups;
  setTimeout(poll, isBusy ? 300 : 1000);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
void poll();
