// Whether a queue is behind, and why, in words.

import { count, duration, percent, plural, rate, words } from "./format.js";
import { latest, samples } from "./history.js";

/** @import { Hold, QueueSummary, Tone } from "./types.d.ts" */

/** A queue is behind once it has had messages ready for this long without a break. */
const BEHIND_MS = 5000;
/** The share of failed attempts that is worth a warning. */
const FAILING = 0.25;

/** @typedef {{ tone: Tone, label: string, reasons: string[], outlook?: string }} Diagnosis */

/** The largest reason comes first. @param {QueueSummary} queue @returns {Diagnosis} */
export function diagnose(queue) {
  const now = latest(queue.name);
  const recent = samples(queue.name).filter(({ time }) => (now?.time ?? 0) - time <= BEHIND_MS);
  const behind = (queue.oldest_age_ms ?? 0) >= BEHIND_MS &&
    recent.every(({ ready }) => ready !== 0);
  const [acked, failed] = [now?.acked ?? 0, now?.failed ?? 0];
  const failing = failed > 0 && failed >= FAILING * (acked + failed)
    ? [`${percent(failed / (acked + failed))} of attempts fail`]
    : [];
  // Clients of HTTP and SQS count as consumers only while they wait for messages.
  const served = queue.in_flight > 0 || (now?.delivered ?? 0) > 0;
  const isDelay = (/** @type {Hold} */ hold) => Number(hold.reason === "delay");
  const holds = queue.held_by
    .toSorted((a, b) => isDelay(a) - isDelay(b) || b.messages - a.messages)
    .filter((hold) => behind || queue.paused || isDelay(hold));
  const reasons = [...holds.map((hold) => explain(hold, queue, served)), ...failing];

  if (queue.paused) return { tone: "info", label: "Paused", reasons };
  if (behind && !served && queue.consumers === 0) return { tone: "bad", label: "Stalled", reasons };
  if (behind) return { tone: "warn", label: "Behind", reasons, outlook: outlook(queue) };
  if (failing.length) return { tone: "warn", label: "Failing", reasons: reasons.toReversed() };
  if (served || queue.depth > 0) return { tone: "good", label: "Keeping up", reasons };
  return { tone: "idle", label: "Idle", reasons };
}

/**
 * @param {Hold} hold @param {{ consumers?: number, depth: number }} queue @param {boolean} served
 */
export function explain({ reason, throttle, messages }, { consumers, depth }, served) {
  // A hold also counts messages whose enqueue is still being written.
  const held = plural(Math.min(messages, depth), "message");
  /** @type {Record<string, string>} */
  const sentences = {
    no_consumer: served ? "No consumer is asking for more" : "No consumer is connected",
    no_credit: consumers === 1
      ? "Its one consumer has no room for more"
      : `All ${consumers ? `${count(consumers)} ` : ""}consumers have no room for more`,
    paused: `The pause holds ${held}`,
    key_paused: `Paused tenants hold ${held}`,
    key_held: `Workers that backed off hold ${held}`,
    too_costly: `Throttle ${throttle} can never fit the cost of ${held}`,
    in_flight_cap: `The cap on messages in flight per tenant holds ${held}`,
    throttle: `Throttle ${throttle} holds ${held}`,
    indexing: `A new throttle has yet to sort ${held}`,
    ordering: `Ordering holds ${held} behind earlier ones`,
    delay: `A delay or backoff holds ${held}`,
  };
  return sentences[reason] ?? `${words(reason)} holds ${held}`;
}

/** Where the backlog has been heading in the last ten seconds. @param {QueueSummary} queue */
function outlook({ name, depth }) {
  const now = latest(name);
  const then = samples(name).find(({ time }) => (now?.time ?? 0) - time <= 2 * BEHIND_MS);
  if (!now || !then || now.time - then.time < BEHIND_MS) return undefined;
  const growth = (depth - then.depth) * 1000 / (now.time - then.time);
  if (Math.abs(growth) < 0.1) return "The backlog is steady";
  return growth > 0
    ? `The backlog grows by ${rate(growth)}`
    : `The backlog clears in about ${duration(Math.ceil(depth / -growth) * 1000)}`;
}
