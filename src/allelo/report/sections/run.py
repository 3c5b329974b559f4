"""The record of how the genotypes were made: the program, its inputs and its options."""

from collections.abc import Mapping
from typing import Any

from allelo.core.formatting import truncate_list
from allelo.core.method_specs import DEFAULT_METHOD
from allelo.report.data import ReportData
from allelo.report.labels import format_identifier, get_file_name
from allelo.report.markup import Section

_MAX_FILES = 10
_METHOD_LABELS = {
    DEFAULT_METHOD: "allelo's default caller",
    "dosage": "allelo's polyploid dosage caller",
    "sniper-hd": "SNiPer-HD",
    "dm": "Dynamic model (DM)",
    "picr": "PICR",
    "m-d": "M-D",
    "getgenos": "GetGenos",
    "dynamic-lda": "Dynamic LDA",
    "simple-lda": "Simple LDA",
}
_OPTION_LABELS = {
    "threshold": "Minimum confidence of a call",
    "markers": "Marker files",
    "samples": "Sample sheets",
    "layouts": "Plate layouts",
    "model": "Clusters taken from",
    "known": "Known genotypes",
    "reference": "Reference genome",
    "repair": "Blemish repair",
    "rectangles": "Masked regions",
    "strand": "Requested strand",
    "linkage": "Linkage refinement allowed",
}
"""By the keys of ``RunOptions.to_json``, for those that are not plain words."""


def render_run_section(data: ReportData) -> Section:
    """Return a list of the options that were set. Files are named without their directories."""
    metadata = data.cohort.metadata
    options = metadata.options.to_json()
    options.pop("project", None)
    method = options.pop("method")
    rows = {
        "Program": f"allelo {metadata.version}",
        "Method": _METHOD_LABELS.get(method, method),
        "Intensity files": _format_option(metadata.input_names),
        **{
            _OPTION_LABELS.get(key) or format_identifier(key): _format_option(value)
            for key, value in options.items()
            if value
        },
        "Strands": data.summary.strands,
    }
    items = (t"<dt>{label}</dt><dd>{value}</dd>" for label, value in rows.items())
    return Section("run", "Method", t"<dl>{items}</dl>")


def _format_option(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case Mapping():
            return ", ".join(f"{key} = {_format_option(item)}" for key, item in value.items())
        case list() | tuple():
            total = f" ({len(value):,} in all)" * (len(value) > _MAX_FILES)
            return truncate_list(map(_format_option, value), _MAX_FILES) + total
        case _:
            return get_file_name(str(value))
