"""Adapt NumPy arrays to the interface of the file readers."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from allelo.core.batching import split_by_cell_count
from allelo.core.errors import AlleloError
from allelo.formats.intensities import IntensityBlock, IntensityStream
from allelo.formats.marker_table import conform_to_marker_schema, parse_marker_annotations
from allelo.formats.sample_sheet import parse_sample_annotations
from allelo.numerics.array_types import Array

IN_MEMORY_LABEL = "arrays in memory"
type AnnotationColumns = Mapping[str, Sequence[object] | None]


@dataclass(frozen=True)
class InMemoryInput:
    """Intensity arrays with their annotations.

    Attributes
    ----------
    x, y : float32, shape (markers, samples, probes)
        The intensities of alleles A and B, NaN if missing.
    markers, samples
        The annotations, as ``read_marker_table`` and ``read_sample_table`` return them.
    """

    x: Array
    y: Array
    markers: pl.DataFrame
    samples: pl.DataFrame

    @property
    def intensities(self) -> IntensityStream:
        """A new stream over the arrays, as a wide table."""
        return IntensityStream(self._iter_blocks(), samples=self.samples["sample"].to_list())

    def compute_content_hash(self) -> str:
        """Return the hexadecimal SHA-256 digest of the annotations and intensities."""
        digest = hashlib.sha256((self.markers.write_csv() + self.samples.write_csv()).encode())
        for block in self._iter_blocks():
            digest.update(block.signal.tobytes())
        return digest.hexdigest()

    def _iter_blocks(self) -> Iterator[IntensityBlock]:
        for rows in split_by_cell_count(*self.x.shape[:2]):
            for probe in range(self.x.shape[2]):
                names = self.markers[rows].select("marker", probe=pl.lit(f"{probe:04}"))
                channels = [self.x[rows, :, probe], self.y[rows, :, probe]]
                yield IntensityBlock(names, np.stack(channels, -1, dtype=np.float32))


def wrap_arrays(
    x: ArrayLike, y: ArrayLike, by_marker: AnnotationColumns, by_sample: AnnotationColumns
) -> InMemoryInput:
    """Validate intensity arrays and parse their annotations.

    Parameters
    ----------
    x, y : shape (markers, samples) or (markers, samples, probes)
        The intensities of alleles A and B. Masked values become NaN.
    by_marker, by_sample
        Annotation columns by name; None for one that is not given.
    """
    a, b = (np.ma.filled(np.ma.asarray(channel, np.float32), np.nan) for channel in (x, y))
    if a.shape != b.shape or a.ndim not in (2, 3) or a.size == 0:
        raise AlleloError(
            f"x has shape {a.shape} and y {b.shape}. "
            "Give both the shape (markers, samples) or (markers, samples, probes)."
        )
    markers = parse_marker_annotations(IN_MEMORY_LABEL, _to_text("marker", by_marker, a.shape[0]))
    markers = conform_to_marker_schema(markers)
    samples = parse_sample_annotations(IN_MEMORY_LABEL, _to_text("sample", by_sample, a.shape[1]))
    return InMemoryInput(np.atleast_3d(a), np.atleast_3d(b), markers, samples)


def _to_text(axis: str, columns: AnnotationColumns, length: int) -> pl.DataFrame:
    """Convert ``columns`` to a text table. Names default to ``axis`` and a one-based number."""
    text = {axis: pl.Series([f"{axis}{index + 1}" for index in range(length)])}
    for name, values in columns.items():
        if values is None:
            continue
        if len(values) != length:
            raise AlleloError(f"{name} has {len(values):,} values for {length:,} {axis}s.")
        strings = [None if value is None else str(value) for value in values]
        text[name] = pl.Series(strings, dtype=pl.String)
    if (names := text[axis]).has_nulls() or names.n_unique() < length:
        invalid = names.filter(names.is_duplicated() | names.is_null())
        raise AlleloError(f"The {axis} names must be unique and not None; got {invalid[0]!r}.")
    return pl.DataFrame(text).with_columns(line=None)
