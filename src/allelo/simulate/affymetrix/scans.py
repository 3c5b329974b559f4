"""Write a case-control cohort as Affymetrix CEL files, one array at a time."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from allelo.core.atomic_files import replace_files
from allelo.core.batching import split_into_slices
from allelo.core.errors import AlleloError, InputError
from allelo.formats.affymetrix.cdf import Cdf, is_cdf, read_cdf
from allelo.formats.io.source import list_sources
from allelo.genetics.phenotypes import CaseStatus
from allelo.simulate.affymetrix import writers
from allelo.simulate.affymetrix.artifacts import ArtifactPlan
from allelo.simulate.affymetrix.hybridisation import draw_hybridisation_model
from allelo.simulate.affymetrix.sequences import write_probe_table
from allelo.simulate.dataset import ALL, SimulatedDataset
from allelo.simulate.table_writers import AFFYMETRIX_SHEETS

SIMULATED_CDF_FILE = f"{writers.SIMULATED_CHIP_TYPE}.CDF"
_PROBE_FILE = "probes.probe_tab"


def read_simulation_cdf(path: Path) -> Cdf:
    """Read the only CDF in a file or archive. It must have SNPs and a single channel."""
    sources = [source for source in list_sources(path) if is_cdf(source)]
    if len(sources) != 1:
        cause = f"it contains {len(sources)} CDFs" if sources else "this is not an Affymetrix CDF"
        raise InputError(path, cause, "Provide the CDF of one genotyping array")
    cdf = read_cdf(sources[0])
    if cdf.markers.is_empty():
        raise InputError(path, "this CDF has no SNPs", "Provide the CDF of a genotyping array")
    if cdf.n_channels > 1:
        cause = f"this array has {cdf.n_channels} channels, and only one can be simulated"
        raise InputError(path, cause, "Provide the CDF of a Mapping or Genome-Wide array")
    return cdf


def create_simulation_cdf(path: Path, markers: pl.Series) -> Cdf:
    """Write a CDF for the named ``markers`` to ``path``, and read it back."""
    with replace_files([path]) as (file,):
        writers.write_cdf(file, markers)
    return read_simulation_cdf(path)


def check_array_capacity(n_markers: int, cdf: Cdf | None, limit: int) -> None:
    """Raise `AlleloError` unless ``n_markers`` matches ``cdf`` or, without one, fits ``limit``."""
    if cdf is not None and n_markers != len(cdf.markers):
        cause = f"n_markers is {n_markers:,}, but {cdf.name} has {len(cdf.markers):,} markers"
        raise AlleloError(f"{cause}. Set either cdf or n_markers.")
    if cdf is None and n_markers > limit:
        raise AlleloError(f"n_markers must be at most {limit:,} on one array; got {n_markers:,}.")


def write_cel_dataset(
    directory: Path, dataset: SimulatedDataset, cdf: Cdf, plan: ArtifactPlan
) -> list[Path]:
    """Write the cohort. Return the paths of the CEL directory, markers, samples, truth and probes.

    The markers take their names from ``cdf``, and a random half of the samples are cases.
    """
    rng, population = dataset.rng, dataset.population
    statuses = np.resize([CaseStatus.CONTROL, CaseStatus.CASE], len(population.samples))
    markers = population.markers.with_columns(marker=cdf.markers)
    samples = population.samples.with_columns(phenotype=rng.permutation(statuses))
    population = replace(population, markers=markers, samples=samples)
    model = draw_hybridisation_model(rng, cdf, population)
    (cel_directory := directory / writers.CEL_DIRECTORY).mkdir(exist_ok=True)
    for column in dataset.iterate_batches("Simulating", split_into_slices(len(samples), 1)):
        index, copies = column.start, population.count_allele_copies(ALL, column)[:, 0]
        scan = plan.apply_artifacts(model.simulate_scan(rng, copies, index), index)
        with replace_files([cel_directory / f"{samples['sample'][index]}.CEL"]) as (file,):
            writers.write_cel(file, cdf.chip_type, scan)
    sheets = replace(dataset, population=population).write_files(directory, AFFYMETRIX_SHEETS)
    with replace_files([probes := directory / _PROBE_FILE]) as (file,):
        write_probe_table(file, cdf, markers)
    return [cel_directory, *sheets, probes]
