// The event time and the state of the stages that have keyed steps or look tables up.

/** @import { Stage, StageReport } from "../api" */
import { h } from "./dom.js";
import { formatBytes, formatCount, formatQuantity } from "./format.js";

/** @param {StageReport} report */
function describeWatermark({ held_back_by, idle_partition_count }) {
  if (!held_back_by) return idle_partition_count ? "all partitions are idle" : "";
  return `held back by partition ${held_back_by.partition} of ${held_back_by.topic}`;
}

/** @param {string} name @param {StageReport} report */
function renderRow(name, report) {
  const restoringCount = report.restoring_partition_count ?? 0;
  const remaining = formatQuantity(report.restore_remaining ?? 0, "changelog offset");
  const restore = `restoring ${formatQuantity(restoringCount, "partition")}, with ${remaining} to read`;
  const tables = Object.entries(report.table_bytes ?? {}).map(([table, bytes]) => `${table} ${formatBytes(bytes)}`);
  return h(
    "tr",
    { "data-key": name },
    h("td", {}, h("strong", {}, name), restoringCount > 0 && h("div.note", {}, restore)),
    h("td", {}, report.watermark ?? "–", h("div.note", {}, describeWatermark(report))),
    h("td.number", {}, formatCount(report.idle_partition_count)),
    h("td.number", {}, formatCount(report.open_windows)),
    h("td.number", {}, formatBytes(report.state_bytes)),
    h("td.number", {}, formatCount(report.repartition_lag)),
    h("td", {}, tables.join(", ") || "–"),
  );
}

/** Returns null if no stage has keyed steps or tables. @param {Stage[]} stages */
export function renderStateTable(stages) {
  const rows = stages.flatMap(({ name, cluster }) => (cluster?.table_bytes ? [renderRow(name, cluster)] : []));
  if (!rows.length) return null;
  const numberHeadings = ["Idle partitions", "Open windows", "Size", "Repartition lag"];
  const headings = [
    h("th", {}, "Stage"),
    h("th", {}, "Watermark"),
    numberHeadings.map((name) => h("th.number", {}, name)),
    h("th", {}, "Tables"),
  ];
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows)));
}
