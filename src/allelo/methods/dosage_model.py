"""The input and the stored form of the dosage caller's model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from allelo.callers.default import CohortModel, transform_signal
from allelo.callers.default.transform import SIGNAL_FLOOR
from allelo.callers.dosage import adaptation, prediction
from allelo.callers.dosage.batches import index_batches
from allelo.callers.dosage.curve import N_CURVE_TERMS
from allelo.callers.dosage.expectation import compute_outlier_density
from allelo.callers.dosage.model import (
    N_LABELLINGS,
    BlockPoints,
    Clusters,
    DosagePrior,
    Fits,
    SampleGroups,
)
from allelo.core.batching import split_into_slices
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.cohort_model import read_cohort_model
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.reductions import average_probes
from allelo.preprocess.plates.scaling import WELL_SIGNAL_OFFSET
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

DOSAGE_ARRAYS = "dosage_probability", "dosage_curve", "dosage_cluster", "dosage_fraction"
_PRIOR_KEY = "dosage"
_PRIOR_FIELDS = (
    "curve_mean",
    "curve_covariance",
    "paralogue_rate",
    "shape_coefficients",
    "deviation_ratios",
    "outlier_densities",
    "shift_variances",
)
"""The fields of ``DosagePrior`` that are one array, which are also their stored keys."""
_MAX_POINT_CLASSES, _MAX_FIT_CLASSES = 400_000, 20_000  # in one pass, which then takes 20 MB


class DosageModel(NamedTuple):
    """Everything that the markers share. Of ``samples.prior``, only the signal's scale is used.

    ``batch`` has each sample's batch, where those were inferred; otherwise a batch is a plate.
    """

    samples: CohortModel
    prior: DosagePrior
    groups: SampleGroups
    batch: Integers | None = None

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Read the model of a fitted cohort, with one group for each ploidy."""
        groups = SampleGroups.from_ploidy(cohort.sample_ploidy)
        return cls(read_cohort_model(cohort), read_dosage_prior(cohort, groups), groups)

    def prepare_points(self, block: SignalBlock) -> BlockPoints:
        """Return the normalised points of a block's callable observations."""
        groups, columns = self.groups, np.flatnonzero(block.ploidy > 0)
        columns = columns[np.argsort(groups.index[block.sample[columns]], kind="stable")]
        sample, points = block.sample[columns], normalise_block(block, self.samples)[:, :, columns]
        is_present = np.isfinite(points).all(axis=1)
        contrast, strength = np.where(is_present, points.swapaxes(0, 1), 0)
        outlier_density = compute_outlier_density(contrast, strength, self.prior)
        values = np.stack([contrast, strength, is_present, outlier_density], axis=1, dtype="f4")
        return BlockPoints(
            np.ascontiguousarray(values),
            columns,
            sample,
            index_batches(block.plate[columns] if self.batch is None else self.batch[sample]),
            (self.samples.effects.noise[sample] ** -2).astype(np.float32),
            np.searchsorted(groups.index[sample], np.arange(len(groups.ploidy) + 1)),
            groups,
        )

    def split_block(self, block: SignalBlock) -> Iterator[SignalBlock]:
        """Yield consecutive parts that are small enough to fit at once."""
        n_classes, n_dosages = len(self.groups.fractions), self.groups.max_ploidy + 1
        n_starts = n_dosages * (n_dosages + 1) // 2 * (1 + len(self.groups.ploidy) // 4)
        size = min(_MAX_POINT_CLASSES // len(block.sample), _MAX_FIT_CLASSES // n_starts)
        for part in split_into_slices(len(block.rows), max(size // n_classes, 1)):
            yield replace(block, rows=block.rows[part], signal=block.signal[part])


def normalise_block(block: SignalBlock, samples: CohortModel) -> Floats:
    """Average a block's probes, and return the default caller's contrast and strength."""
    return transform_signal(
        replace(block, signal=average_probes(block.signal)[:, :, None]), samples
    )


def write_dosage_prior(store: ArrayStore, model: DosageModel) -> None:
    """Add the prior to the one that ``write_cohort_model`` stored, and store the groups."""
    stored: dict[str, Any] = {name: getattr(model.prior, name).tolist() for name in _PRIOR_FIELDS}
    stored["hypothesis_weights"] = [weights.tolist() for weights in model.prior.hypothesis_weights]
    store.write_array("effect_group", model.groups.index)
    if model.batch is not None:
        store.write_array("effect_batch", model.batch)
    store.update_metadata(prior=(store.metadata.prior or {}) | {_PRIOR_KEY: stored})


def read_dosage_prior(cohort: Cohort, groups: SampleGroups | None = None) -> DosagePrior:
    """Return the stored prior; with the initial hypothesis weights of ``groups``, if given."""
    assert cohort.metadata.prior, "the cohort has not been fitted"
    stored = cohort.metadata.prior[_PRIOR_KEY]
    weights = groups.build_initial_weights() if groups else stored["hypothesis_weights"]
    arrays = {name: np.array(stored[name]) for name in _PRIOR_FIELDS}
    return DosagePrior(**arrays, hypothesis_weights=list(map(np.array, weights)))


def get_array_shapes(max_ploidy: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of ``DOSAGE_ARRAYS`` at one marker."""
    cluster_shape = N_LABELLINGS, max_ploidy + 1, 1 + len(Clusters._fields)
    shapes = (N_LABELLINGS,), (N_LABELLINGS, N_CURVE_TERMS), cluster_shape, (max_ploidy + 1,)
    return dict(zip(DOSAGE_ARRAYS, shapes, strict=True))


def encode_fits(
    fits: Fits, probability: Floats, model: DosageModel, *, has_wells: bool
) -> dict[str, Array]:
    """Return ``DOSAGE_ARRAYS`` for ``N_LABELLINGS`` fits of each marker; zeros if it has none."""
    classes = model.groups.get_classes(model.groups.max_ploidy)
    terms = np.concatenate([fits.counts.sum(axis=0)[None], fits.clusters])[:, classes]
    clusters = terms.T.reshape(*probability.shape, len(classes), -1)
    curves = fits.curve.T.reshape(*probability.shape, -1)
    _, contrast, strength, *_ = np.moveaxis(clusters[:, 0], 2, 0)
    origin = SIGNAL_FLOOR + has_wells * WELL_SIGNAL_OFFSET / model.samples.prior.typical_signal
    a, b = ((np.exp2(strength + sign * contrast) - origin).clip(1e-6) for sign in (-0.5, 0.5))
    is_used = probability > 0
    values = (
        probability,
        curves * is_used[..., None],
        clusters * is_used[..., None, None],
        np.where(is_used[:, :1], b / (a + b), np.nan),
    )
    return dict(zip(DOSAGE_ARRAYS, values, strict=True))


def decode_fits(arrays: Sequence[Array], points: BlockPoints) -> tuple[Fits, Floats]:
    """Invert ``encode_fits``, from the first three ``DOSAGE_ARRAYS``, for any ``points``."""
    probability, curves, clusters = arrays
    terms = np.where(probability[..., None, None] > 0, clusters, 1)  # unused fits stay finite
    terms = terms.reshape(probability.size, *clusters.shape[2:]).T
    fits = adaptation.restore_fits(curves.reshape(-1, N_CURVE_TERMS).T, terms[1:], terms[0], points)
    return fits._replace(marker=np.arange(probability.size) // N_LABELLINGS), probability


def refit_to_calls(
    cohort: Cohort, block: SignalBlock, calls: Integers
) -> tuple[Floats, dict[str, Array]]:
    """Fit the clusters to ``calls``, of shape (markers, observations), where -1 is ignored.

    Returns the posteriors, (markers, observations, highest ploidy + 1), and ``DOSAGE_ARRAYS``.
    """
    model = DosageModel.from_cohort(cohort)
    points = model.prepare_points(block)
    fits = adaptation.fit_to_calls(points, calls[:, points.columns], model.prior)
    fits = fits.select_fits(np.repeat(fits.marker, N_LABELLINGS))
    probability = np.zeros((len(calls), N_LABELLINGS), np.float32)
    probability[:, 0] = (calls >= 0).any(axis=1)
    posteriors = np.zeros((*calls.shape, cohort.max_ploidy + 1), np.float32)
    posteriors[:, points.columns] = prediction.predict_dosages(points, fits, probability)
    return posteriors, encode_fits(fits, probability, model, has_wells=cohort.layout.has_wells)
