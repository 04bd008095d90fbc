// Shows the page that the address names, and keeps it fresh.

/** @import {Route} from './routes.js' */
/** @import {Page} from './types.js' */
import * as api from './api.js';
import { createPage } from './create.js';
import { byId, patch } from './dom.js';
import { drafts } from './drafts.js';
import { counted } from './format.js';
import { listPage } from './list.js';
import { currentRoute } from './routes.js';
import { session } from './session.js';
import { signInPage } from './sign-in.js';
import { streamPage } from './stream.js';
import { followTheme } from './theme.js';
import { confirmed, notice } from './widgets.js';

const POLL_PAUSE = 1000;

const main = byId('page', HTMLElement);
const connection = byId('connection', HTMLElement);
const readOnly = byId('access', HTMLElement);
const signOut = byId('sign-out', HTMLButtonElement);

/** @type {'unknown' | 'refused' | 'granted'} */
let access = 'unknown';
/** @type {{key: string, page: Page} | undefined} */
let shown;
let timer = 0;
let polls = 0;

/**
 * @param {string} key Tells whether the page is already there.
 * @param {() => Page} build
 */
function show(key, build) {
  if (shown?.key !== key) {
    shown = { key, page: build() };
    main.replaceChildren(shown.page.element);
    document.title = `${shown.page.title} · Alluvium`;
    readOnly.hidden = access !== 'granted' || session.mayWrite;
    signOut.hidden = session.token === null;
    /** @type {HTMLElement | null} */ (main.querySelector('[autofocus], h1[tabindex]'))?.focus();
  }
  return shown.page;
}

/** @param {Route} route */
function pageOf({ page, name }) {
  if (page === 'stream') return streamPage(name);
  return page === 'new' ? createPage() : listPage();
}

function askForToken() {
  access = 'refused';
  session.token = null;
  const enter = () => {
    access = 'unknown';
    poll();
  };
  show('sign-in', () => signInPage(enter));
}

async function refresh() {
  if (access === 'unknown') {
    session.mayWrite = await api.mayWrite();
    access = 'granted';
  }
  if (access !== 'granted') return;
  const route = currentRoute();
  const page = show(`${route.page} ${route.name}`, () => pageOf(route));
  page.select?.(route);
  await page.refresh?.();
}

async function poll() {
  clearTimeout(timer);
  const turn = ++polls;
  const error = await refresh().then(
    () => null,
    (/** @type {Error} */ cause) => cause,
  );
  // A later poll has taken over.
  if (turn !== polls) return;
  const isRefused = api.hasStatus(error, 401);
  if (isRefused) askForToken();
  patch(
    connection,
    error && !isRefused && notice('warning', error.message, ' What is shown may be old. Trying again…'),
  );
  if (!document.hidden) timer = setTimeout(poll, POLL_PAUSE);
}

followTheme(byId('theme', HTMLSelectElement));
signOut.addEventListener('click', async () => {
  const consequence = `That discards ${counted(drafts.size, 'edited definition')}, not yet saved.`;
  if (drafts.size > 0 && !(await confirmed('Sign out?', consequence, 'Sign out'))) return;
  drafts.clear();
  askForToken();
});
addEventListener('hashchange', poll);
document.addEventListener('visibilitychange', poll);
poll();
