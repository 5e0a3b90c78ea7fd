// What operators set in place of the policy's or a framework's own choice, and how they take that back.

import { change, confirm, editable } from "./actions.js";
import { get, isOperator, list, path } from "./api.js";
import { h } from "./dom.js";
import { href, redraw } from "./route.js";
import { isLive } from "./standing.js";
import { name } from "./widgets.js";

const PRIORITIES = ["very-high", "high", "normal", "low", "very-low"];
const ORDERS = ["drf", "fair", "capacity", "priority", "fifo"];
/** What the API calls the root of the tree of pools. */
export const ROOT = "/";

/** @type {string[]} */
let knownPools = [];

/** @param {Framework} framework */
export function priorityEditor(framework) {
  const { id, name: title, priority, original_priority: original } = framework;
  const route = path`frameworks/${id}/priority`;
  /** @param {string} wanted */
  const apply = (wanted) =>
    change({ method: "PUT", route, body: { priority: wanted }, done: `${title} now has the priority ${wanted}.` });
  const options = PRIORITIES.map((value) => h("option", { value }, value));
  const mayEdit = isOperator() && isLive(framework);
  return [
    mayEdit
      ? h("select.inline", { "aria-label": `Priority of ${title}`, ...editable(priority, apply) }, options)
      : priority,
    original && overridden(original, mayEdit && { route, subject: `the priority of ${title}` }),
  ];
}

/** @param {Framework} framework */
export function poolEditor(framework) {
  const { id, name: title, pool, original_pool: original } = framework;
  const route = path`frameworks/${id}/pool`;
  const props = { list: "pools", spellcheck: "false", title: pool, "aria-label": `Pool of ${title}` };
  const mayEdit = isOperator() && isLive(framework);
  return [
    mayEdit
      ? h("input.inline", { ...props, ...editable(pool, (wanted) => move(route, title, wanted)), onfocus: learnPools })
      : h("a", { href: href("frameworks", "", { pool }) }, name(pool)),
    original && overridden(original, mayEdit && { route, subject: `the pool of ${title}` }),
  ];
}

/** The suggestions of every `poolEditor` on a page. */
export function poolSuggestions() {
  return h(
    "datalist",
    { id: "pools" },
    knownPools.map((value) => h("option", { value })),
  );
}

async function learnPools() {
  /** @type {Pool[]} */
  const pools = await get("pools", { limit: 500 }).catch(() => []);
  knownPools = pools.map((pool) => pool.name);
  redraw();
}

/**
 * Moves a framework. The master makes a pool on demand, so this asks first if the name may have been mistyped.
 * @param {string} route
 * @param {string} title
 * @param {string} pool
 */
async function move(route, title, pool) {
  const wanted = { method: "PUT", route, body: { pool }, done: `${title} is now in the pool ${pool}.` };
  const page = location.hash;
  const found = await list("pools", { pool, limit: 1 }).catch(() => null);
  // The master says best what is wrong with a name that no pool can have.
  if (found && (found.rows.length > 0 || found.error)) return change(wanted);
  if (location.hash !== page) return false;
  const doubt = found ? "There is no pool of this name." : "The master has not said whether this pool exists.";
  return confirm({
    question: ["Make the pool ", name(pool), "?"],
    verb: "Make it and move",
    content: h("p", null, doubt, " If you move ", name(title), " there, the new pool gets a share of its own."),
    toChange: () => wanted,
  });
}

/**
 * What a setting was before an operator's override, and for operators a way back.
 * @param {string} original
 * @param {{route: string, subject: string} | false} undoing
 */
function overridden(original, undoing) {
  return h("small", null, "was ", name(original), undoing && [" ", clearButton(undoing.route, undoing.subject)]);
}

/**
 * @param {string} route
 * @param {string} subject
 */
function clearButton(route, subject) {
  const onclick = () => change({ method: "DELETE", route, done: `The override of ${subject} is cleared.` });
  return h("button.link", { onclick, "aria-label": `Clear the override of ${subject}` }, "Clear");
}

/**
 * @param {string} pool
 */
function orderOf(pool) {
  return pool === ROOT ? "the order of the whole cluster" : `the order of ${pool}`;
}

/** @param {string} pool */
export function clearOrderButton(pool) {
  return isOperator() && clearButton(path`pools/${pool}/order`, orderOf(pool));
}

/** @param {Pick<Pool, "name" | "order" | "order_overridden">} pool */
export function orderEditor(pool) {
  const label = `Change ${orderOf(pool.name)}`;
  return h(
    "div.order",
    null,
    h("span.badge", null, pool.order),
    isOperator() && h("button.link", { onclick: () => askForOrder(pool), "aria-label": label }, "Change"),
    pool.order_overridden && h("small.wary", null, "set by an operator"),
  );
}

/** @param {Pick<Pool, "name" | "order" | "order_overridden">} pool */
function askForOrder({ name: pool, order: present, order_overridden: isOverridden }) {
  const options = [...new Set([...ORDERS, present])].map((value) =>
    h("option", { value, selected: value === present }, value),
  );
  const reach =
    pool === ROOT
      ? "The order ranks the top pools. It also applies inside every pool that has no order of its own."
      : "The order ranks what is in this pool. It also applies inside each pool below that has no order of its own.";
  confirm({
    question: ["Change ", name(orderOf(pool)), "?"],
    verb: "Change",
    content: [
      h("p", null, reach, " It stays, whatever the policy says, until an operator clears it."),
      isOverridden && h("p.wary", null, `This replaces ${present}, which an operator has set.`),
      h("label", null, "Order", h("select", { name: "order" }, options)),
    ],
    toChange: (fields) => {
      const order = fields.get("order");
      return {
        method: "PUT",
        route: path`pools/${pool}/order`,
        body: { order },
        done: `Now ${orderOf(pool)} is ${order}.`,
      };
    },
  });
}
