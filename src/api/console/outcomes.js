// Where rows went. Every row that is read has exactly one outcome.

/** @import {Change, Counts, Outcome, Totals} from './types.js' */
import { shareBar } from './charts.js';
import { h } from './dom.js';
import { count, counted, percent } from './format.js';

/** @type {Outcome[]} */
export const OUTCOMES = ['written', 'aggregated', 'duplicate', 'filtered', 'quarantined'];

/** @type {Change[]} */
export const CHANGES = ['inserted', 'updated', 'deleted'];

/** @param {Totals} totals */
export function upserts(totals) {
  return CHANGES.some((name) => totals[`rows_${name}`] > 0);
}

/** @param {Counts} counts */
function partsOf(counts) {
  return OUTCOMES.map((name) => ({ name, value: counts[`rows_${name}`] }));
}

/** @param {Counts} counts */
export function outcomeBreakdown(counts) {
  const parts = partsOf(counts).filter(({ name, value }) => value > 0 || name !== 'aggregated');
  const lines = parts.map(({ name, value }) =>
    h(
      'li',
      { 'data-key': name },
      h('span', { class: `swatch ${name}` }),
      h('span', { class: 'grow' }, name),
      h('b', { class: 'number' }, count(value)),
      h('span', { class: 'number muted percent' }, percent(value, counts.rows_read)),
    ),
  );
  return [shareBar(parts, counts.rows_read), h('ul', { class: 'ledger' }, lines)];
}

/**
 * Such as "3 rows: 2 written, 1 quarantined".
 * @param {Counts} counts
 */
export function outcomeSummary(counts) {
  const parts = partsOf(counts).filter(({ value }) => value > 0);
  const spelled = parts.map(({ name, value }) => `${count(value)} ${name}`).join(', ');
  return counted(counts.rows_read, 'row') + (spelled && `: ${spelled}`);
}
