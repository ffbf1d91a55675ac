// One topic: what it keeps, its bindings and its latest records.

import { call, path } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { heading, quoted, tile } from "../widgets.js";
import { bindings, status } from "./bindings.js";
import { records } from "./records.js";

/** @import { TopicReport, View } from "../types.d.ts" */

/** @param {string} name @param {string} [stream] Show only its records. @returns {View} */
export function topic(name, stream) {
  const loadRecords = records(name, stream);
  async function load() {
    /** @type {TopicReport} */
    const report = await call("GET", path`topics/${name}`);
    const drawRecords = await loadRecords(report);
    return () => [
      heading([name, status(report, report.bindings)]),
      tiles(report),
      bindings(report),
      drawRecords(),
    ];
  }
  return { title: `Topic ${name}`, section: "#/topics", load };
}

/** @param {TopicReport} topic */
function tiles({ settings, oldest_at, ...topic }) {
  const claims = settings.streams?.length
    ? ["Felix serves ", quoted(settings.streams.join(", "))]
    : "Felix serves none";
  const age = oldest_at === null ? "–" : duration(Date.now() - oldest_at);
  return h(
    "div.tiles",
    {},
    tile("Records", count(topic.records), `The next is at position ${topic.next_position}`),
    tile("Size", bytes(topic.bytes), `It keeps up to ${bytes(settings.max_bytes)}`),
    tile("Oldest", age, `It keeps records for ${duration(settings.retention_ms)}`),
    tile("Streams", count(topic.stream_count), claims),
  );
}
