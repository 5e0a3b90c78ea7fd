// The tree of pools, each against its minimum, fair share and maximum.

import { get, list } from "../api.js";
import { h } from "../dom.js";
import { choice, tabs, textFilter } from "../filters.js";
import { amount, count, label, mainKinds, of, ratio, sentence } from "../format.js";
import { clearOrderButton, orderEditor, ROOT } from "../overrides.js";
import { href } from "../route.js";
import { bar, card, cssPercent, empty, heading, mark, name, noRows, notice, pager, table } from "../widgets.js";

const ROWS = 100;

/** @type {Page} */
export async function pools({ query: { search, after } }) {
  /** @type {[Listing<Pool>, Summary, Policy]} */
  const [listing, { total }, policy] = await Promise.all([
    list("pools", { search, after, limit: ROWS }),
    get("summary"),
    get("policy"),
  ]);
  const kinds = mainKinds(total).slice(0, 6);
  const kind = choice("resource", kinds);
  const none = empty(
    "No pools yet",
    "Each user gets a pool with their first framework. A policy declares others.",
    "tender policy apply pools.toml",
  );
  const top = { name: ROOT, order: policy.order, order_overridden: ROOT in policy.overrides };
  const draw = () => [
    heading(
      "Pools",
      "What is allocated to each pool, against what the policy promises it.",
      textFilter("search", "Search"),
      tabs(
        "resource",
        kinds.map((kind) => [kind, label(kind)]),
      ),
    ),
    complaints(policy),
    card(
      `${label(kind)}: ${amount(kind, of(total, kind))} in all`,
      [h("span.muted", null, "Order of the whole cluster"), orderEditor(top)],
      listing.rows.length === 0
        ? noRows(listing, ["search"], none)
        : [table(columns(kind, total, listing.rows), listing.rows, (pool) => pool.name), legend()],
      pager(listing),
    ),
    overrides(policy),
  ];
  return { title: "Pools", draw };
}

/**
 * The orders that operators have set. One stays when its pool goes, so the table of pools cannot show them all.
 * @param {Policy} policy
 */
function overrides(policy) {
  const rows = Object.entries(policy.overrides);
  /** @type {import("../widgets.js").Column<[string, string]>[]} */
  const columns = [
    { title: "Pool", class: "name", cell: ([pool]) => (pool === ROOT ? "The whole cluster" : name(pool)) },
    { title: "Order", cell: ([, order]) => h("span.badge", null, order) },
    { title: "", class: "number", cell: ([pool]) => clearOrderButton(pool) },
  ];
  return (
    rows.length > 0 &&
    card(
      "Orders that override the policy",
      null,
      table(columns, rows, ([pool]) => pool),
    )
  );
}

/** @param {Policy} policy */
export function complaints({ warnings, file_error }) {
  return [
    file_error && notice("bad", `The policy file is bad, so the last good one stays in force. ${sentence(file_error)}`),
    warnings.slice(0, 3).map((warning) => notice("wary", sentence(warning))),
  ];
}

/**
 * @param {string} kind
 * @param {Amounts} total
 * @param {Pool[]} shown
 * @returns {import("../widgets.js").Column<Pool>[]}
 */
function columns(kind, total, shown) {
  /** @type {(title: string, amounts: (pool: Pool) => Amounts) => import("../widgets.js").Column<Pool>} */
  const figure = (title, amounts) => ({
    title,
    class: "number",
    cell: (pool) =>
      Object.hasOwn(amounts(pool), kind) ? amount(kind, of(amounts(pool), kind)) : h("span.muted", null, "–"),
  });
  const names = new Set(shown.map((pool) => pool.name));
  return [
    { title: "Pool", class: "name", cell: (pool) => branch(pool.name, names) },
    { title: "Use", class: "widest", cell: (pool) => gauge(pool, kind, of(total, kind)) },
    figure("Used", (pool) => pool.used),
    figure("Min", (pool) => pool.min),
    figure("Fair share", (pool) => pool.fair_share),
    figure("Max", (pool) => pool.max),
    figure("Demand", (pool) => pool.demand),
    { title: "Weight", class: "number", cell: (pool) => pool.weight },
    {
      title: "Frameworks",
      class: "number",
      cell: (pool) => [
        h("a", { href: href("frameworks", "", { pool: pool.name }) }, count(pool.running)),
        pool.queued > 0 && h("small.wary", null, `${count(pool.queued)} queued`),
      ],
    },
    { title: "Order", class: "wide", cell: orderEditor },
  ];
}

/**
 * It is set in below those of its ancestors that are shown.
 * @param {string} pool
 * @param {Set<string>} shown
 */
function branch(pool, shown) {
  const parts = pool.split("/");
  const depth = parts.findIndex(
    (_, index) => index === parts.length - 1 || !shown.has(parts.slice(0, index + 1).join("/")),
  );
  const props = {
    href: href("frameworks", "", { pool }),
    title: pool,
    class: depth > 0 && "nested",
    style: { "--depth": depth },
  };
  return h("a.branch", props, name(parts.slice(depth).join("/")));
}

/**
 * @param {Pool} pool
 * @param {string} kind
 * @param {number} whole
 */
function gauge(pool, kind, whole) {
  /** @param {Amounts} amounts */
  const part = (amounts) => ratio(of(amounts, kind), whole);
  return bar(
    part(pool.used),
    h("span.demand", { style: { width: cssPercent(part(pool.demand)) } }),
    part(pool.min) > 0 && mark("min", part(pool.min)),
    part(pool.fair_share) > 0 && mark("fair", part(pool.fair_share)),
    Object.hasOwn(pool.max, kind) && mark("max", part(pool.max)),
  );
}

function legend() {
  /** @type {(style: string, title: string) => Content} */
  const entry = (style, title) => h("li", null, h("span.sample", null, h("span", { class: style })), title);
  return h(
    "ul.legend.padded",
    null,
    entry("fill", "Used"),
    entry("demand", "Demand"),
    entry("mark min", "Minimum"),
    entry("mark fair", "Fair share"),
    entry("mark max", "Maximum"),
  );
}
