// Loads the page that the address names, draws it, and does so again every two seconds while it can be seen.

import { closeDialog, toast } from "./actions.js";
import { ApiError, forgetSession, isOfInput, messageOf, session } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { applyTheme, focusPage, frame, handleShortcut } from "./frame.js";
import { forgetLoads, isStale, noteFailure, noteLoad } from "./freshness.js";
import { stopUnseenLogs } from "./log.js";
import { agent, agents } from "./pages/agents.js";
import { framework } from "./pages/framework.js";
import { frameworks } from "./pages/frameworks.js";
import { overview } from "./pages/overview.js";
import { pools } from "./pages/pools.js";
import { scaling } from "./pages/scaling.js";
import { schedules } from "./pages/schedules.js";
import { services } from "./pages/services.js";
import { explainSignOut, signInPage, trySignIn } from "./pages/sign-in.js";
import { task, tasks } from "./pages/tasks.js";
import { usage } from "./pages/usage.js";
import { currentRoute, hrefWith } from "./route.js";
import { empty } from "./widgets.js";

const REFRESH_MS = 2000;
/** How often the age of stale figures is brought up to date. */
const TICK_MS = 1000;

/** By section: its listing, and the page for one of its things. */
const PAGES = new Map([
  ["", [overview]],
  ["pools", [pools]],
  ["frameworks", [frameworks, framework]],
  ["services", [services]],
  ["schedules", [schedules]],
  ["agents", [agents, agent]],
  ["tasks", [tasks, task]],
  ["scaling", [scaling]],
  ["usage", [usage]],
]);

/** @type {{key: string, title: string, draw: () => Content}} */
let shown = { key: "", title: "", draw: () => null };

/** @type {string | undefined} */
let shownAfter;
/** The address that the page was loaded for, with its filters. */
let shownAddress = "";
let timer = 0;
/** An answer to an earlier load must not replace that to a later one. */
let loads = 0;

function draw() {
  const signedIn = session();
  applyTheme();
  render(
    document.getElementById("app") ?? document.body,
    signedIn
      ? frame(signedIn, { key: shown.key, content: shown.draw(), isLeft: shownAddress !== location.hash })
      : signInPage(),
  );
  document.title = [signedIn ? shown.title : "Sign in", "Tender"].filter(Boolean).join(" · ");
  stopUnseenLogs();
}

async function load() {
  clearTimeout(timer);
  const turn = ++loads;
  const begunAt = Date.now();
  const route = currentRoute();
  const key = `${route.section}/${route.id}`;
  const isNew = key !== shown.key;
  if (shownAddress !== location.hash) draw();
  const outcome = session() ? await open(route).catch((error) => ({ error })) : { error: null };
  if (turn !== loads) return;
  shownAddress = location.hash;
  if ("draw" in outcome) {
    noteLoad(begunAt);
    shown = { key, ...outcome };
  } else if (!session() || (outcome.error instanceof ApiError && outcome.error.status === 401)) {
    if (outcome.error) explainSignOut(outcome.error);
    forgetSession();
    forgetLoads();
    closeDialog();
    shown = { key: "", title: "", draw: () => null };
  } else {
    noteFailure(sentence(messageOf(outcome.error)));
    if (isNew) shown = { key, title: "", draw: () => null };
  }
  if (session() && !document.hidden) timer = setTimeout(load, REFRESH_MS);
  draw();
  if (!session()) return;
  // The link that was followed may be gone, as the last page has no Next.
  if (isNew || document.activeElement === document.body) focusPage();
  if (isNew || route.query.after !== shownAfter) scrollTo(0, 0);
  shownAfter = route.query.after;
}

/** @type {Page} */
async function open(route) {
  /** @param {string} why */
  const missing = (why) => ({ title: "Not found", draw: () => h("div.card", null, empty("Not found", why)) });
  const page = PAGES.get(route.section)?.[route.id ? 1 : 0];
  try {
    return page ? await page(route) : missing("There is no such page.");
  } catch (error) {
    if (!isOfInput(error)) throw error;
    return missing(sentence(messageOf(error)));
  }
}

async function arrive() {
  closeDialog();
  const { pass } = currentRoute().query;
  if (pass) {
    // It must not be in a link that is shared later.
    history.replaceState(null, "", hrefWith({ pass: null }));
    const before = session()?.token;
    const after = (await trySignIn(pass)) ? session()?.token : null;
    if (before && !after) toast("bad", "That link signs nobody in. You are signed in as before.");
    if (before && after && before.id !== after.id)
      toast("wary", `You are now signed in as ${after.user ?? after.kind}.`);
  }
  await load();
}

addEventListener("hashchange", arrive);
addEventListener("reload", load);
addEventListener("storage", load);
addEventListener("redraw", draw);
addEventListener("resize", draw);
addEventListener("keydown", handleShortcut);
document.addEventListener("visibilitychange", () => (document.hidden ? stopUnseenLogs() : load()));
setInterval(() => isStale() && !document.hidden && draw(), TICK_MS);
applyTheme();
arrive();
