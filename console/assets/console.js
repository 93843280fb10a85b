// Conveniences only: every page works without this file.
"use strict";

const root = document.documentElement;

// Storage throws where the browser forbids it.
function setting(name, value) {
  try {
    if (value !== undefined) localStorage.setItem("postroom." + name, value);
    return localStorage.getItem("postroom." + name);
  } catch {
    return value;
  }
}

// Before the first paint, so that the other theme does not flash.
if (setting("theme")) root.dataset.theme = setting("theme");

function reveal(within) {
  for (const el of within.querySelectorAll("[data-scripted]")) el.hidden = false;
}

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = setting("theme", dark ? "light" : "dark");
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "live") setting("live", target.checked ? "on" : "off");
  if (target.id === "all") {
    for (const box of target.form.querySelectorAll("input[name=ref]")) box.checked = target.checked;
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("q");
  if (!search || event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.select();
  search.focus();
});

// A second press would only be told that the first has changed things.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post" || !event.submitter) return;
  if (event.target.querySelector("[aria-disabled]")) event.preventDefault();
  else event.submitter.setAttribute("aria-disabled", "true");
});
addEventListener("pageshow", () => {
  for (const el of document.querySelectorAll("[aria-disabled]")) el.removeAttribute("aria-disabled");
});

// A page is never replaced under someone who is using it.
function inUse(main) {
  return (main !== document.activeElement && main.contains(document.activeElement)) ||
    main.querySelector("details[open]") || !getSelection().isCollapsed;
}

async function refresh() {
  const main = document.querySelector("main");
  const stale = document.getElementById("stale");
  if (document.hidden || !document.getElementById("live").checked || inUse(main)) return;
  try {
    const response = await fetch(location.pathname + location.search, { signal: AbortSignal.timeout(20000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("live")) throw new Error("not this page");
    if (inUse(main)) return;
    reveal(page);
    main.replaceChildren(...page.querySelector("main").childNodes);
    document.getElementById("drawn").replaceWith(page.getElementById("drawn"));
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

document.addEventListener("DOMContentLoaded", async () => {
  reveal(document);
  const live = document.getElementById("live");
  if (!live) return;
  live.checked = setting("live") !== "off";
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 5000));
    await refresh();
  }
});
