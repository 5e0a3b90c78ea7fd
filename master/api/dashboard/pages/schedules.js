// The schedules: when each runs next, and how its last run went.

import { killButton } from "../actions.js";
import { get, list, mayActFor, path } from "../api.js";
import { h } from "../dom.js";
import { count, sentence } from "../format.js";
import { href } from "../route.js";
import { badge, empty, heading, link, name, noRows, pager, table, time } from "../widgets.js";

const ROWS = 100;

/** @type {Page} */
export async function schedules({ query: { after } }) {
  /** @type {[Listing<Schedule>, Summary]} */
  const [listing, { at: now }] = await Promise.all([list("schedules", { after, limit: ROWS }), get("summary")]);
  const none = empty(
    "No schedules",
    "A schedule submits a job at the times that a cron expression gives.",
    "tender run --schedule '30 2 * * *' -- ./backup.sh",
  );
  const draw = () => [
    heading("Schedules", "The jobs that run again and again. Times are in this browser's time zone."),
    h(
      "div.card",
      null,
      listing.rows.length ? table(columns(now), listing.rows, (row) => row.id) : noRows(listing, [], none),
      pager(listing),
    ),
  ];
  return { title: "Schedules", draw };
}

/**
 * @param {string} now By the master's clock.
 * @returns {import("../widgets.js").Column<Schedule>[]}
 */
function columns(now) {
  return [
    { title: "Schedule", class: "name", cell: (row) => [name(row.name), h("small", null, row.id)] },
    { title: "Last run", class: "prose", cell: lastRun },
    { title: "Next run", cell: (row) => nextRun(row, now) },
    { title: "When", cell: (row) => [h("code", null, name(row.schedule)), h("small", null, name(row.timezone))] },
    { title: "Runs", class: "number", cell: runs },
    { title: "User", cell: (row) => name(row.user) },
    { title: "Pool", cell: (row) => name(row.pool) },
    {
      title: "",
      class: "number",
      cell: (row) =>
        mayActFor(row.user) &&
        killButton(path`schedules/${row.id}`, row.name, "The schedule ends, and any run that is live is killed."),
    },
  ];
}

/** @param {Schedule} schedule */
function lastRun({ last_run: run, last_status: status, last_started: started, fault }) {
  return [
    run && status
      ? [badge(status), " ", link("frameworks", run, run), h("small", null, "submitted ", time(started))]
      : h("span.muted", null, "none yet"),
    fault && h("small.bad", null, "The run that was due last was left out. ", name(sentence(fault))),
  ];
}

/**
 * @param {Schedule} schedule
 * @param {string} now
 */
function nextRun({ next, last_state: state, overlap }, now) {
  if (next === null) return h("span.muted", null, "never");
  const isHeldUp = next < now && state === "live" && !overlap;
  return [time(next), isHeldUp && h("small.wary", null, "waits for the last run to end")];
}

/** @param {Schedule} schedule */
function runs({ runs: number, name: search, user }) {
  return number === 0 ? "0" : h("a", { href: href("frameworks", "", { search, user, show: "all" }) }, count(number));
}
