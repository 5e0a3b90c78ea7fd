// What tasks have really used, against what they held.

import { h } from "./dom.js";
import { amount, duration, of, percent, ratio, sum } from "./format.js";
import { hasEnded } from "./task-status.js";
import { meter, textMeter, unknown } from "./widgets.js";

/** A task that has used this part of its memory is in danger of being killed. */
const NEAR_LIMIT = 0.9;

/**
 * What a live task uses now.
 * @param {Task} task
 * @param {string} kind
 */
export function inUse({ usage, resources }, kind) {
  if (kind in usage) return meter(kind, usage, resources);
  return h("span.muted", { title: "Not measured" }, `– of ${amount(kind, of(resources, kind))}`);
}

/**
 * An ended task's CPU time, against that of all its CPUs for all its life.
 * @param {Task} task
 */
export function cpuTime(task) {
  const held = cpuSecondsHeld(task);
  if (task.cpu_seconds === null) return unknown();
  return held > 0 ? textMeter(task.cpu_seconds, held, duration) : duration(task.cpu_seconds);
}

/** @param {Task} task */
function peakMemory({ peak_mem: peak, resources }) {
  if (peak === null) return [unknown(), h("span.muted", null, ` of ${amount("mem", of(resources, "mem"))}`)];
  return meter("mem", { mem: peak }, resources);
}

/**
 * A live task's memory or an ended one's peak, which stands out if it is near the limit.
 * @param {Task} task
 */
export function memoryAgainstLimit(task) {
  const used = hasEnded(task) ? task.peak_mem : task.usage.mem;
  const isNear = ratio(used ?? 0, of(task.resources, "mem")) >= NEAR_LIMIT;
  return h("div.memory", { class: isNear && "near-limit" }, hasEnded(task) ? peakMemory(task) : inUse(task, "mem"));
}

/**
 * A framework's totals. The master does not add up what it held, so the comparison is for the tasks that are listed.
 * Drivers are in neither.
 * @param {FrameworkDetail} framework
 * @param {Listing<Task>} listing
 * @returns {[string, Content][]}
 */
export function frameworkCost({ cpu_seconds: seconds, peak_mem: peak, unlisted, ended, running }, { rows, next }) {
  const which = ended === null || running > 0 ? "ended tasks" : "tasks";
  const whose = next || unlisted > 0 ? `its latest ${which}` : `its ${which}`;
  const work = rows.filter((task) => task.kind !== "driver");
  const timed = work.filter((task) => task.cpu_seconds !== null && cpuSecondsHeld(task) > 0);
  const busy = sum(timed.map((task) => task.cpu_seconds ?? 0)) / sum(timed.map(cpuSecondsHeld));
  const sized = work.filter((task) => task.peak_mem !== null && of(task.resources, "mem") > 0);
  const fullest = Math.max(...sized.map((task) => (task.peak_mem ?? 0) / task.resources.mem));
  const cpuNote = timed.length > 0 && h("small", null, `${percent(busy)} of what ${whose} held was used`);
  const memoryNote = sized.length > 0 && h("small", null, `Up to ${percent(fullest)} of what ${whose} held was used`);
  return [
    ["CPU time of ended tasks", seconds === null ? unknown() : [duration(seconds), cpuNote]],
    ["Peak memory of an ended task", peak === null ? unknown() : [amount("mem", peak), memoryNote]],
  ];
}

/**
 * It is 0 unless the task's end is known.
 * @param {Task} task
 */
function cpuSecondsHeld({ launched, ended, resources }) {
  return ended === null ? 0 : (of(resources, "cpus") * (Date.parse(ended) - Date.parse(launched))) / 1000;
}
