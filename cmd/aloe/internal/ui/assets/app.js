// Every page works without this script. It adds keys, the switch for the theme, the count of ticked
// letters, and parts of a page that keep themselves up to date.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// The theme is kept in a cookie, which outlasts the port, and lets the server paint it from the start.
function switchTheme() {
  const root = document.documentElement;
  const current = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
  document.cookie = `aloe-theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=strict`;
}

function countTicks() {
  const boxes = all("input[name=letter][type=checkbox]");
  const ticked = boxes.filter((box) => box.checked).length;
  for (const label of all("[data-ticked]")) label.textContent = ticked;
  const every = one("#tick-all");
  if (every) {
    every.checked = ticked > 0 && ticked === boxes.length;
    every.indeterminate = ticked > 0 && ticked < boxes.length;
  }
}

function moveRow(by) {
  const rows = all("[data-row]");
  const at = rows.indexOf(document.activeElement.closest("[data-row]"));
  const next = rows[Math.max(0, Math.min(at + by, rows.length - 1))];
  if (next) one("a", next).focus();
}

// press acts on the visible element that claims a key. A row's own element goes before the page's.
function press(key) {
  const row = document.activeElement.closest("[data-row]");
  const claims = all("[data-key]").filter((e) => e.dataset.key === key && e.checkVisibility());
  const target = claims.find((e) => row?.contains(e)) ?? claims.find((e) => !e.closest("[data-row]"));
  if (target?.matches("input[type=search]")) target.select();
  else target?.click();
  return target !== undefined;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
    if (event.key === "Escape") {
      event.preventDefault(); // a search field would lose its text
      event.target.blur();
    }
  } else if (event.key === "j" || event.key === "k") {
    moveRow(event.key === "j" ? 1 : -1);
  } else if (press(event.key)) {
    event.preventDefault();
  }
});

document.addEventListener("click", (event) => {
  if (event.target.closest("#theme")) switchTheme();
});

document.addEventListener("change", (event) => {
  if (event.target.id === "tick-all") {
    for (const box of all("input[name=letter][type=checkbox]")) box.checked = event.target.checked;
  }
  countTicks();
});

// A plan is for the options that it was made with, so it cannot be started once one has changed.
document.addEventListener("input", (event) => {
  if (event.target.closest("#options")) one("#start")?.setAttribute("disabled", "");
});

// patch makes a node equal to a fresh one and changes no more than it must, so that the focus, a
// selection of text and a click under way all survive. What the user has unfolded stays so.
function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName || node.id !== fresh.id) {
    node.replaceWith(fresh);
  } else if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
  } else {
    for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open" || node.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
      else node.removeAttribute(name);
    }
    const [old, children] = [[...node.childNodes], [...fresh.childNodes]];
    children.forEach((child, i) => (old[i] ? patch(old[i], child) : node.append(child)));
    old.slice(children.length).forEach((child) => child.remove());
  }
}

// An element with data-live is fetched again from that address, for as long as it has the attribute.
async function follow(part) {
  while (part.dataset.live) {
    await new Promise((resolve) => setTimeout(resolve, part.dataset.every));
    if (document.hidden) continue;
    let fresh = null;
    try {
      const response = await fetch(part.dataset.live);
      fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(part.id);
    } catch {
      // The notice below says so, and the next round tries again.
    }
    one("#offline").hidden = fresh !== null;
    if (fresh) patch(part, fresh);
  }
}

addEventListener("pageshow", countTicks);
addEventListener("DOMContentLoaded", () => all("[data-live]").forEach(follow));
