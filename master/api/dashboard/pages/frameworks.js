// The frameworks, and one of them.

import { change, editable, killButton } from "../actions.js";
import { get, isOperator, list, mayActFor, path } from "../api.js";
import { frameworkCost } from "../cost.js";
import { h } from "../dom.js";
import { choice, tabs, textFilter } from "../filters.js";
import { count, percent, plural, resources, sentence, share } from "../format.js";
import { href, hrefWith, redraw } from "../route.js";
import {
  badge,
  bar,
  card,
  commandCard,
  empty,
  facts,
  heading,
  historyFault,
  link,
  mark,
  name,
  noRows,
  notice,
  pager,
  table,
  time,
  unknown,
} from "../widgets.js";
import { latestTasks } from "./tasks.js";

const ROWS = 50;
const PRIORITIES = ["very-high", "high", "normal", "low", "very-low"];
const LIVE = ["active", "disconnected", "queued", "starting"];

/** @type {string[]} */
let knownPools = [];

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
      "Each job and service, with what it has and what it waits for.",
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
    poolList(),
  ];
  return { title: "Frameworks", draw };
}

/** @type {Page} */
export async function framework({ id }) {
  /** @type {[FrameworkDetail, Summary]} */
  const [it, summary] = await Promise.all([get(path`frameworks/${id}`), get("summary")]);
  const tasks = await latestTasks({ framework: it.id, all: true }, "There is no record of any.");
  const isLive = LIVE.includes(it.state);
  const hasCost = !isLive || it.cpu_seconds !== null || it.peak_mem !== null;
  const driver = it.driver_runs.at(-1);
  const kill = killButton(path`frameworks/${it.id}`, it.name, "All its tasks end with it.");
  const draw = () => [
    heading(name(it.name), `Framework ${it.id}`, isLive && mayActFor(it.user) && kill),
    it.why?.waiting && notice("wary", it.why.reason),
    historyFault(summary),
    h(
      "div.card",
      null,
      facts([
        ["State", badge(it.state)],
        ["Submitted", time(it.submitted)],
        ["Ended", !isLive && time(it.ended)],
        ["User", name(it.user)],
        ["Its own page", isLive && ownPage(it.report.link)],
        ["Pool", poolEditor(it)],
        ["Priority", priorityEditor(it)],
        ["Finished", finished(it)],
        ["Failed", failed(it)],
        ...(isLive || it.running > 0 ? holdings(it, summary.total) : []),
        ...(hasCost ? frameworkCost(it, tasks.listing) : []),
        [
          "Driver",
          driver && [link("tasks", driver.task, driver.task), driver.reason && h("small", null, name(driver.reason))],
        ],
      ]),
    ),
    commandCard(it.command),
    Object.keys(it.report).length > 0 && card("What it reports", null, facts(Object.entries(it.report))),
    it.unlisted > 0 && notice("wary", unlisted(it.unlisted)),
    tasks.draw(),
    poolList(),
  ];
  return { title: it.name, draw };
}

/**
 * @param {Framework} framework
 * @param {Amounts} total
 * @returns {[string, Content][]}
 */
function holdings(framework, total) {
  return [
    ["Running", count(framework.running)],
    ["Pending", count(framework.pending)],
    ["Holds", resources(framework.used)],
    ["Share", shareMeter(framework, total)],
    ["Fair share", resources(framework.fair_share)],
  ];
}

/** @param {Framework} framework */
function finished({ finished: tasks }) {
  return tasks === null ? unknown() : count(tasks);
}

/** @param {Framework} framework */
function failed({ failed: tasks }) {
  return tasks === null ? unknown() : h("span", { class: tasks > 0 && "bad" }, count(tasks));
}

/** @param {number} tasks */
function unlisted(tasks) {
  return `The history has no details of ${plural(tasks, "ended task")}, which the counts include but the list does not.`;
}

/** @param {string} title */
export function noFrameworks(title) {
  return empty(title, "Run something, and it shows here at once.", "tender run --count 4 -- sleep 60");
}

/**
 * @param {Framework} framework
 * @param {Amounts} total
 */
export function shareMeter({ used, fair_share, state }, total) {
  if (!LIVE.includes(state)) return h("span.muted", null, "–");
  const [has, due] = [share(used, total), share(fair_share, total)];
  const text = h("span", null, percent(has), h("span.muted", null, ` · fair ${percent(due)}`));
  return h(
    "div.meter",
    { title: `Holds ${resources(used)}. Fair share: ${resources(fair_share)}.` },
    text,
    bar(has, due > 0 && mark("fair", due)),
  );
}

/** @param {Framework} framework */
export function shortReason({ why }) {
  return (
    why?.waiting && h("span.clamped", { title: why.reason }, sentence(why.cause.replace(/^It waits because /, "")))
  );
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
      cell: (row) => [link("frameworks", row.id, row.name), h("small", null, row.id)],
    },
    {
      title: "Submitted",
      sort: "newest",
      cell: (row) => [time(row.submitted), row.ended && h("small", null, "ended ", time(row.ended))],
    },
    { title: "User", sort: "user", cell: (row) => name(row.user) },
    { title: "Pool", sort: "pool", cell: poolEditor },
    { title: "Priority", sort: "priority", cell: priorityEditor },
    { title: "Finished", sort: "finished", class: "number", cell: finished },
    { title: "Failed", sort: "failed", class: "number", cell: failed },
    { title: "Running", sort: "running", class: "number", cell: (row) => count(row.running) },
    { title: "Pending", sort: "pending", class: "number", cell: (row) => count(row.pending) },
    { title: "Share", sort: "share", class: "wide", cell: (row) => shareMeter(row, total) },
    {
      title: "Status",
      class: "prose",
      cell: (row) => [badge(row.state === "active" && row.why?.waiting ? "waiting" : row.state), shortReason(row)],
    },
  ];
}

/** @param {Framework} framework */
function priorityEditor({ id, name: title, priority, state }) {
  if (!isOperator() || !LIVE.includes(state)) return priority;
  /** @param {string} wanted */
  const apply = (wanted) =>
    change("PUT", path`frameworks/${id}/priority`, { priority: wanted }, `${title} now has the priority ${wanted}.`);
  const options = PRIORITIES.map((value) => h("option", { value }, value));
  return h("select.inline", { "aria-label": `Priority of ${title}`, ...editable(priority, apply) }, options);
}

/** @param {Framework} framework */
function poolEditor({ id, name: title, pool, state }) {
  if (!isOperator() || !LIVE.includes(state)) return h("a", { href: href("frameworks", "", { pool }) }, name(pool));
  /** @param {string} wanted */
  const apply = (wanted) =>
    change("PUT", path`frameworks/${id}/pool`, { pool: wanted }, `${title} is now in the pool ${wanted}.`);
  const props = { list: "pools", spellcheck: "false", title: pool, "aria-label": `Pool of ${title}` };
  return h("input.inline", { ...props, ...editable(pool, apply), onfocus: learnPools });
}

async function learnPools() {
  /** @type {Pool[]} */
  const pools = await get("pools", { limit: 500 }).catch(() => []);
  knownPools = pools.map((pool) => pool.name);
  redraw();
}

function poolList() {
  return h(
    "datalist",
    { id: "pools" },
    knownPools.map((value) => h("option", { value })),
  );
}

/**
 * A link to the page that a framework has published, such as Spark's UI. Only a web address becomes one.
 * @param {string | undefined} url
 */
function ownPage(url) {
  return url !== undefined && /^https?:\/\//.test(url) && h("a", { href: url, rel: "noreferrer" }, url);
}
