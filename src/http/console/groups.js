// This module builds the list of groups, and the page of one group.

import { addSample, chart } from "./chart.js";
import { formatCompact, formatCount } from "./format.js";
import { div, element, link, span, table, tiles } from "./parts.js";

/** @typedef {{id: string, kind: string, state: string, members: number, lag: number}} Group */
/** @typedef {{topic: string, partition: number, offset: number, end: number, lag: number}} GroupOffset */
/** @typedef {{id: string, client: string, host: string, topics: Assignment[]}} Member */

/**
 * A member's partitions of one topic. `count` says how many there are, and `first` lists the first few.
 * @typedef {{topic: string, count: number, first: number[]}} Assignment
 */

/** @type {import("./parts.js").Column<Group>[]} */
const GROUP_COLUMNS = [
  // A group's id may be empty, and its link still needs a text.
  { title: "Group", cell: (group) => link(group.id || '""', "groups", group.id) },
  { title: "Kind", cell: (group) => group.kind },
  { title: "State", cell: (group) => stateBadge(group.state) },
  { title: "Members", cell: (group) => formatCount(group.members), className: "number" },
  { title: "Lag", cell: (group) => formatCount(group.lag), className: "number" },
];

/** @type {import("./parts.js").Column<Member>[]} */
const MEMBER_COLUMNS = [
  { title: "Member", cell: (member) => member.id, className: "mono" },
  { title: "Client", cell: (member) => member.client },
  { title: "Host", cell: (member) => member.host },
  { title: "Partitions", cell: (member) => member.topics.map(assignmentLine) },
];

/** @type {import("./parts.js").Column<GroupOffset>[]} */
const OFFSET_COLUMNS = [
  { title: "Topic", cell: (row) => link(row.topic, "topics", row.topic) },
  { title: "Partition", cell: (row) => String(row.partition), className: "number" },
  { title: "Done up to", cell: (row) => formatCount(row.offset), className: "number" },
  { title: "Next offset", cell: (row) => formatCount(row.end), className: "number" },
  { title: "Lag", cell: (row) => formatCount(row.lag), className: "number" },
];

/**
 * Every other state is a step of a rebalance, and gets the class "warm".
 * @type {Record<string, string>}
 */
const BADGE_CLASS_BY_STATE = { Stable: "good", Empty: "", Dead: "" };

/** @type {(signal: AbortSignal) => Node[]} */
export function groupListPage(signal) {
  return [
    element("h1", {}, "Groups"),
    table(signal, { view: "groups", noun: "groups", hasSearch: true, columns: GROUP_COLUMNS }),
  ];
}

/** @type {(signal: AbortSignal, id: string) => Node[]} */
export function groupPage(signal, id) {
  const summary = div("tiles");
  const lagChart = chart("Lag", ["all partitions"], formatCompact);
  /** @type {import("./chart.js").Sample[]} */
  const lagSamples = [];

  /**
   * Updates the tiles and the chart. Each page of offsets also describes the group as a whole.
   * @type {(page: {group: Group}) => void}
   */
  function showSummary({ group }) {
    const figures = {
      State: group.state,
      Kind: group.kind,
      Members: formatCount(group.members),
      Lag: formatCount(group.lag),
    };
    summary.replaceChildren(...tiles(figures));
    addSample(lagSamples, { ms: performance.now(), values: [group.lag] });
    lagChart.draw(lagSamples);
  }

  const parameters = { group: id };
  return [
    element("h1", {}, id),
    summary,
    div("charts", lagChart.figure),
    element("h2", {}, "Members"),
    table(signal, { view: "members", parameters, noun: "members", columns: MEMBER_COLUMNS }),
    element("h2", {}, "Offsets"),
    table(signal, { view: "group", parameters, noun: "offsets", columns: OFFSET_COLUMNS, onPage: showSummary }),
  ];
}

/** @type {(state: string) => Node} */
function stateBadge(state) {
  return span(`badge ${BADGE_CLASS_BY_STATE[state] ?? "warm"}`, state);
}

/** @type {(assignment: Assignment) => Node} */
function assignmentLine({ topic, count, first }) {
  const unlisted = count - first.length;
  const more = unlisted > 0 ? ` and ${formatCount(unlisted)} more` : "";
  return div("", link(topic, "topics", topic), span("faint", ` ${first.join(", ")}${more}`));
}
