"""Record types of the kernels that combine priors with posteriors. An axis of 3 is AA, AB, BB."""

from typing import Any

import numpy as np

Record = Any  # one element of a structured array

MARKER_FIT = np.dtype(
    [
        ("slope", "f4"),  # of the posteriors on the priors: 1 if the priors are calibrated
        ("log_bayes_factor", "f4"),  # of the intensities under the priors, against the frequencies
        # A prior, over the marker's genotype frequencies, is ``base + gain * prior``.
        ("base", "f4"),
        ("gain", "f4", 3),
        ("shared_limit", "f4", 3),  # the largest probability of error shared with the cluster
        ("excess_fraction", "f4", 3),  # of that probability; 0 where the priors say nothing
        ("trend", "f4", (3, 3)),  # coefficients of 1, contrast and strength in that of an error
    ]
)
"""How a marker's priors relate to its calls. With ``base`` 1 and the rest 0, it changes no call."""

CALL = np.dtype(
    [
        ("posterior", "f4", 3),  # what these lack of 1 is the probability of an outlier
        ("prior", "f4", 3),
        ("position", "f4", 2),  # contrast and strength
        ("weight", "f4"),
    ]
)
"""A training sample's call, with one marker in each SIMD lane."""
