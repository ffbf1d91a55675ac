// One job, and what can be done with it.

import { call, path } from "../api.js";
import { explain } from "../diagnosis.js";
import { act, ask } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, content, count, moment, words } from "../format.js";
import { bar, button, facts, field, heading, link, panel, pill, quoted } from "../widgets.js";

/** @import { Child, Job, Tone, View } from "../types.d.ts" */

/** Every state. @type {Record<string, Tone>} */
export const STATES = {
  delayed: "info",
  waiting: "idle",
  running: "good",
  succeeded: "good",
  dead: "bad",
  cancelled: "warn",
  replaced: "idle",
  expired: "warn",
  purged: "warn",
};

/** @param {Job} job */
export const statePill = ({ state }) => pill(STATES[state] ?? "idle", words(state));

/** @param {Job} job */
export const progressBar = ({ progress }) => progress !== null && bar("acked", progress, 1);

/** @param {string} queue @param {string} id @returns {View} */
export function job(queue, id) {
  const route = path`queues/${queue}/jobs/${id}`;
  async function load() {
    /** @type {Job} */
    const report = await call("GET", route);
    const waits = ["delayed", "waiting"].includes(report.state);
    const holds = report.held_by.map((hold) => h("li", {}, explain(hold, { depth: 1 }, false)));
    return () => [
      heading(
        [`Job ${id}`, statePill(report)],
        link(path`#/queues/${queue}/jobs`, `All jobs of ${queue}`),
        waits && button("Reschedule…", () => reschedule(route)),
        (waits || report.state === "running") && button("Cancel job…", () => cancel(route)),
        report.state === "dead" && button("Redrive", () => redrive(route), { class: "primary" }),
      ),
      holds.length > 0 && h("ul.card.verdict.info", { "aria-label": "Why it waits" }, holds),
      panel("Details", null, details(report)),
    ];
  }
  return { title: `Job ${id} of ${queue}`, section: "#/", load };
}

/** @param {Job} job */
function details(job) {
  const time = (/** @type {number | null} */ at) => at !== null && moment(at);
  const result = content(job.result, job.result_base64);
  /** @param {[string, string]} pair @returns {[string, Child]} */
  const header = ([name, value]) => [`Header ${name}`, quoted(value)];
  /** @type {[string, Child][]} */
  const rows = [
    ["Tenant", job.fairness_key !== null && quoted(job.fairness_key)],
    ["Progress", progressBar(job)],
    ["Attempt", count(job.attempt)],
    ["Priority", job.priority !== 0 && count(job.priority)],
    ["Cost", job.cost !== 1 && count(job.cost)],
    ["Enqueued", time(job.enqueued_at)],
    ["Due", time(job.due_at)],
    ["Started", time(job.started_at)],
    ["Ended", time(job.ended_at)],
    ["Expires", time(job.expires_at)],
    ["Kept until", time(job.kept_until)],
    ["Last error", job.error !== null && h("span.error", {}, quoted(job.error))],
    ...Object.entries(job.headers).map(header),
    [`Result, ${bytes(result.size)}`, result.size > 0 && h("pre", {}, result.text)],
  ];
  return facts(rows.filter(([, value]) => value));
}

/** @param {string} route */
function cancel(route) {
  const content = h("p", {}, "It is not run again, and a worker that has it is told to stop.");
  ask({ title: "Cancel this job?", verb: "Cancel job", danger: true, content }, async () => {
    await call("POST", `${route}/cancel`, {});
    return "Cancelled the job.";
  });
}

/** @param {string} route */
const redrive = (route) =>
  act(() => call("POST", `${route}/redrive`, {}).then(() => "Moved the job back to its queue."));

/** @param {string} route */
function reschedule(route) {
  const content = field("Your local time, or empty for now", {
    name: "at",
    type: "datetime-local",
  });
  ask({ title: "Reschedule this job", verb: "Reschedule", content }, async ({ at }) => {
    await call("POST", `${route}/reschedule`, at ? { at: Date.parse(at) } : { delay_ms: 0 });
    return "Rescheduled the job.";
  });
}
