"""Make names unique, and stop spreadsheets from evaluating them as formulas."""

from collections.abc import Sequence

import polars as pl

MISSING_VALUE_TOKENS = ["", "NA", "N/A", "#N/A", "NAN", "NULL", "NONE", "-", "--", "---", "."]
"""Upper-case cell contents that mean a missing value."""

_FORMULA_START = r"[=+\-@]"


def has_repeated_names(names: pl.Series) -> bool:
    """Return whether a name recurs. Their hashes, which mostly settle it, are faster to count."""
    return names.hash().n_unique() < len(names) and names.n_unique() < len(names)


def deduplicate_names(names: Sequence[str], *, taken: Sequence[str] = ()) -> list[str]:
    """Give repeated names the suffixes _2, _3 and so on, avoiding every name in use or ``taken``.

    >>> deduplicate_names(["a", "a", "a_2"])
    ['a', 'a_3', 'a_2']
    """
    in_use = {*names, *taken}
    last_suffix = dict.fromkeys(taken, 1)
    unique = []
    for name in names:
        renamed = name
        if name in last_suffix:
            while renamed in in_use:
                last_suffix[name] += 1
                renamed = f"{name}_{last_suffix[name]}"
            in_use.add(renamed)
        last_suffix.setdefault(name, 1)
        unique.append(renamed)
    return unique


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return text.str.replace(f"^({_FORMULA_START}.)", "'$1")


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Invert ``escape_formulas``."""
    return text.str.replace(f"^'({_FORMULA_START})", "$1")
