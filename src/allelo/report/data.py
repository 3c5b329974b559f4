"""The input of the report and of each of its sections."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.analysis.call_statistics import CallStatistics
from allelo.analysis.plates import compute_low_call_rate
from allelo.analysis.sample_checks.pairs import build_related_table
from allelo.analysis.summary import build_summary
from allelo.core.diagnostics import Diagnostic
from allelo.core.summary import Summary
from allelo.curation.grades import drop_empty_plots
from allelo.numerics.array_types import Integers
from allelo.report.labels import build_directory_pattern, get_project_name
from allelo.report.statuses import add_plate_statuses, add_sample_statuses
from allelo.store.cohort import Cohort

_COUNT_COLUMNS = "call_rate", "n_aa", "n_ab", "n_bb"


class ReportData(NamedTuple):
    """A graded cohort, with the tables derived from it.

    Attributes
    ----------
    diagnostics
        Those of ``summary``, with every absolute path reduced to its file name.
    grades
        A row for each plot that has samples to call, in marker order.
    failed_plots
        Those of ``grades`` that failed, by ascending pass probability.
    markers, samples, plots, plates
        The fields of ``CallStatistics``. Samples and plates also have ``status`` and ``reasons``.
    related
        The contents of ``related.tsv``.
    max_sample_bytes
        The space for the rows of the sample table, which holds as many as fit.
    """

    cohort: Cohort
    project: str
    summary: Summary
    diagnostics: list[Diagnostic]
    grades: pl.DataFrame
    failed_plots: pl.DataFrame
    markers: pl.DataFrame
    samples: pl.DataFrame
    plots: pl.DataFrame | None
    plates: pl.DataFrame | None
    related: pl.DataFrame
    max_sample_bytes: int = 6_000_000

    @classmethod
    def from_statistics(cls, cohort: Cohort, statistics: CallStatistics) -> Self:
        """Add the summary, the grades and the statuses to a cohort's statistics."""
        summary, related = build_summary(cohort, statistics), build_related_table(cohort)
        pattern = build_directory_pattern(cohort.metadata)
        diagnostics = [
            replace(item, message=pattern.sub("", item.message)) for item in summary.diagnostics
        ]
        samples, plates = mask_placeholders(statistics.samples), statistics.plates
        failures = {text: pattern.sub("", text) for text in set(summary.set_aside.values())}
        if any(text != shortened for text, shortened in failures.items()):
            samples = samples.with_columns(pl.col("failure").replace(failures))
        grades = drop_empty_plots(statistics.grades)
        min_call_rate = compute_low_call_rate(cohort, statistics.samples)
        samples = add_sample_statuses(
            samples,
            diagnostics,
            min_call_rate=min_call_rate,
            reruns=statistics.reruns,
            related=related,
        )
        if plates is not None:
            plates = add_plate_statuses(
                plates,
                diagnostics,
                min_call_rate=min_call_rate,
                samples=samples,
                plots=statistics.plots,
                grades=grades,
            )
        failed_plots = grades.filter(grade="fail")
        return cls(
            cohort,
            get_project_name(cohort),
            summary,
            diagnostics,
            grades,
            failed_plots[rank_by_pass_probability(failed_plots, len(failed_plots))],
            statistics.markers,
            samples,
            statistics.plots,
            plates,
            related,
        )

    def add_plot_counts(self, grades: pl.DataFrame) -> pl.DataFrame:
        """Add to rows of ``grades`` their ``call_rate``, ``n_aa``, ``n_ab`` and ``n_bb``."""
        if self.plots is None:
            return grades.hstack(self.markers[_COUNT_COLUMNS][grades["row"]])
        keys = "marker", "plate"
        counts = self.plots[*keys, *_COUNT_COLUMNS]
        return grades.join(counts, on=keys, how="left", nulls_equal=True, maintain_order="left")

    @property
    def marker_noun(self) -> str:
        """What a lab calls a marker on this platform."""
        return "assay" if self.cohort.layout.has_wells else "marker"


def rank_by_pass_probability(table: pl.DataFrame, limit: int) -> Integers:
    """Return the indices of at most ``limit`` rows, from the lowest ``pass_probability``.

    Only those are sorted, as an array has very many. Ties keep their order, and nulls come last.
    """
    probability = np.nan_to_num(table["pass_probability"].to_numpy(), nan=np.inf)
    maximum = np.partition(probability, limit)[limit] if limit < len(table) else np.inf
    rows = np.flatnonzero(probability <= maximum)
    return np.asarray(rows[probability[rows].argsort(kind="stable")[:limit]])


def mask_placeholders(samples: pl.DataFrame) -> pl.DataFrame:
    """Remove from ``samples.tsv`` the values that would pass for measurements.

    Those are a failed sample's call rate of 0, the effects of 1 that stand in where none was
    fitted, and estimates of contamination below 0.
    """
    has_passed, effects = pl.col("failure").is_null(), pl.col("brightness", "noise")
    return samples.with_columns(
        pl.when(has_passed).then("call_rate"),
        pl.when((effects != 1) | (has_passed & (effects != 1).any())).then(effects),
        pl.col("^contamination$").clip(0),
    )
