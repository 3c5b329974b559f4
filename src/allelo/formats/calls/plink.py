"""Read PLINK 1 file sets: ``.bed``, ``.bim`` and ``.fam``, or ``.ped`` and ``.map``."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl

from allelo.core.batching import CELLS_PER_BLOCK, split_by_cell_count
from allelo.core.errors import InputError
from allelo.core.names import deduplicate_names
from allelo.formats.calls.letters import CallDecoder, build_letter_block
from allelo.formats.calls.sample_rows import SampleRows
from allelo.formats.genotypes import GenotypeBlock, GenotypeStream
from allelo.formats.io.source import list_sources, translate_io_errors
from allelo.formats.io.text_blocks import read_text_lines
from allelo.genetics.alleles import INPUT_STRAND

BED_MAGIC = b"\x6c\x1b\x01"
_MAIN_SUFFIXES = {".bed": ".bed", ".bim": ".bed", ".fam": ".bed", ".ped": ".ped", ".map": ".ped"}
_N_FAM_COLUMNS, _N_BIM_COLUMNS, _N_MAP_COLUMNS = 6, 6, 3
_A1_COUNTS = np.array([2, -1, 1, 0], np.int8)  # by a genotype's two bits
_BYTE_CODES = _A1_COUNTS[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()
"""The four genotype codes in each byte of a .bed file, packed in one word."""
_LINES_PER_BATCH = 1 << 16


def find_plink_file(path: Path) -> Path | None:
    """Return the .bed or .ped of the set that ``path`` is a file or the prefix of, or None."""
    if path.is_file():
        return path.with_suffix(suffix) if (suffix := _MAIN_SUFFIXES.get(path.suffix)) else None
    candidates = (path.with_name(path.name + suffix) for suffix in (".bed", ".ped"))
    return next(filter(Path.is_file, candidates), None)


def read_plink_files(path: Path) -> GenotypeStream:
    """Read the set of a .bed or .ped file. Samples are named by their individual ID."""
    return _read_bed(path) if path.suffix == ".bed" else _read_ped(path)


def _read_bed(path: Path) -> GenotypeStream:
    samples = _read_columns(path.with_suffix(".fam"), {"sample": 1}, _N_FAM_COLUMNS)["sample"]
    columns = {"marker": 1, "allele_a": 5, "allele_b": 4}
    markers = _read_columns(path.with_suffix(".bim"), columns, _N_BIM_COLUMNS).with_columns(
        pl.col("allele_a", "allele_b").str.to_uppercase().replace(["0", "."], [None, None])
    )
    n_bytes = len(BED_MAGIC) + len(markers) * -(-len(samples) // 4)
    with translate_io_errors(path), path.open("rb") as file:
        if file.read(len(BED_MAGIC)) != BED_MAGIC:
            remedy = "Write it again with plink --make-bed"
            raise InputError(path, "this is not a PLINK .bed file in marker order", remedy)
    if (size := path.stat().st_size) != n_bytes:
        cause = f"it has {size:,} bytes, where its .bim and .fam imply {n_bytes:,}"
        raise InputError(path, cause, "Copy the three files again")
    return GenotypeStream(
        deduplicate_names(samples.to_list()), _iter_bed(path, markers, len(samples))
    )


def _iter_bed(path: Path, markers: pl.DataFrame, n_samples: int) -> Iterator[GenotypeBlock]:
    with path.open("rb") as file:
        file.seek(len(BED_MAGIC))
        for rows in split_by_cell_count(len(markers), n_samples, 8 * CELLS_PER_BLOCK):
            n_markers = rows.stop - rows.start
            packed = np.frombuffer(file.read(n_markers * -(-n_samples // 4)), np.uint8)
            codes = _BYTE_CODES.take(packed).view(np.int8).reshape(n_markers, -1)[:, :n_samples]
            yield build_letter_block(markers[rows], codes, 2, INPUT_STRAND)


def _read_ped(path: Path) -> GenotypeStream:
    markers = _read_columns(path.with_suffix(".map"), {"marker": 1}, _N_MAP_COLUMNS)["marker"]
    decoder, rows = CallDecoder(path), SampleRows(len(markers))
    samples: list[str] = []
    n_lines = max(CELLS_PER_BLOCK // len(markers), 1)
    for lines in batched(_iter_lines(path), n_lines, strict=False):
        parts = [line.split(maxsplit=_N_FAM_COLUMNS) for line in lines]
        cells = pl.Series([part[-1] for part in parts]).str.extract_all(r"\S+\s+\S+")
        if len(short := (cells.list.len() != len(markers)).arg_true()):
            cause = (
                f"row {len(samples) + short[0] + 1} has {cells.list.len()[short[0]]:,} pairs of "
                f"alleles, and its .map has {len(markers):,} markers"
            )
            raise InputError(path, cause, "Write both again with plink --recode")
        samples += [part[1] for part in parts]
        rows.append_rows(decoder.encode_cells(cells.explode().str.replace("\t", " ", literal=True)))
    if not samples:
        raise InputError(path, "the file is empty", "Copy or export it again")
    return GenotypeStream(deduplicate_names(samples), rows.iter_blocks(markers, decoder))


def _iter_lines(path: Path) -> Iterator[str]:
    if not path.is_file():
        raise InputError(path, "this file of the PLINK set is missing", "Put it beside the others")
    return filter(str.strip, read_text_lines(list_sources(path)[0]))


def _read_columns(path: Path, columns: dict[str, int], min_columns: int) -> pl.DataFrame:
    """Return the ``columns``, by index, of a file without a header whose cells have no spaces."""
    blocks = []
    for lines in batched(_iter_lines(path), _LINES_PER_BATCH, strict=False):
        cells = pl.Series(lines).str.extract_all(r"\S+").list
        if (cells.len() < min_columns).any():
            cause = f"a row has fewer than {min_columns} columns"
            raise InputError(path, cause, "Copy or export it again")
        blocks.append(pl.DataFrame({name: cells.get(index) for name, index in columns.items()}))
    if not blocks:
        raise InputError(path, "the file is empty", "Copy or export it again")
    return pl.concat(blocks)
