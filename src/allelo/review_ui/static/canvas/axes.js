/** @file Linear axes, with their grid lines and labels. */

import { formatNumber } from "../format.js";

/** @typedef {ReturnType<typeof createAxis>} Axis */

export const TEXT_COLOUR = "#59636e";
export const FONT = "12px system-ui, sans-serif";
const MIN_TICK_SPACING_PIXELS = 60;

/**
 * Return an axis with a tick step of 1, 2 or 5 times a power of ten.
 * @param {[number, number]} range The values at the two ends.
 * @param {number} start The pixel coordinate of the low end.
 * @param {number} end The pixel coordinate of the high end.
 */
export function createAxis([low, high], start, end) {
  const scale = (end - start) / (high - low);
  /** @param {number} value */
  const toPixel = (value) => start + (value - low) * scale;
  const minStep = (high - low) / Math.max(Math.abs(end - start) / MIN_TICK_SPACING_PIXELS, 4);
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= minStep) ?? 10);
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) {
    ticks.push({ label: formatNumber(index * step), pixel: Math.round(toPixel(index * step)) });
  }
  return { start, end, ticks, toPixel };
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Axis} xAxis
 * @param {Axis} yAxis
 * @param {{ hasXLabels: boolean, hasYLabels: boolean }} options
 */
export function drawAxes(context, xAxis, yAxis, { hasXLabels, hasYLabels }) {
  const [{ start: left, end: right }, { start: bottom, end: top }] = [xAxis, yAxis];
  context.fillStyle = "#eceff2";
  for (const { pixel } of yAxis.ticks) context.fillRect(left, pixel, right - left, 1);
  for (const { pixel } of xAxis.ticks) context.fillRect(pixel, top, 1, bottom - top);
  Object.assign(context, { fillStyle: TEXT_COLOUR, font: FONT, textBaseline: "middle" });
  context.textAlign = "right";
  if (hasYLabels)
    for (const { label, pixel } of yAxis.ticks) context.fillText(label, left - 6, pixel);
  context.textAlign = "center";
  if (hasXLabels)
    for (const { label, pixel } of xAxis.ticks) context.fillText(label, pixel, bottom + 13);
}
