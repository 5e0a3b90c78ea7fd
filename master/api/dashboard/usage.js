// Reports of usage: their periods, how often they are asked for, and the series that a chart makes of them.

import { get, isOfInput, messageOf, request, session } from "./api.js";
import { COLOURS, coloursOf, OF_THE_REST } from "./colours.js";
import { dayAndTime, label, of } from "./format.js";

const HOUR_MS = 3_600_000;
const DAY_HOURS = 24;
/** What a warning is about can soon be over, as is a new leader's wait for its agents. */
const DOUBTFUL_FRESH_MS = 30_000;
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/** @typedef {{title: string, steps: number, stepHours: number, freshMs: number}} Period */

/**
 * A longer period costs the master more, and changes less from one minute to the next.
 * @type {Record<string, Period>}
 */
export const PERIODS = {
  "24h": { title: "Day", steps: 24, stepHours: 1, freshMs: 10_000 },
  "7d": { title: "Week", steps: 7, stepHours: DAY_HOURS, freshMs: 60_000 },
  "30d": { title: "30 days", steps: 30, stepHours: DAY_HOURS, freshMs: 120_000 },
  "1y": { title: "Year", steps: 52, stepHours: 7 * DAY_HOURS, freshMs: 600_000 },
};

/** @typedef {{at: number, since: number, whole: UsageReport, inSteps: UsageReport}} Reports */

/** @type {Map<string, {at: number, freshMs: number, reports: Promise<Reports>}>} */
const known = new Map();

/**
 * Asks the master only if its last answer is no longer fresh.
 * @param {Grouping} by
 * @param {Period} period
 * @param {number} now By the master's clock.
 */
export async function reportsOf(by, period, now) {
  const key = `${session()?.token.id} ${by} ${period.title}`;
  const last = known.get(key);
  if (last && Math.abs(now - last.at) < last.freshMs) return last.reports;
  const entry = { at: now, freshMs: period.freshMs, reports: ask(by, period, now) };
  known.set(key, entry);
  try {
    const { whole } = await entry.reports;
    if (whole.error || whole.warnings.length > 0) entry.freshMs = Math.min(entry.freshMs, DOUBTFUL_FRESH_MS);
  } catch {
    known.delete(key);
  }
  return entry.reports;
}

/**
 * The whole cannot be added up from the steps, as a task counts in each one that it ran in.
 * @param {Grouping} by
 * @param {Period} period
 * @param {number} now
 * @returns {Promise<Reports>}
 */
async function ask(by, period, now) {
  const since = startOf(period, now);
  const query = { by, since: new Date(since).toISOString() };
  const [whole, inSteps] = await Promise.all([report(query), report({ ...query, step: `${period.stepHours}h` })]);
  return { at: now, since, whole, inSteps };
}

/**
 * A report that the master refuses, as for its size, is empty and has the complaint.
 * @param {Query} query
 * @returns {Promise<UsageReport>}
 */
async function report(query) {
  try {
    return await get("usage", query);
  } catch (error) {
    if (!isOfInput(error)) throw error;
    return { rows: [], worker_hours: 0, warnings: [], error: messageOf(error) };
  }
}

/**
 * @param {Grouping} by
 * @param {number} since
 */
export async function csvOf(by, since) {
  const query = { by, since: new Date(since).toISOString(), format: "csv" };
  return (await request("GET", "usage", { query })).blob();
}

/**
 * A period begins on a whole hour of UTC, as the master has exact totals for those. One of days begins at the first
 * such hour of a local day.
 * @param {Period} period
 * @param {number} now
 */
function startOf({ steps, stepHours }, now) {
  if (stepHours < DAY_HOURS) return (Math.floor(now / HOUR_MS) + 1 - steps * stepHours) * HOUR_MS;
  const today = new Date(now);
  const days = (steps * stepHours) / DAY_HOURS;
  const midnight = new Date(today.getFullYear(), today.getMonth(), today.getDate() + 1 - days);
  return Math.ceil(midnight.getTime() / HOUR_MS) * HOUR_MS;
}

/**
 * What a chart calls a step: on its axis by the hour or day that it starts with, and in its caption by all its days.
 * @param {Period} period
 * @returns {Record<"tick" | "caption", (start: number) => string>}
 */
export function stepNames({ stepHours }) {
  if (stepHours < DAY_HOURS) return { tick: CLOCK.format, caption: dayAndTime };
  // Steps are all of one length, so midnight is an hour off once the clocks have changed. Noon is on the right day.
  const [firstNoon, lastNoon] = [DAY_HOURS / 2, stepHours - DAY_HOURS / 2].map((hours) => hours * HOUR_MS);
  return {
    tick: (start) => DAY.format(start + firstNoon),
    caption: (start) => DAY.formatRange(start + firstNoon, start + lastNoon),
  };
}

/** @param {string} kind */
export function unit(kind) {
  if (kind === "cpus" || kind === "gpus") return `${label(kind).slice(0, -1)}-hours`;
  return kind === "mem" ? "GiB-hours" : `${kind}-hours`;
}

/**
 * In the kind's `unit`.
 * @param {UsageRow} row
 * @param {string} kind
 */
export function hoursHeld(row, kind) {
  return of(row.held, kind) / (kind === "mem" ? 1024 : 1);
}

/** @param {UsageRow} row */
export function nameOf(row) {
  return row.user ?? row.pool ?? "";
}

/**
 * Those who held most come first.
 * @param {UsageRow[]} rows
 * @param {string} kind
 */
export function ranked(rows, kind) {
  return rows.toSorted((one, other) => hoursHeld(other, kind) - hoursHeld(one, kind));
}

/**
 * A layer for each of those who held most, and one for all the rest.
 * @param {Reports} reports
 * @param {Grouping} by
 * @param {Period} period
 * @param {string} kind
 * @returns {{times: number[], series: Series[], colours: Map<string, string>}}
 */
export function layers({ since, whole, inSteps }, by, period, kind) {
  const stepMs = period.stepHours * HOUR_MS;
  /** @param {UsageRow} row */
  const stepOf = (row) => Math.round((Date.parse(row.since ?? "") - since) / stepMs);
  // A change of the clocks can leave an hour over for one more step.
  const steps = inSteps.rows.reduce((most, row) => Math.max(most, stepOf(row) + 1), period.steps);
  const times = Array.from({ length: steps }, (_, index) => since + index * stepMs);

  const holders = ranked(whole.rows, kind).filter((row) => hoursHeld(row, kind) > 0);
  const names = holders.slice(0, COLOURS).map(nameOf);
  const colours = coloursOf(by, names);
  /** @type {(name: string) => Series} */
  const layer = (name) => ({ name, colour: colours.get(name) ?? OF_THE_REST, values: times.map(() => 0) });
  const [series, rest] = [names.map(layer), layer(`Other ${by}s`)];
  for (const row of inSteps.rows) {
    const { values } = series[names.indexOf(nameOf(row))] ?? rest;
    values[stepOf(row)] += hoursHeld(row, kind);
  }
  return { times, series: rest.values.some(Boolean) ? [...series, rest] : series, colours };
}
