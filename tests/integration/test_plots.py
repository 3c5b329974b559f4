"""Test the plot command and ``Result.plot``."""

from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_hex

import allelo
from allelo.core.choices import PLOT_VIEWS
from allelo.plots.axes import COORDINATE_SYSTEMS, GROUP_COLOURS
from allelo.plots.dispatch import MARKER_VIEWS, SAMPLE_VIEWS
from allelo.plots.figure import draw_scatter, open_styled_figure


def read_svg_texts(svg):
    return [
        element.text for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")
    ]


def test_plot_view_choices_match_registered_views():
    assert set(PLOT_VIEWS) == {*MARKER_VIEWS, *SAMPLE_VIEWS}


@pytest.mark.parametrize("view", COORDINATE_SYSTEMS)
def test_plot_legend_counts_calls(run_cli, result, tmp_path, view):
    marker = result.markers.sort("n_ab").row(-1, named=True)
    options = "--view", view, "--format", "svg", "-o", tmp_path
    assert run_cli("plot", result.folder, marker["marker"], *options).exit_code == 0
    assert f"AB ({marker['n_ab']})" in read_svg_texts(tmp_path / f"{marker['marker']}.{view}.svg")


def test_polyploid_plots_name_dosages(tmp_path):
    cohort = allelo.simulate_cohort(
        "affymetrix", tmp_path / "in", n_samples=60, n_markers=120, ploidy=4
    )
    result = allelo.call(cohort.intensities, tmp_path / "out", ploidy=4, export="none")
    marker = result.markers.sort("n_dosage_1").row(-1, named=True)
    (path,) = result.plot(marker["marker"], format="svg")
    assert f"AAAB ({marker['n_dosage_1']})" in read_svg_texts(path)
    page = (result.folder / "report.html").read_text("utf-8")
    assert all(f"</b> {name} " in page for name in ["AAAA", "AAAB", "AABB", "ABBB", "BBBB"])


def test_plot_escapes_names_and_keeps_files_in_output_directory(tmp_path):
    names = ["../a", "..|a", r"$\x$<b>", "rs1", "RS1"]
    x, y = np.tile([900, 500, 50], (5, 1)), np.tile([50, 500, 900], (5, 1))
    allelo.call_arrays(x, y, markers=names, output=tmp_path / "out")
    paths = allelo.open_result(tmp_path / "out").plot(*names, format="svg")
    assert {path.parent for path in paths} == {tmp_path / "out" / "plots"}
    assert len({path.name.lower() for path in paths}) == len(names)
    assert all(name in read_svg_texts(path) for name, path in zip(names, paths, strict=True))


def test_plate_without_drawable_points_does_not_shift_the_colours_of_others():
    table = pl.DataFrame({"plate": ["dead", "live"], "x": [0.0, 9.0], "y": [0.0, 1.0]})
    with open_styled_figure() as figure:
        draw_scatter(axes := figure.add_subplot(), table, COORDINATE_SYSTEMS["p-plot"], "plate")
    (drawn,) = (item for item in axes.collections if len(item.get_offsets()))
    assert to_hex(drawn.get_facecolor()[0]) == GROUP_COLOURS[1]


def test_plot_suggests_names_for_unknown_marker_and_writes_nothing(run_cli, result, tmp_path):
    name = result.markers["marker"][0]
    invocation = run_cli("plot", result.folder, name, f"{name}x", "-o", tmp_path / "plots")
    assert invocation.exit_code == 1
    assert f"no marker '{name}x'. It has others ({name}" in invocation.output
    assert list(tmp_path.iterdir()) == []
