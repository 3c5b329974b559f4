"""The distribution, over markers, of the frequencies of AA, AB and BB.

The distribution is a weight on each point of a fixed grid, so it assumes no mating design: a
backcross puts its weight on 1:1:0 and 0:1:1, doubled haploids on 1:0:1, and a population along the
Hardy-Weinberg curve.
"""

import numpy as np

from allelo.numerics.array_types import Array, Floats

MAX_EFFECTIVE_COUNT = 50.0
"""The limit of a marker's effective sample size, as its frequencies lie between grid points."""
DEFAULT_MARKER_COUNT = 8.0
"""The pseudo-count, in markers, of ``DEFAULT_WEIGHTS``."""
EXCESS_RATIO = 1.25
"""The multiple of Hardy-Weinberg heterozygosity that only the markers of a cross exceed."""
MIN_CROSS_FRACTION, EXCESS_EXPONENT = 0.08, 5
"""A cross has many such markers. Where their fraction is below this, they are more likely to be
faulty assays or merged clusters, and their weight falls as this power of the shortfall."""
_MIN_FREQUENCY = 3e-4
_EM_STEPS = 10
# The default probability of each minor allele frequency.
_MINOR_ALLELE_WEIGHTS = {
    0.002: 0.2,
    0.02: 0.08,
    0.06: 0.1,
    0.14: 0.16,
    0.25: 0.18,
    0.375: 0.17,
    0.5: 0.11,
}
# The same of each level of heterozygosity: -1 is none, 0 is Hardy-Weinberg and 1 is the maximum.
_HETEROZYGOSITY_WEIGHTS = {-1.0: 0.12, -0.5: 0.1, 0.0: 0.7, 0.45: 0.02, 1.0: 0.06}
_HYBRIDS_WITH_PARENTS = [0.025, 0.95, 0.025, 0.004]  # frequencies, then the default probability
_MIN_FREQUENCY_FOR_EXCESS = 0.1  # below it, the maximum is close to Hardy-Weinberg


def _build_grid() -> tuple[Floats, Floats]:
    """Return frequencies (points, 3) and default weights. Reversing the points swaps A and B."""
    rows = []
    for q, allele_weight in _MINOR_ALLELE_WEIGHTS.items():
        for level, level_weight in _HETEROZYGOSITY_WEIGHTS.items():
            if level <= 0 or q >= _MIN_FREQUENCY_FOR_EXCESS:
                ab = np.interp(level, [-1, 0, 1], [0, 2 * q * (1 - q), 2 * q])
                rows.append([1 - q - ab / 2, ab, q - ab / 2, allele_weight * level_weight])
    half = np.array([*rows, _HYBRIDS_WITH_PARENTS])
    grid = np.concatenate([half, half[::-1, [2, 1, 0, 3]]])
    frequencies = grid[:, :3].clip(_MIN_FREQUENCY)
    return frequencies / frequencies.sum(axis=1, keepdims=True), grid[:, 3] / grid[:, 3].sum()


FREQUENCY_GRID, DEFAULT_WEIGHTS = _build_grid()


def estimate_frequency_weights(weights: Floats, fits: Array) -> Floats:
    """Update the grid's ``weights`` by EM, from ``LABELLING`` records of the training markers.

    Each record counts in proportion to its probability. The result is symmetric in A and B.
    """
    counts = fits["count"].T.astype(float, order="C")
    log_likelihood = np.log(FREQUENCY_GRID) @ (counts / (1 + counts.sum(0) / MAX_EFFECTIVE_COUNT))
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=0))
    n_markers = np.zeros_like(weights)
    for _ in range(_EM_STEPS):
        n_markers = weights * (likelihood @ (fits["probability"] / (weights @ likelihood)))
        n_markers = (n_markers + n_markers[::-1]) / 2
        weights = n_markers + DEFAULT_MARKER_COUNT * DEFAULT_WEIGHTS
    # Discount one marker from each mirrored pair, so that no marker supports its own labelling.
    weights = (n_markers - 0.5).clip(0) + DEFAULT_MARKER_COUNT * DEFAULT_WEIGHTS
    allele_frequency = FREQUENCY_GRID @ [0, 0.5, 1]
    equilibrium = 2 * allele_frequency * (1 - allele_frequency)
    is_excess = FREQUENCY_GRID[:, 1] > EXCESS_RATIO * equilibrium
    excess_fraction = float((n_markers[is_excess].sum() + 0.5) / (n_markers.sum() + 1))
    weights[is_excess] *= min(excess_fraction / MIN_CROSS_FRACTION, 1) ** EXCESS_EXPONENT
    return np.asarray(weights / weights.sum())


def compute_hybrid_factor(weights: Floats) -> float:
    """Return the weight of markers where nearly all are AB, relative to a cross's; at most 1."""
    return min(float(weights[FREQUENCY_GRID[:, 1] > 0.9].sum()) / MIN_CROSS_FRACTION, 1.0)


def compute_observed_frequencies(haploid_fraction: float) -> Floats:
    """Return the grid as seen in samples of which ``haploid_fraction`` cannot be heterozygous."""
    moved = haploid_fraction * (FREQUENCY_GRID[:, [1]] - _MIN_FREQUENCY).clip(0)
    return np.asarray(FREQUENCY_GRID + moved * [0.5, -1, 0.5])
