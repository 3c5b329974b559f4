"""Read stored intensities as the ``SignalBlock`` objects that callers take."""

from collections.abc import Iterator

import numpy as np

from allelo.genetics.chromosomes import Region, get_ploidy
from allelo.genetics.observations import WellFlag
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.reductions import average_probes
from allelo.preprocess.plates.background import PlateLevels
from allelo.preprocess.plates.baseline import estimate_baselines
from allelo.preprocess.plates.scaling import equalise_gain, normalise_wells
from allelo.quality.intensity import MIN_INTENSITY_MARKERS
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort


def read_signal_blocks(
    cohort: Cohort, rows: Rows, *, normalise: bool = True, assumed_karyotype: int | None = None
) -> Iterator[SignalBlock]:
    """Yield a block for each combination of region and observation layout among ``rows``.

    Parameters
    ----------
    normalise
        Whether to scale the wells of each plot, and set those without signal to NaN. Wells whose
        control spots failed are NaN in either case.
    assumed_karyotype
        For a cohort that is not yet fitted: every sample has this ``Karyotype``; none has failed.
    """
    if assumed_karyotype is None:
        karyotype, is_failed = cohort.karyotype, cohort.is_failed
    else:
        karyotype = np.full(cohort.n_samples, assumed_karyotype)
        is_failed = np.zeros(cohort.n_samples, bool)
    marker_rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    signal = cohort.read("signal", rows)
    sample, plate, _ = cohort.read_observations(rows)
    groups = _group_markers(cohort.regions[rows], np.hstack([sample, plate]))
    sample, plate = (np.broadcast_to(index, signal.shape[:2]) for index in (sample, plate))
    if is_filtered_by_well(cohort):
        signal = _mask_failed_wells(cohort, rows, signal, sample, plate, normalise=normalise)
    for region, indices in groups:
        is_sample, plates = sample[indices[0]] >= 0, plate[indices[0]].copy()
        # Controls take the index of the first sample; with ploidy 0 they affect no estimate.
        samples = sample[indices[0]] * is_sample
        ploidy = cohort.sample_ploidy if cohort.is_polyploid else get_ploidy(region, karyotype)
        ploidy = ploidy[samples] * (is_sample & ~is_failed[samples])
        values = signal if len(indices) == len(signal) else signal[indices]
        yield SignalBlock(marker_rows[indices], values, samples, plates, ploidy, Region(region))


def _group_markers(regions: Integers, layouts: Integers) -> list[tuple[int, Integers]]:
    """Return the region and indices of each group, in the order of their first markers.

    ``layouts`` has a row for each marker, or one row that all markers share.
    """
    codes: dict[bytes, int] = {}
    layout_codes = np.array([codes.setdefault(row.tobytes(), len(codes)) for row in layouts], int)
    keys = layout_codes * len(Region) + regions
    first_indices = np.sort(np.unique(keys, return_index=True)[1])
    return [(int(regions[index]), np.flatnonzero(keys == keys[index])) for index in first_indices]


def is_filtered_by_well(cohort: Cohort) -> bool:
    """Return whether low signal excludes single observations instead of whole samples.

    Wells fail independently, and a small panel has too few markers to show that a sample failed.
    A polyploid panel may have no homozygote at a marker, from which to estimate its background.
    """
    is_small_panel = cohort.n_markers < MIN_INTENSITY_MARKERS and not cohort.is_polyploid
    return cohort.layout.has_wells or is_small_panel


def _mask_failed_wells(
    cohort: Cohort,
    rows: Rows,
    signal: Floats,
    sample: Integers,
    plate: Integers,
    *,
    normalise: bool,
) -> Floats:
    """Return ``signal`` with NaN for failed observations, scaled by plot if ``normalise``."""
    if cohort.layout.has_wells:
        baselines, flag = cohort.read("plot_frame", rows), cohort.read("observation_flag", rows)
        scale_signal = normalise_wells if cohort.n_probes == 1 else equalise_gain
    else:
        mean_signal, scale_signal = average_probes(signal), equalise_gain
        levels = PlateLevels.without_background(np.zeros(plate.max() + 1))
        baselines, flag = estimate_baselines(mean_signal, sample, plate, levels)
    is_failed = flag == WellFlag.FAILED_SPOTS
    if normalise:
        signal = scale_signal(signal, plate, baselines)
        is_failed |= flag == WellFlag.NO_SIGNAL
    signal[is_failed] = np.nan
    return signal
