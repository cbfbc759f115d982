"""Tail probabilities of a number given the rest of its row, from a robust regression."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import betaln, stdtr

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.bins import Bins
from catsmooth.predict.conditional.regression import ColumnPrediction, ColumnRegression
from catsmooth.predict.conditional.training_table import TrainingTable
from catsmooth.predict.outlier_detection.robust_column import compute_resolution
from catsmooth.predict.tuning import CONDITIONAL_TUNING
from catsmooth.predict.weighted_statistics import compute_weighted_quantiles

# The median absolute value of a standard normal variable.
_NORMAL_MEDIAN_ABSOLUTE = 0.6745
# The quantile levels of a normal distribution's mean and of one standard deviation on each side.
_ONE_SIGMA_LEVELS = (0.16, 0.5, 0.84)
_LOG_SCALE_BOUNDS = (-7, 3)
# The square of a larger statistic would overflow.
_MAX_STATISTIC = 1e150


class AsinhTransform(NamedTuple):
    """`asinh(x / scale)`, which is logarithmic well above `scale`. A scale of 0 is the identity."""

    scale: float

    @classmethod
    def fit(cls, values: Floats, weights: Floats) -> Self:
        """Return the asinh transform if it makes `values` more nearly normal, else the identity.

        The criterion is the normal log-likelihood with the Jacobian, of the 2nd to 98th percentile.
        """
        if len(values) < 2:
            return cls(0.0)
        percentiles = compute_weighted_quantiles(values, weights, np.linspace(0.02, 0.98, 97))
        if not np.ptp(percentiles):
            return cls(0.0)
        magnitudes = np.abs(percentiles[percentiles != 0])
        max_magnitude = float(magnitudes.max())
        has_both_signs = percentiles[0] < 0 < percentiles[-1]
        scale = float(np.median(magnitudes) if has_both_signs else magnitudes.min())
        scale = max(scale, 1e-9 * max_magnitude)
        normalized, candidate = percentiles / max_magnitude, cls(scale / max_magnitude)
        transformed_std = max(float(candidate.apply(normalized).std()), 1e-300)
        mean_log_jacobian = np.log(candidate.differentiate(normalized)).mean()
        gain = np.log(normalized.std() / transformed_std) + mean_log_jacobian
        return cls(scale if gain > CONDITIONAL_TUNING.min_transform_gain else 0.0)

    def apply(self, values: Floats) -> Floats:
        """Return the transformed `values`."""
        if not self.scale:
            return values
        with np.errstate(over="ignore"):
            return np.arcsinh((values / self.scale).clip(-1e300, 1e300))

    def invert(self, transformed: Floats) -> Floats:
        """Return `transformed` in the original units."""
        return self.scale * np.sinh(transformed.clip(-300, 300)) if self.scale else transformed

    def differentiate(self, values: Floats) -> Floats:
        """Return the derivative of the transform at `values`."""
        return 1 / np.hypot(self.scale, values) if self.scale else np.ones(len(values))


class TailEvidence(NamedTuple):
    """The comparison of some values with their conditional distributions.

    Attributes:
        median: The conditional median, in the column's units.
        probability: The two-sided tail probability of the value.
        log_ratio: The log likelihood ratio of "an error replaced the true value" to "this is the
            true value".
    """

    median: Floats
    probability: Floats
    log_ratio: Floats


class ResidualDistribution(NamedTuple):
    """A two-piece Student's t for the scaled residuals, with a scale on each side of the median."""

    median: float
    lower_scale: float
    upper_scale: float
    degrees_of_freedom: float

    def compute_statistics(
        self, values: Floats, prediction: ColumnPrediction, min_scales: Floats
    ) -> tuple[Floats, Floats]:
        """Return the absolute t statistics, and their scales plus `min_scales` in quadrature."""
        residuals = values - prediction.mean - self.median * prediction.scale
        side_scales = np.where(residuals < 0, self.lower_scale, self.upper_scale)
        scales = np.hypot(side_scales * prediction.scale, min_scales)
        with np.errstate(over="ignore"):
            return np.minimum(np.abs(residuals) / scales, _MAX_STATISTIC), scales


def _compute_t_log_density(statistics: Floats, scales: Floats | float, degrees: float) -> Floats:
    """Return the log density of a scaled Student's t with `degrees` degrees of freedom."""
    log_normalizer = betaln(degrees / 2, 0.5) + math.log(degrees) / 2
    return -(degrees + 1) / 2 * np.log1p(statistics**2 / degrees) - log_normalizer - np.log(scales)


@dataclass(eq=False)
class TailModel:
    """One numeric column's conditional distribution, fitted so that gross errors do not distort it.

    A value is either true, with a Student's t residual, or an error from a Cauchy distribution with
    the column's median and spread. Both distributions apply to the transformed value.
    """

    regression: ColumnRegression
    transform: AsinhTransform
    bins: Bins

    def __post_init__(self) -> None:
        values, weights = self.regression.values, self.regression.weights
        low, self._median, high = compute_weighted_quantiles(values, weights, _ONE_SIGMA_LEVELS)
        self._spread = float((high - low) / 2 or np.ptp(values) or 1)
        self._residual_distribution = self._fit_residual_distribution()

    @classmethod
    def fit(
        cls,
        table: TrainingTable,
        column_index: int,
        row_indices: Ints,
        transform: AsinhTransform,
        workers: Workers,
    ) -> Self:
        """Return the model of one column of `table`, whose values `transform` has been applied to.

        The regression is refitted without its extreme residuals while they dominate the loss.
        """
        tuning, fit_mask = CONDITIONAL_TUNING, np.ones(len(row_indices), bool)
        for _ in range(tuning.max_robust_fits):
            regression = ColumnRegression.fit(table, column_index, row_indices, fit_mask, workers)
            errors = np.abs(regression.values - regression.held_out.mean)
            errors /= errors.max() or 1
            median, min_cutoff = compute_weighted_quantiles(
                errors, regression.weights, (0.5, 1 - tuning.max_trimmed_fraction)
            )
            cutoff = max(tuning.extreme_residual * median / _NORMAL_MEDIAN_ABSOLUTE, min_cutoff)
            losses = errors**2 * regression.weights * fit_mask
            fit_mask = errors <= cutoff
            is_robust = losses[~fit_mask].sum() <= tuning.max_extreme_loss_fraction * losses.sum()
            if is_robust or fit_mask.sum() < 2:
                break
        schema = table.observations.schema
        return cls(regression, transform, schema.bins[schema.numeric_indices[column_index]])

    def compute_evidence(self, values: Floats, prediction: ColumnPrediction) -> TailEvidence:
        """Return the evidence on `values`, in the column's units, given the regression's output."""
        transformed, distribution = self.transform.apply(values), self._residual_distribution
        min_scales = self._compute_min_scales(values)
        statistics, scales = distribution.compute_statistics(transformed, prediction, min_scales)
        degrees = distribution.degrees_of_freedom
        inlier_log_density = _compute_t_log_density(statistics, scales, degrees)
        return TailEvidence(
            median=self.transform.invert(prediction.mean + distribution.median * prediction.scale),
            probability=2 * stdtr(degrees, -statistics),
            log_ratio=self._compute_error_log_density(transformed) - inlier_log_density,
        )

    def _compute_min_scales(self, values: Floats) -> Floats:
        """Return the standard deviation of the rounding error after the transform, with a floor."""
        rounding_std = compute_resolution(self.bins) / math.sqrt(12)
        floor = CONDITIONAL_TUNING.min_residual_scale * self._spread
        return np.hypot(rounding_std * self.transform.differentiate(values), floor)

    def _compute_error_log_density(self, transformed: Floats) -> Floats:
        """Return the Cauchy log density of gross errors."""
        with np.errstate(over="ignore"):
            statistics = np.abs(transformed - self._median) / self._spread
        return _compute_t_log_density(np.minimum(statistics, _MAX_STATISTIC), self._spread, 1)

    def _fit_residual_distribution(self) -> ResidualDistribution:
        """Return the maximum-likelihood fit to the held-out residuals, allowing for errors."""
        regression, contamination = self.regression, CONDITIONAL_TUNING.contamination
        values, weights, prediction = regression.values, regression.weights, regression.held_out
        median = float(compute_weighted_quantiles(regression.scaled_residuals, weights, 0.5))
        min_scales = self._compute_min_scales(self.transform.invert(values))
        log_error_terms = math.log(contamination) + self._compute_error_log_density(values)

        def compute_loss(log_parameters: Floats) -> float:
            candidate = ResidualDistribution(median, *np.exp(log_parameters))
            statistics, scales = candidate.compute_statistics(values, prediction, min_scales)
            log_densities = _compute_t_log_density(statistics, scales, candidate.degrees_of_freedom)
            log_mixture = np.logaddexp(log_densities + math.log1p(-contamination), log_error_terms)
            return -float(np.average(log_mixture + math.log(self._spread), weights=weights))

        degrees_bounds = np.log(CONDITIONAL_TUNING.degrees_of_freedom_range)
        bounds = [_LOG_SCALE_BOUNDS, _LOG_SCALE_BOUNDS, degrees_bounds]
        result = minimize(compute_loss, [0, 0, 2], method="L-BFGS-B", bounds=bounds)
        return ResidualDistribution(median, *np.exp(result.x))
