// A stream's recent batches, and the figures that follow from them.

/** @import {Progress, Status} from './types.js' */
import * as api from './api.js';
import { now } from './clock.js';
import { toJson } from './json.js';

/** @typedef {{start: number, length: number, batches: Progress[]}} Period */

export const RATE_WINDOW = 5 * 60_000;
const BATCHES_KEPT = 100;
const MIN_PERIODS = 20;
const MAX_PERIODS = 48;
const DAY = 86_400;
const PERIOD_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY];

/** Fetches a stream's batches only once its status shows that there are new ones. */
export class History {
  /** @type {Progress[]} */
  batches = [];
  fetchedAt = 0;
  #version = '';

  /** @param {Status} status */
  isBehind(status) {
    return this.#version !== versionOf(status);
  }

  /** @param {Status} status */
  async catchUp(status) {
    if (!this.isBehind(status)) return;
    this.batches = status.last_progress ? await api.progress(status.name) : [];
    this.#version = versionOf(status);
    this.fetchedAt = performance.now();
  }

  /** Rows read per second in the rate's window, or in as much of it as the daemon's batches cover. */
  rate() {
    const covered = this.batches.length < BATCHES_KEPT ? Infinity : now() - Date.parse(this.batches[0].timestamp);
    const span = Math.max(1000, Math.min(RATE_WINDOW, covered));
    return (1000 * rowsRead(this.batches.filter((batch) => committedAt(batch) >= now() - span))) / span;
  }

  /** Periods of a round length, from the first batch to the last. */
  periods() {
    const times = this.batches.map(committedAt);
    const [first, last] = [Math.min(...times), Math.max(...times)];
    const least = (last - first) / 1000 / (MAX_PERIODS - 1);
    const length = 1000 * (PERIOD_SECONDS.find((seconds) => seconds >= least) ?? DAY * Math.ceil(least / DAY));
    const needed = Math.floor(last / length) - Math.floor(first / length) + 1;
    return this.periodsUpTo(last, length, Math.max(MIN_PERIODS, needed));
  }

  /**
   * @param {number} end
   * @param {number} length
   * @param {number} count
   * @returns {Period[]}
   */
  periodsUpTo(end, length, count) {
    const groups = Map.groupBy(this.batches, (batch) => Math.floor(committedAt(batch) / length));
    const first = Math.floor(end / length) - count + 1;
    return Array.from({ length: count }, (_, at) => ({
      start: (first + at) * length,
      length,
      batches: groups.get(first + at) ?? [],
    }));
  }
}

/**
 * Changes with every commit, and when a failed file leaves the source.
 * @param {Status} status
 */
export function versionOf({ totals, last_progress: last, failed_files: failed }) {
  return toJson([last?.batchId ?? null, totals, failed]);
}

/** @param {Progress} batch */
export function committedAt(batch) {
  return Date.parse(batch.timestamp) + batch.batchDuration;
}

/** @param {Progress[]} batches */
export function rowsRead(batches) {
  return batches.reduce((sum, batch) => sum + batch.totals.rows_read, 0);
}
