// Offers an inferred schema for editing. A `schema` lists every column, so a short one drops the rest.

/** @import {NamedType, Status} from './types.js' */
/** @import {Workbench} from './workbench.js' */
import { h } from './dom.js';
import { entryIn, withKey } from './keys.js';
import { button, notice } from './widgets.js';

/**
 * @param {Status} status
 * @param {Workbench} bench
 */
export function schemaOffer({ definition, columns }, bench) {
  if (definition?.schema || columns.length === 0) return null;
  const lines = columns.map((column, at) => declaration(column) + (at + 1 < columns.length ? ',' : ''));
  const insert = () => bench.edit(withKey(bench.text, 'schema', lines));
  const offer = button('Edit the inferred schema', insert, { kind: 'small', writes: true });
  const typed = entryIn(bench.text, 'schema')?.[0];
  if (typed === undefined)
    return h('div', { class: 'toolbar' }, h('span', { class: 'muted' }, 'The types are inferred.'), offer);
  const missing = columns.map(({ name }) => name).filter((name) => !mentions(typed, name));
  const warning = `A schema lists every column, and this one leaves out ${missing.join(', ')}. `;
  return missing.length > 0 && notice('warning', warning, 'To set only some types, use schema_hints. ', offer);
}

/** @param {NamedType} column */
function declaration({ name, type }) {
  return `${/^[a-z_]\w*$/i.test(name) ? name : `\`${name.replaceAll('`', '``')}\``} ${type}`;
}

/**
 * @param {string} schema
 * @param {string} name
 */
function mentions(schema, name) {
  const spelled = name.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&').replaceAll('`', '``');
  return new RegExp(`(?:^|[:,"'\\n])\\s*\`?${spelled}\`?[\\s:]`, 'i').test(schema);
}
