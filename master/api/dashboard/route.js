// All that chooses what is shown is in the address, so any view can be shared.

import { queryString } from "./api.js";

/** @returns {Route} */
export function currentRoute() {
  const [, section = "", id = "", query = ""] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/) ?? [];
  return { section, id, query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} section
 * @param {string} [id]
 * @param {Query} [query]
 */
export function href(section, id = "", query = {}) {
  return `#/${section}${id && `/${id}`}${queryString(query)}`;
}

/**
 * The present page with other settings, from its first row unless they say otherwise.
 * @param {Query} changes
 */
export function hrefWith(changes) {
  const { section, id, query } = currentRoute();
  return href(section, id, { ...query, after: null, ...changes });
}

/**
 * Goes there, without a further step in the browser's history.
 * @param {Query} changes
 */
export function setQuery(changes) {
  location.replace(hrefWith(changes));
}

/** Has the page load its data again. */
export function reload() {
  dispatchEvent(new Event("reload"));
}

/** Has the page draw again from the data that it has. Not at once, as drawing can itself cause a blur that asks for this. */
export function redraw() {
  queueMicrotask(() => dispatchEvent(new Event("redraw")));
}
