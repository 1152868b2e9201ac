// The tile around a request, coloured by bank. Each cell keeps its place when the layout changes, and gets another bank.

import { html, range, sorted } from "./dom.js";
import { bankColour, cellGrid } from "./grid.js";

const TILE_ROWS = 32;
const TILE_COLUMNS = 32;

/** @param {number} address */
export function bankOf(address) {
  return Math.floor(address / 4) % 32;
}

/**
 * What `Relayout::apply` does to an offset.
 * @param {Relayout | null} change
 * @param {number} offset
 * @returns {number}
 */
function moved(change, offset) {
  if (change?.kind === "unpadding") {
    const dense = Math.floor(offset / change.pitch) * change.width + (offset % change.pitch);
    return moved(change.swizzle && { kind: "swizzle", ...change.swizzle }, dense);
  }
  if (change?.kind === "swizzle")
    return offset ^ ((offset >> change.shift) & (((1 << change.bits) - 1) << change.base));
  return change ? offset + Math.floor(offset / change.pitch) * change.by : offset;
}

/**
 * The numbers that must be shown, with those around them if all fit in `room`.
 * @param {number[]} needed
 * @param {number} room
 * @param {number} end
 */
function stretch(needed, room, end) {
  const [first, last] = [Math.min(...needed), Math.max(...needed)];
  const start = end <= room ? 0 : first;
  const length = Number.isFinite(end) ? Math.min(room, end - start) : last + 1 - start;
  return last < start + room ? range(length).map((index) => start + index) : sorted(needed);
}

/**
 * @param {BankRequest} request
 * @param {BankLayout} layout
 * @param {number[]} lanes Those that take part.
 * @param {(element: HTMLTableCellElement, lanes: number[]) => import("./grid.js").GridCell} laneCell
 */
export function tileGrid(request, layout, lanes, laneCell) {
  const [{ start, pitch }, unit] = [request.tile, Math.max(request.bytes, 4)];
  const offsets = lanes.map((lane) => request.layouts[0].addresses[lane] - start);
  const rows = stretch(
    offsets.map((offset) => Math.floor(offset / pitch)),
    TILE_ROWS,
    Infinity,
  );
  const columns = stretch(
    offsets.map((offset) => Math.floor((offset % pitch) / unit)),
    unit > 4 ? TILE_COLUMNS / 2 : TILE_COLUMNS,
    Math.ceil(pitch / unit),
  );
  const body = rows.map((row) => {
    const cells = columns.map((column) => {
      const offset = row * pitch + column * unit;
      const bank = bankOf(start + moved(layout.change, offset));
      const own = lanes.filter((_, index) => offsets[index] >= offset && offsets[index] < offset + unit);
      const element = html(
        "td",
        { class: own.length ? "tint touched" : "tint", style: bankColour(bank) },
        String(bank),
      );
      return own.length ? laneCell(element, own) : { element };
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
