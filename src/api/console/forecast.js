// What an edit would do to the table, as far as a dry run can tell.

/** @import {CheckReport, Status} from './types.js' */
import { h } from './dom.js';
import { counted } from './format.js';
import { outcomeSummary, upserts } from './outcomes.js';

/**
 * The table's columns that the output lacks.
 * @param {CheckReport} report
 */
export function lostColumns({ table, schema }) {
  // A source that shows no columns yet says nothing about them.
  if (!table || schema.length === 0) return [];
  return table.columns.map(({ name }) => name).filter((name) => !schema.some((column) => column.name === name));
}

/**
 * @param {CheckReport} report
 * @param {Status} status
 */
export function rebuildForecast(report, status) {
  const { table, schema, counts } = report;
  const [lost, fewer] = [lostColumns(report), rowsLost(report, status)];
  const retyped = (table?.columns ?? []).flatMap(({ name, type: was }) => {
    const type = schema.find((column) => column.name === name)?.type ?? was;
    return type === was ? [] : [`${name} from ${was} to ${type}`];
  });
  const loss = fewer === table?.rows ? 'all of its rows' : `about ${counted(fewer, 'row')}`;
  /** @type {(text: string, isLoss?: boolean) => HTMLElement} */
  const line = (text, isLoss = false) => h('li', { class: isLoss && 'fault' }, text);
  return h(
    'ul',
    {},
    table && line(`The table's ${counted(table.rows, 'row')} would be replaced.`),
    line(`A sample had ${outcomeSummary(counts)}.`),
    fewer > 0 && line(`At that rate the table would lose ${loss}.`, true),
    lost.length > 0 && line(`These columns would go: ${lost.join(', ')}.`, true),
    retyped.length > 0 && line(`These would change their type: ${retyped.join(', ')}.`),
  );
}

/**
 * @param {CheckReport} report
 * @param {Status} status
 */
function rowsLost({ table, counts }, { totals }) {
  const { rows_read: read, rows_written: written, rows_aggregated: aggregated } = counts;
  if (!table || read === 0) return 0;
  if (written + aggregated === 0) return table.rows;
  // Where rows are folded or upserted, the number that are read says little about the size of the table.
  if (aggregated > 0 || upserts(totals)) return 0;
  return Math.round(table.rows - (Math.max(read, totals.rows_read) * written) / read);
}
