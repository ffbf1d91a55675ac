// The readings of each queue since the page was opened, and the rates between them.

import { sum } from "./format.js";

/** @import { QueueSummary, Totals } from "./types.d.ts" */

/**
 * Rates are per second, and unknown until one leader has been read twice.
 * @typedef {{ time: number, depth: number, ready: number, inFlight: number, age: number,
 *   totals?: Totals, enqueued?: number, delivered?: number, acked?: number, failed?: number }} Sample
 */

const KEPT_MS = 300_000;
/** A rate is the average over this long. */
const SMOOTHING_MS = 5000;
/** The name of all queues together. No queue can have it. */
export const ALL = "*";

/** @type {Map<string, Sample[]>} */
const histories = new Map();

/** Oldest first. @param {string} name */
export const samples = (name) => histories.get(name) ?? [];

/** @param {string} name */
export const latest = (name) => samples(name).at(-1);

/** @param {QueueSummary} queue */
export function record({ name, depth, delayed, in_flight, oldest_age_ms, totals }) {
  const time = performance.now();
  const comparable = samples(name).filter((sample) => sample.totals?.since === totals.since);
  const base = comparable.findLast((sample) => time - sample.time >= SMOOTHING_MS) ?? comparable[0];
  /** @param {(totals: Totals) => number} total */
  const rate = (total) =>
    base?.totals && (total(totals) - total(base.totals)) * 1000 / Math.max(time - base.time, 1);
  return append(name, {
    time,
    depth,
    ready: depth - delayed,
    inFlight: in_flight,
    age: oldest_age_ms ?? 0,
    totals,
    enqueued: rate((totals) => totals.enqueued),
    delivered: rate((totals) => totals.delivered),
    acked: rate((totals) => totals.acked),
    failed: rate((totals) => totals.nacked + totals.expired),
  });
}

/** Records every queue and their sum, and forgets deleted ones. @param {QueueSummary[]} queues */
export function recordAll(queues) {
  const names = new Set([ALL, ...queues.map((queue) => queue.name)]);
  for (const name of histories.keys()) if (!names.has(name)) histories.delete(name);
  const all = queues.map(record);
  const known = all.some((sample) => sample.acked !== undefined);
  /** @param {"enqueued" | "acked" | "failed"} field */
  const rate = (field) => known ? sum(all, (sample) => sample[field] ?? 0) : undefined;
  append(ALL, {
    time: performance.now(),
    depth: sum(all, (sample) => sample.depth),
    ready: sum(all, (sample) => sample.ready),
    inFlight: sum(all, (sample) => sample.inFlight),
    age: Math.max(0, ...all.map((sample) => sample.age)),
    enqueued: rate("enqueued"),
    acked: rate("acked"),
    failed: rate("failed"),
  });
}

/** @param {string} name @param {Sample} sample */
function append(name, sample) {
  histories.set(name, [...samples(name).filter((old) => sample.time - old.time < KEPT_MS), sample]);
  return sample;
}
