/** @file The run's diagnostics, with links to the samples, markers and plates that they name. */

/** @import { Diagnostic } from "../api.js" */
import { createElement, getElement } from "../dom.js";
import { formatCount } from "../format.js";
import { searchPlots } from "../model/navigation.js";
import { overview, updateState } from "../model/state.js";

const MAX_EXPANDED_NAMES = 12;

/** @param {string} highlight */
const highlightPoints = (highlight) => updateState({ highlight, tab: "plot" });

/** @param {string} search */
function listPlots(search) {
  updateState({ tab: "plot" });
  return searchPlots({ search, filter: "all" });
}

export function mountDiagnostics() {
  const { diagnostics } = overview;
  const count = getElement("diagnostic-count");
  count.textContent = String(diagnostics.length);
  count.classList.add(diagnostics[0]?.severity ?? "info");
  getElement("diagnostics").replaceChildren(...diagnostics.map(createItem));
  getElement("no-diagnostics").hidden = diagnostics.length > 0;
}

/** @param {Diagnostic} diagnostic */
function createItem({ code, severity, title, message, action, samples, markers, plates }) {
  return createElement(
    "li",
    {},
    createElement("span", { className: `badge ${severity}` }, severity),
    severity !== "info" && createElement("b", { title: code }, title),
    createElement("p", { className: "message", title: code }, message),
    action !== "" && createElement("p", { className: "muted" }, `What to do: ${action}`),
    createLinks("sample", samples, highlightPoints),
    createLinks("marker", markers, listPlots),
    createLinks("plate", plates, overview.has_wells ? listPlots : highlightPoints),
  );
}

/**
 * @param {string} noun
 * @param {string[]} names
 * @param {(name: string) => unknown} onClick
 */
function createLinks(noun, names, onClick) {
  return (
    names.length > 0 &&
    createElement(
      "details",
      { open: names.length <= MAX_EXPANDED_NAMES },
      createElement("summary", {}, formatCount(names.length, noun)),
      ...names.map((name) =>
        createElement("button", { className: "link", onclick: () => onClick(name) }, name),
      ),
    )
  );
}
