/**
 * @file The user's decisions. Each takes its target from what is displayed at the moment of the
 * click or key press, and is either submitted or refused with a reason.
 */

/** @import { Call, Grade } from "../api.js" */
import { formatCount } from "../format.js";
import { submitCommand } from "./command-queue.js";
import { getDisplayDuration, openNeighbour } from "./navigation.js";
import { refuseAction } from "./notices.js";
import {
  applyPendingGrade,
  findDisplayedPoints,
  formatPlotName,
  formatSample,
  getColumns,
  getGenotypes,
  getOpenPlot,
  isCallable,
} from "./points.js";
import { overview, state, updateState } from "./state.js";

/** Shorter than a reaction to a new plot, so an action within it was meant for the last plot. */
const MIN_DISPLAY_DURATION_MS = 200;

/** Return the open plot if the user can have seen it; otherwise refuse the action. */
function requireSeenPlot() {
  const open = getOpenPlot();
  if (!open) refuseAction("Nothing was changed: no plot is displayed.");
  else if (getDisplayDuration() >= MIN_DISPLAY_DURATION_MS) return open;
  else refuseAction(`Nothing was changed: ${formatPlotName(open.plot)} had only just appeared.`);
  return null;
}

/**
 * @param {Grade} grade
 * @param {string} subject Names the plots in messages.
 * @param {number[]} queueIndices The displayed plots that are graded.
 * @param {number} seenRevision
 * @param {object} target Identifies the plots to the server, if `queueIndices` are not all of them.
 */
function submitGrades(grade, subject, queueIndices, seenRevision, target = {}) {
  const body = { grade, queue_indices: queueIndices, ...target };
  const grades = { queueIndices, grade };
  submitCommand({ label: `${grade} ${subject}`, path: "grades", body, seenRevision, grades });
}

/**
 * Grade the open plot and open the next or, in the gallery, grade the selected plots.
 * @param {Grade} grade
 */
export function gradePlots(grade) {
  if (state.tab === "gallery") {
    const indices = [...state.gallerySelection];
    if (!state.page || indices.length === 0) return refuseAction("Select some plots first.");
    submitGrades(grade, formatCount(indices.length, "plot"), indices, state.page.progress.revision);
    return updateState({ gallerySelection: new Set() });
  }
  const open = requireSeenPlot();
  if (!open) return undefined;
  submitGrades(grade, formatPlotName(open.plot), [open.plot.queue_index], open.marker.revision);
  return openNeighbour(1, true);
}

/**
 * Grade the listed plots that have no manual grade, once the user has confirmed it.
 * @param {Grade} grade
 */
export function gradeList(grade) {
  const { page, listId } = state;
  if (!page?.n_matches) return;
  const subject = `the ${formatCount(page.n_matches, "listed plot")}`;
  const note = "Those already graded in review keep their grades. One undo takes it back.";
  if (!confirm(`Mark ${subject} as ${grade}ed? ${note}`)) return;
  const unreviewed = page.plots.filter((plot) => !applyPendingGrade(plot).is_reviewed);
  const indices = unreviewed.map((plot) => plot.queue_index);
  submitGrades(grade, subject, indices, page.progress.revision, { list_id: listId });
}

/**
 * Change the selection. Points that cannot be called are left out.
 * @param {number[]} indices
 * @param {{ shiftKey: boolean, altKey: boolean }} modifiers Shift adds, and Alt removes.
 */
export function selectPoints(indices, { shiftKey, altKey } = { shiftKey: false, altKey: false }) {
  const { marker, selection } = state;
  const points = new Set(indices.filter((index) => marker && isCallable(marker.columns, index)));
  const isToggledOff = shiftKey && indices.length === 1 && selection.has(indices[0]);
  if (altKey || isToggledOff) updateState({ selection: selection.difference(points) });
  else updateState({ selection: shiftKey ? selection.union(points) : points });
}

/**
 * Submit those of `requested` that differ from the displayed calls, and clear the selection.
 * @param {NonNullable<ReturnType<typeof getOpenPlot>>} open
 * @param {[number, Call][]} requested Observations and their new calls.
 */
function submitCalls({ marker, plot }, requested) {
  const { call } = getColumns(marker);
  const calls = new Map(requested.filter(([index, newCall]) => newCall !== call[index]));
  if (calls.size === 0) return refuseAction("Nothing was changed: the points have those calls.");
  submitCommand({
    label: `set ${formatCount(calls.size, "call")} of ${plot.marker}`,
    path: `plots/${plot.queue_index}/calls`,
    body: { observations: [...calls.keys()], calls: [...calls.values()] },
    seenRevision: marker.revision,
    edits: { row: marker.row, calls },
  });
  return updateState({ selection: new Set() });
}

/**
 * Give the selected points a dosage of allele B, or null for no call.
 * @param {number | null} dosage
 */
export function callSelection(dosage) {
  const open = requireSeenPlot();
  if (!open) return undefined;
  const { columns } = open.marker;
  const indices = [...state.selection];
  if (indices.length === 0) return refuseAction("Select some points first.");
  if (dosage === null)
    return submitCalls(
      open,
      indices.map((index) => [index, null]),
    );
  const ploidies = new Set(indices.map((index) => Math.max(columns.ploidy[index], 2)));
  if (ploidies.size > 1) return refuseAction("The selected samples differ in ploidy.");
  const call = getGenotypes(columns.ploidy[indices[0]])[dosage];
  if (!call) return refuseAction(`These samples cannot have ${dosage} copies of allele B.`);
  const haploid = indices.find((index) => call === "AB" && columns.ploidy[index] === 1);
  if (haploid !== undefined) {
    const name = formatSample(columns, haploid);
    return refuseAction(`Sample ${name} is haploid at this marker, so it cannot be AB.`);
  }
  return submitCalls(
    open,
    indices.map((index) => [index, call]),
  );
}

/**
 * Relabel the displayed clusters by one copy of allele B more (1) or fewer (-1).
 *
 * Samples below the highest ploidy, such as males on X, have fewer genotypes. They move only if all
 * samples form one cluster each, since otherwise their clusters are the outermost already.
 * @param {1 | -1} direction
 */
export function shiftClusters(direction) {
  const open = requireSeenPlot();
  if (!open) return undefined;
  const columns = getColumns(open.marker);
  const { call, ploidy } = columns;
  const called = findDisplayedPoints().filter((index) => call[index] && isCallable(columns, index));
  if (called.length === 0) return refuseAction("There is no cluster to relabel.");
  const maxPloidy = called.reduce((highest, index) => Math.max(highest, ploidy[index]), 1);
  const isMonomorphic = [...Map.groupBy(called, (index) => ploidy[index]).values()].every(
    (indices) => indices.every((index) => call[index] === call[indices[0]]),
  );
  /** @type {[number, Call][]} */
  const calls = [];
  for (const index of called.filter((point) => ploidy[point] === maxPloidy || isMonomorphic)) {
    const genotypes = ploidy[index] === 1 ? ["AA", "BB"] : getGenotypes(ploidy[index]);
    const shifted = genotypes[genotypes.indexOf(String(call[index])) + direction];
    if (shifted) calls.push([index, shifted]);
    else if (ploidy[index] === maxPloidy) {
      return refuseAction(`There is already a cluster at ${call[index]}. Relabel clusters singly.`);
    }
  }
  return submitCalls(open, calls);
}

/** Fit the open marker's clusters to its corrected calls, and call its other points again. */
export function refitMarker() {
  const open = requireSeenPlot();
  if (!open) return;
  const { plot, marker } = open;
  const path = `plots/${plot.queue_index}/refit`;
  submitCommand({ label: `refit ${plot.marker}`, path, body: {}, seenRevision: marker.revision });
}

/**
 * @param {number} sampleIndex
 * @param {boolean} isExcluded
 */
export function setExclusion(sampleIndex, isExcluded) {
  submitCommand({
    label: `${isExcluded ? "exclude" : "restore"} ${overview.samples.sample[sampleIndex]}`,
    path: `samples/${sampleIndex}/exclusion`,
    body: { is_excluded: isExcluded },
    seenRevision: state.progress.revision,
  });
}

export const undoDecision = () =>
  submitCommand({ label: "undo", path: "undo", body: {}, seenRevision: state.progress.revision });

export const finishReview = () =>
  submitCommand({
    label: "finish",
    path: "finish",
    body: {},
    seenRevision: state.progress.revision,
  });
