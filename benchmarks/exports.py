"""Measure the speed of each export, and the speed and memory of alignment, on simulated data."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import allelo
from allelo.curation.call_sets import open_call_set
from allelo.formats.detection import MARKERS, detect_files_of_kind
from allelo.formats.fasta import open_fasta
from allelo.reference.alignment import ReferenceGenome
from benchmarks.common import (
    measure_command,
    measure_cpu_seconds,
    print_header,
    print_row,
    run_allelo,
)
from benchmarks.scale import write_table

SMALL_SIZE, LARGE_SIZE, N_ROUNDS = (200, 96), (5_000, 1_000), 3
PEER_SIZES = (100_000, 1_000), (50_000, 10_000)
EXPORTS: list[tuple[str, dict[str, Any]]] = [
    ("vcf", {}),
    ("vcf", {"baf_lrr": True}),
    ("plink", {}),
    ("matrix", {}),
    ("grid", {}),
    ("genepop", {}),
    ("penncnv", {}),
    ("lgc-grid", {}),
    ("flapjack", {}),
    ("final-report", {}),
    ("final-report-matrix", {}),
    ("gwaspoly", {}),
    ("polymapr", {}),
    ("mappoly", {"parents": ["S0004", "S0005"]}),
]
UNREAD_FORMATS = "vcf", "genepop", "penncnv"
N_CHROMOSOMES, CHROMOSOME_LENGTH, N_LOCI = 4, 60_000_000, 200_000
FLANK_LENGTH = 60
MODULE_COMMAND = sys.executable, "-m", "benchmarks.exports"


def time_exports(n_markers: int, n_samples: int) -> list[tuple[float, float, float]]:
    """Return each export's MB on disk, and the CPU seconds to write it and to read it, or NaN.

    The formats are timed in turn, so that machine load affects them equally.
    """
    with tempfile.TemporaryDirectory() as scratch:
        inputs, output = Path(scratch, "in"), Path(scratch, "out")
        allelo.simulate_cohort("illumina-table", inputs, n_samples=n_samples, n_markers=n_markers)
        result = allelo.call(inputs, output, export="none")
        seconds, megabytes = np.full((N_ROUNDS, len(EXPORTS), 2), np.nan), np.zeros(len(EXPORTS))
        for round_index, index in np.ndindex(N_ROUNDS, len(EXPORTS)):
            (name, options), start = EXPORTS[index], time.process_time()
            paths = result.export(name, **options)
            seconds[round_index, index, 0] = time.process_time() - start
            paths += (output / name).glob("*")
            megabytes[index] = sum(path.stat().st_size for path in paths) / 1e6
            if name not in UNREAD_FORMATS:
                read = partial(open_call_set, paths[0], Path(scratch, "calls"))
                seconds[round_index, index, 1] = measure_cpu_seconds(read)
    return list(zip(megabytes, *seconds.min(axis=0).T, strict=True))


def time_formats() -> None:
    """Print the rates on the large cohort, and the times on the small one."""
    small, large = time_exports(*SMALL_SIZE), time_exports(*LARGE_SIZE)
    fastest = max(megabytes / write for megabytes, write, _ in large)
    print_header("Format", "Write", "Of the fastest", "Read", "Write and read at 200 by 96, CPU ms")
    for (name, options), (size, write, read), (_, *times) in zip(
        EXPORTS, large, small, strict=True
    ):
        print_row(
            " ".join([f"`{name}`", *(key for key in options if key != "parents")]),
            f"{size / write:.0f}",
            f"{size / write / fastest:.0%}",
            "" if np.isnan(read) else f"{size / read:.0f}",
            ", ".join(f"{1e3 * seconds:.0f}" for seconds in times if not np.isnan(seconds)),
        )


def compare_with_vcztools(directory: Path, n_markers: int, n_samples: int) -> None:
    """Time both command lines. allelo compresses its VCF, and vcztools does not."""
    inputs = write_table(directory / "in", n_markers, n_samples)
    run_allelo("call", *inputs, "-o", directory / "called", "--export", "none")
    vcztools, store = Path(sys.executable).with_name("vcztools"), directory / "called/cohort.vcz"
    peers = {
        "vcf": ("view", store, "-o", directory / "peer.vcf"),
        "plink": ("view-plink", store, "-o", directory / "peer"),
    }
    print(f"\n| {n_markers:,} x {n_samples:,} | CPU s | vcztools | ratio |\n|---|---|---|---|")
    for name, arguments in peers.items():
        rounds = [
            (
                run_allelo("export", store.parent, "--format", name),
                measure_command(vcztools, *arguments),
            )
            for _ in range(3)
        ]
        allelo_seconds, peer_seconds = np.median(
            [[usage.cpu_seconds for usage in pair] for pair in rounds], axis=0
        )
        print(
            f"| `{name}` | {allelo_seconds:.1f} | {peer_seconds:.1f} "
            f"| {peer_seconds / allelo_seconds:.1f} |"
        )


def write_genome(directory: Path) -> None:
    """Write a genome and a marker table without strands, in which 2% are deletions."""
    rng, rows = np.random.default_rng(0), []
    with (directory / "genome.fa").open("wb") as file:
        for chromosome in range(1, N_CHROMOSOMES + 1):
            bases = np.frombuffer(b"ACGT", np.uint8)[
                rng.integers(4, size=CHROMOSOME_LENGTH, dtype=np.uint8)
            ]
            file.write(b">chr%d\n" % chromosome)
            file.write(np.pad(bases.reshape(-1, 60), [(0, 0), (0, 1)], constant_values=10).data)
            offsets = np.linspace(
                1000, CHROMOSOME_LENGTH - 1000, N_LOCI // N_CHROMOSOMES, dtype=int
            )
            for index, offset in enumerate(offsets.tolist()):
                text = bases[offset - FLANK_LENGTH : offset + FLANK_LENGTH + 1].tobytes().decode()
                allele_a = text[FLANK_LENGTH]
                allele_b = "ACGT".replace(allele_a, "")[index % 3] if index % 50 else "-"
                flanks = f"{text[:FLANK_LENGTH]}[{allele_a}/{allele_b}]{text[FLANK_LENGTH + 1 :]}"
                rows.append(
                    (f"m{chromosome}_{index}", chromosome, offset + 1, allele_a, allele_b, flanks)
                )
    columns = ["marker", "chromosome", "position", "allele_a", "allele_b", "flanks"]
    pl.DataFrame(rows, columns, orient="row").write_csv(directory / "markers.csv")


def align_markers(markers: str, genome: str) -> None:
    rows = (
        detect_files_of_kind(Path(markers), MARKERS)[0].read_content().with_row_index("input_row")
    )
    with open_fasta(Path(genome)) as fasta:
        reference = ReferenceGenome(fasta)
        reference.check_marker_subset(rows)
        assert reference.align_markers(rows, [])["unresolved"].null_count() == N_LOCI


def time_alignment(directory: Path) -> None:
    measure_command(*MODULE_COMMAND, "write", directory)
    measure_command("bgzip", "--keep", "--compress-level", 1, directory / "genome.fa")
    size = N_CHROMOSOMES * CHROMOSOME_LENGTH // 10**6
    print(f"\n| {N_LOCI:,} markers against {size} Mb | CPU seconds | peak MB |\n|---|---|---|")
    for name in "genome.fa", "genome.fa.gz":
        usage = measure_command(
            *MODULE_COMMAND, "align", directory / "markers.csv", directory / name
        )
        print(f"| `{name}` | {usage.cpu_seconds:.1f} | {usage.peak_megabytes:.0f} |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", directory]:
            write_genome(Path(directory))
        case ["align", *files]:
            align_markers(*files)
        case ["formats"]:
            time_formats()
        case _:
            with tempfile.TemporaryDirectory() as scratch_directory:
                time_alignment(Path(scratch_directory))
            time_formats()
            for sizes in PEER_SIZES:
                with tempfile.TemporaryDirectory() as scratch_directory:
                    compare_with_vcztools(Path(scratch_directory), *sizes)
