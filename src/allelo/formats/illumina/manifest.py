"""Read CSV manifests, and derive the bead annotation that CSV and BPM manifests share."""

from enum import IntEnum
from functools import partial

import polars as pl

from allelo.core.errors import InputError
from allelo.core.names import MISSING_VALUE_TOKENS, deduplicate_names, has_repeated_names
from allelo.formats import marker_table
from allelo.formats.delimited.block_parser import ColumnSelection, RowBlock
from allelo.formats.delimited.row_normaliser import TRUNCATION_REMEDY
from allelo.formats.delimited.table import DelimitedTable
from allelo.genetics.alleles import reverse_complement_allele
from allelo.genetics.flanks import find_bracket
from allelo.numerics.frames import map_distinct_rows


class InfiniumAssay(IntEnum):
    """Infinium II has one bead type, read in both channels; Infinium I has two, read in one."""

    TWO_COLOURS = 0
    RED = 1
    GREEN = 2
    ONE_COLOUR = 3  # Infinium I, in a channel that the manifest does not determine


BEAD_SCHEMA = pl.Schema(
    {
        "address_a": pl.Int32,
        "address_b": pl.Int32,
        "assay": pl.UInt8,
        "pool": pl.Int32,
        "is_intensity_only": pl.Boolean,
        "top_alleles": pl.String,
    }
)
"""The columns that a manifest adds to those of a marker table. ``pool`` is null if undeclared."""

_COLUMNS = {
    "marker": ("name",),
    "address_a": ("addressaid",),
    "address_b": ("addressbid",),
    "pool": ("normid", "beadsetid"),
    "probe_a": ("alleleaprobeseq",),
    "probe_b": ("allelebprobeseq",),
    "source_sequence": ("sourceseq", "topgenomicseq"),
    "expected_clusters": ("expclusters",),
    "intensity_only": ("intensityonly",),
}
_INTEGER_COLUMNS = ("address_a", "address_b", "pool", "expected_clusters", "intensity_only")
_DESIGN_COLUMNS = ("design", "design_strand")
_IS_RED_BASE = dict.fromkeys("ATat", True) | dict.fromkeys("CGcg", False)


def is_manifest(table: DelimitedTable) -> bool:
    """Return whether ``table`` is a marker table with bead addresses."""
    required = {"marker", "address_a"}
    return marker_table.is_marker_table(table) and table.find_columns(_COLUMNS).keys() >= required


def has_bead_columns(rows: pl.DataFrame) -> bool:
    """Return whether the rows of a marker file came from a manifest."""
    return "address_a" in rows.columns


def read_manifest(table: DelimitedTable) -> pl.DataFrame:
    """Return the marker annotation and `BEAD_SCHEMA` columns, in file order (that of a GTC)."""
    columns = table.find_columns(_COLUMNS) | marker_table.find_marker_annotation_columns(table)
    selection = ColumnSelection(columns, required=["marker"], min_cells=max(columns.values()) + 1)
    headings = {name: table.header[index] for name, index in columns.items()}
    blocks = table.map_blocks(partial(_parse_block, table.source, headings), selection)
    rows = pl.concat(blocks, rechunk=True)
    if len(rows) < (n_declared := table.parse_declared_count("Loci Count")):
        cause = f"it has {len(rows):,} of the {n_declared:,} markers that its Loci Count declares"
        raise InputError(table.source, cause, f"{TRUNCATION_REMEDY}, or correct the count")
    return deduplicate_marker_names(rows)


def build_manifest_annotation(file: object, loci: pl.DataFrame) -> pl.DataFrame:
    """Return the marker annotation and `BEAD_SCHEMA` columns of the ``loci`` read from ``file``.

    ``loci`` has the columns of a marker table as strings, and the bead columns as integers.
    """
    designs = loci.with_columns(_get_column(loci, name).alias(name) for name in _DESIGN_COLUMNS)
    # Illumina expects 1 cluster of a non-polymorphic probe, and 2 of a haploid marker.
    is_intensity_only = pl.coalesce(pl.col("intensity_only") == 1, pl.col("expected_clusters") <= 1)
    beads = loci.with_columns(
        *map_distinct_rows(_find_top_alleles, designs.select(_DESIGN_COLUMNS)),
        is_intensity_only=is_intensity_only.fill_null(False),
    )
    rows = marker_table.conform_to_marker_schema(marker_table.parse_marker_annotations(file, loci))
    return rows.hstack(beads.select(BEAD_SCHEMA.names()).cast(BEAD_SCHEMA))


def _find_top_alleles(designs: pl.DataFrame) -> pl.DataFrame:
    pair = pl.col("design").str.replace_all(r"\W", "")
    is_bottom = pl.col("design_strand").str.to_uppercase().eq_missing("BOT")
    complements = [reverse_complement_allele(pair.str.slice(index, 1)) for index in (0, 1)]
    return designs.select(
        top_alleles=pl.when(is_bottom).then(pl.concat_str(complements)).otherwise(pair)
    )


def deduplicate_marker_names(rows: pl.DataFrame) -> pl.DataFrame:
    """Add a suffix to repeated names: each row has its own beads, so it is a distinct marker."""
    if not has_repeated_names(rows["marker"]):
        return rows
    return rows.with_columns(marker=pl.Series(deduplicate_names(rows["marker"].to_list())))


def add_assay_column(loci: pl.DataFrame) -> pl.DataFrame:
    """Add ``assay``, from ``address_b``, ``probe_a``, ``probe_b`` and ``source_sequence``."""
    is_paired = loci["address_b"] > 0
    assay = pl.repeat(InfiniumAssay.TWO_COLOURS.value, len(loci), dtype=pl.UInt8, eager=True)
    paired_assay = _infer_channels(loci["probe_a", "probe_b", "source_sequence"].filter(is_paired))
    return loci.with_columns(assay=assay.scatter(is_paired.arg_true(), paired_assay))


def _parse_block(file: object, headings: dict[str, str], block: RowBlock) -> pl.DataFrame:
    text = block.text.with_columns(_get_column(block.text, name).alias(name) for name in _COLUMNS)
    loci = text.with_columns(
        _parse_integers(file, headings, text, name) for name in _INTEGER_COLUMNS
    )
    if len(lines := loci["line"].filter(loci["address_a"].is_null())):
        raise InputError(file, "the row has no AddressA_ID", TRUNCATION_REMEDY, line=lines[0])
    loci = add_assay_column(loci.with_columns(pl.col("address_b").fill_null(0)))
    return marker_table.compact_strings(build_manifest_annotation(file, loci))


def _get_column(text: pl.DataFrame, name: str) -> pl.Expr:
    """Return the column ``name``, or nulls if it is absent."""
    return pl.col(name) if name in text.columns else pl.lit(None, pl.String)


def _parse_integers(
    file: object, headings: dict[str, str], text: pl.DataFrame, name: str
) -> pl.Series:
    """Parse a column, accepting the digit grouping and zero decimals that spreadsheets add."""
    cells = text[name]
    integers = cells.cast(pl.Int32, strict=False)
    if integers.null_count() == cells.null_count():
        return integers
    digits = cells.str.replace(r"[.,]00?$", "").str.replace_all(r"[ ,.'](\d{3})", "$1")
    integers = digits.cast(pl.Int32, strict=False)
    is_invalid = integers.is_null() & ~cells.str.to_uppercase().is_in(MISSING_VALUE_TOKENS)
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        cause = f"in column {headings[name]!r}, {cells[row]!r} is not an exact integer"
        remedy = "Use the manifest as Illumina supplies it"
        raise InputError(file, cause, remedy, line=text["line"][row])
    return integers


def _infer_channels(loci: pl.DataFrame) -> pl.Series:
    """Return the `InfiniumAssay` of Infinium I markers.

    Both probes end on the variant and are extended by the next base: A and T are red, C and G
    green. The last base that the probes share identifies the flank that they cover.
    """
    sequence = pl.col("source_sequence")
    before, after = find_bracket(sequence, "[") - 1, find_bracket(sequence, "]") + 1
    bases = loci.select(
        left=pl.when(before >= 0).then(sequence.str.slice(before, 1)),
        right=sequence.str.slice(after, 1),
        last_a=pl.col("probe_a").str.slice(-2, 1),
        last_b=pl.col("probe_b").str.slice(-2, 1),
    )
    bases = bases.select(
        pl.all().replace_strict(_IS_RED_BASE, default=None, return_dtype=pl.Boolean)
    )
    left, right, last_a, last_b = map(pl.col, bases.columns)
    is_red = pl.when(left == right).then(left).when(left != right, last_a == last_b).then(~last_a)
    red, green = InfiniumAssay.RED.value, InfiniumAssay.GREEN.value
    assay = pl.when(is_red).then(red).when(~is_red).then(green)
    return bases.select(assay.otherwise(InfiniumAssay.ONE_COLOUR.value).cast(pl.UInt8)).to_series()
