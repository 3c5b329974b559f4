"""Pair the readings of formats that give each dye of a well separately."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.errors import InputError
from allelo.core.formatting import truncate_list
from allelo.formats.delimited.table import normalise_column_name
from allelo.formats.intensities import IntensityBlock

_ALLELE_A_DYE = "fam"
_ALLELE_B_DYES = ("hex", "vic", "joe", "tet", "calgold540", "calorange560", "yakimayellow")
_REFERENCE_DYE = "rox"
_TARGET = re.compile(r"(?i)(.+?)[ _.:-]+(allele[ _]?[12abxy]|[a-z]{1,4}|[12])")
_GENERIC_NAME = re.compile(r"(?i)(allele|target|probe|snp|assay|primer|dye)?")

type _TargetPair = tuple[str | None, str | None]


class DyeReading(NamedTuple):
    """One dye's signal in one well. ``kind`` is the well's role, such as NTC."""

    well: str
    sample: str | None
    kind: str | None
    dye: str | None
    target: str | None
    value: float


_ABSENT_READING = DyeReading("", None, None, None, None, math.nan)


def pair_dye_readings(
    file: object, readings: Sequence[DyeReading], messages: list[str], table: int = 0
) -> IntensityBlock:
    """Return a row for each well of a plate, as input for ``interpret_wells``.

    ``table`` is the plate's index in ``file``, which errors name. A plate has so few wells that
    Python pairs them several times faster than Polars does.
    """
    dyes = list(filter(None, dict.fromkeys(reading.dye for reading in readings)))
    a_dyes, b_dyes = _choose_dyes(file, dyes)
    unused = [dye for dye in dyes if dye not in a_dyes + b_dyes and dye.lower() != _REFERENCE_DYE]
    if unused:
        messages.append(f"read {a_dyes[0]} and {b_dyes[0]}, and left out {truncate_list(unused)}")
    first, second = (
        _index_by_well(file, (reading for reading in readings if reading.dye in names))
        for names in (a_dyes, b_dyes)
    )
    wells = list(first | second)
    pairs = [
        (first.get(well, _ABSENT_READING), second.get(well, _ABSENT_READING)) for well in wells
    ]
    for a, b in pairs:
        if a.sample != b.sample and a.sample and b.sample:
            cause = f"well {a.well} holds {a.sample!r} for one dye and {b.sample!r} for the other"
            raise InputError(file, cause, "Give both dyes of one run")
    text: dict[str, Sequence[str | None]] = {
        "well": wells,
        "sample": [a.sample or b.sample for a, b in pairs],
        "kind": [a.kind or b.kind for a, b in pairs],
        **_name_assays([(a.target, b.target) for a, b in pairs], dyes),
    }
    columns = [pl.Series(name, cells, pl.String) for name, cells in text.items()]
    rows = pl.DataFrame([pl.Series("table", np.full(len(wells), table, np.int32)), *columns])
    signal = np.array([reading.value for pair in pairs for reading in pair], np.float32)
    return IntensityBlock(rows, signal.reshape(-1, 1, 2))


def _choose_dyes(file: object, dyes: list[str]) -> tuple[list[str], list[str]]:
    """Return the names of the dyes of alleles A and B. FAM, if present, is allele A."""
    keys = {dye: normalise_column_name(dye) for dye in dyes}
    a_dyes = [dye for dye in dyes if keys[dye] == _ALLELE_A_DYE]
    b_dyes = [dye for dye in dyes if keys[dye] in _ALLELE_B_DYES]
    others = sorted(
        dye for dye in dyes if dye not in a_dyes + b_dyes and keys[dye] != _REFERENCE_DYE
    )
    groups = [names for names in (a_dyes, b_dyes, *([dye] for dye in others)) if names]
    if (a_dyes and b_dyes) or len(groups) == 2:
        return groups[0], groups[1]
    cause = f"its dyes ({truncate_list(dyes, 6)}) are not one pair, such as FAM and HEX"
    raise InputError(file, cause, "Give the readings of both alleles' dyes, and of no other")


def _index_by_well(file: object, readings: Iterable[DyeReading]) -> dict[str, DyeReading]:
    """Keep one reading a well. A run that was exported twice gives copies, apart from rounding."""
    by_well: dict[str, DyeReading] = {}
    for reading in readings:
        first = by_well.setdefault(reading.well, reading)
        if first is not reading and not _is_same_value(first.value, reading.value):
            cause = f"well {reading.well} has two different readings of {reading.dye}"
            raise InputError(file, cause, "Save each run under a name of its own")
    return by_well


def _is_same_value(first: float, second: float) -> bool:
    is_missing = math.isnan(first) and math.isnan(second)
    return is_missing or math.isclose(first, second, rel_tol=1e-3, abs_tol=0.01)


def _name_assays(targets: list[_TargetPair], dyes: list[str]) -> dict[str, list[str | None]]:
    """Return the columns ``marker``, ``allele_a`` and ``allele_b`` for each well's two targets.

    Targets such as WT and MUT name no assay, so they are used only to tell several assays apart.
    """
    assays = {pair: _parse_targets(pair[0] or "", pair[1] or "") for pair in dict.fromkeys(targets)}
    is_single_assay = sum(map(all, assays)) <= 1
    name_counts = Counter(name for name, _, _ in assays.values())
    for (first, second), (name, _, _) in assays.items():
        if not name or name in dyes or name_counts[name] > 1:
            is_unnamed = is_single_assay or not (first and second)
            assays[first, second] = None if is_unnamed else f"{first}/{second}", None, None
    rows = [assays[pair] for pair in targets]
    columns = enumerate(["marker", "allele_a", "allele_b"])
    return {column: [row[index] for row in rows] for index, column in columns}


def _parse_targets(first: str, second: str) -> tuple[str | None, str | None, str | None]:
    """Return the assay that two targets share, and the bases that they end in.

    >>> _parse_targets("rs1_A", "rs1_G"), _parse_targets("Allele 1", "Allele 2")
    (('rs1', 'A', 'G'), (None, None, None))
    """
    if first == second:
        return None if _GENERIC_NAME.fullmatch(first) else first, None, None
    a, b = _TARGET.fullmatch(first), _TARGET.fullmatch(second)
    if not (a and b) or a[1] != b[1] or _GENERIC_NAME.fullmatch(a[1]):
        return None, None, None
    return (a[1], a[2], b[2]) if {a[2], b[2]} <= set("ACGT") else (a[1], None, None)
