// The broker as a whole.

import { chart, remember } from "./chart.js";
import { bytes, count, duration, rough } from "./format.js";
import { ask, box, element, keepDoing, tiles } from "./parts.js";

/**
 * @typedef {"node" | "seconds" | "topics" | "partitions" | "groups" | "connections" | "stored" | "disk" | "free"
 *   | "produced" | "fetched" | "requests" | "syncs" | "syncSeconds" | "ms"} Figure
 * @typedef {{mirror: {state: string, why: string | null, lag: number} | null}} Role
 * @typedef {Record<Figure, number> & Record<"version" | "cluster" | "durability", string> & Role} Reading
 */

/**
 * They outlast the page, so that the charts are still there on coming back.
 * @type {Reading[]}
 */
const readings = [];

/** @type {(signal: AbortSignal) => Node[]} */
export function overview(signal) {
  const [about, figures] = [element("p", { class: "faint" }), box("tiles")];
  const throughput = chart("Throughput", ["produced", "fetched"], (value) => `${bytes(value)}/s`);
  const disk = chart("Disk", ["stored"], bytes);
  const requests = chart("Requests", ["answered"], (value) => `${rough(value)}/s`);
  const [lag, trouble] = [chart("Lag of the mirror", ["offsets"], rough), element("p", { class: "problem" })];
  lag.figure.hidden = true;
  const syncs = chart("Time for a sync", ["mean"], (value) => `${rough(value)} ms`);

  /** @type {(values: (rise: (figure: Figure) => number) => number[]) => import("./chart.js").Sample[]} */
  const changes = (values) =>
    readings.slice(1).map((it, at) => ({ ms: it.ms, values: values((figure) => it[figure] - readings[at][figure]) }));

  async function load() {
    const found = await ask("overview", {}, signal);
    /** @type {Reading} */
    const now = { ...found, ms: found.seconds * 1000 };
    // After a restart the broker counts from zero.
    if (now.ms <= (readings.at(-1)?.ms ?? 0)) readings.length = 0;
    remember(readings, now);
    const facts = [`kbroker ${now.version}`, `node ${now.node} of ${now.cluster}`, `durability ${now.durability}`];
    about.textContent = [...facts, `up ${duration(now.seconds)}`].join(" · ");
    figures.replaceChildren(
      ...tiles({
        Topics: count(now.topics),
        Partitions: count(now.partitions),
        Groups: count(now.groups),
        Connections: count(now.connections),
        Stored: bytes(now.stored),
        [`Free of ${bytes(now.disk)}`]: bytes(now.free),
      }),
    );
    lag.figure.hidden = !now.mirror;
    trouble.textContent = now.mirror?.why ? `The mirror is ${now.mirror.state}: ${now.mirror.why}` : "";
    if (now.mirror) figures.prepend(...tiles({ [`Mirror, ${now.mirror.state}`]: `lag ${rough(now.mirror.lag)}` }));
    lag.draw(readings.map(({ ms, mirror }) => ({ ms, values: [mirror?.lag ?? 0] })));
    throughput.draw(changes((rise) => [rise("produced") / rise("seconds"), rise("fetched") / rise("seconds")]));
    disk.draw(readings.map(({ ms, stored }) => ({ ms, values: [stored] })));
    requests.draw(changes((rise) => [rise("requests") / rise("seconds")]));
    syncs.draw(changes((rise) => [(1000 * rise("syncSeconds")) / Math.max(rise("syncs"), 1)]));
  }

  const charts = box("charts", ...[lag, throughput, disk, requests, syncs].map(({ figure }) => figure));
  return [element("h1", {}, "Overview"), about, keepDoing(signal, load, 1000), trouble, figures, charts];
}
