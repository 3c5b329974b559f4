"""Time artifact detection and repair against reading and normalising, and measure peak memory.

At each size three simulated SNP arrays are gzipped, and one has a blob, a ring, a scratch and a
cloud. The times are CPU seconds for that array, the minimum of three. Memory is the peak of
``allelo repair`` on the largest size, with default options. Exits with an error if a target is
missed.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from xopen import xopen

from allelo.core.choices import ARTIFACT_SHAPES
from allelo.execution.factory import start_executor
from allelo.formats.affymetrix.cdf import read_cdf
from allelo.ingest.affymetrix.artifact_correction import ArtifactCorrector
from allelo.ingest.discovery import discover_inputs
from allelo.preprocess.quantile_normalisation import QUANTILE_PROBABILITIES, match_quantiles
from benchmarks.common import measure_cpu_seconds, print_header, print_row, run_allelo

SIDE_LENGTHS = (640, 1280, 2560)
CELLS_PER_MARKER = 40
MAX_TIME_RATIO, MAX_COST_GROWTH, MAX_MEGABYTES = 5, 1.5, 1500


def simulate_arrays(directory: Path, side: int) -> None:
    n_markers = side**2 // CELLS_PER_MARKER
    options = ["--n-samples", 3, "--n-markers", n_markers, "--n-blemished", 1]
    options += [argument for kind in ARTIFACT_SHAPES for argument in ("--blemish", kind)]
    run_allelo("simulate", "affymetrix-cel", "-o", directory, *options)
    for path in list(directory.glob("cel/*.CEL")):
        with xopen(path.with_suffix(".CEL.gz"), "wb", threads=0) as file:
            file.write(path.read_bytes())
        path.unlink()


def measure_min_cpu_seconds(task) -> float:
    return min(measure_cpu_seconds(task) for _ in range(3))


def time_stages(directory: Path) -> tuple[float, float, float]:
    inputs = discover_inputs([directory / "cel", *directory.glob("*.CDF")])
    assert inputs.cdf_file
    cdf = read_cdf(inputs.cdf_file)
    with start_executor(1) as executor:
        corrector = ArtifactCorrector.from_reference_panel(cdf, inputs, None, [], executor)
    user_mask = np.zeros((cdf.n_rows, cdf.n_columns), bool)
    source = max(
        inputs.cel_files,
        key=lambda cel: (
            corrector.inspect_scan(corrector.read_array(cel), user_mask).masked_fraction
        ),
    )
    scan = corrector.read_array(source)
    inspection = corrector.inspect_scan(scan, user_mask)

    def read_and_normalise() -> None:
        logs = np.log2(corrector.read_array(source).mean.T)
        quantiles = np.sort(logs[:, 0])[(QUANTILE_PROBABILITIES * len(logs)).astype(int)]
        match_quantiles(logs, quantiles[None], quantiles + 0.1)

    return (
        measure_min_cpu_seconds(read_and_normalise),
        measure_min_cpu_seconds(lambda: corrector.inspect_scan(scan, user_mask)),
        measure_min_cpu_seconds(lambda: corrector.impute_masked_cells(inspection, per_snp=False)),
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch_directory:
        directories = {side: Path(scratch_directory, str(side)) for side in SIDE_LENGTHS}
        for side, directory in directories.items():
            simulate_arrays(directory, side)
        # Measured first, since a child process inherits its parent's peak memory.
        largest = directories[SIDE_LENGTHS[-1]]
        layout = ["--markers", *largest.glob("*.CDF")]
        usage = run_allelo("repair", largest / "cel", *layout, "-o", largest / "repaired")
        print_header("cells", "read and normalise", "detect", "repair", "ratio", "ns a cell")
        ratios, costs = [], []
        for side, directory in directories.items():
            read, detect, repair = time_stages(directory)
            ratios.append((detect + repair) / read)
            costs.append(1e9 * (detect + repair) / side**2)
            times = (f"{seconds:.3f} s" for seconds in (read, detect, repair))
            print_row(f"{side:,} x {side:,}", *times, f"{ratios[-1]:.1f}", f"{costs[-1]:.0f}")
    print(f"\nallelo repair of the largest three: {usage.cpu_seconds:.1f} CPU seconds, ", end="")
    print(f"peak {usage.peak_megabytes:,.0f} MB")
    is_linear = costs[-1] <= MAX_COST_GROWTH * costs[0]
    if max(ratios) > MAX_TIME_RATIO or not is_linear or usage.peak_megabytes >= MAX_MEGABYTES:
        sys.exit("A target is missed")


if __name__ == "__main__":
    main()
