// This module builds the tab in which a topic's records are browsed, searched and tailed.

import { contentPreview, fullContent } from "./content.js";
import { formatCount, formatTimestamp } from "./format.js";
import { button, div, element, errorParagraph, fetchView, poll, runAndShowError, span } from "./parts.js";

/** @typedef {import("./content.js").Content} Content */

/**
 * A record. `headers` may hold fewer headers than the `headerCount` that the record has.
 * @typedef {{partition: number, offset: number, time: number, key: Content, value: Content,
 *   headers: [Content, Content][], headerCount: number, isTransactional: boolean}} Row
 */

/**
 * One reply of the records view. The next request continues from `cursor`, and `left` offsets are still unread.
 * @typedef {{rows: Row[], cursor: string, left: number, partitions: number}} RecordsReply
 */

/** One read goes on until it has found this many records. */
const RECORDS_PER_READ = 25;
const MAX_SHOWN_RECORDS = 1000;
const TAIL_POLL_MS = 500;

// These are the choices of where to start reading.
const NEWEST = "Newest";
const OLDEST = "Oldest";
const FROM_OFFSET = "From offset";
const FROM_TIME = "From time";

/** @type {(signal: AbortSignal, topic: string) => Node} */
export function recordBrowser(signal, topic) {
  const startOptions = [NEWEST, OLDEST, FROM_OFFSET, FROM_TIME].map((title) => element("option", {}, title));
  const startSelect = element("select", { "aria-label": "Start" }, ...startOptions);
  const partitionInput = input("Partition", "number");
  const offsetInput = input("Offset", "number");
  const timeInput = input("Time", "datetime-local");
  const searchInput = input("Search keys, values and headers", "search");
  const tailButton = button("Tail", toggleTail);
  tailButton.setAttribute("aria-pressed", "false");

  const list = div("");
  const status = span("faint");
  const readError = errorParagraph();
  const moreButton = button("Read on", () => runAndShowError(readError, () => read({ cursor })));
  moreButton.hidden = true;

  // The cursor comes from the broker's latest reply, and says where the next request continues.
  let cursor = "";
  // Reads are numbered, so that a read can tell when a later one has replaced it.
  let latestRead = 0;
  let isReading = false;

  const isNewestFirst = () => startSelect.value === NEWEST;
  const isTailing = () => tailButton.getAttribute("aria-pressed") === "true";

  /**
   * Adds records to the list until it has added enough, the end is reached, or a later read begins.
   * @type {(start: Record<string, string>) => Promise<void>}
   */
  async function read(start) {
    const thisRead = ++latestRead;
    isReading = true;
    try {
      let position = start;
      let added = 0;
      // A reply may hold few records or none, as in a search, so a read may take many requests.
      while (added < RECORDS_PER_READ) {
        const parameters = { topic, partition: partitionInput.value, search: searchInput.value, ...position };
        /** @type {RecordsReply} */
        const reply = await fetchView("records", parameters, signal);
        if (thisRead !== latestRead) return;

        addRecords(reply.rows);
        added += reply.rows.length;
        showProgress(reply);

        const hasAdvanced = reply.cursor !== cursor;
        cursor = reply.cursor;
        if (reply.left === 0 || !hasAdvanced) return;
        position = { cursor };
      }
    } finally {
      if (thisRead === latestRead) isReading = false;
    }
  }

  /**
   * Adds records at the list's growing end, and drops the excess from its other end.
   * @type {(rows: Row[]) => void}
   */
  function addRecords(rows) {
    const entries = rows.map((row) => recordEntry(topic, row));
    if (isNewestFirst()) {
      list.prepend(...entries.reverse());
    } else {
      list.append(...entries);
    }
    while (list.children.length > MAX_SHOWN_RECORDS) {
      const earliestAdded = isNewestFirst() ? list.lastChild : list.firstChild;
      earliestAdded?.remove();
    }
  }

  /** @type {(reply: RecordsReply) => void} */
  function showProgress({ partitions, left }) {
    const scope = partitions > 1 ? ` of partitions 0 to ${partitions - 1}` : "";
    const remainder = left ? `; ${formatCount(left)} offsets to go` : "";
    status.textContent = `${formatCount(list.children.length)} records${scope}${remainder}`;
    moreButton.hidden = left === 0;
  }

  /**
   * Returns the request parameters for the chosen start. Without any, the broker starts at the newest records.
   * @type {() => Record<string, string>}
   */
  function startParameters() {
    /** @type {Record<string, string>} */
    const parameters = {};
    if (startSelect.value === OLDEST) parameters.offset = "0";
    if (startSelect.value === FROM_OFFSET) parameters.offset = offsetInput.value || "0";
    if (startSelect.value === FROM_TIME) parameters.time = String(new Date(timeInput.value).getTime() || 0);
    return parameters;
  }

  /** Empties the list, and reads from the start that the controls now describe. */
  function restart() {
    offsetInput.hidden = startSelect.value !== FROM_OFFSET;
    timeInput.hidden = startSelect.value !== FROM_TIME;
    list.replaceChildren();
    cursor = "";
    status.textContent = "Reading…";
    runAndShowError(readError, () => read(startParameters()));
  }

  function toggleTail() {
    tailButton.setAttribute("aria-pressed", String(!isTailing()));
    if (isTailing()) {
      startSelect.value = NEWEST;
      restart();
    }
  }

  async function readTail() {
    if (isTailing() && !isReading) await read({ cursor });
  }

  for (const control of [startSelect, partitionInput, offsetInput, timeInput]) {
    control.oninput = restart;
  }
  searchInput.oninput = () => {
    // A search covers the whole topic, unless it narrows the tail.
    if (isNewestFirst() && !isTailing()) startSelect.value = OLDEST;
    restart();
  };
  const tailError = poll(signal, readTail, TAIL_POLL_MS);
  restart();

  return div(
    "",
    div("tools", startSelect, offsetInput, timeInput, partitionInput, searchInput, tailButton),
    readError,
    tailError,
    div("card scroll", div("records", columnHeadings(), list)),
    div("tools", status, moreButton),
  );
}

/** @type {(label: string, type: string) => HTMLInputElement} */
function input(label, type) {
  return element("input", { type, placeholder: label, "aria-label": label, min: "0", step: "1" });
}

/** @type {() => HTMLElement} */
function columnHeadings() {
  const numbers = ["Partition", "Offset"].map((title) => span("number", title));
  const others = ["Time", "Key", "Value"].map((title) => span("", title));
  return div("line", ...numbers, ...others);
}

/**
 * Creates a record's line in the list. The details are built when the line is first opened.
 * @type {(topic: string, row: Row) => HTMLElement}
 */
function recordEntry(topic, row) {
  const summary = element(
    "summary",
    { class: "line" },
    span("number", String(row.partition)),
    span("number", String(row.offset)),
    span("mono faint", formatTimestamp(row.time)),
    contentPreview(row.key),
    contentPreview(row.value),
  );
  const entry = element("details", {}, summary);

  entry.ontoggle = async () => {
    entry.ontoggle = null;
    const details = recordDetails(row);
    entry.append(details);

    const isCut = row.key?.isCut || row.value?.isCut;
    if (!isCut) return;
    const fullerRow = await fetchSingleRecord(topic, row);
    if (fullerRow) details.replaceWith(recordDetails(fullerRow));
  };
  return entry;
}

/**
 * Fetches one record by itself, for which the broker sends more of the key and the value than in a list.
 * Returns null if the request fails or the record is gone.
 * @type {(topic: string, row: Row) => Promise<Row | null>}
 */
async function fetchSingleRecord(topic, { partition, offset }) {
  const parameters = { topic, partition: String(partition), offset: String(offset), single: "1" };
  /** @type {RecordsReply | null} */
  const reply = await fetchView("records", parameters).catch(() => null);
  const row = reply?.rows[0];
  return row?.offset === offset ? row : null;
}

/** @type {(row: Row) => HTMLElement} */
function recordDetails({ key, value, headers, headerCount, isTransactional }) {
  const headerLines = headers.map(([name, content]) =>
    div("", span("name", contentPreview(name)), ": ", contentPreview(content)),
  );
  const unlistedHeaders = headerCount - headers.length;
  if (unlistedHeaders > 0) headerLines.push(div("faint", `and ${formatCount(unlistedHeaders)} more`));

  const details = element("dl");
  /** @type {(name: string, content: Node) => void} */
  const addField = (name, content) => details.append(element("dt", {}, name), element("dd", {}, content));
  addField("Key", fullContent(key));
  if (headerLines.length > 0) addField("Headers", div("", ...headerLines));
  addField("Value", fullContent(value));
  if (isTransactional) addField("", span("faint", "Written in a transaction, which may have been aborted"));
  return details;
}
