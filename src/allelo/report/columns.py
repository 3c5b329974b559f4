"""How a column of a result table is titled and formatted, in tables and in charts' tooltips."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from allelo.numerics.array_types import Array

type ColumnKind = Literal["name", "text", "prose", "status", "count", "decimal", "percentage"]


class Column(NamedTuple):
    """A column of a data frame, as a reader sees it.

    Attributes
    ----------
    kind
        Selects the format. Of the text kinds, ``name`` identifies a row, and ``prose`` wraps.
    description
        Shown when the pointer rests on the title.
    """

    name: str
    title: str
    kind: ColumnKind = "text"
    decimals: int = 2
    description: str = ""

    @property
    def css_class(self) -> str:
        return "number" if self.kind in ("count", "decimal", "percentage") else self.kind

    def format_values(self, values: pl.Series) -> list[str]:
        """Return the text of each value, which is empty for a missing one."""
        if self.css_class == "number":
            return self.format_numbers(values.to_numpy())
        return [text or "" for text in values.to_list()]

    def format_numbers(self, values: Array) -> list[str]:
        """Return the text of each number, which is empty if it is not finite.

        Examples
        --------
        >>> Column("n", "Count", "count").format_numbers(np.array([1234567, 100]))
        ['1,234,567', '100']
        >>> Column("rate", "Rate", "percentage").format_numbers(np.array([0.995, np.nan, -1e-9]))
        ['99.50%', '', '0.00%']
        """
        scale, suffix = (100, "%") if self.kind == "percentage" else (1, "")
        decimals = 0 if self.kind == "count" else self.decimals
        rounded = (scale * values.astype(float)).round(decimals)
        distinct, indices = np.unique(rounded, return_inverse=True)  # far fewer, in a long table
        spec = f"z,.{decimals}f"
        texts = np.array([format(value, spec) + suffix for value in distinct.tolist()], object)
        texts[~np.isfinite(distinct)] = ""
        return list(texts[indices])


SAMPLE = Column("sample", "Sample", "name")
PLATE = Column("plate", "Plate")
STATUS = Column("status", "Status", "status")
REASONS = Column("reasons", "Reasons", "prose")
CALL_RATE = Column(
    "call_rate", "Call rate", "percentage", description="Attempted genotypes that were called"
)
MENDEL_ERRORS = Column("n_mendel_errors", "Mendel errors", "count")
REPLICATE_ERRORS = Column("n_replicate_errors", "Replicate errors", "count")
