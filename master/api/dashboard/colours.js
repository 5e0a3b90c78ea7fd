// The colours of users and pools in charts.

/** How many colours the theme has for series. */
export const COLOURS = 8;
export const OF_THE_REST = "var(--faint)";

/** How many names have their colours remembered, of users and of pools each. */
const REMEMBERED = 256;

/**
 * Gives names that are shown together a colour each. A name keeps its colour from one chart to the next and across
 * reloads, unless more names have been seen than there are colours, and it meets an earlier one that has the same.
 * @param {Grouping} grouping
 * @param {string[]} names At most `COLOURS`.
 */
export function coloursOf(grouping, names) {
  const stored = `tender.colours.${grouping}`;
  /** @type {Map<string, number>} */
  const known = new Map(JSON.parse(sessionStorage.getItem(stored) ?? "[]"));
  /** @type {Map<string, number>} */
  const chosen = new Map();
  for (const [name, colour] of known) {
    if (names.includes(name) && !hasColour(chosen, colour)) chosen.set(name, colour);
  }
  for (const name of names.filter((it) => !chosen.has(it)).sort()) {
    const free = preferences(name).filter((colour) => !hasColour(chosen, colour));
    const colour = free.find((it) => !hasColour(known, it)) ?? free[0];
    chosen.set(name, colour);
    known.set(name, colour);
  }
  const latest = [...known].filter(([name], index) => chosen.has(name) || index >= known.size - REMEMBERED);
  sessionStorage.setItem(stored, JSON.stringify(latest));
  return new Map([...chosen].map(([name, colour]) => [name, `var(--series-${colour})`]));
}

/**
 * @param {Map<string, number>} colours
 * @param {number} colour
 */
function hasColour(colours, colour) {
  return [...colours.values()].includes(colour);
}

/**
 * Every colour, in an order that depends only on the name, so that a shared link looks much the same to everyone.
 * @param {string} name
 */
function preferences(name) {
  const first = new TextEncoder().encode(name).reduce((hash, byte) => (31 * hash + byte) % 65_521, 0);
  return Array.from({ length: COLOURS }, (_, index) => (first + index) % COLOURS);
}
