// This module builds the page that lists the open connections.

import { formatCount, formatDuration } from "./format.js";
import { element, table } from "./parts.js";

/**
 * @typedef {{address: string, listener: string, user: string | null, client: string | null, software: string | null,
 *   requests: number, seconds: number}} Connection
 */

/** @type {import("./parts.js").Column<Connection>[]} */
const COLUMNS = [
  { title: "Client", cell: (connection) => connection.client ?? "" },
  { title: "User", cell: (connection) => connection.user ?? "" },
  { title: "Address", cell: (connection) => connection.address, className: "mono" },
  { title: "Listener", cell: (connection) => connection.listener },
  { title: "Software", cell: (connection) => connection.software ?? "" },
  { title: "Requests", cell: (connection) => formatCount(connection.requests), className: "number" },
  { title: "Connected", cell: (connection) => formatDuration(connection.seconds), className: "number" },
];

/** @type {(signal: AbortSignal) => Node[]} */
export function clientsPage(signal) {
  return [
    element("h1", {}, "Clients"),
    table(signal, { view: "clients", noun: "connections", hasSearch: true, columns: COLUMNS }),
  ];
}
