"""Read a delimited table as a stream of typed row blocks."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import polars as pl

from allelo.core.errors import InputError
from allelo.core.progress import Advance
from allelo.core.task_mapping import TaskMapper
from allelo.formats.delimited.block_parser import (
    BlockParser,
    ColumnSelection,
    ParserState,
    RowBlock,
    TextColumns,
)
from allelo.formats.delimited.numbers import NumberFormat
from allelo.formats.delimited.row_normaliser import RowNormaliser, TextPosition
from allelo.formats.delimited.tokenizer import split_line
from allelo.formats.io.source import Source
from allelo.formats.io.text_blocks import TextBlock, read_text_blocks

_PUNCTUATION = re.compile(r"[\W_]+")


@lru_cache(1024)  # the files of a study share their headings
def normalise_column_name(name: str) -> str:
    """Return the key of a column: its name without case, spaces or punctuation.

    >>> normalise_column_name("SNP Name"), normalise_column_name("SNP.Name")  # as R writes it
    ('snpname', 'snpname')
    """
    return _PUNCTUATION.sub("", name.casefold())


@dataclass
class DelimitedTable:
    """A header row in a source, and the rows below it.

    Attributes
    ----------
    header_line
        The one-based line number of the header.
    preamble_lines, first_rows
        The lines above the header and the first few below it, unsplit.
    has_row_names
        Whether the header line lacks the first of ``header``, as R's ``write.table`` writes it.
    body
        The text of the rows, if the table is only a section of the source.
    number_format
        The number format inferred from the rows read so far. Sections of one table share it.
    map_tasks
        Runs the tasks of ``map_blocks``.
    advance
        Is told how many more bytes of the source have been read.
    ends_mid_line
        Whether the last line read lacked a terminator.
    """

    source: Source
    separator: str
    header: list[str]
    header_line: int
    preamble_lines: list[str] = field(default_factory=list)
    first_rows: list[str] = field(default_factory=list)
    has_row_names: bool = False
    body: str | None = None
    number_format: NumberFormat = field(default_factory=NumberFormat)
    map_tasks: TaskMapper = map
    advance: Advance | None = None
    ends_mid_line: bool = False

    @cached_property
    def named_columns(self) -> list[int]:
        """The indices of the columns whose header cell is not empty."""
        return [index for index, name in enumerate(self.header) if name]

    @cached_property
    def keys(self) -> list[str]:
        """The normalised name of each column."""
        return [normalise_column_name(name) for name in self.header]

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        return {key: index for index, key in reversed(list(enumerate(self.keys)))}

    @cached_property
    def first_cells(self) -> list[list[str]]:
        """The cells of each of ``first_rows``."""
        return [split_line(text, self.separator) for text in self.first_rows]

    def get_first_cells(self, column: int) -> list[str]:
        """Return a column's non-empty cells in ``first_rows``."""
        return [
            cells[column] for cells in self.first_cells if len(cells) > column and cells[column]
        ]

    def find_column(self, *keys: str) -> int | None:
        """Return the column index of the first of ``keys`` that the header has."""
        indices = self._index_by_key
        return next(map(indices.__getitem__, filter(indices.__contains__, keys)), None)

    def find_columns(self, columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
        """Map each name in ``columns`` to the column that its keys match, omitting absent ones."""
        indices = {name: self.find_column(*keys) for name, keys in columns.items()}
        return {name: index for name, index in indices.items() if index is not None}

    def check_unique_columns(self, columns: Sequence[int]) -> None:
        """Raise InputError if one of ``columns`` has the same key as another column."""
        for index in columns:
            if self.keys.count(self.keys[index]) > 1:
                raise self.make_error(f"two columns are named {self.header[index]}", "Rename one")

    def parse_declared_count(self, label: str) -> int:
        """Return the integer after ``label``, such as "Num SNPs", in the preamble; 0 if absent."""
        pattern = rf"(?im)^\W*{label}\W+(\d+(?:[.,]\d{{3}})*)"
        match = re.search(pattern, "\n".join(self.preamble_lines))
        return int(re.sub(r"\D", "", match[1])) if match else 0

    def make_error(self, cause: str, remedy: str, line: int | None = None) -> InputError:
        """Return an error that names the source and ``line``, by default that of the header."""
        return InputError(self.source, cause, remedy, line=line or self.header_line)

    def read_text(
        self, columns: Mapping[str, int], *, required: Sequence[str] = (), min_cells: int = 0
    ) -> pl.DataFrame:
        """Read text columns whole. Short rows are padded by default, as such tables are typed."""
        blocks = self.iter_blocks(columns, required=required, min_cells=min_cells)
        return pl.concat(block.text for block in blocks)

    def iter_blocks(
        self,
        text: TextColumns,
        numbers: Sequence[int] = (),
        *,
        required: Sequence[str] = (),
        min_cells: int | None = None,
    ) -> Iterator[RowBlock]:
        """Yield the rows in non-empty blocks. The arguments are those of ``ColumnSelection``."""
        columns = ColumnSelection(text, numbers, required, min_cells)
        return self._map_blocks(lambda block: block, columns, map)

    def map_blocks[Output](
        self, convert: Callable[[RowBlock], Output], columns: ColumnSelection
    ) -> Iterator[Output]:
        """Yield ``convert`` of each of the blocks of ``iter_blocks``, computed in parallel.

        ``convert`` must be picklable and safe to call twice. It may name a row's ``line`` in an
        ``InputError``, but in its output the line numbers may be too low.
        """
        return self._map_blocks(convert, columns, self.map_tasks)

    def read_text_blocks(
        self, skip: int = 0, group_key: re.Pattern[bytes] | None = None
    ) -> Iterator[TextBlock]:
        """Yield the source's text after ``skip`` lines, and report the progress."""
        n_reported = 0
        for block in read_text_blocks(self.source, skip=skip, group_key=group_key):
            yield block
            if self.advance:
                self.advance(block.bytes_read - n_reported)
            n_reported = block.bytes_read

    def _map_blocks[Output](
        self, convert: Callable[[RowBlock], Output], columns: ColumnSelection, map_tasks: TaskMapper
    ) -> Iterator[Output]:
        """A table without rows raises InputError."""
        min_cells = self.named_columns[-1] + 1 if columns.min_cells is None else columns.min_cells
        normaliser = RowNormaliser(self.source, self.separator, self.header, min_cells)
        state = ParserState(TextPosition(self.header_line + 1), self.number_format)
        blocks, has_rows = self._read_body(columns.group_key), False
        for output in BlockParser(normaliser, columns).map_blocks(
            convert, blocks, state, map_tasks
        ):
            has_rows = True
            yield output
        normaliser.check_complete(state.position)
        if not has_rows:
            raise self.make_error("there are no rows below the header", "Copy or export it again")

    def _read_body(self, group_key: re.Pattern[bytes] | None) -> Iterator[TextBlock]:
        if self.body is not None:
            yield TextBlock(self.body.encode(), 0)
            return
        for block in self.read_text_blocks(self.header_line, group_key):
            self.ends_mid_line = not block.content.endswith((b"\n", b"\r"))
            yield block
