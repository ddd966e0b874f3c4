// A line chart of the last minutes.

import { element, span } from "./parts.js";

/** @typedef {{ms: number, values: number[]}} Sample */

const SPANS_MS = [30000, 60000, 120000, 300000];
const [HEIGHT, LEFT, TOP, BOTTOM] = [170, 68, 14, 148];

/** @type {(tag: string, attributes: Record<string, string | number>, text?: string) => SVGElement} */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.textContent = text;
  return made;
}

/**
 * The least round number that is no less.
 * @type {(value: number) => number}
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10) * power;
}

/**
 * Adds a sample, and drops those that no chart shows any more.
 * @type {<T extends {ms: number}>(samples: T[], sample: T) => void}
 */
export function remember(samples, sample) {
  samples.push(sample);
  samples.splice(0, samples.findIndex(({ ms }) => ms >= sample.ms - Math.max(...SPANS_MS)));
}

/**
 * @param {string} title
 * @param {string[]} names Of its lines.
 * @param {(value: number) => string} format
 * @returns {{figure: HTMLElement, draw: (samples: Sample[]) => void}}
 */
export function chart(title, names, format) {
  const [caption, plot] = [element("figcaption"), shape("svg", { role: "img", "aria-label": title })];

  /** @type {(samples: Sample[]) => void} */
  function draw(samples) {
    const [last, right] = [samples.at(-1), plot.clientWidth || 560];
    const legend = names.map((name, line) => span(`series${line}`, `${name} ${last ? format(last.values[line]) : "…"}`));
    caption.replaceChildren(element("b", {}, title), ...legend);
    const [now, age] = last ? [last.ms, last.ms - samples[0].ms] : [0, 0];
    const spanMs = SPANS_MS.find((ms) => ms >= age) ?? Math.max(...SPANS_MS);
    const top = ceiling(Math.max(2, ...samples.flatMap(({ values }) => values)));
    /** @type {(ms: number) => number} */
    const x = (ms) => right - ((now - ms) / spanMs) * (right - LEFT);
    /** @type {(value: number) => number} */
    const y = (value) => BOTTOM - (value / top) * (BOTTOM - TOP);
    const grid = [0, top / 2, top].flatMap((value) => [
      shape("line", { x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    const lines = (last ? names : []).flatMap((_, line) => {
      const points = samples.map(({ ms, values }) => `${x(ms)},${y(values[line])}`).join(" ");
      const area = `${x(samples[0].ms)},${BOTTOM} ${points} ${right},${BOTTOM}`;
      return [shape("polygon", { class: `series${line}`, points: area }), shape("polyline", { class: `series${line}`, points })];
    });
    const ago = spanMs < 120000 ? `${spanMs / 1000} s ago` : `${spanMs / 60000} min ago`;
    const [from, to] = [{ x: LEFT, y: HEIGHT - 5 }, { x: right, y: HEIGHT - 5, "text-anchor": "end" }];
    plot.replaceChildren(...grid, ...lines, shape("text", from, ago), shape("text", to, "now"));
  }

  draw([]);
  return { figure: element("figure", { class: "card" }, caption, plot), draw };
}
