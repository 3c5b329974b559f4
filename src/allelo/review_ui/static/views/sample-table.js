/** @file The sortable table of samples, from which a sample can be highlighted or excluded. */

/** @import { Cell, SampleColumn } from "../api.js" */
import {
  createElement,
  getButton,
  getElement,
  getTypedElement,
  ignoreDoubleClick,
} from "../dom.js";
import { compareNames, formatCount, formatNumber } from "../format.js";
import { setExclusion } from "../model/decisions.js";
import { observeState, overview, state, updateState } from "../model/state.js";

const PAGE_SIZE = 100;
const { sample: NAMES, failure: FAILURES } = overview.samples;

/** The errors and warnings that name each sample. */
const DIAGNOSTICS = Map.groupBy(
  overview.diagnostics
    .filter(({ severity }) => severity !== "info")
    .flatMap(({ title, samples }) => samples.map((name) => ({ name, title }))),
  ({ name }) => name,
);

/** @type {Record<string, Cell[]>} */
const TABLE = {
  ...overview.samples,
  findings: NAMES.map((name, index) => {
    const titles = DIAGNOSTICS.get(name)?.map(({ title }) => title);
    return FAILURES[index] ? `Failed: ${FAILURES[index]}` : (titles?.join("; ") ?? null);
  }),
};

/** @type {SampleColumn} */
const FINDINGS = { name: "findings", title: "Findings", description: "", kind: "text", decimals: 0 };
const COLUMNS = overview.sample_columns
  .filter(({ name }) => name !== "failure")
  .toSpliced(2, 0, ...(TABLE.findings.some(Boolean) ? [FINDINGS] : []))
  .map((column) => ({
    ...column,
    values: TABLE[column.name],
    isNumeric: column.kind !== "name" && column.kind !== "text",
  }));

/** @typedef {typeof COLUMNS[number]} Column */

const query = { text: "", sortColumn: "call_rate", direction: 1, start: 0 };

export function mountSampleTable() {
  const input = getTypedElement("sample-filter", HTMLInputElement);
  input.oninput = () => updateQuery({ text: input.value.trim().toLowerCase(), start: 0 });
  getButton("previous-samples").onclick = () => updateQuery({ start: query.start - PAGE_SIZE });
  getButton("next-samples").onclick = () => updateQuery({ start: query.start + PAGE_SIZE });
  observeState(["tab", "progress"], renderTable);
}

/** @param {Partial<typeof query>} changes */
function updateQuery(changes) {
  Object.assign(query, changes);
  renderTable();
}

/** Return the indices of the samples whose text columns match, sorted with missing values last. */
function findSamples() {
  const textColumns = COLUMNS.filter((column) => !column.isNumeric);
  const keys = TABLE[query.sortColumn];
  /** @type {(a: Cell, b: Cell) => number} */
  const compareCells = (a, b) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const isNumeric = typeof a === "number" && typeof b === "number";
    return query.direction * (isNumeric ? a - b : compareNames(String(a), String(b)));
  };
  return [...NAMES.keys()]
    .filter((index) =>
      textColumns.some(({ values }) =>
        String(values[index] ?? "")
          .toLowerCase()
          .includes(query.text),
      ),
    )
    .sort((a, b) => compareCells(keys[a], keys[b]));
}

function renderTable() {
  if (state.tab !== "samples") return;
  const indices = findSamples();
  const shown = indices.slice(query.start, query.start + PAGE_SIZE);
  const end = query.start + shown.length;
  const range = `${formatNumber(query.start + 1)}–${formatNumber(end)} of `;
  getElement("sample-count").textContent =
    `${indices.length > PAGE_SIZE ? range : ""}${formatCount(indices.length, "sample")}, ` +
    `${formatNumber(state.progress.excluded_samples.length)} excluded in review`;
  getButton("previous-samples").disabled = query.start === 0;
  getButton("next-samples").disabled = end >= indices.length;
  const header = createElement("tr", {}, createElement("th"), ...COLUMNS.map(createHeaderCell));
  getElement("sample-table").replaceChildren(
    createElement("thead", {}, header),
    createElement("tbody", {}, ...shown.map(createRow)),
  );
}

/** @param {Column} column */
function createHeaderCell({ name, title, description, isNumeric }) {
  const isSorted = name === query.sortColumn;
  const direction = isSorted ? -query.direction : 1;
  const onclick = () => updateQuery({ sortColumn: name, direction, start: 0 });
  const ariaSort = isSorted ? (query.direction > 0 ? "ascending" : "descending") : null;
  const button = createElement("button", { onclick, title: description }, title);
  return createElement("th", { ariaSort, className: isNumeric ? "number" : "" }, button);
}

/** @type {(column: SampleColumn, value: Cell) => string} */
function formatCell({ kind, decimals }, value) {
  if (typeof value !== "number") return String(value ?? "");
  if (kind === "percentage") return `${(100 * value).toFixed(decimals)}%`;
  return kind === "decimal" ? value.toFixed(decimals) : formatNumber(value);
}

/** @param {number} index */
function createRow(index) {
  const isExcluded = state.progress.excluded_samples.includes(index);
  const toggle =
    FAILURES[index] === null &&
    createElement(
      "button",
      { onclick: ignoreDoubleClick(() => setExclusion(index, !isExcluded)) },
      isExcluded ? "Restore" : "Exclude",
    );
  const onclick = () => updateState({ highlight: NAMES[index], tab: "plot" });
  const cells = COLUMNS.map((column) => {
    const text = formatCell(column, column.values[index]);
    const title = "Highlight in the plots";
    const link =
      column.name === "sample" && createElement("button", { className: "link", title, onclick }, text);
    return createElement("td", { className: column.isNumeric ? "number" : "" }, link || text);
  });
  const className = isExcluded ? "excluded" : FAILURES[index] === null ? "" : "failed";
  return createElement("tr", { className }, createElement("td", {}, toggle), ...cells);
}
