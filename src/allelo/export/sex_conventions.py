"""Express any sex system for PLINK and PennCNV, which know only X, Y and hemizygous males."""

import polars as pl

from allelo.genetics.chromosomes import (
    Region,
    Sex,
    get_chromosome_region,
    normalise_chromosome_name,
)
from allelo.numerics.array_types import Integers
from allelo.store.cohort import Cohort

_CODES = {Region.X: "X", Region.Y: "Y", Region.PAR: "XY", Region.MT: "MT"}
_ROLES = {code: region for region, code in _CODES.items()} | {"M": Region.MT}
_HUMAN_AUTOSOME_COUNT = 22


def name_chromosomes_by_role(chromosomes: pl.Series, regions: Integers) -> pl.Series:
    """Return X, Y, XY or MT for each marker with such a role, keeping spellings such as chrX.

    An autosome with such a name, as the Roman numeral X, gets the suffix ``_autosome``.
    """

    def choose_name(name: str, region: Region) -> str:
        if region == Region.AUTOSOME:
            return f"{name}_autosome" if get_chromosome_region(name) else name
        return name if _ROLES.get(normalise_chromosome_name(name)) == region else _CODES[region]

    table = pl.DataFrame({"name": chromosomes, "region": regions})
    pairs = table.unique()
    codes = [choose_name(name, Region(region)) for name, region in pairs.iter_rows()]
    pairs = pairs.with_columns(pl.Series("code", codes, pl.String))
    return table.join(pairs, on=["name", "region"], maintain_order="left")["code"]


def convert_samples_to_xy(cohort: Cohort) -> pl.DataFrame:
    """Return the samples; under ZW with the sexes, and so the fathers and mothers, exchanged."""
    if cohort.sex_system.heterogametic_sex == Sex.MALE or not cohort.has_sex_chromosomes:
        return cohort.samples
    opposite = {Sex.MALE.value: Sex.FEMALE.value, Sex.FEMALE.value: Sex.MALE.value}
    sex = pl.col("sex").replace(opposite)
    return cohort.samples.with_columns(sex, father="mother", mother="father")


def format_plink_flags(codes: pl.Series) -> str:
    """Return the flags with which PLINK reads the names from ``name_chromosomes_by_role``."""
    names = set(map(normalise_chromosome_name, codes.unique())) - _ROLES.keys()
    n_autosomes = max((int(name) for name in names if name.isdecimal()), default=0)
    flags = [f"--chr-set {n_autosomes}"] * (n_autosomes > _HUMAN_AUTOSOME_COUNT)
    flags += ["--allow-extra-chr"] * any(not name.isdecimal() for name in names)
    return " ".join(flags)
