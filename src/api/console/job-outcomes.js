// What became of a job, in words.

/** @import {Audit, Job, Unloaded} from './types.js' */
/** @import {Tone} from './widgets.js' */
import { count, counted } from './format.js';
import { outcomeSummary } from './outcomes.js';

/** @typedef {{tone: Tone, text: string, details?: string[]}} Report */

/**
 * @param {Job} job One that has ended.
 * @returns {Report}
 */
export function outcomeOf(job) {
  const { kind, state, error } = job;
  if (state === 'cancelled') return { tone: 'info', text: `The ${kind} was cancelled, and changed nothing.` };
  if (state === 'interrupted') {
    const doubt = kind === 'verify' ? '' : ' It took effect in full or not at all, as the last batches show.';
    return { tone: 'warning', text: `The ${kind} was interrupted, because its daemon stopped.${doubt}` };
  }
  if (!job.result) return { tone: 'bad', text: `The ${kind} failed: ${error?.detail}` };
  if (job.kind === 'verify') return audited(job.result);
  if (job.kind === 'unload') return unloaded(job.result);
  const { rows_quarantined: quarantined, rows_written: written, rows_aggregated: aggregated } = job.result;
  return {
    tone: quarantined > 0 || written + aggregated === 0 ? 'warning' : 'good',
    text: `${kind === 'replay' ? 'Replayed' : 'Rebuilt from'} ${outcomeSummary(job.result)}.`,
  };
}

/**
 * @param {Audit} audit
 * @returns {Report}
 */
function audited({ ok, tables, problems }) {
  const counts = tables.map(({ location, is_quarantine: isQuarantine, rows_expected: expected, rows_found: found }) => {
    const promise = `, ${count(expected)} expected`;
    return `${isQuarantine ? 'Quarantine' : 'Table'} ${location}: ${counted(found, 'row')} found${promise}`;
  });
  return {
    tone: ok ? 'good' : 'bad',
    text: ok ? 'The tables agree with the checkpoint.' : 'The tables and the checkpoint disagree.',
    details: [...problems, ...counts],
  };
}

/**
 * @param {Unloaded} result
 * @returns {Report}
 */
function unloaded({ paths, reason, removed }) {
  const files = paths.length === 1 ? paths[0] : counted(paths.length, 'file');
  const how = reason ? ` It took a rebuild: ${reason}.` : '';
  return { tone: 'good', text: `Unloaded ${files}, which had ${outcomeSummary(removed)}.${how}` };
}
