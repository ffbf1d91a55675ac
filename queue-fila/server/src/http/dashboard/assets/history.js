// The last hour of each queue: the server's readings until the page was opened, and then its own.

import { call, path } from "./api.js";
import { sum } from "./format.js";

/** @import { QueueSummary, Reading, Totals } from "./types.d.ts" */

/**
 * Rates are per second, and unknown until one leader has been read twice.
 * @typedef {{ time: number, depth: number, ready?: number, inFlight: number, age: number,
 *   totals?: Totals, enqueued?: number, delivered?: number, acked?: number, failed?: number }} Sample
 */

const KEPT_MS = 3_600_000;
/** The server's readings are this far apart, and so are the page's once they are `DETAIL_MS` old. */
const PERIOD_MS = 10_000;
const DETAIL_MS = 120_000;
/** A rate is the average over this long. */
const SMOOTHING_MS = 5000;
/** The name of all queues together. No queue can have it. */
export const ALL = "*";

/** @type {Map<string, Sample[]>} */
const histories = new Map();

/** The names whose earlier readings have been fetched. @type {Set<string>} */
const fetched = new Set();

/** Puts the server's readings before the page's own, once. @param {string} name */
export async function fetchEarlier(name) {
  if (fetched.has(name)) return;
  /** @type {{ items: Reading[] }} */
  const { items } = await call("GET", name === ALL ? "history" : path`history?queue=${name}`);
  // The server's clock may differ from this one. Its last reading is less than a period old.
  const last = items.at(-1)?.at ?? 0;
  const offset = performance.now() - last - Math.min(Math.max(Date.now() - last, 0), PERIOD_MS);
  const rate = (/** @type {number} */ total) => total * 1000 / PERIOD_MS;
  const earlier = items.map((one) => ({
    time: one.at + offset,
    depth: one.depth,
    inFlight: one.in_flight,
    age: one.oldest_age_ms,
    enqueued: rate(one.enqueued),
    acked: rate(one.acked),
    failed: rate(one.failed),
  }));
  const first = samples(name)[0]?.time ?? Infinity;
  histories.set(name, [...earlier.filter(({ time }) => time < first), ...samples(name)]);
  fetched.add(name);
}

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
  for (const name of [...histories.keys()].filter((name) => !names.has(name))) {
    histories.delete(name);
    fetched.delete(name);
  }
  const all = queues.map(record);
  const known = all.some((sample) => sample.acked !== undefined);
  /** @param {"enqueued" | "acked" | "failed"} field */
  const rate = (field) => known ? sum(all, (sample) => sample[field] ?? 0) : undefined;
  append(ALL, {
    time: performance.now(),
    depth: sum(all, (sample) => sample.depth),
    ready: sum(all, (sample) => sample.ready ?? 0),
    inFlight: sum(all, (sample) => sample.inFlight),
    age: Math.max(0, ...all.map((sample) => sample.age)),
    enqueued: rate("enqueued"),
    acked: rate("acked"),
    failed: rate("failed"),
  });
}

/** @param {string} name @param {Sample} sample */
function append(name, sample) {
  const period = (/** @type {Sample | undefined} */ one) => one && Math.floor(one.time / PERIOD_MS);
  const kept = samples(name).filter((old, at, all) => {
    const age = sample.time - old.time;
    return age < DETAIL_MS || age < KEPT_MS && period(old) !== period(all[at - 1]);
  });
  histories.set(name, [...kept, sample]);
  return sample;
}
