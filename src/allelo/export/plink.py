"""PLINK 1 binary files. A2, which PLINK treats as REF, is the genome's allele, or else allele A."""

from functools import partial
from typing import BinaryIO

import numpy as np
import polars as pl

from allelo.export import sex_conventions
from allelo.export.context import ExportContext, ExportPartition, IdentifierMap
from allelo.formats.calls.plink import BED_MAGIC
from allelo.genetics.alleles import build_vcf_alleles, format_allele_strings
from allelo.genetics.chromosomes import Karyotype, Region
from allelo.genetics.genotypes import NO_CALL
from allelo.genetics.phenotypes import encode_plink_phenotypes
from allelo.numerics.array_types import Booleans, Integers
from allelo.store.cohort import Cohort
from allelo.store.genotype_codec import swap_homozygotes

_PACKING_MULTIPLIER = np.uint32(0x01041040)
"""Multiplying by it gathers the low two bits of each of a word's four bytes in the top byte."""


def write_plink(
    context: ExportContext,
    bed: BinaryIO,
    bim: BinaryIO,
    fam: BinaryIO,
    strand_file: BinaryIO,
    flag_file: BinaryIO,
) -> None:
    """Write the three PLINK files, a description of the strand, and the flags that they need."""
    context, chromosomes = _sort_by_chromosome(context)
    cohort, markers, identifiers = context.cohort, context.markers, context.identifiers
    markers = markers.with_columns(chromosome=chromosomes)
    is_swapped = build_vcf_alleles(markers)["index_b"] == 0
    a, b = format_allele_strings(markers)
    columns = {
        name: identifiers.sanitise_names(name, markers[name], _sanitise_field)
        for name in ("chromosome", "marker")
    }
    variants = pl.DataFrame(columns).with_columns(
        centimorgans=np.zeros(len(markers), np.int8),
        position=markers["position"],
        a1=a.zip_with(is_swapped, b),
        a2=b.zip_with(is_swapped, a),
    )
    samples = _build_fam_table(
        sex_conventions.convert_samples_to_xy(cohort)[context.columns], identifiers
    )
    for table, file in (variants, bim), (samples, fam):
        table.write_csv(file, separator="\t", include_header=False, quote_style="never")
    bed.write(BED_MAGIC)
    task = partial(_pack_genotypes, cohort, is_swapped.to_numpy())
    bed.writelines(context.executor.map_stage("Writing PLINK files", task, context.partitions))
    strand_file.write(f"{context.description}\n".encode())
    flag_file.write(f"{sex_conventions.format_plink_flags(variants['chromosome'])}\n".encode())


def _sort_by_chromosome(context: ExportContext) -> tuple[ExportContext, pl.Series]:
    """Return the context in the order of PLINK's chromosome codes, and each marker's code.

    This separates the pseudo-autosomal markers from X, within which a genome places them.
    """
    cohort = context.cohort
    codes = sex_conventions.name_chromosomes_by_role(cohort.markers["chromosome"], cohort.regions)
    context = context.sort_markers(codes)
    return context, codes.gather(context.rows)


def _sanitise_field(name: pl.Expr) -> pl.Expr:
    """PLINK splits at any whitespace, and reads a line with a leading # as a header."""
    return name.str.replace_all(r"\s|^#", "_")


def _sanitise_individual(name: pl.Expr) -> pl.Expr:
    """PLINK reserves 0 for an unknown parent."""
    return _sanitise_field(name).str.replace("^0$", "_0")


def _build_fam_table(samples: pl.DataFrame, identifiers: IdentifierMap) -> pl.DataFrame:
    """Return the .fam columns. A parent named by ``individual`` becomes its first sample.

    PLINK links parents only within a family, so a sample without one takes its relatives'.
    """
    first_sample = dict(samples.select("individual", "sample").drop_nulls().reverse().iter_rows())
    first_sample |= {name: name for name in samples["sample"]}
    parents = [samples[column].replace(first_sample) for column in ("father", "mother")]
    names = pl.concat([samples["sample"], *parents])
    names = identifiers.sanitise_names("sample", names, _sanitise_individual)
    sample, father, mother = (names.slice(k * len(samples), len(samples)) for k in range(3))
    family = identifiers.sanitise_names("family", samples["family"], _sanitise_field)
    root = _find_pedigree_roots(sample, father, mother)
    declared = pl.col("family").drop_nulls().first().over("root")
    return samples.with_columns(family=family, root=root).select(
        family=pl.coalesce("family", declared, "root"),
        sample=sample,
        father=father.fill_null("0"),
        mother=mother.fill_null("0"),
        sex="sex",
        phenotype=encode_plink_phenotypes(samples["phenotype"]),
    )


def _find_pedigree_roots(samples: pl.Series, fathers: pl.Series, mothers: pl.Series) -> pl.Series:
    """Return one name for each set of samples that parentage connects.

    This is a union-find in which the child's root always wins, which determines the names.
    """
    links: dict[str, str] = {}

    def find_root(name: str) -> str:
        while (linked := links.get(name, name)) != name:
            links[name] = name = links.get(linked, linked)
        return name

    for child, *parents in zip(samples, fathers, mothers, strict=True):
        for parent in filter(None, parents):
            links[find_root(parent)] = find_root(child)
    return pl.Series([find_root(name) for name in samples])


def _mask_aneuploid_calls(cohort: Cohort, partition: ExportPartition, genotypes: Integers) -> None:
    """Remove the calls of XXY samples that PLINK rejects for their sex in the .fam file."""
    regions, sexes = cohort.regions[partition.block][partition.rows], cohort.sex[partition.columns]
    for sample in np.flatnonzero(cohort.karyotype[partition.columns] == Karyotype.XXY):
        calls = genotypes[:, sample]
        is_male = sexes[sample] == cohort.sex_system.heterogametic_sex
        calls[(regions == Region.X) & (calls == 1) if is_male else regions == Region.Y] = NO_CALL


def _pack_genotypes(cohort: Cohort, is_swapped: Booleans, partition: ExportPartition) -> bytes:
    """Return .bed records. 0, 1 and 2 copies of A1 and no call are 11, 10, 00 and 01.

    That is the complement of the Gray code of a genotype code's low two bits.
    """
    genotypes = partition.read_genotypes(cohort)
    _mask_aneuploid_calls(cohort, partition, genotypes)
    codes = swap_homozygotes(genotypes, is_swapped[partition.output_rows])
    n_markers, n_samples = codes.shape
    bits = np.full((n_markers, -(-n_samples // 4) * 4), 2, np.int8)
    np.bitwise_and(codes, 3, out=bits[:, :n_samples])
    words = bits.view("<u4")
    words *= _PACKING_MULTIPLIER
    words >>= 24
    packed = words.astype(np.uint8)
    return bytes(~(packed ^ packed >> 1 & 0x55))
