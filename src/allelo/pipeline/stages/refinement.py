"""The stage that refines the stored calls. Runs that cannot be refined do not import the method."""

from allelo.core.method_specs import DEFAULT_METHOD
from allelo.pipeline.stages.state import RunState
from allelo.store.checkpoints import flush_store, write_checkpoint
from allelo.store.cohort import Cohort

REFINED_STEP = "refine"
"""Done once the store holds refined calls, from which no earlier stage may run again."""


def refine_calls(state: RunState) -> None:
    """Refine the calls by linkage where that applies, and record that the store has changed."""
    cohort = state.cohort
    if not cohort.metadata.options.linkage or state.is_withheld or not _is_refinable(cohort):
        return
    from allelo.pipeline.stages.linkage import apply_linkage

    if apply_linkage(state):
        _record_completion(state)


def _is_refinable(cohort: Cohort) -> bool:
    """Return whether the calls are the default caller's, from arrays of a diploid cohort."""
    is_array = not cohort.layout.has_wells and not cohort.has_array("spot_signal")
    return is_array and cohort.metadata.options.method == DEFAULT_METHOD and not cohort.is_polyploid


def _record_completion(state: RunState) -> None:
    """Flush, mark the step, and only then record checksums, which forbid calling a block again."""
    if not state.config.has_output_files:  # a temporary result is never resumed
        return
    flush_store(state.store)
    state.workspace.mark_done(REFINED_STEP)
    write_checkpoint(state.store, map_tasks=state.executor.map)
