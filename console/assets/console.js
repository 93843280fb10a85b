// Conveniences only: every page works without this file.
"use strict";

const root = document.documentElement;

// Storage throws where the browser forbids it, and a setting then lasts as long as the page.
const settings = {};
function setting(name, value) {
  if (value !== undefined) settings[name] = value;
  try {
    if (value !== undefined) localStorage.setItem("postroom." + name, value);
    return localStorage.getItem("postroom." + name);
  } catch {
    return settings[name];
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
  if (target.id === "live") {
    setting("live", target.checked ? "on" : "off");
    refresh();
  }
  if (target.matches(".all")) {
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

// Makes the children of old those of fresh. What has not changed stays, with its focus, selection and scrolling.
function patch(old, fresh) {
  const key = (node) => [node.nodeName, node.id, node.getAttribute?.("class"), node.getAttribute?.("href")].join();
  let at = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    let match = at;
    while (match && node.nodeType === Node.ELEMENT_NODE && key(match) !== key(node)) match = match.nextSibling;
    if (!match || key(match) !== key(node)) {
      old.insertBefore(node, at);
      continue;
    }
    while (at !== match) {
      at = at.nextSibling;
      at.previousSibling.remove();
    }
    at = match.nextSibling;
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (match.data !== node.data) match.data = node.data;
      continue;
    }
    for (const name of new Set([...match.getAttributeNames(), ...node.getAttributeNames()])) {
      if (name === "open" || match.getAttribute(name) === node.getAttribute(name)) continue;
      if (node.hasAttribute(name)) match.setAttribute(name, node.getAttribute(name));
      else match.removeAttribute(name);
    }
    patch(match, node);
  }
  while (at) {
    const next = at.nextSibling;
    at.remove();
    at = next;
  }
}

function show(page) {
  const main = document.querySelector("main"), focused = document.activeElement;
  reveal(page);
  patch(main, page.querySelector("main"));
  patch(document.querySelector(".foot"), page.querySelector(".foot"));
  document.getElementById("fresh").replaceWith(page.getElementById("fresh"));
  document.title = page.title;
  if (!focused.isConnected) {
    const same = [...main.querySelectorAll("a")].find((a) => a.href === focused.href);
    (same ?? main).focus({ preventScroll: true });
  }
}

// Says whether the page is live. With a reason why it is not, it also loses its colours, so that nothing looks well.
function mark(live, why) {
  const fresh = document.getElementById("fresh"), stale = document.getElementById("stale");
  fresh.textContent = !live ? "Not live" : "failed" in fresh.dataset ? "Retrying" : "Live";
  fresh.className = why || live && "failed" in fresh.dataset ? "badge bad" : live ? "badge busy" : "badge";
  root.classList.toggle("outdated", !!why);
  stale.hidden = !why;
  const words = why ? `${why} This page is out of date: ${fresh.title.replace("As", "as")}.` : "";
  if (stale.textContent !== words) stale.textContent = words;
}

let timer, asking = false;

// Marks the page as it stands, and plans the next refresh if it is a live one.
function plan(why) {
  const every = document.getElementById("fresh").dataset.every, on = setting("live") !== "off";
  const box = document.getElementById("live");
  if (box) box.checked = on;
  mark(every && on && !why, why);
  clearTimeout(timer);
  if (every && on) timer = setTimeout(refresh, every);
}

// Returns why the page could not be renewed, if it could not. The console's own error page is an answer like any other.
async function renew() {
  const response = await fetch(location.origin + location.pathname + location.search,
    { headers: { Accept: "text/html" }, redirect: "manual", signal: AbortSignal.timeout(30000) });
  if (response.type === "opaqueredirect" || response.headers.has("Content-Disposition")) {
    delete document.getElementById("fresh").dataset.every;
    return location.reload(); // the case has moved on, a sign-in is due, or a download is ready
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.getElementById("fresh")) return show(page);
  if (response.ok || [401, 403, 407].includes(response.status)) return "You are signed out. Reload to sign in."; // ok is a sign-in form
  return `The console's proxy answers ${response.status}. Check that the console is running, and the proxy's log.`;
}

async function refresh() {
  if (asking || document.hidden) return;
  if (!document.getElementById("fresh").dataset.every || setting("live") === "off") return plan();
  asking = true;
  const slow = setTimeout(() => root.classList.contains("outdated") || mark(false, "The answer is slow to come."), 4000);
  const why = await renew().catch(() => "The console does not answer. Check that it is running, and your connection.");
  clearTimeout(slow);
  asking = false;
  plan(why);
}

// A hidden page is not refreshed, so it catches up when it shows again.
document.addEventListener("visibilitychange", () => {
  mark(false, document.getElementById("stale").hidden ? "" : "It is being refreshed.");
  refresh();
});

document.addEventListener("DOMContentLoaded", () => {
  reveal(document);
  plan();
});
