"""A slow, plain NumPy implementation of the default caller for one marker, to test the kernels.

It shares only constants with them. The search uses every observation, as the kernels do in a small
cohort. Each ``update_*`` method returns its prior term, the log Occam factor of its parameters.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from numpy.linalg import inv, slogdet
from scipy.special import entr

from allelo.callers.default import genotype_frequencies, mixture, search
from allelo.callers.default.dtypes import N_LABELLINGS
from allelo.callers.default.genotype_frequencies import compute_hybrid_factor
from allelo.callers.default.initialisation import (
    MAX_OUTLIER_FRACTION,
    MIN_CLUSTER_COUNT,
    MIN_TAIL_COUNT,
    NULL_INTENSITY_DROP,
)
from allelo.callers.default.kernel_inputs import (
    MAX_HETEROZYGOSITY_RATIO,
    MIN_PLATE_SIZE,
)
from allelo.callers.default.kernels import em, expectation, locations, penalties, ranking, shapes
from allelo.callers.default.kernels.partitions import TAIL_MARGIN

NU = expectation.DEGREES_OF_FREEDOM
PRIOR_TAIL_FRACTIONS = np.array(shapes.PRIOR_TAIL_FRACTIONS)
CHANNELS = np.array([[-0.5, 1], [0.5, 1]])  # log2 A and B, from contrast and strength
DIRECTIONS = np.array([[-1, 0.5], [1, 0.5]])  # of an increase in one channel alone
LACKS_ALLELE = np.array([[False, True], [False, False], [True, False]])


def compute_softmax(scores):
    """Return normalised exponentials, at a tenth of the cost of SciPy's function."""
    return np.exp(scores - np.logaddexp.reduce(scores))


def to_matrices(moments):
    """Expand (xx, xy, yy) on the last axis to symmetric 2 x 2 matrices."""
    return np.asarray(moments)[..., [[0, 1], [1, 2]]]


def extract_diagonal_blocks(covariance):
    """Return the three 2 x 2 diagonal blocks of a 6 x 6 covariance."""
    return np.einsum("...gigj->...gij", covariance.reshape(*covariance.shape[:-2], 3, 2, 3, 2))


def compute_points(a, b, bias):
    """Return (contrast, strength) from scaled log2 intensities, minus each observation's bias."""
    x, y = b - a, (a + b) / 2
    terms = np.stack([np.ones_like(x), x, abs(x), y + 1.5, x * (y + 1.5)], axis=1)
    return np.stack([x, y], axis=1) - np.einsum("nt,nta->na", terms, bias)


@dataclass
class ReferenceMarker:
    """One marker's present points, with the sample effects of each.

    ``batch`` indexes each point's plate and ploidy. The batch ``sizes`` include missing points.
    ``heterozygosity`` is relative to Hardy-Weinberg, and ``odds`` to the cohort. The prior on
    genotype frequencies is for this marker's region and fraction of haploids.
    """

    points: np.ndarray
    batch: np.ndarray
    sizes: np.ndarray
    is_hemizygous: np.ndarray
    noise: np.ndarray
    heterozygosity: np.ndarray
    odds: np.ndarray
    weight: np.ndarray
    factors: np.ndarray
    prior: object
    frequency_weights: np.ndarray
    haploid_fraction: float
    thresholds: np.ndarray = field(init=False)

    def __post_init__(self):
        contrasts = self.prior.weights @ self.prior.means[:, :, 0]
        self.thresholds = (contrasts[:-1] + contrasts[1:]) / 2

    def reset_shifts(self, fit, n_factors):
        fit.loadings = np.zeros((n_factors, 3, 2))
        fit.loading_variance = np.zeros((n_factors, 3, 2, 2))
        for factor in range(n_factors):
            fit.loading_variance[factor] = extract_diagonal_blocks(
                self.prior.loading_covariance[factor]
            )
        variance = extract_diagonal_blocks(self.prior.plate_covariance) * (len(self.sizes) > 1)
        fit.shift = np.zeros((len(self.sizes), 3, 2))
        fit.shift_variance = np.array([variance] * len(self.sizes))

    def compute_residuals(self, fit):
        hemizygous = self.is_hemizygous[:, None, None] * fit.hemizygous_shift
        factor_shift = np.tensordot(self.factors[:, : len(fit.loadings)], fit.loadings, 1)
        return self.points[:, None] - fit.centre - hemizygous - fit.shift[self.batch] - factor_shift

    def evaluate_student(self, residuals, covariance):
        """Return the density of each point, and its weight in the M step."""
        xx, xy, _, yy = np.moveaxis(covariance.reshape(*covariance.shape[:-2], 4), -1, 0)
        x, y, variance = residuals[..., 0], residuals[..., 1], self.noise[:, None] ** 2
        determinant = xx * yy - xy**2
        distance = (yy * x**2 - 2 * xy * x * y + xx * y**2) / determinant / variance
        height = 1 / (2 * np.pi * np.sqrt(determinant) * variance)
        return height * (1 + distance / NU) ** -(NU / 2 + 1), (NU + 2) / (NU + distance)

    def evaluate_tails(self, fit, covariance):
        """Return the tail densities: shape (points, genotypes, channels)."""
        log_signal = fit.centre @ CHANNELS.T
        length = np.where(LACKS_ALLELE, log_signal[1], log_signal[[2, 0], [0, 1]]) - log_signal
        nonspecific = expectation.NONSPECIFIC_OFFSET, expectation.NONSPECIFIC_WIDTH
        weak_homozygote = expectation.WEAK_HOMOZYGOTE_OFFSET, expectation.WEAK_HOMOZYGOTE_WIDTH
        weak_heterozygote = (
            expectation.WEAK_HETEROZYGOTE_OFFSET,
            expectation.WEAK_HETEROZYGOTE_WIDTH,
        )
        aa, ab = [weak_homozygote, nonspecific], [weak_heterozygote, weak_heterozygote]
        middle, width = np.moveaxis([aa, ab, aa[::-1]], 2, 0) * length
        densities = [
            self.evaluate_student(
                self.compute_residuals(fit) - np.outer(middle[:, c], direction),
                covariance + width[:, c, None, None] ** 2 * np.outer(direction, direction),
            )[0]
            for c, direction in enumerate(DIRECTIONS)
        ]
        return np.stack(densities, axis=2)

    def run_e_step(self, fit):
        covariance = fit.covariance + fit.centre_variance + fit.shift_variance[self.batch]
        covariance = covariance + fit.loading_variance.sum(axis=0)
        core, fit.student_weight = self.evaluate_student(self.compute_residuals(fit), covariance)
        parts = np.dstack(
            [core * (1 - fit.tail.sum(axis=1)), self.evaluate_tails(fit, covariance) * fit.tail]
        )
        density = parts.sum(axis=2)
        a, b = fit.centre[2] @ [-0.5, 1], fit.centre[0] @ [0.5, 1]
        null_residuals = self.points[:, None] - [b - a, (a + b) / 2]
        null_covariance = np.diag(
            [expectation.NULL_CONTRAST_VARIANCE, expectation.NULL_STRENGTH_VARIANCE]
        )
        null, _ = self.evaluate_student(null_residuals, null_covariance)
        limit = (MAX_HETEROZYGOSITY_RATIO * self.heterozygosity).clip(max=1 - 1e-9)
        max_odds = limit / (1 - limit) * fit.weight[[0, 2]].sum() / fit.weight[1]
        odds_scale = np.minimum(self.odds, max_odds)[:, None] ** [0, 1, 0]
        odds_scale /= odds_scale @ fit.weight[:3, None]
        genotypes = density * odds_scale * fit.weight[:3] * (1 - fit.weight[3:].sum())
        uncalled = null ** [1, 0] * [1, expectation.OUTLIER_DENSITY] * fit.weight[3:]
        joint = np.hstack([genotypes, uncalled])
        posterior = joint / joint.sum(axis=1, keepdims=True)
        fit.posterior, fit.n_uncalled = posterior[:, :3], self.weight @ posterior[:, 3:]
        parts *= (self.weight[:, None] * fit.posterior / density)[:, :, None]
        fit.core, fit.n_tail = parts[:, :, 0], parts[:, :, 1:].sum(axis=0)
        fit.exposure = self.weight * fit.posterior.sum(axis=1) @ odds_scale
        return self.weight @ np.log(joint.sum(axis=1))

    def compute_weights(self, fit):
        return fit.core * fit.student_weight / self.noise[:, None] ** 2

    def solve_effect(self, fit, current, covariate, mean, covariance):
        """Return an effect's posterior mean and variance, its prior term and its log evidence.

        Each point is shifted by the effect times its ``covariate``. The prior's ``mean`` and
        ``covariance``, and then the results, may have a leading axis of components.
        """
        mass, mean = (
            self.compute_weights(fit) * covariate[:, None],
            mean.reshape(*covariance.shape[:-1]),
        )
        inverse = inv(fit.covariance)
        residuals = self.compute_residuals(fit) + covariate[:, None, None] * current
        precision = np.einsum("gh,g,gij->gihj", np.eye(3), covariate @ mass, inverse).reshape(6, 6)
        gradient = np.matvec(inverse, (mass[..., None] * residuals).sum(axis=0)).ravel()
        prior_precision = inv(covariance)
        variance = inv(prior_precision + precision)
        offset = np.matvec(variance, gradient - mean @ precision)
        prior_term = slogdet(variance @ prior_precision)[1] / 2
        prior_term -= np.vecdot(offset, np.matvec(prior_precision, offset)) / 2
        value = mean + offset
        gain = value @ gradient - np.vecdot(value, value @ precision) / 2
        value = value.reshape(*value.shape[:-1], 3, 2)
        return value, extract_diagonal_blocks(variance), prior_term, prior_term + gain

    def solve_shift(self, fit, current, covariate, prior_covariance):
        scaled = prior_covariance * np.exp(fit.sensitivity)
        value, variance, prior_term, _ = self.solve_effect(
            fit, current, covariate, np.zeros(6), scaled
        )
        fit.shift_distance += value.ravel() @ inv(prior_covariance) @ value.ravel()
        mass = covariate**2 @ self.compute_weights(fit)
        fit.shift_dof += np.einsum("g,gij,gji->", mass, inv(fit.covariance), variance)
        return value, variance, prior_term

    def update_loadings(self, fit):
        total = fit.shift_distance = fit.shift_dof = 0
        for f, current in enumerate(fit.loadings):
            fit.loadings[f], fit.loading_variance[f], prior_term = self.solve_shift(
                fit, current, self.factors[:, f], self.prior.loading_covariance[f]
            )
            total += prior_term
        return total

    def update_sensitivity(self, fit):
        previous, count = fit.sensitivity, locations.SENSITIVITY_COUNT
        fit.sensitivity = np.log((fit.shift_distance + count) / (fit.shift_dof + count))
        return -count / 2 * (np.exp(-previous) - 1 + previous)

    def update_plate_shifts(self, fit):
        total = 0
        for b in np.flatnonzero((self.sizes >= MIN_PLATE_SIZE) & (len(self.sizes) > 1)):
            fit.shift[b], fit.shift_variance[b], prior_term = self.solve_shift(
                fit, fit.shift[b], 1.0 * (self.batch == b), self.prior.plate_covariance
            )
            total += prior_term
        return total

    def update_centres(self, fit):
        prior, ones = self.prior, np.ones(len(self.points))
        centres, variances, prior_terms, scores = self.solve_effect(
            fit, fit.centre, ones, prior.means, prior.covariances
        )
        weights = compute_softmax(np.log(prior.weights) + scores)
        fit.centre = np.tensordot(weights, centres, 1)
        offsets = centres - fit.centre
        fit.centre_variance = np.tensordot(
            weights, variances + offsets[..., None] * offsets[:, :, None], 1
        )
        fit.prior_shape = to_matrices(np.tensordot(weights, prior.shapes, 1))
        total = weights @ (prior_terms + np.log(prior.weights)) + entr(weights).sum()
        if self.is_hemizygous.any():
            fit.hemizygous_shift, _, prior_term, _ = self.solve_effect(
                fit,
                fit.hemizygous_shift,
                self.is_hemizygous,
                np.zeros(6),
                prior.hemizygous_covariance,
            )
            total += prior_term
        return total

    def update_covariances(self, fit):
        prior_shape, residuals = fit.prior_shape, self.compute_residuals(fit)
        scatter = np.einsum("ng,ngi,ngj->gij", self.compute_weights(fit), residuals, residuals)
        dof = fit.core.sum(axis=0) ** 2 / (fit.core.sum(axis=0) + 1)
        excess = (scatter.diagonal(0, 1, 2) / prior_shape.diagonal(0, 1, 2)).sum(axis=0)
        ratio = (shapes.SCALE_COUNT + excess) / (shapes.SCALE_COUNT + dof.sum())
        fit.inflation = ratio[0]
        expected = prior_shape * np.sqrt(np.outer(ratio, ratio))
        n_total = shapes.SHAPE_COUNT + dof
        fit.covariance = (shapes.SHAPE_COUNT * expected + scatter) / n_total[:, None, None]
        relative = expected @ inv(fit.covariance)
        divergence = np.trace(relative, axis1=1, axis2=2) - 2 - slogdet(relative)[1]
        cost = shapes.SHAPE_COUNT / 2 * divergence + np.log1p(dof / shapes.SHAPE_COUNT)
        return -cost.sum() - shapes.SCALE_COUNT / 2 * (1 / ratio - 1 + np.log(ratio)).sum()

    def update_tails(self, fit):
        fit.count = fit.core.sum(axis=0) + fit.n_tail.sum(axis=1)
        is_pooled = LACKS_ALLELE[:, None] == LACKS_ALLELE
        n_tail = (is_pooled * (fit.n_tail - 1).clip(0)).sum(axis=1)
        n_total = (is_pooled * fit.count[:, None]).sum(axis=1)
        n_repeats = 1 + n_total / shapes.PRIOR_SCALING_SIZE
        expected = shapes.TAIL_COUNT * PRIOR_TAIL_FRACTIONS * n_repeats
        fraction = (n_tail + expected) / (n_total + shapes.TAIL_COUNT)
        fit.tail = fraction.clip(max=shapes.MAX_TAIL_FRACTION)
        ratio = fraction / PRIOR_TAIL_FRACTIONS
        return shapes.TAIL_COUNT * np.sum(PRIOR_TAIL_FRACTIONS * (np.log(ratio) + 1 - ratio))

    def update_weights(self, fit):
        n_called, n_prior = fit.count.sum(), shapes.FREQUENCY_COUNT
        discount = 1 / (1 + n_called / genotype_frequencies.MAX_EFFECTIVE_COUNT)
        observed = genotype_frequencies.compute_observed_frequencies(self.haploid_fraction)
        max_score = -discount * n_called * entr(fit.count / n_called).sum()
        scores = np.log(self.frequency_weights) + discount * np.log(observed) @ fit.count
        shrunken = (
            fit.count + n_prior * compute_softmax(scores) @ genotype_frequencies.FREQUENCY_GRID
        )
        weight = shrunken / (fit.exposure + n_prior)
        exponent = 1 + (shapes.MAX_FREQUENCY_EXPONENT - 1) * (1 - discount)
        n = fit.count.sum() + fit.n_uncalled.sum()
        pseudo_count = shapes.OUTLIER_COUNT * (1 + n / shapes.PRIOR_SCALING_SIZE)
        uncalled = (fit.n_uncalled + pseudo_count) / (n + shapes.OUTLIER_TOTAL)
        fit.weight = np.append(weight / weight.sum(), uncalled)
        return (
            exponent * np.logaddexp.reduce(scores - max_score)
            + max_score
            - discount * fit.count @ np.log(shrunken / (n_called + n_prior))
            + np.sum(shapes.OUTLIER_COUNT * np.log(uncalled) - shapes.OUTLIER_TOTAL * uncalled)
        )

    def compute_gaps(self, fit):
        deviation = np.sqrt(fit.covariance[:, 0, 0])
        return np.diff(fit.centre[:, 0]) / (deviation[1:] + deviation[:-1])

    def compute_penalty(self, fit):
        x = (fit.centre[:, 0] - self.thresholds.mean()) / np.ptp(self.thresholds)
        total = penalties.SIDE_PENALTY * max(max(x[0], -x[2]) + penalties.SIDE_MARGIN, 0) ** 2
        n_points = np.minimum(fit.count[1:], fit.count[:-1])
        coefficient = penalties.OVERLAP_PENALTY + penalties.OVERLAP_PER_POINT * n_points
        total += coefficient @ (penalties.MIN_CLUSTER_GAP - self.compute_gaps(fit)).clip(0) ** 2
        for channel, (none, one, two) in ([-0.5, 1], (2, 1, 0)), ([0.5, 1], (0, 1, 2)):
            for pair in [none, one], [none, two], [one, two]:
                difference = fit.centre[pair[1]] - fit.centre[pair[0]]
                rise = difference @ channel
                min_rise = penalties.MIN_INTENSITY_RISE * abs(difference[0]) + 0.05
                shortfall = -rise - 0.5 if pair[0] == one else 1 - rise / min_rise
                total += (
                    penalties.SPLIT_PER_POINT * np.clip(shortfall, 0, 1) * fit.count[pair].min()
                )
        return total

    def run_em(self, fit, n_steps):
        likelihood_weight = em.compute_likelihood_weight(self.sizes.sum())
        for _ in range(n_steps):
            batch_term = self.update_loadings(fit)
            prior_term = self.update_centres(fit)
            batch_term += self.update_plate_shifts(fit)
            prior_term += self.update_covariances(fit) + self.update_sensitivity(fit)
            prior_term += self.update_tails(fit)
            prior_term += self.update_weights(fit) - self.compute_penalty(fit)
            evidence = likelihood_weight * (self.run_e_step(fit) + batch_term) + prior_term
            fit.evidence_gain, fit.log_evidence = evidence - fit.log_evidence, evidence

    def start_run(self, labels, n_steps):
        """Fit from ``labels`` AA, AB, BB, or 3 for a tail. Weak central points start as nulls."""
        x = self.points[:, 0]
        log_max = self.points[:, 1] + abs(x) / 2
        is_central = np.digitize(x, self.thresholds) == 1
        labels = np.where((log_max < log_max.mean() - NULL_INTENSITY_DROP) & is_central, 4, labels)
        fit = SimpleNamespace(
            core=np.eye(5, 3)[labels] * self.weight[:, None],
            n_tail=self.weight[labels == 3].sum() / 4 * ~LACKS_ALLELE,
            student_weight=1,
            exposure=self.weight * (labels < 4) @ self.odds[:, None] ** [0, 1, 0],
            n_uncalled=np.array([self.weight[labels == 4].sum(), 0]),
            sensitivity=0,
            centre=self.prior.means[0],
            hemizygous_shift=np.zeros((3, 2)),
            covariance=to_matrices(self.prior.shapes[0]),
            log_evidence=0,
        )
        self.reset_shifts(fit, n_factors=0)
        self.run_em(fit, n_steps)
        return fit

    def resume_run(self, fit, n_steps, n_factors=0):
        self.reset_shifts(fit, n_factors)
        self.run_e_step(fit)
        self.run_em(fit, n_steps)
        return fit

    def list_initial_labels(self):
        """Return the distinct initial labels. The first are from the thresholds of the prior."""
        x, bound = self.points[:, 0], np.inf
        middle, quarter = (x.min() + x.max()) / 2, np.ptp(x) / 4
        quarters = np.array([middle - quarter, middle + quarter])
        thresholds = [self.thresholds, quarters]
        thresholds += [(middle, bound), (-bound, middle), (middle, middle)]
        thresholds += [(bound, bound), (-bound, -bound), (-bound, bound)]
        thresholds += [(x[x < middle].mean(), middle), (middle, x[x >= middle].mean())]
        labels = [np.digitize(x, pair) for pair in thresholds]
        is_between = abs(x[:, None] - quarters).min(axis=1) < TAIL_MARGIN * quarter
        labels.append(np.where(is_between, 3, labels[1]))
        return np.array(list(dict.fromkeys(map(tuple, labels))))

    def list_rival_labels(self, fit):
        """Return labels that give the occupied clusters other genotypes, or put AB in the tails."""
        own, x = tuple(np.flatnonzero(fit.count >= MIN_CLUSTER_COUNT)), self.points[:, 0]
        is_upper = x >= fit.centre[own, 0].mean()
        pairs = [(0, 1), (0, 2), (1, 2)] if len(own) == 2 else []
        labels = [np.where(is_upper, high, low) for low, high in pairs if (low, high) != own]
        if len(own) == 1:
            labels += [np.full(len(x), g) for g in range(3) if abs(g - own[0]) == 1]
        max_outliers = min(MIN_TAIL_COUNT, MAX_OUTLIER_FRACTION * fit.count.sum())
        if MIN_CLUSTER_COUNT <= fit.count.sum() - fit.count.max() < max_outliers:
            labels.append(np.full(len(x), fit.count.argmax()))
        if MIN_TAIL_COUNT <= fit.count[1] < fit.count.max():
            boundaries = (fit.centre[1:, 0] + fit.centre[:-1, 0]) / 2
            labels.append(np.array([0, 3, 2])[np.digitize(x, boundaries)])
        return labels

    def fit_close_rivals(self, fit):
        rivals = [
            self.start_run(labels, search.SCREENING_STEPS) for labels in self.list_rival_labels(fit)
        ]
        return [
            self.resume_run(rival, search.SEARCH_STEPS)
            for rival in rivals
            if extrapolate_evidence(rival) > fit.log_evidence - mixture.MAX_LOG_EVIDENCE_GAP
            and abs(rival.count - fit.count).sum() / 2 > search.MIN_RIVAL_CHANGE * fit.count[1]
        ]

    def is_resolved(self, fit):
        return (
            self.compute_gaps(fit).min() >= search.MIN_RESOLVED_GAP
            and fit.inflation <= search.MAX_RESOLVED_INFLATION
            and fit.weight[4] < search.MAX_RESOLVED_OUTLIERS
            and self.compute_penalty(fit) < search.MAX_RESOLVED_PENALTY
            and fit.evidence_gain < search.MAX_RESOLVED_GAIN
        )

    def call_genotypes(self):
        """Return (probability, fit) for each labelling, best first, and the points' posteriors."""
        first_labels, *other_labels = self.list_initial_labels()
        first, rivals = self.start_run(first_labels, search.SCREENING_STEPS), []
        if self.is_resolved(first) or self.is_resolved(self.resume_run(first, search.SEARCH_STEPS)):
            if not (rivals := self.fit_close_rivals(first)):
                self.resume_run(first, mixture.SETTLED_STEPS, self.factors.shape[1])
                return [(1, first)], first.posterior
            self.resume_run(first, search.SEARCH_STEPS)
            lead = first.log_evidence - max(rival.log_evidence for rival in rivals)
            is_pair = np.count_nonzero(first.count >= MIN_CLUSTER_COUNT) == 2
            if self.is_resolved(first) and is_pair and lead >= search.MIN_RESOLVED_LEAD:
                other_labels = []
        others = [self.start_run(labels, search.SCREENING_STEPS) for labels in other_labels]
        highest = max(fit.log_evidence for fit in [first, *others])
        others = [
            self.resume_run(fit, search.SEARCH_STEPS)
            for fit in others
            if extrapolate_evidence(fit) > highest - mixture.MAX_LOG_EVIDENCE_GAP
        ]
        fits = drop_duplicate_fits([first, *rivals, *others])[: mixture.N_REFINED]
        min_evidence = fits[0].log_evidence - mixture.MAX_LOG_EVIDENCE_GAP
        labellings = self.refine_labellings(
            [fit for fit in fits if fit.log_evidence > min_evidence]
        )
        return labellings, self.predict_genotypes(labellings)

    def refine_labellings(self, fits):
        for fit in fits:
            self.resume_run(fit, mixture.REFINING_STEPS, self.factors.shape[1])
        fits = drop_duplicate_fits(fits)[:N_LABELLINGS]
        log_evidence = np.array([fit.log_evidence for fit in fits])
        size_factor = self.sizes.sum() / (self.sizes.sum() + mixture.TEMPERATURE_HALF_SIZE)
        hybrid_factor = compute_hybrid_factor(self.prior.frequency_weights)
        temperature = 1 + (mixture.MAX_TEMPERATURE - 1) * size_factor * hybrid_factor
        odds = np.exp((log_evidence - log_evidence[0]) / temperature)
        odds = odds[odds >= mixture.MIN_LABELLING_ODDS]
        return list(zip(odds / odds.sum(), fits, strict=False))

    def predict_genotypes(self, labellings):
        total = 0
        for probability, fit in deepcopy(labellings):
            self.reset_shifts(fit, self.factors.shape[1])
            self.run_e_step(fit)
            for _ in range(mixture.SHIFT_STEPS):
                self.update_loadings(fit)
                self.update_plate_shifts(fit)
                self.run_e_step(fit)
            total += probability * fit.posterior
        return total


def extrapolate_evidence(fit):
    return fit.log_evidence + search.EXTRAPOLATED_STEPS * max(fit.evidence_gain, 0)


def drop_duplicate_fits(fits):
    """Return the fits best first, without those whose genotype counts match a better one's."""
    distinct_fits = []
    for fit in sorted(fits, key=lambda fit: -fit.log_evidence):
        limit = 1 + ranking.DUPLICATE_COUNT_TOLERANCE * fit.count.sum()
        if all(abs(fit.count - better.count).sum() > limit for better in distinct_fits):
            distinct_fits.append(fit)
    return distinct_fits
