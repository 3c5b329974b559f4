/** @file The markers that were loaded most recently. */

/** @import { Marker } from "../api.js" */
import { decodeMarker, requestJson } from "../api.js";

const MAX_CACHED_MARKERS = 80; // more than a page of the gallery

/** @type {Map<number, Promise<Marker>>} By row, the least recently used first. */
const requests = new Map();

/**
 * @param {number} row
 * @param {Promise<Marker>} request
 */
function storeRequest(row, request) {
  requests.delete(row);
  requests.set(row, request);
  for (const oldRow of [...requests.keys()].slice(0, -MAX_CACHED_MARKERS)) requests.delete(oldRow);
}

/**
 * Return a marker. A response that a decision overtook is discarded; a failure is not cached.
 * @param {number} row
 * @returns {Promise<Marker>}
 */
export async function fetchMarker(row) {
  const request = requests.get(row) ?? requestJson(`markers/${row}`).then(decodeMarker);
  storeRequest(row, request);
  const marker = await request.catch((error) => {
    requests.delete(row);
    throw error;
  });
  return requests.get(row) === request ? marker : fetchMarker(row);
}

/**
 * Load a marker into the cache. A failure is ignored, since opening its plot requests it again.
 * @param {number} row
 */
export const prefetchMarker = (row) => fetchMarker(row).catch(() => {});

/** @param {Marker} marker */
export const storeMarker = (marker) => storeRequest(marker.row, Promise.resolve(marker));

export const clearMarkerCache = () => requests.clear();
