"""Genepop's input format, with a Pop section for each population of the sample sheet."""

from typing import BinaryIO

import numpy as np
import polars as pl

from allelo.export.call_tokens import CallTokens, format_sample_lines
from allelo.export.context import ExportContext
from allelo.genetics.chromosomes import Region
from allelo.genetics.genotypes import NO_CALL
from allelo.version import __version__

_DIPLOID_TOKENS = {0: " 0101", 1: " 0102", 2: " 0202", NO_CALL: " 0000"}
_HAPLOID_TOKENS = {0: " 01", 1: " 00", 2: " 02", NO_CALL: " 00"}


def write_genepop(context: ExportContext, file: BinaryIO) -> None:
    """Write a Genepop file. A locus has one ploidy in it, so males on X appear as homozygotes."""
    cohort, sanitise_names = context.cohort, context.identifiers.sanitise_names
    samples = context.samples.with_row_index().with_columns(
        sample=sanitise_names("sample", context.samples["sample"], _sanitise_name),
        population=pl.col("population").fill_null("(unassigned)"),
    )
    samples = samples.sort(pl.col("index").min().over("population"), "index")
    populations = " ".join("; ".join(samples["population"].unique(maintain_order=True)).split())
    title = f"allelo {__version__}. Allele 01 is A and 02 is B, on no strand. Pops: {populations}"
    loci = sanitise_names("marker", context.markers["marker"], _sanitise_name)
    file.write(f"{title}\n".encode())
    loci.to_frame().write_csv(file, include_header=False, quote_style="never")

    is_haploid = np.isin(cohort.regions[context.rows], [Region.Y, Region.MT])
    tokens = CallTokens.from_markers(context, pl.DataFrame([is_haploid]), _format_call)
    heading = pl.when(pl.col("population").is_first_distinct()).then(pl.lit("Pop\n"))
    prefixes = samples.select(heading.fill_null("") + pl.col("sample") + " ,").to_series().to_list()
    order = samples["index"].to_numpy()
    file.writelines(format_sample_lines(context, "Genepop", order, prefixes, tokens))


def _format_call(code: int, ploidy: int, is_haploid: bool) -> str:
    return (_HAPLOID_TOKENS if is_haploid else _DIPLOID_TOKENS)[code]


def _sanitise_name(name: pl.Expr) -> pl.Expr:
    """A comma ends a name, many readers split at spaces, and Pop starts a population."""
    return name.str.replace_all(r"[\s,]", "_").str.replace("^(?i)(pop)$", "${1}_")
