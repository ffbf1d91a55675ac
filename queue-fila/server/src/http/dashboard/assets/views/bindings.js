// A topic's bindings: how far behind each is, and what it has lost.

import { path } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { bar, command, link, muted, notice, panel, pill, quoted, table } from "../widgets.js";

/** @import { Binding, Tone, TopicReport } from "../types.d.ts" */

/** The part of a topic's size limit from which a binding's lag is a danger, as in the alert. */
const NEARLY_FULL = 0.75;
/** A binding that keeps up with a busy topic has some lag too, but less than this part. */
const BEHIND = 0.01;
/** Or than this many records. */
const BEHIND_RECORDS = 10_000;

/** @type {[Tone, string, (binding: Binding, fill: number) => boolean][]} */
const WORST_FIRST = [
  ["bad", "Filling the topic", (_, fill) => fill > NEARLY_FULL],
  ["bad", "Lost records", ({ lost }) => lost > 0],
  ["warn", "Behind", ({ lag }, fill) => fill > BEHIND || lag > BEHIND_RECORDS],
  ["info", "Catching up", ({ lag }) => lag > 0],
  ["good", "Caught up", () => true],
];

/** The state of the worst of `bindings`. @param {TopicReport} topic @param {Binding[]} bindings */
export function status({ settings }, bindings) {
  const found = WORST_FIRST.find(([, , applies]) =>
    bindings.some((binding) => applies(binding, binding.lag_bytes / settings.max_bytes))
  );
  return found ? pill(found[0], found[1]) : pill("idle", "No bindings");
}

/** @param {number} lost */
export const loss = (lost) => lost ? h("span.error", {}, count(lost)) : muted("0");

/** @param {TopicReport} topic */
export function bindings(topic) {
  const { name, bindings: all, settings: { max_bytes, on_full } } = topic;
  if (all.length === 0) {
    const about = "A binding puts each record into a queue, exactly once and in order.";
    const line = command(`fila topic bind ${name} QUEUE`);
    return panel("Bindings", null, notice("It feeds no queue", about, line));
  }
  const outcome = on_full === "drop" ? "records are dropped" : "publishes are refused";
  return panel(
    "Bindings",
    muted(`When a lag fills the size limit, ${outcome}`),
    table(all, (row) => row.queue, [
      ["Queue", "name", (row) => link(path`#/queues/${row.queue}`, row.queue)],
      ["Status", "text", (row) => status(topic, [row])],
      ["Streams", "text", (row) => row.stream === null ? muted("All") : quoted(row.stream)],
      ["Lag", "number", (row) => count(row.lag)],
      ["Of the size limit", "wide", (row) => bar("depth", row.lag_bytes, max_bytes)],
      ["Lost", "number", (row) => loss(row.lost)],
    ]),
  );
}
