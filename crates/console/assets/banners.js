// The banners at the top of every page: the cluster's warnings, a changed file, and stages that do not run.

/** @import { Overview, Stage } from "../api" */
/** @import { Content } from "./dom.js" */
import { button, h } from "./dom.js";
import { capitalize } from "./format.js";
import { getReportedStatus, getStateSeverity } from "./status.js";
import { makeLink, store } from "./store.js";

/** @param {string} tone @param {string} title @param {Content} [detail] @param {Content} [tools] */
export const renderBanner = (tone, title, detail, tools) =>
  h(`div.banner.${tone}`, { "data-key": title, role: "status" }, h("div", {}, h("strong", {}, title), detail), tools);

/** @param {Overview} overview */
function renderFileBanner({ file, path }) {
  if (file?.state === "invalid")
    return renderBanner(
      "warn",
      `${path} cannot be loaded as it is now. This node runs on unchanged.`,
      h("pre", {}, file.error),
    );
  if (file?.state !== "changed") return null;
  const what = file.stages.length ? `It differs in ${file.stages.join(", ")}. ` : "";
  return renderBanner(
    "info",
    `${path} has changed.`,
    h("p", {}, `${what}A dry run already uses the new file. Reload to have this node run it.`),
    button(store.isReloading ? "Reloading…" : "Reload this node", "reload", {
      class: "primary",
      disabled: store.isReloading,
    }),
  );
}

/** One banner for each state, since an outage gives every stage a cause. @param {Stage[]} stages */
function renderStageBanners(stages) {
  const blocked = stages.map((stage) => ({ stage, ...getReportedStatus(stage) })).filter(({ cause }) => cause);
  const byState = [...Map.groupBy(blocked, ({ state }) => state)];
  return byState
    .sort(([a], [b]) => getStateSeverity(b) - getStateSeverity(a))
    .map(([state, members]) => {
      const [{ stage }] = members;
      const subject =
        members.length > 1 ? `${members.length} stages are` : `${capitalize(stage.role)} ${stage.name} is`;
      const causes = [...Map.groupBy(members, ({ cause }) => cause)].map(([cause, sharing]) => {
        const links = sharing.flatMap(({ stage: { name } }, index) => [
          index > 0 && ", ",
          h("a", { href: makeLink(name) }, name),
        ]);
        return h("pre", {}, members.length > 1 && [...links, ": "], cause);
      });
      return renderBanner(
        state === "stopped" ? "bad" : "warn",
        `${subject} ${state}.`,
        h("div.details", {}, causes),
        members.length === 1 && h("a", { href: makeLink(stage.name) }, "Show the stage"),
      );
    });
}

/** @param {Overview} overview */
export function renderBanners(overview) {
  const warnings = h("pre.details", {}, overview.warnings.join("\n"));
  return [
    overview.warnings.length > 0 && renderBanner("warn", "The cluster has warnings.", warnings),
    !overview.dead_letters && renderFileBanner(overview),
    ...renderStageBanners(overview.stages),
  ];
}
