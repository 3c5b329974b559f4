"""Decide the cohort's sex system and each marker's region, before any cluster is fitted."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from allelo.core.errors import AlleloError
from allelo.core.formatting import truncate_list
from allelo.core.species import SPECIES
from allelo.execution.executor import Executor
from allelo.genetics.chromosomes import UNPLACED_CONTIG, Region, Sex, normalise_chromosome_name
from allelo.genetics.sex_systems import SexSystem, get_plink_regions
from allelo.methods.pretrained.base import PretrainedModel
from allelo.methods.pretrained.result_model import ResultModel
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.indexing import find_block_boundaries, select_evenly
from allelo.numerics.reductions import compute_quantile
from allelo.quality import pseudoautosomal, sex_linkage
from allelo.quality.dosage import Points
from allelo.quality.intensity import MIN_INTENSITY_MARKERS
from allelo.quality.sex_linkage import ChromosomeProfile
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

_MAX_SAMPLES_PER_SEX = 150  # for each stated sex, and for the samples without one
_MAX_PROFILE_MARKERS = 120
_WINDOW_SIZE = 500  # markers
_MAX_CHROMOSOMES = 100  # the largest ones, where an assembly has many scaffolds
_MAX_GROUP_SIZE = 48  # of each sex, in the scan of every marker on X
_MIN_RELATIVE_LOG_TOTAL = -1.3  # weaker samples are mostly background
_MAX_PSEUDOAUTOSOMAL_FRACTION = 0.5


def assign_regions(
    store: ArrayStore, cohort: Cohort, pretrained: PretrainedModel | None, executor: Executor
) -> None:
    """Store the sex system and ``marker_region``.

    The precedence is the options, an earlier result as the model, the names, then the data.
    """
    if cohort.is_polyploid:  # every marker is called with each sample's own ploidy
        store.write_array("marker_region", np.full(cohort.n_markers, Region.AUTOSOME))
        return
    reader = _ProfileReader(cohort, executor)
    model = pretrained if isinstance(pretrained, ResultModel) else None
    system = _choose_sex_system(reader, model)
    regions = np.zeros(cohort.n_markers, np.int8)
    for name, rows in reader.chromosome_rows.items():
        regions[rows] = system.get_region(name)
    if model:
        rows = np.flatnonzero(model.model_rows >= 0)
        model_regions = model.cohort.regions[model.model_rows[rows]]
        is_copied = (model_regions == Region.PAR) & (regions[rows] == Region.X)
        if system.source == "model":  # the new marker file may name the chromosomes differently
            is_copied |= regions[rows] == Region.AUTOSOME
        regions[rows[is_copied]] = model_regions[is_copied]
    if not (model and _has_searched_x(model.cohort)) and not cohort.layout.has_wells:
        regions[_find_pseudoautosomal_rows(reader, regions)] = Region.PAR
    store.write_array("marker_region", regions)
    store.update_metadata(sex_system=system)


@dataclass(frozen=True)
class _ProfileReader:
    """Reads a bounded number of markers and arrays. The choice depends only on the cohort."""

    cohort: Cohort
    executor: Executor

    @cached_property
    def chromosome_rows(self) -> dict[str, Integers]:
        """The marker rows of each chromosome, by normalised name, in the store's order."""
        table = self.cohort.markers.select("chromosome").with_row_index()
        groups = table.filter(pl.col("chromosome") != UNPLACED_CONTIG).partition_by("chromosome")
        return {
            normalise_chromosome_name(group["chromosome"][0]): group["index"].to_numpy().astype(int)
            for group in groups
        }

    @cached_property
    def observation_sex(self) -> Integers:
        """The stated sex of each array; -1 for a control."""
        (sample,) = self.cohort.read_observations(slice(0, 1)).sample
        return np.where(sample >= 0, self.cohort.read("sample_stated_sex")[sample.clip(0)], -1)

    def select_callable(self, rows: Integers) -> Integers:
        return rows[~self.cohort.is_uncallable[rows]]

    def read_profiles(
        self, row_sets: list[Integers]
    ) -> tuple[list[ChromosomeProfile], Integers, float]:
        """Profile each set of markers; the first must be mostly autosomal.

        Also returns the observations that were used, and the contrast cutoff of homozygotes.
        """
        by_sex = (np.flatnonzero(self.observation_sex == sex) for sex in Sex)
        columns = np.concatenate([select_evenly(index, _MAX_SAMPLES_PER_SEX) for index in by_sex])
        row_sets = list(map(_select_profile_rows, row_sets))
        point_sets = list(self.executor.map(partial(_read_points, self.cohort, columns), row_sets))
        pooled = Points(
            *map(np.concatenate, zip(*point_sets[: len(point_sets) // 3 + 1], strict=True))
        )
        log_total = compute_quantile(pooled.log_total.T, 0.5)
        is_usable = log_total > compute_quantile(log_total, 0.75) + _MIN_RELATIVE_LOG_TOTAL
        cutoff = pooled.select_observations(is_usable).estimate_homozygote_cutoff()
        profiles = [
            ChromosomeProfile.from_points(points.select_observations(is_usable), cutoff)
            for points in point_sets
        ]
        return profiles, columns[is_usable], cutoff


def _choose_sex_system(reader: _ProfileReader, model: ResultModel | None) -> SexSystem:
    options, names = reader.cohort.metadata.options, reader.chromosome_rows.keys()
    system = SexSystem.from_names(names)
    if species := SPECIES.get(options.species or ""):
        codes = get_plink_regions(species.n_autosomes, names) if species.n_autosomes else {}
        system = SexSystem(species.sex_system, {**system.regions, **codes}, "options")
    if options.sex_chromosomes:
        return _override_sex_system(system, SexSystem.from_option(options.sex_chromosomes), reader)
    inherited = model.cohort.metadata.sex_system if model and not species else None
    if inherited and (inherited.has_sex_chromosomes or inherited.source == "options"):
        regions = {**system.regions} if inherited.has_sex_chromosomes else {}
        return SexSystem(inherited.name, regions | {**inherited.regions}, "model")
    roles = set(system.regions.values())
    is_complete = Region.X in roles and (Region.Y in roles or not {"X", "Z"}.isdisjoint(names))
    if is_complete or (species and species.n_autosomes and Region.X in roles):
        return system
    found = _discover_sex_system(reader)
    if found is None or found.regions.items() <= system.regions.items():
        return system
    name = system.name if species or system.has_sex_chromosomes else found.name
    return SexSystem(name, {**found.regions, **system.regions}, found.source)


def _override_sex_system(named: SexSystem, given: SexSystem, reader: _ProfileReader) -> SexSystem:
    """Return ``named`` with the roles in ``given``. If that has none, only MT keeps its role."""
    names = reader.chromosome_rows.keys()
    if given.regions and names.isdisjoint(given.regions):
        raise AlleloError(
            f"sex_chromosomes names {truncate_list(given.regions)}, but the markers' chromosomes "
            f"are {truncate_list(names, 40) or 'not given'}. Use the names in the marker file."
        )
    replaced = set(given.regions.values()) or {Region.X, Region.Y, Region.PAR}
    regions = {name: region for name, region in named.regions.items() if region not in replaced}
    regions |= {name: region for name, region in given.regions.items() if name in names}
    return SexSystem(given.name if given.has_sex_chromosomes else named.name, regions, "options")


def _discover_sex_system(reader: _ProfileReader) -> SexSystem | None:
    """Find sex chromosomes in the data. They are ZW if the sheet calls the hemizygous females."""
    cohort = reader.cohort
    counts = {name: len(rows) for name, rows in reader.chromosome_rows.items()}
    largest = set(sorted(counts, key=lambda name: -counts[name])[:_MAX_CHROMOSOMES])
    row_sets = {
        name: callable_rows
        for name, rows in reader.chromosome_rows.items()
        if name in largest
        and len(callable_rows := reader.select_callable(rows)) >= sex_linkage.MIN_CHROMOSOME_MARKERS
    }
    if len(row_sets) > 1 and not cohort.layout.has_wells:
        profiles, columns, _ = reader.read_profiles(list(row_sets.values()))
        sex = reader.observation_sex[columns]
        by_name = dict(zip(row_sets, profiles, strict=True))
        if linkage := sex_linkage.find_sex_linkage(by_name, counts, sex):
            is_zw = (sex == Sex.FEMALE) == linkage.is_heterogametic
            votes = is_zw[sex != Sex.UNKNOWN]
            is_zw_system = 2 * votes.sum() > len(votes)
            return SexSystem("ZW" if is_zw_system else "XY", linkage.regions, "data")
    is_undecidable = cohort.layout.has_wells or cohort.n_samples < sex_linkage.MIN_COHORT_SIZE
    if is_undecidable and _has_human_codes(counts):
        return SexSystem("XY", get_plink_regions(22, counts))
    return None


def _has_human_codes(counts: dict[str, int]) -> bool:
    """Return whether 23 and 24 are too large and too small to be the next autosomes after 22."""
    numbers = {int(name): count for name, count in counts.items() if name.isdecimal()}
    if not set(range(1, 25)) <= numbers.keys() <= set(range(1, 27)):
        return False
    return numbers[23] >= max(1.5 * numbers[21], 1.5 * numbers[22], 2 * numbers[24], 20)


def _has_searched_x(result: Cohort) -> bool:
    """Return whether a result had the samples to identify its own pseudo-autosomal markers."""
    n_hemizygous = np.sum(result.sex == result.sex_system.heterogametic_sex)
    return bool(result.metadata.sex_system and result.has_sex_chromosomes and n_hemizygous)


def _find_pseudoautosomal_rows(reader: _ProfileReader, regions: Integers) -> Integers:
    cohort = reader.cohort
    x_rows, autosomal = (np.flatnonzero(regions == role) for role in (Region.X, Region.AUTOSOME))
    row_sets = [reader.select_callable(rows) for rows in (autosomal, x_rows)]
    if min(map(len, row_sets)) < MIN_INTENSITY_MARKERS:
        return x_rows[:0]
    (autosomes, x), columns, cutoff = reader.read_profiles(row_sets)
    groups = sex_linkage.find_hemizygous_samples(x, autosomes)
    haploid, diploid = (select_evenly(np.flatnonzero(group), _MAX_GROUP_SIZE) for group in groups)
    if not len(haploid):
        return x_rows[:0]
    dosage, members = x.dosage - autosomes.dosage, np.concatenate([haploid, diploid])
    gap = float(np.median(dosage[diploid]) - np.median(dosage[haploid])) if len(diploid) else 0.0
    baseline, is_hemizygous = autosomes.dosage[members], np.isin(members, haploid)
    task = partial(_score_rows, cohort, columns[members], baseline, is_hemizygous, cutoff, gap)
    chunks = np.split(x_rows, find_block_boundaries(x_rows, cohort.metadata.block_size))
    scores = reader.executor.map(task, chunks)
    is_placed = cohort.markers["position"].to_numpy()[x_rows] > 0
    is_found = pseudoautosomal.segment_pseudoautosomal_markers(
        np.concatenate(list(scores)), is_placed
    )
    return x_rows[is_found & (is_found.mean() < _MAX_PSEUDOAUTOSOMAL_FRACTION)]


def _score_rows(
    cohort: Cohort,
    columns: Integers,
    baseline: Floats,
    is_hemizygous: Booleans,
    cutoff: float,
    gap: float,
    rows: Integers,
) -> Floats:
    log_total, contrast = _read_points(cohort, columns, rows)
    points = Points(log_total - np.nan_to_num(baseline), contrast)
    scores = pseudoautosomal.score_pseudoautosomal_markers(points, is_hemizygous, cutoff, gap)
    return np.where(cohort.is_uncallable[rows], 0, scores)


def _read_points(cohort: Cohort, columns: Integers, rows: Integers) -> Points:
    """Read one chunk at a time, so that memory does not depend on the number of arrays."""
    chunks = np.split(rows, find_block_boundaries(rows, cohort.metadata.block_size))
    signals = [cohort.read("signal", chunk).take(columns, axis=1) for chunk in chunks]
    return Points.from_signal(np.concatenate(signals))


def _select_profile_rows(rows: Integers) -> Integers:
    """Thin the middle of each half of ``rows``, so that a dense array needs few chunks read."""
    halves = np.array_split(rows, 2)
    windows = [half[max(len(half) - _WINDOW_SIZE, 0) // 2 :][:_WINDOW_SIZE] for half in halves]
    return select_evenly(np.concatenate(windows), _MAX_PROFILE_MARKERS)
