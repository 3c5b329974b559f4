"""Decide what of a result may be shared, and coarsen the clusters that a few samples define.

The centre of a cluster with one member is that sample's intensity, and with two, either member
could work out the other's. Such centres are rounded to a grid about as coarse as a cluster is wide.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numcodecs import BitRound

from allelo.genetics.chromosomes import Sex
from allelo.methods.cohort_model import CLUSTER_ARRAYS, LOADING_ARRAY
from allelo.methods.pretrained.model_file import SEX_EVIDENCE_ARRAY
from allelo.methods.pretrained.result_model import LINKAGE_FIT_ARRAY
from allelo.numerics.array_types import Array, Integers
from allelo.numerics.reductions import compute_quantiles
from allelo.quality.counts import count_dosages
from allelo.store.cohort import Cohort
from allelo.store.metadata import RunMetadata, RunOptions
from allelo.store.schema import ARRAY_SPECS, SCANS

MIN_CLUSTER_SIZE = 3
_MIN_SEX_GROUP_SIZE = 3
_SEX_DECIMALS = 2
_PRIVATE_DIMENSIONS = {
    *("samples", "observations", SCANS, "pairs", "details"),
    *("plates", "plots", "wells", "controls", "panels"),
}
_MANTISSA_BITS = dict.fromkeys([*CLUSTER_ARRAYS.values(), LINKAGE_FIT_ARRAY], 7)
_MANTISSA_BITS |= {"cluster_centre": 10, "cluster_centre_variance": 4, "cluster_tail": 4}
_MANTISSA_BITS |= {LOADING_ARRAY: 2}
"""The bits that are kept of each array. The others are far below its standard error."""


class _Grid(NamedTuple):
    """The steps for an array of centres, along its last axis; 0 leaves a term as it is.

    ``count_array`` holds the sizes of the clusters, as its first term if it holds the centres too.
    Without one they are counted from the calls.
    """

    steps: tuple[float, ...]
    count_array: str | None = None
    variance_array: str | None = None


_GRIDS = {
    "cluster_centre": _Grid((0.25,), "cluster_count", "cluster_centre_variance"),
    "dosage_cluster": _Grid((0, 0.125, 0.25, 0, 0, 0, 0, 0), "dosage_cluster"),
    "level_centre": _Grid((0.25,)),
    "lda_centre": _Grid((0.25,), "lda_size"),
    "ray_parameters": _Grid((0, 4, 0, 0, 0.25, 0, 0)),
    "sniper_centre": _Grid((0.1,)),
}


def list_shareable_arrays(cohort: Cohort) -> list[str]:
    """Return the stored arrays that have no axis of samples, plates or the like."""
    return [
        name
        for name, spec in ARRAY_SPECS.items()
        if _PRIVATE_DIMENSIONS.isdisjoint(spec.dimensions) and cohort.has_array(name)
    ]


def anonymise_metadata(metadata: RunMetadata) -> RunMetadata:
    """Remove the file names, the diagnostics and the review, all of which can name samples."""
    options = replace(metadata.options, project=None)
    return replace(
        metadata,
        inputs=[],
        options=RunOptions(
            options.method, options.threshold, options.parameters, **options.get_settings()
        ),
        ingest_diagnostics=[],
        calling_diagnostics=[],
        checksums=None,
        grade_scopes=None,
    )


def coarsen_clusters(arrays: dict[str, Array], genotypes: Integers) -> None:
    """Round, in ``arrays``, the centres of clusters with fewer than ``MIN_CLUSTER_SIZE`` members.

    ``genotypes`` holds the calls at the same markers, in shape (markers, samples).
    """
    call_counts = count_dosages(genotypes, 2)
    for name in arrays.keys() & _GRIDS:
        grid, centres = _GRIDS[name], arrays[name]
        counts = arrays[grid.count_array] if grid.count_array else call_counts
        counts = counts[..., 0] if grid.count_array == name else counts
        is_small = (counts > 0.1) & (counts < MIN_CLUSTER_SIZE - 0.5)
        steps, exact = np.array(grid.steps), centres[is_small]
        rounded = np.round(exact / np.where(steps, steps, 1)) * steps
        centres[is_small] = np.where(steps, rounded, exact)
        if grid.variance_array:  # as (xx, xy, yy)
            arrays[grid.variance_array][is_small] += steps**2 / 12 * [1, 0, 1]
    for name in arrays.keys() & _MANTISSA_BITS:
        arrays[name] = BitRound(_MANTISSA_BITS[name]).encode(arrays[name]).view(arrays[name].dtype)


def summarise_sexes(cohort: Cohort) -> list[dict[str, Any]]:
    """Return the size of each sex, and the rounded quartiles of its ``SexEvidence``."""
    if not cohort.has_array(SEX_EVIDENCE_ARRAY):
        return []
    groups, evidence = [], cohort.read(SEX_EVIDENCE_ARRAY)
    for sex in Sex.MALE, Sex.FEMALE:
        members = evidence[(cohort.sex == sex) & ~cohort.is_failed]
        if len(members) >= _MIN_SEX_GROUP_SIZE:
            quartiles = compute_quantiles(members.T, (0.25, 0.5, 0.75))
            values = pl.DataFrame(quartiles.round(_SEX_DECIMALS), orient="row").fill_nan(None)
            groups.append({"sex": sex.value, "n_samples": len(members), "quartiles": values.rows()})
    return groups
