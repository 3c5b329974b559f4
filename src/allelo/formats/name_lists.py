"""Read lists of sample and marker names to keep or exclude, and apply them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import AlleloError, InputError
from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.core.names import unescape_formulas
from allelo.formats.affymetrix.cel import CEL_SUFFIX_PATTERN
from allelo.formats.delimited.tokenizer import split_line
from allelo.formats.io.source import list_sources
from allelo.formats.io.text_blocks import read_text_lines
from allelo.numerics.array_types import Booleans

type NameListInput = str | PathLike[str] | Iterable[str] | None
"""The path of a file with one name a line, or the names themselves."""

_MAX_NAME_COLUMNS = 2  # PLINK's lists give the family and then the sample
_HEADING = re.compile(r"(?i)(sample|marker|snp|assay|probe.?set)s?(.?(id|name))?|i?id|name")


class NameList(NamedTuple):
    """A list of names, which messages call ``label``.

    Attributes
    ----------
    columns
        The ways to read it: whole lines and, if they have several cells, the first two columns.
    path
        The file, or None for names that were given in Python.
    """

    label: str
    columns: Sequence[Sequence[str]]
    path: Path | None = None

    def match_names(self, keys: pl.Series) -> tuple[Booleans, list[str]]:
        """Return the mask of listed ``keys``, and the listed names that are not among them.

        The column that matches the most keys is used, and whole lines if they match as many.
        """
        columns = [make_match_keys(pl.Series(names, dtype=pl.String)) for names in self.columns]
        masks = [keys.is_in(column.implode()).to_numpy() for column in columns]
        counts = [mask.sum() for mask in masks]
        best = int(np.argmax(counts))
        tied = (mask for mask, count in zip(masks, counts, strict=True) if count == counts[best])
        if best and any((mask != masks[best]).any() for mask in tied):
            cause = "two of its columns hold different names of this cohort"
            raise InputError(self.label, cause, "Give one name a line")
        absent = pl.Series(self.columns[best], dtype=pl.String).filter(
            ~columns[best].is_in(keys.implode())
        )
        return masks[best], [name for name in dict.fromkeys(absent) if not _HEADING.fullmatch(name)]


@dataclass(frozen=True)
class NameFilter:
    """Selects the samples or the markers that are in ``keep``, if given, and not in ``exclude``."""

    noun: Literal["sample", "marker"]
    keep: NameList | None = None
    exclude: NameList | None = None

    def __bool__(self) -> bool:
        return self.keep is not None or self.exclude is not None

    def select_names(
        self, names: pl.Series, diagnostics: list[Diagnostic], is_control: Booleans | bool = False
    ) -> Booleans:
        """Return the mask of the selected ``names``, and report listed names that are absent.

        A control need not be in ``keep``. Raises AlleloError if only controls are selected.
        """
        is_selected = np.ones(len(names), bool)
        if not self:
            return is_selected
        keys = make_match_keys(names)
        for name_list, is_kept in (self.keep, True), (self.exclude, False):
            if name_list is None:
                continue
            is_listed, absent = name_list.match_names(keys)
            if is_kept and not is_listed.any():
                cause = (
                    f"none of its names ({truncate_list(absent, 2)}) is among the "
                    f"{format_count(len(names), self.noun)} ({truncate_list(names, 2)})"
                )
                raise InputError(name_list.label, cause, f"List one {self.noun} name a line")
            is_selected &= is_listed | is_control if is_kept else ~is_listed
            if absent:
                diagnostics.append(self._report_absent_names(name_list, absent))
        if not (is_selected & np.logical_not(is_control)).any():
            raise AlleloError(f"Every {self.noun} is excluded. Check --exclude-{self.noun}s.")
        return is_selected

    def _report_absent_names(self, name_list: NameList, names: list[str]) -> Diagnostic:
        message = (
            f"{name_list.label} lists {format_name_list(names, self.noun)} that the data lack. "
            "Check the spelling."
        )
        if self.noun == "sample":
            return make_diagnostic("absent_samples", message, samples=names)
        return make_diagnostic("absent_markers", message, markers=names)


class Selection(NamedTuple):
    """The filters of a run or an export. By default they select everything."""

    samples: NameFilter = NameFilter("sample")
    markers: NameFilter = NameFilter("marker")

    @property
    def name_lists(self) -> list[NameList | None]:
        """The lists, in the order of the parameters of ``read_selection``."""
        return [self.samples.keep, self.samples.exclude, self.markers.keep, self.markers.exclude]

    @property
    def paths(self) -> list[Path]:
        """The files that were read."""
        return [item.path for item in self.name_lists if item and item.path]


def read_selection(
    keep_samples: NameListInput = None,
    exclude_samples: NameListInput = None,
    keep_markers: NameListInput = None,
    exclude_markers: NameListInput = None,
) -> Selection:
    """Read the four lists. A string is a path, and None is no list."""
    samples = NameFilter(
        "sample",
        _read_name_list("keep_samples", keep_samples),
        _read_name_list("exclude_samples", exclude_samples),
    )
    markers = NameFilter(
        "marker",
        _read_name_list("keep_markers", keep_markers),
        _read_name_list("exclude_markers", exclude_markers),
    )
    return Selection(samples, markers)


def make_match_keys(names: pl.Series) -> pl.Series:
    """Return keys that are equal for the spellings of one name.

    Affymetrix's programs name a sample after its CEL file, whose accents macOS decomposes.
    """
    return names.str.replace(CEL_SUFFIX_PATTERN, "").str.normalize("NFC")


def _read_name_list(parameter: str, value: NameListInput) -> NameList | None:
    if value is None:
        return None
    if not isinstance(value, str | PathLike):
        return NameList(parameter, [list(map(str, value))])
    path = Path(value)
    sources = list_sources(path)
    if not sources or (len(sources) > 1 and sources[0].member):
        raise InputError(path, "this is not a text file", "Give one name a line")
    lines = [line.strip() for line in read_text_lines(sources[0]) if line.strip(" \t,;")]
    lines = [line for line in lines if not f"{line} ".startswith(("# ", "##"))]
    text = "".join(lines)
    columns = [[re.sub(r'^"([^"]*)"$', r"\1", line) for line in lines]]
    if separator := next((character for character in "\t,; " if character in text), None):
        rows = [split_line(line, separator) for line in lines]
        is_table = separator != " " or len(set(map(len, rows))) == 1  # names may contain spaces
        columns += [
            [row[index] for row in rows if len(row) > index and row[index]]
            for index in range(_MAX_NAME_COLUMNS * is_table)
        ]
    names = (pl.lit(pl.Series(column, dtype=pl.String)) for column in columns)
    unescaped = [pl.select(unescape_formulas(column)).to_series().to_list() for column in names]
    return NameList(str(path), unescaped, path)
