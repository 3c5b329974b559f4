"""Apply review decisions to a cohort as it is read. Stored arrays never change."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_count, format_name_list
from allelo.curation.decision_log import DECISION_LOG_FILE, Decision, DecisionLog
from allelo.curation.decision_matching import match_calls, match_exclusions, match_grades
from allelo.curation.grades import build_variant_filters, read_plot_grades
from allelo.curation.patched_reader import Patch, PatchedReader
from allelo.genetics.genotypes import (
    NO_CALL,
    Calls,
    call_from_posteriors,
    compute_consensus_calls,
    compute_consensus_posteriors,
)
from allelo.genetics.observations import WellFlag
from allelo.numerics.array_types import Integers
from allelo.store.cohort import Cohort
from allelo.store.genotype_codec import encode_genotypes


def open_reviewed_cohort(path: Path) -> Cohort:
    """Open a complete result, with the decisions in its review log applied."""
    cohort = Cohort.from_result(path)
    return apply_decisions(cohort, DecisionLog(cohort.arrays.directory).decisions)


def apply_decisions(stored: Cohort, decisions: Sequence[Decision]) -> Cohort:
    """Return a view of ``stored`` with the grades, calls and exclusions of ``decisions``.

    A later decision overrides an earlier one. A manual call has no quality and a posterior of 1,
    unless it equals the stored call, which is then left as it is.
    """
    if not decisions:
        return stored
    grades = match_grades(stored, decisions)
    is_matched = pl.all_horizontal(pl.col("row", "plot").is_not_null())
    manual_grades = _select_latest(grades.filter(is_matched))["row", "plot", "grade"]
    edits, unapplied_markers = match_calls(stored, decisions)
    unapplied_markers += _select_latest(grades).filter(~is_matched)["marker"].to_list()
    excluded, unapplied_samples = match_exclusions(stored, decisions)

    reader = PatchedReader(stored, excluded)
    excluded_names = stored.samples["sample"].gather(excluded)
    withdrawn = _withdraw_failed_plots(stored, manual_grades, excluded, reader)
    edits = edits.filter("is_changed", ~pl.col("sample").is_in(excluded_names.implode()))
    edits = edits.join(withdrawn, on=["row", "observation"], how="anti", maintain_order="left")
    changes = pl.concat([edits, withdrawn], how="diagonal")
    for (row,), marker_changes in changes.partition_by("row", as_dict=True).items():
        for name, patch in _derive_patches(stored, row, marker_changes).items():
            reader.patches[name][row] = patch

    diagnostics = [_describe_applied(len(manual_grades), len(edits), excluded_names)]
    if unapplied_markers or unapplied_samples:
        diagnostics.append(_describe_unapplied(unapplied_markers, unapplied_samples))
    reviewed = Cohort(reader, manual_grades, diagnostics, edits["row", "observation", "genotype"])
    reviewed.markers = stored.markers  # slow to read again
    rows = manual_grades["row"].unique().sort().to_numpy()
    filters = build_variant_filters(read_plot_grades(reviewed, rows), rows)
    for index, row in enumerate(rows.tolist()):
        reader.patches["variant_filter"][row] = Patch(np.arange(filters.shape[1]), filters[index])
    return reviewed


def _select_latest(grades: pl.DataFrame) -> pl.DataFrame:
    return grades.unique(["marker", "plate"], keep="last", maintain_order=True)


def _withdraw_failed_plots(
    stored: Cohort, manual_grades: pl.DataFrame, excluded: Integers, reader: PatchedReader
) -> pl.DataFrame:
    """Flag the wells of failed plots in ``reader``, and return the edits that uncall them.

    Arrays need neither, since a VCF filter marks a whole marker.
    """
    schema = {"row": pl.UInt32, "observation": pl.Int64}
    wells = [pl.DataFrame(schema=schema)]
    failed = manual_grades.filter(pl.col("grade") == "fail", stored.layout.has_wells)
    for row, plots in failed.group_by("row").agg("plot").iter_rows():
        rows = slice(row, row + 1)
        (sample,), (plate,), _ = stored.read_observations(rows)
        is_withdrawn = np.isin(plate, plots) & (sample >= 0)
        is_expected = (stored.get_ploidy(rows)[0] > 0) & ~stored.is_failed
        is_expected[excluded] = False
        has_no_flag = stored.read("observation_flag", rows)[0] == WellFlag.NONE
        columns = np.flatnonzero(is_withdrawn & is_expected[sample.clip(0)] & has_no_flag)
        reader.patches["observation_flag"][row] = Patch(
            columns, np.array(WellFlag.FAILED_IN_REVIEW)
        )
        wells.append(
            pl.DataFrame({"row": row, "observation": np.flatnonzero(is_withdrawn)}).cast(
                pl.Schema(schema)
            )
        )
    return pl.concat(wells).with_columns(genotype=pl.lit(NO_CALL, pl.Int8))


def _derive_patches(stored: Cohort, row: int, edits: pl.DataFrame) -> dict[str, Patch]:
    """Return the patch to each array that follows from editing one marker's observations."""
    rows, columns = slice(row, row + 1), edits["observation"].to_numpy()
    sample, ploidy = stored.read_observations(rows).sample, stored.get_ploidy(rows)
    observed = stored.layout.read_observation_genotypes(rows, stored.read_genotypes(rows))
    observed[0, columns] = edits["genotype"].to_numpy()
    quality = stored.layout.read_observation_qualities(rows)
    quality[0, columns] = edits["quality"].fill_null(NO_CALL).to_numpy()
    calls = _combine_observations(observed, quality, sample, ploidy, stored.max_ploidy)
    index_b = stored.allele_b_index[rows]
    alleles = encode_genotypes(calls.genotype, ploidy, index_b, stored.max_ploidy)
    refitted = edits.filter(pl.col("posterior").list.len() == stored.max_ploidy + 1)
    for column, posterior in refitted["observation", "posterior"].iter_rows():
        if calls.genotype[index := (0, sample[0, column])] == observed[0, column]:
            calls.quality[index], calls.posterior[index] = quality[0, column], posterior
    samples = np.unique(sample[0, columns])
    return {
        "observation_genotype": Patch(columns, observed[0, columns]),
        "observation_quality": Patch(columns, quality[0, columns]),
        "call_genotype": Patch(samples, alleles[0, samples]),
        "call_GQ": Patch(samples, calls.quality[0, samples]),
        "posterior": Patch(samples, calls.posterior[0, samples]),
    }


def _combine_observations(
    genotype: Integers, quality: Integers, sample: Integers, ploidy: Integers, max_ploidy: int
) -> Calls:
    """Return the samples' calls at one marker, from arrays of shape (1, observations).

    A call without a quality is manual, and gives its sample's call a posterior of 1 and no quality.
    Other samples keep the mean error probability of their called wells. ``ploidy`` is by sample.
    """
    calls = compute_consensus_calls(genotype, sample, ploidy, max_ploidy)
    is_called, is_manual = genotype >= 0, (genotype >= 0) & (quality < 0)
    # The outlier probability is shared by all genotypes, so it exceeds the error probability.
    outlier = 10 ** (quality / -10) * (1 + 1 / ploidy[0, sample.clip(0)].clip(1))
    posteriors = (genotype[..., None] == np.arange(max_ploidy + 1)) * (1 - outlier[..., None])
    means = compute_consensus_posteriors(posteriors, is_called, sample, ploidy.shape[1])
    weighted = call_from_posteriors(means, ploidy, threshold=0)
    is_automatic = calls.genotype >= 0
    is_automatic[0, sample[is_manual]] = False
    return Calls(
        calls.genotype,
        np.where(is_automatic, weighted.quality, np.int8(NO_CALL)),
        np.where(is_automatic[..., None], weighted.posterior, calls.posterior),
    )


def _describe_applied(n_grades: int, n_calls: int, excluded: pl.Series) -> Diagnostic:
    message = f"Review set {format_count(n_grades, 'grade')} and {format_count(n_calls, 'call')}"
    message += f", and excluded {format_name_list(excluded, 'sample')}." if len(excluded) else "."
    return make_diagnostic("review_applied", message, severity="info", samples=excluded)


def _describe_unapplied(markers: list[str], samples: list[str]) -> Diagnostic:
    """Return a warning, given the marker of each grade or call and the sample of each exclusion."""
    count, distinct = format_count(len(markers) + len(samples), "edit"), dict.fromkeys(markers)
    names_by_noun = {"marker": list(distinct), "excluded sample": samples}
    subjects = (format_name_list(names, noun) for noun, names in names_by_noun.items() if names)
    message = (
        f"Did not apply {count} from review, of {' and '.join(subjects)}: the measurements "
        "reviewed are not in this run, or the sample's sex or ploidy now excludes the genotype. "
        f"{DECISION_LOG_FILE} keeps every decision."
    )
    return make_diagnostic("review_not_applied", message, samples=samples, markers=distinct)
