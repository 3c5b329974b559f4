"""Describe a model file, for ``allelo inspect``."""

from pathlib import Path
from typing import Any

import numpy as np

from allelo.methods.pretrained.grades import MarkerGrades
from allelo.methods.pretrained.result_model import (
    LINKAGE_FIT_ARRAY,
    count_model_samples,
    find_fitted_markers,
    open_model_temporarily,
)
from allelo.validator.network import PASS_THRESHOLD
from allelo.validator.qc_flags import QcFlag


def describe_model_file(path: Path) -> dict[str, Any]:
    """Return what the file can call, and what it knows of its markers."""
    with open_model_temporarily(path) as model:
        metadata, grades = model.metadata, MarkerGrades.from_cohort(model)
        spec = metadata.method_spec
        n_linked = 0
        if model.has_array(LINKAGE_FIT_ARRAY):
            n_linked = int(np.count_nonzero(model.read(LINKAGE_FIT_ARRAY).any(axis=1)))
        return {
            "version": metadata.version,
            "method": metadata.options.method,
            "platform": "plate assays" if metadata.has_wells else "arrays",
            "scale": metadata.scale,
            "n_samples": count_model_samples(model) if spec.uses_default_clusters else None,
            "n_markers": model.n_markers,
            "n_fitted": int(np.count_nonzero(find_fitted_markers(model, spec.model_array))),
            "n_failed": int(np.count_nonzero(grades.probability <= PASS_THRESHOLD)),
            "n_failed_review": int(np.count_nonzero(grades.flags & QcFlag.FAILED_IN_MODEL.value)),
            "n_with_ref": model.markers["ref"].count(),
            "n_linked": n_linked,
            "sex_system": model.sex_system.name if model.has_sex_chromosomes else None,
        }
