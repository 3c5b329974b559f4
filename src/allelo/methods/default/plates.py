"""The default method on plate assays, which calls each assay from the directions of its wells."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from allelo.callers import rays
from allelo.genetics.genotypes import NO_CALL
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import ArrayShapes, BlockResult, MethodContext
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.pretrained.result_model import ResultModel
from allelo.methods.ray_model import RAY_ARRAYS, convert_wells, has_rays
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.indexing import select_evenly
from allelo.quality.counts import count_dosages

_MIN_WELLS, _MIN_FIXED_AB_FRACTION = 30, 0.9
"""An assay is a fixed heterozygote if this fraction of at least this many calls is AB."""
_MAX_RARE_FREQUENCY, _MIN_RARE_CARRIERS = 0.15, 3
_MIN_RARE_ASSAYS = 5  # in a population, in all and for each fixed heterozygote
_MAX_SURVEYED_ASSAYS = 100


class PlateCaller:
    """Calls single-probe wells, from their own assay's rays or from those of ``--model``."""

    def __init__(self, context: MethodContext, pretrained: ResultModel | None) -> None:
        self._cohort, self._known, self._pretrained = context.cohort, context.known, pretrained

    @classmethod
    def from_context(cls, context: MethodContext) -> PlateCaller | None:
        """Return None for other input, and if the model has only the array caller's clusters."""
        cohort, pretrained = context.cohort, context.pretrained
        if not has_rays(cohort):
            return None
        if isinstance(pretrained, ResultModel) and pretrained.cohort.has_array(RAY_ARRAYS[0]):
            return cls(context, pretrained)
        return None if pretrained else cls(context, None)

    @property
    def array_shapes(self) -> ArrayShapes:
        """The arrays that ``call_block`` returns, with their shape at one marker."""
        return dict(zip(RAY_ARRAYS, [(3, len(rays.Rays._fields)), (3, 3)], strict=True))

    def call_block(self, block: SignalBlock, call_with_cohort: Callable[[], Floats]) -> BlockResult:
        """Compute the posteriors of one block.

        By its own wells, an assay that cannot tell its alleles apart looks like a plate of F1s.
        Unrelated samples cannot all be heterozygous, so among them such an assay takes its
        posteriors from ``call_with_cohort``, which applies the other assays' genotype frequencies.
        """
        wells = convert_wells(block)
        if self._pretrained:
            model = rays.RayModel(*self._pretrained.read_arrays(RAY_ARRAYS, block.rows))
            posteriors = rays.predict_wells(wells, model)
        else:
            known = self._known.read_matched_genotypes(block.rows)[0] if self._known else None
            posteriors, model = rays.call_wells(wells, known, block.sample)
            is_suspect = _is_fixed_heterozygote(self.select_genotypes(posteriors))
            if known is not None:
                is_suspect &= ~(known == 1).any(axis=1)
            if is_suspect.any() and self._is_in_population[block.sample].mean() > 0.5:
                posteriors[is_suspect] = call_with_cohort()[is_suspect]
                refitted = rays.fit_rays_to_calls(wells, self.select_genotypes(posteriors))
                for values, replacement in zip(model, refitted, strict=True):
                    values[is_suspect] = replacement[is_suspect]
        return BlockResult(posteriors, dict(zip(RAY_ARRAYS, model, strict=True)))

    def select_genotypes(self, posteriors: Floats) -> Integers:
        """Return each well's most probable genotype, or no call if it is below the threshold."""
        is_genotype = posteriors >= max(self._cohort.metadata.options.threshold, 0.5)
        return np.select(list(np.moveaxis(is_genotype, 2, 0)), np.arange(3, dtype="i1"), NO_CALL)

    @cached_property
    def _is_in_population(self) -> Booleans:
        """Whether each sample's assays show many rare alleles, which no single cross has."""
        cohort = self._cohort
        rows = select_evenly(np.arange(cohort.n_markers), _MAX_SURVEYED_ASSAYS)
        n_rare, n_fixed = np.zeros((2, cohort.n_samples))
        for block in read_signal_blocks(cohort, rows):
            genotypes = self.select_genotypes(rays.call_wells(convert_wells(block))[0])
            samples = np.unique(block.sample[block.ploidy > 0])
            n_rare[samples] += _has_rare_allele(genotypes).sum()
            n_fixed[samples] += _is_fixed_heterozygote(genotypes).sum()
        return np.asarray(n_rare >= _MIN_RARE_ASSAYS * n_fixed.clip(1))


def _is_fixed_heterozygote(genotypes: Integers) -> Booleans:
    counts = count_dosages(genotypes, 2).T
    total = counts.sum(axis=0)
    return np.asarray((total >= _MIN_WELLS) & (counts[1] >= _MIN_FIXED_AB_FRACTION * total))


def _has_rare_allele(genotypes: Integers) -> Booleans:
    n_aa, n_ab, n_bb = count_dosages(genotypes, 2).T
    n_minor, total = np.minimum(n_aa, n_bb), n_aa + n_ab + n_bb
    is_rare = n_minor + n_ab / 2 < _MAX_RARE_FREQUENCY * total
    return np.asarray(is_rare & (n_minor + n_ab >= _MIN_RARE_CARRIERS) & (total >= _MIN_WELLS))
