"""Candidate homozygotes against an exhaustive search, and the robust line against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm

from allelo.numerics.jit import compile_kernel
from allelo.preprocess.illumina.affine import AffineTransform
from allelo.preprocess.illumina.homozygote_lines import (
    N_GRID_POINTS,
    LineBuffers,
    fit_robust_line,
    select_nearest_points,
)
from tests.support.infinium import simulate_raw_intensities

select_points = compile_kernel(select_nearest_points.py_func)
fit_line = compile_kernel(fit_robust_line.py_func)


@pytest.mark.parametrize(("n_markers", "start"), [(1, 0), (50, 0), (6000, 0), (6000, -300)])
def test_candidates_match_exhaustive_search(n_markers, start):
    x, y = simulate_raw_intensities(n_markers, AffineTransform(50, -20, 3000, 3000, 0.1, 0.05))
    grid = np.linspace(start, float(x.max()), N_GRID_POINTS)
    nearest = np.hypot(x[:, None] - grid, y[:, None]).argmin(axis=0)
    is_selected = np.zeros(n_markers, bool)
    select_points(x, y, float(start), is_selected, LineBuffers.from_point_count(n_markers))
    assert np.flatnonzero(is_selected).tolist() == sorted(set(nearest))


def test_fit_robust_line_matches_statsmodels():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 100, 201)
    y = 5 + 0.3 * x + rng.standard_t(1, len(x))
    expected = sm.RLM(y, sm.add_constant(x), sm.robust.norms.TukeyBiweight()).fit().params
    x, y = np.append([x, y], [[50], [1000]], axis=1).astype(np.float32)
    actual = fit_line(x, y, np.arange(len(x)) < 201, True, LineBuffers.from_point_count(len(x)))
    assert actual == pytest.approx(expected, rel=1e-3)
