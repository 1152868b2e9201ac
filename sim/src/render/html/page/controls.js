// What the views have in common: links, menus, switches and panels.

import { html } from "./dom.js";
import { follow, linkTo, linkToSample, remember, setting } from "./state.js";
import { lineOfPlace, outermostLine, prose } from "./words.js";

/**
 * A link to the source view.
 * @param {Launch} launch
 * @param {number} ptxLine
 * @param {Record<string, number>} settings
 */
export function lineLink(launch, ptxLine, name = outermostLine(launch, ptxLine).name, settings = {}) {
  return html("a", { class: "place", href: linkTo("source", ptxLine, settings) }, name);
}

/**
 * A quotation of a source line: a link to the line, and its text.
 * @param {Launch} launch
 * @param {number} ptxLine
 * @param {string} [label]
 */
export function quote(launch, ptxLine, label) {
  const text = html("code", {}, outermostLine(launch, ptxLine).text);
  return html("div", { class: "quote" }, lineLink(launch, ptxLine), text, label && html("em", {}, label));
}

/**
 * A quotation of the very line that a place names, which may be in an inlined function.
 * @param {Launch} launch
 * @param {Place} place
 */
export function quotePlace(launch, place) {
  const { name, text, file, line } = lineOfPlace(launch, place);
  const link = lineLink(launch, place.ptx_line, name, place.inlined && file >= 0 ? { file, line } : {});
  const label = place.label ?? (place.inlined && "inlined into the line below");
  return html("div", { class: "quote" }, link, html("code", {}, text), label && html("em", {}, prose(label)));
}

/**
 * @param {string} label
 * @param {{ name: string, group?: string }[]} options The options of one group must be consecutive.
 * @param {number} chosen
 * @param {(index: number) => void} choose
 */
export function menu(label, options, chosen, choose) {
  const select = html("select", { id: label.toLowerCase(), onchange: () => choose(Number(select.value)) });
  /** @type {HTMLElement} */
  let parent = select;
  options.forEach(({ name, group }, index) => {
    if (group !== options[index - 1]?.group) parent = select.appendChild(html("optgroup", { label: group }));
    parent.append(html("option", { value: index, selected: index === chosen }, name));
  });
  return html("div", { class: "control" }, html("label", { for: select.id }, label), select);
}

/**
 * A menu of a view's samples.
 * @param {string} label
 * @param {{ name: string, group?: string }[]} options
 * @param {number} chosen
 */
export function sampleMenu(label, options, chosen) {
  return menu(label, options, chosen, (index) => follow(linkToSample(index)));
}

/**
 * Radio buttons that look like one switch. The choice is a setting with the label's name, and is applied at once.
 * @param {string} label
 * @param {string[]} options
 * @param {number} usual The choice until the reader makes one.
 * @param {(index: number) => void} choose
 */
export function toggle(label, options, usual, choose) {
  const key = label.toLowerCase().replaceAll(" ", "-");
  const chosen = setting(key, usual, options.length - 1);
  choose(chosen);
  const buttons = options.map((name, index) => {
    const onchange = () => {
      remember({ [key]: index });
      choose(index);
    };
    const input = html("input", { type: "radio", name: label, checked: index === chosen, onchange });
    return html("label", {}, input, name);
  });
  const group = html("div", { class: "toggle", role: "radiogroup", "aria-label": label }, buttons);
  return html("div", { class: "control" }, html("span", {}, label), group);
}

/**
 * @param {string} title
 * @param {Content} hint
 * @param {...Content} content
 */
export function panel(title, hint, ...content) {
  const head = [html("h2", {}, title), hint && html("p", { class: "hint" }, hint)];
  return html("section", { class: "panel", "aria-label": title }, head, content);
}

/** The status line that describes what the user points at. */
export function readout() {
  return html("div", { class: "readout", role: "status" });
}

/**
 * The message that replaces a view which has nothing to show.
 * @param {string} why
 */
export function emptyView(why) {
  return html("p", { class: "panel nothing" }, why);
}

/**
 * A horizontal bar for a share from 0 to 1.
 * @param {number} share
 */
export function bar(share) {
  return html("span", { class: "bar", style: `--share: ${share}`, "aria-hidden": "true" });
}
