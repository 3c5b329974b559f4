/** @file The keyboard shortcuts. */

import { getButton, getTypedElement } from "./dom.js";
import {
  callSelection,
  gradePlots,
  refitMarker,
  shiftClusters,
  undoDecision,
} from "./model/decisions.js";
import { openNeighbour, loadAdjacentPage } from "./model/navigation.js";
import { state, updateState } from "./model/state.js";
import { ZOOM_STEP, scatterPlot } from "./views/plot.js";
import { cycleColourMode, cycleCoordinateSystem, cyclePlateMode } from "./views/toolbar.js";

/** @typedef {Record<string, (() => unknown) | undefined>} Actions By lower-case key. */

const helpDialog = getTypedElement("help", HTMLDialogElement);

/** @param {string} id */
function focusInput(id) {
  if (state.tab !== "gallery") updateState({ tab: "plot" });
  getTypedElement(id, HTMLInputElement).select();
}

/** @param {1 | -1} direction */
const moveInList = (direction) =>
  (state.tab === "gallery" ? loadAdjacentPage : openNeighbour)(direction);

/** @type {Actions} Only these may auto-repeat, so that a held key makes one decision. */
const REPEATABLE_ACTIONS = {
  arrowdown: () => moveInList(1),
  arrowright: () => moveInList(1),
  arrowup: () => moveInList(-1),
  arrowleft: () => moveInList(-1),
  "+": () => scatterPlot.zoomBy(ZOOM_STEP),
  "=": () => scatterPlot.zoomBy(ZOOM_STEP),
  "-": () => scatterPlot.zoomBy(1 / ZOOM_STEP),
};

/** @type {Actions} */
const SINGLE_ACTIONS = {
  p: () => gradePlots("pass"),
  f: () => gradePlots("fail"),
  ...Object.fromEntries(
    [null, 0, 1, 2, 3, 4, 5, 6, 7, 8].map((dosage, digit) => [digit, () => callSelection(dosage)]),
  ),
  "[": () => shiftClusters(-1),
  "]": () => shiftClusters(1),
  r: refitMarker,
  u: undoDecision,
  v: cycleCoordinateSystem,
  c: cycleColourMode,
  a: cyclePlateMode,
  z: () => scatterPlot.resetZoom(),
  g: () => updateState({ tab: state.tab === "gallery" ? "plot" : "gallery" }),
  escape: () => updateState({ selection: new Set(), gallerySelection: new Set() }),
  "/": () => focusInput("search"),
  s: () => focusInput("highlight"),
  "?": () => helpDialog.showModal(),
};

/**
 * Return the action of a key, if any. The browser's own shortcuts, such as Alt+F, have none.
 * @param {string} key In lower case.
 * @param {KeyboardEvent} event
 */
function findAction(key, { altKey, ctrlKey, metaKey, shiftKey }) {
  // Some keyboard layouts need Option or AltGr, which is Ctrl with Alt, for symbols such as "[".
  const isComposedSymbol = altKey && /^\W$/.test(key);
  if (!metaKey && (isComposedSymbol || !(altKey || ctrlKey))) {
    return REPEATABLE_ACTIONS[key] ?? SINGLE_ACTIONS[key];
  }
  return key === "z" && !altKey && !shiftKey ? undoDecision : undefined;
}

/** @param {KeyboardEvent} event */
function handleKey(event) {
  const key = event.key.toLowerCase();
  if (state.isFinished || helpDialog.open) return;
  if (event.target instanceof HTMLElement && event.target.matches("input[type=search], select")) {
    if (key !== "enter" && key !== "escape") return;
    if (event.target instanceof HTMLInputElement) event.preventDefault(); // Escape would clear it
    event.target.blur();
    return;
  }
  if (event.repeat && key === "enter") event.preventDefault(); // it would click a button again
  const isScrolling = key.startsWith("arrow") && !["plot", "gallery"].includes(state.tab);
  const action = findAction(key, event);
  if (!action || isScrolling) return;
  event.preventDefault();
  if (!event.repeat || key in REPEATABLE_ACTIONS) action();
}

export function bindShortcuts() {
  document.onkeydown = handleKey;
  getButton("show-help").onclick = () => helpDialog.showModal();
  // A menu that kept the focus would take the next shortcut as a choice.
  for (const select of document.querySelectorAll("select")) {
    select.addEventListener("change", () => select.blur());
  }
}
