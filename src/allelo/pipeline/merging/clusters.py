"""Write the merged arrays that have only an axis of markers: states, regions and clusters."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from allelo.execution.executor import Executor
from allelo.methods.cohort_model import LOADING_ARRAY
from allelo.methods.pretrained.result_model import (
    HAPLOTYPE_ARRAY,
    LINKAGE_FIT_ARRAY,
    count_model_samples,
)
from allelo.numerics.array_types import Array, Booleans
from allelo.pipeline.merging.batch import Batch, create_filled_array
from allelo.store.arrays import ArrayStore
from allelo.store.schema import ARRAY_SPECS

_ALL_MARKERS = slice(None)
_UNCOPIED_DIMENSIONS = {
    *("samples", "observations", "scans", "pairs", "details", "contigs"),
    *("plates", "plots", "wells", "controls", "panels", "filters"),
}
_UNCOPIED_ARRAYS = "marker_flanks", "marker_rsid"  # ``write_markers`` omits them if they are empty
_FIRST_BATCH_ARRAYS = LOADING_ARRAY, HAPLOTYPE_ARRAY, LINKAGE_FIT_ARRAY
"""They refer to one batch's factors and haplotypes, and mean nothing beside another's."""
_REFERENCE_ROW = 2  # the column of ``md_route`` that is a marker's row


def write_marker_states(store: ArrayStore, batches: Sequence[Batch]) -> None:
    """Write each marker's region, whether any batch could call it, and which samples had it."""
    # The highest code is the most specific: a batch of females cannot tell a PAR from X.
    regions = (batch.cohort.regions[batch.rows] * (batch.rows >= 0) for batch in batches)
    store.write_array("marker_region", reduce(np.maximum, regions))
    has_signal = reduce(
        np.logical_or, (b.read_rows("marker_has_signal", _ALL_MARKERS) for b in batches)
    )
    is_usable = reduce(
        np.logical_or, ((b.rows >= 0) & ~b.cohort.is_uncallable[b.rows] for b in batches)
    )
    store.write_array("marker_has_signal", has_signal)
    store.write_array("marker_is_withheld", ~is_usable)
    if not store.metadata.has_wells:
        _write_panels(store, batches, has_signal & is_usable)


def _write_panels(store: ArrayStore, batches: Sequence[Batch], is_callable: Booleans) -> None:
    """Write which markers each sample was typed at, unless all samples have them all."""
    panels: dict[bytes, int] = {}
    sample_panel = np.zeros(store.get_shape("sample_id"), np.int32)
    for batch in batches:
        cohort = batch.cohort
        is_own = cohort.read("marker_has_signal") & ~cohort.is_uncallable
        own_panels, own_index = is_own[:, None], np.zeros(cohort.n_samples, int)
        if cohort.has_array("sample_panel"):
            own_panels, own_index = (
                own_panels & cohort.read("marker_in_panel"),
                cohort.read("sample_panel"),
            )
        columns = (own_panels[batch.rows] & (batch.rows >= 0)[:, None]).T
        indices = np.array([panels.setdefault(column.tobytes(), len(panels)) for column in columns])
        is_kept = batch.samples >= 0
        sample_panel[batch.samples[is_kept]] = indices[own_index[is_kept]]
    if list(panels) != [is_callable.tobytes()]:
        store.write_array("sample_panel", sample_panel)
        store.write_array(
            "marker_in_panel", np.stack([np.frombuffer(key, bool) for key in panels], 1)
        )


def write_linkage_statistics(store: ArrayStore, batches: Sequence[Batch]) -> None:
    """Sum the changes that linkage made in the batches, and average its measures over samples."""
    refined = [batch for batch in batches if batch.cohort.has_array("marker_linkage_changes")]
    if not refined:
        return
    changes = (batch.read_rows("marker_linkage_changes", _ALL_MARKERS) for batch in refined)
    store.write_array("marker_linkage_changes", reduce(np.add, changes))
    for name in "marker_linkage_score", "marker_linkage_discordance":
        total, n_samples = np.zeros((2, len(refined[0].rows)))
        for batch in refined:
            values = batch.read_rows(name, _ALL_MARKERS)
            total += batch.n_passing_samples * np.nan_to_num(values)
            n_samples += batch.n_passing_samples * np.isfinite(values)
        store.write_array(name, total / np.where(n_samples, n_samples, np.nan))


def rank_batches(batches: Sequence[Batch]) -> list[Batch]:
    """Sort by the number of samples behind the clusters, which includes those of a model."""

    def count_samples(batch: Batch) -> tuple[int, int]:
        is_counted = batch.cohort.metadata.method_spec.uses_default_clusters
        return count_model_samples(batch.cohort) if is_counted else 0, batch.n_passing_samples

    return sorted(batches, key=count_samples, reverse=True)


def write_clusters(store: ArrayStore, ranked: Sequence[Batch], executor: Executor) -> None:
    """Copy the method's arrays, at each marker from the first of ``ranked`` that fitted it."""
    first, names = ranked[0].cohort, []
    for name, spec in ARRAY_SPECS.items():
        is_missing = first.has_array(name) and not store.has_array(name)
        if (
            is_missing
            and _UNCOPIED_DIMENSIONS.isdisjoint(spec.dimensions)
            and name not in _UNCOPIED_ARRAYS
        ):
            if spec.dimensions[0] == "variants":
                store.allocate_array(name, (len(ranked[0].rows), *first.arrays.get_shape(name)[1:]))
                names.append(name)
            else:
                store.write_array(name, first.read(name))
    task = partial(_copy_clusters, store, ranked, names)
    executor.run_stage("Merging clusters", task, store.blocks)


def _copy_clusters(
    store: ArrayStore, ranked: Sequence[Batch], names: list[str], block: slice
) -> None:
    n_markers = block.stop - block.start
    arrays = {
        name: create_filled_array(name, (n_markers, *store.get_shape(name)[1:])) for name in names
    }
    is_pending = np.ones(n_markers, bool)
    for batch in ranked:
        is_copied = is_pending & (batch.rows[block] >= 0) & ~batch.is_swapped[block]
        if not is_copied.any():
            continue
        cohort, rows = batch.cohort, batch.rows[block][is_copied]
        for name, values in arrays.items():
            if name in _FIRST_BATCH_ARRAYS and batch is not ranked[0]:
                continue
            if cohort.has_array(name) and cohort.arrays.get_shape(name)[1:] == values.shape[1:]:
                values[is_copied] = _read_cluster_array(batch, name, rows)
        evidence = cohort.read(cohort.metadata.method_spec.model_array or "marker_has_signal", rows)
        is_pending[is_copied] = ~evidence.reshape(len(rows), -1).any(axis=1)
    for name, values in arrays.items():
        store.write_rows(name, block, values)


def _read_cluster_array(batch: Batch, name: str, rows: Array) -> Array:
    values = batch.cohort.read(name, rows)
    if name == "md_route":
        merged_rows = np.full(batch.cohort.n_markers + 1, -1)  # the last serves "no reference"
        merged_rows[batch.select_rows(_ALL_MARKERS)] = np.flatnonzero(batch.rows >= 0)
        values[:, _REFERENCE_ROW] = merged_rows[values[:, _REFERENCE_ROW]]
    return values
