// The page of one stream: its heading, and its tabs.

/** @import {Route} from './routes.js' */
/** @import {Page, Panel, Status, Stream} from './types.js' */
import * as api from './api.js';
import { definitionPanel } from './definition.js';
import { h, patch } from './dom.js';
import { filesPanel } from './files.js';
import { route } from './format.js';
import { Jobs } from './jobs.js';
import { overviewPanel } from './overview.js';
import { quarantinePanel } from './quarantine.js';
import { change } from './recovery.js';
import { currentRoute, LIST, replaceAddress, streamAddress } from './routes.js';
import { sqlPanel } from './sql.js';
import { inTurn } from './tasks.js';
import { troubles } from './troubles.js';
import { action, badge, failure, notice, outlet } from './widgets.js';

const ACTIVE = ['starting', 'running', 'retrying'];
const HALTED = ['stopping', 'stopped'];

/**
 * @param {string} name
 * @returns {Page}
 */
export function streamPage(name) {
  /** @type {Stream} */
  const stream = {
    name,
    jobs: new Jobs(name),
    refresh: inTurn(refresh),
    filter(filters) {
      replaceAddress(streamAddress(name, current.id, filters));
      select(currentRoute());
    },
    showQuery(text) {
      location.hash = streamAddress(name, 'sql');
      sql.show(text);
    },
  };
  const sql = sqlPanel(stream);
  const files = tabOf(name, 'Files', filesPanel(stream));
  // Tabs are hidden, not removed, so each keeps what was typed into it.
  const tabs = [
    tabOf(name, 'Overview', overviewPanel(stream)),
    files,
    tabOf(name, 'Quarantine', quarantinePanel(stream)),
    tabOf(name, 'SQL', sql),
    tabOf(name, 'Definition', definitionPanel(stream)),
  ];
  let [current] = tabs;
  let shownState = '';

  const [state, places, trouble, results] = [
    h('span', { class: 'toolbar' }),
    h('p', { class: 'muted' }),
    outlet(),
    outlet(),
  ];
  const verify = action('Verify', results, audit);
  // One button for both would undo its own work on a double click.
  const start = action('Start', results, () => setRunning(true), { writes: true });
  const stop = action('Stop', results, () => setRunning(false), { writes: true });
  const controls = h('div', { class: 'toolbar', hidden: true }, verify, start, stop);
  const navigation = h(
    'nav',
    { class: 'tabs', 'aria-label': 'Views' },
    tabs.map(({ link }) => link),
  );
  const body = h(
    'div',
    { class: 'stack', hidden: true },
    stream.jobs.elements,
    navigation,
    tabs.map(({ panel }) => panel.element),
  );

  async function audit() {
    if (stream.jobs.recent.some(({ kind, state }) => kind === 'verify' && state === 'running')) return;
    await stream.jobs.start('verify');
  }

  /** @param {boolean} isWanted */
  async function setRunning(isWanted) {
    const before = shownState;
    const isSet = async () => {
      const { state } = await api.status(name);
      // A stream that was started may have finished or failed since.
      return isWanted ? !HALTED.includes(state) && state !== before : HALTED.includes(state);
    };
    const lost = await change(() => (isWanted ? api.start(name) : api.stop(name)), isSet);
    // If this fails, the next poll shows the state.
    await stream.refresh().catch(() => {});
    return lost && notice('good', lost, `The stream was ${isWanted ? 'started' : 'stopped'}.`);
  }

  /** @param {Route} route */
  function select({ tab: id, filters }) {
    const left = current;
    const hadFocus = left.panel.element.contains(document.activeElement);
    current = tabs.find((tab) => tab.id === id) ?? tabs[0];
    for (const tab of tabs) {
      tab.link.ariaCurrent = tab === current ? 'page' : null;
      tab.panel.element.hidden = tab !== current;
    }
    if (hadFocus && current !== left) current.link.focus();
    // The tab's link leads back to these filters.
    current.link.href = streamAddress(name, current.id, filters);
    current.panel.filterBy?.(filters);
  }

  /** @param {Status} status */
  function draw(status) {
    shownState = status.state;
    patch(state, badge(status.state), status.overdue && badge('overdue'));
    patch(places, route(status.definition), status.replica && ` · on replica ${status.replica}`);
    start.ariaDisabled = String(ACTIVE.includes(status.state));
    stop.ariaDisabled = String(HALTED.includes(status.state));
    patch(trouble, troubles(status));
    files.link.hidden = Boolean(status.definition?.source.kafka);
  }

  async function refresh() {
    // The jobs come first, so that the figures are never older than an outcome that stands above them.
    const status = await stream.jobs
      .refresh()
      .then(() => api.status(name))
      .catch((error) => {
        if (!api.hasStatus(error, 404)) throw error;
        patch(state);
        patch(trouble, failure(error));
      });
    body.hidden = controls.hidden = !status;
    if (!status) return;
    draw(status);
    await current.panel.update?.(status);
  }

  const title = h(
    'div',
    { class: 'title' },
    h('a', { href: LIST }, 'Streams'),
    h('span', { class: 'muted', 'aria-hidden': 'true' }, '/'),
    h('h1', { tabindex: -1 }, name),
    state,
  );
  const heading = h('header', { class: 'heading' }, h('div', { class: 'grow' }, title, places), controls);
  const element = h('div', { class: 'stack' }, heading, trouble, results, body);
  return { title: name, element, select, refresh: stream.refresh };
}

/**
 * @param {string} name
 * @param {string} title
 * @param {Panel} panel
 */
function tabOf(name, title, panel) {
  const id = title.toLowerCase();
  return { id, panel, link: h('a', { href: streamAddress(name, id) }, title) };
}
