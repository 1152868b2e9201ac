// A table of cells to point at, with the mouse or with the arrow keys.

import { html } from "./dom.js";

/**
 * @typedef {object} GridCell
 * @property {HTMLTableCellElement} element
 * @property {() => void} [point] Called when the cell is pointed at. The keys skip cells without it.
 * @property {(isStep: boolean) => void} [pick] Called for a click or Enter, and when an arrow key steps onto the cell.
 */

/**
 * The style of a lane's colour. The four lanes of a quad are shades of one hue.
 * @param {number} lane
 */
export function laneColour(lane) {
  return `--hue: ${20 + 45 * (lane >> 2) + 7 * (lane & 3)}; --shade: ${lane & 3}`;
}

/** @param {number} bank */
export function bankColour(bank) {
  return `--hue: ${20 + 11.25 * bank}; --shade: 1`;
}

/**
 * @param {string} label
 * @param {string[]} columns The headings of the columns.
 * @param {{ name: string, cells: GridCell[] }[]} rows
 */
export function cellGrid(label, columns, rows) {
  const focusable = rows.map((row) => row.cells.filter((cell) => cell.point)).filter((cells) => cells.length > 0);
  let current = focusable[0]?.[0];
  focusable.forEach((cells, row) => {
    cells.forEach((cell, column) => {
      cell.element.tabIndex = cell === current ? 0 : -1;
      cell.element.addEventListener("pointerenter", () => cell.point?.());
      cell.element.addEventListener("focus", () => {
        current.element.tabIndex = -1;
        current = cell;
        cell.element.tabIndex = 0;
        cell.point?.();
      });
      cell.element.addEventListener("keydown", (event) => {
        const next = neighbour(focusable, row, column, event.key);
        if (next) event.preventDefault();
        next?.element.focus();
        next?.pick?.(true);
        if (event.key === "Enter") cell.pick?.(false);
      });
      cell.element.addEventListener("click", () => cell.pick?.(false));
    });
  });

  const heads = columns.map((name) => html("th", { scope: "col" }, name));
  const body = rows.map(({ name, cells }) => {
    const elements = cells.map((cell) => cell.element);
    return html("tr", {}, html("th", { scope: "row" }, name), elements);
  });
  const table = html("table", { class: "cells", role: "grid", "aria-label": label });
  table.append(html("thead", {}, html("tr", {}, html("td"), heads)), html("tbody", {}, body));
  return html("div", { class: "scroller" }, table);
}

/**
 * The cell to which a key moves the focus.
 * @param {GridCell[][]} rows
 * @param {number} row
 * @param {number} column
 * @param {string} key
 */
function neighbour(rows, row, column, key) {
  const rowCells = rows[row];
  /** @param {GridCell} cell */
  const left = (cell) => cell.element.getBoundingClientRect().left;
  /** @param {GridCell} cell */
  const distance = (cell) => Math.abs(left(cell) - left(rowCells[column]));
  /** @param {GridCell[]} cells */
  const nearest = (cells = rowCells) => cells.reduce((best, cell) => (distance(cell) < distance(best) ? cell : best));
  switch (key) {
    case "ArrowLeft":
      return rowCells[Math.max(column - 1, 0)];
    case "ArrowRight":
      return rowCells[column + 1] ?? rowCells[column];
    case "ArrowUp":
      return nearest(rows[row - 1]);
    case "ArrowDown":
      return nearest(rows[row + 1]);
    case "Home":
      return rowCells[0];
    case "End":
      return rowCells.at(-1);
    default:
      return undefined;
  }
}
