// The page of all streams.

/** @import {Route} from './routes.js' */
/** @import {Column} from './table.js' */
/** @import {Page, Status} from './types.js' */
import * as api from './api.js';
import { sparkline } from './charts.js';
import { now } from './clock.js';
import { h, patch } from './dom.js';
import { ago, brief, count, counted, dateTime, duration, route } from './format.js';
import { committedAt, History, RATE_WINDOW, rowsRead } from './history.js';
import { LIST, NEW, replaceAddress, streamAddress, withFilters } from './routes.js';
import { session } from './session.js';
import { countColumn, table } from './table.js';
import { unregistered } from './troubles.js';
import { badge, empty } from './widgets.js';

/** @typedef {{status: Status, history: History}} Entry */

/** Keeps a poll cheap for a daemon with hundreds of busy streams. */
const HISTORIES_PER_POLL = 8;
const SPARKS = 20;

/** @type {[string, (status: Status) => unknown][]} What needs attention, the worst first. */
const TROUBLES = [
  ['failed', (status) => status.state === 'failed'],
  ['retrying', (status) => status.state === 'retrying'],
  ['overdue', (status) => status.overdue],
  ['with failed files', (status) => status.failed_files > 0],
  ['unregistered', (status) => unregistered(status).length > 0],
];

/** @type {Column<Entry>[]} */
const COLUMNS = [
  { title: 'Stream', kind: 'wide', cell: ({ status }) => identity(status) },
  { title: 'State', kind: 'tight', cell: ({ status }) => [badge(status.state), status.overdue && badge('overdue')] },
  { title: 'Last commit', kind: 'tight', cell: ({ status }) => freshness(status) },
  { title: `Rows/s over ${duration(RATE_WINDOW)}`, kind: 'number', cell: ({ history }) => throughput(history) },
  countColumn('Rows read', ({ status }) => status.totals.rows_read),
  countColumn('Quarantined', ({ status }) => status.totals.rows_quarantined),
  { title: 'Failed files', kind: 'number', cell: failedFiles },
];

/** @returns {Page} */
export function listPage() {
  /** @type {Entry[]} */
  let entries = [];
  const summary = h('p', { class: 'muted' });
  const body = h('div', { class: 'card flush' }, empty('Loading…'));
  const filter = h('input', { type: 'search', placeholder: 'Filter by name or state', 'aria-label': 'Filter' });
  filter.addEventListener('input', () => {
    replaceAddress(withFilters(LIST, { filter: filter.value }));
    draw();
  });

  /** @param {Route} route */
  function select({ filters }) {
    if (filter.value !== (filters.filter ?? '')) filter.value = filters.filter ?? '';
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = (/** @type {string} */ word) => word.toLowerCase().includes(wanted);
    const shown = entries.filter((entry) => [entry.status.name, ...conditionsOf(entry)].some(matches));
    const conditions = Map.groupBy(entries.flatMap(conditionsOf), (word) => word);
    patch(summary, [...conditions].map(([word, group]) => `${group.length} ${word}`).join(' · '));
    const nothing = entries.length > 0 ? 'No stream matches.' : 'There are no streams yet.';
    patch(body, shown.length > 0 ? table('Streams', COLUMNS, shown, ({ status }) => status.name) : empty(nothing));
  }

  async function refresh() {
    const streams = await api.streams();
    const known = new Map(entries.map(({ status, history }) => [status.name, history]));
    entries = streams.map((status) => ({ status, history: known.get(status.name) ?? new History() }));
    entries.sort((one, other) => urgency(one) - urgency(other));
    const due = entries
      .filter(({ status, history }) => history.isBehind(status))
      .sort((one, other) => one.history.fetchedAt - other.history.fetchedAt)
      .slice(0, HISTORIES_PER_POLL);
    // A stream may have been deleted since it was listed.
    await Promise.allSettled(due.map(({ status, history }) => history.catchUp(status)));
    draw();
  }

  const heading = h(
    'header',
    { class: 'heading' },
    h('div', { class: 'grow' }, h('h1', { tabindex: -1 }, 'Streams'), summary),
    h(
      'div',
      { class: 'toolbar' },
      filter,
      session.mayWrite && h('a', { class: 'button primary', href: NEW }, 'New stream'),
    ),
  );
  return { title: 'Streams', element: h('div', { class: 'stack' }, heading, body), select, refresh };
}

/**
 * The stream's state and its troubles, in words.
 * @param {Entry} entry
 */
function conditionsOf({ status }) {
  const troubles = TROUBLES.filter(([, has]) => has(status)).map(([word]) => word);
  return [...new Set([...troubles, status.state])];
}

/** @param {Entry} entry */
function urgency({ status }) {
  const worst = TROUBLES.findIndex(([, has]) => has(status));
  return worst < 0 ? TROUBLES.length : worst;
}

/** @param {Status} status */
function identity(status) {
  const { name, definition, error, job } = status;
  return [
    h('a', { class: 'name', href: streamAddress(name) }, name),
    h('small', {}, route(definition)),
    error && h('small', { class: 'fault' }, error),
    ...unregistered(status).map((entry) => h('small', { class: 'fault' }, `${entry.name} is not registered`)),
    job && h('small', {}, `Running ${job.kind}, started ${ago(Date.parse(job.started_at))}`),
  ];
}

/** @param {Status} status */
function freshness({ last_progress: last, overdue, delivery_due: due }) {
  return [
    last
      ? h('span', { title: `${dateTime(committedAt(last))} UTC` }, ago(committedAt(last)))
      : h('span', { class: 'muted' }, 'never'),
    overdue && due && h('small', { title: `${dateTime(due)} UTC` }, `delivery due ${ago(Date.parse(due))}`),
  ];
}

/** @param {History} history */
function throughput(history) {
  if (!history.fetchedAt) return h('span', { class: 'muted' }, '…');
  const rows = history.periodsUpTo(now(), RATE_WINDOW / SPARKS, SPARKS + 1).map(({ batches }) => rowsRead(batches));
  return h('span', { class: 'rate' }, brief(history.rate()), sparkline(rows));
}

/** @param {Entry} entry */
function failedFiles({ status }) {
  const failed = status.failed_files;
  if (failed === 0) return h('span', { class: 'muted' }, status.definition?.source.kafka ? '–' : '0');
  const link = {
    class: 'fault',
    href: streamAddress(status.name, 'files', { status: 'failed' }),
    'aria-label': counted(failed, 'failed file'),
  };
  return h('a', link, count(failed));
}
