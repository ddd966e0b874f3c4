// This module formats numbers and times for people to read.

const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];

/** The units for durations, largest first. */
const TIME_UNITS = [
  { name: "days", seconds: 86400 },
  { name: "h", seconds: 3600 },
  { name: "min", seconds: 60 },
];

const MS_PER_MINUTE = 60000;

/**
 * Formats a whole number in full, as in "1,234,567".
 * @type {(number: number) => string}
 */
export function formatCount(number) {
  return Math.round(number).toLocaleString("en-US");
}

/**
 * Formats a number with three significant digits, as in "1.23M".
 * @type {(number: number) => string}
 */
export function formatCompact(number) {
  return number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
}

/**
 * Formats a size in decimal units with three significant digits, as in "1.23 MB".
 * @type {(bytes: number) => string}
 */
export function formatBytes(bytes) {
  // The factor moves a size that would be rounded to "1000 kB" on to the next unit.
  const powerOfThousand = Math.floor(Math.log10(bytes * 1.0005) / 3);
  const unit = Math.max(0, Math.min(BYTE_UNITS.length - 1, powerOfThousand));
  const amount = Number((bytes / 1000 ** unit).toPrecision(3));
  return `${amount} ${BYTE_UNITS[unit]}`;
}

/**
 * Formats a duration in the largest unit of which it has at least two, as in "90 min".
 * @type {(seconds: number) => string}
 */
export function formatDuration(seconds) {
  for (const unit of TIME_UNITS) {
    if (seconds >= 2 * unit.seconds) return `${formatCount(seconds / unit.seconds)} ${unit.name}`;
  }
  return `${formatCount(seconds)} s`;
}

/**
 * Formats a timestamp in the reader's time zone. A negative or impossible timestamp is shown as a number.
 * @type {(ms: number) => string}
 */
export function formatTimestamp(ms) {
  // toISOString prints UTC, so the time is first shifted by the zone's offset.
  const shifted = new Date(ms - new Date(ms).getTimezoneOffset() * MS_PER_MINUTE);
  if (ms < 0 || Number.isNaN(shifted.getTime())) return String(ms);
  return shifted.toISOString().replace("T", " ").replace("Z", "");
}
