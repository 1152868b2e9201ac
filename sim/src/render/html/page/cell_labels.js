// What the cells of an operand show.

import { html, range } from "./dom.js";

export const CELL_LABELS = ["lane", "register", "element", "value"];

/**
 * The indices in an element's name: 1, 3 and 8 for `A[1, 3, 8]`, and 3 and 8 for `Q[3, :]·K[8, :]`.
 * @param {string | null | undefined} name
 */
function indicesIn(name) {
  const lists = [...(name ?? "").matchAll(/\[([\d:, ]+)\](?=·|$)/g)];
  return lists.flatMap((match) => match[1].split(", ")).filter((index) => index !== ":");
}

/**
 * A function that shortens a name to the axes on which some names differ. If those are fewer than two, the last of the
 * others are added.
 * @param {(string | null | undefined)[]} names
 * @returns {(name: string | null | undefined) => string}
 */
function shortener(names) {
  const axesByRank = [...Map.groupBy(names.map(indicesIn), (indices) => indices.length)].map(([rank, all]) => {
    const varies = (/** @type {number} */ axis) => all.some((indices) => indices[axis] !== all[0][axis]);
    const varying = range(rank).filter(varies);
    const steady = range(rank).filter((axis) => !varies(axis));
    const axes = [...varying, ...steady.slice(Math.max(0, rank - 2))];
    return { rank, axes: axes.sort((a, b) => a - b) };
  });
  return (name) => {
    const indices = indicesIn(name);
    const axes = axesByRank.find(({ rank }) => rank === indices.length)?.axes ?? [];
    return axes.map((axis) => indices[axis]).join(",");
  };
}

/**
 * The label of each cell of an operand. Among elements, a wrong cell has what it holds above what it needs.
 * @param {Operand} operand
 * @param {string} kind One of `CELL_LABELS`.
 * @returns {Content[]}
 */
export function cellLabels({ name, cells }, kind) {
  if (kind === "lane") return cells.map((cell) => String(cell.holder[0]));
  if (kind === "register") return cells.map((cell) => name.toLowerCase() + cell.holder[1]);
  if (kind === "value")
    return cells.map(({ value }) =>
      Number.isFinite(Number(value)) ? String(Number(Number(value).toPrecision(2))) : (value ?? "–"),
    );
  const held = cells.map((cell) => (name !== "D" && (cell.at || cell.fault) && cell.holds) || cell.target);
  const shorten = shortener([...held, ...cells.map((cell) => cell.fault?.needs)]);
  return cells.map(({ fault, value }, index) => {
    const own = shorten(held[index]) || (value === "0" ? "0" : "–");
    if (!fault) return own;
    return [html("span", {}, own), html("b", {}, fault.needs ? `→${shorten(fault.needs) || "–"}` : "✕")];
  });
}
