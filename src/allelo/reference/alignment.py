"""Align markers to a reference genome, and reject a genome of another build or species."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.core.task_mapping import TaskMapper
from allelo.formats.fasta import FastaReader, open_fasta
from allelo.genetics import chromosomes
from allelo.genetics.alleles import has_bases, is_snp, is_unanchored_indel
from allelo.genetics.chromosomes import UNPLACED_CONTIG, Region
from allelo.numerics.array_types import Array
from allelo.numerics.frames import map_distinct_rows
from allelo.reference import reasons
from allelo.reference.indels import compute_indel_radius, resolve_indels
from allelo.reference.snps import SNP_RADIUS, resolve_snps

ALIGNMENT_COLUMNS = (
    "contig", "contig_length", "position", "ref", "unresolved",
    "allele_a", "allele_b", "strand", "is_top", "is_forward",
)  # fmt: skip
"""The columns of a marker table that alignment adds or changes."""

_MARKERS_PER_BATCH = 1 << 15
_SUBSET_SIZE = 200
_MAX_MISMATCH_FRACTION = 0.25
"""In another build half of the markers have neither allele, and nearly all have other flanks."""
_MIN_TESTED_MARKERS = 20
_MAX_GAP_FRACTION = 0.005
_BASE_NAMES = pl.Series([chr(byte) if chr(byte) in "ACGT" else None for byte in range(256)])


class _Batch(NamedTuple):
    """Markers with their contigs, and the genome around them.

    ``snp_windows`` has a row of bytes for every marker, and the column ``window`` a string for each
    indel. They are all N and null where the genome has no such position.
    """

    markers: pl.DataFrame
    snp_windows: Array


class ReferenceGenome:
    """The genome that defines REF and ALT."""

    def __init__(self, fasta: FastaReader) -> None:
        self._fasta = fasta
        self._contigs = {_make_contig_key(name): name for name in reversed(fasta.lengths)}
        self._contigs = _map_plink_codes(self._contigs) | self._contigs

    def check_marker_subset(self, markers: pl.DataFrame) -> None:
        """Check a random subset of ``markers``, so that a wrong genome fails before ingestion."""
        placed = (markers["chromosome"].is_not_null() & (markers["position"] > 0)).arg_true()
        if size := min(len(placed), _SUBSET_SIZE):
            self._check_build(self._align_batch(markers[placed.sample(size, seed=0)]))

    def align_markers(
        self,
        markers: pl.DataFrame,
        diagnostics: list[Diagnostic],
        map_tasks: TaskMapper = map,
    ) -> pl.DataFrame:
        """Return ``markers`` with ``contig``, ``contig_length``, ``ref`` and ``unresolved`` added.

        Resolved markers are converted to the plus strand, indels are left-aligned, and the rows
        are sorted by their new positions. ``ref`` is null where the genome has no base. Warnings
        are appended to ``diagnostics``. ``map_tasks`` must be local.
        """
        aligned = pl.concat(map_tasks(self._align_batch, markers.iter_slices(_MARKERS_PER_BATCH)))
        self._check_build(aligned)
        diagnostics.extend(self._diagnose_alignment(aligned))
        aligned.drop_in_place("agrees")
        return sort_by_contig(aligned, map_tasks)

    def _align_batch(self, markers: pl.DataFrame) -> pl.DataFrame:
        return _resolve_batch(self._read_batch(markers))

    def _read_batch(self, markers: pl.DataFrame) -> _Batch:
        """Add the contigs, ``is_snp``, ``is_indel`` and ``radius``, and read the windows."""
        kinds = map_distinct_rows(_classify_alleles, markers["allele_a", "allele_b"])
        markers = self._add_contigs(markers).hstack(kinds)
        radius = pl.when("is_indel").then(compute_indel_radius()).otherwise(SNP_RADIUS)
        markers = markers.with_columns(radius=radius)
        radii, is_indel = markers["radius"].to_numpy(), markers["is_indel"].to_numpy()
        positions = markers["position"].to_numpy().astype(np.int64) - 1
        snp_windows = np.full((len(markers), 2 * SNP_RADIUS + 1), ord("N"), np.uint8)
        indel_windows: dict[int, str] = {}
        for contig, rows in _group_by_contig(markers):
            centres, sizes = positions[rows], 2 * radii[rows] + 1
            bases = self._fasta.read_ranges(
                contig, centres - radii[rows], centres + radii[rows] + 1
            )
            stops = np.cumsum(sizes)
            windows = sliding_window_view(bases, snp_windows.shape[1])
            snp_windows[rows] = windows[stops - radii[rows] - 1 - SNP_RADIUS]
            text = str(bases.data, "latin-1")
            for row, start, stop in np.c_[rows, stops - sizes, stops][is_indel[rows]].tolist():
                indel_windows[row] = text[start:stop]
        window = pl.repeat(None, len(markers), dtype=pl.String, eager=True)
        if indel_rows := sorted(indel_windows):
            window.scatter(indel_rows, [indel_windows[row] for row in indel_rows])
        return _Batch(markers.with_columns(window=window), snp_windows)

    def _add_contigs(self, markers: pl.DataFrame) -> pl.DataFrame:
        """Add each chromosome's name and length in the FASTA; the length is null if absent."""
        lengths = self._fasta.lengths
        names = set(markers["chromosome"].unique()) - {*lengths, UNPLACED_CONTIG}
        renamed = {name: self._contigs.get(_make_contig_key(name), name) for name in names}
        contig = pl.col("chromosome").replace(renamed)
        length = contig.replace_strict(lengths, default=None, return_dtype=pl.Int64)
        return markers.with_columns(contig=contig, contig_length=length)

    def _check_build(self, markers: pl.DataFrame) -> None:
        """Raise ``InputError`` if the aligned ``markers`` do not belong to this genome."""
        n_placed = int(markers["unresolved"].ne_missing(reasons.UNPLACED).sum())
        if n_placed == 0:
            remedy = "Provide a --markers file with positions, or omit --reference"
            raise InputError(self._fasta.path, "no marker has a position to look up in it", remedy)
        if cause := self._describe_mismatch(markers, n_placed):
            builds = markers["build"].drop_nulls().mode().sort()
            build = f"build {builds[0]}" if len(builds) else "the build that their positions are on"
            raise InputError(self._fasta.path, cause, f"Provide the genome of {build}")

    def _describe_mismatch(self, markers: pl.DataFrame, n_placed: int) -> str | None:
        """Return the evidence that ``markers`` belong to another genome, or None."""
        absent = markers["chromosome"].filter(markers["unresolved"] == reasons.NO_SEQUENCE)
        if 2 * len(absent) > n_placed:
            return (
                f"its sequences ({truncate_list(self._fasta.lengths)}) are not the markers' "
                f"chromosomes ({truncate_list(absent.unique(maintain_order=True))})"
            )
        n_in_gaps = int((markers["unresolved"] == reasons.GAP).sum())
        n_tested = markers["agrees"].count() + n_in_gaps
        n_wrong = int((~markers["agrees"]).sum()) + n_in_gaps
        # Where alleles and flanks are uninformative, only markers in gaps indicate another build.
        if n_tested - n_in_gaps < _MIN_TESTED_MARKERS and n_wrong == n_in_gaps:
            is_mismatch = n_in_gaps > max(2, _MAX_GAP_FRACTION * n_placed) or n_in_gaps == n_placed
        else:
            is_mismatch = n_wrong > max(1, _MAX_MISMATCH_FRACTION * n_tested)
        if not is_mismatch:
            return None
        return (
            f"{n_wrong:,} of {format_count(n_tested, 'marker')} that were checked do not match it, "
            "so it is another build or species"
        )

    def _diagnose_alignment(self, markers: pl.DataFrame) -> Iterator[Diagnostic]:
        """Report unresolved markers, markers without a REF allele and an unconfirmed build."""
        yield from report_unresolved_markers(markers)
        ref, is_resolved = markers["ref"], markers["unresolved"].is_null()
        has_no_ref = is_resolved & (ref != markers["allele_a"]) & (ref != markers["allele_b"])
        names = markers["marker"].filter(has_no_ref)
        if len(names):
            subject = format_name_list(names, "marker")
            message = f"The genome has neither allele of {subject}, so both are ALT."
            yield make_diagnostic("no_reference_allele", message, severity="info", markers=names)
        if is_resolved.any() and not markers["agrees"].any():
            message = (
                f"Could not confirm that {self._fasta.path} is the markers' build. "
                "Provide a marker file with flanks or plus-strand alleles to check it."
            )
            yield make_diagnostic("unconfirmed_genome_build", message)


def _classify_alleles(alleles: pl.DataFrame) -> pl.DataFrame:
    is_indel = ~is_snp() & (has_bases() | is_unanchored_indel())
    return alleles.select(is_snp=is_snp(), is_indel=is_indel)


def _group_by_contig(markers: pl.DataFrame) -> Iterator[tuple[str, Array]]:
    """Yield each contig that the genome has, and the rows of its placed markers."""
    groups = (
        markers.select("contig", "contig_length", "position")
        .with_row_index("row")
        .filter(pl.col("contig_length").is_not_null(), pl.col("position") > 0)
        .group_by("contig", maintain_order=True)
        .agg("row")
    )
    return zip(groups["contig"], map(pl.Series.to_numpy, groups["row"]), strict=True)


def _resolve_batch(batch: _Batch) -> pl.DataFrame:
    """Align the markers in any order, adding the column ``agrees`` of ``resolve_snps``."""
    markers = batch.markers.with_columns(
        ref=_BASE_NAMES.gather(batch.snp_windows[:, SNP_RADIUS].astype(np.uint32)),
        agrees=pl.lit(None, pl.Boolean),
    ).with_columns(unresolved=_find_exclusion_reason(pl.col("is_snp") | pl.col("is_indel")))
    is_eligible = markers["unresolved"].is_null()
    is_eligible_snp = is_eligible & markers["is_snp"]
    parts = [markers.filter(~is_eligible)]
    if is_eligible_snp.any():
        windows = batch.snp_windows.compress(is_eligible_snp.to_numpy(), axis=0)
        parts.append(resolve_snps(markers.filter(is_eligible_snp), windows))
    if len(indels := markers.filter(is_eligible & ~is_eligible_snp)):
        parts.append(resolve_indels(indels))
    return pl.concat(parts).drop("is_snp", "is_indel", "radius", "window")


def sort_by_contig(markers: pl.DataFrame, map_tasks: TaskMapper = map) -> pl.DataFrame:
    """Sort aligned ``markers`` by ``contig``, ``position`` and ``input_row``.

    The columns are moved out of ``markers`` a few at a time, so that memory never holds it twice.
    Strings are gathered several times faster from a single chunk. ``map_tasks`` must be local.
    """
    contigs = markers["contig"].unique(maintain_order=True)
    order = pl.Enum(sorted(contigs, key=chromosomes.make_chromosome_sort_key))
    rows = markers.select(pl.arg_sort_by(pl.col("contig").cast(order), "position", "input_row"))
    columns = map(markers.drop_in_place, markers.columns)
    return pl.DataFrame(list(map_tasks(lambda column: column.rechunk()[rows.to_series()], columns)))


def report_unresolved_markers(markers: pl.DataFrame) -> Iterator[Diagnostic]:
    """Yield a warning for each reason in the column ``unresolved``."""
    for reason, description in reasons.UNRESOLVED_DESCRIPTIONS.items():
        if len(names := markers["marker"].filter(markers["unresolved"] == reason)):
            message = (
                f"Could not resolve {format_count(len(names), 'marker')} {description} "
                f"({truncate_list(names)}); the unresolved column of markers.tsv is {reason}."
            )
            yield make_diagnostic("unresolved_markers", message, markers=names)


@contextmanager
def open_reference(
    path: Path | None, marker_files: Iterable[pl.DataFrame], map_tasks: TaskMapper = map
) -> Iterator[ReferenceGenome | None]:
    """Open the FASTA at ``path``, checked against each marker file; yield None without a path."""
    if path is None:
        yield None
        return
    with open_fasta(path, map_tasks) as fasta:
        reference = ReferenceGenome(fasta)
        for markers in marker_files:
            reference.check_marker_subset(markers)
        yield reference


def _make_contig_key(name: str) -> str:
    """Return one key for 1 and chr1, for MT and chrM, and for X and its pseudoautosomal regions."""
    default = chromosomes.normalise_chromosome_name(name)
    return {Region.PAR: "X", Region.MT: "MT"}.get(chromosomes.get_chromosome_region(name), default)


def _map_plink_codes(contigs: dict[str, str]) -> dict[str, str]:
    """Return the sequences for the numbers that follow the genome's last numbered chromosome."""
    n_autosomes = max((int(key) for key in contigs if key.isdecimal()), default=0)
    x, y = ("Z", "W") if "Z" in contigs else ("X", "Y")
    codes = enumerate((x, y, x, "MT") if n_autosomes else (), n_autosomes + 1)
    return {str(code): contigs[key] for code, key in codes if key in contigs}


def _find_exclusion_reason(has_alleles: pl.Expr) -> pl.Expr:
    """Return the first reason that a marker cannot be aligned at all; null if it can be."""
    conditions = {
        reasons.UNPLACED: pl.col("position") == 0,
        reasons.NO_SEQUENCE: pl.col("contig_length").is_null(),
        reasons.GAP: pl.col("ref").is_null(),
        reasons.NO_BASES: ~has_alleles,
    }
    return pl.coalesce(pl.when(test).then(pl.lit(reason)) for reason, test in conditions.items())
