// What each line of the PTX costs.

/** The kinds of cost, and their positions in that list. */
export const SHADES = ["excess wavefronts", "stall cycles"];
export const BY_CONFLICTS = 0;
export const BY_STALLS = 1;

/** @type {Map<Launch, Map<number, number>[]>} */
const knownCosts = new Map();

/**
 * For each kind of cost, that of each PTX line.
 * @param {Launch} launch
 */
export function ptxCosts(launch) {
  const known = knownCosts.get(launch);
  if (known) return known;
  /** @type {Map<number, number>} */
  const excess = new Map();
  for (const { ptx_line, wavefronts, ideal } of launch.report.shared)
    excess.set(ptx_line, (excess.get(ptx_line) ?? 0) + wavefronts - ideal);
  const costs = [excess, new Map(Object.entries(launch.stalls).map(([line, cycles]) => [Number(line), cycles]))];
  knownCosts.set(launch, costs);
  return costs;
}

/**
 * @param {number[]} lines
 * @param {Map<number, number>} costs
 */
export function costliest(lines, costs) {
  return lines.reduce((a, b) => ((costs.get(b) ?? 0) > (costs.get(a) ?? 0) ? b : a), lines[0]);
}
