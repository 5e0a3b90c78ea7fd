// Charts over time. The pointer or the arrow keys pick the moment that a legend shows.

import { h } from "./dom.js";
import { compact, moment, percent, significant, sum } from "./format.js";
import { redraw } from "./route.js";
import { cssPercent, name, swatch } from "./widgets.js";

/** How much of its period's width a bar fills. */
const BAR_WIDTH = 0.8;

/** @type {{chart: string, time: number} | null} */
let picked = null;

/**
 * Parts of the whole, as sampled. Nothing is drawn between samples that are more than `gapMs` apart.
 * @param {{title: string, times: number[], spanMs: number, gapMs: number, series: Series[], isStacked?: boolean}} chart
 */
export function areaChart({ title, times, spanMs, gapMs, series, isStacked = false }) {
  const end = times.at(-1) ?? Date.now();
  // The little that a new cluster has to show gets more of the width.
  const widthMs = Math.min(spanMs, Math.max(spanMs / 10, end - (times[0] ?? end)));
  const xs = times.map((time) => Math.max(0, 1 - (end - time) / widthMs));
  return figure({
    title,
    times,
    xs,
    series,
    shapes: areas(xs, runs(times, gapMs), series, isStacked),
    xLabels: [1, 0.5, 0].map((back) => moment(end - back * widthMs)),
    yLabels: [1, 0.5, 0].map(percent),
    caption: moment,
    reading: ({ values }, index = values.length - 1) => (values.length ? percent(values[index]) : "–"),
  });
}

/**
 * A stacked bar for each period. Until one is picked, the legend shows their sums.
 * @param {object} chart
 * @param {string} chart.title
 * @param {number[]} chart.times When each period starts.
 * @param {Series[]} chart.series
 * @param {(start: number) => string} chart.tick What the axis calls a period.
 * @param {(start: number) => string} chart.caption What the cursor calls it.
 */
export function barChart({ title, times, series, tick, caption }) {
  const xs = times.map((_, index) => (index + 0.5) / times.length);
  const heights = times.map((_, index) => sum(series.map(({ values }) => values[index])));
  const top = roundUp(Math.max(...heights) || 1);
  return figure({
    title,
    times,
    xs,
    series,
    shapes: bars(xs, series, top),
    xLabels: [0, Math.floor(times.length / 2), times.length - 1].map((index) => tick(times[index])),
    yLabels: [top, top / 2, 0].map(compact),
    caption,
    reading: ({ values }, index) => significant(index === undefined ? sum(values) : values[index]),
  });
}

/**
 * The axes, the cursor and the legend around some shapes, which lie in a unit square.
 * @param {object} parts
 * @param {string} parts.title
 * @param {number[]} parts.times
 * @param {number[]} parts.xs Where each time is.
 * @param {Series[]} parts.series
 * @param {Content} parts.shapes
 * @param {string[]} parts.xLabels
 * @param {string[]} parts.yLabels
 * @param {(time: number) => string} parts.caption
 * @param {(line: Series, pickedAt?: number) => string} parts.reading What the legend says of a series.
 */
function figure({ title, times, xs, series, shapes, xLabels, yLabels, caption, reading }) {
  const pickedAt = picked?.chart === title ? times.indexOf(picked.time) : -1;
  const isPicked = pickedAt >= 0;
  const plot = h(
    "div.plot",
    { tabindex: 0, role: "img", "aria-label": title, ...pickers(title, times, xs, pickedAt) },
    h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, grid(), shapes),
    isPicked &&
      h("span.cursor", { style: { "--at": cssPercent(xs[pickedAt]) } }, h("span", null, caption(times[pickedAt]))),
  );
  /** @param {Series} line */
  const entry = (line) => {
    const value = h("b", null, reading(line, isPicked ? pickedAt : undefined));
    return h("li", { key: line.name }, swatch(line.colour), name(line.name), value);
  };
  /** @param {string} text */
  const tick = (text) => h("span", null, text);
  return h(
    "div.chart",
    null,
    h("div.y-axis", null, yLabels.map(tick)),
    plot,
    h("div.x-axis", null, xLabels.map(tick)),
    h(
      "ul.legend",
      { "aria-live": isPicked && "polite" },
      series.length ? series.map(entry) : h("li", null, "Nothing was held in this time."),
    ),
  );
}

/**
 * The handlers by which one of a chart's times is picked.
 * @param {string} chart
 * @param {number[]} times
 * @param {number[]} xs
 * @param {number} pickedAt
 */
function pickers(chart, times, xs, pickedAt) {
  /** @param {number | undefined} time */
  const pick = (time) => {
    picked = time === undefined ? null : { chart, time };
    redraw();
  };
  /** @param {PointerEvent & {currentTarget: HTMLElement}} event */
  const pickNearest = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const distances = xs.map((x) => Math.abs(x - (clientX - left) / width));
    pick(times[distances.indexOf(Math.min(...distances))]);
  };
  return {
    onpointermove: pickNearest,
    onpointerdown: pickNearest,
    /** @param {PointerEvent} event */
    onpointerleave: ({ pointerType }) => {
      // A finger has to be lifted before what it has picked can be read.
      if (pointerType !== "touch") pick(undefined);
    },
    /** @param {KeyboardEvent} event */
    onkeydown: ({ key }) => {
      if (key === "ArrowLeft") pick(pickedAt < 0 ? times.at(-1) : times[Math.max(0, pickedAt - 1)]);
      if (key === "ArrowRight") pick(times[pickedAt + 1]);
    },
    onblur: () => pick(undefined),
  };
}

function grid() {
  return [0, 0.25, 0.5, 0.75, 1].map((y) => h("line.grid", { x1: 0, x2: 1, y1: y, y2: y }));
}

/**
 * The indexes of the times, split at each gap.
 * @param {number[]} times
 * @param {number} gapMs
 */
function runs(times, gapMs) {
  /** @type {number[][]} */
  const all = [];
  for (const [index, time] of times.entries()) {
    if (index === 0 || time - times[index - 1] > gapMs) all.push([]);
    all.at(-1)?.push(index);
  }
  return all;
}

/**
 * @param {number} x
 * @param {number} height
 */
function point(x, height) {
  return `${x.toFixed(4)} ${(1 - Math.min(1, height)).toFixed(4)}`;
}

/**
 * @param {number[]} xs
 * @param {number[][]} runs
 * @param {Series[]} series
 * @param {boolean} isStacked
 */
function areas(xs, runs, series, isStacked) {
  /** @type {(run: number[], heights: number[]) => string} */
  const along = (run, heights) => run.map((index) => point(xs[index], heights[index])).join("L");
  let floor = xs.map(() => 0);
  return series.map(({ colour, values }) => {
    const top = values.map((value, index) => value + floor[index]);
    const outlines = runs.map((run) => `M${along(run, top)}L${along(run.toReversed(), floor)}Z`);
    // A step of no length makes a dot of a sample that stands alone.
    const curves = runs.map((run) => `M${along(run, top)}h0`);
    if (isStacked) floor = top;
    return [
      h("path.area", { d: outlines.join(""), class: isStacked && "stacked", style: { fill: colour } }),
      !isStacked && h("path.curve", { d: curves.join(""), style: { stroke: colour } }),
    ];
  });
}

/**
 * @param {number[]} xs
 * @param {Series[]} series
 * @param {number} whole The value at the top of the chart.
 */
function bars(xs, series, whole) {
  const half = BAR_WIDTH / xs.length / 2;
  let floor = xs.map(() => 0);
  return series.map(({ colour, values }) => {
    const top = values.map((value, index) => value / whole + floor[index]);
    const outlines = xs.map((x, index) => {
      const left = [point(x - half, floor[index]), point(x - half, top[index])];
      const right = [point(x + half, top[index]), point(x + half, floor[index])];
      return values[index] > 0 ? `M${[...left, ...right].join("L")}Z` : "";
    });
    floor = top;
    return h("path.area.stacked", { d: outlines.join(""), style: { fill: colour } });
  });
}

/**
 * The next number whose half also reads well on an axis.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((factor) => factor * power >= value) ?? 10);
}
