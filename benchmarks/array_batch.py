"""Time a batch of IDAT files to an indexed VCF, against the bcftools pipeline.

The pipeline is ``bcftools +idat2gtc`` and ``+gtc2vcf``. It takes 3.9 times as long as zlib at level
6 takes to compress the same files, which serves as a portable stand-in for it. ``--plugins`` also
times the pipeline itself. A large batch is ``--samples 96 --markers 700000``.
"""

import argparse
import statistics
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import (
    ResourceUsage,
    measure_command,
    measure_cpu_seconds,
    measure_host_speedup,
    print_header,
    print_row,
    run_allelo,
    run_on_two_threads,
)
from tests.support.illumina_writers import encode_egt

PIPELINE_TIME_PER_ZLIB_TIME = 3.9
COMPRESSED_FILE_STEP = 4  # the files are of one size, so a quarter of them gives the rate
PLUGIN_SCRIPT = """
export BCFTOOLS_PLUGINS=$1
mkdir -p "$3/gtcs"
set -- "$@" --bpm "$2/simulated.bpm" --egt "$3/clusters.egt"
bcftools +idat2gtc "${@:4}" --idats "$2/idats" --output "$3/gtcs"
bcftools +gtc2vcf "${@:4}" --csv "$2/simulated.csv" --gtcs "$3/gtcs" --tags GT,GQ -Ou \\
    --fasta-ref "$3/genome.fa" | bcftools sort -T "$3/sort" -Oz -o "$3/out.vcf.gz"
bcftools index --force --tbi "$3/out.vcf.gz"
"""
"""Takes the directories of the plugins, the inputs and the output."""


def estimate_pipeline_seconds(directory: Path) -> float:
    """Return the CPU seconds that the pipeline would take on the IDAT files in ``directory``."""
    paths = sorted(directory.glob("*.idat"))
    contents = [path.read_bytes() for path in paths[::COMPRESSED_FILE_STEP]]
    seconds = measure_cpu_seconds(lambda: [len(zlib.compress(data, 6)) for data in contents])
    return PIPELINE_TIME_PER_ZLIB_TIME * seconds * len(paths) / len(contents)


def run_plugins(plugins: Path, inputs: Path, output: Path) -> ResourceUsage:
    """Run the pipeline with the same three clusters at every marker, which cost it no less."""
    if not output.exists():
        output.mkdir()
        (output / "genome.fa").symlink_to((inputs / "genome.fa").absolute())  # it gets an index
        names = pl.read_csv(inputs / "truth.tsv", separator="\t", columns=["marker"]).to_series()
        clusters = [30] * 3, [0.03, 0.5, 0.97], [0.03] * 3, [1.0] * 3, [0.1] * 3
        columns = (np.tile(values, (len(names), 1)) for values in clusters)
        (output / "clusters.egt").write_bytes(encode_egt(names, *columns, np.ones(len(names))))
    shell = "bash", "-eo", "pipefail", "-c"
    return measure_command(*shell, PLUGIN_SCRIPT, "pipeline", plugins, inputs, output)


def measure_round(inputs: Path, output: Path, plugins: Path | None) -> dict[str, float]:
    """Return the rows of the table."""
    command = [
        *("call", inputs / "idats", "--samples", inputs / "SampleSheet.csv"),
        *("--markers", inputs / "simulated.csv", "--reference", inputs / "genome.fa"),
        *("--export", "vcf", "--force"),
    ]
    pipeline_seconds = estimate_pipeline_seconds(inputs / "idats")
    one_thread = run_allelo(*command, "-o", output / "one", "--threads", 1)
    two_threads, serial_share = run_on_two_threads(*command, "-o", output / "two")
    with_model = run_allelo(
        *command, "-o", output / "model", "--threads", 1, "--model", output / "one"
    )
    rows = {
        "CPU s on one thread": one_thread.cpu_seconds,
        "speed-up over the pipeline": pipeline_seconds / one_thread.cpu_seconds,
        "the same with `--model`": pipeline_seconds / with_model.cpu_seconds,
        "two threads against one": one_thread.wall_seconds / two_threads.wall_seconds,
        "the same for zlib alone": measure_host_speedup(),
        "serial share of the CPU time, %": 100 * serial_share,
        "peak MB on two threads": two_threads.peak_megabytes,
    }
    if plugins:
        seconds = run_plugins(plugins, inputs, output / "plugins").cpu_seconds
        rows["speed-up over the plugins themselves"] = seconds / one_thread.cpu_seconds
        rows["over the plugins with `--model`"] = seconds / with_model.cpu_seconds
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markers", type=int, default=200_000)
    parser.add_argument("--samples", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--inputs", type=Path, help="an earlier allelo simulate illumina-idat")
    parser.add_argument("--plugins", type=Path, help="the directory of idat2gtc.so and gtc2vcf.so")
    options = parser.parse_args()
    measurements = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch_directory:
        output = Path(scratch_directory)
        if not (inputs := options.inputs):
            inputs = output / "in"
            sizes = "--n-markers", options.markers, "--n-samples", options.samples
            run_allelo("simulate", "illumina-idat", "-o", inputs, *sizes)
        for _ in range(options.rounds):
            for name, value in measure_round(inputs, output, options.plugins).items():
                measurements[name].append(value)
    print_header("measure", "median", "range")
    for name, values in measurements.items():
        print_row(
            name, f"{statistics.median(values):.3g}", f"{min(values):.3g} to {max(values):.3g}"
        )


if __name__ == "__main__":
    main()
