"""Likelihoods of the cells' linear predictors. Arrays are `(subgroup_count, outcome_count)`.

Counts need not be integers: under survey weights they are quasi-counts.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, override

import numpy as np

from catsmooth.arrays import Floats, log

_MAX_PREDICTOR = 200.0


class Derivatives(NamedTuple):
    """Each cell's log-likelihood up to a constant, its derivative, and its Fisher weight."""

    log_likelihood: Floats
    score: Floats
    weight: Floats


class Likelihood(ABC):
    """The distribution of the data in each cell, given its linear predictor.

    Attributes:
        name: The distribution and its link, in words.
        prior_scale: The multiplier of the priors' variances. A logit is a difference of two
            log-linear predictors, so its effects have twice their variance.
    """

    name: str
    prior_scale = 2.0
    has_rare_cells = True

    @abstractmethod
    def evaluate(self, predictor: Floats) -> Derivatives:
        """Return the log-likelihood and its derivatives at `predictor`."""

    @abstractmethod
    def get_saturated_predictor(self) -> Floats:
        """Return a finite predictor close to each cell's own data."""

    def get_univariate(self, predictor: Floats) -> tuple[Likelihood, Floats]:
        """Return each cell's likelihood with the other cells held fixed, and its predictor."""
        return self, predictor

    def update_dispersion(self, scores: Floats, information: Floats) -> Self:
        """Return the likelihood with its dispersion estimated again, if it has a free one."""
        return self


def compute_logistic(predictor: Floats) -> Floats:
    """Return `1 / (1 + exp(-predictor))`, without overflow or importing SciPy."""
    return 1 / (1 + np.exp(-predictor.clip(-_MAX_PREDICTOR, _MAX_PREDICTOR)))


def compute_softmax(predictor: Floats) -> Floats:
    """Return each row's probabilities. A row of minus infinity gives zeros."""
    odds = np.exp(predictor - np.maximum(predictor.max(axis=1, keepdims=True), -1e300))
    return odds / np.maximum(odds.sum(axis=1, keepdims=True), 1)


@dataclass(frozen=True)
class Binomial(Likelihood):
    """`successes ~ Binomial(successes + failures, logistic(predictor + offset))`."""

    successes: Floats
    failures: Floats
    offset: Floats | float = 0.0
    name = "binomial, logit link"

    @override
    def evaluate(self, predictor: Floats) -> Derivatives:
        logit = (predictor + self.offset).clip(-_MAX_PREDICTOR, _MAX_PREDICTOR)
        odds = np.exp(logit)
        complement = 1 / (1 + odds)
        probability = odds * complement
        return Derivatives(
            self.successes * np.log(probability) + self.failures * np.log(complement),
            self.successes * complement - self.failures * probability,
            (self.successes + self.failures) * probability * complement,
        )

    def drop_subgroup(self, subgroup: int) -> Binomial:
        """Return the likelihood without this subgroup's observations."""
        subgroup_mask = np.arange(len(self.successes))[:, None] != subgroup
        return Binomial(self.successes * subgroup_mask, self.failures * subgroup_mask, self.offset)

    @override
    def get_saturated_predictor(self) -> Floats:
        successes, failures = self.successes.sum(axis=0) + 0.5, self.failures.sum(axis=0) + 0.5
        smaller = np.minimum(successes, failures)
        padding = np.minimum(smaller / len(self.successes), 0.5) / smaller
        odds = (self.successes + padding * successes) / (self.failures + padding * failures)
        return np.log(odds) - self.offset


@dataclass(frozen=True)
class Multinomial(Likelihood):
    """`counts ~ Multinomial(subgroup total, softmax(predictor + offset))`.

    Attributes:
        offset: Minus infinity in a structural zero.
    """

    counts: Floats
    offset: Floats
    name = "multinomial, logit link"
    prior_scale = 1.0

    @override
    def evaluate(self, predictor: Floats) -> Derivatives:
        probability = compute_softmax(predictor + self.offset)
        expected = self.counts.sum(axis=1, keepdims=True) * probability
        log_likelihood = self.counts * np.log(np.maximum(probability, 1e-300))
        return Derivatives(log_likelihood, self.counts - expected, expected)

    def drop_subgroup(self, subgroup: int) -> Multinomial:
        """Return the likelihood without this subgroup's observations."""
        subgroup_mask = np.arange(len(self.counts))[:, None] != subgroup
        return Multinomial(self.counts * subgroup_mask, self.offset)

    @override
    def get_saturated_predictor(self) -> Floats:
        totals = self.counts.sum(axis=0) + 0.5
        padding = totals / totals.sum() * self.counts.shape[1]
        return np.log(self.counts + padding) - np.where(np.isfinite(self.offset), self.offset, 0)

    @override
    def get_univariate(self, predictor: Floats) -> tuple[Likelihood, Floats]:
        probability = compute_softmax(predictor + self.offset)
        is_free = (probability > 0) & (probability < 1)
        failures = self.counts.sum(axis=1, keepdims=True) - self.counts
        logit = np.where(is_free, log(probability) - np.log(np.maximum(1 - probability, 1e-300)), 0)
        return Binomial(self.counts * is_free, failures * is_free), logit


@dataclass(frozen=True)
class Poisson(Likelihood):
    """`counts ~ Poisson(exposure * exp(predictor))`.

    Attributes:
        exposure: The expected count at a predictor of zero. It is zero in a structural zero.
    """

    counts: Floats
    exposure: Floats
    prior_scale: float = 2.0
    name = "Poisson, log link"

    @override
    def evaluate(self, predictor: Floats) -> Derivatives:
        predictor = predictor.clip(-_MAX_PREDICTOR, _MAX_PREDICTOR)
        expected = self.exposure * np.exp(predictor)
        return Derivatives(self.counts * predictor - expected, self.counts - expected, expected)

    @override
    def get_saturated_predictor(self) -> Floats:
        return np.log((self.counts + 0.5) / (self.exposure + 0.5))


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """`means ~ N(predictor, dispersion / precisions)`, for each subgroup's sample mean.

    Attributes:
        precisions: The reciprocal of each mean's sampling variance.
        within: The Pearson statistic of the observations about their subgroups' means, and its
            degrees of freedom. If it is None, the precisions are known.
        dispersion: The estimated multiplier of the initial sampling variances.
    """

    means: Floats
    precisions: Floats
    within: tuple[float, float] | None = None
    dispersion: float = 1.0
    name = "Gaussian, identity link"
    has_rare_cells = False

    @override
    def evaluate(self, predictor: Floats) -> Derivatives:
        residuals, weight = self.means - predictor, self.precisions / self.dispersion
        return Derivatives(-weight * residuals**2 / 2, weight * residuals, weight)

    @override
    def get_saturated_predictor(self) -> Floats:
        return self.means

    @override
    def update_dispersion(self, scores: Floats, information: Floats) -> Self:
        """Return a copy whose dispersion is Pearson's statistic over its degrees of freedom."""
        if self.within is None:
            return self
        (statistic, degrees_of_freedom), weights = self.within, self.precisions / self.dispersion
        statistic += self.dispersion * float((scores**2 / weights).sum())
        degrees_of_freedom += float((information / weights).sum())
        # The initial variances count as one observation, so that the dispersion stays positive.
        return replace(self, dispersion=(statistic + 1) / (degrees_of_freedom + 1))


@dataclass(frozen=True)
class Gamma(Gaussian):
    """The quasi-likelihood of a right-skewed positive outcome, with mean `exp(predictor)`.

    A precision is the reciprocal of the squared coefficient of variation of a subgroup's mean.
    """

    name = "gamma quasi-likelihood, log link"

    @override
    def evaluate(self, predictor: Floats) -> Derivatives:
        predictor = predictor.clip(-_MAX_PREDICTOR, _MAX_PREDICTOR)
        ratio, shape = self.means * np.exp(-predictor), self.precisions / self.dispersion
        # The mean of the observed and the expected information is positive for a mean of zero,
        # and keeps a Newton step below 2.
        weight = shape * (1 + ratio) / 2
        return Derivatives(-shape * (ratio + predictor), shape * (ratio - 1), weight)

    @override
    def get_saturated_predictor(self) -> Floats:
        return np.log((self.precisions * self.means + 0.5) / (self.precisions + 0.5))
