// The ends of a task's two logs, as they grow.

import { ApiError, path, request } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { redraw } from "./route.js";

const STREAMS = [
  { stream: "stdout", title: "Standard output" },
  { stream: "stderr", title: "Standard error" },
];
const KEPT_BYTES = 256 * 1024;
/** After this much, the reader skips to the end again, so that it never falls far behind a fast writer. */
const BYTES_PER_REQUEST = 8 * KEPT_BYTES;
const PAUSE_MS = 1000;
/** A browser has six connections to a master for all its windows, and some must stay free for other requests. */
const SLOTS = 4;
// biome-ignore lint/suspicious/noControlCharactersInRegex: this is how a terminal's colours and movements begin
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** @typedef {{element: HTMLElement, stopper: AbortController, note: string}} Follower */

/**
 * By task and stream.
 * @type {Map<string, Follower>}
 */
const followers = new Map();

/**
 * Both streams are shown, since what matters can be in either. An empty one takes no room.
 * @param {string} task
 */
export function logs(task) {
  const extent = [
    `Each starts at most ${KEPT_BYTES / 1024} KiB before its end; `,
    h("code", null, `tender logs ${task}`),
    " has more.",
  ];
  return [
    STREAMS.map(({ stream, title }) => log(task, stream, title)),
    h("p.log-note.muted", null, h("span", null, extent)),
  ];
}

/** Frees the slots of the logs that nobody can see. */
export function stopUnseenLogs() {
  for (const [key, { element, stopper }] of followers) {
    if (element.isConnected && !document.hidden) continue;
    stopper.abort();
    followers.delete(key);
  }
}

/**
 * @param {string} task
 * @param {string} stream
 * @param {string} title
 */
function log(task, stream, title) {
  const key = `${task} ${stream}`;
  /** @param {HTMLElement} element */
  const paint = (element) => {
    if (followers.get(key)?.element === element || document.hidden) return;
    followers.get(key)?.stopper.abort();
    const follower = { element, stopper: new AbortController(), note: "" };
    followers.set(key, follower);
    follow(follower, task, stream);
  };
  const note = h("span.muted", { role: "status" }, followers.get(key)?.note || "Connecting.");
  return [
    h("p.log-note", { key }, h("strong", null, title), note),
    h("pre.log", { key, tabindex: 0, role: "log", "aria-label": title, paint }),
  ];
}

/**
 * @param {Follower} follower
 * @param {string} task
 * @param {string} stream
 */
async function follow(follower, task, stream) {
  const {
    element,
    stopper: { signal },
  } = follower;
  /** @param {string} note */
  const say = (note) => {
    follower.note = note;
    redraw();
  };
  const read = async () => {
    const query = { stream, follow: true, tail: KEPT_BYTES };
    const response = await request("GET", path`tasks/${task}/logs`, { query, signal });
    say("Following.");
    return copy(response, element);
  };
  while (!signal.aborted) {
    try {
      const hasEnded = await inFreeSlot(read);
      if (hasEnded === null) say("Other windows are following too many logs. Close or hide one of them.");
      if (hasEnded) {
        say(element.hasChildNodes() ? "The task has ended." : "The task has ended, and wrote nothing here.");
        return;
      }
    } catch (error) {
      // A task that is still on its way has no log, and an agent that is away may return.
      if (!signal.aborted) say(error instanceof ApiError ? sentence(error.message) : "The stream broke; trying again.");
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

/**
 * Does the work while it has one of the slots that all windows share, or gives null if none is free.
 * @param {() => Promise<boolean>} work
 * @returns {Promise<boolean | null>}
 */
async function inFreeSlot(work) {
  // A page that a proxy serves over plain HTTP has no locks.
  if (!navigator.locks) return work();
  for (let slot = 0; slot < SLOTS; slot++) {
    const outcome = await navigator.locks.request(
      `tender.log.${slot}`,
      { ifAvailable: true },
      (lock) => lock && work(),
    );
    if (outcome !== null) return outcome;
  }
  return null;
}

/**
 * Says whether the log has ended.
 * @param {Response} response
 * @param {HTMLElement} element
 */
async function copy(response, element) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  const lastLine = new Text();
  let unfinished = "";
  for (let received = 0; reader && received < BYTES_PER_REQUEST; ) {
    const { value, done } = await reader.read();
    if (done) return true;
    const isAtEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 8;
    if (received === 0) element.replaceChildren(lastLine);
    received += value.length;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    if (lines.length > 0) lastLine.before(`${lines.map(asOnTerminal).join("\n")}\n`);
    lastLine.data = asOnTerminal(unfinished);
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  }
  await reader?.cancel();
  return false;
}

/**
 * A progress bar writes its line again after each carriage return, so only the last writing is shown.
 * @param {string} line
 */
function asOnTerminal(line) {
  return line.replace(TERMINAL_CODES, "").split("\r").findLast(Boolean) ?? "";
}
