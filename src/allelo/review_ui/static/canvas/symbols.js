/** @file Draws point symbols. Shapes have Matplotlib's names; the prefix "open-" outlines one. */

/** @import { PointStyle } from "../api.js" */

/** @typedef {[number, number]} Point x and y in CSS pixels. */

/**
 * Return the vertices of a regular polygon, or of a star if two `radii` alternate.
 * @type {(count: number, degrees: number, ...radii: number[]) => Point[]}
 */
const createPolygon = (count, degrees, ...radii) =>
  Array.from({ length: count }, (_, index) => {
    const angle = (Math.PI * degrees) / 180 + (2 * Math.PI * index) / count;
    const radius = radii[index % radii.length];
    return [radius * Math.cos(angle), -radius * Math.sin(angle)];
  });

/** @type {Record<string, Point[] | undefined>} In units of the radius. Other shapes are circles. */
const POLYGONS = {
  s: createPolygon(4, 45, 1.25),
  D: createPolygon(4, 0, 1.25),
  "^": createPolygon(3, 90, 1.35),
  v: createPolygon(3, 270, 1.35),
  "<": createPolygon(3, 180, 1.35),
  ">": createPolygon(3, 0, 1.35),
  p: createPolygon(5, 90, 1.15),
  P: createPolygon(8, 0, 1.45, 0.65),
  "*": createPolygon(10, 90, 1.5, 0.7),
  x: createPolygon(8, 45, 1.1, 0),
};

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Point[]} points
 * @param {Pick<PointStyle, "colour" | "shape">} style
 * @param {number} radius In CSS pixels.
 * @param {boolean} isDense Whether to draw filled shapes as squares, which is several times faster.
 */
export function drawSymbols(context, points, { colour, shape }, radius, isDense = false) {
  const isFilled = shape !== "x" && !shape.startsWith("open-");
  const vertices = POLYGONS[shape.replace("open-", "")];
  context.fillStyle = context.strokeStyle = colour;
  context.lineWidth = Math.min(1.4, radius / 2);
  if (isDense && isFilled) {
    drawSquares(context, points, Math.max(Math.round(1.6 * radius), 1));
    return;
  }
  for (const [x, y] of points) {
    context.beginPath();
    if (vertices) for (const [u, v] of vertices) context.lineTo(x + u * radius, y + v * radius);
    else context.arc(x, y, radius, 0, 2 * Math.PI);
    context.closePath();
    if (isFilled) context.fill();
    else context.stroke();
  }
}

/**
 * Fill squares at whole pixels, which need no antialiasing, and only one where several coincide.
 * @type {(context: CanvasRenderingContext2D, points: Point[], size: number) => void}
 */
function drawSquares(context, points, size) {
  const corners = new Set();
  for (const point of points) {
    const left = Math.round(point[0] - size / 2);
    const top = Math.round(point[1] - size / 2);
    const key = (left << 14) + top;
    if (!corners.has(key)) context.fillRect(left, top, size, size);
    corners.add(key);
  }
}

/**
 * Clear a canvas, size it for the screen's pixel density, and return a context in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function resetCanvas(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  const [nColumns, nRows] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  // Setting the size allocates the bitmap again, even if it is unchanged.
  if (canvas.width !== nColumns || canvas.height !== nRows) {
    Object.assign(canvas, { width: nColumns, height: nRows });
  }
  // willReadFrequently selects software rendering, which is faster for many small shapes.
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error("This browser cannot draw on a canvas.");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Return a small canvas that shows one symbol, for a legend.
 * @param {PointStyle} style
 */
export function createSwatch(style) {
  const canvas = Object.assign(document.createElement("canvas"), { className: "swatch" });
  drawSymbols(resetCanvas(canvas, 16, 16), [[8, 8]], style, 5);
  return canvas;
}
