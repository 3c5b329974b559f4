"""The dosage caller as a calling method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from allelo.callers.dosage import prediction
from allelo.genetics.signal_block import SignalBlock
from allelo.methods import dosage_model
from allelo.methods.base import ArrayShapes, BlockResult, Method, MethodContext
from allelo.methods.cohort_model import read_cohort_model
from allelo.methods.dosage.groups import build_groups
from allelo.methods.dosage.training import find_labellings
from allelo.methods.dosage_model import DosageModel
from allelo.methods.pretrained.result_model import ResultModel, get_result_model
from allelo.store.cohort import Cohort


@dataclass(frozen=True)
class DosageMethod(Method):
    """Calls polyploids from clusters on each marker's response curve, or from those of a model."""

    model: DosageModel
    source: ResultModel | None

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        return cls.from_cohort(context.cohort, get_result_model(context.pretrained))

    @classmethod
    def from_cohort(cls, cohort: Cohort, source: ResultModel | None = None) -> Self:
        """Read the model of a fitted cohort, with its families and batches."""
        groups = build_groups(cohort, cohort.read("effect_group"))
        prior = dosage_model.read_dosage_prior(cohort)
        batch = cohort.read("effect_batch") if cohort.has_array("effect_batch") else None
        model = DosageModel(read_cohort_model(cohort), prior, groups, batch)
        return cls(cohort, model, source)

    @property
    def array_shapes(self) -> ArrayShapes:
        return dosage_model.get_array_shapes(self.cohort.max_ploidy)

    def call_block(self, block: SignalBlock) -> BlockResult:
        parts = [self._call_part(part) for part in self.model.split_block(block)]
        arrays = {name: np.concatenate([p.arrays[name] for p in parts]) for name in parts[0].arrays}
        return BlockResult(np.concatenate([part.posteriors for part in parts]), arrays)

    def _call_part(self, block: SignalBlock) -> BlockResult:
        model, has_wells = self.model, self.cohort.layout.has_wells
        points = model.prepare_points(block)
        fits, probability = find_labellings(model, points, block.rows, self.source)
        probability = probability * points.values[:, 2].any(axis=1, keepdims=True)
        posteriors = np.zeros((*block.signal.shape[:2], self.cohort.max_ploidy + 1), np.float32)
        prior = None if self.source else model.prior
        posteriors[:, points.columns] = prediction.predict_dosages(points, fits, probability, prior)
        arrays = dosage_model.encode_fits(fits, probability, model, has_wells=has_wells)
        return BlockResult(posteriors, arrays)
