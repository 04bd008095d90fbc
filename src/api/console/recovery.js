// Finds out what became of a change whose answer was lost.

import { isUnanswered } from './api.js';

const PAUSE = 1000;

/**
 * Sends a change. If no answer comes, the daemon is asked whether the change was made, as soon as it can be reached.
 * @param {() => Promise<unknown>} send
 * @param {() => Promise<boolean>} wasMade
 * @returns {Promise<string>} Empty, or a sentence on the lost answer to put before the news of success.
 */
export async function change(send, wasMade) {
  try {
    await send();
    return '';
  } catch (error) {
    if (!isUnanswered(error)) throw error;
  }
  if (await onceAnswered(wasMade)) return 'The answer was lost, but the request took effect. ';
  throw new Error('The connection was lost, and the request did not take effect. Try again.');
}

/**
 * The first pause lets a request that is still on its way arrive.
 * @param {() => Promise<boolean>} ask
 */
async function onceAnswered(ask) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
    try {
      return await ask();
    } catch (error) {
      if (!isUnanswered(error)) throw error;
    }
  }
}
