// What surrounds every page: the sections, the theme, and the keys that work everywhere.

import { h } from "./dom.js";
import { freshnessBadge, isStale, staleNotice } from "./freshness.js";
import { leave } from "./pages/sign-in.js";
import { currentRoute, href, redraw } from "./route.js";
import { name } from "./widgets.js";

const THEME = "tender.theme";
const SECTIONS = [
  { section: "", title: "Overview", key: "o" },
  { section: "pools", title: "Pools", key: "p" },
  { section: "frameworks", title: "Frameworks", key: "f" },
  { section: "services", title: "Services", key: "v" },
  { section: "schedules", title: "Schedules", key: "c" },
  { section: "agents", title: "Agents", key: "a" },
  { section: "tasks", title: "Tasks", key: "t" },
  { section: "scaling", title: "Scaling", key: "s" },
  { section: "usage", title: "Usage", key: "u" },
];

/**
 * @param {Session} session
 * @param {{key: string, content: Content, isLeft: boolean}} page It is left once another has been asked for.
 */
export function frame({ token }, page) {
  const links = SECTIONS.map(({ section, title, key }) =>
    h(
      "a",
      {
        href: href(section),
        title: `Press g, then ${key}`,
        "aria-current": section === currentRoute().section && "page",
      },
      title,
    ),
  );
  return [
    h("button.skip", { onclick: focusPage }, "Skip to the content"),
    h(
      "header",
      null,
      h(
        "a.brand",
        { href: href("") },
        h("img", { src: "dashboard/icon.svg", alt: "", width: 24, height: 24 }),
        "Tender",
      ),
      h("nav", { "aria-label": "Sections" }, links),
      freshnessBadge(),
      h("span.muted", { title: `The ${token.kind} token ${token.id}` }, name(token.user ?? token.kind)),
      h("button.quiet", { onclick: switchTheme }, isDark() ? "Light" : "Dark"),
      h("button.quiet", { onclick: leave }, "Sign out"),
    ),
    h(
      "main",
      { key: page.key, tabindex: -1, class: isStale() && "stale", "aria-busy": page.isLeft && "true" },
      h("div.alerts", { role: "alert" }, staleNotice()),
      page.content,
    ),
    h(
      "footer.muted",
      null,
      h("kbd", null, "/"),
      " searches. ",
      h("kbd", null, "g"),
      " and then ",
      SECTIONS.map(({ key, title }, index) => [index > 0 && " ", h("kbd", { title }, key)]),
      " goes to a section.",
    ),
  ];
}

export function focusPage() {
  document.querySelector("main")?.focus({ preventScroll: true });
}

function isDark() {
  return (
    (localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark"
  );
}

function switchTheme() {
  localStorage.setItem(THEME, isDark() ? "light" : "dark");
  redraw();
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

let lastKey = "";

/** @param {KeyboardEvent} event */
export function handleShortcut(event) {
  if (event.key === "Escape" && event.target instanceof Element && event.target.matches("input[type=search]"))
    focusPage();
  const isTyping =
    event.target instanceof Element && event.target.closest("input:not([type=checkbox]), select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = lastKey === "g" && SECTIONS.find(({ key }) => key === event.key);
  lastKey = event.key;
  if (target) location.assign(href(target.section));
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}
