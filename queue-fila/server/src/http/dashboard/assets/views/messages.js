// Peeking at a queue's messages or its dead letters. Nothing here takes a lease.

import { pages, path } from "../api.js";
import { h } from "../dom.js";
import { bytes, content, count, moment, plural, words } from "../format.js";
import { refresh } from "../page.js";
import {
  bar,
  button,
  facts,
  link,
  muted,
  named,
  notice,
  panel,
  pill,
  quoted,
  table,
} from "../widgets.js";
import { changes, purgeButton, redriveButton } from "./actions.js";

/** @import { Cause, Child, Page, Peeked, QueueReport } from "../types.d.ts" */

const PAGE = 50;

/**
 * The list stands still while it is read. It is fetched again on request, after a change, and when
 * an empty one gets messages.
 * @param {string} name @param {boolean} dead @param {string} [tenant]
 */
export function messages(name, dead, tenant) {
  const [queue, address] = dead
    ? [`${name}.dlq`, path`#/queues/${name}/dead`]
    : [name, path`#/queues/${name}/messages`];
  /** @type {Page<Peeked> & { changes: number } | undefined} */
  let page;
  /** @type {string | null | undefined} */
  let after;
  /** @param {string | null} [start] */
  const goTo = (start) => {
    [page, after] = [undefined, start];
    refresh();
  };

  /** @param {QueueReport} report */
  return async function load(report) {
    const total = dead ? report.dead_letters : report.depth + report.in_flight;
    const hasFilled = page?.items.length === 0 && total > 0 && !tenant && !after;
    if (!page || page.changes !== changes || hasFilled) {
      const query = { count: String(PAGE), ...tenant && { key: tenant }, ...after && { after } };
      page = { changes, ...await pages(path`queues/${queue}/messages`, query, 1) };
    }
    const { items, next } = page;
    return () => [
      dead && items.length > 0 && causes(items),
      panel(
        dead ? "Dead letters" : "Messages",
        [
          tenant && [muted(["Only ", quoted(tenant)]), link(address, "Show all tenants")],
          button("Reload", () => goTo(after)),
          dead && total > 0 &&
          [purgeButton(queue, tenant ? undefined : total, tenant), redriveButton(name, tenant)],
        ],
        items.length
          ? items.map((message) => entry(message, name, address))
          : nothing(dead, report),
        (after || next) && h(
          "footer",
          {},
          after && button("Oldest", () => goTo()),
          next && button("Newer", () => goTo(next)),
        ),
      ),
    ];
  };
}

/** @param {boolean} dead @param {QueueReport} queue */
const nothing = (dead, { settings: { dead_letter_queue: target } }) =>
  dead && typeof target === "string"
    ? notice("Dead letters move on", [
      "This queue sends them to ",
      link(path`#/queues/${target}/messages`, target),
      ".",
    ])
    : dead
    ? notice("No dead letters", "A message lands here when it runs out of attempts or of time.")
    : notice("No messages", "Messages that wait or are in flight show up here, oldest first.");

/** @param {Cause} cause */
function why({ reason, error }) {
  /** @type {Record<string, string>} */
  const names = { nack: "Nacked", lease_expired: "Lease ran out", ttl_expired: "TTL ran out" };
  return (names[reason] ?? words(reason)) + (error ? `: ${error}` : "");
}

/** @param {Peeked[]} letters */
function causes(letters) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { cause } of letters) {
    if (cause) counts.set(why(cause), (counts.get(why(cause)) ?? 0) + 1);
  }
  return panel(
    "Why they died",
    muted(`The commonest causes of the ${plural(letters.length, "message")} below`),
    table([...counts].sort((a, b) => b[1] - a[1]).slice(0, 5), ([cause]) => cause, [
      ["Cause", "name", ([cause]) => quoted(cause)],
      ["Messages", "number", ([, n]) => count(n)],
      ["Share", "wide", ([, n]) => bar("failed", n, letters.length)],
    ]),
  );
}

/** @param {Peeked} message @param {string} queue @param {string} address Of the list. */
function entry(message, queue, address) {
  const { id, fairness_key: key, cause, due_at, expires_at } = message;
  const { text, size } = content(message.payload, message.payload_base64);
  /** @type {[string, Child][]} */
  const rows = [
    ["Job", link(path`#/queues/${queue}/jobs/${id}`, "Follow or steer it")],
    ["Tenant", key !== null && link(address + path`/${key}`, quoted(key))],
    ["Enqueued", moment(message.enqueued_at)],
    ["Due", due_at !== null && moment(due_at)],
    ["Expires", expires_at !== null && moment(expires_at)],
    ["Died", cause && moment(cause.at)],
    ["Cause", cause && quoted(why(cause))],
    ["Failed attempts", count(cause?.attempts ?? message.attempts)],
    ...named("Header", message.headers),
    ...named("Attribute", message.attributes),
    [`Payload, ${bytes(size)}`, h("pre", {}, text)],
  ];
  return h(
    "details.message",
    { "data-key": id },
    h(
      "summary",
      {},
      h("code", {}, id),
      h("span", {}, key === null ? muted("No key") : quoted(key)),
      h("code.muted", {}, quoted(text.slice(0, 200))),
      h("span", {}, cause ? h("span.error", {}, quoted(why(cause))) : state(message)),
    ),
    facts(rows.filter(([, value]) => value)),
  );
}

/** @param {Peeked} message */
function state({ in_flight, due_at, attempts }) {
  if (in_flight) return pill("good", "In flight");
  if (attempts > 0) return pill("warn", `Failed ${plural(attempts, "time")}`);
  return due_at !== null && due_at > Date.now() ? pill("info", "Delayed") : pill("idle", "Waiting");
}
