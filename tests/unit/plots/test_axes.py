"""Test the coordinate systems of cluster plots."""

import numpy as np
import polars as pl
import pytest

from allelo.genetics.genotypes import get_genotype_names
from allelo.plots.axes import COORDINATE_SYSTEMS, get_point_style


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("cartesian", [(100, 0), (50, 50), (-5, 1000), (0, 0)]),
        ("polar", [(0, 100), (0.5, 100), (1, 1000), (0, 0)]),
        ("p-plot", [(1, 2), (0.5, 2), (0, 3)]),
    ],
)
def test_project_points_transforms_and_drops_undefined_points(view, expected):
    observations = pl.DataFrame({"x": [100.0, 50, -5, 0, None], "y": [0.0, 50, 1000, 0, 1]})
    points = COORDINATE_SYSTEMS[view].project_points(observations)
    np.testing.assert_allclose(points["plot_x", "plot_y"].rows(), expected)


@pytest.mark.parametrize("ploidy", range(2, 9))
def test_dosages_of_one_ploidy_differ_in_colour_and_shape(ploidy):
    styles = [get_point_style(name) for name in get_genotype_names(ploidy)]
    assert len({style.colour for style in styles}) == ploidy + 1
    assert len({style.shape for style in styles}) == ploidy + 1
