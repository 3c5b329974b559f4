"""GenomeStudio's ``SNP_Map.txt`` and ``Sample_Map.txt``, which accompany a Final Report."""

from typing import BinaryIO

import polars as pl

from allelo.export.context import ExportContext, sanitise_spreadsheet_name
from allelo.genetics import alleles
from allelo.genetics.chromosomes import Sex

_SEX_NAMES = {Sex.MALE.value: "Male", Sex.FEMALE.value: "Female"}


def write_snp_map(context: ExportContext, names: pl.Series, file: BinaryIO) -> None:
    """Write the markers under ``names``, on the design strand if it is known, or else on TOP.

    The three strand columns relate the alleles in ``SNP`` to TOP, forward and plus.
    """
    stored = context.cohort.markers[context.rows]
    is_plus = alleles.convert_to_strand(stored, alleles.PLUS_STRAND).select(alleles.has_bases())
    is_top = pl.when(pl.col("is_top").is_not_null()).then(pl.col("is_design_top").fill_null(True))
    is_complemented = (pl.col("is_top") != is_top).fill_null(False)
    markers = stored.with_columns(
        *alleles.complement_allele_columns(is_complemented),
        is_top=is_top,
        is_forward=pl.col("is_forward") ^ is_complemented,
        is_plus=pl.when(is_plus.to_series()).then(~is_complemented),
    )
    a, b = format_report_alleles(markers)
    columns: dict[str, pl.Expr | pl.Series | str] = {
        "Index": pl.int_range(1, pl.len() + 1),
        "Name": names,
        "Chromosome": sanitise_spreadsheet_name(pl.col("chromosome")),
        "Position": "position",
        "SNP": pl.when(a.is_not_null()).then(pl.format("[{}/{}]", a, b)),
        "ILMN Strand": _label_flag(pl.col("is_top"), "TOP", "BOT"),
        "Customer Strand": _label_flag(pl.col("is_top") == pl.col("is_forward"), "TOP", "BOT"),
        "Plus/Minus Strand": _label_flag(pl.col("is_plus"), "+", "-"),
    }
    markers.select(**columns).write_csv(file, separator="\t", quote_style="never")


def _label_flag(flag: pl.Expr, if_true: str, if_false: str) -> pl.Expr:
    return pl.when(flag).then(pl.lit(if_true)).when(~flag).then(pl.lit(if_false))


def write_sample_map(context: ExportContext, names: pl.Series, file: BinaryIO) -> None:
    """Write the samples under ``names``, with the sheet's plates, groups and parents."""

    def sanitise_column(column: str) -> pl.Expr:
        return sanitise_spreadsheet_name(pl.col(column))

    empty = pl.lit(None, pl.String)
    columns: dict[str, pl.Expr | pl.Series | str] = {
        "Index": pl.int_range(1, pl.len() + 1),
        "Name": sanitise_column("individual").fill_null(names),
        "ID": names,
        "Gender": pl.col("sex").replace_strict(_SEX_NAMES, default="Unknown"),
        "Plate": sanitise_column("plate"),
        "Well": sanitise_column("well"),
        "Group": sanitise_column("population"),
        "Parent1": sanitise_column("father"),
        "Parent2": sanitise_column("mother"),
        "Replicate": empty,
        "SentrixPosition": empty,
    }
    context.samples.select(**columns).write_csv(file, separator="\t", quote_style="never")


def format_report_alleles(markers: pl.DataFrame) -> pl.DataFrame:
    """Return columns ``a`` and ``b`` as Illumina spells them: I and D for any indel; or null."""
    letter_a, letter_b = alleles.name_indel_alleles()
    return markers.select(
        a=letter_a.fill_null(pl.when(alleles.has_bases()).then("allele_a")),
        b=letter_b.fill_null(pl.when(alleles.has_bases()).then("allele_b")),
    )
