// Definitions that were edited and not saved. They outlast a visit to another page, but may hold secrets, so they
// are never stored.

/**
 * @typedef {object} Draft
 * @property {string} text
 * @property {string} base What the edit started from.
 * @property {{name: string, starts: boolean}} [form] The other fields of a new stream, if they were changed.
 */

/** @type {Map<string, Draft>} By stream; a new one's name is empty. */
export const drafts = new Map();

addEventListener('beforeunload', (event) => {
  if (drafts.size > 0) event.preventDefault();
});

/**
 * @param {string} name
 * @param {Draft} draft
 */
export function keepDraft(name, draft) {
  if (draft.text === draft.base && !draft.form) drafts.delete(name);
  else drafts.set(name, draft);
}
