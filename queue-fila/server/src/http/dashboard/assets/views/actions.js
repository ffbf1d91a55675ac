// The buttons that change a queue, or one tenant's part of it.

import { call, path } from "../api.js";
import { act, ask } from "../dialog.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { button, field, quoted } from "../widgets.js";

/** Counts the purges and redrives, so that a list of messages knows when it is out of date. */
export let changes = 0;

/** @param {string} queue @param {string} [key] */
const subject = (queue, key) => key === undefined ? queue : `${key} in ${queue}`;

/** @param {string} queue @param {boolean} paused @param {string} [key] */
export function pauseButton(queue, paused, key) {
  const verb = paused ? "Resume" : "Pause";
  const change = async () => {
    await call("POST", path`queues/${queue}/${verb.toLowerCase()}`, { key });
    return `${verb}d ${subject(queue, key)}.`;
  };
  return button(verb, () => act(change), { "aria-label": `${verb} ${subject(queue, key)}` });
}

/** @param {string} queue @param {number | undefined} waiting @param {string} [key] */
export function purgeButton(queue, waiting, key) {
  const label = `Purge ${subject(queue, key)}`;
  const open = () => {
    const content = [
      h(
        "p",
        {},
        ["This deletes every waiting message", key !== undefined && [" of ", quoted(key)]],
        waiting === undefined ? " for good." : ` for good: ${plural(waiting, "message")} now.`,
        " Those in flight stay.",
      ),
      field(`Type ${queue} to confirm`, { name: "name", required: true }),
    ];
    ask({ title: `${label}?`, verb: "Purge", danger: true, content }, async ({ name }) => {
      if (name?.trim() !== queue) throw new Error(`That is not ${queue}. Nothing was deleted.`);
      /** @type {{ purged: number }} */
      const { purged } = await call("POST", path`queues/${queue}/purge`, { key });
      changes += 1;
      return `Purged ${plural(purged, "message")}.`;
    });
  };
  return button("Purge…", open, { "aria-label": label });
}

/** @param {string} queue @param {string} [key] */
export function redriveButton(queue, key) {
  const open = () => {
    const content = [
      h(
        "p",
        {},
        ["This moves dead letters", key !== undefined && [" of ", quoted(key)]],
        ` back to ${queue}, oldest first, with their attempts reset.`,
      ),
      field("How many", { name: "count", type: "number", min: "1", placeholder: "All" }),
    ];
    ask({ title: `Redrive to ${queue}?`, verb: "Redrive", content }, async ({ count }) => {
      const body = { key, count: count ? Number(count) : undefined };
      /** @type {{ redriven: number }} */
      const { redriven } = await call("POST", path`queues/${queue}.dlq/redrive`, body);
      changes += 1;
      return `Moved ${plural(redriven, "message")} back to ${queue}.`;
    });
  };
  return button("Redrive…", open, { class: "primary" });
}
