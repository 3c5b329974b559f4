"""Read marker annotations: generic tables, Illumina's SNP_Map and Affymetrix annotation files."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from allelo.core.errors import InputError
from allelo.core.names import MISSING_VALUE_TOKENS, has_repeated_names
from allelo.formats.column_names import MARKER_KEYS, SAMPLE_KEYS
from allelo.formats.delimited.block_parser import ColumnSelection, RowBlock
from allelo.formats.delimited.numbers import NumberParseError, normalise_integer_text, parse_numbers
from allelo.formats.delimited.table import DelimitedTable
from allelo.genetics import alleles, flanks
from allelo.genetics.chromosomes import UNPLACED_CONTIG
from allelo.numerics.frames import map_distinct_rows

MARKER_SCHEMA = pl.Schema(
    {
        "marker": pl.String,
        "chromosome": pl.String,
        "position": pl.Int32,
        "allele_a": pl.String,
        "allele_b": pl.String,
        "strand": pl.String,
        "is_top": pl.Boolean,
        "is_forward": pl.Boolean,
        "is_design_top": pl.Boolean,
        "flanks": pl.String,
        "build": pl.String,
        "stated_ref": pl.String,
        "rsid": pl.String,
    }
)
"""The columns read from a marker file, null if unknown. ``genetics.alleles`` defines strands.

``stated_ref`` is the genome's allele on the plus strand, according to the file.
``is_design_top`` is whether Illumina's design strand is TOP, whichever strand the alleles are on.
"""
LOCUS_COLUMNS = ("chromosome", "position", "build", "stated_ref")
ALLELE_COLUMNS = (
    "allele_a",
    "allele_b",
    "strand",
    "is_top",
    "is_forward",
    "is_design_top",
    "flanks",
)
"""The columns of each group depend on one another, so a group is taken from a single file."""

MARKER_NAME_KEYS = ("marker", "snpname", "probesetid", "name", *MARKER_KEYS)
MARKER_ROLE_WORDS = {
    "chromosome": "chr|chrom|chromosome|contig|scaffold",
    "position": "pos|position|coordinate|bp",
    "allele_a": "alleles?|ref|alt|a1",
}
"""For each column that matters to a result, the words that a heading for it would contain."""
MAX_POSITION = 2**31 - 1
_STRAND_COLUMN_KEYS = {
    "design_strand": ("ilmnstrand",),
    "source_strand": ("sourcestrand", "customerstrand"),
    "versus_source": ("strandversusdbsnp",),
    "plus_minus": ("plusminusstrand", "refstrand", "strand"),
    "flanks": ("flanks", "flank", "sourceseq", "flankingsequence", "sequence"),
}
ANNOTATION_KEYS = {
    "chromosome": ("chromosome", "chr", "chrom"),
    "position": ("position", "physicalposition", "pos", "mapinfo", "bp"),
    "allele_a": ("allelea", "allelex", "xallele"),
    "allele_b": ("alleleb", "alleley", "yallele"),
    "design": ("snp",),
    "build": ("genomebuild", "build"),
    "stated_ref": ("refallele", "referenceallele", "ref"),
    "rsid": ("dbsnprsid", "rsid", "rs", "rsnumber", "dbsnp", "dbsnpid", "ncbisnpreference"),
    "par_1": ("chrxpseudoautosomalregion1", "chrxpseudoautosomalregion"),
    "par_2": ("chrxpseudoautosomalregion2",),
    **_STRAND_COLUMN_KEYS,
}
_ORIENTATION_COLUMNS = (
    "design_strand",
    "source_strand",
    "versus_source",
    "plus_minus",
    "flank_alleles",
)
_OPPOSITE_STRANDS = {"TOP": "BOT", "PLUS": "MINUS", "P": "M"}
_OPPOSITE_STRANDS |= {opposite: name for name, opposite in _OPPOSITE_STRANDS.items()}
_IS_PLUS = {"+": True, "PLUS": True, "-": False, "MINUS": False}
_ALLELE_SPELLINGS: dict[str, str | None] = {"TRUE": "T"}  # R reads T as TRUE
_ALLELE_SPELLINGS |= {token: None for token in MISSING_VALUE_TOKENS if token != "-"}
_IS_TOP = {"TOP": True, "BOT": False}
_IS_FORWARD = {"FORWARD": True, "SAME": True, "REVERSE": False}
_PAIR_IS_TOP = dict.fromkeys(["AC", "AG", "CA", "GA"], True)
_PAIR_IS_TOP |= dict.fromkeys(["TC", "TG", "CT", "GT"], False)


def is_marker_table(table: DelimitedTable) -> bool:
    """Return whether the header has a marker name, and a locus, two alleles or an rsID."""
    names = find_marker_annotation_columns(table).keys()
    is_annotated = names >= {"chromosome", "position"} or names >= {"allele_a", "allele_b"}
    name_column = table.find_column(*MARKER_NAME_KEYS)
    has_rsids = table.find_column(*ANNOTATION_KEYS["rsid"]) not in (None, name_column)
    is_annotated |= has_rsids and table.find_column(*SAMPLE_KEYS) is None
    return is_annotated and name_column is not None


def is_snp_map(table: DelimitedTable) -> bool:
    """Return whether the header is that of an Illumina SNP_Map."""
    return is_marker_table(table) and "ilmnstrand" in table.keys


def is_affymetrix_annotation(table: DelimitedTable) -> bool:
    """Return whether the header is that of an Affymetrix annotation file."""
    return is_marker_table(table) and "probesetid" in table.keys


def read_marker_table(table: DelimitedTable) -> pl.DataFrame:
    """Return one row of ``MARKER_SCHEMA`` per marker. Conflicting duplicates raise InputError."""
    columns = table.find_columns({"marker": MARKER_NAME_KEYS})
    columns |= find_marker_annotation_columns(table)
    table.check_unique_columns([columns[role] for role in MARKER_ROLE_WORDS if role in columns])
    selection = ColumnSelection(columns, required=["marker"], min_cells=max(columns.values()) + 1)
    # Parse block by block, because a manifest's untrimmed flanks would use too much memory.
    blocks = table.map_blocks(partial(_parse_block, table.source), selection)
    markers = pl.concat(blocks, rechunk=True)
    if not has_repeated_names(markers["marker"]):
        return markers
    is_new = markers.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    if len(rows := (is_new & ~markers["marker"].is_first_distinct()).arg_true()):
        cause = f"marker {markers['marker'][rows[0]]!r} is listed twice, with different annotations"
        lines = table.read_text(columns, required=["marker"])["line"]
        raise table.make_error(cause, "Delete the incorrect row", lines[rows[0]])
    return markers.filter(is_new)


def _parse_block(file: object, block: RowBlock) -> pl.DataFrame:
    return compact_strings(conform_to_marker_schema(parse_marker_annotations(file, block.text)))


def compact_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the columns that are still views of a block's text, so that the text can be freed."""
    return rows.with_columns(pl.col("marker", "flanks", "build") + "")


def find_marker_annotation_columns(table: DelimitedTable) -> dict[str, int]:
    """Return the index of each marker annotation column that a table of any format has."""
    columns = table.find_columns(ANNOTATION_KEYS)
    if columns.get("design", -1) == table.find_column(*MARKER_NAME_KEYS):
        del columns["design"]  # here the heading SNP is that of the names
    return columns


def parse_marker_annotations(file: object, text: pl.DataFrame) -> pl.DataFrame:
    """Convert the annotation columns that ``text`` has to those of ``MARKER_SCHEMA``.

    Other columns are kept. Errors name ``file`` and the value in the column ``line``.
    """
    if "chromosome" in text.columns:
        columns = text.select(pl.col(r"^(chromosome|par_\d)$"))
        text = text.with_columns(map_distinct_rows(_parse_chromosomes, columns))
    if "position" in text.columns:
        text = text.with_columns(position=_parse_positions(file, text))
    if "rsid" in text.columns:
        text = text.with_columns(pl.col("rsid").str.to_lowercase().str.extract(r"\b(rs\d+)"))
    if "stated_ref" in text.columns:
        bases = pl.col("stated_ref").str.to_uppercase().replace("TRUE", "T")
        text = text.with_columns(bases.str.extract("^([ACGT]+)$"))
    has_design = "design" in text.columns and "allele_a" not in text.columns
    if has_design or {"allele_a", "allele_b"} <= set(text.columns):
        return _normalise_strands(text, ["design"] if has_design else ["allele_a", "allele_b"])
    return text.drop("flanks", strict=False)


def conform_to_marker_schema(rows: pl.DataFrame, keep: Sequence[str] = ()) -> pl.DataFrame:
    """Select the columns of ``MARKER_SCHEMA``, null if absent, and then those in ``keep``."""
    columns = (
        (pl.col(name) if name in rows.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in MARKER_SCHEMA.items()
    )
    return rows.select(*columns, *keep)


def _parse_chromosomes(text: pl.DataFrame) -> pl.DataFrame:
    """Return chromosome names: null if unplaced, and XY in a pseudoautosomal region."""
    name = normalise_integer_text(pl.col("chromosome"))
    flags = [pl.col(flag) for flag in ("par_1", "par_2") if flag in text.columns]
    is_par = pl.any_horizontal(False, *(normalise_integer_text(flag) == "1" for flag in flags))
    is_unplaced = name.str.to_uppercase().is_in([*MISSING_VALUE_TOKENS, UNPLACED_CONTIG])
    parsed = pl.when(is_unplaced).then(None).when(is_par).then(pl.lit("XY")).otherwise(name)
    return text.select(chromosome=parsed)


def _parse_positions(file: object, text: pl.DataFrame) -> pl.Series:
    """Return Int32 positions. They are integers, so a separator before three digits groups them."""
    cells = text["position"]
    if (plain := cells.cast(pl.Int32, strict=False)).count() == cells.count():
        return plain.clip(0)
    ungrouped = cells.str.replace_all(r"[.,]", "").zip_with(
        cells.str.contains(r"^[1-9]\d{0,2}([.,]\d{3})+$"),
        cells.str.replace(r",(0+|\d+E\+\d+)$", ".$1"),
    )
    try:
        numbers = parse_numbers(ungrouped, ".").fill_nan(None)
    except NumberParseError as error:
        cause = f"the position {error.cause}"
        raise InputError(file, cause, error.remedy, line=text["line"][error.index]) from None
    # A spreadsheet rounds 123456789 to 1.23E+08.
    decimals, exponent = (cells.str.extract(r"^\d[.,](\d+)E\+(\d\d)$", group) for group in (1, 2))
    is_rounded = (decimals.str.len_chars() < exponent.cast(pl.Int32)).fill_null(False)
    is_invalid = (numbers > MAX_POSITION) | (numbers != numbers.floor()) | is_rounded
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        cause = f"the position {cells[row]!r} is not an exact integer up to {MAX_POSITION:,}"
        raise InputError(file, cause, "Give it in base pairs, unrounded", line=text["line"][row])
    return numbers.clip(0).cast(pl.Int32)


def _normalise_strands(text: pl.DataFrame, allele_columns: Sequence[str]) -> pl.DataFrame:
    """Convert alleles and flanks to the first strand that the file defines: plus, TOP or forward.

    ``text`` has ``allele_columns`` and any of ``_STRAND_COLUMN_KEYS``. The result also has
    ``strand``, ``is_top`` and ``is_forward``, which describe the converted alleles.
    """
    has_flanks = "flanks" in text.columns and text["flanks"].count() > 0
    if has_flanks:
        text = text.with_columns(flanks.trim_flanks(text["flanks"]))
    columns = [*allele_columns, *(name for name in _ORIENTATION_COLUMNS if name in text.columns)]
    oriented = map_distinct_rows(_orient_alleles, text.select(columns))
    oriented = (
        _orient_flanks(oriented, text["flanks"])
        if has_flanks
        else oriented.with_columns(flanks=pl.lit(None, pl.String))
    )
    return text.drop("flank_alleles", strict=False).with_columns(oriented.select(ALLELE_COLUMNS))


def _orient_alleles(text: pl.DataFrame) -> pl.DataFrame:
    """Return ``ALLELE_COLUMNS`` but for the flanks, and what ``_orient_flanks`` needs.

    ``has_flipped_flanks`` is whether the flanks are on the opposite strand to the result; it is
    null if they cannot be used.
    """
    if "design" in text.columns:
        design = pl.col("design").str.extract_groups(r"^\[(?<allele_a>\w+)/(?<allele_b>\w+)]$")
        text = text.with_columns(design.struct.unnest())
    text = text.with_columns(
        pl.col("allele_a", "allele_b").str.to_uppercase().replace(_ALLELE_SPELLINGS),
        *(
            (
                pl.col(name).cast(pl.String).str.to_uppercase()
                if name in text.columns
                else pl.lit(None, pl.String)
            ).alias(name)
            for name in _ORIENTATION_COLUMNS
        ),
    )
    plus_minus, pair = pl.col("plus_minus"), pl.col("allele_a") + pl.col("allele_b")
    is_plus = _decode_flag(_IS_PLUS, plus_minus)
    is_top = _decode_flag(_IS_TOP, pl.col("design_strand"), plus_minus)
    is_forward = _decode_flag(_IS_FORWARD, pl.col("versus_source"), plus_minus)
    is_forward = pl.coalesce(_is_on_source_strand(), is_forward)
    text = text.with_columns(
        strand=pl.coalesce(
            pl.when(is_plus.is_not_null()).then(pl.lit(alleles.PLUS_STRAND)),
            pl.when(is_top.is_not_null()).then(pl.lit(alleles.TOP_STRAND)),
            pl.when(is_forward.is_not_null()).then(pl.lit(alleles.FORWARD_STRAND)),
            pl.lit(alleles.INPUT_STRAND),
        ),
        is_flipped=~pl.coalesce(is_plus, is_top, is_forward, True),
        is_top=is_top.fill_null(_decode_flag(_PAIR_IS_TOP, pair)),
        is_forward=is_forward,
    )
    is_flipped = pl.col("is_flipped")
    return text.select(
        *alleles.complement_allele_columns(is_flipped),
        "strand",
        pl.col("is_top", "is_forward") ^ is_flipped,
        is_design_top=_decode_flag(_IS_TOP, pl.col("design_strand")),
        has_flipped_flanks=_has_flanks_on_allele_strand() == is_flipped,
        needs_flanks=alleles.is_strand_ambiguous() & pl.col("is_top").is_null(),
    )


def _decode_flag(flags: dict[str, bool], *columns: pl.Expr) -> pl.Expr:
    """Return the flag for the first of ``columns`` whose value is a key of ``flags``, or null."""
    return pl.coalesce(
        column.replace_strict(flags, default=None, return_dtype=pl.Boolean) for column in columns
    )


def _is_on_source_strand() -> pl.Expr:
    """Return whether Illumina's design strand is the source strand; null if not comparable."""
    design, source = pl.col("design_strand"), pl.col("source_strand")
    opposite = source.replace_strict(_OPPOSITE_STRANDS, default=None)
    is_same = (design == source) & opposite.is_not_null()
    return pl.when(is_same).then(True).when(design == opposite).then(False)


def _orient_flanks(oriented: pl.DataFrame, sequences: pl.Series) -> pl.DataFrame:
    """Add ``flanks`` on the alleles' strand, and derive ``is_top`` from them if it is unknown."""
    is_flipped = oriented["has_flipped_flanks"]
    rows = is_flipped.arg_true()
    sequences = sequences.clone().scatter(rows, flanks.reverse_complement_flanks(sequences[rows]))
    sequences = sequences.set(is_flipped.is_null(), None)
    rows = (oriented["needs_flanks"] & sequences.is_not_null()).arg_true()
    is_top = pl.Series(map(flanks.is_top_strand, sequences[rows]), dtype=pl.Boolean)
    return oriented.with_columns(oriented["is_top"].clone().scatter(rows, is_top), flanks=sequences)


def _has_flanks_on_allele_strand() -> pl.Expr:
    """Return whether flanks and alleles share a strand; null if the flanks have other alleles."""
    a, b = pl.col("allele_a"), pl.col("allele_b")
    pair = pl.col("flank_alleles")

    def is_pair(first: pl.Expr, second: pl.Expr) -> pl.Expr:
        return (pair == first + "/" + second) | (pair == second + "/" + first)

    # Illumina gives flanks on the source strand; other files give them on the alleles' strand.
    stated = pl.when(pl.col("design_strand").is_null()).then(True).otherwise(_is_on_source_strand())
    return (
        pl.when(alleles.is_strand_ambiguous())
        .then(pl.when(is_pair(a, b)).then(stated))
        .when((a + b).is_in(["ID", "DI"]) | is_pair(a, b))
        .then(True)
        .when(is_pair(alleles.reverse_complement_allele(a), alleles.reverse_complement_allele(b)))
        .then(False)
    )
