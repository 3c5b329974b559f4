"""Custom content that adds each sample's quality to the General Statistics of MultiQC."""

import json
from typing import Any

import polars as pl

from allelo.report.data import ReportData
from allelo.report.sections.samples import SAMPLE_COLUMNS
from allelo.report.statuses import Status

_STATUS_COLOURS = {
    Status.FAILED: "#f4b8ae",
    Status.RERUN: "#fbd9b5",
    Status.CHECK: "#fdf0b8",
    Status.PASS: "#dcecf7",
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "status": {"scale": False, "bgcols": _STATUS_COLOURS},
    "call_rate": {"min": 0, "max": 100, "scale": "RdYlGn"},
    "heterozygosity": {"min": 0, "max": 100, "scale": "Blues"},
    "contamination": {"min": 0, "scale": "OrRd"},
    "sex": {"scale": False},
    "brightness": {"min": 0, "scale": "Greens", "hidden": True},
    "noise": {"min": 0, "scale": "OrRd", "hidden": True},
    "lrr_sd": {"min": 0, "scale": "OrRd", "hidden": True},
    "n_mendel_errors": {"min": 0, "scale": "OrRd"},
}
"""MultiQC's settings for each column that it gets, in order."""


def format_multiqc_content(data: ReportData) -> str:
    """Return JSON whose ``id`` and ``headers`` are the same for every run.

    MultiQC merges the samples of such files, but takes the headers from only one of them.
    """
    samples, by_name = data.samples, {column.name: column for column in SAMPLE_COLUMNS}
    headers, values = {}, []
    for name, settings in _SETTINGS.items():
        column, value = by_name[name], pl.col(name)
        header = {"title": column.title, "description": column.description or column.title}
        if column.kind == "percentage":
            header["suffix"], value = "%", value * 100
        if column.css_class == "number":
            decimals = 0 if column.kind == "count" else column.decimals
            header["format"], value = f"{{:,.{decimals}f}}", value.cast(pl.Float64).round(4)
        headers[name] = header | settings
        if name in samples and samples[name].count():
            values.append(value)
    # MultiQC inserts sample names into its page as HTML, also in attributes.
    names = pl.col("sample").str.replace_many({"<": "&lt;", ">": "&gt;", '"': "&quot;"})
    entries = samples.select(
        pl.format("{}:{}", _encode_text(names), pl.struct(values).struct.json_encode())
    )
    config = {"id": "allelo", "plot_type": "generalstats", "namespace": "allelo"}
    head = json.dumps(config | {"headers": headers}).removesuffix("}")
    return f'{head}, "data": {{\n{entries.to_series().str.join(",\n").item()}\n}}}}\n'


def _encode_text(values: pl.Expr) -> pl.Expr:
    """Return each value as a JSON string, which Polars only does for the fields of a struct."""
    return pl.struct(v=values).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
