// Helpers that create DOM elements. All data passes through here as text or as an attribute, so none can become markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * Replaces what an element holds.
 * @template {Element} E
 * @param {E} element
 * @param {...Content} content
 */
export function fill(element, ...content) {
  element.replaceChildren();
  /** @param {Content} item */
  const add = (item) => (Array.isArray(item) ? item.forEach(add) : item && element.append(item));
  add(content);
  return element;
}

/**
 * Sets attributes. A function becomes an event listener, and `false` or `null` leaves the attribute out.
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Content} content
 */
export function html(tag, attributes = {}, ...content) {
  return fill(setAttributes(document.createElement(tag), attributes), content);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Content} content
 */
export function svg(tag, attributes = {}, ...content) {
  return fill(setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), content);
}

/**
 * Gives a class to these elements, and takes it from all others below `root`.
 * @param {Element} root
 * @param {string} name
 * @param {Iterable<Element | undefined>} elements
 */
export function markOnly(root, name, elements) {
  for (const element of root.querySelectorAll(`.${name}`)) element.classList.remove(name);
  for (const element of elements) element?.classList.add(name);
}

/**
 * The integers from 0 to `length - 1`.
 * @param {number} length
 */
export function range(length) {
  return Array.from({ length }, (_, index) => index);
}

/**
 * The distinct numbers, in rising order.
 * @param {number[]} numbers
 */
export function sortedUnique(numbers) {
  return [...new Set(numbers)].sort((a, b) => a - b);
}

/** @param {number[]} numbers */
export function total(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}
