"""Connected regions, against SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from allelo.preprocess.artifacts.regions import find_connected_regions


@pytest.mark.parametrize("shape", [(60, 70), (50, 1), (50, 2), (1, 50)])
def test_find_connected_regions_matches_scipy(shape):
    for density in 0, 0.1, 0.4, 0.6, 1:
        mask = np.random.default_rng(0).random(shape) < density
        regions, (labels, _) = find_connected_regions(mask), ndimage.label(mask, np.ones((3, 3)))
        assert regions.cell.tolist() == np.flatnonzero(mask).tolist()
        assert (regions.region + 1).tolist() == labels[mask].tolist()
