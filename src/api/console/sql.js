// Read-only SQL over a stream's four tables.

/** @import {Stream} from './types.js' */
import * as api from './api.js';
import { h, patch } from './dom.js';
import { Editor } from './editor.js';
import { count, counted, duration } from './format.js';
import { dataTable } from './table.js';
import { action, button, failure, notice, outlet } from './widgets.js';

/** More would stall the page. The download has them all. */
const CELLS_SHOWN = 20_000;

const EXAMPLES = {
  output: 'select * from output limit 100',
  quarantine: 'select reason, detail, count(*) as records\nfrom quarantine\ngroup by 1, 2\norder by 3 desc\nlimit 100',
  files: 'select * from files order by modified desc limit 100',
  batches: 'select * from batches order by batch desc limit 100',
};

/** @param {Stream} stream */
export function sqlPanel(stream) {
  const [results, body] = [outlet(), h('div', { class: 'card flush tall' })];
  const editor = new Editor('Query', 5, run);
  const submit = button('Run', run, { kind: 'primary' });
  const restore = button('Back to my query', () => put(typed), { kind: 'link' });
  let typed = '';
  /** @type {{sql: string} | null} The query whose result is awaited. That of any earlier one is dropped. */
  let awaited = null;

  /** @param {string} sql */
  function put(sql) {
    editor.text = sql;
    restore.hidden = !typed || sql === typed;
  }

  async function run() {
    if (awaited?.sql === editor.text) return;
    const turn = (awaited = { sql: editor.text });
    submit.ariaBusy = 'true';
    patch(results);
    patch(body);
    const [report, rows] = await query(turn.sql).catch((error) => [failure(error)]);
    if (awaited !== turn) return;
    awaited = submit.ariaBusy = null;
    patch(results, report);
    patch(body, rows);
  }

  /** @param {string} sql */
  async function query(sql) {
    const started = performance.now();
    const { columns, rows, truncated } = await api.query(stream.name, sql);
    const took = duration(Math.round(performance.now() - started));
    const shown = rows.slice(0, Math.ceil(CELLS_SHOWN / columns.length));
    const headings = columns.map((name) => ({ name }));
    const summary = `${counted(rows.length, 'row')} in ${took}.`;
    const cuts = [
      truncated && 'The daemon left out the rest, past its query_max_rows.',
      shown.length < rows.length && `The first ${count(shown.length)} are shown.`,
    ].filter(Boolean);
    const report =
      cuts.length > 0 ? notice('warning', [summary, ...cuts].join(' ')) : h('p', { class: 'muted' }, summary);
    return [report, dataTable('Result', headings, shown)];
  }

  async function download() {
    const { csv, truncated } = await api.queryAsCsv(stream.name, editor.text);
    const link = h('a', { href: URL.createObjectURL(csv), download: `${stream.name}.csv` });
    link.click();
    URL.revokeObjectURL(link.href);
    return truncated && notice('warning', "The file lacks the rows past the daemon's query_max_rows.");
  }

  /** @param {string} sql */
  function show(sql) {
    put(sql);
    run();
  }

  editor.element.addEventListener('input', () => {
    typed = editor.text;
    restore.hidden = true;
  });
  put(EXAMPLES.output);
  const controls = h(
    'div',
    { class: 'toolbar' },
    submit,
    action('Download CSV', results, download),
    h('span', { class: 'muted grow' }, h('kbd', {}, 'Ctrl+Enter'), ' runs'),
    restore,
    h('span', { class: 'muted' }, 'Tables'),
    Object.entries(EXAMPLES).map(([name, sql]) => button(name, () => show(sql), { kind: 'small code' })),
  );
  return { element: h('div', { class: 'stack' }, editor.element, controls, results, body), show };
}
