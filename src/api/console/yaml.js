// Writes JSON values as YAML, for a definition that has no text of its own. The daemon does all the reading.

import { isMap, toJson, unmarked } from './json.js';

const WIDTH = 72;
/** Text that YAML takes as it stands, outside brackets. Whatever is in doubt gets quotes. */
const PLAIN = /^(?:[\p{L}_/]|\d+ ?[a-df-z][a-z]*$)(?:[\p{L}\p{N} _/.,()*+<>=!'%$-]|:(?! |$))*(?<! )$/iu;
const KEYWORD = /^(?:true|false|null|yes|no|on|off|y|n|nan|inf|infinity|0[box].*)$/i;
/** Those that JSON leaves bare, and YAML refuses or takes for line breaks. */
const UNPRINTABLE = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

/** @param {Record<string, unknown>} map */
export function toYaml(map) {
  return `${block(map, '').join('\n')}\n`;
}

/**
 * @param {unknown} value
 * @param {boolean} [inBrackets]
 */
export function scalar(value, inBrackets = false) {
  const isPlain = typeof value === 'string' && PLAIN.test(value) && !KEYWORD.test(value);
  if (isPlain && !(inBrackets && value.includes(','))) return value;
  return toJson(value).replace(UNPRINTABLE, (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function flow(value) {
  if (Array.isArray(value)) return `[${value.map(flow).join(', ')}]`;
  if (!isMap(value)) return scalar(value, true);
  return `{${Object.entries(value)
    .map(([key, member]) => `${scalar(unmarked(key), true)}: ${flow(member)}`)
    .join(', ')}}`;
}

/**
 * The value on one line, if it reads well there.
 * @param {unknown} value
 * @param {string} indent
 * @param {boolean} isItem
 */
function inline(value, indent, isItem) {
  if (!Array.isArray(value) && !isMap(value)) return scalar(value);
  const members = Object.values(value);
  if (members.length === 0) return flow(value);
  // A rule fits a line of its list; a step, which has one key, and a map of options are easier to edit as blocks.
  const suitsLine = Array.isArray(value) || (isItem && members.length > 1);
  return suitsLine && !members.some(isMap) && indent.length + flow(value).length <= WIDTH ? flow(value) : null;
}

/**
 * @param {unknown} value A list or a map.
 * @param {string} indent
 * @returns {string[]}
 */
function block(value, indent) {
  const deeper = `${indent}  `;
  if (Array.isArray(value)) {
    return value.flatMap((item) => {
      const line = inline(item, deeper, true);
      const [first, ...rest] = line === null ? block(item, deeper) : [line];
      return [`${indent}- ${first.trimStart()}`, ...rest];
    });
  }
  return Object.entries(isMap(value) ? value : {}).flatMap(([key, member]) => {
    const [start, line] = [`${indent}${scalar(unmarked(key))}:`, inline(member, deeper, false)];
    if (line !== null && line === member && start.length + line.length > WIDTH && line.includes(', ')) {
      return [`${start} >-`, ...folded(line).map((part) => deeper + part)];
    }
    return line === null ? [start, ...block(member, deeper)] : [`${start} ${line}`];
  });
}

/**
 * Breaks a long schema or expression after its commas. YAML reads each break as the space that it replaces.
 * @param {string} text
 */
function folded(text) {
  /** @type {string[]} */
  const lines = [];
  for (const part of text.split(/(?<=,) (?! )/)) {
    const joined = `${lines.at(-1)} ${part}`;
    if (lines.length > 0 && joined.length <= WIDTH) lines[lines.length - 1] = joined;
    else lines.push(part);
  }
  return lines;
}
