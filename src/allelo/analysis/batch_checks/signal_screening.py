"""Check the raw intensities for swapped channels, polyploidy and lack of signal, before any fit."""

from typing import NamedTuple

import numpy as np

from allelo.analysis.batch_checks.markers import select_marker_ranges
from allelo.analysis.batch_checks.ploidy_screening import screen_ploidy, supports_background_test
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_name_list
from allelo.genetics.observations import ChannelState
from allelo.methods.pretrained.base import PretrainedModel
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.indexing import find_block_boundaries
from allelo.numerics.reductions import average_probes
from allelo.quality import channel_swaps
from allelo.quality.ploidy_evidence import find_background_group
from allelo.store.cohort import Cohort

_N_CELLS, _MIN_MARKERS, _MAX_MARKERS = 100_000, 256, 2000
_MIN_BATCH_SIZE = 4
_MAX_MINORITY_FRACTION = 1 / 3
"""With more swapped samples than this, the majority may be the ones that are swapped."""
_WITHHELD = "No genotypes were called; --keep-suspect-calls calls them regardless."
_KEPT = "The calls were kept as requested, and many will be wrong."


class SignalScreening(NamedTuple):
    """Each sample's ``ChannelState``, whether all calls are to be withheld, and the findings."""

    channel_states: Integers
    is_withheld: bool
    diagnostics: list[Diagnostic]


def screen_signals(
    cohort: Cohort, pretrained: PretrainedModel | None, *, is_table: bool
) -> SignalScreening:
    """Check a subset of the autosomal markers of a cohort that need not be fitted.

    ``is_table`` means that the input held the intensities of the alleles, which can be exchanged
    again. A scan's colours do not map one to one to alleles, so a swapped scan is excluded, as is
    a swapped sample in wells, whose baselines are estimated by plate.
    """
    n_markers = min(max(_N_CELLS // cohort.n_samples, _MIN_MARKERS), _MAX_MARKERS)
    is_eligible = pretrained.model_rows >= 0 if pretrained else np.ones(cohort.n_markers, bool)
    states = np.full(cohort.n_samples, ChannelState.AS_READ, np.int8)
    if not (ranges := select_marker_ranges(cohort, n_markers, is_eligible)):
        return SignalScreening(states, False, [])
    rows, diagnostics = np.concatenate(ranges), []
    signal, batch = read_sample_signal(cohort, rows)
    keeps_calls = bool(cohort.metadata.options.keep_suspect_calls)
    if supports_background_test(cohort):
        is_background = find_background_group(signal, batch)
        states[is_background], signal[:, is_background] = ChannelState.BACKGROUND, np.nan

    centres = None if cohort.layout.has_wells else _read_model_centres(pretrained, rows)
    if (is_swapped := channel_swaps.find_swapped_samples(signal, centres)).any():
        is_correctable = is_table and not cohort.layout.has_wells
        action = ChannelState.EXCHANGED if is_correctable else ChannelState.EXCLUDED
        states[is_swapped] = action = ChannelState.AS_READ if keeps_calls else action
        names = cohort.read("sample_id")[is_swapped].tolist()
        diagnostics.append(_describe_swaps(cohort, names, action, has_model=centres is not None))
        for pairs in signal:
            pairs[is_swapped] = pairs[is_swapped, ::-1]

    finding = screen_ploidy(cohort, signal, batch)
    if finding and finding.is_general:
        message = f"{finding.message} {_KEPT if keeps_calls else _WITHHELD}"
        diagnostics.append(make_diagnostic("ploidy_mismatch", message, severity="error"))
        return SignalScreening(states, not keeps_calls, diagnostics)
    if finding:
        diagnostics.append(make_diagnostic("ploidy_mismatch", finding.message, severity="warning"))
    return SignalScreening(states, False, diagnostics)


def read_sample_signal(cohort: Cohort, rows: Integers) -> tuple[Floats, Integers]:
    """Return the stored signal, (markers, samples, 2), and each point's plate.

    One well stands for a sample's replicates, and small plates share the index -1. The arrays are
    read directly, as ``Cohort.read`` would apply the correction stored by an interrupted run.
    """
    has_wells = cohort.layout.has_wells
    signal = np.full((len(rows), cohort.n_samples, 2), np.nan, np.float32)
    batch = np.full((len(rows) if has_wells else 1, cohort.n_samples), -1, np.int32)
    chunk_starts = find_block_boundaries(rows, cohort.metadata.block_size)
    for index in np.split(np.arange(len(rows)), chunk_starts):
        values = average_probes(cohort.arrays.read("signal", rows[index]))
        sample, plate, _ = cohort.read_observations(rows[index])
        if has_wells:
            is_used = (sample >= 0) & (cohort.read("observation_flag", rows[index]) == 0)
            cells = index[np.nonzero(is_used)[0]], sample[is_used]
            signal[cells], batch[cells] = values[is_used], plate[is_used]
        else:
            signal[index] = cohort.layout.drop_controls(values, axis=1)
            batch[:] = np.where(np.bincount(plate[0])[plate] < _MIN_BATCH_SIZE, -1, plate)[
                sample >= 0
            ]
    return signal, np.broadcast_to(batch, signal.shape[:2])


def _read_model_centres(pretrained: PretrainedModel | None, rows: Integers) -> Floats | None:
    if pretrained is None or not pretrained.has_default_clusters:
        return None
    clusters = pretrained.read_clusters(rows)[:, 0]
    has_members = clusters["count"][:, :, None] >= channel_swaps.MIN_CLUSTER_SIZE
    return np.where(has_members, clusters["centre"], np.nan)


def _describe_swaps(
    cohort: Cohort, names: list[str], action: ChannelState, *, has_model: bool
) -> Diagnostic:
    outcome = {
        ChannelState.AS_READ: _KEPT,
        ChannelState.EXCHANGED: "They were exchanged back before calling.",
        ChannelState.EXCLUDED: "They were not called.",
    }[action]
    message = (
        f"X and Y are exchanged in {format_name_list(names, 'sample')} of {cohort.n_samples:,}: "
        f"their points mirror the clusters of {'the model' if has_model else 'the other samples'}. "
        f"{outcome} Check the order of the dyes or columns in their files."
    )
    if not has_model and len(names) > _MAX_MINORITY_FRACTION * cohort.n_samples:
        message += (
            " The other samples may be the exchanged ones, which would reverse every homozygote:"
            " check a known genotype, or give --model."
        )
        return make_diagnostic("swapped_channels", message, severity="error", samples=names)
    return make_diagnostic("swapped_channels", message, samples=names)
