"""Read the exports of Bio-Rad's CFX software, which writes several files for one run."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import polars as pl

from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.intensities import IntensityBlock, IntensityStream
from allelo.formats.io.source import Source
from allelo.formats.plates.dyes import DyeReading, pair_dye_readings
from allelo.formats.plates.instruments import InstrumentFormat
from allelo.formats.plates.layouts import make_well_key
from allelo.formats.plates.reader import iter_raw_wells
from allelo.formats.plates.wells import build_well_stream
from allelo.numerics.array_types import Floats

END_POINT_FORMAT = "Bio-Rad CFX end point results"
DISCRIMINATION_FORMAT = InstrumentFormat(
    "Bio-Rad CFX allelic discrimination results",
    {
        "x": "rfu1 rfu(for)?allele1.*",
        "y": "rfu2 rfu(for)?allele2.*",
        "well": "well",
        "sample": "sample",
        "call": "call",
    },
)
OTHER_EXPORT_NAME = re.compile(r"-.*(Quanti|Melt.Curve|Gene.Expression|Standard.Curve|ANOVA)")
"""Matches the names of the files of other analyses, which are empty where they do not apply."""

_EXPORT_TITLE = re.compile(r"(?i)[ _-]*((Allelic.Discrimination|End.Point).Results|ADSheet)")
_END_POINT_KEYS = {
    "well": ["well"],
    "sample": ["sample"],
    "kind": ["content", "sampletype"],
    "dye": ["fluor"],
    "target": ["target"],
}


def is_end_point_table(table: DelimitedTable) -> bool:
    """Return whether the header is that of the end point results of one dye or several."""
    return {"well", "fluor", "endrfu"} <= set(table.keys)


def read_end_point_table(table: DelimitedTable) -> IntensityStream:
    """Return rows with a ``dye`` and one channel, for ``join_run_streams``."""
    columns = table.find_columns(_END_POINT_KEYS)

    def iter_blocks() -> Iterator[IntensityBlock]:
        numbers = [table.keys.index("endrfu")]
        for rows, values in table.iter_blocks(
            columns, numbers, required=["well", "dye"], min_cells=numbers[0] + 1
        ):
            yield IntensityBlock(rows, values[:, None])

    dyes = list(set(table.get_first_cells(columns["dye"])))
    return IntensityStream(
        iter_blocks(),
        has_wells=True,
        is_endpoint=True,
        run_name=_parse_run_name(table.source, dyes),
    )


def read_discrimination_table(table: DelimitedTable) -> IntensityStream:
    """Read allelic discrimination results, in which RFU1 is allele A."""
    blocks = iter_raw_wells(table, DISCRIMINATION_FORMAT)
    return build_well_stream(blocks, run_name=_parse_run_name(table.source, []))


def join_run_streams(
    file: object, end_points: Sequence[IntensityStream], discrimination: IntensityStream | None
) -> IntensityStream:
    """Return the wells of one run, given the end point results of its dyes. Errors name ``file``.

    Any allelic discrimination results give the signals and calls. They do not mark no-template
    controls or name assays, so those come from ``end_points``.
    """
    messages: list[str] = []

    def iter_blocks() -> Iterator[IntensityBlock]:
        blocks = (block for stream in end_points for block in stream.blocks)
        readings = [reading for block in blocks for reading in _iter_readings(block)]
        if discrimination is None or discrimination.raw_wells is None:
            yield pair_dye_readings(file, readings, messages)
            return
        if len({reading.dye for reading in readings}) > 1:
            setup, signal = pair_dye_readings(file, readings, [])
            setup = setup.with_columns(contrast=signal[:, 0, 1] - signal[:, 0, 0])
        else:
            kinds = [(reading.well, reading.kind) for reading in readings]
            setup = pl.DataFrame(kinds, {"well": pl.String, "kind": pl.String}, orient="row")
        key = make_well_key(pl.col("well"))
        setup = setup.select(pl.exclude("table", "sample", "well"), key=key)
        for rows, signal in discrimination.raw_wells.blocks:
            joined = rows.with_columns(key=key).join(
                setup.unique("key"), on="key", how="left", maintain_order="left"
            )
            yield IntensityBlock(_orient_alleles(joined.drop("key"), signal), signal)

    return build_well_stream(iter_blocks(), run_name=end_points[0].run_name, messages=messages)


def _orient_alleles(wells: pl.DataFrame, signal: Floats) -> pl.DataFrame:
    """Exchange the targets' bases if the operator made HEX allele 1, and FAM allele 2.

    ``wells`` may have ``contrast``, the end point of HEX less that of FAM, which is removed.
    RFU2 less RFU1 in ``signal`` measures the same wells, so it then has the opposite sign.
    """
    if "contrast" not in wells.columns:
        return wells
    contrasts = np.stack([wells["contrast"].to_numpy(), signal[:, 0, 1] - signal[:, 0, 0]])
    contrasts = contrasts[:, np.isfinite(contrasts).all(axis=0)]
    if contrasts.shape[1] > 1 and np.cov(contrasts)[0, 1] < 0:
        wells = wells.with_columns(allele_a="allele_b", allele_b="allele_a")
    return wells.drop("contrast")


def _iter_readings(block: IntensityBlock) -> Iterator[DyeReading]:
    text = block.rows.to_dict(as_series=False)
    columns = (text.get(name, repeat(None)) for name in DyeReading._fields[:-1])
    return map(DyeReading._make, zip(*columns, block.signal.ravel().tolist(), strict=False))


def _parse_run_name(source: Source, dyes: Sequence[str]) -> str:
    """Return the names of the file and its sheet, without the parts that differ within a run."""
    names = [_EXPORT_TITLE.sub("", name) for name in (source.stem, source.sheet or "")]
    for dye in filter(None, dyes):
        pattern = rf"(?i)[ _.-]*(?<![a-z]){re.escape(dye)}(?![a-z])"
        names = [re.sub(pattern, "", name).strip(" _.-") for name in names]
    return " ".join(filter(None, names)) or source.absolute_path.parent.name
