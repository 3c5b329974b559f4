"""Write a cohort as IDAT scans of an Infinium array."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from allelo.core.atomic_files import replace_files
from allelo.core.batching import split_into_slices
from allelo.formats.illumina.idat import Idat
from allelo.formats.illumina.manifest import InfiniumAssay
from allelo.numerics.array_types import Floats
from allelo.simulate.dataset import ALL, SimulatedDataset, SimulatedExperiment, SimulationWriters
from allelo.simulate.illumina.design import design_bead_array, write_genome
from allelo.simulate.illumina.writers import encode_idat, write_bpm, write_csv_manifest
from allelo.simulate.signal_model import ILLUMINA_CHEMISTRY, draw_lognormal_factors
from allelo.simulate.table_writers import TRUTH_SHEET, build_sentrix_columns, write_sample_sheet

_IDAT_DIRECTORY = "idats"
_CSV_FILE, _BPM_FILE, _GENOME_FILE = "simulated.csv", "simulated.bpm", "genome.fa"
# For the red and the green channel, close to the values of a real scan.
_GAIN, _BACKGROUND = np.array([5700.0, 2900.0]), np.array([150.0, 80.0])
_CROSSTALK = np.array([0.04, 0.015])  # from the other channel
_MEAN_BEAD_COUNT, _MISSING_BEAD_TYPE_RATE = 15, 0.0005


def write_idat_dataset(directory: Path, dataset: SimulatedDataset) -> list[Path]:
    """Write the cohort. Return the paths of the scans, CSV manifest, samples, truth and genome."""
    design = design_bead_array(dataset.rng, dataset.population.markers)
    (idat_directory := directory / _IDAT_DIRECTORY).mkdir(exist_ok=True)
    experiment = SimulatedExperiment.from_dataset(dataset, ILLUMINA_CHEMISTRY)
    _write_idats(idat_directory, experiment, design)
    writers: SimulationWriters[SimulatedDataset] = {
        _CSV_FILE: lambda _, file: write_csv_manifest(design, file),
        "SampleSheet.csv": write_sample_sheet,
        **TRUTH_SHEET,
        _GENOME_FILE: lambda _, file: write_genome(design, file),
        _BPM_FILE: lambda _, file: write_bpm(design, file),
    }
    return [idat_directory, *dataset.write_files(directory, writers)[:-1]]


def _write_idats(directory: Path, experiment: SimulatedExperiment, design: pl.DataFrame) -> None:
    rng, samples = experiment.rng, experiment.population.samples
    addresses = np.concatenate([design["address_a"], design["address_b"]])
    order = np.argsort(addresses)[(addresses == 0).sum() :]  # address 0 is an absent B bead type
    pool_gain = draw_lognormal_factors(rng, 0.2, design["pool"].to_numpy().max() + 1, 2)
    sentrix_ids, n_probes = samples.select(*build_sentrix_columns()).rows(), len(order)
    for column in experiment.iterate_batches("Simulating", split_into_slices(len(samples), 1)):
        signal = experiment.measure_signal(ALL, column)[:, 0]
        means = _scan_beads(rng, signal, design, pool_gain)[order]
        n_beads = rng.poisson(_MEAN_BEAD_COUNT, n_probes)
        n_beads *= rng.random(n_probes) > _MISSING_BEAD_TYPE_RATE
        barcode, position = sentrix_ids[column.start]
        paths = [directory / f"{barcode}_{position}_{channel}.idat" for channel in ("Red", "Grn")]
        with replace_files(paths) as files:
            for file, mean in zip(files, means.T * (n_beads > 0), strict=True):
                sd = (mean * 0.15 + 40) * draw_lognormal_factors(rng, 0.2, n_probes)
                scan = Idat(addresses[order], mean, sd, n_beads, barcode, position, "simulated")
                file.write(encode_idat(scan))


def _scan_beads(
    rng: np.random.Generator, signal: Floats, design: pl.DataFrame, pool_gain: Floats
) -> Floats:
    """Draw red and green intensities of shape (2 * markers, 2): all A bead types, then all B."""
    assay, pool = design["assay"].to_numpy(), design["pool"].to_numpy()
    draw_factors = partial(draw_lognormal_factors, rng)
    dye = np.zeros((2, len(design), 2))  # bead type, marker, channel
    dye[0] = signal * (assay == InfiniumAssay.TWO_COLOURS)[:, None]
    for channel, channel_assay in enumerate([InfiniumAssay.RED, InfiniumAssay.GREEN]):
        dye[:, :, channel] += signal.T * (assay == channel_assay)
    gain = pool_gain * draw_factors(0.05, *pool_gain.shape)
    emission = (dye * gain[pool] * _GAIN * draw_factors(0.15, 2)).reshape(-1, 2)
    background = _BACKGROUND * draw_factors(0.15, 2) * draw_factors(0.1, *emission.shape)
    intensity = emission + _CROSSTALK * emission[:, ::-1] + background
    return np.asarray(intensity.round().clip(0, 2**16 - 1))
