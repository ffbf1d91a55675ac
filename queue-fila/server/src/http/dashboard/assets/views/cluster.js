// Whether the Fila nodes and the Felix brokers are well.

import { list } from "../api.js";
import { h } from "../dom.js";
import { count, duration, plural, short, sum, words } from "../format.js";
import { command, heading, muted, notice, panel, pill, table, tile } from "../widgets.js";

/** @import { BrokerReport, NodeReport, View } from "../types.d.ts" */

/** @param {BrokerReport} broker */
const isLate = ({ silent_ms, sync_interval_ms }) => (silent_ms ?? 0) > 1.5 * sync_interval_ms;

/** @returns {View} */
export function cluster() {
  async function load() {
    const [nodes, brokers] = await Promise.all([list("nodes"), list("brokers")]);
    return () => [
      heading("Cluster"),
      quorumWarning(nodes.items),
      panel("Fila nodes", muted(`As ${location.host} sees them`), nodeTable(nodes.items)),
      panel(
        "Felix brokers",
        muted("One that misses three reports leaves this list"),
        brokerTable(brokers.items),
      ),
    ];
  }
  return { title: "Cluster", section: "#/cluster", load };
}

/** @param {NodeReport[]} nodes */
export function nodesTile(nodes) {
  const unwell = nodes.filter((node) => node.state !== "up");
  const note = unwell[0]
    ? `Node ${unwell[0].id} is ${words(unwell[0].state).toLowerCase()}`
    : nodes[0]?.server;
  const tone = unwell.some((node) => node.state === "down") ? "bad" : unwell[0] ? "warn" : "good";
  return tile(
    "Fila nodes",
    `${nodes.length - unwell.length} of ${nodes.length} up`,
    note,
    tone,
    "#/cluster",
  );
}

/** @param {BrokerReport[]} brokers */
export function brokersTile(brokers) {
  if (!brokers[0]) {
    return tile("Felix brokers", "None", "No broker reports here", "idle", "#/cluster");
  }
  const late = brokers.filter(isLate);
  const subscribers = plural(
    sum(brokers, (broker) => broker.health?.subscribers ?? 0),
    "subscriber",
  );
  const value = `${brokers.length - late.length} of ${brokers.length} up`;
  const note = late[0] ? `${late[0].id} is late` : subscribers;
  return tile("Felix brokers", value, note, late[0] ? "warn" : "good", "#/cluster");
}

/** @param {NodeReport[]} nodes */
function quorumWarning(nodes) {
  const down = nodes.filter((node) => node.state === "down").length;
  const lines = [
    "There is no quorum",
    `This node cannot reach ${down} of the ${nodes.length}, and refuses what needs them until more are back`,
  ];
  return 2 * down >= nodes.length &&
    h("ul.card.verdict.bad", {}, lines.map((line) => h("li", {}, line)));
}

/** @param {NodeReport[]} nodes */
function nodeTable(nodes) {
  /** @param {NodeReport} node */
  const status = ({ state, error, meta_leader }) => [
    pill(state === "up" ? "good" : state === "down" ? "bad" : "warn", words(state)),
    muted(error ?? (meta_leader && "Leads the meta group")),
  ];
  return table(nodes, (node) => String(node.id), [
    ["Node", "name", (node) => `Node ${node.id}`],
    ["Status", "wide", (node) => h("div.status", {}, status(node))],
    ["Address", "text", (node) => node.addr ?? muted("–")],
    ["Release", "text", (node) => node.server ?? muted("–")],
    ["Queues kept", "number", (node) => count(node.queues_kept)],
    ["Queues led", "number", (node) => count(node.queues_led)],
  ]);
}

/** @param {BrokerReport[]} brokers */
function brokerTable(brokers) {
  if (brokers.length === 0) {
    return notice(
      "No Felix brokers",
      "A broker shows up here once it has this cluster as its control plane.",
      command(`FELIX_CONTROLPLANE_URL=${location.origin} felix serve`),
    );
  }
  /** @param {BrokerReport} broker */
  const status = (broker) =>
    isLate(broker)
      ? [pill("warn", "Late"), muted(`Silent for ${duration(broker.silent_ms ?? 0)}`)]
      : broker.health
      ? [pill("good", "Up"), muted(`For ${duration(broker.health.uptime_ms)}`)]
      : pill("idle", "Awaiting its report");
  /** @param {keyof NonNullable<BrokerReport["health"]>} name @returns {(broker: BrokerReport) => string} */
  const figure = (name) => ({ health }) => health ? short(health[name]) : "–";
  return table(brokers, (broker) => broker.id, [
    ["Broker", "name", (broker) => broker.id],
    ["Status", "wide", (broker) => h("div.status", {}, status(broker))],
    ["Address", "text", (broker) => broker.addr],
    ["Release", "text", (broker) => broker.version],
    ["Streams", "number", figure("streams")],
    ["Subscribers", "number", figure("subscribers")],
    ["Published", "number", figure("published")],
    ["Dropped", "number", figure("dropped")],
  ]);
}
