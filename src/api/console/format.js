// Numbers, times and places as text. Times are in UTC, like those in the tables.

/** @import {Definition} from './types.js' */
import { now } from './clock.js';

const WHOLE = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @type {[string, number][]} */
const SPANS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
];

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const brief = (value) => BRIEF.format(value);

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun, plural = `${noun}s`) {
  return `${count(value)} ${value === 1 ? noun : plural}`;
}

/**
 * Never rounds a few rows to none, or most to all.
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  if (share > 0 && share < 0.1) return '<0.1%';
  if (share > 99.9 && share < 100) return '>99.9%';
  return `${Number(share.toFixed(1))}%`;
}

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${Number((size / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const [unit, length] = SPANS.find(([, length]) => milliseconds >= length) ?? ['ms', 1];
  return `${Number((milliseconds / length).toFixed(1))} ${unit}`;
}

/** @param {number} time */
export function ago(time) {
  const age = now() - time;
  const span = SPANS.find(([, length]) => age >= length);
  return span ? `${Math.floor(age / span[1])} ${span[0]} ago` : 'just now';
}

/** @param {number | string} time */
export function dateTime(time) {
  return new Date(time)
    .toISOString()
    .replace('T', ' ')
    .replace(/\.\d+Z$/, '');
}

/**
 * Where a stream reads and writes.
 * @param {Definition | null} definition
 */
export function route(definition) {
  if (!definition) return '';
  const { files, kafka } = definition.source;
  const sinks = definition.sinks
    .flatMap((sink) => Object.entries(sink))
    .map(([kind, { path, topic, url }]) => path ?? url ?? (topic ? `kafka: ${topic}` : kind));
  return `${files?.path ?? `kafka: ${kafka?.topic_pattern ?? kafka?.topics?.join(', ')}`} → ${sinks.join(', ')}`;
}

/** @param {string} text */
export function sqlString(text) {
  return `'${text.replaceAll("'", "''")}'`;
}
