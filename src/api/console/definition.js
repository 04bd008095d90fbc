// An existing stream's definition: edit it, rebuild under it, or delete it.

/** @import {Job, Panel, Status, Stream} from './types.js' */
import * as api from './api.js';
import { withoutDefaults } from './defaults.js';
import { h, patch } from './dom.js';
import { drafts, keepDraft } from './drafts.js';
import { rebuildForecast } from './forecast.js';
import { schemaOffer } from './inferred.js';
import { change } from './recovery.js';
import { LIST } from './routes.js';
import { button, confirmed, notice, outlet } from './widgets.js';
import { Workbench } from './workbench.js';
import { toYaml } from './yaml.js';

const REDACTED = '_redacted_';

/**
 * @param {Stream} stream
 * @returns {Panel}
 */
export function definitionPanel({ name, jobs, refresh }) {
  const bench = new Workbench({ name: () => name, onEdit: noteEdits });
  const [conflict, notes, unsaved] = [outlet(), outlet(), h('span', { class: 'muted grow' })];
  const secrets = h(
    'p',
    { class: 'muted', hidden: true },
    h('code', {}, REDACTED),
    ' hides a secret. Leave it to keep the secret, or type a new one.',
  );
  const draft = drafts.get(name);
  /** What the text started from, and what the daemon has now. */
  let base = draft?.base ?? '';
  let stored = base;
  /** @type {Status | undefined} */
  let status;
  /** @type {{id: Job['id'] | undefined, text: string} | null} An edit that is saved if its rebuild succeeds. */
  let rebuilding = null;
  bench.text = draft?.text ?? '';

  function noteEdits() {
    keepDraft(name, { text: bench.text, base });
    draw();
  }

  function draw() {
    patch(unsaved, bench.text !== base && 'Not saved');
    const warning = 'The definition has changed since this edit began. Saving overwrites that change; Revert shows it.';
    patch(conflict, stored !== base && notice('warning', warning));
    patch(notes, status && schemaOffer(status, bench));
    secrets.hidden = !bench.text.includes(REDACTED);
  }

  function revert() {
    bench.text = base = stored;
    noteEdits();
  }

  async function askToRevert() {
    const consequence = 'Your edits are discarded, and the saved definition is shown.';
    if (bench.text === base || (await confirmed('Revert?', consequence, 'Revert'))) revert();
  }

  /** @param {Status} fresh */
  async function update(fresh) {
    const job = jobs.recent.find(({ id, state }) => id === rebuilding?.id && state !== 'running');
    stored = await textOf(fresh);
    status = fresh;
    if (rebuilding && job) {
      if (job.state === 'succeeded') accept(rebuilding.text);
      if (job.error) bench.mark(job.error, rebuilding.text);
      rebuilding = null;
    }
    if (stored !== base && [base, stored].includes(bench.text)) revert();
    else draw();
    element.inert = false;
  }

  /**
   * Shows the definition as the daemon now has it, unless the user has typed on since sending it.
   * @param {string} sent
   */
  function accept(sent) {
    base = stored;
    if (bench.text === sent && sent !== stored) revert();
    else noteEdits();
  }

  async function save() {
    const [{ text }, before] = [bench, stored];
    const isSaved = async () => text === before || (await textOf(await api.status(name))) !== before;
    // Saving must not start a stream that was stopped.
    const lost = await change(() => api.save(name, text, false), isSaved);
    await refresh();
    await update(await api.status(name));
    accept(text);
    return notice('good', lost, 'Saved. It applies from the next batch.');
  }

  async function rebuild() {
    const isEdited = bench.text !== base;
    const text = isEdited ? bench.text : stored;
    const forecast = await bench.check(text).then(
      (report) => status && rebuildForecast(report, status),
      (/** @type {Error} */ error) => {
        if (isEdited && api.hasStatus(error, 400, 403, 422)) throw error;
        // Whatever stops a dry run may be the very damage that the rebuild is to mend.
        return notice('warning', `What it would remove is unknown, because a dry run failed: ${error.message}`);
      },
    );
    const under = isEdited ? 'the edited definition, which is saved' : 'the saved definition';
    const consequence = `The whole source loads again under ${under}. The table's contents are swapped in one commit.`;
    if (!(await confirmed(`Rebuild ${name}?`, consequence, 'Rebuild', forecast))) return;
    const id = await jobs.start('rebuild', { yaml: isEdited ? text : undefined });
    if (isEdited) rebuilding = { id, text };
  }

  async function remove() {
    const consequence = 'The stream stops, and its definition is forgotten. Its tables and checkpoint stay.';
    if (!(await confirmed(`Delete ${name}?`, consequence, 'Delete'))) return;
    const isGone = async () => (await api.streams()).every((stream) => stream.name !== name);
    await change(() => api.remove(name), isGone);
    drafts.delete(name);
    location.hash = LIST;
  }

  const element = bench.layOut(
    [conflict, secrets],
    [
      bench.action('Save', save, 'primary'),
      button('Revert…', askToRevert, { writes: true }),
      unsaved,
      bench.action('Rebuild…', rebuild),
      bench.action('Delete…', remove, 'danger'),
    ],
    [notes],
  );
  // Until the definition has arrived, there is nothing to edit.
  element.inert = true;
  return { element, update };
}

/** @param {Status} status */
async function textOf({ name, text }) {
  // A program's JSON comes on one line, where nobody could edit it. A box for text has only one kind of line break.
  if (text && !/^\{.*\}\s*$/.test(text)) return text.replace(/\r\n?/g, '\n');
  const definition = await api.definition(name);
  return toYaml(definition ? await withoutDefaults(definition) : { name });
}
