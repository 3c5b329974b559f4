"""Simulate a cohort on a chosen platform and write its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from allelo.core.choices import MATING_DESIGNS, SIMULATED_PLATFORMS
from allelo.core.errors import AlleloError, check_choice
from allelo.core.progress import Progress
from allelo.simulate import apex, signal_model, snpstream
from allelo.simulate import table_writers as tables
from allelo.simulate.affymetrix import axiom
from allelo.simulate.affymetrix import scans as cel_scans
from allelo.simulate.affymetrix.artifacts import draw_artifact_plan
from allelo.simulate.affymetrix.writers import MAX_SIMULATED_CDF_MARKERS
from allelo.simulate.dataset import SimulatedDataset, SimulatedExperiment, SimulationWriters
from allelo.simulate.illumina.scans import write_idat_dataset
from allelo.simulate.mating_designs import apply_mating_design
from allelo.simulate.output_directory import replace_simulation
from allelo.simulate.polyploids import breed_polyploids, check_polyploid_design
from allelo.simulate.population import draw_population

_CEL_PLATFORM = "affymetrix-cel"
_MAX_MARKERS = {_CEL_PLATFORM: MAX_SIMULATED_CDF_MARKERS, "axiom-cel": axiom.MAX_AXIOM_MARKERS}


class _TablePlatform(NamedTuple):
    """A platform with one intensity table. ``writers``: intensities, markers, samples, truth."""

    chemistry: signal_model.Chemistry
    writers: SimulationWriters[SimulatedExperiment]
    samples_per_plate: int | None = None  # set for plate assays


_TABLE_PLATFORMS = {
    "illumina": _TablePlatform(
        signal_model.ILLUMINA_CHEMISTRY,
        {"FinalReport.txt": tables.write_final_report, **tables.ILLUMINA_SHEETS},
    ),
    "illumina-table": _TablePlatform(
        signal_model.ILLUMINA_CHEMISTRY,
        {"FullDataTable.txt": tables.write_full_data_table, **tables.ILLUMINA_SHEETS},
    ),
    "affymetrix": _TablePlatform(
        signal_model.AFFYMETRIX_CHEMISTRY,
        {"AxiomGT1.summary.txt": tables.write_axiom_summary, **tables.AFFYMETRIX_SHEETS},
    ),
    "plates": _TablePlatform(
        signal_model.PCR_CHEMISTRY,
        {"wells.csv": tables.write_pcr_wells, **tables.GENERIC_SHEETS},
        tables.SAMPLES_PER_PCR_PLATE,
    ),
    "snpstream": _TablePlatform(
        snpstream.SNPSTREAM_CHEMISTRY,
        {"spots.csv": snpstream.write_snpstream_spots, **tables.GENERIC_SHEETS},
        snpstream.SAMPLES_PER_SNPSTREAM_PLATE,
    ),
}


@dataclass(frozen=True)
class SimulatedCohort:
    """The files of a simulation.

    Attributes
    ----------
    folder
        The output directory.
    intensities
        An intensity table, or a directory of CEL files, IDAT files or APEX spot tables.
    markers, samples
        The marker annotation and the sample sheet.
    truth
        The true genotypes, as a matrix. The samples in ``failed`` have no calls.
    failed
        The names of the samples that were simulated with almost no DNA.
    cdf, probes
        For CEL files, the array layout and, except on Axiom, the table of probe sequences.
    known
        For APEX, the genotypes of the training batch.
    genome
        For IDAT files, a reference genome that matches the manifest.
    """

    folder: Path
    intensities: Path
    markers: Path
    samples: Path
    truth: Path
    failed: list[str]
    cdf: Path | None = None
    known: Path | None = None
    probes: Path | None = None
    genome: Path | None = None


def simulate_cohort(
    platform: str,
    output: str | PathLike[str],
    *,
    n_samples: int = 192,
    n_markers: int | None = None,
    design: str = "population",
    ploidy: int = 2,
    seed: int = 0,
    cdf: str | PathLike[str] | None = None,
    blemishes: Sequence[str] = (),
    n_blemished: int | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> SimulatedCohort:
    """Write a cohort with known genotypes, as ``allelo simulate`` does.

    Parameters
    ----------
    platform
        ``illumina`` (a Final Report), ``illumina-table`` (a Full Data Table),
        ``illumina-idat`` (IDAT files with their manifests), ``affymetrix`` (a summary file),
        ``affymetrix-cel`` (CEL files of cases and controls, with their CDF),
        ``axiom-cel`` (two-channel CEL files, with their CDF),
        ``plates`` (a long table of wells), ``snpstream`` (a long table of spots, with the
        controls) or ``apex`` (spot tables of a training batch and a test batch).
    output
        The directory to write. It must be new or empty, unless ``force`` is set.
    n_samples
        The number of samples.
    n_markers
        By default 2,000 on arrays, 48 on plates and 96 on APEX slides.
    design
        ``population`` (unlinked markers in Hardy-Weinberg equilibrium), or one of
        ``linked-population``, ``backcross``, ``f1``, ``f2``, ``doubled-haploids``,
        ``recombinant-inbreds``, ``full-sibs`` and ``clones``. These have autosomes only, with
        linkage, and the sample sheet gives any pedigree.
    ploidy
        From 2 to 8. Polyploids need a platform with an intensity table and the design
        ``population``, or with an even ploidy ``f1`` (of two outbred parents) or ``full-sibs``.
    seed
        The random seed. Equal arguments give identical files.
    cdf
        For ``affymetrix-cel``, the layout of an array to simulate. It sets the names and the
        number of the markers; their positions and alleles are random.
    blemishes, n_blemished
        For ``affymetrix-cel``, any of ``blob``, ``ring``, ``scratch`` and ``cloud``, and the number
        of arrays (by default a quarter) that get one of each. The cohort is otherwise unchanged.
    force
        Replace the files of an earlier simulation in ``output``. Other files stay.
    progress
        The receiver of progress reports.

    Returns
    -------
    SimulatedCohort
        The paths of the files written.
    """
    _check_platform(platform, design, cdf, blemishes)
    check_polyploid_design(ploidy, design, is_table_platform=platform in _TABLE_PLATFORMS)
    cdf = None if cdf is None else Path(cdf)
    layout = None if cdf is None else cel_scans.read_simulation_cdf(cdf)
    table_platform = _TABLE_PLATFORMS.get(platform)
    plate_size = table_platform.samples_per_plate if table_platform else None
    if n_markers is None:
        default_count = 96 if platform == "apex" else 48 if plate_size else 2000
        n_markers = len(layout.markers) if layout else default_count
    for name, count in ("n_samples", n_samples), ("n_markers", n_markers):
        if count < 1:
            raise AlleloError(f"{name} must be at least 1; got {count}.")
    if platform in _MAX_MARKERS:
        cel_scans.check_array_capacity(n_markers, layout, _MAX_MARKERS[platform])
    plan = draw_artifact_plan(blemishes, n_blemished, n_samples, seed)

    rng = np.random.default_rng(seed)
    population = draw_population(
        rng,
        n_markers,
        n_samples,
        plate_size=plate_size or tables.SAMPLES_PER_ARRAY_PLATE,
        has_sex_chromosomes=(
            not plate_size and platform != "apex" and design == "population" and ploidy == 2
        ),
    )
    if ploidy > 2:
        population = breed_polyploids(rng, population, design, ploidy)
    elif design != "population":
        population = apply_mating_design(rng, population, design)
    dataset = SimulatedDataset(population, progress or Progress(), rng)
    failed = population.samples.filter("is_failed")["sample"].to_list()
    known = probes = genome = None
    with replace_simulation(Path(output), force=force, keep=cdf) as directory:
        if table_platform:
            experiment = SimulatedExperiment.from_dataset(dataset, table_platform.chemistry)
            paths = experiment.write_files(directory, table_platform.writers)
        elif platform == _CEL_PLATFORM:
            cdf = cdf or directory / cel_scans.SIMULATED_CDF_FILE
            layout = layout or cel_scans.create_simulation_cdf(cdf, population.markers["marker"])
            *paths, probes = cel_scans.write_cel_dataset(directory, dataset, layout, plan)
        elif platform == "axiom-cel":
            *paths, cdf = axiom.write_axiom_dataset(directory, dataset)
        elif platform == "apex":
            *paths, known = apex.write_apex_dataset(directory, dataset)
            failed = []
        else:
            *paths, genome = write_idat_dataset(directory, dataset)
    intensities, markers, samples, truth = (Path(output, path.name) for path in paths)
    cdf, known, probes, genome = (
        Path(output, path.name) if path and path.parent == directory else path
        for path in (cdf, known, probes, genome)
    )
    return SimulatedCohort(
        Path(output), intensities, markers, samples, truth, failed, cdf, known, probes, genome
    )


def _check_platform(platform: str, design: str, cdf: object, blemishes: Sequence[str]) -> None:
    check_choice("platform", platform, SIMULATED_PLATFORMS)
    check_choice("design", design, MATING_DESIGNS)
    if platform == "apex" and design != "population":
        cause = f"design is {design}, but an APEX training batch needs all three genotypes"
        raise AlleloError(f"{cause}. Omit it, or choose another platform.")
    remedy = f"Omit it, or choose the platform {_CEL_PLATFORM}."
    if cdf is not None and platform != _CEL_PLATFORM:
        raise AlleloError(f"cdf is set, but {platform} does not use a CDF. {remedy}")
    if blemishes and platform != _CEL_PLATFORM:
        raise AlleloError(f"blemishes is set, but {platform} has no images to blemish. {remedy}")
