// The result of an audit.

/** @import {Audit} from './types.js' */
import { h } from './dom.js';
import { count, counted } from './format.js';
import { button, notice } from './widgets.js';

/**
 * @param {Audit} audit
 * @param {() => void} dismiss
 */
export function auditReport({ ok, tables, problems }, dismiss) {
  const verdict = ok ? 'The tables agree with the checkpoint.' : 'The tables and the checkpoint disagree.';
  const counts = tables.map(({ location, is_quarantine: isQuarantine, rows_expected: expected, rows_found: found }) => {
    const promise = `, ${count(expected)} expected`;
    return `${isQuarantine ? 'Quarantine' : 'Table'} ${location}: ${counted(found, 'row')} found${promise}`;
  });
  return notice(
    ok ? 'good' : 'bad',
    h('div', { class: 'toolbar' }, h('b', { class: 'grow' }, verdict), button('Dismiss', dismiss, { kind: 'link' })),
    h(
      'ul',
      {},
      [...problems, ...counts].map((line) => h('li', {}, line)),
    ),
  );
}
