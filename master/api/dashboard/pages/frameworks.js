// The frameworks.

import { get, list } from "../api.js";
import { h } from "../dom.js";
import { choice, tabs, textFilter } from "../filters.js";
import { count, sentence } from "../format.js";
import { poolEditor, poolSuggestions, priorityEditor } from "../overrides.js";
import { hrefWith } from "../route.js";
import { failedTasks, finishedTasks, ownPage, runningTasks, shareMeter, statusWithReason } from "../standing.js";
import { empty, heading, historyFault, link, name, noRows, notice, pager, table, time } from "../widgets.js";

const ROWS = 50;

/** @type {Page} */
export async function frameworks({ query: { search, pool, user, sort, after } }) {
  const show = choice("show", ["live", "waiting", "all"]);
  const query = { search, pool, user, sort: sort ?? "newest", after, waiting: show === "waiting", all: show === "all" };
  /** @type {[Listing<Framework>, Summary]} */
  const [listing, summary] = await Promise.all([
    list("frameworks", { ...query, why: true, limit: ROWS }),
    get("summary"),
  ]);
  const none =
    show === "waiting"
      ? empty("Nobody is waiting", "Every framework has what it asks for.")
      : noFrameworks("No frameworks");
  const draw = () => [
    heading(
      "Frameworks",
      "Each job, service and application, with what it has and what it waits for.",
      pool && h("a.button", { href: hrefWith({ pool: null }), title: "Show all pools" }, "Pool ", name(pool), " ×"),
      user && h("a.button", { href: hrefWith({ user: null }), title: "Show all users" }, "User ", name(user), " ×"),
      textFilter("search", "Name, user or pool"),
      tabs("show", [
        ["live", "Live"],
        ["waiting", "Waiting"],
        ["all", "Ended too"],
      ]),
    ),
    historyFault(summary),
    listing.warning && notice("wary", sentence(listing.warning)),
    h(
      "div.card",
      null,
      listing.rows.length
        ? table(columns(summary.total), listing.rows, (row) => row.id)
        : noRows(listing, ["search", "pool", "user"], none),
      pager(listing),
    ),
    poolSuggestions(),
  ];
  return { title: "Frameworks", draw };
}

/** @param {string} title */
export function noFrameworks(title) {
  return empty(title, "Run something, and it shows here at once.", "tender run --count 4 -- sleep 60");
}

/**
 * @param {Amounts} total
 * @returns {import("../widgets.js").Column<Framework>[]}
 */
function columns(total) {
  return [
    {
      title: "Framework",
      sort: "name",
      class: "name",
      cell: (row) => [link("frameworks", row.id, row.name), h("small", null, row.id, " ", ownPage(row, "a", "UI"))],
    },
    { title: "Status", class: "prose", cell: statusWithReason },
    { title: "Running", sort: "running", class: "number", cell: runningTasks },
    { title: "Pending", sort: "pending", class: "number", cell: (row) => count(row.pending) },
    { title: "Finished", sort: "finished", class: "number", cell: finishedTasks },
    { title: "Failed", sort: "failed", class: "number", cell: failedTasks },
    { title: "Share", sort: "share", class: "wide", cell: (row) => shareMeter(row, total) },
    { title: "User", sort: "user", cell: (row) => name(row.user) },
    { title: "Pool", sort: "pool", cell: poolEditor },
    { title: "Priority", sort: "priority", cell: priorityEditor },
    {
      title: "Submitted",
      sort: "newest",
      cell: (row) => [time(row.submitted), row.ended && h("small", null, "ended ", time(row.ended))],
    },
  ];
}
