"""Measure the heterozygosity of inbred lines with a duplicated genome, such as wheat.

Their compressed markers would pass for heterozygous ones and inflate the usual estimate, which
would then confirm those labels.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from allelo.callers import default
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Floats
from allelo.numerics.indexing import select_evenly
from allelo.quality.gene_copies import find_inbred_reference_markers

_MAX_MARKERS, _MIN_SAMPLES = 128, 24
_EXPECTED_HETEROZYGOSITY, _MIN_HETEROZYGOSITY = 0.4, 0.01


def measure_inbred_heterozygosity(
    model: default.CohortModel, blocks: Sequence[SignalBlock]
) -> Floats | None:
    """Return ``SampleEffects.heterozygosity`` for such a cohort on arrays, and otherwise None."""
    if not blocks or np.count_nonzero(blocks[0].ploidy) < _MIN_SAMPLES:
        return None
    first = blocks[0]
    index = select_evenly(np.arange(len(first.rows)), _MAX_MARKERS)
    block = replace(first, rows=first.rows[index], signal=first.signal[index])
    inputs = default.prepare_kernel_inputs(block, model)
    clusters, prediction = default.call_mixtures(inputs)
    if (is_reference := find_inbred_reference_markers(clusters[:, 0]["count"])) is None:
        return None
    rate = prediction.posteriors[is_reference, :, 1].mean(axis=0)
    heterozygosity = np.full(len(model.effects.noise), _MIN_HETEROZYGOSITY)
    np.maximum.at(heterozygosity, block.sample, rate / _EXPECTED_HETEROZYGOSITY)
    return heterozygosity


def fix_heterozygosity(
    model: default.CohortModel, heterozygosity: Floats | None
) -> default.CohortModel:
    """Return ``model`` with the samples' ``heterozygosity``, unless that is None."""
    if heterozygosity is None:
        return model
    return replace(
        model,
        prior=replace(model.prior, mean_heterozygosity=np.asarray(heterozygosity.mean())),
        effects=replace(model.effects, heterozygosity=heterozygosity),
    )
