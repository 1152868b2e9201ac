// The tile around a request, coloured by bank. When the layout changes, a cell keeps its position and changes its bank.

import { html, range, sortedUnique } from "./dom.js";
import { bankColour, cellGrid } from "./grid.js";

const TILE_ROWS = 32;
const TILE_COLUMNS = 32;

/** @param {number} address */
export function bankOf(address) {
  return Math.floor(address / 4) % 32;
}

/**
 * An offset under a change of layout, as `Relayout::apply` computes it in Rust.
 * @param {Relayout | null} change
 * @param {number} offset
 * @returns {number}
 */
function relayoutOffset(change, offset) {
  if (change?.kind === "unpadding") {
    const dense = Math.floor(offset / change.pitch) * change.width + (offset % change.pitch);
    return relayoutOffset(change.swizzle && { kind: "swizzle", ...change.swizzle }, dense);
  }
  if (change?.kind === "swizzle")
    return offset ^ ((offset >> change.shift) & (((1 << change.bits) - 1) << change.base));
  return change ? offset + Math.floor(offset / change.pitch) * change.by : offset;
}

/**
 * The row or column indices to show: a contiguous range around the `needed` ones if that fits in `room`, and otherwise
 * just the needed ones.
 * @param {number[]} needed
 * @param {number} room
 * @param {number} end
 */
function shownIndices(needed, room, end) {
  const first = Math.min(...needed);
  const last = Math.max(...needed);
  const start = end <= room ? 0 : first;
  const length = Number.isFinite(end) ? Math.min(room, end - start) : last + 1 - start;
  return last < start + room ? range(length).map((index) => start + index) : sortedUnique(needed);
}

/**
 * @param {BankRequest} request
 * @param {BankLayout} layout
 * @param {number[]} lanes The active lanes.
 * @param {(element: HTMLTableCellElement, lanes: number[]) => import("./grid.js").GridCell} laneCell
 */
export function tileGrid(request, layout, lanes, laneCell) {
  const { start, pitch } = request.tile;
  const unit = Math.max(request.bytes, 4);
  const offsets = lanes.map((lane) => request.layouts[0].addresses[lane] - start);
  const rows = shownIndices(
    offsets.map((offset) => Math.floor(offset / pitch)),
    TILE_ROWS,
    Infinity,
  );
  const columns = shownIndices(
    offsets.map((offset) => Math.floor((offset % pitch) / unit)),
    unit > 4 ? TILE_COLUMNS / 2 : TILE_COLUMNS,
    Math.ceil(pitch / unit),
  );
  const body = rows.map((row) => {
    const cells = columns.map((column) => {
      const offset = row * pitch + column * unit;
      const bank = bankOf(start + relayoutOffset(layout.change, offset));
      const cellLanes = lanes.filter((_, index) => offsets[index] >= offset && offsets[index] < offset + unit);
      const element = html(
        "td",
        { class: cellLanes.length ? "tint touched" : "tint", style: bankColour(bank) },
        String(bank),
      );
      return cellLanes.length ? laneCell(element, cellLanes) : { element };
    });
    return { name: String(row), cells };
  });
  const grid = cellGrid(
    "The tile by bank",
    columns.map((column, i) => (unit > 4 || i % 4 === 0 ? String(column * unit) : "")),
    body,
  );
  grid.classList.add(unit > 4 ? "wide-tile" : "tile");
  return grid;
}
