"""Count Mendel errors in trios, and discordant calls between replicate scans."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.genetics.chromosomes import Region, Sex
from allelo.numerics.array_types import Booleans, Integers
from allelo.quality.counts import sum_bytes

_ABSENT = -1
_GAMETES = [{0}, {0, 1}, {1}, {0, 1}]  # of AA, AB, BB and a missing call
_IS_IMPOSSIBLE = np.zeros((4, 4, 4), bool)  # by the codes of child, father and mother
for _child, _father, _mother in np.ndindex(3, 4, 4):
    _possible = map(sum, product(_GAMETES[_father], _GAMETES[_mother]))
    _IS_IMPOSSIBLE[_child, _father, _mother] = _child not in _possible


class ErrorCounts(NamedTuple):
    """The number of errors at each marker, and in each sample."""

    by_marker: Integers
    by_sample: Integers


class Kinship(NamedTuple):
    """The relationships between samples, as sample indices.

    Attributes
    ----------
    trios : shape (trios, 3)
        Child, father and mother; -1 for an absent parent.
    replicates : shape (pairs, 2)
        A repeat scan, and the first scan of the same individual.
    sex : shape (samples,)
    """

    trios: Integers
    replicates: Integers
    sex: Integers
    heterogametic_sex: Sex

    @classmethod
    def from_samples(cls, samples: pl.DataFrame, heterogametic_sex: Sex = Sex.MALE) -> Self:
        """Build the relationships among the rows of the sample table that have no ``failure``.

        A parent is named as a sample, or as an individual, which stands for its first such scan.
        """
        sex = samples["sex"].to_numpy()
        if not any(samples[name].count() for name in ("individual", "father", "mother")):
            return cls(np.empty((0, 3), int), np.empty((0, 2), int), sex, heterogametic_sex)
        passed = samples.with_row_index().filter(pl.col("failure").is_null())
        individual = pl.coalesce("individual", "sample")
        named = pl.concat(
            [
                passed.select(pl.col("sample").alias("name"), "index"),
                passed.select(individual.alias("name"), "index"),
            ]
        ).unique("name", keep="first")

        def find_scan(name: pl.Expr) -> pl.Expr:
            return name.replace_strict(*named, default=_ABSENT, return_dtype=pl.Int64)

        scans = passed.select(
            pl.col("index").cast(pl.Int64),
            find_scan(pl.col("father", "mother").drop_nulls().first().over(individual)),
            first=pl.col("index").first().over(individual).cast(pl.Int64),
        )
        trios = scans.filter(pl.max_horizontal("father", "mother") != _ABSENT).drop("first")
        replicates = scans.filter(pl.col("index") != pl.col("first"))["index", "first"]
        return cls(trios.to_numpy(), replicates.to_numpy(), sex, heterogametic_sex)

    def count_mendel_errors(self, genotypes: Integers, regions: Integers) -> ErrorCounts:
        """Count each impossible trio once for its marker and once for each of its members.

        ``genotypes`` has shape (markers, samples), and ``regions`` gives each marker's ``Region``.
        MT comes from the mother alone, and Y from the heterogametic parent, whose X only a
        child that is known to be homogametic receives.
        """
        child, father, mother = (
            np.where(members == _ABSENT, -1, genotypes[:, members]) for members in self.trios.T
        )
        is_xy = self.heterogametic_sex == Sex.MALE
        heterogametic, homogametic = (father, mother) if is_xy else (mother, father)
        may_have_y = np.isin(self.sex[self.trios[:, 0]], [Sex.UNKNOWN, self.heterogametic_sex])
        heterogametic[np.outer(regions == Region.X, may_have_y)] = -1
        homogametic[regions == Region.Y] = -1
        father[regions == Region.MT] = -1
        index = (child & 3) * 16 + (father & 3) * 4 + (mother & 3)
        return self._count_errors(_IS_IMPOSSIBLE.take(index), self.trios)

    def count_dosage_errors(self, dosages: Integers, ploidy: Integers) -> ErrorCounts:
        """Count polyploid trios that are impossible without double reduction.

        Each parent is taken to pass on half its alleles, so a trio whose ``ploidy``, of shape
        (samples,), does not add up is not tested.
        """
        child, child_ploidy = dosages[:, self.trios[:, 0]], ploidy[self.trios[:, 0]]
        parents = self.trios[:, 1:].T
        halves = np.where(parents == _ABSENT, 0, ploidy[parents] // 2).astype(np.int8)
        is_known = (parents != _ABSENT) & (dosages[:, parents] >= 0)
        least_b = (is_known * (dosages[:, parents] - halves).clip(0)).sum(axis=1)
        least_a = (is_known * (halves - dosages[:, parents]).clip(0)).sum(axis=1)
        is_tested = (halves.sum(axis=0) == child_ploidy) | (parents == _ABSENT).any(axis=0)
        is_error = (child < least_b) | (child_ploidy - child < least_a)
        return self._count_errors(is_error & is_tested & (child >= 0), self.trios)

    def count_replicate_errors(self, genotypes: Integers) -> ErrorCounts:
        """Count the calls that differ between a repeat scan and the first, if both are called."""
        scan, first = (genotypes[:, members] for members in self.replicates.T)
        return self._count_errors((scan != first) & (scan >= 0) & (first >= 0), self.replicates)

    def _count_errors(self, is_error: Booleans, groups: Integers) -> ErrorCounts:
        by_sample = np.zeros(len(self.sex) + 1, np.int32)  # the last is for absent parents
        np.add.at(by_sample, groups, sum_bytes(is_error, axis=0)[:, None])
        return ErrorCounts(sum_bytes(is_error, axis=1), by_sample[:-1])
