// The masters' samples, and the series that charts make of them.

import { get } from "./api.js";
import { COLOURS, coloursOf, OF_THE_REST } from "./colours.js";
import { label, of, ratio } from "./format.js";

/** @type {Record<string, number>} */
export const SPAN_MS = { "5m": 300_000, "1h": 3_600_000, "24h": 86_400_000 };
const FINEST = "5m";
/** How many samples the masters keep of each span. */
const SAMPLES = 150;

/** @type {Map<string, Sample[]>} */
const known = new Map();

/**
 * A long span's own last sample is minutes old, so it ends with the latest of all.
 * @param {string} span
 */
export async function samplesOf(span) {
  const samples = await update(span);
  const latest = span === FINEST ? [] : (await update(FINEST)).slice(-1);
  return [...samples, ...latest.filter(({ at }) => at > (samples.at(-1)?.at ?? ""))];
}

/**
 * How far apart two samples can be with none missing between them. One that is merely late makes no gap.
 * @param {string} span
 */
export function gapMsOf(span) {
  return (2.5 * SPAN_MS[span]) / SAMPLES;
}

/**
 * Asks only for those that are new.
 * @param {string} span
 */
async function update(span) {
  const old = known.get(span) ?? [];
  /** @type {Sample[]} */
  const all = [...old, ...(await get("history", { span, after: old.at(-1)?.at }))];
  const start = Date.parse(all.at(-1)?.at ?? "") - SPAN_MS[span];
  const samples = all.filter((sample) => Date.parse(sample.at) >= start);
  known.set(span, samples);
  return samples;
}

/**
 * @param {Sample[]} samples
 * @param {string[]} kinds
 */
export function utilisation(samples, kinds) {
  return kinds.map((kind, index) => ({
    name: label(kind),
    colour: `var(--series-${index})`,
    values: samples.map(({ used, total }) => ratio(of(used, kind), of(total, kind))),
  }));
}

/**
 * A pool counts without those below it, so that the layers add up.
 * @param {Sample[]} samples
 * @param {string} kind
 */
export function poolShares(samples, kind) {
  /** @type {Map<string, number[]>} */
  const layers = new Map();
  /** @type {(pool: string, index: number, part: number) => void} */
  const add = (pool, index, part) => {
    const parts = layers.get(pool) ?? samples.map(() => 0);
    parts[index] += part;
    layers.set(pool, parts);
  };
  for (const [index, { pools, total }] of samples.entries()) {
    for (const [pool, held] of Object.entries(pools)) {
      const part = ratio(of(held, kind), of(total, kind));
      add(pool, index, part);
      if (pool.includes("/")) add(pool.slice(0, pool.lastIndexOf("/")), index, -part);
    }
  }
  const NOISE = 1e-9;
  const peaks = [...layers].map(([name, parts]) => ({ name, parts, peak: Math.max(...parts) }));
  const largest = peaks
    .filter(({ peak }) => peak > NOISE)
    .sort((one, other) => other.peak - one.peak)
    .slice(0, COLOURS);
  const colours = coloursOf(
    "pool",
    largest.map(({ name }) => name),
  );
  const series = largest
    .sort((one, other) => one.name.localeCompare(other.name))
    .map(({ name, parts }) => ({
      name,
      values: parts.map((it) => (it > NOISE ? it : 0)),
      colour: colours.get(name) ?? OF_THE_REST,
    }));
  const rest = samples.map(({ used, total }, index) => {
    const part = series.reduce((left, { values }) => left - values[index], ratio(of(used, kind), of(total, kind)));
    return part > NOISE ? part : 0;
  });
  return rest.some(Boolean) ? [...series, { name: "Other pools", values: rest, colour: OF_THE_REST }] : series;
}
