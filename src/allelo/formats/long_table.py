"""Read long tables, which have one row per sample and marker: generic ones and SNPstream's."""

from dataclasses import replace
from functools import partial

import polars as pl

from allelo.core.errors import InputError
from allelo.formats import column_names
from allelo.formats.column_names import ChannelColumns, iter_channel_columns
from allelo.formats.delimited.block_parser import ColumnSelection, RowBlock
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.intensities import (
    RAW_SCALE,
    SNPSTREAM_SCALE,
    IntensityBlock,
    IntensityStream,
    NoIntensitiesError,
    TableBlocks,
)
from allelo.formats.io.source import Source
from allelo.formats.marker_table import (
    ANNOTATION_KEYS,
    find_marker_annotation_columns,
    parse_marker_annotations,
)
from allelo.formats.suggestions import explain_table
from allelo.genetics.observations import ControlSpot

_NAME_KEYS = {"sample": column_names.SAMPLE_KEYS, "marker": column_names.MARKER_KEYS}
_OPTIONAL_KEYS = {
    "probe": ("probe",),
    "plate": column_names.PLATE_KEYS,
    "well": column_names.WELL_KEYS,
}
_SNPSTREAM_CHANNELS = ChannelColumns("blue", "green")
_SPOT_PATTERNS = {
    ControlSpot.BOTH: "xy|both|pos|positive",
    ControlSpot.X: "xx|blue",
    ControlSpot.Y: "yy|green",
    ControlSpot.NEGATIVE: "neg|negative",
}
_CONTROL_AFFIX = "(control|ctrl|pos|positive)*"


def is_long_table(table: DelimitedTable) -> bool:
    """Return whether the header has a sample column and a marker column."""
    return len(table.find_columns(_NAME_KEYS)) == len(_NAME_KEYS)


def is_raw_illumina_table(table: DelimitedTable) -> bool:
    """Return whether the header is that of fitTetra's table: raw X and Y, with theta and R."""
    channels = next(iter_channel_columns(table), None)
    is_raw = channels is not None and channels.is_raw and "theta" in table.keys
    return is_raw and is_long_table(table) and not table.find_columns(_OPTIONAL_KEYS)


def read_raw_illumina_table(table: DelimitedTable) -> IntensityStream:
    """Read a long table whose intensities are to be normalised like a raw Final Report's."""
    return replace(read_long_table(table), scale=RAW_SCALE)


def read_long_table(
    table: DelimitedTable, channels: ChannelColumns | None = None
) -> IntensityStream:
    """Read a long table. By default, ``channels`` are found by their usual headings."""
    if (pair := channels or next(iter_channel_columns(table), None)) is None:
        remedy = "Add columns x and y for alleles A and B, or use --column x=NAME --column y=NAME"
        remedy = "Add the column R, the summed intensity" if "ratio" in table.keys else remedy
        cause, remedy = explain_table(table) or ("the table has no intensities", remedy)
        raise NoIntensitiesError(table.source, cause, remedy, line=table.header_line)
    text = table.find_columns(_NAME_KEYS | _OPTIONAL_KEYS) | find_marker_annotation_columns(table)
    numbers = pair.get_indices(table)
    table.check_unique_columns(numbers)
    text = {name: index for name, index in text.items() if index not in numbers}  # allele_a, say
    has_wells = "well" in text
    columns = ColumnSelection(text, numbers, ["marker"] if has_wells else list(_NAME_KEYS))
    blocks = TableBlocks(table, columns, partial(convert_rows, table.source, pair))
    return IntensityStream(blocks, has_wells=has_wells)


def convert_rows(source: Source, channels: ChannelColumns, block: RowBlock) -> IntensityBlock:
    """Parse the annotations of rows whose numbers are the ``channels`` of each column in turn."""
    rows, values = block
    if "well" in rows.columns and may_have_unidentified_rows(rows["well"]):
        check_wells_identified(source, rows)
    signal = channels.convert_to_intensities(values.reshape(len(rows), -1, 2))
    has_annotations = not ANNOTATION_KEYS.keys().isdisjoint(rows.columns)
    return IntensityBlock(
        parse_marker_annotations(source, rows) if has_annotations else rows, signal
    )


def may_have_unidentified_rows(names: pl.Series) -> bool:
    """Test quickly whether ``check_wells_identified`` is needed, given the wells or samples."""
    return names.has_nulls() or names[-1].lower() in column_names.TOTAL_ROW_NAMES


def check_wells_identified(source: Source, wells: pl.DataFrame) -> None:
    """Raise InputError if a row of ``wells`` has neither ``sample`` nor ``well``, or is a total."""
    name = pl.coalesce(role for role in ("well", "sample") if role in wells.columns)
    if len(totals := wells.filter(name.str.to_lowercase().is_in(column_names.TOTAL_ROW_NAMES))):
        raise InputError(source, "this is a row of totals", "Delete it", line=totals["line"][0])
    if len(unidentified := wells.filter(pl.all_horizontal(pl.col("^(sample|well)$").is_null()))):
        cause = "the row has no sample and no well"
        raise InputError(source, cause, "Complete or delete it", line=unidentified["line"][0])


def is_snpstream_table(table: DelimitedTable) -> bool:
    """Return whether the header is that of a long table with plate, well, blue and green."""
    return is_long_table(table) and {"plate", "well", "blue", "green"} <= set(table.keys)


def read_snpstream_table(table: DelimitedTable) -> IntensityStream:
    """Read blue as allele A. The column ``spot`` holds a ``ControlSpot``, or null for a marker."""
    stream = read_long_table(table, _SNPSTREAM_CHANNELS)
    blocks = (
        IntensityBlock(rows.with_columns(spot=_classify_spots(rows["marker"])), signal)
        for rows, signal in stream.blocks
    )
    return replace(stream, blocks=blocks, scale=SNPSTREAM_SCALE)


def _classify_spots(markers: pl.Series) -> pl.Series:
    names = markers.unique()
    keys = names.str.to_lowercase().str.replace_all(r"[\W_]+", "")
    spots = {
        name: spot.value
        for spot, regex in _SPOT_PATTERNS.items()
        for name in names.filter(keys.str.contains(f"^{_CONTROL_AFFIX}({regex}){_CONTROL_AFFIX}$"))
    }
    return markers.replace_strict(spots, default=None, return_dtype=pl.Int8)
