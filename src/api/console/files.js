// The files that a stream has met, and why some failed.

/** @import {Child} from './dom.js' */
/** @import {Filters} from './routes.js' */
/** @import {Column} from './table.js' */
/** @import {Panel, SourceFile, Status, Stream} from './types.js' */
import * as api from './api.js';
import { h, patch } from './dom.js';
import { bytes, count, counted, dateTime, sqlString } from './format.js';
import { outcomeSummary } from './outcomes.js';
import { Pager } from './pager.js';
import { Reloader } from './reloader.js';
import { Retry } from './retry.js';
import { streamAddress } from './routes.js';
import { countColumn, table } from './table.js';
import { action, badge, button, confirmed, empty, failure, labelled, notice, outlet, toolbar } from './widgets.js';

const PAGE = 50;

/**
 * @param {Stream} stream
 * @returns {Panel}
 */
export function filesPanel(stream) {
  const [results, halted] = [outlet(), outlet()];
  const body = h('div', { class: 'card flush', tabindex: -1 }, empty('Loading…'));
  const choices = ['failed', 'loaded', 'skipped', 'unloaded'].map((status) => h('option', {}, status));
  const wanted = h('select', {}, h('option', { value: '' }, 'any'), choices);
  const search = h('input', { type: 'search', spellcheck: 'false' });
  const reloader = new Reloader(load);
  /** @type {Pager<string>} */
  const pager = new Pager(reloader.reload);
  let applied = { status: '', search: '' };
  /** @type {Retry | null} The retry whose outcome is awaited. */
  let awaited = null;
  let isRunning = false;

  /** @type {Column<SourceFile>[]} */
  const columns = [
    { title: 'File', kind: 'wide', cell: pathAndError },
    { title: 'Status', cell: (file) => badge(file.status) },
    { title: 'Modified (UTC)', kind: 'tight', cell: (file) => dateTime(file.modified) },
    { title: 'Size', kind: 'number', cell: (file) => bytes(file.size) },
    { title: 'Batch', kind: 'number', cell: (file) => String(file.batch) },
    countColumn('Read', (file) => file.rows_read),
    countColumn('Written', (file) => file.rows_written),
    { title: 'Quarantined', kind: 'number', cell: quarantined },
    { title: 'Actions', kind: 'tight', cell: buttons },
  ];

  async function load() {
    const [hadFocus, isFiltered] = [body.contains(document.activeElement), applied.status || applied.search];
    const { files, next } = await api.files(stream.name, { ...applied, after: pager.cursor, limit: String(PAGE) });
    const nothing = empty(isFiltered ? 'No file matches.' : 'No file has loaded yet.');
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
  async function unload(file) {
    const consequence =
      file.status === 'failed'
        ? 'The file gave no rows. It stops counting as failed, and stays out until it changes or is retried.'
        : `The file gave ${outcomeSummary(file)}. The tables and the quarantine become those of a stream that never ` +
          'saw it, which may take a rebuild. It stays out until it changes or is retried.';
    if (!(await confirmed(`Unload ${file.path}?`, consequence, 'Unload'))) return null;
    awaited = null;
    await stream.jobs.start('unload', { json: { paths: [file.path] } });
    return null;
  }

  /** @param {SourceFile} file */
  function buttons(file) {
    /** @type {(text: string, work: () => Promise<Child>) => HTMLElement} */
    const small = (text, work) => {
      const run = async () => {
        patch(results, await work().catch(failure));
        if (results.hasChildNodes()) results.scrollIntoView({ block: 'nearest' });
      };
      const element = button(text, run, {
        kind: 'small',
        label: `${text.replace('…', '')} ${file.path}`,
        writes: true,
      });
      // Without a key, a redraw would turn the Retry that has the focus into Unload.
      element.dataset.key = text;
      return element;
    };
    return [
      ['failed', 'unloaded'].includes(file.status) && small('Retry', () => retry(file.path)),
      ['failed', 'loaded'].includes(file.status) && small('Unload…', () => unload(file)),
    ];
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
    const { source, line } = status.halt ?? {};
    const cause = ` waits to load: ${line ? `its line ${line}` : 'a record in it'} stops the stream.`;
    patch(halted, source && notice('bad', h('code', {}, source), cause));
    reportRetry();
    reloader.follow(status);
  }

  /** @param {Filters} filters */
  function filterBy({ status = '', search: part = '' }) {
    if (status === applied.status && part === applied.search) return;
    applied = { status, search: part };
    wanted.value = status;
    if (search.value !== part) search.value = part;
    pager.rewind();
  }

  const apply = () => stream.filter({ status: wanted.value, search: search.value });
  wanted.addEventListener('change', apply);
  search.addEventListener('input', apply);
  const controls = toolbar(
    reloader.reload,
    labelled('Status', wanted),
    labelled('Path contains', search, 'grow'),
    action('Retry all failed', results, () => retry(), { writes: true }),
  );
  const element = h('div', { class: 'stack' }, controls, results, reloader.errors, halted, body, pager.element);
  return { element, update, filterBy };
}

/** @param {SourceFile} file */
function pathAndError({ path, status, error, hash }) {
  return [
    h('code', { title: hash && `XXH3-128 ${hash}` }, path),
    error && h('small', { class: status === 'failed' && 'fault' }, error),
  ];
}
