// The Banks view: one request, wavefront by wavefront, as it is written and under the advised layout.

import { emptyView, panel, quote, readout, sampleMenu, toggle } from "./controls.js";
import { fill, html, markOnly, range } from "./dom.js";
import { bankColour, cellGrid } from "./grid.js";
import { remember, setting } from "./state.js";
import { bankOf, tileGrid } from "./tile.js";
import { counted, groupName, ratio, thousands } from "./words.js";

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
    return emptyView(
      report.checks.includes("banks") ? "The kernel made no request to shared memory." : "The banks check did not run.",
    );
  }
  const options = requests.map(({ line, ptx_line, layouts, ideal }) => {
    const traffic = report.shared_lines[line];
    const cost = `${counted(layouts[0].wavefronts.length, "wavefront")}, ideally ${ideal}`;
    return {
      group: `${groupName(traffic)}: ${ratio(traffic.wavefronts, traffic.ideal)}`,
      name: `${traffic.op} at PTX line ${ptx_line}: ${cost}`,
    };
  });
  const advice = report.advice[request.advice ?? -1];
  const body = html("div", { class: "stack" });
  const show = (/** @type {number} */ index) => fill(body, requestPictures(request, index, advice));
  if (!advice?.remedies.length) show(0);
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
 * The wavefronts of the request and of its whole region under a layout.
 * @param {BankRequest} request
 * @param {number} index
 * @param {Advice | undefined} advice
 */
function costSummary(request, index, advice) {
  const wavefronts = request.layouts[index].wavefronts.length;
  const remedy = advice?.remedies[index - 1];
  const verdict =
    wavefronts > request.ideal
      ? `▲ ${counted(wavefronts, "wavefront")} where ${request.ideal} would do`
      : `✓ ${counted(wavefronts, "wavefront")}, the ideal`;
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
  const noRemedy = advice?.remedies.length === 0 && " No swizzle and no padding was found to help.";
  return html(
    "p",
    { class: "cost-summary" },
    html("b", { class: wavefronts > request.ideal ? "costly" : "good" }, verdict),
    html("span", {}, region, change, noRemedy),
  );
}

/**
 * @param {BankRequest} request
 * @param {number} index The index of the layout.
 * @param {Advice | undefined} advice
 */
function requestPictures(request, index, advice) {
  const layout = request.layouts[index];
  const served = layout.wavefronts.map((bits) => range(32).filter((lane) => (bits >>> lane) & 1));
  const wavefrontOf = range(32).map((lane) => served.findIndex((lanes) => lanes.includes(lane)));
  const active = range(32).filter((lane) => wavefrontOf[lane] >= 0);
  const width = Math.ceil(request.bytes / 4);
  const firstBank = (/** @type {number} */ lane) => bankOf(layout.addresses[lane]);
  const pictures = html("div", { class: "pictures" });
  const status = readout();
  /** @type {HTMLElement[][]} */
  const cellsOf = range(32).map(() => []);

  /** @param {number[]} lanes The lanes that access one word. */
  const point = (lanes) => {
    const lane = lanes[0];
    const bank = firstBank(lane);
    const wavefrontNumbers = [...new Set(lanes.map((other) => wavefrontOf[other] + 1))];
    markOnly(
      pictures,
      "lit",
      lanes.flatMap((other) => cellsOf[other]),
    );
    const offset = layout.addresses[lane] - request.tile.start;
    const address = request.tile.name.replace(/0x[\da-f]+$/, (start) => `0x${(Number(start) + offset).toString(16)}`);
    const facts = [
      address,
      width > 1 ? `banks ${bank}-${bank + width - 1}` : `bank ${bank}`,
      `wavefront ${wavefrontNumbers.join(", ")} of ${served.length}`,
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
   * A row of the 32 banks, with a coloured cell at each bank that one of the lanes accesses.
   * @param {number[]} lanes
   * @param {(lanes: number[]) => string} label
   */
  const bankRow = (lanes, label) => {
    const cells = [];
    for (let bank = 0; bank < 32; bank += cells[cells.length - 1].element.colSpan) {
      const bankLanes = lanes.filter((lane) => firstBank(lane) === bank);
      const tinted = () =>
        html("td", { class: "tint", colspan: width, style: bankColour(bank), "data-bank": bank }, label(bankLanes));
      cells.push(bankLanes.length ? laneCell(tinted(), bankLanes) : { element: html("td") });
    }
    return cells;
  };

  const byWavefront = served.map((lanes, i) => ({
    name: String(i + 1),
    cells: bankRow(lanes, (bankLanes) => `${bankLanes[0]}${bankLanes.length > 1 ? "+" : ""}`),
  }));
  const byLane = active.map((lane) => ({
    name: String(lane),
    cells: bankRow([lane], () => String(wavefrontOf[lane] + 1)),
  }));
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
  /** @param {number} number */
  const step = (number) => {
    const lanes = served[number - 1];
    slider.valueAsNumber = number;
    shown.value = lanes ? `${number} of ${served.length}` : "all";
    pictures.classList.toggle("stepping", Boolean(lanes));
    markOnly(pictures, "served", lanes?.flatMap((lane) => cellsOf[lane]) ?? []);
    remember({ wavefront: number || null });
  };
  slider.addEventListener("input", () => step(slider.valueAsNumber));
  step(setting("wavefront", 0, served.length));
  const stepper = html("div", { class: "control" }, html("label", { for: slider.id }, "Wavefront"), slider, shown);
  return [costSummary(request, index, advice), html("div", { class: "toolbar" }, stepper, status), pictures];
}
