// A topic's records: browsed, searched and tailed.

import { bytes, count, moment } from "./format.js";
import { ask, box, button, element, keepDoing, report, span } from "./parts.js";

/**
 * @typedef {{text?: string, hex?: string, size: number, isCut: boolean} | null} Content
 * @typedef {{partition: number, offset: number, time: number, key: Content, value: Content,
 *   headers: [Content, Content][], headerCount: number, isTransactional: boolean}} Row
 */

const MAX_SHOWN = 1000;
const MAX_COLOURED_CHARS = 200000;
const TOKENS = /"(?:[^"\\]|\\.)*"\s*:?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],]+/g;

/**
 * From its own tokens, since parsing would round long numbers.
 * @type {(text: string) => Node | string}
 */
function layOut(text) {
  try {
    if (text.length > MAX_COLOURED_CHARS || typeof JSON.parse(text) !== "object") return text;
  } catch {
    return text;
  }
  let depth = 0;
  const [laid, line] = [new DocumentFragment(), () => `\n${"  ".repeat(Math.min(depth, 40))}`];
  for (const [token] of text.matchAll(TOKENS)) {
    depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
    if ("{[,".includes(token)) laid.append(token + line());
    else if ("}]".includes(token)) laid.append(line() + token);
    else if (token.endsWith(":")) laid.append(span("name", token.slice(0, -1).trimEnd()), ": ");
    else laid.append(span(token.startsWith('"') ? "string" : "literal", token.trimEnd()));
  }
  return laid;
}

/** @type {(hex: string) => string} */
function dump(hex) {
  const lines = (hex.match(/.{1,32}/g) ?? []).map((line, number) => {
    const pairs = line.match(/../g) ?? [];
    const letters = pairs.map((pair) => (pair >= "20" && pair < "7f" ? String.fromCharCode(parseInt(pair, 16)) : "."));
    return `${(number * 16).toString(16).padStart(6, "0")}  ${pairs.join(" ").padEnd(47)}  ${letters.join("")}`;
  });
  return lines.join("\n");
}

/** @type {(content: Content) => HTMLElement} */
function brief(content) {
  if (content?.hex !== undefined) return span("mono literal", content.hex.slice(0, 200).replace(/..(?!$)/g, "$& "));
  return content?.text ? span("mono", content.text.slice(0, 512)) : span("faint", content ? "empty" : "null");
}

/** @type {(content: Content) => HTMLElement} */
function whole(content) {
  if (!content?.size) return brief(content);
  const shown = element("pre", {}, content.hex === undefined ? layOut(content.text ?? "") : dump(content.hex));
  return box("", shown, ...(content.isCut ? [span("faint", `The beginning of ${bytes(content.size)}`)] : []));
}

/** @type {(row: Row) => HTMLElement} */
function fields({ key, value, headers, headerCount, isTransactional }) {
  const lines = headers.map(([name, content]) => box("", span("name", brief(name)), ": ", brief(content)));
  if (headerCount > headers.length) lines.push(box("faint", `and ${count(headerCount - headers.length)} more`));
  /** @type {[string, Node | false][]} */
  const all = [
    ["Key", whole(key)],
    ["Headers", lines.length > 0 && box("", ...lines)],
    ["Value", whole(value)],
    ["", isTransactional && span("faint", "Written in a transaction, which may have been aborted")],
  ];
  return element("dl", {}, ...all.flatMap(([name, it]) => (it ? [element("dt", {}, name), element("dd", {}, it)] : [])));
}

/** @type {(topic: string, row: Row) => HTMLElement} */
function record(topic, row) {
  const place = { partition: String(row.partition), offset: String(row.offset) };
  const cells = [span("number", place.partition), span("number", place.offset), span("mono faint", moment(row.time))];
  const details = element("details", {}, element("summary", { class: "line" }, ...cells, brief(row.key), brief(row.value)));
  details.ontoggle = async () => {
    details.ontoggle = null;
    const first = details.appendChild(fields(row));
    if (!row.value?.isCut && !row.key?.isCut) return;
    const found = await ask("records", { topic, ...place, single: "1" }).catch(() => null);
    if (found?.rows[0]?.offset === row.offset) first.replaceWith(fields(found.rows[0]));
  };
  return details;
}

/** @type {(label: string, type: string) => HTMLInputElement} */
const field = (label, type) => element("input", { type, placeholder: label, "aria-label": label, min: "0", step: "1" });

/** @type {(signal: AbortSignal, topic: string) => Node} */
export function records(signal, topic) {
  const starts = ["Newest", "Oldest", "From offset", "From time"].map((title) => element("option", {}, title));
  const start = element("select", { "aria-label": "Start" }, ...starts);
  const [partition, offset] = [field("Partition", "number"), field("Offset", "number")];
  const [time, search] = [field("Time", "datetime-local"), field("Search keys, values and headers", "search")];
  const [list, status, problem] = [box(""), span("faint"), element("p", { class: "problem", role: "alert" })];
  let [cursor, run, isBusy] = ["", 0, false];
  const isNewestFirst = () => start.value === "Newest";

  /**
   * Reads on until a page is full, the end is reached, or another run begins.
   * @type {(from: Record<string, string>) => Promise<void>}
   */
  async function read(from) {
    const own = ++run;
    isBusy = true;
    try {
      for (let added = 0, before = null; added < 25 && cursor !== before; from = { cursor }) {
        const found = await ask("records", { topic, partition: partition.value, search: search.value, ...from }, signal);
        if (own !== run) return;
        const rows = found.rows.map((/** @type {Row} */ row) => record(topic, row));
        if (isNewestFirst()) list.prepend(...rows.reverse());
        else list.append(...rows);
        while (list.children.length > MAX_SHOWN) (isNewestFirst() ? list.lastChild : list.firstChild)?.remove();
        [before, cursor, added] = [cursor, found.cursor, added + rows.length];
        const scope = found.partitions > 1 ? ` of partitions 0 to ${found.partitions - 1}` : "";
        const rest = found.left ? `; ${count(found.left)} offsets to go` : "";
        status.textContent = `${count(list.children.length)} records${scope}${rest}`;
        more.hidden = found.left === 0;
        if (found.left === 0) break;
      }
    } finally {
      if (own === run) isBusy = false;
    }
  }

  function begin() {
    [offset.hidden, time.hidden] = [start.value !== "From offset", start.value !== "From time"];
    list.replaceChildren();
    [cursor, status.textContent] = ["", "Reading…"];
    /** @type {Record<string, Record<string, string>>} */
    const ways = {
      Newest: {},
      Oldest: { offset: "0" },
      "From offset": { offset: offset.value || "0" },
      "From time": { time: String(new Date(time.value).getTime() || 0) },
    };
    report(problem, () => read(ways[start.value]));
  }

  const more = button("Read on", () => report(problem, () => read({ cursor })));
  const isTailing = () => tail.getAttribute("aria-pressed") === "true";
  const tail = button("Tail", () => {
    tail.setAttribute("aria-pressed", String(!isTailing()));
    if (!isTailing()) return;
    start.value = "Newest";
    begin();
  });
  tail.setAttribute("aria-pressed", "false");
  more.hidden = true;
  for (const control of [start, partition, offset, time]) control.oninput = begin;
  search.oninput = () => {
    // A search is for the whole topic, unless it narrows the tail.
    if (isNewestFirst() && !isTailing()) start.value = "Oldest";
    begin();
  };
  const tailing = keepDoing(signal, async () => (isTailing() && !isBusy ? read({ cursor }) : undefined), 500);
  begin();

  const titles = ["Partition", "Offset", "Time", "Key", "Value"].map((title, at) => span(at < 2 ? "number" : "", title));
  const grid = box("card scroll", box("records", box("line", ...titles), list));
  return box("", box("tools", start, offset, time, partition, search, tail), problem, tailing, grid, box("tools", status, more));
}
