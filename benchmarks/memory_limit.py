"""Measure the peak memory of reading and writing text that is several times ``--max-memory``.

An Affymetrix summary is called and exported in every format but PennCNV's. The Final Report, the
largest export, is then compared with the result, and called. Exits with an error if a command
exceeds the limit. The files need 8 GB in the temporary directory.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import print_header, print_row, run_allelo
from benchmarks.scale import write_table

N_MARKERS, N_SAMPLES, MAX_MEGABYTES = 6_000, 10_000, 750
FORMATS = (
    "vcf", "plink", "matrix", "grid", "genepop", "lgc-grid", "flapjack", "final-report",
    "final-report-matrix", "gwaspoly", "polymapr", "mappoly",
)  # fmt: skip


def measure_step(label: str, text_file: Path, *arguments: object) -> float:
    """Print a command's row, with the size of the file that it reads or writes; return its peak."""
    usage = run_allelo(*arguments)
    megabytes = text_file.stat().st_size / 1e6
    cells = megabytes, usage.cpu_seconds, usage.peak_megabytes
    print_row(label, *(f"{cell:,.0f}" for cell in cells))
    return usage.peak_megabytes


def main() -> None:
    print_header(f"limit of {MAX_MEGABYTES} MB", "largest file, MB", "CPU s", "peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        directory, limit = Path(scratch), ("--max-memory", f"{MAX_MEGABYTES}MB")
        inputs, output = write_table(directory / "in", N_MARKERS, N_SAMPLES), directory / "out"
        report, call = output / "FinalReport.txt", ("call", *limit, "--export", "none")
        export = "export", output, *limit, "--parents", "S4", "S5"
        formats = (word for name in FORMATS for word in ("--format", name))
        peaks = [
            measure_step("call a summary", Path(str(inputs[0])), *call, *inputs, "-o", output),
            measure_step("export 12 formats", report, *export, *formats),
            measure_step("compare a Final Report", report, "compare", output, report),
            measure_step("call a Final Report", report, *call, report, "-o", directory / "again"),
        ]
    if max(peaks) > MAX_MEGABYTES:
        sys.exit(f"A command exceeded the limit of {MAX_MEGABYTES} MB")


if __name__ == "__main__":
    main()
