/** @file Actions that change which plots are listed and which is open. The latest one wins. */

/** @import { Marker, Plot, Progress, QueuePage } from "../api.js" */
import { requestJson } from "../api.js";
import { clearMarkerCache, fetchMarker, prefetchMarker, storeMarker } from "./marker-cache.js";
import { state, updateState } from "./state.js";

const N_PREFETCHED_PLOTS = 3;
/** Lets the open plot be painted, and a search be typed on, before other markers are loaded. */
const PREFETCH_DELAY_MS = 100;

/** Counts navigations, so that the response to a superseded one is discarded. */
let navigationCount = 0;
/** When the open plot appeared, if the user did not choose it; otherwise -Infinity. */
let automaticOpenTime = -Infinity;

/** Return the milliseconds for which a plot that opened automatically has been displayed. */
export const getDisplayDuration = () => performance.now() - automaticOpenTime;

/** Return the open plot's index in the page, or -1. */
export const findPlotOffset = () =>
  state.page?.plots.findIndex((plot) => plot.queue_index === state.plot?.queue_index) ?? -1;

/**
 * Return a page of the current list that is no older than the last confirmed decision.
 * @param {{ start?: number, anchor?: number | string }} position
 * @returns {Promise<QueuePage>}
 */
async function fetchPage({ start = 0, anchor }) {
  const { search, filter, listId } = state;
  const query = new URLSearchParams({ search, filter, list_id: listId, start: String(start) });
  if (anchor !== undefined) query.set("anchor", String(anchor));
  /** @type {QueuePage} */
  const page = await requestJson(`queue?${query}`);
  return page.progress.revision < state.progress.revision ? fetchPage({ start, anchor }) : page;
}

/**
 * Close the plot, load a page, and open the plot that `choosePlot` returns.
 * @param {Parameters<typeof fetchPage>[0]} position
 * @param {(plots: Plot[]) => Plot | undefined} choosePlot
 */
async function loadPage(position, choosePlot, isAutomatic = false) {
  const navigation = ++navigationCount;
  updateState({ plot: null, marker: null, selection: new Set(), gallerySelection: new Set() });
  const page = await fetchPage(position);
  if (navigation !== navigationCount) return;
  // The page's revision vouches for the gallery's thumbnails, so they must not be older.
  if (page.progress.revision > state.progress.revision + state.commands.length) {
    clearMarkerCache();
    if (state.commands.length === 0) updateState({ progress: page.progress });
  }
  const plot = choosePlot(page.plots);
  if (plot) prefetchMarker(plot.row); // the server reads it while the list is rendered
  updateState({ page });
  if (plot) await openPlot(plot, isAutomatic);
}

/**
 * List the plots that match, and open the first, or the one with the queue index `anchor`.
 * @param {{ search?: string, filter?: string }} query
 * @param {string} [anchor]
 */
export function searchPlots(query, anchor) {
  updateState({ ...query, listId: crypto.randomUUID(), page: null });
  return loadPage(
    { anchor },
    (plots) => plots.find((plot) => String(plot.queue_index) === anchor) ?? plots[0],
  );
}

/**
 * Open a plot with an empty selection, and prefetch its neighbours.
 * @param {Plot} plot
 * @param {boolean} isAutomatic Whether it opens as a side effect of a decision.
 */
export async function openPlot(plot, isAutomatic = false) {
  const navigation = ++navigationCount;
  updateState({ plot, marker: null, selection: new Set(), hoveredPoint: null, hoveredGroup: null });
  const marker = await fetchMarker(plot.row);
  if (navigation !== navigationCount) return;
  updateState({ marker });
  automaticOpenTime = isAutomatic ? performance.now() : -Infinity;
  await new Promise((resolve) => setTimeout(resolve, PREFETCH_DELAY_MS));
  if (!state.page) return;
  const rows = [...state.page.plots.map(({ row }) => row), ...state.page.next_rows];
  const offset = findPlotOffset();
  for (const row of rows.slice(Math.max(offset - 1, 0), offset + 1 + N_PREFETCHED_PLOTS)) {
    if (navigation === navigationCount) await prefetchMarker(row);
  }
}

/**
 * Open any plot, and show its page of the list if it is listed.
 * @param {Plot} plot
 */
export function revealPlot(plot, isAutomatic = false) {
  const { page } = state;
  if (page?.plots.some((other) => other.queue_index === plot.queue_index)) {
    return openPlot(plot, isAutomatic);
  }
  return loadPage({ start: page?.start, anchor: plot.queue_index }, () => plot, isAutomatic);
}

/**
 * Open the next (1) or previous (-1) plot of the list, if there is one.
 * @param {1 | -1} direction
 */
export async function openNeighbour(direction, isAutomatic = false) {
  if (!state.page || !state.plot) return;
  const plot = state.page.plots[findPlotOffset() + direction];
  if (plot) await openPlot(plot, isAutomatic);
  else await loadAdjacentPage(direction, direction < 0, isAutomatic);
}

/**
 * Show the next (1) or previous (-1) page, if there is one, and open its first or last plot.
 * @param {1 | -1} direction
 */
export async function loadAdjacentPage(direction, opensLast = false, isAutomatic = false) {
  if (!state.page) return;
  const start = state.page.start + direction * state.page.page_size;
  if (start < 0 || start >= state.page.n_matches) return;
  await loadPage({ start }, (plots) => plots.at(opensLast ? -1 : 0), isAutomatic);
}

/**
 * Return the changes of state that show a marker's new data wherever it appears, and cache it.
 * @param {Marker} marker
 */
export function acceptMarker(marker) {
  storeMarker(marker);
  const updates = new Map(marker.plots.map((plot) => [plot.queue_index, plot]));
  const { page } = state;
  return {
    page: page && { ...page, plots: page.plots.map((old) => updates.get(old.queue_index) ?? old) },
    marker: state.marker?.row === marker.row ? marker : state.marker,
  };
}

/** Reload the progress, the page and the open marker, after a change that may affect any plot. */
export async function reloadData() {
  clearMarkerCache();
  const { listId, page: oldPage, plot } = state;
  const [page, marker] = await Promise.all([
    fetchPage({ start: oldPage?.start }),
    plot && fetchMarker(plot.row),
  ]);
  const isSamePage = state.listId === listId && state.page?.start === page.start;
  updateState({
    progress: page.progress,
    page: isSamePage ? page : state.page,
    marker: marker && state.marker?.row === marker.row ? marker : state.marker,
  });
}

/** Reload the data if another tab has changed them. */
export async function checkForChanges() {
  /** @type {Progress} */
  const { revision } = await requestJson("progress");
  if (revision > state.progress.revision && state.commands.length === 0) await reloadData();
}
