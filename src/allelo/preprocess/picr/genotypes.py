"""Call genotypes by clustering the allelic copy numbers of one array's SNPs."""

from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Floats

MIN_PICR_SNPS = 200
"""With fewer SNPs, the clusters keep their initial values."""
_MIN_RELATIVE_TOTAL = 0.1  # of the array's median total copy number
_MIN_VARIANCE = 0.05**2  # clipping concentrates homozygotes at exactly -1 and 1
_INITIAL_VARIANCE = 0.2**2
_INITIAL_CENTRES = np.array([1.0, 0.0, -1.0])
_N_EM_ITERATIONS = 25


class PicrClusters(NamedTuple):
    """A normal mixture of AA, AB and BB in allelic balance.

    Attributes
    ----------
    weight, centre : shape (3,)
    variance : shape (1,)
        It is shared, because a separate AB variance grows to absorb the homozygotes' tails.
    min_total : shape ()
        A SNP is called only if its total copy number is greater.
    """

    weight: Floats
    centre: Floats
    variance: Floats
    min_total: Floats


def compute_allelic_balance(copies: Floats, min_total: Floats | float = 0) -> Floats:
    """Return (N_A - N_B) / (N_A + N_B) for ``copies`` of shape (..., 2), clipped below at 0.

    The result is NaN unless N_A + N_B exceeds ``min_total``.

    Examples
    --------
    >>> compute_allelic_balance(np.array([[2, -0.1], [1, 1], [0, 0]])).tolist()
    [1.0, 0.0, nan]
    """
    a, b = np.moveaxis(copies.astype(np.float32).clip(0), -1, 0)
    return np.asarray((a - b) / np.where(a + b > min_total, a + b, np.nan))


def fit_picr_clusters(copies: Floats) -> PicrClusters:
    """Fit the mixture by EM to one array's (N_A, N_B), of shape (markers, 2).

    Each cluster has one pseudo-observation at its initial centre, as an inbred sample has no AB.
    """
    total = copies.astype(np.float32).clip(0).sum(axis=1)
    total = total[np.isfinite(total)]
    min_total = np.asarray(_MIN_RELATIVE_TOTAL * np.median(total) if len(total) else 0.0)
    weight, variance = np.full(3, 1 / 3), np.full(1, _INITIAL_VARIANCE)
    clusters = PicrClusters(weight, _INITIAL_CENTRES, variance, min_total)
    balance = compute_allelic_balance(copies, min_total)
    balance = balance[np.isfinite(balance)]
    if len(balance) < MIN_PICR_SNPS:
        return clusters
    for _ in range(_N_EM_ITERATIONS):
        responsibility = _compute_responsibilities(balance, clusters)
        count = responsibility.sum(axis=1) + 1
        centre = (responsibility @ balance + _INITIAL_CENTRES) / count
        scatter = (responsibility * (balance - centre[:, None]) ** 2).sum(keepdims=True)[0]
        variance = (scatter / len(balance)).clip(_MIN_VARIANCE)
        clusters = PicrClusters(count / count.sum(), centre, variance, min_total)
    return clusters


def compute_picr_posteriors(
    copies: Floats, clusters: PicrClusters, observed_fraction: Floats | None = None
) -> Floats:
    """Return posteriors (..., 3) for ``copies`` (..., 2); all 0 where there is no call.

    ``clusters`` may be stacked along leading axes, to call several arrays at once.
    ``observed_fraction`` is the fraction of each SNP's cells that was not masked. Half of the
    variance is attributed to the cells, and is divided by it; the rest is the whole SNP's.
    """
    if observed_fraction is not None:
        variance = clusters.variance * (1 + 1 / observed_fraction[..., None]) / 2
        clusters = clusters._replace(variance=variance)
    balance = compute_allelic_balance(copies, clusters.min_total)
    responsibility = _compute_responsibilities(balance, clusters)
    return np.moveaxis(np.fmax(responsibility, 0), 0, -1).copy()


def _compute_responsibilities(balance: Floats, clusters: PicrClusters) -> Floats:
    """Return shape (3, ...), since NumPy is slow to reduce a short last axis."""
    weights, centres = (np.unstack(values, axis=-1) for values in clusters[:2])
    curvature = -0.5 / clusters.variance[..., 0]
    pairs = zip(np.log(weights), centres, strict=True)
    log_density = np.array([prior + curvature * (balance - centre) ** 2 for prior, centre in pairs])
    density = np.exp(log_density - log_density.max(axis=0))
    return np.asarray(density / density.sum(axis=0))
