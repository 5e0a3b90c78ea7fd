// Every agent as a cell whose shade says how full it is. Few are links with names; many are painted.

import { h } from "./dom.js";
import { label, plural } from "./format.js";
import { href, redraw } from "./route.js";
import { name } from "./widgets.js";

const MOST_NAMED = 48;
const AREA_HEIGHT = 260;
const [SMALLEST_CELL, LARGEST_CELL] = [4, 28];
const SHADES = ["heat-0", "heat-1", "heat-2", "heat-3", "heat-4", "heat-5"];

/** The cell under the pointer, or where the arrow keys have led. */
let picked = -1;
let grid = { cell: 1, columns: 1 };

/**
 * The attributes that colour a cell: by how full its agent is if that is active, and otherwise by its status.
 * @param {HeatMap} map
 * @param {number} index
 */
function shade({ statuses, percents }, index) {
  const status = statuses[index];
  return status === "active" ? { class: SHADES[Math.ceil((percents[index] ?? 0) / 20)] } : ofStatus(status);
}

/** @param {string} status */
function ofStatus(status) {
  return { class: `heat-status heat-${status}`, "data-status": status };
}

/**
 * @param {HeatMap} map
 * @param {number} index
 */
function status({ statuses, percents, resources }, index) {
  const [percent, kind] = [percents[index], resources[index]];
  if (statuses[index] !== "active") return statuses[index];
  if (percent === null || kind === null) return "has none";
  return percent === 0 ? "0%" : `${label(kind)} ${percent}%`;
}

/** @param {HeatMap} map */
export function heatMap(map) {
  const isPicked = picked >= 0 && picked < map.ids.length;
  const caption = isPicked ? [name(map.names[picked]), `: ${status(map, picked)}`] : plural(map.ids.length, "agent");
  const swatches = SHADES.map((style) => h("span.swatch", { class: style }));
  const others = [...new Set(map.statuses)].filter((it) => it !== "active").sort();
  const scale = [
    h("li", null, "Idle", swatches, "Full"),
    others.map((it) => h("li", { key: it }, h("span.swatch", ofStatus(it)), it)),
  ];
  // The legend comes first, as the canvas takes its colours from it.
  return h(
    "div.heat-map",
    null,
    h("ul.legend", null, scale, h("li.caption", { "aria-live": "polite" }, caption)),
    map.ids.length > MOST_NAMED ? canvas(map) : tiles(map),
  );
}

/** @param {HeatMap} map */
function tiles(map) {
  const tile = map.ids.map((id, index) => {
    const props = { key: id, href: href("agents", id), ...shade(map, index) };
    return h("a", props, name(map.names[index]), h("b", null, status(map, index)));
  });
  return h("div.heat-tiles", null, tile);
}

/** @param {HeatMap} map */
function canvas(map) {
  /** @param {number} index */
  const pick = (index) => {
    if (index === picked) return;
    picked = index;
    redraw();
  };
  const open = () => map.ids[picked] && location.assign(href("agents", map.ids[picked]));
  /** @param {PointerEvent} event */
  const onpointermove = ({ offsetX, offsetY }) => {
    const column = Math.floor(offsetX / grid.cell);
    pick(column < grid.columns ? Math.floor(offsetY / grid.cell) * grid.columns + column : -1);
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    /** @type {Record<string, number>} */
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid.columns, ArrowDown: grid.columns };
    if (event.key === "Enter") open();
    if (!(event.key in steps)) return;
    event.preventDefault();
    pick(picked < 0 ? 0 : Math.max(0, Math.min(map.ids.length - 1, picked + steps[event.key])));
  };
  return h("canvas", {
    tabindex: 0,
    "aria-label": "Heat map. The arrow keys pick an agent, and Enter opens it.",
    paint: (/** @type {HTMLCanvasElement} */ element) => paint(element, map),
    onpointermove,
    onpointerdown: onpointermove,
    onkeydown,
    onclick: open,
    onpointerleave: () => pick(-1),
    onblur: () => pick(-1),
  });
}

/**
 * @param {HTMLCanvasElement} element
 * @param {HeatMap} map
 */
function paint(element, map) {
  const width = element.clientWidth;
  const cell = Math.max(
    SMALLEST_CELL,
    Math.min(LARGEST_CELL, Math.floor(Math.sqrt((width * AREA_HEIGHT) / map.ids.length))),
  );
  const columns = Math.max(1, Math.floor(width / cell));
  grid = { cell, columns };
  const height = Math.ceil(map.ids.length / columns) * cell;
  element.style.height = `${height}px`;
  Object.assign(element, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = element.getContext("2d");
  if (!context) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  const side = cell - (cell > 12 ? 2 : 1);
  /** @type {(index: number) => [number, number, number, number]} */
  const square = (index) => [(index % columns) * cell, Math.floor(index / columns) * cell, side, side];
  for (const [style, indexes] of Map.groupBy(map.ids.keys(), (index) => shade(map, index).class)) {
    context.fillStyle = getComputedStyle(
      document.getElementsByClassName(`swatch ${style}`)[0] ?? element,
    ).backgroundColor;
    for (const index of indexes) context.fillRect(...square(index));
  }
  Object.assign(context, { strokeStyle: getComputedStyle(element).color, lineWidth: 2 });
  if (picked >= 0 && picked < map.ids.length) context.strokeRect(...square(picked));
}
