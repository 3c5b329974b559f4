"""The registry of views, which draw a marker or a sample as a figure or into a file."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from allelo.core.atomic_files import replace_files
from allelo.core.choices import PLOT_COLOURINGS, PLOT_FORMATS
from allelo.core.errors import AlleloError, check_choice
from allelo.core.formatting import truncate_list
from allelo.genetics.chromosomes import UNPLACED_CONTIG
from allelo.plots.axes import COORDINATE_SYSTEMS
from allelo.plots.clusters import draw_cluster_plot, draw_reference_overlay
from allelo.plots.figure import PlotData, open_styled_figure
from allelo.plots.probes import (
    draw_array_copy_numbers,
    draw_marker_copy_numbers,
    draw_probe_panels,
    draw_spot_charts,
)
from allelo.store.cohort import Cohort
from allelo.store.observation_table import build_observation_table

MARKER_VIEWS: dict[str, Callable[[Figure, PlotData], None]] = {
    **{name: partial(draw_cluster_plot, system) for name, system in COORDINATE_SYSTEMS.items()},
    "probes": draw_probe_panels,
    "spots": draw_spot_charts,
    "reference": draw_reference_overlay,
    "copy-number": draw_marker_copy_numbers,
}
"""Each view sizes and fills the figure, or raises ``AlleloError`` if the result lacks its data."""
SAMPLE_VIEWS = {"array-copy-number": draw_array_copy_numbers}
"""The views that draw a sample, given its index, instead of a marker."""
_MAX_STEM_LENGTH = 100


def draw_figure(
    cohort: Cohort,
    name: str,
    *,
    view: str,
    colour_by: str,
    plates: Sequence[str],
    samples: Sequence[str],
) -> Figure:
    """Return the figure of the marker ``name`` or, for one of ``SAMPLE_VIEWS``, of that sample."""
    _check_options(cohort, view, colour_by, plates, samples)
    names = _get_subject_names(cohort, view)
    return _draw_row(cohort, _find_name(names, name, names.name), view, colour_by, plates, samples)


def write_plots(
    cohort: Cohort,
    requested_names: Sequence[str],
    directory: Path,
    *,
    view: str,
    colour_by: str,
    plates: Sequence[str],
    samples: Sequence[str],
    file_format: str,
) -> list[Path]:
    """Write ``NAME.VIEW.FORMAT`` for each name, and return the paths; see ``Result.plot``.

    Every option and name is validated before any file is written.
    """
    check_choice("image format", file_format, PLOT_FORMATS)
    _check_options(cohort, view, colour_by, plates, samples)
    names = _get_subject_names(cohort, view)
    rows = [_find_name(names, name, names.name) for name in dict.fromkeys(requested_names)]
    paths = [directory / f"{_make_file_stem(names, row)}.{view}.{file_format}" for row in rows]
    for row, path in zip(rows, paths, strict=True):
        figure = _draw_row(cohort, row, view, colour_by, plates, samples)
        directory.mkdir(parents=True, exist_ok=True)
        with replace_files([path]) as (file,):
            figure.savefig(file, format=file_format)
    return paths


def _check_options(
    cohort: Cohort, view: str, colour_by: str, plates: Sequence[str], samples: Sequence[str]
) -> None:
    check_choice("view", view, [*MARKER_VIEWS, *SAMPLE_VIEWS])
    check_choice("colouring", colour_by, PLOT_COLOURINGS)
    for plate in plates:
        _find_name(cohort.arrays.read_text("plate_id").fill_null(""), plate, "plate")
    for sample in samples:
        _find_name(cohort.samples["sample"], sample, "sample")


def _get_subject_names(cohort: Cohort, view: str) -> pl.Series:
    return cohort.samples["sample"] if view in SAMPLE_VIEWS else cohort.markers["marker"]


def _draw_row(
    cohort: Cohort,
    row: int,
    view: str,
    colour_by: str,
    plates: Sequence[str],
    samples: Sequence[str],
) -> Figure:
    with open_styled_figure() as figure:
        if view in SAMPLE_VIEWS:
            SAMPLE_VIEWS[view](figure, cohort, row)
            figure.suptitle(cohort.samples["sample"][row])
        else:
            observations = _select_observations(cohort, row, plates, samples)
            MARKER_VIEWS[view](figure, PlotData(cohort, row, observations, colour_by))
            figure.suptitle(_format_marker_title(cohort, row))
    return figure


def _select_observations(
    cohort: Cohort, row: int, plates: Sequence[str], samples: Sequence[str]
) -> pl.DataFrame:
    """Return a marker's observations of these plates and samples. An empty list selects all."""
    table = build_observation_table(cohort, slice(row, row + 1)).with_row_index("observation")
    for column, names in ("plate", plates), ("sample", samples):
        if names:
            table = table.filter(pl.col(column).is_in(names))
    if table.is_empty() and (plates or samples):
        marker = cohort.markers["marker"][row]
        raise AlleloError(f"{marker} has no point on the selected plates and samples.")
    return table


def _find_name(names: pl.Series, name: str, noun: str) -> int:
    """Return the index of ``name``, or raise ``AlleloError`` with the most similar names."""
    if (index := names.index_of(name)) is None:
        candidates = names.filter(names.str.to_lowercase().str.starts_with(name[:4].lower()))
        similar = truncate_list(get_close_matches(name, candidates.head(10_000).to_list()) or names)
        raise AlleloError(f"The result has no {noun} {name!r}. It has others ({similar}).")
    return index


def _make_file_stem(names: pl.Series, row: int) -> str:
    """Return a safe stem. The row number is appended if the stem might not be unique."""
    name = names[row]
    stem = re.sub(r"[^\w.+-]|^\.", "_", name)[:_MAX_STEM_LENGTH]
    has_case_collision = (names.str.to_lowercase() == name.lower()).sum() > 1
    return stem if stem == name and not has_case_collision else f"{stem}~{row + 1}"


def _format_marker_title(cohort: Cohort, row: int) -> str:
    marker = cohort.markers.row(row, named=True)
    parts = [marker["marker"]]
    if marker["chromosome"] != UNPLACED_CONTIG:
        parts.append(f"{marker['chromosome']}:{marker['position']:,}")
    if marker["allele_a"] and marker["allele_b"]:
        parts.append(f"[{marker['allele_a']}/{marker['allele_b']}]")
    return "   ".join(parts)
