"""Test whether a cohort's intensities show diploid genotypes, without fitting any cluster.

Noise moves a point's two channels independently or together, so it changes log(B/A) no more than
log(A*B). Only allele dosage raises one channel while it lowers the other. Diploid genotypes are
half a plot apart, so between two points that are much closer there is only noise. In a polyploid,
such points still differ in dosage.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.indexing import select_evenly
from allelo.numerics.reductions import compute_quantile, compute_quantiles
from allelo.quality import signal_points

_MIN_SAMPLES, _MAX_SAMPLES, _MIN_MARKERS = 16, 512, 5
_MAX_MARKERS, _N_COMPARISONS, _MAX_PAIRS = 200, 36_000, 3000  # a comparison: a pair at a marker
_N_PILOT_MARKERS, _N_PILOT_COMPARISONS = 48, 6000
_SIGNAL_FLOOR, _MIN_TOTAL = 0.02, 0.2  # of the typical A + B; a dimmer point shows no dosage
_MIN_SPLIT_MARKERS = 12
# Distances and positions are fractions of the cohort's range of B / (A + B).
_MAX_CENTRAL_OFFSET, _MIN_CENTRAL_PAIRS = 0.35, 10
_DIPLOID_MARKER_FRACTION, _MAX_P_VALUE = 1 / 3, 1e-4
"""The sign test's null hypothesis, which allows for poorly separated and paralogous markers."""
_MIN_CLOSE_FRACTION, _MAX_P_VALUE_WITHOUT_STEPS = 0.82, 0.005
"""A few markers suffice if hardly any pair is as far apart as two diploid genotypes are."""
_MAX_NOISE_RATIO, _MAX_MARKER_VARIANCE_RATIO = 1.5, 1.0
_MAX_DIM_TOTAL = 0.5  # of the 90th percentile; an Affymetrix array's background is about 0.3
_MIN_DIM_FRACTION, _MAX_DIM_SPREAD = 0.4, 1.5


class Criterion(NamedTuple):
    """The largest distance of a close pair, and the ``DosageEvidence`` that a polyploid exceeds."""

    distance: float
    excess: float
    marker_fraction: float


# A triploid's steps need the wider distance. Some diploid steps are as short, so it is stricter.
_CRITERIA = Criterion(0.24, 0.005, 0.6), Criterion(0.32, 0.02, 0.87)
_PILOT_CRITERIA = Criterion(0.24, 0.003, 0.52), Criterion(0.32, 0.014, 0.78)


class DosageEvidence(NamedTuple):
    """How much pairs of points that are too close to be two diploid genotypes differ in dosage.

    Attributes
    ----------
    n_markers, n_dosage_markers
        The markers with enough close pairs away from the edges of the plot, and those of them at
        which the pairs differ more in log(B/A) than in log(A*B).
    close_fraction
        The fraction of all pairs that are close.
    excess
        The mean difference in dosage of a close pair beyond its noise.
    """

    n_markers: int
    n_dosage_markers: int
    close_fraction: float
    excess: float

    def meets_criterion(self, criterion: Criterion) -> bool:
        """Return whether intermediate dosages are large, and present at enough of the markers."""
        has_markers = self.n_dosage_markers > criterion.marker_fraction * self.n_markers
        return has_markers and self.excess > criterion.excess

    @property
    def is_significant(self) -> bool:
        """Whether a sign test shows more markers with intermediate dosages than diploids have."""
        n, k, p = self.n_markers, self.n_dosage_markers, _DIPLOID_MARKER_FRACTION
        p_value = sum(math.comb(n, i) * p**i * (1 - p) ** (n - i) for i in range(k, n + 1))
        has_diploid_steps = self.close_fraction < _MIN_CLOSE_FRACTION
        return p_value < (_MAX_P_VALUE if has_diploid_steps else _MAX_P_VALUE_WITHOUT_STEPS)


class LogChannels(NamedTuple):
    """A subset of the markers and of the strong samples.

    Attributes
    ----------
    channels : shape (2, markers, samples)
    batch : shape (markers, samples)
        The plate of each point.
    n_pairs
        The number of pairs of samples to compare.
    """

    channels: Floats
    batch: Integers
    n_pairs: int

    @classmethod
    def draw_subset(
        cls,
        signal: Floats,
        batch: Integers,
        max_markers: int = _MAX_MARKERS,
        n_comparisons: int = _N_COMPARISONS,
    ) -> Self:
        """Select from ``signal``, of shape (markers, samples, 2), and from its ``batch``."""
        markers = select_evenly(np.arange(len(signal)), max_markers)
        n_pairs = min(n_comparisons // len(markers), _MAX_PAIRS)
        samples = np.random.default_rng(0).permutation(signal.shape[1])[
            : min(2 * n_pairs, _MAX_SAMPLES)
        ]
        signal = signal[markers[:, None], samples]
        totals = signal_points.estimate_sample_totals(signal)
        strong = np.flatnonzero(signal_points.select_strong_samples(totals))
        signal, batch = signal.take(strong, axis=1), batch[markers[:, None], samples[strong]]
        channels = signal_points.compute_log_channels(signal, totals[strong], _SIGNAL_FLOOR)
        return cls(channels, batch, n_pairs)

    @classmethod
    def draw_pilot(cls, signal: Floats, batch: Integers) -> Self:
        """Select a subset that is just large enough to clear most diploid cohorts."""
        return cls.draw_subset(signal, batch, _N_PILOT_MARKERS, _N_PILOT_COMPARISONS)

    def is_background_only(self) -> bool:
        """Return whether log(B/A) depends on neither the sample nor the marker, beyond noise.

        Clones and F1 hybrids also lack variation within markers, but their markers differ.
        """
        n_points = np.isfinite(self.channels.sum(axis=0)).sum(axis=1)
        a, b = self.channels[:, n_points >= _MIN_SAMPLES // 2]
        if len(a) < _MIN_MARKERS:
            return False
        contrast_variance, noise_variance = np.nanvar([b - a, b + a], axis=2).mean(axis=1)
        sampling_variance = contrast_variance / a.shape[1]
        marker_variance = np.nanmean(b - a, axis=1).var() - sampling_variance
        return bool(
            contrast_variance < _MAX_NOISE_RATIO * noise_variance
            and marker_variance < _MAX_MARKER_VARIANCE_RATIO * contrast_variance
        )

    def is_clearly_diploid(self) -> bool:
        """Return whether close pairs differ far less than ``may_be_polyploid`` requires."""
        return (pairs := SamplePairs.from_channels(self)) is None or not any(
            pairs.measure_evidence(criterion.distance, n_iterations=2).meets_criterion(criterion)
            for criterion in _PILOT_CRITERIA
        )

    def may_be_polyploid(self) -> bool:
        """Return whether fitting other ploidies is worthwhile."""
        if (pairs := SamplePairs.from_channels(self)) is None:
            return False
        for criterion in _CRITERIA:
            evidence = pairs.measure_evidence(criterion.distance)
            if evidence.meets_criterion(criterion) and evidence.is_significant:
                return True
        return False


def find_background_group(signal: Floats, batch: Integers) -> Booleans:
    """Return the dim samples if they are many and hold only background, and the others do not.

    So many would set the cohort's usual noise, and so pass the filters of single samples.
    ``signal`` has shape (markers, samples, 2), and ``batch`` (markers, samples).
    """
    markers = select_evenly(np.arange(len(signal)), _N_PILOT_MARKERS)
    signal, batch = signal[markers], batch[markers]
    totals = signal_points.estimate_sample_totals(signal)
    is_dim = totals < _MAX_DIM_TOTAL * compute_quantile(totals, 0.9)
    if is_dim.mean() < _MIN_DIM_FRACTION:
        return np.zeros(len(totals), bool)
    is_dim &= totals < _MAX_DIM_SPREAD * np.median(totals[is_dim])
    dim, bright = (LogChannels.draw_pilot(signal[:, s], batch[:, s]) for s in (is_dim, ~is_dim))
    return np.asarray(is_dim & (dim.is_background_only() and not bright.is_background_only()))


class SamplePairs(NamedTuple):
    """Random pairs of samples of one batch, as float32 of shape (markers, pairs).

    Attributes
    ----------
    contrast, strength
        The pair's differences in log2(B/A), less their median, and in log2(A*B).
    offset, slope
        The pair's position from the middle of the plot, and its derivative by log2(B/A).
    is_present : bool
        Where it is False, the other arrays hold finite values without meaning.
    """

    contrast: Floats
    strength: Floats
    offset: Floats
    slope: Floats
    is_present: Booleans

    @classmethod
    def from_channels(cls, subset: LogChannels) -> Self | None:
        """Return None if there are too few markers or samples."""
        (a, b), batch, n_pairs = subset
        if len(batch) < _MIN_MARKERS or batch.shape[1] < _MIN_SAMPLES:
            return None
        x, y = np.exp2(subset.channels)
        has_point = x + y > _MIN_TOTAL
        fraction = np.where(has_point, y / (x + y), np.nan)
        low, high = compute_quantiles(fraction.ravel(), [0.01, 0.99]).tolist()
        width = max(high - low, 0.1)
        values = np.where(has_point, [b - a, b + a, fraction], 0)
        pairs = _draw_pairs(batch[0], n_pairs)
        first, second = (values.take(samples, axis=2) for samples in pairs)
        labels = np.where(has_point, batch, np.float32(np.nan))
        is_present = labels.take(pairs[0], axis=1) == labels.take(pairs[1], axis=1)
        (contrast, strength), middle = first[:2] - second[:2], (first[2] + second[2]) / 2
        median = compute_quantile(np.where(is_present, contrast, np.nan).T, 0.5)
        contrast -= np.nan_to_num(median).clip(-1, 1)  # most pairs share a genotype
        slope = middle * (1 - middle) * (math.log(2) / width)
        return cls(contrast, strength, (middle - (low + high) / 2) / width, slope, is_present)

    def measure_evidence(self, max_distance: float, n_iterations: int = 4) -> DosageEvidence:
        """Compare the pairs that are within ``max_distance``, a fraction of the plot's width."""
        distance = np.abs(self.contrast * self.slope)
        for _ in range(n_iterations):
            is_close = self.is_present & (distance < max_distance)
            distance = self._compute_distances(self.contrast, is_close)
        is_close = self.is_present & (distance < max_distance)
        close_fraction = np.count_nonzero(is_close) / (np.count_nonzero(self.is_present) or 1)
        noise = self._compute_distances(self.strength, is_close)
        if len(distance) >= _MIN_SPLIT_MARKERS:
            is_close &= _select_tight_pairs(distance + noise, is_close)
        is_central = is_close & (np.abs(self.offset) < _MAX_CENTRAL_OFFSET)
        excess = ((distance - np.minimum(noise, max_distance)) * is_central).sum(axis=1)
        n_central, n_close = (
            np.count_nonzero(is_central, axis=1),
            max(np.count_nonzero(is_close), 1),
        )
        is_informative = n_central >= _MIN_CENTRAL_PAIRS
        return DosageEvidence(
            n_markers=int(is_informative.sum()),
            n_dosage_markers=int((excess[is_informative] > 0).sum()),
            close_fraction=float(close_fraction),
            excess=float(excess.sum() / n_close),
        )

    def _compute_distances(self, differences: Floats, is_close: Booleans) -> Floats:
        """Scale ``differences`` to the plot, less each pair's ridge regression on ``offset``.

        The regression absorbs gain and background.
        """
        mask = is_close.astype(np.float32)
        weights = self.offset * mask
        centred = differences - np.einsum("mp,mp->p", differences, mask) / (mask.sum(axis=0) + 1)
        gradient = np.einsum("mp,mp->p", centred, weights)
        gradient /= np.einsum("mp,mp->p", weights, weights) + 0.2
        return np.asarray(np.abs((centred - self.offset * gradient) * self.slope))


def _select_tight_pairs(distance: Floats, is_close: Booleans) -> Booleans:
    """Mask the half of the pairs whose close points differ most, as those of mixed or poor DNA do.

    The odd markers select the pairs for the even ones and conversely, so selection adds no bias.
    """
    is_selected = np.empty_like(is_close)
    for parity in 0, 1:
        is_used = is_close[parity::2]
        count = is_used.sum(axis=0)
        mean = (distance[parity::2] * is_used).sum(axis=0) / np.where(count, count, np.nan)
        is_selected[1 - parity :: 2] = mean <= compute_quantile(mean, 0.5)
    return is_selected


def _draw_pairs(batch: Integers, n_pairs: int) -> tuple[Integers, Integers]:
    """Return the indices of random pairs of distinct samples with equal ``batch``."""
    rng, order = np.random.default_rng(0), np.argsort(batch, kind="stable")
    first = rng.integers(len(batch), size=n_pairs)
    start, stop = (np.searchsorted(batch[order], batch[order[first]], s) for s in ("left", "right"))
    second = start + (first - start + rng.integers(1, (stop - start).clip(2))) % (stop - start)
    return order[first[first != second]], order[second[first != second]]
