// How a framework is doing, in the same words on every page: its status and the reason, its counts and its share.

import { h } from "./dom.js";
import { count, percent, resources, sentence, share } from "./format.js";
import { href } from "./route.js";
import { badge, bar, mark, name, unknown } from "./widgets.js";

const LIVE = ["active", "disconnected", "queued", "starting"];

/** @param {Framework} framework */
export function isLive({ state }) {
  return LIVE.includes(state);
}

/** @param {Framework} framework */
export function statusWithReason(framework) {
  const note = serviceNote(framework);
  return [badge(framework.status), note && h("small", null, name(note)), reasonToWait(framework)];
}

/**
 * What a service says is wrong with it. Its own word on why it waits is cut short, and so gives way to the master's.
 * @param {Framework} framework
 */
export function serviceNote({ service, report: { note }, why, status }) {
  if (status === "unconfirmed") return "Some replicas are on an agent that is reconnecting.";
  return service && note && !(why?.waiting && note.startsWith("waiting: ")) && sentence(note);
}

/**
 * How many replicas a service reports as healthy, if it has reported.
 * @param {Framework} framework
 */
export function healthOf({ service, report }) {
  return service && report.count && `${report.healthy} of ${report.count} healthy`;
}

/**
 * The cause and its figures, whole. The framework's own page adds the remedy.
 * @param {Framework} framework
 */
export function reasonToWait({ why }) {
  if (!why?.waiting) return null;
  const cause = sentence(why.cause.replace(/^It waits because /, ""));
  return h("span.reason", null, name(cause), why.figures && h("small", null, name(why.figures)));
}

/** @param {Framework} framework */
export function finishedTasks({ id, finished }) {
  return tasksLink(finished, { framework: id, state: "finished", show: "all" });
}

/** @param {Framework} framework */
export function failedTasks({ id, failed }) {
  return tasksLink(failed, { ...failuresOf(id), show: "all" }, "bad");
}

/** @param {Framework} framework */
export function runningTasks({ id, running }) {
  return tasksLink(running, { framework: id });
}

/**
 * The filter for the tasks that a framework counts as failed.
 * @param {string} framework
 */
export function failuresOf(framework) {
  return { framework, state: "failed,lost", drivers: "false" };
}

/**
 * @param {number | null} tasks
 * @param {Query} filter
 * @param {string} [tone]
 */
function tasksLink(tasks, filter, tone) {
  if (tasks === null) return unknown();
  return tasks === 0
    ? "0"
    : h("a", { href: href("tasks", "", { ...filter, drivers: "false" }), class: tone }, count(tasks));
}

/**
 * @param {Framework} framework
 * @param {Amounts} total
 */
export function shareMeter(framework, total) {
  if (!isLive(framework)) return h("span.muted", null, "–");
  const { used, fair_share } = framework;
  const [has, due] = [share(used, total), share(fair_share, total)];
  const text = h("span", null, percent(has), h("span.muted", null, ` · fair ${percent(due)}`));
  return h(
    "div.meter",
    { title: `Allocated: ${resources(used)}. Fair share: ${resources(fair_share)}.` },
    text,
    bar(has, due > 0 && mark("fair", due)),
  );
}

/**
 * A link to the page that a live framework has published, such as Spark's UI. Only a web address becomes one.
 * @param {Framework} framework
 * @param {string} tag
 * @param {string} text
 */
export function ownPage(framework, tag, text) {
  const url = framework.report.link ?? "";
  return (
    isLive(framework) && /^https?:\/\//.test(url) && h(tag, { href: url, title: url, rel: "noreferrer" }, `${text} ↗`)
  );
}
