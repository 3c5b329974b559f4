"""Describe decisions and their side effects to the reviewer."""

import polars as pl

from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.curation.decision_log import Transaction


def describe_transaction(transaction: Transaction) -> str:
    """Return a phrase in the past tense, such as ``set 10 calls of m1 to BB``."""
    first = transaction[0]
    if first.exclusion:
        verb = "excluded" if first.exclusion["is_excluded"] else "restored"
        return f"{verb} sample {first.exclusion['sample']}"
    is_single_plate = first.plate and len(transaction) == 1
    plot = f"{first.marker} on {first.plate}" if is_single_plate else first.marker
    if first.grade:
        subject = plot if len(transaction) == 1 else format_count(len(transaction), "plot")
        return f"{first.grade}ed {subject}"
    wells = [well for decision in transaction for well in decision.wells]
    n_calls = format_count(len(wells), "call")
    if any("posterior" in well for well in wells):
        return f"refitted {first.marker}, changing {n_calls}"
    calls = " and ".join(sorted({well["call"] or "no call" for well in wells}))
    return f"set {n_calls} of {plot} to {calls}"


def describe_replicate_conflicts(conflicts: pl.DataFrame) -> str:
    """Return a warning about the rows of an observation table whose samples lost their call."""
    samples = conflicts["sample"].unique(maintain_order=True)
    position = pl.concat_str("plate", "well", separator=" ", ignore_nulls=True)
    wells = conflicts.select(pl.format("{} is {}", position, "call")).to_series()
    return (
        f"Replicates now conflict, which leaves {format_name_list(samples, 'sample')} without a "
        f"genotype: {truncate_list(wells, 4)}. Correct or uncall the other wells."
    )
