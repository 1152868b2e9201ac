// A finding as a card, with links to its pictures.

import { linkTo, quotePlace, route } from "./controls.js";
import { html } from "./dom.js";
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
    ["mismatch", "See the elements", launch.maps.findIndex((map) => map.finding === index)],
  ];
  const elsewhere = samples.filter(([view, , item]) => item >= 0 && view !== route().view);
  return elsewhere.map(([view, name, item]) => html("a", { class: "button", href: linkTo(view, item) }, `${name} →`));
}

/**
 * @param {Launch} launch
 * @param {number} index
 * @param {boolean} isBrief Whether a picture or a listing beside the card already shows the lines and the notes.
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
  // Of the frames of one instruction, the one with the label is quoted, or else the outermost.
  const labelled = new Set(finding.locations.filter((place) => place.label).map((place) => place.ptx_line));
  const places = finding.locations.filter((place) => (labelled.has(place.ptx_line) ? place.label : !place.inlined));
  const quotes = places.map((place) => quotePlace(launch, place));
  // Notes that are tables are lined up with spaces.
  const notes = finding.notes.map((note) => html("li", { class: / {2}/.test(note) && "lined-up" }, prose(note)));
  const facts = !isBrief && [html("div", { class: "quotes" }, quotes), html("ul", { class: "notes" }, notes)];
  const words = finding.help && html("p", { class: "help" }, html("b", {}, "Help "), prose(finding.help));
  const isLong = isBrief && finding.help?.includes("\n");
  const help = isLong ? html("details", {}, html("summary", {}, "How to remove it"), words) : words;
  return html("article", { class: `finding ${finding.severity}`, "data-finding": index }, head, facts, help);
}
