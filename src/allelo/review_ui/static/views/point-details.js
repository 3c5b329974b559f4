/** @file Describes one point, for the tooltip and the selection panel. */

/** @import { PointColumns } from "../api.js" */
import { createElement } from "../dom.js";
import { ROLE_STYLES } from "../model/colour-modes.js";
import { findReplicates, formatSample, formatWell, isCallable } from "../model/points.js";

const MAX_LISTED_REPLICATES = 6;

/** @type {(columns: PointColumns, index: number) => string} */
function formatCall(columns, index) {
  const { call, role, quality, is_edited } = columns;
  const fallback = role[index] === "sample" ? "no call" : ROLE_STYLES[role[index]].label;
  return [
    isCallable(columns, index) ? (call[index] ?? fallback) : fallback,
    role[index] === "sample" && call[index] && quality[index] >= 0 && `GQ ${quality[index]}`,
    is_edited[index] && "edited",
  ]
    .filter(Boolean)
    .join(", ");
}

/**
 * Return the sample's name, and a list of its well, call, other calls and replicates.
 * @param {PointColumns} columns
 * @param {number} index
 */
export function createPointDetails(columns, index) {
  const replicates = findReplicates(columns, index);
  const nOmitted = replicates.length - MAX_LISTED_REPLICATES;
  const rows = [
    ["Position", formatWell(columns, index)],
    ["Call", formatCall(columns, index)],
    ["Instrument", columns.instrument_call?.[index]],
    ["Known", columns.known?.[index]],
    ...replicates
      .slice(0, MAX_LISTED_REPLICATES)
      .map((other) => [
        "Replicate",
        `${formatWell(columns, other)}: ${formatCall(columns, other)}`,
      ]),
    ["Replicate", nOmitted > 0 && `and ${nOmitted} more`],
    ["Consensus", replicates.length > 0 && (columns.consensus?.[index] ?? "no call")],
  ].filter(([, value]) => value);
  const cells = rows.flatMap(([term, value]) => [
    createElement("dt", {}, String(term)),
    createElement("dd", {}, String(value)),
  ]);
  return [createElement("b", {}, formatSample(columns, index)), createElement("dl", {}, ...cells)];
}
