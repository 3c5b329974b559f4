"""Simulate APEX slides in two batches: a training batch of known genotypes and a test batch.

Intensity, background and crosstalk follow the spots in Table 1 of Podder et al. (2006). The failure
rates are calibrated so that the two LDAs perform about as well as they do in that paper.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from allelo.core.atomic_files import replace_files
from allelo.core.batching import split_by_cell_count
from allelo.genetics import apex_design
from allelo.genetics.apex_design import APEX_CHANNELS, APEX_PROBES, APEX_REPLICATE_COUNT
from allelo.numerics.array_types import Floats, Integers
from allelo.simulate.dataset import ALL, SimulatedDataset
from allelo.simulate.population import Population
from allelo.simulate.table_writers import GENERIC_SHEETS

_MAX_TRAINING_SAMPLES = 32
_MAX_INTENSITY = 65_535
_CROSSTALK = np.array(  # from the dye of each row into the channel of each column
    [[1, 0.03, 0.05, 0.01], [0.035, 1, 0.01, 0.035], [0.05, 0.02, 1, 0.05], [0.001, 0.11, 0.001, 1]]
)
_NO_SIGNAL_RATE, _SELF_PRIMING_RATE, _MISPRINT_RATE = 0.12, 0.14, 0.005  # per probe set
_MISPRIMING_RATE = 0.045  # per probe set and slide
_MISSING_SPOT_RATE, _DUST_RATE = 0.02, 0.015  # per spot
_UNKNOWN_GENOTYPE_RATE = 0.005
_BATCH_SD, _READING_SD, _SPOT_SD = 0.25, 0.3, 0.25  # of natural logarithms


class _SlideBatch(NamedTuple):
    name: str
    controls: list[str]
    gain: float
    background: float


_BATCHES = (
    _SlideBatch("training", ["NTC1", "NTC2", "NTC3"], gain=1.0, background=90),
    _SlideBatch("test", ["NTC4"], gain=0.9, background=120),
)
_FILE_NAMES = *(f"spots/{batch.name}.tsv" for batch in _BATCHES), "known.tsv"
"""Each batch's spots, and the known genotypes."""


@dataclass(frozen=True)
class _ApexProbes:
    """The fixed properties of the probes, as arrays of shape (markers, probe sets, alleles).

    ``cross_reaction`` is the response to the other allele and ``self_priming`` the response without
    DNA. Both are fractions of ``intensity``, the response to the probe's own allele.
    """

    channel: Integers
    intensity: Floats
    cross_reaction: Floats
    self_priming: Floats


def write_apex_dataset(directory: Path, dataset: SimulatedDataset) -> list[Path]:
    """Write both batches. Return the paths of the spots, markers, samples, truth and known."""
    rng, paths = dataset.rng, [directory / name for name in _FILE_NAMES]
    spots, known = paths[0].parent, paths[-1]
    dataset = replace(dataset, population=_redraw_population(rng, dataset.population))
    probes = _draw_probes(rng, dataset.population.markers)
    spots.mkdir(exist_ok=True)
    with replace_files(paths) as files:
        for index in range(len(_BATCHES)):
            _write_batch(files[index], dataset, _add_batch_effects(rng, probes), index)
        _write_known_genotypes(files[-1], rng, dataset.population)
    return [spots, *dataset.write_files(directory, GENERIC_SHEETS), known]


def _redraw_population(rng: np.random.Generator, population: Population) -> Population:
    """Return unrelated samples at common SNPs, with the batch index as ``plate``.

    A training batch of at least three samples has every genotype of every marker.
    """
    _, n_markers, n_samples = shape = population.haplotypes.shape
    n_training = min(_MAX_TRAINING_SAMPLES, -(-n_samples // 2))
    haplotypes = (rng.random(shape) < rng.uniform(0.15, 0.85, (n_markers, 1))).astype(np.int8)
    for genotype, sample in enumerate(rng.random((n_training, n_markers)).argsort(axis=0)[:3]):
        haplotypes[:, np.arange(n_markers), sample] = [[genotype > 0], [genotype > 1]]
    batch, null = (pl.int_range(pl.len()) >= n_training).cast(pl.Int64), pl.lit(None, pl.String)
    samples = population.samples.with_columns(
        plate=batch, is_failed=False, father=null, mother=null
    )
    return Population(population.markers, samples, haplotypes)


def _draw_probes(rng: np.random.Generator, markers: pl.DataFrame) -> _ApexProbes:
    shape = len(markers), *apex_design.APEX_PROBE_INDICES.shape
    set_shape, alleles = (*shape[:2], 1), markers["allele_a", "allele_b"].to_numpy().astype(str)
    left = np.searchsorted(list(APEX_CHANNELS), alleles)
    adjacent = rng.integers(len(APEX_CHANNELS), size=(2, len(markers), 1)).repeat(2, axis=2)
    channel = np.stack([left, len(APEX_CHANNELS) - 1 - left, *adjacent], axis=1)
    intensity = 5000 * rng.lognormal(0, 0.9, set_shape) * rng.lognormal(0, 0.4, shape)
    intensity *= np.where(rng.random(set_shape) < _NO_SIGNAL_RATE, 0.01, 1)
    # An allele-specific probe discriminates by its last base alone, so it cross-reacts more.
    cross_reaction = np.array([[0.01], [0.01], [0.04], [0.04]]) * rng.lognormal(0, 1.1, shape)
    self_priming = (rng.random(shape) < _SELF_PRIMING_RATE / 2) * rng.uniform(0.2, 1.5, shape)
    return _ApexProbes(channel, intensity, cross_reaction.clip(max=0.8), self_priming)


def _add_batch_effects(rng: np.random.Generator, probes: _ApexProbes) -> _ApexProbes:
    """Return ``probes`` with the effects of one print run and one lot of dyes."""
    shape = probes.intensity.shape
    dye_gain = rng.lognormal(0, _BATCH_SD / 2, len(APEX_CHANNELS))[probes.channel]
    print_gain = rng.lognormal(0, _BATCH_SD, (*shape[:2], 1))
    print_gain *= np.where(rng.random(print_gain.shape) < _MISPRINT_RATE, 0.03, 1)
    intensity = probes.intensity * dye_gain * print_gain * rng.lognormal(0, _BATCH_SD / 2, shape)
    cross_reaction = (probes.cross_reaction * rng.lognormal(0, _BATCH_SD, shape)).clip(max=0.8)
    return replace(probes, intensity=intensity, cross_reaction=cross_reaction)


def _write_batch(
    file: BinaryIO, dataset: SimulatedDataset, probes: _ApexProbes, index: int
) -> None:
    batch, population = _BATCHES[index], dataset.population
    samples = np.flatnonzero(population.samples["plate"] == index)
    design = _build_spot_table(population.markers["marker"], probes)

    def write_slides(names: list[str], copies: Integers) -> None:
        spots = _scan_slides(dataset.rng, probes, batch, copies).reshape(-1, len(APEX_CHANNELS))
        table = pl.DataFrame({"sample": names})
        table = table.join(design, how="cross", maintain_order="left_right")
        table = table.hstack(pl.DataFrame(spots, list(APEX_CHANNELS), orient="row"))
        table.write_csv(file, separator="\t", include_header=file.tell() == 0)

    chunks = split_by_cell_count(len(samples), len(design))
    for chunk in dataset.iterate_batches(f"Writing the {batch.name} slides", chunks):
        columns = slice(samples[chunk][0], samples[chunk][-1] + 1)
        names = population.samples["sample"][columns].to_list()
        write_slides(names, population.count_allele_copies(ALL, columns).swapaxes(0, 1))
    write_slides(batch.controls, np.zeros((len(batch.controls), len(population.markers), 2), int))


def _build_spot_table(markers: pl.Series, probes: _ApexProbes) -> pl.DataFrame:
    """Return the marker, probe and expected bases of each spot on a slide."""
    n_spots = len(APEX_PROBES) * APEX_REPLICATE_COUNT
    bases = np.array(list(APEX_CHANNELS), object)[probes.channel]
    expected = np.hstack([bases[:, :2, 0] + "/" + bases[:, :2, 1], bases[:, 2], bases[:, 3]])
    return pl.select(
        marker=markers.gather(np.arange(len(markers)).repeat(n_spots)),
        probe=np.tile(np.repeat(APEX_PROBES, APEX_REPLICATE_COUNT), len(markers)),
        expected=pl.Series(expected.repeat(APEX_REPLICATE_COUNT).tolist()),
    )


def _scan_slides(
    rng: np.random.Generator, probes: _ApexProbes, batch: _SlideBatch, copies: Integers
) -> Integers:
    """Draw intensities of shape (slides, markers, probes, replicates, channels).

    ``copies`` has shape (slides, markers, alleles).
    """
    n_slides, n_markers, _ = copies.shape
    extension = _extend_primers(rng, probes, copies) * batch.gain
    dyes = np.zeros((n_slides, n_markers, len(APEX_PROBES), len(APEX_CHANNELS)))
    for (probe_set, allele), probe in np.ndenumerate(apex_design.APEX_PROBE_INDICES):
        channel = probes.channel[:, probe_set, allele]
        dyes[:, np.arange(n_markers), probe, channel] = extension[:, :, probe_set, allele]

    per_spot = n_slides, n_markers, len(APEX_PROBES), APEX_REPLICATE_COUNT, 1
    per_slide = n_slides, 1, 1, 1, len(APEX_CHANNELS)
    gain = rng.lognormal(0, _SPOT_SD, per_spot) * (rng.random(per_spot) >= _MISSING_SPOT_RATE)
    spots = (dyes @ _CROSSTALK)[:, :, :, None] * gain * rng.lognormal(0, 0.12, per_slide)
    offset = batch.background * rng.lognormal(0, 0.3, per_slide) * rng.lognormal(0, 0.3, per_spot)
    dust = (rng.random(per_spot) < _DUST_RATE) * 3000 * rng.lognormal(0, 1, per_spot)
    spots += offset * rng.lognormal(0, 0.25, spots.shape) + dust * rng.lognormal(0, 1, spots.shape)
    return np.asarray(spots.clip(max=_MAX_INTENSITY).round(), np.int32)


def _extend_primers(rng: np.random.Generator, probes: _ApexProbes, copies: Integers) -> Floats:
    """Draw the dye that each probe incorporates; shape (slides, markers, probe sets, alleles)."""
    n_slides, n_markers, _ = copies.shape
    shape = n_slides, *probes.intensity.shape
    # Each marker is a separate PCR product, and an occasional one has a low yield.
    pcr_yield = np.exp(0.4 * rng.standard_t(4, (n_slides, n_markers, 1, 1)).clip(max=2))
    dose = (copies[:, :, None] / 2) ** 0.8 * pcr_yield
    is_misprimed = rng.random(shape) < _MISPRIMING_RATE / 2
    cross_reaction = probes.cross_reaction * rng.lognormal(0, 0.4, shape)
    cross_reaction += is_misprimed * rng.uniform(0.1, 1, shape)
    response = dose + cross_reaction * dose[..., ::-1] + probes.self_priming
    expected = probes.intensity * response * rng.lognormal(0, 0.3, (n_slides, 1, 1, 1))
    return np.asarray(expected * rng.lognormal(0, _READING_SD, shape))


def _write_known_genotypes(file: BinaryIO, rng: np.random.Generator, truth: Population) -> None:
    """Write the genotypes of the training batch. As in the paper, a few are missing."""
    is_training = (truth.samples["plate"] == 0).to_numpy()
    codes = truth.compute_genotypes(ALL)[:, is_training]
    codes[rng.random(codes.shape) < _UNKNOWN_GENOTYPE_RATE] = -1
    names = truth.samples["sample"].filter(is_training).to_list()
    table = truth.markers.select("marker").hstack(pl.DataFrame(codes, names, orient="row"))
    table.write_csv(file, separator="\t")
