"""Correction of spatial artifacts on CEL files, in ``allelo repair`` and ``allelo call``."""

import gzip
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import Image

import allelo
from allelo.core.choices import ARTIFACT_SHAPES
from allelo.formats.affymetrix.cdf import read_cdf
from allelo.formats.affymetrix.cel import read_cel
from allelo.formats.io.source import list_sources
from allelo.ingest.affymetrix.artifact_correction import ArtifactCorrector
from allelo.simulate.affymetrix.hybridisation import SimulatedScan
from allelo.simulate.affymetrix.writers import SIMULATED_CHIP_TYPE, write_cel

SIDE = 200
HEADER = "sample\tx_min\ty_min\tx_max\ty_max\n"


def read_image(path):
    return read_cel(*list_sources(path)).mean.reshape(SIDE, SIDE)


def read_mask(directory, name):
    cells = pl.read_csv(directory / f"{name}.mask.tsv", separator="\t").cast(pl.Int32)
    is_masked = np.zeros((SIDE, SIDE), bool)
    is_masked[cells["y"], cells["x"]] = True
    return is_masked


class ArtifactDataset:
    """One cohort with and without blemishes. ``name`` is a blemished array."""

    def __init__(self, directory):
        options = {"n_samples": 16, "n_markers": 1000, "seed": 3}
        self.clean = allelo.simulate_cohort("affymetrix-cel", directory / "clean", **options)
        cohort = allelo.simulate_cohort(
            "affymetrix-cel", directory / "b", blemishes=ARTIFACT_SHAPES, **options
        )
        self.cels, self.cdf, self.probes = cohort.intensities, cohort.cdf, cohort.probes
        self.names = [path.stem for path in sorted(self.cels.iterdir())]
        self.blemished = [name for name in self.names if self.compute_damage(name).any()]
        self.name = self.blemished[0]
        self.cel = self.cels / f"{self.name}.CEL"

    def read_clean_image(self, name):
        return read_image(self.clean.intensities / f"{name}.CEL")

    def compute_damage(self, name):
        return np.abs(np.log2(read_image(self.cels / f"{name}.CEL") / self.read_clean_image(name)))

    def call_genotypes(self, output, **options):
        return allelo.call(self.cels, output, markers=self.cdf, export="none", **options)

    def check_repair(self, directory, name, min_recall=0.97):
        is_masked, after = read_mask(directory, name), read_image(directory / f"{name}.CEL")
        assert is_masked[self.compute_damage(name) > 1].mean() > min_recall
        assert (after == read_image(self.cels / f"{name}.CEL"))[~is_masked].all()
        residuals = np.abs(np.log2(after / self.read_clean_image(name)))
        assert (
            residuals[self.compute_damage(name) > 1].mean()
            < 0.4 * self.compute_damage(name)[self.compute_damage(name) > 1].mean()
        )


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return ArtifactDataset(tmp_path_factory.mktemp("blemished"))


@pytest.fixture(scope="module")
def masked_result(dataset, tmp_path_factory):
    return dataset.call_genotypes(tmp_path_factory.mktemp("masked"))


class TestRepair:
    def test_repair_imputes_artifacts_and_copies_clean_arrays(self, run_cli, dataset, tmp_path):
        inputs = {path: path.read_bytes() for path in dataset.cels.iterdir()}
        invocation = run_cli("repair", dataset.cels, "--markers", dataset.cdf, "-o", tmp_path)
        assert "Found blemishes on 4 of 16 arrays." in invocation.output
        assert all(path.read_bytes() == data for path, data in inputs.items())
        for path, data in inputs.items():
            if path.stem in dataset.blemished:
                dataset.check_repair(tmp_path, path.stem)
            else:
                assert (tmp_path / path.name).read_bytes() == data
                assert (tmp_path / f"{path.stem}.mask.tsv").read_text() == "x\ty\n"
            with Image.open(tmp_path / f"{path.stem}.png") as picture:
                assert picture.width > 2 * picture.height

    def test_per_snp_fit_agrees_with_per_array_fit(self, dataset, tmp_path):
        for per_snp in False, True:
            allelo.repair(
                dataset.cels, tmp_path / str(per_snp), markers=dataset.cdf, per_snp=per_snp
            )
        per_array, by_snp = (
            read_image(tmp_path / str(per_snp) / dataset.cel.name) for per_snp in (False, True)
        )
        assert (
            0
            < np.median(np.abs(by_snp / per_array - 1)[read_mask(tmp_path / "True", dataset.name)])
            < 0.02
        )

    @pytest.mark.parametrize("source", ["model", "sequences", "nothing"])
    def test_repair_corrects_single_array(self, dataset, masked_result, source, tmp_path):
        markers = [dataset.cdf, dataset.probes] if source == "sequences" else dataset.cdf
        model = masked_result.export("model")[0] if source == "model" else None
        allelo.repair(dataset.cel, tmp_path, markers=markers, model=model)
        dataset.check_repair(tmp_path, dataset.name, 0.7 if source == "nothing" else 0.95)

    def test_expression_cells_are_imputed_from_reference_arrays(self, shared_directory, tmp_path):
        directory = shared_directory / "data/formats/affymetrix-blemishes"
        cels = [directory / f"sample0{n}.CEL.gz" for n in (3, 4, 5, 6)]
        (table := tmp_path / "regions.tsv").write_text(
            f"{HEADER}sample03.CEL.gz\t100\t300\t159\t359"
        )
        allelo.repair(cels, tmp_path, markers=directory / "HG-Focus.CDF.gz", rectangles=table)
        before, after = (
            read_cel(*list_sources(path)).mean for path in (cels[0], tmp_path / "sample03.CEL")
        )
        errors = np.log2(after / before).reshape(448, 448)[300:360, 100:160]
        assert 0.05 < errors.std() < 0.25 < 1 < np.log2(before).std()

    def test_artifact_in_one_channel_is_imputed_in_both(self, dataset):
        cdf = read_cdf(*list_sources(dataset.cdf))
        corrector = ArtifactCorrector(
            replace(cdf, probe_group=cdf.probe_group.repeat(2, axis=0), n_channels=2)
        )
        scan, clean = (
            read_cel(*list_sources(dataset.cel)),
            dataset.read_clean_image(dataset.name).reshape(1, -1),
        )
        mean = np.concatenate([clean, scan.mean])
        scan = replace(scan, mean=mean, is_masked=np.zeros(mean.shape, bool))
        inspection = corrector.inspect_scan(scan, np.zeros((SIDE, SIDE), bool))
        assert inspection.mask[dataset.compute_damage(dataset.name) > 1].mean() > 0.7
        assert (
            (corrector.impute_masked_cells(inspection, per_snp=False) != mean)
            == inspection.mask.ravel()
        ).all()

    def test_colliding_names_get_suffixes(self, dataset, tmp_path):
        copies = [tmp_path / "a" / "x.1.CEL", tmp_path / "b" / "X.1.cel.gz", tmp_path / "x.1_2.CEL"]
        for copy, name in zip(copies, dataset.names, strict=False):
            copy.parent.mkdir(exist_ok=True)
            data = (dataset.cels / f"{name}.CEL").read_bytes()
            copy.write_bytes(gzip.compress(data, 1) if copy.suffix == ".gz" else data)
        repairs = allelo.repair(copies, tmp_path / "out", markers=dataset.cdf)
        assert [array.name for array in repairs.arrays] == ["x.1", "X.1_3", "x.1_2"]
        assert repairs.notes == [f"X.1_3 is {copies[1]}."]
        assert len(list((tmp_path / "out").iterdir())) == 9

    def test_force_replaces_only_earlier_repair(self, dataset, tmp_path):
        def run_repair(cel, directory, **options):
            return allelo.repair(cel, directory, markers=dataset.cdf, **options)

        run_repair(dataset.cel, tmp_path)
        with pytest.raises(allelo.AlleloError, match="Add --force"):
            run_repair(dataset.cel, tmp_path)
        run_repair(dataset.cel, tmp_path, force=True)
        with pytest.raises(allelo.AlleloError, match="this input would be overwritten"):
            run_repair(tmp_path / dataset.cel.name, tmp_path, force=True)
        with pytest.raises(allelo.AlleloError, match="even --force does not replace it"):
            run_repair(dataset.cel, dataset.clean.intensities, force=True)

    def test_unreadable_array_does_not_stop_others(self, run_cli, dataset, tmp_path):
        (truncated := tmp_path / "cut.CEL").write_bytes(dataset.cel.read_bytes()[:5000])
        invocation = run_cli(
            "repair", truncated, dataset.cel, "--markers", dataset.cdf, "-o", tmp_path / "out"
        )
        assert "cut short" in invocation.output
        assert [path.name for path in (tmp_path / "out").glob("*.CEL")] == [dataset.cel.name]
        assert (
            run_cli(
                "repair", truncated, "--markers", dataset.cdf, "-o", tmp_path / "none"
            ).exit_code
            == 1
        )
        assert not (tmp_path / "none").exists()

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            (f"{HEADER}S9999\t1\t1\t2\t2", "line 2: no array is named 'S9999'"),
            (f"{HEADER}\t1\t1\t200\t2", r"line 2: the corner \(200, 2\) lies outside"),
            (f"{HEADER}\t1\t1\t2\t2\n\t1\t-1\t2\t2", "line 3: a rectangle needs four whole"),
            (f"{HEADER}\t1\t1\t2.5\t2", "four whole numbers"),
            ("chip,x_min,y_min,x_max,y_max\nS0001,1,1,2,2", "none that says which array"),
            ("x,y\n1,2", "x_min, y_min, x_max and y_max"),
        ],
    )
    def test_repair_rejects_invalid_rectangles(self, dataset, tmp_path, text, message):
        (table := tmp_path / "regions.tsv").write_text(text)
        with pytest.raises(allelo.InputError, match=message):
            allelo.repair(dataset.cels, tmp_path / "out", markers=dataset.cdf, rectangles=table)


class TestCall:
    def test_masks_are_stored_counted_and_reported(self, dataset, masked_result):
        blemished = masked_result.samples.filter(pl.col("blemish_share") > 0)
        assert blemished["sample"].to_list() == dataset.blemished
        assert (masked_result.folder / "report.html").read_text().count("The array of") == 4
        store, index = masked_result.store, dataset.names.index(dataset.name)
        is_masked = np.unpackbits(store.read("blemish_mask")[index], axis=1).astype(bool)
        assert is_masked.mean() == blemished["blemish_share"][0]
        cells = read_cdf(*list_sources(dataset.cdf)).perfect_match[
            store.markers["input_row"].to_numpy()
        ]
        assert np.isnan(store.read("signal")[:, index][is_masked.take(cells)]).all()
        read, _, repaired = store.read("copy_number")[:, index].sum(axis=2).astype(float).T
        assert np.nanstd(repaired) < np.nanstd(read)

    def test_masking_reduces_picr_errors(self, dataset, tmp_path):
        truth = pl.read_csv(dataset.clean.truth, separator="\t")[dataset.blemished].to_numpy()
        errors = {}
        for repair in "none", "mask":
            result = dataset.call_genotypes(tmp_path / repair, method="picr", repair=repair)
            calls = result.genotypes()[np.argsort(result.store.markers["input_row"].to_numpy())]
            calls = calls[:, np.isin(dataset.names, dataset.blemished)]
            errors[repair] = ((calls != truth) & (calls >= 0)).sum()
        assert errors["mask"] < 0.75 * errors["none"]

    def test_imputation_never_raises_confidence(self, dataset, masked_result, tmp_path):
        imputed = dataset.call_genotypes(tmp_path, repair="impute")
        gain = imputed.posteriors().max(axis=2) - masked_result.posteriors().max(axis=2)
        assert gain.max() == 0 > gain.min()

    @pytest.mark.parametrize("method", ["auto", "picr", "dm", "sniper-hd"])
    def test_too_few_unmasked_probes_give_no_call(self, dataset, method, tmp_path):
        cdf = read_cdf(*list_sources(dataset.cdf))
        rows = [
            f"{dataset.name}\t{x}\t{y}\t{x}\t{y}\n"
            for marker, n_masked in [(0, 10), (1, 8), (2, 2)]
            for y, x in (divmod(cell, SIDE) for cell in cdf.perfect_match[marker, :n_masked, 0])
        ]
        (table := tmp_path / "regions.tsv").write_text(HEADER + "".join(rows))
        result = dataset.call_genotypes(
            tmp_path / "out", method=method, repair="impute", rectangles=table
        )
        calls = result.genotypes()[np.argsort(result.store.markers["input_row"].to_numpy())]
        assert (calls[:3, dataset.names.index(dataset.name)] >= 0).tolist() == [False, False, True]

    def test_unusable_array_is_excluded(self, dataset, tmp_path):
        cels = shutil.copytree(dataset.clean.intensities, tmp_path / "cel")
        y, x = np.indices((SIDE, SIDE))
        mean = dataset.read_clean_image("S0002") * np.exp2(2 * np.sin(x / 12) * np.sin(y / 15))
        with (cels / "S0002.CEL").open("wb") as file:
            write_cel(
                file, SIMULATED_CHIP_TYPE, SimulatedScan(mean, mean / 10, np.full(mean.shape, 16))
            )
        result = allelo.call(cels, tmp_path / "called", markers=dataset.cdf, export="none")
        assert result.summary.set_aside["S0002"] == "the array is damaged throughout"
        assert "The array of S0002" in (result.folder / "report.html").read_text()
        allelo.repair(cels, tmp_path / "out", markers=dataset.cdf)
        written = sorted(path.name for path in (tmp_path / "out").glob("S0002*"))
        assert written == ["S0002.mask.tsv", "S0002.png"]


@pytest.mark.parametrize(
    ("platform", "options", "message"),
    [
        ("illumina", {"blemishes": ["blob"]}, "no images to blemish"),
        ("affymetrix-cel", {"blemishes": ["dent"]}, "no blemish 'dent'"),
        ("affymetrix-cel", {"n_blemished": 2}, "No kind of blemish"),
        ("affymetrix-cel", {"blemishes": ["blob"], "n_blemished": 999}, "Give 0 to 192"),
    ],
)
def test_simulator_rejects_invalid_artifact_options(tmp_path, platform, options, message):
    with pytest.raises(allelo.AlleloError, match=message):
        allelo.simulate_cohort(platform, tmp_path / "out", **options)
