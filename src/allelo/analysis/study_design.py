"""The founders, cases and controls of a cohort, and the tests on diploids that need them."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.genetics.chromosomes import Region, get_ploidy
from allelo.genetics.phenotypes import CaseStatus, encode_plink_phenotypes, parse_case_status
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.quality.counts import GroupCounter
from allelo.quality.exact_tests import compute_association_p, compute_hwe_p
from allelo.store.cohort import Cohort


class StudyDesign(NamedTuple):
    """The roles of a cohort's samples, as arrays of shape (samples,).

    Attributes
    ----------
    is_founder, is_case, is_control
        Set only for the first sample of each individual that passed quality control. A founder
        has neither parent in the cohort.
    populations
        The membership mask of each population, by name.
    """

    karyotype: Integers
    is_founder: Booleans
    is_case: Booleans
    is_control: Booleans
    populations: dict[str, Booleans]

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Derive the design from the sample sheet's pedigree, phenotype and population columns."""
        phenotypes = encode_plink_phenotypes(cohort.samples["phenotype"])
        samples = cohort.samples.with_columns(status=parse_case_status(phenotypes))
        has_passed = pl.col("failure").is_null()
        passed = samples.filter(has_passed)
        present = pl.concat([passed["sample"], passed["individual"]]).drop_nulls().implode()
        has_parent = pl.any_horizontal(pl.col("father", "mother").is_in(present).fill_null(False))
        individual = pl.coalesce("individual", "sample")
        is_counted = has_passed & pl.when(has_passed).then(individual).is_first_distinct()
        # A sheet may give parents, phenotype or population for only one of an individual's samples.
        status = pl.col("status").drop_nulls().first().over(individual)
        *masks, population = samples.select(
            is_founder=is_counted & ~has_parent.any().over(individual),
            is_case=is_counted & status.eq_missing(CaseStatus.CASE.value),
            is_control=is_counted & status.eq_missing(CaseStatus.CONTROL.value),
            population=pl.col("population").drop_nulls().first().over(individual),
        )
        is_founder, is_case, is_control = (mask.to_numpy() for mask in masks)
        names = population.drop_nulls().unique().sort()
        populations = {name: population.eq_missing(name).to_numpy() for name in names}
        return cls(cohort.karyotype, is_founder, is_case, is_control, populations)

    @property
    def is_case_control(self) -> bool:
        return bool(self.is_case.any() and self.is_control.any())

    def compute_p_values(self, genotypes: Integers, regions: Integers) -> pl.DataFrame:
        """Return a row per marker and a column per applicable test; null where it is undefined.

        Hardy-Weinberg equilibrium is tested in diploid founders: all of them, those of each
        population, and the controls. ``genotypes`` has shape (markers, samples).
        """
        columns = ["hwe_p", *(f"hwe_p_in_{name}" for name in self.populations)]
        if self.is_case_control:
            columns += ["hwe_p_controls", "association_p"]
        values = np.empty((len(columns), len(genotypes)))
        for region in np.unique(regions):
            rows = regions == region
            values[:, rows] = self._test_region(GroupCounter(genotypes[rows]), Region(region))
        return pl.DataFrame(
            [pl.Series(*column, nan_to_null=True) for column in zip(columns, values, strict=True)]
        )

    def _test_region(self, counter: GroupCounter, region: Region) -> list[Floats]:
        ploidy = get_ploidy(region, self.karyotype)
        is_diploid_founder = self.is_founder & (ploidy == 2)
        p_values = [
            compute_hwe_p(counter.count_genotypes(is_diploid_founder & is_member))
            for is_member in [self.is_founder, *self.populations.values()]
        ]
        if self.is_case_control:
            case_alleles = counter.count_alleles(ploidy * self.is_case)
            control_alleles = counter.count_alleles(ploidy * self.is_control)
            p_values += [
                compute_hwe_p(counter.count_genotypes(is_diploid_founder & self.is_control)),
                compute_association_p(case_alleles, control_alleles),
            ]
        return p_values
