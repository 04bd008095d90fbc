// Finds and sets the top keys of a definition's text, and leaves the rest as it was written. The daemon does all the
// real reading, so a text that this misjudges is refused there.

import { scalar } from './yaml.js';

const NAME_KEYS = '(?:name|queryName)';
/** A value in double quotes, in single quotes or in none. */
const VALUE = /:\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^']|'')*)'|([^"'#\s].*?) *(?: #|$))/m;

/** @param {string} text */
const isInBraces = (text) => /^(?:\s|#.*\n)*\{/.test(text);

/** @param {string} text */
const indentOf = (text) => /^ *(?=[^\s#-])/m.exec(text)?.[0] ?? '';

/**
 * A key with its value, as it is written.
 * @param {string} text
 * @param {string} key A regular expression.
 */
export function entryIn(text, key) {
  const [start, indent] = [`["']?${key}["']? *:`, indentOf(text)];
  const pattern = isInBraces(text)
    ? String.raw`(?<=[{,]\s*)${start}\s*(?:"(?:[^"\\]|\\.)*"|[^,}]*)`
    : String.raw`(?<=^${indent})${start}.*(?:\n+${indent} .*)*`;
  return new RegExp(pattern, 'm').exec(text);
}

/**
 * A new key goes where it moves no line, so that the line of an error stays right.
 * @param {string} text
 * @param {string} key
 * @param {string[]} lines The value, in lines that are joined by spaces.
 */
export function withKey(text, key, lines) {
  const [old, indent] = [entryIn(text, key), indentOf(text)];
  const value = lines.length > 1 ? ['>-', ...lines].join(`\n${indent}  `) : scalar(lines[0]);
  const entry = isInBraces(text) ? `"${key}": ${JSON.stringify(lines.join(' '))}` : `${key}: ${value}`;
  if (old) return text.slice(0, old.index) + entry + text.slice(old.index + old[0].length);
  if (isInBraces(text)) return text.replace(/^\s*\{/m, (brace) => `${brace}${entry}, `);
  return `${text}${text.endsWith('\n') ? '' : '\n'}${indent}${entry}\n`;
}

/** @param {string} text */
export function nameIn(text) {
  const [, double, single, plain = ''] = VALUE.exec(entryIn(text, NAME_KEYS)?.[0] ?? '') ?? [];
  return double?.replace(/\\(.)/g, '$1') ?? single?.replaceAll("''", "'") ?? plain;
}

/**
 * A dry run has no name in its address, and the name decides the checkpoint and the stored secrets.
 * @param {string} text
 * @param {string} name
 */
export function withName(text, name) {
  return !name.trim() || entryIn(text, NAME_KEYS) ? text : withKey(text, 'name', [name]);
}
