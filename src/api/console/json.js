// JSON whose numbers keep their digits. JavaScript would round a 64-bit id, and drop the last zero of 10.50.

/** A number that JavaScript would not print as it was written. */
export class Digits {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/**
 * @param {string} text
 * @returns {any}
 */
export function parseExactly(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const revive = (_, value, { source = '' } = {}) =>
    typeof value === 'number' && source && source !== String(value) ? new Digits(source) : value;
  return JSON.parse(text, revive);
}

/**
 * JavaScript lists keys such as "2024" before all others, and the order of `derive` matters. This marks those keys so
 * that they keep their place, and `unmarked` gives them back.
 * @param {string} text JSON without spaces.
 */
export function parseInOrder(text) {
  return parseExactly(text.replace(/([{,]"\d+)":/g, '$1\\u0000":'));
}

/** @param {string} key */
export function unmarked(key) {
  return key.replace(/(?<=^\d+)\0$/, '');
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export function isMap(value) {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof Digits);
}

/** @param {unknown} value */
export function isNumber(value) {
  return typeof value === 'number' || value instanceof Digits;
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function toJson(value) {
  if (value instanceof Digits) return value.text;
  if (Array.isArray(value)) return `[${value.map(toJson).join(', ')}]`;
  if (!isMap(value)) return JSON.stringify(value);
  const members = Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}: ${toJson(member)}`);
  return `{${members.join(', ')}}`;
}
