/** @file The open plot's plate, whose wells share the plot's colours, selection and hovering. */

/** @import { PointColumns } from "../api.js" */
import { createElement, getElement } from "../dom.js";
import { getPointStyle } from "../model/colour-modes.js";
import { selectPoints } from "../model/decisions.js";
import { findHighlightedPoints } from "../model/highlight.js";
import { formatSample, formatWell, getColumns, getOpenPlot } from "../model/points.js";
import { observeState, overview, state, updateState } from "../model/state.js";

const MAX_LABELLED_COLUMNS = 24;
const N_COLUMN_LABELS = 12;

/** @type {Map<number, HTMLElement>} By observation. */
let wells = new Map();
/** @type {number | undefined} The plot that `wells` belong to. */
let mappedQueueIndex;

export function mountPlateMap() {
  getElement("plate-map").onpointerleave = () => updateState({ hoveredPoint: null });
  observeState(
    ["tab", "plot", "marker", "commands", "selection", "colourMode", "highlight"],
    renderPlateMap,
  );
  observeState(["hoveredPoint"], () => {
    getElement("plate-map").querySelector(".hovered")?.classList.remove("hovered");
    wells.get(state.hoveredPoint ?? -1)?.classList.add("hovered");
  });
}

function renderPlateMap() {
  const open = overview.has_wells ? getOpenPlot() : null;
  if (open?.plot.queue_index !== mappedQueueIndex) {
    mappedQueueIndex = open?.plot.queue_index;
    wells = open ? layOutWells(open.marker.columns, open.plot.plot) : new Map();
  }
  getElement("plate-section").hidden = wells.size === 0;
  if (!open) return;
  const columns = getColumns(open.marker);
  const highlighted = new Set(findHighlightedPoints(columns, [...wells.keys()]));
  for (const [index, well] of wells) {
    const { colour, shape } = getPointStyle(columns, index);
    well.style.setProperty("--colour", colour);
    well.dataset.shape = shape;
    well.ariaPressed = String(state.selection.has(index));
    well.classList.toggle("highlighted", highlighted.has(index));
  }
}

/**
 * Return the text, row and column of each label, with -1 for the margin.
 * @type {(nRows: number, nColumns: number) => [string, number, number][]}
 */
function listLabels(nRows, nColumns) {
  if (nColumns > MAX_LABELLED_COLUMNS) return [];
  /** @type {ReturnType<typeof listLabels>} */
  const labels = [];
  for (let row = 0; row < nRows; row++) {
    const firstInlet = `S${String(row * nColumns + 1).padStart(2, "0")}`;
    const letter = String.fromCharCode("A".charCodeAt(0) + row);
    labels.push([overview.are_inlets ? firstInlet : letter, row, -1]);
  }
  if (overview.are_inlets) return labels;
  for (let column = 0; column < nColumns; column += Math.ceil(nColumns / N_COLUMN_LABELS)) {
    labels.push([String(column + 1), -1, column]);
  }
  return labels;
}

/**
 * Fill the grid of the smallest standard plate that holds the wells, and return their elements.
 * @param {PointColumns} columns
 * @param {number} plateIndex
 */
function layOutWells(columns, plateIndex) {
  const located = [...columns.plate.keys()].flatMap((index) => {
    const position = overview.well_positions?.[columns.well[index]];
    return columns.plate[index] === plateIndex && position ? [{ index, position }] : [];
  });
  const extent = [0, 1].map((axis) =>
    Math.max(0, ...located.map(({ position }) => position[axis] + 1)),
  );
  const [nRows, nColumns] =
    overview.plate_shapes.find((shape) => shape.every((size, axis) => size >= extent[axis])) ??
    extent;
  const grid = getElement("plate-map");
  /** @type {(element: HTMLElement, row: number, column: number) => HTMLElement} */
  const addCell = (element, row, column) => {
    element.style.gridArea = `${row + 2} / ${column + 2}`;
    return grid.appendChild(element);
  };
  grid.replaceChildren();
  grid.style.gridTemplate = `auto repeat(${nRows}, 1fr) / auto repeat(${nColumns}, minmax(0, 1fr))`;
  for (const [label, row, column] of listLabels(nRows, nColumns)) {
    addCell(createElement("span", {}, label), row, column);
  }
  return new Map(
    located.map(({ index, position }) => [
      index,
      addCell(
        createElement("button", {
          ariaLabel: `${formatWell(columns, index)}: ${formatSample(columns, index)}`,
          tabIndex: -1,
          onpointerenter: () => updateState({ hoveredPoint: index }),
          onclick: (event) => selectPoints([index], event),
        }),
        ...position,
      ),
    ]),
  );
}
