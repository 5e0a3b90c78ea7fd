// What is shown without a pass.

import { messageOf, session, signIn, signOut } from "../api.js";
import { h } from "../dom.js";
import { dayAndTime, sentence } from "../format.js";
import { redraw, reload } from "../route.js";
import { notice } from "../widgets.js";

let complaint = "";
let isSigningOut = false;

/** @param {unknown} error */
export function explainSignOut(error) {
  complaint = sentence(messageOf(error));
}

/** Signs out, and says so if the pass could not be ended. */
export async function leave() {
  const expires = Date.parse(session()?.expires ?? "");
  const ending = signOut();
  complaint = "";
  isSigningOut = true;
  reload();
  try {
    await ending;
  } catch (error) {
    complaint = [
      `This browser has forgotten its pass, but the masters could not end it. ${sentence(messageOf(error))}`,
      `The link that you signed in with works until ${dayAndTime(expires)}, unless an operator revokes its token.`,
    ].join(" ");
  }
  isSigningOut = false;
  redraw();
}

/**
 * @param {string} pasted A token, a whole access file, a pass, or a link that holds one.
 * @returns {Promise<boolean>} Whether the master has accepted it.
 */
export async function trySignIn(pasted) {
  const secret = pasted.match(/(?:token\s*=\s*["']|[?&]pass=)([\w.-]+)/)?.[1] ?? pasted.replace(/[\s"']/g, "");
  try {
    if (!/^[\w.-]+$/.test(secret)) throw new Error("that is not a token, an access file or a link");
    await signIn(secret);
    complaint = "";
  } catch (error) {
    explainSignOut(error);
  }
  return complaint === "";
}

export function signInPage() {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (await trySignIn(String(new FormData(event.currentTarget).get("token")))) reload();
    else redraw();
  };
  return h(
    "main.sign-in",
    { key: "sign-in" },
    h(
      "form.card",
      { onsubmit },
      h("img", { src: "dashboard/icon.svg", alt: "", width: 44, height: 44 }),
      h("h1", null, "Sign in to Tender"),
      h("p.muted", null, "This command prints a link that signs you in:"),
      h("code", null, "tender dashboard"),
      h(
        "label",
        null,
        "Or paste a token, or a whole access file",
        h("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "off" }),
      ),
      h(
        "div",
        { role: "alert" },
        isSigningOut && notice("wary", "Signing out. The pass is valid until the masters have answered."),
        complaint && notice("bad", complaint),
      ),
      h("button.primary", null, "Sign in"),
    ),
  );
}
