"""Interpret the sample sheet's ``phenotype`` column."""

from enum import IntEnum

import polars as pl

from allelo.core.names import MISSING_VALUE_TOKENS

_MISSING_CODE = -9
_CONTROL_WORDS = ["control", "controls", "ctrl", "unaffected", "healthy"]
_CASE_WORDS = ["case", "cases", "affected", "diseased"]
_CODE_BY_LABEL = {
    **dict.fromkeys([*_CONTROL_WORDS, "no", "n", "false"], "1"),
    **dict.fromkeys([*_CASE_WORDS, "yes", "y", "true"], "2"),
}


class CaseStatus(IntEnum):
    """A binary phenotype, coded as in PLINK."""

    CONTROL = 1
    CASE = 2


def encode_plink_phenotypes(phenotypes: pl.Series) -> pl.Series:
    """Encode controls as "1", cases as "2", other numbers unchanged and anything else as "-9".

    In a column whose only numbers are 0 and 1, they mean control and case.

    Examples
    --------
    >>> encode_plink_phenotypes(pl.Series(["Case", "unaffected", "NA"])).to_list()
    ['2', '1', '-9']
    """
    labels = phenotypes.str.to_lowercase()
    codes = labels.replace(_CODE_BY_LABEL).str.replace(r"^(-?\d+),(\d+)$", "$1.$2")
    numbers = codes.cast(pl.Float64, strict=False)
    is_zero_one = set(numbers.drop_nulls().drop_nans()) - {_MISSING_CODE} == {0, 1}
    if is_zero_one and not labels.is_in(list(_CODE_BY_LABEL)).any():
        return numbers.replace_strict({0: "1", 1: "2"}, default=str(_MISSING_CODE))
    is_number = numbers.is_not_null() & ~codes.str.to_uppercase().is_in(MISSING_VALUE_TOKENS)
    return pl.select(pl.when(is_number).then(codes)).to_series().fill_null(str(_MISSING_CODE))


def has_cases_and_controls(values: pl.Series) -> bool:
    """Return whether ``values`` has a word for each status, such as "Case" and "unaffected"."""
    labels = values.str.to_lowercase()
    return labels.is_in(_CASE_WORDS).any() and labels.is_in(_CONTROL_WORDS).any()


def find_unrecognised_phenotypes(phenotypes: pl.Series) -> pl.Series:
    """Return the distinct values that are neither a status, a number nor a missing value."""
    is_missing = phenotypes.str.to_uppercase().is_in([*MISSING_VALUE_TOKENS, "UNKNOWN", "?"])
    is_number = phenotypes.str.replace(",", ".").cast(pl.Float64, strict=False).is_not_null()
    is_label = phenotypes.str.to_lowercase().is_in(list(_CODE_BY_LABEL))
    return phenotypes.filter(~(is_missing | is_number | is_label)).unique(maintain_order=True)


def parse_case_status(plink_codes: pl.Series) -> pl.Series:
    """Return each ``CaseStatus`` as Int8: null if missing, or if the trait is quantitative."""
    numbers = plink_codes.cast(pl.Float64).replace([0, _MISSING_CODE], None)
    is_binary = set(numbers.drop_nulls()) <= set(CaseStatus)
    return numbers.cast(pl.Int8) if is_binary else pl.Series(dtype=pl.Int8).clear(len(numbers))
