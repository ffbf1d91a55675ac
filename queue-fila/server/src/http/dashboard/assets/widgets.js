// The small parts that views are made of.

import { h } from "./dom.js";
import { percent } from "./format.js";

/** @import { Attributes } from "./dom.js" */
/** @import { Child, Tone } from "./types.d.ts" */

/** @param {Tone} tone @param {string} label */
export const pill = (tone, label) => h(`span.pill.${tone}`, {}, label);

/** @param {string} href @param {Child} label */
export const link = (href, label) => h("a", { href }, label);

/** @param {string} label @param {() => unknown} onclick @param {Attributes} more */
export const button = (label, onclick, more = {}) =>
  h("button", { type: "button", onclick, ...more }, label);

/** Somebody's own text, whose direction marks cannot reach its neighbours. @param {string} text */
export const quoted = (text) => h("bdi", {}, text);

/** @param {Child} text */
export const muted = (text) => h("span.muted", {}, text);

/** @param {Child} title @param {Child[]} controls */
export const heading = (title, ...controls) =>
  h("div.heading", {}, h("h1", {}, title), h("div.controls", {}, controls));

/** @param {string} title @param {Child} aside @param {Child[]} content */
export const panel = (title, aside, ...content) =>
  h(
    "section.card",
    { "data-key": title, "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div.controls", {}, aside)),
    content,
  );

/** An empty or error state. @param {string} title @param {Child} text @param {Child[]} more */
export const notice = (title, text, ...more) =>
  h("div.notice", { "data-key": title }, h("h2", {}, title), h("p", {}, text), more);

/** @param {string} line */
export const command = (line) => h("pre.command", {}, line);

/** @param {string} label @param {string} value @param {Child} note @param {Tone} tone @param {string} [href] */
export const tile = (label, value, note, tone = "idle", href = undefined) =>
  h(
    `${href ? "a" : "div"}.card.tile.${tone}`,
    { href },
    h("span.label", {}, label),
    h("strong", {}, value),
    h("span.note", {}, note),
  );

/** A share as a bar. @param {string} colour @param {number} part @param {number} whole */
export function bar(colour, part, whole) {
  const share = whole > 0 ? Math.min(part / whole, 1) : 0;
  const fill = h("i", { style: `width: ${(share * 100).toFixed(1)}%` });
  return h(`span.bar.${colour}`, {}, h("span", {}, fill), whole > 0 ? percent(share) : "–");
}

/**
 * On a narrow screen each row becomes a card.
 * @template T
 * @param {T[]} rows @param {(row: T) => string} key
 * @param {[title: string, kind: "name" | "wide" | "number" | "text" | "actions", cell: (row: T) => Child][]} columns
 */
export function table(rows, key, columns) {
  const titles = columns.map(([title, kind]) =>
    h(`th.${kind}`, { scope: "col" }, h("span", {}, title))
  );
  /** @param {T} row */
  const cells = (row) =>
    columns.map(([title, kind, cell]) => h(`td.${kind}`, { "data-title": title }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": key(row) }, cells(row)));
  return h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, body));
}

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h("dl.facts", {}, pairs.map(([name, value]) => [h("dt", {}, quoted(name)), h("dd", {}, value)]));

/**
 * Headers or attributes as rows for `facts`.
 * @param {string} prefix @param {Record<string, string>} pairs @returns {[string, Child][]}
 */
export const named = (prefix, pairs) =>
  Object.entries(pairs).map(([name, value]) => [`${prefix} ${name}`, quoted(value)]);

/** Links with commas between. @param {string[]} names @param {(name: string) => string} href */
export const links = (names, href) =>
  names.map((name, at) => [at > 0 && ", ", link(href(name), name)]);

/** @param {string} label @param {Attributes} attributes */
export const field = (label, attributes) =>
  h("label", {}, label, h("input", { autocomplete: "off", spellcheck: "false", ...attributes }));

/** @param {string} label @param {(text: string) => void} changed */
export const search = (label, changed) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    oninput: (/** @type {{ target: HTMLInputElement }} */ event) => changed(event.target.value),
  });

/** @typedef {Record<string, string | undefined>} Values */

/** @param {(values: Values) => unknown} submit @param {Child[]} content */
export function form(submit, ...content) {
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit(/** @type {Values} */ (Object.fromEntries(new FormData(event.target))));
  };
  return h("form", { onsubmit }, content);
}
