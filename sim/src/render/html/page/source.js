// The Source view: the source beside its PTX.

import { menu, readout, toggle } from "./controls.js";
import { BY_CONFLICTS, BY_STALLS, costliest, ptxCosts, SHADES } from "./costs.js";
import { fill, html, total } from "./dom.js";
import { badge, findingCard } from "./finding.js";
import { listing } from "./listing.js";
import { remember, setting } from "./state.js";
import { counted, fileName, framesOf, mainReasons, ratio, thousands } from "./words.js";

/**
 * @param {Launch} launch
 * @param {number} wanted A PTX line, or 0 for the one that matters most.
 */
export function sourceView(launch, wanted) {
  const { report } = launch;
  const instructions = Object.keys(launch.places).map(Number);
  const costs = ptxCosts(launch);
  let shade = report.timing && report.shared.every((line) => line.wavefronts === line.ideal) ? BY_STALLS : BY_CONFLICTS;
  let file = -1;
  /** @type {ReturnType<typeof listing> | undefined} */
  let source;
  const status = readout();
  const sourcePane = html("div", { class: "pane" });
  const fileMenu = html("div");

  /** @param {number} line */
  const chooseSource = (line) => {
    const lines = instructions.filter((ptxLine) =>
      framesOf(launch, ptxLine).some(([frameFile, frameLine]) => frameFile === file && frameLine === line),
    );
    remember({ file, line });
    source?.show([line], line);
    ptx.show(lines, costliest(lines, costs[shade]));
    fill(
      status,
      html("b", {}, `${fileName(launch.sources[file].path)}:${line}`),
      lineFacts(launch, file, line, lines.length),
    );
  };

  /** @param {number} line */
  const choosePtx = (line) => {
    remember({ item: line, file: null, line: null });
    const frames = framesOf(launch, line);
    const shownFrame = frames.findLast(([frameFile]) => frameFile === file) ?? frames.at(-1);
    if (shownFrame) showFile(shownFrame[0]);
    source?.show(
      frames.filter(([frameFile]) => frameFile === file).map(([, frameLine]) => frameLine),
      shownFrame?.[1] ?? 0,
    );
    ptx.show([line], line);
    const calls = frames
      .map(([frameFile, frameLine]) => `${fileName(launch.sources[frameFile].path)}:${frameLine}`)
      .reverse();
    const figures = costs.map((each, i) => !!each.get(line) && `${thousands(each.get(line) ?? 0)} ${SHADES[i]}`);
    fill(
      status,
      html("b", {}, `PTX line ${line}`),
      [calls.join(" → "), ...figures].map((fact) => fact && html("span", {}, fact)),
    );
  };

  /** @param {number} index */
  const showFile = (index) => {
    if (index === file) return;
    file = index;
    const excerpt = launch.sources[file];
    const live = new Set(launch.chains.flat().flatMap(([frameFile, line]) => (frameFile === file ? [line] : [])));
    const after = (/** @type {number} */ line) =>
      findingsAt(launch, (place) => place.file === excerpt.path && place.line === line);
    source = listing({ excerpt, isPtx: false, live, after, choose: chooseSource });
    source.shade(sourceCosts(launch, file, shade));
    const missingNote = Object.keys(excerpt.lines).length === 0 && " (its text is not in this page)";
    fill(sourcePane, html("h2", {}, excerpt.path, missingNote), source.element);
    const select = fileMenu.querySelector("select");
    if (select) select.value = String(file);
  };

  // A finding's card is shown only once, and beside its source line if it has one.
  const after = (/** @type {number} */ line) =>
    findingsAt(launch, (place) => place.ptx_line === line && !place.inlined, framesOf(launch, line).length > 0);
  const ptx = listing({ excerpt: launch.ptx, isPtx: true, live: new Set(instructions), after, choose: choosePtx });

  if (launch.sources.length > 1) {
    const files = launch.sources.map((excerpt) => ({ name: fileName(excerpt.path) }));
    fill(fileMenu, menu("File", files, 0, showFile));
  }
  const shades = toggle("Shade by", report.timing ? SHADES : SHADES.slice(0, 1), shade, (index) => {
    shade = index;
    ptx.shade(costs[shade]);
    source?.shade(sourceCosts(launch, file, shade));
  });
  const advice =
    launch.sources.length === 0 &&
    html("p", { class: "hint" }, "To see your own source here, compile with line information (nvcc -lineinfo).");
  const ptxPane = html("div", { class: "pane" }, html("h2", {}, launch.ptx.path), ptx.element);

  // Lines can be scrolled to only once they are in the document.
  const first = wanted || (report.findings[0]?.locations[0]?.ptx_line ?? costliest(instructions, costs[shade]));
  const sourceLine = launch.sources.length > 0 ? setting("line") : 0;
  const usualFile = framesOf(launch, first).at(-1)?.[0] ?? 0;
  if (launch.sources.length > 0) showFile(setting("file", usualFile, launch.sources.length - 1));
  queueMicrotask(() => (sourceLine ? chooseSource(sourceLine) : instructions.length > 0 && choosePtx(first)));
  return html(
    "div",
    { class: "source" },
    html("div", { class: "toolbar" }, shades, fileMenu, advice, status),
    html("div", { class: "panes" }, launch.sources.length > 0 && sourcePane, ptxPane),
  );
}

/**
 * The findings with a location for which `isHere` holds: a card if that is the main location, and otherwise a mark.
 * @param {Launch} launch
 * @param {(place: Place) => boolean} isHere
 */
function findingsAt(launch, isHere, isMarkEnough = false) {
  return launch.report.findings.map((finding, index) => {
    const place = finding.locations.find(isHere);
    if (!place) return null;
    const mainLocation = finding.locations.find((location) => !location.inlined);
    if (mainLocation && isHere(mainLocation) && !isMarkEnough) return findingCard(launch, index, true);
    return html("p", { class: "mark" }, badge(finding), place.label ?? "inlined into the finding's line");
  });
}

/**
 * The lines of a file that some instructions come from, or were inlined through.
 * @param {Launch} launch
 * @param {number} file
 * @param {Lines} lines
 */
function linesIn(launch, file, { locations }) {
  return new Set(locations.flatMap((place) => (place.file === launch.sources[file].path ? [place.line ?? 0] : [])));
}

/**
 * @param {Launch} launch
 * @param {number} file
 * @param {number} shade
 */
function sourceCosts(launch, file, shade) {
  /** @type {Map<number, number>} */
  const costs = new Map();
  for (const entry of shade === BY_STALLS ? (launch.report.timing?.stalls ?? []) : launch.report.shared_lines) {
    const cost = "cycles" in entry ? entry.cycles : entry.wavefronts - entry.ideal;
    for (const line of linesIn(launch, file, entry)) costs.set(line, (costs.get(line) ?? 0) + cost);
  }
  return costs;
}

/**
 * @param {Launch} launch
 * @param {number} file
 * @param {number} line
 * @param {number} instructions
 */
function lineFacts(launch, file, line, instructions) {
  const isHere = (/** @type {Lines} */ entry) => linesIn(launch, file, entry).has(line);
  const shared = launch.report.shared_lines.filter(isHere);
  const stalls = launch.report.timing?.stalls.filter(isHere) ?? [];
  const wavefronts = total(shared.map((entry) => entry.wavefronts));
  const ideal = total(shared.map((entry) => entry.ideal));
  /** @type {Record<string, number>} */
  const reasons = {};
  for (const [name, cycles] of stalls.flatMap((entry) => Object.entries(entry.reasons)))
    reasons[name] = (reasons[name] ?? 0) + cycles;
  return [
    counted(instructions, "PTX instruction"),
    wavefronts > 0 && `${counted(wavefronts, "wavefront")} (${ratio(wavefronts, ideal)})`,
    stalls.length > 0 && `${counted(total(Object.values(reasons)), "stall cycle")}: ${mainReasons(reasons)}`,
  ].map((fact) => fact && html("span", {}, fact));
}
