// What each button and form does. An element names its action in `data-click` or `data-submit`.

import { callApi } from "./api.js";
import { confirmJob, jobClicks } from "./job_request.js";
import { revertEdit, runPlayground } from "./playground_state.js";
import { submitSearch } from "./search.js";
import { getSelectedFault, invalidateList } from "./selection.js";
import { store } from "./store.js";

async function reload() {
  store.isReloading = true;
  try {
    /** @type {{ reloaded: boolean }} */
    const { reloaded } = await callApi("reload", {});
    store.notice = {
      tone: "good",
      text: reloaded ? "This node now runs the topology as the file has it." : "This node already runs that file.",
    };
  } finally {
    store.isReloading = false;
  }
}

function theme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

/** Each gets its button's value. @type {Record<string, (value: string) => unknown>} */
export const clicks = {
  ...jobClicks,
  pause: (stage) => callApi(`stages/${stage}/pause`, {}),
  resume: (stage) => callApi(`stages/${stage}/resume`, {}),
  relist: invalidateList,
  revertEdit,
  window: (seconds) => Object.assign(store, { bucketSeconds: Number(seconds) }),
  exact: () => Object.assign(store, { isExact: !store.isExact }),
  reload,
  theme,
};

/** Each gets its form's fields. @type {Record<string, (fields: Record<string, string>) => unknown>} */
export const submissions = {
  confirm: confirmJob,
  search: submitSearch,
  runPlayground: () => runPlayground(getSelectedFault()),
};
