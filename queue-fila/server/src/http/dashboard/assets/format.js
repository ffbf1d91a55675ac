// Numbers, times and sizes as an operator reads them.

/** @import { Throttle } from "./types.d.ts" */

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @type {[string, number][]} */
const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000], ["ms", 1]];
const SIZES = ["B", "KB", "MB", "GB", "TB", "PB"];

/** @param {number} n */
export const count = (n) => WHOLE.format(Math.round(n));

/** @param {number} n */
export const short = (n) => SHORT.format(n >= 100 ? Math.round(n) : n);

/** @param {number | undefined} perSecond */
export const rate = (perSecond) => perSecond === undefined ? "–" : `${short(perSecond)}/s`;

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} share From 0 to 1. */
export const percent = (share) => share > 0 && share < 0.005 ? "<1%" : `${count(share * 100)}%`;

/** In at most two units. @param {number} ms */
export function duration(ms) {
  const at = UNITS.findIndex(([, size]) => ms >= size);
  const [large, small] = [UNITS[at], UNITS[at + 1]];
  if (!large) return "0 s";
  if (large[0] === "s") return `${short(ms < 10_000 ? ms / 1000 : Math.floor(ms / 1000))} s`;
  const rest = small ? Math.floor(ms % large[1] / small[1]) : 0;
  return `${Math.floor(ms / large[1])} ${large[0]}${rest ? ` ${rest} ${small?.[0]}` : ""}`;
}

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log10(Math.max(n, 1)) / 3), SIZES.length - 1);
  return `${short(n / 1e3 ** power)} ${SIZES[power]}`;
}

/** @param {number} time Unix milliseconds. */
export const moment = (time) => new Date(time).toLocaleString();

/** The most characters of a payload or a result that are drawn. */
const SHOWN = 20_000;

/**
 * Text as it is, and other bytes in hexadecimal.
 * @param {string | null | undefined} plain @param {string | null | undefined} base64
 */
export function content(plain, base64) {
  const raw = plain ?? atob(base64 ?? "");
  const hex = (/** @type {string} */ byte) => byte.charCodeAt(0).toString(16).padStart(2, "0");
  const whole = plain ?? [...raw.slice(0, SHOWN)].map(hex).join(" ");
  const text = whole.length > SHOWN ? `${whole.slice(0, SHOWN)}… (cut short)` : whole;
  return { text, size: base64 ? raw.length : new TextEncoder().encode(raw).length };
}

/** `no_consumer` as `No consumer`. @param {string} name */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** @param {Throttle} throttle */
export function limits({ limits, by, cost }) {
  const each = limits.map((limit) => `${count(limit.count)} per ${duration(limit.window_ms)}`);
  return (cost ? "A cost of " : "") + each.join(" and ") +
    (by?.length ? `, for each ${by.join(" and ")}` : "");
}

/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
