"""Plots of relative allele signals, from across the range of the quality index."""

from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.genetics.observations import PADDING_SAMPLE
from allelo.numerics.array_types import Floats
from allelo.report.charts import ChartAxis, ChartFrame
from allelo.report.data import ReportData
from allelo.report.sections.cluster_plots import (
    PLOT_SIZE,
    ClusterPlot,
    build_cluster_plot,
    read_point_classes,
)

_N_PLOTS = 12
_TICKS = {0.0: "0", 0.5: "0.5", 1.0: "1"}


class RelativeSignals(NamedTuple):
    """``points`` has shape (observations, 2) and runs from 0 to 1, with NaN for no signal."""

    points: Floats
    axis_labels: tuple[str, str]


def build_relative_signal_plots(data: ReportData) -> list[ClusterPlot]:
    """Return plots by ascending quality index; none if no marker has an index."""
    if "quality_index" not in data.markers.columns or not data.markers["quality_index"].count():
        return []
    markers = _select_markers(data.markers.with_row_index("row").drop_nulls("quality_index"))
    cohort, rows = data.cohort, markers["row"].to_numpy()
    signal, classes = cohort.read("signal", rows), read_point_classes(cohort, rows)
    is_filled = np.broadcast_to(
        cohort.read_observations(rows).sample != PADDING_SAMPLE, classes.shape
    )
    plots = []
    for index, marker in enumerate(markers.to_dicts()):
        points, labels = project_relative_signals(signal[index, is_filled[index]])
        x_axis, y_axis = (ChartAxis(label, 0, 1, _TICKS) for label in labels)
        frame = ChartFrame(x_axis, y_axis, PLOT_SIZE, PLOT_SIZE)
        plots.append(build_cluster_plot(marker, points, classes[index, is_filled[index]], frame))
    return sorted(plots, key=lambda plot: plot.marker["quality_index"])


def project_relative_signals(signal: Floats) -> RelativeSignals:
    """Reduce one marker's signal, of shape (observations, probes, 2), to two dimensions.

    These are the mean relative signals of the first and second half of the probes or, with one
    probe, its relative signal and its total intensity.
    """
    signal = signal.clip(0)
    total = signal.sum(axis=2)
    total[total == 0] = np.nan
    relative = signal[..., 0] / total
    probes = np.flatnonzero(np.isfinite(relative).any(axis=0))
    if len(probes) < 2:
        intensity = _average_columns(total)
        coordinates = [_average_columns(relative), intensity / np.fmax.reduce(intensity)]
        labels = "A / (A + B)", "A + B, scaled to the highest"
    else:
        coordinates = [_average_columns(relative[:, half]) for half in np.array_split(probes, 2)]
        labels = "A / (A + B), first half of probes", "second half"
    return RelativeSignals(np.column_stack(coordinates), labels)


def _select_markers(markers: pl.DataFrame) -> pl.DataFrame:
    """Return the markers nearest to evenly spaced values of the quality index, in input order."""
    if len(markers) <= _N_PLOTS:
        return markers
    index = markers["quality_index"].to_numpy(writable=True)
    for target in np.linspace(index.min(), index.max(), _N_PLOTS):
        index[np.abs(index - target).argmin()] = np.inf  # marks it as selected
    return markers.filter(np.isinf(index))


def _average_columns(values: Floats) -> Floats:
    """Return each row's mean without NaNs. Unlike ``np.nanmean``, it accepts an empty row."""
    n_finite = np.isfinite(values).sum(axis=1)
    return np.where(n_finite > 0, np.nansum(values, axis=1) / n_finite.clip(1), np.nan)
