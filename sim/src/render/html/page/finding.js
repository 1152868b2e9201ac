// A finding as a card, with links to its pictures.

import { quotePlace } from "./controls.js";
import { html } from "./dom.js";
import { linkTo, route } from "./state.js";
import { counted, prose } from "./words.js";

/** @param {Finding} finding */
export function badge({ severity, kind }) {
  const sign = html(
    "span",
    { role: "img", "aria-label": severity },
    { error: "✕", warning: "▲", waived: "○" }[severity],
  );
  return html("span", { class: `badge ${severity}` }, sign, kind);
}

/**
 * @param {Launch} launch
 * @param {number} index
 */
function pictureLinks(launch, index) {
  /** @type {[string, string, number][]} */
  const samples = [
    ["banks", "See the banks", launch.requests.findIndex((request) => request.finding === index)],
    ["fragments", "See the fragments", launch.products.findIndex((product) => product.finding === index)],
    ["pipeline", "See the two accesses", launch.charts.findIndex((chart) => chart.hazard?.finding === index)],
    ["pipeline", "See where it stopped", launch.charts.findIndex((chart) => chart.stop === index)],
    ["mismatch", "See the elements", launch.maps.findIndex((map) => map.finding === index)],
  ];
  const elsewhere = samples.filter(([view, , item]) => item >= 0 && view !== route().view);
  return elsewhere.map(([view, name, item]) => html("a", { class: "button", href: linkTo(view, item) }, `${name} →`));
}

/**
 * Of the frames of each instruction: those with a label, and all that are in the file of the outermost. The line to edit
 * is often in a function that the kernel calls, but seldom in a header.
 * @param {Finding} finding
 */
function quotedPlaces({ locations }) {
  return locations.filter(
    (place, index) => place.label || place.file === locations.slice(index).find((outer) => !outer.inlined)?.file,
  );
}

/**
 * @param {Launch} launch
 * @param {number} index
 * @param {boolean} isBrief Whether a picture or a listing beside the card shows what the notes say.
 */
export function findingCard(launch, index, isBrief = false) {
  const finding = launch.report.findings[index];
  if (!finding) return null;
  const times =
    finding.count > 1 && !["bank-conflict", "mismatch"].includes(finding.kind) && counted(finding.count, "time");
  const head = html(
    "header",
    {},
    badge(finding),
    html("h3", {}, prose(finding.message)),
    times && html("span", { class: "hint" }, times),
    pictureLinks(launch, index),
  );
  const quotes = quotedPlaces(finding).map((place) => quotePlace(launch, place));
  // Notes that are tables are lined up with spaces.
  const notes = finding.notes.map((note) => html("li", { class: / {2}/.test(note) && "lined-up" }, prose(note)));
  const facts = [html("div", { class: "quotes" }, quotes), !isBrief && html("ul", { class: "notes" }, notes)];
  const words = finding.help && html("p", { class: "help" }, html("b", {}, "Help "), prose(finding.help));
  const isLong = isBrief && finding.help?.includes("\n");
  const help = isLong ? html("details", {}, html("summary", {}, "How to remove it"), words) : words;
  return html("article", { class: `finding ${finding.severity}`, "data-finding": index }, head, facts, help);
}
