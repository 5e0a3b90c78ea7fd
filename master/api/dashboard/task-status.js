// How a task is doing, in the same words on every page.

import { badge } from "./widgets.js";

export const LIVE_STATES = ["staging", "running", "unreachable"];
export const ENDED_STATES = ["finished", "failed", "killed", "preempted", "lost", "never-started", "invalid"];

/** @param {Task} task */
export function hasEnded({ state }) {
  return ENDED_STATES.includes(state);
}

/** @param {Task} task */
export function statusBadge({ state, status }) {
  return badge(status, status === state ? status : `${state}, ${status}`);
}
