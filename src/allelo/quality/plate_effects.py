"""Compare each plate's genotype frequencies and cluster positions with those of the other plates.

A family or a population changes the frequencies and leaves the clusters in place. An ordinary batch
effect moves the clusters and leaves the frequencies. A plate effect on the calls changes both.
Homozygotes that move onto the heterozygous cluster displace nothing, but leave an excess of it.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel
from allelo.numerics.kernel_arguments import as_kernel_array
from allelo.numerics.reductions import GroupIndex

MIN_PLATE_CALLS = 8
MIN_CALIBRATION_MARKERS = 12
_MIN_G_STATISTIC = 13.8  # P = 0.001 with two degrees of freedom
_MARKER_SIGNIFICANCE_LEVEL = 0.02  # over all plates; stricter than the limit above from 20 plates
_NULL_G_UPPER_QUARTILE = 2.77
_MIN_CLUSTER_SIZE, _MIN_POLYMORPHIC_FRACTION, _MIN_POLYMORPHIC_MARKERS = 3, 0.05, 6
_PRIOR_VARIANCE, _PRIOR_COUNT = 0.15**2, 4
_MIN_TYPICAL_DISPLACEMENT = 0.5
# The limits below apply to multiples of a plate's usual G statistic and displacement.
_MIN_DISPLACEMENT, _SUFFICIENT_DISPLACEMENT = 2, 12
_MIN_PRODUCT, _MIN_PRODUCT_IF_FAULTY = 120, 12
"""Of the two multiples. On 19 sound plates of real SNP 6.0 arrays it reached about 60."""
_MIN_FAULTY_MARKERS, _MIN_FAULTY_FRACTION = 2, 0.04
_MAX_HETEROZYGOSITY, _HETEROZYGOUS_PLATE_LIMIT = 0.8, 40
"""A nearly all heterozygous plate needs no displacement, as the rest may have no AB cluster."""
_MIN_EXCESS = 5
"""A multiple of the plate's usual Hardy-Weinberg statistic. It replaces the displacement."""
_NULL_HARDY_WEINBERG_MEDIAN = 0.455
_MIN_ALLELE_FREQUENCY = 0.15  # on a plate; at a lower one even a cross has no visible excess
N_MOMENTS = 5  # the count, the sums of contrast and strength, and the sums of their squares


class PlateComparison(NamedTuple):
    """Each plate against the rest. All attributes have shape (markers, plates).

    Attributes
    ----------
    g_statistic
        Of the table of genotype counts; NaN if either side has under ``MIN_PLATE_CALLS`` calls.
    displacement
        The mean squared distance, in standard deviations, of the plate's clusters from the rest's.
    heterozygosity
        The plate's fraction of AB calls.
    excess
        The plate's statistic from ``compute_heterozygote_excess``.
    is_polymorphic
        Whether the marker has enough calls of a second genotype to show a difference.
    """

    g_statistic: Floats
    displacement: Floats
    heterozygosity: Floats
    excess: Floats
    is_polymorphic: Booleans


class PlateCalibration(NamedTuple):
    """How much each plate usually differs from the rest, of shape (plates,); NaN if unknown.

    Attributes
    ----------
    inflation
        Of the G statistic: near 1 if the plates hold one population, and large for families.
    displacement
        The median over markers.
    excess_inflation
        Of the absolute ``excess``: near 1 under random mating, and large for crosses and lines.
    is_faulty
        Whether many of the markers show an artefact, which makes one likelier at every marker.
    """

    inflation: Floats
    displacement: Floats
    excess_inflation: Floats
    is_faulty: Booleans

    def select_plates(self, index: Integers) -> PlateCalibration:
        """Return the values of the plates at ``index``."""
        return PlateCalibration._make(values[index] for values in self)

    @classmethod
    def from_comparisons(
        cls, comparisons: list[tuple[Integers, PlateComparison]], n_plates: int
    ) -> Self:
        """Pool comparisons at typical markers, each with the plate index of its columns."""
        plate = np.concatenate([np.tile(index, len(item[0])) for index, item in comparisons])
        fields = zip(*(item for _, item in comparisons), strict=True)
        pooled = PlateComparison._make(np.concatenate(field, None) for field in fields)
        plates = GroupIndex(plate)

        def compute_quantiles(values: Floats, probability: float, min_count: int) -> Floats:
            quantiles = np.full(n_plates, np.nan)
            quantiles[plates.labels] = plates.compute_quantile(values, probability)
            counts = np.bincount(plate, np.isfinite(values), n_plates)
            return np.where(counts >= min_count, quantiles, np.nan)

        displacement = np.where(np.isnan(pooled.g_statistic), np.nan, pooled.displacement)
        g_statistic = np.where(pooled.is_polymorphic, pooled.g_statistic, np.nan)
        upper_quartile = compute_quantiles(g_statistic, 0.75, _MIN_POLYMORPHIC_MARKERS)
        median_excess = compute_quantiles(np.abs(pooled.excess), 0.5, _MIN_POLYMORPHIC_MARKERS)
        calibration = cls(
            np.maximum(upper_quartile / _NULL_G_UPPER_QUARTILE, 1),
            compute_quantiles(displacement, 0.5, MIN_CALIBRATION_MARKERS),
            np.maximum(median_excess / _NULL_HARDY_WEINBERG_MEDIAN, 1),
            np.zeros(n_plates, bool),
        )
        by_cell = calibration.select_plates(plate)
        is_artefact = _select_artefacts(pooled, by_cell)
        is_artefact |= _select_excesses(pooled, by_cell, _MIN_PRODUCT)
        min_count = _MIN_FAULTY_FRACTION * np.bincount(plate, minlength=n_plates)
        n_artefacts = np.bincount(plate, is_artefact, n_plates)
        return calibration._replace(is_faulty=n_artefacts >= min_count.clip(_MIN_FAULTY_MARKERS))


def count_plate_genotypes(posteriors: Floats, plate: Integers, n_plates: int) -> Floats:
    """Return each plate's genotype counts: shape (markers, plates, 3).

    Parameters
    ----------
    posteriors : float32, shape (markers, observations, 3)
        A point belongs to the genotype whose posterior exceeds a half.
    plate : shape (observations,)
        Negative for an observation that is to be ignored.
    """
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(plate)) + 1, [len(plate)]])
    runs = np.column_stack([bounds[:-1], bounds[1:], plate[bounds[:-1]]])
    counts = np.zeros((len(posteriors), n_plates, 3))
    rows = as_kernel_array(posteriors, np.float32).reshape(len(posteriors), -1)
    _add_counts(rows, runs[runs[:, 2] >= 0], counts)
    return counts


def sum_plate_moments(posteriors: Floats, plate: Integers, n_plates: int, points: Floats) -> Floats:
    """Return the moments of each plate's clusters: shape (markers, plates, 3, ``N_MOMENTS``).

    ``points``, of shape (markers, 2, observations), holds contrast and strength. The other
    arguments are those of ``count_plate_genotypes``.
    """
    moments = np.zeros((len(posteriors), n_plates, 3, N_MOMENTS))
    posteriors = as_kernel_array(posteriors, np.float32)
    _add_moments(posteriors, plate.astype(np.int64), np.ascontiguousarray(points), moments)
    return moments


def compute_g_statistics(counts: Floats) -> Floats:
    """Return ``PlateComparison.g_statistic`` from counts of shape (markers, plates, 3)."""

    def compute_log_likelihood(table: Floats) -> Floats:
        total = np.einsum("...g->...", table)
        terms = np.einsum("...g,...g->...", table, np.log(table.clip(1)))
        return np.asarray(terms - total * np.log(total.clip(1)))

    pooled = counts.sum(axis=1, keepdims=True)
    rest = pooled - counts
    gain = compute_log_likelihood(counts) + compute_log_likelihood(rest)
    is_testable = np.minimum(counts @ np.ones(3), rest @ np.ones(3)) >= MIN_PLATE_CALLS
    return np.where(is_testable, 2 * (gain - compute_log_likelihood(pooled)), np.nan)


def compute_heterozygote_excess(counts: Floats) -> Floats:
    """Return the G statistic of Hardy-Weinberg equilibrium from ``counts`` of shape (..., 3).

    It is negative for a deficit of heterozygotes, and NaN under ``_MIN_ALLELE_FREQUENCY``.
    """
    total = counts.sum(axis=-1, keepdims=True)
    q = (counts @ [0, 0.5, 1])[..., None] / total.clip(1)
    expected = total * np.concatenate([(1 - q) ** 2, 2 * q * (1 - q), q**2], axis=-1)
    statistic = 2 * np.vecdot(counts, np.log(counts.clip(1) / expected.clip(1e-9)))
    is_testable = np.abs(q[..., 0] - 0.5) <= 0.5 - _MIN_ALLELE_FREQUENCY
    return np.where(is_testable, np.copysign(statistic, (counts - expected)[..., 1]), np.nan)


def flag_divergent_markers(counts: Floats) -> Booleans:
    """Return where some plate differs in frequency, given counts of shape (markers, plates, 3).

    Without Bonferroni's correction, one of a thousand plates would differ at most markers.
    """
    limit = max(_MIN_G_STATISTIC, 2 * np.log(counts.shape[1] / _MARKER_SIGNIFICANCE_LEVEL))
    return np.asarray((compute_g_statistics(counts) > limit).any(axis=1))


def compare_plates(moments: Floats) -> PlateComparison:
    """Compare each plate with the rest, given all the moments of ``sum_plate_moments``."""
    rest = moments.sum(axis=1, keepdims=True) - moments
    count, rest_count = moments[..., :1], rest[..., :1]
    rest_mean = rest[..., 1:3] / rest_count.clip(1)
    scatter = rest[..., 3:] - rest_count * rest_mean**2
    variance = (scatter + _PRIOR_COUNT * _PRIOR_VARIANCE) / (rest_count + _PRIOR_COUNT)
    squares = (moments[..., 1:3] / count.clip(1) - rest_mean) ** 2 / variance
    sampling_error = 1 / count.clip(1) + 1 / rest_count.clip(1)
    weight = count * (rest_count >= _MIN_CLUSTER_SIZE)
    counts, pooled = count[..., 0], count.sum(axis=1, keepdims=True)[..., 0]
    n_calls = counts.sum(axis=2).clip(1)
    is_polymorphic = pooled.max(axis=2) < (1 - _MIN_POLYMORPHIC_FRACTION) * pooled.sum(axis=2)
    return PlateComparison(
        compute_g_statistics(counts),
        (weight * (squares - sampling_error).clip(0)).sum(axis=(2, 3)) / n_calls,
        counts[..., 1] / n_calls,
        compute_heterozygote_excess(counts),
        np.broadcast_to(is_polymorphic, n_calls.shape),
    )


def find_plate_effects(moments: Floats, calibration: PlateCalibration) -> Booleans:
    """Return where a plate's calls are an artefact: shape (markers, plates).

    An affected plate makes the others differ from their rest too, so a marker's worst plate is
    removed and the test repeated. Between the last two plates no majority decides: both are marked.
    """
    is_affected = np.zeros(moments.shape[:2], bool)
    moments, rows = moments.copy(), np.arange(len(moments))
    while len(rows):
        comparison = compare_plates(moments[rows])
        is_artefact = _select_artefacts(comparison, calibration)
        is_last_pair = np.isfinite(comparison.g_statistic).sum(axis=1, keepdims=True) <= 2
        score = np.where(is_artefact, comparison.g_statistic, 0)
        is_worst = is_artefact & (is_last_pair | (score == score.max(axis=1, keepdims=True)))
        is_affected[rows] |= is_worst
        moments[is_affected] = 0
        rows = rows[is_worst.any(axis=1)]
    return is_affected


def _select_artefacts(comparison: PlateComparison, calibration: PlateCalibration) -> Booleans:
    divergence = np.nan_to_num(comparison.g_statistic / calibration.inflation)
    typical_displacement = np.maximum(calibration.displacement, _MIN_TYPICAL_DISPLACEMENT)
    displacement = comparison.displacement / typical_displacement
    min_product = np.where(calibration.is_faulty, _MIN_PRODUCT_IF_FAULTY, _MIN_PRODUCT)
    is_heterozygous = comparison.heterozygosity > _MAX_HETEROZYGOSITY
    conditions = [
        # A family differs in frequency at most markers, so there the difference must be unusual.
        (displacement > _SUFFICIENT_DISPLACEMENT) & (divergence > _NULL_G_UPPER_QUARTILE),
        (displacement > _MIN_DISPLACEMENT) & (divergence * displacement > min_product),
        # Alone, an excess may be a family whose parents are opposite homozygotes.
        calibration.is_faulty & _select_excesses(comparison, calibration, _MIN_PRODUCT_IF_FAULTY),
        is_heterozygous & (divergence > _HETEROZYGOUS_PLATE_LIMIT),
    ]
    return np.asarray(np.any(conditions, axis=0) & (comparison.g_statistic > _MIN_G_STATISTIC))


def _select_excesses(
    comparison: PlateComparison, calibration: PlateCalibration, min_product: float
) -> Booleans:
    excess = comparison.excess / calibration.excess_inflation
    product = excess * comparison.g_statistic / calibration.inflation
    return np.asarray((excess > _MIN_EXCESS) & (product > min_product))


@compile_kernel
def _add_moments(posteriors: Floats, plate: Integers, points: Floats, moments: Floats) -> None:
    for marker in range(len(posteriors)):
        for i in range(len(plate)):
            is_ab, is_bb = posteriors[marker, i, 1] > 0.5, posteriors[marker, i, 2] > 0.5
            if plate[i] < 0 or not (is_ab | is_bb | (posteriors[marker, i, 0] > 0.5)):
                continue
            p, g = np.uint64(plate[i]), np.uint64(is_ab + 2 * is_bb)
            x, y = points[marker, 0, i], points[marker, 1, i]
            if not np.isnan(x + y):
                moments[marker, p, g, 0] += 1
                moments[marker, p, g, 1] += x
                moments[marker, p, g, 2] += y
                moments[marker, p, g, 3] += x * x
                moments[marker, p, g, 4] += y * y


@compile_kernel
def _add_counts(posteriors: Floats, runs: Integers, counts: Floats) -> None:
    """Count by runs of one plate, which vectorises; each has a start, a stop and the plate."""
    half = np.float32(0.5)
    for marker in range(len(posteriors)):
        row = posteriors[marker]
        for run in range(len(runs)):
            n_aa = n_ab = n_bb = np.int32(0)
            values = row[3 * runs[run, 0] : 3 * runs[run, 1]]
            for i in range(len(values) // 3):
                n_aa = np.int32(n_aa + (values[np.uint64(3 * i)] > half))
                n_ab = np.int32(n_ab + (values[np.uint64(3 * i + 1)] > half))
                n_bb = np.int32(n_bb + (values[np.uint64(3 * i + 2)] > half))
            totals = counts[marker, runs[run, 2]]
            totals[0], totals[1], totals[2] = totals[0] + n_aa, totals[1] + n_ab, totals[2] + n_bb
