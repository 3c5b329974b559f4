"""Merge the results of several batches from Python."""

from collections.abc import Sequence
from pathlib import Path

from allelo.api.result import Result, open_new_result
from allelo.core.choices import DEFAULT_MAX_MEMORY, REPEAT_POLICIES
from allelo.core.paths import PathInput, to_name_list, to_path_list
from allelo.core.progress import Progress
from allelo.execution.factory import start_executor
from allelo.export.context import ExportOptions
from allelo.pipeline.merging.runner import MergeConfig, merge_results
from allelo.store.result_directory import get_partial_directory


def merge(
    results: Sequence[PathInput],
    output: PathInput,
    *,
    repeats: str = REPEAT_POLICIES[0],
    project: str | None = None,
    export: str | Sequence[str] | None = None,
    probabilities: bool = False,
    intensities: bool = False,
    baf_lrr: bool = False,
    strand: str | None = None,
    passing_only: bool = False,
    threads: int | None = None,
    max_memory: str | int = DEFAULT_MAX_MEMORY,
    scheduler: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Join results into one, with their calls and reviews, as ``allelo merge`` does.

    Parameters
    ----------
    results
        The result directories, which are left unchanged. Their samples keep this order.
    output
        The merged result's directory. With ``force`` it may be one of ``results``.
    repeats
        What to keep of a sample name that several batches have. ``replace-failed`` drops a failed
        run if there is a better one, ``best`` keeps the run with the highest call rate, ``last``
        that of the last batch, and ``keep-all`` every run as a sample of its own.
    project, export, probabilities, intensities, baf_lrr, strand, passing_only
        As for ``call``.
    threads, max_memory, scheduler, force, progress
        As for ``call``.

    Raises
    ------
    AlleloError
        If the batches differ in platform, method, ploidy or sex system, or in most of their
        alleles or positions.
    """
    options = ExportOptions(probabilities, intensities, baf_lrr, strand, passing_only)
    formats = None if export is None else to_name_list(export)
    config = MergeConfig(to_path_list(results), repeats, project, formats, options)
    shared_paths = [*config.results, get_partial_directory(Path(output).resolve())]
    with start_executor(threads, max_memory, progress, scheduler, shared_paths) as executor:
        return open_new_result(*merge_results(config, Path(output), executor, force=force))
