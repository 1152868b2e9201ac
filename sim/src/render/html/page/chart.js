// Draws a stretch of time: the warps, their copies in flight, the pipes, and a hazard between its two accesses.

import { range, svg, total } from "./dom.js";
import { thousands } from "./words.js";

/**
 * A strip is one row of the chart, whose spans do not overlap.
 * @typedef {{ track: number, isCopies: boolean, spans: Span[], y: number, height: number }} Strip
 * @typedef {{ from: number, to: number, left: number, width: number }} Viewport
 */

/**
 * The kinds of spans. Each has a CSS class, a pattern for the names of its spans, its legend in a chart of cycles, and
 * its legend in a chart of program order.
 * @type {[string, RegExp, string, string][]}
 */
export const SPAN_KINDS = [
  ["work", /^(running|mma|wgmma)$/, "issuing", "mma"],
  ["brief", /^$/, "stalls under 12 cycles, by their share", ""],
  ["meet", /barrier|fence/, "at a barrier", "barrier"],
  ["wait", /^(wgmma\.)?(wait_group|commit)/, "", "commit or wait"],
  ["copy", /^(cp\.async|tensor copy|bulk copy)/, "waiting for a copy", "asynchronous copy"],
  ["math", /result|pipe/, "waiting for arithmetic", ""],
  ["idle", /branch|fetch|scheduler/, "other stall", ""],
  ["data", /./, "waiting for memory", "load or store"],
];
const AXIS_HEIGHT = 22;
const LOAD_HEIGHT = 22;
const MAX_COPY_STRIPS = 8;
const LETTER_WIDTH = 6.7;

/** @type {Map<string, string>} */
const knownKinds = new Map();

/** @param {string} name */
function spanKind(name) {
  if (!knownKinds.has(name)) knownKinds.set(name, SPAN_KINDS.find(([, names]) => names.test(name))?.[0] ?? "data");
  return knownKinds.get(name) ?? "";
}

/** @param {Track} track */
function trackName({ name, role }) {
  return role ? `${name}, ${role}` : name;
}

/** The SVG patterns that tell the kinds of spans apart without colour. */
export function textures() {
  /** @type {[string, string][]} */
  const strokes = [
    ["meet", "M-1 7L7 -1"],
    ["wait", "M-1 -1L7 7"],
    ["copy", "M3 2.5v1"],
    ["data", "M3 0v6"],
    ["math", "M0 3h6"],
  ];
  const patterns = strokes.map(([kind, d]) =>
    svg(
      "pattern",
      { id: `texture-${kind}`, class: kind, width: 6, height: 6, patternUnits: "userSpaceOnUse" },
      svg("rect", { width: 6, height: 6 }),
      svg("path", { d }),
    ),
  );
  return svg("svg", { class: "textures", "aria-hidden": "true" }, patterns);
}

/**
 * The pipes that are busy for at least 5% of the time, and so get a row.
 * @param {Chart} chart
 */
function busyPipes(chart) {
  return chart.loads.filter(([, percents]) => total(percents) >= 5 * percents.length);
}

/**
 * @param {Chart} chart
 * @returns {Strip[]}
 */
export function stripsOf(chart) {
  const [height, copyHeight, gap] = chart.is_timed ? [16, 4, 5] : [22, 13, 10];
  let y = AXIS_HEIGHT + 6 + busyPipes(chart).length * (LOAD_HEIGHT + 3);
  return chart.tracks.flatMap(({ spans, copies }, track) => {
    /** @type {Span[][]} */
    const packed = [];
    for (const copy of copies) {
      const free = packed.find((row) => row[row.length - 1][1] <= copy[0]) ?? packed[MAX_COPY_STRIPS - 1];
      if (free) free.push(copy);
      else packed.push([copy]);
    }
    y += gap;
    return [spans, ...packed].map((row, index) => {
      const strip = { track, isCopies: index > 0, spans: row, y, height: index ? copyHeight : height };
      y += strip.height + 1;
      return strip;
    });
  });
}

/** @type {(view: Viewport, time: number) => number} */
export const xOf = (view, time) => view.left + ((time - view.from) / (view.to - view.from)) * (view.width - view.left);

/**
 * The rectangle of the visible part of a span.
 * @param {Viewport} view
 * @param {Strip} strip
 * @param {Span} span
 */
export function spanBox(view, { y, height }, [from, to]) {
  const x = xOf(view, Math.max(from, view.from));
  const end = xOf(view, Math.min(to, view.to));
  return { x, y, width: Math.max(end - x, 0), height };
}

/**
 * @param {Strip} strip
 * @param {Viewport} view
 */
function drawStrip(strip, view) {
  // One path for each kind keeps tens of thousands of spans quick.
  /** @type {Map<string, string>} */
  const paths = new Map();
  const labels = [];
  let briefStalls = "";
  for (const span of strip.spans.filter(([from, to]) => to > view.from && from < view.to)) {
    const { x, y, width, height } = spanBox(view, strip, span);
    const kind = strip.isCopies ? "flight" : spanKind(span[2]);
    const drawn = (width > 6 ? width - 1 : width).toFixed(2);
    paths.set(kind, `${paths.get(kind) ?? ""}M${x.toFixed(2)} ${y}h${drawn}v${height}h-${drawn}z`);
    // Short stalls are too many to have spans of their own. They fill their share of the span's height.
    const stalled = (height * span[4]) / (span[1] - span[0]);
    if (stalled > 0) briefStalls += `M${x.toFixed(2)} ${y}h${drawn}v${stalled.toFixed(2)}h-${drawn}z`;
    if (height > 10 && width > span[2].length * LETTER_WIDTH + 6)
      labels.push(svg("text", { x: x + 4, y: y + height / 2 + 3.5 }, span[2]));
  }
  if (briefStalls) paths.set("brief", briefStalls);
  const shapes = [...paths].map(([kind, d]) => svg("path", { class: `span ${kind}`, d }));
  return svg("g", { class: strip.isCopies ? "copies" : "warp", "data-track": strip.track }, shapes, labels);
}

/**
 * @param {Chart} chart
 * @param {Viewport} view
 * @param {number} height
 */
function drawAxis(chart, view, height) {
  const minimumStep = Math.max(((view.to - view.from) * 90) / (view.width - view.left), 1);
  const step =
    [1, 2, 5, 10]
      .map((digit) => digit * 10 ** Math.floor(Math.log10(minimumStep)))
      .find((candidate) => candidate >= minimumStep) ?? 1;
  const first = Math.ceil(view.from / step);
  const ticks = range(Math.floor(view.to / step) - first + 1).map((i) => (first + i) * step);
  return svg(
    "g",
    { class: "axis" },
    svg("text", { x: view.left - 8, y: 14, "text-anchor": "end" }, chart.is_timed ? "cycle" : "step"),
    ticks.map((time) => [
      svg("path", { d: `M${xOf(view, time)} 4V${height}` }),
      xOf(view, time) < view.width - 50 && svg("text", { x: xOf(view, time) + 4, y: 14 }, thousands(time)),
    ]),
  );
}

/**
 * @param {Chart} chart
 * @param {Viewport} view
 */
function drawUtilization(chart, view) {
  return busyPipes(chart).map(([name, percents], index) => {
    const base = AXIS_HEIGHT + (index + 1) * (LOAD_HEIGHT + 3);
    const first = Math.floor(view.from / chart.bin);
    const end = Math.ceil(view.to / chart.bin);
    const steps = percents
      .slice(first, end)
      .map(
        (share, i) =>
          `V${base - (share * LOAD_HEIGHT) / 100}H${xOf(view, Math.min((first + i + 1) * chart.bin, view.to))}`,
      );
    const label = svg("text", { class: "name", x: view.left - 8, y: base - 6, "text-anchor": "end" }, name);
    return [svg("path", { class: "load", d: `M${view.left} ${base}${steps.join("")}V${base}z` }), label];
  });
}

/**
 * @param {NonNullable<Chart["hazard"]>} hazard
 * @param {Strip[]} strips
 * @param {Viewport} view
 */
function drawHazard({ accesses, place }, strips, view) {
  const ends = accesses.map((access) => {
    const trackStrips = strips.filter((strip) => strip.track === access.track);
    const x = xOf(view, access.step);
    const end = xOf(view, access.step + 1);
    return {
      access,
      trackStrips,
      x,
      width: end - x,
      middle: (x + end) / 2,
      y: trackStrips[0].y,
      height: trackStrips[0].height,
    };
  });
  const [a, b] = ends;
  // The line leaves each access on the side that faces the other. Within one warp it arches over the strip.
  const aY = a.y + (a.y < b.y ? a.height : 0);
  const bY = b.y + (b.y < a.y ? b.height : 0);
  const bend = a.y === b.y ? a.y - 22 : (aY + bY) / 2;
  const x = (a.middle + b.middle) / 2;
  const y = a.y === b.y ? a.y - 16 : bend;
  const words = `✕ unordered on ${place}`;
  const half = (words.length * LETTER_WIDTH) / 2 + 8;
  const shift = Math.abs(a.middle - b.middle) < 2 * half ? half + Math.abs(a.middle - b.middle) / 2 + 8 : 0;
  const centre = Math.max(view.left + half, Math.min(x + shift, view.width - half));
  const frames = ends.map(({ access, trackStrips, x, y, width, height }, index) => {
    // A copy is exposed to the hazard for as long as its group is in flight.
    const isCopy = trackStrips[0].spans.some(([from, , name]) => from === access.step && name === "cp.async");
    const flights = trackStrips
      .slice(1)
      .flatMap((strip) => strip.spans.filter(([from]) => from <= access.step).map((span) => ({ strip, span })));
    const flight = isCopy && flights.sort((p, q) => p.span[0] - q.span[0]).at(-1);
    return [
      flight && svg("rect", { class: "open", ...spanBox(view, flight.strip, flight.span) }),
      svg("rect", { class: "end", "data-track": access.track, "data-step": access.step, x, y, width, height }),
      svg("circle", { cx: x + width - 2, cy: y + 1, r: 7 }),
      svg("text", { x: x + width - 2, y: y + 4.5 }, String(index + 1)),
    ];
  });
  return svg(
    "g",
    { class: "hazard", style: `clip-path: view-box inset(0 -8px 0 ${view.left - 2}px)` },
    svg("path", { d: `M${a.middle} ${aY}C${a.middle} ${bend} ${b.middle} ${bend} ${b.middle} ${bY}` }),
    frames,
    svg("rect", { class: "tag", x: centre - half, y: y - 9, width: 2 * half, height: 18, rx: 9 }),
    svg("text", { x: centre, y: y + 3.5 }, words),
  );
}

/**
 * The width in pixels of the column of row names.
 * @param {Chart} chart
 */
export function namesWidth(chart) {
  const names = [...chart.tracks.map(trackName), ...busyPipes(chart).map(([name]) => name), "in flight"];
  return 16 + LETTER_WIDTH * Math.max(...names.map((name) => name.length));
}

/**
 * @param {Chart} chart
 * @param {Strip[]} strips
 * @param {Viewport} view
 * @param {number} height
 */
export function drawChart(chart, strips, view, height) {
  const names = strips.map((strip, index) => {
    const name = strip.isCopies
      ? !chart.is_timed && !strips[index - 1].isCopies && "in flight"
      : trackName(chart.tracks[strip.track]);
    const y = strip.y + strip.height / 2 + 3.5;
    return (
      name &&
      svg("text", { class: strip.isCopies ? "name minor" : "name", x: view.left - 8, y, "text-anchor": "end" }, name)
    );
  });
  const rows = strips.map((strip) => drawStrip(strip, view));
  return [
    drawAxis(chart, view, height),
    drawUtilization(chart, view),
    names,
    rows,
    chart.hazard && drawHazard(chart.hazard, strips, view),
  ];
}
