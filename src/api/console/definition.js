// An existing stream's definition: edit it, rebuild under it, or delete it.

/** @import {Panel, Status, Stream} from './types.js' */
import * as api from './api.js';
import { withoutDefaults } from './defaults.js';
import { h, patch } from './dom.js';
import { drafts, keepDraft } from './drafts.js';
import { outcomeSummary } from './outcomes.js';
import { change } from './recovery.js';
import { LIST } from './routes.js';
import { button, confirmed, notice, outlet } from './widgets.js';
import { Workbench } from './workbench.js';
import { toYaml } from './yaml.js';

/**
 * @param {Stream} stream
 * @returns {Panel}
 */
export function definitionPanel({ name, refresh }) {
  const bench = new Workbench({ onEdit: noteEdits });
  const [conflict, unsaved] = [outlet(), h('span', { class: 'muted grow' })];
  const draft = drafts.get(name);
  /** What the text started from, and what the daemon has now. */
  let base = draft?.base ?? '';
  let stored = base;
  bench.text = draft?.text ?? '';

  function noteEdits() {
    keepDraft(name, { text: bench.text, base });
    patch(unsaved, bench.text !== base && 'Not saved');
    const warning = 'The definition has changed since this edit began. Saving overwrites that change; Revert shows it.';
    patch(conflict, stored !== base && notice('warning', warning));
  }

  function revert() {
    bench.text = base = stored;
    noteEdits();
  }

  async function askToRevert() {
    const consequence = 'Your edits are discarded, and the saved definition is shown.';
    if (bench.text === base || (await confirmed('Revert?', consequence, 'Revert'))) revert();
  }

  /** @param {Status} status */
  async function textOf({ definition }) {
    return toYaml(definition ? await withoutDefaults(definition) : { name });
  }

  /** @param {Status} status */
  async function update(status) {
    stored = await textOf(status);
    if (bench.text === base && stored !== base) revert();
    else noteEdits();
    element.inert = false;
  }

  /**
   * Shows the definition as the daemon now has it, unless the user has typed on since sending it.
   * @param {string} sent
   */
  async function accepted(sent) {
    await refresh();
    await update(await api.status(name));
    base = stored;
    if (bench.text === sent) revert();
    else noteEdits();
  }

  async function save() {
    const [{ text }, before] = [bench, stored];
    const isSaved = async () => text === before || (await textOf(await api.status(name))) !== before;
    // Saving must not start a stream that was stopped.
    const lost = await change(() => api.save(name, text, false), isSaved);
    await accepted(text);
    return notice('good', lost, 'Saved. It applies from the next batch.');
  }

  async function rebuild() {
    const { text } = bench;
    const isEdited = text !== base;
    const under = isEdited ? 'the edited definition, which is saved' : 'the saved definition';
    const consequence = `The whole source loads again under ${under}. The table's contents are swapped in one commit.`;
    if (!(await confirmed(`Rebuild ${name}?`, consequence, 'Rebuild'))) return null;
    patch(bench.results, notice('info', 'Rebuilding…'));
    const totals = await api.rebuild(name, isEdited ? text : undefined);
    await accepted(text);
    return notice('good', `Rebuilt from ${outcomeSummary(totals)}.`);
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
    [conflict],
    [
      bench.action('Save', save, 'primary'),
      button('Revert…', askToRevert, { writes: true }),
      unsaved,
      bench.action('Rebuild…', rebuild),
      bench.action('Delete…', remove, 'danger'),
    ],
  );
  // Until the definition has arrived, there is nothing to edit.
  element.inert = true;
  return { element, update };
}
