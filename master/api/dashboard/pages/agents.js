// The agents, and one of them.

import { change, confirm } from "../actions.js";
import { get, isOperator, list, path } from "../api.js";
import { h } from "../dom.js";
import { choice, menuFilter, tabs, textFilter } from "../filters.js";
import { label, mainKinds, moment, sum } from "../format.js";
import { heatMap } from "../heat-map.js";
import { badge, card, empty, facts, heading, link, meter, name, noRows, pager, table } from "../widgets.js";
import { latestTasks } from "./tasks.js";

const ROWS = 50;

/** @type {import("../widgets.js").Column<Gpu>[]} */
const GPU_COLUMNS = [
  {
    title: "GPU",
    class: "name",
    cell: ({ number, model }) => [String(number), model && h("small", null, name(model))],
  },
  {
    title: "Used",
    class: "wide",
    cell: ({ fault, used }) =>
      fault ? [badge("faulty"), h("small", null, fault)] : meter("gpus", { gpus: used }, { gpus: 1 }),
  },
  {
    title: "Held by",
    class: "prose",
    cell: holdersOf,
  },
];

/** @type {Page} */
export async function agents({ query: { search, state, sort, after } }) {
  /** @type {[Listing<Agent>, Summary]} */
  const [listing, { total }] = await Promise.all([
    list("agents", { search, state, sort, after, limit: ROWS }),
    get("summary"),
  ]);
  const kinds = mainKinds(total).slice(0, 4);
  /** @type {HeatMap | null} */
  const map = listing.total
    ? await get("heat-map", { search, state, resource: choice("resource", ["", ...kinds]) })
    : null;
  /** @type {[string, string][]} */
  const measures = kinds.map((kind) => [kind, label(kind)]);
  const draw = () => [
    heading(
      "Agents",
      "The machines, and how full each is.",
      textFilter("search", "Name, host or attribute"),
      menuFilter("state", "Any state", ["active", "faulty", "draining", "drained", "unreachable"]),
      menuFilter("sort", "Oldest first", ["name", "fullest", "emptiest"]),
    ),
    map && card("Heat map", tabs("resource", [["", "Fullest resource"], ...measures]), heatMap(map)),
    h(
      "div.card",
      null,
      listing.rows.length
        ? table(columns(kinds), listing.rows, (row) => row.id)
        : noRows(listing, ["search", "state"], noAgents()),
      pager(listing),
    ),
  ];
  return { title: "Agents", draw };
}

/** @type {Page} */
export async function agent({ id }) {
  /** @type {Agent} */
  const it = await get(path`agents/${id}`);
  const tasks = await latestTasks({ agent: it.id }, "Nothing runs on this agent.");
  /** @type {[string, Content][]} */
  const meters = Object.keys(it.total).map((kind) => [label(kind), meter(kind, it.used, it.total)]);
  const draw = () => [
    heading(name(it.name), `Agent ${it.id}`, drainButton(it)),
    h(
      "div.card",
      null,
      facts([
        ["State", stateOf(it)],
        ["Host", name(it.host)],
        ["Attributes", Object.keys(it.attributes).length > 0 && attributes(it)],
      ]),
    ),
    card("Resources", null, facts(meters)),
    it.gpus.length > 0 &&
      card(
        "GPUs",
        null,
        table(GPU_COLUMNS, it.gpus, (gpu) => String(gpu.number)),
      ),
    tasks.draw(),
  ];
  return { title: it.name, draw };
}

export function noAgents() {
  const advice = "Copy agent-access.toml from the master's folder to a machine, and start an agent there.";
  return empty(
    "No agent has joined yet",
    advice,
    "tender-agent --dir /var/lib/tender/agent --access agent-access.toml",
  );
}

/**
 * @param {string[]} kinds
 * @returns {import("../widgets.js").Column<Agent>[]}
 */
function columns(kinds) {
  /** @type {(kind: string) => (row: Agent) => Content} */
  const use = (kind) => (row) => Object.hasOwn(row.total, kind) && meter(kind, row.used, row.total);
  return [
    {
      title: "Agent",
      sort: "name",
      class: "name",
      cell: (row) => [
        link("agents", row.id, row.name),
        h("small", null, row.id, row.host !== row.name && [" · ", name(row.host)]),
      ],
    },
    { title: "State", cell: stateOf },
    ...kinds.map((kind) => ({ title: label(kind), class: "wide", cell: use(kind) })),
    { title: "Attributes", class: "prose", cell: attributes },
    ...(isOperator() ? [{ title: "Maintenance", class: "number", cell: drainButton }] : []),
  ];
}

/** @param {Agent} agent */
function stateOf({ state, connected, deadline, fault }) {
  const until = state === "draining" && deadline && h("small", null, `until ${moment(deadline)}`);
  return [badge(state === "active" && !connected ? "reconnecting" : state), until, fault && h("small", null, fault)];
}

/** @param {Gpu} gpu */
function holdersOf({ holders, used }) {
  const rest = Math.round(1000 * (used - sum(holders.map((holder) => holder.amount)))) / 1000;
  const named = holders.map(({ framework, framework_id, user, amount }) =>
    h("div", null, link("frameworks", framework_id, framework), " of ", name(user), `: ${amount}`),
  );
  return [named, rest > 0 && h("div", null, `others: ${rest}`)];
}

/** @param {Agent} agent */
function attributes(agent) {
  return Object.entries(agent.attributes).map(([key, value]) => h("span.tag", null, name(`${key}: ${value}`)));
}

/** @param {Agent} agent */
function drainButton({ id, name: title, deadline }) {
  const route = path`agents/${id}/drain`;
  const undo = () => change("DELETE", route, undefined, `${title} is in service again.`);
  const drain = async () => {
    const form = await confirm(
      ["Drain ", name(title), "?"],
      "Drain",
      h("p", null, "It gets no new tasks. Those that still run at the deadline are killed, and run again elsewhere."),
      h("label", null, "Deadline, as in 30s, 10m or 2h", h("input", { name: "deadline", value: "1h", required: true })),
    );
    if (form) change("PUT", route, { deadline: form.get("deadline") }, `${title} is draining.`);
  };
  const verb = deadline ? "Undo drain" : "Drain";
  return isOperator() && h("button", { onclick: deadline ? undo : drain, "aria-label": `${verb} ${title}` }, verb);
}
