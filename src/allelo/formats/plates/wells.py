"""Interpret the cells of tables of wells: their flags, names, calls and reference dye.

Each table operation has a fixed cost, so ``interpret_wells`` takes the rows of many files at once.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from allelo.formats.controls import CONTROL_LABEL_PATTERN
from allelo.formats.delimited.numbers import normalise_integer_text
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.intensities import IntensityBlock, IntensityStream, RawWells
from allelo.formats.marker_table import parse_marker_annotations
from allelo.formats.plates.calls import decode_instrument_calls
from allelo.formats.plates.layouts import normalise_well_names
from allelo.numerics.array_types import Floats
from allelo.numerics.reductions import compute_quantiles

_TEXT_ROLES = ("sample", "marker", "plate", "well", "call", "allele_a", "allele_b")
_FALLBACK_ROLES = {"plate": "run", "marker": "assay_id"}
_LOCUS_ROLES = ("chromosome", "position", "rsid")
_POSITION = r"^(1?\d{1,9}([.,]0)?|[1-9]\d{0,2}([., ]\d{3}){1,2})$"
_TRUE = r"(?i)^(true|wahr|vrai|verdade(ro|iro)|vero|waar|yes|omit(ted)?|[tyx]|1([.,]0+)?)$"
_FALSE = r"(?i)^(false|falsch|faux|falso|onwaar|no|[fn]|0([.,]0+)?)$"
_FULL_WELL_QUANTILE = 0.95
_MIN_REFERENCE_FRACTION = 0.2
"""A well with less than this fraction of a full well's reference dye is empty."""
_MAX_REFERENCE_RATIO = 30.0
"""Signals that differ from the reference by a larger factor have been divided by it already."""
_MAX_REFERENCE_SPREAD = 0.8


def interpret_wells(block: IntensityBlock, *, is_b_first: bool = False) -> IntensityBlock:
    """Return the wells that have a sample or a signal, with the columns of ``IntensityBlock``.

    ``block.rows`` has text columns named after the roles of ``InstrumentFormat``, and may have
    ``file``, the index of each row's file.
    """
    rows, signal = block
    wells = rows.with_columns(
        *(pl.lit(None, pl.String).alias(name) for name in _TEXT_ROLES if name not in rows.columns),
        file=pl.col("file") if "file" in rows.columns else pl.lit(0, pl.Int32),
        x=pl.Series(signal[:, 0, 0], nan_to_null=True),
        y=pl.Series(signal[:, 0, 1], nan_to_null=True),
    ).filter(pl.any_horizontal(pl.col("sample", "x", "y").is_not_null()))
    wells = _apply_well_flags(normalise_well_names(_parse_loci(_fill_names(wells))))
    wells = decode_instrument_calls(wells, is_b_first=is_b_first)
    return IntensityBlock(wells.drop("x", "y"), wells["x", "y"].to_numpy(order="c")[:, None])


_interpret_b_first = partial(interpret_wells, is_b_first=True)  # one object, so that files batch


def build_well_stream(
    blocks: Iterable[IntensityBlock],
    *,
    is_endpoint: bool = True,
    is_b_first: bool = False,
    run_name: str | None = None,
    messages: list[str] | None = None,
) -> IntensityStream:
    """Return the stream of a file whose ``blocks`` are input for ``interpret_wells``."""
    interpret = _interpret_b_first if is_b_first else interpret_wells
    return IntensityStream(
        map(interpret, blocks),
        has_wells=True,
        is_endpoint=is_endpoint,
        raw_wells=RawWells(blocks, interpret),
        run_name=run_name,
        messages=[] if messages is None else messages,
    )


def divide_by_reference(table: DelimitedTable, values: Floats) -> Floats:
    """Divide two signals by the passive reference dye, which measures the volume in a well.

    Parameters
    ----------
    values : shape (wells, 3)
        Alleles A and B, and the reference.

    Returns
    -------
    float32, shape (wells, 2)
        NaN for an empty well. Signals on another scale than the reference are left as they are.
    """
    signal, reference = values[:, :2], values[:, 2:]
    if not len(complete := values[np.isfinite(values).all(axis=1)]):
        return signal
    high_rank = int(_FULL_WELL_QUANTILE * (len(complete) - 1))
    *signal_levels, level = np.sort(complete, axis=0)[high_rank]
    if not level / _MAX_REFERENCE_RATIO < max(signal_levels) < level * _MAX_REFERENCE_RATIO:
        return signal
    totals = complete.sum(axis=1)
    filled = complete[totals > _MIN_REFERENCE_FRACTION * np.sort(totals)[high_rank]]
    low, median, high = compute_quantiles(filled.T, [0.1, 0.5, 0.9])
    *signal_spreads, spread = (high - low) / np.maximum(median, np.finfo(np.float32).eps)
    if spread > max(_MAX_REFERENCE_SPREAD, 2 * min(signal_spreads)):
        cause = f"the reference dye varies by {spread:.0%} between wells, more than an allele's dye"
        raise table.make_error(cause, "Name the three columns FAM, HEX and ROX, or delete ROX")
    return signal / np.where(reference > _MIN_REFERENCE_FRACTION * level, reference, np.nan)


def _fill_names(wells: pl.DataFrame) -> pl.DataFrame:
    """Join a well's row and column, and take an absent plate or assay name from another column."""
    updates = [
        pl.coalesce(pl.col(role).replace("N/A", None), fallback)
        for role, fallback in _FALLBACK_ROLES.items()
        if fallback in wells.columns
    ]
    if "column" in wells.columns:
        number = normalise_integer_text(pl.col("column"))
        is_row = pl.col("well").str.contains(r"^\D+$")
        updates.append(
            pl.when(is_row).then(pl.col("well") + number).otherwise("well").alias("well")
        )
    return wells.with_columns(updates).drop("assay_id", "column", strict=False)


def _parse_loci(wells: pl.DataFrame) -> pl.DataFrame:
    """Parse each distinct locus once. A position that is a range or a remark becomes null."""
    if not (roles := [role for role in _LOCUS_ROLES if role in wells.columns]):
        return wells
    text = wells[roles].unique()
    loci = text.with_columns(pl.col("^position$").str.extract(_POSITION))
    indices = wells[roles].join(
        text.with_row_index(), roles, nulls_equal=True, maintain_order="left"
    )
    return wells.with_columns(parse_marker_annotations("wells", loci)[indices["index"]])


def _apply_well_flags(wells: pl.DataFrame) -> pl.DataFrame:
    """Name no-template controls NTC, null omitted wells' signals, and add the run to reruns."""
    updates = []
    if "kind" in wells.columns:
        is_control = pl.col("kind").str.contains(CONTROL_LABEL_PATTERN)
        updates.append(pl.when(is_control).then(pl.lit("NTC")).otherwise("sample").alias("sample"))
    omissions = [
        pl.col(role).str.contains(pattern).fill_null(False)
        for role, pattern in (("omit", _TRUE), ("include", _FALSE))
        if role in wells.columns
    ]
    if omissions:
        updates.append(pl.when(~pl.any_horizontal(omissions)).then(pl.col("x", "y")).name.keep())
    if "run" in wells.columns:
        is_rerun = pl.col("run").n_unique().over("file", "marker", "plate") > 1
        name = pl.when(is_rerun).then(pl.format("{} ({})", "plate", "run"))
        updates.append(pl.coalesce(name, "plate").alias("plate"))
    return wells.with_columns(updates).drop("kind", "omit", "include", "run", strict=False)
