"""An Illumina cluster file (EGT) as a pretrained model for the default caller."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.callers import default
from allelo.core.diagnostics import Diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_count
from allelo.formats.column_names import polar_to_cartesian
from allelo.formats.illumina.egt import Egt
from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.pretrained.base import report_uncalled_markers
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.store.cohort import Cohort

_SIGMA_POINTS = np.array(list(product([-1, 1], repeat=2)), np.float32)
"""Four points, in standard deviations of theta and R, with a cluster's mean and covariance."""
_LABORATORY_COVARIANCE = np.array([0.1**2, 0, 0.1**2])
"""Of another laboratory's cluster centre about the file's, as (xx, xy, yy)."""
_MIN_COVARIANCE = np.array([0.08**2, 0, 0.05**2])
_MIN_WEIGHT = 0.01
_NULL_AND_OUTLIER_WEIGHTS = 0.001, 0.003
_MAX_PRIOR_MARKERS = 5000


@dataclass(frozen=True)
class EgtModel:
    """A ``PretrainedModel`` that converts the file's cluster ``records`` as they are read."""

    records: Array
    model_rows: Integers
    model: default.CohortModel
    has_default_clusters = True
    grades = None
    is_refitted = False

    @property
    def prior(self) -> default.MarkerPrior:
        return self.model.prior

    def cache_clusters(self, rows: Integers) -> Self:
        return self  # the whole file is in memory

    def adapt_clusters(self, inputs: default.KernelInputs) -> Array:
        return self.read_clusters(inputs.block.rows)

    def read_clusters(self, rows: Integers) -> Array:
        model_rows = self.model_rows[rows]
        clusters = np.zeros((len(rows), default.N_LABELLINGS), default.LABELLING)
        if (is_matched := model_rows >= 0).any():
            records = self.records[model_rows[is_matched]]
            clusters[is_matched, 0] = _convert_clusters(records, self.model)
        return clusters


class ClusterFile(NamedTuple):
    """The contents of an EGT file, and its name for messages."""

    name: str
    egt: Egt

    def find_marker_rows(self, markers: pl.Series) -> Integers:
        """Return each marker's row in the file, or -1; raise if the file is for another array."""
        rows = self.egt.markers.to_frame("marker").with_row_index().unique("marker", keep="first")
        matches = markers.to_frame("marker").join(rows, "marker", "left", maintain_order="left")
        if 2 * (n_shared := matches["index"].count()) < min(len(markers), len(rows)):
            cause = (
                f"its {format_count(len(rows), 'marker')} (of {self.egt.manifest}) and the "
                f"input's {len(markers):,} have {n_shared:,} in common; at least half must match"
            )
            raise InputError(self.name, cause, "Give the cluster file of this array")
        return matches["index"].cast(pl.Int64).fill_null(-1).to_numpy()

    def match_cohort(self, cohort: Cohort) -> tuple[EgtModel, list[Diagnostic], Booleans]:
        """Return the model, a warning about markers without clusters, and the zeroed markers."""
        if cohort.n_probes > 1:
            cause = f"it describes 1 probe per marker, and the input has {cohort.n_probes}"
            raise InputError(self.name, cause, "Give a result from the same kind of files")
        names, records = cohort.markers["marker"], self.egt.clusters
        rows = self.find_marker_rows(names)
        is_zeroed = (rows >= 0) & ~(self.egt.score[rows] > 0)
        rows = np.where(_has_valid_clusters(records)[rows], rows, -1)
        if not len(usable_rows := rows[(rows >= 0) & ~is_zeroed]):
            raise InputError(self.name, "every marker in it is zeroed", "Omit --model")
        model = _fit_prior(records[usable_rows[:: 1 + len(usable_rows) // _MAX_PRIOR_MARKERS]])
        missing, reason = names.filter((rows < 0) & ~is_zeroed), "no clusters in the model"
        diagnostics = report_uncalled_markers("marker_not_in_model", missing, reason)
        return EgtModel(records, rows, model), diagnostics, is_zeroed


def _has_valid_clusters(records: Array) -> Booleans:
    values = np.stack([records[name] for name in ("theta", "theta_deviation", "r", "r_deviation")])
    is_finite, has_signal = np.isfinite(values).all(axis=(0, 2)), records["r"].max(axis=1) > 0
    return np.asarray(is_finite & has_signal & (records["count"] >= 0).all(axis=1))


def _fit_prior(records: Array) -> default.CohortModel:
    """Estimate a prior whose typical signal is the median R of each marker's largest cluster."""
    block = _build_sigma_block(records)
    totals = np.take_along_axis(records["r"], records["count"].argmax(axis=1)[:, None], axis=1)
    median_total = float(np.median(totals))
    return default.initialise_generic_model(block, median_total)


def _build_sigma_block(records: Array) -> SignalBlock:
    """Return the sigma points of each marker's three clusters as twelve diploid samples."""
    means, deviations = (
        np.stack([records[f"theta{suffix}"], records[f"r{suffix}"]], axis=-1)[:, :, None]
        for suffix in ("", "_deviation")
    )
    polar = (means + deviations * _SIGMA_POINTS).clip(0, [1, np.inf]).astype(np.float32)
    samples = np.arange(3 * len(_SIGMA_POINTS))
    return SignalBlock(
        np.arange(len(records)),
        polar_to_cartesian(polar).reshape(len(records), len(samples), 1, 2),
        samples,
        plate=np.zeros_like(samples),
        ploidy=np.full(len(samples), 2, np.int8),
        region=Region.AUTOSOME,
    )


def _convert_clusters(records: Array, model: default.CohortModel) -> Array:
    """Return a ``LABELLING`` record for each marker, from its clusters in theta and R."""
    points = default.transform_signal(_build_sigma_block(records), model)
    points = points.reshape(len(records), 2, 3, len(_SIGMA_POINTS))
    centre: Floats = points.mean(axis=3, keepdims=True)
    x, y = (points - centre).swapaxes(0, 1)
    covariance = np.stack([x * x, x * y, y * y], axis=-1).mean(axis=2) + _MIN_COVARIANCE
    count = records["count"]
    weight = count / count.sum(axis=1, keepdims=True).clip(1) + _MIN_WEIGHT
    clusters = np.zeros(len(records), default.LABELLING)
    clusters["probability"], clusters["count"] = 1, count
    clusters["weight"][:, :3] = weight / weight.sum(axis=1, keepdims=True)
    clusters["weight"][:, 3:] = _NULL_AND_OUTLIER_WEIGHTS
    clusters["centre"], clusters["covariance"] = centre[..., 0].swapaxes(1, 2), covariance
    clusters["centre_variance"] = covariance / (count[:, :, None] + 1) + _LABORATORY_COVARIANCE
    return clusters
