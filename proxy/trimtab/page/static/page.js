// The server writes every view. This adds what it cannot: the reader's time zone, and the team's key.
"use strict";

const KEY = `trimtab key for ${location.pathname}`;
// A browser that blocks storage still shows the teams that need no key.
const storage = (() => {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
})();

function localise() {
  for (const time of document.querySelectorAll("time")) {
    const parts = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    if ("seconds" in time.dataset) parts.second = "2-digit";
    time.title = time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, parts);
  }
  for (const field of document.querySelectorAll("[data-time]")) {
    const time = new Date(field.dataset.time);
    field.value = new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  }
  for (const place of document.querySelectorAll("[data-base-url]")) {
    place.textContent = location.origin + location.pathname.replace(/\/trimtab\/?$/, "");
  }
}

// A link cannot carry a header, so with a key the same view is asked for again.
async function showWith(key) {
  const main = document.querySelector("main");
  try {
    const bytes = String.fromCharCode(...new TextEncoder().encode(key));
    const response = await fetch(location.href, { headers: { Authorization: `Bearer ${bytes}` } });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status === 401 || response.status === 403) storage.removeItem(KEY);
    main.replaceWith(page.querySelector("main"));
    document.querySelector("header").replaceWith(page.querySelector("header"));
    document.title = page.title;
    document.querySelector("[autofocus]")?.focus();
  } catch {
    main.textContent = "The proxy did not answer. Reload the page to try again.";
  }
}

if (storage?.getItem(KEY)) document.documentElement.className = "waiting";

addEventListener("DOMContentLoaded", async () => {
  if (storage?.getItem(KEY)) await showWith(storage.getItem(KEY));
  localise();
  document.documentElement.className = "ready";
  if (storage?.getItem(KEY) && location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
});

function leaveKeyForm() {
  const query = new URLSearchParams(location.search);
  if (query.get("view") !== "key") return location.reload();
  query.delete("view");
  location.search = query;
}

addEventListener("submit", (event) => {
  const value = event.target.querySelector("input").value.trim();
  if (event.target.id === "key-form") {
    event.preventDefault();
    storage?.setItem(KEY, value);
    leaveKeyForm();
  } else if (event.target.id === "time-form") {
    event.preventDefault();
    const endOfMinute = new Date(new Date(value).getTime() + 60_000);
    const query = new URLSearchParams(location.search);
    query.set("until", endOfMinute.toISOString());
    query.delete("before");
    location.search = query;
  }
});

addEventListener("reset", () => {
  storage?.removeItem(KEY);
  leaveKeyForm();
});
