"""Find each marker's genotype thresholds on the contrast (A - B) / (A + B) from its own points.

The paper does not say how its mixtures are initialised or labelled. Here the contrast axis is
divided into three intervals, any of which may be empty. Every division of a histogram is scored by
the likelihood of normal classes with a common variance, in Hardy-Weinberg proportions, and by a
broad prior on the class centres, scaled to the cohort's homozygotes.
"""

import math
from itertools import product

import numpy as np

from allelo.numerics.array_types import Floats
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.reductions import compute_quantile

N_BINS = 50
MIN_CLASS_SD = 0.05
"""Added in quadrature to the classes' standard deviation, so that a narrow class is not split."""
MAX_OUTLIER_RESIDUAL, MAX_OUTLIER_FRACTION = 0.3, 0.003
"""The residual of a bin with one point, or with this fraction, is capped. Otherwise an outlier
between a homozygote and the heterozygotes would take the label AB."""
MAX_DISEQUILIBRIUM_PENALTY = 4.0
"""The most log likelihood that a departure from Hardy-Weinberg proportions can cost."""

# The centres of AA, AB and BB vary together, by a common shift and by the homozygotes' distance
# from the heterozygote, and also independently.
_SIGNS = np.array([1.0, 0.0, -1.0])
_PRIOR_COVARIANCE = 0.1**2 + 0.13**2 * np.outer(_SIGNS, _SIGNS) + np.diag([0.08, 0.13, 0.08]) ** 2


def _tabulate_marginal_precisions() -> Floats:
    """Return the prior's marginal precision for each set of occupied classes: shape (8, 3, 3).

    The index of a set is the binary number whose digits mark AA, AB and BB as occupied.
    """
    precisions = np.zeros((8, 3, 3))
    for index, is_occupied in enumerate(product([False, True], repeat=3)):
        occupied = np.ix_(is_occupied, is_occupied)
        precisions[index][occupied] = np.linalg.inv(_PRIOR_COVARIANCE[occupied])
    return precisions


_PRECISIONS = _tabulate_marginal_precisions()


def estimate_homozygote_contrast(contrast: Floats) -> float:
    """Return the absolute contrast of a typical homozygote, from points pooled over markers.

    It is the upper quartile, which is a homozygote's in a population and in most crosses.
    """
    return float(np.nan_to_num(compute_quantile(np.abs(contrast).ravel(), 0.75), nan=1))


def estimate_thresholds(contrast: Floats, homozygote_contrast: float) -> Floats:
    """Return the contrasts that separate AA from AB and AB from BB: shape (markers, 2).

    ``contrast`` has shape (markers, observations), with NaN for missing. A threshold is midway
    between two class centres. An empty class has its expected centre given the occupied ones.

    Examples
    --------
    >>> estimate_thresholds(np.float32([[0.4, 0.4, 0.1, 0.1, 0.1, -0.3]]), 0.5).round(2)
    array([[ 0.25, -0.1 ]])
    """
    centres, expected = np.full((len(contrast), 3), np.nan), homozygote_contrast * _SIGNS
    _find_class_centres(contrast, expected, np.empty((N_BINS + 1, 2)), centres)
    precisions = _PRECISIONS[np.isfinite(centres) @ [4, 2, 1]]
    deviations = np.nan_to_num(centres - expected)[:, :, None]
    # The conditional mean of a normal distribution, which leaves the occupied centres unchanged.
    centres = expected + (_PRIOR_COVARIANCE @ precisions @ deviations)[:, :, 0]
    return np.asarray((centres[:, :2] + centres[:, 1:]) / 2)


@compile_kernel
def _find_class_centres(contrast: Floats, expected: Floats, sums: Floats, centres: Floats) -> None:
    """Write the mean contrast of each occupied class of each marker's best division."""
    for marker in range(len(contrast)):
        n_bins = _accumulate_histogram(contrast[marker], sums)
        if n_bins == 0:
            continue
        best_score, best_edges = -math.inf, (0, 0, 0, 0)
        for first in range(n_bins + 1):
            for second in range(first, n_bins + 1):
                edges = 0, first, second, n_bins
                score = _score_division(sums, edges, expected)
                if score > best_score:
                    best_score, best_edges = score, edges
        for k in range(3):
            count, mean = _summarise_class(sums, best_edges, k)
            if count:
                centres[marker, k] = mean


@compile_subroutine
def _accumulate_histogram(contrast: Floats, sums: Floats) -> int:
    """Bin one marker's contrasts, and return the number of occupied bins.

    Row ``i`` of ``sums`` gets the count and the sum of the first ``i`` occupied bins,
    in descending order of contrast.
    """
    sums[:] = 0
    for value in contrast:
        if not math.isnan(value):
            clipped = min(max(np.float64(value), -1.0), 1.0)
            row = 1 + min(int((1 - clipped) / 2 * N_BINS), N_BINS - 1)
            sums[row, 0] += 1
            sums[row, 1] += clipped
    n_bins = 0
    for row in range(1, N_BINS + 1):
        if sums[row, 0]:
            n_bins += 1
            for column in range(2):
                sums[n_bins, column] = sums[n_bins - 1, column] + sums[row, column]
    return n_bins


@compile_subroutine
def _summarise_class(sums: Floats, edges: tuple[int, ...], k: int) -> tuple[float, float]:
    """Return the count and the mean contrast (0 if empty) of class ``k``."""
    start, stop = edges[k], edges[k + 1]
    count = sums[stop, 0] - sums[start, 0]
    return count, (sums[stop, 1] - sums[start, 1]) / max(count, 1.0)


@compile_subroutine
def _score_division(sums: Floats, edges: tuple[int, ...], expected: Floats) -> float:
    """Return the log posterior of the classes that ``edges`` delimit, up to a constant."""
    n_aa, aa = _summarise_class(sums, edges, 0)
    n_ab, ab = _summarise_class(sums, edges, 1)
    n_bb, bb = _summarise_class(sums, edges, 2)
    n, centres = n_aa + n_ab + n_bb, (aa, ab, bb)
    scatter = 0.0
    for k in range(3):
        for row in range(edges[k], edges[k + 1]):
            count = sums[row + 1, 0] - sums[row, 0]
            residual = (sums[row + 1, 1] - sums[row, 1]) / count - centres[k]
            if count <= max(MAX_OUTLIER_FRACTION * n, 1.0):
                residual = min(abs(residual), MAX_OUTLIER_RESIDUAL)
            scatter += count * residual**2
    normal = -n / 2 * math.log(scatter / n + MIN_CLASS_SD**2)
    multinomial = _score_count(n_aa, n) + _score_count(n_ab, n) + _score_count(n_bb, n)
    equilibrium = _score_count(2 * n_aa + n_ab, 2 * n) + _score_count(2 * n_bb + n_ab, 2 * n)
    penalty = min(multinomial - equilibrium - n_ab * math.log(2), MAX_DISEQUILIBRIUM_PENALTY)
    index = 4 * (n_aa > 0) + 2 * (n_ab > 0) + (n_bb > 0)
    prior = 0.0
    for j in range(3):
        for k in range(3):
            deviations = (centres[j] - expected[j]) * (centres[k] - expected[k])
            prior -= _PRECISIONS[index, j, k] * deviations / 2
    return float(normal + multinomial - penalty + prior)


@compile_subroutine
def _score_count(count: float, total: float) -> float:
    """Return one class's term of a maximised multinomial log likelihood."""
    return count * math.log(count / total) if count else 0.0
