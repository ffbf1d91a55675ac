// The latest records of a topic, or of one of its streams.

import { ApiError, call, path } from "../api.js";
import { h } from "../dom.js";
import { bytes, content, moment, plural } from "../format.js";
import { refresh } from "../page.js";
import { button, facts, link, muted, named, notice, panel, quoted } from "../widgets.js";

/** @import { Child, RecordPage, TopicRecord, TopicReport } from "../types.d.ts" */

const SHOWN = 20;

/** @typedef {Pick<RecordPage, "records" | "gap"> & { end: number, refusal?: string }} Latest */

/**
 * The list stands still while it is read. It is fetched again on request, and when an empty one may
 * have got records.
 * @param {string} name @param {string} [stream]
 */
export function records(name, stream) {
  /** @type {Latest | undefined} */
  let latest;
  const reload = () => {
    latest = undefined;
    refresh();
  };

  /** @param {TopicReport} report */
  return async function load(report) {
    const isEmpty = latest?.records.length === 0 && !latest.refusal;
    if (!latest || (isEmpty && latest.end !== report.next_position)) {
      latest = await fetchLatest(report, stream);
    }
    const { records, gap, refusal } = latest;
    const missed = gap?.missed ? `${plural(gap.missed, "record")} of the topic` : "Any records";
    return () =>
      panel(
        "Latest records",
        [
          stream &&
          [muted(["Only ", quoted(stream)]), link(path`#/topics/${name}`, "Show all streams")],
          button("Reload", reload),
        ],
        refusal
          ? notice("They cannot be shown", refusal)
          : records.length
          ? records.toReversed().map((record) => entry(record, name))
          : notice("No recent records", "The newest records show up here."),
        gap && h("footer", {}, `${missed} before these were trimmed or lost.`),
      );
  };
}

/**
 * A key that may see the topic need not be able to read it, so a refusal is no failure of the page.
 * @param {TopicReport} topic @param {string} [stream] @returns {Promise<Latest>}
 */
async function fetchLatest({ name, first_position, next_position: end }, stream) {
  /** @type {Latest} */
  const latest = { records: [], gap: null, end };
  /** @type {Record<string, string>} */
  let start = stream
    ? { last: String(SHOWN) }
    : { from: String(Math.max(first_position, end - SHOWN)) };
  try {
    // Large records take several pages.
    while (latest.records.length < SHOWN) {
      const count = String(SHOWN - latest.records.length);
      const query = new URLSearchParams({ ...start, ...stream && { stream }, count });
      /** @type {RecordPage} */
      const page = await call("GET", path`topics/${name}/records` + `?${query}`);
      latest.records.push(...page.records);
      latest.gap ??= page.gap;
      if (page.next >= end) break;
      start = { from: String(page.next) };
    }
    return latest;
  } catch (error) {
    if (!(error instanceof ApiError && ["denied", "invalid"].includes(error.code))) throw error;
    return { ...latest, refusal: error.message };
  }
}

/** @param {TopicRecord} record @param {string} topic */
function entry(record, topic) {
  const { position, stream, key } = record;
  const { text, size } = content(record.payload, record.payload_base64);
  /** @type {[string, Child][]} */
  const rows = [
    ["Position", String(position)],
    ["Stream", link(path`#/topics/${topic}/${stream}`, quoted(stream))],
    ["Sequence number", String(record.seq)],
    ["Key", key === null ? muted("None") : quoted(key)],
    ...named("Header", record.headers),
    [`Payload, ${bytes(size)}`, h("pre", {}, text)],
  ];
  return h(
    "details.message",
    { "data-key": String(position) },
    h(
      "summary",
      {},
      h("code", {}, String(position)),
      h("span", {}, quoted(stream)),
      h("code.muted", {}, quoted(text.slice(0, 200))),
      muted(moment(record.time)),
    ),
    facts(rows),
  );
}
