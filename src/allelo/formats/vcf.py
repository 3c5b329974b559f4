"""Read the genotypes of a VCF."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from allelo.core.names import deduplicate_names
from allelo.formats.delimited.grid_rows import TOKEN_DTYPE, GridLayout, iter_grid_rows
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.genotypes import GenotypeBlock, GenotypeStream
from allelo.formats.marker_table import conform_to_marker_schema
from allelo.formats.string_index import StringIndex
from allelo.genetics import alleles
from allelo.genetics.genotypes import MAX_PLOIDY, NO_CALL
from allelo.numerics.array_types import Integers

_FIXED_KEYS = ["chrom", "pos", "id", "ref", "alt", "qual", "filter", "info"]
_SITE_COLUMNS = {"chrom": 0, "pos": 1, "id": 2, "ref": 3, "alt": 4, "info": 7, "format": 8}
_N_ALLELES = 3  # REF and two ALTs, for markers at which the reference has neither allele
_TOKEN_SHAPE = (MAX_PLOIDY + 1,) * (_N_ALLELES + 1)
"""A call's token is the flat index of its copies of each allele and its ploidy; 0 if missing."""


def is_vcf(table: DelimitedTable) -> bool:
    """Return whether the header starts with the eight fixed VCF columns."""
    return table.keys[:8] == _FIXED_KEYS


def read_vcf(table: DelimitedTable) -> GenotypeStream:
    """Read the GT field. Calls that have a third allele or are half missing are no calls."""
    if not (columns := table.named_columns[9:]):
        raise table.make_error("this VCF has no samples", "Give a VCF with genotypes")
    samples = deduplicate_names([table.header[index] for index in columns])
    return GenotypeStream(samples, _iter_blocks(table, columns))


def _iter_blocks(table: DelimitedTable, columns: list[int]) -> Iterator[GenotypeBlock]:
    copies, (ploidy,) = np.split(
        np.indices(_TOKEN_SHAPE, np.int8).reshape(_N_ALLELES + 1, -1), [-1]
    )
    is_biallelic = (copies[:, None] + copies == ploidy) & (ploidy > 0)
    code_table = np.where(is_biallelic, copies, NO_CALL)  # by the indices of A and B, and token
    layout = GridLayout(_SITE_COLUMNS, columns, required=["chrom", "format"], call_end=":")
    for text, tokens in iter_grid_rows(table, layout, _encode_cells):
        sites = _parse_sites(text)
        pairs = sites["index_a"].to_numpy() * _N_ALLELES + sites["index_b"].to_numpy()
        codes = code_table.take(pairs[:, None].astype(np.intp) * len(ploidy) + tokens)
        codes[~text["format"].str.starts_with("GT").to_numpy()] = NO_CALL
        sample_ploidy = ploidy.take(tokens).max(axis=0)
        yield GenotypeBlock(conform_to_marker_schema(sites), codes, sample_ploidy)


def _encode_cells(cells: pl.Series) -> Integers:
    index = StringIndex()
    indices = index.index_strings(cells.str.split_exact(":", 0).struct[0])
    return np.array(list(map(_encode_genotype, index.strings)), TOKEN_DTYPE).take(indices)


def _encode_genotype(genotype: str) -> int:
    """Return the token of a GT value. A haploid call counts double."""
    called = genotype.replace("|", "/").split("/")
    if len(called) > MAX_PLOIDY or not all(map(str.isdecimal, called)):
        return 0
    called *= 2 if len(called) == 1 else 1
    copies = (called.count(str(allele)) for allele in range(_N_ALLELES))
    return int(np.ravel_multi_index((*copies, len(called)), _TOKEN_SHAPE))


def _parse_sites(text: pl.DataFrame) -> pl.DataFrame:
    """Return marker annotations, and the VCF indices ``index_a`` and ``index_b`` of A and B.

    A and B are REF and ALT on the plus strand, unless INFO has the tags that allelo writes.
    """

    def extract_tag(tag: str, pattern: str) -> pl.Expr:
        return pl.col("info").str.extract(f"(?:^|;){tag}=({pattern})(?:;|$)")

    a, b = (extract_tag(f"ALLELE_{allele}", "[012]").cast(pl.Int8) for allele in "AB")
    a, b = pl.when(a != b).then(a).otherwise(0), pl.when(a != b).then(b).otherwise(1)
    bases = pl.concat_str("ref", "alt", separator=",").str.to_uppercase()
    bases = bases.replace({"N,<I>": "D,I", "N,<D>": "I,D"}).str.replace_all("<([ID])>", "$1")
    bases = bases.str.split(",")
    strands = alleles.TOP_STRAND, alleles.FORWARD_STRAND, alleles.VCF_INPUT_STRAND
    strand = extract_tag("STRAND", "|".join(strands))
    strand = strand.replace(alleles.VCF_INPUT_STRAND, alleles.INPUT_STRAND)
    locus = pl.concat_str("chrom", "pos", separator=":")
    return text.select(
        marker=pl.when(pl.col("id") != ".")
        .then(pl.col("id").str.extract("^[^;]*", 0))
        .otherwise(locus),
        allele_a=bases.list.get(a, null_on_oob=True),
        allele_b=bases.list.get(b, null_on_oob=True),
        strand=strand.fill_null(alleles.PLUS_STRAND),
        is_top=pl.when(strand == alleles.TOP_STRAND).then(True),
        is_forward=pl.when(strand == alleles.FORWARD_STRAND).then(True),
        index_a=a,
        index_b=b,
    )
