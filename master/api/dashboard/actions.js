// Changing the cluster: asking first, and saying how it went.

import { messageOf, request } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { redraw, reload } from "./route.js";

const TOAST_MS = { good: 4000, wary: 6000, bad: 12_000 };

/** Changes that follow each other quickly must arrive in that order. */
let latest = Promise.resolve(true);

/**
 * @param {string} method
 * @param {string} route
 * @param {object | undefined} body
 * @param {string} done What to say if it has worked.
 */
export function change(method, route, body, done) {
  latest = latest.then(async () => {
    try {
      await request(method, route, { body });
      toast("good", done);
      return true;
    } catch (error) {
      toast("bad", sentence(messageOf(error)));
      return false;
    } finally {
      reload();
    }
  });
  return latest;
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
 * @param {Content} question
 * @param {string} verb
 * @param {...Content} content
 * @returns {Promise<FormData | null>} The fields among the content, or nothing if it is cancelled.
 */
export function confirm(question, verb, ...content) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "question");
  return new Promise((resolve) => {
    /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
    const onsubmit = (event) => {
      event.preventDefault();
      resolve(new FormData(event.currentTarget));
      dialog.close();
    };
    const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const buttons = h("div.tools", null, cancel, h("button.danger", null, verb));
    render(dialog, h("form", { onsubmit }, h("h2", { id: "question" }, question), content, buttons));
    dialog.onclose = () => {
      resolve(null);
      dialog.remove();
    };
    dialog.showModal();
  });
}

/**
 * @param {string} route
 * @param {string} victim
 * @param {string} consequence
 */
export function killButton(route, victim, consequence) {
  const onclick = async () => {
    if (await confirm(["Kill ", h("bdi", null, victim), "?"], "Kill", h("p", null, consequence))) {
      change("DELETE", route, undefined, `${victim} is being killed.`);
    }
  };
  return h("button", { onclick }, "Kill");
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
