// The overview: the findings, what was computed, and where the time goes.

import { bar, lineLink, panel } from "./controls.js";
import { BY_CONFLICTS, BY_STALLS, costliest, ptxCosts } from "./costs.js";
import { fill, html, total } from "./dom.js";
import { findingCard } from "./finding.js";
import { linkTo, remember, setting } from "./state.js";
import { tensorMemoryPanel } from "./tensor_memory.js";
import { counted, groupName, mainReasons, percent, prose, ratio, thousands } from "./words.js";

const TABLE_ROWS = 10;

/** @param {Launch} launch */
export function overview(launch) {
  const { report } = launch;
  const findings = report.findings.map((finding, index) => ({ finding, index }));
  findings.sort((a, b) => Number(b.finding.severity === "error") - Number(a.finding.severity === "error"));
  const checks = report.checks.length ? `the checks of ${report.checks.join(", ")}` : "the checks that always run";
  const cards = findings.length
    ? findings.map(({ index }) => findingCard(launch, index))
    : html("p", { class: "panel clean" }, `✓ Nothing was found by ${checks}.`);
  const output = report.output && panel("What the kernel printed", null, html("pre", {}, report.output));
  return html(
    "div",
    { class: "overview" },
    html("dl", { class: "figures" }, figures(report)),
    html("section", { class: "stack", "aria-label": "Findings" }, cards, output),
    html(
      "div",
      { class: "stack" },
      listPanel(
        "Not checked",
        report.unchecked.map((gap) => gap.message),
      ),
      computedPanel(report),
      report.timing && timingPanel(report.timing),
      tensorMemoryPanel(launch),
      sharedTable(launch),
      report.timing && timeTables(launch, report.timing),
      comparisons(report),
      listPanel("Notes", report.notes),
      listPanel("What this page leaves out", ["it holds samples, not the whole run", ...launch.omissions]),
    ),
  );
}

/** @param {RunReport} report */
function figures({ timing, shared, operands, complete, warp_instructions }) {
  /** @type {(name: string, value: string, detail: string) => HTMLElement} */
  const figure = (name, value, detail) =>
    html("div", { class: "panel" }, html("dt", {}, name), html("dd", {}, html("b", {}, value), detail));
  const wavefronts = total(shared.map((line) => line.wavefronts));
  const ideal = total(shared.map((line) => line.ideal));
  const withoutConflicts = timing && timing.cycles_without_conflicts < timing.cycles && timing.cycles_without_conflicts;
  const busiest = timing?.pipes[0];
  return [
    timing &&
      figure(
        "Cycles, modelled",
        thousands(timing.cycles),
        withoutConflicts
          ? `${thousands(withoutConflicts)} without bank conflicts`
          : `${timing.microseconds.toFixed(1)} µs`,
      ),
    timing && figure("Bound by", timing.bound, busiest ? `${busiest.name} is ${percent(busiest.share)} busy` : ""),
    ideal > 0 &&
      figure(
        "Shared-memory wavefronts",
        thousands(wavefronts),
        wavefronts > ideal ? `${ratio(wavefronts, ideal)} the ideal` : "the ideal",
      ),
    operands && figure("mma operands checked", thousands(operands.checked), `of ${thousands(operands.count)}`),
    figure("Warp instructions", thousands(warp_instructions), complete ? "to the end" : "until the run stopped early"),
  ];
}

/**
 * @param {string} title
 * @param {string[]} items
 */
function listPanel(title, items) {
  const rows = items.map((item) => html("li", {}, prose(item)));
  return rows.length > 0 && panel(title, null, html("ul", { class: "notes" }, rows));
}

/** @param {RunReport} report */
function computedPanel(report) {
  const lines = report.computed.flatMap(({ elements, unwritten, formulas }) =>
    formulas.map((formula) => {
      const part =
        formula.elements + unwritten < elements && html("small", {}, ` in ${counted(formula.elements, "element")}`);
      return html("p", { class: "formula" }, html("code", {}, formula.text), part);
    }),
  );
  /** @type {(of: Covered, count: number | null, what: string) => void} */
  const addCoverage = ({ tensor, elements, in_bytes }, count, what) => {
    const whole = `${thousands(elements)} ${in_bytes ? "bytes" : "elements"} of ${tensor}`;
    if (count) lines.push(html("p", {}, `${thousands(count)} of the ${whole} were ${what}.`));
  };
  for (const output of report.computed) {
    addCoverage(output, output.unwritten, "never written");
    addCoverage(output, output.rewritten, "written more than once");
  }
  for (const input of report.inputs) {
    addCoverage(input, input.unread, "never read");
    addCoverage(input, input.unused, "read and never used");
  }
  for (const { count, message } of report.operands?.unchecked ?? []) {
    lines.push(html("p", { class: "hint" }, `Not checked: ${counted(count, "operand")}: `, prose(message)));
  }
  return lines.length > 0 && panel("What was computed", null, lines);
}

/** @param {RunReport} report */
function comparisons(report) {
  const texts = (report.comparisons ?? []).map(
    (comparison) =>
      `${comparison.backend} on ${comparison.device}: ${thousands(comparison.differing)} of ${counted(comparison.compared, "element")} differ; ${comparison.method}`,
  );
  return listPanel("Compared with hardware", texts);
}

/**
 * A table that opens from its first rows to all. A heading that starts with `#` marks a column of numbers.
 * @param {string} name The setting that says whether it is open.
 * @param {string[]} headings
 * @param {Content[][]} rows
 */
function figureTable(name, headings, rows) {
  const classes = headings.map((heading) => heading.startsWith("#") && "number");
  const head = headings.map((heading, i) => html("th", { scope: "col", class: classes[i] }, heading.replace("#", "")));
  /** @param {Content[]} row */
  const cells = (row) => row.map((cell, i) => html("td", { class: classes[i] }, cell));
  const body = html("tbody");
  const button = html("button", { type: "button", onclick: () => show(!setting(name)) });
  /** @param {boolean} isOpen */
  const show = (isOpen) => {
    remember({ [name]: isOpen ? 1 : null });
    const shown = isOpen ? rows : rows.slice(0, TABLE_ROWS);
    fill(
      body,
      shown.map((row) => html("tr", {}, cells(row))),
    );
    fill(button, isOpen ? `Show the first ${TABLE_ROWS}` : `Show all ${counted(rows.length, "row")}`);
    button.ariaExpanded = String(isOpen);
  };
  show(setting(name) > 0);
  const table = html("table", { class: "figure-table" }, html("thead", {}, html("tr", {}, head)), body);
  return [html("div", { class: "scroller" }, table), rows.length > TABLE_ROWS && button];
}

/**
 * A link from a row to its costliest instruction, in a listing that is shaded by that cost.
 * @param {Launch} launch
 * @param {Lines} lines
 * @param {number} shade
 */
function rowLink(launch, lines, shade) {
  const worst = costliest(lines.ptx_lines, ptxCosts(launch)[shade]);
  return lineLink(launch, worst, groupName(lines), { "shade-by": shade });
}

/** @param {Timing} timing */
function timingPanel(timing) {
  const waves = timing.waves > 1 ? `${timing.waves} waves` : "One wave";
  const hint =
    `${timing.microseconds.toFixed(1)} µs. ${waves} on ${counted(timing.multiprocessors, "multiprocessor")}, each with ` +
    `room for ${counted(timing.resident_blocks, "block")}, limited by ${timing.occupancy_limit}. ` +
    `${timing.registers} registers a thread.`;
  const rows = timing.pipes
    .filter((pipe, i) => i === 0 || pipe.share >= 0.02)
    .map((pipe) => [pipe.name, percent(pipe.share), bar(pipe.share)]);
  return panel("What bounds the time", hint, figureTable("pipes", ["pipe", "#busy", ""], rows));
}

/** @param {Launch} launch */
function sharedTable(launch) {
  const rows = launch.report.shared_lines.map((line, index) => {
    const sample = launch.requests.findIndex((request) => request.line === index);
    const cost = ratio(line.wavefronts, line.ideal);
    const link =
      sample < 0
        ? cost
        : html("a", { href: linkTo("banks", sample), class: line.wavefronts > line.ideal && "costly" }, cost);
    return [rowLink(launch, line, BY_CONFLICTS), line.op, thousands(line.requests), thousands(line.wavefronts), link];
  });
  return (
    rows.length > 0 &&
    panel("Shared memory", null, figureTable("shared", ["line", "access", "#requests", "#wavefronts", "#cost"], rows))
  );
}

/**
 * @param {Launch} launch
 * @param {Timing} timing
 */
function timeTables(launch, { stalls, uncoalesced }) {
  const all = total(stalls.map((line) => line.cycles));
  const waits = stalls.map((line) => [
    rowLink(launch, line, BY_STALLS),
    percent(line.cycles / all),
    mainReasons(line.reasons),
  ]);
  const uncoalescedRows = uncoalesced.map((line) => [
    rowLink(launch, line, BY_STALLS),
    line.op,
    thousands(line.sectors),
    ratio(line.sectors, line.ideal),
  ]);
  return [
    waits.length > 0 && panel("Stalls", null, figureTable("stalls", ["line", "#share", "waiting for"], waits)),
    uncoalescedRows.length > 0 &&
      panel(
        "Uncoalesced global accesses",
        null,
        figureTable("uncoalesced", ["line", "access", "#sectors", "#cost"], uncoalescedRows),
      ),
  ];
}
