"""Detect one array's artifacts against reference arrays, sequence predictions or itself alone.

A region is either a defect of this array or the inverse of a reference array's defect. Each
attribution term is, for each region, the log odds that the defect is on this array. Its arguments
that are not images have one value per cell of ``regions``, in log2 units. With two arrays the vote
is tied, and the other two terms decide.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import compute_quantile
from allelo.preprocess.artifacts import filters, reference_arrays, residuals
from allelo.preprocess.artifacts.filters import subsample_image
from allelo.preprocess.artifacts.regions import CellRegions
from allelo.preprocess.artifacts.segmentation import find_elevated_regions

_MIN_SAMPLED_CELLS = 200
_MAX_SEARCHES = 2
_REPEAT_FRACTION = 0.01
"""A larger fraction of artifact cells biases the expected intensities, so the search repeats."""
_CLOSING_RADIUS = 3
_MIN_SIGNAL_FRACTION = 0.05
_MAX_MASKED_FRACTION = 0.5
_TREND_RADIUS, _MAX_TREND_VARIANCE_FRACTION, _MAX_TREND_DEVIATION = 10, 0.3, 0.3
_MIN_ATTRIBUTION_LOG_ODDS = -1.0
"""Negative, because masking an ambiguous region on both arrays costs less than missing it."""

_LOG_ODDS_PER_VOTE = 3.0
_LAYOUT_DEVIATION = 0.15  # log2; the probe layout's effect on the mean of a region of any size
_MAX_CONTRAST_LOG_ODDS = 5.0


class ArtifactDetection(NamedTuple):
    """The artifacts of one array.

    Attributes
    ----------
    mask
        The image of the cells that belong to an artifact.
    expected
        The image of expected log2 intensities; NaN where there is no prediction.
    is_unusable
        Whether more than half of the array is masked, or the rest has an extended defect.
    """

    mask: Booleans
    expected: Floats
    is_unusable: bool


def detect_artifacts(
    mean: Floats,
    groups: Integers,
    reference_profiles: Sequence[Integers] = (),
    predicted: Floats | None = None,
    user_mask: Booleans | None = None,
    *,
    search: bool = True,
) -> ArtifactDetection:
    """Mask the artifacts of one array, and decide whether the array is usable.

    Parameters
    ----------
    mean : float32 image
        Cell intensities; NaN where unknown.
    groups : int image
        The probe group of each cell, whose cells measure the same target; negative for control
        cells, which are not tested.
    reference_profiles
        Profiles of other arrays of this type, from ``select_reference_profiles``.
    predicted : float32 image
        Intensities predicted from probe sequences, used if ``reference_profiles`` is empty.
    user_mask : bool image
        Cells that are always masked.
    search
        If False, only ``user_mask`` is masked.
    """
    reference = None
    if reference_profiles:
        reference = reference_arrays.compute_median_profile(reference_profiles)
    elif predicted is not None:
        reference = reference_arrays.compute_array_profile(predicted)
    log_intensity = reference_arrays.compute_log_intensities(mean)
    image = _ArrayImage(log_intensity, groups, reference, reference_profiles)
    user_mask = np.zeros(mean.shape, bool) if user_mask is None else user_mask
    mask, expected = user_mask, image.predict_cells(user_mask)
    if not search:
        return ArtifactDetection(mask, expected, is_unusable=False)
    for _ in range(_MAX_SEARCHES):
        previous, mask = mask, user_mask | image.find_artifacts(expected, mask)
        if not np.array_equal(mask, previous):
            expected = image.predict_cells(mask)
        if np.count_nonzero(mask & ~user_mask) <= _REPEAT_FRACTION * mask.size:
            break
    is_mostly_masked = np.count_nonzero(mask) > _MAX_MASKED_FRACTION * mask.size
    is_unusable = is_mostly_masked or image.has_extended_defect(expected, mask)
    return ArtifactDetection(mask, expected, bool(is_unusable))


@dataclass(frozen=True)
class _ArrayImage:
    """One array's log2 intensities, with the ``reference`` profile that predicts them, if any."""

    log_intensity: Floats
    groups: Integers
    reference: Integers | None
    reference_profiles: Sequence[Integers]

    def predict_cells(self, mask: Booleans) -> Floats:
        """Return each cell's expected log2 intensity, fitted to the cells outside ``mask``."""
        if self.reference is None:
            return self._predict_from_groups(mask)
        observed = self.log_intensity
        is_fitted = np.isfinite(observed) & ~mask
        table = residuals.fit_calibration_table(observed, self.reference, is_fitted)
        expected = table.take(self.reference)
        expected += residuals.estimate_group_effects(observed - expected, self.groups, is_fitted)
        return expected

    def find_artifacts(self, expected: Floats, mask: Booleans) -> Booleans:
        """Return the dark and bright artifacts, given the ``predict_cells`` of ``mask``.

        The cells in ``mask`` are excluded from all fits.
        """
        residual, is_valid = self._compute_residual(expected)
        is_artifact, is_fitted = np.zeros_like(mask), is_valid & ~mask
        if np.count_nonzero(subsample_image(is_fitted)) < _MIN_SAMPLED_CELLS:
            return mask
        residuals.remove_linear_trend(residual, is_fitted)
        residual *= is_valid
        weights = _estimate_signal_fraction(expected) * is_valid
        for is_dark in True, False:
            if not is_dark:
                np.copyto(weights, is_valid)
            regions = find_elevated_regions(-residual if is_dark else residual, weights, is_fitted)
            if self.reference_profiles and len(regions.cell):
                regions = self._attribute_regions(regions, residual, weights, is_fitted)
            is_artifact.reshape(-1)[regions.cell] = True
        if not is_artifact.any():
            return is_artifact
        return filters.dilate_mask(filters.close_mask(is_artifact, _CLOSING_RADIUS), 1)

    def has_extended_defect(self, expected: Floats, mask: Booleans) -> bool:
        """Apply Harshlight's test for extended defects to the cells outside ``mask``.

        A trend that is absent from the reference-free residual belongs to the reference arrays.
        """
        residual, is_valid = self._compute_residual(expected)
        is_unmasked = is_valid & ~mask
        is_used = subsample_image(is_unmasked)
        if self.reference is None or np.count_nonzero(is_used) < _MIN_SAMPLED_CELLS:
            return False
        trend = filters.compute_local_mean(residual, is_unmasked.astype(np.float32), _TREND_RADIUS)
        trend, residual = subsample_image(trend)[is_used], subsample_image(residual)[is_used]
        variance, total = float(trend.var()), float(residual.var())
        if variance < max(_MAX_TREND_VARIANCE_FRACTION * total, _MAX_TREND_DEVIATION**2):
            return False
        return bool(np.mean(trend * subsample_image(self._group_residual)[is_used]) > variance / 2)

    def _attribute_regions(
        self, regions: CellRegions, residual: Floats, weights: Floats, is_fitted: Booleans
    ) -> CellRegions:
        """Return the regions that are defects of this array rather than of its references."""
        image, cell = self.log_intensity, regions.cell
        observed, residual, weight = image.take(cell), residual.take(cell), weights.take(cell)
        pairwise_residuals = (
            observed - residuals.fit_calibration_table(image, other, is_fitted)[other.take(cell)]
            for other in self.reference_profiles
        )
        log_odds = _compute_vote_log_odds(regions, residual, pairwise_residuals, weight)
        log_odds += _compute_intensity_log_odds(regions, residual, self._group_residual)
        log_odds += _compute_contrast_log_odds(regions, residual, observed)
        return regions.select_regions(log_odds > _MIN_ATTRIBUTION_LOG_ODDS)

    @cached_property
    def _group_residual(self) -> Floats:
        """The residual from the probe groups' means, which depends on no other array."""
        expected = self._predict_from_groups(np.zeros(self.groups.shape, bool))
        return self._compute_residual(expected)[0]

    def _predict_from_groups(self, mask: Booleans) -> Floats:
        """Predict each cell by the mean of the other unmasked cells of its probe group."""
        is_fitted = np.isfinite(self.log_intensity) & ~mask & (self.groups >= 0)
        sample = subsample_image(self.log_intensity)[subsample_image(is_fitted)]
        mean = np.float32(sample.mean() if len(sample) else np.nan)
        effect = residuals.estimate_group_effects(self.log_intensity - mean, self.groups, is_fitted)
        return np.where(self.groups >= 0, mean + effect, np.nan)

    def _compute_residual(self, expected: Floats) -> tuple[Floats, Booleans]:
        """Return the residual image, which is 0 where invalid, and the mask of its valid cells."""
        residual = self.log_intensity - expected
        is_valid = np.isfinite(residual) & (self.groups >= 0)
        residual[~is_valid] = 0
        return residual, is_valid


def _estimate_signal_fraction(expected: Floats) -> Floats:
    """Return the fraction of each cell's expected intensity that is above the background.

    A dark artifact removes signal and leaves background, so weak cells say little about it.
    """
    background = compute_quantile(subsample_image(expected), 0.02)
    return np.asarray(np.fmax(1 - np.exp2(background - expected), _MIN_SIGNAL_FRACTION))


def _compute_vote_log_odds(
    regions: CellRegions, residual: Floats, pairwise_residuals: Iterable[Floats], weight: Floats
) -> Floats:
    """Score a vote of the reference arrays, in which this array casts one vote against.

    A reference votes for the defect if the residual against it alone (``pairwise_residuals``)
    shows more than half of the region's shift.
    """
    shift = regions.compute_sums(weight * residual)
    shifts = (regions.compute_sums(weight * np.nan_to_num(values)) for values in pairwise_residuals)
    votes = sum(np.where(other * shift > shift**2 / 2, 1, -1) for other in shifts)
    return np.asarray(_LOG_ODDS_PER_VOTE * (votes - 1))


def _compute_intensity_log_odds(regions: CellRegions, residual: Floats, image: Floats) -> Floats:
    """Score how far each region differs from the rest of this array's reference-free residual.

    A region is compared with its own rows of that ``image``, because probes are laid out in
    horizontal bands by sequence.
    """
    n_rows, n_columns = image.shape
    row, values = regions.cell // n_columns, image.take(regions.cell)
    outside_sum = image.sum(axis=1) - np.bincount(row, values, n_rows)
    n_outside = n_columns - np.bincount(row, minlength=n_rows)
    shift = regions.compute_means(values - (outside_sum / n_outside.clip(n_columns / 4))[row])
    reference_shift = shift - regions.compute_means(residual)
    variance = subsample_image(image).var() / regions.size + _LAYOUT_DEVIATION**2
    return np.asarray((shift**2 - reference_shift**2) / (2 * variance))


def _compute_contrast_log_odds(regions: CellRegions, residual: Floats, observed: Floats) -> Floats:
    """Score the loss of contrast between probes, which added light and lost signal both cause."""
    average = np.nan_to_num(observed - residual / 2)
    average, residual = (x - regions.compute_means(x)[regions.region] for x in (average, residual))
    variance = regions.compute_sums(average**2) * regions.compute_means(residual**2)
    z_score = -regions.compute_sums(average * residual) / np.sqrt(variance).clip(1e-6)
    return np.asarray(z_score.clip(-_MAX_CONTRAST_LOG_ODDS, _MAX_CONTRAST_LOG_ODDS))
