"""Calling from IDAT files, GTC files, raw GenomeStudio tables and EGT cluster files."""

import gzip
import shutil
import zipfile

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.core.errors import AlleloError
from allelo.formats.detection import MARKERS, detect_files_of_kind
from allelo.formats.illumina.gtc import read_gtc
from allelo.formats.illumina.idat import read_idat
from allelo.formats.io.source import list_sources
from allelo.formats.name_lists import NameFilter
from allelo.formats.sample_sheet import parse_sample_annotations
from allelo.genetics.chromosomes import Sex
from allelo.ingest.annotation import AnnotationTable, annotate_samples
from allelo.ingest.discovery import find_input_sources
from allelo.ingest.illumina.scans import (
    BeadLookup,
    ScanFiles,
    assign_sample_names,
    group_scan_files,
)
from allelo.simulate.illumina.writers import encode_idat
from tests.support.illumina_writers import encode_egt, encode_gtc

N_MARKERS, N_SAMPLES = 1400, 48
FIRST = "200000000001_R01C01"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("idat")
    return allelo.simulate_cohort(
        "illumina-idat", directory, n_samples=N_SAMPLES, n_markers=N_MARKERS, seed=3
    )


@pytest.fixture(scope="module")
def baseline(dataset, tmp_path_factory):
    return call_scans(dataset, dataset.intensities, tmp_path_factory.mktemp("called"), export="vcf")


@pytest.fixture(scope="module")
def raw_scans(dataset):
    """Each scan's name and raw intensities, in the order of the sheet and of the manifest."""
    beads = BeadLookup("", detect_files_of_kind(dataset.markers, MARKERS)[0].read_content())
    scans = group_scan_files(find_input_sources(dataset.intensities))
    scans.sort(key=lambda scan: (scan.stem[:12], scan.stem[-3:], scan.stem))
    order = beads.binning.order.argsort()
    return {scan.stem: beads.read_scan(scan).markers[order].T for scan in scans}


@pytest.fixture
def idat_directory(dataset, tmp_path):
    return shutil.copytree(dataset.intensities, tmp_path / "idats")


def call_scans(dataset, inputs, directory, **options):
    defaults = {"markers": dataset.markers, "samples": dataset.samples, "export": "none"}
    return allelo.call(inputs, directory / "out", **defaults | options)


def get_failures(result):
    return dict(result.samples["sample", "failure"].drop_nulls().rows())


def read_manifest_rows(dataset):
    return pl.read_csv(dataset.markers, skip_lines=5, n_rows=N_MARKERS, infer_schema=False)


def assert_accurate(result, dataset, call_rate=0.99):
    truth = pl.read_csv(dataset.truth, separator="\t")
    truth = result.markers[["marker"]].join(truth, on="marker", maintain_order="left")
    truth, calls = truth[result.samples["sample"].to_list()].to_numpy(), result.genotypes()
    is_compared = (truth >= 0) & (calls >= 0)
    assert is_compared.sum() > call_rate * (truth >= 0).sum()
    assert (truth != calls)[is_compared].mean() < 0.002


def test_idats_are_called_without_cluster_file(dataset, baseline):
    assert_accurate(baseline, dataset)
    assert baseline.samples["sample"].to_list() == [f"S{i + 1:04}" for i in range(N_SAMPLES)]


def test_normalisation_preserves_failure_of_weak_sample(dataset, baseline):
    assert list(get_failures(baseline)) == dataset.failed != []
    assert get_failures(baseline)[dataset.failed[0]].startswith("weak signal")


def test_call_rejects_only_blank_scans(dataset, raw_scans, tmp_path):
    blank = list(raw_scans)[int(dataset.failed[0][1:]) - 1]
    with pytest.raises(AlleloError, match="above its background"):
        call_scans(dataset, list(dataset.intensities.glob(f"{blank}_*")), tmp_path)


def test_scan_with_one_background_channel_fails_qc(dataset, idat_directory, tmp_path):
    file = idat_directory / f"{FIRST}_Red.idat"
    idat = read_idat(*list_sources(file))
    background = np.random.default_rng(0).normal(200, 30, len(idat.mean))
    file.write_bytes(encode_idat(idat._replace(mean=background)))
    assert "S0001" in get_failures(call_scans(dataset, idat_directory, tmp_path))


def test_directory_input_needs_no_options(dataset, baseline, tmp_path):
    result = allelo.call(dataset.folder, tmp_path / "out", threads=1, export="none")
    assert np.array_equal(result.genotypes(), baseline.genotypes())


def test_zipped_geo_files_give_same_calls(dataset, baseline, tmp_path):
    with zipfile.ZipFile(tmp_path / "GSE1_RAW.zip", "w") as archive:
        for number, file in enumerate(sorted(dataset.intensities.iterdir())):
            name = f"GSM{1000 + number // 2}_{file.name}.gz"
            archive.writestr(name, gzip.compress(file.read_bytes(), 1))
    result = call_scans(
        dataset, tmp_path / "GSE1_RAW.zip", tmp_path, markers=dataset.folder / "simulated.bpm"
    )
    assert result.samples["sample"].equals(baseline.samples["sample"])
    assert np.array_equal(result.genotypes(), baseline.genotypes())


def test_invalid_scans_are_excluded_with_cause(dataset, idat_directory, tmp_path):
    def get_idat_path(row, colour):
        return idat_directory / f"200000000002_R0{row}C01_{colour}.idat"

    get_idat_path(1, "Grn").unlink()
    get_idat_path(2, "Red").write_bytes(get_idat_path(2, "Red").read_bytes()[:5000])
    get_idat_path(3, "Grn").write_bytes(b"")
    shutil.copy(idat_directory / f"{FIRST}_Grn.idat", get_idat_path(4, "Grn"))
    shutil.copy(get_idat_path(5, "Red"), get_idat_path(5, "Grn"))
    for colour in "Red", "Grn":
        idat = read_idat(*list_sources(get_idat_path(6, colour)))
        get_idat_path(6, colour).write_bytes(
            encode_idat(idat._replace(addresses=idat.addresses + 1))
        )
    causes = [
        "green channel is missing",
        "cut short",
        "cut short",
        f"its green channel one of {FIRST}",
        "same intensities",
        "do not match",
    ]
    result = call_scans(dataset, idat_directory, tmp_path)
    for number, cause in enumerate(causes, 13):
        assert cause in get_failures(result)[f"S{number:04}"]
    assert_accurate(result, dataset, call_rate=0.85)


def test_group_scan_files_merges_copies_and_separates_rescans(tmp_path):
    names = ["a/x_Red.idat", "a/x_Red.idat.gz", "a/x_Grn.idat", "a/x.gtc", "b/x_Red.idat"]
    names += ["b/x_Grn.idat", "red/y_red.IDAT", "green/y_green.IDAT", "z.idat"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    scans = group_scan_files(find_input_sources(tmp_path))
    expected = [("x", True), ("x", True), ("y", True), ("z", False)]
    assert [(scan.stem, scan.is_pair) for scan in scans] == expected


def test_rescans_match_their_own_sheet_rows(dataset, tmp_path):
    rows = ["twin,200000000001,R02C01,second", "twin,200000000001,R01C01,first"]
    header = "Sample_ID,SentrixBarcode_A,SentrixPosition_A,Sample_Plate"
    (sheet := tmp_path / "sheet.csv").write_text("\n".join([header, *rows, ""]))
    files = sorted(dataset.intensities.glob("200000000001_R0[123]C01*"))
    assert call_scans(dataset, files, tmp_path, samples=sheet).samples[
        "sample", "plate"
    ].rows() == [
        ("twin", "second"),
        ("twin_2", "first"),
    ]


def build_sheet(name, *rows):
    text = pl.DataFrame(rows, ["sample", "barcode", "scan", "sex"], orient="row")
    rows = parse_sample_annotations(name, text.with_row_index("line", 2))
    return AnnotationTable(name, rows, is_explicit=False)


def test_sheets_that_share_a_sample_name_keep_their_own_rows():
    sheets = [
        build_sheet("other study", ("1", "200000000009", "R01C01", "M")),
        build_sheet("first", ("1", "200000000001", "R01C01", "M")),
        build_sheet("second", ("1", "200000000002", "r01c01", "F")),
        build_sheet("copy", ("1", "200000000001", "R01C01", "M")),
    ]
    scans = [ScanFiles(f"20000000000{chip}_R01C01", {}) for chip in (2, 1)]
    _, names, sheets = assign_sample_names(scans, sheets, [])
    samples = annotate_samples(names.to_frame(), sheets, NameFilter("sample"), [])
    assert samples["sample", "stated_sex"].rows() == [("1", Sex.MALE), ("1_2", Sex.FEMALE)]


def test_scan_that_a_sheet_gives_to_two_samples_is_refused():
    sheet = build_sheet("sheet", *((name, "200000000001", "R01C01", "M") for name in "ab"))
    with pytest.raises(AlleloError, match=r"line 3.*200000000001_R01C01.*'a' and 'b'"):
        assign_sample_names([ScanFiles("200000000001_R01C01", {})], [sheet], [])


def test_call_rejects_rounded_barcode(dataset, tmp_path):
    (sheet := tmp_path / "sheet.csv").write_text(
        dataset.samples.read_text().replace("200000000002", "2E+11")
    )
    with pytest.raises(AlleloError, match="rounded the barcode"):
        call_scans(dataset, dataset.intensities, tmp_path, samples=sheet)


def test_mismatched_manifest_error_gives_both_counts(dataset, tmp_path):
    other = allelo.simulate_cohort("illumina-idat", tmp_path / "other", n_samples=1, n_markers=300)
    n_probes = allelo.inspect(dataset.intensities / f"{FIRST}_Red.idat")["n_probes"]
    with pytest.raises(AlleloError, match=f"do not match.* 300 markers.* {n_probes:,} bead types"):
        call_scans(dataset, dataset.intensities, tmp_path, markers=other.markers)
    assert not (tmp_path / "out").exists()


def test_call_requires_manifest_for_scans(dataset, tmp_path):
    with pytest.raises(AlleloError, match="BPM or CSV manifest"):
        call_scans(dataset, dataset.intensities, tmp_path, markers=())


def test_manifest_without_pools_or_sequences_suffices(dataset, tmp_path):
    rows = read_manifest_rows(dataset).drop("BeadSetID", "^.*Seq$")
    rows.write_csv(tmp_path / "bare.csv")
    result = call_scans(dataset, dataset.intensities, tmp_path, markers=tmp_path / "bare.csv")
    assert_accurate(result, dataset)
    assert any("no bead pools" in note for note in result.summary.notes)


def test_call_rate_excludes_intensity_only_markers(dataset, baseline, tmp_path):
    rows = read_manifest_rows(dataset).with_columns(
        Intensity_Only=(pl.int_range(pl.len()) < 400) * 1
    )
    rows.write_csv(tmp_path / "cnv.csv")
    result = call_scans(dataset, dataset.intensities, tmp_path, markers=tmp_path / "cnv.csv")
    is_excluded = result.markers["marker"].is_in(rows["Name"][:400].to_list())
    assert (result.genotypes()[is_excluded] == -1).all()
    assert result.markers["call_rate"].filter(is_excluded).null_count() == 400
    assert result.samples.filter(pl.col("failure").is_null())["call_rate"].min() > 0.97


def test_vcf_contains_every_marker(dataset, baseline):
    text = gzip.decompress((baseline.folder / "genotypes.vcf.gz").read_bytes()).decode()
    names = [line.split("\t")[2] for line in text.splitlines() if line[0] != "#"]
    assert sorted(names) == read_manifest_rows(dataset)["Name"].to_list()
    assert read_manifest_rows(dataset)["SNP"].is_in(["[D/I]", "[I/D]"]).any()


def test_simulated_genome_resolves_every_marker(dataset, tmp_path):
    result = call_scans(dataset, dataset.intensities, tmp_path, reference=dataset.genome)
    assert result.markers["unresolved"].null_count() == N_MARKERS
    assert_accurate(result, dataset)


def test_gtcs_give_same_calls_as_idats(dataset, baseline, raw_scans, tmp_path):
    for stem, (x, y) in raw_scans.items():
        (tmp_path / f"{stem}.gtc").write_bytes(encode_gtc(x, y))
    result = call_scans(dataset, sorted(tmp_path.glob("*.gtc")), tmp_path)
    assert np.array_equal(result.genotypes(), baseline.genotypes())


def test_real_gtc_matches_vendor_name_and_calls(shared_directory, tmp_path):
    real = shared_directory / "data/formats/illumina"
    gtc, manifest = real / "201142750001_R01C01.gtc", real / "small_manifest.csv"
    result = allelo.call(gtc, tmp_path / "out", markers=manifest, export="none")
    assert result.samples["sample"].to_list() == ["NA12753"]
    expected_calls = read_gtc(*list_sources(gtc)).base_calls[result.store.markers["input_row"]]
    top_a = detect_files_of_kind(manifest, MARKERS)[0].read_content()["top_alleles"][
        result.store.markers["input_row"]
    ]
    copies_b = (expected_calls != np.array([[ord(pair[0])] for pair in top_a])).sum(axis=1)
    calls = result.genotypes()[:, 0]
    is_compared = (calls >= 0) & (expected_calls[:, 0] != ord("-"))
    assert is_compared.mean() > 0.95
    assert (calls == copies_b)[is_compared].mean() > 0.98

    lines = manifest.read_text().splitlines(keepends=True)
    (tmp_path / "moved.csv").write_text("".join(lines[:8] + lines[2007:7:-1]))
    with pytest.raises(AlleloError, match="in another order"):
        allelo.call(gtc, tmp_path / "moved", markers=tmp_path / "moved.csv")


def test_raw_table_is_normalised_like_its_scans(dataset, baseline, raw_scans, tmp_path):
    columns = {
        f"{sample}.{channel} Raw": values.astype(int)
        for sample, pair in zip(baseline.samples["sample"], raw_scans.values(), strict=True)
        for channel, values in zip("XY", pair, strict=True)
    }
    read_manifest_rows(dataset).select("Name", **columns).write_csv(
        tmp_path / "raw.txt", separator="\t"
    )
    result = call_scans(dataset, tmp_path / "raw.txt", tmp_path)
    np.testing.assert_allclose(
        result.store.read("signal"), baseline.store.read("signal"), atol=2e-3
    )
    assert list(get_failures(result)) == dataset.failed

    scaled = call_scans(dataset, tmp_path / "raw.txt", tmp_path / "bare", markers=(), samples=None)
    gain = scaled.store.read("signal")[:, 0, 0] / next(iter(raw_scans.values())).T.clip(1)
    assert np.nanstd(gain / np.nanmean(gain, axis=0)) < 1e-5
    assert 0.5 < np.nanmedian(scaled.store.read("signal").sum(axis=3)) < 2
    assert list(get_failures(scaled)) == dataset.failed


@pytest.fixture(scope="module")
def cluster_statistics(baseline):
    """The clusters as GenomeStudio would fit them, with defaults for absent genotypes."""
    x, y = np.moveaxis(baseline.store.read("signal")[:, :, 0], 2, 0)
    is_member = baseline.genotypes()[:, None] == np.arange(3)[:, None]
    count, moments = is_member.sum(axis=2), []
    r = np.nanmedian(x + y, axis=1, keepdims=True)
    for values, default_mean, default_deviation in (
        (np.arctan2(y, x) * 2 / np.pi, [0.03, 0.5, 0.97], 0.02),
        (x + y, r, 0.1 * r),
    ):
        members = np.ma.array(np.repeat(values[:, None], 3, axis=1), mask=~is_member)
        moments.append(np.where(count > 0, members.mean(axis=2).data, default_mean))
        moments.append(np.where(count > 3, members.std(axis=2).data, default_deviation))
    return baseline.markers["marker"].to_list(), count, *moments


class TestClusterFile:
    @pytest.mark.parametrize("pattern", [f"{FIRST}*", "*"])
    def test_egt_calls_any_number_of_scans(self, dataset, cluster_statistics, tmp_path, pattern):
        (egt := tmp_path / "a.egt").write_bytes(encode_egt(*cluster_statistics, np.ones(N_MARKERS)))
        result = call_scans(dataset, sorted(dataset.intensities.glob(pattern)), tmp_path, model=egt)
        assert_accurate(result, dataset, call_rate=0.985)

    def test_egt_determines_labels_and_excludes_zeroed_markers(
        self, dataset, baseline, cluster_statistics, tmp_path
    ):
        names, *values = cluster_statistics
        mirrored = [array[:, ::-1] for array in values]
        (egt := tmp_path / "a.egt").write_bytes(
            encode_egt(names, *mirrored, np.arange(N_MARKERS) >= 300)
        )
        result = call_scans(dataset, dataset.intensities, tmp_path, model=egt)
        calls, expected_calls = result.genotypes(), baseline.genotypes()
        assert (calls[:300] == -1).all()
        assert (calls == 2 - expected_calls)[(calls >= 0) & (expected_calls >= 0)].mean() > 0.99
        assert result.summary.call_rate > 0.95

    def test_egt_of_another_array_is_rejected(self, dataset, cluster_statistics, tmp_path):
        names = [f"rs{number}" for number in range(N_MARKERS)]
        (egt := tmp_path / "a.egt").write_bytes(
            encode_egt(names, *cluster_statistics[1:], np.ones(N_MARKERS))
        )
        with pytest.raises(AlleloError, match="have 0 in common"):
            call_scans(dataset, dataset.intensities, tmp_path, model=egt)
