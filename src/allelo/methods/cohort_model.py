"""The stored form of the default caller's model. Every run fits its cohort-wide part."""

from dataclasses import replace

import numpy as np

from allelo.callers.default import CohortModel, MarkerPrior, SampleEffects
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

# Each table maps a field to its name in the released format. Fields may be renamed; names may not.
CLUSTER_ARRAYS = {
    "probability": "cluster_probability",
    "weight": "cluster_weight",
    "tail": "cluster_tail",
    "sensitivity": "cluster_sensitivity",
    "count": "cluster_count",
    "centre": "cluster_centre",
    "centre_variance": "cluster_centre_variance",
    "covariance": "cluster_covariance",
    "hemizygous_shift": "cluster_hemizygous_shift",
}
LOADING_ARRAY = "cluster_loading"
_EFFECT_ARRAYS = {
    "relative_intensity": "effect_brightness",
    "bias": "effect_warp",
    "noise": "effect_noise",
    "heterozygosity": "effect_heterozygosity",
    "fit_rate": "effect_fit_rate",
    "factor": "effect_factor",
    "channel_gain": "effect_channel_gain",
    "weight": "effect_weight",
}
_PRIOR_KEYS = {
    "typical_signal": "typical_signal",
    "weights": "weights",
    "means": "means",
    "covariances": "covariances",
    "shapes": "shapes",
    "plate_covariance": "plate_covariance",
    "loading_covariance": "loading_covariance",
    "hemizygous_bias": "hemizygous_warp",
    "hemizygous_covariance": "hemizygous_covariance",
    "frequency_weights": "frequency_weights",
    "mean_heterozygosity": "mean_heterozygosity",
    "contrast_quantiles": "contrast_quantiles",
}


def write_cohort_model(store: ArrayStore, model: CohortModel) -> None:
    """Store the sample effects as arrays, and the marker prior in the metadata."""
    for field, name in _EFFECT_ARRAYS.items():
        store.write_array(name, getattr(model.effects, field))
    prior = {key: getattr(model.prior, field).tolist() for field, key in _PRIOR_KEYS.items()}
    store.update_metadata(prior=prior, is_pretrained=model.is_pretrained)


def read_marker_prior(cohort: Cohort) -> MarkerPrior:
    """Return the prior that ``write_cohort_model`` stored."""
    prior = cohort.metadata.prior
    assert prior, "the cohort has not been fitted"
    # Earlier releases stored fewer fields. The defaults of the others change nothing.
    fields = {field: np.array(prior[key]) for field, key in _PRIOR_KEYS.items() if key in prior}
    return MarkerPrior(**fields)


def read_cohort_model(cohort: Cohort) -> CohortModel:
    """Return the model that ``write_cohort_model`` stored."""
    stored = {field: name for field, name in _EFFECT_ARRAYS.items() if cohort.has_array(name)}
    effects = {field: cohort.read(name) for field, name in stored.items()}
    neutral_effects = SampleEffects.from_relative_intensity(effects["relative_intensity"])
    is_pretrained = bool(cohort.metadata.is_pretrained)
    return CohortModel(
        read_marker_prior(cohort), replace(neutral_effects, **effects), is_pretrained
    )
