"""Run the stages of a calling run in order, resuming an interrupted one."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from allelo.analysis.call_statistics import CallStatistics
from allelo.core.errors import InputError
from allelo.core.export_specs import is_derived_file
from allelo.curation.call_sets import open_call_set
from allelo.curation.decision_log import DecisionLog
from allelo.execution.executor import Executor
from allelo.pipeline.config import RunConfig
from allelo.pipeline.stages import calling, grading, preparation, refinement, sample_checks, writing
from allelo.pipeline.stages.state import RunState
from allelo.pipeline.workspace import open_workspace
from allelo.store.checkpoints import write_checkpoint
from allelo.validator.network import DEFAULT_VALIDATOR_PATH, read_validator

logger = logging.getLogger(__name__)


class Stage(NamedTuple):
    """A step of a run.

    A stage with a ``checkpoint`` leaves all its results in the store, so a resumed run skips it
    if it has finished. The others run every time, until the step ``superseded_by`` is done.
    """

    function: Callable[[RunState], None]
    checkpoint: str | None = None
    superseded_by: str | None = None


STAGES = (
    Stage(preparation.ingest_files, checkpoint="ingest"),
    Stage(preparation.match_markers),
    Stage(preparation.classify_markers, checkpoint="regions"),
    Stage(preparation.check_signals),
    Stage(preparation.fit_cohort, checkpoint="fit"),
    Stage(preparation.match_controls),
    Stage(calling.call_genotypes, superseded_by=refinement.REFINED_STEP),
    Stage(grading.grade_plots, superseded_by=refinement.REFINED_STEP),
    Stage(sample_checks.check_samples, superseded_by=refinement.REFINED_STEP),
    Stage(refinement.refine_calls, superseded_by=refinement.REFINED_STEP),
    Stage(writing.write_results),
)


class RunOutput(NamedTuple):
    """The directory of a complete result, and its statistics, which are slow to compute again."""

    directory: Path
    statistics: CallStatistics


def run_pipeline(
    config: RunConfig, output_directory: Path, executor: Executor, *, force: bool
) -> RunOutput:
    """Run all ``STAGES``, and publish the result as ``output_directory``.

    Closes ``executor`` before it releases the output lock, so that no task outlives the lock.
    """
    _check_inputs_preserved(config, output_directory)
    DecisionLog(output_directory)  # an unreadable log must not stop the run at its last stage
    marker_tables = config.read_marker_tables(executor.map_locally)
    config = config.resolve_method()
    metadata = config.build_metadata(marker_tables)
    fingerprint = config.compute_fingerprint(metadata)
    with (
        open_workspace(output_directory, fingerprint, executor.progress, force=force) as workspace,
        closing(executor),
    ):
        state = RunState(
            config,
            output_directory,
            workspace,
            executor,
            metadata,
            marker_tables,
            config.open_model(marker_tables, workspace.scratch / "model"),
            read_validator(config.validator or DEFAULT_VALIDATOR_PATH),
            open_call_set(config.known, workspace.scratch / "known") if config.known else None,
        )
        for stage in STAGES:
            _run_stage(stage, state)
        if config.has_output_files:
            write_checkpoint(state.store, map_tasks=state.executor.map)
        state.store.update_metadata(is_complete=True)
    return RunOutput(output_directory, state.statistics)


def _run_stage(stage: Stage, state: RunState) -> None:
    name, start_time = stage.function.__name__, time.perf_counter()
    if any(map(state.workspace.is_done, filter(None, (stage.checkpoint, stage.superseded_by)))):
        logger.info("Skipped stage %s, which an earlier run finished", name)
        return
    stage.function(state)
    if stage.checkpoint and state.config.has_output_files:  # a temporary result is never resumed
        write_checkpoint(state.store, map_tasks=state.executor.map)
        state.workspace.mark_done(stage.checkpoint)
    logger.info("Finished stage %s in %.2f s", name, time.perf_counter() - start_time)


def _check_inputs_preserved(config: RunConfig, output_directory: Path) -> None:
    for path in config.input_paths:
        if path.resolve().parent == output_directory.resolve() and is_derived_file(path.name):
            cause = "this input would be replaced, since it has the name of an output file"
            raise InputError(path, cause, f"Rename it, or move it out of {output_directory}")
