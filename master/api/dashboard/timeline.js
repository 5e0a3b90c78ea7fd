// A framework's tasks over time, each beside the memory that it has used of its limit.

import { memoryAgainstLimit } from "./cost.js";
import { h } from "./dom.js";
import { duration, moment } from "./format.js";
import { href } from "./route.js";
import { hasEnded } from "./task-status.js";
import { badge, card, cssPercent, name } from "./widgets.js";

/**
 * @param {Listing<Task>} listing
 * @param {number} now By the master's clock.
 */
export function timeline({ rows, next }, now) {
  const spans = rows
    .filter((task) => task.kind !== "driver")
    .reverse()
    .map((task) => spanOf(task, now));
  if (spans.length === 0) return null;
  const first = Math.min(...spans.map(({ start }) => start));
  const width = Math.max(1, ...spans.map(({ end }) => end - first));

  /** @param {ReturnType<typeof spanOf>} span */
  const line = ({ task, start, end, length }) => {
    const style = { "--from": cssPercent((start - first) / width), width: cssPercent((end - start) / width) };
    const label = `${task.status},  ${length}, on ${task.agent}`;
    return h(
      "li",
      { key: task.id },
      h("a", { href: href("tasks", task.id), title: task.name }, name(task.id)),
      h(
        "div.track",
        { role: "img", title: label, "aria-label": label },
        h("span", { "data-status": task.status, style }),
      ),
      memoryAgainstLimit(task),
    );
  };
  const ticks = [0, 0.5, 1].map((part) =>
    h("span", null, part === 0 ? moment(first) : `+${duration((part * width) / 1000)}`),
  );
  const axis = h(
    "li.axis",
    null,
    h("span", null, "Task"),
    h("div.x-axis", null, ticks),
    h("span", null, "Memory, of its limit"),
  );
  const statuses = [...new Set(spans.map(({ task }) => task.status))].sort();
  const extent = next && h("span.muted", null, `The latest ${spans.length} tasks`);
  return card(
    "Timeline",
    [extent, statuses.map((status) => badge(status))],
    h("ol.timeline", { tabindex: 0 }, axis, spans.map(line)),
  );
}

/**
 * A task that has ended at an unknown time is only a mark at its start.
 * @param {Task} task
 * @param {number} now
 */
function spanOf(task, now) {
  const start = Date.parse(task.launched);
  const known = task.ended === null ? (hasEnded(task) ? null : now) : Date.parse(task.ended);
  const end = Math.max(start, known ?? start);
  return { task, start, end, length: known === null ? "for an unknown time" : duration((end - start) / 1000) };
}
