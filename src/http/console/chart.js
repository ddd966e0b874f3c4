// This module draws a line chart of the last minutes.

import { element, span } from "./parts.js";

/**
 * The value of each series at one time.
 * @typedef {{ms: number, values: number[]}} Sample
 */

/**
 * Maps times and values to positions in a chart. The time axis ends at `right` and is `windowMs` long, and the value
 * axis ends at `maxValue`.
 * @typedef {{x: (ms: number) => number, y: (value: number) => number, right: number, windowMs: number,
 *   maxValue: number}} Scale
 */

/** A chart shows the shortest of these time windows that holds all its samples. */
const WINDOWS_MS = [30000, 60000, 120000, 300000];
const LONGEST_WINDOW_MS = Math.max(...WINDOWS_MS);

// These are positions in pixels. The margins around the plot hold the labels.
const HEIGHT = 170;
const PLOT_LEFT = 68;
const PLOT_TOP = 14;
const PLOT_BOTTOM = 148;
/** A chart has no width of its own until it is on the page. */
const DEFAULT_WIDTH = 560;

/** The value axis reaches at least this far, so that its middle line is at a whole number. */
const MIN_AXIS_VALUE = 2;

/**
 * Adds a sample, and drops the samples that are too old for any chart to show.
 * @type {<T extends {ms: number}>(samples: T[], sample: T) => void}
 */
export function addSample(samples, sample) {
  samples.push(sample);
  const firstKept = samples.findIndex(({ ms }) => ms >= sample.ms - LONGEST_WINDOW_MS);
  samples.splice(0, firstKept);
}

/**
 * Creates an empty chart. Each call of `draw` replaces what the chart shows.
 * @param {string} title
 * @param {string[]} seriesNames
 * @param {(value: number) => string} format
 * @returns {{figure: HTMLElement, draw: (samples: Sample[]) => void}}
 */
export function chart(title, seriesNames, format) {
  const caption = element("figcaption");
  const plot = svgElement("svg", { role: "img", "aria-label": title });

  /** @type {(samples: Sample[]) => void} */
  function draw(samples) {
    const scale = fitScale(samples, plot.clientWidth || DEFAULT_WIDTH);
    const latest = samples.at(-1);

    const legend = seriesNames.map((name, series) => {
      const value = latest ? format(latest.values[series]) : "…";
      return span(`series${series}`, `${name} ${value}`);
    });
    caption.replaceChildren(element("b", {}, title), ...legend);

    const lines = latest ? seriesNames.flatMap((_, series) => seriesShapes(samples, series, scale)) : [];
    plot.replaceChildren(...valueGrid(scale, format), ...lines, ...timeLabels(scale));
  }

  draw([]);
  return { figure: element("figure", { class: "card" }, caption, plot), draw };
}

/**
 * Returns a scale that shows all the samples, with the latest at the right edge.
 * @type {(samples: Sample[], right: number) => Scale}
 */
function fitScale(samples, right) {
  const oldestMs = samples.at(0)?.ms ?? 0;
  const latestMs = samples.at(-1)?.ms ?? 0;
  const windowMs = WINDOWS_MS.find((ms) => ms >= latestMs - oldestMs) ?? LONGEST_WINDOW_MS;
  const maxValue = roundUp(Math.max(MIN_AXIS_VALUE, ...samples.flatMap(({ values }) => values)));
  return {
    x: (ms) => right - ((latestMs - ms) / windowMs) * (right - PLOT_LEFT),
    y: (value) => PLOT_BOTTOM - (value / maxValue) * (PLOT_BOTTOM - PLOT_TOP),
    right,
    windowMs,
    maxValue,
  };
}

/**
 * Rounds up to 1, 2, 4, 6 or 8 times a power of ten.
 * @type {(value: number) => number}
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  const multiple = [1, 2, 4, 6, 8].find((candidate) => candidate * power >= value) ?? 10;
  return multiple * power;
}

/**
 * Returns a line and a label for the bottom, the middle and the top of the value axis.
 * @type {(scale: Scale, format: (value: number) => string) => SVGElement[]}
 */
function valueGrid({ y, right, maxValue }, format) {
  return [0, maxValue / 2, maxValue].flatMap((value) => [
    svgElement("line", { x1: PLOT_LEFT, x2: right, y1: y(value), y2: y(value) }),
    svgElement("text", { x: PLOT_LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
}

/**
 * Returns the shaded area and the line of one series. There must be at least one sample.
 * @type {(samples: Sample[], series: number, scale: Scale) => SVGElement[]}
 */
function seriesShapes(samples, series, { x, y, right }) {
  const line = samples.map(({ ms, values }) => `${x(ms)},${y(values[series])}`).join(" ");
  const area = `${x(samples[0].ms)},${PLOT_BOTTOM} ${line} ${right},${PLOT_BOTTOM}`;
  return [
    svgElement("polygon", { class: `series${series}`, points: area }),
    svgElement("polyline", { class: `series${series}`, points: line }),
  ];
}

/**
 * Returns the labels for both ends of the time axis.
 * @type {(scale: Scale) => SVGElement[]}
 */
function timeLabels({ right, windowMs }) {
  const seconds = windowMs / 1000;
  const start = seconds < 120 ? `${seconds} s ago` : `${seconds / 60} min ago`;
  const y = HEIGHT - 5;
  return [
    svgElement("text", { x: PLOT_LEFT, y }, start),
    svgElement("text", { x: right, y, "text-anchor": "end" }, "now"),
  ];
}

/** @type {(tag: string, attributes: Record<string, string | number>, text?: string) => SVGElement} */
function svgElement(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, String(value));
  }
  node.textContent = text;
  return node;
}
