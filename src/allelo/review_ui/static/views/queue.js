/** @file The search box, the filter, and one page of the list of plots. */

/** @import { Plot } from "../api.js" */
import { createElement, getButton, getElement, getTypedElement } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { findPlotOffset, openPlot, searchPlots, loadAdjacentPage } from "../model/navigation.js";
import { applyPendingGrade } from "../model/points.js";
import { observeState, overview, state, updateState } from "../model/state.js";
import { createBadges } from "./badges.js";

/** @type {WeakMap<Plot, HTMLElement>} Reused, so that a save cannot replace an item mid-click. */
const items = new WeakMap();
/** @type {Plot | null} The plot last scrolled to; a save must not scroll the list back to it. */
let scrolledPlot = null;

export function mountQueue() {
  const searchInput = getTypedElement("search", HTMLInputElement);
  const filterSelect = getTypedElement("queue-filter", HTMLSelectElement);
  searchInput.oninput = () => searchPlots({ search: searchInput.value.trim() });
  filterSelect.onchange = () => searchPlots({ filter: filterSelect.value });
  getButton("previous-page").onclick = () => loadAdjacentPage(-1);
  getButton("next-page").onclick = () => loadAdjacentPage(1);
  observeState(["search", "filter"], () => {
    if (searchInput.value.trim() !== state.search) searchInput.value = state.search;
    filterSelect.value = state.filter;
  });
  observeState(["page", "commands"], renderPage);
  observeState(["page", "plot"], markOpenPlot);
}

function renderPage() {
  const { page } = state;
  const list = getElement("queue");
  list.ariaBusy = String(!page);
  if (!page) return;
  const end = page.start + page.plots.length;
  const range = `${formatNumber(page.start + 1)}–${formatNumber(end)}`;
  getElement("match-count").textContent = page.n_matches
    ? `${range} of ${formatCount(page.n_matches, "plot")}`
    : "No plot matches";
  getButton("previous-page").disabled = page.start === 0;
  getButton("next-page").disabled = end >= page.n_matches;
  for (const [offset, plot] of page.plots.map(applyPendingGrade).entries()) {
    const item = items.get(plot) ?? createItem(plot);
    items.set(plot, item);
    item.ariaCurrent = String(plot.queue_index === state.plot?.queue_index);
    const oldItem = list.children[offset];
    if (!oldItem) list.append(item);
    else if (oldItem !== item) oldItem.replaceWith(item);
  }
  while (list.children.length > page.plots.length) list.lastElementChild?.remove();
}

/** @param {Plot} plot */
function createItem(plot) {
  const onclick = () => {
    if (!state.page) return undefined; // a search is about to replace this list
    updateState({ tab: "plot" });
    return openPlot(plot);
  };
  return createElement(
    "li",
    {},
    createElement(
      "button",
      { onclick, title: plot.reasons ?? "" },
      createElement("b", {}, plot.marker),
      createBadges(plot),
      overview.plates.length > 1 &&
        plot.plate !== null &&
        createElement("span", { className: "plate" }, plot.plate),
      createElement("small", {}, plot.reasons),
    ),
  );
}

function markOpenPlot() {
  const { children } = getElement("queue");
  const openOffset = findPlotOffset();
  for (const [offset, item] of [...children].entries()) {
    item.ariaCurrent = String(offset === openOffset);
  }
  if (state.plot !== scrolledPlot) children[openOffset]?.scrollIntoView({ block: "nearest" });
  scrolledPlot = state.plot;
}
