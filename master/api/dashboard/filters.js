// Controls whose values live in the address.

import { h } from "./dom.js";
import { currentRoute, hrefWith, setQuery } from "./route.js";

const TYPING_PAUSE_MS = 200;
/** These hide no rows, so the page of the table stays. */
const OF_DISPLAY = ["resource"];

/** @type {Record<string, number>} */
const timers = {};

/**
 * @param {string} setting
 * @param {string} title
 */
export function textFilter(setting, title) {
  /** @param {{currentTarget: HTMLInputElement}} event */
  const oninput = ({ currentTarget: input }) => {
    clearTimeout(timers[setting]);
    timers[setting] = setTimeout(
      () => input.isConnected && setQuery({ [setting]: input.value.trim() }),
      TYPING_PAUSE_MS,
    );
  };
  const value = currentRoute().query[setting] ?? "";
  return h("input", { key: setting, type: "search", placeholder: title, "aria-label": title, value, oninput });
}

/**
 * @param {string} setting
 * @param {string} title
 * @param {string[]} choices
 */
export function menuFilter(setting, title, choices) {
  /** @param {{currentTarget: HTMLSelectElement}} event */
  const onchange = ({ currentTarget }) => setQuery({ [setting]: currentTarget.value });
  const chosen = currentRoute().query[setting] ?? "";
  // A link can ask for what the menu lacks, such as two states at once.
  const values = new Set([...choices, chosen].filter(Boolean));
  const options = [
    h("option", { value: "" }, title),
    [...values].map((value) => h("option", { value }, value.replaceAll(",", " or "))),
  ];
  return h("select", { key: setting, "aria-label": title, value: chosen, onchange }, options);
}

/**
 * Links that each give the setting one value. The first is its default.
 * @param {string} setting
 * @param {[string, string][]} choices Each with its title.
 */
export function tabs(setting, choices) {
  const chosen = choice(
    setting,
    choices.map(([value]) => value),
  );
  /** @param {[string, string]} entry */
  const tab = ([value, title]) => {
    const after = OF_DISPLAY.includes(setting) ? currentRoute().query.after : null;
    const target = hrefWith({ after, [setting]: value === choices[0][0] ? null : value });
    return h("a", { href: target, "aria-current": value === chosen && "true" }, title);
  };
  return h("div.tabs", { key: setting }, choices.map(tab));
}

/**
 * @param {string} setting
 * @param {string[]} values The first is the default.
 */
export function choice(setting, values) {
  return values.find((value) => value === currentRoute().query[setting]) ?? values[0];
}
