// The Pause and Resume buttons. Both ask first: they act on the whole cluster, and a live page moves under the pointer.

/** @import { Stage } from "../api" */
import { button, h } from "./dom.js";
import { capitalize } from "./format.js";
import { getStageStatus, isStale } from "./status.js";
import { addViewHandlers, renderViewButton } from "./view_events.js";

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));

const CONSEQUENCES = {
  pause: "It stops reading on every node, and stays paused across restarts. Its lag grows until it is resumed.",
  resume:
    "It continues from its committed offsets on every node. A stage that has stopped tries the same record again.",
};

/** @param {Stage} stage */
export function renderStageButton(stage) {
  const { state } = getStageStatus(stage);
  const command = state === "paused" || state === "stopped" ? "resume" : "pause";
  const label = capitalize(command);
  return renderViewButton(label, `confirm${label}`, {
    class: "small",
    value: stage.name,
    "aria-label": `${label} ${stage.name}`,
    disabled: isStale(),
  });
}

/** @param {keyof typeof CONSEQUENCES} command @param {string} stageName */
function showConfirmation(command, stageName) {
  const label = capitalize(command);
  const confirm = button(label, command, { class: "primary", value: stageName, "data-view": "closeDialog" });
  dialog.replaceChildren(
    h(
      "form",
      {},
      h("h2", { id: "dialog-title" }, `${label} ${stageName}?`),
      h("p", {}, CONSEQUENCES[command]),
      h("div.tools", {}, renderViewButton("Cancel", "closeDialog"), confirm),
    ),
  );
  dialog.showModal();
}

addViewHandlers({
  confirmPause: (stageName) => showConfirmation("pause", stageName),
  confirmResume: (stageName) => showConfirmation("resume", stageName),
  closeDialog: () => dialog.close(),
});
