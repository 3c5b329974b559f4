"""The projection of probe-level intensities onto two axes."""

import numpy as np
from numpy import nan
from numpy.testing import assert_allclose

from allelo.report.sections.relative_signals import project_relative_signals


def test_projection_averages_each_half_of_present_probes():
    signal = np.array(
        [
            [[9, 1], [7, 3], [1, 1], [3, 1], [nan, nan], [nan, nan]],
            [[0, 0], [-1, 4], [nan, 1], [0, 0], [nan, nan], [nan, nan]],
        ]
    )
    assert_allclose(project_relative_signals(signal).points, [[0.8, 0.625], [0, nan]])


def test_projection_of_single_probe_uses_total_intensity():
    signal = np.array([[[6.0, 2.0]], [[1, 3]], [[0, 0]]])
    assert_allclose(project_relative_signals(signal).points, [[0.75, 1], [0.25, 0.5], [nan, nan]])
