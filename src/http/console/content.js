// This module shows the content of a key, a value or a header as text, as highlighted JSON or as a hex dump.

import { formatBytes } from "./format.js";
import { div, element, span } from "./parts.js";

/**
 * A key, a value or a part of a header. The broker sends either `text` or, for binary content, `hex`. `size` is the
 * full size in bytes, and `isCut` says that only the beginning was sent.
 * @typedef {{text?: string, hex?: string, size: number, isCut: boolean} | null} Content
 */

const PREVIEW_TEXT_CHARS = 512;
const PREVIEW_HEX_DIGITS = 200;
const DUMP_BYTES_PER_LINE = 16;

const MAX_HIGHLIGHTED_CHARS = 200000;
const MAX_INDENT_LEVELS = 40;
/** A token is a string with the colon that may follow it, an empty object or array, punctuation, or a literal. */
const JSON_TOKENS = /"(?:[^"\\]|\\.)*"\s*:?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],]+/g;

/**
 * Shows the beginning of the content on one line.
 * @type {(content: Content) => HTMLElement}
 */
export function contentPreview(content) {
  if (!content) return span("faint", "null");
  if (content.hex !== undefined) {
    const bytes = splitEvery(content.hex.slice(0, PREVIEW_HEX_DIGITS), 2);
    return span("mono literal", bytes.join(" "));
  }
  if (!content.text) return span("faint", "empty");
  return span("mono", content.text.slice(0, PREVIEW_TEXT_CHARS));
}

/**
 * Shows all of the content that the broker sent.
 * @type {(content: Content) => HTMLElement}
 */
export function fullContent(content) {
  if (!content?.size) return contentPreview(content);

  const formatted = content.hex === undefined ? formatText(content.text ?? "") : hexDump(content.hex);
  const container = div("", element("pre", {}, formatted));
  if (content.isCut) container.append(span("faint", `The beginning of ${formatBytes(content.size)}`));
  return container;
}

/**
 * Indents and highlights a JSON object or array. Any other text, and very long JSON, is returned as it is.
 * @type {(text: string) => Node | string}
 */
function formatText(text) {
  const isHighlighted = text.length <= MAX_HIGHLIGHTED_CHARS && parsesAsObject(text);
  return isHighlighted ? highlightJson(text) : text;
}

/** @type {(text: string) => boolean} */
function parsesAsObject(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * Indents and highlights valid JSON. This works from the text's own tokens, because parsing would round long numbers.
 * @type {(json: string) => Node}
 */
function highlightJson(json) {
  const output = new DocumentFragment();
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT_LEVELS))}`;

  for (const [token] of json.matchAll(JSON_TOKENS)) {
    if (token === "{" || token === "[") {
      depth += 1;
      output.append(token + newLine());
    } else if (token === "}" || token === "]") {
      depth -= 1;
      output.append(newLine() + token);
    } else if (token === ",") {
      output.append(token + newLine());
    } else if (token.endsWith(":")) {
      const name = token.slice(0, -1).trimEnd();
      output.append(span("name", name), ": ");
    } else {
      const className = token.startsWith('"') ? "string" : "literal";
      output.append(span(className, token.trimEnd()));
    }
  }
  return output;
}

/**
 * Formats binary content as lines that each show a position, the bytes in hex, and the same bytes as ASCII.
 * @type {(hex: string) => string}
 */
function hexDump(hex) {
  // A byte takes two digits and a space, and the last byte of a line has no space.
  const hexColumnWidth = 3 * DUMP_BYTES_PER_LINE - 1;
  const lines = splitEvery(hex, 2 * DUMP_BYTES_PER_LINE).map((digits, lineNumber) => {
    const position = (lineNumber * DUMP_BYTES_PER_LINE).toString(16).padStart(6, "0");
    const bytes = splitEvery(digits, 2);
    return `${position}  ${bytes.join(" ").padEnd(hexColumnWidth)}  ${bytes.map(asciiOrDot).join("")}`;
  });
  return lines.join("\n");
}

/** @type {(hexByte: string) => string} */
function asciiOrDot(hexByte) {
  const code = parseInt(hexByte, 16);
  const isPrintable = code >= 0x20 && code < 0x7f;
  return isPrintable ? String.fromCharCode(code) : ".";
}

/**
 * Cuts a text into pieces of the given length. The last piece may be shorter.
 * @type {(text: string, length: number) => string[]}
 */
function splitEvery(text, length) {
  const pieces = [];
  for (let start = 0; start < text.length; start += length) {
    pieces.push(text.slice(start, start + length));
  }
  return pieces;
}
