// Keeping the current view on the page and up to date.

import { ApiError, apiKey } from "./api.js";
import { byId, h, update } from "./dom.js";
import { trouble } from "./trouble.js";
import { button, pill } from "./widgets.js";

/** @import { Child, View } from "./types.d.ts" */

const PERIOD_MS = 1000;
/** The wait after a load is at least this many times its length, to spare a large cluster. */
const REST = 4;
const LONGEST_WAIT_MS = 15_000;
/** Errors that asking again does not cure. Each try would also add to the audit log. */
const FINAL = ["unauthenticated", "denied", "not_found", "invalid", "cross_site"];

/** @type {{ view: View, draw?: () => Child, loadedAt?: Date, error?: ApiError } | undefined} */
let page;
/** The number of the latest load. An earlier one that ends later is ignored. */
let turn = 0;
let timer = 0;

/** @param {View} view */
export function show(view) {
  const isSamePlace = page?.view.title === view.title;
  document.title = `${view.title} · Fila`;
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === view.section ? "page" : null;
  }
  // Between the tabs of one place, the old stays until the new is there, and keeps the focus.
  if (page && !isSamePlace) byId("main").focus({ preventScroll: true });
  page = isSamePlace ? { ...page, view } : { view };
  redraw();
  refresh();
}

/** Loads the view again now. */
export async function refresh() {
  clearTimeout(timer);
  const [current, mine, began] = [page, ++turn, performance.now()];
  if (!current) return;
  const outcome = await current.view.load().catch((/** @type {unknown} */ error) =>
    error instanceof ApiError ? error : new ApiError("unexpected", String(error))
  );
  if (mine !== turn) return;
  const failed = outcome instanceof ApiError;
  if (failed && FINAL.includes(outcome.code)) {
    page = { view: current.view, error: outcome };
  } else {
    page = failed
      ? { ...current, error: outcome }
      : { view: current.view, draw: outcome, loadedAt: new Date() };
    const rest = Math.min(REST * (performance.now() - began), LONGEST_WAIT_MS);
    timer = setTimeout(refreshIfSeen, Math.max(PERIOD_MS, failed ? 0 : rest));
  }
  redraw();
}

function refreshIfSeen() {
  if (document.hidden) timer = setTimeout(refreshIfSeen, PERIOD_MS / 4);
  else refresh();
}

/** Draws what was last loaded. */
export function redraw() {
  if (!page) return;
  const { view, draw, loadedAt, error } = page;
  const content = draw?.() ?? (error ? trouble(error, refresh) : h("p.loading", {}, "Loading…"));
  const stale = error && loadedAt &&
    `${error.message} These figures are from ${loadedAt.toLocaleTimeString()}. Trying again…`;
  update(
    byId("main"),
    h(stale ? "div.view.stale" : "div.view", { "data-key": view.title }, content),
  );
  update(byId("banner"), stale);
  update(byId("session"), [
    stale ? pill("bad", "Stale") : loadedAt && pill("good", "Live"),
    apiKey.get() && error?.code !== "unauthenticated" && button("Sign out", signOut),
  ]);
}

function signOut() {
  apiKey.forget();
  location.reload();
}
