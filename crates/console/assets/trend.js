/** @import { Group, Groups } from "../api" */
import { h, svg } from "./dom.js";
import { formatDuration, formatQuantity, formatTime } from "./format.js";
import { store } from "./store.js";

/** Each choice of how far back a trend goes, with the seconds in one of its thirty bars. */
const WINDOWS = { "15 min": 30, "2 h": 240, "24 h": 2880, "30 days": 86400 };

export function windowPicker() {
  const choice = (/** @type {[string, number]} */ [label, seconds]) =>
    h(
      "button",
      {
        type: "button",
        "data-click": "window",
        value: seconds,
        "aria-pressed": String(seconds === store.bucketSeconds),
      },
      label,
    );
  return h("div.segments", { role: "group", "aria-label": "Trend over" }, Object.entries(WINDOWS).map(choice));
}

/** A bar for each span of time. @param {Group} group @param {Groups} scale */
export function trendView({ trend }, { from_ms, bucket_ms }) {
  const [maximum, total] = [Math.max(1, ...trend), trend.reduce((sum, value) => sum + value, 0)];
  const bars = trend.map((value, index) => {
    const height = value ? Math.max(8, (100 * value) / maximum) : 3;
    const title = svg(
      "title",
      {},
      `${formatQuantity(value, "failure")} from ${formatTime(from_ms + index * bucket_ms)}`,
    );
    return svg(value ? "rect" : "rect.none", { x: index * 10 + 1, y: 100 - height, width: 8, height }, title);
  });
  const label = `${formatQuantity(total, "failure")} in the last ${formatDuration(bucket_ms * trend.length)}`;
  return svg(
    "svg.trend",
    { viewBox: `0 0 ${trend.length * 10} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    bars,
  );
}
