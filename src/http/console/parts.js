// This module holds what the pages share: elements, requests to the broker, polling, and the table.
//
// Text only ever becomes a text node, so nothing from the broker is taken for markup.

import { formatCount } from "./format.js";

/** @typedef {Node | string} Child */
/** @typedef {Record<string, string>} StringMap */

/**
 * One page of a view's rows, as the broker sends it. Pages are numbered from 0.
 * @template Row
 * @typedef {{rows: Row[], total: number, page: number, pages: number}} Page
 */

/**
 * A column of a table. `cell` returns the content for one row, and `className` is the CSS class of the cells.
 * @template Row
 * @typedef {{title: string, cell: (row: Row) => Child | Child[], className?: string}} Column
 */

const DEFAULT_POLL_MS = 2000;

/**
 * Creates an HTML element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {StringMap} attributes
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** @type {(classes: string, ...children: Child[]) => HTMLElement} */
export function span(classes, ...children) {
  return element("span", { class: classes }, ...children);
}

/** @type {(classes: string, ...children: Child[]) => HTMLElement} */
export function div(classes, ...children) {
  return element("div", { class: classes }, ...children);
}

/**
 * Creates a link to a page of the console. `path` has the parts of the page's address, which are escaped here.
 * @type {(text: string, ...path: string[]) => HTMLElement}
 */
export function link(text, ...path) {
  return element("a", { href: `#/${path.map(encodeURIComponent).join("/")}` }, text);
}

/** @type {(text: string, onClick: () => void) => HTMLButtonElement} */
export function button(text, onClick) {
  const node = element("button", { type: "button" }, text);
  node.onclick = onClick;
  return node;
}

/**
 * Creates a card for each figure, with the figure's name above its value.
 * @type {(figures: StringMap) => HTMLElement[]}
 */
export function tiles(figures) {
  return Object.entries(figures).map(([name, value]) => div("card", span("faint", name), element("b", {}, value)));
}

/**
 * Creates an empty paragraph for an error message, which screen readers announce.
 * @type {() => HTMLElement}
 */
export function errorParagraph() {
  return element("p", { class: "problem", role: "alert" });
}

/**
 * Returns the URL of a path on the broker.
 * @type {(path: string) => URL}
 */
export function brokerUrl(path) {
  // The page's own address may have a user and a password, which fetch refuses. The origin leaves them out.
  return new URL(path, location.origin + location.pathname);
}

/**
 * Fetches one of the broker's views under /api/. If the broker refuses, its message becomes the error.
 * @param {string} view
 * @param {StringMap} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function fetchView(view, parameters = {}, signal) {
  const response = await fetch(brokerUrl(`api/${view}?${new URLSearchParams(parameters)}`), { signal });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Runs `work` now, and again after each pause until `signal` aborts. The repeats are skipped while the tab is hidden.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {number} pauseMs
 * @returns {HTMLElement} The paragraph that shows the error of the latest run.
 */
export function poll(signal, work, pauseMs = DEFAULT_POLL_MS) {
  const errorMessage = errorParagraph();
  let isFirstRun = true;

  async function run() {
    if (signal.aborted) return;
    if (isFirstRun || !document.hidden) await runAndShowError(errorMessage, work);
    isFirstRun = false;
    setTimeout(run, pauseMs);
  }

  run();
  return errorMessage;
}

/**
 * Runs `work`, and shows its error in `errorMessage`. A success clears the message.
 * @type {(errorMessage: HTMLElement, work: () => Promise<void>) => Promise<void>}
 */
export async function runAndShowError(errorMessage, work) {
  try {
    await work();
    errorMessage.textContent = "";
  } catch (error) {
    // A request is aborted when the reader leaves the page, which is no failure.
    if (!(error instanceof Error) || error.name === "AbortError") return;
    // fetch reports a network failure as a TypeError.
    errorMessage.textContent = error instanceof TypeError ? "The broker does not answer." : error.message;
  }
}

/**
 * Creates a table that shows one page of a view, and keeps the page up to date.
 * @template Row
 * @param {AbortSignal} signal
 * @param {object} options
 * @param {string} options.view
 * @param {StringMap} [options.parameters]
 * @param {string} options.noun What the rows are called, in the plural.
 * @param {boolean} [options.hasSearch]
 * @param {Column<Row>[]} options.columns
 * @param {(page: any) => void} [options.onPage] Receives each reply, which may hold more than the rows.
 * @returns {HTMLElement}
 */
export function table(signal, { view, parameters, noun, hasSearch, columns, onPage }) {
  let pageNumber = 0;
  let shownRowsJson = "";
  let latestRequest = 0;

  const body = element("tbody");
  const status = span("faint");
  const search = element("input", { type: "search", placeholder: `Search ${noun}`, "aria-label": `Search ${noun}` });
  search.oninput = () => goToPage(0);
  const previous = button("Previous", () => goToPage(Math.max(pageNumber - 1, 0)));
  const next = button("Next", () => goToPage(pageNumber + 1));
  previous.hidden = true;
  next.hidden = true;

  /** @type {(number: number) => void} */
  function goToPage(number) {
    pageNumber = number;
    runAndShowError(errorMessage, load);
  }

  async function load() {
    const request = ++latestRequest;
    /** @type {Page<Row>} */
    const page = await fetchView(view, { ...parameters, search: search.value, page: String(pageNumber) }, signal);
    // Replies may arrive out of order, and only the reply to the latest request is shown.
    if (request !== latestRequest) return;

    onPage?.(page);
    pageNumber = page.page;
    showPager(page);
    showRows(page.rows);
  }

  /** @type {(page: Page<Row>) => void} */
  function showPager({ page, pages, total }) {
    previous.disabled = page === 0;
    next.disabled = page + 1 === pages;
    previous.hidden = pages === 1;
    next.hidden = pages === 1;
    status.textContent = pages > 1 ? `${formatCount(total)} ${noun}, page ${page + 1} of ${pages}` : "";
  }

  /** @type {(rows: Row[]) => void} */
  function showRows(rows) {
    // If nothing has changed, the elements stay, and with them the text that the reader has selected.
    const rowsJson = JSON.stringify(rows);
    if (rowsJson === shownRowsJson) return;
    shownRowsJson = rowsJson;

    if (rows.length > 0) {
      body.replaceChildren(...rows.map((row) => tableRow(columns, row)));
    } else {
      const notice = element("td", { class: "empty", colspan: String(columns.length) }, `No ${noun}`);
      body.replaceChildren(element("tr", {}, notice));
    }
  }

  const errorMessage = poll(signal, load);
  const container = div("", errorMessage);
  if (hasSearch) container.append(div("tools", search));
  container.append(div("card scroll", element("table", {}, tableHead(columns), body)));
  container.append(div("tools", status, previous, next));
  return container;
}

/**
 * Creates a table of rows that the caller has already.
 * @type {<Row>(columns: Column<Row>[], rows: Row[]) => HTMLElement}
 */
export function fixedTable(columns, rows) {
  const body = element("tbody", {}, ...rows.map((row) => tableRow(columns, row)));
  return div("card scroll", element("table", {}, tableHead(columns), body));
}

/** @type {<Row>(columns: Column<Row>[]) => HTMLElement} */
function tableHead(columns) {
  // A heading takes its column's class only for numbers, to be aligned with them.
  const headings = columns.map(({ title, className }) =>
    element("th", className === "number" ? { class: className } : {}, title),
  );
  return element("thead", {}, element("tr", {}, ...headings));
}

/** @type {<Row>(columns: Column<Row>[], row: Row) => HTMLElement} */
function tableRow(columns, row) {
  const cells = columns.map(({ cell, className = "" }) => {
    const content = cell(row);
    const children = Array.isArray(content) ? content : [content];
    return element("td", { class: className }, ...children);
  });
  return element("tr", {}, ...cells);
}
