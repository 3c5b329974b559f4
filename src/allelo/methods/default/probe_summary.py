"""Reduce probe-level blocks to the single pair of intensities that the default caller takes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from allelo.callers.default import CohortModel
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.pretrained.base import PretrainedModel
from allelo.methods.pretrained.result_model import ResultModel, get_result_model
from allelo.numerics.array_types import Floats
from allelo.numerics.reductions import compute_quantile
from allelo.preprocess.probe_summary import ProbeModel, combine_probes, fit_probe_model
from allelo.preprocess.quantile_normalisation import compute_sample_quantiles, match_quantiles
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

PROBE_ARRAYS = "probe_weight", "probe_slope", "probe_variance", "probe_contrast", "probe_strength"
"""The stored array for each field of ``ProbeModel``, in order."""
_MIN_SIGNAL = 0.01  # as a fraction of the typical total; keeps logarithms finite


class ProbeSummary(NamedTuple):
    """A block with one probe, the model that made it, and each point's fraction of the evidence."""

    block: SignalBlock
    probe_model: ProbeModel
    evidence: Floats


@dataclass(frozen=True)
class ProbeSummariser:
    """Quantile-normalises each array, preserving its total intensity, and combines its probes.

    Attributes
    ----------
    scale : shape (samples,)
        Each sample's typical A + B, in the input's units.
    quantiles, reference_quantiles : shapes (samples, quantiles), (quantiles,)
        Of log2 signal divided by ``scale``: each sample's, and those that they are mapped to.
    pretrained
        Supplies the probe models and ``reference_quantiles``, which are otherwise fitted.
    """

    scale: Floats
    quantiles: Floats
    reference_quantiles: Floats
    pretrained: ResultModel | None

    @classmethod
    def from_blocks(
        cls, blocks: Iterable[SignalBlock], scale: Floats, pretrained: PretrainedModel | None
    ) -> Self:
        """Estimate the quantiles from probe-level training blocks."""
        log_blocks = (replace(block, signal=_compute_log_signal(block, scale)) for block in blocks)
        quantiles = compute_sample_quantiles(log_blocks, len(scale))
        if result := get_result_model(pretrained):
            return cls(scale, quantiles, result.cohort.read("reference_quantile"), result)
        return cls(scale, quantiles, compute_quantile(quantiles.T, 0.5), None)

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, model: CohortModel, pretrained: PretrainedModel | None
    ) -> Self | None:
        """Read the quantiles of a fitted cohort. Return None if it has one probe per marker."""
        if cohort.n_probes == 1:
            return None
        scale = model.prior.typical_signal * model.effects.relative_intensity
        quantiles, reference = cohort.read("effect_quantile"), cohort.read("reference_quantile")
        return cls(scale, quantiles, reference, get_result_model(pretrained))

    def write_quantiles(self, store: ArrayStore) -> None:
        """Store the arrays that ``from_cohort`` reads."""
        store.write_array("effect_quantile", self.quantiles)
        store.write_array("reference_quantile", self.reference_quantiles)

    def summarise_block(self, block: SignalBlock) -> ProbeSummary:
        """Return the block with its probes combined into one, in the input's units."""
        log_signal = _compute_log_signal(block, self.scale)
        match_quantiles(log_signal, self.quantiles[block.sample], self.reference_quantiles)
        if self.pretrained:
            probe_model = ProbeModel(*self.pretrained.read_arrays(PROBE_ARRAYS, block.rows))
        else:
            probe_model = fit_probe_model(log_signal, block.ploidy > 0)
        combined = combine_probes(log_signal, probe_model)
        signal = np.exp2(combined.log_signal) * self.scale[block.sample, None].astype(np.float32)
        summarised = replace(block, signal=signal[:, :, None])
        return ProbeSummary(summarised, probe_model, combined.evidence)


def _compute_log_signal(block: SignalBlock, scale: Floats) -> Floats:
    divisor = np.empty(block.signal.shape[1:], np.float32)  # broadcasting it would be slower
    divisor[:] = scale[block.sample, None, None]
    scaled = block.signal / divisor
    return np.asarray(np.log2(scaled.clip(_MIN_SIGNAL, np.inf, out=scaled), out=scaled))
