"""The stage that calls the genotypes, one block of markers at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from allelo.analysis.batch_checks import plate_effects
from allelo.analysis.batch_checks.gene_copies import GeneCopyTest, diagnose_gene_copies
from allelo.analysis.batch_checks.plate_effects import PlateEffectTest
from allelo.core.diagnostics import Diagnostic
from allelo.genetics.genotypes import call_from_posteriors
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import (
    ArrayShapes,
    BlockResult,
    Method,
    MethodContext,
    call_with_imputation,
    load_method,
)
from allelo.methods.blocks import read_signal_blocks
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.kernel_arguments import as_kernel_array
from allelo.pipeline.stages.state import RunState
from allelo.store.arrays import ArrayStore
from allelo.store.checkpoints import checksum_block
from allelo.store.cohort import Cohort
from allelo.store.genotype_codec import encode_genotypes

type BlockCaller = Callable[[SignalBlock], BlockResult]


class BlockCheck(Protocol):
    """A measurement of a block's posteriors, which may withhold some of them."""

    @property
    def array_shapes(self) -> ArrayShapes:
        """The arrays that ``check_block`` returns, with their shape at one marker."""

    def check_block(self, block: SignalBlock, posteriors: Floats) -> BlockResult:
        """Return the posteriors to keep, and the block's rows of the arrays."""


class _QualityIndex:
    """The ``BlockCheck`` that measures SNiPer-HD's quality index."""

    @property
    def array_shapes(self) -> ArrayShapes:
        return {"marker_quality_index": ()}

    def check_block(self, block: SignalBlock, posteriors: Floats) -> BlockResult:
        from allelo.methods.sniper_hd import score_clusters  # most runs never load it

        index = score_clusters(block.signal, posteriors)
        return BlockResult(posteriors, {"marker_quality_index": index})


def call_genotypes(state: RunState) -> None:
    """Store the calls, the method's arrays and the diagnostics. Each block is a checkpoint."""
    store, cohort, workspace = state.store, state.cohort, state.workspace
    context = MethodContext(cohort, state.pretrained, state.known, state.executor)
    method = load_method(cohort.metadata.options.method).from_context(context)
    checks = _list_block_checks(state, method)
    shapes = method.array_shapes | {"marker_has_signal": ()}
    call_block: BlockCaller = partial(call_with_imputation, method)
    is_tested = not (cohort.is_polyploid or state.is_withheld)
    if is_tested and (plate_test := PlateEffectTest.from_method(method, state.executor)):
        call_block, shapes = plate_test.call_block, shapes | plate_test.array_shapes
    for check in checks:
        shapes |= check.array_shapes
    all_shapes = shapes | _get_call_shapes(cohort)
    if workspace.is_done("allocate") and all(map(store.has_array, all_shapes)):
        steps = state.executor.map(partial(_name_step, store, all_shapes), cohort.blocks)
        blocks = zip(cohort.blocks, steps, strict=True)
        pending = [rows for rows, step in blocks if not workspace.is_done(step)]
    else:
        for name, shape in all_shapes.items():
            store.allocate_array(name, (cohort.n_markers, *shape))
        workspace.mark_done("allocate")
        pending = cohort.blocks
    task = partial(
        _call_rows,
        store,
        method,
        shapes,
        partial(_call_and_check, call_block, checks),
        is_withheld=state.is_withheld,
    )
    for step in state.executor.map_stage("Calling genotypes", task, pending):
        workspace.mark_done(step)
    method.check_stored_fit()
    state.diagnostics += method.collect_diagnostics() + plate_effects.diagnose_plate_effects(cohort)
    state.diagnostics += diagnose_gene_copies(cohort)
    if state.known:
        message = state.known.compare().describe_known(str(state.config.known))
        state.diagnostics.append(Diagnostic("known_concordance", "info", message))
    store.update_metadata(calling_diagnostics=state.diagnostics, **method.metadata_changes)


def _name_step(store: ArrayStore, array_names: Iterable[str], rows: slice) -> str:
    """Return a name that changes if the block's chunks are damaged, so that it is called again."""
    return f"call-{rows.start}-{checksum_block(store, sorted(array_names), rows)}"


def _list_block_checks(state: RunState, method: Method) -> list[BlockCheck]:
    """Return the checks that apply, in order. Each assumes the three clusters of diploids."""
    if state.cohort.is_polyploid:
        return []
    checks: list[BlockCheck] = [_QualityIndex()] if _needs_quality_index(state.cohort) else []
    if not state.is_withheld and (test := GeneCopyTest.from_method(method)):
        checks.append(test)
    return checks


def _needs_quality_index(cohort: Cohort) -> bool:
    """Return whether anything uses the quality index, which costs more than calling does."""
    is_required = cohort.metadata.method_spec.requires_quality_index or cohort.n_probes > 1
    return is_required or cohort.samples["phenotype"].drop_nulls().n_unique() > 1


def _get_call_shapes(cohort: Cohort) -> ArrayShapes:
    """Return the arrays that hold the calls of every method, with their shape at one marker."""
    return {
        "call_genotype": (cohort.n_samples, cohort.max_ploidy),
        "call_genotype_phased": (cohort.n_samples,),
        "call_GQ": (cohort.n_samples,),
        "posterior": (cohort.n_samples, cohort.max_ploidy + 1),
        **dict.fromkeys(cohort.layout.call_arrays, (cohort.n_observations,)),
    }


def _call_rows(
    store: ArrayStore,
    method: Method,
    shapes: ArrayShapes,
    call_block: BlockCaller,
    rows: slice,
    *,
    is_withheld: bool,
) -> str:
    """Write one chunk of the calls and of each array in ``shapes``; return the step's name."""
    cohort = method.cohort
    blocks = list(read_signal_blocks(cohort, rows, normalise=not method.uses_raw_signal))
    parts = list(map(call_block, blocks))
    indices = [block.rows - rows.start for block in blocks]
    arrays = {
        name: _assemble_rows([part.arrays[name] for part in parts], indices, shape)
        for name, shape in shapes.items()
    }
    shape = cohort.n_observations, cohort.max_ploidy + 1
    posteriors = _assemble_rows([part.posteriors for part in parts], indices, shape)
    posteriors = as_kernel_array(posteriors, np.float32)
    posteriors[cohort.is_uncallable[rows] | is_withheld] = 0
    ploidy = _assemble_rows([block.ploidy for block in blocks], indices, shape[:1])
    arrays |= _compute_call_arrays(cohort, rows, posteriors, ploidy)
    for name, values in arrays.items():
        store.write_rows(name, rows, values)
    return _name_step(store, arrays, rows)


def _call_and_check(
    call_block: BlockCaller, checks: Sequence[BlockCheck], block: SignalBlock
) -> BlockResult:
    posteriors, arrays = call_block(block)
    for check in checks:
        posteriors, check_arrays = check.check_block(block, posteriors)
        arrays = arrays | check_arrays
    has_signal = np.isfinite(block.signal).reshape(len(block.rows), -1).any(axis=1)
    return BlockResult(posteriors, arrays | {"marker_has_signal": has_signal})


def _assemble_rows(parts: list[Array], indices: list[Integers], shape: tuple[int, ...]) -> Array:
    """Return an array whose rows ``indices[i]``, of the given ``shape``, are ``parts[i]``."""
    shape = sum(map(len, indices)), *shape
    if len(parts) == 1:  # the usual case needs no copy
        return parts[0] if np.shape(parts[0]) == shape else np.broadcast_to(parts[0], shape)
    values = np.empty(shape, np.result_type(*parts))
    for index, part in zip(indices, parts, strict=True):
        values[index] = part
    return values


def _compute_call_arrays(
    cohort: Cohort, rows: slice, posteriors: Floats, observation_ploidy: Integers
) -> dict[str, Array]:
    """Return the stored form of the calls that the observations' ``posteriors`` give."""
    posteriors, arrays = cohort.layout.aggregate_posteriors(posteriors, observation_ploidy, rows)
    ploidy = cohort.get_ploidy(rows)
    calls = call_from_posteriors(posteriors, ploidy, cohort.metadata.options.threshold)
    pairs = encode_genotypes(calls.genotype, ploidy, cohort.allele_b_index[rows], cohort.max_ploidy)
    return arrays | {
        "call_genotype": pairs,
        "call_genotype_phased": np.zeros((), bool),
        "call_GQ": calls.quality,
        "posterior": calls.posterior,
    }
