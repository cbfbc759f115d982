"""A weakly penalized linear correction to a smoothed conditional, refitted for each imputation.

Smoothing shrinks weak associations, which improves predictions but biases an analysis of imputed
data. The correction's score equations restore each two-way association of the observed rows.
Refitting it under Bayesian bootstrap weights propagates the uncertainty of those associations.
"""

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.predict.families import GlmFamily, Outcomes
from catsmooth.predict.ridge_glm import RidgeGlm
from catsmooth.predict.tuning import CONDITIONAL_TUNING, TUNING


def draw_bootstrap_weights(
    observations: Observations, rng: np.random.Generator, variance: float = 1.0
) -> Floats:
    """Return a weight for each row, by Rubin's Bayesian bootstrap of observations or clusters.

    The weights sum to the effective sample size. Each observation's factor has this `variance`.
    """
    observation_groups = ObservationGroups.from_observations(observations)
    if observation_groups.cluster is None:
        counts = rng.gamma(observation_groups.count / variance)
    else:
        cluster_index = np.unique(observation_groups.cluster, return_inverse=True)[1]
        cluster_factors = rng.gamma(1 / variance, size=cluster_index.max() + 1)
        counts = observation_groups.count * cluster_factors[cluster_index]
    weights = np.maximum(observation_groups.sum_weights_by_row(counts), 1e-30)
    return weights * (observations.effective_size / weights.sum())


class LinearCorrection:
    """A ridge GLM whose offset is the smoothed model's held-out score.

    Args:
        features: `(rows, features)`, without NaN.
        targets, offsets: `(outputs, rows)`.
        row_indices: The index of each row among the training rows.
        weights: Those rows' weights before the bootstrap.
        variable_count: The number of variables that the features encode. The prior variance is
            divided among them.
    """

    def __init__(
        self,
        features: Floats,
        family: GlmFamily,
        targets: Floats,
        offsets: Floats,
        row_indices: Ints,
        weights: Floats,
        variable_count: int,
    ) -> None:
        self.row_indices, self.targets = row_indices, targets.astype(np.float32)
        mean = ((targets @ weights + 0.5) / (weights.sum() + 1))[:, None]
        self.glm = RidgeGlm([_append_constant(features)], 0, family, mean, 2 * weights, offsets)
        self.penalty = np.array([max(variable_count / CONDITIONAL_TUNING.correction_variance, 1)])
        # Each bootstrap fit starts from the fit with the original weights.
        zeros = np.zeros((1, len(targets), features.shape[1] + 1))
        self.initial_coefficients = self._fit(weights, zeros)

    def fit_coefficients(self, bootstrap_weights: Floats) -> Floats:
        """Return the coefficients `(outputs, features + 1)` under weights for all training rows."""
        return self._fit(bootstrap_weights[self.row_indices], self.initial_coefficients)[0]

    def compute_training_scores(self, coefficients: Floats) -> Floats:
        """Return the correction `(rows, outputs)` at the rows that it was fitted to."""
        return self.glm.blocks[0] @ coefficients.T

    def _fit(self, weights: Floats, initial_coefficients: Floats) -> Floats:
        """Return the coefficients `(1, outputs, features + 1)` under the row `weights`."""
        outcomes = Outcomes(self.targets[None], weights[None, None].astype(np.float32))
        # The tolerance is relative to a loss that grows with the sample size.
        tolerance = CONDITIONAL_TUNING.correction_tolerance / max(float(weights.sum()), 1)
        return self.glm.fit(outcomes, self.penalty, initial_coefficients, tolerance).coefficients


def compute_correction(coefficients: Floats, features: Floats) -> Floats:
    """Return the correction `(rows, outputs)` at new rows."""
    return _append_constant(features) @ coefficients.T


def _append_constant(features: Floats) -> Floats:
    constant = np.full(len(features), TUNING.intercept_scale)
    return np.column_stack([features, constant]).astype(np.float32)
