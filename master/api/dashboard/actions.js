// Changing the cluster: asking first, and saying how it went.

import { messageOf, request } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { redraw, reload } from "./route.js";
import { name, notice } from "./widgets.js";

const TOAST_MS = { good: 4000, wary: 6000, bad: 12_000 };

/**
 * A request that changes the cluster, with what to say once it has worked.
 * @typedef {{method: string, route: string, body?: object, done: string}} Change
 */

/**
 * Changes that follow each other quickly must arrive in that order.
 * @type {Promise<unknown>}
 */
let latest = Promise.resolve();

/**
 * Makes a change, and says whether it has worked.
 * @param {Change} wanted
 * @param {(why: string) => void} [complain] Shows why it has not.
 */
export function change({ method, route, body, done }, complain = (why) => toast("bad", why)) {
  const outcome = latest.then(async () => {
    try {
      await request(method, route, { body });
      toast("good", done);
      return true;
    } catch (error) {
      complain(sentence(messageOf(error)));
      return false;
    } finally {
      reload();
    }
  });
  latest = outcome;
  return outcome;
}

/**
 * @param {keyof typeof TOAST_MS} tone
 * @param {string} textContent
 */
export function toast(tone, textContent) {
  const element = Object.assign(document.createElement("p"), { className: `toast ${tone}`, textContent });
  document.getElementById("toasts")?.replaceChildren(element);
  setTimeout(() => element.remove(), TOAST_MS[tone]);
}

/**
 * Asks before making a change. The dialog stays open if the master refuses that, so that its fields can be put right.
 * @param {object} parts
 * @param {Content} parts.question
 * @param {string} parts.verb
 * @param {Content} parts.content
 * @param {(fields: FormData) => Change} parts.toChange
 * @returns {Promise<boolean>} Whether the change was made before the dialog closed.
 */
export function confirm({ question, verb, content, toChange }) {
  closeDialog();
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "question");
  let isSending = false;

  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (isSending) return;
    const wanted = toChange(new FormData(event.currentTarget));
    let complaint = "";
    isSending = true;
    draw("");
    const isDone = await change(wanted, (why) => {
      complaint = why;
    });
    isSending = false;
    if (isDone) dialog.close("done");
    else if (dialog.open) draw(complaint);
    else toast("bad", complaint);
  };
  /** @param {string} complaint */
  const draw = (complaint) => {
    const cancel = h("button", { type: "button", onclick: () => dialog.close() }, isSending ? "Close" : "Cancel");
    const form = [
      h("h2", { id: "question" }, question),
      content,
      h("div.alerts", { role: "alert" }, complaint && notice("bad", complaint)),
      h(
        "div.tools",
        null,
        cancel,
        h("button.danger", { "aria-disabled": isSending && "true" }, isSending ? "Sending…" : verb),
      ),
    ];
    render(dialog, h("form", { onsubmit }, form));
  };

  draw("");
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    };
  });
}

/** A dialog asks about something on its page, and so must not outlive that. */
export function closeDialog() {
  document.querySelector("dialog")?.close();
}

/**
 * @param {string} route
 * @param {string} victim
 * @param {string} consequence
 */
export function killButton(route, victim, consequence) {
  const onclick = () =>
    confirm({
      question: ["Kill ", name(victim), "?"],
      verb: "Kill",
      content: h("p", null, consequence),
      toChange: () => ({ method: "DELETE", route, done: `${victim} is being killed.` }),
    });
  return h("button", { onclick, "aria-label": `Kill ${victim}` }, "Kill");
}

/** Whether a menu was last worked by keys that step through it while it is closed. */
let isStepping = false;

/**
 * The handlers of a field or a menu in a table. What is typed counts only on Enter, and a choice from an open menu at once.
 * @param {string} value
 * @param {(wanted: string) => Promise<boolean>} apply
 */
export function editable(value, apply) {
  /** @param {HTMLInputElement | HTMLSelectElement} field */
  const commit = async (field) => {
    const wanted = field.value.trim();
    if (!(wanted && wanted !== value && (await apply(wanted)))) field.value = value;
  };
  /** @typedef {{currentTarget: HTMLInputElement | HTMLSelectElement}} FieldEvent */
  return {
    value,
    /** @param {KeyboardEvent & FieldEvent} event */
    onkeydown: (event) => {
      isStepping = !["Enter", " "].includes(event.key);
      if (event.key === "Escape") event.currentTarget.value = value;
      if (event.key !== "Enter" || event.currentTarget.value === value) return;
      event.preventDefault();
      commit(event.currentTarget);
    },
    /** @param {FieldEvent} event */
    oninput: ({ currentTarget: field }) => {
      if (field instanceof HTMLSelectElement && !isStepping) commit(field);
      else toast("wary", "Enter applies this, and Escape leaves it.");
    },
    onpointerdown: () => {
      isStepping = false;
    },
    onblur: redraw,
  };
}
