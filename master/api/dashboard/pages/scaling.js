// The autoscaler's workers, and each of its decisions with what it went by.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, moment, resources, sentence } from "../format.js";
import { badge, card, empty, heading, name, notice, table, time } from "../widgets.js";

const STATES = ["starting", "up", "draining", "stopping", "held"];
const MODES = { on: "good", "dry-run": "wary", off: null };

/** @type {Page} */
export async function scaling() {
  /** @type {Autoscale} */
  const { mode, text, groups, changing, next_decision: next, decisions, warnings } = await get("autoscale");
  const isInUse = mode !== "off" || groups.some((group) => Object.values(group.workers).some(Boolean));
  const off = empty(
    "Autoscaling is off",
    "With a policy and a provider, the cluster grows and shrinks with demand.",
    "tender autoscale apply autoscale.yaml",
  );
  const when = next ? `Next at ${moment(next)}` : "The next period begins when the workers have joined";
  const newestFirst = decisions.map((decision, index) => ({ ...decision, index })).reverse();
  const draw = () => [
    heading(
      "Scaling",
      "How many workers there are, and why.",
      h("span.badge", { class: MODES[mode] }, mode === "dry-run" ? "dry run" : mode),
    ),
    warnings.map((warning) => notice("wary", name(sentence(warning)))),
    card("Workers", null, isInUse ? table(GROUP_COLUMNS, groups, (group) => group.name) : off),
    changing.length > 0 &&
      card(
        "Changing",
        null,
        table(WORKER_COLUMNS, changing, (worker) => worker.name),
      ),
    isInUse &&
      card(
        "Decisions",
        mode !== "off" && h("span.muted", null, when),
        decisions.length === 0
          ? empty("None yet", "One is made at the end of each cooldown period.")
          : table(DECISION_COLUMNS, newestFirst, (decision) => String(decision.index)),
      ),
    text && card("Policy", null, h("pre.policy", null, text)),
  ];
  return { title: "Scaling", draw };
}

/** @type {import("../widgets.js").Column<WorkerGroup>[]} */
const GROUP_COLUMNS = [
  { title: "Group", class: "name", cell: (group) => group.name },
  { title: "Each", class: "wide", cell: (group) => resources(group.size) },
  { title: "Min", class: "number", cell: (group) => count(group.min) },
  { title: "Max", class: "number", cell: (group) => count(group.max) },
  { title: "Weight", class: "number", cell: (group) => count(group.weight) },
  ...STATES.map((state) => ({
    title: sentence(state).slice(0, -1),
    class: "number",
    cell: (/** @type {WorkerGroup} */ group) => count(group.workers[state]),
  })),
];

/** @type {import("../widgets.js").Column<Autoscale["changing"][number]>[]} */
const WORKER_COLUMNS = [
  { title: "Worker", class: "name", cell: (worker) => worker.name },
  { title: "Group", cell: (worker) => worker.group },
  { title: "State", cell: (worker) => badge(worker.state) },
];

/** @type {import("../widgets.js").Column<Decision & {index: number}>[]} */
const DECISION_COLUMNS = [
  { title: "At", cell: (decision) => time(decision.at) },
  { title: "Change", cell: change },
  { title: "Workers", class: "number", cell: ({ inputs }) => inputs && count(inputs.workers) },
  { title: "Needed", class: "number", cell: ({ inputs }) => inputs && count(inputs.needed) },
  {
    title: "Mean pending",
    class: "wide",
    cell: ({ inputs }) => inputs && [resources(inputs.pending), leftOut(inputs)],
  },
  { title: "Mean used", class: "wide", cell: ({ inputs }) => inputs && resources(inputs.used) },
  { title: "Why", class: "widest", cell: (decision) => sentence(decision.why) },
];

/** @param {Decision} decision */
function change({ change }) {
  const badges = Object.entries(change)
    .filter(([, by]) => by !== 0)
    .map(([group, by]) =>
      h("span.badge", { class: by > 0 ? "good" : "calm" }, `${by > 0 ? "+" : "−"}${count(Math.abs(by))} ${group}`),
    );
  return badges.length > 0 ? badges : h("span.muted", null, "none");
}

/** @param {NonNullable<Decision["inputs"]>} inputs */
function leftOut({ blocked, unfit }) {
  return [
    blocked > 0 && h("small.wary", null, `${count(blocked)} more held back by a limit`),
    unfit > 0 && h("small.wary", null, `${count(unfit)} more fit no worker`),
  ];
}
