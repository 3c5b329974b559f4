"""Estimate each sample's ploidy from its fractions of allele B, which are multiples of 1/ploidy."""

from functools import cache

import numpy as np

from allelo.genetics.genotypes import MAX_PLOIDY
from allelo.numerics.array_types import Floats, Integers

_EDGES = np.linspace(0.12, 0.88, 39)  # homozygotes say nothing about the ploidy
_DEVIATIONS = np.array([0.02, 0.03, 0.045, 0.065, 0.09])
_COMPRESSIONS = 1.0, 0.88, 0.76  # saturation moves heterozygotes towards one half
_BACKGROUND_WEIGHTS = np.array([0.03, 0.15, 0.4, 0.8])
_HOMOZYGOTE_TAILS = np.array([0.03, 0.08, 1.0])  # scales of the background's decay from either end
_MIN_LOG_RATIO, _MIN_LOG_RATIO_PER_POINT = 8.0, 0.08
_PLOIDIES = np.arange(2, MAX_PLOIDY + 1)


def interpolate_fractions(ratios: Floats, centres: Floats) -> Floats:
    """Convert ``ratios``, (markers, samples), to fractions of allele B.

    ``centres``, (markers, dosages), are the ascending ratios of evenly spaced dosages. The result
    is linear between them, limited to 0 and 1, and NaN for a missing ratio.
    """
    widths = np.diff(centres, axis=1).clip(1e-6)
    steps = (
        ((ratios - start[:, None]) / width[:, None]).clip(0, 1)
        for start, width in zip(centres.T, widths.T, strict=False)
    )
    return np.asarray(sum(steps) / widths.shape[1])


def count_fractions(fractions: Floats, sample: Integers, n_samples: int) -> Integers:
    """Return each sample's histogram of the intermediate ``fractions``, (markers, observations)."""
    n_bins, start, stop = len(_EDGES) - 1, float(_EDGES[0]), float(_EDGES[-1])
    bins = (fractions - start) * (n_bins / (stop - start))
    index = np.flatnonzero((bins >= 0) & (bins < n_bins))
    cells = sample.take(index % len(sample)) * n_bins + bins.take(index).astype(np.intp)
    counts = np.zeros((n_samples, n_bins), np.int32)
    np.add.at(counts.ravel(), cells, np.int32(1))
    return counts


def estimate_ploidies(histograms: Integers, *, is_linear: bool = True) -> Integers:
    """Return the ploidy that fits each histogram clearly better than all others, or else 0.

    Unless ``is_linear``, the fractions were interpolated between too few clusters to undo
    saturation, and the peaks may be compressed.
    """
    compressions = (1.0,) if is_linear else _COMPRESSIONS
    counts = histograms.T.astype(np.float32)
    tables = (_build_log_densities(ploidy, compressions) for ploidy in _PLOIDIES.tolist())
    log_likelihood = np.stack([(table @ counts).max(axis=0) for table in tables], axis=1)
    second, first = np.sort(log_likelihood, axis=1)[:, -2:].T
    limit = np.maximum(_MIN_LOG_RATIO, _MIN_LOG_RATIO_PER_POINT * histograms.sum(axis=1))
    return np.where(first - second > limit, _PLOIDIES[log_likelihood.argmax(axis=1)], 0)


@cache
def _build_log_densities(ploidy: int, compressions: tuple[float, ...]) -> Floats:
    """Return the ln probability of each bin, with a row for each combination of nuisance values.

    Heterozygous dosages are equally frequent, so a ploidy pays for each class that a sample lacks.
    """
    x = (_EDGES[:-1] + _EDGES[1:]) / 2
    centres = 0.5 + np.outer(np.arange(1, ploidy) / ploidy - 0.5, compressions)
    kernel = 1 / (1 + ((x - centres[..., None, None]) / _DEVIATIONS[:, None]) ** 2 / 7)
    peaks = np.square(np.square(kernel)).sum(axis=0).reshape(-1, 1, 1, len(x))
    background = np.cosh((x - 0.5) / _HOMOZYGOTE_TAILS[:, None])
    peaks, background = (v / v.sum(axis=-1, keepdims=True) for v in (peaks, background))
    weight = _BACKGROUND_WEIGHTS[:, None, None]
    density: Floats = (1 - weight) * peaks + weight * background
    return np.log(density, dtype=np.float32).reshape(-1, len(x))
