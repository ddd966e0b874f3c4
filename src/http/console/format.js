// Numbers and times as people read them.

/** @type {(number: number) => string} */
export const count = (number) => Math.round(number).toLocaleString("en-US");

/** @type {(number: number) => string} */
export const rough = (number) => number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(number: number) => string} */
export function bytes(number) {
  const step = Math.max(0, Math.min(4, Math.floor(Math.log10(number * 1.0005) / 3)));
  return `${Number((number / 1000 ** step).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [size, name] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${count(seconds / size)} ${name}`;
}

/**
 * In the reader's time zone.
 * @type {(ms: number) => string}
 */
export function moment(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60000);
  return ms < 0 || Number.isNaN(local.getTime()) ? String(ms) : local.toISOString().replace("T", " ").replace("Z", "");
}
