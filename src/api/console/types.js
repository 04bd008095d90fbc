// The shapes of the daemon's replies, as /openapi.json describes them, and of the console's parts. Never loaded.

/** @import {Jobs} from './jobs.js' */
/** @import {Filters, Route} from './routes.js' */

/**
 * @typedef {'written' | 'aggregated' | 'duplicate' | 'filtered' | 'quarantined'} Outcome
 * @typedef {Record<`rows_${Outcome | 'read'}`, number>} Counts
 * @typedef {'inserted' | 'updated' | 'deleted'} Change
 * @typedef {Counts & Record<`rows_${Change}`, number> & {
 *   batches: number, files: number, files_failed: number, rows_emitted: number, checks: Record<string, number>,
 *   results_quarantined?: number, rows_refused?: number
 * }} Totals
 * @typedef {Record<string, unknown>} Row
 * @typedef {{name: string, type: string}} NamedType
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
 * @property {{files?: {path: string}, kafka?: {topics?: string[], topic_pattern?: string}}} source
 * @property {unknown} [schema]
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
 * @property {string | null} [text] The definition as it was sent. The list of streams leaves it out.
 * @property {number} failed_files
 * @property {number} backlog
 * @property {{code: string, level: string}[]} rules
 * @property {NamedType[]} columns
 * @property {{column: string, from: string, to: string, batch: number}[]} widened
 * @property {{name: string, state: 'pending' | 'registered' | 'refused', error: string | null}[]} catalogs
 * @property {Halt | null} halt
 * @property {Job | null} job
 * @property {boolean} overdue
 * @property {string | null} delivery_due
 * @property {string | null} [replica]
 */

/**
 * The row at which a stream has stopped. The result of a fold has no source, and a malformed record has no codes.
 * @typedef {{source: string | null, line: number | null, codes: string[]}} Halt
 */

/**
 * @typedef {{
 *   id: string,
 *   state: 'running' | 'succeeded' | 'failed' | 'cancelled' | 'interrupted',
 *   progress: {files: number, files_total: number, rows: number, bytes: number, bytes_total: number},
 *   started_at: string,
 *   finished_at: string | null,
 *   error: {detail: string, line?: number, column?: number} | null
 * } & (
 *   {kind: 'verify', result: Audit | null}
 *   | {kind: 'replay' | 'rebuild', result: Totals | null}
 *   | {kind: 'unload', result: Unloaded | null}
 * )} Job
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
 * @property {NamedType[]} schema
 * @property {string | null} conflict
 * @property {{rows: number, columns: NamedType[]} | null} table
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
 * @property {Jobs} jobs
 * @property {() => Promise<void>} refresh
 * @property {(filters: Filters) => void} filter Puts the tab's filters in the address, from where it gets them back.
 * @property {(sql: string) => void} showQuery
 */

export {};
