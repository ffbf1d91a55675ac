// Which view each address shows.

import { show } from "./page.js";
import { cluster } from "./views/cluster.js";
import { job } from "./views/job.js";
import { overview } from "./views/overview.js";
import { queue } from "./views/queue.js";
import { store } from "./views/store.js";
import { throttles } from "./views/throttles.js";
import { topic } from "./views/topic.js";
import { topics } from "./views/topics.js";

function route() {
  const [, section, name, tab, item] = location.hash.split("/").map(decode);
  if (section === "queues" && name) {
    return tab === "jobs" && item ? job(name, item) : queue(name, tab, item);
  }
  if (section === "topics") return name ? topic(name, tab) : topics();
  if (section === "throttles") return throttles();
  if (section === "cluster") return cluster();
  return section === "store" ? store() : overview();
}

/** An address typed by hand may not be escaped. @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

if (!location.hash) history.replaceState(null, "", "#/");
addEventListener("hashchange", () => show(route()));
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isBusy = document.querySelector("input:focus, dialog");
  if (event.key === "/" && search instanceof HTMLElement && !isBusy) {
    event.preventDefault();
    search.focus();
  }
});
show(route());
