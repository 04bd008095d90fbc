// Asks for files to be tried again. The daemon only notes that, so the outcome is read from its list of files.

/** @import {SourceFile} from './types.js' */
import * as api from './api.js';
import { count, counted } from './format.js';
import { outcomeSummary } from './outcomes.js';
import { change } from './recovery.js';
import { notice } from './widgets.js';

const PAGE = 1000;

export class Retry {
  #stream;
  #path;
  /** @type {SourceFile[]} As they were before the retry. */
  #asked = [];
  /** @type {Map<string, SourceFile>} */
  #now = new Map();

  /**
   * @param {string} stream
   * @param {string} [path] Without it, every failed file is tried.
   */
  constructor(stream, path) {
    this.#stream = stream;
    this.#path = path;
  }

  async send() {
    await this.look();
    this.#asked = [...this.#now.values()];
    const ask = () => api.retry(this.#stream, this.#path === undefined ? undefined : [this.#path]);
    // Nothing shows whether the request arrived, but it is safe to repeat.
    await change(ask, () => ask().then(() => true));
  }

  async look() {
    const files = await (this.#path === undefined ? failedFiles(this.#stream) : named(this.#stream, this.#path));
    this.#now = new Map(files.map((file) => [file.path, file]));
  }

  /** How many of the files no batch has read since. */
  get waiting() {
    const waits = (/** @type {SourceFile} */ { path, batch, status }) =>
      status !== 'loaded' && this.#now.get(path)?.batch === batch;
    return this.#asked.filter(waits).length;
  }

  /** @param {boolean} isRunning */
  report(isRunning) {
    const { length } = this.#asked;
    const when = isRunning ? '' : ' once the stream runs';
    if (length === 0) return notice('info', 'There is no failed file to try again.');
    if (this.waiting > 0) return notice('info', `${counted(this.waiting, 'file')} will be tried again${when}.`);
    const failed = this.#asked.filter(({ path }) => this.#now.get(path)?.status === 'failed').length;
    const tone = failed > 0 ? 'bad' : 'good';
    if (this.#path === undefined) {
      return notice(tone, `Tried ${counted(length, 'file')}: ${failed > 0 ? count(failed) : 'none'} failed again.`);
    }
    const file = this.#now.get(this.#path);
    if (!file) return notice('warning', `${this.#path} is no longer in the source.`);
    const outcome = failed > 0 ? `failed again: ${file.error}` : `is ${file.status}, with ${outcomeSummary(file)}.`;
    return notice(tone, `${file.path} ${outcome}`);
  }
}

/** @param {string} stream */
async function failedFiles(stream) {
  const all = [];
  for (let after = /** @type {string | null} */ (''); after !== null;) {
    const { files, next } = await api.files(stream, { status: 'failed', after, limit: String(PAGE) });
    all.push(...files);
    after = next;
  }
  return all;
}

/**
 * @param {string} stream
 * @param {string} path
 */
async function named(stream, path) {
  const { files } = await api.files(stream, { prefix: path, limit: '1' });
  return files.filter((file) => file.path === path);
}
