// The small parts that pages share.

/** @import {Child} from './dom.js' */
import { h, patch } from './dom.js';
import { session } from './session.js';

/** @typedef {'good' | 'warning' | 'bad' | 'info'} Tone */

/** @type {Record<string, Tone | undefined>} */
const TONES = {
  running: 'good',
  loaded: 'good',
  registered: 'good',
  succeeded: 'good',
  starting: 'info',
  stopping: 'info',
  finished: 'info',
  pending: 'info',
  retrying: 'warning',
  warning: 'warning',
  overdue: 'warning',
  interrupted: 'warning',
  late: 'warning',
  check: 'warning',
  failed: 'bad',
  refused: 'bad',
  error: 'bad',
  malformed: 'bad',
};

/** @param {string} word A state, a file's status, a rule's level or a reason. */
export function badge(word) {
  return h('span', { class: `badge ${TONES[word] ?? ''}` }, word);
}

/**
 * @param {Tone} tone
 * @param {(Child | Child[])[]} content
 */
export function notice(tone, ...content) {
  return h('div', { class: `notice ${tone}` }, ...content);
}

/** @param {unknown} error */
export function failure(error) {
  return notice('bad', error instanceof Error ? error.message : String(error));
}

/** Where an action's result goes. A screen reader speaks what is put there. */
export function outlet() {
  return h('div', { class: 'outlet', role: 'status' });
}

/** @param {Child[]} content */
export function empty(...content) {
  return h('p', { class: 'empty' }, content);
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {(Child | Child[])[]} content
 */
export function card(title, aside, ...content) {
  const heading = h('header', {}, h('h2', {}, title), h('span', { class: 'muted' }, aside));
  return h('section', { class: 'card', 'aria-label': title, 'data-key': title }, heading, ...content);
}

/**
 * @param {string} text
 * @param {HTMLElement} control
 */
export function labelled(text, control, kind = '') {
  return h('label', { class: `field ${kind}` }, h('span', {}, text), control);
}

/**
 * @param {Child} text
 * @param {() => unknown} onClick
 * @param {{kind?: string, label?: string, writes?: boolean}} [options]
 */
export function button(text, onClick, { kind, label, writes = false } = {}) {
  const isBarred = writes && !session.mayWrite;
  const title = isBarred ? 'The read token may only look and query.' : label;
  const element = h('button', { type: 'button', class: kind, 'aria-label': label, disabled: isBarred, title }, text);
  element.onclick = onClick;
  return element;
}

/**
 * A button whose work takes a while. What the work returns, or its error, is shown in `results`.
 * @param {string} text
 * @param {HTMLElement} results
 * @param {() => Promise<Child | void>} work
 * @param {Parameters<typeof button>[2]} [options]
 */
export function action(text, results, work, options) {
  const run = async () => {
    // `disabled` would drop the keyboard's focus.
    if (element.ariaBusy || element.ariaDisabled === 'true') return;
    element.ariaBusy = 'true';
    patch(results);
    try {
      patch(results, (await work()) ?? null);
    } catch (error) {
      patch(results, failure(error));
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = button(text, run, options);
  return element;
}

/**
 * @param {() => unknown} onSubmit
 * @param {Child[]} controls
 */
export function toolbar(onSubmit, ...controls) {
  const form = h('form', { class: 'toolbar' }, controls);
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    onSubmit();
  });
  return form;
}

/**
 * Asks before a change that cannot be undone. Focus starts on Cancel.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @param {Child} [details]
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb, details) {
  const dialog = h('dialog', { 'aria-labelledby': 'question', 'aria-describedby': 'consequence' });
  const cancel = button('Cancel', () => dialog.close());
  const agree = button(verb, () => dialog.close(verb), { kind: 'primary' });
  dialog.append(
    h('h2', { id: 'question' }, question),
    h('div', { id: 'consequence' }, h('p', {}, consequence), details),
    h('div', { class: 'toolbar end' }, cancel, agree),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener('close', () => {
      dialog.remove();
      resolve(dialog.returnValue === verb);
    });
  });
}
