// The page for a new stream.

/** @import {Page} from './types.js' */
import * as api from './api.js';
import { h } from './dom.js';
import { drafts, keepDraft } from './drafts.js';
import { nameIn } from './keys.js';
import { change } from './recovery.js';
import { LIST, streamAddress } from './routes.js';
import { labelled } from './widgets.js';
import { Workbench } from './workbench.js';

const TEMPLATE = `# Relative paths start at the daemon's working folder.
source:
  files:
    path: landing/orders
# Leave the schema out to infer it.
# schema: order_id long, price decimal(8,2)
# steps:
#   - check:
#       rules:
#         - {rule: not_null, columns: [order_id]}
#   - dedup: {keys: [order_id]}
sinks:
  - delta:
      path: lake/orders
`;

/** @returns {Page} */
export function createPage() {
  const { text = TEMPLATE, form } = drafts.get('') ?? {};
  const name = h('input', { required: true, spellcheck: 'false', autocomplete: 'off', value: form?.name });
  const start = h('input', { type: 'checkbox', checked: form?.starts ?? true });
  const bench = new Workbench({ name: () => name.value, onEdit });
  bench.text = text;
  let suggested = nameIn(text);

  function keep() {
    const form = name.value || !start.checked ? { name: name.value, starts: start.checked } : undefined;
    keepDraft('', { text: bench.text, base: TEMPLATE, form });
  }

  function onEdit() {
    // A pasted definition brings its name.
    if (name.value === suggested || !name.value) name.value = suggested = nameIn(bench.text);
    keep();
  }

  async function create() {
    const wanted = name.value;
    if (!wanted.trim()) {
      name.focus();
      throw new Error('The stream needs a name.');
    }
    const exists = async () => (await api.streams()).some((stream) => stream.name === wanted);
    // The route would replace a stream of that name.
    if (await exists()) throw new Error(`There is already a stream named ${wanted}.`);
    await change(() => api.save(wanted, bench.text, start.checked), exists);
    drafts.delete('');
    location.hash = streamAddress(wanted);
  }

  name.addEventListener('input', keep);
  start.addEventListener('change', keep);
  const title = h(
    'header',
    { class: 'title' },
    h('a', { href: LIST }, 'Streams'),
    h('span', { class: 'muted', 'aria-hidden': 'true' }, '/'),
    h('h1', { tabindex: -1 }, 'New stream'),
  );
  const controls = [
    bench.action('Create', create, 'primary'),
    h('label', { class: 'field' }, start, 'Start it at once'),
  ];
  const element = h('div', { class: 'stack' }, title, bench.layOut([labelled('Name', name)], controls));
  return { title: 'New stream', element };
}
