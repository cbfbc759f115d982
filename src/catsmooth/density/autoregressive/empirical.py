"""The two mixture components that put probability on individual training rows.

The *empirical component* is the empirical distribution of the rows under absolute discounting. It
accounts for exact duplicates. The *point masses* then correct frequent rows that the rest of the
mixture still underestimates.
"""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.density import Density

_EM_STEPS = 20
# The log-likelihood gain, in nats, that the empirical component must exceed to be included.
_MIN_GAIN = 2.0
_MAX_POINT_MASSES = 256
# A row gets a point mass if its proportion exceeds the estimate by this many standard errors.
_MIN_Z_SCORE = 2.5


def estimate_discount(rows: TrainingRows) -> float:
    """Return Ney's discount `n1 / (n1 + 2 n2)`, from the numbers of rows seen once and twice."""
    n1, n2 = (rows.counts == 1).sum(), (rows.counts == 2).sum()
    return float(np.clip((n1 + 1) / (n1 + 1 + 2 * n2), 0.3, 0.99))


def compute_retained_fractions(rows: TrainingRows, discount: float) -> Floats:
    """Return the fraction of each row's count that remains after subtracting `discount`.

    The empirical component is proportional to this fraction times the row's weighted count.
    """
    return 1 - discount / rows.counts


def score_held_out_empirical(rows: TrainingRows, discount: float) -> Floats:
    """Return each observation group's leave-one-out log probability in the empirical component."""
    counts, weighted_counts = rows.leave_one_out_counts
    discounted = rows.weighted_counts * compute_retained_fractions(rows, discount)
    held_out = weighted_counts * (1 - discount / np.maximum(counts, 1))
    totals = discounted.sum() - discounted[rows.observation_groups.row] + held_out
    return log(held_out / np.maximum(totals, np.maximum(held_out, 1e-300)))


class EmpiricalScores(NamedTuple):
    """The empirical component at each observation group or training example, as EM needs it.

    Attributes:
        log_probabilities: The leave-one-out log probability, conditional on the high-cardinality
            variables so that it is comparable with a network's.
        retained_fractions: The result of `compute_retained_fractions` for the row.
    """

    log_probabilities: Floats
    retained_fractions: Floats

    def estimate_weight(
        self, weighted_counts: Floats, log_model: Floats, initial_weight: float
    ) -> float:
        """Return the component's mixture weight by EM, or 0 if it gains at most `_MIN_GAIN`.

        Args:
            log_model: The log probabilities under the other component of the mixture.
        """
        weight, max_count = initial_weight, weighted_counts @ self.retained_fractions
        for _ in range(_EM_STEPS):
            responsibilities = compute_responsibilities(weight, self.log_probabilities, log_model)
            expected_count = np.clip(weighted_counts @ responsibilities, 1e-9, max_count)
            weight = float(expected_count / weighted_counts.sum())
        gains = np.logaddexp(np.log1p(-weight), np.log(weight) + self.log_probabilities - log_model)
        return weight if weighted_counts @ gains > _MIN_GAIN else 0.0


def compute_responsibilities(weight: float, log_empirical: Floats, log_model: Floats) -> Floats:
    """Return each row's posterior probability of the empirical component, given its `weight`."""
    log_odds = np.log(weight / (1 - weight)) + log_empirical - log_model
    return 0.5 + 0.5 * np.tanh(log_odds / 2)  # The logistic function, without importing scipy.


def fit_point_masses(rows: TrainingRows, density: Density, workers: Workers) -> tuple[Ints, Floats]:
    """Return the frequent rows that `density` significantly underestimates, and their point masses.

    Mixing the point masses with `density` raises each of those rows to its observed proportion.
    """
    effective_counts = rows.weighted_counts**2 / np.maximum(rows.squared_weights, 1e-300)
    candidates = np.argsort(-effective_counts.round(6), kind="stable")[:_MAX_POINT_MASSES]
    candidates = candidates[effective_counts[candidates] > _MIN_Z_SCORE**2]
    codes = rows.codes[candidates].astype(rows.space.code_dtype)
    observed = rows.weighted_counts[candidates] / rows.observation_count
    fitted = (
        np.exp(density.compute_log_probability(codes, workers).log) if len(candidates) else observed
    )
    # Half an observation is always reserved for the other rows.
    observed = observed * (1 - 0.5 / rows.effective_size)
    relative_errors = np.sqrt((1 - observed) / effective_counts[candidates])
    is_underestimated = observed - fitted > _MIN_Z_SCORE * observed * relative_errors
    observed, fitted = observed[is_underestimated], fitted[is_underestimated]
    density_weight = (1 - observed.sum()) / (1 - fitted.sum())
    return codes[is_underestimated], observed - density_weight * fitted
