// The Fragments view: A, B and C of one `mma`, coloured by the lane that holds each element.

import { CELL_LABELS, cellLabels } from "./cell_labels.js";
import { emptyView, quote, readout, sampleMenu, toggle } from "./controls.js";
import { dataPathMaps, dataPathSteps } from "./data_path.js";
import { fill, html, markOnly, range } from "./dom.js";
import { findingCard } from "./finding.js";
import { cellGrid, laneColour } from "./grid.js";
import { remember, setting } from "./state.js";
import { counted, outermostLine } from "./words.js";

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
  const options = products.map((sample) => {
    const { ptx_line, finding, operands } = sample;
    const corners = operands.slice(0, 2).map(({ cells }) => (cells[0].at ? cells[0].holds : "?"));
    const name = `${operands.length > 1 ? "mma" : "store"} at PTX line ${ptx_line}`;
    if (finding !== null) return { group: "wrong fragments", name: `✕ ${name}` };
    const sign = findingAtLine(launch, sample) === null ? "" : "✕ ";
    return { group: statementOf(launch, sample), name: `${sign}${name}, from ${corners.join(" and ")}` };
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
  /** @type {Cell | undefined} */
  let pinned;

  /** @type {(operand: Operand, cell: Cell) => void} */
  const point = (operand, cell) => {
    if (operand !== mappedOperand) {
      mappedOperand = operand;
      inMaps.clear();
      const pictures = dataPathMaps(operand, (other, element) => {
        inMaps.set(other, [...(inMaps.get(other) ?? []), element]);
        element.addEventListener("pointerenter", () => pinned || point(operand, other));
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
      html(
        "div",
        { class: "cell-name" },
        html("h2", {}, cell.fault && html("span", { class: "wrong-sign" }, "✕ "), `${operand.name}: ${where}`),
        html("p", { class: "hint" }, pinned ? "Pinned. Pick it again to let go." : "Click or Enter pins it."),
      ),
      dataPathSteps(launch, operand, cell),
    );
  };

  /** @type {(operand: Operand, cell: Cell, isStep: boolean) => void} */
  const pick = (operand, cell, isStep) => {
    if (isStep && !pinned) return;
    pinned = cell === pinned && !isStep ? undefined : cell;
    const place = { operand: product.operands.indexOf(operand), cell: operand.cells.indexOf(cell) };
    remember(pinned ? place : { operand: null, cell: null });
    point(operand, cell);
  };

  const label = (/** @type {number} */ index) => {
    for (const operand of product.operands) {
      cellLabels(operand, CELL_LABELS[index]).forEach((content, element) => {
        fill(inGrids.get(operand.cells[element]) ?? html("td"), content);
      });
    }
  };
  const grids = product.operands.map((operand) =>
    operandGrid(operand, (cell, element) => {
      inGrids.set(cell, element);
      return { element, point: () => pinned || point(operand, cell), pick: (isStep) => pick(operand, cell, isStep) };
    }),
  );
  const faulty = product.operands.find((operand) => operand.cells.some((cell) => cell.fault));
  const finding = product.finding ?? findingAtLine(launch, product);
  const labels = CELL_LABELS.slice(0, product.operands.length > 1 ? 4 : 3);
  fill(
    view,
    html(
      "div",
      { class: "toolbar" },
      sampleMenu("Instruction", options, item),
      toggle("Cells show", labels, faulty ? 2 : 0, label),
      quote(launch, product.ptx_line, product.who),
    ),
    finding !== null && findingCard(launch, finding, true),
    finding !== product.finding &&
      html("p", { class: "hint" }, "This line has a finding. Its wrong cells are marked only under “wrong fragments”."),
    html("div", { class: faulty ? "panel operands faulty" : "panel operands" }, grids),
    html("section", { class: "panel data-path", "aria-label": "The data path of a cell" }, status),
    html("section", { class: "panel", "aria-label": "The data path of its operand" }, maps),
  );
  const first = product.operands[setting("operand", -1)] ?? faulty ?? product.operands[0];
  pinned = first.cells[setting("cell", -1)];
  point(first, pinned ?? first.cells.find((cell) => cell.fault) ?? first.cells[0]);
  return view;
}

/**
 * The name of a sample's source line. Without line information, all samples count as one line, as they do for findings.
 * @param {Launch} launch
 * @param {Product} product
 */
function statementOf(launch, product) {
  return launch.sources.length > 0 ? outermostLine(launch, product.ptx_line).name : "samples";
}

/**
 * The finding about the `mma`s of a sample's source line, if there is one.
 * @param {Launch} launch
 * @param {Product} sample
 */
function findingAtLine(launch, sample) {
  const wrong = launch.products.filter(({ finding, operands }) => finding !== null && operands.length > 1);
  return wrong.find((product) => statementOf(launch, product) === statementOf(launch, sample))?.finding ?? null;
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
 * @param {(cell: Cell, element: HTMLTableCellElement) => import("./grid.js").GridCell} gridCell
 */
function operandGrid(operand, gridCell) {
  const { name, cells, columns } = operand;
  const [height, width] = name === "B" ? [columns, cells.length / columns] : [cells.length / columns, columns];
  const rows = range(height).map((row) => ({
    name: String(row),
    cells: range(width).map((column) => {
      const cell = cells[name === "B" ? column * columns + row : row * columns + column];
      const style = laneColour(cell.holder[0]);
      return gridCell(
        cell,
        html("td", { class: cell.fault ? "tint wrong" : "tint", style, "data-lane": cell.holder[0] }),
      );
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
