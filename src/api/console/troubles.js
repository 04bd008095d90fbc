// What holds a stream up, and what to do about it.

/** @import {Halt, Status} from './types.js' */
import { h } from './dom.js';
import { streamAddress } from './routes.js';
import { notice } from './widgets.js';

/** @param {Status} status */
export function troubles(status) {
  const { state, error, halt } = status;
  return [
    error && notice(state === 'failed' ? 'bad' : 'warning', error, halt && nextStep(status, halt)),
    ...unregistered(status).map(({ name, error }) => notice('warning', `${name} is not registered: ${error}`)),
  ];
}

/**
 * An entry that only waits for the first commit has no error.
 * @param {Status} status
 */
export function unregistered({ catalogs }) {
  return catalogs.filter(({ state, error }) => state !== 'registered' && error);
}

/**
 * @param {Status} status
 * @param {Halt} halt
 */
function nextStep({ name, definition }, { source, codes }) {
  const mend =
    source && definition?.source.files
      ? ['Mend or remove ', h('code', {}, source), ' and press Start, or set ']
      : ['Set '];
  return h(
    'p',
    {},
    'Nothing of that batch has loaded. ',
    mend,
    h('code', {}, codes.length > 0 ? 'on_error: quarantine' : 'mode: quarantine'),
    ' in ',
    h('a', { href: streamAddress(name, 'definition') }, 'the definition'),
    ' to set such rows aside.',
  );
}
