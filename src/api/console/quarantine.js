// The rejected records, and their replay. One condition picks both what is listed and what is replayed.

/** @import {Filters} from './routes.js' */
/** @import {Column} from './table.js' */
/** @import {Panel, Row, Stream} from './types.js' */
import * as api from './api.js';
import { sum } from './charts.js';
import { h, patch } from './dom.js';
import { count, counted, dateTime, sqlString } from './format.js';
import { Pager } from './pager.js';
import { Reloader } from './reloader.js';
import { table, value } from './table.js';
import { action, badge, button, confirmed, empty, labelled, notice, outlet, toolbar } from './widgets.js';

/** @typedef {{reason: string, column: string | null, records: number}} Cause */

const PAGE = 50;
const CAUSES_SHOWN = 8;

/** @type {Column<Row>[]} */
const COLUMNS = [
  { title: 'Source', kind: 'data', cell: (row) => value(row.source) },
  { title: 'Line', kind: 'data number', cell: (row) => value(row.line) },
  { title: 'Reason', cell: (row) => badge(String(row.reason)) },
  { title: 'Detail', kind: 'data', cell: (row) => value(row.detail) },
  { title: 'Record', kind: 'data', cell: (row) => value(row.record) },
  { title: 'Since (UTC)', kind: 'tight', cell: (row) => dateTime(String(row.quarantined_at)) },
];

/**
 * @param {Stream} stream
 * @returns {Panel}
 */
export function quarantinePanel(stream) {
  const results = outlet();
  const [summary, body] = [h('div', { class: 'toolbar' }), h('div', { class: 'card flush' }, empty('Loading…'))];
  const input = h('input', { class: 'code', spellcheck: 'false', placeholder: "reason = 'check' and batch > 10" });
  const reloader = new Reloader(load);
  /** @type {Pager<number>} */
  const pager = new Pager(reloader.reload);
  let condition = '';

  /** @param {Filters} filters */
  function filterBy({ where = '' }) {
    if (where === condition) return;
    input.value = condition = where;
    pager.rewind();
  }

  /** @param {string} text */
  function apply(text) {
    input.value = text;
    if (text.trim() === condition) pager.rewind();
    else stream.filter({ where: text.trim() });
  }

  /** @param {string} picked */
  async function causesOf(picked) {
    const sql = `select reason, "column", count(*) as records ${from(picked)} group by 1, 2 order by 3 desc, 1, 2`;
    return /** @type {Cause[]} */ ((await api.query(stream.name, sql)).rows);
  }

  async function load() {
    const [picked, offset] = [condition, pager.cursor ?? 0];
    const sql = `select source, line, reason, detail, record, quarantined_at, batch ${from(picked)}
      order by batch desc, source, line limit ${PAGE} offset ${offset}`;
    const [causes, { rows }] = await Promise.all([causesOf(picked), api.query(stream.name, sql)]).catch((error) => {
      // The records of another condition must not stay in view.
      patch(summary);
      patch(body);
      pager.loaded(null);
      throw error;
    });
    const total = totalOf(causes);
    // A replay may have emptied this page.
    if (offset > 0 && offset >= total) return pager.rewind();
    const nothing = empty(picked || total > 0 ? 'No record matches.' : 'The quarantine is empty.');
    const buttons = causes.slice(0, CAUSES_SHOWN).map((cause) => causeButton(cause, picked));
    patch(summary, h('b', {}, counted(total, 'record')), buttons);
    patch(body, rows.length > 0 ? table('Quarantine', COLUMNS, rows, keyOf) : nothing);
    pager.loaded(offset + PAGE < total ? offset + PAGE : null);
  }

  /**
   * @param {Cause} cause
   * @param {string} picked The condition under which its records were counted.
   */
  function causeButton({ reason, column, records }, picked) {
    const test = `reason = ${sqlString(reason)} and "column" ${column === null ? 'is null' : `= ${sqlString(column)}`}`;
    const narrowed = picked && picked !== test ? `${test} and (${picked})` : test;
    const text = `${reason}${column === null ? '' : ` in ${column}`} · ${count(records)}`;
    return button(text, () => apply(narrowed), { kind: 'small' });
  }

  async function replay() {
    // What was typed counts even if it was not applied: replaying more than the user meant cannot be undone.
    const picked = input.value.trim();
    if (picked !== condition) apply(picked);
    const records = totalOf(await causesOf(picked));
    if (records === 0) return notice('info', 'There is nothing to replay.');
    const which = picked ? `Records where ${picked}` : 'All quarantined records';
    const consequence = `${which} run through the saved definition. Those that get through leave the quarantine.`;
    if (!(await confirmed(`Replay ${counted(records, 'record')}?`, consequence, 'Replay'))) return null;
    await stream.jobs.start('replay', { json: { where: picked || undefined } });
    return null;
  }

  const controls = toolbar(
    () => apply(input.value),
    labelled('Where', input, 'grow'),
    h('button', {}, 'Apply'),
    action('Replay…', results, replay, { kind: 'primary', writes: true }),
  );
  const element = h('div', { class: 'stack' }, controls, results, reloader.errors, summary, body, pager.element);
  return { element, update: (status) => reloader.follow(status), filterBy };
}

/**
 * The line break ends any comment in the condition.
 * @param {string} condition
 */
function from(condition) {
  return condition ? `from quarantine where (${condition}\n)` : 'from quarantine';
}

/** @param {Cause[]} causes */
function totalOf(causes) {
  return sum(causes.map(({ records }) => records));
}

/** @param {Row} row */
function keyOf({ batch, line, source }) {
  return `${batch} ${line} ${source}`;
}
