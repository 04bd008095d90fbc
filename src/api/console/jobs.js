// A stream's audits and repairs. They run in the daemon, so those of other users and of earlier visits show too.

/** @import {Job} from './types.js' */
import * as api from './api.js';
import { now } from './clock.js';
import { h, patch } from './dom.js';
import { ago, count, counted, dateTime } from './format.js';
import { outcomeOf } from './job-outcomes.js';
import { change } from './recovery.js';
import { button, failure, notice, outlet } from './widgets.js';

/** An older outcome is only in the overview's list. */
const NEWS_AGE = 3_600_000;

/** @type {Set<Job['id']>} */
const dismissed = new Set();
/** @type {Set<Job['id']>} */
const cancelling = new Set();

export class Jobs {
  /** @type {Job[]} Newest first. */
  recent = [];
  #stream;
  #running = h('div', { class: 'outlet' });
  #news = outlet();
  #errors = outlet();
  elements = [this.#running, this.#errors, this.#news];

  /** @param {string} stream */
  constructor(stream) {
    this.#stream = stream;
  }

  async refresh() {
    this.recent = await api.jobs(this.#stream);
    this.#draw();
  }

  /**
   * @param {Job['kind']} kind
   * @param {api.Body} [body]
   * @returns {Promise<Job['id'] | undefined>}
   */
  async start(kind, body) {
    const known = new Set(this.recent.map(({ id }) => id));
    /** @type {Job | undefined} */
    let job;
    const send = async () => (job = await api.startJob(this.#stream, kind, body));
    const find = async () => {
      job = (await api.jobs(this.#stream)).find((job) => job.kind === kind && !known.has(job.id));
      return job !== undefined;
    };
    await change(send, find);
    if (job && !this.recent.some(({ id }) => id === job?.id)) this.recent.unshift(job);
    this.#draw();
    // The button that was pressed may be far down the page.
    scrollTo(0, 0);
    return job?.id;
  }

  #draw() {
    const [running, ended] = [this.recent.filter(isRunning), this.recent.filter((job) => !isRunning(job))];
    const [last] = ended.sort((one, other) => endOf(other) - endOf(one));
    const since = Math.max(now() - NEWS_AGE, ...running.map((job) => Date.parse(job.started_at)));
    const isNews = last && endOf(last) >= since && !dismissed.has(last.id);
    const hadFocus = this.elements.some((element) => element.contains(document.activeElement));
    patch(
      this.#running,
      running.map((job) => this.#progress(job)),
    );
    patch(this.#news, isNews && this.#outcome(last));
    if (running.length === 0) patch(this.#errors);
    // Cancel and Dismiss go when their work is done.
    if (hadFocus && document.activeElement === document.body) document.querySelector('h1')?.focus();
  }

  /** @param {Job} job */
  #progress({ id, kind, started_at: started, progress }) {
    const { files, files_total: allFiles, rows, bytes, bytes_total: allBytes } = progress;
    const [done, all] = allBytes ? [bytes, allBytes] : [files, allFiles];
    const figures = [
      allFiles ? `${count(files)} of ${counted(allFiles, 'file')}` : files > 0 && counted(files, 'file'),
      counted(rows, 'row'),
      `started ${ago(Date.parse(started))}`,
    ];
    const cancel = button(cancelling.has(id) ? 'Cancelling…' : 'Cancel', () => this.#cancel(id), {
      kind: 'small',
      label: `Cancel the ${kind}`,
      writes: true,
    });
    return h(
      'section',
      { class: 'notice info toolbar', 'aria-label': `Running ${kind}`, 'data-key': id },
      h('b', {}, `Running ${kind}`),
      h('progress', { class: 'grow', 'aria-label': 'Progress', value: all ? done / all : null }),
      h('span', { class: 'muted' }, figures.filter(Boolean).join(' · ')),
      cancel,
    );
  }

  /** @param {Job} job */
  #outcome(job) {
    const { tone, text, details = [] } = outcomeOf(job);
    const dismiss = () => {
      dismissed.add(job.id);
      this.#draw();
    };
    return notice(
      tone,
      h(
        'div',
        { class: 'toolbar' },
        h('span', { class: 'grow' }, text),
        h('span', { class: 'muted' }, `${dateTime(endOf(job))} UTC`),
        button('Dismiss', dismiss, { kind: 'link' }),
      ),
      details.length > 0 &&
        h(
          'ul',
          {},
          details.map((line) => h('li', {}, line)),
        ),
    );
  }

  /** @param {Job['id']} id */
  async #cancel(id) {
    cancelling.add(id);
    patch(this.#errors);
    this.#draw();
    try {
      await api.cancelJob(this.#stream, id);
    } catch (error) {
      cancelling.delete(id);
      // A job that ended first speaks for itself.
      if (!api.hasStatus(error, 409)) patch(this.#errors, failure(error));
    }
  }
}

/** @param {Job} job */
function isRunning(job) {
  return job.state === 'running';
}

/** @param {Job} job */
function endOf(job) {
  return Date.parse(job.finished_at ?? job.started_at);
}
