"""The input of an export writer: the selected markers, in partitions, and their safe names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from allelo.core.atomic_files import create_temporary_directory
from allelo.core.errors import AlleloError
from allelo.core.formatting import format_count
from allelo.core.names import deduplicate_names, escape_formulas
from allelo.curation.grades import read_plot_grades
from allelo.execution.executor import Executor
from allelo.execution.transpose import DiskTranspose
from allelo.genetics.alleles import convert_to_strand, describe_strands
from allelo.genetics.chromosomes import make_chromosome_sort_key
from allelo.genetics.genotypes import NO_CALL, compute_consensus_calls
from allelo.numerics.array_types import Array, Booleans, Integers
from allelo.store.cohort import Cohort

_MIN_MEAN_RUN_LENGTH = 16  # of adjacent columns, from which slices are copied faster than indices

type LineFormatter[Text] = Callable[[ExportPartition, list[str]], Text]
"""Returns the text of a partition, given the prefix of each marker's line."""


class IdentifierMap:
    """Sanitises names, and records in ``changes`` each one that it alters."""

    def __init__(self) -> None:
        columns = "kind", "name", "exported_as"
        self.changes = pl.DataFrame(schema=dict.fromkeys(columns, pl.String))

    def sanitise_names(
        self, kind: str, names: pl.Series, rule: Callable[[pl.Expr], pl.Expr]
    ) -> pl.Series:
        """Return ``names`` with ``rule`` applied, and suffixes that keep distinct names distinct.

        ``kind``, such as ``sample``, labels the rows that are added to ``changes``.
        """
        table = names.drop_nulls().to_frame("name").lazy()
        table = table.with_columns(exported_as=rule(pl.col("name")))
        if table.filter(pl.col("name") != pl.col("exported_as")).collect().is_empty():
            return names
        distinct = table.unique("name", maintain_order=True).collect()
        is_changed = distinct["name"] != distinct["exported_as"]
        changed, unchanged = distinct.filter(is_changed), distinct["name"].filter(~is_changed)
        unique = deduplicate_names(changed["exported_as"].to_list(), taken=unchanged.to_list())
        rows = changed.select(kind=pl.lit(kind), name="name", exported_as=pl.Series(unique))
        self.changes = pl.concat([self.changes, rows.with_columns(escape_formulas(pl.all()))])
        return names.replace(changed["name"], unique)


def sanitise_spreadsheet_name(name: pl.Expr) -> pl.Expr:
    """Make a name safe in a tab-separated file that a spreadsheet may open."""
    return escape_formulas(name.str.replace_all(r'[\t\r\n]|^"', "_"))


class ExportOptions(NamedTuple):
    """The options of ``Result.export``, which documents them. Each list holds exact names."""

    probabilities: bool = False
    intensities: bool = False
    baf_lrr: bool = False
    strand: str | None = None
    passing_only: bool = False
    report_fields: Sequence[str] | None = None
    parents: Sequence[str] | None = None
    keep_samples: Sequence[str] | None = None
    exclude_samples: Sequence[str] | None = None
    keep_markers: Sequence[str] | None = None
    exclude_markers: Sequence[str] | None = None

    @property
    def has_call_fields(self) -> bool:
        return self.probabilities or self.intensities or self.baf_lrr


def select_marker_rows(cohort: Cohort, options: ExportOptions) -> Integers:
    """Return the store's indices of the markers that an export with ``options`` holds."""
    is_kept = select_listed_names(
        cohort.markers["marker"], options.keep_markers, options.exclude_markers
    )
    return np.flatnonzero(is_kept & ~cohort.is_filtered if options.passing_only else is_kept)


class ExportPartition(NamedTuple):
    """The exported markers of one stored block.

    Attributes
    ----------
    block, rows
        The block's rows in the store, and the exported rows relative to the block.
    output_rows
        The same markers' rows in the export.
    columns
        The exported samples.
    excludes_failed_plots
        Whether the wells of failed plots count as uncalled.
    """

    block: slice
    rows: slice | Integers
    output_rows: slice
    columns: slice | Integers
    excludes_failed_plots: bool

    def read_genotypes(self, cohort: Cohort) -> Integers:
        """Return genotype codes, int8 of shape (exported markers, exported samples)."""
        genotypes = cohort.read_genotypes(self.block)
        if self.excludes_failed_plots:
            _exclude_failed_plots(cohort, self.block, genotypes)
        return self.select_calls(genotypes)

    def select_calls(self, values: Array) -> Array:
        """Return the exported part of an array of shape (the block's markers, samples, ...)."""
        rows = values[self.rows]
        if isinstance(columns := self.columns, slice):
            return rows
        breaks = np.flatnonzero(np.diff(columns) != 1) + 1
        if _MIN_MEAN_RUN_LENGTH * (len(breaks) + 1) > len(columns):
            return rows.take(columns, axis=1)
        runs = (rows[:, run[0] : run[-1] + 1] for run in np.split(columns, breaks))
        return np.concatenate(list(runs), axis=1)


@dataclass(frozen=True)
class ExportContext:
    """Everything that a writer needs. It holds the executor, so no task may refer to it.

    Attributes
    ----------
    rows, columns
        The store's indices of the exported markers and samples, in output order.
    identifiers
        Records the names that the writer changes.
    indexes
        The content, by file name, of the indexes that are written once the files are in place.
    """

    cohort: Cohort
    rows: Integers
    columns: Integers
    options: ExportOptions
    directory: Path
    executor: Executor
    identifiers: IdentifierMap = field(default_factory=IdentifierMap)
    indexes: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, options: ExportOptions, directory: Path, executor: Executor
    ) -> Self:
        """Select the markers and samples that ``options`` asks for."""
        rows = select_marker_rows(cohort, options)
        names = cohort.samples["sample"]
        columns = np.flatnonzero(
            select_listed_names(names, options.keep_samples, options.exclude_samples)
        )
        if not len(columns):
            raise AlleloError("The export's keep and exclude lists leave no sample. Check them.")
        options = options._replace(keep_markers=None, exclude_markers=None)  # tasks pickle them
        return cls(cohort, rows, columns, options, directory, executor)

    def sort_markers(self, groups: pl.Series) -> Self:
        """Return a context sorted by chromosome, which ``groups`` names for each store row."""
        names = groups.gather(self.rows)
        order = pl.Enum(sorted(names.unique(maintain_order=True), key=make_chromosome_sort_key))
        keys = self._select_rows(self.cohort.markers["position", "input_row"])
        indices = keys.select(pl.arg_sort_by(names.cast(order), "position", "input_row"))
        return replace(self, rows=self.rows[indices.to_series().to_numpy()])

    @cached_property
    def samples(self) -> pl.DataFrame:
        """The exported rows of ``Cohort.samples``."""
        return self.cohort.samples[self.columns]

    @cached_property
    def markers(self) -> pl.DataFrame:
        """The exported markers, with their alleles on the requested strand."""
        return self._select_rows(convert_to_strand(self.cohort.markers, self.options.strand))

    @property
    def description(self) -> str:
        """Sentences that give the strand, and the number of markers left out."""
        text = describe_strands(self._select_rows(self.cohort.markers), self.options.strand)
        if n_omitted := self.cohort.n_markers - len(self.rows):
            reason = "failed or were not" if self.options.passing_only else "were not"
            text += f" Left out {format_count(n_omitted, 'marker')} that {reason} selected."
        return text

    @cached_property
    def partitions(self) -> list[ExportPartition]:
        """One partition for each run of exported markers that share a block."""
        blocks, block_indices = self.cohort.blocks, self.rows // self.cohort.metadata.block_size
        edges = [*np.flatnonzero(np.diff(block_indices, prepend=-1)).tolist(), len(self.rows)]
        excludes_failed = self.options.passing_only and self.cohort.layout.has_wells
        has_all_samples = np.array_equal(self.columns, np.arange(self.cohort.n_samples))
        columns = slice(None) if has_all_samples else self.columns
        partitions = []
        for start, stop in pairwise(edges):
            block = blocks[block_indices[start]]
            offsets = self.rows[start:stop] - block.start
            is_complete = np.array_equal(offsets, np.arange(block.stop - block.start))
            rows = slice(None) if is_complete else offsets  # a slice avoids a copy
            partitions.append(
                ExportPartition(block, rows, slice(start, stop), columns, excludes_failed)
            )
        return partitions

    def map_partitions[Text](
        self, description: str, task: LineFormatter[Text], prefixes: pl.Series
    ) -> Iterator[Text]:
        """Yield the output of ``task`` for each partition. ``prefixes`` has a row per marker."""
        items = [(partition, prefixes[partition.output_rows]) for partition in self.partitions]
        return self.executor.map_stage(description, partial(_format_partition, task), items)

    def sanitise_labels(self) -> tuple[pl.Series, pl.Series]:
        """Return the names of the samples and of the markers, made safe for spreadsheets."""
        sanitise = partial(self.identifiers.sanitise_names, rule=sanitise_spreadsheet_name)
        samples = sanitise("sample", self.samples["sample"])
        return samples, sanitise("marker", self.markers["marker"])

    @contextmanager
    def open_transpose(
        self, name: str, n_samples: int, cell_dtype: DTypeLike
    ) -> Iterator[DiskTranspose]:
        """Yield a temporary samples-by-markers table, with a column chunk for each partition."""
        edges = [*(partition.output_rows.start for partition in self.partitions), len(self.rows)]
        with create_temporary_directory(self.directory / name) as directory:
            yield DiskTranspose(directory, n_samples, edges, np.dtype(cell_dtype))

    def _select_rows(self, markers: pl.DataFrame) -> pl.DataFrame:
        return markers if np.array_equal(self.rows, np.arange(len(markers))) else markers[self.rows]


def select_listed_names(
    names: pl.Series, keep: Sequence[str] | None, exclude: Sequence[str] | None
) -> Booleans:
    """Return the mask of the ``names`` that are in ``keep``, if given, and not in ``exclude``."""
    is_selected = ~names.is_in(list(exclude or ()))
    return (is_selected if keep is None else is_selected & names.is_in(list(keep))).to_numpy()


def _format_partition[Text](
    task: LineFormatter[Text], item: tuple[ExportPartition, pl.Series]
) -> Text:
    partition, prefixes = item
    return task(partition, prefixes.to_list())


def _exclude_failed_plots(cohort: Cohort, block: slice, genotypes: Integers) -> None:
    """Update ``genotypes`` so that a failed plot neither gives a call nor contradicts its rerun."""
    failed = read_plot_grades(cohort, block).filter(grade="fail")
    is_failed = np.zeros((len(genotypes), len(cohort.layout.plot_plates)), bool)
    is_failed[failed["row"] - block.start, failed["plot"]] = True
    sample, plate, _ = cohort.read_observations(block)
    is_excluded = np.take_along_axis(is_failed, plate, axis=1) & (sample >= 0)
    well_calls = np.where(is_excluded, NO_CALL, cohort.read("observation_genotype", block))
    ploidy = cohort.get_ploidy(block)
    consensus = compute_consensus_calls(well_calls, sample, ploidy, cohort.max_ploidy).genotype
    affected = np.nonzero(is_excluded)[0], sample[is_excluded]
    genotypes[affected] = consensus[affected]
