/** @file Groups points for drawing and for the legend. */

/** @import { Call, PointColumns, PointStyle, Role } from "../api.js" */
import { compareNames } from "../format.js";
import { overview, state } from "./state.js";

/**
 * @typedef {PointStyle & { indices: number[] }} PointGroup
 *
 * @typedef {object} ColourMode
 * @property {string} label
 * @property {boolean} isAvailable
 * @property {PointStyle[]} styles In the order of the legend.
 * @property {(columns: PointColumns, index: number) => PointStyle} getStyle
 */

/** Twenty colours for categories. Shapes cycle with another period, so 140 pairs are distinct. */
const CATEGORY_COLOURS = [
  "#0072b2",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#56b4e9",
  "#d55e00",
  "#6a3d9a",
  "#8fbc00",
  "#8c510a",
  "#e7298a",
  "#14213d",
  "#00c2c7",
  "#a50f15",
  "#b39ddb",
  "#1b5e20",
  "#f4a582",
  "#3d5afe",
  "#d4c400",
  "#607d8b",
  "#c000ff",
];
const CATEGORY_SHAPES = ["o", "^", "D", "v", "P", "<", ">"];

/** @type {(label: string, colour: string, shape?: string) => PointStyle} */
const createStyle = (label, colour, shape = "o") => ({ label, colour, shape });

const NO_CALL = createStyle("no call", "#000000", "x");
const UNKNOWN = createStyle("unknown", "#8b949e");
const MANUAL = createStyle("set in review", "#cc79a7", "D");
const PLOIDY_NAMES = { 2: "diploid", 3: "triploid", 4: "tetraploid", 6: "hexaploid", 8: "octoploid" };
const QUALITY_BIN_WIDTH = 10;
const QUALITY_STYLES = ["#b2182b", "#ef8a47", "#e0c030", "#5ab4c5", "#21508c"].map(
  (colour, bin) => {
    const low = bin * QUALITY_BIN_WIDTH;
    return createStyle(bin < 4 ? `GQ ${low} to ${low + 9}` : `GQ ${low} or more`, colour);
  },
);

/** @type {Record<Exclude<Role, "sample">, PointStyle>} The same in every colour mode. */
export const ROLE_STYLES = {
  failed: createStyle("failed sample", "#9aa3ad", "open-o"),
  excluded: createStyle("excluded in review", "#9c6b4e", "open-D"),
  absent: createStyle(`no ${overview.y_chromosome} expected`, "#8e6bbf", "open-v"),
  unusable: createStyle("no usable signal", "#9aa3ad", "x"),
  control: createStyle("no-template control", "#1d232a", "open-s"),
  amplified: createStyle("amplified control", "#d1242f", "s"),
};

/** @param {Call | undefined} call */
const getCallStyle = (call) => (call && overview.genotype_styles[call]) || NO_CALL;
const CALL_STYLES = [...Object.values(overview.genotype_styles), NO_CALL];

/**
 * Return a mode with a style for each distinct value, which is the same on every plot.
 * @param {string} label
 * @param {unknown[]} values The category of each sample or each plate; null if unknown.
 * @param {"sample" | "plate"} column The column that indexes `values`.
 * @param {Record<string, string>} labels Replacements for some values in the legend.
 * @returns {ColourMode}
 */
function createCategoryMode(label, values, column, labels = {}) {
  const names = [...new Set(values)]
    .filter((name) => name !== null)
    .map(String)
    .sort(compareNames);
  const styles = new Map(
    names.map((name, index) => [
      name,
      {
        label: Object.hasOwn(labels, name) ? labels[name] : name,
        colour: CATEGORY_COLOURS[index % CATEGORY_COLOURS.length],
        shape: CATEGORY_SHAPES[index % CATEGORY_SHAPES.length],
      },
    ]),
  );
  const styleByIndex = values.map((value) => styles.get(String(value)) ?? UNKNOWN);
  return {
    label,
    isAvailable: new Set(values).size > 1,
    styles: [...styles.values(), UNKNOWN],
    getStyle: (columns, index) => styleByIndex[columns[column][index]],
  };
}

/** @type {Record<string, ColourMode>} */
const ALL_MODES = {
  genotype: {
    label: "Genotype",
    isAvailable: true,
    styles: CALL_STYLES,
    getStyle: ({ call }, index) => getCallStyle(call[index]),
  },
  confidence: {
    label: "Confidence",
    isAvailable: true,
    styles: [...QUALITY_STYLES.toReversed(), MANUAL, NO_CALL],
    getStyle: ({ call, quality }, index) => {
      const bin = Math.min(Math.floor(quality[index] / QUALITY_BIN_WIDTH), 4);
      return call[index] ? (QUALITY_STYLES[bin] ?? MANUAL) : NO_CALL;
    },
  },
  plate: createCategoryMode("Plate", overview.plates, "plate"),
  sex: createCategoryMode("Sex", overview.samples.sex ?? [], "sample", { F: "female", M: "male" }),
  population: createCategoryMode("Population", overview.samples.population ?? [], "sample"),
  ploidy: createCategoryMode("Ploidy", overview.samples.ploidy ?? [], "sample", PLOIDY_NAMES),
  instrument: {
    label: "Instrument's call",
    isAvailable: overview.has_instrument_calls,
    styles: CALL_STYLES,
    getStyle: ({ instrument_call }, index) => getCallStyle(instrument_call?.[index]),
  },
};

/** The modes that this result has data for. */
export const COLOUR_MODES = new Map(
  Object.entries(ALL_MODES).filter(([, mode]) => mode.isAvailable),
);

/**
 * Return the style of one point. A point that is not a sample's shows its role instead.
 * @param {PointColumns} columns
 * @param {number} index
 */
export function getPointStyle(columns, index, mode = COLOUR_MODES.get(state.colourMode)) {
  const role = columns.role[index];
  const isCalled = role === "sample" || (role === "unusable" && columns.call[index] !== null);
  return isCalled ? (mode ?? ALL_MODES.genotype).getStyle(columns, index) : ROLE_STYLES[role];
}

/**
 * Return the non-empty groups of `indices` under the selected mode, in the order of the legend.
 * @param {PointColumns} columns
 * @param {number[]} indices
 * @returns {PointGroup[]}
 */
export function groupPoints(columns, indices) {
  const mode = COLOUR_MODES.get(state.colourMode) ?? ALL_MODES.genotype;
  const members = Map.groupBy(indices, (index) => getPointStyle(columns, index, mode));
  return [...mode.styles, ...Object.values(ROLE_STYLES)]
    .map((style) => ({ ...style, indices: members.get(style) ?? [] }))
    .filter((group) => group.indices.length > 0);
}
