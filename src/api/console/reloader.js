// Keeps what is dear to fetch in step with a stream's commits.

/** @import {Status} from './types.js' */
import { mayPass } from './api.js';
import { patch } from './dom.js';
import { versionOf } from './history.js';
import { inTurn } from './tasks.js';
import { failure, outlet } from './widgets.js';

/** A query is a process of the daemon's, and a page of files reads the whole ledger, so a busy stream gets a rest. */
const MIN_REST = 2000;
const REST_PER_WORK = 3;

export class Reloader {
  /** Shows why the last load failed. */
  errors = outlet();
  #version = '';
  #restsUntil = 0;

  /** @param {() => Promise<void>} load */
  constructor(load) {
    /** Loads at once, as for a new filter. */
    this.reload = inTurn(async () => {
      const started = performance.now();
      let rest = MIN_REST;
      this.#restsUntil = Infinity;
      try {
        await load();
        patch(this.errors);
        rest = Math.max(rest, REST_PER_WORK * (performance.now() - started));
      } catch (error) {
        patch(this.errors, failure(error));
        if (mayPass(error)) this.#version = '';
      }
      this.#restsUntil = performance.now() + rest;
    });
  }

  /**
   * Does not wait for the load, so that a slow query does not hold up the stream's state.
   * @param {Status} status
   */
  follow(status) {
    if (this.#version === versionOf(status) || performance.now() < this.#restsUntil) return;
    this.#version = versionOf(status);
    this.reload();
  }
}
