// The Fragments view: A, B and C of one `mma`, coloured by the lane that holds each element.

import { emptyView, quote, readout, sampleMenu, toggle } from "./controls.js";
import { dataPathMaps, dataPathSteps } from "./data_path.js";
import { fill, html, markOnly, range } from "./dom.js";
import { findingCard } from "./finding.js";
import { cellGrid, laneColour } from "./grid.js";
import { counted, outermostLine } from "./words.js";

/**
 * The short coordinates of an element: `3,8` for `A[1, 3, 8]`, and for `Q[3, :]·K[8, :]`.
 * @param {string | null | undefined} name
 */
function coordinates(name, otherwise = "–") {
  const halves = [...(name ?? "").matchAll(/\[([\d:, ]+)\](?=·|$)/g)].map((match) =>
    match[1].split(", ").filter((index) => index !== ":"),
  );
  return halves.flatMap((half) => half.slice(halves.length > 1 ? -1 : -2)).join(",") || otherwise;
}

/** @type {Record<string, (cell: Cell, operand: Operand) => string>} */
const CELL_LABELS = {
  lane: (cell) => String(cell.holder[0]),
  register: (cell, operand) => operand.name.toLowerCase() + cell.holder[1],
  element: (cell, { name }) =>
    coordinates(name === "D" ? cell.target : (cell.at && cell.holds) || cell.target, cell.value === "0" ? "0" : "–"),
  value: ({ value }) =>
    Number.isFinite(Number(value)) ? String(Number(Number(value).toPrecision(2))) : (value ?? "–"),
};

/**
 * @param {Launch} launch
 * @param {number} item
 */
export function fragmentsView(launch, item) {
  const { report, products } = launch;
  const product = products[item] ?? products[0];
  if (!product) {
    if (!report.checks.includes("fragments")) return emptyView("The fragments check did not run.");
    return emptyView(
      report.operands?.count
        ? "No mma can be drawn: each is an m8n8k4 of four products, or has an operand of zeros."
        : "The kernel executed no mma.",
    );
  }
  const options = products.map(({ ptx_line, finding, operands }) => {
    const corners = operands.slice(0, 2).map(({ cells }) => (cells[0].at ? cells[0].holds : "?"));
    const line = launch.sources.length > 0 ? outermostLine(launch, ptx_line).name : "samples";
    const name = `${operands.length > 1 ? "mma" : "store"} at PTX line ${ptx_line}`;
    if (finding !== null) return { group: "wrong fragments", name: `✕ ${name}` };
    return { group: line, name: `${name}, from ${corners.join(" and ")}` };
  });
  const view = html("div", { class: "fragments stack" });
  const status = readout();
  const maps = html("div", { class: "maps" });
  /** @type {Map<Cell, HTMLTableCellElement>} */
  const inGrids = new Map();
  /** @type {Map<Cell, Element[]>} */
  const inMaps = new Map();
  /** @type {Operand | undefined} */
  let mappedOperand;

  /** @type {(operand: Operand, cell: Cell) => void} */
  const point = (operand, cell) => {
    if (operand !== mappedOperand) {
      mappedOperand = operand;
      inMaps.clear();
      const pictures = dataPathMaps(operand, (other, element) => {
        inMaps.set(other, [...(inMaps.get(other) ?? []), element]);
        element.addEventListener("pointerenter", () => point(operand, other));
      });
      fill(maps, pictures);
    }
    const element = operand.cells.indexOf(cell);
    const row = Math.floor(element / operand.columns);
    const column = element % operand.columns;
    markOnly(view, "lit", [inGrids.get(cell), ...(inMaps.get(cell) ?? [])]);
    markOnly(
      view,
      "factor",
      operand.name === "C" ? factors(product, row, column).map((other) => inGrids.get(other)) : [],
    );
    const where =
      operand.name === "B"
        ? `k ${column}, column ${row}`
        : `row ${row}, ${operand.name === "A" ? "k" : "column"} ${column}`;
    fill(
      status,
      html("h2", {}, cell.fault && html("span", { class: "wrong-sign" }, "✕ "), `${operand.name}: ${where}`),
      dataPathSteps(launch, operand, cell),
    );
  };

  const label = (/** @type {number} */ index) => {
    for (const operand of product.operands) {
      for (const cell of operand.cells.filter((other) => !other.fault))
        inGrids.get(cell)?.replaceChildren(Object.values(CELL_LABELS)[index](cell, operand));
    }
  };
  const grids = product.operands.map((operand) => operandGrid(operand, inGrids, (cell) => point(operand, cell)));
  const faulty = product.operands.find((operand) => operand.cells.some((cell) => cell.fault));
  const first = faulty ?? product.operands[0];
  const labels = Object.keys(CELL_LABELS).slice(0, product.operands.length > 1 ? 4 : 3);
  fill(
    view,
    html(
      "div",
      { class: "toolbar" },
      sampleMenu("Instruction", options, item),
      toggle("Cells show", labels, faulty ? 2 : 0, label),
      quote(launch, product.ptx_line, product.who),
    ),
    product.finding !== null && findingCard(launch, product.finding, true),
    html("div", { class: faulty ? "panel operands faulty" : "panel operands" }, grids),
    html("section", { class: "panel whole-way", "aria-label": "The way of a cell" }, status, maps),
  );
  label(faulty ? 2 : 0);
  point(first, first.cells.find((cell) => cell.fault) ?? first.cells[0]);
  return view;
}

/**
 * The row of A and the column of B that a result is made of.
 * @param {Product} product
 * @param {...number} lines
 */
function factors({ operands }, ...lines) {
  return lines.flatMap((line, side) =>
    operands[side].cells.slice(line * operands[side].columns, (line + 1) * operands[side].columns),
  );
}

/**
 * The grid of an operand's cells. B is transposed, so that it is K×N as on paper.
 * @param {Operand} operand
 * @param {Map<Cell, HTMLTableCellElement>} elements Receives the table cell of each of the operand's cells.
 * @param {(cell: Cell) => void} point
 */
function operandGrid(operand, elements, point) {
  const { name, cells, columns } = operand;
  const [height, width] = name === "B" ? [columns, cells.length / columns] : [cells.length / columns, columns];
  const rows = range(height).map((row) => ({
    name: String(row),
    cells: range(width).map((column) => {
      const cell = cells[name === "B" ? column * columns + row : row * columns + column];
      const held = coordinates(name === "D" ? cell.target : cell.holds);
      const fault = cell.fault && [
        html("span", {}, held),
        html("b", {}, cell.fault.needs ? `→${coordinates(cell.fault.needs)}` : "✕"),
      ];
      const element = html(
        "td",
        { class: fault ? "tint wrong" : "tint", style: laneColour(cell.holder[0]), "data-lane": cell.holder[0] },
        fault,
      );
      elements.set(cell, element);
      return { element, point: () => point(cell) };
    }),
  }));
  const wrong = cells.filter((cell) => cell.fault).length;
  const key =
    wrong > 0 &&
    html(
      "span",
      { class: "wrong-sign" },
      `✕ ${counted(wrong, "wrong cell")}`,
      cells.some((cell) => cell.fault?.needs) && (name === "D" ? ": stored in → belongs in" : ": held → needed"),
    );
  const caption = html("figcaption", {}, html("b", {}, name), ` ${height}×${width} ${operand.ty} `, key);
  return html(
    "figure",
    { class: columns > 16 ? "operand long" : "operand" },
    caption,
    cellGrid(`Operand ${name}`, range(width).map(String), rows),
  );
}
