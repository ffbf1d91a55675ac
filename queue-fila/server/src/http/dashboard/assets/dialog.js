// Making a change: asking first, and saying how it went.

import { byId, h, update } from "./dom.js";
import { refresh } from "./page.js";
import { button, form } from "./widgets.js";

/** @import { Child } from "./types.d.ts" */
/** @import { Values } from "./widgets.js" */

const TOAST_MS = 6000;
let toastTimer = 0;

/** Makes a change at once. It gives what to tell the user. @param {() => Promise<string>} change */
export async function act(change) {
  await change().then(
    toast,
    (/** @type {Error} */ error) => toast(h("span.error", {}, error.message)),
  );
  await refresh();
}

/**
 * Makes a change once the user has agreed. If it fails, the dialog stays and says why.
 * @param {{ title: string, verb: string, danger?: boolean, content: Child }} question
 * @param {(values: Values) => Promise<string>} change
 */
export function ask({ title, verb, danger, content }, change) {
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-label": title }));
  const [failure, confirm] = [
    h("p.error", { role: "alert" }),
    h(danger ? "button.danger" : "button.primary", {}, verb),
  ];
  /** @param {Values} values */
  async function submit(values) {
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    try {
      toast(await change(values));
      dialog.close();
    } catch (error) {
      const message = error instanceof Error ? error.message : String(error);
      if (dialog.open) update(failure, message);
      else toast(h("span.error", {}, message));
    }
    confirm.ariaDisabled = null;
    await refresh();
  }
  const buttons = h("div.controls", {}, button("Cancel", () => dialog.close()), confirm);
  dialog.append(form(submit, h("h2", {}, title), content, failure, buttons));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Child} message */
function toast(message) {
  update(byId("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => update(byId("toast"), null), TOAST_MS);
}
