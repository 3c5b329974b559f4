"""Gather the findings about each sample and plate into one status and its reasons."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic
from allelo.core.formatting import format_count
from allelo.numerics.array_types import Integers
from allelo.report.advice import get_advice


class Status(StrEnum):
    """What to do about a sample or a plate, from the most serious to the least."""

    FAILED = "Failed"
    RERUN = "Rerun"
    CHECK = "Check"
    PASS = "Pass"


class _Finding(NamedTuple):
    name: str | None
    status: Status
    reason: str


type _Row = Mapping[str, Any]
type _Rules = Mapping[str, tuple[Status, str | Callable[[_Row], str]]]
"""The status that each diagnostic code gives to those it names, and the reason for a table row."""

IS_UNDECLARED_DUPLICATE = (pl.col("inferred") == "same_individual") & (
    pl.col("declared").ne_missing("same_individual")
)
"""For the rows of ``related.tsv``."""
_STATUS_TYPE = pl.Enum(Status)
_RERUN_COLUMNS = "sample", "markers", "reasons", "wells"
_MAX_AFFECTED_FRACTION = 0.1  # of a plate's samples or reactions
_SEX_NAMES = {"M": "male", "F": "female"}


def _describe_contamination(sample: _Row) -> str:
    amount = "" if sample["contamination"] is None else f"{sample['contamination']:.1%} "
    source = sample.get("contamination_source")
    return f"{amount}foreign DNA" + (f", probably from {source}" if source else "")


def _describe_sex_mismatch(sample: _Row) -> str:
    stated, inferred = (
        _SEX_NAMES.get(sample[name], "unknown") for name in ("stated_sex", "inferred_sex")
    )
    return f"stated {stated}, but appears {inferred}"


_SAMPLE_RULES: _Rules = {
    "contamination": (Status.RERUN, _describe_contamination),
    "identity_mismatch": (Status.CHECK, "contradicts its declared identity or pedigree"),
    "sex_mismatch": (Status.CHECK, _describe_sex_mismatch),
    "sex_aneuploidy": (Status.CHECK, "sex chromosomes appear to be {karyotype}".format_map),
    "swapped_channels": (Status.CHECK, "its two channels are exchanged"),
    "ploidy_mismatch": (Status.CHECK, "its allele ratios suggest another ploidy"),
    "truncated_table": (Status.CHECK, "its input may be truncated"),
    "low_dm_call_rate": (Status.CHECK, "DM calls few of its markers"),
}
_PLATE_RULES: _Rules = {
    "plate_mix_up": (Status.CHECK, "it may be rotated or mislabelled"),
    "plate_effect": (
        Status.CHECK,
        "markers at which it differs from other plates: {n_plate_effects}".format_map,
    ),
}
_WELL_FAULTS = {
    "n_unlike_known": "controls differ from their known genotypes",
    "n_amplified_blanks": "no-template controls amplified",
    "n_in_conflict": "replicate wells conflict",
}
"""By column of ``plots.tsv``, which unlike a diagnostic also covers a plate without a name."""


def add_sample_statuses(
    samples: pl.DataFrame,
    diagnostics: Sequence[Diagnostic],
    *,
    min_call_rate: float,
    reruns: pl.DataFrame | None,
    related: pl.DataFrame,
) -> pl.DataFrame:
    """Add ``status`` and ``reasons``, and for plate assays the ``wells`` of ``rerun.tsv``.

    ``needs_check`` marks each called sample that has a finding of its own with ``Status.CHECK``,
    even beside a worse one.
    """
    names = samples["sample"].to_list()
    failures = {name: text for name, text in samples["sample", "failure"].rows() if text}
    findings = [_Finding(name, Status.FAILED, text) for name, text in failures.items()]
    run_errors = list(_find_run_errors(names, diagnostics))
    if reruns is not None:
        wells = {}
        for name, markers, reasons, positions in reruns[_RERUN_COLUMNS].rows():
            wells[name] = _join_first(positions.split(", "), limit=1)
            if name not in failures:
                reason = f"repeat {_join_first(markers.split(', '))} ({reasons})"
                findings.append(_Finding(name, Status.RERUN, reason))
        samples = samples.hstack([pl.Series("wells", list(map(wells.get, names)), pl.String)])
    elif samples["call_rate"].max() or not run_errors:  # or else the error withheld every call
        low = samples["sample"].filter(samples["call_rate"] < min_call_rate)
        findings += (_Finding(name, Status.RERUN, "low call rate") for name in low)
    findings += _apply_rules(_SAMPLE_RULES, diagnostics, samples, "sample")
    findings += _find_duplicates(_list_names(diagnostics, "duplicate_samples", "sample"), related)
    to_check = {item.name for item in findings if item.status == Status.CHECK} - failures.keys()
    samples = samples.hstack([pl.Series("needs_check", [name in to_check for name in names])])
    return _add_statuses(samples, names, findings + run_errors)


def add_plate_statuses(
    plates: pl.DataFrame,
    diagnostics: Sequence[Diagnostic],
    *,
    min_call_rate: float,
    samples: pl.DataFrame,
    plots: pl.DataFrame | None,
    grades: pl.DataFrame,
) -> pl.DataFrame:
    """Add ``status`` and ``reasons``, and sort the plates with the worst first.

    ``samples``, ``plots`` and ``grades`` are the fields of ``ReportData``.
    """
    names = plates["plate"].to_list()
    findings = [
        *(item for row in plates.to_dicts() for item in _find_plate_losses(row, min_call_rate)),
        *(
            _find_doubtful_arrays(samples, diagnostics)
            if plots is None
            else _find_plot_faults(plots, grades)
        ),
        *_apply_rules(_PLATE_RULES, diagnostics, plates, "plate"),
        *_find_run_errors(names, diagnostics),
    ]
    passed_fraction = 1 - pl.col("n_failed_samples") / pl.col("n_samples")
    return _add_statuses(plates, names, findings).sort(
        "status", pl.col("call_rate") * passed_fraction, maintain_order=True
    )


def find_statuses(table: pl.DataFrame, *statuses: Status) -> Integers:
    """Return the indices of the rows that have one of ``statuses``."""
    return np.flatnonzero([item in statuses for item in table["status"].to_list()])


def _find_plate_losses(plate: _Row, min_call_rate: float) -> Iterator[_Finding]:
    """Yield the first of a plate's failed samples, failed reactions and call rate that is bad."""
    status = Status.FAILED if plate["is_failed"] else Status.CHECK
    max_fraction = 0.5 if plate["is_failed"] else _MAX_AFFECTED_FRACTION
    for unit, noun in ("samples", "sample"), ("wells", "reaction"):
        n_failed, count = plate.get(f"n_failed_{unit}", 0), plate.get(f"n_{unit}", 0)
        if n_failed > max_fraction * count:
            reason = f"{n_failed:,} of {format_count(count, noun)} failed"
            yield _Finding(plate["plate"], status, reason)
            return
    if plate["is_failed"] or plate["call_rate"] < min_call_rate:
        yield _Finding(plate["plate"], status, f"low call rate ({plate['call_rate']:.1%})")


def _find_plot_faults(plots: pl.DataFrame, grades: pl.DataFrame) -> Iterator[_Finding]:
    """Yield the plates whose plots mostly fail, or whose controls or replicates are wrong."""
    counts = grades.group_by("plate").agg((pl.col("grade") == "fail").sum(), pl.len())
    for name, n_failed, n_plots in counts.rows():
        if 2 * n_failed > n_plots:
            reason = f"{n_failed:,} of {format_count(n_plots, 'plot')} failed"
            yield _Finding(name, Status.CHECK, reason)
    for column, reason in _WELL_FAULTS.items():
        names = set(plots["plate"].filter(plots[column] > 0))
        yield from (_Finding(name, Status.CHECK, reason) for name in names)


def _find_doubtful_arrays(
    samples: pl.DataFrame, diagnostics: Sequence[Diagnostic]
) -> Iterator[_Finding]:
    """Yield the plates with many samples to rerun or check. Duplicates are no fault of a plate."""
    if "plate" not in samples:
        return
    names = [name for code in _SAMPLE_RULES for name in _list_names(diagnostics, code, "sample")]
    is_doubtful = pl.col("needs_check") & pl.col("sample").is_in(names)
    is_doubtful |= pl.col("status") == Status.RERUN.value
    counts = samples.group_by("plate").agg(is_doubtful.sum(), pl.len())
    for name, n_doubtful, n_samples in counts.rows():
        if n_doubtful > _MAX_AFFECTED_FRACTION * n_samples:
            reason = f"{n_doubtful:,} of {format_count(n_samples, 'sample')} to rerun or check"
            yield _Finding(name, Status.CHECK, reason)


def _find_run_errors(
    names: Sequence[str | None], diagnostics: Sequence[Diagnostic]
) -> Iterator[_Finding]:
    """Yield for all of ``names`` each error that names no sample or plate, and so concerns all."""
    errors = (item for item in diagnostics if item.severity == "error")
    for code in dict.fromkeys(item.code for item in errors if not (item.samples or item.plates)):
        reason = f"error in the run: {get_advice(code).title.lower()}"
        yield from (_Finding(name, Status.CHECK, reason) for name in names)


def _list_names(diagnostics: Sequence[Diagnostic], code: str, key: str) -> set[str]:
    """Return the samples or plates, as ``key`` says, of the errors and warnings with ``code``."""
    matching = (item for item in diagnostics if item.code == code and item.severity != "info")
    return {
        name for item in matching for name in (item.samples if key == "sample" else item.plates)
    }


def _apply_rules(
    rules: _Rules, diagnostics: Sequence[Diagnostic], table: pl.DataFrame, key: str
) -> Iterator[_Finding]:
    for code, (status, reason) in rules.items():
        names = _list_names(diagnostics, code, key)
        if isinstance(reason, str):
            yield from (_Finding(name, status, reason) for name in names)
        elif names:
            rows = table.filter(pl.col(key).is_in(list(names))).iter_rows(named=True)
            yield from (_Finding(row[key], status, reason(row)) for row in rows)


def _find_duplicates(names: set[str], related: pl.DataFrame) -> Iterator[_Finding]:
    """Yield the first few undeclared duplicates of each of ``names`` that has any."""
    if not names:
        return
    pairs = related.filter(IS_UNDECLARED_DUPLICATE)["sample_1", "sample_2"].rows()
    duplicates = defaultdict(list)
    for first, second in pairs:
        duplicates[first].append(second)
        duplicates[second].append(first)
    for name in names & duplicates.keys():
        yield _Finding(name, Status.CHECK, f"same genotypes as {_join_first(duplicates[name])}")


def _add_statuses(
    table: pl.DataFrame, names: Sequence[str | None], findings: Iterable[_Finding]
) -> pl.DataFrame:
    """Give the row of each of ``names`` the status of its first finding, and every reason."""
    statuses: dict[str | None, str] = {}
    reasons: dict[str | None, str] = {}
    for name, status, reason in findings:
        statuses.setdefault(name, status.value)
        reasons[name] = f"{reasons[name]}; {reason}" if name in reasons else reason
    default = Status.PASS.value
    return table.hstack(
        [
            pl.Series("status", [statuses.get(name, default) for name in names], _STATUS_TYPE),
            pl.Series("reasons", list(map(reasons.get, names)), pl.String),
        ]
    )


def _join_first(names: Sequence[str], limit: int = 3) -> str:
    """Join the first ``limit`` of ``names``, and count the others."""
    return ", ".join(names[:limit]) + f" and {len(names) - limit} more" * (len(names) > limit)
