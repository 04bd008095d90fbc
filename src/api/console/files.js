// The files that a stream has met, and why some failed.

/** @import {Filters} from './routes.js' */
/** @import {Column} from './table.js' */
/** @import {Panel, SourceFile, Status, Stream} from './types.js' */
import * as api from './api.js';
import { h, patch } from './dom.js';
import { bytes, count, counted, dateTime, sqlString } from './format.js';
import { Pager } from './pager.js';
import { Reloader } from './reloader.js';
import { Retry } from './retry.js';
import { streamAddress } from './routes.js';
import { countColumn, table } from './table.js';
import { action, badge, button, empty, failure, labelled, outlet, toolbar } from './widgets.js';

const PAGE = 50;

/**
 * @param {Stream} stream
 * @returns {Panel}
 */
export function filesPanel(stream) {
  const results = outlet();
  const body = h('div', { class: 'card flush', tabindex: -1 }, empty('Loading…'));
  const choices = ['failed', 'loaded', 'skipped'].map((status) => h('option', {}, status));
  const wanted = h('select', {}, h('option', { value: '' }, 'any'), choices);
  const prefix = h('input', { type: 'search', spellcheck: 'false' });
  const reloader = new Reloader(load);
  /** @type {Pager<string>} */
  const pager = new Pager(reloader.reload);
  let applied = { status: '', prefix: '' };
  /** @type {Retry | null} The retry whose outcome is awaited. */
  let awaited = null;
  let isRunning = false;

  /** @type {Column<SourceFile>[]} */
  const columns = [
    { title: 'File', kind: 'wide', cell: pathAndError },
    {
      title: 'Status',
      kind: 'tight',
      cell: (file) => [badge(file.status), file.status === 'failed' && retryButton(file)],
    },
    { title: 'Modified (UTC)', kind: 'tight', cell: (file) => dateTime(file.modified) },
    { title: 'Size', kind: 'number', cell: (file) => bytes(file.size) },
    { title: 'Batch', kind: 'number', cell: (file) => String(file.batch) },
    countColumn('Read', (file) => file.rows_read),
    countColumn('Written', (file) => file.rows_written),
    { title: 'Quarantined', kind: 'number', cell: quarantined },
  ];

  async function load() {
    const [hadFocus, isFiltered] = [body.contains(document.activeElement), applied.status || applied.prefix];
    const { files, next } = await api.files(stream.name, { ...applied, after: pager.cursor, limit: String(PAGE) });
    const nothing = empty(isFiltered ? 'No file matches.' : 'The stream has met no file.');
    patch(body, files.length > 0 ? table('Files', columns, files, (file) => file.path) : nothing);
    pager.loaded(next);
    // A Retry button goes once its file has loaded.
    if (hadFocus && document.activeElement === document.body) body.focus({ preventScroll: true });
    await awaited?.look();
    reportRetry();
  }

  /** @param {string} [path] */
  async function retry(path) {
    const asked = new Retry(stream.name, path);
    awaited = null;
    await asked.send();
    awaited = asked;
    reloader.reload();
    return asked.report(isRunning);
  }

  function reportRetry() {
    if (awaited) patch(results, awaited.report(isRunning));
    if (awaited?.waiting === 0) awaited = null;
  }

  /** @param {SourceFile} file */
  function retryButton({ path }) {
    const run = async () => patch(results, await retry(path).catch(failure));
    return button('Retry', run, { kind: 'small', label: `Retry ${path}`, writes: true });
  }

  /** @param {SourceFile} file */
  function quarantined({ path, rows_quarantined: rows }) {
    if (rows === 0) return h('span', { class: 'muted' }, '0');
    const label = `Show ${counted(rows, 'quarantined row')} of ${path}`;
    const href = streamAddress(stream.name, 'quarantine', { where: `source = ${sqlString(path)}` });
    return h('a', { href, 'aria-label': label, title: label }, count(rows));
  }

  /** @param {Status} status */
  function update(status) {
    isRunning = status.state === 'running';
    reportRetry();
    reloader.follow(status);
  }

  /** @param {Filters} filters */
  function filterBy({ status = '', prefix: start = '' }) {
    if (status === applied.status && start === applied.prefix) return;
    applied = { status, prefix: start };
    wanted.value = status;
    if (prefix.value !== start) prefix.value = start;
    pager.rewind();
  }

  const apply = () => stream.filter({ status: wanted.value, prefix: prefix.value });
  wanted.addEventListener('change', apply);
  prefix.addEventListener('input', apply);
  const controls = toolbar(
    reloader.reload,
    labelled('Status', wanted),
    labelled('Path starts with', prefix, 'grow'),
    action('Retry all failed', results, () => retry(), { writes: true }),
  );
  const element = h('div', { class: 'stack' }, controls, results, reloader.errors, body, pager.element);
  return { element, update, filterBy };
}

/** @param {SourceFile} file */
function pathAndError({ path, status, error }) {
  return [h('code', {}, path), error && h('small', { class: status === 'failed' && 'fault' }, error)];
}
