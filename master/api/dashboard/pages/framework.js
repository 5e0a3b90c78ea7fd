// One framework: how it is doing and why, what it has, and its tasks.

import { killButton } from "../actions.js";
import { get, list, mayActFor, path } from "../api.js";
import { frameworkCost } from "../cost.js";
import { h } from "../dom.js";
import { count, plural, resources, sentence } from "../format.js";
import { poolEditor, poolSuggestions, priorityEditor } from "../overrides.js";
import { href } from "../route.js";
import {
  failedTasks,
  failuresOf,
  finishedTasks,
  healthOf,
  isLive,
  ownPage,
  runningTasks,
  serviceNote,
  shareMeter,
} from "../standing.js";
import { timeline } from "../timeline.js";
import {
  badge,
  card,
  commandCard,
  facts,
  heading,
  historyFault,
  link,
  name,
  notice,
  statusNotice,
  time,
} from "../widgets.js";
import { addressesOf } from "./services.js";
import { latestTasks } from "./tasks.js";

/** How many tasks the timeline shows. */
const CHARTED = 100;
/** What a service reports that its page already says in words. */
const OF_SERVICES = ["state", "healthy", "count", "current", "version", "note"];

/** @type {Page} */
export async function framework({ id }) {
  /** @type {[FrameworkDetail, Summary]} */
  const [it, summary] = await Promise.all([get(path`frameworks/${id}`), get("summary")]);
  const [tasks, failure, addresses] = await Promise.all([
    latestTasks({ framework: it.id, all: true, limit: CHARTED }, "There is no record of any."),
    it.failed === 0 ? null : someFailure(it),
    it.service && isLive(it) ? addressesOf(it.id) : null,
  ]);
  const kill = killButton(path`frameworks/${it.id}`, it.name, "All its tasks end with it.");
  const reported = Object.entries(it.report).filter(([key]) => !(it.service && OF_SERVICES.includes(key)));
  const draw = () => [
    heading(
      name(it.name),
      `${it.service ? "Service" : "Framework"} ${it.id}`,
      ownPage(it, "a.button", "Open its UI"),
      isLive(it) && mayActFor(it.user) && kill,
    ),
    explanation(it),
    failure && failureNotice(it, failure),
    historyFault(summary),
    h("div.card", null, facts(factsOf(it, summary.total, tasks.listing))),
    addresses?.(),
    commandCard(it.command),
    reported.length > 0 && card("What it reports", null, facts(reported.map(([key, value]) => [key, name(value)]))),
    it.unlisted > 0 && notice("wary", unlisted(it.unlisted)),
    timeline(tasks.listing, Date.parse(summary.at)),
    tasks.draw(),
    poolSuggestions(),
  ];
  return { title: it.name, draw };
}

/**
 * Why the framework has its status, where that is known.
 * @param {FrameworkDetail} framework
 */
function explanation(framework) {
  const { status, why, cancelled_by: cause, driver_runs: runs } = framework;
  if (cause) return notice("wary", ["It never ran, since ", link("frameworks", cause, cause), " did not succeed."]);
  const reasons = [serviceNote(framework), why?.waiting && why.reason].filter(Boolean).join(" ");
  if (reasons) return statusNotice(status, name(reasons));
  const driver = runs.at(-1);
  if (status !== "failed" || !driver) return null;
  const end = driver.reason && `Its driver has ended: ${driver.reason}. `;
  return notice("bad", [end && name(end), link("tasks", driver.task, "The driver's log"), " says why it failed."]);
}

/** @param {Framework} framework */
async function someFailure({ id }) {
  /** @type {Listing<Task>} */
  const { rows } = await list("tasks", { ...failuresOf(id), sort: "newest", limit: 1 });
  return rows.at(0);
}

/**
 * @param {Framework} framework
 * @param {Task} example
 */
function failureNotice({ id, failed, status }, example) {
  const target = href("tasks", "", { ...failuresOf(id), show: "all" });
  return notice(status === "failed" ? "bad" : "wary", [
    h("a", { href: target }, failed === null ? "Some tasks" : plural(failed, "task")),
    failed === 1 ? " failed. It is " : " failed. One of them is ",
    link("tasks", example.id, example.id),
    ": ",
    name(sentence(example.reason ?? example.state)),
  ]);
}

/**
 * @param {FrameworkDetail} it
 * @param {Amounts} total
 * @param {Listing<Task>} tasks
 * @returns {[string, Content][]}
 */
function factsOf(it, total, tasks) {
  const hasCost = !isLive(it) || it.cpu_seconds !== null || it.peak_mem !== null;
  const driver = it.driver_runs.at(-1);
  const awaited = (it.why?.after ?? []).map(({ id, name: title }) =>
    h("div", null, link("frameworks", id, `${title} (${id})`)),
  );
  return [
    ["Status", badge(it.status)],
    ["Replicas", healthOf(it)],
    [
      "Version",
      it.service && it.report.version && [it.report.version, h("small", null, `${it.report.current} up to date`)],
    ],
    ["Runs after", awaited.length > 0 && awaited],
    ["Exit status", it.exit_status],
    ["Submitted", time(it.submitted)],
    ["Ended", !isLive(it) && time(it.ended)],
    ["User", name(it.user)],
    ["Pool", poolEditor(it)],
    ["Priority", priorityEditor(it)],
    ["Finished", finishedTasks(it)],
    ["Failed", failedTasks(it)],
    ...(isLive(it) || it.running > 0 ? allocation(it, total) : []),
    ...(hasCost ? frameworkCost(it, tasks) : []),
    [
      "Driver",
      driver && [link("tasks", driver.task, driver.task), driver.reason && h("small", null, name(driver.reason))],
    ],
  ];
}

/**
 * @param {Framework} framework
 * @param {Amounts} total
 * @returns {[string, Content][]}
 */
function allocation(framework, total) {
  return [
    ["Running", runningTasks(framework)],
    ["Pending", count(framework.pending)],
    ["Allocated", resources(framework.used)],
    ["Share", shareMeter(framework, total)],
    ["Fair share", resources(framework.fair_share)],
  ];
}

/** @param {number} tasks */
function unlisted(tasks) {
  return `The history has no details of ${plural(tasks, "ended task")}, which the counts include but the list does not.`;
}
