"""Parse numbers with locale-specific decimal and thousands separators."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from allelo.core.names import MISSING_VALUE_TOKENS
from allelo.numerics.array_types import Floats

DECIMAL_POINT_NUMBER = re.compile(r"-?((0?|\d{4,})\.\d+|\d+\.(\d\d?|\d{4,}))", re.ASCII)
"""Matches a plain number whose point cannot be a thousands separator."""

_REMEDY = "Save the numbers with a decimal point and no thousands separators"
_GROUP_SPACING = "[ '\u2019\u00a0\u202f]"
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}
"""The thousands separator that goes with each decimal separator."""


class NumberParseError(ValueError):
    """The cell at ``index`` is not a number, or is ambiguous."""

    def __init__(self, index: int, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.index, self.cause, self.remedy = index, cause, remedy


@dataclass
class NumberFormat:
    """The number format of a table, as inferred from the cells parsed so far.

    Attributes
    ----------
    decimal_separator
        "." or ",", or None while unknown.
    magnitude
        The largest of 0, 100 and 1,000 that an unambiguous value has reached.
    """

    decimal_separator: str | None = None
    magnitude: int = 0

    def update_magnitude(self, values: Floats) -> None:
        """Include unambiguous ``values`` in ``magnitude``, ignoring NaN."""
        if self.magnitude < 1000:
            largest = np.fmax.reduce(values, axis=None, initial=self.magnitude)
            self.magnitude = max(limit for limit in (0, 100, 1000) if limit <= largest)

    def parse_cells(self, cells: pl.Series) -> Floats:
        """Return float32 values, NaN if missing. An ambiguous 1,234 raises NumberParseError."""
        if self.decimal_separator is None:
            self.decimal_separator = detect_decimal_separator(cells) or self._infer_separator(cells)
        decimal = self.decimal_separator or "."
        values = parse_numbers(cells, decimal).cast(pl.Float32).to_numpy()
        is_ambiguous = _is_ambiguous(cells, _THOUSANDS_SEPARATORS[decimal])
        self.update_magnitude(values[~is_ambiguous.to_numpy()])
        if is_ambiguous.any() and self.magnitude < 100:  # such as 1,234 among values like 0.885
            raise _make_ambiguity_error(cells, is_ambiguous)
        return values

    def _infer_separator(self, cells: pl.Series) -> str | None:
        """Infer the decimal separator from magnitudes, when three digits follow every separator.

        Ungrouped integers in the hundreds, and none larger, indicate a thousands separator.
        """
        has_point, has_comma = (_is_ambiguous(cells, separator) for separator in ".,")
        integers = cells.filter(cells.str.contains(r"^[0-9]+$"))
        self.update_magnitude(integers.cast(pl.Float32).to_numpy())
        has_hundreds, is_grouped = self.magnitude >= 100, self.magnitude == 100
        if has_comma.any():
            if has_point.any() or not is_grouped:
                raise _make_ambiguity_error(cells, has_comma)
            return "."
        if not has_point.any():
            return None
        if not has_hundreds:
            return "."
        # 532.807 is a plausible intensity, whereas 532807 exceeds the range of any scanner.
        if not is_grouped or cells.str.contains(r"^\d{3}\.").any():
            raise _make_ambiguity_error(cells, has_point)
        return ","


def detect_decimal_separator(cells: pl.Series) -> str | None:
    """Return the decimal separator if an unambiguous cell determines it.

    >>> [detect_decimal_separator(pl.Series([cell])) for cell in ("0,885", "1,234,567", "1,234")]
    [',', '.', None]
    """
    cells = cells.str.strip_chars().str.replace_all(_GROUP_SPACING, "")
    for decimal, thousands in _THOUSANDS_SEPARATORS.items():
        is_fraction = cells.str.contains(rf"^[-+]?[\d{thousands}]*\{decimal}\d+([eE][-+]?\d+)?$")
        is_million = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(\{thousands}\d{{3}}){{2,}}$")
        if ((is_fraction & ~_is_ambiguous(cells, decimal)) | is_million).any():
            return decimal
    return None


def parse_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Parse text with the decimal separator ``decimal`` as Float64, null if empty or missing.

    >>> parse_numbers(pl.Series(["1.234,5", "NA"]), ",").to_list()
    [1234.5, None]
    """
    thousands = _THOUSANDS_SEPARATORS[decimal]
    if decimal == "." and (plain := cells.cast(pl.Float64, strict=False)).count() == cells.count():
        return plain
    cells = cells.str.strip_chars()
    grouping = rf"\{thousands}|{_GROUP_SPACING}"
    is_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(({grouping})\d{{3}})+(\{decimal}\d*)?$")
    plain = cells.str.replace_all(grouping, "").zip_with(is_grouped, cells)
    numbers = plain.str.replace_many([decimal, "\u2212"], [".", "-"]).cast(pl.Float64, strict=False)
    is_invalid = numbers.is_null() & ~cells.str.to_uppercase().is_in(MISSING_VALUE_TOKENS)
    if is_invalid.any():
        index = is_invalid.arg_true()[0]
        if re.fullmatch(rf"[-+]?\d+\{thousands}\d+", cells[index]):
            cause = f"{cells[index]!r} does not use the table's decimal separator {decimal!r}"
            raise NumberParseError(index, cause, _REMEDY)
        cause = f"{cells[index][:40]!r} is not a number"
        raise NumberParseError(index, cause, "Correct the cell or leave it empty")
    return numbers


def normalise_integer_text(text: pl.Expr) -> pl.Expr:
    """Rewrite an integer that a spreadsheet saved as 1.0 or 1.00E+00 as 1; keep other text."""
    return text.str.replace(r"^(-?\d+)([.,]0+)?([eE]\+0+)?$", "$1")


def _is_ambiguous(cells: pl.Series, separator: str) -> pl.Series:
    """Return a mask of the cells in which ``separator`` may be a decimal or a thousands one."""
    return cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}\{separator}\d{{3}}$").fill_null(False)


def _make_ambiguity_error(cells: pl.Series, is_ambiguous: pl.Series) -> NumberParseError:
    index = is_ambiguous.arg_true()[0]
    cause = f"{cells[index]!r} may have a decimal separator or a thousands separator"
    return NumberParseError(index, cause, _REMEDY)
