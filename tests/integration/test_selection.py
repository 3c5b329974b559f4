"""Lists of samples and markers decide what enters the store, on every platform."""

import json

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.formats.name_lists import read_selection
from tests.support.ingestion import ingest_files


def read_signals(store):
    """Return the readings of each marker and sample, without no-template controls."""
    markers, samples = store.read_text("variant_id"), store.read_text("sample_id")
    signal = np.nan_to_num(store.read("signal"))
    indices = np.broadcast_to(store.read("observation_sample"), signal.shape[:2])
    return {
        (marker, sample): signal[row, indices[row] == column].tolist()
        for row, marker in enumerate(markers)
        for column, sample in enumerate(samples)
    }


def assert_selection_is_subset(directory, *files):
    whole = ingest_files(directory / "whole", *files)
    markers, samples = (whole.read_text(name).to_list() for name in ("variant_id", "sample_id"))
    part = ingest_files(
        directory / "part",
        *files,
        keep_samples=samples[:0:-1],
        exclude_samples=[samples[2]],
        keep_markers=markers[1:40:3],
        exclude_markers=[markers[4]],
    )
    expected = {
        (marker, sample): readings
        for (marker, sample), readings in read_signals(whole).items()
        if marker in markers[1:40:3] and marker != markers[4] and sample not in samples[:3:2]
    }
    assert read_signals(part) == expected
    assert samples[0] not in json.dumps(part.metadata.to_json())


@pytest.mark.parametrize(
    ("platform", "n_markers"),
    [
        ("illumina", 12),
        ("affymetrix", 12),
        ("illumina-idat", 300),
        ("affymetrix-cel", 40),
        ("snpstream", 12),
        ("apex", 12),
    ],
)
def test_selection_stores_same_readings_as_whole_cohort(tmp_path, platform, n_markers):
    cohort = allelo.simulate_cohort(platform, tmp_path / "in", n_samples=6, n_markers=n_markers)
    marker_paths = [path for path in (cohort.markers, cohort.cdf) if path]
    assert_selection_is_subset(tmp_path, [cohort.intensities], marker_paths, [cohort.samples])


def test_raw_table_is_normalised_with_markers_that_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 160)
    rng = np.random.default_rng(0)
    copies = rng.integers(3, size=(5, 1, 600))
    raw = rng.normal(np.hstack([2 - copies, copies]) * rng.uniform(2000, 6000, (5, 2, 1)) + 500, 80)
    columns = {f"S{n}.{name} Raw": raw[n, axis] for n in range(5) for axis, name in enumerate("XY")}
    pl.DataFrame({"Name": [f"m{n}" for n in range(600)], **columns}).write_csv(tmp_path / "raw.csv")
    whole = read_signals(ingest_files(tmp_path / "whole", [tmp_path / "raw.csv"]))
    part = read_signals(
        ingest_files(tmp_path / "part", [tmp_path / "raw.csv"], keep_markers=["m7", "m500"])
    )
    assert len(part) == 10
    np.testing.assert_allclose(list(part.values()), [whole[key] for key in part], rtol=1e-4)
    assert np.max(list(part.values())) < 3


def test_assay_of_excluded_samples_only_is_dropped(tmp_path):
    (tmp_path / "wells.csv").write_text(
        "sample,marker,well,x,y\na,m,A1,1,2\nb,n,A1,3,4\nc,n,A2,5,6\n"
    )
    store = ingest_files(tmp_path / "out", [tmp_path / "wells.csv"], exclude_samples=["a", "b"])
    assert read_signals(store) == {("n", "c"): [[[5, 6]]]}


def test_illumina_sheet_selects_its_scans(tmp_path):
    cohort = allelo.simulate_cohort("illumina-idat", tmp_path / "in", n_samples=3, n_markers=300)
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("Sample_ID,SentrixBarcode_A,SentrixPosition_A\nours,200000000001,R02C01\n")
    store = ingest_files(tmp_path / "out", [cohort.intensities], [cohort.markers], [sheet])
    assert store.read_text("sample_id").to_list() == ["ours"]
    assert all("R02C01" in record.name for record in store.metadata.inputs)
    assert any("Left out 2 scans" in item.message for item in store.metadata.ingest_diagnostics)


@pytest.mark.parametrize(
    "text",
    [
        "bird 1\n007\n",
        '\ufeffsample\r\n"bird 1"\r\n\r\n007.CEL\r\n',
        "F1\tbird 1\nF1\t007\n",
        "bird 1,M\n007,F\n",
    ],
)
def test_name_list_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "list").write_text(text, "utf-8")
    diagnostics, names = [], pl.Series(["bird 1", "7", "007", "bird"])
    is_selected = read_selection(tmp_path / "list").samples.select_names(names, diagnostics)
    assert (is_selected.tolist(), diagnostics) == ([True, False, True, False], [])


@pytest.mark.parametrize(
    ("name_lists", "message"),
    [
        ({"keep_samples": ["z"]}, r"none of its names \(z\)"),
        ({"exclude_samples": ["a"]}, "Every sample"),
    ],
)
def test_selection_of_nothing_is_rejected(name_lists, message):
    with pytest.raises(allelo.AlleloError, match=message):
        read_selection(**name_lists).samples.select_names(pl.Series(["a"]), [])


def test_cli_passes_lists_and_reports_absent_names(run_cli, tmp_path):
    rows = (
        f"s{n},m{k},{900 - 400 * (n % 3)},{100 + 400 * (n % 3)}\n"
        for n in range(9)
        for k in range(2)
    )
    (tmp_path / "table.csv").write_text("sample,marker,x,y\n" + "".join(rows))
    (tmp_path / "samples").write_text("s0\ns8\ntypo\n")
    (tmp_path / "markers").write_text("m1\n")
    lists = "--exclude-samples", tmp_path / "samples", "--keep-markers", tmp_path / "markers"
    run = run_cli("call", tmp_path / "table.csv", *lists, "-o", tmp_path / "out")
    assert "lists 1 sample (typo) that the data lack" in run.output
    assert allelo.open_result(tmp_path / "out").genotypes().tolist() == [[1, 2, 0, 1, 2, 0, 1]]
