/** @file Draws a scene of one or more scatter plots that share axes. It knows no genotypes. */

/** @import { Axis } from "./axes.js" */
/** @import { Point } from "./symbols.js" */
import { FONT, TEXT_COLOUR, createAxis, drawAxes } from "./axes.js";
import { drawSymbols, resetCanvas } from "./symbols.js";

/**
 * @typedef {[number, number]} Range
 * @typedef {{ colour: string, indices: number[] }} Cluster
 * @typedef {{ title: string, isCurrent: boolean, indices: number[], clusters: Cluster[] }} Panel
 * @typedef {{ panel: Panel, xAxis: Axis, yAxis: Axis }} Frame
 */

/**
 * @typedef {object} Scene All indices refer to `x` and `y`.
 * @property {Float32Array} x
 * @property {Float32Array} y
 * @property {[string, string]} axisLabels
 * @property {Range[]} ranges The extent of the data in x and y.
 * @property {Panel[]} panels
 * @property {{ label: string, colour: string, shape: string, indices: number[] }[]} groups
 * @property {ReadonlySet<number> | null} focused If given, all other points are dimmed.
 * @property {Map<number, string>} labels
 * @property {number[]} outlined
 * @property {number[]} selected
 */

/** @type {Range[]} The visible part of each axis, as fractions of the data's extent. */
export const FULL_VIEWPORT = [
  [-0.05, 1.05],
  [-0.05, 1.05],
];

const MARGIN = { left: 64, right: 16, top: 8, bottom: 44 };
const THUMBNAIL_MARGIN = { left: 1, right: 1, top: 1, bottom: 1 };
const PANEL_GAP = { x: 10, y: 32 };
const MAX_PANEL_ASPECT = 1.25; // of height to width
const LABEL_HEIGHT = 14;
const TITLE_LINE_HEIGHT = 13;
const MAX_SHAPED_POINTS = 3000;
const DIMMED_ALPHA = 0.12;
const ELLIPSE_RADIUS = 2.448; // in standard deviations; holds 95% of a bivariate normal

/**
 * Draw `scene`, and return its frames and the position of each visible point by index.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {{ viewport?: Range[], isThumbnail?: boolean }} options
 */
export function drawScene(canvas, scene, { viewport = FULL_VIEWPORT, isThumbnail = false }) {
  const context = resetCanvas(canvas);
  const frames = layOutPanels(canvas, scene, viewport, isThumbnail ? THUMBNAIL_MARGIN : MARGIN);
  /** @type {(Point | undefined)[]} */
  const positions = new Array(scene.x.length);
  let nVisible = 0;
  for (const frame of frames) {
    const { panel, xAxis, yAxis } = frame;
    for (const index of panel.indices) {
      const x = xAxis.toPixel(scene.x[index]);
      const y = yAxis.toPixel(scene.y[index]);
      if (x < xAxis.start || x > xAxis.end || y > yAxis.start || y < yAxis.end) continue;
      positions[index] = [x, y];
      nVisible++;
    }
    if (!isThumbnail) drawFrame(context, frame, frames);
  }
  if (!isThumbnail) drawAxisLabels(context, scene.axisLabels, frames[frames.length - 1].yAxis.start);
  const { xAxis } = frames[0];
  const sizeFactor = Math.min(Math.sqrt((xAxis.end - xAxis.start) / 600), 1);
  const panelCount = nVisible / frames.length;
  const radius = sizeFactor * (panelCount < 500 ? 4.5 : panelCount < 3000 ? 3 : 2);
  const isDense = nVisible > MAX_SHAPED_POINTS;
  drawPoints(context, scene, positions, radius, isDense);
  for (const frame of frames) drawClusters(context, scene, frame, isDense);
  drawLabels(context, scene.labels, positions, radius, isThumbnail);
  return { frames, positions };
}

/**
 * Arrange the panels in the grid that makes them closest to square.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {Range[]} viewport
 * @param {typeof MARGIN} margin
 * @returns {Frame[]}
 */
function layOutPanels(canvas, { panels, ranges }, viewport, margin) {
  const gap = panels.length > 1 ? PANEL_GAP : { x: 0, y: 0 };
  const width = canvas.clientWidth - margin.left - margin.right + gap.x;
  const height = canvas.clientHeight - margin.top - margin.bottom;
  const nRows = Math.max(Math.round(Math.sqrt((panels.length * height) / width)) || 1, 1);
  const nColumns = Math.ceil(panels.length / nRows);
  const cellWidth = width / nColumns;
  const maxHeight = panels.length > 1 ? MAX_PANEL_ASPECT * cellWidth + gap.y : height;
  const cellHeight = Math.min(height / Math.ceil(panels.length / nColumns), maxHeight);
  const [xRange, yRange] = ranges.map(
    ([low, high], axis) =>
      /** @type {Range} */ (viewport[axis].map((fraction) => low + fraction * (high - low || 1))),
  );
  return panels.map((panel, index) => {
    const left = margin.left + (index % nColumns) * cellWidth;
    const top = margin.top + Math.floor(index / nColumns) * cellHeight;
    const xAxis = createAxis(xRange, left, left + cellWidth - gap.x);
    return { panel, xAxis, yAxis: createAxis(yRange, top + cellHeight, top + gap.y) };
  });
}

/**
 * Draw a panel's grid, border and title. Only the outermost panels have tick labels.
 * @param {CanvasRenderingContext2D} context
 * @param {Frame} frame
 * @param {Frame[]} frames
 */
function drawFrame(context, { panel, xAxis, yAxis }, frames) {
  const hasXLabels = frames.every((other) => other.yAxis.start <= yAxis.start);
  drawAxes(context, xAxis, yAxis, {
    hasXLabels,
    hasYLabels: xAxis.start === frames[0].xAxis.start,
  });
  const width = xAxis.end - xAxis.start;
  context.strokeStyle = context.fillStyle = panel.isCurrent ? "#0072b2" : "#d0d6dc";
  context.lineWidth = panel.isCurrent ? 2 : 1;
  context.strokeRect(xAxis.start, yAxis.end, width, yAxis.start - yAxis.end);
  if (!panel.isCurrent) context.fillStyle = TEXT_COLOUR;
  const lines = wrapTitle(context, panel.title, width);
  for (const [index, line] of lines.toReversed().entries()) {
    context.fillText(line, xAxis.start + width / 2, yAxis.end - 9 - index * TITLE_LINE_HEIGHT, width);
  }
}

/**
 * Return `title` as one line or, if it is wider than `width`, as two.
 * @type {(context: CanvasRenderingContext2D, title: string, width: number) => string[]}
 */
function wrapTitle(context, title, width) {
  const middle = Math.ceil(title.length / 2);
  const fits = context.measureText(title).width <= width;
  return fits ? [title] : [title.slice(0, middle), title.slice(middle)];
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {[string, string]} labels
 * @param {number} bottom The lower edge of the last panel, in pixels.
 */
function drawAxisLabels(context, [xLabel, yLabel], bottom) {
  context.fillStyle = TEXT_COLOUR;
  context.fillText(xLabel, (context.canvas.clientWidth + MARGIN.left) / 2, bottom + MARGIN.bottom - 9);
  context.save();
  context.rotate(-Math.PI / 2);
  context.fillText(yLabel, -bottom / 2, 8);
  context.restore();
}

/**
 * Draw the ellipse of the normal distribution that fits each of a panel's clusters.
 * @param {CanvasRenderingContext2D} context
 * @param {Scene} scene
 * @param {Frame} frame
 * @param {boolean} isDense Whether points would hide an outline of their own colour.
 */
function drawClusters(context, scene, { panel, xAxis, yAxis }, isDense) {
  context.save();
  context.beginPath();
  context.rect(xAxis.start, yAxis.end, xAxis.end - xAxis.start, yAxis.start - yAxis.end);
  context.clip();
  for (const { colour, indices } of panel.clusters) {
    let [sumX, sumY, sumXX, sumXY, sumYY] = [0, 0, 0, 0, 0];
    for (const index of indices) {
      const x = xAxis.toPixel(scene.x[index]);
      const y = yAxis.toPixel(scene.y[index]);
      sumX += x;
      sumY += y;
      sumXX += x * x;
      sumXY += x * y;
      sumYY += y * y;
    }
    const [meanX, meanY] = [sumX / indices.length, sumY / indices.length];
    const [xx, xy, yy] = [sumXX - sumX * meanX, sumXY - sumX * meanY, sumYY - sumY * meanY].map(
      (sum) => sum / (indices.length - 1),
    );
    const [major, minor] = [1, -1].map(
      (sign) =>
        ELLIPSE_RADIUS * Math.sqrt(Math.max((xx + yy + sign * Math.hypot(xx - yy, 2 * xy)) / 2, 0)),
    );
    context.beginPath();
    context.ellipse(meanX, meanY, major, minor, Math.atan2(2 * xy, xx - yy) / 2, 0, 2 * Math.PI);
    const strokeStyle = isDense ? "#1d232a" : `${colour}80`;
    Object.assign(context, { fillStyle: `${colour}0a`, strokeStyle, lineWidth: 1 });
    context.fill();
    context.stroke();
  }
  context.restore();
}

/**
 * Draw the selection's halos, the dimmed points, the other points, and the outlines.
 * @param {CanvasRenderingContext2D} context
 * @param {Scene} scene
 * @param {(Point | undefined)[]} positions
 * @param {number} radius
 * @param {boolean} isDense
 */
function drawPoints(context, { groups, focused, selected, outlined }, positions, radius, isDense) {
  /** @param {number[]} indices */
  const locatePoints = (indices) =>
    indices.map((index) => positions[index]).filter((point) => point !== undefined);
  drawSymbols(
    context,
    locatePoints(selected),
    { colour: "#ffe14d", shape: "o" },
    radius + 4,
    isDense,
  );
  // Large groups go first, so that they hide no rare ones.
  const ordered = groups.toSorted((a, b) => b.indices.length - a.indices.length);
  for (const isFocused of focused ? [false, true] : [true]) {
    context.globalAlpha = isFocused ? 0.85 : DIMMED_ALPHA;
    for (const group of ordered) {
      const indices = group.indices.filter((index) => (focused?.has(index) ?? true) === isFocused);
      drawSymbols(context, locatePoints(indices), group, radius, isDense && indices.length > 50);
    }
  }
  drawSymbols(
    context,
    locatePoints(outlined),
    { colour: "#b5338a", shape: "open-o" },
    1.7 * radius,
  );
  context.globalAlpha = 1;
}

/**
 * Circle the labelled points and, unless in a thumbnail, name them without overlaps.
 * @param {CanvasRenderingContext2D} context
 * @param {Scene["labels"]} labels
 * @param {(Point | undefined)[]} positions
 * @param {number} radius
 * @param {boolean} isThumbnail
 */
function drawLabels(context, labels, positions, radius, isThumbnail) {
  const labelled = [...labels].flatMap(([index, label]) => {
    const point = positions[index];
    return point ? [{ label, point }] : [];
  });
  /** @type {Point[]} */
  const anchors = [];
  for (const { label, point } of labelled.sort((a, b) => a.point[1] - b.point[1])) {
    for (const extra of [5, 6]) {
      drawSymbols(context, [point], { colour: "#d1242f", shape: "open-o" }, radius + extra);
    }
    if (isThumbnail) continue;
    const side = point[0] > context.canvas.clientWidth * 0.7 ? -1 : 1;
    const textAlign = side > 0 ? "left" : "right";
    Object.assign(context, { font: `600 ${FONT}`, textAlign, strokeStyle: "white", lineWidth: 3 });
    const x = point[0] + side * (radius + 10);
    const above = anchors.filter(
      ([otherX]) => Math.abs(otherX - x) < context.measureText(label).width,
    );
    const y = Math.max(point[1], ...above.map(([, otherY]) => otherY + LABEL_HEIGHT));
    anchors.push([x, y]);
    context.strokeText(label, x, y);
    context.fillText(label, x, y);
  }
}
