// This module builds the list of topics, and the page of one topic.

import { formatBytes, formatCount, formatDuration } from "./format.js";
import { div, element, fetchView, link, poll, span, table, tiles } from "./parts.js";
import { recordBrowser } from "./records.js";

/**
 * @typedef {{name: string, partitions: number, offsets: number, size: number, remoteSize: number,
 *   isInternal: boolean, isCompacted: boolean, retentionMs: number | null}} Topic
 * @typedef {Record<"partition" | "start" | "stable" | "end" | "size" | "remoteSize", number>} Partition
 */

/**
 * `isOwn` says that the value is set on the topic, rather than inherited from the broker.
 * @typedef {{name: string, value: string | null, isOwn: boolean, help: string}} Setting
 */

/** @type {import("./parts.js").Column<Topic>[]} */
const TOPIC_COLUMNS = [
  { title: "Name", cell: topicNameCell },
  { title: "Kept", cell: describeRetention },
  { title: "Partitions", cell: (topic) => formatCount(topic.partitions), className: "number" },
  { title: "Offsets", cell: (topic) => formatCount(topic.offsets), className: "number" },
  { title: "Size", cell: describeSize, className: "number" },
];

/** @type {import("./parts.js").Column<Partition>[]} */
const PARTITION_COLUMNS = [
  { title: "Partition", cell: (row) => String(row.partition), className: "number" },
  { title: "First offset", cell: (row) => formatCount(row.start), className: "number" },
  { title: "Stable up to", cell: (row) => formatCount(row.stable), className: "number" },
  { title: "Next offset", cell: (row) => formatCount(row.end), className: "number" },
  { title: "Size", cell: describeSize, className: "number" },
];

/** @type {import("./parts.js").Column<Setting>[]} */
const SETTING_COLUMNS = [
  { title: "Setting", cell: settingNameCell },
  { title: "Value", cell: (setting) => setting.value ?? "", className: "mono" },
  { title: "Meaning", cell: (setting) => setting.help, className: "faint" },
];

/** In the address, a tab is named by its title in lower case. */
const TAB_TITLES = ["Records", "Partitions", "Settings"];

/** @type {(signal: AbortSignal) => Node[]} */
export function topicListPage(signal) {
  return [
    element("h1", {}, "Topics"),
    table(signal, { view: "topics", noun: "topics", hasSearch: true, columns: TOPIC_COLUMNS }),
  ];
}

/** @type {(signal: AbortSignal, name: string, tab?: string) => Node[]} */
export function topicPage(signal, name, tab = "records") {
  const summary = div("tiles");

  async function refreshSummary() {
    // Each page of partitions also describes the topic as a whole.
    /** @type {{topic: Topic}} */
    const { topic } = await fetchView("partitions", { topic: name }, signal);
    const isTiered = topic.remoteSize > 0;
    const figures = {
      Partitions: formatCount(topic.partitions),
      Offsets: formatCount(topic.offsets),
      [isTiered ? "Local size" : "Size"]: formatBytes(topic.size),
      ...(isTiered ? { "Remote size": formatBytes(topic.remoteSize) } : {}),
      Kept: describeRetention(topic),
    };
    summary.replaceChildren(...tiles(figures));
  }

  const errorMessage = poll(signal, refreshSummary);
  return [element("h1", {}, name), errorMessage, summary, tabLinks(name, tab), tabContent(signal, name, tab)];
}

/** @type {(topic: string, currentTab: string) => Node} */
function tabLinks(topic, currentTab) {
  const nav = element("nav");
  for (const title of TAB_TITLES) {
    const tab = title.toLowerCase();
    const anchor = link(title, "topics", topic, tab);
    if (tab === currentTab) anchor.setAttribute("aria-current", "page");
    nav.append(anchor);
  }
  return nav;
}

/** @type {(signal: AbortSignal, topic: string, tab: string) => Node} */
function tabContent(signal, topic, tab) {
  const parameters = { topic };
  switch (tab) {
    case "partitions":
      return table(signal, { view: "partitions", parameters, noun: "partitions", columns: PARTITION_COLUMNS });
    case "settings":
      return table(signal, {
        view: "settings",
        parameters,
        noun: "settings",
        hasSearch: true,
        columns: SETTING_COLUMNS,
      });
    default:
      return recordBrowser(signal, topic);
  }
}

/** @type {(topic: Topic) => Node[]} */
function topicNameCell({ name, isInternal }) {
  const nodes = [link(name, "topics", name)];
  if (isInternal) nodes.push(span("badge", "internal"));
  return nodes;
}

/** @type {(setting: Setting) => Node[]} */
function settingNameCell({ name, isOwn }) {
  const nodes = [span("mono", name)];
  if (isOwn) nodes.push(span("badge good", "set"));
  return nodes;
}

/** @type {(log: Topic | Partition) => string} */
function describeSize({ size, remoteSize }) {
  return remoteSize > 0 ? `${formatBytes(size)} local, ${formatBytes(remoteSize)} remote` : formatBytes(size);
}

/** @type {(topic: Topic) => string} */
function describeRetention({ isCompacted, retentionMs }) {
  const policies = [];
  if (isCompacted) policies.push("compacted");
  if (retentionMs !== null) policies.push(formatDuration(retentionMs / 1000));
  return policies.length > 0 ? policies.join(", ") : "no time limit";
}
