// This module shows the page that the address names, and runs the header's health badge and theme switch.

import { clientsPage } from "./clients.js";
import { groupListPage, groupPage } from "./groups.js";
import { overviewPage } from "./overview.js";
import { brokerUrl, poll } from "./parts.js";
import { topicListPage, topicPage } from "./topics.js";

const HEALTH_POLL_MS = 5000;

/** Aborting this controller stops the requests and the polling of the page that is shown. */
let pageController = new AbortController();

/**
 * Returns an element that is known to exist.
 * @type {(selector: string) => HTMLElement}
 */
function findElement(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * Decodes a part of the address. A part with a malformed escape is taken as it is.
 * @type {(part: string) => string}
 */
function decodePathPart(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/**
 * Builds the page for a path such as `topics/orders/settings`. An unknown path gives the overview.
 * @type {(signal: AbortSignal, path: string[]) => Node[]}
 */
function buildPage(signal, [section, name, tab]) {
  switch (section) {
    case "topics":
      return name ? topicPage(signal, name, tab) : topicListPage(signal);
    case "groups":
      // Unlike a topic's name, a group's id may be empty.
      return name === undefined ? groupListPage(signal) : groupPage(signal, name);
    case "clients":
      return clientsPage(signal);
    default:
      return overviewPage(signal);
  }
}

function showPage() {
  pageController.abort();
  pageController = new AbortController();

  const path = location.hash.split("/").slice(1).map(decodePathPart);
  findElement("main").replaceChildren(...buildPage(pageController.signal, path));
  document.title = `${findElement("h1").textContent} · kbroker`;

  const sectionHref = `#/${path[0] ?? ""}`;
  for (const anchor of document.querySelectorAll("header nav a")) {
    anchor.ariaCurrent = anchor.getAttribute("href") === sectionHref ? "page" : null;
  }
}

/** @type {() => Promise<{healthy: boolean, reason?: string, role?: string, warnings?: string[]}>} */
async function fetchHealth() {
  try {
    const response = await fetch(brokerUrl("health"));
    return await response.json();
  } catch {
    return { healthy: false, reason: "not reachable" };
  }
}

async function showHealth() {
  const { healthy, reason, role, warnings = [] } = await fetchHealth();
  const healthyClass = warnings.length > 0 ? "warm" : "good";
  const badge = findElement("#health");
  badge.className = `badge ${healthy ? healthyClass : "bad"}`;
  badge.textContent = reason ?? role ?? "healthy";
  badge.title = reason ?? warnings.join("\n");
}

/** Switches between light and dark, and stores the choice. Until the first switch, the system's theme applies. */
function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const theme = isDark ? "light" : "dark";
  dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
findElement("#theme").onclick = toggleTheme;

addEventListener("hashchange", showPage);
showPage();

// The header stays on every page, so its polling is never aborted.
poll(new AbortController().signal, showHealth, HEALTH_POLL_MS);
