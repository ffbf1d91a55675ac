// Live line charts. Pointing at one shows that moment in all of them.

import { h } from "./dom.js";
import { duration, rate, short } from "./format.js";
import { redraw } from "./page.js";

/** @import { Sample } from "./history.js" */

/** @typedef {"enqueued" | "acked" | "failed" | "depth" | "inFlight" | "age"} Field */
/** @typedef {{ end: number, span: number, top: number }} Frame */

/** A chart starts this wide, and widens as readings come. */
const LEAST_SPAN_MS = 30_000;
/** A line is broken where there were no readings for this long. */
const GAP_MS = 20_000;
/** Tops of the age axis whose halves are round too, in seconds. */
const AGES = [1, 2, 4, 10, 20, 30, 60, 120, 240, 600, 1200, 1800, 3600, 7200, 21_600, 43_200];

/** Where the pointer is, from 0 at the left to 1. @type {number | undefined} */
let pointer;

/** Rates, backlog and age, side by side. @param {Sample[]} samples */
export function charts(samples) {
  return h(
    "div.charts",
    {},
    chart("Rates", samples, rate, { enqueued: "In", acked: "Acked", failed: "Failed" }),
    chart("Backlog", samples, short, { depth: "Waiting", inFlight: "In flight" }),
    chart("Oldest message", samples, duration, { age: "Age" }),
  );
}

/** The backlog's shape, for a table's cell. @param {Sample[]} samples */
export function sparkline(samples) {
  const top = Math.max(10, ...samples.map((sample) => sample.depth));
  return plot("svg.sparkline", series(samples, "depth", frame(samples, top), true));
}

/**
 * @param {string} title @param {Sample[]} samples @param {(value: number) => string} format
 * @param {Partial<Record<Field, string>>} labels
 */
function chart(title, samples, format, labels) {
  const fields = /** @type {Field[]} */ (Object.keys(labels));
  const most = Math.max(0, ...fields.flatMap((field) => samples.map((one) => one[field] ?? 0)));
  const box = frame(samples, format === duration ? roundAge(most) : roundUp(most));
  const pointed = box.end - box.span * (1 - (pointer ?? 1));
  const shown = samples.findLast((sample) => sample.time <= pointed) ?? samples[0];
  const legend = fields.map((field) => {
    const value = shown?.[field];
    const text = value === undefined ? "–" : format(value);
    return h(`div.${field}`, {}, h("dt", {}, labels[field]), h("dd", {}, text));
  });
  const cursor = pointer !== undefined && shown && `M${x(shown, box)} 0V100`;
  return h(
    "figure.card.chart",
    {},
    h("figcaption", {}, h("h2", {}, title), h("dl.legend", {}, legend)),
    h(
      "div.plot",
      { onpointermove: point, onpointerleave: point, "aria-hidden": "true" },
      h(
        "div.ticks",
        {},
        [box.top, box.top / 2].map((tick) => h("div", {}, h("span", {}, format(tick)))),
      ),
      plot("svg", [
        ...fields.flatMap((field, at) => series(samples, field, box, at === 0)),
        h("path.cursor", { d: cursor }),
      ]),
    ),
    h(
      "div.times",
      { "aria-hidden": "true" },
      h("span", {}, ago(box.span)),
      h("span", {}, cursor ? ago(box.end - shown.time) : "now"),
    ),
  );
}

/** @param {PointerEvent & { currentTarget: Element }} event */
function point({ type, clientX, currentTarget }) {
  const { left, width } = currentTarget.getBoundingClientRect();
  pointer = type === "pointerleave" ? undefined : (clientX - left) / width;
  redraw();
}

/** @param {number} ms */
const ago = (ms) => `${duration(Math.round(ms / 1000) * 1000)} ago`;

/** @param {Sample[]} samples @param {number} top @returns {Frame} */
function frame(samples, top) {
  const end = samples.at(-1)?.time ?? 0;
  return { end, span: Math.max(LEAST_SPAN_MS, end - (samples[0]?.time ?? end)), top };
}

/** @param {Sample} sample @param {Frame} frame */
const x = ({ time }, { end, span }) => (100 - 100 * (end - time) / span).toFixed(2);

/** @param {string} selector @param {Element[]} paths */
const plot = (selector, paths) =>
  h(
    selector,
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    paths,
  );

/** @param {Sample[]} samples @param {Field} field @param {Frame} box @param {boolean} filled */
function series(samples, field, box, filled) {
  const known = samples.filter((sample) => sample[field] !== undefined);
  const y = (/** @type {Sample} */ one) => (100 - 100 * (one[field] ?? 0) / box.top).toFixed(2);
  /** @type {Sample[][]} */
  const runs = [];
  known.forEach((sample, at) => {
    if (sample.time - (known[at - 1]?.time ?? -Infinity) > GAP_MS) runs.push([]);
    runs.at(-1)?.push(sample);
  });
  const points = runs.map((run) => run.map((one) => `${x(one, box)} ${y(one)}`).join("L"));
  // The empty last segment makes a lone reading a dot.
  const line = points.map((run) => `M${run}h0`).join("");
  const area = filled && points.map((run) => `M${parseFloat(run)} 100L${run}V100Z`).join("");
  return [h(`path.area.${field}`, { d: area }), h(`path.line.${field}`, { d: line })];
}

/** The next round number that has a round half. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** @param {number} ms */
function roundAge(ms) {
  return 1000 * (AGES.find((top) => top * 1000 >= ms) ?? 86_400 * Math.ceil(ms / 86_400_000));
}
