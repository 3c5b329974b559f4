"""Reject array intensities on a logarithmic scale, which no caller can interpret."""

from collections.abc import Sequence

import numpy as np

from allelo.core.errors import InputError
from allelo.core.formatting import truncate_list
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.blocks import is_filtered_by_well
from allelo.numerics.indexing import select_evenly
from allelo.quality.intensity_scale import HomozygoteSignals
from allelo.store.cohort import Cohort

_MIN_MARKERS, _MIN_POINTS = 5, 100
_MAX_MARKERS, _MAX_OBSERVATIONS = 200, 256


def check_linear_scale(cohort: Cohort, blocks: Sequence[SignalBlock]) -> None:
    """Raise `InputError` if the training ``blocks`` hold logarithms.

    Plate assays are exempt, since their linear intensities can be negative or saturated.
    """
    if cohort.layout.has_wells or not blocks:
        return
    if is_filtered_by_well(cohort):  # its blocks are already rescaled and filtered
        signal = cohort.read("signal")[:, :, 0]
    else:
        step = -(-sum(len(block.rows) for block in blocks) // _MAX_MARKERS)
        columns = select_evenly(np.arange(cohort.n_observations), _MAX_OBSERVATIONS)
        signal = np.concatenate([block.signal[::step, columns, 0] for block in blocks])
    if len(signal) < _MIN_MARKERS or signal[..., 0].size < _MIN_POINTS:
        return
    if (homozygotes := HomozygoteSignals.from_signal(signal)).is_logarithmic:
        cause = (
            "the values appear to be log-transformed: a typical homozygote has "
            f"{homozygotes.present_allele:.3g} for its allele and {homozygotes.absent_allele:.3g} "
            "for the other"
        )
        remedy = "Give intensities on a linear scale, as the vendor's software exports them"
        raise InputError(truncate_list(cohort.metadata.input_names), cause, remedy)
