"""Summarise a run, with the diagnostics that a user should read before using its calls."""

from collections.abc import Iterator

import polars as pl

from allelo.analysis.batch_checks.plate_table import diagnose_failed_plates
from allelo.analysis.call_statistics import CallStatistics
from allelo.analysis.plates import (
    collect_plate_diagnostics,
    compare_instrument_calls,
    compute_low_call_rate,
    detect_plate_mix_ups,
)
from allelo.analysis.sex_checks import diagnose_sex
from allelo.callers.sniper_hd.mixture import MIN_TRAINING_CALL_RATE
from allelo.core.diagnostic_codes import DiagnosticCode
from allelo.core.diagnostics import SEVERITIES, Diagnostic, Severity, make_diagnostic
from allelo.core.formatting import format_count, format_name_list
from allelo.core.summary import Summary
from allelo.genetics.alleles import describe_strands
from allelo.quality.counts import build_n_called_expression
from allelo.store.cohort import Cohort

_MIN_CALL_COUNT = 100  # for a sample's call rate to be meaningful
_MIN_COHORT_SIZE = 4  # for a majority of the samples to suggest a common cause


def build_summary(cohort: Cohort, statistics: CallStatistics) -> Summary:
    """Combine the statistics with the diagnostics of the calls, the review and the pipeline."""
    call_counts = statistics.markers.select(build_n_called_expression(), "n_attempted")
    n_called, n_attempted = call_counts.cast(pl.Int64).sum().row(0)
    diagnostics = [
        *_diagnose_samples(cohort, statistics.samples.filter(~cohort.is_failed)),
        *_diagnose_markers(cohort, statistics),
        *diagnose_failed_plates(statistics.plates),
        *_diagnose_failures(statistics.samples),
        *cohort.review_diagnostics,
        *cohort.metadata.calling_diagnostics,
        *cohort.metadata.ingest_diagnostics,
    ]
    diagnostics.sort(key=lambda diagnostic: SEVERITIES.index(diagnostic.severity))
    return Summary(
        n_samples=cohort.n_samples,
        n_markers=cohort.n_markers,
        call_rate=n_called / n_attempted if n_attempted else None,
        set_aside=dict(statistics.samples.select("sample", "failure").drop_nulls().iter_rows()),
        strands=describe_strands(cohort.markers, cohort.metadata.options.strand),
        diagnostics=diagnostics,
        n_called_samples=len(statistics.samples.filter(build_n_called_expression() > 0)),
    )


def _diagnose_failures(samples: pl.DataFrame) -> Iterator[Diagnostic]:
    """Report the samples that failed quality control; as an error if they are at least half."""
    if len(names := samples.drop_nulls("failure")["sample"]):
        message = (
            f"Set aside {format_name_list(names, 'sample')} of {len(samples):,}: not called, and "
            "not in the call rate. Correct the failure that samples.tsv gives, or repeat the assay."
        )
        severity: Severity = "error" if 2 * len(names) >= len(samples) else "warning"
        yield make_diagnostic("failed_samples", message, severity=severity, samples=names)


def _diagnose_samples(cohort: Cohort, samples: pl.DataFrame) -> Iterator[Diagnostic]:
    """Check the sex and call rates of ``samples``, the passing rows of ``samples.tsv``."""

    def flag_samples(
        code: DiagnosticCode, condition: pl.Expr, template: str
    ) -> Iterator[Diagnostic]:
        if len(names := samples.filter(condition)["sample"]):
            message = template.format(format_name_list(names, "sample"))
            yield make_diagnostic(code, message, samples=names)

    yield from diagnose_sex(cohort, samples)
    limit = compute_low_call_rate(cohort, samples)
    is_low = (pl.col("call_rate") < limit) & (pl.col("n_attempted") >= _MIN_CALL_COUNT)
    is_low &= pl.col("call_rate").max() > 0  # or else the cause is the run's, and is reported
    remedy = "Exclude or repeat these samples."
    if 2 * len(samples.filter(is_low)) > max(len(samples), _MIN_COHORT_SIZE):
        remedy = (
            "That is most of the run, so look for a common cause in the plots: no signal above "
            "background, a polyploid species (--ploidy), or a --model from other reagents."
        )
    text = f"The call rate of {{}} is under {limit:.0%}. {remedy}"
    yield from flag_samples("low_call_rate", is_low, text)
    if "dm_call_rate" in samples.columns and not cohort.metadata.method_spec.uses_default_clusters:
        limit = MIN_TRAINING_CALL_RATE
        text = f"DM calls at most {limit:.0%} of the markers of {{}}, so expect more errors."
        yield from flag_samples("low_dm_call_rate", pl.col("dm_call_rate") <= limit, text)


def _diagnose_markers(cohort: Cohort, statistics: CallStatistics) -> Iterator[Diagnostic]:
    """Check for markers without signal, faults on plates, and clusters fitted to too few points."""
    if len(names := statistics.markers["marker"].filter(~cohort.read("marker_has_signal"))):
        message = f"No signal at {format_name_list(names, 'marker')}."
        yield make_diagnostic("markers_without_signal", message, markers=names)
    spec, training = cohort.metadata.method_spec, statistics.samples.filter(~cohort.is_failed)
    if spec.trains_on_dm_calls and "dm_call_rate" in training.columns:
        training = training.filter(pl.col("dm_call_rate") > MIN_TRAINING_CALL_RATE)
    n_points = len(training)
    if (plots := statistics.plots) is not None:
        yield from detect_plate_mix_ups(plots)
        yield from collect_plate_diagnostics(plots)
        if not cohort.is_polyploid:  # instruments call three genotypes whatever the ploidy
            yield from compare_instrument_calls(plots)
        n_points = max(n_points, int(plots["n_attempted"].sum()) // cohort.n_markers)
    if n_points < spec.min_sample_count and not cohort.metadata.options.model:
        message = (
            f"The clusters were fitted to only {format_count(len(training), 'sample')}. "
            f"A run of {spec.min_sample_count} or more, or --model, gives better calls."
        )
        yield make_diagnostic("too_few_samples", message)
