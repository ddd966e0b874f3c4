// The list of topics, and the page of one.

import { bytes, count, duration } from "./format.js";
import { ask, box, element, keepDoing, link, span, table, tiles } from "./parts.js";
import { records } from "./records.js";

/**
 * @typedef {{name: string, partitions: number, offsets: number, size: number, isInternal: boolean,
 *   isCompacted: boolean, retentionMs: number | null}} Topic
 * @typedef {Record<"partition" | "start" | "stable" | "end" | "size", number>} Partition
 * @typedef {{name: string, value: string | null, isOwn: boolean, help: string}} Setting
 */

/** @type {(topic: Topic) => string} */
function kept({ isCompacted, retentionMs }) {
  const time = retentionMs === null ? [] : [duration(retentionMs / 1000)];
  return [...(isCompacted ? ["compacted"] : []), ...time].join(", ") || "no time limit";
}

/** @type {(signal: AbortSignal) => Node[]} */
export function topics(signal) {
  /** @type {[string, (row: Topic) => Node | string | Node[], string?][]} */
  const columns = [
    ["Name", (it) => [link(it.name, "topics", it.name), ...(it.isInternal ? [span("badge", "internal")] : [])]],
    ["Kept", kept],
    ["Partitions", (it) => count(it.partitions), "number"],
    ["Offsets", (it) => count(it.offsets), "number"],
    ["Size", (it) => bytes(it.size), "number"],
  ];
  return [element("h1", {}, "Topics"), table(signal, { view: "topics", things: "topics", hasSearch: true, columns })];
}

/** @type {(signal: AbortSignal, topic: string) => Node} */
function partitions(signal, topic) {
  /** @type {[string, (row: Partition) => string, string][]} */
  const columns = [
    ["Partition", (it) => String(it.partition), "number"],
    ["First offset", (it) => count(it.start), "number"],
    ["Stable up to", (it) => count(it.stable), "number"],
    ["Next offset", (it) => count(it.end), "number"],
    ["Size", (it) => bytes(it.size), "number"],
  ];
  return table(signal, { view: "partitions", parameters: { topic }, things: "partitions", columns });
}

/** @type {(signal: AbortSignal, topic: string) => Node} */
function settings(signal, topic) {
  /** @type {[string, (row: Setting) => string | Node[], string?][]} */
  const columns = [
    ["Setting", (it) => [span("mono", it.name), ...(it.isOwn ? [span("badge good", "set")] : [])]],
    ["Value", (it) => it.value ?? "", "mono"],
    ["Meaning", (it) => it.help, "faint"],
  ];
  return table(signal, { view: "settings", parameters: { topic }, things: "settings", hasSearch: true, columns });
}

/** @type {(signal: AbortSignal, name: string, tab?: string) => Node[]} */
export function topic(signal, name, tab = "records") {
  const figures = box("tiles");
  const problem = keepDoing(signal, async () => {
    /** @type {Topic} */
    const it = (await ask("partitions", { topic: name }, signal)).topic;
    const all = { Partitions: count(it.partitions), Offsets: count(it.offsets), Size: bytes(it.size), Kept: kept(it) };
    figures.replaceChildren(...tiles(all));
  });
  const tabs = ["Records", "Partitions", "Settings"].map((title) => {
    const anchor = link(title, "topics", name, title.toLowerCase());
    if (title.toLowerCase() === tab) anchor.setAttribute("aria-current", "page");
    return anchor;
  });
  const content = tab === "partitions" ? partitions : tab === "settings" ? settings : records;
  return [element("h1", {}, name), problem, figures, element("nav", {}, ...tabs), content(signal, name)];
}
