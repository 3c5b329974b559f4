"""Count the wells of each plot of a plate assay, diagnose its controls, and list its reruns."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from allelo.core.diagnostic_codes import DiagnosticCode
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_count, format_name_list, format_percentage, truncate_list
from allelo.execution.executor import Executor
from allelo.genetics.genotypes import GENOTYPE_NAMES
from allelo.quality.counts import build_call_rate_expression
from allelo.store.cohort import Cohort
from allelo.store.observation_table import build_observation_table

_SYSTEMATIC_ERROR_FRACTION = 0.25
"""Above this fraction, discordant replicates or controls indicate a mix-up, not bad wells."""
_MIN_REPLICATED_WELLS = 10
_MIN_DISCORDANT_CONTROLS = 3
_LOW_CALL_RATE = 0.9
_CONFLICT, _KNOWN_MISMATCH = "replicates conflict", "unlike the known genotype"


def build_plot_table(wells: pl.DataFrame) -> pl.DataFrame:
    """Aggregate a plate assay's observation table to a row of counts per marker and plate."""
    call, status, role = pl.col("call"), pl.col("status"), pl.col("role")
    # A polyploid heterozygote counts as AB, which is also all that an instrument can call it.
    zygosity = call.str.head(1) + call.str.tail(1)
    conditions = {
        **{f"n_{name.lower()}": zygosity == name for name in GENOTYPE_NAMES.values()},
        "n_attempted": role == "sample",
        "n_ambiguous": status == "ambiguous",
        "n_no_signal": status.is_in(["no signal", "no reading"]) & (role != "blank"),
        "n_failed_spots": (status == "failed control spots") & (role != "blank"),
        "n_blanks": role == "blank",
        "n_amplified_blanks": status == "amplified",
        "n_replicated": pl.col("replicates").is_not_null(),
        "n_in_conflict": pl.col("replicates") == "conflict",
        "n_known": call.is_not_null() & pl.col("known").is_not_null(),
        "n_unlike_known": call != pl.col("known"),
        "n_instrument_calls": pl.col("instrument_call").is_not_null(),
        "n_like_instrument": zygosity == pl.col("instrument_call"),
        "n_unlike_instrument": zygosity != pl.col("instrument_call"),
    }
    plots = wells.select("marker", "plate", **conditions)
    plots = plots.group_by("marker", "plate", maintain_order=True).sum()
    return plots.insert_column(2, build_call_rate_expression())


def compute_well_statistics(
    cohort: Cohort, samples: pl.DataFrame, executor: Executor
) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
    """Return ``build_plot_table`` and ``build_rerun_table`` for all markers; None for arrays."""
    if not cohort.layout.has_wells:
        return None, None
    blocks = executor.map_stage("Checking plates", partial(_summarise_block, cohort), cohort.blocks)
    plots, failed_wells = map(pl.concat, zip(*blocks, strict=True))
    return plots, build_rerun_table(failed_wells, samples, compute_low_call_rate(cohort, samples))


def detect_plate_mix_ups(plots: pl.DataFrame) -> Iterator[Diagnostic]:
    """Yield an error for each sign in a plot table that wells are systematically mislabelled."""
    total = _sum_counts(plots)
    n_replicated, n_in_conflict = total["n_replicated"], total["n_in_conflict"]
    if n_replicated >= _MIN_REPLICATED_WELLS and _have_systematic_conflicts(plots):
        message = (
            f"Replicates conflict systematically: {n_in_conflict:,} of the "
            f"{format_count(n_replicated, 'well')} that share a sample and an assay disagree. "
            "The wells may hold different assays or samples: name them with --layout."
        )
        yield make_diagnostic("systematic_replicate_conflicts", message, severity="error")
    if not total["n_unlike_known"]:
        return
    plates = _select_discordant_plates(plots).filter(
        pl.col("n_unlike_known") >= _MIN_DISCORDANT_CONTROLS,
        pl.col("n_unlike_known") > _SYSTEMATIC_ERROR_FRACTION * pl.col("n_known"),
    )
    if len(plates):
        message = (
            f"Known controls differ systematically on {_format_plates(plates)}. "
            "Check for a rotated or mislabelled plate."
        )
        names = plates["plate"].drop_nulls()
        yield make_diagnostic("plate_mix_up", message, severity="error", plates=names)


def collect_plate_diagnostics(plots: pl.DataFrame) -> Iterator[Diagnostic]:
    """Yield what a plot table shows about uncalled wells, controls and replicates."""
    total = _sum_counts(plots)
    if n_wells := total["n_no_signal"]:
        message = f"{format_count(n_wells, 'well')} gave no signal."
        yield make_diagnostic("wells_without_signal", message, severity="info")
    if n_wells := total["n_ambiguous"]:
        text = "had a signal, but could not be placed in a cluster."
        yield Diagnostic("ambiguous_wells", "info", f"{format_count(n_wells, 'well')} {text}")
    if n_wells := total["n_failed_spots"]:
        readings = format_count(n_wells, "reading")
        message = f"Did not call {readings} from wells whose control spots failed."
        yield make_diagnostic("failed_control_spots", message)
    if n_amplified := total["n_amplified_blanks"]:
        controls = format_count(total["n_blanks"], "no-template control")
        text = f"{n_amplified:,} of {controls} amplified, in"
        yield _flag_plots("amplified_controls", text, plots, "n_amplified_blanks")
    if not total["n_blanks"]:
        message = "No well is marked as a no-template control, so contamination would go unseen."
        yield make_diagnostic("missing_no_template_controls", message)
    if n_in_conflict := total["n_in_conflict"]:
        wells = format_count(total["n_replicated"], "well")
        text = f"Replicates conflict in {n_in_conflict:,} of {wells}, in"
        yield _flag_plots("replicate_conflicts", text, plots, "n_in_conflict")
    if total["n_unlike_known"]:
        plates = _select_discordant_plates(plots)
        message = f"Known controls differ on {_format_plates(plates)}."
        yield make_diagnostic("discordant_controls", message, plates=plates["plate"].drop_nulls())


def compare_instrument_calls(plots: pl.DataFrame) -> Iterator[Diagnostic]:
    """Yield how a plot table's calls agree with those in the input, if it has any."""
    total = _sum_counts(plots)
    if n_input_calls := total["n_instrument_calls"]:
        n_both = total["n_like_instrument"] + total["n_unlike_instrument"]
        text = (
            f"Of {format_count(n_input_calls, 'well')} with a call in the input, "
            f"{format_percentage(n_both / n_input_calls, 1)} were called here, "
            f"{format_percentage(total['n_like_instrument'] / max(n_both, 1), 1)} of them alike"
        )
        if total["n_unlike_instrument"]:
            text += "; they differ in"
            yield _flag_plots("instrument_discordance", text, plots, "n_unlike_instrument")
        else:
            yield make_diagnostic("instrument_concordance", f"{text}.", severity="info")


def _sum_counts(plots: pl.DataFrame) -> dict[str, int]:
    return {column.name: int(column.sum()) for column in plots if column.name.startswith("n_")}


def _have_systematic_conflicts(plots: pl.DataFrame) -> bool:
    """Return whether many of the replicated wells conflict, at most of the markers."""
    markers = plots.group_by("marker").agg(pl.sum("n_replicated", "n_in_conflict"))
    is_systematic = pl.col("n_in_conflict") > _SYSTEMATIC_ERROR_FRACTION * pl.col("n_replicated")
    return bool(markers.select(is_systematic.mean() > 0.5).item())


def _summarise_block(cohort: Cohort, block: slice) -> tuple[pl.DataFrame, pl.DataFrame]:
    wells = build_observation_table(cohort, block)
    return build_plot_table(wells), select_failed_wells(wells)


def _flag_plots(code: DiagnosticCode, text: str, plots: pl.DataFrame, column: str) -> Diagnostic:
    """Return a warning of ``text`` and the plots with a count in ``column``, highest first."""
    flagged = plots.filter(pl.col(column) > 0).sort(column, descending=True, maintain_order=True)
    keys = ["marker"] if plots["plate"].n_unique() == 1 else ["marker", "plate"]
    names = flagged.select(pl.concat_str(keys, separator=" on ", ignore_nulls=True)).to_series()
    markers, plates = (
        values.drop_nulls().unique(maintain_order=True) for values in flagged["marker", "plate"]
    )
    message = f"{text} {format_name_list(names, 'plot')}."
    return make_diagnostic(code, message, markers=markers, plates=plates)


def _select_discordant_plates(plots: pl.DataFrame) -> pl.DataFrame:
    """Return the counts of the plates on which known controls differ, highest first."""
    plates = plots.group_by("plate", maintain_order=True).agg(pl.sum("n_known", "n_unlike_known"))
    plates = plates.filter(pl.col("n_unlike_known") > 0)
    return plates.sort("n_unlike_known", descending=True, maintain_order=True)


def _format_plates(plates: pl.DataFrame) -> str:
    descriptions = (
        f"{plate or 'unnamed'}: {n_discordant:,} of {n_known:,} calls"
        for plate, n_known, n_discordant in plates.rows()
    )
    return f"{format_count(len(plates), 'plate')} ({truncate_list(descriptions)})"


def select_failed_wells(wells: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of an observation table that leave a sample without a reliable genotype.

    The columns are ``sample``, ``marker``, ``plate``, ``well`` and ``reason``.
    """
    is_missing = pl.col("consensus").is_null() & (pl.col("status") != "called")
    reason = (
        pl.when(pl.col("replicates") == "conflict")
        .then(pl.lit(_CONFLICT))
        .when(pl.col("call") != pl.col("known"))
        .then(pl.lit(_KNOWN_MISMATCH))
        .when(is_missing & (pl.col("role") != "blank"))
        .then("status")
    )
    return wells.select("sample", "marker", "plate", "well", reason=reason).drop_nulls("reason")


def compute_low_call_rate(cohort: Cohort, samples: pl.DataFrame) -> float:
    """Return the call rate that marks a poor sample, given the contents of ``samples.tsv``.

    It is 90% or, since even good polyploid samples lack many dosages, 90% of their median.
    """
    if not cohort.is_polyploid:
        return _LOW_CALL_RATE
    median = samples.filter(pl.col("failure").is_null()).select(pl.median("call_rate")).item()
    return _LOW_CALL_RATE * float(median or 1)


def build_rerun_table(
    failed_wells: pl.DataFrame, samples: pl.DataFrame, max_call_rate: float
) -> pl.DataFrame:
    """Return ``rerun.tsv``, by ascending call rate. ``samples`` holds ``samples.tsv``.

    A sample is listed if its call rate is at most ``max_call_rate``, if its replicates conflict, or
    if a call differs from its known genotype.
    """
    is_low = pl.col("call_rate").fill_null(0) <= max_call_rate
    is_discordant = pl.col("reason").is_in([_CONFLICT, _KNOWN_MISMATCH]).any().over("sample")
    return (
        samples.select("sample", "call_rate", "failure")
        .join(failed_wells, on="sample", maintain_order="left_right")
        .filter(is_low | is_discordant)
        .group_by("sample", maintain_order=True)
        .agg(
            pl.first("call_rate"),
            reasons=_join_distinct(pl.coalesce("failure", "reason")),
            wells=_join_distinct(pl.concat_str("plate", "well", separator=" ", ignore_nulls=True)),
            n_markers=pl.n_unique("marker"),
            markers=_join_distinct(pl.col("marker")),
        )
        .sort("call_rate", maintain_order=True)
    )


def _join_distinct(values: pl.Expr) -> pl.Expr:
    return values.drop_nulls().unique(maintain_order=True).str.join(", ")
