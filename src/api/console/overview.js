// A stream at a glance: its figures, its charts and its last batches.

/** @import {Child} from './dom.js' */
/** @import {Waiting} from './failures.js' */
/** @import {Period} from './history.js' */
/** @import {Column} from './table.js' */
/** @import {Job, Panel, Progress, Status, Stream} from './types.js' */
import { sum, timeChart } from './charts.js';
import { h, patch } from './dom.js';
import { failures, waitingRecords } from './failures.js';
import { ago, brief, count, dateTime, duration } from './format.js';
import { committedAt, History, RATE_WINDOW } from './history.js';
import { outcomeOf } from './job-outcomes.js';
import { CHANGES, outcomeBreakdown, OUTCOMES, upserts } from './outcomes.js';
import { Reloader } from './reloader.js';
import { streamAddress } from './routes.js';
import { countColumn, table } from './table.js';
import { badge, card, empty } from './widgets.js';

const BATCHES_LISTED = 10;

/** @type {Column<Status['catalogs'][number]>[]} */
const CATALOG_COLUMNS = [
  { title: 'Entry', kind: 'wide', cell: ({ name }) => h('code', {}, name) },
  { title: 'State', cell: ({ state }) => badge(state) },
];

/** @type {Column<Status['widened'][number]>[]} */
const WIDENED_COLUMNS = [
  { title: 'Column', kind: 'wide', cell: ({ column }) => h('code', {}, column) },
  { title: 'From', kind: 'data', cell: ({ from }) => from },
  { title: 'To', kind: 'data', cell: ({ to }) => to },
  { title: 'Batch', kind: 'number', cell: ({ batch }) => String(batch) },
];

/** @type {Column<Job>[]} */
const JOB_COLUMNS = [
  { title: 'Job', cell: ({ kind }) => kind },
  { title: 'Started (UTC)', kind: 'tight', cell: (job) => dateTime(job.started_at) },
  { title: 'State', cell: ({ state }) => badge(state) },
  { title: 'Outcome', kind: 'wide', cell: (job) => job.state !== 'running' && verdict(job) },
];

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
    ...[...OUTCOMES, ...(upserts(status.totals) ? CHANGES : [])].map((name) =>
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
  const [body, history] = [h('div', { class: 'stack' }), new History()];
  /** @type {Status} */
  let status;
  /** @type {Map<string, Waiting> | undefined} */
  let waiting;
  const reloader = new Reloader(async () => {
    waiting = await waitingRecords(status);
    draw();
  });

  /** @param {Status} fresh */
  async function update(fresh) {
    await history.catchUp(fresh);
    status = fresh;
    reloader.follow(status);
    draw();
  }

  function draw() {
    const { totals } = status;
    const periods = history.batches.length > 0 ? history.periods() : null;
    const emitted = totals.rows_emitted > 0 ? `, ${count(totals.rows_emitted)} emitted` : '';
    const recent = history.batches.slice(-BATCHES_LISTED).reverse();
    patch(
      body,
      figures(status, history),
      h(
        'div',
        { class: 'board' },
        rowsCard(periods),
        card('Where the rows went', `${count(totals.rows_read)} read${emitted}`, outcomeBreakdown(totals)),
        durationCard(periods),
        card('Failures by rule', !waiting && 'counting…', failures(stream, status, waiting)),
      ),
      listCard('Catalogs', CATALOG_COLUMNS, status.catalogs),
      listCard('Widened columns', WIDENED_COLUMNS, status.widened),
      listCard('Last batches', batchColumns(status), recent),
      listCard('Last jobs', JOB_COLUMNS, stream.jobs.recent),
    );
  }

  return { element: h('div', { class: 'stack' }, reloader.errors, body), update };
}

/**
 * @template Item
 * @param {string} title
 * @param {Column<Item>[]} columns
 * @param {Item[]} items
 */
function listCard(title, columns, items) {
  return items.length > 0 && card(title, null, table(title, columns, items));
}

/**
 * @param {Status} status
 * @param {History} history
 */
function figures(status, history) {
  const { backlog, failed_files: failedFiles } = status;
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
    : 'none failed';
  return h(
    'dl',
    { class: 'figures' },
    figure('Last commit', last ? ago(committedAt(last)) : 'never', last && `batch ${last.batchId}`),
    due && figure('Next delivery', status.overdue ? 'overdue' : 'on time', `due ${dateTime(due)} UTC`),
    figure('Throughput', `${brief(history.rate())} rows/s`, `over ${duration(RATE_WINDOW)}`),
    figure('Backlog', brief(backlog), hasFiles ? 'rows, estimated' : 'messages'),
    hasFiles && figure('Files loaded', count(totals.files), failed),
    upserts(totals) && figure('Rows inserted', count(totals.rows_inserted), replaced),
    state && figure('State', brief(state.numRowsTotal), 'keys'),
    watermark && figure('Watermark', ago(Date.parse(watermark)), `${dateTime(watermark)} UTC`),
  );
}

/**
 * An audit that finds damage has succeeded too, so the state alone would look reassuring.
 * @param {Job} job
 */
function verdict(job) {
  const { tone, text } = outcomeOf(job);
  return h('span', { class: tone === 'bad' && 'fault' }, text);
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
