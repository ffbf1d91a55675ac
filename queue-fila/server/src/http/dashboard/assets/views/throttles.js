// Every throttle, and whether it is at its limit.

import { list, path } from "../api.js";
import { h } from "../dom.js";
import { count, limits, plural, sum } from "../format.js";
import { command, heading, links, muted, notice, pill, table, tile } from "../widgets.js";

/** @import { ThrottleReport, View } from "../types.d.ts" */

/** A bucket has room for a moment whenever its window slides. @param {ThrottleReport} throttle */
const isAtLimit = (throttle) => throttle.buckets_at_limit > 0 || throttle.waiting > 0;

/** @returns {View} */
export function throttles() {
  async function load() {
    const { items } = await list("throttles");
    const rows = items.toSorted((a, b) => Number(isAtLimit(b)) - Number(isAtLimit(a)));
    return () => [
      heading("Throttles"),
      h("div.card", {}, rows.length ? throttleTable(rows) : none()),
    ];
  }
  return { title: "Throttles", section: "#/throttles", load };
}

/** @param {ThrottleReport[]} all */
export function throttlesTile(all) {
  const full = all.filter(isAtLimit);
  const held = `${plural(sum(all, (throttle) => throttle.waiting), "message")} held`;
  if (all.length === 0) return tile("Throttles", "None", "Nothing is paced", "idle", "#/throttles");
  const value = `${count(full.length)} of ${count(all.length)} at the limit`;
  return tile("Throttles", value, held, full.length ? "warn" : "good", "#/throttles");
}

/** @param {ThrottleReport[]} rows */
function throttleTable(rows) {
  /** @param {ThrottleReport} row */
  const status = (row) =>
    isAtLimit(row)
      ? pill("warn", "At its limit")
      : row.active_buckets > 0
      ? pill("good", "Has room")
      : pill("idle", "Idle");
  return table(rows, (row) => row.name, [
    ["Throttle", "name", (row) => row.name],
    ["Status", "wide", (row) => h("div.status", {}, status(row), muted(limits(row)))],
    [
      "Full buckets",
      "number",
      (row) => `${count(row.buckets_at_limit)} of ${count(row.active_buckets)}`,
    ],
    ["Messages held", "number", (row) => count(row.waiting)],
    ["Queues", "text", (row) => links(row.queues, (name) => path`#/queues/${name}`)],
  ]);
}

function none() {
  return notice(
    "No throttles",
    "A throttle paces deliveries to a rate limit. A consumer declares one, or you set it on a queue.",
    command("fila queue update emails --throttle smtp=100/1s"),
  );
}
