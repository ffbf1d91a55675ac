// Which tenants hold a queue's backlog, how long each waits, and what share it gets.

import { path } from "../api.js";
import { h } from "../dom.js";
import { count, duration, plural, sum } from "../format.js";
import { bar, link, muted, notice, panel, pill, quoted, table } from "../widgets.js";
import { pauseButton, purgeButton } from "./actions.js";

/** @import { KeyReport, QueueReport } from "../types.d.ts" */

/** @param {QueueReport} queue */
export function tenants(queue) {
  const { name, paused_keys } = queue;
  const known = new Map(
    [...queue.largest_keys, ...queue.busiest_keys].map((row) => [row.key, row]),
  );
  // In coarse steps, so that rows do not trade places under the pointer.
  const step = (/** @type {KeyReport} */ row) => Math.floor(5 * row.depth / (queue.depth + 100));
  const rows = [...known.values()]
    .sort((a, b) => step(b) - step(a) || (a.key ?? "").localeCompare(b.key ?? ""));
  const unlisted = paused_keys.filter((key) => !known.has(key));
  const others = queue.fairness_keys - rows.filter((row) => row.depth + row.in_flight > 0).length;
  const rest = queue.depth - sum(rows, (row) => row.depth);

  /** @param {KeyReport} row */
  const title = ({ key }) =>
    key === null ? muted("No fairness key") : [
      link(path`#/queues/${name}/messages/${key}`, quoted(key)),
      paused_keys.includes(key) && pill("info", "Paused"),
    ];
  /** The API cannot single out the messages without a key. @param {KeyReport} row */
  const actions = ({ key, depth }) =>
    key !== null &&
    [pauseButton(name, paused_keys.includes(key), key), purgeButton(name, depth, key)];

  const { share_by } = queue.settings;
  const shared = share_by === "time" ? "worker time" : share_by === "cost" ? "cost" : "deliveries";

  return panel(
    "Tenants",
    muted("Waits and shares are of the last 10 to 20 seconds"),
    rows.length === 0
      ? notice(
        "No tenant is active",
        "Each fairness key with messages or deliveries shows up here.",
      )
      : table(rows, (row) => JSON.stringify(row.key), [
        ["Tenant", "name", title],
        ["Weight", "number", (row) => count(row.weight)],
        ["Waiting", "number", (row) => count(row.depth)],
        ["In flight", "number", (row) => count(row.in_flight)],
        ["Wait", "number", ({ recent_wait_ms: ms }) => ms === null ? muted("–") : duration(ms)],
        ["Share of backlog", "wide", (row) => bar("depth", row.depth, queue.depth)],
        [`Share of ${shared}`, "wide", (row) => bar("acked", row.recent_use, queue.recent_use)],
        ["Actions", "actions", actions],
      ]),
    others > 0 && rest > 0 &&
      h("footer", {}, `${plural(others, "other tenant")}, with ${plural(rest, "message")} waiting`),
    unlisted.map((key) =>
      h(
        "footer",
        { "data-key": key },
        quoted(key),
        pill("info", "Paused"),
        pauseButton(name, true, key),
      )
    ),
  );
}
