// The services, and where the healthy replicas of one are.

import { ApiError, list, messageOf, path } from "../api.js";
import { h } from "../dom.js";
import { ratio, sentence } from "../format.js";
import { href } from "../route.js";
import { healthOf, statusWithReason } from "../standing.js";
import { bar, card, empty, heading, link, name, noRows, pager, table } from "../widgets.js";

const ROWS = 100;
const ADDRESSES = 50;

/** @type {import("../widgets.js").Column<Framework>[]} */
const COLUMNS = [
  { title: "Service", class: "name", cell: (row) => [link("frameworks", row.id, row.name), h("small", null, row.id)] },
  {
    title: "Status",
    class: "prose",
    cell: statusWithReason,
  },
  { title: "Replicas", class: "wide", cell: replicas },
  { title: "Up to date", class: "number", cell: (row) => row.report.current ?? "–" },
  { title: "Version", class: "number", cell: (row) => row.report.version ?? "–" },
  { title: "User", cell: (row) => name(row.user) },
  { title: "Pool", cell: (row) => h("a", { href: href("frameworks", "", { pool: row.pool }) }, name(row.pool)) },
];

/** @type {import("../widgets.js").Column<Address>[]} */
const ADDRESS_COLUMNS = [
  { title: "Address", class: "name", cell: (row) => name(row.address) },
  { title: "Task", cell: (row) => link("tasks", row.task, row.task) },
  { title: "Replica", cell: (row) => row.name && name(row.name) },
  { title: "Agent", cell: (row) => name(row.agent) },
];

/** @type {Page} */
export async function services({ query: { after } }) {
  /** @type {Listing<Framework>} */
  const listing = await list("frameworks", { service: true, why: true, after, limit: ROWS });
  const none = empty(
    "No services",
    "A service keeps replicas of a program running, as its file describes.",
    "tender service web.toml --detach",
  );
  const draw = () => [
    heading("Services", "The programs that are kept running, and how many replicas of each are healthy."),
    h(
      "div.card",
      null,
      listing.rows.length ? table(COLUMNS, listing.rows, (row) => row.id) : noRows(listing, [], none),
      pager(listing),
    ),
  ];
  return { title: "Services", draw };
}

/**
 * Gives what draws a card with the first few addresses of a service.
 * @param {string} service
 */
export async function addressesOf(service) {
  /** @type {Listing<Address>} */
  const { rows, total, error } = await list(path`services/${service}/addresses`, { limit: ADDRESSES }).catch(
    (error) => {
      // A new leader gives no addresses until the agents have reported.
      if (error instanceof ApiError && error.status === 503)
        return { rows: [], total: 0, next: null, error: messageOf(error) };
      throw error;
    },
  );
  const none = error ? empty("Not known", sentence(error)) : empty("None", "No replica is healthy.");
  const more = total !== null && total > rows.length && h("span.muted", null, `The first ${rows.length} of ${total}`);
  return () =>
    card("Addresses of healthy replicas", more, rows.length ? table(ADDRESS_COLUMNS, rows, (row) => row.task) : none);
}

/** @param {Framework} service */
function replicas(service) {
  const { id, report } = service;
  if (!healthOf(service)) return h("span.muted", null, "not reported");
  const text = h("a", { href: href("tasks", "", { framework: id, drivers: "false" }) }, healthOf(service));
  return h("div.meter", null, text, bar(ratio(Number(report.healthy), Number(report.count))));
}
