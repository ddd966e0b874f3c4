// This module builds the overview's panel for a replica set.

import { formatCount, formatDuration } from "./format.js";
import { div, element, fixedTable, span } from "./parts.js";

/**
 * A value is null if the node that answers does not know it.
 * @typedef {{id: number, address: string, rack: string | null, role: string | null, isInSync: boolean | null,
 *   lagOffsets: number | null, lagSeconds: number | null}} SetNode
 * @typedef {{name: string, node: number, epoch: number | null, leader: number | null, problem: string | null,
 *   warnings: string[], nodes: SetNode[]}} ReplicaSet
 */

/** @type {Record<string, string>} */
const BADGE_CLASS_BY_ROLE = { leader: "good", standby: "", down: "bad" };

/** @type {(ownId: number) => import("./parts.js").Column<SetNode>[]} */
function nodeColumns(ownId) {
  return [
    { title: "Node", cell: ({ id }) => (id === ownId ? [String(id), span("faint", " (this node)")] : String(id)) },
    { title: "Address", cell: (node) => node.address, className: "mono" },
    { title: "Rack", cell: (node) => node.rack ?? "" },
    { title: "Role", cell: (node) => orUnknown(node.role, roleBadge) },
    { title: "In sync", cell: (node) => orUnknown(node.isInSync, inSyncBadge) },
    { title: "Lag in offsets", cell: (node) => orUnknown(node.lagOffsets, formatCount), className: "number" },
    { title: "Lag in time", cell: (node) => orUnknown(node.lagSeconds, formatDuration), className: "number" },
  ];
}

/**
 * Creates the panel, which stays empty on a single node.
 * @type {() => {panel: HTMLElement, show: (set: ReplicaSet | null) => void}}
 */
export function replicaSetPanel() {
  const panel = div("replica-set");
  let shownJson = "";

  /** @type {(set: ReplicaSet | null) => void} */
  function show(set) {
    // If nothing has changed, the elements stay, and with them the text that the reader has selected.
    const json = JSON.stringify(set);
    if (json === shownJson) return;
    shownJson = json;
    panel.replaceChildren(...(set ? panelContent(set) : []));
  }

  return { panel, show };
}

/** @type {(set: ReplicaSet) => Node[]} */
function panelContent(set) {
  return [
    element("h2", {}, `Replica set ${set.name}`),
    element("p", { class: "faint" }, describeSet(set)),
    element("p", { class: "problem" }, set.problem ?? ""),
    ...set.warnings.map((warning) => element("p", { class: "problem warning" }, warning)),
    fixedTable(nodeColumns(set.node), set.nodes),
  ];
}

/** @type {(set: ReplicaSet) => string} */
function describeSet({ node, epoch, leader }) {
  if (leader === null) return "This node knows of no leader.";
  const leadership = `Node ${leader} leads in epoch ${epoch}.`;
  return leader === node ? leadership : `${leadership} Only its console shows the lag and the groups.`;
}

/** @type {<Value>(value: Value | null, show: (value: Value) => Node | string) => Node | string} */
function orUnknown(value, show) {
  return value === null ? span("faint", "unknown") : show(value);
}

/** @type {(role: string) => Node} */
function roleBadge(role) {
  return span(`badge ${BADGE_CLASS_BY_ROLE[role]}`, role);
}

/** @type {(isInSync: boolean) => Node} */
function inSyncBadge(isInSync) {
  return isInSync ? span("badge good", "yes") : span("badge warm", "no");
}
