// Every topic, and how its bindings are.

import { list, path } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, sum } from "../format.js";
import { redraw } from "../page.js";
import { command, heading, link, muted, notice, search, table } from "../widgets.js";
import { loss, status } from "./bindings.js";

/** @import { TopicReport, View } from "../types.d.ts" */

const ROWS = 100;

/** @returns {View} */
export function topics() {
  let filter = "";
  const filterBox = () =>
    search("Filter topics", (text) => {
      filter = text.trim().toLowerCase();
      redraw();
    });
  async function load() {
    const { items, next } = await list("topics");
    const matching = () => items.filter(({ name }) => name.toLowerCase().includes(filter));
    return () => [
      heading(
        "Topics",
        next && muted(`The first ${count(items.length)} by name`),
        items.length > 0 && filterBox(),
      ),
      h("div.card", {}, items.length ? topicTable(matching()) : none()),
    ];
  }
  return { title: "Topics", section: "#/topics", load };
}

/** @param {TopicReport[]} rows */
function topicTable(rows) {
  if (rows.length === 0) return notice("No topic matches", "Try a shorter filter.");
  return [
    table(rows.slice(0, ROWS), (row) => row.name, [
      ["Topic", "name", (row) => link(path`#/topics/${row.name}`, row.name)],
      ["Status", "wide", (row) => status(row, row.bindings)],
      ["Records", "number", (row) => count(row.records)],
      ["Size", "number", (row) => bytes(row.bytes)],
      ["Streams", "number", (row) => count(row.stream_count)],
      ["Bindings", "number", (row) => count(row.bindings.length)],
      ["Largest lag", "number", (row) => count(Math.max(0, ...row.bindings.map(({ lag }) => lag)))],
      ["Lost", "number", (row) => loss(sum(row.bindings, ({ lost }) => lost))],
    ]),
    rows.length > ROWS &&
    h("footer", {}, `${count(rows.length - ROWS)} more. Filter to find them.`),
  ];
}

function none() {
  return notice(
    "No topics yet",
    "A topic is a durable log. It feeds queues and Felix's subscribers, and anyone can replay it.",
    command("fila topic create orders --streams 'orders.*'\nfila topic bind orders billing"),
  );
}
