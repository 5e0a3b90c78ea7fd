// What each user or pool has held and used over a period.

import { toast } from "../actions.js";
import { get, messageOf } from "../api.js";
import { barChart } from "../chart.js";
import { OF_THE_REST } from "../colours.js";
import { h } from "../dom.js";
import { choice, tabs } from "../filters.js";
import { count, dayAndTime, label, mainKinds, moment, percent, sentence, significant } from "../format.js";
import { href } from "../route.js";
import { csvOf, hoursHeld, layers, nameOf, PERIODS, ranked, reportsOf, stepNames, unit } from "../usage.js";
import { bar, card, empty, heading, historyFault, name, notice, swatch, table, unknown } from "../widgets.js";

const ROWS = 100;

/** @type {Page} */
export async function usage() {
  const by = choice("by", ["user", "pool"]) === "pool" ? "pool" : "user";
  const period = PERIODS[choice("period", Object.keys(PERIODS))];
  /** @type {Summary} */
  const summary = await get("summary");
  const reports = await reportsOf(by, period, Date.parse(summary.at));
  const { at, since, whole, inSteps } = reports;
  const kinds = kindsOf(summary, whole.rows);
  const kind = choice("resource", kinds);
  const { times, series, colours } = layers(reports, by, period, kind);
  const rows = ranked(whole.rows, kind);
  const warnings = new Set([...whole.warnings, ...inSteps.warnings].filter((it) => it !== summary.history_fault));

  const title = `${unit(kind)} held`;
  const chart = () =>
    inSteps.error
      ? empty("No chart", sentence(inSteps.error))
      : barChart({ title, times, series, ...stepNames(period) });
  const none = whole.error
    ? empty("No report", sentence(whole.error))
    : empty("Nothing ran in this time", "Run something, and it is counted here.", "tender run --count 4 -- sleep 60");
  const draw = () => [
    heading(
      "Usage",
      `What was held and used from ${dayAndTime(since)} until ${moment(at)}, running tasks included.`,
      tabs("by", [
        ["user", "Users"],
        ["pool", "Pools"],
      ]),
      tabs(
        "period",
        Object.entries(PERIODS).map(([value, { title }]) => [value, title]),
      ),
    ),
    historyFault(summary),
    [...warnings].map((warning) => notice("wary", sentence(warning))),
    rows.length === 0
      ? h("div.card", null, none)
      : [
          card(
            "Over time",
            tabs(
              "resource",
              kinds.map((kind) => [kind, label(kind)]),
            ),
            h("p.chart-unit.muted", null, title),
            chart(),
          ),
          card(
            `By ${by}`,
            h("button", { onclick: () => download(by, since) }, "Download CSV"),
            table(columns(by, kinds, colours), rows.slice(0, ROWS), nameOf),
            footnotes(rows, by),
          ),
        ],
    whole.worker_hours > 0 &&
      h("p.muted", null, `The autoscaler's workers ran for ${significant(whole.worker_hours)} hours in all.`),
  ];
  return { title: "Usage", draw };
}

/**
 * The resources that the cluster has, and those that it had in the period.
 * @param {Summary} summary
 * @param {UsageRow[]} rows
 */
function kindsOf({ total }, rows) {
  const held = rows.flatMap((row) => Object.entries(row.held)).filter(([, hours]) => hours > 0);
  return mainKinds({ ...total, ...Object.fromEntries(held) }).slice(0, 6);
}

/**
 * @param {Grouping} by
 * @param {string[]} kinds
 * @param {Map<string, string>} colours
 * @returns {import("../widgets.js").Column<UsageRow>[]}
 */
function columns(by, kinds, colours) {
  /** @param {UsageRow} row */
  const titled = (row) => [
    swatch(colours.get(nameOf(row)) ?? OF_THE_REST),
    h("a", { href: href("frameworks", "", { [by]: nameOf(row), show: "all" }) }, name(nameOf(row))),
  ];
  /** @type {(kind: string) => import("../widgets.js").Column<UsageRow>} */
  const held = (kind) => ({
    title: `${unit(kind)} held`,
    class: "number",
    cell: (row) => significant(hoursHeld(row, kind)),
  });
  return [
    { title: by === "user" ? "User" : "Pool", class: "name", cell: titled },
    { title: "Tasks", class: "number", cell: (row) => count(row.tasks) },
    held("cpus"),
    { title: "CPU-hours used", class: "number", cell: cpuHours },
    { title: "Used of held", class: "wide", cell: cpuRatio },
    ...kinds.filter((kind) => kind !== "cpus").map(held),
  ];
}

/** @param {UsageRow} row */
function cpuHours(row) {
  return row.cpu_hours === null ? unknown() : atLeast(row, row.cpu_hours, significant);
}

/** @param {UsageRow} row */
function cpuRatio(row) {
  if (row.cpu_hours === null) return unknown();
  const held = hoursHeld(row, "cpus");
  if (held === 0) return h("span.muted", null, "–");
  const part = row.cpu_hours / held;
  // A lower bound is rounded down, so that it stays true.
  const shown = row.is_cpu_incomplete ? Math.floor(100 * part) / 100 : part;
  return h("div.meter", null, h("span", null, atLeast(row, shown, percent)), bar(part));
}

/**
 * A figure, which is a lower bound if some CPU time was not measured. A bound of zero says nothing.
 * @param {UsageRow} row
 * @param {number} figure
 * @param {(figure: number) => string} format
 */
function atLeast({ is_cpu_incomplete: isIncomplete }, figure, format) {
  if (!isIncomplete) return format(figure);
  return figure > 0 ? `≥ ${format(figure)}` : unknown();
}

/**
 * @param {UsageRow[]} rows
 * @param {Grouping} by
 */
function footnotes(rows, by) {
  const hasBounds = rows.slice(0, ROWS).some((row) => row.is_cpu_incomplete && row.cpu_hours !== null);
  const notes = [
    rows.length > ROWS && `These are the ${ROWS} that held most; the CSV has all ${count(rows.length)}.`,
    hasBounds && "≥ means that the CPU time of some tasks was not measured.",
    by === "pool" && "A pool counts without those below it.",
  ].filter(Boolean);
  return notes.length > 0 && h("p.footnote.muted", null, notes.join(" "));
}

/**
 * A plain link would not carry the pass.
 * @param {Grouping} by
 * @param {number} since
 */
async function download(by, since) {
  try {
    const href = URL.createObjectURL(await csvOf(by, since));
    Object.assign(document.createElement("a"), { href, download: `tender-usage-by-${by}.csv` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    toast("bad", sentence(messageOf(error)));
  }
}
