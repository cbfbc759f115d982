"""Exponential families, which let one fitting algorithm serve classification and regression.

A score is a linear predictor. Scores and targets have the shape `(..., outputs, rows)`, and
weights `(..., 1, rows)`. Each link is canonical, so with respect to the scores the loss has the
gradient `weights * (mean - targets)` and the diagonal Hessian `weights * variance`.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, override

import numpy as np

from catsmooth.arrays import Floats

_MAX_LOG_MEAN = 40


class Outcomes(NamedTuple):
    """The mean outcome at each row, and the effective number of observations that it averages."""

    targets: Floats
    weights: Floats


class GlmFamily(ABC):
    """The response distribution and the canonical link of a generalized linear model."""

    @abstractmethod
    def apply_link(self, mean: Floats) -> Floats:
        """Return the scores whose expected outcome is `mean`."""

    @abstractmethod
    def compute_variance(self, mean: Floats) -> Floats:
        """Return the variance function at `mean`."""

    @abstractmethod
    def _compute_row_losses(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Return the loss of one observation at each row, and the mean that `scores` imply."""

    def compute_loss(self, scores: Floats, outcomes: Outcomes) -> tuple[float, Floats]:
        """Return the weighted negative log-likelihood, and the mean that `scores` imply."""
        losses, mean = self._compute_row_losses(scores, outcomes.targets)
        return float((losses * outcomes.weights).sum(dtype=np.float64)), mean

    def estimate_dispersion(self, scores: Floats, outcomes: Outcomes) -> float:
        """Return the variance of the outcomes as a multiple of the variance function."""
        return 1.0


class GaussianFamily(GlmFamily):
    """Squared error, with the identity link."""

    @override
    def apply_link(self, mean: Floats) -> Floats:
        return mean

    @override
    def compute_variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    @override
    def _compute_row_losses(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats]:
        return (scores - targets) ** 2 / 2, scores

    @override
    def estimate_dispersion(self, scores: Floats, outcomes: Outcomes) -> float:
        row_count = np.count_nonzero(outcomes.weights)
        return max(2 * self.compute_loss(scores, outcomes)[0] / row_count, 1e-10)


class PoissonFamily(GlmFamily):
    """The Poisson quasi-likelihood with the log link, for the mean of any nonnegative outcome."""

    @override
    def apply_link(self, mean: Floats) -> Floats:
        return np.log(mean)

    @override
    def compute_variance(self, mean: Floats) -> Floats:
        return mean

    @override
    def _compute_row_losses(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(np.minimum(scores, _MAX_LOG_MEAN))
        return mean - targets * scores, mean


class BinomialFamily(GlmFamily):
    """Two classes, with the logit link. The single output is the indicator of the second class."""

    @override
    def apply_link(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean))

    @override
    def compute_variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    @override
    def _compute_row_losses(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats]:
        # log(1 + e^s) = max(s, 0) + log(1 + e^-|s|), which cannot overflow.
        softplus = np.maximum(scores, 0) + np.log(1 + np.exp(-np.abs(scores)))
        return softplus - targets * scores, np.exp(scores - softplus)


class MultinomialFamily(GlmFamily):
    """Any number of classes, with one output per class and the softmax as the inverse link."""

    @override
    def apply_link(self, mean: Floats) -> Floats:
        return np.log(mean)

    @override
    def compute_variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    @override
    def _compute_row_losses(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats]:
        shifted_scores = scores - scores.max(axis=-2, keepdims=True)
        target_scores = np.einsum("...or,...or->...r", shifted_scores, targets)[..., None, :]
        mean = np.exp(shifted_scores, out=shifted_scores)
        normalizer = mean.sum(axis=-2, keepdims=True)
        mean /= normalizer
        return np.log(normalizer) - target_scores, mean
