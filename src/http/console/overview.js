// This module builds the overview, which shows the figures and charts of the whole broker.

import { addSample, chart } from "./chart.js";
import { formatBytes, formatCompact, formatCount, formatDuration } from "./format.js";
import { div, element, fetchView, poll, tiles } from "./parts.js";
import { replicaSetPanel } from "./replicas.js";

/**
 * @typedef {"node" | "seconds" | "topics" | "partitions" | "groups" | "connections" | "stored" | "disk" | "free"
 *   | "produced" | "fetched" | "requests" | "syncs" | "syncSeconds" | "ms"} NumberField
 * @typedef {"version" | "cluster" | "durability"} TextField
 * @typedef {{state: string, why: string | null, lag: number | null, notCopied: string[], caveats: string[]}} Mirror
 * @typedef {{state: string, ageSeconds: number | null, warning: string | null, why: string | null}} Backup
 */

/**
 * One reply of the overview view. `seconds` is the broker's uptime, and the page adds the same time as `ms`.
 * @typedef {Record<NumberField, number> & Record<TextField, string> & {mirror: Mirror | null}
 *   & {replicaSet: import("./replicas.js").ReplicaSet | null, backup: Backup | null}} Reading
 */

const POLL_MS = 1000;

/**
 * The readings outlast the page, so that the charts are still there when the reader comes back.
 * @type {Reading[]}
 */
const readings = [];

/** @type {(signal: AbortSignal) => Node[]} */
export function overviewPage(signal) {
  const description = element("p", { class: "faint" });
  const mirrorProblem = element("p", { class: "problem" });
  const mirrorReport = element("div");
  const backupWarning = element("p", { class: "problem warning" });
  const summary = div("tiles");
  const replicaSet = replicaSetPanel();

  const lag = chart("Lag of the mirror", ["offsets"], formatCompact);
  lag.figure.hidden = true;
  const throughput = chart("Throughput", ["produced", "fetched"], (value) => `${formatBytes(value)}/s`);
  const disk = chart("Disk", ["stored"], formatBytes);
  const requests = chart("Requests", ["answered"], (value) => `${formatCompact(value)}/s`);
  const syncs = chart("Time for a sync", ["mean"], (value) => `${formatCompact(value)} ms`);

  async function refresh() {
    const reply = await fetchView("overview", {}, signal);
    /** @type {Reading} */
    const reading = { ...reply, ms: reply.seconds * 1000 };
    addReading(reading);

    const { mirror } = reading;
    description.textContent = describeBroker(reading);
    mirrorProblem.textContent = mirror?.why ? `The mirror is ${mirror.state}: ${mirror.why}` : "";
    mirrorReport.replaceChildren(...(mirror ? describeMirrorReport(mirror) : []));
    backupWarning.textContent = describeBackupWarning(reading.backup);
    summary.replaceChildren(...summaryTiles(reading));
    replicaSet.show(reading.replicaSet);

    lag.figure.hidden = !mirror || mirror.lag === null;
    lag.draw(lagSamples());
    throughput.draw(intervalSamples(bytesPerSecond));
    disk.draw(readings.map(({ ms, stored }) => ({ ms, values: [stored] })));
    requests.draw(intervalSamples(requestsPerSecond));
    syncs.draw(intervalSamples(meanSyncMs));
  }

  const charts = div("charts", lag.figure, throughput.figure, disk.figure, requests.figure, syncs.figure);
  const errorMessage = poll(signal, refresh, POLL_MS);
  const messages = [errorMessage, mirrorProblem, backupWarning];
  return [element("h1", {}, "Overview"), description, ...messages, summary, replicaSet.panel, charts, mirrorReport];
}

/** @type {(reading: Reading) => void} */
function addReading(reading) {
  // After a restart the broker counts from zero, so the earlier readings cannot be compared with the new ones.
  const hasRestarted = reading.ms <= (readings.at(-1)?.ms ?? 0);
  if (hasRestarted) readings.length = 0;
  addSample(readings, reading);
}

/** @type {(reading: Reading) => string} */
function describeBroker({ version, node, cluster, durability, seconds }) {
  const facts = [
    `kbroker ${version}`,
    `node ${node} of ${cluster}`,
    `durability ${durability}`,
    `up ${formatDuration(seconds)}`,
  ];
  return facts.join(" · ");
}

/** @type {(reading: Reading) => HTMLElement[]} */
function summaryTiles(reading) {
  const { mirror } = reading;
  const mirrorTiles = mirror ? tiles({ [`Mirror, ${mirror.state}`]: describeLag(mirror) }) : [];
  const brokerTiles = tiles({
    Topics: formatCount(reading.topics),
    Partitions: formatCount(reading.partitions),
    Groups: reading.groups === null ? "unknown" : formatCount(reading.groups),
    Connections: formatCount(reading.connections),
    Stored: formatBytes(reading.stored),
    [`Free of ${formatBytes(reading.disk)}`]: formatBytes(reading.free),
  });
  const backupTiles = reading.backup ? tiles({ Backup: describeBackupAge(reading.backup) }) : [];
  return [...mirrorTiles, ...brokerTiles, ...backupTiles];
}

/** @type {(mirror: Mirror) => string} */
function describeLag({ lag, notCopied }) {
  if (lag === null) return "lag unknown";
  if (lag === 0 && notCopied.length > 0) return "incomplete";
  return `lag ${formatCompact(lag)}`;
}

/**
 * Returns the lag since it was last unknown, so that the chart draws no line through a time without a value.
 * @type {() => {ms: number, values: number[]}[]}
 */
function lagSamples() {
  const samples = [];
  for (const { ms, mirror } of readings) {
    if (mirror && mirror.lag !== null) samples.push({ ms, values: [mirror.lag] });
    else samples.length = 0;
  }
  return samples;
}

/** @type {(mirror: Mirror) => HTMLElement[]} */
function describeMirrorReport({ notCopied, caveats }) {
  return [
    ...titledList("Not copied yet", notCopied),
    ...titledList("Will not carry over, or cannot be known", caveats),
  ];
}

/** @type {(title: string, lines: string[]) => HTMLElement[]} */
function titledList(title, lines) {
  if (lines.length === 0) return [];
  return [element("h2", {}, title), element("ul", {}, ...lines.map((line) => element("li", {}, line)))];
}

/** @type {(backup: Backup) => string} */
function describeBackupAge({ state, ageSeconds }) {
  if (state === "standby") return "by the leader";
  if (state === "read_only") return "off";
  return ageSeconds === null ? "unknown" : `${formatDuration(ageSeconds)} old`;
}

/** @type {(backup: Backup | null) => string} */
function describeBackupWarning(backup) {
  if (!backup?.warning) return "";
  return backup.why ? `The backup has failed: ${backup.why}` : `Warning: ${backup.warning}`;
}

/**
 * Computes a chart's values from the counters at the start and the end of an interval.
 * @typedef {(before: Reading, after: Reading) => number[]} IntervalValues
 */

/**
 * Returns a sample for each interval between two readings.
 * @type {(valuesOf: IntervalValues) => import("./chart.js").Sample[]}
 */
function intervalSamples(valuesOf) {
  const samples = [];
  for (let index = 1; index < readings.length; index++) {
    const before = readings[index - 1];
    const after = readings[index];
    samples.push({ ms: after.ms, values: valuesOf(before, after) });
  }
  return samples;
}

/** @type {IntervalValues} */
function bytesPerSecond(before, after) {
  const seconds = after.seconds - before.seconds;
  return [(after.produced - before.produced) / seconds, (after.fetched - before.fetched) / seconds];
}

/** @type {IntervalValues} */
function requestsPerSecond(before, after) {
  return [(after.requests - before.requests) / (after.seconds - before.seconds)];
}

/** @type {IntervalValues} */
function meanSyncMs(before, after) {
  const totalMs = 1000 * (after.syncSeconds - before.syncSeconds);
  // An interval without a sync shows as 0 ms.
  const syncs = Math.max(after.syncs - before.syncs, 1);
  return [totalMs / syncs];
}
