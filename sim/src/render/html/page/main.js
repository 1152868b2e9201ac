// The frame of the page: the verdict, the tabs, and the view that the URL names.

import { banksView } from "./banks.js";
import { emptyView, menu } from "./controls.js";
import { fill, html } from "./dom.js";
import { fragmentsView } from "./fragments.js";
import { mismatchView } from "./mismatch.js";
import { overview } from "./overview.js";
import { pipelineView } from "./pipeline.js";
import { sourceView } from "./source.js";
import { follow, linkBackTo, memory, readSettings, route, saveState } from "./state.js";
import { counted } from "./words.js";

/** @type {Launch[]} */
const LAUNCHES = JSON.parse(document.getElementById("data")?.textContent ?? "[]");

/** @type {{ name: string, render: (launch: Launch, item: number) => Content, kinds: string[] }[]} */
const VIEWS = [
  { name: "Overview", render: overview, kinds: [] },
  { name: "Source", render: sourceView, kinds: [] },
  { name: "Banks", render: banksView, kinds: ["bank-conflict"] },
  { name: "Fragments", render: fragmentsView, kinds: ["wrong-fragment"] },
  { name: "Pipeline", render: pipelineView, kinds: ["race", "async-hazard"] },
  { name: "Mismatch", render: mismatchView, kinds: ["mismatch"] },
];

/** @param {RunReport} report */
function verdictOf({ findings, unchecked }) {
  const counts = ["error", "warning", "waived"].map((severity) => ({
    severity,
    noun: severity === "waived" ? "waived finding" : severity,
    count: findings.filter((finding) => finding.severity === severity).length,
  }));
  const present = counts.filter(({ count }) => count > 0);
  const severity = present[0]?.severity ?? (unchecked.length > 0 ? "partial" : "good");
  const sign = { error: "✕", warning: "▲", waived: "○", partial: "○" }[severity] ?? "✓";
  const found = present.map(({ count, noun }) => counted(count, noun)).join(", ") || "no findings";
  return { severity, words: `${sign} ${found}${unchecked.length > 0 ? ", partly checked" : ""}` };
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  memory.theme = style.colorScheme = isDark ? "light" : "dark";
}

/**
 * @param {Launch} launch
 * @param {(typeof VIEWS)[number]} shown
 */
function masthead(launch, shown) {
  const { grid, block, arch, findings } = launch.report;
  const verdict = verdictOf(launch.report);
  const [blocks, threads] = [grid, block].map((extents) => extents.reduce((a, b) => a * b));
  const tabs = VIEWS.map((view, index) => {
    const id = view.name.toLowerCase();
    const count = findings.filter((finding) => view.kinds.includes(finding.kind)).length;
    const attributes = {
      id: `tab-${id}`,
      href: linkBackTo(id),
      "aria-current": view === shown && "page",
      "aria-keyshortcuts": index + 1,
    };
    return html(
      "a",
      attributes,
      html("kbd", { "aria-hidden": "true" }, String(index + 1)),
      view.name,
      count > 0 && html("span", { class: "count", title: counted(count, "finding") }, String(count)),
    );
  });
  const kernels = LAUNCHES.map(({ name, report }) => ({ name: `${name.slice(0, 80)}: ${verdictOf(report).words}` }));
  const choose = (/** @type {number} */ index) => follow(linkBackTo(route().view, index));
  return html(
    "header",
    { class: "masthead" },
    html(
      "div",
      {},
      html("span", { class: "brand" }, "lanescope"),
      html("h1", { title: launch.name }, launch.name),
      html("span", { class: `verdict ${verdict.severity}` }, verdict.words),
      html("span", { class: "hint" }, `${counted(blocks, "block")} of ${counted(threads, "thread")} on ${arch}`),
      LAUNCHES.length > 1 && menu("Kernel", kernels, LAUNCHES.indexOf(launch), choose),
      html("button", { type: "button", id: "theme", onclick: switchTheme }, "Light / dark"),
    ),
    html("nav", { "aria-label": "Views" }, tabs),
  );
}

function render() {
  readSettings();
  document.documentElement.style.colorScheme = memory.theme;
  const { launch: index, view, item } = route();
  const launch = LAUNCHES[index] ?? LAUNCHES[0];
  if (!launch) return void fill(document.body, html("main", {}, emptyView("No kernel was launched.")));
  const shown = VIEWS.find(({ name }) => name.toLowerCase() === view) ?? VIEWS[0];
  const focused = document.activeElement;
  const main = html("main", { tabindex: -1 }, shown.render(launch, item));
  fill(document.body, masthead(launch, shown), main);
  document.title = `${launch.name.slice(0, 80)}: ${verdictOf(launch.report).words} · lanescope`;
  // A menu that has just been used keeps the focus, and a link hands it to the view that it leads to.
  if (focused && focused !== document.body)
    (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
  scrollTo(0, history.state?.scroll ?? 0);
  saveState();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", render);
for (const gesture of ["click", "pointerup", "keyup", "change", "scrollend"]) addEventListener(gesture, saveState);
addEventListener("keydown", (event) => {
  const view = VIEWS[Number(event.key) - 1];
  if (!view || event.ctrlKey || event.metaKey || event.altKey) return;
  // A menu would take the digit as the start of an option's name.
  event.preventDefault();
  if (view.name.toLowerCase() !== route().view) follow(linkBackTo(view.name.toLowerCase()));
});
render();
