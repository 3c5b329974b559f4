"""Compare calls from a model file with those of a joint run and of the batch alone, on real sets.

python -m benchmarks.batches [SET...]
python -m benchmarks.batches speed
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import allelo
from benchmarks.common import print_header, print_row, run_allelo
from benchmarks.real_sets import call_set, flag_scored_markers, read_stored_calls

SETS = "illumina-hapmap", "affymetrix-hapmap", "illumina-outbred-mice", "illumina-barley"
SMALL_SIZE, N_SPLITS = 8, 3


def count_outcomes(name: str, result: allelo.Result, samples: list[str]) -> list[int]:
    """Return the numbers of these samples' genotypes in the key, called, and miscalled."""
    cells = np.ix_(flag_scored_markers(name, result), result.samples["sample"].is_in(samples))
    truth, calls = read_stored_calls(name, "truth", result)[cells], result.genotypes()[cells]
    is_compared = (truth >= 0) & (calls >= 0)
    return [(truth >= 0).sum(), is_compared.sum(), (is_compared & (calls != truth)).sum()]


def compare_runs(name: str, directory: Path) -> None:
    """Print rows for small batches, half of the set, and nearly all, from a model of the rest."""
    joint = call_set(name, directory / "joint")
    unlinked = call_set(name, directory / "unlinked", linkage=False)
    names = joint.samples.filter(~joint.store.is_failed)["sample"].to_list()
    order = np.random.default_rng(0).permutation(names)
    groups = order[: SMALL_SIZE * N_SPLITS].reshape(N_SPLITS, -1).tolist()
    for batches in groups, *([order[size:].tolist()] for size in (len(order) // 2, SMALL_SIZE)):
        counts = np.zeros((4, 3), int)
        for batch in batches:
            training = sorted(set(names) - set(batch))
            (model,) = call_set(name, directory / "model", keep_samples=training).export("model")
            from_model = call_set(name, directory / "batch", keep_samples=batch, model=model)
            alone = call_set(name, directory / "alone", keep_samples=batch)
            counts += [count_outcomes(name, r, batch) for r in (from_model, joint, unlinked, alone)]
        cells = (f"{n_wrong:,} at {n_called / total:.2%}" for total, n_called, n_wrong in counts)
        print_row(f"`{name}`", f"{len(batch):,}", f"{len(training):,}", *cells)


def time_merge(directory: Path, n_markers: int, n_samples: int, n_batches: int) -> None:
    """Time the export of a simulated batch's model, and the merging of copies of the batch."""
    rng = np.random.default_rng(0)
    genotypes = rng.binomial(2, rng.uniform(0.05, 0.95, (n_markers, 1)), (n_markers, n_samples))
    centres = np.array([[1000, 520, 60], [60, 500, 1000]], np.float32)[:, genotypes]
    x, y = centres * np.exp(0.08 * rng.standard_normal(centres.shape, np.float32))
    allelo.call_arrays(x, y, output=directory / "0")
    del genotypes, centres, x, y  # a child's peak memory starts from its parent's
    batches = [shutil.copytree(directory / "0", directory / f"b{n}") for n in range(n_batches)]
    export = run_allelo("export", directory / "0", "--format", "model")
    options = "--repeats", "keep-all", "--export", "none", "--max-memory", "1GB"
    merge = run_allelo("merge", *batches, "-o", directory / "merged", *options)
    print_row(
        f"{n_batches} x {n_samples:,} x {n_markers:,}",
        f"{merge.cpu_seconds:.1f} s, {merge.peak_megabytes:.0f} MB",
        f"{export.cpu_seconds:.1f} s, {export.peak_megabytes:.0f} MB",
        f"{(directory / '0/clusters.allelo').stat().st_size / 1e6:.2f} MB",
    )


def main() -> None:
    if sys.argv[1:] == ["speed"]:
        print_header("Batches x samples x markers", "Merge", "Model export", "Model file")
        for shape in (1000, 96, 2), (50_000, 96, 10):
            with TemporaryDirectory() as directory:
                time_merge(Path(directory), *shape)
        return
    print_header(
        "Set", "Batch", "Model", "From the model", "Joint", "Joint, no linkage", "Batch alone"
    )
    for name in sys.argv[1:] or SETS:
        with TemporaryDirectory() as directory:
            compare_runs(name, Path(directory))


if __name__ == "__main__":
    main()
