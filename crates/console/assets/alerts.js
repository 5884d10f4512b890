// The bar that stays in view: whether the page is live, and the result of the operator's last action.

import { renderBanner } from "./banners.js";
import { button, h } from "./dom.js";
import { formatDuration, formatTime } from "./format.js";
import { getOverviewAgeMs, isClusterStale, isStale } from "./status.js";
import { store } from "./store.js";

function renderLivenessAlert() {
  const overview = store.history.at(-1);
  if (isStale()) {
    const age = `${formatTime(store.overviewReceivedMs)}, ${formatDuration(getOverviewAgeMs())} ago`;
    return renderBanner("bad", "This page is not live.", [
      h("p", {}, `${store.refreshError || "The node has not responded."} Retrying.`),
      // Otherwise a screen reader announces the age each second.
      h("p", { "aria-live": "off" }, `The figures are from ${age}.`),
    ]);
  }
  if (store.refreshError) {
    return renderBanner("bad", "The page could not be updated. Retrying.", h("pre", {}, store.refreshError));
  }
  if (!overview || !(overview.error || isClusterStale())) return null;
  const cause = overview.error ?? `The last status is ${formatDuration(overview.cluster_age_ms ?? 0)} old.`;
  return renderBanner("bad", "The node cannot read the log, so lag and fault counts may be old.", h("pre", {}, cause));
}

export function renderAlerts() {
  const { notice } = store;
  return [
    renderLivenessAlert(),
    notice &&
      renderBanner(
        notice.tone,
        notice.tone === "good" ? "Done." : "That did not work.",
        h("pre", {}, notice.text),
        button("Close", "closeNotice", { class: "quiet" }),
      ),
  ];
}
