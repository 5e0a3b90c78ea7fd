// Who has the cluster, who is waiting and why.

import { get, list } from "../api.js";
import { areaChart } from "../chart.js";
import { h } from "../dom.js";
import { choice, tabs } from "../filters.js";
import { amount, count, label, mainKinds, of, percent, plural, ratio, resources, sum } from "../format.js";
import { gapMsOf, poolShares, SPAN_MS, samplesOf, utilisation } from "../history.js";
import { href } from "../route.js";
import { reasonToWait, shareMeter } from "../standing.js";
import { badge, bar, card, empty, heading, historyFault, link, name, table } from "../widgets.js";
import { noAgents } from "./agents.js";
import { noFrameworks } from "./frameworks.js";
import { complaints } from "./pools.js";

const TOP = 6;

/** @type {Page} */
export async function overview() {
  const span = choice("span", Object.keys(SPAN_MS));
  /** @type {[Summary, Sample[], Listing<Framework>, Listing<Framework>, Master[], Policy]} */
  const [summary, samples, holders, waiters, masters, policy] = await Promise.all([
    get("summary"),
    samplesOf(span),
    list("frameworks", { sort: "share", limit: TOP }),
    list("frameworks", { sort: "pending", waiting: true, why: true, limit: TOP }),
    get("masters"),
    get("policy"),
  ]);
  // A new leader's total lacks the agents that are yet to report, and their resources are to stay in the charts.
  const kinds = mainKinds({ ...samples.at(-1)?.total, ...summary.total }).slice(0, 4);
  const kind = choice("resource", kinds);
  const frame = { times: samples.map((sample) => Date.parse(sample.at)), spanMs: SPAN_MS[span], gapMs: gapMsOf(span) };
  const [use, shares] = [utilisation(samples, kinds), poolShares(samples, kind)];
  const vacancy = inAll(summary.agents) === 0 && (await noAgents());
  const draw = () => [
    heading(
      "Overview",
      masters.map(master),
      tabs("span", [
        ["5m", "5 minutes"],
        ["1h", "Hour"],
        ["24h", "Day"],
      ]),
    ),
    complaints(policy),
    historyFault(summary),
    vacancy && h("div.card", null, vacancy),
    h(
      "div.tiles",
      null,
      kinds.map((kind) => resourceTile(kind, summary)),
      countTiles(summary),
    ),
    h(
      "div.pair",
      null,
      card("Utilisation", null, areaChart({ title: "Utilisation over time", series: use, ...frame })),
      card(
        "Share by pool",
        tabs(
          "resource",
          kinds.map((kind) => [kind, label(kind)]),
        ),
        areaChart({ title: "Each pool's share over time", series: shares, isStacked: true, ...frame }),
      ),
      card("Who has the cluster", seeAll({ sort: "share" }), holding(holders.rows, summary.total)),
      card("Who is waiting", seeAll({ sort: "pending", show: "waiting" }), waiting(waiters.rows)),
    ),
  ];
  return { title: "Overview", draw };
}

/** @param {Record<string, number>} counts */
function inAll(counts) {
  return sum(Object.values(counts));
}

/** @param {Master} master */
function master({ address, state }) {
  return h("span.master", { key: address }, badge(state), name(address));
}

/** @param {Query} query */
function seeAll(query) {
  return h("a", { href: href("frameworks", "", query) }, "See all");
}

/**
 * @param {string} title
 * @param {string} target
 * @param {string} figure
 * @param {...Content} details
 */
function tile(title, target, figure, ...details) {
  return h(
    "div.card.tile",
    { key: title },
    h("a", { href: target }, h("span.muted", null, title), h("strong", null, figure)),
    details,
  );
}

/**
 * @param {string} kind
 * @param {Summary} summary
 */
function resourceTile(kind, summary) {
  const [used, total] = [of(summary.used, kind), of(summary.total, kind)];
  const detail = h("span.muted", null, `${amount(kind, used)} of ${amount(kind, total)}`);
  return tile(
    label(kind),
    href("pools", "", { resource: kind }),
    total > 0 ? percent(used / total) : "–",
    detail,
    bar(ratio(used, total)),
  );
}

/** @param {Summary} summary */
function countTiles({ agents, services, frameworks, waiting, running, pending }) {
  const waiters = href("frameworks", "", { show: "waiting" });
  /** @type {(number: number, text: string) => Content} */
  const waits = (number, text) =>
    h("a", { href: waiters, class: number > 0 ? "wary" : "muted" }, `${count(number)} ${text}`);
  return [
    statusTile("Agents", agents, "active", (status) => href("agents", "", { state: status })),
    inAll(services) > 0 && statusTile("Services", services, "running", () => href("services")),
    tile("Frameworks", href("frameworks"), count(inAll(frameworks)), waits(waiting, "waiting")),
    tile("Tasks running", href("tasks"), count(running), waits(pending, "pending")),
  ];
}

/**
 * A tile that says how many things are well, and the status of the others.
 * @param {string} title
 * @param {Record<string, number>} counts By status.
 * @param {string} well
 * @param {(status?: string) => string} target
 */
function statusTile(title, counts, well, target) {
  const [good, all] = [of(counts, well), inAll(counts)];
  const others = Object.entries(counts).filter(([status, number]) => status !== well && number > 0);
  const details = others.map(([status, number]) =>
    h("a", { href: target(status), "data-status": status }, `${count(number)} ${status}`),
  );
  return tile(`${title} ${well}`, target(), good === all ? count(all) : `${count(good)} of ${count(all)}`, details);
}

/** @param {Framework} framework */
function titled({ id, name: title, pool }) {
  return [link("frameworks", id, title), h("small", null, name(pool))];
}

/**
 * @param {Framework[]} frameworks
 * @param {Amounts} total
 */
function holding(frameworks, total) {
  const holders = frameworks.filter(({ used }) => Object.keys(used).length > 0);
  if (holders.length === 0) return noFrameworks("Nothing is running");
  return table(
    [
      { title: "Framework", class: "name", cell: titled },
      { title: "Allocated", cell: (row) => [resources(row.used), h("small", null, plural(row.running, "task"))] },
      { title: "Share", class: "wide", cell: (row) => shareMeter(row, total) },
    ],
    holders,
    (row) => row.id,
  );
}

/** @param {Framework[]} frameworks */
function waiting(frameworks) {
  if (frameworks.length === 0)
    return empty("Nobody is waiting", "A framework that waits for resources shows here, with the reason.");
  return table(
    [
      { title: "Framework", class: "name", cell: titled },
      { title: "Pending", class: "number", cell: (row) => count(row.pending) },
      { title: "Why", class: "prose", cell: reasonToWait },
    ],
    frameworks,
    (row) => row.id,
  );
}
