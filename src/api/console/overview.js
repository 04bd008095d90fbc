// A stream at a glance: its figures, its charts and its last batches.

/** @import {Child} from './dom.js' */
/** @import {Period} from './history.js' */
/** @import {Gauges} from './metrics.js' */
/** @import {Column} from './table.js' */
/** @import {Change, Panel, Progress, Status, Stream} from './types.js' */
import { shareBar, sum, timeChart } from './charts.js';
import { h, patch } from './dom.js';
import { ago, brief, count, counted, dateTime, duration, sqlString } from './format.js';
import { committedAt, History, RATE_WINDOW } from './history.js';
import { readGauges } from './metrics.js';
import { outcomeBreakdown, OUTCOMES } from './outcomes.js';
import { streamAddress } from './routes.js';
import { countColumn, table } from './table.js';
import { badge, button, card, empty } from './widgets.js';

const BATCHES_LISTED = 10;

/** @type {Change[]} */
const CHANGES = ['inserted', 'updated', 'deleted'];

/** @param {Status} status */
function upserts({ totals }) {
  return CHANGES.some((name) => totals[`rows_${name}`] > 0);
}

/**
 * @param {Status} status
 * @returns {Column<Progress>[]}
 */
function batchColumns(status) {
  return [
    { title: 'Batch', cell: (batch) => String(batch.batchId) },
    { title: 'Committed (UTC)', kind: 'tight', cell: (batch) => dateTime(committedAt(batch)) },
    { title: 'Took', kind: 'number', cell: (batch) => duration(batch.batchDuration) },
    countColumn('Files', (batch) => batch.totals.files),
    countColumn('Read', (batch) => batch.totals.rows_read),
    ...[...OUTCOMES, ...(upserts(status) ? CHANGES : [])].map((name) =>
      countColumn(
        name[0].toUpperCase() + name.slice(1),
        (/** @type {Progress} */ batch) => batch.totals[`rows_${name}`],
      ),
    ),
  ];
}

/**
 * @param {Stream} stream
 * @returns {Panel}
 */
export function overviewPanel(stream) {
  const [element, history] = [h('div', { class: 'stack' }), new History()];

  /** @param {Status} status */
  async function update(status) {
    const [gaugesOf] = await Promise.all([readGauges(), history.catchUp(status)]);
    const [gauges, { totals }] = [gaugesOf(stream.name), status];
    const periods = history.batches.length > 0 ? history.periods() : null;
    const emitted = totals.rows_emitted > 0 ? `, ${count(totals.rows_emitted)} emitted` : '';
    const recent = history.batches.slice(-BATCHES_LISTED).reverse();
    patch(
      element,
      figures(status, history, gauges),
      h(
        'div',
        { class: 'board' },
        rowsCard(periods),
        card('Where the rows went', `${count(totals.rows_read)} read${emitted}`, outcomeBreakdown(totals)),
        durationCard(periods),
        card('Failures by rule', null, failures(stream, status, gauges)),
      ),
      periods &&
        card(
          'Last batches',
          null,
          table('Batches', batchColumns(status), recent, (batch) => String(batch.batchId)),
        ),
    );
  }

  return { element, update };
}

/**
 * @param {Status} status
 * @param {History} history
 * @param {Gauges} gauges
 */
function figures(status, history, { backlog, failedFiles }) {
  const { name, totals, definition, last_progress: last, delivery_due: due } = status;
  const replaced = `${count(totals.rows_updated)} updated, ${count(totals.rows_deleted)} deleted`;
  /** @type {(title: string, value: string, note: Child) => HTMLElement} */
  const figure = (title, value, note) =>
    h('div', { 'data-key': title }, h('dt', {}, title), h('dd', {}, h('b', {}, value), h('small', {}, note)));
  const [hasFiles, watermark, state] = [!definition?.source.kafka, last?.eventTime.watermark, last?.stateOperators[0]];
  const failed = failedFiles
    ? h(
        'a',
        { class: 'fault', href: streamAddress(name, 'files', { status: 'failed' }) },
        `${count(failedFiles)} failed`,
      )
    : failedFiles === 0 && 'none failed';
  return h(
    'dl',
    { class: 'figures' },
    figure('Last commit', last ? ago(committedAt(last)) : 'never', last && `batch ${last.batchId}`),
    due && figure('Next delivery', status.overdue ? 'overdue' : 'on time', `due ${dateTime(due)} UTC`),
    figure('Throughput', `${brief(history.rate())} rows/s`, `over ${duration(RATE_WINDOW)}`),
    backlog !== undefined && figure('Backlog', brief(backlog), hasFiles ? 'rows, estimated' : 'messages'),
    hasFiles && figure('Files loaded', count(totals.files), failed),
    upserts(status) && figure('Rows inserted', count(totals.rows_inserted), replaced),
    state && figure('State', brief(state.numRowsTotal), 'keys'),
    watermark && figure('Watermark', ago(Date.parse(watermark)), `${dateTime(watermark)} UTC`),
  );
}

/** @param {Period[] | null} periods */
function rowsCard(periods) {
  const label = 'Rows over time';
  if (!periods) return card(label, null, empty('No batch yet.'));
  const series = OUTCOMES.map((name) => ({
    name,
    measure: (/** @type {Progress[]} */ batches) => sum(batches.map(({ totals }) => totals[`rows_${name}`])),
  }));
  const chart = timeChart({ label, periods, series, tick: brief, exact: count });
  return card(label, `per ${duration(periods[0].length)}, UTC`, chart);
}

/** @param {Period[] | null} periods */
function durationCard(periods) {
  const label = 'Batch duration';
  if (!periods) return card(label, null, empty('No batch yet.'));
  const measure = (/** @type {Progress[]} */ batches) => Math.max(0, ...batches.map((batch) => batch.batchDuration));
  const chart = timeChart({ label, periods, series: [{ name: 'longest', measure }], tick: duration, exact: duration });
  return card(label, `longest per ${duration(periods[0].length)}, UTC`, chart);
}

/**
 * @param {Stream} stream
 * @param {Status} status
 * @param {Gauges} gauges
 */
function failures(stream, status, { levels }) {
  const codes = Object.entries(status.totals.checks).filter(([, failed]) => failed > 0);
  if (codes.length === 0) return empty('No row has failed a rule.');
  codes.sort(([, one], [, other]) => other - one);
  const lines = codes.map(([code, failed]) => {
    const level = levels.get(code);
    const find = finder(stream, status, code, level);
    const label = `Find the rows of ${code}: ${counted(failed, 'failure')}`;
    return h(
      'li',
      { 'data-key': code },
      h('code', { class: 'grow' }, code),
      level === 'warning' && badge(level),
      h('b', { class: 'number' }, find ? button(count(failed), find, { kind: 'link', label }) : count(failed)),
      shareBar([{ name: level === 'warning' ? 'duplicate' : 'quarantined', value: failed }], codes[0][1]),
    );
  });
  return h('ul', { class: 'ledger rules' }, lines);
}

/**
 * Leads to the rows that failed a rule, if it is sure where they are.
 * @param {Stream} stream
 * @param {Status} status
 * @param {string} code
 * @param {string | undefined} level
 */
function finder(stream, { definition }, code, level) {
  const fates = definition?.steps.flatMap(({ check }) => check?.on_error ?? []) ?? [];
  const inOutput = (/** @type {string} */ column) => () =>
    stream.showQuery(`select * from output\nwhere array_has(${column}, ${sqlString(code)})\nlimit 100`);
  if (level === 'warning') return inOutput('_warnings');
  if (level !== 'error') return null;
  if (fates.every((fate) => fate === 'keep')) return inOutput('_errors');
  if (fates.some((fate) => fate !== 'quarantine')) return null;
  return () =>
    (location.hash = streamAddress(stream.name, 'quarantine', { where: `strpos(detail, ${sqlString(code)}) > 0` }));
}
