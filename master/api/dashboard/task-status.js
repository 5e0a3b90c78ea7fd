// How a task is doing, in the same words on every page.

import { badge } from "./widgets.js";

export const LIVE_STATES = ["staging", "running", "unreachable"];
export const ENDED_STATES = ["finished", "failed", "killed", "preempted", "lost", "never-started", "invalid"];

/** @param {Task} task */
export function hasEnded({ state }) {
  return ENDED_STATES.includes(state);
}

/**
 * The health of a running task that is checked, and otherwise its state.
 * @param {Task} task
 */
export function statusOf({ state, health }) {
  return state === "running" && health && health !== "unchecked" ? health : state;
}

/** @param {Task} task */
export function statusBadge(task) {
  const status = statusOf(task);
  return badge(status, status === task.state ? status : `${task.state}, ${status}`);
}
