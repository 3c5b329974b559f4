"""The review page in Chromium. Timing is tested against a server with 500 ms of added delay."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import allelo
from allelo.curation.decision_log import DecisionLog
from tests.support.review_server import serve_review
from tests.support.tiled_result import tile_result

DELAY_SECONDS = 0.5
REACTION_MS = 250
CLUSTER_CENTRES = np.array([[1000, 60], [520, 500], [50, 1000]])
HTML_NAME = "<img src=x onerror=alert(1)>"
N_SAMPLES = 30

expect.set_options(timeout=20_000)


def simulate_signal(genotypes):
    signal = CLUSTER_CENTRES[genotypes] * np.random.default_rng(0).normal(
        1, 0.02, (*genotypes.shape, 2)
    )
    return signal[..., 0].round(), signal[..., 1].round()


def call_array(directory, sexes=("F", "M")):
    """Call an array whose sample ``S<k>`` has the sex ``sexes[k % 2]``.

    It has genotype ``k % 3`` at ``m1``, ``m7`` and ``m10``, which is noisy and so leads the queue.
    At ``onX`` the even samples are AA or AB and the odd ones AA; at ``onY`` the odd ones are AA.
    """
    markers = [HTML_NAME, *(f"m{k}" for k in range(20)), *(f"rs{k}" for k in range(200))]
    markers += ["onX", "onY"]
    index = np.arange(N_SAMPLES)
    rng = np.random.default_rng(1)
    genotypes = rng.binomial(2, rng.uniform(0.1, 0.9, (len(markers), 1)), (len(markers), N_SAMPLES))
    genotypes[np.isin(markers, ["m1", "m7", "m10"])] = index % 3
    genotypes[-2:] = [index % 4 == 0, 0 * index]
    x, y = simulate_signal(genotypes)
    x[markers.index("m10"), 1::3] += np.linspace(-300, 900, 10)
    x[-1, ::2] = y[-1, ::2] = 40
    allelo.call_arrays(
        x,
        y,
        markers=markers,
        chromosomes=[*["1"] * (len(markers) - 2), "X", "Y"],
        samples=[f"S{k}" for k in index],
        sexes=list(sexes) * (N_SAMPLES // 2),
        output=directory,
        force=True,
    )
    return directory


def call_plates(directory):
    """Call two replicate plates. On each, wells D01 and D02 are controls; D02 amplified on P1."""
    genotypes = np.tile(np.arange(N_SAMPLES) % 3, (2, 6, 1))
    x, y = simulate_signal(genotypes)
    lines = ["sample,marker,plate,well,FAM,HEX,call"]
    for plate, marker in np.ndindex(x.shape[:2]):
        for k in range(N_SAMPLES):
            fields = f"{'ABC'[k // 10]}{k % 10 + 1:02},{x[plate, marker, k]},{y[plate, marker, k]}"
            lines.append(f"S{k},m{marker},P{plate},{fields},{['X:X', 'X:Y', 'Y:Y'][k % 3]}")
        lines.append(f"NTC,m{marker},P{plate},D01,20,20,")
        lines.append(f"NTC,m{marker},P{plate},D02,{900 if plate else 22},25,")
    (directory / "plates.csv").write_text("\n".join([*lines, ""]))
    (directory / "sheet.csv").write_text("sample,population\nS0,north\n<b>absent</b>,south\n")
    return allelo.call(
        directory / "plates.csv", directory / "out", samples=directory / "sheet.csv"
    ).folder


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    return {
        "array": call_array(tmp_path_factory.mktemp("array") / "out"),
        "plates": call_plates(tmp_path_factory.mktemp("plates")),
    }


@pytest.fixture
def open_review(page, templates, tmp_path):
    """Serve a copy of a template, or a directory, and open it. Return the result directory.

    Every request after those for the first plot has the delay.
    """
    with ExitStack() as stack:

        def open_page(source, search="", delay_seconds=DELAY_SECONDS):
            if isinstance(source, str):
                source = shutil.copytree(templates[source], tmp_path / "out")
            server = stack.enter_context(serve_review(source))
            page.goto(f"{server.url}#search={search}")
            expect(page.locator("#marker")).not_to_be_empty()
            server.delay_seconds = delay_seconds
            return source

        yield open_page
        page.goto("about:blank")  # before its server stops


def search_marker(page, text):
    page.keyboard.press("/")
    page.locator("#search").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("#marker")).not_to_be_empty()


def get_legend_items(page):
    return page.locator("#legend button")


def select_group(page, label):
    get_legend_items(page).filter(has=page.get_by_text(label, exact=True)).click()


def drag_pointer(page, *fractions, button="left"):
    """Drag through positions that are given as fractions of the canvas size."""
    box = page.locator("#plot").bounding_box()
    for index, (x, y) in enumerate(fractions):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down(button=button)
    page.mouse.up(button=button)


def draw_lasso(page, left, top, right, bottom):
    drag_pointer(page, (left, top), (right, top), (right, bottom), (left, bottom))


def wait_until_saved(page):
    expect(page.locator("#status")).not_to_contain_text("Saving")


def expect_notice(page, text):
    expect(page.locator("#notices")).to_contain_text(text)


def read_grades(directory):
    return [(item.marker, item.grade) for item in DecisionLog(directory).decisions]


def read_marker(directory, marker):
    """Return a marker's genotypes and qualities after review."""
    result = allelo.open_result(directory)
    row = result.store.markers["marker"].index_of(marker)
    return result.genotypes()[row].tolist(), result.qualities()[row].tolist()


class TestDelayedServer:
    def test_edits_made_during_a_save_are_all_applied(self, page, open_review):
        directory = open_review("array", "m1")
        for box, key in [
            ((0.7, 0.7, 0.999, 0.95), "0"),
            ((0.3, 0.3, 0.7, 0.7), "1"),
            ((0.01, 0.001, 0.3, 0.3), "2"),
        ]:
            draw_lasso(page, *box)
            page.keyboard.press(key)
        select_group(page, "no call")
        wait_until_saved(page)
        expect(page.locator("#selection-count")).to_have_text("10 selected")
        page.keyboard.press("3")
        wait_until_saved(page)
        assert read_marker(directory, "m1")[0] == [2, 0, 1] * 10
        assert len(DecisionLog(directory).decisions) == 4

    def test_search_typed_during_a_save_triggers_no_shortcut(self, page, open_review):
        directory = open_review("array", "m1")
        page.keyboard.type("f/SNP_A-1\n")
        expect(page.locator("#search")).to_have_value("SNP_A-1")
        expect(page.locator("#match-count")).to_have_text("No plot matches")
        page.keyboard.type("pf")
        expect_notice(page, "no plot is displayed")
        wait_until_saved(page)
        assert read_grades(directory) == [("m1", "fail")]

    def test_browser_shortcuts_and_keys_after_finish_decide_nothing(self, page, open_review):
        directory = open_review("array", "m1")
        for key in "Alt+f", "Control+Alt+p", "Alt+r":
            page.keyboard.press(key)
        expect(page.locator("#status")).to_be_empty()
        page.evaluate("""() => {
          document.getElementById("finish").click();
          document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "f", bubbles: true }));
        }""")
        expect_notice(page, "Did not fail m1, since the review is finishing.")
        assert read_grades(directory) == []

    def test_exact_name_opens_before_longer_names(self, page, open_review):
        open_review("array", "m")
        names = page.locator("#queue b").all_text_contents()
        assert names.index("m10") < names.index("m1")
        search_marker(page, "m1")
        expect(page.locator("#marker")).to_have_text("m1")

    def test_double_click_or_bounced_key_grades_one_plot(self, page, open_review):
        directory = open_review("array")
        names = page.locator("#queue b").all_text_contents()
        for index in 2, 1, 0:  # once cached, these plots open at once
            page.locator("#queue button").nth(index).click()
            expect(page.locator("#marker")).to_have_text(names[index])
        page.dblclick("#pass", delay=REACTION_MS)
        expect(page.locator("#marker")).to_have_text(names[1])
        page.wait_for_timeout(REACTION_MS)
        page.evaluate("""async () => {
          for (const key of "fp") {
            document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
            for (let tick = 0; tick < 20; tick++) await null; // lets the next plot open
          }
        }""")
        expect_notice(page, "had only just appeared")
        expect(page.locator("#marker")).to_have_text(names[2])
        page.wait_for_timeout(REACTION_MS)
        page.keyboard.press("f")
        wait_until_saved(page)
        assert read_grades(directory) == list(zip(names, ["pass", "fail", "fail"], strict=False))

    def test_second_tab_cannot_overwrite_or_undo_the_first(self, page, open_review):
        directory = open_review("array", "m1")
        other = page.context.new_page()
        other.goto(page.url)
        select_group(other, "AB")
        other.evaluate("window.onfocus = null")  # as for two windows side by side
        select_group(page, "AB")
        page.keyboard.press("3")
        wait_until_saved(page)
        other.keyboard.press("1")
        expect_notice(other, "Another tab changed m1")
        expect(get_legend_items(other)).to_have_text(["AA10", "BB20"])
        other.keyboard.press("u")
        expect_notice(other, "Another tab made the last decision")
        assert read_marker(directory, "m1")[0] == [0, 2, 2] * 10
        page.keyboard.press("u")
        wait_until_saved(page)
        search_marker(other, "M1")  # a new list must not show the cached marker
        expect(get_legend_items(other)).to_have_text(["AA10", "AB10", "BB10"])
        other.close()

    def test_unchanged_calls_keep_their_quality(self, page, open_review, templates):
        directory = open_review("array", "m1")
        select_group(page, "AA")
        page.keyboard.press("1")
        expect_notice(page, "the points have those calls")
        draw_lasso(page, 0.3, 0.3, 0.999, 0.95)
        page.keyboard.press("1")
        expect(page.locator("#status")).to_have_text("Saved: set 10 calls of m1 to AA.")
        stored = read_marker(templates["array"], "m1")
        assert read_marker(directory, "m1")[1][:3] == [stored[1][0], -1, stored[1][2]]
        draw_lasso(page, 0.3, 0.3, 0.7, 0.7)
        page.keyboard.press("2")
        wait_until_saved(page)
        assert read_marker(directory, "m1") == stored

    def test_clusters_shift_on_sex_chromosomes_with_called_males(self, page, open_review):
        directory = open_review("array", "onX")
        page.keyboard.press("]")
        search_marker(page, "onY")
        expect(get_legend_items(page)).to_have_text(["AA15", "no Y expected15"])
        page.keyboard.press("]")
        wait_until_saved(page)
        assert read_marker(directory, "onX")[0][:4] == [2, 0, 1, 0]
        assert read_marker(directory, "onY")[0][:4] == [-1, 2, -1, 2]

    def test_edit_that_a_corrected_sex_excludes_is_not_counted(self, page, open_review):
        directory = open_review("array", "onX")
        page.keyboard.press("]")  # the AA females become AB, and the AB females BB
        wait_until_saved(page)
        result = allelo.open_result(call_array(directory, sexes=("M", "M")))
        assert 1 not in result.store.manual_calls["genotype"]
        assert any("Did not apply 7 edits" in note for note in result.summary.notes)

    def test_edit_that_makes_replicates_conflict_is_reported(self, page, open_review):
        directory = open_review("plates", "P0")
        marker = page.locator("#marker").inner_text().split()[0]
        page.get_by_label("P0 A01: S0").click()
        page.keyboard.press("2")
        expect_notice(page, "1 sample (S0) without a genotype: P0 A01 is AB, P1 A01 is AA.")
        assert read_marker(directory, marker)[0][0] == -1
        page.click("text=Overlaid")
        select_group(page, "AA")
        page.keyboard.press("2")
        wait_until_saved(page)
        assert read_marker(directory, marker)[0][0] == 1

    def test_wells_of_a_failed_plot_have_their_own_status(self, page, open_review):
        directory = open_review("plates", "P0")
        page.keyboard.press("f")
        wait_until_saved(page)
        allelo.open_result(directory).export()
        statuses = pl.read_csv(directory / "wells.tsv", separator="\t")["status"].to_list()
        assert (statuses.count("failed in review"), statuses.count("ambiguous")) == (N_SAMPLES, 0)

    def test_undo_after_a_refused_edit_is_cancelled(self, page, open_review):
        directory = open_review("plates", "m0")
        page.keyboard.press("f")
        wait_until_saved(page)
        page.keyboard.press("ArrowUp")
        select_group(page, "AA")
        page.keyboard.type("2u")
        expect_notice(page, "Pass it before")
        expect_notice(page, "Did not undo")
        expect(get_legend_items(page).first).to_have_text("AA10")
        assert read_grades(directory) == [("m0", "fail")]


def test_command_serves_while_the_browser_runs_and_finish_updates_files(page, templates, tmp_path):
    directory = shutil.copytree(templates["array"], tmp_path / "out")
    allelo.open_result(directory).export("matrix")
    browser = tmp_path / "terminal-browser"  # records its argument, and waits for end of input
    browser.write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\nread line\n')
    browser.chmod(0o700)
    with subprocess.Popen(
        [sys.executable, "-m", "allelo", "review", directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"BROWSER": str(browser)},
    ) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0]
            page.goto(f"{url}#search=m1")
            select_group(page, "AB")
            page.goto((tmp_path / "opened").read_text().strip())
            page.wait_for_url(f"{url}*")
            search_marker(page, "m1")
            select_group(page, "AB")
            page.keyboard.press("3")
            page.click("#finish")
            expect(page.locator("#status")).to_contain_text("Finished")
            assert server.wait(120) == 0
        finally:
            server.kill()
    assert "m1\t0\t2\t2\t0" in (directory / "genotypes.tsv").read_text()


def test_stopped_server_is_reported_and_the_edit_withdrawn(page, templates, tmp_path):
    with serve_review(shutil.copytree(templates["array"], tmp_path / "out")) as server:
        page.goto(f"{server.url}#search=m1")
        select_group(page, "AB")
    page.route("**/*", lambda route: route.abort())  # also ends connections that were kept alive
    page.keyboard.press("3")
    expect_notice(page, "Could not set 10 calls of m1. allelo review has stopped.")
    expect(get_legend_items(page)).to_have_text(["AA10", "AB10", "BB10"])


def test_zoom_pan_and_selection_modifiers(page, open_review):
    open_review("array", "m1", delay_seconds=0)
    count = page.locator("#selection-count")
    draw_lasso(page, 0.01, 0.001, 0.999, 0.95)
    expect(count).to_have_text("30 selected")
    page.keyboard.down("Alt")
    draw_lasso(page, 0.3, 0.3, 0.7, 0.7)
    page.keyboard.up("Alt")
    expect(count).to_have_text("20 selected")
    page.keyboard.type("++")
    draw_lasso(page, 0.01, 0.001, 0.999, 0.95)
    expect(count).to_have_text("10 selected")  # only the heterozygotes are in view
    drag_pointer(page, (0.95, 0.5), (0.05, 0.5), button="right")
    draw_lasso(page, 0.01, 0.001, 0.999, 0.95)
    expect(count).to_have_text("drag around points")
    page.keyboard.press("z")
    page.click("text=P-plot")
    draw_lasso(page, 0.01, 0.001, 0.3, 0.95)  # allele B lies to the left in this view
    page.keyboard.type("0]")
    expect(get_legend_items(page)).to_have_text(["AB10", "BB10", "no call10"])


def test_reload_keeps_the_position_and_undo_names_its_action(page, open_review):
    open_review("array", "m", delay_seconds=0)
    page.fill("#highlight", "s1")
    page.keyboard.press("Enter")
    page.get_by_text("m7", exact=True).click()
    select_group(page, "AB")
    page.keyboard.type("3c")
    expect(page.locator("#queue [aria-current=true] .edited")).to_be_visible()
    page.wait_for_url(re.compile("colourMode"))
    page.reload()
    expect(page.locator("#marker")).to_have_text("m7")
    expect(page.locator("#legend")).to_contain_text("set in review10")
    search_marker(page, HTML_NAME)
    expect(page.locator("#highlight-count")).to_have_text("1 point")
    assert page.locator("img").count() == 0
    page.keyboard.press("u")
    expect(page.locator("#status")).to_have_text("Undone: set 10 calls of m7 to BB.")
    expect(page.locator("#marker")).to_have_text("m7")


def test_gallery_grades_many_plots_as_one_action(page, open_review):
    directory = open_review("array", "m1", delay_seconds=0)
    names = page.locator("#queue b").all_text_contents()
    page.keyboard.press("g")
    page.locator("#gallery .drawn").nth(1).click()
    page.locator("#gallery .drawn").nth(3).click(modifiers=["Shift"])
    page.keyboard.press("f")
    expect(page.locator("#status")).to_have_text("Saved: failed 3 plots.")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#pass-listed")
    expect(page.locator("#status")).to_have_text("Saved: passed 8 plots.")
    expect(page.locator("#gallery .reviewed.fail")).to_have_count(3)
    page.keyboard.press("u")
    expect(page.locator("#status")).to_have_text("Undone: passed 8 plots.")
    expect(page.locator("#gallery .reviewed")).to_have_text(["failed"] * 3)
    assert read_grades(directory) == [(name, "fail") for name in names[1:4]]


def test_sample_table_sorts_and_excludes(page, open_review):
    directory = open_review("array", "m1", delay_seconds=0)
    page.click("#tabs >> text=Samples")
    for expected in "S0", "S29":
        page.get_by_role("button", name=re.compile("^Sample( ▲)?$")).click()
        expect(page.locator("tbody .link").first).to_have_text(expected)
    expect(page.locator("tbody tr").first).to_contain_text("100.00%")
    page.get_by_role("button", name="Exclude").first.dblclick()
    expect(page.locator("#status")).to_have_text("Saved: excluded sample S29.")
    page.get_by_text("S29", exact=True).click()
    expect(get_legend_items(page)).to_have_text(["AA10", "AB10", "BB9", "excluded in review1"])
    expect(page.locator("#highlight-count")).to_have_text("1 point")
    assert allelo.open_result(directory).summary.set_aside == {"S29": "excluded in review"}


def test_plate_views_link_wells_replicates_controls_and_diagnostics(page, open_review):
    directory = open_review("plates", "P1", delay_seconds=0)
    controls = ["no-template control1", "amplified control1"]
    expect(get_legend_items(page)).to_have_text(["AA10", "AB10", "BB10", *controls])
    page.get_by_label("P1 A02: S1").hover()
    details = r"S1.*P1 A02.*AB, GQ.*InstrumentAB.*ReplicateP0 A02: AB"
    expect(page.locator("#tooltip")).to_have_text(re.compile(details))
    page.click("text=Side by side")
    for text, expected in ("a2", "2 points"), ("P0 A2", "1 point"), ("p0", "32 points"):
        page.fill("#highlight", text)
        expect(page.locator("#highlight-count")).to_have_text(expected)
    page.select_option("#colour-mode", "plate")
    expect(page.locator("#legend")).to_contain_text("P030P130")
    expect(page.locator("#colour-mode")).to_contain_text("Instrument's call")
    page.click("#tabs >> text=Diagnostics")
    expect(page.locator("#diagnostics")).to_contain_text("What to do: Look for contamination")
    expect(page.locator("#diagnostics .message")).to_have_text(
        allelo.open_result(directory).summary.notes
    )
    expect(page.locator("#diagnostics")).to_contain_text("<b>absent</b>")


def test_page_opens_a_result_of_full_array_size(page, open_review, tmp_path):
    x, y = simulate_signal(np.tile(np.arange(12) % 3, (2048, 1)))
    directory = tmp_path / "out"
    allelo.call_arrays(x, y, output=directory)
    tile_result(directory, 700_000)
    open_review(directory, delay_seconds=0)
    expect(page.locator("#match-count")).to_have_text("1\N{EN DASH}60 of 700,000 plots")
    page.locator("#queue button").last.click()
    expect(page.locator("#marker")).not_to_be_empty()
    page.keyboard.press("f")
    expect(page.locator("#match-count")).to_contain_text("61\N{EN DASH}120")
    search_marker(page, "rs1037")
    expect(page.locator("#marker")).to_have_text("rs1037")
    wait_until_saved(page)
    assert len(read_grades(directory)) == 1
