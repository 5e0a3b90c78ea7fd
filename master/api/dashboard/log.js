// The end of a task's log, as it grows.

import { ApiError, path, request } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { redraw } from "./route.js";

const KEPT_BYTES = 256 * 1024;
/** After this much, the reader skips to the end again, so that it never falls far behind a fast writer. */
const BYTES_PER_REQUEST = 8 * KEPT_BYTES;
const PAUSE_MS = 1000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: this is how a terminal's colours begin
const COLOUR_CODES = /\x1b\[[0-9;]*[mK]/g;

/** @type {{element: HTMLElement, stopper: AbortController} | null} */
let following = null;
let note = "";

/**
 * @param {string} task
 * @param {string} stream
 */
export function log(task, stream) {
  /** @param {HTMLElement} element */
  const paint = (element) => {
    if (following?.element === element || document.hidden) return;
    stopUnseenLog();
    following = { element, stopper: new AbortController() };
    say("Connecting.");
    follow(element, task, stream, following.stopper.signal);
  };
  const text = h("pre.log", { key: `${task} ${stream}`, tabindex: 0, role: "log", "aria-label": stream, paint });
  const extent = [
    `This starts at most ${KEPT_BYTES / 1024} KiB before the end; `,
    h("code", null, `tender logs ${task}`),
    " has more.",
  ];
  return [text, h("p.log-note.muted", null, h("span", { role: "status" }, note), h("span", null, extent))];
}

/** @param {string} text */
function say(text) {
  note = text;
  redraw();
}

/** A browser has only six connections to a master, for all its tabs. */
export function stopUnseenLog() {
  if (following?.element.isConnected && !document.hidden) return;
  following?.stopper.abort();
  following = null;
}

/**
 * @param {HTMLElement} element
 * @param {string} task
 * @param {string} stream
 * @param {AbortSignal} signal
 */
async function follow(element, task, stream, signal) {
  while (!signal.aborted) {
    try {
      const query = { stream, follow: true, tail: KEPT_BYTES };
      const response = await request("GET", path`tasks/${task}/logs`, { query, signal });
      say("Following.");
      if (await copy(response, element)) {
        say(element.textContent ? "The task has ended." : "The task has ended, and wrote nothing here.");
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
 * Says whether the log has ended.
 * @param {Response} response
 * @param {HTMLElement} element
 */
async function copy(response, element) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let received = 0; reader && received < BYTES_PER_REQUEST; ) {
    const { value, done } = await reader.read();
    if (done) return true;
    const isAtEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 8;
    if (received === 0) element.replaceChildren();
    received += value.length;
    element.append(value.replace(COLOUR_CODES, ""));
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  }
  await reader?.cancel();
  return false;
}
