"""Heavy-tailed effects: a scale mixture of an ordinary Gaussian and a few high-variance ones.

Each effect's mixture components are weighted by their evidence under its cavity distribution, the
predictive distribution from all other data. The mixture is then replaced by the Gaussian that
shrinks the effect equally far, so the rest of the solver sees only Gaussian priors.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.multilevel.likelihoods import Likelihood
from catsmooth.multilevel.priors import Priors

_MAX_ODDS, _MAX_VARIANCE = 0.12, 1e3
# Bounds the extra variance, relative to the mixture's own, where a cell has almost no information.
_MAX_EXTRA_RATIO = 6.0
_NEWTON_STEPS, _MAX_STEP = 3, 2.0


class Cavity(NamedTuple):
    """The distribution of a predictor, without its own effect and its own data."""

    mean: Floats
    variance: Floats


class UnivariateFit(NamedTuple):
    """The Laplace approximation of one predictor under a Gaussian prior.

    Attributes:
        score: The derivative of `log_evidence` in the prior mean.
        information: The negative of its second derivative.
    """

    mode: Floats
    log_evidence: Floats
    score: Floats
    information: Floats


@dataclass(frozen=True)
class MixtureApproximation:
    """The Gaussian approximation of each effect's mixture prior.

    Attributes:
        variance: The Gaussian prior variance that shrinks each effect as the mixture does.
        extra_variance: What uncertainty about the component adds to the prior noise of a draw.
        gradient_terms: `score^2` and `information`, averaged over the components and multiplied by
            the derivative of their variance in the ordinary one.
        tails: The tail components after one more update.
    """

    variance: Floats
    extra_variance: Floats
    gradient_terms: tuple[Floats, Floats]
    tails: TailComponents


def fit_univariate(likelihood: Likelihood, mean: Floats, variance: Floats) -> UnivariateFit:
    """Return each cell's fit under the prior `N(mean, variance)`, which may have a leading axis.

    Newton's method starts from the better of the prior mean and the data's own estimate.
    """
    saturated = likelihood.get_saturated_predictor()
    mean_derivatives = likelihood.evaluate(mean)
    saturated_derivatives = likelihood.evaluate(saturated)
    gain = saturated_derivatives.log_likelihood - mean_derivatives.log_likelihood
    use_saturated = gain > (saturated - mean) ** 2 / (2 * variance)
    shift = np.where(use_saturated, saturated - mean, 0)
    log_likelihood, score, weight = (
        np.where(use_saturated, *pair)
        for pair in zip(saturated_derivatives, mean_derivatives, strict=True)
    )
    for step_index in range(_NEWTON_STEPS):
        if step_index:
            log_likelihood, score, weight = likelihood.evaluate(mean + shift)
        step = ((variance * score - shift) / (1 + variance * weight)).clip(-_MAX_STEP, _MAX_STEP)
        shift += step
    log_likelihood += step * (score - weight * step / 2)
    log_evidence = log_likelihood - (shift**2 / variance + np.log1p(variance * weight)) / 2
    return UnivariateFit(
        mean + shift, log_evidence, shift / variance, weight / (1 + variance * weight)
    )


@dataclass(frozen=True)
class TailComponents:
    """The high-variance mixture components that one group of effects has in common.

    Attributes:
        odds: The odds of each against the ordinary component.
        variances: What each adds to a multiple of the ordinary variance.
        median_odds: The prior median odds of the first component. Each later component's are a
            fixed ratio of the previous component's odds.
        min_variances: The prior variances, which the data can only raise.
    """

    odds: Floats
    variances: Floats
    median_odds: float
    min_variances: Floats
    priors: Priors

    @classmethod
    def from_priors(cls, median_odds: float, scale: float, priors: Priors) -> TailComponents:
        """Return the components at their prior medians, with variances multiplied by `scale`."""
        variances = scale * np.array(priors.tail_variances)
        return cls(
            median_odds * np.cumprod([1, *priors.tail_ratios]),
            variances,
            median_odds,
            variances,
            priors,
        )

    def _fit_components(
        self, likelihood: Likelihood, cavity: Cavity, ordinary: Floats
    ) -> tuple[Floats, UnivariateFit]:
        """Return the variances and fits by component on the first axis, the ordinary one first."""
        tail_variances = (
            self.priors.tail_multiplier * ordinary + extra for extra in self.variances
        )
        variances = np.stack([ordinary, *tail_variances])
        return variances, fit_univariate(likelihood, cavity.mean, cavity.variance + variances)

    def _compute_responsibilities(self, fits: UnivariateFit) -> Floats:
        """Return each component's posterior probability: odds times evidence, normalized."""
        odds = np.exp(fits.log_evidence - fits.log_evidence.max(axis=0))
        odds[1:] *= self.odds.reshape(-1, *[1] * (odds.ndim - 1))
        return odds / odds.sum(axis=0)

    def fit_mixture(
        self, likelihood: Likelihood, cavity: Cavity, ordinary: Floats, step_size: float
    ) -> MixtureApproximation:
        """Return each effect's mixture, and the tails after an update scaled by `step_size`."""
        variances, fits = self._fit_components(likelihood, cavity, ordinary)
        responsibilities = self._compute_responsibilities(fits)
        weighted_information = responsibilities * np.maximum(fits.information, 1e-150)
        weighted_squares = responsibilities * fits.score**2
        information = weighted_information.sum(axis=0)
        score = (responsibilities * fits.score).sum(axis=0)
        score_variance = np.maximum(weighted_squares.sum(axis=0) - score**2, 0)
        mean_variance = (responsibilities * variances).sum(axis=0)
        derivatives = np.append(1, np.full(len(self.odds), self.priors.tail_multiplier))
        tail_statistics = (
            statistic[1:].reshape(len(self.odds), -1)
            for statistic in (responsibilities, weighted_squares, weighted_information)
        )
        return MixtureApproximation(
            (weighted_information * variances).sum(axis=0) / information,
            np.minimum(score_variance / information**2, _MAX_EXTRA_RATIO * mean_variance),
            (
                np.tensordot(derivatives, weighted_squares, 1),
                np.tensordot(derivatives, weighted_information, 1),
            ),
            self._update(step_size, *tail_statistics),
        )

    def _update(
        self,
        step_size: float,
        responsibilities: Floats,
        squared_scores: Floats,
        information: Floats,
    ) -> TailComponents:
        """Return the tails after a Newton step on the log odds and MacKay's on the variances."""
        priors, precision = self.priors, self.priors.tail_spread**-2
        excess = responsibilities - (self.odds / (1 + self.odds.sum()))[:, None]
        medians = np.append(self.median_odds, self.odds[:-1] * priors.tail_ratios)
        gradient = excess.sum(axis=1) - precision * np.log(self.odds / medians)
        curvature = np.minimum(np.vecdot(excess, excess), responsibilities.sum(axis=1)) + precision
        odds = self.odds * np.exp(step_size * gradient / (curvature + np.abs(gradient) / 2))
        squares = (
            self.variances**2 * squared_scores.sum(axis=1)
            + priors.tail_degrees_of_freedom * self.min_variances
        )
        targets = squares / (
            self.variances * information.sum(axis=1) + priors.tail_degrees_of_freedom
        )
        variances = (
            self.variances
            * (targets.clip(self.min_variances, _MAX_VARIANCE) / self.variances) ** step_size
        )
        return replace(self, odds=np.minimum(odds, _MAX_ODDS), variances=variances)

    def compute_mean_rate(self, likelihood: Likelihood, cavity: Cavity, ordinary: Floats) -> Floats:
        """Return each cell's `exp(predictor)`, averaged over the mixture's components."""
        fits = self._fit_components(likelihood, cavity, ordinary)[1]
        return (self._compute_responsibilities(fits) * np.exp(fits.mode.clip(-200, 200))).sum(
            axis=0
        )
