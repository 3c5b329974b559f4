"""Illumina's affine normalisation, against known transforms and a real GTC file."""

import numpy as np
import polars as pl
import pytest

from allelo.formats.detection import MARKERS, detect_files_of_kind
from allelo.formats.illumina.gtc import read_gtc
from allelo.formats.io.source import list_sources
from allelo.ingest.discovery import find_input_sources
from allelo.ingest.illumina.manifests import assign_normalisation_bins
from allelo.ingest.illumina.scans import BeadLookup, group_scan_files
from allelo.preprocess.illumina.affine import (
    AffineTransform,
    ScanExposure,
    apply_transforms,
    find_failed_scans,
    fit_affine_transform,
    fit_bin_transforms,
)
from tests.support.infinium import simulate_raw_intensities


def test_apply_transforms_matches_worked_example():
    transform = AffineTransform(200, 100, 5000, 4000, shear=0.03, rotation=0.02)
    transforms = np.array([[AffineTransform(), transform]])
    x, y = apply_transforms(np.array([[[5200, 1100]]]), transforms, np.array([1])).ravel()
    polar = np.arctan2(y, x) * 2 / np.pi, x + y
    assert (x, y, *polar) == pytest.approx((0.998401, 0.224952, 0.141082, 1.223353), abs=1e-6)


def test_apply_transforms_clips_at_zero_and_marks_missing_pairs():
    raw = np.array([[[5, 50], [np.nan, 1], [0, 0], [0, 7]]])
    transforms = np.array([[AffineTransform(offset_x=10)]] * 4)
    expected = [[[0, 50], [np.nan] * 2, [np.nan] * 2, [0, 7]]]
    np.testing.assert_array_equal(apply_transforms(raw, transforms, np.array([0])), expected)


@pytest.mark.parametrize("manifest_format", ["bpm", "csv"])
def test_fitted_transforms_match_real_gtc(shared_directory, manifest_format):
    directory = shared_directory / "data/formats/illumina"
    beads = BeadLookup(
        manifest_format,
        detect_files_of_kind(directory / f"small_manifest.{manifest_format}", MARKERS)[
            0
        ].read_content(),
    )
    (scan,) = group_scan_files(find_input_sources(directory / "reconstructed_idat"))
    gtc = read_gtc(*list_sources(directory / "201142750001_R01C01.gtc"))
    x, y = beads.read_scan(scan).markers.T
    assert np.array_equal([x, y], [gtc.x, gtc.y])
    transforms = fit_bin_transforms(x, y, beads.binning.bins)
    np.testing.assert_allclose(transforms, gtc.transforms, rtol=0.005)


@pytest.mark.parametrize("n_markers", [300, 5000])
def test_fit_affine_transform_recovers_known_transform(n_markers):
    truth = AffineTransform(300, 120, 9000, 4000, shear=0.06, rotation=0.03)
    np.testing.assert_allclose(
        fit_affine_transform(*simulate_raw_intensities(n_markers, truth)), truth, rtol=0.1
    )


def test_fit_affine_transform_only_scales_small_bin():
    x, y = simulate_raw_intensities(100, AffineTransform(50, 50, 6000, 3000))
    assert fit_affine_transform(x, y) == pytest.approx(AffineTransform(0, 0, 6000, 3000), rel=0.15)
    one_colour = fit_affine_transform(x, y, is_one_colour=True)
    assert (one_colour.offset_x, one_colour.scale_x) == (one_colour.offset_y, one_colour.scale_y)


@pytest.mark.parametrize("n_markers", [0, 1, 500])
@pytest.mark.parametrize("values", [(0, 0), (np.nan, np.nan), (7, 7), (7, 0)])
def test_fit_affine_transform_is_finite_for_degenerate_input(n_markers, values):
    transform = fit_affine_transform(*np.full((n_markers, 2), values, np.float32).T)
    assert np.isfinite(transform).all()
    assert min(transform.scale_x, transform.scale_y) > 0


def test_find_failed_scans_accepts_low_scanner_gain():
    normal, low_gain = ScanExposure(5000, 0.06, 0.02), ScanExposure(1000, 0.06, 0.02)
    failed, one_failed_channel = ScanExposure(1000, 0.3, 0.02), ScanExposure(3000, 0.1, 0.7)
    exposures = [normal] * 3 + [low_gain, failed, one_failed_channel, ScanExposure()]
    assert find_failed_scans(exposures).tolist() == [False] * 4 + [True] * 3


def test_assign_normalisation_bins_separates_pool_ids_above_255():
    """Pool 56 of green Infinium I has the ID 256, which in one byte is pool 0 of Infinium II."""
    assay_and_pool = [(0, 0)] * 30 + [(2, 56)] * 25 + [(0, 256)] * 20 + [(0, 7)] * 3
    order, bins = assign_normalisation_bins(
        pl.DataFrame(assay_and_pool, ["assay", "pool"], orient="row")
    )
    assert [
        ({assay_and_pool[i] for i in order[rows]}, is_one_colour) for rows, is_one_colour in bins
    ] == [
        ({(0, 0), (0, 7)}, False),
        ({(0, 256)}, False),
        ({(2, 56)}, True),
    ]
