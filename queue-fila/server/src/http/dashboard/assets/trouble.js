// What the page shows in place of a view that could not be loaded.

import { apiKey, path } from "./api.js";
import { h } from "./dom.js";
import { button, field, form, link, notice } from "./widgets.js";

/** @import { ApiError } from "./api.js" */

/** @param {ApiError} error @param {() => void} retry */
export function trouble({ code, message }, retry) {
  switch (code) {
    case "unauthenticated":
      return signIn(message, retry);
    case "denied":
      return notice(
        "This key may not see that",
        message,
        form(
          ({ queue = "" }) => location.assign(path`#/queues/${queue}`),
          field("Open a queue that it has an admin grant for", { name: "queue", required: true }),
          h("button.primary", {}, "Open"),
        ),
      );
    case "not_found":
    case "invalid":
      return notice("Nothing is here", message, link("#/", "See all queues"));
    case "unavailable":
      return notice(
        "Fila cannot answer now",
        message,
        link("#/cluster", "See the cluster's nodes"),
      );
    default:
      return notice("Cannot load this page", message, button("Try again", retry));
  }
}

/** @param {string} refusal @param {() => void} retry */
function signIn(refusal, retry) {
  return notice(
    "Sign in",
    "This server needs an API key. It is kept in this tab until you close it.",
    form(
      ({ key = "" }) => {
        apiKey.set(key.trim());
        retry();
      },
      // Nothing else can be sent in a header.
      field("API key", {
        name: "key",
        type: "password",
        required: true,
        pattern: "[ -~]+",
        autofocus: true,
      }),
      apiKey.get() && h("p.error", { role: "alert" }, refusal),
      h("button.primary", {}, "Sign in"),
    ),
  );
}
