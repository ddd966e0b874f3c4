// Who is connected.

import { count, duration } from "./format.js";
import { element, table } from "./parts.js";

/**
 * @typedef {{address: string, listener: string, user: string | null, client: string | null, software: string | null,
 *   requests: number, seconds: number}} Client
 */

/** @type {(signal: AbortSignal) => Node[]} */
export function clients(signal) {
  /** @type {[string, (row: Client) => string, string?][]} */
  const columns = [
    ["Client", (it) => it.client ?? ""],
    ["User", (it) => it.user ?? ""],
    ["Address", (it) => it.address, "mono"],
    ["Listener", (it) => it.listener],
    ["Software", (it) => it.software ?? ""],
    ["Requests", (it) => count(it.requests), "number"],
    ["Connected", (it) => duration(it.seconds), "number"],
  ];
  return [element("h1", {}, "Clients"), table(signal, { view: "clients", things: "connections", hasSearch: true, columns })];
}
