// The map of tensor memory: which line uses which columns and lanes.

import { lineLink, panel } from "./controls.js";
import { html, range } from "./dom.js";
import { placeName } from "./words.js";

const TENSOR_COLUMNS = 512;
const LANE_GROUPS = 8;

/** @param {ColumnUse} use */
function columnMap({ runs, writes }) {
  const areas = runs.flatMap(([first, count, groups]) =>
    range(LANE_GROUPS)
      .filter((group) => (groups >> group) & 1)
      .map((group) => {
        const title = `lanes ${16 * group}-${16 * group + 15}, columns ${first}-${first + count - 1}`;
        const area = html("i", { class: writes && "written", title });
        area.style.gridArea = `${group + 1} / ${first + 1} / span 1 / span ${count}`;
        return area;
      }),
  );
  const map = html("div", { class: "column-map", "aria-hidden": "true" }, areas);
  map.style.gridTemplateColumns = `repeat(${TENSOR_COLUMNS}, 1fr)`;
  return map;
}

/** @param {Launch} launch */
export function tensorMemoryPanel(launch) {
  const rows = launch.tensor_memory.map((use) => {
    const { instruction, locations, writes, runs } = use;
    const verb = instruction === "tcgen05.dealloc" ? "frees" : writes ? "writes" : "reads";
    const columns = runs.map(([first, count]) => (count > 1 ? `${first}-${first + count - 1}` : first)).join(", ");
    const link = lineLink(launch, locations[0].ptx_line, placeName(locations[locations.length - 1]));
    return html("li", {}, link, ` ${instruction} ${verb} columns ${columns}`, columnMap(use));
  });
  const hint = "Each map has the 512 columns across, and the 128 lanes down.";
  return rows.length > 0 && panel("Tensor memory", hint, html("ul", { class: "column-uses" }, rows));
}
