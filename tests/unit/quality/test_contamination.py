"""A failed sample has an estimate only if both of its homozygotes have moved."""

import numpy as np
import pytest

from allelo.quality.contamination import FrequencyRegression


@pytest.mark.parametrize(
    ("slopes", "is_reported"), [((0.28, 0.24), True), ((0.28, 0.08), False), ((0.2, 0.1), False)]
)
def test_failed_sample_is_reported_if_slopes_agree_despite_unequal_precision(slopes, is_reported):
    slope, is_passed = np.zeros((2, 2, 12)), np.arange(12) > 0
    slope[..., 0] = slopes
    precision = np.full((2, 12), [[5000], [400]])
    regression = FrequencyRegression(slope, precision, np.ones((2, 12)), np.full(12, 600))
    assert (
        regression.estimate_fractions(is_passed).list_contaminated().tolist() == [0] * is_reported
    )
