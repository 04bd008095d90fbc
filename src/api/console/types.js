// The shapes of the daemon's replies, as /openapi.json describes them, and of the console's parts. Never loaded.

/** @import {Filters, Route} from './routes.js' */

/**
 * @typedef {'written' | 'aggregated' | 'duplicate' | 'filtered' | 'quarantined'} Outcome
 * @typedef {Record<`rows_${Outcome | 'read'}`, number>} Counts
 * @typedef {'inserted' | 'updated' | 'deleted'} Change
 * @typedef {Counts & Record<`rows_${Change}`, number> & {
 *   batches: number, files: number, files_failed: number, rows_emitted: number, checks: Record<string, number>
 * }} Totals
 * @typedef {Record<string, unknown>} Row
 */

/**
 * @typedef {object} Progress
 * @property {number} batchId
 * @property {string} timestamp
 * @property {number} batchDuration
 * @property {{watermark?: string}} eventTime
 * @property {{numRowsTotal: number}[]} stateOperators
 * @property {Totals} totals
 */

/**
 * The parts that the console reads; the editor shows the rest.
 * @typedef {object} Definition
 * @property {{files?: {path: string}, kafka?: {topics: string[]}}} source
 * @property {{check?: {on_error: string}}[]} steps
 * @property {Record<string, {path?: string, topic?: string, url?: string}>[]} sinks
 */

/**
 * @typedef {object} Status
 * @property {string} name
 * @property {'starting' | 'running' | 'retrying' | 'stopping' | 'stopped' | 'finished' | 'failed'} state
 * @property {string | null} error
 * @property {Totals} totals
 * @property {Progress | null} last_progress
 * @property {Definition | null} definition
 * @property {boolean} overdue
 * @property {string | null} delivery_due
 * @property {string | null} [replica]
 */

/**
 * @typedef {Counts & {
 *   path: string, size: number, modified: string, status: string, error: string | null, batch: number,
 *   hash: string | null
 * }} SourceFile
 * @typedef {{files: SourceFile[], next: string | null}} FilePage
 * @typedef {{paths: string[], method: 'delete' | 'rebuild', reason: string | null, removed: Counts}} Unloaded
 * @typedef {{columns: string[], rows: Row[], truncated: boolean}} QueryResult
 */

/**
 * @typedef {object} CheckReport
 * @property {{name: string, type: string}[]} schema
 * @property {number} files
 * @property {Counts} counts
 * @property {{code: string, level: string, failures: number, example: string | null}[]} rules
 * @property {string[]} warnings
 * @property {Row[]} rows
 * @property {Row[]} quarantined
 */

/**
 * @typedef {object} Audit
 * @property {boolean} ok
 * @property {{location: string, is_quarantine: boolean, rows_expected: number, rows_found: number}[]} tables
 * @property {string[]} problems
 */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(route: Route) => void} [select] Called at every poll, before `refresh`.
 * @property {() => Promise<void>} [refresh] Called at every poll.
 */

/**
 * One tab of a stream's page.
 * @typedef {object} Panel
 * @property {HTMLElement} element
 * @property {(filters: Filters) => void} [filterBy] Called at every poll with the address's filters.
 * @property {(status: Status) => void | Promise<void>} [update] Called at every poll while the tab is shown.
 */

/**
 * What a tab may ask of its page.
 * @typedef {object} Stream
 * @property {string} name
 * @property {() => Promise<void>} refresh
 * @property {(filters: Filters) => void} filter Puts the tab's filters in the address, from where it gets them back.
 * @property {(sql: string) => void} showQuery
 */

export {};
