// The agents, and one of them.

import { change, confirm } from "../actions.js";
import { get, isOperator, list, path } from "../api.js";
import { h } from "../dom.js";
import { choice, menuFilter, tabs, textFilter } from "../filters.js";
import { label, mainKinds, moment, of, percent, ratio, sentence, sum } from "../format.js";
import { heatMap } from "../heat-map.js";
import { href } from "../route.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  link,
  meter,
  name,
  noRows,
  pager,
  statusNotice,
  table,
} from "../widgets.js";
import { latestTasks } from "./tasks.js";

const ROWS = 50;
const STATUSES = ["active", "faulty", "draining", "drained", "reconnecting", "unreachable"];
/** A resource that has no column is pointed out once this part of it is allocated. */
const NEARLY_FULL = 0.8;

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
export async function agents({ query: { search, state: status, sort, after } }) {
  /** @type {[Listing<Agent>, Summary]} */
  const [listing, { total }] = await Promise.all([
    list("agents", { search, status, sort, after, limit: ROWS }),
    get("summary"),
  ]);
  const kinds = mainKinds(total).slice(0, 4);
  const measured = "disk" in total ? [...kinds, "disk"] : kinds;
  const none = listing.total ? null : await noAgents();
  /** @type {HeatMap | null} */
  const map = listing.total
    ? await get("heat-map", { search, status, resource: choice("resource", ["", ...measured]) })
    : null;
  /** @type {[string, string][]} */
  const measures = measured.map((kind) => [kind, label(kind)]);
  const draw = () => [
    heading(
      "Agents",
      "The machines, and how full each is.",
      textFilter("search", "Name, host or attribute"),
      menuFilter("state", "Any status", STATUSES),
      menuFilter("sort", "Oldest first", ["name", "fullest", "emptiest"]),
    ),
    map && card("Heat map", tabs("resource", [["", "Fullest resource"], ...measures]), heatMap(map)),
    h(
      "div.card",
      null,
      listing.rows.length
        ? table(columns(kinds), listing.rows, (row) => row.id)
        : noRows(listing, ["search", "state"], none),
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
    trouble(it) && statusNotice(it.status, trouble(it)),
    h(
      "div.card",
      null,
      facts([
        ["Status", [badge(it.status), drainNote(it)]],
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

/** What to say of a cluster without agents, which is as it should be if the autoscaler has stopped them all. */
export async function noAgents() {
  /** @type {Autoscale} */
  const { mode, changing } = await get("autoscale");
  if (mode === "on") {
    const scaling = h("a", { href: href("scaling") }, "See its decisions.");
    return changing.some(({ state }) => state === "starting")
      ? empty("Workers are starting", ["The autoscaler has asked for machines, which have yet to join. ", scaling])
      : empty("The cluster is scaled to zero", [
          "The autoscaler starts machines when there is work for them. ",
          scaling,
        ]);
  }
  const advice = "Copy agent-access.toml from the master's directory to a machine, and start an agent there.";
  return empty(
    "The cluster has no agents",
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
    {
      title: "Status",
      class: "prose",
      cell: (row) => [badge(row.status), drainNote(row), h("small", null, trouble(row)), scarce(row, kinds)],
    },
    ...kinds.map((kind) => ({ title: label(kind), class: "wide", cell: use(kind) })),
    { title: "Attributes", class: "tags", cell: attributes },
    ...(isOperator() ? [{ title: "Maintenance", class: "number", cell: drainButton }] : []),
  ];
}

/** @param {Agent} agent */
function drainNote({ state, deadline }) {
  return deadline && state === "draining" && h("small", null, `drain ends at ${moment(deadline)}`);
}

/**
 * Why an agent takes no tasks, unless that is only for a drain.
 * @param {Agent} agent
 */
function trouble({ status, fault }) {
  if (status === "reconnecting") return "It is not connected. Its tasks are presumed to run until the agent timeout.";
  if (status === "unreachable") return "It has been silent for longer than the agent timeout.";
  return fault && name(sentence(fault));
}

/**
 * The resources that fill an agent although they have no column, as disk can.
 * @param {Agent} agent
 * @param {string[]} shown
 */
function scarce({ used, total }, shown) {
  return Object.keys(used)
    .map((kind) => ({ kind, part: ratio(used[kind], of(total, kind)) }))
    .filter(({ kind, part }) => !shown.includes(kind) && part >= NEARLY_FULL)
    .map(({ kind, part }) => h("small.wary", null, name(label(kind)), `: ${percent(part)} allocated`));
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
  const undo = () => change({ method: "DELETE", route, done: `The drain of ${title} is undone.` });
  const drain = () =>
    confirm({
      question: ["Drain ", name(title), "?"],
      verb: "Drain",
      content: [
        h("p", null, "It gets no new tasks. Those that still run at the deadline are killed, and run again elsewhere."),
        h("label", null, "Deadline, as in 30s, 10m or 2h", h("input", { name: "deadline", placeholder: "1h" })),
      ],
      toChange: (fields) => ({
        method: "PUT",
        route,
        body: { deadline: fields.get("deadline") || "1h" },
        done: `The drain of ${title} has begun.`,
      }),
    });
  const verb = deadline ? "Undo drain" : "Drain";
  return isOperator() && h("button", { onclick: deadline ? undo : drain, "aria-label": `${verb} ${title}` }, verb);
}
