"""Compare a bounded number of pairs of samples: the declared ones, and the closest of all."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.analysis.sample_checks import markers
from allelo.analysis.sample_checks.dosage_pairs import count_opposite_dosages, fold_dosages
from allelo.core.batching import split_into_slices
from allelo.execution.executor import Executor
from allelo.numerics.array_types import Array, Integers
from allelo.quality import identity, relatedness
from allelo.quality.counts import GroupCounter
from allelo.quality.identity import Pedigree, RandomPairRates, Relationship
from allelo.quality.mendel import Kinship
from allelo.quality.pair_screen import PairScreen
from allelo.quality.relatedness import PairCounts
from allelo.store.cohort import Cohort

PAIR_FIELDS = ("first", "second", *PairCounts._fields, "inferred", "declared", "is_contradicted")
"""The columns of the stored array ``related_pair``."""
_SCREEN_GENOTYPES = 64, 512  # the least and the most of each sample
_SCREEN_GENOTYPES_PER_RATIO = 96  # of markers to samples, which keeps screening near 1% of a run
_SAMPLES_PER_TASK = 2048


class PackedCalls(NamedTuple):
    """Packed genotypes, and each marker's numbers of AA, AB and BB calls in shape (3, markers)."""

    packed: Array
    counts: Integers

    @classmethod
    def from_genotypes(cls, genotypes: Integers) -> Self:
        """Pack and count genotype codes of shape (markers, samples); dosages modulo 3."""
        genotypes = fold_dosages(genotypes)
        counts = GroupCounter(genotypes).count_genotypes(np.ones(genotypes.shape[1], bool))
        return cls(relatedness.pack_genotypes(genotypes), counts.T)

    @classmethod
    def from_parts(cls, parts: Iterable[Self], n_markers: int, n_samples: int) -> Self:
        """Concatenate consecutive markers, and pad them to whole words."""
        packed = relatedness.allocate_packed_genotypes(n_markers, n_samples)
        counts, start = np.empty((3, n_markers), np.int32), 0
        for part in parts:
            stop = start + part.counts.shape[1]
            packed[:, :, start // 8 : -(-stop // 8)] = part.packed
            counts[:, start:stop], start = part.counts, stop
        return cls(packed, counts)


def read_packed_calls(cohort: Cohort, rows: Integers, executor: Executor) -> PackedCalls:
    """Return the cohort's calls at ``rows``, without the haploid ones."""
    parts = executor.map(partial(_pack_rows, cohort), markers.split_into_tasks(cohort, rows))
    return PackedCalls.from_parts(parts, len(rows), cohort.n_samples)


def _pack_rows(cohort: Cohort, rows: Integers) -> PackedCalls:
    return PackedCalls.from_genotypes(markers.read_diploid_genotypes(cohort, rows))


def compare_pairs(
    cohort: Cohort, rows: Integers, calls: PackedCalls, executor: Executor
) -> pl.DataFrame:
    """Return the ``PAIR_FIELDS`` of each pair that is declared or inferred to be related."""
    pedigree = Pedigree.from_kinship(Kinship.from_samples(cohort.samples))
    candidates = np.vstack([pedigree.list_pairs(), *_screen_pairs(cohort, calls, executor)])
    shape = cohort.n_samples, cohort.n_samples
    keys = pl.Series(np.ravel_multi_index(tuple(candidates.T), shape)).unique().sort()
    pairs = np.column_stack(np.unravel_index(keys.to_numpy(), shape))
    counts = PairCounts.from_pairs(calls.packed, calls.packed, pairs)
    rates, declared = RandomPairRates.from_counts(calls.counts), pedigree.get_relationships(pairs)
    loci = (cohort.read(name, rows) for name in ("variant_contig", "variant_position"))
    independent_fraction = identity.estimate_independent_fraction(*loci)
    inferred = identity.infer_relationships(counts, rates, cohort.n_samples, independent_fraction)
    if cohort.is_polyploid:  # KING's kinship is defined for diploids
        inferred *= inferred == Relationship.SAME_INDIVIDUAL
        n_opposite, opposite_rate = count_opposite_dosages(cohort, rows, pairs)
        counts = counts._replace(n_opposite=n_opposite, n_heterozygous=0 * n_opposite)
        rates = rates._replace(opposite_rate=opposite_rate)
    is_contradicted = np.zeros(len(pairs), bool)
    for relationship, find_contradictions in [
        (Relationship.SAME_INDIVIDUAL, identity.contradicts_identity),
        (Relationship.PARENT_CHILD, identity.contradicts_parentage),
    ]:
        is_tested = declared == relationship
        tested = PairCounts(*(values[is_tested] for values in counts))
        is_contradicted[is_tested] = find_contradictions(tested, rates)
    table = np.column_stack([pairs, *counts, inferred, declared, is_contradicted])
    return _to_pair_table(table[(inferred | declared) != Relationship.NONE])


def _screen_pairs(cohort: Cohort, calls: PackedCalls, executor: Executor) -> Iterable[Integers]:
    """Yield each sample's likeliest relatives among the earlier samples."""
    if not calls.counts.any():
        return []
    ratio = _SCREEN_GENOTYPES_PER_RATIO * cohort.n_markers // cohort.n_samples
    screen = PairScreen.from_calls(*calls, int(np.clip(ratio, *_SCREEN_GENOTYPES)))
    parts = split_into_slices(cohort.n_samples, _SAMPLES_PER_TASK)
    return executor.map_stage("Comparing samples", screen.find_pairs, parts)


def _to_pair_table(values: Integers) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(PAIR_FIELDS, values.T.astype(np.int32), strict=True)))


def get_pair_counts(pairs: pl.DataFrame) -> PairCounts:
    """Return the counts in a table of ``PAIR_FIELDS``."""
    return PairCounts(*(pairs[name].to_numpy() for name in PairCounts._fields))


def build_related_table(cohort: Cohort) -> pl.DataFrame:
    """Return the contents of ``related.tsv``, from the stored pairs."""
    empty = np.empty((0, len(PAIR_FIELDS)), np.int32)
    pairs = _to_pair_table(
        cohort.read("related_pair") if cohort.has_array("related_pair") else empty
    )
    names = cohort.samples["sample"]
    labels = pl.Series([item.name.lower() if item else None for item in Relationship])
    return pairs.select(
        sample_1=names.gather(pairs["first"]),
        sample_2=names.gather(pairs["second"]),
        n_markers="n_compared",
        discordance=(pl.col("n_different") / pl.col("n_compared")).fill_nan(None),
        ibs0=(pl.col("n_opposite") / pl.col("n_compared")).fill_nan(None),
        kinship=pl.Series(get_pair_counts(pairs).kinship, nan_to_null=True),
        inferred=labels.gather(pairs["inferred"]),
        declared=labels.gather(pairs["declared"]),
        is_contradicted=pl.col("is_contradicted").cast(pl.Boolean),
    )
