"""Convert APEX signals to *readings*: the natural logarithm of each allele of each probe set."""

import numpy as np

from allelo.numerics.array_types import Floats
from allelo.numerics.reductions import compute_quantile

APEX_SIGNAL_FLOOR = 0.015
"""The intensity of a reading with no signal, as a fraction of the median total intensity."""


def compute_log_readings(signal: Floats) -> Floats:
    """Return readings from background-subtracted signal, given relative to the median total."""
    return np.asarray(np.log(np.maximum(signal, -0.4 * APEX_SIGNAL_FLOOR) + APEX_SIGNAL_FLOOR))


def estimate_log_background(controls: Floats) -> Floats:
    """Return the median readings without DNA, at least the floor: shape (markers, readings).

    ``controls`` holds the readings of the negative controls: (markers, controls, probe sets, 2).
    """
    n_markers, n_controls, n_sets, _ = controls.shape
    medians = compute_quantile(controls.reshape(n_markers, n_controls, 2 * n_sets).mT, 0.5)
    return np.asarray(np.fmax(medians, np.log(APEX_SIGNAL_FLOOR)), np.float32)
