"""SNiPer-HD as a calling method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from allelo.callers.sniper_hd.mixture import (
    MIN_TRAINING_CALL_RATE,
    SniperMixture,
    compute_relative_allele_signals,
    fit_sniper_mixture,
    predict_sniper_posteriors,
)
from allelo.callers.sniper_hd.seeds import compute_seed_calls
from allelo.core.errors import AlleloError
from allelo.genetics.genotypes import NO_CALL
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import ArrayShapes, BlockResult, Method, MethodContext
from allelo.methods.dm import read_dm_calls
from allelo.methods.pretrained.result_model import ResultModel, get_result_model
from allelo.numerics.array_types import Booleans, Floats
from allelo.preprocess.dm import DM_SEED_THRESHOLD
from allelo.quality.silhouette import compute_quality_index

_MIXTURE_ARRAYS = "sniper_weight", "sniper_centre", "sniper_variance"
"""The stored array for each field of ``SniperMixture``, in order."""


@dataclass(frozen=True)
class SniperHdMethod(Method):
    """Calls from a mixture over relative allele signals, fitted here or taken from a model.

    Attributes
    ----------
    passes_dm : shape (observations,)
        Whether each array's DM call rate is high enough to train on; None if DM has not run.
    """

    pretrained: ResultModel | None
    passes_dm: Booleans | None

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        cohort, is_training, passes_dm = context.cohort, ~context.cohort.is_failed, None
        if cohort.has_array("dm_call_rate"):
            passes_dm = cohort.read("dm_call_rate") > MIN_TRAINING_CALL_RATE
            is_training &= cohort.layout.drop_controls(passes_dm, axis=0)
        if not context.pretrained and is_training.sum() < 2:
            raise AlleloError(
                "SNiPer-HD needs at least 2 training samples that pass quality control; got "
                f"{is_training.sum()}. Give --model an earlier result, or use the default method."
            )
        return cls(cohort, get_result_model(context.pretrained), passes_dm)

    @property
    def array_shapes(self) -> ArrayShapes:
        return dict(zip(_MIXTURE_ARRAYS, [(3,), (3, self.cohort.n_probes), ()], strict=True))

    def call_block(self, block: SignalBlock) -> BlockResult:
        signals = compute_relative_allele_signals(block.signal)
        signals[:, :, block.ploidy == 0] = np.nan
        if self.pretrained:
            stored = self.pretrained.read_arrays(_MIXTURE_ARRAYS, block.rows)
            mixture = SniperMixture(*stored)
        else:
            mixture = self._fit_mixture(block, signals)
        posteriors = predict_sniper_posteriors(signals, mixture, block.ploidy == 1)
        return BlockResult(posteriors, dict(zip(_MIXTURE_ARRAYS, mixture, strict=True)))

    def _fit_mixture(self, block: SignalBlock, signals: Floats) -> SniperMixture:
        """Run EM from DM's confident calls or, without DM, from calls by contrast."""
        is_training = block.ploidy > 0
        if self.passes_dm is None:
            seeds = compute_seed_calls(signals)
        else:
            genotype, p_value = read_dm_calls(self.cohort, block.rows)
            seeds = np.where(p_value < DM_SEED_THRESHOLD, genotype, np.int8(NO_CALL))
            is_training &= self.passes_dm
        return fit_sniper_mixture(signals, seeds, is_training, block.ploidy == 1)


def score_clusters(signal: Floats, posteriors: Floats) -> Floats:
    """Return SNiPer-HD's quality index of each marker, for the posteriors of any method.

    A point below the threshold keeps its most probable label, since omitting it inflates the index.
    """
    labels = np.where(posteriors.any(axis=2), posteriors.argmax(axis=2), NO_CALL).astype(np.int8)
    return compute_quality_index(compute_relative_allele_signals(signal), labels)
