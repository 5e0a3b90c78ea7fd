// How old the figures on the page are, and where else to look when this master gives no new ones.

import { get, session } from "./api.js";
import { h } from "./dom.js";
import { duration, moment } from "./format.js";
import { name, notice } from "./widgets.js";

/** Figures that are older than this are stale, even if no request has failed yet. */
const FRESH_MS = 6000;
/** The most that a page gets beyond that for being slow to load, as a search of the history is. */
const MOST_ALLOWANCE_MS = 7000;
const MASTERS_FRESH_MS = 30_000;

/**
 * When the last load that succeeded began. Its figures are no older than that.
 * @type {number | null}
 */
let loadedAt = null;
/** How much longer the figures count as fresh. They age through their own load, and through the next. */
let allowanceMs = 0;
/** Why the last load failed, if it did. */
let trouble = "";
/** @type {{askedAt: number, addresses: string[]}} */
const masters = { askedAt: 0, addresses: [] };

/** @param {number} begunAt */
export function noteLoad(begunAt) {
  loadedAt = begunAt;
  allowanceMs = Math.min(MOST_ALLOWANCE_MS, 2 * (Date.now() - begunAt));
  trouble = "";
  if (begunAt - masters.askedAt > MASTERS_FRESH_MS) learnMasters();
}

/** @param {string} why */
export function noteFailure(why) {
  trouble = why;
}

export function forgetLoads() {
  loadedAt = null;
  trouble = "";
}

export function isStale() {
  return trouble !== "" || (loadedAt !== null && Date.now() - loadedAt > FRESH_MS + allowanceMs);
}

export function freshnessBadge() {
  if (isStale()) return h("span.badge.freshness.bad", null, "Not updating", loadedAt && ` · ${age(loadedAt)} old`);
  return loadedAt ? h("span.badge.freshness.good", null, "Live") : h("span.badge.freshness", null, "Loading");
}

/** It gives a time and not an age, as a screen reader would read it out again at each change. */
export function staleNotice() {
  if (!isStale()) return null;
  const others = masters.addresses.filter((address) => address !== location.host);
  return notice("bad", [
    trouble || "This master has yet to answer.",
    loadedAt && ` The figures are from ${moment(loadedAt)}.`,
    " The page keeps trying.",
    others.length > 0 && [" You can also ask another master:", others.map((address) => [" ", masterLink(address)])],
  ]);
}

/** @param {number} time */
function age(time) {
  return duration(Math.round((Date.now() - time) / 1000));
}

/** The list is needed just when this master can no longer give it, so it is fetched ahead. */
async function learnMasters() {
  masters.askedAt = Date.now();
  /** @type {Master[] | null} */
  const listed = await get("masters").catch(() => null);
  if (listed) masters.addresses = listed.map(({ address }) => address);
  else masters.askedAt = 0;
}

/**
 * A link to this page on another master.
 * @param {string} address
 */
function masterLink(address) {
  const isDirect = masters.addresses.includes(location.host);
  const href = `${isDirect ? location.protocol : "https:"}//${address}/${location.hash || "#/"}`;
  // Each master has its own storage in the browser, so a click takes the pass along. A copied link must not hold it.
  // Behind a proxy or a tunnel the address may lead elsewhere, and so gets no pass.
  /** @param {MouseEvent} event */
  const onclick = (event) => {
    event.preventDefault();
    location.assign(`${href}${href.includes("?") ? "&" : "?"}pass=${session()?.pass}`);
  };
  return h("a", { key: address, href, onclick: isDirect ? onclick : null }, name(address));
}
