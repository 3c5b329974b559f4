"""The default caller: a Student t mixture per marker, with priors estimated from the cohort."""

from allelo.callers.default.dtypes import CLUSTER_FIELDS, LABELLING, N_LABELLINGS
from allelo.callers.default.empirical_bayes import (
    fit_batch_factors,
    fit_hemizygous_bias,
    initialise_cohort_model,
    initialise_generic_model,
    initialise_pretrained_model,
    update_cohort_model,
)
from allelo.callers.default.error_model import calibrate_posteriors
from allelo.callers.default.kernel_inputs import KernelInputs, prepare_kernel_inputs
from allelo.callers.default.mixture import (
    ClusterSource,
    call_mixtures,
    fit_clusters,
    fit_clusters_to_calls,
    predict_genotypes,
)
from allelo.callers.default.model import CohortModel, MarkerPrior, SampleEffects
from allelo.callers.default.transform import compute_cluster_log_totals, transform_signal

__all__ = [
    "CLUSTER_FIELDS",
    "LABELLING",
    "N_LABELLINGS",
    "ClusterSource",
    "CohortModel",
    "KernelInputs",
    "MarkerPrior",
    "SampleEffects",
    "calibrate_posteriors",
    "call_mixtures",
    "compute_cluster_log_totals",
    "fit_batch_factors",
    "fit_clusters",
    "fit_clusters_to_calls",
    "fit_hemizygous_bias",
    "initialise_cohort_model",
    "initialise_generic_model",
    "initialise_pretrained_model",
    "predict_genotypes",
    "prepare_kernel_inputs",
    "transform_signal",
    "update_cohort_model",
]
