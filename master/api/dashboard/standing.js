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
  const { service, report } = framework;
  const note = service && report.note ? h("small", null, name(sentence(report.note))) : reasonToWait(framework);
  return [badge(framework.status), service && report.count && h("small", null, healthOf(report)), note];
}

/** @param {{healthy?: string | number | null, count?: string | number | null}} service */
export function healthOf({ healthy, count: wanted }) {
  return `${healthy} of ${wanted} healthy`;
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
  return tasksLink(finished, { framework: id, state: "finished" });
}

/** @param {Framework} framework */
export function failedTasks({ id, failed }) {
  return tasksLink(failed, failuresOf(id), "bad");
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
  return { framework, state: "failed,lost" };
}

/**
 * @param {number | null} tasks
 * @param {Query} filter
 * @param {string} [tone]
 */
function tasksLink(tasks, filter, tone) {
  if (tasks === null) return unknown();
  return tasks === 0 ? "0" : h("a", { href: href("tasks", "", filter), class: tone }, count(tasks));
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
