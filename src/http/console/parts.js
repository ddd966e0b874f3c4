// What pages are made of. Text only ever becomes a text node, so nothing from the broker is taken for markup.

import { count } from "./format.js";

/** @typedef {Node | string} Child */
/** @typedef {Record<string, string>} Texts */
/**
 * @template Row
 * @typedef {{rows: Row[], total: number, page: number, pages: number}} Page
 */

const REFRESH_MS = 2000;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Texts} attributes
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

/** @type {(classes: string, ...children: Child[]) => HTMLElement} */
export const span = (classes, ...children) => element("span", { class: classes }, ...children);

/** @type {(classes: string, ...children: Child[]) => HTMLElement} */
export const box = (classes, ...children) => element("div", { class: classes }, ...children);

/** @type {(text: string, ...path: string[]) => HTMLElement} */
export const link = (text, ...path) => element("a", { href: `#/${path.map(encodeURIComponent).join("/")}` }, text);

/** @type {(text: string, click: () => void) => HTMLButtonElement} */
export const button = (text, click) => Object.assign(element("button", { type: "button" }, text), { onclick: click });

/** @type {(figures: Texts) => HTMLElement[]} */
export const tiles = (figures) =>
  Object.entries(figures).map(([name, figure]) => box("card", span("faint", name), element("b", {}, figure)));

/**
 * @param {string} view
 * @param {Texts} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(view, parameters = {}, signal) {
  // Without the user and password that the page's own address may have, which fetch refuses.
  const address = new URL(`api/${view}?${new URLSearchParams(parameters)}`, location.origin + location.pathname);
  const response = await fetch(address, { signal });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Does the work now, and again while the page is shown. Gives the element that tells of its failures.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {number} pauseMs
 * @returns {HTMLElement}
 */
export function keepDoing(signal, work, pauseMs = REFRESH_MS) {
  const problem = element("p", { class: "problem", role: "alert" });
  /** @type {(isFirst?: boolean) => Promise<void>} */
  const turn = async (isFirst) => {
    if (signal.aborted) return;
    if (isFirst || !document.hidden) await report(problem, work);
    setTimeout(turn, pauseMs);
  };
  turn(true);
  return problem;
}

/** @type {(problem: HTMLElement, work: () => Promise<void>) => Promise<void>} */
export async function report(problem, work) {
  try {
    await work();
    problem.textContent = "";
  } catch (error) {
    if (!(error instanceof Error) || error.name === "AbortError") return;
    problem.textContent = error instanceof TypeError ? "The broker does not answer." : error.message;
  }
}

/**
 * A table that shows one page of a view, and follows it.
 * @template Row
 * @param {AbortSignal} signal
 * @param {object} listing
 * @param {string} listing.view
 * @param {Texts} [listing.parameters]
 * @param {string} listing.things What its rows are.
 * @param {boolean} [listing.hasSearch]
 * @param {[string, (row: Row) => Child | Child[], string?][]} listing.columns Title, cell and class.
 * @param {(page: any) => void} [listing.onPage]
 * @returns {HTMLElement}
 */
export function table(signal, { view, parameters, things, hasSearch, columns, onPage }) {
  let [page, shown, latest] = [0, "", 0];
  const [body, status] = [element("tbody"), span("faint")];
  const search = element("input", { type: "search", placeholder: `Search ${things}`, "aria-label": `Search ${things}` });
  /** @type {(to: number) => void} */
  const go = (to) => {
    page = to;
    report(problem, load);
  };
  const [back, on] = [button("Previous", () => go(Math.max(page - 1, 0))), button("Next", () => go(page + 1))];
  search.oninput = () => go(0);
  back.hidden = on.hidden = true;

  async function load() {
    const own = ++latest;
    /** @type {Page<Row>} */
    const found = await ask(view, { ...parameters, search: search.value, page: String(page) }, signal);
    if (own !== latest) return;
    onPage?.(found);
    page = found.page;
    [back.disabled, on.disabled] = [page === 0, page + 1 === found.pages];
    back.hidden = on.hidden = found.pages === 1;
    status.textContent = found.pages > 1 ? `${count(found.total)} ${things}, page ${page + 1} of ${found.pages}` : "";
    // Rows that have not changed stay, and with them what the reader has selected.
    if (shown === (shown = JSON.stringify(found.rows))) return;
    /** @type {(row: Row) => HTMLElement} */
    const line = (row) =>
      element("tr", {}, ...columns.map(([, cell, kind = ""]) => element("td", { class: kind }, ...[cell(row)].flat())));
    const none = element("td", { class: "empty", colspan: String(columns.length) }, `No ${things}`);
    body.replaceChildren(...(found.rows.length ? found.rows.map(line) : [element("tr", {}, none)]));
  }

  const problem = keepDoing(signal, load);
  const titles = columns.map(([title, , kind]) => element("th", kind === "number" ? { class: kind } : {}, title));
  const grid = element("table", {}, element("thead", {}, element("tr", {}, ...titles)), body);
  const top = hasSearch ? [box("tools", search)] : [];
  return box("", problem, ...top, box("card scroll", grid), box("tools", status, back, on));
}
