"""The section on samples: charts of their quality, sex and relatedness, and their table."""

from collections.abc import Iterator
from string.templatelib import Template

import numpy as np
import polars as pl

from allelo.report.charts import render_call_rate_histogram
from allelo.report.columns import (
    CALL_RATE,
    MENDEL_ERRORS,
    PLATE,
    REPLICATE_ERRORS,
    SAMPLE,
    STATUS,
    Column,
)
from allelo.report.data import ReportData
from allelo.report.markup import Section
from allelo.report.scatter import ScatterAxis, ScatterChart, render_scatter_chart
from allelo.report.statuses import IS_UNDECLARED_DUPLICATE, Status
from allelo.report.tables import render_table

_HETEROZYGOSITY = Column(
    "heterozygosity", "Heterozygosity", "percentage", 1, "Autosomal calls that are heterozygous"
)
_BRIGHTNESS = Column("brightness", "Signal", "decimal", 2, "Intensity, relative to the cohort")
_NOISE = Column("noise", "Noise", "decimal", 2, "Spread about the clusters, relative to the cohort")
_CONTAMINATION = Column("contamination", "Foreign DNA", "percentage", 1, "Estimated contamination")
SAMPLE_COLUMNS = (
    SAMPLE,
    STATUS,
    CALL_RATE,
    _HETEROZYGOSITY,
    _CONTAMINATION,
    _BRIGHTNESS,
    _NOISE,
    Column("lrr_sd", "LRR SD", "decimal", 2, "Standard deviation of the log R ratios"),
    MENDEL_ERRORS,
    REPLICATE_ERRORS,
    Column("sex", "Sex", description="The sex used in calling"),
    Column("ploidy", "Ploidy", "count", description="The ploidy used in calling"),
    Column("estimated_ploidy", "Apparent ploidy", "count", 0, "From its allele ratios"),
    PLATE,
    Column("well", "Well"),
    Column("population", "Population"),
)

_STATUS_GROUPS = {"pass": "Sufficient quality", "rerun": "Rerun", "failed": "Failed"}
_GROUP_INDICES = {Status.PASS: 0, Status.CHECK: 0, Status.RERUN: 1, Status.FAILED: 2}
_FLAGGED = "rerun", "failed"
_QUALITY_CHARTS = (
    ScatterChart(
        "Call rate and heterozygosity",
        "Mixed or degraded DNA lies towards the upper left.",
        ScatterAxis(CALL_RATE, (0.98, 1)),
        ScatterAxis(_HETEROZYGOSITY),
        _STATUS_GROUPS,
        _FLAGGED,
    ),
    ScatterChart(
        "Signal and noise",
        "Both are relative to the cohort, in which 1 is typical. Samples that failed before they "
        "were fitted are not shown.",
        ScatterAxis(_BRIGHTNESS, (0, 1.2)),
        ScatterAxis(_NOISE, (0, 2)),
        _STATUS_GROUPS,
        _FLAGGED,
    ),
    ScatterChart(
        "Contamination",
        "Foreign DNA moves homozygotes towards the other allele.",
        ScatterAxis(_CONTAMINATION, (0, 0.05)),
        ScatterAxis(_HETEROZYGOSITY),
        _STATUS_GROUPS,
        _FLAGGED,
    ),
)
_RELATEDNESS_CHART = ScatterChart(
    "Relatedness",
    "Each point is a declared or closely related pair. Kinship is 0.5 for duplicates, and 0.25 "
    "for parent and child or full siblings.",
    ScatterAxis(Column("ibs0", "Opposite homozygotes", "percentage"), (0, 0.02)),
    ScatterAxis(Column("kinship", "Kinship", "decimal", 3), (0, 0.5)),
    {
        "unknown": "Undeclared relatives",
        "pass": "As declared",
        "check": "Undeclared duplicates",
        "failed": "Contradicts the sheet",
    },
    is_linked=False,
)


def render_sample_section(data: ReportData) -> Section:
    """Return the charts, and the table with the lowest call rates first."""
    samples = data.samples
    columns = list(SAMPLE_COLUMNS)
    if not data.cohort.is_polyploid and not any(
        item.code == "ploidy_mismatch" for item in data.diagnostics
    ):
        columns = [column for column in columns if column.name != "estimated_ploidy"]
    table = render_table(
        "sample-table",
        samples[samples["call_rate"].to_numpy().argsort(kind="stable")],
        columns,
        source="samples.tsv",
        max_bytes=data.max_sample_bytes,
    )
    body = t"""<p class="aside hint">Point at a sample to identify it, and click to find it in the
table. A search of the table marks its matches in the charts and plate maps.</p>
<div class="charts">{_render_charts(data)}</div>
<h3>All samples, from the lowest call rate</h3>{table}"""
    return Section("samples", "Samples", body)


def _render_charts(data: ReportData) -> Iterator[Template | None]:
    samples = data.samples
    groups = np.array([_GROUP_INDICES[status] for status in samples["status"].to_list()])
    yield render_call_rate_histogram("Samples by call rate", samples["call_rate"])
    for chart in _QUALITY_CHARTS:
        yield render_scatter_chart(chart, samples, samples["sample"], groups)
    if "x_intensity" in samples:
        yield _render_sex_chart(data)
    if len(data.related):
        yield _render_relatedness_chart(data.related)


def _render_sex_chart(data: ReportData) -> Template | None:
    """Plot Y against X or, if no sample has a Y intensity, the heterozygosity of X against X."""
    samples, (x, y) = data.samples, data.cohort.sex_system.name
    vertical = Column("y_intensity", f"{y} intensity (log2)", "decimal")
    if not samples[vertical.name].count():
        vertical = Column("x_heterozygosity", f"{x} heterozygosity", "percentage", 1)
    chart = ScatterChart(
        "Sex chromosomes",
        "Intensities are relative to the autosomes. Each sex should form one cluster.",
        ScatterAxis(Column("x_intensity", f"{x} intensity (log2)", "decimal")),
        ScatterAxis(vertical),
        {"unknown": "Unknown", "female": "Female", "male": "Male", "rerun": "Unexpected"},
        ("rerun",),
    )
    codes = "sex_mismatch", "sex_aneuploidy"
    flagged = {name for item in data.diagnostics if item.code in codes for name in item.samples}
    unknown, female, male, unexpected = range(len(chart.groups))
    by_sex = {"F": female, "M": male}
    groups = [
        -1 if failure else unexpected if name in flagged else by_sex.get(sex, unknown)
        for name, sex, failure in samples["sample", "sex", "failure"].rows()
    ]
    return render_scatter_chart(chart, samples, samples["sample"], np.array(groups))


def _render_relatedness_chart(related: pl.DataFrame) -> Template | None:
    relatives, as_declared, duplicates, contradicted = range(len(_RELATEDNESS_CHART.groups))
    group = (
        pl.when("is_contradicted")
        .then(contradicted)
        .when(IS_UNDECLARED_DUPLICATE)
        .then(duplicates)
        .when(pl.col("declared").is_not_null())
        .then(as_declared)
        .otherwise(relatives)
    )
    names, groups = related.select(pl.format("{} + {}", "sample_1", "sample_2"), group=group)
    return render_scatter_chart(_RELATEDNESS_CHART, related, names, groups.to_numpy())
