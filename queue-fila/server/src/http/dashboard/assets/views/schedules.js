// A queue's schedules.

import { call, pages, path } from "../api.js";
import { act, ask } from "../dialog.js";
import { h } from "../dom.js";
import { count, duration, moment } from "../format.js";
import { refresh } from "../page.js";
import { button, field, link, muted, notice, panel, pill, quoted, table } from "../widgets.js";

/** @import { Page, Schedule } from "../types.d.ts" */

const ROWS = 100;

/** @param {string} queue */
export function schedules(queue) {
  const route = path`queues/${queue}/schedules`;
  let after = "";
  /** @param {string} start */
  const goTo = (start) => {
    after = start;
    refresh();
  };
  return async function load() {
    /** @type {Page<Schedule>} */
    const page = await pages(route, after ? { after } : {}, 1);
    const items = page.items.slice(0, ROWS);
    const next = page.items.length > ROWS ? items.at(-1)?.name : page.next;
    return () =>
      panel(
        "Schedules",
        button("Add a schedule…", () => add(route), { class: "primary" }),
        items.length
          ? rows(queue, items)
          : notice("No schedules", "A schedule enqueues a message at set times."),
        (after || next) && h(
          "footer",
          {},
          after && button("First", () => goTo("")),
          next && button("Next", () => goTo(next)),
        ),
      );
  };
}

/** @param {string} queue @param {Schedule[]} items */
function rows(queue, items) {
  /** @param {Schedule} schedule */
  const when = ({ terms: { every_ms, cron, tz } }) =>
    every_ms ? `Every ${duration(every_ms)}` : [h("code", {}, cron), " ", muted(tz ?? "UTC")];
  /** @param {Schedule} schedule */
  const status = ({ paused, error, next_runs: [next] }) =>
    paused
      ? pill("info", "Paused")
      : error
      ? h("div.status", {}, pill("bad", "Refused"), quoted(error))
      : next === undefined
      ? muted("Never")
      : moment(next);
  return table(items, (schedule) => schedule.name, [
    ["Schedule", "name", (schedule) => schedule.name],
    ["When", "text", when],
    ["Next run", "text", status],
    ["Last job", "text", ({ last_job: id }) => id && link(path`#/queues/${queue}/jobs/${id}`, id)],
    ["Runs", "number", (schedule) => count(schedule.runs)],
    ["Missed", "number", (schedule) => count(schedule.missed)],
    ["Skipped", "number", (schedule) => count(schedule.skipped)],
    ["Actions", "actions", (schedule) => actions(queue, schedule)],
  ]);
}

/** @param {string} queue @param {Schedule} schedule */
function actions(queue, { name, paused }) {
  const [route, verb] = [path`queues/${queue}/schedules/${name}`, paused ? "Resume" : "Pause"];
  const toggle = () => call("POST", `${route}/${verb.toLowerCase()}`, {});
  const run = async () => {
    /** @type {{ id: string }} */
    const { id } = await call("POST", `${route}/run`, {});
    return `Enqueued job ${id}.`;
  };
  const remove = () => {
    const content = h("p", {}, "It stops for good. The jobs that it has made stay.");
    const question = { title: `Delete ${name}?`, verb: "Delete", danger: true, content };
    ask(question, () => call("DELETE", route).then(() => `Deleted ${name}.`));
  };
  return [
    button(verb, () => act(() => toggle().then(() => `${verb}d ${name}.`)), {
      "aria-label": `${verb} ${name}`,
    }),
    button("Run now", () => act(run), { "aria-label": `Run ${name} now` }),
    button("Delete…", remove, { "aria-label": `Delete ${name}` }),
  ];
}

/** @param {string} route */
function add(route) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const content = [
    field("Name", { name: "name", required: true }),
    field("Cron expression", { name: "cron", required: true, placeholder: "0 9 * * MON-FRI" }),
    field("Time zone", { name: "tz", required: true, value: zone }),
    field("Payload", { name: "payload" }),
  ];
  ask({ title: "Add a schedule", verb: "Add", content }, async ({ name, ...terms }) => {
    await call("POST", route, { name, terms });
    return `Added ${name}.`;
  });
}
