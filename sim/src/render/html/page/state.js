// What the reader has chosen. The view and its settings are kept in the URL, so that links, reloading and the back button
// work. The history's entries also keep how far the page was scrolled, the theme, and how each other view was left.

/** Settings that are not about one sample, and so stay when another is chosen. */
const LASTING_SETTINGS = ["cells-show", "tiles-of"];

/** @type {{ theme: string, views: Record<string, string> }} */
export const memory = history.state?.memory ?? { theme: "", views: {} };
let settings = new URLSearchParams();
let shownHash = "";

/** Takes the settings from the URL, after it has changed. */
export function readSettings() {
  shownHash = location.hash;
  settings = new URLSearchParams(shownHash.slice(1));
}

/**
 * A setting, which is a whole number from 0 to `most`.
 * @param {string} name
 */
export function setting(name, otherwise = 0, most = Infinity) {
  const number = Number.parseInt(settings.get(name) ?? "", 10);
  return number >= 0 && number <= most ? number : otherwise;
}

/**
 * Changes settings. `null` removes one.
 * @param {Record<string, number | null>} changes
 */
export function remember(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) settings.delete(name);
    else settings.set(name, String(Math.round(value)));
  }
}

export function route() {
  return { launch: setting("launch"), view: settings.get("view") ?? "overview", item: setting("item") };
}

/** Writes the state to the history. Browsers limit how often that may be done, so it waits for the end of a gesture. */
export function saveState() {
  // A link has been followed, and its view is yet to be drawn.
  if (location.hash !== shownHash) return;
  const { launch, view } = route();
  const hash = settings.size > 0 ? `#${settings}` : "";
  memory.views[`${launch} ${view}`] = hash;
  history.replaceState({ memory, scroll: scrollY }, "", hash || undefined);
  shownHash = location.hash;
}

/**
 * @param {string} view
 * @param {number} item A sample's position, or in the source view a PTX line.
 * @param {Record<string, number>} more Further settings, or another launch.
 */
export function linkTo(view, item = 0, { launch = route().launch, ...more } = {}) {
  const rest = Object.entries(more).map(([name, value]) => `&${name}=${value}`);
  return `#${launch ? `launch=${launch}&` : ""}view=${view}${item ? `&item=${item}` : ""}${rest.join("")}`;
}

/**
 * A link to a view as the reader has left it.
 * @param {string} view
 */
export function linkBackTo(view, launch = route().launch) {
  return memory.views[`${launch} ${view}`] || linkTo(view, 0, { launch });
}

/**
 * A link to another sample of this view.
 * @param {number} item
 */
export function linkToSample(item) {
  const lasting = LASTING_SETTINGS.filter((name) => settings.has(name)).map((name) => [name, setting(name)]);
  return linkTo(route().view, item, Object.fromEntries(lasting));
}

/** @param {string} link */
export function follow(link) {
  saveState();
  location.assign(link);
}
