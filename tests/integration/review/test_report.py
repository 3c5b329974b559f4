"""Test the report as its readers get it: in Chromium, on a phone's width, in print, in MultiQC."""

import json
import re
from datetime import date

import numpy as np
import polars as pl
import pypdfium2
import pytest
from playwright.sync_api import expect

import allelo
from allelo.curation.decision_log import Decision, DecisionLog
from allelo.curation.review_overlay import apply_decisions
from allelo.report.html import render_report
from allelo.store.observation_table import build_observation_table
from tests.support.reports import build_report_data
from tests.support.review_server import serve_review

CENTRES = np.array([[1000, 60], [520, 500], [50, 1000]])
HOSTILE_NAME = '<img src=x onerror=alert(1)>"</script>'
MAX_REPORT_BYTES = 10_000_000


def simulate_signals(n_markers, n_samples, rng):
    """Return well-separated intensities of shape (markers, samples, 2)."""
    genotypes = rng.binomial(2, rng.choice([0.25, 0.75], (n_markers, 1)), (n_markers, n_samples))
    return CENTRES[genotypes] * rng.normal(1, 0.03, (n_markers, n_samples, 2))


def build_long_table(signals, markers, **sample_columns):
    """Return a row for each marker and sample."""
    x, y = signals.reshape(-1, 2).round().T
    repeated = {name: list(values) * len(markers) for name, values in sample_columns.items()}
    return pl.DataFrame(
        {"marker": np.repeat(markers, signals.shape[1]), **repeated, "x": x, "y": y}
    )


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    """Four plates of arrays, of which P3 holds only background, in a directory with a space."""
    directory, rng = tmp_path_factory.mktemp("private data"), np.random.default_rng(0)
    samples = [HOSTILE_NAME, *(f"S{index:03}" for index in range(1, 384))]
    signals = simulate_signals(60, len(samples), rng)
    signals[:, 288:] = rng.uniform(20, 60, (60, 96, 2))
    signals[7, :288] = rng.uniform(0, 1000, (288, 2))
    table = build_long_table(signals, [f"m{index}" for index in range(60)], sample=samples)
    table.write_csv(directory / "signals.csv")
    sheet = {
        "sample": [*samples, "absent"],
        "plate": [f"P{index // 96}" for index in range(385)],
        "well": [f"{'ABCDEFGH'[index % 96 // 12]}{index % 12 + 1:02}" for index in range(385)],
    }
    pl.DataFrame(sheet).write_csv(directory / "sheet.csv")
    output, sheet_path = directory / "herd-2027", directory / "sheet.csv"
    return allelo.call(directory / "signals.csv", output, samples=sheet_path, export="none")


@pytest.fixture(scope="module")
def chip(tmp_path_factory):
    """A Fluidigm chip with a dead inlet S14, 20 inlets that lack some assays, and two controls."""
    directory, rng = tmp_path_factory.mktemp("chip"), np.random.default_rng(1)
    signals = simulate_signals(24, 96, rng)
    is_empty = np.zeros((24, 96), bool)
    is_empty[:, [13, 94, 95]] = True
    for inlet in range(40, 60):
        is_empty[rng.choice(24, 4, replace=False), inlet] = True
    signals[is_empty] = rng.uniform(30, 50, (is_empty.sum(), 2))
    samples = [*(f"bird{index + 1}" for index in range(94)), "NTC", "NTC"]
    table = build_long_table(signals, [f"a{index}" for index in range(24)], sample=samples)
    chambers = [f"S{inlet:02}-A{assay:02}" for assay in range(1, 25) for inlet in range(1, 97)]
    table.with_columns(well=pl.Series(chambers), plate=pl.lit("chip")).write_csv(
        directory / "chip7.csv"
    )
    return allelo.call(directory / "chip7.csv", directory / "out", export="none")


def open_report(page, result):
    page.goto((result.folder / "report.html").as_uri())


def get_column(page, anchor, index=0):
    return page.locator(f"#{anchor} tbody td:nth-child({index + 1})")


def test_report_opens_offline_with_project_date_and_remedies(page, arrays):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    open_report(page, arrays)
    assert requests == [page.url]
    expect(page.locator("h1")).to_have_text("herd-2027")
    assert (date.today() - date.fromisoformat(page.get_attribute("time", "datetime"))).days <= 1
    warnings = [item for item in arrays.summary.diagnostics if item.severity != "info"]
    expect(page.locator(".finding .action")).to_have_count(len(warnings))
    for link in page.locator('a[href^="#"]').all():
        expect(page.locator(link.get_attribute("href"))).to_have_count(1)
    n_calls = arrays.markers.filter(grade="fail")["n_aa", "n_ab", "n_bb"].to_numpy().sum()
    expect(page.locator("#failed-plots + p")).to_contain_text(f"still hold {n_calls:,} calls")
    assert "m7" in get_column(page, "failed-plot-table").all_text_contents()


def test_report_shows_no_directory_or_identifier(page, arrays):
    assert any(str(arrays.folder.parent) in note for note in arrays.summary.notes)
    open_report(page, arrays)
    assert "private data" not in page.content()
    text = page.inner_text("body")
    assert "sheet.csv lists" in text
    assert not re.findall(r"\b[a-z]+_[a-z_]+\b|PolyHigh|\bNone\b(?!\.)|\bTrue\b", text)


def test_dead_plate_is_listed_and_mapped_first(page, arrays):
    open_report(page, arrays)
    assert page.locator("#plate-action-table td").all_text_contents() == [
        "P3",
        "Failed",
        "96 of 96 samples failed",
    ]
    first_map = page.locator(".maps figure").first
    expect(first_map.locator("h4")).to_have_text("P3 Failed")
    expect(first_map.locator("circle.excluded")).to_have_count(96)
    expect(page.locator(".maps circle.excluded")).to_have_count(96)


def test_table_sorts_and_searches_all_rows(page, arrays):
    open_report(page, arrays)
    names = get_column(page, "sample-table")
    expect(names).to_have_count(100)
    header = page.locator("#sample-table").get_by_role("button", name="Heterozygosity")
    ranked = arrays.samples.drop_nulls("heterozygosity").sort("heterozygosity")
    for value in ranked["heterozygosity"].gather([0, -1]):
        header.click()
        expect(get_column(page, "sample-table", 3).first).to_have_text(f"{value:.1%}")
    page.locator("#sample-table .more").click()
    expect(names).to_have_count(200)
    page.locator("#sample-table input").fill("p3")
    expect(names).to_have_count(96)
    page.locator("#sample-table input").fill("onerror")
    expect(names).to_have_text([HOSTILE_NAME])
    assert page.locator("img").count() == 0


def test_point_is_identified_and_leads_to_its_row(page, arrays):
    open_report(page, arrays)
    sample = arrays.samples.sort("heterozygosity").row(-1, named=True)
    chart = page.locator("figure", has_text="Call rate and heterozygosity")
    point = chart.locator(f'circle[data-name="{sample["sample"]}"]')
    point.hover(force=True)
    expect(page.locator("#tooltip")).to_contain_text(sample["sample"])
    expect(page.locator("#tooltip")).to_contain_text(f"{sample['heterozygosity']:.1%}")
    point.click(force=True)
    expect(get_column(page, "sample-table")).to_have_text([sample["sample"]])
    expect(page.locator(".maps circle.match")).to_have_attribute("data-name", sample["sample"])


def test_page_fits_phone(page, arrays):
    page.set_viewport_size({"width": 360, "height": 740})
    open_report(page, arrays)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    reason = page.locator("#sample-rerun-table td.prose").first.bounding_box()
    assert reason["x"] + reason["width"] <= 360


def test_print_names_failed_samples_and_keeps_figures_whole(page, arrays):
    open_report(page, arrays)
    with pypdfium2.PdfDocument(page.pdf(format="A4", print_background=False)) as document:
        texts = [sheet.get_textpage().get_text_bounded() for sheet in document]
        (index,) = (k for k, text in enumerate(texts) if "Samples by call rate" in text)
        pixels = document[index].render(rev_byteorder=True).to_numpy()[..., :3].copy()
    assert set(arrays.summary.set_aside) <= set(re.findall(r"S\d{3}", " ".join(texts)))
    assert all("Reasons" in text for text in texts if "Weak signal" in text)  # the header repeats
    is_bar = (pixels == (0x5B, 0x8F, 0xB5)).all(axis=2)
    assert is_bar.sum(axis=1).max() > 40
    counts = [
        (text.count("Allele A signal"), len(re.findall(r"% called", text)), text.count("● AA"))
        for text in texts
    ]
    assert all(n_plots == n_headings >= n_legends for n_plots, n_headings, n_legends in counts)
    assert sum(n_plots for n_plots, _, _ in counts) == 28


def test_fluidigm_map_is_a_grid_with_the_run_call_rate(page, chip):
    open_report(page, chip)
    expect(page.locator("h1")).to_have_text("chip7")
    script = "wells => wells.map(well => ['cx', 'cy', 'class'].map(key => well.getAttribute(key)))"
    wells = {(x, y): name for x, y, name in page.locator(".maps circle").evaluate_all(script)}
    assert set(wells) == {(str(10 * x), str(10 * y)) for x in range(12) for y in range(8)}
    assert [wells["10", "10"], wells["100", "70"], wells["40", "30"]] == [
        "excluded",
        "control",
        "shade2",
    ]
    rates = re.findall(r"\d+\.\d+%", page.inner_text("#plates"))
    assert rates == [f"{chip.summary.call_rate:.2%}"] * 2


def test_report_lists_every_sample_of_rerun_table(page, chip):
    open_report(page, chip)
    expected = pl.read_csv(chip.folder / "rerun.tsv", separator="\t")["sample"].to_list()
    assert len(expected) == 21
    assert sorted(get_column(page, "sample-rerun-table").all_text_contents()) == sorted(expected)
    expect(page.locator("#sample-reruns + p")).to_contain_text("rerun.tsv")


def test_report_lists_review_decisions(page, chip, tmp_path):
    wells = build_observation_table(chip.store, slice(1, 2)).filter(call="AA").head(2)
    edits = wells.select("sample", "well", "x", "y", call=pl.lit("AB")).to_dicts()
    log = DecisionLog(tmp_path)
    log.append_decision(Decision("a0", "chip", "fail"))
    log.append_decision(Decision(wells["marker"][0], "chip", wells=edits))
    page.set_content(render_report(build_report_data(apply_decisions(chip.store, log.decisions))))
    assert page.locator("#review-table td").all_text_contents() == [
        *("a0", "chip", "Fail", ""),
        *(wells["marker"][0], "chip", "", "2"),
    ]
    expect(page.locator("#failed-plots + p")).to_contain_text("failed in review were withdrawn")


def repeat_rows(table, n_rows, column, rng):
    """Resample a table, with random names and values, which compress less than any real ones."""
    table = table[rng.integers(len(table), size=n_rows)]
    floats = [name for name, dtype in table.schema.items() if dtype.is_float()]
    names = np.frombuffer(rng.bytes(16 * n_rows).hex().encode(), "S32").astype(str)
    jittered = (pl.col(name) * rng.uniform(0.5, 1, n_rows) for name in floats)
    return table.with_columns(*jittered, pl.Series(column, names))


def test_report_of_largest_run_is_small_and_searchable(page, result, tmp_path):
    data, rng = build_report_data(result.store), np.random.default_rng(0)
    samples = repeat_rows(data.samples, 100_000, "sample", rng)
    markers = repeat_rows(data.markers, 700_000, "marker", rng)
    grades = data.grades[rng.integers(len(data.grades), size=700_000)]
    related = repeat_rows(data.related, 500_000, "sample_1", rng)
    large = data._replace(samples=samples, markers=markers, related=related)
    large = large._replace(grades=grades, failed_plots=grades.head(100_000))
    path = tmp_path / "report.html"
    path.write_text(render_report(large), "utf-8")
    assert path.stat().st_size < MAX_REPORT_BYTES
    page.goto(path.as_uri())
    name = samples.drop_nulls("call_rate").sort("call_rate")["sample"][-1]
    page.locator("#sample-table input").fill(name)
    expect(get_column(page, "sample-table")).to_have_text([name], timeout=30_000)
    expect(page.locator("#marker-table")).to_contain_text("of 700,000 in markers.tsv")
    expect(page.locator("#failed-plot-table")).to_contain_text("of 100,000 in markers.tsv")


def test_sample_table_is_shortened_until_the_page_fits(arrays, monkeypatch):
    data = build_report_data(arrays.store)
    samples = repeat_rows(
        data.samples.drop_nulls("call_rate"), 20_000, "sample", np.random.default_rng(0)
    )
    data = data._replace(samples=samples, max_sample_bytes=1_000_000)
    max_bytes = len(render_report(data)) - 100_000
    monkeypatch.setattr("allelo.report.html._MAX_BYTES", max_bytes)
    page = render_report(data)
    assert len(page.encode()) < max_bytes
    assert "of 20,000 in samples.tsv" in page


def test_multiqc_content_has_general_statistics_of_every_sample(arrays):
    content = json.loads((arrays.folder / "allelo_mqc.json").read_text("utf-8"))
    assert (content["id"], content["plot_type"]) == ("allelo", "generalstats")
    assert len(content["data"]) == 384
    assert not any("<" in name for name in content["data"])
    sample = arrays.samples.row(5, named=True)
    values = content["data"][sample["sample"]]
    assert values.keys() < content["headers"].keys()
    assert values["heterozygosity"] == pytest.approx(100 * sample["heterozygosity"], abs=1e-3)
    assert content["data"]["S300"]["status"] == "Failed"


def test_review_page_maps_inlets_and_offers_no_absent_instrument_calls(page, chip):
    with serve_review(chip.folder) as server:
        page.goto(server.url)
        expect(page.locator("#plate-map span")).to_have_text(
            [f"S{inlet:02}" for inlet in range(1, 97, 12)]
        )
        expect(page.locator("#colour-mode option")).to_have_text(["Genotype", "Confidence"])
