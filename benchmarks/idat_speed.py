"""Time reading and normalising an IDAT pair against zlib, and measure peak memory by scan count.

The pair is simulated, with 700,000 markers in 12 pools. zlib decompresses a copy of both files
gzipped at its default level; the two are timed alternately. Exits with an error if allelo takes
more than 1.5 times as long.
"""

import statistics
import sys
import tempfile
import zlib
from pathlib import Path

from benchmarks.common import measure_cpu_seconds, print_header, print_row, run_allelo

N_MARKERS = 700_000
N_REPEATS = 9
MAX_TIME_RATIO = 1.5
MEMORY_MARKERS, MEMORY_SAMPLES = 20_000, (100, 400, 1600)


def simulate_scans(directory: Path, n_markers: int, n_samples: int) -> None:
    sizes = ["--n-markers", n_markers, "--n-samples", n_samples]
    run_allelo("simulate", "illumina-idat", "-o", directory, "--force", *sizes)


def print_peak_memory(directory: Path) -> None:
    print_header("markers", "samples", "peak MB", "CPU s")
    for n_samples in MEMORY_SAMPLES:
        simulate_scans(directory / "in", MEMORY_MARKERS, n_samples)
        cpu, _, peak = run_allelo("call", directory / "in", "-o", directory / "out", "--force")
        print_row(f"{MEMORY_MARKERS:,}", f"{n_samples:,}", f"{peak:.0f}", f"{cpu:.0f}")


def compare_with_zlib(directory: Path) -> float:
    # Imported late, since a child process inherits its parent's peak memory.
    from allelo.formats.detection import MARKERS, detect_files_of_kind
    from allelo.ingest.discovery import find_input_sources
    from allelo.ingest.illumina.scans import BeadLookup, group_scan_files
    from allelo.preprocess.illumina.affine import apply_transforms, fit_bin_transforms

    simulate_scans(directory, N_MARKERS, 1)
    (scan,) = group_scan_files(find_input_sources(directory / "idats"))
    gzipped = [zlib.compress(file.path.read_bytes(), wbits=31) for file in scan.files.values()]
    bpm, csv = (
        detect_files_of_kind(directory / f"simulated.{suffix}", MARKERS)[0]
        for suffix in ("bpm", "csv")
    )
    beads = BeadLookup("simulated", bpm.read_content())
    marker_bins = beads.binning.find_marker_bins()[beads.binning.order]

    def normalise_scan() -> object:
        raw = beads.read_scan(scan).markers
        transforms = fit_bin_transforms(raw[:, 0], raw[:, 1], beads.binning.bins)
        return apply_transforms(raw[:, None], transforms[None], marker_bins)

    normalise_scan()  # caches the address lookup for later scans
    tasks = (
        normalise_scan,
        lambda: [zlib.decompress(data, wbits=31) for data in gzipped],
    )
    times = [[measure_cpu_seconds(task) for task in tasks] for _ in range(N_REPEATS)]
    allelo_seconds, zlib_seconds = map(statistics.median, zip(*times, strict=True))
    rows = {
        "read and normalise a pair": allelo_seconds,
        "decompress its gzipped copy with zlib": zlib_seconds,
        "read the BPM manifest, once a run": measure_cpu_seconds(bpm.read_content),
        "read the CSV manifest, once a run": measure_cpu_seconds(csv.read_content),
    }
    print_header("step", "CPU s", "times zlib")
    for step, seconds in rows.items():
        print_row(step, f"{seconds:.3f}", f"{seconds / zlib_seconds:.2f}")
    return allelo_seconds / zlib_seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch_directory:
        print_peak_memory(Path(scratch_directory))
        ratio = compare_with_zlib(Path(scratch_directory, "pair"))
    if ratio > MAX_TIME_RATIO:
        sys.exit(f"Reading and normalising takes more than {MAX_TIME_RATIO} times as long as zlib")


if __name__ == "__main__":
    main()
