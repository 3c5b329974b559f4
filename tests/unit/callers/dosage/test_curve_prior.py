"""The prior on response curves is a t mixture with a component for each paralogue."""

import numpy as np
from scipy.stats import multivariate_t

from allelo.callers.dosage.curve_prior import CurveMixture

MEAN, COVARIANCE = np.array([-4, -4, 0, 0, 0.5, 0.5]), 0.05 * np.eye(6) + 0.02
MIXTURE = CurveMixture.from_single_locus(MEAN, COVARIANCE, 0.04)
CURVES = (MEAN + 2.5 * np.eye(3, 6, k=-1)).T.astype(np.float32)  # raises no, A's and B's background


def test_raised_background_selects_the_paralogue_of_its_allele():
    np.testing.assert_allclose(MIXTURE.evaluate_curves(CURVES).probability, np.eye(3), atol=0.01)


def test_log_density_matches_scipy_up_to_a_constant():
    components = zip([0.96, 0.02, 0.02], MIXTURE.means[..., 0], MIXTURE.precisions, strict=True)
    expected = sum(
        weight * multivariate_t(mean, np.linalg.inv(precision), df=8).pdf(CURVES.T)
        for weight, mean, precision in components
    )
    assert np.ptp(MIXTURE.evaluate_curves(CURVES).log_density - np.log(expected)) < 1e-3
