"""Estimate the fraction of foreign DNA in each sample.

Foreign DNA moves a homozygote towards the other allele, on average by the contaminating fraction
times that allele's frequency. The fraction is thus the slope of a regression, as in Jun et al.
(2012). Here the allele fractions and frequencies both come from the run itself.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.quality.homozygote_deviations import N_GRAM_SUMS, N_RESPONSE_SUMS, N_TERMS

MIN_CONTAMINATION = 0.01
"""The lowest estimate that is reported as contamination."""
MIN_SAMPLES = 8
RAW, CLIPPED = 0, 1
"""The indices of the regressions of the deviations, and of ``clip_deviations``."""
_MIN_Z_SCORE = 4.5
_MIN_SLOPE_RATIO, _MIN_SIDE_Z_SCORE = 0.4, 3  # of a failed sample's slopes at AA and at BB
_MIN_HOMOZYGOTES = 100  # of one sample
_MIN_SUSPECT_FRACTION, _MIN_SUSPECT_Z_SCORE = 0.004, 2
_SYSTEMATIC_ERROR = 0.0025  # a noisy real scan has a slope of up to 1%, at any number of markers
_NORMAL_QUARTILE = -0.6745
_GRAM_INDEX = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])  # into the upper triangle


class Slopes(NamedTuple):
    """Slopes and their standard errors, with ``RAW`` and ``CLIPPED`` along the first axis."""

    value: Floats
    standard_error: Floats

    def select_estimates(self) -> tuple[Floats, Floats]:
        """Return the raw slopes where the clipped ones show contamination, and else the clipped.

        A few outliers can raise a raw slope, and clipping lowers that of a heavy mixture.
        """
        is_mixed = _is_contaminated(self.value[CLIPPED], self.standard_error[CLIPPED])
        value, error = (np.where(is_mixed, pair[RAW], pair[CLIPPED]) for pair in self)
        return value, error


class ContaminationFit(NamedTuple):
    """Each sample's estimate and standard error, or NaN, and the index of its source, or -1."""

    fraction: Floats
    standard_error: Floats
    source: Integers

    def list_contaminated(self) -> Integers:
        """Return the samples that are reported as contaminated, by descending estimate."""
        return self._sort_samples(_is_contaminated(self.fraction, self.standard_error))

    def list_suspects(self) -> Integers:
        """Return the other samples in which a source could still show, by descending estimate."""
        limit = np.maximum(_MIN_SUSPECT_FRACTION, _MIN_SUSPECT_Z_SCORE * self.standard_error)
        is_reported = _is_contaminated(self.fraction, self.standard_error)
        return self._sort_samples((self.fraction >= limit) & ~is_reported)

    def _sort_samples(self, is_selected: Booleans) -> Integers:
        samples = np.flatnonzero(is_selected)
        return samples[np.argsort(-self.fraction[samples], kind="stable")]


def _is_contaminated(fraction: Floats, standard_error: Floats) -> Booleans:
    return np.asarray(fraction >= np.maximum(MIN_CONTAMINATION, _MIN_Z_SCORE * standard_error))


def invert_gram_matrices(gram: Floats) -> Floats:
    """Invert (..., 3, 3) with a ridge, since the frequencies may all be equal, as in a cross."""
    ridge = 1e-5 * (gram[..., 1:2, 1:2] + 1)
    return np.linalg.inv(gram + ridge * np.eye(N_TERMS))


class FrequencyRegression(NamedTuple):
    """Each sample's regressions on frequency. Axes of length 2 are the response, then AA and BB.

    Attributes
    ----------
    slope, precision : shapes (2, 2, samples), (2, samples)
        The variance of a slope is ``variance`` over ``precision``.
    variance : shape (2, samples)
        Of the weighted residuals.
    n_points : shape (samples,)
    """

    slope: Floats
    precision: Floats
    variance: Floats
    n_points: Floats

    @classmethod
    def from_sums(cls, sums: Floats) -> Self:
        """Solve from the totals of ``CalledPoints.measure_homozygotes``."""
        gram, counts, products = np.split(sums.swapaxes(1, 2), [N_GRAM_SUMS, N_GRAM_SUMS + 1], 2)
        products = np.moveaxis(products.reshape(2, -1, 2, N_RESPONSE_SUMS), 2, 0)
        projection, squares = products[..., :N_TERMS], products[..., N_TERMS]
        inverse = invert_gram_matrices(gram[..., _GRAM_INDEX])
        coefficients, n_points = np.matvec(inverse, projection), counts.sum(axis=(0, 2))
        residual = (squares - np.vecdot(coefficients, projection)).sum(axis=1).clip(1e-9)
        variance = residual / (n_points - 2 * N_TERMS).clip(1)
        return cls(coefficients[..., 0], 1 / inverse[..., 0, 0], variance, n_points)

    def combine_slopes(self) -> Slopes:
        """Average the slopes at AA and BB by inverse variance."""
        precision = self.precision.sum(axis=0)
        slope = (self.slope * self.precision).sum(axis=1) / precision
        return Slopes(slope, np.sqrt(self.variance / precision))

    def estimate_fractions(self, is_passed: Booleans) -> ContaminationFit:
        """Take the median slope of the samples that ``is_passed`` selects as zero.

        The standard errors are widened if these samples scatter more than they should.
        """
        is_measured, source = self.n_points >= _MIN_HOMOZYGOTES, np.full(len(is_passed), -1)
        if (is_reference := is_measured & is_passed).sum() < MIN_SAMPLES:
            missing = np.full(len(source), np.nan)
            return ContaminationFit(missing, missing.copy(), source)
        # A fault in one channel also fails a sample, but unlike mixed DNA is asymmetric.
        sides = self.slope[RAW]
        z_scores = sides * np.sqrt(self.precision / self.variance[RAW])
        is_symmetric = sides.min(axis=0) > _MIN_SLOPE_RATIO * sides.max(axis=0)
        is_symmetric &= z_scores.min(axis=0) > _MIN_SIDE_Z_SCORE
        slope, error = np.where(
            is_measured & (is_passed | is_symmetric), self.combine_slopes(), np.nan
        )
        slope -= np.median(slope[:, is_reference], axis=1, keepdims=True)
        # Contamination only raises an estimate, so the lower quartile measures the scatter.
        quartile = np.quantile((slope / error)[:, is_reference], 0.25, axis=1, keepdims=True)
        error *= np.maximum(quartile / _NORMAL_QUARTILE, 1)
        slopes = Slopes(slope, np.hypot(error, _SYSTEMATIC_ERROR))
        return ContaminationFit(*slopes.select_estimates(), source)
