// The tasks, and one of them with its logs.

import { killButton } from "../actions.js";
import { get, isOfInput, list, mayActFor, path, session } from "../api.js";
import { cpuTime, inUse, memoryAgainstLimit } from "../cost.js";
import { h } from "../dom.js";
import { choice, menuFilter, tabs, textFilter } from "../filters.js";
import { sentence } from "../format.js";
import { logs } from "../log.js";
import { href } from "../route.js";
import { ENDED_STATES, hasEnded, LIVE_STATES, statusBadge } from "../task-status.js";
import {
  badge,
  card,
  commandCard,
  empty,
  facts,
  heading,
  historyFault,
  link,
  name,
  noRows,
  pager,
  statusNotice,
  table,
  time,
} from "../widgets.js";

const ROWS = 100;
const FEW = 20;
const FRAMEWORK_ID = /^fw-\d+$/;

/** @type {import("../widgets.js").Column<Task>[]} */
const COLUMNS = [
  {
    title: "Task",
    class: "name",
    cell: (row) => [
      link("tasks", row.id, row.id),
      h("small", null, name([row.kind, row.name].filter(Boolean).join(" · "))),
    ],
  },
  {
    title: "State",
    class: "prose",
    cell: (row) => [statusBadge(row), row.reason && h("small", null, name(row.reason))],
  },
  { title: "Framework", class: "name", cell: (row) => link("frameworks", row.framework_id, row.framework) },
  { title: "Agent", class: "name", cell: (row) => link("agents", row.agent_id, row.agent) },
  { title: "Launched", cell: (row) => [time(row.launched), row.ended && h("small", null, "ended ", time(row.ended))] },
  {
    title: "CPUs in use, or CPU time",
    class: "wide",
    cell: (row) => (hasEnded(row) ? cpuTime(row) : inUse(row, "cpus")),
  },
  {
    title: "Memory in use, or peak",
    class: "wide",
    cell: memoryAgainstLimit,
  },
];

/** @type {Page} */
export async function tasks({ query: { framework, agent, name: part, state, drivers, after } }) {
  const all = choice("show", ["live", "all"]) === "all";
  // Names need not be unique, so a name stands for every framework that has it, or has it as a part.
  const which = FRAMEWORK_ID.test(framework ?? "") ? { framework } : { search: framework };
  /** @type {[Listing<Task>, Summary | null]} */
  const [listing, summary] = await Promise.all([
    list("tasks", { ...which, agent, name: part, state, drivers, all, after, sort: "newest", limit: ROWS }),
    all || state ? get("summary") : null,
  ]);
  const none = empty(
    all ? "No tasks" : "No task is running",
    "Start some, and follow their use and their logs here.",
    "tender run --count 4 -- sleep 60",
  );
  const draw = () => [
    heading(
      "Tasks",
      "What each task uses of what is allocated to it.",
      textFilter("framework", "Framework"),
      textFilter("agent", "Agent name or id"),
      textFilter("name", "Task name"),
      menuFilter("state", "Any state", [...LIVE_STATES, ...ENDED_STATES]),
      tabs("show", [
        ["live", "Live"],
        ["all", "Ended too"],
      ]),
    ),
    summary && historyFault(summary),
    h(
      "div.card",
      null,
      listing.rows.length
        ? table(COLUMNS, listing.rows, (row) => row.id)
        : noRows(listing, ["framework", "agent", "name", "state"], none),
      pager(listing),
    ),
  ];
  return { title: "Tasks", draw };
}

/**
 * Gives the latest tasks, and what draws a card with the first few.
 * @param {{framework?: string, agent?: string, all?: boolean, limit?: number}} filter
 * @param {string} whenThereAreNone
 */
export async function latestTasks({ all, limit = FEW, ...filter }, whenThereAreNone) {
  /** @type {Listing<Task>} */
  const listing = await list("tasks", { ...filter, all, sort: "newest", limit });
  const rows = listing.rows.slice(0, FEW);
  const more = h("a", { href: href("tasks", "", { ...filter, show: all && "all" }) }, "See all");
  const none = listing.next
    ? empty("Nothing so far", "The master searches a long history in parts. See all goes on.")
    : empty("No tasks", whenThereAreNone);
  const draw = () => card("Tasks", more, rows.length ? table(COLUMNS, rows, (row) => row.id) : none);
  return { listing, draw };
}

/** @type {Page} */
export async function task({ id }) {
  /** @type {TaskDetail} */
  const it = await get(path`tasks/${id}`);
  const isOwn = mayActFor(session()?.token.kind === "user" ? await ownerOf(it) : undefined);

  const kill = killButton(path`tasks/${it.id}`, it.id, "It gets SIGTERM, and SIGKILL after its grace period.");
  const output = () =>
    isOwn ? logs(it.id) : empty("The logs are private", "Only the task's user and operators can read them.");
  const draw = () => [
    heading(it.id, ["Task", it.name && [" named ", name(it.name)]], isOwn && !hasEnded(it) && kill),

    cause(it),
    h(
      "div.card",
      null,
      facts([
        ["State", statusBadge(it)],
        ["Framework", link("frameworks", it.framework_id, it.framework)],
        ["Agent", link("agents", it.agent_id, it.agent)],
        ["User", it.user && name(it.user)],
        ["Kind", it.kind],
        ["Launched", time(it.launched)],
        ...consumption(it),
        ["Ports", it.ports.slice(0, 8).join(", ")],
      ]),
    ),
    commandCard(it.command),
    card("Logs", null, output()),
    card(
      "History",
      it.sandbox && h("code.muted", { title: "Its sandbox, on the agent" }, name(it.sandbox)),
      history(it),
    ),
  ];
  return { title: it.id, draw };
}

/**
 * Why a task has not succeeded, or is not known to be well.
 * @param {TaskDetail} task
 */
function cause(task) {
  const reason = task.reason ?? task.history.at(-1)?.reason;
  const { status, agent, agent_id: id } = task;
  if (status === "unconfirmed") {
    return statusNotice(status, [
      "Its agent ",
      link("agents", id, agent),
      " is reconnecting, so this is only the last that was heard of the task.",
    ]);
  }
  if (!reason || !(hasEnded(task) ? status !== "finished" : status === "unhealthy")) return null;
  return statusNotice(status, [h("strong", null, sentence(status)), " ", name(sentence(reason))]);
}

/**
 * @param {Task} task
 * @returns {[string, Content][]}
 */
function consumption(task) {
  if (hasEnded(task)) {
    return [
      ["Ended", time(task.ended)],
      ["CPU time", cpuTime(task)],
      ["Peak memory", memoryAgainstLimit(task)],
    ];
  }
  return [
    ["CPUs in use", inUse(task, "cpus")],
    ["Memory in use", memoryAgainstLimit(task)],
  ];
}

/** @param {Task} task */
async function ownerOf(task) {
  if (task.user) return task.user;
  // A leader of an older release does not name a task's user.
  try {
    /** @type {Framework} */
    const framework = await get(path`frameworks/${task.framework_id}`);
    return framework.user;
  } catch (error) {
    // The master can forget a framework before its tasks.
    if (!isOfInput(error)) throw error;
  }
}

/** @param {TaskDetail} task */
function history(task) {
  return table(
    [
      { title: "Time", cell: (step) => time(step.at) },
      { title: "State", cell: (step) => badge(step.state) },
      { title: "Reason", class: "prose", cell: (step) => step.reason && name(sentence(step.reason)) },
    ],
    task.history,
    (step) => step.at,
  );
}
