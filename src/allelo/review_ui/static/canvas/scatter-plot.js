/** @file An interactive scatter plot: hovering, lasso selection, zooming and panning. */

/** @import { Frame, Range, Scene } from "./scene-drawing.js" */
/** @import { Point } from "./symbols.js" */
import { FULL_VIEWPORT, drawScene } from "./scene-drawing.js";
import { resetCanvas } from "./symbols.js";

/**
 * @typedef {object} Handlers
 * @property {(index: number | null) => void} onHover
 * @property {(indices: number[], event: MouseEvent) => void} onSelect
 * @property {(title: string) => void} onTitleClick
 */

const HOVER_RADIUS_PIXELS = 9;
const CLICK_RADIUS_PIXELS = 4;
const TITLE_HEIGHT_PIXELS = 30;
const ZOOM_PER_WHEEL_PIXEL = 1.0025;
const MIN_VIEWPORT_SPAN = 1e-3;
/** The next plot usually arrives sooner, which spares a flicker and the time to paint it. */
const CLEAR_DELAY_MS = 120;
/** @type {ReturnType<typeof drawScene>} */
const EMPTY_LAYOUT = { frames: [], positions: [] };

/** @type {(a: Point, b: Point) => number} */
const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export class ScatterPlot {
  #canvas;
  #handlers;
  /** @type {Scene | null} */
  #scene = null;
  #viewKey = "";
  #viewport = FULL_VIEWPORT;
  #layout = EMPTY_LAYOUT;
  /** @type {{ path: Point[], isPan: boolean } | null} The pointer's path while it is pressed. */
  #drag = null;
  #frameRequest = 0;
  #clearTimer = 0;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Handlers} handlers
   */
  constructor(canvas, handlers) {
    this.#canvas = canvas;
    this.#handlers = handlers;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      const isPan = event.button !== 0 || event.ctrlKey || event.metaKey;
      this.#drag = { path: [[event.offsetX, event.offsetY]], isPan };
    };
    canvas.onpointermove = ({ offsetX, offsetY }) => this.#movePointer([offsetX, offsetY]);
    canvas.onpointerup = (event) => this.#releasePointer(event);
    canvas.onpointerleave = () => handlers.onHover(null);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        this.zoomBy(ZOOM_PER_WHEEL_PIXEL ** -event.deltaY, [event.offsetX, event.offsetY]);
      },
      { passive: false },
    );
  }

  /**
   * Show `scene`. The zoom, and a lasso in progress, are kept as long as `viewKey` is the same.
   * @param {Scene | null} scene
   * @param {string} viewKey
   */
  showScene(scene, viewKey) {
    if (viewKey !== this.#viewKey) [this.#viewport, this.#drag] = [FULL_VIEWPORT, null];
    [this.#scene, this.#viewKey] = [scene, viewKey];
    clearTimeout(this.#clearTimer);
    if (scene) {
      this.#requestDraw();
    } else {
      this.#layout = EMPTY_LAYOUT;
      this.#clearTimer = setTimeout(() => this.#requestDraw(), CLEAR_DELAY_MS);
    }
  }

  /**
   * Return a point's position on the canvas, if it is visible.
   * @param {number} index
   */
  getPosition(index) {
    return this.#getLayout().positions[index];
  }

  /**
   * Magnify by `factor` about `centre`, or about the middle of the axes.
   * @param {number} factor
   * @param {Point} [centre]
   */
  zoomBy(factor, centre) {
    const fractions = (centre && this.#toFractions(centre)) ?? [0.5, 0.5];
    this.#setViewport(
      this.#viewport.map(([low, high], axis) => {
        const [fullLow, fullHigh] = FULL_VIEWPORT[axis];
        const maxSpan = 2 * (fullHigh - fullLow);
        const span = Math.min(Math.max((high - low) / factor, MIN_VIEWPORT_SPAN), maxSpan);
        const newLow = low + fractions[axis] * (high - low - span);
        return [newLow, newLow + span];
      }),
    );
  }

  resetZoom() {
    this.#setViewport(FULL_VIEWPORT);
  }

  /** @param {Range[]} viewport */
  #setViewport(viewport) {
    this.#viewport = viewport;
    this.#handlers.onHover(null);
    this.#requestDraw();
  }

  /** Draw before the next paint, once however many changes precede it. */
  #requestDraw() {
    this.#frameRequest ||= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    cancelAnimationFrame(this.#frameRequest);
    this.#frameRequest = 0;
    if (this.#scene && this.#canvas.clientWidth > 0) {
      this.#layout = drawScene(this.#canvas, this.#scene, { viewport: this.#viewport });
      if (this.#drag?.isPan === false) this.#drawLasso(this.#drag.path);
    } else {
      this.#layout = EMPTY_LAYOUT;
      resetCanvas(this.#canvas);
    }
  }

  /** Return the layout of the current scene, drawing it first if that is still due. */
  #getLayout() {
    if (this.#frameRequest) this.#draw();
    return this.#layout;
  }

  /** @param {Point[]} path */
  #drawLasso(path) {
    const context = this.#canvas.getContext("2d");
    if (!context) return;
    Object.assign(context, { strokeStyle: "#1d232a", lineWidth: 1.2 });
    context.stroke(new Path2D(`M${path.join("L")}`));
  }

  /** @param {Point} pointer */
  #movePointer(pointer) {
    this.#handlers.onHover(this.#drag ? null : this.#findNearestPoint(pointer));
    if (!this.#drag) return;
    const { path, isPan } = this.#drag;
    const previous = path[path.length - 1];
    path.push(pointer);
    if (!isPan) {
      this.#drawLasso([previous, pointer]);
      return;
    }
    const [frame] = this.#layout.frames;
    const [from, to] = [previous, pointer].map((point) => this.#toFractions(point, frame));
    if (!from || !to) return;
    this.#setViewport(
      this.#viewport.map(([low, high], axis) => {
        const offset = (from[axis] - to[axis]) * (high - low);
        return [low + offset, high + offset];
      }),
    );
  }

  /** @param {PointerEvent} event */
  #releasePointer(event) {
    const drag = this.#drag;
    if (!drag || drag.isPan) {
      this.#drag = null;
      return;
    }
    const { frames, positions } = this.#getLayout();
    const [start] = drag.path;
    this.#drag = null;
    this.#requestDraw(); // erases the lasso
    if (drag.path.some((vertex) => computeDistance(vertex, start) >= CLICK_RADIUS_PIXELS)) {
      const indices = positions.flatMap((point, index) =>
        point && isInPolygon(point, drag.path) ? [index] : [],
      );
      this.#handlers.onSelect(indices, event);
      return;
    }
    const titled = frames.find(
      ({ panel, xAxis, yAxis }) =>
        panel.title &&
        start[0] >= xAxis.start &&
        start[0] <= xAxis.end &&
        start[1] < yAxis.end &&
        start[1] > yAxis.end - TITLE_HEIGHT_PIXELS,
    );
    if (titled) this.#handlers.onTitleClick(titled.panel.title);
    else
      this.#handlers.onSelect(
        [this.#findNearestPoint(start)].filter((index) => index !== null),
        event,
      );
  }

  /**
   * Return a position as fractions of the axes of `frame` or, by default, of the frame it is in.
   * @param {Point} point
   * @param {Frame} [frame]
   * @returns {number[] | undefined}
   */
  #toFractions(point, frame) {
    return (frame ? [frame] : this.#layout.frames)
      .map(({ xAxis, yAxis }) =>
        [xAxis, yAxis].map(({ start, end }, axis) => (point[axis] - start) / (end - start)),
      )
      .find((fractions) => frame || fractions.every((value) => value >= 0 && value <= 1));
  }

  /**
   * Return the index of the nearest point within the hover radius, or null.
   * @param {Point} pointer
   */
  #findNearestPoint(pointer) {
    let nearestIndex = null;
    let minDistance = HOVER_RADIUS_PIXELS;
    for (const [index, point] of this.#getLayout().positions.entries()) {
      const distance = point ? computeDistance(point, pointer) : Infinity;
      if (distance < minDistance) [nearestIndex, minDistance] = [index, distance];
    }
    return nearestIndex;
  }
}

/**
 * Apply the non-zero winding rule, so that a lasso which overshoots its start still encloses.
 * @type {(point: Point, polygon: Point[]) => boolean}
 */
function isInPolygon([x, y], polygon) {
  let winding = 0;
  let [x0, y0] = polygon[polygon.length - 1];
  for (const [x1, y1] of polygon) {
    const isCrossing = y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0);
    if (isCrossing) winding += Math.sign(y1 - y0);
    x0 = x1;
    y0 = y1;
  }
  return winding !== 0;
}
