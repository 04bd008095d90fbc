// A definition's editor beside its dry run, for a new stream or an existing one.

/** @import {Child} from './dom.js' */
import * as api from './api.js';
import { h, patch } from './dom.js';
import { Editor } from './editor.js';
import { withName } from './keys.js';
import { preview } from './preview.js';
import { session } from './session.js';
import { action, empty, outlet } from './widgets.js';

export class Workbench {
  #results = outlet();
  #editor = new Editor('Definition', 14, () => this.#dryRun.click());
  #preview = h('div', { class: 'stack' }, h('div', { class: 'card' }, hint()));
  #dryRun;
  #name;

  /**
   * @param {object} options
   * @param {() => string} options.name The stream's, for a text that has none.
   * @param {() => void} options.onEdit
   */
  constructor({ name, onEdit }) {
    this.#name = name;
    this.#editor.readOnly = !session.mayWrite;
    this.#dryRun = this.action('Dry run', async () => {
      this.#preview.classList.add('stale');
      const { text } = this;
      patch(this.#preview, preview(await this.check(text)));
      this.#preview.classList.toggle('stale', text !== this.text);
    });
    this.#editor.element.addEventListener('input', () => {
      this.#changed();
      onEdit();
    });
  }

  get text() {
    return this.#editor.text;
  }

  set text(text) {
    this.#editor.text = text;
    this.#changed();
  }

  /** @param {string} text */
  edit(text) {
    this.#editor.edit(text);
  }

  /** @param {string} text */
  check(text) {
    return api.check(withName(text, this.#name()));
  }

  /**
   * Marks the line of a fault, unless the user has typed on since.
   * @param {{line?: number, column?: number}} place
   * @param {string} sent
   */
  mark(place, sent) {
    if (sent === this.text) this.#editor.mark(place);
  }

  /**
   * A button that sends the text.
   * @param {string} title
   * @param {() => Promise<Child | void>} work
   * @param {string} [kind]
   */
  action(title, work, kind) {
    const attempt = () => {
      const { text } = this;
      this.#editor.mark();
      return work().catch((error) => {
        if (error instanceof api.Problem) this.mark(error, text);
        throw error;
      });
    };
    return action(title, this.#results, attempt, { kind, writes: true });
  }

  /**
   * @param {Child[]} above
   * @param {Child[]} controls
   * @param {Child[]} [below]
   */
  layOut(above, controls, below = []) {
    const toolbar = h('div', { class: 'toolbar' }, this.#dryRun, controls);
    const footer = h('div', { class: 'stack footer' }, toolbar, this.#results, below);
    const form = h('div', { class: 'stack' }, above, this.#editor.element, footer);
    return h('div', { class: 'workbench' }, form, this.#preview);
  }

  #changed() {
    this.#preview.classList.toggle('stale', this.#preview.querySelector('section') !== null);
  }
}

function hint() {
  if (!session.mayWrite) return empty('A dry run needs the full token.');
  return empty('A dry run (', h('kbd', {}, 'Ctrl+Enter'), ') shows what a sample would become. It writes nothing.');
}
