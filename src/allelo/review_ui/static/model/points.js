/** @file Values derived from the state: what is displayed once pending decisions are included. */

/** @import { Marker, Plot, PointColumns } from "../api.js" */
import { overview, state } from "./state.js";

/** Return the selected coordinate system's name; the URL may hold an unknown one. */
export const getSystemName = () =>
  state.coordinateSystem in overview.coordinate_systems ? state.coordinateSystem : "cartesian";

/**
 * Return each observation's x and y in the selected coordinate system.
 * @param {Marker} marker
 */
export const getCoordinates = (marker) => marker.coordinates[getSystemName()];

/**
 * Return a marker's columns with the pending edits applied.
 * @param {Marker} marker
 * @returns {PointColumns}
 */
export function getColumns({ row, columns }) {
  const edits = state.commands.flatMap((command) =>
    command.edits?.row === row ? [...command.edits.calls] : [],
  );
  if (edits.length === 0) return columns;
  const [call, is_edited] = [[...columns.call], [...columns.is_edited]];
  for (const [index, newCall] of edits) [call[index], is_edited[index]] = [newCall, true];
  return { ...columns, call, is_edited };
}

/**
 * Return a plot with its pending grade, if it has one.
 * @param {Plot} plot
 * @returns {Plot}
 */
export function applyPendingGrade(plot) {
  const grade = state.commands.findLast(({ grades }) =>
    grades?.queueIndices.includes(plot.queue_index),
  )?.grades?.grade;
  return grade ? { ...plot, grade, is_reviewed: true } : plot;
}

/** Return the plot that is on the screen, with its current grade, and its marker; or null. */
export function getOpenPlot() {
  const { marker, plot, tab } = state;
  const current = marker?.plots.find(({ queue_index }) => queue_index === plot?.queue_index);
  return marker && current && tab === "plot" ? { marker, plot: applyPendingGrade(current) } : null;
}

/**
 * Return the observations that have coordinates, on one plot's plate or else on all plates.
 * @param {Marker} marker
 * @param {Plot | null} plot
 */
export function findPoints(marker, plot) {
  const [x, y] = getCoordinates(marker);
  const { plate } = marker.columns;
  const plateIndex = overview.has_wells ? plot?.plot : undefined;
  const indices = [];
  for (let index = 0; index < plate.length; index++) {
    const isOnPlate = plateIndex === undefined || plate[index] === plateIndex;
    if (isOnPlate && Number.isFinite(x[index] + y[index])) indices.push(index);
  }
  return indices;
}

/** Return the observations that the main plot shows. */
export function findDisplayedPoints() {
  const { marker, plot, plateMode } = state;
  return marker ? findPoints(marker, plateMode === "single" ? plot : null) : [];
}

/** @type {(columns: PointColumns, index: number) => boolean} */
export const isCallable = ({ role }, index) => ["sample", "unusable"].includes(role[index]);

/**
 * Return the genotypes of a ploidy, indexed by dosage. A haploid call is written as a diploid one.
 * @param {number} ploidy
 */
export const getGenotypes = (ploidy) =>
  Object.keys(overview.genotype_styles).filter((name) => name.length === Math.max(ploidy, 2));

/**
 * Return a plot's marker, with its plate if the result has several.
 * @param {Plot} plot
 */
export const formatPlotName = ({ marker, plate }) =>
  plate && overview.plates.length > 1 ? `${marker} · ${plate}` : marker;

/**
 * Return an observation's well, after its plate if the result has several.
 * @type {(columns: PointColumns, index: number) => string}
 */
export const formatWell = ({ plate, well }, index) =>
  [overview.plates.length > 1 && overview.plates[plate[index]], overview.wells[well[index]]]
    .filter(Boolean)
    .join(" ");

/** @type {(columns: PointColumns, index: number) => string} */
export const formatSample = ({ sample }, index) =>
  overview.samples.sample[sample[index]] ?? "No-template control";

/**
 * Return the other observations of the same sample.
 * @type {(columns: PointColumns, index: number) => number[]}
 */
export const findReplicates = ({ sample }, index) =>
  overview.has_wells && sample[index] >= 0
    ? [...sample.keys()].filter((other) => other !== index && sample[other] === sample[index])
    : [];
