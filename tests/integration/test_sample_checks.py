"""Find mixed, swapped and duplicated samples in simulated cohorts, and nothing in clean ones."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.analysis.baf_lrr import BafLrrEstimator
from allelo.analysis.sample_checks import contamination
from allelo.analysis.sample_checks.markers import list_eligible_markers
from allelo.core.progress import Progress
from allelo.execution.executor import Executor
from allelo.simulate.population import draw_population
from allelo.simulate.signal_model import ILLUMINA_CHEMISTRY, draw_signal_model
from tests.support.synthetic import ALL, simulate_intensities

CODES = {"contamination", "identity_mismatch", "duplicate_samples"}
N_SAMPLES, N_MARKERS = 60, 3000
EXTERNAL = N_SAMPLES  # a sample that is simulated but not in the run
MIXTURES = {3: (30, 0.03), 4: (EXTERNAL, 0.1), 5: (31, 0.3)}  # sample: source and fraction
SEGREGATING = 9  # a bulk of plants that differ in one segment
OFF_TARGET = 10  # a hybrid in which some alleles bind weakly


def select_diagnostics(summary, *codes):
    return [item for item in summary.diagnostics if item.code in codes]


def read_related(result):
    return pl.read_csv(result.folder / "related.tsv", separator="\t")


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """A run with every fault. Samples 12k and 12k + 1 are the parents of sample 12k + 2."""
    directory, rng = tmp_path_factory.mktemp("faulty"), np.random.default_rng(5)
    population = draw_population(
        rng, N_MARKERS, N_SAMPLES + 1, plate_size=96, has_sex_chromosomes=False
    )
    model = draw_signal_model(rng, ILLUMINA_CHEMISTRY, population)
    model.amount[:] = 1
    copies = population.count_allele_copies(ALL, ALL).astype(float)
    copies[:, [6, 7, 8]] = copies[:, [0, 12, 40]]  # two declared replicates, and one undeclared
    known = copies[::20, :N_SAMPLES, 1].astype(int)
    for sample, (source, fraction) in MIXTURES.items():
        copies[:, sample] += fraction * (copies[:, source] - copies[:, sample])
    copies[:300, SEGREGATING] += 0.2 * (copies[:300, 33] - copies[:300, SEGREGATING])
    is_weak = (copies[:, OFF_TARGET, 0] == 1) & (copies[..., 0].mean(axis=1) > 1.2)
    copies[np.flatnonzero(is_weak)[::6], OFF_TARGET, 0] = 0.2
    copies[:, [6, 7, 25, 45]] = copies[:, [7, 6, 45, 25]]  # swaps; 25 is a mother
    signal = model.measure_signal(rng, copies, ALL, ALL)[:, :N_SAMPLES]
    names, markers = [f"s{index}" for index in range(N_SAMPLES)], population.markers["marker"]
    columns = {"sample": names * N_MARKERS, "marker": markers.to_numpy().repeat(N_SAMPLES)}
    table = pl.DataFrame(columns | {"x": signal[..., 0].ravel(), "y": signal[..., 1].ravel()})
    table.write_csv(directory / "table.csv")
    rows = [
        f"s{i},s{ {6: 0, 7: 12}.get(i, i) }," + (f"s{i - 2},s{i - 1}" if i % 12 == 2 else ",")
        for i in range(N_SAMPLES)
    ]
    (directory / "sheet.csv").write_text("\n".join(["sample,individual,father,mother", *rows, ""]))
    matrix = pl.DataFrame(known, names, orient="row").insert_column(0, markers[::20])
    matrix.write_csv(directory / "known.tsv", separator="\t")
    return allelo.call(
        directory / "table.csv",
        directory / "out",
        samples=directory / "sheet.csv",
        known=directory / "known.tsv",
        export="none",
    )


def test_mixtures_are_reported_with_fraction_and_source(faulty):
    (diagnostic,) = select_diagnostics(faulty.summary, "contamination")
    assert diagnostic.samples == ("s5", "s4", "s3")
    mixed = faulty.samples[list(MIXTURES)]
    assert mixed["contamination"].to_list() == pytest.approx([0.03, 0.1, 0.3], rel=0.25)
    assert mixed["contamination_source"].to_list() == ["s30", None, "s31"]


def test_few_displaced_homozygotes_are_not_contamination(faulty):
    samples = faulty.samples[[SEGREGATING, OFF_TARGET]]
    assert samples["contamination"].max() < 0.01
    assert samples["contamination_source"].is_null().all()


def test_sources_are_found_when_only_some_samples_fit_in_memory(faulty, monkeypatch):
    monkeypatch.setattr(contamination, "_MAX_RETAINED_POINTS", 10 * N_MARKERS)
    rows = list_eligible_markers(faulty.store)
    with closing(Executor.from_limits(1, "2GB", Progress())) as executor:
        fit = contamination.estimate_contamination(faulty.store, rows, executor)
    assert fit.source[list(MIXTURES)].tolist() == [30, -1, 31]


def test_swaps_name_culprits_and_their_matches_but_not_relatives(faulty):
    by_known, by_sheet = select_diagnostics(faulty.summary, "identity_mismatch")
    assert by_sheet.samples == ("s6", "s7", "s25")
    assert "and matches s12. s7 differs from its replicate s12" in by_sheet.message
    assert by_known.samples == ("s6", "s7", "s25", "s45")
    assert "matches those of s45" in by_known.message


def test_only_duplicate_that_no_swap_explains_is_reported(faulty):
    (diagnostic,) = select_diagnostics(faulty.summary, "duplicate_samples")
    assert (diagnostic.severity, diagnostic.samples) == ("warning", ("s8", "s40"))
    (pair,) = read_related(faulty).filter(sample_1="s8", sample_2="s40").to_dicts()
    assert (pair["inferred"], pair["declared"]) == ("same_individual", None)


def test_clean_cohort_has_its_trios_confirmed_and_no_warning(result):
    assert select_diagnostics(result.summary, *CODES) == []
    classes = read_related(result).select("inferred", "declared", "is_contradicted")
    assert classes.unique().rows() == [("first_degree", "parent_child", False)]


def test_metrics_agree_with_all_markers(result):
    ratios, _ = BafLrrEstimator(result.store).estimate_ratios(slice(0, len(result.markers)))
    is_used = (result.store.regions == 0) & ~result.store.is_filtered
    is_passed = ~result.store.is_failed
    samples, qualities = result.samples.filter(is_passed), result.qualities()[is_used][:, is_passed]
    lrr_sd = np.nanstd(ratios.lrr[is_used][:, is_passed], axis=0)
    np.testing.assert_allclose(samples["lrr_sd"], lrr_sd, rtol=0.05)
    deciles = np.nanquantile(np.where(qualities >= 0, qualities, np.nan), 0.1, axis=0)
    np.testing.assert_allclose(samples["gq_p10"], deciles, atol=2)
    assert result.samples.filter(~is_passed)["gq_p10"].is_null().all()


def clone_four_samples(rng, haplotypes):
    haplotypes[:] = haplotypes[:, :, np.arange(haplotypes.shape[2]) % 4 + 3]


def inbreed_with_one_duplicate(rng, haplotypes):
    haplotypes[1] = haplotypes[0]
    haplotypes[:, :, 4] = haplotypes[:, :, 3]


@pytest.mark.parametrize("design", [clone_four_samples, inbreed_with_one_duplicate])
def test_clones_and_inbred_lines_give_one_note(design):
    data = simulate_intensities(500, 24, modify_haplotypes=design)
    diagnostics = select_diagnostics(allelo.call_arrays(data.x, data.y).summary, *CODES)
    assert [(item.code, item.severity) for item in diagnostics] == [("duplicate_samples", "info")]


def test_small_panel_gives_no_warning_for_equal_genotypes():
    data = simulate_intensities(24, 40)
    columns = [*range(40), 3]
    calls = allelo.call_arrays(data.x[:, columns], data.y[:, columns])
    assert select_diagnostics(calls.summary, *CODES) == []
