"""Measure how far each homozygote lies from its cluster's centre, towards the other allele.

The calls only locate the clusters. Points are assigned by position, since those that contamination
moves furthest are often uncalled or called heterozygous. Each marker is measured on its own.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine

N_TERMS = 3
N_GRAM_SUMS, N_RESPONSE_SUMS = N_TERMS * (N_TERMS + 1) // 2, N_TERMS + 1
_MIN_CLUSTER_SIZE = 3
_MAX_DEVIATION = np.float32(0.25)  # halfway to the heterozygotes
_MIN_RELATIVE_TOTAL = np.float32(0.75)
"""A heterozygote with an off-target variant in one allele looks like a mixture, but is dimmer."""
_MAX_CLUSTER_SD = 0.08  # in a wider cluster, heterozygotes would be taken for homozygotes
_MAX_SATURATION_GAIN = 1.25
_VARIANCE_PRIOR_COUNT = 8
_MIN_VARIANCE = 1e-6
_CLIP_OFFSET, _CLIP_SD_COUNT = np.float32(0.02), np.float32(2)
_SAMPLES_PER_TILE = 1024
_ZERO, _ONE = np.float32(0), np.float32(1)


class Homozygotes(NamedTuple):
    """The points near the two homozygous clusters. An axis of length 2 holds AA and then BB.

    Attributes
    ----------
    deviation : float32, shape (markers, samples)
        Each point's fraction of the other allele.
    weight : float32, shape (markers, samples)
        Its inverse variance near AA, the negative of that near BB, and 0 elsewhere.
    terms : float32, shape (markers, 2, 3)
        The predictors: the other allele's frequency, 1, and the cluster's share of signal in the
        other channel. The last two absorb a sample's background and cross-hybridisation.
    """

    deviation: Floats
    weight: Floats
    terms: Floats

    def select_samples(self, index: Integers) -> Homozygotes:
        """Return a copy of the columns at ``index``."""
        return Homozygotes(self.deviation.take(index, 1), self.weight.take(index, 1), self.terms)


def clip_deviations(deviation: Floats, variance: Floats | np.floating) -> Floats:
    """Limit each deviation to what noise and a mixture of 2% could give.

    Foreign DNA moves many of a sample's homozygotes, and so still shows. An off-target variant, a
    duplication or a segment that segregates in a seed lot moves only a few, however far.
    """
    limit = _CLIP_OFFSET + _CLIP_SD_COUNT * np.sqrt(variance)
    clipped: Floats = np.maximum(np.minimum(deviation, limit), -limit)
    return clipped


class ClusterScale(NamedTuple):
    """What the markers of a run share.

    Attributes
    ----------
    saturation_gain
        How much faster an allele's signal rises from zero than on average up to one copy.
    variances
        The median variance of the deviations at AA and at BB.
    """

    saturation_gain: float = 1.0
    variances: tuple[float, ...] = (_MIN_VARIANCE, _MIN_VARIANCE)


class CalledPoints(NamedTuple):
    """The intensities and calls of some markers, with the clusters that the calls define.

    Attributes
    ----------
    signal : float32, shape (markers, 2 * samples)
        Alleles A and B alternate.
    genotypes : int8, shape (markers, samples)
    sample_scale : float32, shape (samples,)
        The inverse of each sample's brightness; NaN excludes the sample.
    counts, centres : float32, shapes (markers, 3), (markers, 3, 2)
        The size and the mean scaled intensities of AA, AB and BB.
    """

    signal: Floats
    genotypes: Integers
    sample_scale: Floats
    counts: Floats
    centres: Floats

    @classmethod
    def from_calls(cls, signal: Floats, genotypes: Integers, sample_scale: Floats) -> Self:
        """Locate the clusters. ``signal`` has shape (markers, samples, 2), and NaN if missing."""
        signal = np.ascontiguousarray(signal).reshape(len(signal), -1)
        sums = np.empty((len(signal), 3, 3), np.float32)
        scratch = np.empty((3, len(sample_scale)), np.float32)
        _sum_clusters((signal, genotypes, sample_scale), scratch, sums)
        counts = sums[..., 0]
        return cls(signal, genotypes, sample_scale, counts, sums[..., 1:] / sums[..., :1].clip(1))

    def estimate_scale(self) -> ClusterScale:
        """Estimate the scale from these markers.

        Probes saturate, so AB is brighter than the mean of AA and BB. The gain follows from a
        parabola through the three.
        """
        totals = self.centres[(self.counts >= _MIN_CLUSTER_SIZE).all(axis=1)].sum(axis=2)
        ratios = totals[:, ::2].mean(axis=1) / totals[:, 1].clip(1e-9)
        gain = np.clip(2 - np.median(ratios), 1, _MAX_SATURATION_GAIN) if len(ratios) else 1
        variances = (values[values >= 0] for values in self._measure_points(ClusterScale())[1].T)
        medians = (float(np.median(values)) if len(values) else 0 for values in variances)
        return ClusterScale(float(gain), tuple(max(median, _MIN_VARIANCE) for median in medians))

    def measure_homozygotes(self, scale: ClusterScale) -> tuple[Homozygotes, Floats]:
        """Return the points, and each sample's weighted sums, which add over markers.

        The sums have shape (2, sums, samples). They hold the upper triangle of the terms' Gram
        matrix, the count, and, for the deviations and then for the clipped ones, the products with
        the terms and the sum of squares.
        """
        points, n_samples = self._measure_points(scale)[0], len(self.sample_scale)
        sums = np.zeros((2, N_GRAM_SUMS + 1 + 2 * N_RESPONSE_SUMS, n_samples), np.float32)
        _sum_products((*points,), np.empty((3, _SAMPLES_PER_TILE), np.float32), sums)
        return points, sums

    def _measure_points(self, scale: ClusterScale) -> tuple[Homozygotes, Floats]:
        """Return the points, and each homozygous cluster's variance; NaN if it is unusable."""
        has_cluster = self.counts >= _MIN_CLUSTER_SIZE
        is_usable = has_cluster[:, ::2] & (has_cluster[:, 1:2] | has_cluster[:, ::-2])
        centres, sizes = self.centres[:, ::2], self.counts[:, ::2] * is_usable
        # Inbred lines have no heterozygotes, whose centre is then interpolated.
        middle = np.where(has_cluster[:, 1:2], self.centres[:, 1], centres.mean(axis=1))
        clusters = np.dstack([centres, 2 * (centres - middle[:, None]), sizes])
        # The denominator leaves the sample itself out of the frequency.
        n_others = (self.counts.sum(axis=1, keepdims=True) - 1).clip(1)
        frequency = (self.counts[:, 1:2] / 2 + self.counts[:, ::-2]) / n_others
        background = centres[:, [0, 1], [1, 0]] / centres.sum(axis=2).clip(1e-9)
        terms = np.dstack([frequency, np.ones_like(frequency), background])
        deviation, weight = np.zeros((2, *self.genotypes.shape), np.float32)
        points = Homozygotes(deviation, weight, np.ascontiguousarray(terms))
        n_markers, n_samples = deviation.shape
        variances = np.full((n_markers, 2), np.nan, np.float32)
        _measure_clusters(
            (self.signal, self.genotypes, self.sample_scale),
            np.ascontiguousarray(clusters),
            np.array([*scale.variances, scale.saturation_gain], np.float32),
            np.empty((5, n_samples), np.float32),
            (deviation, weight, variances),
        )
        return points, variances


_clip_deviation = compile_subroutine(clip_deviations)


@compile_subroutine
def _scale_points(points: tuple[Floats, Integers, Floats], row: int, scratch: Floats) -> None:
    """Write a marker's scaled A, scaled B and calls to three rows; 0, 0 and -1 where missing."""
    pairs, calls, sample_scale = points[0][row], points[1][row], points[2]
    scaled_a, scaled_b, codes = scratch[0], scratch[1], scratch[2]
    for i in range(len(calls)):
        a = pairs[np.uint64(2 * i)] * sample_scale[i]
        b = pairs[np.uint64(2 * i + 1)] * sample_scale[i]
        code, is_present = np.float32(calls[i]), not np.isnan(a + b)
        scaled_a[i], scaled_b[i] = a if is_present else _ZERO, b if is_present else _ZERO
        codes[i] = code if is_present else -_ONE


@compile_kernel
def _sum_clusters(points: tuple[Floats, Integers, Floats], scratch: Floats, sums: Floats) -> None:
    """Write each cluster's count and its totals of A and B."""
    a, b, codes = scratch[0], scratch[1], scratch[2]
    for row in range(len(sums)):
        _scale_points(points, row, scratch)
        for genotype in range(3):
            count = total_a = total_b = _ZERO
            for i in range(len(codes)):
                # Arithmetic in place of a comparison, which would keep the sums from vectorising.
                membership = max(_ONE - abs(codes[i] - np.float32(genotype)), _ZERO)
                count += membership
                total_a += membership * a[i]
                total_b += membership * b[i]
            sums[row, genotype, 0], sums[row, genotype, 1] = count, total_a
            sums[row, genotype, 2] = total_b


@compile_kernel
def _measure_clusters(
    points: tuple[Floats, Integers, Floats],
    clusters: Floats,
    scale: Floats,
    scratch: Floats,
    outputs: tuple[Floats, Floats, Floats],
) -> None:
    """Express each point as a mixture of two centres; its deviation is half the share of AB.

    ``clusters[marker, side]`` holds a homozygous centre, twice its offset from the heterozygous
    one, and its size, which is 0 if it is unusable. A point is left out of its cluster's centre
    and variance, or else the very deviations sought would be small and get low weights.
    """
    deviations, weights, variances = outputs
    a, b, calls, deviation, weight = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for index in range(2 * len(clusters)):
        row, side = divmod(index, 2)
        if side == 0:
            _scale_points(points, row, scratch)
        cluster = clusters[row, side]
        if cluster[4] == 0:
            continue
        centre_a, centre_b, offset_a, offset_b = cluster[0], cluster[1], cluster[2], cluster[3]
        total, n_others, genotype = _ZERO, cluster[4] - _ONE, np.float32(2 * side)
        for i in range(len(calls)):
            share = (centre_a * b[i] - centre_b * a[i]) / (offset_a * b[i] - offset_b * a[i])
            share = share if abs(share) < _MAX_DEVIATION else _MAX_DEVIATION
            expected_total = centre_a + centre_b - share * (offset_a + offset_b)
            is_bright = a[i] + b[i] > _MIN_RELATIVE_TOTAL * expected_total
            deviation[i] = share if is_bright else _MAX_DEVIATION
            weight[i] = share * share if is_bright & (calls[i] == genotype) else _ZERO
        for i in range(len(calls)):
            total += weight[i]
        variances[row, side] = total / n_others
        if variances[row, side] >= _MAX_CLUSTER_SD**2:
            continue
        n_degrees = n_others + np.float32(_VARIANCE_PRIOR_COUNT)
        total += np.float32(_VARIANCE_PRIOR_COUNT) * scale[side]
        factor, sign = cluster[4] / n_others / scale[2], np.float32(1 - 2 * side)
        row_deviations, row_weights = deviations[row], weights[row]
        for i in range(len(calls)):  # a point near both centres counts for the second
            is_near = np.float32(deviation[i] < _MAX_DEVIATION)
            signed_weight = sign * n_degrees / (total - weight[i])
            row_deviations[i] += is_near * (deviation[i] * factor - row_deviations[i])
            row_weights[i] += is_near * (signed_weight - row_weights[i])


@compile_kernel
def _sum_products(points: tuple[Floats, Floats, Floats], scratch: Floats, sums: Floats) -> None:
    """Add up the fields of ``Homozygotes``, in tiles of samples whose sums stay in the cache."""
    deviations, weights, terms = points
    for start in range(0, sums.shape[2], _SAMPLES_PER_TILE):
        tile = slice(start, start + _SAMPLES_PER_TILE)
        weight, clipped, product = scratch[0], scratch[1], scratch[2]
        for index in range(2 * len(terms)):
            row, side = divmod(index, 2)
            deviation, signed_weight = deviations[row][tile], weights[row][tile]
            for i in range(len(deviation)):
                weight[i] = max(np.float32(1 - 2 * side) * signed_weight[i], _ZERO)
                clipped[i] = _clip_deviation(deviation[i], _ONE / max(weight[i], _ONE))
                product[i] = weight[i] > _ZERO
            _add_multiple(sums[side, N_GRAM_SUMS][tile], _ONE, product)
            predictors, position = terms[row, side], 0
            for j in range(N_TERMS):
                for k in range(j, N_TERMS):
                    _add_multiple(sums[side, position][tile], predictors[j] * predictors[k], weight)
                    position += 1
            position += 1
            for response in (deviation, clipped):
                squares = sums[side, position + N_TERMS][tile]
                for i in range(len(squares)):
                    product[i] = weight[i] * response[i]
                    squares[i] += product[i] * response[i]
                for j in range(N_TERMS):
                    _add_multiple(sums[side, position + j][tile], predictors[j], product)
                position += N_RESPONSE_SUMS


@compile_subroutine
def _add_multiple(totals: Floats, factor: np.float32, values: Floats) -> None:
    for i in range(len(totals)):
        totals[i] += factor * values[i]
