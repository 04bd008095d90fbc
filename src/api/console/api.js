// The daemon's routes.

/** @import {Filters} from './routes.js' */
/** @import {CheckReport, FilePage, Job, Progress, QueryResult, Status} from './types.js' */
import { setClockBy } from './clock.js';
import { parseExactly, parseInOrder } from './json.js';
import { withFilters } from './routes.js';
import { session } from './session.js';

/** @typedef {{json?: object, yaml?: string}} Body */

/** Only for requests that look: a change may take as long as a batch. */
const PATIENCE = 20_000;
const UNANSWERED = 0;
/** What a proxy says when the daemon has not answered it. */
const GATEWAY_STATUSES = [502, 503, 504];

/** A refusal by the daemon, or the lack of an answer. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   * @param {{line?: number, column?: number}} [place] Where in a definition the fault is, from 1.
   */
  constructor(status, detail, { line, column } = {}) {
    super(detail);
    this.status = status;
    this.line = line;
    this.column = column;
  }
}

/**
 * @param {unknown} error
 * @param {number[]} statuses
 */
export function hasStatus(error, ...statuses) {
  return error instanceof Problem && statuses.includes(error.status);
}

/** @param {unknown} error */
export const isUnanswered = (error) => hasStatus(error, UNANSWERED);

/** @param {unknown} error */
export const mayPass = (error) => hasStatus(error, UNANSWERED, 429, 503);

/** @returns {never} */
function unanswered() {
  throw new Problem(UNANSWERED, 'The daemon did not answer.');
}

/**
 * @param {string} method
 * @param {string} path
 * @param {Body & {headers?: Record<string, string>}} [options]
 */
async function send(method, path, { json, yaml, headers: own } = {}) {
  const headers = new Headers(own);
  if (session.token) headers.set('Authorization', `Bearer ${asBytes(session.token)}`);
  if (json || yaml !== undefined) headers.set('Content-Type', json ? 'application/json' : 'application/yaml');
  const body = json ? JSON.stringify(json) : yaml;
  const signal = method === 'GET' ? AbortSignal.timeout(PATIENCE) : null;
  const response = await fetch(path, { method, headers, body, signal, cache: 'no-store' }).catch(unanswered);
  setClockBy(response);
  if (response.ok) return response;
  // A proxy's refusal is no problem document.
  const problem = await response.json().catch(() => null);
  if (!problem?.detail && GATEWAY_STATUSES.includes(response.status)) unanswered();
  throw new Problem(
    response.status,
    problem?.detail ?? `HTTP ${response.status} ${response.statusText}`,
    problem ?? {},
  );
}

/**
 * A header with any other letter would throw, where a mistyped token should only be refused.
 * @param {string} text
 */
function asBytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}

/** @param {Parameters<typeof send>} request */
async function read(...request) {
  return (await send(...request)).text().catch(unanswered);
}

/** @param {Parameters<typeof send>} request */
async function call(...request) {
  return parseExactly(await read(...request));
}

/** @param {string} name */
function stream(name) {
  if (name === '.' || name === '..') throw new Problem(404, `A browser cannot address a stream named "${name}".`);
  return `v1/streams/${encodeURIComponent(name)}`;
}

/** No route says what a token allows. This request changes nothing: the full token gets 405, and the read token 403. */
export async function mayWrite() {
  try {
    await send('POST', 'v1/streams');
  } catch (error) {
    if (hasStatus(error, 403)) return false;
    if (!hasStatus(error, 405)) throw error;
  }
  return true;
}

/** @type {() => Promise<Status[]>} */
export const streams = async () => (await call('GET', 'v1/streams')).streams;

/** @type {(name: string) => Promise<Status>} */
export const status = (name) => call('GET', stream(name));

/** @type {(name: string) => Promise<object | null>} For writing out again; see `parseInOrder`. */
export const definition = async (name) => parseInOrder(await read('GET', stream(name))).definition;

/** @type {(name: string) => Promise<Progress[]>} */
export const progress = async (name) => (await call('GET', `${stream(name)}/progress`)).progress;

/** @type {(name: string, yaml: string, start: boolean) => Promise<Status>} */
export const save = (name, yaml, start) => call('PUT', `${stream(name)}?start=${start}`, { yaml });

/** @type {(name: string) => Promise<unknown>} */
export const remove = (name) => send('DELETE', stream(name));

/** @type {(name: string) => Promise<Status>} */
export const start = (name) => call('POST', `${stream(name)}/start`);

/** @type {(name: string) => Promise<Status>} */
export const stop = (name) => call('POST', `${stream(name)}/stop`);

/** @type {(name: string, filters: Filters) => Promise<FilePage>} */
export const files = (name, filters) => call('GET', withFilters(`${stream(name)}/files`, filters));

/** @type {(name: string, paths?: string[]) => Promise<unknown>} */
export const retry = (name, paths) => call('POST', `${stream(name)}/files/retry`, { json: { paths } });

/** @type {(name: string, sql: string) => Promise<QueryResult>} */
export const query = (name, sql) => call('POST', `${stream(name)}/query`, { json: { sql } });

/** @type {(name: string, sql: string) => Promise<{csv: Blob, truncated: boolean}>} */
export const queryAsCsv = async (name, sql) => {
  const response = await send('POST', `${stream(name)}/query`, { json: { sql }, headers: { Accept: 'text/csv' } });
  return { csv: await response.blob(), truncated: response.headers.get('Alluvium-Truncated') === 'true' };
};

/** @type {(name: string, kind: Job['kind'], body?: Body) => Promise<Job>} */
export const startJob = (name, kind, body) =>
  call('POST', `${stream(name)}/${kind}`, { ...body, headers: { Prefer: 'respond-async' } });

/** @type {(name: string) => Promise<Job[]>} */
export const jobs = async (name) => (await call('GET', `${stream(name)}/jobs`)).jobs;

/** @type {(name: string, id: Job['id']) => Promise<unknown>} */
export const cancelJob = (name, id) => send('DELETE', `${stream(name)}/jobs/${id}`);

/** @type {(yaml: string) => Promise<CheckReport>} */
export const check = (yaml) => call('POST', 'v1/check', { yaml });

/** @type {() => Promise<Record<string, object>>} */
export const schemas = async () => (await call('GET', 'openapi.json')).components.schemas;
