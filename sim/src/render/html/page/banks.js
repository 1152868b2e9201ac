// The banks: one request, wavefront by wavefront, as it is written and under the advised layout.

import { nothing, panel, quote, readout, sampleMenu, toggle } from "./controls.js";
import { fill, html, markOnly, range } from "./dom.js";
import { bankColour, cellGrid } from "./grid.js";
import { bankOf, tileGrid } from "./tile.js";
import { counted, ownLine, ratio, thousands } from "./words.js";

/** @type {Record<string, string>} */
const REMEDY_PREFIXES = { padding: "padded: ", unpadding: "unpadded: " };

const BANK_NAMES = range(32).map((bank) => (bank % 4 ? "" : String(bank)));

/**
 * @param {Launch} launch
 * @param {number} item
 */
export function banksView(launch, item) {
  const { report, requests } = launch;
  const request = requests[item] ?? requests[0];
  if (!request) {
    return nothing(
      report.checks.includes("banks") ? "The kernel made no request to shared memory." : "The banks check did not run.",
    );
  }
  const options = requests.map(({ line, ptx_line, layouts, ideal }) => {
    const [own, name] = [report.shared_lines[line], ownLine(launch, ptx_line).name];
    const cost = `${counted(layouts[0].wavefronts.length, "wavefront")}, ideally ${ideal}`;
    return {
      group: `${name} ${own.op}: ${ratio(own.wavefronts, own.ideal)}`,
      name: `${own.op} at PTX line ${ptx_line}: ${cost}`,
    };
  });
  const advice = report.advice[request.advice ?? -1];
  const body = html("div", { class: "stack" });
  const show = (/** @type {number} */ index) => fill(body, requestPictures(request, index, advice));
  show(0);
  const remedies = advice?.remedies.map(({ kind, change }) => (REMEDY_PREFIXES[kind] ?? "") + change) ?? [];
  return html(
    "div",
    { class: "banks stack" },
    html(
      "div",
      { class: "toolbar" },
      sampleMenu("Request", options, item),
      remedies.length > 0 && toggle("Layout", ["as written", ...remedies], 0, show),
    ),
    quote(launch, request.ptx_line, `${request.who}, ${counted(request.bytes, "byte")} a lane`),
    body,
  );
}

/**
 * What the request costs under a layout, and what the whole region does.
 * @param {BankRequest} request
 * @param {number} index
 * @param {Advice | undefined} advice
 */
function costSummary(request, index, advice) {
  const taken = request.layouts[index].wavefronts.length;
  const remedy = advice?.remedies[index - 1];
  const verdict =
    taken > request.ideal
      ? `▲ ${counted(taken, "wavefront")} where ${request.ideal} would do`
      : `✓ ${counted(taken, "wavefront")}, the ideal`;
  const region =
    advice &&
    `All requests of this region take ${thousands((remedy ?? advice).wavefronts)}, where ${thousands(advice.ideal)} is ideal.`;
  const change = remedy && [
    ` Index `,
    html("code", {}, "i"),
    ` of its ${advice?.element_bytes}-byte elements becomes `,
    html("code", {}, remedy.index),
    remedy.extra_bytes > 0 ? `, for ${counted(remedy.extra_bytes, "more byte")}.` : ".",
  ];
  const hopeless = advice?.remedies.length === 0 && " No swizzle and no padding was found to help.";
  return html(
    "p",
    { class: "cost-summary" },
    html("b", { class: taken > request.ideal ? "costly" : "good" }, verdict),
    html("span", {}, region, change, hopeless),
  );
}

/**
 * @param {BankRequest} request
 * @param {number} index Of the layout.
 * @param {Advice | undefined} advice
 */
function requestPictures(request, index, advice) {
  const layout = request.layouts[index];
  const served = layout.wavefronts.map((bits) => range(32).filter((lane) => (bits >>> lane) & 1));
  const turn = range(32).map((lane) => served.findIndex((lanes) => lanes.includes(lane)));
  const active = range(32).filter((lane) => turn[lane] >= 0);
  const [width, firstBank] = [
    Math.ceil(request.bytes / 4),
    (/** @type {number} */ lane) => bankOf(layout.addresses[lane]),
  ];
  const [pictures, status] = [html("div", { class: "pictures" }), readout()];
  /** @type {HTMLElement[][]} */
  const cellsOf = range(32).map(() => []);

  /** @param {number[]} lanes On one word. */
  const point = (lanes) => {
    const [lane, bank] = [lanes[0], firstBank(lanes[0])];
    const turns = [...new Set(lanes.map((own) => turn[own] + 1))];
    markOnly(
      pictures,
      "lit",
      lanes.flatMap((own) => cellsOf[own]),
    );
    const offset = layout.addresses[lane] - request.tile.start;
    const address = request.tile.name.replace(/0x[\da-f]+$/, (start) => `0x${(Number(start) + offset).toString(16)}`);
    const facts = [
      address,
      width > 1 ? `banks ${bank}-${bank + width - 1}` : `bank ${bank}`,
      `wavefront ${turns.join(", ")} of ${served.length}`,
    ];
    fill(
      status,
      html("b", {}, `${lanes.length > 1 ? "lanes" : "lane"} ${lanes.join(", ")}`),
      facts.map((fact) => html("span", {}, fact)),
    );
  };

  /** @type {Parameters<typeof tileGrid>[3]} */
  const laneCell = (element, lanes) => {
    for (const lane of lanes) cellsOf[lane].push(element);
    element.dataset.lanes = lanes.join(" ");
    return { element, point: () => point(lanes) };
  };

  /**
   * 32 banks, with a cell where any of these lanes are.
   * @param {number[]} lanes
   * @param {(lanes: number[]) => string} label
   */
  const bankRow = (lanes, label) => {
    const cells = [];
    for (let bank = 0; bank < 32; bank += cells[cells.length - 1].element.colSpan) {
      const own = lanes.filter((lane) => firstBank(lane) === bank);
      const tinted = () =>
        html("td", { class: "tint", colspan: width, style: bankColour(bank), "data-bank": bank }, label(own));
      cells.push(own.length ? laneCell(tinted(), own) : { element: html("td") });
    }
    return cells;
  };

  const byWavefront = served.map((lanes, i) => ({
    name: String(i + 1),
    cells: bankRow(lanes, (own) => `${own[0]}${own.length > 1 ? "+" : ""}`),
  }));
  const byLane = active.map((lane) => ({ name: String(lane), cells: bankRow([lane], () => String(turn[lane] + 1)) }));
  const rows = `Rows of ${request.tile.pitch} bytes from ${request.tile.name}. Each cell has its first bank; the request's are framed.`;
  fill(
    pictures,
    panel(
      "Lanes against banks",
      "A row for each lane, with the wavefront that serves it.",
      cellGrid("Lanes against banks", BANK_NAMES, byLane),
    ),
    panel(
      "Wavefronts",
      "A row for each pass through the banks, with its lanes. Empty cells are idle banks.",
      cellGrid("Wavefronts against banks", BANK_NAMES, byWavefront),
    ),
    panel("The tile", rows, tileGrid(request, layout, active, laneCell)),
  );
  fill(status, html("span", { class: "hint" }, "Point at a lane, or tab to a picture and use the arrow keys."));

  const shown = html("output", {}, "all");
  const slider = html("input", { type: "range", id: "wavefront", min: 0, max: served.length, value: 0 });
  slider.addEventListener("input", () => {
    const lanes = served[slider.valueAsNumber - 1];
    shown.value = lanes ? `${slider.value} of ${served.length}` : "all";
    pictures.classList.toggle("stepping", Boolean(lanes));
    markOnly(pictures, "served", lanes?.flatMap((lane) => cellsOf[lane]) ?? []);
  });
  const stepper = html("div", { class: "control" }, html("label", { for: slider.id }, "Wavefront"), slider, shown);
  return [costSummary(request, index, advice), html("div", { class: "toolbar" }, stepper, status), pictures];
}
