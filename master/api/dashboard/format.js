// Numbers, amounts and times as people say them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const LABELS = new Map([
  ["cpus", "CPUs"],
  ["mem", "Memory"],
  ["disk", "Disk"],
  ["gpus", "GPUs"],
  ["ports", "Ports"],
]);

/** @param {number} number */
export function count(number) {
  return WHOLE.format(number);
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * A measurement that can be of any size. A small one is not rounded to 0.
 * @param {number} number
 */
export function significant(number) {
  return number < 100 ? THREE_DIGITS.format(number) : count(Math.round(number));
}

/** @param {number} number */
export function compact(number) {
  return COMPACT.format(number);
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${significant(seconds)} s`;
  return seconds < 3600 ? `${significant(seconds / 60)} min` : `${significant(seconds / 3600)} h`;
}

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((all, one) => all + one, 0);
}

/** @param {number} part */
export function percent(part) {
  return part > 0 && part < 0.005 ? "<1%" : `${Math.round(100 * part)}%`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function ratio(part, whole) {
  return whole > 0 ? part / whole : 0;
}

/**
 * A resource can have any name, `constructor` too.
 * @param {Amounts | undefined} amounts
 * @param {string} kind
 */
export function of(amounts, kind) {
  return amounts && Object.hasOwn(amounts, kind) ? amounts[kind] : 0;
}

/** @param {string} kind */
export function label(kind) {
  return LABELS.get(kind) ?? kind;
}

/**
 * @param {string} kind
 * @param {number} value
 */
export function amount(kind, value) {
  if (!["mem", "disk"].includes(kind) || value === 0)
    return value < 100 ? SHORT.format(value) : count(Math.round(value));
  const power = Math.max(0, Math.min(3, Math.floor(Math.log2(value) / 10)));
  return `${Number((value / 1024 ** power).toPrecision(3))} ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/**
 * The resources worth a chart: CPUs and memory, and the GPUs and custom ones that there are.
 * @param {Amounts} total
 */
export function mainKinds(total) {
  return ["cpus", "mem", ...Object.keys(total).filter((kind) => !["cpus", "mem", "disk", "ports"].includes(kind))];
}

/** @param {Amounts} amounts */
export function resources(amounts) {
  /** @param {string} kind */
  const say = (kind) => {
    if (kind === "cpus" || kind === "gpus") return plural(amounts[kind], label(kind).slice(0, -1));
    return kind === "mem" ? amount(kind, amounts[kind]) : `${amount(kind, amounts[kind])} ${kind}`;
  };
  return (
    mainKinds(amounts)
      .filter((kind) => of(amounts, kind) > 0)
      .map(say)
      .join(", ") || "–"
  );
}

/**
 * The largest part of any resource.
 * @param {Amounts} amounts
 * @param {Amounts} total
 */
export function share(amounts, total) {
  return Math.max(0, ...Object.entries(amounts).map(([kind, value]) => ratio(value, of(total, kind))));
}

/**
 * With the day, unless that is today.
 * @param {string | number} time
 */
export function moment(time) {
  const date = new Date(time);
  const clock = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date().toDateString()) return clock;
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clock.slice(0, 5)}`;
}

/** @param {number} time */
export function dayAndTime(time) {
  return new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
}

/**
 * As it would be typed into a shell.
 * @param {string[]} words
 */
export function commandLine(words) {
  const isPlain = /^[\p{L}\p{N}_+=.,:/@%-]+$/u;
  return words.map((word) => (isPlain.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}

/**
 * The master's messages begin in lower case. One that begins with an id, a path or a flag keeps that as it is.
 * @param {string} message
 */
export function sentence(message) {
  return `${message.replace(/^[a-z](?=[a-z']*([ ,:;]|$))/, (letter) => letter.toUpperCase()).replace(/\.$/, "")}.`;
}
