"""The types that every reader of intensity tables returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import polars as pl

from allelo.core.errors import InputError
from allelo.formats.delimited.block_parser import ColumnSelection, RowBlock
from allelo.formats.delimited.table import DelimitedTable
from allelo.numerics.array_types import Floats

NORMALISED_SCALE, RAW_SCALE, SNPSTREAM_SCALE = "normalised", "raw", "SNPstream"


class NoIntensitiesError(InputError):
    """A file of a known format that was exported without its intensities."""


class DeclaredSize(NamedTuple):
    """The stated size of an export, which may span several files. ``n_samples`` is 0 if absent."""

    n_markers: int
    n_samples: int


class IntensityBlock(NamedTuple):
    """Consecutive rows of intensities.

    Attributes
    ----------
    rows
        ``marker``, and optionally ``probe`` and marker annotations. A long table also has
        ``sample``, and optionally ``plate`` and ``well``. For wells, any name may be null, and
        there may be ``instrument_call``, ``spot`` and ``table``, the table's index in the file.
    signal : float32, shape (rows, columns, 2)
        The intensities of alleles A and B, NaN if missing. A long table has one column.
        An APEX spot table has four channels in place of the two alleles.
    """

    rows: pl.DataFrame
    signal: Floats


def keep_block(block: IntensityBlock) -> IntensityBlock:
    """Return ``block``. Unlike a lambda, this function can be pickled."""
    return block


class ParallelBlocks(ABC):
    """Blocks that tasks parse. A function can be applied to each block within its task."""

    @abstractmethod
    def map_blocks[Output](self, function: Callable[[IntensityBlock], Output]) -> Iterator[Output]:
        """Yield ``function`` of each block. It must be picklable, and safe to call twice."""

    def __iter__(self) -> Iterator[IntensityBlock]:
        return self.map_blocks(keep_block)


@dataclass(frozen=True)
class TableBlocks(ParallelBlocks):
    """The ``columns`` of a table, to each block of which the picklable ``convert`` is applied."""

    table: DelimitedTable
    columns: ColumnSelection
    convert: Callable[[RowBlock], IntensityBlock]

    def map_blocks[Output](self, function: Callable[[IntensityBlock], Output]) -> Iterator[Output]:
        return self.table.map_blocks(
            partial(_convert_and_apply, self.convert, function), self.columns
        )


def _convert_and_apply[Output](
    convert: Callable[[RowBlock], IntensityBlock],
    function: Callable[[IntensityBlock], Output],
    block: RowBlock,
) -> Output:
    return function(convert(block))


def map_intensity_blocks[Output](
    function: Callable[[IntensityBlock], Output], blocks: Iterable[IntensityBlock]
) -> Iterator[Output]:
    """Yield ``function`` of each block, computed by the task that parses it if there is one."""
    if isinstance(blocks, ParallelBlocks):
        return blocks.map_blocks(function)
    return map(function, blocks)


class RawWells(NamedTuple):
    """A file's wells as parsed, and the function that converts them, or those of several files."""

    blocks: Iterable[IntensityBlock]
    interpret: Callable[[IntensityBlock], IntensityBlock]


@dataclass
class IntensityStream:
    """The intensities of one file.

    Attributes
    ----------
    blocks
        The rows, which can be iterated only once.
    samples
        The sample of each column of a wide table; None for a long table.
    has_wells
        Whether the rows are plate wells, to which a layout may assign names.
    is_endpoint
        Whether the rows are known to come from a PCR assay, even if they name no well.
    raw_wells
        What ``blocks`` is made from, if it can be made faster for many files at once. Only one of
        the two can be iterated.
    run_name
        The name of the plate run, if it is not the stem of the file's name.
    scale
        ``NORMALISED_SCALE``, ``RAW_SCALE`` or ``SNPSTREAM_SCALE``, if the format determines it.
    declared_size
        The size that the file's preamble states, if any.
    messages
        Clauses that tell the user how the file was read; complete once ``blocks`` is exhausted.
    """

    blocks: Iterable[IntensityBlock]
    samples: Sequence[str] | None = None
    has_wells: bool = False
    is_endpoint: bool = False
    raw_wells: RawWells | None = None
    run_name: str | None = None
    scale: str | None = None
    declared_size: DeclaredSize | None = None
    messages: list[str] = field(default_factory=list)
