// The console's addresses. They follow the `#`, so the daemon serves one page for them all.

/** @typedef {Record<string, string | undefined>} Filters */
/** @typedef {{page: 'list' | 'new' | 'stream', name: string, tab: string, filters: Filters}} Route */

export const LIST = '#/';
export const NEW = '#/new';

/**
 * @param {string} name
 * @param {Filters} [filters]
 */
export function streamAddress(name, tab = 'overview', filters = {}) {
  return withFilters(`#/streams/${encodeURIComponent(name)}/${tab}`, filters);
}

/** @returns {Route} */
export function currentRoute() {
  const [path, ...query] = location.hash.split('?');
  const [, page, name, tab = ''] = path.split('/');
  const filters = Object.fromEntries(new URLSearchParams(query.join('?')));
  if (page === 'streams' && name) return { page: 'stream', name: decode(name), tab, filters };
  return { page: page === 'new' ? 'new' : 'list', name: '', tab: '', filters };
}

/**
 * Changes the address in place, so that Back does not step through every letter that was typed.
 * @param {string} address
 */
export function replaceAddress(address) {
  history.replaceState(null, '', address);
}

/**
 * @param {string} address
 * @param {Filters} filters Those that are empty are left out.
 */
export function withFilters(address, filters) {
  const query = new URLSearchParams(Object.entries(filters).flatMap(([key, value]) => (value ? [[key, value]] : [])));
  return query.size > 0 ? `${address}?${query}` : address;
}

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    // Typed by hand, with a bare `%`.
    return text;
  }
}
