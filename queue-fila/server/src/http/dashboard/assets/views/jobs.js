// Searching a queue's jobs.

import { call, path } from "../api.js";
import { h } from "../dom.js";
import { count, moment, words } from "../format.js";
import { refresh } from "../page.js";
import { button, field, form, link, muted, notice, panel, quoted, table } from "../widgets.js";
import { progressBar, statePill, STATES } from "./job.js";

/** @import { Job, Page } from "../types.d.ts" */
/** @import { Values } from "../widgets.js" */

const PAGE = 50;
/** The most calls of one search. Each looks through a few thousand jobs. */
const CALLS = 25;

/** The list stands still while it is read. @param {string} name */
export function jobs(name) {
  /** @type {Record<string, string>} */
  let filter = {};
  /** @type {Page<Job> | undefined} */
  let page;
  /** @type {string | null | undefined} */
  let after;
  /** @param {string | null} [start] */
  const goTo = (start) => {
    [page, after] = [undefined, start];
    refresh();
  };
  /** @param {Values} values */
  function submit({ id, ...rest }) {
    if (id?.trim()) location.hash = path`#/queues/${name}/jobs/${id.trim()}`;
    filter = Object.fromEntries(Object.entries(rest).flatMap(([k, v]) => v ? [[k, v]] : []));
    goTo();
  }

  return async function load() {
    const { items, next } = page ??= await find(name, filter, after);
    return () =>
      panel(
        "Jobs",
        muted("Those that have ended are here while their outcomes are kept"),
        form(submit, searchFields()),
        items.length ? results(name, items) : notice(
          "No job matches",
          next ? "There are more to look through." : "Try a wider search.",
        ),
        (after || next) && h(
          "footer",
          {},
          after && button("Oldest", () => goTo()),
          next && button("Newer", () => goTo(next)),
        ),
      );
  };
}

/** @param {string} name @param {Record<string, string>} filter @param {string | null} [start] */
async function find(name, filter, start) {
  /** @type {Page<Job>} */
  const found = { items: [], next: start };
  for (let calls = 0; calls < CALLS && found.items.length < PAGE; calls++) {
    const query = new URLSearchParams({ ...filter, count: String(PAGE - found.items.length) });
    if (found.next) query.set("after", found.next);
    /** @type {Page<Job>} */
    const page = await call("GET", path`queues/${name}/jobs?` + query);
    found.items.push(...page.items);
    found.next = page.next;
    if (!page.next) break;
  }
  return found;
}

function searchFields() {
  const states = Object.keys(STATES).map((value) => h("option", { value }, words(value)));
  return [
    field("Id", { name: "id", type: "search" }),
    h(
      "label",
      {},
      "State",
      h("select", { name: "state" }, h("option", { value: "" }, "Any"), states),
    ),
    field("Tenant", { name: "key" }),
    field("Header", { name: "header", placeholder: "NAME=VALUE", pattern: ".+=.*" }),
    h("button.primary", {}, "Search"),
  ];
}

/** @param {string} name @param {Job[]} items */
const results = (name, items) =>
  table(items, (job) => job.id, [
    ["Job", "name", ({ id }) => link(path`#/queues/${name}/jobs/${id}`, id)],
    ["State", "text", statePill],
    ["Tenant", "text", ({ fairness_key: key }) => key === null ? muted("No key") : quoted(key)],
    ["Enqueued", "text", (job) => moment(job.enqueued_at)],
    ["Attempt", "number", (job) => count(job.attempt)],
    ["Progress", "wide", progressBar],
    ["Last error", "text", ({ error }) => error !== null && quoted(error.slice(0, 100))],
  ]);
