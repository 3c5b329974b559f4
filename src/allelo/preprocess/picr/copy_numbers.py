"""Estimate allelic copy numbers by regressing each SNP's cell intensities on their affinities.

``intensity`` is always one array, of shape (markers, cells), with NaN for the cells to ignore.
"""

from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.kernel_arguments import as_kernel_array
from allelo.numerics.reductions import compute_quantile
from allelo.preprocess.picr import kernels

COPY_NUMBER_STAGES = ("as read", "masked", "repaired")
_MAX_COPIES = 1000  # within the range of float16


class Affinities(NamedTuple):
    """The binding affinities (f_A, f_B) of each cell for the targets of alleles A and B.

    Attributes
    ----------
    values : float32, shape (markers, cells, 2)
        In the cell order of ``build_cell_table``; NaN where unknown.
    has_mismatches
        Whether the array has mismatch probes. Without them a SNP's baseline is confounded with
        its copy numbers, so it is fixed at 0.
    """

    values: Floats
    has_mismatches: bool

    def select_markers(self, markers: Integers | Booleans | slice) -> Affinities:
        """Return the affinities of the given markers."""
        return Affinities(self.values[markers], self.has_mismatches)


def build_cell_table(perfect: Integers, mismatch: Integers | None) -> Integers:
    """Interleave perfect-match and mismatch arrays of shape (markers, probes, 2).

    The result has shape (markers, cells). Each probe contributes PM_A, MM_A, PM_B and MM_B, or
    PM_A and PM_B if ``mismatch`` is None.
    """
    kinds = [perfect] if mismatch is None else [perfect, mismatch]
    return np.stack(kinds, axis=-1).reshape(len(perfect), 2 * len(kinds) * perfect.shape[1])


def fit_copy_numbers(intensity: Floats, affinities: Affinities) -> Floats:
    """Fit I = b + N_A f_A + N_B f_B by least squares, and return (b, N_A, N_B) as (markers, 3).

    A SNP gets NaN if it has fewer than ``kernels.MIN_CELLS_PER_SNP`` cells, or if their
    affinities are collinear.
    """
    fits = np.empty((len(intensity), 3), np.float32)
    kernels.solve_least_squares(as_kernel_array(intensity, np.float32), *affinities, fits)
    return fits


def fit_robust_copy_numbers(intensity: Floats, affinities: Affinities) -> Floats:
    """Return (N_A, N_B), of shape (markers, 2), from a robust fit that is not in the paper.

    Errors are relative, and outlying cells are downweighted. Each quartet has its own baseline,
    because its four nearly identical probes cross-hybridise with the same fragments.
    """
    y, copies = as_kernel_array(intensity, np.float32), np.empty((len(intensity), 2), np.float32)
    kernels.solve_robust_least_squares(y, *affinities, np.empty(y.shape[1]), copies)
    return copies


def predict_leave_one_out(
    intensity: Floats, affinities: Affinities, is_masked: Booleans | None = None
) -> Floats:
    """Predict each cell from the other cells of its SNP; NaN if there is no positive prediction.

    Outlying cells are downweighted. Cells in ``is_masked`` are predicted but not fitted.
    """
    y = as_kernel_array(intensity, np.float32)
    is_masked = np.zeros(y.shape, bool) if is_masked is None else is_masked
    expected = np.empty_like(y)
    kernels.solve_leave_one_out(y, *affinities, is_masked, np.empty(y.shape[1]), expected)
    return expected


def fit_stage_copy_numbers(
    raw: Floats, masked: Floats, repaired: Floats, affinities: Affinities, *, robust: bool = False
) -> Floats:
    """Fit (N_A, N_B) to the intensities at each of ``COPY_NUMBER_STAGES``.

    An array that is passed for several stages is fitted once.

    Returns
    -------
    float16, shape (markers, 3 stages, 2)
        Scaled so that the median SNP of ``masked`` has two copies.
    """
    distinct = {id(intensity): intensity for intensity in (raw, masked, repaired)}
    fit = fit_robust_copy_numbers if robust else fit_copy_numbers
    fits = {key: fit(intensity, affinities)[:, -2:] for key, intensity in distinct.items()}
    copies = np.stack([fits[id(intensity)] for intensity in (raw, masked, repaired)], axis=1)
    median_total = compute_quantile(fits[id(masked)].clip(0) @ np.ones(2, np.float32), 0.5)
    copies *= 2 / median_total if median_total > 0 else np.nan
    return copies.clip(-_MAX_COPIES, _MAX_COPIES).astype(np.float16)
