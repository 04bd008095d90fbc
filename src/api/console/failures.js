// The rules that rows have failed. The totals only ever grow, so the quarantine is asked which rows still wait.

/** @import {Status, Stream} from './types.js' */
import * as api from './api.js';
import { shareBar } from './charts.js';
import { h } from './dom.js';
import { count, counted, sqlString } from './format.js';
import { streamAddress } from './routes.js';
import { badge, button, empty } from './widgets.js';

/** @typedef {{code: string, records: number, lacks_codes: boolean}} Waiting */

/** Records that an earlier release quarantined have their codes only in `detail`, before any explanation. */
const CODES = "coalesce(codes, string_to_array(regexp_replace(detail, '(: | [(]in ).*', ''), ', '))";
const WAITING = `select code, count(*) as records, bool_or(lacks_codes) as lacks_codes
  from (
    select unnest(array_distinct(${CODES})) as code, codes is null as lacks_codes from quarantine where reason = 'check'
  )
  group by code`;

/**
 * @param {Status} status
 * @returns {Promise<Map<string, Waiting>>} By code.
 */
export async function waitingRecords({ name, totals }) {
  const { rows_quarantined: rows, results_quarantined: results = 0, rows_refused: refused = 0, checks } = totals;
  if (rows + results + refused === 0 || !Object.values(checks).some(Boolean)) return new Map();
  const counts = /** @type {Waiting[]} */ ((await api.query(name, WAITING)).rows);
  return new Map(counts.map((waiting) => [waiting.code, waiting]));
}

/**
 * @param {Stream} stream
 * @param {Status} status
 * @param {Map<string, Waiting>} [waiting]
 */
export function failures(stream, status, waiting = new Map()) {
  const recordsOf = (/** @type {string} */ code) => waiting.get(code)?.records ?? 0;
  const codes = Object.entries(status.totals.checks).filter(([, failed]) => failed > 0);
  codes.sort(([one, few], [other, many]) => recordsOf(other) - recordsOf(one) || many - few);
  const most = Math.max(...codes.map(([, failed]) => failed));
  const halts = (status.halt?.codes ?? []).map((code) =>
    h('li', {}, h('code', { class: 'grow' }, code), h('span', { class: 'fault' }, 'stops the stream')),
  );
  const lines = codes.map(([code, failed]) => {
    const isWarning = status.rules.some((rule) => rule.code === code && rule.level === 'warning');
    const [records, rest] = [recordsOf(code), Math.max(0, failed - recordsOf(code))];
    const column = isWarning ? '_warnings' : keepsErrors(status) ? '_errors' : null;
    const parts = [
      { name: 'quarantined', value: records },
      { name: isWarning ? 'duplicate' : 'filtered', value: rest },
    ];
    return h(
      'li',
      { 'data-key': code },
      h('code', { class: 'grow' }, code),
      isWarning && badge('warning'),
      quarantineLink(stream, waiting.get(code)),
      rest > 0 && total(stream, code, failed, column),
      shareBar(parts, most),
    );
  });
  if (halts.length + lines.length === 0) return empty('No row has failed a rule.');
  return h('ul', { class: 'ledger rules' }, halts, lines);
}

/**
 * @param {Stream} stream
 * @param {Waiting | undefined} waiting
 */
function quarantineLink({ name }, waiting) {
  if (!waiting) return null;
  const { code, records, lacks_codes: lacksCodes } = waiting;
  const where = `array_has(${lacksCodes ? CODES : 'codes'}, ${sqlString(code)})`;
  const label = `Show ${counted(records, 'quarantined row')} of ${code}`;
  const link = { class: 'name', href: streamAddress(name, 'quarantine', { where }), 'aria-label': label, title: label };
  return h('a', link, `${count(records)} waiting`);
}

/**
 * @param {Stream} stream
 * @param {string} code
 * @param {number} failed
 * @param {string | null} column The output's column that marks the rows, if they were loaded.
 */
function total(stream, code, failed, column) {
  const text = counted(failed, 'failure');
  if (!column) return h('span', { class: 'muted' }, text);
  const find = () =>
    stream.showQuery(`select * from output\nwhere array_has(${column}, ${sqlString(code)})\nlimit 100`);
  return button(text, find, { kind: 'link', label: `Find the loaded rows of ${code}` });
}

/** @param {Status} status */
function keepsErrors({ definition }) {
  return definition?.steps.some(({ check }) => check?.on_error === 'keep');
}
