"""Measure the clusters of P-plots, in which x is A / (A + B) and y is log10(A + B).

Points are ordered with NumPy's vectorised sort. A sort key is the point's category times a stride,
plus its value, so that one sort leaves each category contiguous and in ascending order.
"""

import math
from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.fast_math import approximate_log2
from allelo.numerics.jit import compile_kernel, compile_subroutine

MIN_TOTAL_INTENSITY = 0.1
"""An uncalled point has low intensity if A + B is below this. GetGenos calls it MIN_BASELINE."""
UNCALLED, LOW_INTENSITY, ABSENT = 3, 4, 5
"""Categories after the three genotypes: uncalled with and without signal, and not in the plot."""
CLUSTER_PAIRS = ((0, 1), (1, 2), (0, 2))

_STRIDE = 4
_MIN_SD = 0.005
_SD_PER_MAD = 1.4826
_ZERO, _HALF = np.float32(0), np.float32(0.5)
_LOG10_2 = np.float32(math.log10(2))
_TOTAL_FLOOR = np.float32(MIN_TOTAL_INTENSITY / 100)


class PlotArrays(NamedTuple):
    """Intensities and calls of a batch of cluster plots. Every array has shape (plots, wells).

    Attributes
    ----------
    a, b : float32
        Intensities, in units of the run's typical A + B; NaN where missing.
    genotype, quality : int8
        The calls and their Phred scores; -1 for a no call.
    ploidy : int8
        0 for a well that is not part of the plot.
    heterozygosity : float32
        The sample's odds of AB relative to Hardy-Weinberg proportions.
    """

    a: Floats
    b: Floats
    genotype: Integers
    quality: Integers
    ploidy: Integers
    heterozygosity: Floats


class ClusterStatistics(NamedTuple):
    """The size of each cluster, and its moments and extremes in x and y: shape (3, plots)."""

    n: Floats
    mean_x: Floats
    variance_x: Floats
    third_moment_x: Floats
    min_x: Floats
    max_x: Floats
    max_gap: Floats
    n_outliers: Floats
    mean_y: Floats
    variance_y: Floats
    min_y: Floats
    max_y: Floats
    covariance: Floats


_N_STATISTICS = len(ClusterStatistics._fields)
_CLUSTER = np.dtype([(name, "f8") for name in ClusterStatistics._fields])
_EMPTY_CLUSTER = np.array([(0, *[np.nan] * (_N_STATISTICS - 1))], _CLUSTER)


class ClusterGeometry(NamedTuple):
    """Statistics of each plot's clusters; NaN where undefined.

    Attributes
    ----------
    counts : shape (6, plots)
        The count of points in each category.
    n_between : shape (3, plots)
        The count of ``UNCALLED`` points between the centres of each of ``CLUSTER_PAIRS``.
    quality_index : shape (plots,)
        The minimum over clusters of the median silhouette width in x.
    median_y : shape (plots,)
        The median over called points.
    """

    counts: Integers
    clusters: ClusterStatistics
    n_between: Integers
    quality_index: Floats
    median_y: Floats


def measure_cluster_geometry(plots: PlotArrays) -> ClusterGeometry:
    """Return the statistics of the clusters that the calls in ``plots`` define."""
    n_plots = len(plots.a)
    keys, y = np.empty((2, *plots.a.shape), np.float32)
    a, b, genotype = plots.a.ravel(), plots.b.ravel(), plots.genotype.ravel()
    _transform_points(a, b, genotype, plots.ploidy.ravel(), keys.ravel(), y.ravel())
    counts = np.zeros((n_plots, ABSENT + 1), np.int64)
    clusters = np.zeros((n_plots, 3), _CLUSTER)
    bounds = np.zeros((n_plots, ABSENT + 2), np.int64)
    _measure_y(keys, y, counts, bounds, clusters)
    keys.sort()
    y.sort()
    n_between, median_y = np.zeros((n_plots, len(CLUSTER_PAIRS)), np.int64), np.empty(n_plots, "f4")
    scratch, quality_index = np.empty((2, y.shape[1])), np.empty(n_plots)
    _measure_x(keys, y, bounds, scratch, (clusters, n_between, median_y))
    width_keys = y
    width_keys.sort()
    _measure_quality_index(width_keys, bounds, quality_index)
    # NumPy is several times as fast with the plots on the last, contiguous axis.
    statistics = ClusterStatistics(*clusters.view((float, _N_STATISTICS)).T.copy())
    return ClusterGeometry(counts.T.copy(), statistics, n_between.T, quality_index, median_y)


@compile_subroutine
def _get_median(values: Floats, start: int, stop: int) -> np.float32:
    """Return the median of the sorted ``values[start:stop]``; NaN if there are none."""
    if stop == start:
        return np.float32(np.nan)
    return np.float32((values[(start + stop - 1) // 2] + values[(start + stop) // 2]) * _HALF)


@compile_kernel
def _measure_quality_index(width_keys: Floats, bounds: Integers, quality_index: Floats) -> None:
    """Write the lowest median width of the clusters that have two points and a neighbour."""
    for plot in range(len(bounds)):
        ends, minimum = bounds[plot], math.inf
        for g in range(3):
            if 1 < ends[g + 1] - ends[g] < ends[UNCALLED]:
                median = _get_median(width_keys[plot], ends[g], ends[g + 1])
                minimum = min(minimum, np.float64(median) - _STRIDE * g)
        quality_index[plot] = minimum if minimum < math.inf else math.nan


@compile_kernel
def _transform_points(
    a: Floats, b: Floats, genotype: Integers, ploidy: Integers, keys: Floats, y: Floats
) -> None:
    """Write each point's sort key for x to ``keys``, and its y to ``y``."""
    for i in range(len(a)):
        signal_a, signal_b = a[i] if a[i] > 0 else _ZERO, b[i] if b[i] > 0 else _ZERO
        total = signal_a + signal_b
        uncalled = UNCALLED if total >= np.float32(MIN_TOTAL_INTENSITY) else LOW_INTENSITY
        category = ABSENT if ploidy[i] == 0 else uncalled if genotype[i] < 0 else genotype[i]
        x = signal_a / total if 0 < total < math.inf else _HALF
        keys[i] = np.float32(_STRIDE * category) + x
        y[i] = (
            approximate_log2(total if _TOTAL_FLOOR < total < math.inf else _TOTAL_FLOOR) * _LOG10_2
        )


@compile_kernel
def _measure_y(
    keys: Floats, y: Floats, counts: Integers, bounds: Integers, clusters: Array
) -> None:
    """Fill ``counts``, their running totals and the y statistics. Uncalled points get y = inf."""
    for plot in range(len(keys)):
        for g in range(3):
            clusters[plot, g].min_y, clusters[plot, g].max_y = math.inf, -math.inf
        for i in range(keys.shape[1]):
            category, value = np.uint32(keys[plot, i] / _STRIDE), np.float64(y[plot, i])
            counts[plot, category] += 1
            if category >= UNCALLED:
                y[plot, i] = math.inf
                continue
            cluster = clusters[plot, category]
            cluster.mean_y += value
            cluster.variance_y += value * value
            cluster.covariance += value * (keys[plot, i] - _STRIDE * category)
            cluster.min_y = min(cluster.min_y, value)
            cluster.max_y = max(cluster.max_y, value)
        for index in range(ABSENT + 1):
            bounds[plot, index + 1] = bounds[plot, index] + counts[plot, index]
        for g in range(3):
            cluster = clusters[plot, g]
            cluster.n = counts[plot, g]
            cluster.mean_y /= cluster.n
            cluster.variance_y = max(cluster.variance_y / cluster.n - cluster.mean_y**2, 0.0)


@compile_kernel
def _measure_x(
    keys: Floats,
    y: Floats,
    bounds: Integers,
    scratch: Floats,
    outputs: tuple[Array, Integers, Floats],
) -> None:
    """Fill the x statistics, ``n_between`` and ``median_y``, from the sorted ``keys`` and ``y``.

    ``y`` is overwritten with the sort keys of the silhouette widths.
    """
    (clusters, n_between, median_y), x, nearest = outputs, scratch[0], scratch[1]
    for plot in range(len(keys)):
        ends, stats = bounds[plot], clusters[plot]
        median_y[plot] = _get_median(y[plot], 0, ends[UNCALLED])
        for category in range(UNCALLED + 1):
            for i in range(np.uint64(ends[category]), np.uint64(ends[category + 1])):
                x[i], nearest[i] = keys[plot, i] - _STRIDE * category, math.inf
        for g in range(3):
            if not stats[g].n:
                stats[g] = _EMPTY_CLUSTER[0]
            else:
                _summarise_cluster(x[ends[g] : ends[g + 1]], stats, g)
        for g in range(3):
            span = slice(ends[g], ends[g + 1])
            for h in range(3):
                if h != g and stats[h].n:
                    others = x[ends[h] : ends[h + 1]]
                    _update_nearest(x[span], others, stats[h].mean_x, nearest[span])
            _compute_silhouettes(x[span], stats[g].mean_x, nearest[span], g, y[plot, span])
        for pair, (g, h) in enumerate(CLUSTER_PAIRS):
            for i in range(ends[UNCALLED], ends[UNCALLED + 1] if stats[g].n and stats[h].n else 0):
                n_between[plot, pair] += (x[i] - stats[g].mean_x) * (x[i] - stats[h].mean_x) < 0


@compile_subroutine
def _summarise_cluster(x: Floats, clusters: Array, g: int) -> None:
    """Write the statistics of the sorted ``x`` to ``clusters[g]``, and complete its covariance."""
    n, cluster = len(x), clusters[g]
    total = second = third = gap = 0.0
    for i in range(n):
        total += x[i]
    mean = total / n
    for i in range(n):
        offset = x[i] - mean
        second, third = second + offset * offset, third + offset * offset * offset
    for i in range(n - 1):
        if x[i + 1] - x[i] > gap:
            gap = x[i + 1] - x[i]
    median = (x[(n - 1) // 2] + x[n // 2]) / 2
    mad = (_find_radius(x, median, (n + 1) // 2) + _find_radius(x, median, n // 2 + 1)) / 2
    limit, n_outliers = 3 * max(_SD_PER_MAD * mad, _MIN_SD), 0
    for i in range(n):
        n_outliers += abs(x[i] - median) > limit
    cluster.mean_x, cluster.variance_x, cluster.third_moment_x = mean, second / n, third / n
    cluster.min_x, cluster.max_x, cluster.max_gap = x[0], x[n - 1], gap
    cluster.covariance = cluster.covariance / n - mean * cluster.mean_y
    cluster.n_outliers = n_outliers


@compile_subroutine
def _find_radius(x: Floats, centre: float, count: int) -> float:
    """Return the ``count``-th smallest distance of the sorted ``x`` from ``centre`` (bisection)."""
    low, high = 0, len(x) - count
    while low < high:
        start = (low + high) // 2
        if centre - x[start] > x[start + count] - centre:
            low = start + 1
        else:
            high = start
    return float(max(centre - x[low], x[low + count - 1] - centre))


@compile_subroutine
def _update_nearest(x: Floats, others: Floats, others_mean: float, nearest: Floats) -> None:
    """Lower ``nearest`` to each point's mean distance from ``others``. Both inputs are sorted."""
    n, n_below, sum_below = len(others), 0, 0.0
    if len(x) and (x[len(x) - 1] <= others[0] or others[n - 1] <= x[0]):  # fast path: no overlap
        for i in range(len(x)):
            nearest[i] = min(nearest[i], abs(x[i] - others_mean))
        return
    for i in range(len(x)):
        while n_below < n and others[n_below] < x[i]:
            n_below, sum_below = n_below + 1, sum_below + others[n_below]
        distance = others_mean - x[i] + 2 * (n_below * x[i] - sum_below) / n
        nearest[i] = min(nearest[i], distance)


@compile_subroutine
def _compute_silhouettes(x: Floats, mean: float, nearest: Floats, g: int, keys: Floats) -> None:
    """Write the sort keys of the silhouette widths of cluster ``g``, whose ``x`` is sorted."""
    n, sum_below = len(x), 0.0
    for i in range(n):
        within = (n * (mean - x[i]) + 2 * (i * x[i] - sum_below)) / max(n - 1, 1)
        scale = max(within, nearest[i])
        keys[i] = _STRIDE * g + ((nearest[i] - within) / scale if 1e-9 < scale < math.inf else 0)
        sum_below += x[i]
