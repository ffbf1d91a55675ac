// Reading and editing the runtime store.

import { ApiError, call, list, path } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { refresh } from "../page.js";
import { button, field, heading, notice, quoted, search, table } from "../widgets.js";

/** @import { Entry, View } from "../types.d.ts" */

const ROWS = 200;
/** The most characters of a value that the table shows. */
const SHOWN = 200;

/** @returns {View} */
export function store() {
  let prefix = "";
  /** A key may have a grant for some prefixes only. @type {ApiError | undefined} */
  let denial;
  /** @param {string} text */
  const narrow = (text) => {
    [prefix, denial] = [text, undefined];
    refresh();
  };
  async function load() {
    const asked = prefix;
    const page = denial ?? await list("config", { prefix }, ROWS).catch((error) => {
      if (!(error instanceof ApiError && error.code === "denied")) throw error;
      if (asked === prefix) denial = error;
      return error;
    });
    return () => [
      heading(
        "Runtime store",
        search("Keys that start with", narrow),
        button("Add a key…", () => edit(), { class: "primary" }),
      ),
      h(
        "div.card",
        {},
        page instanceof ApiError
          ? notice("This key may not list those", `${page.message} Type a prefix that it may.`)
          : entries(page.items, prefix),
      ),
    ];
  }
  return { title: "Runtime store", section: "#/store", load };
}

/** @param {Entry[]} all @param {string} prefix */
function entries(all, prefix) {
  if (all.length === 0) {
    return prefix ? notice("No key starts so", "Try a shorter prefix.") : notice(
      "The runtime store is empty",
      "Lua hooks read its values with fila.get(key), and see a change at the next enqueue.",
    );
  }
  /** @param {Entry} entry */
  const actions = (entry) => [
    button("Edit…", () => edit(entry), { "aria-label": `Edit ${entry.key}` }),
    button("Delete…", () => remove(entry.key), { "aria-label": `Delete ${entry.key}` }),
  ];
  return [
    table(all.slice(0, ROWS), (entry) => entry.key, [
      ["Key", "name", (entry) => quoted(entry.key)],
      [
        "Value",
        "wide",
        ({ value }) => h("code", {}, quoted(value.slice(0, SHOWN)), value.length > SHOWN && "…"),
      ],
      ["Actions", "actions", actions],
    ]),
    all.length > ROWS && h("footer", {}, "There are more. Type a prefix to find them."),
  ];
}

/** @param {Entry} [entry] */
function edit(entry) {
  const content = [
    field("Key", { name: "key", required: true, value: entry?.key, readonly: Boolean(entry) }),
    h(
      "label",
      {},
      "Value",
      h(
        "textarea",
        { name: "value", rows: "5", spellcheck: "false", autofocus: Boolean(entry) },
        entry?.value,
      ),
    ),
  ];
  ask(
    { title: entry ? "Edit a value" : "Add a key", verb: "Save", content },
    async ({ key = "", value }) => {
      await call("PUT", path`config/${key}`, { value });
      return `Saved ${key}.`;
    },
  );
}

/** @param {string} key */
function remove(key) {
  const content = h("p", {}, "Hooks and brokers stop seeing ", quoted(key), " at once.");
  ask({ title: "Delete this key?", verb: "Delete", danger: true, content }, async () => {
    await call("DELETE", path`config/${key}`);
    return `Deleted ${key}.`;
  });
}
