// The report of a dry run.

/** @import {Column} from './table.js' */
/** @import {CheckReport} from './types.js' */
import { h } from './dom.js';
import { lostColumns } from './forecast.js';
import { count, counted } from './format.js';
import { outcomeBreakdown } from './outcomes.js';
import { countColumn, dataTable, table } from './table.js';
import { badge, card, empty, notice } from './widgets.js';

/** @type {Column<CheckReport['rules'][number]>[]} */
const RULE_COLUMNS = [
  {
    title: 'Rule',
    kind: 'wide',
    cell: ({ code, example }) => [h('code', {}, code), example && h('small', {}, example)],
  },
  { title: 'Level', cell: ({ level }) => badge(level) },
  countColumn('Failures', ({ failures }) => failures),
];

const REJECT_COLUMNS = ['source', 'line', 'reason', 'detail', 'record'].map((name) => ({ name }));

/** @param {CheckReport} report */
export function preview(report) {
  const { schema, files, counts, rules, warnings, rows, quarantined, conflict } = report;
  const lost = lostColumns(report).join(', ');
  const sample = counted(counts.rows_read, 'row') + (files > 0 ? ` from ${counted(files, 'file')}` : '');
  const firstOf = `the first ${count(quarantined.length)}`;
  return [
    card('Dry run', sample, outcomeBreakdown(counts)),
    conflict && notice('warning', `Saving this would be refused: ${conflict}`),
    lost &&
      notice(
        'warning',
        `The output lacks columns of the table: ${lost}. A save leaves them null, and a rebuild drops them.`,
      ),
    ...warnings.map((warning) => notice('warning', warning)),
    card(
      'Output',
      counted(schema.length, 'column'),
      schema.length > 0
        ? dataTable('Output', schema, rows)
        : empty('The source shows no columns yet, so the steps were checked only for their form.'),
    ),
    rules.length > 0 && card('Rules', null, table('Rules', RULE_COLUMNS, rules)),
    quarantined.length > 0 && card('Rejected', firstOf, dataTable('Rejected', REJECT_COLUMNS, quarantined)),
  ];
}
