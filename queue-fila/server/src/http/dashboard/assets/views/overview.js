// The first page: how everything is, and which queues need attention.

import { list, path } from "../api.js";
import { charts, sparkline } from "../chart.js";
import { diagnose } from "../diagnosis.js";
import { h } from "../dom.js";
import { count, duration, plural, rate, sum } from "../format.js";
import { ALL, fetchEarlier, latest, recordAll, samples } from "../history.js";
import { redraw } from "../page.js";
import { command, link, muted, notice, panel, pill, search, table, tile } from "../widgets.js";
import { brokersTile, nodesTile } from "./cluster.js";
import { throttlesTile } from "./throttles.js";

/** @import { Diagnosis } from "../diagnosis.js" */
/** @import { QueueSummary, Tone, View } from "../types.d.ts" */

/** @typedef {QueueSummary & Diagnosis} Row */

const ROWS = 100;
/** The order of the rows. Within a tone it is by name, so that they stay put. @type {Tone[]} */
const WORST_FIRST = ["bad", "warn", "info", "good", "idle"];

/** @returns {View} */
export function overview() {
  let filter = "";
  const filterBox = () =>
    search("Filter queues", (text) => {
      filter = text.trim().toLowerCase();
      redraw();
    });
  async function load() {
    const [queues, throttles, nodes, brokers] = await Promise.all([
      list("queues").then((page) => (recordAll(page.items), page)),
      list("throttles"),
      list("nodes"),
      list("brokers"),
      fetchEarlier(ALL),
    ]);
    const rows = queues.items
      .map((queue) => ({ ...queue, ...diagnose(queue) }))
      .sort((a, b) => WORST_FIRST.indexOf(a.tone) - WORST_FIRST.indexOf(b.tone));
    return () => [
      h("h1.unseen", {}, "Queues"),
      h(
        "div.tiles",
        {},
        queuesTile(rows),
        deadLettersTile(rows),
        throttlesTile(throttles.items),
        nodesTile(nodes.items),
        brokersTile(brokers.items),
      ),
      rows.length > 0 && charts(samples(ALL)),
      rows.length > 0
        ? panel(
          "Queues",
          [queues.next && muted(`The first ${count(rows.length)} by name`), filterBox()],
          queueTable(rows.filter((row) => row.name.toLowerCase().includes(filter))),
        )
        : panel("Queues", null, noQueues()),
    ];
  }
  return { title: "Queues", section: "#/", load };
}

/** @param {Row[]} rows */
function queuesTile(rows) {
  const troubled = rows.filter(({ tone }) => tone === "bad" || tone === "warn");
  const waiting = `${plural(sum(rows, (row) => row.depth), "message")} waiting`;
  return troubled[0]
    ? tile(
      "Queues",
      `${count(troubled.length)} of ${count(rows.length)} in trouble`,
      waiting,
      troubled[0].tone,
      path`#/queues/${troubled[0].name}`,
    )
    : tile("Queues", rows.length ? "None behind" : "None", waiting, rows.length ? "good" : "idle");
}

/** @param {Row[]} rows */
function deadLettersTile(rows) {
  const [most] = rows.toSorted((a, b) => b.dead_letters - a.dead_letters);
  const all = sum(rows, (row) => row.dead_letters);
  if (!most || all === 0) return tile("Dead letters", "None", "Nothing to redrive", most && "good");
  const note = `${most.dead_letters === all ? "All" : "Most"} from ${most.name}`;
  return tile("Dead letters", count(all), note, "bad", path`#/queues/${most.name}/dead`);
}

/** @param {Row[]} rows */
function queueTable(rows) {
  if (rows.length === 0) return notice("No queue matches", "Try a shorter filter.");
  return [
    table(rows.slice(0, ROWS), (row) => row.name, [
      ["Queue", "name", (row) => link(path`#/queues/${row.name}`, row.name)],
      [
        "Status",
        "wide",
        (row) => h("div.status", {}, pill(row.tone, row.label), muted(row.reasons[0])),
      ],
      [
        "Waiting",
        "number",
        (row) => h("div.trend", {}, sparkline(samples(row.name)), h("span", {}, count(row.depth))),
      ],
      [
        "Oldest",
        "number",
        (row) => row.oldest_age_ms === null ? muted("–") : duration(row.oldest_age_ms),
      ],
      ["In", "number", (row) => rate(latest(row.name)?.enqueued)],
      ["Acked", "number", (row) => rate(latest(row.name)?.acked)],
      ["Consumers", "number", (row) => count(row.consumers)],
      [
        "Dead letters",
        "number",
        (row) =>
          row.dead_letters
            ? h("a.error", { href: path`#/queues/${row.name}/dead` }, count(row.dead_letters))
            : muted("0"),
      ],
    ]),
    rows.length > ROWS &&
    h("footer", {}, `${count(rows.length - ROWS)} more. Filter to find them.`),
  ];
}

function noQueues() {
  return notice(
    "No queues yet",
    "Make one and give it a message. It will show up here.",
    command("fila queue create emails\nfila enqueue emails 'Welcome!' --key acme"),
  );
}
