// A chart of parts of the whole over time. The pointer or the arrow keys pick the moment that its legend shows.

import { h } from "./dom.js";
import { moment, percent } from "./format.js";
import { redraw } from "./route.js";
import { cssPercent, name } from "./widgets.js";

/** @typedef {{name: string, colour: string, parts: number[]}} Series */

/** @type {{chart: string, time: number} | null} */
let picked = null;

/**
 * @param {{title: string, times: number[], spanMs: number, series: Series[], isStacked?: boolean}} chart
 */
export function chart({ title, times, spanMs, series, isStacked = false }) {
  const end = times.at(-1) ?? Date.now();
  // The little that a new leader has to show gets more of the width.
  const widthMs = Math.min(spanMs, Math.max(spanMs / 10, end - (times[0] ?? end)));
  /** @param {number} time */
  const x = (time) => Math.max(0, 1 - (end - time) / widthMs);
  const pickedAt = picked?.chart === title ? times.indexOf(picked.time) : -1;
  const shown = pickedAt < 0 ? times.length - 1 : pickedAt;

  /** @param {number | undefined} time */
  const pick = (time) => {
    picked = time === undefined ? null : { chart: title, time };
    redraw();
  };
  /** @param {PointerEvent & {currentTarget: HTMLElement}} event */
  const onpointermove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    pick(times.find((time) => x(time) >= (clientX - left) / width));
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = ({ key }) => {
    if (key === "ArrowLeft") pick(times[Math.max(0, shown - 1)]);
    if (key === "ArrowRight") pick(times[shown + 1]);
  };
  const leave = () => pick(undefined);

  const plot = h(
    "div.plot",
    { tabindex: 0, role: "img", "aria-label": title, onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
    h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, grid(), shapes(times.map(x), series, isStacked)),
    pickedAt >= 0 &&
      h("span.cursor", { style: { left: cssPercent(x(times[shown])) } }, h("span", null, moment(times[shown]))),
  );
  /** @param {Series} line */
  const entry = (line) => {
    const swatch = h("span.swatch", { style: { background: line.colour } });
    return h("li", { key: line.name }, swatch, name(line.name), h("b", null, percent(line.parts[shown] ?? 0)));
  };
  return h(
    "div.chart",
    null,
    h(
      "div.y-axis",
      null,
      [1, 0.5, 0].map((part) => h("span", null, percent(part))),
    ),
    plot,
    h(
      "div.x-axis",
      null,
      [1, 0.5, 0].map((back) => h("span", null, moment(end - back * widthMs))),
    ),
    h(
      "ul.legend",
      { "aria-live": pickedAt >= 0 && "polite" },
      series.length ? series.map(entry) : h("li", null, "Nothing was held in this time."),
    ),
  );
}

function grid() {
  return [0, 0.25, 0.5, 0.75, 1].map((y) => h("line.grid", { x1: 0, x2: 1, y1: y, y2: y }));
}

/**
 * @param {number[]} xs
 * @param {Series[]} series
 * @param {boolean} isStacked
 */
function shapes(xs, series, isStacked) {
  /** @param {number[]} parts */
  const points = (parts) => xs.map((x, index) => `${x.toFixed(4)} ${(1 - Math.min(1, parts[index])).toFixed(4)}`);
  let floor = xs.map(() => 0);
  return (xs.length ? series : []).map(({ colour, parts }) => {
    const top = parts.map((part, index) => part + floor[index]);
    const outline = `M${[...points(top), ...points(floor).reverse()].join("L")}Z`;
    if (isStacked) floor = top;
    return [
      h("path.area", { d: outline, class: isStacked && "stacked", style: { fill: colour } }),
      !isStacked && h("path.curve", { d: `M${points(top).join("L")}`, style: { stroke: colour } }),
    ];
  });
}
