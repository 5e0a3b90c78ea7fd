// The parts that pages are made of.

import { h } from "./dom.js";
import { amount, commandLine, count, moment, of, percent, ratio, sentence } from "./format.js";
import { currentRoute, href, hrefWith } from "./route.js";

/**
 * @param {Content} title
 * @param {Content} note
 * @param {...Content} tools
 */
export function heading(title, note, ...tools) {
  return h(
    "div.heading",
    null,
    h("div", null, h("h1", null, title), h("p.muted", null, note)),
    h("div.tools", null, tools),
  );
}

/**
 * @param {string} title
 * @param {Content} tools
 * @param {...Content} content
 */
export function card(title, tools, ...content) {
  const top = h("div.card-top", null, h("h2", null, title), h("div.tools", null, tools));
  return h("section.card", { key: title }, top, content);
}

/**
 * @param {string} title
 * @param {Content} advice
 * @param {string} [command]
 */
export function empty(title, advice, command) {
  return h("div.empty", null, h("strong", null, title), h("p", null, advice), command && h("code", null, command));
}

/**
 * @param {Listing<unknown>} listing
 * @param {string[]} filters The settings of the page that can hide rows.
 * @param {Content} whenThereAreNone
 */
export function noRows(listing, filters, whenThereAreNone) {
  if (listing.next) return empty("Nothing so far", "The master searches a long history in parts. Next goes on.");
  const { section, id, query } = currentRoute();
  if (!listing.error && ![...filters, "after"].some((name) => query[name])) return whenThereAreNone;
  const complaint = listing.error && h("p", null, sentence(listing.error));
  return h(
    "div.empty",
    null,
    h("strong", null, "Nothing matches"),
    complaint,
    h("a", { href: href(section, id) }, "Clear the filters"),
  );
}

/**
 * @param {string} tone
 * @param {Content} content
 */
export function notice(tone, content) {
  return h("p.notice", { class: tone }, content);
}

/**
 * A notice in the colour of a status.
 * @param {string} status
 * @param {Content} content
 */
export function statusNotice(status, content) {
  return h("p.notice", { "data-status": status }, content);
}

/** @param {Summary} summary */
export function historyFault({ history_fault: fault }) {
  return fault && notice("bad", sentence(fault));
}

export function unknown() {
  return h("span.muted", null, "unknown");
}

/** @param {string[] | null} words The master gives them only to their owner and to operators. */
export function commandCard(words) {
  return words && card("Command", null, h("pre.command", null, name(commandLine(words))));
}

/** @param {string} colour */
export function swatch(colour) {
  return h("span.swatch", { style: { background: colour } });
}

/**
 * The master's `tones.css` has the colour of each status.
 * @param {string} status
 * @param {string} [text]
 */
export function badge(status, text = status) {
  return h("span.badge", { "data-status": status }, text);
}

/**
 * Someone else's text, which cannot turn what stands around it right to left.
 * @param {string} text
 */
export function name(text) {
  return h("bdi", null, text);
}

/**
 * @param {string} section
 * @param {string} id
 * @param {string} text
 */
export function link(section, id, text) {
  return h("a", { href: href(section, id) }, name(text));
}

/** @param {string | null} at */
export function time(at) {
  return at === null ? unknown() : h("time", { datetime: at, title: at }, moment(at));
}

/**
 * @param {number} part
 * @param {...Content} marks
 */
export function bar(part, ...marks) {
  return h("div.bar", null, h("span.fill", { style: { width: cssPercent(part) } }), marks);
}

/**
 * @param {string} kind
 * @param {number} part
 */
export function mark(kind, part) {
  return h("span.mark", { class: kind, style: { left: cssPercent(part) } });
}

/** @param {number} part */
export function cssPercent(part) {
  return `${100 * Math.min(1, part)}%`;
}

/**
 * @param {string} kind
 * @param {Amounts} used
 * @param {Amounts} total
 */
export function meter(kind, used, total) {
  return textMeter(of(used, kind), of(total, kind), (value) => amount(kind, value));
}

/**
 * @param {number} part
 * @param {number} whole
 * @param {(value: number) => string} say
 */
export function textMeter(part, whole, say) {
  const text = [say(part), h("span.muted", null, ` of ${say(whole)}`)];
  return h("div.meter", { title: percent(ratio(part, whole)) }, h("span", null, text), bar(ratio(part, whole)));
}

/** @param {[string, Content][]} entries Those with no content are left out. */
export function facts(entries) {
  const given = entries.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    null,
    given.map(([term, value]) => h("div", { key: term }, h("dt", null, term), h("dd", null, value))),
  );
}

/**
 * @template Row
 * @typedef {{title: string, cell: (row: Row) => Content, class?: string, sort?: string}} Column
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} key
 */
export function table(columns, rows, key) {
  /** @param {Column<Row>} column */
  const header = ({ title, sort, class: style }) => {
    const isSorted = sort !== undefined && sort === currentRoute().query.sort;
    const text = sort ? h("a", { href: hrefWith({ sort: isSorted ? null : sort }) }, title) : title;
    return h("th", { scope: "col", class: style, "aria-sort": isSorted && "other" }, text);
  };
  /** @param {Row} row */
  const line = (row) =>
    h(
      "tr",
      { key: key(row) },
      columns.map((column) => h("td", { class: column.class, "data-title": column.title }, column.cell(row))),
    );
  const head = h("thead", null, h("tr", null, columns.map(header)));
  return h("div.scroller", null, h("table", null, head, h("tbody", null, rows.map(line))));
}

/** @param {Listing<unknown>} listing */
export function pager({ rows, total, next }) {
  const isLater = Boolean(currentRoute().query.after);
  if (!next && !isLater) return null;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span.muted", null, total === null ? `${count(rows.length)} shown` : `${count(rows.length)} of ${count(total)}`),
    isLater && h("a.button", { key: "first", href: hrefWith({}) }, "First"),
    next && h("a.button", { key: "next", href: hrefWith({ after: next }) }, "Next"),
  );
}
