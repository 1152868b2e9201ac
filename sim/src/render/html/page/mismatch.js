// The wrong elements of an output under the tiles of its blocks and warps, and the history of an element.

import { emptyView, panel, quotePlace, readout, sampleMenu, toggle } from "./controls.js";
import { fill, html, range, svg } from "./dom.js";
import { findingCard } from "./finding.js";
import { remember, setting } from "./state.js";
import { counted, prose } from "./words.js";

/** The most pixels of the picture, and on a side of one cell. */
const MAP_WIDTH = 512;
const MAP_HEIGHT = 432;
const MAX_CELL_PIXELS = 24;
/** @type {Record<string, [rows: number, columns: number]>} */
const ARROW_STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/**
 * An element's name, as in `O[3, 17]`.
 * @param {MismatchMap} map
 * @param {number} index
 */
function elementName({ tensor, shape }, index) {
  const stride = (/** @type {number} */ axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1);
  return `${tensor}[${shape.map((extent, axis) => Math.floor(index / stride(axis)) % extent).join(", ")}]`;
}

/**
 * The row and the column of the cell that an element lies in.
 * @param {MismatchMap} map
 * @param {number} index
 */
function cellOfElement({ width, cell }, index) {
  return [Math.floor(index / width / cell[0]), Math.floor((index % width) / cell[1])];
}

/**
 * The path along all edges between cells for which `key` differs.
 * @param {MismatchMap} map
 * @param {(writer: [number, number] | null) => string} key
 */
function tileEdges({ writers, columns }, key) {
  const edges = writers.map((writer, at) => {
    const [x, y] = [at % columns, Math.floor(at / columns)];
    const left = x > 0 && key(writers[at - 1]) !== key(writer) ? `M${x} ${y}v1` : "";
    return left + (y > 0 && key(writers[at - columns]) !== key(writer) ? `M${x} ${y}h1` : "");
  });
  return edges.join("");
}

/**
 * The path of the cells that pass a test.
 * @param {MismatchMap} map
 * @param {(at: number) => boolean} test
 */
function cellsWhere({ wrong, columns }, test) {
  const square = (/** @type {number} */ at) => `M${at % columns} ${Math.floor(at / columns)}h1v1h-1z`;
  return range(wrong.length).filter(test).map(square).join("");
}

/**
 * The number of elements in a cell. Those at the edges may have fewer than the others.
 * @param {MismatchMap} map
 * @param {number} at
 */
function elementsOfCell({ shape, width, cell, columns }, at) {
  const length = shape.reduce((a, b) => a * b, 1);
  const first = Math.floor(at / columns) * cell[0] * width + (at % columns) * cell[1];
  const across = Math.min(cell[1], width - (at % columns) * cell[1]);
  const wholeRows = Math.min(cell[0], Math.max(0, Math.floor((length - first - across) / width) + 1));
  return wholeRows * across + (wholeRows < cell[0] ? Math.max(0, length - first - wholeRows * width) : 0);
}

/**
 * What is known of a cell: its first wrong element or else its first, and who has written it.
 * @param {RunReport} report
 * @param {MismatchMap} map
 * @param {number} at
 */
function describeCell({ grid }, map, at) {
  const first = Math.floor(at / map.columns) * map.cell[0] * map.width + (at % map.columns) * map.cell[1];
  const [index, actual, expected] = map.examples[at] ?? [first];
  const count = elementsOfCell(map, at);
  const [block, warp] = map.writers[at] ?? [];
  const place = (/** @type {number} */ it) =>
    `(${it % grid[0]},${Math.floor(it / grid[0]) % grid[1]},${Math.floor(it / grid[0] / grid[1])})`;
  const facts = [
    actual === undefined ? "agrees" : `is ${actual}, expected ${expected}`,
    count > 1 && `${map.wrong[at]} of the cell's ${count} elements wrong`,
    (count > 1 ? "its first " : "") +
      (block === undefined ? "never written" : `written by block ${place(block)}, warp ${warp}`),
  ];
  return { index, facts: count > 0 ? facts.filter(Boolean).join("; ") : "lies past the end" };
}

/**
 * @param {Launch} launch
 * @param {MismatchMap} map
 * @param {ElementHistory} history
 * @param {number} asked The element that the user has chosen, which may be another.
 */
function historyContent(launch, map, history, asked) {
  const lines = (/** @type {[Place, string][]} */ all) =>
    all.map(([place, text]) => html("li", {}, quotePlace(launch, place), html("p", {}, prose(text))));
  const name = elementName(map, asked);
  const other = `This is the nearest element whose history the page holds. \`inspect --why '${name}'\` gives that of \`${name}\`.`;
  return [
    html("h2", {}, history.is_wrong && html("span", { class: "wrong-sign" }, "✕ "), prose(history.headline)),
    asked !== history.index && html("p", { class: "hint" }, prose(other)),
    html("ol", { "aria-label": "Its computation, backwards" }, lines(history.stages)),
    history.decisions.length > 0 && html("h2", {}, "Decided by"),
    html("ol", { "aria-label": "Decided by" }, lines(history.decisions)),
  ];
}

/**
 * @param {MismatchMap} map
 * @param {number} rows
 */
function mismatchPicture(map, rows) {
  const pixels = Math.min(MAX_CELL_PIXELS, Math.floor(MAP_HEIGHT / rows), Math.floor(MAP_WIDTH / map.columns));
  const isWhole = (/** @type {number} */ at) => map.wrong[at] > 0 && map.wrong[at] === elementsOfCell(map, at);
  const dots = map.histories.map(({ index }) => {
    const [row, column] = cellOfElement(map, index);
    return svg("circle", { cx: column + 0.5, cy: row + 0.5, r: 4 / pixels });
  });
  const attributes = {
    viewBox: `0 0 ${map.columns} ${rows}`,
    width: pixels * map.columns,
    tabindex: 0,
    role: "application",
    "aria-label": `The elements of ${map.tensor}`,
  };
  return svg(
    "svg",
    attributes,
    svg("path", { class: "agreeing", d: cellsWhere(map, (at) => elementsOfCell(map, at) > 0) }),
    svg("path", { class: "all-wrong", d: cellsWhere(map, isWhole) }),
    svg("path", { class: "some-wrong", d: cellsWhere(map, (at) => map.wrong[at] > 0 && !isWhole(at)) }),
    svg("path", { class: "warp-edges", d: tileEdges(map, String) }),
    svg("path", { class: "block-edges", d: tileEdges(map, (writer) => String(writer?.[0])) }),
    dots,
  );
}

/**
 * @param {Launch} launch
 * @param {number} item
 */
export function mismatchView(launch, item) {
  const map = launch.maps[item] ?? launch.maps[0];
  if (!map) {
    // A difference from the hardware has no map.
    const cards = launch.report.findings.flatMap(({ kind }, at) =>
      kind === "mismatch" ? [findingCard(launch, at)] : [],
    );
    if (cards.length > 0) return html("div", { class: "stack" }, cards);
    const agreeing = launch.report.agreements?.length;
    return emptyView(
      agreeing ? "All outputs agree with what is expected." : "No output was found to differ from a reference.",
    );
  }
  const rows = map.wrong.length / map.columns;
  const picture = mismatchPicture(map, rows);
  const cursor = picture.appendChild(svg("rect", { class: "cursor", width: 1, height: 1 }));
  const status = readout();
  const story = html("section", { class: "panel history", "aria-label": "History" });
  let chosen = [0, 0];

  const point = (/** @type {number[]} */ [row, column]) => {
    const { index, facts } = describeCell(launch.report, map, row * map.columns + column);
    fill(status, html("code", {}, elementName(map, index)), facts);
    return index;
  };
  const choose = (/** @type {number[]} */ [row, column]) => {
    chosen = [Math.max(0, Math.min(row, rows - 1)), Math.max(0, Math.min(column, map.columns - 1))];
    remember({ row: chosen[0], column: chosen[1] });
    cursor.setAttribute("y", String(chosen[0]));
    cursor.setAttribute("x", String(chosen[1]));
    const asked = point(chosen);
    const distance = (/** @type {ElementHistory} */ { index }) =>
      Math.hypot(...cellOfElement(map, index).map((at, axis) => at - chosen[axis]));
    const [nearest] = map.histories.toSorted((a, b) => distance(a) - distance(b));
    const command = prose(`\`inspect --why '${elementName(map, asked)}'\` gives this element's history.`);
    fill(story, nearest ? historyContent(launch, map, nearest, distance(nearest) ? asked : nearest.index) : command);
  };
  const cellUnder = (/** @type {MouseEvent} */ { clientX, clientY }) => {
    const { left, top, width, height } = picture.getBoundingClientRect();
    /** @type {(share: number, count: number) => number} */
    const part = (share, count) => Math.max(0, Math.min(Math.floor(share * count), count - 1));
    return [part((clientY - top) / height, rows), part((clientX - left) / width, map.columns)];
  };
  picture.addEventListener("pointermove", (event) => point(cellUnder(event)));
  picture.addEventListener("pointerleave", () => point(chosen));
  picture.addEventListener("click", (event) => choose(cellUnder(event)));
  picture.addEventListener("keydown", (event) => {
    const step = ARROW_STEPS[event.key];
    if (!step) return;
    event.preventDefault();
    choose(chosen.map((at, axis) => at + step[axis]));
    cursor.scrollIntoView({ block: "nearest" });
  });

  const showTiles = (/** @type {number} */ level) => picture.setAttribute("data-tiles", String(level));
  const scale =
    map.cell[0] * map.cell[1] > 1 &&
    ` A cell is ${counted(map.cell[0], "row")} by ${counted(map.cell[1], "column")}, and pale if only some are wrong.`;
  const hint = [
    "Wrong elements are red, and those with a dot have their history here. Click one, or use the arrow keys.",
    scale,
  ];
  const toolbar = [
    launch.maps.length > 1 &&
      sampleMenu(
        "Output",
        launch.maps.map(({ tensor }) => ({ name: tensor })),
        item,
      ),
    toggle("Tiles of", ["nothing", "blocks", "blocks and warps"], 2, showTiles),
  ];
  const [row, column] = cellOfElement(map, map.histories[0]?.index ?? Object.values(map.examples)[0]?.[0] ?? 0);
  choose([setting("row", row), setting("column", column)]);
  const title = `${map.tensor}, ${map.shape.join("×")}`;
  return html(
    "div",
    { class: "mismatch stack" },
    html("div", { class: "toolbar" }, toolbar),
    findingCard(launch, map.finding, true),
    html("div", { class: "beside" }, panel(title, hint, status, picture), story),
  );
}
