/** @file Describes a marker as a scene, which the main plot and the gallery draw. */

/** @import { Marker, Plot, PointColumns } from "../api.js" */
/** @import { Panel, Range, Scene } from "../canvas/scene-drawing.js" */
import { compareNames } from "../format.js";
import { groupPoints } from "./colour-modes.js";
import { findHighlightedPoints } from "./highlight.js";
import { findPoints, formatSample, getColumns, getCoordinates, getSystemName } from "./points.js";
import { overview, state } from "./state.js";

/** More highlighted points than this are shown by dimming the others, not by labels. */
const MAX_LABELLED_POINTS = 12;
const MIN_CLUSTER_SIZE = 5;
/** An allele has a cluster of its own if its signal is somewhere this many times the other's. */
const MIN_HOMOZYGOTE_RATIO = 2;
/** Signals below this fraction of the brightest may be background. */
const MIN_RELATIVE_SIGNAL = 0.25;
const NEUTRAL_COLOUR = "#59636e";

/**
 * @param {Marker} marker
 * @param {Plot} plot
 * @param {string} plateMode "single", "overlaid" or "side-by-side".
 * @returns {Scene & { nHighlighted: number }}
 */
export function buildScene(marker, plot, plateMode) {
  const columns = getColumns(marker);
  const [x, y] = getCoordinates(marker);
  const indices = findPoints(marker, plateMode === "single" ? plot : null);
  const groups = groupPoints(columns, indices);
  const highlighted = findHighlightedPoints(columns, indices);
  const hasLabels = highlighted.length <= MAX_LABELLED_POINTS;
  const focusLabel = state.hoveredGroup ?? state.pinnedGroup;
  const focused = groups.find(({ label }) => label === focusLabel)?.indices;
  const { axis_labels: axisLabels, x_range: xRange } = overview.coordinate_systems[getSystemName()];
  const ranges = [computeRange(x, indices), computeRange(y, indices)];
  /** @type {(members: number[], title?: string, isCurrent?: boolean) => Panel} */
  const createPanel = (members, title = "", isCurrent = false) => ({
    title,
    isCurrent,
    indices: members,
    clusters: findClusters(columns, members),
  });
  const isSplit = overview.has_wells && plateMode === "side-by-side";
  const plates = isSplit ? [...Map.groupBy(indices, (index) => columns.plate[index])] : [];
  return {
    x,
    y,
    axisLabels,
    ranges: xRange ? [xRange, ranges[1]] : fitCartesianRanges([x, y], indices, ranges),
    panels:
      plates.length > 1
        ? plates
            .map(([plate, members]) =>
              createPanel(members, overview.plates[plate] ?? "", plate === plot.plot),
            )
            .sort((a, b) => compareNames(a.title, b.title))
        : [createPanel(indices)],
    groups,
    focused: focused ? new Set(focused) : hasLabels ? null : new Set(highlighted),
    labels: new Map(
      hasLabels ? highlighted.map((index) => [index, formatSample(columns, index)]) : [],
    ),
    outlined: indices.filter((index) => columns.is_edited[index]),
    selected: [],
    nHighlighted: highlighted.length,
  };
}

/**
 * Return the points of each genotype and ploidy, since males on X cluster apart from females.
 * @param {PointColumns} columns
 * @param {number[]} indices
 */
function findClusters({ call, ploidy, role }, indices) {
  if (state.clusters !== "shown") return [];
  const isByGenotype = state.colourMode === "genotype";
  const called = indices.filter((index) => call[index] && role[index] === "sample");
  return [...Map.groupBy(called, (index) => call[index])].flatMap(([name, members]) =>
    [...Map.groupBy(members, (index) => ploidy[index]).values()]
      .filter((cluster) => cluster.length >= MIN_CLUSTER_SIZE)
      .map((cluster) => ({
        colour: isByGenotype ? overview.genotype_styles[String(name)].colour : NEUTRAL_COLOUR,
        indices: cluster,
      })),
  );
}

/**
 * Return the minimum and maximum of `values` at `indices`, or [0, 1] if there are none.
 * @param {Float32Array} values
 * @param {number[]} indices
 * @returns {Range}
 */
function computeRange(values, indices) {
  let [low, high] = [Infinity, -Infinity];
  for (const index of indices) {
    low = Math.min(low, values[index]);
    high = Math.max(high, values[index]);
  }
  return low <= high ? [low, high] : [0, 1];
}

/**
 * Return the ranges of a Cartesian plot. Each axis fits its own data only if both alleles have a
 * cluster of their own. Otherwise they share a range, or a lone homozygote would look like AB.
 * @param {Float32Array[]} coordinates x and y.
 * @param {number[]} indices
 * @param {Range[]} extents
 * @returns {Range[]}
 */
function fitCartesianRanges(coordinates, indices, extents) {
  const [lowest, brightest] = [Math.min(...extents.flat()), Math.max(...extents.flat())];
  const minSignal = MIN_RELATIVE_SIGNAL * brightest;
  const hasBothAlleles = [coordinates, coordinates.toReversed()].every(([own, other]) =>
    indices.some((index) => own[index] > Math.max(MIN_HOMOZYGOTE_RATIO * other[index], minSignal)),
  );
  return hasBothAlleles ? extents : extents.map(() => [Math.min(lowest, minSignal), brightest]);
}
