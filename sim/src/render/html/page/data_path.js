// The data path of an operand's elements: from their tensor, through shared memory and `ldmatrix`, to the registers.

import { lineLink } from "./controls.js";
import { html, range, sortedUnique, svg } from "./dom.js";
import { laneColour } from "./grid.js";
import { bankOf } from "./tile.js";

/**
 * The width of an element in bits.
 * @param {Operand} operand
 */
function elementBits({ cells }) {
  return 32 / (1 + Math.max(...cells.map((cell) => cell.holder[2])));
}

/**
 * The data path of one cell, as a list of steps.
 * @param {Launch} launch
 * @param {Operand} operand
 * @param {Cell} cell
 */
export function dataPathSteps(launch, operand, cell) {
  const { holder, shared, route, fault, load } = cell;
  const [lane, register, part] = holder;
  const bits = elementBits(operand);
  const piece =
    bits === 16 ? `${part ? "high" : "low"} half` : bits < 32 ? `bits ${part * bits}-${(part + 1) * bits - 1}` : "";
  /** @type {(name: string, main: string, ...rest: Content[]) => Content} */
  const step = (name, main, ...rest) =>
    html(
      "div",
      { "data-step": name },
      html("dt", {}, name),
      html("dd", {}, html("b", {}, main), html("span", {}, rest)),
    );
  const at = (/** @type {number | undefined} */ line) => line !== undefined && [" at ", lineLink(launch, line)];
  const isStored = operand.name === "D";
  const wrong = fault?.needs ?? (isStored ? "another place" : "another element");
  return html(
    "dl",
    { class: "way" },
    step(isStored ? "result" : "holds", cell.holds ?? "no element of a tensor", cell.value && `= ${cell.value}`),
    shared &&
      step(
        "shared",
        shared.name,
        `bank ${bankOf(shared.address)}`,
        shared.writer && [`, from thread ${shared.writer[1]}`, at(shared.writer[0])],
      ),
    route
      ? step("ldmatrix", `row ${route[0] % 8} of matrix ${route[0] >> 3}`, `lane ${route[0]}'s address,`, at(load))
      : load !== undefined &&
          step("comes through", launch.ptx.lines[load]?.match(/[a-z][\w.:]*(?=\s)/)?.[0] ?? "", at(load)),
    step("register", `${operand.name.toLowerCase()}${register} of lane ${lane}`, piece),
    cell.target && (isStored || !fault) && step(isStored ? "stored in" : "gets", cell.target),
    fault && step(isStored ? "belongs in" : "needs", wrong, fault.found_at && `which is at ${fault.found_at}`),
  );
}

/**
 * @typedef {object} Stage
 * @property {string} title
 * @property {(cell: Cell) => [row: number, column: number] | undefined} place
 * @property {(row: number) => string} rowName
 * @property {number[]} [columns] The columns to draw. The default is the columns that have a cell.
 * @property {(column: number) => string} columnName
 * @property {number} width The total width of the columns, in pixels.
 */

/**
 * @param {Operand} operand
 * @returns {Stage[]}
 */
function stages(operand) {
  const { cells } = operand;
  const parts = 32 / elementBits(operand);
  const bytes = Math.max(1, 4 / parts);
  const rowStart = (/** @type {number} */ row) => {
    const { address, name } = cells.find((cell) => cell.shared && cell.shared.address >> 7 === row)?.shared ?? {
      address: 0,
      name: "",
    };
    return name.replace(
      /.*0x([\da-f]+)$/,
      (_, hex) => `+0x${Math.max(0, Number.parseInt(hex, 16) - (address % 128)).toString(16)}`,
    );
  };
  const variable = cells.find((cell) => cell.shared)?.shared?.name.replace(/\+0x[\da-f]+$/, "");
  return [
    {
      title: operand.name === "D" ? "Where they are stored" : "Tensor",
      place: (cell) => cell.at,
      rowName: (row) => operand.lines[row],
      columnName: String,
      width: 176,
    },
    {
      title: `Shared memory: ${variable}, by bank`,
      place: ({ shared }) => shared && [shared.address >> 7, Math.floor((shared.address % 128) / bytes)],
      rowName: rowStart,
      columns: range(128 / bytes),
      columnName: (column) => ((column * bytes) % 16 ? "" : String((column * bytes) / 4)),
      width: 352,
    },
    {
      title: "ldmatrix rows, by the lane that gives the address",
      place: ({ shared, route }) => shared && route && [Math.floor((shared.address % 16) / bytes), route[0]],
      rowName: String,
      columnName: String,
      width: 272,
    },
    {
      title: "Registers, by lane",
      place: ({ holder: [lane, register, part] }) => [register * parts + part, lane],
      rowName: (row) => (row % parts ? "" : `${operand.name.toLowerCase()}${row / parts}`),
      columnName: String,
      width: 272,
    },
  ];
}

/**
 * A small map for each stage that the operand has passed.
 * @param {Operand} operand
 * @param {(cell: Cell, element: Element) => void} onCell Called for each element that stands for a cell.
 */
export function dataPathMaps(operand, onCell) {
  const top = 14;
  const letterWidth = 6.7;
  return stages(operand).map((stage) => {
    const placed = operand.cells.flatMap((cell) => {
      const place = stage.place(cell);
      return place ? [{ cell, row: place[0], column: place[1] }] : [];
    });
    if (placed.length === 0) return null;
    const rows = sortedUnique(placed.map(({ row }) => row));
    const columns = stage.columns ?? sortedUnique(placed.map(({ column }) => column));
    const height = Math.max(12, Math.min(192 / rows.length, 18));
    const left = 6 + letterWidth * Math.max(...rows.map((row) => stage.rowName(row).length));
    const step = Math.min(stage.width / columns.length, 18);
    const labelInterval = stage.columns
      ? 1
      : 2 ** Math.ceil(Math.log2((6 + letterWidth * String(columns.at(-1)).length) / step));
    const picture = svg(
      "svg",
      { width: left + step * columns.length + 8, height: top + height * rows.length + 2, "aria-hidden": "true" },
      svg("rect", { class: "ground", x: left, y: top, width: step * columns.length, height: height * rows.length }),
      columns.map(
        (column, i) =>
          i % Math.max(labelInterval, 1) === 0 &&
          svg("text", { x: left + step * i + 1, y: top - 3 }, stage.columnName(column)),
      ),
      rows.map((row, i) =>
        svg("text", { x: left - 4, y: top + height * (i + 0.5) + 4, "text-anchor": "end" }, stage.rowName(row)),
      ),
      placed.map(({ cell, row, column }) => {
        const x = left + step * columns.indexOf(column);
        const y = top + height * rows.indexOf(row);
        const rect = svg("rect", { class: "tint", style: laneColour(cell.holder[0]), x, y, width: step, height });
        onCell(cell, rect);
        return rect;
      }),
    );
    return html(
      "figure",
      { class: "map" },
      html("figcaption", {}, stage.title),
      html("div", { class: "scroller" }, picture),
    );
  });
}
