// The Pipeline view: a chart of warps over time, which can be zoomed, dragged and navigated with the keys.

import { drawChart, namesWidth, SPAN_KINDS, spanBox, stripsOf, textures } from "./chart.js";
import { emptyView, lineLink, panel, quote, readout, sampleMenu } from "./controls.js";
import { fill, html, svg, total } from "./dom.js";
import { findingCard } from "./finding.js";
import { remember, setting } from "./state.js";
import { outermostLine, thousands } from "./words.js";

/** The initial width of a step in pixels, which is enough for its name. */
const STEP_WIDTH = 86;

/**
 * @param {Launch} launch
 * @param {number} item
 */
export function pipelineView(launch, item) {
  const chart = launch.charts[item] ?? launch.charts[0];
  if (!chart) return emptyView("There is no chart: the run was not timed, and the hazards check did not run.");
  const options = launch.charts.map(({ title, hazard, stop }) => ({
    name: hazard || stop !== null ? `✕ ${title}` : title,
  }));
  const status = readout();
  const hazard = chart.hazard;
  const { picture, zoom } = interactiveChart(chart, (strip, [from, to, name, line, briefStalls]) => {
    const when = chart.is_timed
      ? `cycles ${thousands(from)} to ${thousands(to)}`
      : `step ${from}${to > from + 1 ? ` to ${to - 1}` : ""}`;
    const what = strip.isCopies
      ? `${name} in flight`
      : chart.is_timed && name !== "running"
        ? `waits for ${name}`
        : name;
    const brief = briefStalls > 0 && html("span", {}, `${thousands(briefStalls)} of them in short stalls`);
    const place =
      line !== null &&
      html("span", {}, lineLink(launch, line), " ", html("code", {}, outermostLine(launch, line).text));
    fill(
      status,
      html("b", {}, chart.tracks[strip.track].name),
      html("span", {}, what),
      html("span", {}, when),
      place,
      brief,
    );
  });
  fill(
    status,
    html(
      "span",
      { class: "hint" },
      "Point at a span, or use the arrow keys. Drag to move; + and −, or Ctrl and the wheel, zoom.",
    ),
  );

  /** @type {(name: string, sign: string, factor: number) => HTMLElement} */
  const button = (name, sign, factor) =>
    html("button", { type: "button", "aria-label": name, onclick: () => zoom(factor) }, sign);
  const buttons = html(
    "div",
    { class: "control" },
    button("Zoom in", "+", 0.5),
    button("Zoom out", "−", 2),
    button("Show all", "all", Infinity),
  );
  const accesses = hazard?.accesses.map((access, index) => {
    const line = quote(launch, access.ptx_line, `${chart.tracks[access.track].name}, ${access.label}`);
    line.prepend(html("span", { class: "numeral" }, String(index + 1)));
    return line;
  });
  const hint = chart.is_timed
    ? `Modelled. Each row is a warp, with its groups of copies below it. The rows on top show how busy each pipe is. ${stallSummary(launch, chart)}`
    : "Not to scale. A step is all that one line does between two synchronisations, and a copy may be in flight until the wait that covers it.";
  return html(
    "div",
    { class: "pipeline stack" },
    textures(),
    html("div", { class: "toolbar" }, sampleMenu("Chart", options, item), buttons),
    hazard && [findingCard(launch, hazard.finding, true), html("div", { class: "quotes" }, accesses)],
    chart.stop !== null && findingCard(launch, chart.stop),
    panel(chart.title, hint, legend(chart), status, picture),
  );
}

/**
 * The stalls of the report, and how many of them the chart has if it ends early or is extrapolated.
 * @param {Launch} launch
 * @param {Chart} chart
 */
function stallSummary({ report }, { tracks }) {
  const all = total(report.timing?.stalls.map((line) => line.cycles) ?? []);
  const spans = tracks.flatMap((track) => track.spans);
  const drawn = total(spans.map(([from, to, name, , briefStalls]) => (name === "running" ? briefStalls : to - from)));
  // Spans are rounded to whole cycles.
  const part = drawn < 0.98 * all ? `, of which ${thousands(drawn)} are drawn` : "";
  return `The warps stall for ${thousands(all)} cycles${part}.`;
}

/** @param {Chart} chart */
function legend(chart) {
  const kinds = SPAN_KINDS.map(([kind, , timed, ordered]) => [kind, chart.is_timed ? timed : ordered]);
  const entries = [...kinds.filter(([, name]) => name), ["flight", "copies in flight"]].map(([kind, name]) => {
    const [y, height] = kind === "flight" ? [4, 4] : [0, 12];
    return html(
      "li",
      {},
      svg(
        "svg",
        { width: 24, height: 12, "aria-hidden": "true" },
        svg("rect", { class: `span ${kind}`, y, width: 24, height }),
      ),
      name,
    );
  });
  return html("ul", { class: "legend" }, entries);
}

/**
 * @param {Chart} chart
 * @param {(strip: import("./chart.js").Strip, span: Span) => void} describe
 */
function interactiveChart(chart, describe) {
  const all = stripsOf(chart);
  const strips = all.filter((strip) => strip.spans.length > 0);
  const start = chart.is_timed ? 0 : Math.min(...strips.map((strip) => strip.spans[0][0]));
  const end = Math.max(start + 1, ...strips.map((strip) => strip.spans[strip.spans.length - 1][1]));
  const height = 8 + Math.max(0, ...all.map((strip) => strip.y + strip.height));
  const view = { from: start, to: end, left: namesWidth(chart), width: 0 };
  const drawing = svg("g");
  const cursor = svg("rect", { class: "cursor" });
  const canvas = svg("svg", { width: "100%", height }, drawing, cursor);
  const picture = html("div", { class: "chart", tabindex: 0, role: "application", "aria-label": chart.title }, canvas);
  const hazardRow = strips.findIndex((strip) => strip.track === chart.hazard?.accesses[0].track);
  let row = Math.max(0, hazardRow);
  let column = -1;

  const placeCursor = () => {
    const span = strips[row]?.spans[column];
    const box = span ? spanBox(view, strips[row], span) : { width: 0 };
    for (const [name, value] of Object.entries(box)) cursor.setAttribute(name, String(value));
  };

  /** @type {(from: number, length: number) => void} */
  const showRange = (from, length) => {
    const clamped = Math.min(Math.max(length, 4), end - start);
    view.from = Math.min(Math.max(from, start), end - clamped);
    view.to = view.from + clamped;
    remember({ from: view.from, length: clamped });
    fill(drawing, drawChart(chart, all, view, height));
    placeCursor();
  };

  /** @type {(factor: number, share?: number) => void} */
  const zoom = (factor, share = 0.5) => {
    const before = view.to - view.from;
    const after = Math.min(factor * before, end - start);
    showRange(view.from + share * (before - after), after);
  };

  /** @type {(newRow: number, newColumn: number) => void} */
  const point = (newRow, newColumn) => {
    row = newRow;
    column = Math.max(0, Math.min(newColumn, strips[newRow].spans.length - 1));
    describe(strips[row], strips[row].spans[column]);
    placeCursor();
  };

  picture.addEventListener("keydown", (event) => {
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    const [down, along] =
      {
        ArrowUp: [-1, 0],
        ArrowDown: [1, 0],
        ArrowLeft: [0, -1],
        ArrowRight: [0, 1],
        Home: [0, -Infinity],
        End: [0, Infinity],
      }[event.key] ?? [];
    if (event.ctrlKey || event.metaKey || event.altKey || !strips.length || (!factor && down === undefined)) return;
    event.preventDefault();
    const time = Math.max(strips[row].spans[column]?.[0] ?? 0, view.from);
    if (factor) return zoom(factor, column < 0 ? 0.5 : Math.min((time - view.from) / (view.to - view.from), 1));
    const next = Math.max(0, Math.min(row + down, strips.length - 1));
    point(next, down || column < 0 ? strips[next].spans.findLastIndex(([from]) => from <= time) : column + along);
    const [from, to] = strips[row].spans[column];
    if (to <= view.from || from >= view.to) showRange(from - (view.to - view.from) / 2, view.to - view.from);
    cursor.scrollIntoView({ block: "nearest" });
  });
  /** @param {MouseEvent} event */
  const shareAt = (event) =>
    (event.clientX - canvas.getBoundingClientRect().left - view.left) / (view.width - view.left);
  picture.addEventListener("pointermove", (event) => {
    const length = view.to - view.from;
    if (event.buttons & 1) return showRange(view.from - (event.movementX * length) / (view.width - view.left), length);
    const time = view.from + shareAt(event) * length;
    const y = event.clientY - canvas.getBoundingClientRect().top;
    const under = strips.findIndex((strip) => y >= strip.y && y <= strip.y + strip.height);
    const span = strips[under]?.spans.findIndex(([from, to]) => from <= time && time < to) ?? -1;
    if (span >= 0 && time >= view.from) point(under, span);
  });
  picture.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, shareAt(event));
  });

  new ResizeObserver(() => {
    const isFirst = view.width === 0;
    const steps = chart.hazard?.accesses.map((access) => access.step) ?? [];
    view.width = Math.max(picture.clientWidth, view.left + 100);
    if (!isFirst) return showRange(view.from, view.to - view.from);
    if (chart.is_timed || setting("length")) return showRange(setting("from"), setting("length", end - start));
    const edge = chart.stop === null ? start : end;
    const [low, high] = steps.length ? [Math.min(...steps), Math.max(...steps) + 1] : [edge, edge];
    const length = Math.max((view.width - view.left) / STEP_WIDTH, high - low + 2);
    showRange((low + high - length) / 2, length);
  }).observe(picture);
  return { picture, zoom };
}
