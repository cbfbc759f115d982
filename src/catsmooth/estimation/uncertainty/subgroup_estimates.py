"""Smoothed and direct estimates of one quantity by subgroup, with intervals and benchmarking.

There are three kinds of interval:

- `"model"`: an equal-tailed empirical-Bayes credible interval.
- `"score"`: a confidence interval from the direct estimate, Wilson's or Student's.
- `"normal"`: the Wald interval around a smoothed proportion.

Benchmarking adds one constant `c` on the scale of the link `g`, `x' = g^-1(g(x) + c)`, so that
`sum_i weight_i x'_i` equals a known total.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from catsmooth.arrays import Floats, log
from catsmooth.data.design_effects import compute_effective_degrees_of_freedom
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.direct.estimators import DirectEstimates
from catsmooth.estimation.model_summary import ModelSummary
from catsmooth.estimation.uncertainty.delta_method import LinearizedPosterior, SparseMap
from catsmooth.estimation.uncertainty.intervals import (
    Bounds,
    compute_log_odds_ratio,
    compute_wald_interval,
    compute_wilson_interval,
    get_critical_value,
)
from catsmooth.multilevel.likelihoods import compute_logistic

Link = Literal["logit", "log", "identity"]
_BENCHMARK_NEWTON_STEPS = 60

# An outcome counts as rare if its lower bound is under this fraction of its upper bound.
_RARE_BOUND_RATIO = 0.1


@dataclass(frozen=True, eq=False)
class ReportedEstimates:
    """Independent direct estimates from an aggregated table: crude rates or published estimates.

    Attributes:
        count: The number of events in each estimate, if it is known.
    """

    value: Floats
    variance: Floats
    count: Floats | None = None

    def transform(self, value: Floats, linear_map: SparseMap) -> Self:
        """Return `value`, a function of these estimates whose Jacobian is `linear_map`."""
        count = None if self.count is None else linear_map.sum_unweighted(self.count)
        return type(self)(value, linear_map.propagate_variance(self.variance), count)


@dataclass(frozen=True, eq=False)
class SubgroupEstimates:
    """Smoothed estimates with their posterior and the corresponding direct estimates.

    Attributes:
        value: The smoothed estimates.
        posterior: None for the kernel estimators, which have no posterior.
        link: The scale on which the posterior is approximately normal: `"logit"` for a proportion,
            `"log"` for a positive number, and otherwise `"identity"`.
        limits: The minimum and the maximum possible value.
        weights: The weight of each estimate in the overall total, for benchmarking.
        exposure: For rates, the expected number of events at a rate of one.
    """

    value: Floats
    direct: DirectEstimates | ReportedEstimates
    posterior: LinearizedPosterior | None
    model: ModelSummary | None
    link: Link
    limits: tuple[float, float] = (-np.inf, np.inf)
    weights: Floats | None = None
    exposure: Floats | None = None

    @property
    def has_design(self) -> bool:
        """Whether the direct estimates come from a sample with a declared survey design."""
        return (
            isinstance(self.direct, DirectEstimates) and self.direct.observations.design is not None
        )

    def combine(self, linear_map: SparseMap) -> SubgroupEstimates:
        """Return the weighted sums of these estimates that `linear_map` defines."""
        return replace(
            self,
            value=linear_map.apply_to_vector(self.value),
            direct=self.direct.transform(linear_map.apply_to_vector(self.direct.value), linear_map),
            posterior=self.posterior and self.posterior.transform(linear_map),
            weights=None if self.weights is None else linear_map.sum_unweighted(self.weights),
            exposure=None if self.exposure is None else linear_map.sum_unweighted(self.exposure),
        )

    def get_model_critical_value(self, confidence: float) -> Floats:
        """Return the critical value: Student's under a survey design, otherwise the normal."""
        if not isinstance(self.direct, DirectEstimates):
            return get_critical_value(confidence)
        degrees_of_freedom = compute_effective_degrees_of_freedom(self.direct.observations)
        return get_critical_value(confidence, degrees_of_freedom)

    def compute_quantiles(self, z: Floats) -> Floats:
        """Return the posterior quantiles at the z-scores `z`, with shape `(n, value_count)`."""
        assert self.posterior is not None
        value, variance = self.value, self.posterior.variance
        if self.link == "identity":
            return (value + z * np.sqrt(variance)).clip(*self.limits)
        # By the delta method, the variance on the link scale is `variance / (dx / dg)^2`.
        derivative = self._differentiate_inverse_link(value)
        link_variance = variance / np.maximum(derivative**2, 1e-300)
        if self.link == "log":
            data_fraction = 0.0 if self.exposure is None else self.exposure * value * link_variance
            return value * np.exp(compute_log_odds_ratio(link_variance, 0.0, data_fraction, z))
        assert isinstance(self.direct, DirectEstimates)
        data_fraction = self.direct.kish_size * derivative * link_variance
        scaled_value = value * np.exp(
            compute_log_odds_ratio(link_variance, value, data_fraction, z)
        )
        return scaled_value / np.maximum(scaled_value + np.maximum(1 - value, 0), 1e-300)

    def compute_model_interval(self, confidence: float) -> Bounds:
        """Return equal-tailed credible intervals.

        A finite logit never gives probability 0, yet a rare outcome that was never observed may not
        occur at all. Its lower bound is therefore 0, and its complement's upper bound is 1.
        """
        z = self.get_model_critical_value(confidence)
        lower, upper = self.compute_quantiles(z * [[-1], [1]])
        if self.link == "logit":
            zero_mask = ~(self.direct.value > 0) & (lower < _RARE_BOUND_RATIO * upper)
            one_mask = ~(self.direct.value < 1) & (1 - upper < _RARE_BOUND_RATIO * (1 - lower))
            return np.where(zero_mask, 0, lower), np.where(one_mask, 1, upper)
        return lower, upper

    def compute_score_interval(self, confidence: float) -> Bounds:
        """Return Wilson's interval for direct proportions, or Student's for direct means.

        Each uses only its subgroup's observations and degrees of freedom.
        """
        direct = self.direct
        assert isinstance(direct, DirectEstimates)
        if self.link == "logit":
            degrees_of_freedom = direct.degrees_of_freedom if self.has_design else None
            z = get_critical_value(confidence, degrees_of_freedom)
            return compute_wilson_interval(
                np.nan_to_num(direct.value), direct.compute_effective_size(), z
            )
        t = get_critical_value(confidence, direct.degrees_of_freedom)
        half_width = t * np.sqrt(direct.variance)
        defined_mask = (direct.count > 1) & np.isfinite(half_width)
        lower = np.where(defined_mask, direct.value - half_width, -np.inf)
        upper = np.where(defined_mask, direct.value + half_width, np.inf)
        return lower.clip(*self.limits), upper.clip(*self.limits)

    def compute_normal_interval(self, confidence: float) -> Bounds:
        """Return the Wald interval around each smoothed proportion."""
        assert isinstance(self.direct, DirectEstimates)
        z = self.get_model_critical_value(confidence)
        return compute_wald_interval(self.value, self.direct.compute_effective_size(), z)

    def benchmark(self, total: float, weights: Floats) -> SubgroupEstimates:
        """Return the estimates, shifted equally on the link scale so `weights @ value == total`.

        The total is treated as exact, so the errors lose their component along that shift.
        """
        finite_mask = np.isfinite(self.value)
        weights = np.where(finite_mask, weights, 0)
        minimum, maximum = self.limits
        if not (weights.any() and minimum < total / weights.sum() < maximum):
            raise OptionError(
                Option("total", total, "--benchmark"),
                f" cannot be reached: the weights sum to {weights.sum():g}, and each estimate lies "
                f"between {minimum:g} and {maximum:g}.",
            )
        value = self._shift_to_total(total, weights)
        derivatives = self._differentiate_inverse_link(value)
        jacobian = _BenchmarkJacobian(
            scales=derivatives / np.fmax(self._differentiate_inverse_link(self.value), 1e-300),
            direction=derivatives / (weights @ derivatives),
            weights=weights,
        )
        posterior = self.posterior and self.posterior.transform(jacobian)
        return replace(self, value=np.where(finite_mask, value, np.nan), posterior=posterior)

    def _shift_to_total(self, total: float, weights: Floats) -> Floats:
        """Return the benchmarked values. The logit link needs Newton's method for the shift."""
        value = np.nan_to_num(self.value)
        if self.link == "identity":
            return value + (total - weights @ value) / weights.sum()
        if self.link == "log":
            return value * total / (weights @ value)
        logits = log(value) - log(1 - value)
        for _ in range(_BENCHMARK_NEWTON_STEPS):
            value = compute_logistic(logits)
            step = (total - weights @ value) / (weights @ self._differentiate_inverse_link(value))
            logits = logits + np.clip(step, -1, 1)
        return value

    def _differentiate_inverse_link(self, value: Floats) -> Floats:
        """Return the derivative of each value with respect to its image on the link scale."""
        if self.link == "identity":
            return np.ones(len(value))
        return value if self.link == "log" else value * (1 - value)


@dataclass(frozen=True, eq=False)
class _BenchmarkJacobian:
    """The Jacobian of benchmarking, `(I - direction weights') diag(scales)`."""

    scales: Floats
    direction: Floats
    weights: Floats

    def __call__(self, errors: Floats) -> Floats:
        errors = self.scales[:, None] * errors
        return errors - np.outer(self.direction, self.weights @ np.nan_to_num(errors))
