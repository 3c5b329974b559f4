"""Build the merged result in a workspace, check it as a whole, and publish it."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from allelo.analysis.sample_checks.identity import check_identity
from allelo.analysis.sample_checks.markers import list_eligible_markers
from allelo.core.batching import choose_block_size
from allelo.core.choices import REPEAT_POLICIES
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import check_choice
from allelo.core.formatting import format_count, truncate_list
from allelo.curation.decision_log import Decision, DecisionLog
from allelo.curation.grade_scope import find_grade_scopes
from allelo.curation.review_overlay import apply_decisions
from allelo.execution.executor import Executor
from allelo.export.context import ExportOptions
from allelo.export.dispatch import check_export_options, check_export_support
from allelo.pipeline.merging import calls, clusters, reviews, samples
from allelo.pipeline.merging.batch import Batch, open_batches
from allelo.pipeline.merging.markers import merge_markers
from allelo.pipeline.outputs import write_outputs
from allelo.pipeline.runner import RunOutput
from allelo.pipeline.workspace import Workspace, open_workspace
from allelo.store.arrays import ArrayStore
from allelo.store.checkpoints import write_checkpoint
from allelo.store.cohort import Cohort
from allelo.store.metadata import RunMetadata
from allelo.store.tables import write_markers


@dataclass(frozen=True)
class MergeConfig:
    """What a merge is asked to do. ``allelo.merge`` documents the fields."""

    results: Sequence[Path]
    repeats: str
    project: str | None
    exports: Sequence[str] | None
    export_options: ExportOptions

    def __post_init__(self) -> None:
        check_choice("repeats", self.repeats, REPEAT_POLICIES)


def merge_results(
    config: MergeConfig, output: Path, executor: Executor, *, force: bool
) -> RunOutput:
    """Publish the merged result as ``output``. An interrupted merge starts afresh."""
    batches = open_batches(config.results)
    formats = config.exports and [name for name in config.exports if name != "none"]
    has_reference = any(batch.cohort.is_aligned for batch in batches)
    check_export_options(formats, config.export_options, has_reference=has_reference)
    with (
        open_workspace(output, secrets.token_hex(), executor.progress, force=force) as workspace,
        closing(executor),
    ):
        store, executor = _write_store(config, batches, workspace.result, executor)
        cohort = Cohort(store)
        check_export_support(cohort, formats or (), config.export_options)
        decisions = reviews.write_grades(store, batches)
        decisions += [item for batch in batches for item in reviews.translate_edits(batch, cohort)]
        _check_samples(store, batches, executor)
        cohort = apply_decisions(
            cohort, _write_review(store, batches, decisions, workspace, output)
        )
        statistics = write_outputs(
            cohort, workspace.result, config.exports, config.export_options, executor, output
        )
        write_checkpoint(store)
        store.update_metadata(is_complete=True)
    return RunOutput(output, statistics)


def _write_store(
    config: MergeConfig, batches: Sequence[Batch], directory: Path, executor: Executor
) -> tuple[ArrayStore, Executor]:
    """Write all but the grades. Also return an executor that has reserved the cohort's memory."""
    markers, marker_diagnostics = merge_markers(batches)
    executor = executor.reserve_cohort_memory(len(markers))
    sample_table, sample_diagnostics = samples.merge_samples(batches, config.repeats, executor)
    ranked = clusters.rank_batches(batches)
    diagnostics = [_describe_batches(batches), *marker_diagnostics, *sample_diagnostics]
    metadata = _merge_metadata(config, batches, ranked[0].cohort.metadata)
    store = ArrayStore.create_empty(directory, replace(metadata, ingest_diagnostics=diagnostics))
    write_markers(store, markers)
    samples.write_sample_arrays(store, batches, sample_table)
    samples.write_plate_arrays(store, batches)
    if not metadata.has_wells:
        samples.write_scan_arrays(store, batches)
    clusters.write_marker_states(store, batches)
    clusters.write_linkage_statistics(store, batches)
    clusters.write_clusters(store, ranked, executor)
    calls.write_calls(store, batches, executor)
    return store, executor


def _merge_metadata(
    config: MergeConfig, batches: Sequence[Batch], largest: RunMetadata
) -> RunMetadata:
    """Return the metadata of the ``largest`` model among the batches, whose clusters are taken."""
    cohorts = [batch.cohort for batch in batches]
    references = (cohort.metadata.options.reference for cohort in cohorts)
    sex_systems = (cohort.sex_system for cohort in cohorts if cohort.has_sex_chromosomes)
    options = replace(
        largest.options,
        project=config.project,
        strand=config.export_options.strand,
        reference=next(filter(None, references), None),
    )
    current = RunMetadata([], options)
    return replace(
        largest,
        inputs=[record for cohort in cohorts for record in cohort.metadata.inputs],
        options=options,
        block_size=choose_block_size(sum(item.n_observations * item.n_probes for item in cohorts)),
        format_version=current.format_version,
        version=current.version,
        is_complete=False,
        checksums=None,
        grade_scopes=None,
        sex_system=next(sex_systems, largest.sex_system),
    )


def _describe_batches(batches: Sequence[Batch]) -> Diagnostic:
    sizes = (f"{batch.name}: {format_count(batch.cohort.n_samples, 'sample')}" for batch in batches)
    message = f"Merged {len(batches):,} batches ({truncate_list(sizes)}), with their own calls."
    return make_diagnostic("batches_merged", message, severity="info")


def _check_samples(store: ArrayStore, batches: Sequence[Batch], executor: Executor) -> None:
    """Compare samples across batches, and store that with the batches' warnings that still hold."""
    cohort = Cohort(store)
    diagnostics = list(check_identity(store, cohort, list_eligible_markers(cohort), None, executor))
    found = {(item.code, name) for item in diagnostics for name in item.samples}
    diagnostics += [
        item
        for batch in batches
        for item in _translate_warnings(batch, cohort)
        if not (item.samples and all((item.code, name) in found for name in item.samples))
    ]
    store.update_metadata(calling_diagnostics=diagnostics)


def _translate_warnings(batch: Batch, cohort: Cohort) -> Iterator[Diagnostic]:
    """Yield the batch's warnings and errors under merged names, unless their samples are gone."""
    samples = batch.name_kept_samples(cohort)
    own_plates = batch.cohort.read("plate_id")
    plates = dict(zip(own_plates, cohort.read("plate_id")[batch.plates], strict=True))
    metadata = batch.cohort.metadata
    is_merged = any(item.code == "batches_merged" for item in metadata.ingest_diagnostics)
    prefix = "" if is_merged else f"{batch.name}: "  # or each merge of a project would add another
    for item in *metadata.calling_diagnostics, *metadata.ingest_diagnostics:
        absent = set(item.samples) - set(batch.cohort.samples["sample"])
        names = [
            samples.get(name, name) for name in item.samples if name in samples or name in absent
        ]
        if item.severity != "info" and samples and (names or not item.samples):
            yield replace(
                item,
                message=prefix + item.message,
                samples=tuple(names),
                plates=tuple(plates.get(name, name) for name in item.plates),
            )


def _write_review(
    store: ArrayStore,
    batches: Sequence[Batch],
    carried: list[Decision],
    workspace: Workspace,
    output: Path,
) -> list[Decision]:
    """Write the log, and return its decisions: a replaced result's, then the others ``carried``."""
    if all(batch.directory.resolve() != output.resolve() for batch in batches):
        workspace.copy_review(output)
    log = DecisionLog(workspace.result)
    if log.decisions:
        scopes = find_grade_scopes(Cohort(store), output, log.decisions)
        store.update_metadata(grade_scopes=scopes)
        lapsed = {key for key, scope in scopes.items() if not scope["applies"]}
        applied = [item for item in log.decisions if item.key not in lapsed]
        carried = [item for item in carried if item not in applied]
    if carried:
        log.append_decision(*carried)
    return DecisionLog(workspace.result).decisions
