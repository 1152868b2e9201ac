// Numbers, places and messages as people read them.

import { html, total } from "./dom.js";

/** @param {number} count */
export function thousands(count) {
  return count.toLocaleString("en-US");
}

/**
 * A count with its noun, as in `1 block` or `2 blocks`.
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/**
 * A cost relative to the ideal, as in `8.0×` or `ideal`.
 * @param {number} taken
 * @param {number} ideal
 */
export function ratio(taken, ideal) {
  return taken === ideal ? "ideal" : `${(taken / ideal).toFixed(1)}×`;
}

/**
 * A message, with its backquoted parts set as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`\n]*)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

/** @param {string} path */
export function fileName(path) {
  return path.split(/[/\\]/).at(-1) ?? path;
}

/**
 * The name of a location, as in `kernel.cu:57` or `PTX line 412`.
 * @param {Place} place
 */
export function placeName(place) {
  return place.file === undefined ? `PTX line ${place.ptx_line}` : `${fileName(place.file)}:${place.line}`;
}

/**
 * The name of the instructions that a row of the report stands for: their outermost source line and the line that it
 * calls. Without line information, a row is all instructions of one kind.
 * @param {Lines & { op?: string }} lines
 */
export function groupName({ locations, ptx_lines, op }) {
  if (locations[0]?.file === undefined && ptx_lines.length > 1)
    return counted(ptx_lines.length, op ? `${op} instruction` : "instruction");
  return locations.slice(-2).reverse().map(placeName).join(" → ");
}

/**
 * The frames of a PTX line, innermost first.
 * @param {Launch} launch
 * @param {number} ptxLine
 */
export function framesOf(launch, ptxLine) {
  return launch.chains[launch.places[ptxLine]] ?? [];
}

/**
 * The name and the text of the outermost source line that a PTX line comes from. The PTX stands in for missing source.
 * @param {Launch} launch
 * @param {number} ptxLine
 */
export function outermostLine(launch, ptxLine) {
  return lineOfFrame(launch, ptxLine, framesOf(launch, ptxLine).at(-1));
}

/**
 * The name and the text of the source line that a place names, which may be in an inlined function.
 * @param {Launch} launch
 * @param {Place} place
 */
export function lineOfPlace(launch, place) {
  const frames = framesOf(launch, place.ptx_line);
  const own = frames.find(([file, line]) => line === place.line && launch.sources[file]?.path === place.file);
  return lineOfFrame(launch, place.ptx_line, own ?? frames.at(-1));
}

/**
 * @param {Launch} launch
 * @param {number} ptxLine
 * @param {Frame} frame
 */
function lineOfFrame(launch, ptxLine, [file, line] = [-1, 0]) {
  const source = launch.sources[file];
  const name = source ? `${fileName(source.path)}:${line}` : `PTX line ${ptxLine}`;
  return { name, file, line, text: (source?.lines[line] ?? launch.ptx.lines[ptxLine] ?? "").trim() };
}

/**
 * The main stall reasons with their shares, as in `barrier 61%, cp.async 20%`.
 * @param {Record<string, number>} reasons
 */
export function mainReasons(reasons) {
  const all = total(Object.values(reasons));
  const worst = Object.entries(reasons).sort((a, b) => b[1] - a[1]);
  const notable = worst.filter(([, cycles], index) => index === 0 || cycles >= all / 10);
  return notable.map(([name, cycles]) => `${name} ${percent(cycles / all)}`).join(", ");
}
