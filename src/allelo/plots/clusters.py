"""The cluster plot of a marker, alone or over the reference SNP with which M-D clustered it."""

import polars as pl
from matplotlib.figure import Figure

from allelo.core.errors import AlleloError
from allelo.plots.axes import COORDINATE_SYSTEMS, CoordinateSystem
from allelo.plots.figure import PlotData, add_legend, draw_scatter
from allelo.store.cohort import Cohort
from allelo.store.observation_table import build_observation_table

_MAX_PANELS = 16
_MAX_COLUMNS = 4
_REFERENCE_COLOUR = "#c8c8c8"


def draw_cluster_plot(coordinates: CoordinateSystem, figure: Figure, data: PlotData) -> None:
    """Draw one panel or, for a plate assay coloured by genotype, one per plate for up to 16."""
    plates = data.observations.sort("plate").partition_by("plate")
    is_split = data.cohort.layout.has_wells and data.colour_by != "plate"
    panels = plates if is_split and 1 < len(plates) <= _MAX_PANELS else [data.observations]
    n_columns, n_rows = min(len(panels), _MAX_COLUMNS), -(-len(panels) // _MAX_COLUMNS)
    figure.set_size_inches(1.4 + 2.8 * n_columns, 1.7 + 2.6 * n_rows)
    for number, observations in enumerate(panels, 1):
        axes = figure.add_subplot(n_rows, n_columns, number)
        draw_scatter(axes, observations, coordinates, data.colour_by)
        if observations["plate"].n_unique() == 1:
            axes.set_title(observations["plate"][0] or "")
    add_legend(figure, data)


def draw_reference_overlay(figure: Figure, data: PlotData) -> None:
    """Draw both markers, with the reference scaled to the marker's median, as in clustering."""
    cohort, row = data.cohort, _find_reference_row(data.cohort, data.row)
    reference = build_observation_table(cohort, slice(row, row + 1)).filter(role="sample")
    gain = _compute_median_intensity(data.observations) / _compute_median_intensity(reference)
    figure.set_size_inches(4.6, 4.7)
    axes = figure.add_subplot()
    x, y = reference["x"] * gain, reference["y"] * gain
    axes.scatter(x, y, s=20, c=_REFERENCE_COLOUR, lw=0, rasterized=True)
    draw_scatter(axes, data.observations, COORDINATE_SYSTEMS["cartesian"], data.colour_by)
    axes.set_title(f"over {cohort.markers['marker'][row]} (grey, scaled by {gain:.2g})")
    add_legend(figure, data)


def _find_reference_row(cohort: Cohort, row: int) -> int:
    if not cohort.metadata.method_spec.has_reference_snps:
        raise AlleloError("Only --method m-d gives markers a reference SNP. Choose another view.")
    _, _, reference_row = cohort.read("md_route", slice(row, row + 1))[0]
    if reference_row < 0:
        raise AlleloError(
            f"{cohort.markers['marker'][row]} was called without a reference SNP. "
            "Choose a marker that has a reference_snp in markers.tsv, or another view."
        )
    return int(reference_row)


def _compute_median_intensity(observations: pl.DataFrame) -> float:
    """Return the median of the samples' positive total intensities, or 1 if there are none."""
    total = pl.col("x") + pl.col("y")
    return float(observations.filter(total > 0, role="sample").select(total.median()).item() or 1)
