// The list of groups, and the page of one.

import { chart, remember } from "./chart.js";
import { count, rough } from "./format.js";
import { box, element, link, span, table, tiles } from "./parts.js";

/**
 * @typedef {{id: string, kind: string, state: string, members: number, lag: number}} Group
 * @typedef {{topic: string, partition: number, offset: number, end: number, lag: number}} Position
 * @typedef {{topic: string, count: number, first: number[]}} Share
 * @typedef {{id: string, client: string, host: string, topics: Share[]}} Member
 */

/** @type {(state: string) => Node} */
const badge = (state) => span(`badge ${{ Stable: "good", Empty: "", Dead: "" }[state] ?? "warm"}`, state);

/** @type {(signal: AbortSignal) => Node[]} */
export function groups(signal) {
  /** @type {[string, (row: Group) => Node | string, string?][]} */
  const columns = [
    ["Group", (it) => link(it.id || '""', "groups", it.id)],
    ["Kind", (it) => it.kind],
    ["State", (it) => badge(it.state)],
    ["Members", (it) => count(it.members), "number"],
    ["Lag", (it) => count(it.lag), "number"],
  ];
  return [element("h1", {}, "Groups"), table(signal, { view: "groups", things: "groups", hasSearch: true, columns })];
}

/** @type {(share: Share) => Node} */
function assigned({ topic, count: all, first }) {
  const rest = all > first.length ? ` and ${count(all - first.length)} more` : "";
  return box("", link(topic, "topics", topic), span("faint", ` ${first.join(", ")}${rest}`));
}

/** @type {(signal: AbortSignal, id: string) => Node[]} */
export function group(signal, id) {
  /** @type {import("./chart.js").Sample[]} */
  const samples = [];
  const [figures, lag, parameters] = [box("tiles"), chart("Lag", ["all partitions"], rough), { group: id }];
  /** @type {(page: {group: Group}) => void} */
  const onPage = ({ group: it }) => {
    figures.replaceChildren(...tiles({ State: it.state, Kind: it.kind, Members: count(it.members), Lag: count(it.lag) }));
    remember(samples, { ms: performance.now(), values: [it.lag] });
    lag.draw(samples);
  };
  /** @type {[string, (row: Member) => string | Node[], string?][]} */
  const members = [
    ["Member", (it) => it.id, "mono"],
    ["Client", (it) => it.client],
    ["Host", (it) => it.host],
    ["Partitions", (it) => it.topics.map(assigned)],
  ];
  /** @type {[string, (row: Position) => Node | string, string?][]} */
  const positions = [
    ["Topic", (it) => link(it.topic, "topics", it.topic)],
    ["Partition", (it) => String(it.partition), "number"],
    ["Done up to", (it) => count(it.offset), "number"],
    ["Next offset", (it) => count(it.end), "number"],
    ["Lag", (it) => count(it.lag), "number"],
  ];
  return [
    element("h1", {}, id),
    figures,
    box("charts", lag.figure),
    element("h2", {}, "Members"),
    table(signal, { view: "members", parameters, things: "members", columns: members }),
    element("h2", {}, "Offsets"),
    table(signal, { view: "group", parameters, things: "offsets", columns: positions, onPage }),
  ];
}
