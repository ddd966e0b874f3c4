// Shows the page that the address names, and keeps the header current.

import { clients } from "./clients.js";
import { group, groups } from "./groups.js";
import { overview } from "./overview.js";
import { keepDoing } from "./parts.js";
import { topic, topics } from "./topics.js";

/** @type {(selector: string) => HTMLElement} */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {(text: string) => string} */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @type {(signal: AbortSignal, path: string[]) => Node[]} */
function page(signal, [section, name, tab]) {
  if (section === "topics") return name ? topic(signal, name, tab) : topics(signal);
  if (section === "groups") return name === undefined ? groups(signal) : group(signal, name);
  return section === "clients" ? clients(signal) : overview(signal);
}

let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const path = location.hash.split("/").slice(1).map(decode);
  find("main").replaceChildren(...page(leaving.signal, path));
  document.title = `${find("h1").textContent} · kbroker`;
  for (const anchor of document.querySelectorAll("header nav a")) {
    anchor.ariaCurrent = anchor.getAttribute("href") === `#/${path[0] ?? ""}` ? "page" : null;
  }
}

async function showHealth() {
  const asked = fetch(new URL("health", location.origin + location.pathname)).then((response) => response.json());
  /** @type {{healthy: boolean, reason?: string}} */
  const { healthy, reason } = await asked.catch(() => ({ healthy: false, reason: "not reachable" }));
  Object.assign(find("#health"), { className: `badge ${healthy ? "good" : "bad"}`, textContent: reason ?? "healthy" });
}

const { dataset } = document.documentElement;
dataset.theme = localStorage.getItem("theme") ?? "";
find("#theme").onclick = () => {
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (dataset.theme = isDark ? "light" : "dark"));
};
addEventListener("hashchange", show);
show();
keepDoing(new AbortController().signal, showHealth, 5000);
