// Changing the cluster: asking first, and saying how it went.

import { messageOf, request } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { reload } from "./route.js";

const TOAST_MS = { good: 4000, bad: 12_000 };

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
 * @param {"good" | "bad"} tone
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
