"""The first nine columns of a VCF's records, and the header lines that describe them."""

from typing import NamedTuple

import polars as pl

from allelo.export.context import ExportContext
from allelo.genetics.alleles import (
    INPUT_STRAND,
    PLUS_STRAND,
    VCF_INPUT_STRAND,
    build_vcf_alleles,
    has_bases,
    has_reference_alleles,
)
from allelo.genetics.chromosomes import UNPLACED_CONTIG
from allelo.numerics.array_types import Integers
from allelo.numerics.frames import map_distinct_rows
from allelo.reference.reasons import UNRESOLVED_DESCRIPTIONS
from allelo.store.added_genome import read_added_genome_path

_SYMBOLIC_ALLELES = {
    "A": "Allele A of a marker whose bases are not known on this strand",
    "B": "Allele B of a marker whose bases are not known on this strand",
    "I": "The longer allele of an indel that was not aligned to a genome",
    "D": "The shorter allele of an indel that was not aligned to a genome",
}
# vcftools splits a definition at every comma, so no description may have one.
_INFO_DEFINITIONS = {
    "ALLELE_A": ("1", "Integer", "Allele A of the assay: 0 for REF and 1 for the first ALT"),
    "ALLELE_B": ("1", "Integer", "Allele B of the assay: 0 for REF and 1 for the first ALT"),
    "STRAND": ("1", "String", f"Strand if it is not plus: top or forward or {VCF_INPUT_STRAND}"),
    "UNRESOLVED": ("1", "String", f"Why REF is unsettled: {' or '.join(UNRESOLVED_DESCRIPTIONS)}"),
    "RSID": ("1", "String", "The dbSNP identifier that the marker file gives"),
    "PR": ("0", "Flag", "Provisional REF: it is allele A and need not be the genome's allele"),
}
_UNPLACED = f"##allelo_unplaced=Contig {UNPLACED_CONTIG} holds unplaced markers, numbered from 1."


class VcfSites(NamedTuple):
    """The sites of the exported markers.

    Attributes
    ----------
    text
        The first nine columns of each record, up to FORMAT.
    contigs, positions, lengths
        CHROM, POS and the length of REF.
    index_b
        The VCF index of allele B: 0 if it is REF, 1 if A is REF, and 2 if neither is.
    """

    header: list[str]
    text: pl.Series
    contigs: pl.Series
    positions: Integers
    lengths: Integers
    index_b: Integers


def build_vcf_sites(context: ExportContext, format_column: str) -> VcfSites:
    """Format the exported markers, which must be sorted by contig and position."""
    markers, sanitise_names = context.markers, context.identifiers.sanitise_names
    contigs = sanitise_names("chromosome", markers["contig"], _sanitise_contig)
    names = sanitise_names(
        "marker", markers["marker"], lambda name: name.str.replace_all(r"[\s;]|^\.$", "_")
    )
    positions = number_unplaced_markers(markers)
    filter_lines, filters = _format_filters(context)
    columns = markers["allele_a", "allele_b", "ref", "strand", "unresolved"]
    sites = map_distinct_rows(_format_alleles, columns)
    ids = _format_identifiers(names, markers["rsid"])
    table = sites.with_columns(
        markers["rsid"], contig=contigs, position=positions, id=ids, filter=filters
    )
    info = pl.concat_str("info", ";RSID=" + pl.col("rsid"), "flags", ignore_nulls=True)
    fields = "contig", "position", "id", "alleles", "filter", info, pl.lit(format_column)
    text = table.lazy().select(pl.concat_str(fields, separator="\t"))  # which threads share
    header = [
        *_format_provenance(context),
        *([_UNPLACED] if (markers["contig"] == UNPLACED_CONTIG).any() else []),
        *_format_contig_lines(markers, contigs),
        *filter_lines,
        *(f'##ALT=<ID={name},Description="{text}">' for name, text in _SYMBOLIC_ALLELES.items()),
        *(
            f'##INFO=<ID={tag},Number={number},Type={kind},Description="{text}">'
            for tag, (number, kind, text) in _INFO_DEFINITIONS.items()
        ),
    ]
    return VcfSites(
        header,
        text.collect().to_series(),
        contigs,
        positions.to_numpy(),
        sites["length"].to_numpy(),
        sites["index_b"].to_numpy(),
    )


def number_unplaced_markers(markers: pl.DataFrame) -> pl.Series:
    """Return the positions, counting from 1 on the placeholder contig: readers reject 0."""
    is_unplaced = markers["contig"] == UNPLACED_CONTIG
    return is_unplaced.cum_sum().cast(pl.Int32).zip_with(is_unplaced, markers["position"])


def _sanitise_contig(name: pl.Expr) -> pl.Expr:
    return name.str.replace_all(r"[^0-9A-Za-z!$%&+./:;?@^_|~-]", "_")


def _format_identifiers(names: pl.Series, rsids: pl.Series) -> pl.Series | pl.Expr:
    """Return each name and then its rsID, which VCF allows in one record only."""
    if not rsids.count():
        return names
    is_new = rsids.is_first_distinct() & ~rsids.is_in(names.implode())
    return pl.concat_str(names, pl.when(is_new).then(rsids), separator=";", ignore_nulls=True)


def _format_provenance(context: ExportContext) -> list[str]:
    """Return the header lines that state the strand and the origin of REF."""
    cohort, strand = context.cohort, f"##allelo_strand={context.description}"
    if not has_reference_alleles(cohort.markers):
        ref = "REF is allele A of the assay. It is provisional: no genome was consulted."
        return [strand, f"##allelo_ref={ref}"]
    path = read_added_genome_path(cohort.arrays.directory) or cohort.metadata.options.reference
    source = "the genome" if path else "the model or the marker file"
    lines = [strand, f"##allelo_ref=REF follows {source}, except in the records that have PR."]
    return [f"##reference={'_'.join(path.split())}", *lines] if path else lines


def _format_contig_lines(markers: pl.DataFrame, contigs: pl.Series) -> list[str]:
    lengths = markers.get_column("contig_length", default=pl.zeros(len(markers), eager=True))
    is_first = contigs.is_first_distinct()
    return [
        f"##contig=<ID={name}{f',length={length}' if length else ''}>"
        for name, length in zip(contigs.filter(is_first), lengths.filter(is_first), strict=True)
    ]


def _format_filters(context: ExportContext) -> tuple[list[str], pl.Expr]:
    """Return the FILTER header lines and column. The store's first filter, PASS, needs no line."""
    cohort = context.cohort
    names, descriptions = cohort.read("filter_id")[1:], cohort.read("filter_description")[1:]
    is_set = cohort.read("variant_filter")[context.rows, 1:]
    failed = [pl.when(pl.Series(is_set[:, k])).then(pl.lit(name)) for k, name in enumerate(names)]
    lines = [
        f'##FILTER=<ID={name},Description="{description}">'
        for name, description in zip(names, descriptions, strict=True)
    ]
    return lines, pl.concat_str(failed, separator=";", ignore_nulls=True).replace("", "PASS")


def _format_alleles(markers: pl.DataFrame) -> pl.DataFrame:
    """Return REF to QUAL as ``alleles``, and the INFO before and after the rsID."""
    alleles = build_vcf_alleles(markers)
    alt = pl.concat_str(alleles["alt"], alleles["second_alt"], separator=",", ignore_nulls=True)
    strand = pl.col("strand").replace(INPUT_STRAND, VCF_INPUT_STRAND)
    return markers.select(
        alleles=pl.format("{}\t{}\t.", alleles["ref"], alt),
        info=pl.concat_str(
            pl.format("ALLELE_A={};ALLELE_B={}", alleles["index_a"], alleles["index_b"]),
            pl.when(has_bases() & (strand != PLUS_STRAND)).then(";STRAND=" + strand),
            ";UNRESOLVED=" + pl.col("unresolved"),
            ignore_nulls=True,
        ),
        flags=pl.when(pl.col("ref").is_null()).then(pl.lit(";PR")),
        length=alleles["ref"].str.len_bytes(),
        index_b=alleles["index_b"],
    )
