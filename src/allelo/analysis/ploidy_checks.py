"""Estimate each sample's ploidy from the fitted clusters, and hold it against the one in use."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from allelo.analysis.batch_checks.markers import select_marker_ranges
from allelo.analysis.batch_checks.signal_screening import read_sample_signal
from allelo.analysis.sample_checks.markers import select_markers, split_into_tasks
from allelo.callers.default import CohortModel, transform_signal
from allelo.core.diagnostics import Diagnostic, Severity, make_diagnostic
from allelo.core.formatting import format_count, truncate_list
from allelo.execution.executor import Executor
from allelo.genetics.chromosomes import Karyotype
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import read_cohort_model
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.indexing import select_evenly
from allelo.numerics.reductions import average_probes
from allelo.quality import ploidy_estimates
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

_MIN_MARKERS, _MARKER_REDUCTION, _N_RUNS = 30, 16, 4
_N_DIPLOID_CELLS, _MIN_DIPLOID_MARKERS = 60_000, 300
_N_COHORT_MARKERS, _MIN_COHORT_SAMPLES = 256, 30
_MISMATCH_MARGIN = 3.0  # in log evidence per marker
_MIN_BRIGHTNESS = 0.5  # background draws the fractions of a weaker sample towards one half


def check_sample_ploidy(
    store: ArrayStore, cohort: Cohort, eligible_rows: Integers, executor: Executor
) -> Iterator[Diagnostic]:
    """Store ``sample_estimated_ploidy``, and report the samples that were called with another."""
    has_clusters = cohort.metadata.method_spec.uses_default_clusters and cohort.n_probes == 1
    estimates = np.zeros(cohort.n_samples, int)
    if (cohort.is_polyploid or has_clusters) and len(eligible_rows) >= _MIN_MARKERS:
        estimates = _estimate_ploidies(cohort, eligible_rows, executor)
        store.write_array("sample_estimated_ploidy", estimates)
    # Clusters of the wrong ploidy can confirm it in every sample, so the cohort is tested anyway.
    is_tested = cohort.is_polyploid and not cohort.layout.has_wells
    if is_tested and (diagnostics := list(_check_cohort_ploidy(cohort))):
        yield from diagnostics
    elif len(flagged := np.flatnonzero((estimates > 0) & (estimates != cohort.sample_ploidy))):
        yield _describe_mismatches(cohort, flagged, estimates)


def _estimate_ploidies(cohort: Cohort, eligible_rows: Integers, executor: Executor) -> Integers:
    rows = select_markers(
        eligible_rows, cohort.n_samples, n_runs=_N_RUNS, reduction=_MARKER_REDUCTION
    )
    if not cohort.is_polyploid:  # a triploid among diploids needs few markers
        rows = select_evenly(rows, max(_N_DIPLOID_CELLS // cohort.n_samples, _MIN_DIPLOID_MARKERS))
    task = partial(_count_fractions, cohort, read_cohort_model(cohort))
    histograms = reduce(np.add, executor.map(task, split_into_tasks(cohort, rows)))
    estimates = ploidy_estimates.estimate_ploidies(histograms, is_linear=cohort.is_polyploid)
    estimates[cohort.read("effect_brightness") < _MIN_BRIGHTNESS] = 0
    if cohort.has_array("sample_contamination"):  # a mixture has intermediate fractions too
        estimates[(cohort.read("sample_contamination") > 0.05) & (estimates > 2)] = 0
    return estimates


def _check_cohort_ploidy(cohort: Cohort) -> Iterator[Diagnostic]:
    """Fit the samples of the highest ploidy under other ploidies, and report a much better one."""
    from allelo.methods.dosage.ploidy_selection import PloidyComparison  # slow to import

    used, is_eligible = cohort.max_ploidy, cohort.read("marker_has_signal")
    is_member = (cohort.sample_ploidy == used) & ~cohort.is_failed
    ranges = select_marker_ranges(cohort, _N_COHORT_MARKERS, is_eligible)
    if is_member.sum() < _MIN_COHORT_SAMPLES or sum(map(len, ranges)) < _MIN_MARKERS:
        return
    signal = read_sample_signal(cohort, np.concatenate(ranges))[0][:, is_member]
    comparison = PloidyComparison.from_signal(signal, used)
    best = comparison.select_ploidy()
    if comparison.compute_evidence(best) > comparison.compute_evidence(used) + _MISMATCH_MARGIN:
        message = (
            f"The clusters of the {is_member.sum():,} samples that were called with ploidy {used} "
            f"fit ploidy {best} better, so many of their calls may be wrong. Check the ploidy of "
            f"the species, and call again with --ploidy {best}."
        )
        yield make_diagnostic("ploidy_mismatch", message, severity="error")


def _count_fractions(cohort: Cohort, model: CohortModel, rows: Integers) -> Integers:
    """Failed samples are included, since the wrong ploidy may be why they failed."""
    histograms = []
    for block in read_signal_blocks(cohort, rows, assumed_karyotype=Karyotype.XX):
        block = replace(block, signal=average_probes(block.signal)[:, :, None])
        is_sample = block.ploidy > 0
        contrast = transform_signal(block, model)[:, 0, is_sample]
        if cohort.is_polyploid:
            centres = cohort.read("dosage_cluster", block.rows)[:, 0, :, 1]
        else:
            centres = cohort.read("cluster_centre", block.rows)[:, 0, :, 0].astype(np.float32)
        fractions = ploidy_estimates.interpolate_fractions(_to_ratio(contrast), _to_ratio(centres))
        sample = block.sample[is_sample]
        histograms.append(ploidy_estimates.count_fractions(fractions, sample, cohort.n_samples))
    return reduce(np.add, histograms)


def _to_ratio(contrast: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp2(-contrast)))


def _describe_mismatches(cohort: Cohort, flagged: Integers, estimates: Integers) -> Diagnostic:
    names, used = cohort.samples["sample"], cohort.sample_ploidy
    details = (f"{names[i]} ({estimates[i]}, called as {used[i]})" for i in flagged.tolist())
    remedy = "Give their ploidy in a ploidy column of the sample sheet"
    is_majority = 2 * len(flagged) > cohort.n_samples
    if is_majority:
        remedy = f"Call again with --ploidy {np.bincount(estimates[flagged]).argmax()}"
    message = (
        f"The allele ratios of {format_count(len(flagged), 'sample')} fit another ploidy: "
        f"{truncate_list(details)}. Many of their heterozygous calls are wrong. {remedy}."
    )
    severity: Severity = "error" if is_majority else "warning"
    samples = names.gather(flagged)
    return make_diagnostic("ploidy_mismatch", message, severity=severity, samples=samples)
