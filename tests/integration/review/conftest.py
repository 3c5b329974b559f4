"""A small intensity table with well-separated clusters, and the result of calling it."""

import itertools
import shutil
from functools import cache, partial

import numpy as np
import pytest

import allelo

CLUSTER_CENTRES = np.array([[1000, 60], [520, 500], [50, 1000]])
MARKERS = ["first", "second", "<img src=x onerror=alert(1)>", *(f"m{k}" for k in range(20))]


def write_table(
    directory, name="study.csv", *, n_samples=30, n_plates=0, seed=0, genotype_offset=0
):
    """Write a table in which sample ``S<k>`` has genotype ``(k + genotype_offset) % 3``."""
    rng = np.random.default_rng(seed)
    lines = ["sample,marker,x,y" + ",plate,well" * bool(n_plates)]
    for plate, marker, k in itertools.product(range(n_plates or 1), MARKERS, range(n_samples)):
        x, y = CLUSTER_CENTRES[(k + genotype_offset) % 3] * rng.normal(1, 0.02, 2)
        well_fields = f",P{plate},W{k}" * bool(n_plates)
        lines.append(f"S{k},{marker},{x:.0f},{y:.0f}{well_fields}")
    (directory / name).write_text("\n".join([*lines, ""]))
    return directory / name


@pytest.fixture
def write_study(tmp_path):
    return partial(write_table, tmp_path)


@pytest.fixture(scope="module")
def call_template(tmp_path_factory):
    """Call the default table once for each number of plates, with VCF and matrix exports."""

    @cache
    def call_table(n_plates):
        directory = tmp_path_factory.mktemp("template")
        table = write_table(directory, n_plates=n_plates)
        return allelo.call(table, directory / "out", export=["vcf", "matrix"]).folder

    return call_table


@pytest.fixture
def copy_result(call_template, tmp_path):
    """Return a function that copies the result of the default table on ``n_plates``."""
    return lambda n_plates: shutil.copytree(call_template(n_plates), tmp_path / "out")


@pytest.fixture
def directory(copy_result):
    return copy_result(0)


@pytest.fixture(scope="module")
def shared_page(browser):
    """One page for a module's tests, since each new one starts a renderer process."""
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def page(shared_page):
    """A blank page of 1366 by 768 pixels, whose scripts must raise no error."""
    errors = []
    record_error = errors.append
    shared_page.set_viewport_size({"width": 1366, "height": 768})
    shared_page.on("pageerror", record_error)
    yield shared_page
    shared_page.unroute_all()
    shared_page.goto("about:blank")
    shared_page.remove_listener("pageerror", record_error)
    assert errors == []
