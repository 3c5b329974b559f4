"""Open genotypes from a result or a file, and match two such call sets by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.core.batching import CELLS_PER_BLOCK, split_by_cell_count
from allelo.core.errors import InputError
from allelo.core.formatting import truncate_list
from allelo.core.names import deduplicate_names
from allelo.curation.allele_matching import match_alleles
from allelo.curation.concordance import Comparison, build_discordance_table, build_rate_table
from allelo.curation.review_overlay import open_reviewed_cohort
from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Booleans, Integers
from allelo.quality.concordance import NO_COPY, count_concordance
from allelo.store.cohort import Cohort


class CallSet(NamedTuple):
    """Named genotypes. ``read_genotypes(rows)`` returns int8 of shape (rows, samples).

    ``samples`` has the columns ``sample``, ``ploidy``, which is 0 if the file does not show it,
    and ``max_code``, the sample's largest count of allele B if the ploidy is 0.
    """

    name: str
    markers: pl.DataFrame
    samples: pl.DataFrame
    read_genotypes: Callable[[Integers], Integers]


class CallSetPair:
    """Two call sets, A and B, matched by sample and marker name before any genotype is read."""

    def __init__(self, a: CallSet, b: CallSet) -> None:
        self._a, self._b = a, b
        self._samples = self._match_ploidies(self._join_by_name("sample", a.samples, b.samples))
        self._ploidy = self._samples["ploidy"].to_numpy()
        shared = self._join_by_name("marker", a.markers, b.markers)
        self._n_shared_markers = len(shared)
        columns = "marker", "index", "index_right", "is_flipped", "is_unoriented"
        self._compatible = match_alleles(shared).select(columns).drop_nulls("is_flipped")
        self._markers = self._compatible.filter(~pl.col("is_unoriented"))

    @classmethod
    def from_cohort(cls, cohort: Cohort, other: CallSet) -> Self:
        """Pair a cohort, as A, with ``other``."""
        return cls(_wrap_cohort("the intensities", cohort), other)

    @property
    def matched_rows(self) -> Integers:
        """The ascending rows of A whose markers B has too, with compatible alleles."""
        return self._markers["index"].to_numpy().astype(np.intp)

    def read_matched_genotypes(self, rows: Integers) -> tuple[Integers, Booleans]:
        """Return B's genotypes, and where it has an entry, at A's ``rows`` and all A's samples."""
        genotypes = np.full((len(rows), len(self._a.samples)), NO_CALL, np.int8)
        has_entry = np.zeros(genotypes.shape, bool)
        requested = pl.DataFrame({"index": rows}, {"index": pl.UInt32}).with_row_index("offset")
        if len(markers := requested.join(self._markers, on="index")):
            cells = np.ix_(markers["offset"].to_numpy(), self._samples["index"].to_numpy())
            genotypes[cells], has_entry[cells] = self._read_aligned_b(markers), True
        return genotypes, has_entry

    def compare(self) -> Comparison:
        """Read both sets block by block, and count their agreement."""
        a, b, markers = self._a, self._b, self._compatible
        n_samples, n_shared = len(self._samples), self._n_shared_markers
        # An empty first block gives the tables their shape even if no marker can be compared.
        empty = np.empty((0, 0), np.int8)
        concordance = count_concordance(empty, empty)
        counts = concordance.sum_by_frequency_bin().astype(np.int64)
        discordant = [build_discordance_table(markers["marker"], empty, empty, 2, concordance)]
        width = max(len(a.samples), len(b.samples))
        for rows in split_by_cell_count(len(markers), width, 8 * CELLS_PER_BLOCK):
            block = markers[rows]
            first = a.read_genotypes(block["index"].to_numpy())[:, self._samples["index"]]
            second = self._read_aligned_b(block)
            if len(unoriented := block["is_unoriented"].arg_true().to_numpy()):
                second[unoriented] = self._orient_by_calls(first[unoriented], second[unoriented])
            concordance = count_concordance(first, second, self._ploidy)
            counts += concordance.sum_by_frequency_bin()
            discordant.append(
                build_discordance_table(block["marker"], first, second, self._ploidy, concordance)
            )
        return Comparison(
            build_rate_table(counts),
            pl.concat(discordant).sort(
                "n_different", "concordance", descending=[True, False], maintain_order=True
            ),
            n_samples=n_samples,
            n_unmatched_samples=(len(a.samples) - n_samples, len(b.samples) - n_samples),
            n_unmatched_markers=(len(a.markers) - n_shared, len(b.markers) - n_shared),
            n_flipped=int(markers["is_flipped"].sum()),
            n_incompatible=n_shared - len(markers),
            n_oriented_by_calls=len(markers) - len(self._markers),
        )

    def _read_aligned_b(self, markers: pl.DataFrame) -> Integers:
        """Return B's genotypes for the shared samples, in A's allele order."""
        genotypes = self._b.read_genotypes(markers["index_right"].to_numpy())
        genotypes = genotypes[:, self._samples["index_right"]]
        is_flipped = markers["is_flipped"].to_numpy()[:, None] & (genotypes >= 0)
        return np.where(is_flipped, self._ploidy - genotypes, genotypes)

    def _orient_by_calls(self, first: Integers, second: Integers) -> Integers:
        """Return ``second``, with its alleles exchanged at markers where more calls then agree."""
        flipped = np.where(second >= 0, self._ploidy - second, second)
        is_better = (first == flipped).sum(axis=1) > (first == second).sum(axis=1)
        return np.where(is_better[:, None], flipped, second)

    def _match_ploidies(self, samples: pl.DataFrame) -> pl.DataFrame:
        """Return the samples with one ``ploidy`` in both sets. A matrix takes the other set's."""
        ploidies = pl.col("ploidy", "ploidy_right").replace(0, None)
        max_code = pl.max_horizontal("max_code", "max_code_right")
        samples = samples.with_columns(ploidies).with_columns(
            shared=pl.coalesce("ploidy", "ploidy_right", max_code.max().clip(2)), max_code=max_code
        )
        is_equal = pl.col("ploidy") == pl.col("ploidy_right")  # null if either is unknown
        is_too_high = pl.col("max_code") > pl.col("shared")
        invalid = samples.filter(is_too_high | (~is_equal & ~is_equal.any()))
        if len(invalid):
            row = invalid.row(0, named=True)
            left, right = (
                f"ploidy {row[f'ploidy{side}']}"
                if row[f"ploidy{side}"]
                else f"a dosage of {row['max_code']}"
                for side in ("", "_right")
            )
            cause = f"sample {row['sample']!r} has {right} in it, and {left} in {self._a.name}"
            raise InputError(self._b.name, cause, "Give calls of the same ploidy")
        return samples.filter(is_equal.fill_null(True)).with_columns(ploidy="shared")

    def _join_by_name(self, key: str, left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
        """Return the shared rows, with ``index`` into A and ``index_right`` into B."""
        shared = left.with_row_index().join(right.with_row_index(), on=key, maintain_order="left")
        if shared.is_empty():
            cause = (
                f"its {key}s ({truncate_list(right[key], 2)}) are not those of {self._a.name} "
                f"({truncate_list(left[key], 2)})"
            )
            raise InputError(self._b.name, cause, f"Use the same {key} names in both")
        return shared


def open_call_set(path: Path, scratch_file: Path) -> CallSet:
    """Open a result or a file of calls, which is decoded into ``scratch_file``."""
    if path.is_dir():
        return _wrap_cohort(str(path), open_reviewed_cohort(path))
    # Every run imports this module, and only one with --known needs the readers.
    from allelo.formats.calls.letters import resolve_lone_alleles
    from allelo.formats.calls.registry import read_call_file

    samples, blocks = read_call_file(path)
    marker_blocks, (ploidy, max_code) = [], np.zeros((2, len(samples)), np.int8)
    with scratch_file.open("wb") as file:
        for markers, genotypes, block_ploidy in blocks:
            marker_blocks.append(markers)
            np.maximum(ploidy, block_ploidy, out=ploidy)
            np.maximum(max_code, genotypes.max(axis=0), out=max_code)
            file.write(np.ascontiguousarray(genotypes, np.int8).data)
    markers = pl.concat(marker_blocks)
    if not markers["marker"].is_unique().all():
        unique_names = deduplicate_names(markers["marker"].to_list())
        markers = markers.with_columns(marker=pl.Series(unique_names))
    if "is_ordered" not in markers.columns:
        markers = markers.with_columns(is_ordered=True)
    return CallSet(
        str(path),
        resolve_lone_alleles(markers),
        _build_sample_table(pl.Series(samples), ploidy, max_code),
        partial(_read_scratch_rows, scratch_file, len(samples)),
    )


def _wrap_cohort(name: str, cohort: Cohort) -> CallSet:
    samples = _build_sample_table(cohort.arrays.read_text("sample_id"), cohort.sample_ploidy, 0)
    markers = cohort.markers.with_columns(is_ordered=True)
    return CallSet(name, markers, samples, partial(_read_cohort_rows, cohort))


def _build_sample_table(
    names: pl.Series, ploidy: Integers, max_code: Integers | int
) -> pl.DataFrame:
    columns = {"sample": names, "ploidy": ploidy, "max_code": max_code * (ploidy == 0)}
    return pl.DataFrame(columns).with_columns(pl.col("ploidy", "max_code").cast(pl.Int8))


def _read_cohort_rows(cohort: Cohort, rows: Integers) -> Integers:
    return np.where(cohort.get_ploidy(rows) > 0, cohort.read_genotypes(rows), np.int8(NO_COPY))


def _read_scratch_rows(path: Path, n_samples: int, rows: Integers) -> Integers:
    return np.asarray(np.memmap(path, np.int8, "r").reshape(-1, n_samples)[rows])
