/** @file The client of the JSON endpoints in app.py, and the types that session.py returns. */

/**
 * @typedef {"pass" | "fail"} Grade
 * @typedef {string | null} Call A genotype such as "AB" or "AAAB", or null for a no call.
 * @typedef {{ label: string, colour: string, shape: string }} PointStyle
 * @typedef {{ axis_labels: [string, string], x_range: [number, number] | null }} CoordinateSystem
 * @typedef {string | number | boolean | null} Cell
 */

/**
 * @typedef {"sample" | "unusable" | "absent" | "failed" | "excluded" | "control" | "amplified"
 * } Role
 * What a point is. "unusable" is a sample's well without a valid signal, and "absent" a sample that
 * lacks the chromosome. "control" and "amplified" are no-template controls.
 */

/**
 * @typedef {object} Diagnostic
 * @property {string} code
 * @property {"error" | "warning" | "info"} severity
 * @property {string} title
 * @property {string} message
 * @property {string} action What to do about it; may be empty.
 * @property {string[]} samples
 * @property {string[]} markers
 * @property {string[]} plates
 */

/**
 * @typedef {object} SampleColumn
 * @property {string} name A key of `Overview.samples`.
 * @property {string} title
 * @property {string} description
 * @property {"name" | "text" | "count" | "decimal" | "percentage"} kind
 * @property {number} decimals
 */

/**
 * @typedef {object} Progress
 * @property {number} revision The number of changes since the server started.
 * @property {number} n_plots
 * @property {number} n_flagged The number of plots whose automatic grade is "fail".
 * @property {number} n_flagged_reviewed
 * @property {number[]} excluded_samples
 * @property {string | null} last_action What the next undo would take back.
 */

/**
 * @typedef {object} Overview
 * @property {string} title
 * @property {Diagnostic[]} diagnostics The most severe first.
 * @property {Record<string, Cell[]> & { sample: string[] }} samples The columns of samples.tsv.
 * @property {SampleColumn[]} sample_columns Those that have values, in the order of the table.
 * @property {(string | null)[]} plates
 * @property {(string | null)[]} wells
 * @property {([number, number] | null)[] | null} well_positions The row and column of `wells`.
 * @property {boolean} are_inlets Whether the positions are those of Fluidigm sample inlets.
 * @property {[number, number][]} plate_shapes Rows and columns, the smallest first.
 * @property {boolean} has_wells Whether this is a plate assay, which has a plot for each plate.
 * @property {boolean} has_instrument_calls
 * @property {string} y_chromosome "Y" or "W".
 * @property {Record<string, PointStyle>} genotype_styles By ploidy, and then by dosage of B.
 * @property {Record<string, CoordinateSystem>} coordinate_systems
 * @property {Progress} progress
 */

/**
 * @typedef {object} Plot
 * @property {number} queue_index The plot's identifier, which no decision or filter changes.
 * @property {number} row The marker's identifier.
 * @property {number} plot On plate assays, the index into `Overview.plates`.
 * @property {string} marker
 * @property {string | null} plate Null on arrays.
 * @property {Grade} grade
 * @property {boolean} is_reviewed Whether the grade is manual.
 * @property {boolean} is_edited Whether any call differs from the automatic one.
 * @property {number} pass_probability
 * @property {string | null} reasons Separated by "; ".
 */

/**
 * @typedef {object} QueuePage
 * @property {Plot[]} plots
 * @property {number[]} next_rows The marker that follows this page, if any.
 * @property {number} start The position of the first plot in the list of matches.
 * @property {number} page_size
 * @property {number} n_matches
 * @property {Progress} progress
 */

/**
 * @typedef {object} PointColumns Indexed by observation. The optional ones are for plate assays.
 * @property {Role[]} role
 * @property {Call[]} call
 * @property {Int32Array} ploidy
 * @property {Int32Array} quality GQ; -1 for a no call or a manual call.
 * @property {boolean[]} is_edited
 * @property {Int32Array} sample An index into `Overview.samples`; negative for a control.
 * @property {Int32Array} plate An index into `Overview.plates`.
 * @property {Int32Array} well An index into `Overview.wells`.
 * @property {Call[]} [consensus]
 * @property {Call[]} [instrument_call]
 * @property {Call[]} [known]
 */

/**
 * @typedef {object} Marker
 * @property {number} row
 * @property {number} revision The revision at which it was read.
 * @property {string | null} chromosome
 * @property {number | null} position
 * @property {string | null} allele_a
 * @property {string | null} allele_b
 * @property {Plot[]} plots
 * @property {PointColumns} columns
 * @property {Record<string, Float32Array[]>} coordinates x and y, by coordinate system.
 */

/**
 * @typedef {Omit<Marker, "columns" | "coordinates"> & {
 *   columns: Record<string, { values: string, labels?: Cell[] }>,
 *   coordinates: Record<string, string[]>,
 * }} EncodedMarker
 * Its arrays are in base 64: float32 coordinates, and columns of int32 or, if they have `labels`,
 * of one-byte indices into those.
 */

/**
 * @typedef {object} SaveResult
 * @property {string} description What was done or undone, in the past tense.
 * @property {Progress} progress
 * @property {string} [warning]
 * @property {EncodedMarker} [marker] The new state, if only one marker changed.
 * @property {Plot | null} [plot]
 */

/**
 * Return the JSON response to a GET request, or to a POST request if `body` is given.
 * @template Result
 * @param {string} path A relative URL, so that it inherits the token in the page's URL.
 * @param {object} [body]
 * @returns {Promise<Result>}
 */
export async function requestJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("allelo review has stopped. Restart it to load plots or save decisions.");
  });
  const payload = await response.json();
  if (!response.ok) throw new Error(payload.error);
  return payload;
}

/**
 * @param {EncodedMarker} marker
 * @returns {Marker}
 */
export function decodeMarker(marker) {
  const columns = Object.entries(marker.columns).map(([name, { values, labels }]) => {
    const bytes = Uint8Array.fromBase64(values);
    return [name, labels ? lookUpLabels(bytes, labels) : new Int32Array(bytes.buffer)];
  });
  const coordinates = Object.entries(marker.coordinates).map(([system, axes]) => [
    system,
    axes.map((axis) => new Float32Array(Uint8Array.fromBase64(axis).buffer)),
  ]);
  return {
    ...marker,
    columns: Object.fromEntries(columns),
    coordinates: Object.fromEntries(coordinates),
  };
}

/** @type {(indices: Uint8Array, labels: Cell[]) => Cell[]} */
function lookUpLabels(indices, labels) {
  const cells = new Array(indices.length);
  for (let offset = 0; offset < indices.length; offset++) cells[offset] = labels[indices[offset]];
  return cells;
}
