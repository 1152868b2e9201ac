// What the views have in common: links, menus, switches and panels.

import { html } from "./dom.js";
import { lineOfPlace, outermostLine, prose } from "./words.js";

/** The current launch, view and item. They are kept in the URL, so that links and the back button work. */
export function route() {
  const query = new URLSearchParams(location.hash.slice(1));
  /** @param {string} name */
  const number = (name) => Math.max(0, Number.parseInt(query.get(name) ?? "", 10) || 0);
  return { launch: number("launch"), view: query.get("view") ?? "overview", item: number("item") };
}

/**
 * @param {string} view
 * @param {number} item A sample's position, or in the source view a PTX line.
 */
export function linkTo(view, item = 0, launch = route().launch) {
  return `#${launch ? `launch=${launch}&` : ""}view=${view}${item ? `&item=${item}` : ""}`;
}

/**
 * A link to the source view.
 * @param {Launch} launch
 * @param {number} ptxLine
 */
export function lineLink(launch, ptxLine, name = outermostLine(launch, ptxLine).name) {
  return html("a", { class: "place", href: linkTo("source", ptxLine) }, name);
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
  const { name, text } = lineOfPlace(launch, place);
  const label = place.label && html("em", {}, prose(place.label));
  return html("div", { class: "quote" }, lineLink(launch, place.ptx_line, name), html("code", {}, text), label);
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
  return menu(label, options, chosen, (index) => location.assign(linkTo(route().view, index)));
}

/**
 * Radio buttons that look like one switch.
 * @param {string} label
 * @param {string[]} options
 * @param {number} chosen
 * @param {(index: number) => void} choose
 */
export function toggle(label, options, chosen, choose) {
  const buttons = options.map((name, index) => {
    const input = html("input", {
      type: "radio",
      name: label,
      checked: index === chosen,
      onchange: () => choose(index),
    });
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
