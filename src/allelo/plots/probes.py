"""Views of probe-level data: probe panels, spot charts and PICR copy numbers."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from allelo.core.errors import AlleloError
from allelo.genetics.apex_design import APEX_CHANNELS, APEX_PROBE_INDICES, APEX_PROBES
from allelo.numerics.array_types import Floats, Integers
from allelo.plots.axes import (
    COORDINATE_SYSTEMS,
    CoordinateSystem,
    classify_points,
    sort_point_classes,
)
from allelo.plots.figure import PlotData, add_legend, draw_scatter
from allelo.preprocess.picr.cohort_affinities import MIN_AFFINITY_ARRAYS
from allelo.preprocess.picr.copy_numbers import COPY_NUMBER_STAGES
from allelo.store.cohort import Cohort
from allelo.store.observation_table import to_genotype_names

_LOG_COORDINATES = CoordinateSystem(
    pl.col("x").log(), pl.col("y").log(), ("ln(allele A signal)", "ln(allele B signal)")
)
_DYE_COLOURS = ("#f0c420", "#009e73", "#d55e00", "#0072b2")  # the paper's hues, from Okabe and Ito
_MAX_CHARTS = 12
_PANEL_STAGES = {"before repair": "as read", "after repair": "repaired"}
_MAX_MARKERS = 60_000
_AXIS_QUANTILE = 0.999  # so that a few outlying fits do not compress the clusters


def draw_probe_panels(figure: Figure, data: PlotData) -> None:
    """Draw a cluster plot of log intensities for each probe of the marker."""
    cohort, rows = data.cohort, slice(data.row, data.row + 1)
    if cohort.n_probes == 1:
        raise AlleloError("This result has only one probe per marker. Choose another view.")
    signal = cohort.read("signal", rows)[0, data.observations["observation"]]
    names = cohort.read("probe_id", rows)[0] if cohort.has_array("probe_id") else None
    probes = np.flatnonzero(np.isfinite(signal).any(axis=(0, 2))).tolist() or [0]
    floor = signal[signal > 0].min(initial=np.inf)
    for axes, probe in zip(_add_panels(figure, len(probes), (3.0, 2.8)), probes, strict=True):
        x, y = np.maximum(signal[:, probe], floor).T
        draw_scatter(
            axes, data.observations.with_columns(x=x, y=y), _LOG_COORDINATES, data.colour_by
        )
        axes.set_title(f"probe {probe + 1}" if names is None else names[probe])
        if np.isfinite(floor):
            # All panels share one scale, so that a probe without signal is recognisable.
            limits = np.log([floor, np.nanmax(signal)]) + np.array([-0.3, 0.3])
            axes.set(xlim=limits, ylim=limits)
    add_legend(figure, data)


def draw_spot_charts(figure: Figure, data: PlotData) -> None:
    """Draw the four channels of each APEX spot, in one bar chart for each of a few samples."""
    cohort, rows = data.cohort, slice(data.row, data.row + 1)
    if not cohort.has_array("spot_signal"):
        raise AlleloError("Only APEX results have spots to chart. Choose another view.")
    spots, channels = cohort.read("spot_signal", rows)[0], cohort.read("spot_channel", rows)[0]
    observations = _select_examples(data.observations)
    maximum = 1.05 * np.nan_to_num(spots[observations["observation"]]).max(initial=1)
    panels = _add_panels(figure, len(observations), (4.6, 2.4), max_columns=2)
    for axes, point in zip(panels, observations.iter_rows(named=True), strict=True):
        _draw_spot_bars(axes, spots[point["observation"]], channels)
        call = point["call"] or ("no call" if point["role"] == "sample" else point["role"])
        title = f"{point['sample']}: {call}" if point["sample"] else "negative control"
        axes.set(title=title, ylabel="Signal", ylim=(0, maximum))
    handles = [Patch(color=colour) for colour in _DYE_COLOURS]
    figure.legend(handles, APEX_CHANNELS, loc="outside lower center", ncols=len(APEX_CHANNELS))


def _select_examples(observations: pl.DataFrame) -> pl.DataFrame:
    """Return all of a few observations, or else the one of median intensity in each class."""
    if len(observations) <= _MAX_CHARTS:
        return observations
    classes = observations.select(classify_points()).to_series()
    names = sorted(sort_point_classes(classes.unique()), key=lambda name: name == "other")
    groups = (observations.filter(classes == name) for name in names)
    total = pl.col("x") + pl.col("y")
    return pl.concat(group.sort(total).slice(len(group) // 2, 1) for group in groups)


def _add_panels(
    figure: Figure, n_panels: int, panel_inches: tuple[float, float], max_columns: int = 4
) -> list[Axes]:
    n_columns = min(int(np.ceil(np.sqrt(n_panels))), max_columns) or 1
    n_rows = -(-n_panels // n_columns)
    figure.set_size_inches(0.4 + panel_inches[0] * n_columns, 0.9 + panel_inches[1] * n_rows)
    return [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n_panels)]


def _draw_spot_bars(axes: Axes, spots: Floats, channels: Integers) -> None:
    """Draw ``spots``, of shape (probes, replicates, channels), with one unit of width per probe."""
    n_replicates = np.flatnonzero(np.isfinite(spots).any(axis=(0, 2))).max(initial=0) + 1
    step = 0.9 / n_replicates
    centres = np.arange(len(APEX_PROBES))[:, None] + step * (np.arange(n_replicates) + 0.5) - 0.45
    width = step / (len(APEX_CHANNELS) + 1)
    for channel, colour in enumerate(_DYE_COLOURS):
        heights = spots[:, :n_replicates, channel].ravel()
        axes.bar(centres.ravel() + (channel - 1.5) * width, heights, width, color=colour)
    labels = []
    for probe, name in enumerate(APEX_PROBES):
        label = name.replace("_", " ").replace("LEFT", "\nleft").replace("RIGHT", "\nright")
        expected = channels[(probe == APEX_PROBE_INDICES) & (channels >= 0)]
        labels.append(f"{label}\n{'/'.join(APEX_CHANNELS[channel] for channel in expected)}")
    axes.set_xticks(range(len(APEX_PROBES)), labels)
    axes.set_xticks(np.arange(1, len(APEX_PROBES)) - 0.5, minor=True)
    axes.tick_params(axis="x", which="both", length=0)
    axes.grid(axis="x", which="minor", color="#e4e4e4")


def draw_marker_copy_numbers(figure: Figure, data: PlotData) -> None:
    """Draw one marker, with a point for each array."""
    (copy_numbers,) = _read_copy_numbers(data.cohort, slice(data.row, data.row + 1))
    _draw_repair_panels(figure, data, copy_numbers[data.observations["observation"].to_numpy()])


def draw_array_copy_numbers(figure: Figure, cohort: Cohort, sample: int) -> None:
    """Draw one array, with evenly subsampled markers, as in figure 3 of Li et al. (2013)."""
    step = -(-cohort.n_markers // _MAX_MARKERS)
    copy_numbers, genotypes = [], []
    for block in cohort.blocks:
        rows = slice(-block.start % step, None, step)
        copy_numbers.append(_read_copy_numbers(cohort, block)[rows, sample].copy())
        genotypes.append(cohort.read_genotypes(block)[rows, sample].copy())
    calls = to_genotype_names(np.concatenate(genotypes))
    points = calls.to_frame("call").with_columns(role=pl.lit("sample"))
    data = PlotData(cohort, sample, points, "genotype")
    _draw_repair_panels(figure, data, np.concatenate(copy_numbers))


def _read_copy_numbers(cohort: Cohort, rows: slice) -> Floats:
    if not cohort.has_array("copy_number"):
        raise AlleloError(
            "This result has no copy numbers. They require CEL files, called with a probe "
            f"table, a model or at least {MIN_AFFINITY_ARRAYS} arrays."
        )
    return cohort.read("copy_number", rows)


def _draw_repair_panels(figure: Figure, data: PlotData, copy_numbers: Floats) -> None:
    """Draw ``copy_numbers``, of shape (rows of ``data.observations``, stages, 2)."""
    figure.set_size_inches(7.4, 4.3)
    copy_numbers = copy_numbers.astype(np.float32)
    top = 1.1 * np.quantile(np.nan_to_num(copy_numbers), _AXIS_QUANTILE, method="higher").clip(2)
    limits = (-0.25 * top, top)
    for axes, (title, stage) in zip(figure.subplots(1, 2), _PANEL_STAGES.items(), strict=True):
        alleles = copy_numbers[:, COPY_NUMBER_STAGES.index(stage)].T
        x, y = (pl.Series(values, nan_to_null=True) for values in alleles)
        points = data.observations.with_columns(x=x, y=y)
        draw_scatter(axes, points, COORDINATE_SYSTEMS["cartesian"], data.colour_by)
        axes.set(title=title, xlabel="copies of A", ylabel="copies of B", xlim=limits, ylim=limits)
    add_legend(figure, data)
