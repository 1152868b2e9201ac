// A pane of code, whose lines can be shaded and chosen.

import { html, markOnly, sortedUnique } from "./dom.js";
import { counted, thousands } from "./words.js";

const PTX_TOKENS = /(\/\/.*)|(?<=^\s*(?:@!?%?\w+\s+)?)([a-z][\w.:]*)/g;
const SOURCE_TOKENS =
  /(\/\/.*|^\s*\/?\*(?: .*|\*.*|\/|$)|(?<=^|\s)# .*)|\b(for|while|if|else|return|def|fn|let|const|constexpr|auto|void|template|asm|__\w+__|__sync\w+)\b/g;

/**
 * Marks up comments and keywords.
 * @param {string} text
 * @param {RegExp} tokens A pattern whose first group matches a comment, and whose second matches a keyword.
 */
function highlighted(text, tokens) {
  const tags = /** @type {const} */ (["i", "b"]);
  return text.split(tokens).map((part, index) => (index % 3 && part ? html(tags[(index % 3) - 1], {}, part) : part));
}

/**
 * @param {object} pane
 * @param {Excerpt} pane.excerpt
 * @param {boolean} pane.isPtx
 * @param {Set<number>} pane.live The lines that have instructions. Only they can be chosen.
 * @param {(line: number) => Content} pane.after The content to show below a line.
 * @param {(line: number) => void} pane.choose
 */
export function listing({ excerpt, isPtx, live, after, choose }) {
  const element = html("div", { class: "listing", role: "group", "aria-label": isPtx ? "PTX" : "Source" });
  /** @type {Map<number, HTMLElement>} */
  const rows = new Map();
  const numbers = sortedUnique([...Object.keys(excerpt.lines).map(Number), ...(isPtx ? [] : live)]);
  numbers.forEach((line, index) => {
    // The PTX has short gaps all over, where its `.loc` lines were.
    const gap = line - (numbers[index - 1] ?? 0) - 1;
    if (gap > (isPtx ? 24 : 0)) element.append(html("div", { class: "gap" }, `${counted(gap, "line")} left out`));
    const text = html("code", {}, highlighted(excerpt.lines[line] ?? "", isPtx ? PTX_TOKENS : SOURCE_TOKENS));
    const row = html(
      "div",
      { class: "line", "data-line": line },
      html("span", { class: "cost" }),
      html("span", { class: "at" }, String(line)),
      text,
    );
    if (live.has(line)) {
      row.tabIndex = rows.size ? -1 : 0;
      rows.set(line, row);
    }
    element.append(html("div", {}, row, after(line)));
  });

  const order = [...rows.values()];
  /** @param {Event} event */
  const rowOf = ({ target }) => order.indexOf(/** @type {HTMLElement} */ (target));
  element.addEventListener("focusin", (event) => rowOf(event) >= 0 && choose(Number(order[rowOf(event)].dataset.line)));
  element.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    if (!step || rowOf(event) < 0) return;
    event.preventDefault();
    order[Math.max(0, Math.min(rowOf(event) + step, order.length - 1))].focus();
  });

  return {
    element,

    /** @param {Map<number, number>} costs */
    shade(costs) {
      const worst = [...costs.values()].reduce((a, b) => Math.max(a, b), 1);
      for (const [line, row] of rows) {
        const cost = costs.get(line) ?? 0;
        row.style.setProperty("--heat", String(cost && 0.15 + (0.85 * cost) / worst));
        row.classList.toggle("hot", cost > 0);
        row.children[0].textContent = cost ? thousands(cost) : "";
      }
    },

    /**
     * Marks some lines, and scrolls `main` into view.
     * @param {number[]} lines
     * @param {number} main
     */
    show(lines, main) {
      markOnly(
        element,
        "chosen",
        lines.map((line) => rows.get(line)),
      );
      const row = rows.get(main);
      if (!row) return;
      for (const other of element.querySelectorAll('.line[tabindex="0"]')) other.setAttribute("tabindex", "-1");
      row.tabIndex = 0;
      const top = row.offsetTop - element.scrollTop;
      const isInSight = top >= 0 && top + row.offsetHeight <= element.clientHeight;
      if (!isInSight && !element.contains(document.activeElement))
        element.scrollTop = row.offsetTop - element.clientHeight / 3;
    },
  };
}
