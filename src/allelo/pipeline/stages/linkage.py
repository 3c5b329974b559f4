"""Refine the stored calls from neighbouring markers, one segment at a time."""

from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from allelo.analysis.sample_checks.individuals import read_individuals
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_count
from allelo.methods.base import MethodContext
from allelo.methods.default.method import DefaultMethod
from allelo.methods.linkage import segments
from allelo.methods.linkage.cohort_fit import fit_linkage
from allelo.methods.linkage.patches import apply_patches, read_patches, write_patches
from allelo.methods.linkage.pretrained import (
    PretrainedRefiner,
    get_linkage_model,
    read_haplotypes,
)
from allelo.methods.linkage.segments import MarkerStatistics, SegmentRefiner
from allelo.methods.pretrained.result_model import (
    HAPLOTYPE_ARRAY,
    LINKAGE_FIT_ARRAY,
    SWITCH_RATE_ARRAY,
)
from allelo.pipeline.stages.grading import regrade_plots
from allelo.pipeline.stages.state import RunState
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

MAX_DISCORDANCE = 0.1
"""A marker fails if neighbours and intensities contradict more than this fraction of its calls."""


def apply_linkage(state: RunState) -> bool:
    """Replace the calls that neighbouring markers change, and grade the markers again.

    All segments are computed before any is stored, since each reads its neighbours' calls. If the
    run stops in between, ``call_genotypes`` restores the blocks that were already replaced.
    Returns False, with the calls unchanged, if the neighbours do not predict them.
    """
    store, cohort, executor = state.store, state.cohort, state.executor
    if (refiner := _build_refiner(state)) is None:
        return False
    executor = executor.limit_task_memory(segments.estimate_segment_memory(cohort))
    directory, parts = state.workspace.scratch.absolute(), segments.split_into_segments(cohort)
    task = partial(_refine_segment, refiner, directory)
    results = executor.map_stage("Refining calls by linkage", task, parts)
    statistics = MarkerStatistics(*map(np.concatenate, zip(*results, strict=True)))

    size = parts[0].stop
    groups = [list(group) for _, group in groupby(store.blocks, lambda rows: rows.start // size)]
    executor.run_stage(
        "Storing refined calls", partial(_store_blocks, store, directory, size), groups
    )
    store.write_array(LINKAGE_FIT_ARRAY, structured_to_unstructured(statistics.fits))
    store.write_array(SWITCH_RATE_ARRAY, [refiner.switch_rate])
    is_refined = np.isfinite(statistics.discordance)
    store.write_array(
        "marker_linkage_score", np.where(is_refined, statistics.fits["slope"], np.nan)
    )
    store.write_array("marker_linkage_discordance", statistics.discordance)
    store.write_array("marker_linkage_changes", statistics.changes)
    is_discordant = statistics.discordance > MAX_DISCORDANCE
    is_changed = statistics.is_relabelled | statistics.changes.any(axis=1)
    regrade_plots(state, np.flatnonzero(is_changed), is_discordant)
    state.diagnostics.append(_describe_changes(cohort, statistics))
    store.update_metadata(calling_diagnostics=state.diagnostics)
    return True


def _build_refiner(state: RunState) -> SegmentRefiner | PretrainedRefiner | None:
    """Use the haplotypes of a small batch's model, or else the cohort's own if they predict it."""
    cohort, executor = state.cohort, state.executor
    context = MethodContext(cohort, state.pretrained, None, executor)
    if model := get_linkage_model(cohort, state.pretrained):
        haplotypes = read_haplotypes(model.cohort, read_individuals, executor)
        state.store.write_array(HAPLOTYPE_ARRAY, haplotypes[model.model_rows])
        return PretrainedRefiner.from_model(DefaultMethod.from_context(context), model)
    linkage = fit_linkage(cohort, read_individuals(cohort), executor)
    return linkage and SegmentRefiner(DefaultMethod.from_context(context), linkage)


def _get_patch_path(directory: Path, start: int) -> Path:
    return directory / f"linkage-{start}.npz"


def _refine_segment(
    refiner: SegmentRefiner | PretrainedRefiner, directory: Path, segment: slice
) -> MarkerStatistics:
    patches, statistics = refiner.refine_segment(segment)
    write_patches(_get_patch_path(directory, segment.start), patches)
    return statistics


def _store_blocks(
    store: ArrayStore, directory: Path, segment_size: int, blocks: list[slice]
) -> None:
    """Apply to consecutive ``blocks`` the patches of the segments that overlap them."""
    starts = range(blocks[0].start // segment_size * segment_size, blocks[-1].stop, segment_size)
    patches = [
        patch for start in starts for patch in read_patches(_get_patch_path(directory, start))
    ]
    for rows in blocks:
        apply_patches(store, patches, rows)


def _describe_changes(cohort: Cohort, statistics: MarkerStatistics) -> Diagnostic:
    added, withheld, replaced = statistics.changes.sum(axis=0).tolist()
    relabelled = cohort.markers["marker"].filter(statistics.is_relabelled)
    message = (
        f"Neighbouring markers changed {format_count(added + withheld + replaced, 'call')}: "
        f"{added:,} added, {withheld:,} withheld and {replaced:,} replaced. They relabelled the "
        f"clusters of {format_count(len(relabelled), 'marker')}. "
        "--no-linkage gives calls from the intensities alone."
    )
    return make_diagnostic("linkage_refinement", message, severity="info", markers=relabelled)
