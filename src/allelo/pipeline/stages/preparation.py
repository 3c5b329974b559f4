"""The stages before calling: ingest the inputs, match them, and fit the cohort."""

from functools import partial

import numpy as np

from allelo.analysis.batch_checks.signal_screening import screen_signals
from allelo.curation.call_sets import CallSetPair
from allelo.execution.memory import LARGE_TASK_MEMORY
from allelo.export.dispatch import check_export_support
from allelo.genetics.genotypes import NO_CALL
from allelo.ingest.base import IngestContext
from allelo.ingest.dispatch import exclude_uncallable_markers, ingest_inputs
from allelo.methods.default.cohort_fit import fit_cohort_model
from allelo.methods.dosage.sample_ploidy import assign_ploidy
from allelo.methods.pretrained.result_model import match_result
from allelo.methods.regions import assign_regions
from allelo.pipeline.stages.state import RunState
from allelo.reference.alignment import open_reference
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort


def ingest_files(state: RunState) -> None:
    """Create the store, with the intensities, markers and samples."""
    config, marker_tables = state.config, state.marker_tables
    marker_files = (table.rows for table in marker_tables)
    with open_reference(config.reference, marker_files, state.executor.map_locally) as reference:
        context = IngestContext(
            directory=state.workspace.result,
            scratch_directory=state.workspace.scratch,
            metadata=state.initial_metadata,
            executor=state.executor,
            marker_tables=marker_tables,
            sample_tables=config.samples,
            layout_tables=config.layouts,
            model=state.model_source if isinstance(state.model_source, Cohort) else None,
            reference=reference,
            rectangles=config.rectangles,
            selection=config.selection,
        )
        state.store = ingest_inputs(config.inputs, context)
    assign_ploidy(state.store, state.model_source)


def match_markers(state: RunState) -> None:
    """Match the markers to the model, and exclude those that have no genotypes to call.

    The cohort's size is first known here, so this also checks the memory and the exports.
    """
    cohort, source, is_zeroed = state.cohort, state.model_source, None
    state.executor = state.executor.reserve_cohort_memory(cohort.n_markers, cohort.n_observations)
    is_diploid_array = not (cohort.is_polyploid or cohort.layout.has_wells)
    if not (is_diploid_array and cohort.metadata.method_spec.uses_default_clusters):
        state.executor = state.executor.limit_task_memory(LARGE_TASK_MEMORY)
    check_export_support(cohort, state.config.exports or (), state.config.export_options)
    if isinstance(source, Cohort):
        state.pretrained, state.diagnostics = match_result(source, cohort)
        state.pretrained.write_inherited_arrays(state.store)
        state.store.update_metadata(is_refitted=state.pretrained.is_refitted)
    elif source:
        state.pretrained, state.diagnostics, is_zeroed = source.match_cohort(cohort)
    exclusions = exclude_uncallable_markers(state.store, state.marker_tables, is_zeroed)
    state.diagnostics = exclusions + state.diagnostics
    state.marker_tables.clear()


def classify_markers(state: RunState) -> None:
    """Store the sex system, and whether each marker is autosomal, on X, on Y, in a PAR or on MT."""
    assign_regions(state.store, state.cohort, state.pretrained, state.executor)


def check_signals(state: RunState) -> None:
    """Store which samples have swapped channels, and check that the cohort fits its ploidy."""
    is_table = not state.config.inputs.scans and not state.cohort.has_array("spot_signal")
    screening = screen_signals(state.cohort, state.pretrained, is_table=is_table)
    if screening.channel_states.any():
        state.store.write_array("sample_channel_state", screening.channel_states)
    state.is_withheld = screening.is_withheld
    state.diagnostics += screening.diagnostics


def fit_cohort(state: RunState) -> None:
    """Store the cohort model, each sample's failure and its karyotype."""
    if state.cohort.is_polyploid:
        from allelo.methods.dosage.cohort_fit import fit_dosage_cohort  # it loads SciPy

        fit_dosage_cohort(state.store, state.cohort, state.pretrained, state.executor)
    else:
        fit_cohort_model(state.store, state.cohort, state.pretrained, state.executor)


def match_controls(state: RunState) -> None:
    """Match ``--known`` by name, so that a mismatch stops the run before its longest stage.

    On plates, also store each well's known genotype, to check the controls plate by plate.
    """
    if state.known_calls is None:
        return
    store, state.known = state.store, CallSetPair.from_cohort(state.cohort, state.known_calls)
    if state.cohort.layout.has_wells:
        store.allocate_array("observation_known", store.get_shape("observation_sample"))
        task = partial(_write_known_wells, store, state.known)
        state.executor.run_stage("Matching controls", task, store.blocks)


def _write_known_wells(store: ArrayStore, known: CallSetPair, rows: slice) -> None:
    genotypes, _ = known.read_matched_genotypes(np.arange(rows.start, rows.stop))
    sample = store.read("observation_sample", rows)
    by_well = np.take_along_axis(genotypes.clip(NO_CALL), sample.clip(0), axis=1)
    store.write_rows("observation_known", rows, np.where(sample >= 0, by_well, NO_CALL))
