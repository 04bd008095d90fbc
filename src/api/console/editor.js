// A box for code, with line numbers. Tab leaves it, so it is no trap for the keyboard.

import { h, patch } from './dom.js';

export class Editor {
  #area;
  #numbers = h('pre', { 'aria-hidden': 'true' });
  #minRows;
  /** The line that is at fault, from 1, or 0. */
  #marked = 0;

  /**
   * @param {string} label
   * @param {number} minRows
   * @param {() => void} onRun Called on Ctrl+Enter.
   */
  constructor(label, minRows, onRun) {
    this.#minRows = minRows;
    this.#area = h('textarea', { 'aria-label': label, wrap: 'off', spellcheck: 'false', autocapitalize: 'off' });
    this.element = h('div', { class: 'editor' }, this.#numbers, this.#area);
    this.#area.addEventListener('input', () => this.mark());
    this.#area.addEventListener('keydown', (event) => {
      if (event.key !== 'Enter' || event.isComposing) return;
      if (event.ctrlKey || event.metaKey) onRun();
      else if (!this.#breakLine()) return;
      event.preventDefault();
    });
    this.#fit();
  }

  get text() {
    return this.#area.value;
  }

  set text(text) {
    this.#area.value = text;
    this.mark();
  }

  /** @param {boolean} isReadOnly */
  set readOnly(isReadOnly) {
    this.#area.readOnly = isReadOnly;
  }

  /**
   * Marks a line, brings it into view and puts the cursor there. Without a line, it takes the mark away.
   * @param {{line?: number, column?: number}} [place] Both count from 1, the column in characters.
   */
  mark({ line = 0, column = 1 } = {}) {
    const lines = this.text.split('\n');
    this.#marked = Math.min(line, lines.length);
    this.#fit();
    if (line === 0) return;
    const before = [...lines[this.#marked - 1]].slice(0, column - 1).join('');
    const at = [...lines.slice(0, this.#marked - 1), before].join('\n').length;
    this.#area.focus({ preventScroll: true });
    this.#area.setSelectionRange(at, at);
    this.#numbers.querySelector('mark')?.scrollIntoView({ block: 'center' });
  }

  /**
   * Changes the text as if the user had, so that the change can be undone.
   * @param {string} text
   */
  edit(text) {
    const old = this.text;
    let [start, end] = [0, 0];
    while (start < old.length && old[start] === text[start]) start++;
    while (start + end < Math.min(old.length, text.length) && old.at(-1 - end) === text.at(-1 - end)) end++;
    this.#area.focus();
    this.#area.setSelectionRange(start, old.length - end);
    document.execCommand('insertText', false, text.slice(start, text.length - end));
  }

  /** Keeps the indentation. Only `execCommand` lets the user undo an insertion. */
  #breakLine() {
    const line = this.text.slice(0, this.#area.selectionStart).split('\n').at(-1) ?? '';
    return !this.#area.readOnly && document.execCommand('insertText', false, `\n${/^ */.exec(line)?.[0]}`);
  }

  /** The box grows with its text, so the numbers never need to scroll. */
  #fit() {
    const { length } = this.text.split('\n');
    this.#area.rows = Math.max(this.#minRows, length + 1);
    const numbers = Array.from({ length }, (_, at) => `${at + 1}\n`);
    const [above, [marked, ...below]] = [numbers.splice(0, this.#marked > 0 ? this.#marked - 1 : length), numbers];
    patch(this.#numbers, above.join(''), marked && h('mark', {}, marked), below.join(''));
  }
}
