// One queue: why it is behind, its tenants, its messages, jobs, schedules and settings.

import { call, path } from "../api.js";
import { charts } from "../chart.js";
import { diagnose } from "../diagnosis.js";
import { h } from "../dom.js";
import { bytes, count, duration, limits, plural, words } from "../format.js";
import { fetchEarlier, record, samples } from "../history.js";
import { facts, heading, link, links, muted, panel, pill } from "../widgets.js";
import { pauseButton, purgeButton } from "./actions.js";
import { jobs } from "./jobs.js";
import { messages } from "./messages.js";
import { schedules } from "./schedules.js";
import { tenants } from "./tenants.js";

/** @import { QueueReport, Throttle, View } from "../types.d.ts" */

/** @param {string} name @param {string} tab @param {string} [tenant] @returns {View} */
export function queue(name, tab = "", tenant = undefined) {
  if (name.endsWith(".dlq")) return queue(name.slice(0, -".dlq".length), "dead");
  const loadTab = ["messages", "dead"].includes(tab)
    ? messages(name, tab === "dead", tenant)
    : tab === "jobs"
    ? jobs(name)
    : tab === "schedules" && schedules(name);
  async function load() {
    /** @type {QueueReport} */
    const report = await call("GET", path`queues/${name}`);
    record(report);
    if (!tab) await fetchEarlier(name);
    const drawTab = loadTab && await loadTab(report);
    const { tone, label, reasons, outlook } = diagnose(report);
    const known = [...reasons, outlook].filter(Boolean);
    const lines = (known.length ? known : ["Nothing holds messages back"]).map((line) =>
      h("li", {}, line)
    );
    const summary = () => [
      h(`ul.card.verdict.${tone}`, { "aria-label": "Why" }, lines),
      charts(samples(name)),
      tenants(report),
    ];
    return () => [
      heading(
        [name, pill(tone, label)],
        report.fed_by.length > 0 &&
          muted(["Fed by ", links(report.fed_by, (topic) => path`#/topics/${topic}`)]),
        muted(plural(report.consumers, "consumer")),
        pauseButton(name, report.paused),
        tab !== "dead" && purgeButton(name, report.depth),
      ),
      tabs(report, tab),
      drawTab ? drawTab() : tab === "settings" ? settings(report) : summary(),
    ];
  }
  return { title: `Queue ${name}`, section: "#/", load };
}

/** @param {QueueReport} queue @param {string} current */
function tabs({ name, depth, in_flight, dead_letters }, current) {
  /** @param {string} tab @param {string} label @param {number} [n] */
  const one = (tab, label, n) =>
    h(
      "a",
      { href: path`#/queues/${name}/${tab}`, "aria-current": tab === current && "page" },
      label,
      n !== undefined && h("span.count", {}, count(n)),
    );
  return h(
    "nav.tabs",
    { "aria-label": "This queue" },
    one("", "Overview"),
    one("messages", "Messages", depth + in_flight),
    one("dead", "Dead letters", dead_letters),
    one("jobs", "Jobs"),
    one("schedules", "Schedules"),
    one("settings", "Settings"),
  );
}

/** @param {QueueReport} queue */
function settings({ settings }) {
  const rows = Object.entries(settings);
  return panel(
    "Settings in force",
    muted("Change them with fila queue update"),
    facts(
      rows.map(([name, value]) => [words(name.replace(/_(ms|bytes)$/, "")), setting(name, value)]),
    ),
  );
}

/** @param {string} name @param {unknown} value */
function setting(name, value) {
  if (name === "max_attempts" && value === 0) return "Unlimited";
  if (name === "on_enqueue" || name === "on_failure") return h("pre", {}, String(value));
  if (name === "throttles") {
    const all = /** @type {Throttle[]} */ (value);
    const row = (/** @type {Throttle} */ one) =>
      h("div", {}, link("#/throttles", one.name), `: ${limits(one)}`);
    return all.length ? all.map(row) : "None";
  }
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  return name.endsWith("_ms")
    ? duration(value)
    : name.endsWith("_bytes")
    ? bytes(value)
    : count(value);
}
