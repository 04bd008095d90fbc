// The page for a new stream.

/** @import {Page} from './types.js' */
import * as api from './api.js';
import { h } from './dom.js';
import { drafts, keepDraft } from './drafts.js';
import { change } from './recovery.js';
import { LIST, streamAddress } from './routes.js';
import { labelled } from './widgets.js';
import { Workbench } from './workbench.js';
import { scalar } from './yaml.js';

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

const NAME_LINE = /^["']?(?:name|queryName)["']?\s*:/m;
/** The name's value, in double quotes, in single quotes or in none. */
const NAME = /^(?:name|queryName): +(?:("(?:[^"\\\n]|\\["\\])*")|'((?:[^'\n]|'')*)'|([^"'#\s].*?) *(?: #|$))/m;

/** @returns {Page} */
export function createPage() {
  const { text = TEMPLATE, form } = drafts.get('') ?? {};
  const name = h('input', { required: true, spellcheck: 'false', autocomplete: 'off', value: form?.name });
  const start = h('input', { type: 'checkbox', checked: form?.starts ?? true });
  const bench = new Workbench({ complete: (text) => withName(text, name.value), onEdit });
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

/** @param {string} text */
function nameIn(text) {
  const [, double, single, plain = ''] = NAME.exec(text) ?? [];
  return double?.slice(1, -1).replace(/\\(.)/g, '$1') ?? single?.replaceAll("''", "'") ?? plain;
}

/**
 * A dry run has no name in its address, and the name decides the checkpoint. Line numbers stay as they are.
 * @param {string} text
 * @param {string} name
 */
function withName(text, name) {
  if (!name.trim() || NAME_LINE.test(text)) return text;
  if (!text.trimStart().startsWith('{')) return `${text}\nname: ${scalar(name)}\n`;
  return /[{,]\s*"?name"?\s*:/.test(text) ? text : text.replace('{', () => `{"name": ${JSON.stringify(name)}, `);
}
