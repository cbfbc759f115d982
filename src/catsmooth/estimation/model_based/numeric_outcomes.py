"""Multilevel regression of a numeric outcome's subgroup means (an area-level model).

Each observed subgroup `x` contributes its weighted mean, with the sampling variance

    Var(mean_x) = dispersion_x * design_effect_x / kish_size_x.

The likelihood is Gaussian with the identity link. For a skewed, nonnegative outcome it is the gamma
quasi-likelihood with the log link, and the variance is also proportional to the squared mean.
Unlike a model of the logarithms, that estimates the mean itself under any distribution.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.design_covariance import estimate_covariance_from_groups
from catsmooth.data.design_effects import (
    compute_cluster_sizes,
    compute_kish_sizes,
    estimate_design_effects,
)
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.density.design_noise import DesignNoise
from catsmooth.errors import DataError
from catsmooth.estimation.model_based.model_sample import ModelSample
from catsmooth.estimation.queries.selection import CodeColumns
from catsmooth.multilevel.likelihoods import Gamma, Gaussian
from catsmooth.multilevel.noise import Noise
from catsmooth.multilevel.posterior import PredictorPosterior
from catsmooth.multilevel.solver import fit_multilevel

# A nonnegative outcome gets the log link if its skewness and its CV exceed these.
_MIN_SKEWNESS = 0.75
_MIN_COEFFICIENT_OF_VARIATION = 0.3
# Under the identity link, the outcome is scaled to this standard deviation to match the priors.
_STANDARD_DEVIATION = 1.2
# The minimum variance of the log dispersions between subgroups.
_MIN_HETEROGENEITY = 0.02
_PRIOR_DISPERSION_ITERATIONS = 10


class UnitValues(NamedTuple):
    """The mean and the variance of a value within each unit. A missing value's mean is NaN."""

    means: Floats
    variances: Floats


class _OutcomeScale(NamedTuple):
    """The link of an outcome `y`, and its standardization `(y - center) / scale`."""

    has_log_link: bool
    center: float
    scale: float


class MeanPosterior:
    """The posterior of the mean of `unit_values` in the distinct subgroups `codes`.

    Attributes:
        means: The estimate in each subgroup.
        variances: The variance of a single observation in each subgroup.
        has_log_link: Whether the model is the gamma quasi-likelihood with the log link.
        fits: The fitted model, as a list of one.
    """

    def __init__(
        self, sample: ModelSample, codes: CodeColumns, row_count: int, unit_values: UnitValues
    ) -> None:
        observations = sample.observations
        predictors = sample.sort_variables(list(codes))
        all_units = ObservationGroups.from_observations(observations)
        known_unit_mask = ~np.isnan(unit_values.means)
        known_row_mask = (
            sum_by_index(all_units.row, known_unit_mask * 1.0, len(observations.counts)) > 0
        )
        subgroups, row_subgroups = sample.group_rows(predictors, known_row_mask)
        if not len(subgroups):
            raise DataError(
                "No observation has both a value of the outcome and a subgroup. Name fewer columns."
            )
        all_unit_subgroups = row_subgroups[all_units.row]
        unit_indices = np.flatnonzero(all_unit_subgroups >= 0)
        units = all_units.take(unit_indices)
        unit_subgroups = all_unit_subgroups[unit_indices]
        weighted_counts = units.weight * units.count

        # Standardize the outcome.
        values, variances = unit_values.means[unit_indices], unit_values.variances[unit_indices]
        self.has_log_link, center, scale = _choose_scale(values, variances, weighted_counts)
        values = (values - center) / scale
        variances = variances / scale**2

        # Reduce each subgroup to its mean and that mean's precision, and fit the model to those.
        weight_sums = sum_by_index(unit_subgroups, weighted_counts)
        means = sum_by_index(unit_subgroups, weighted_counts * values) / weight_sums
        squared_weight_sums = sum_by_index(unit_subgroups, weighted_counts * units.weight)
        kish_sizes = compute_kish_sizes(weight_sums, squared_weight_sums)
        dispersions, within_statistic = _estimate_dispersions(
            units,
            unit_subgroups,
            values,
            variances,
            means,
            kish_sizes,
            is_relative=self.has_log_link,
        )
        all_values = np.zeros(len(all_unit_subgroups))
        all_values[unit_indices] = values
        design_effects = estimate_design_effects(
            observations, all_unit_subgroups, len(means), [all_values]
        )
        precisions = kish_sizes / dispersions / design_effects
        family = Gamma if self.has_log_link else Gaussian
        likelihood = family(means[:, None], precisions[:, None], within_statistic)
        kernels = sample.get_kernels(predictors, with_covariate=True)
        fit = fit_multilevel(kernels, subgroups, likelihood)
        assert isinstance(fit.likelihood, Gaussian)
        self.fits = [fit]

        # Under a survey design, the noise in posterior draws comes from the PSUs' residual totals.
        design_noise = None
        if observations.design is not None:
            fitted_means = self._apply_inverse_link(fit.predictor[:, 0])
            influence = (values - fitted_means[unit_subgroups]) / weight_sums[unit_subgroups]
            shape = len(all_unit_subgroups), len(means)
            influence_matrix = csr_array((influence, (unit_indices, unit_subgroups)), shape)
            score_derivatives = likelihood.precisions / fit.likelihood.dispersion
            if self.has_log_link:
                score_derivatives = score_derivatives / fitted_means[:, None]
            cluster_counts = compute_cluster_sizes(
                observations, all_unit_subgroups, len(means)
            ).cluster_count
            centered_totals = estimate_covariance_from_groups(observations, influence_matrix).matrix
            design_noise = DesignNoise(
                fit, centered_totals, score_derivatives, None, cluster_counts[:, None]
            )

        # Predict the requested subgroups. An unobserved one has the average dispersion.
        model_codes = sample.encode_rows(predictors, codes, row_count, with_covariate=True)
        self._predictor = PredictorPosterior(fit, model_codes, design_noise)
        self.means = center + scale * self._apply_inverse_link(self._predictor.mode[:, 0])
        self._derivatives = self.means if self.has_log_link else np.full(row_count, scale)
        dispersions = np.append(dispersions, np.average(dispersions, weights=kish_sizes))
        self.variances = (
            self._derivatives**2
            * fit.likelihood.dispersion
            * dispersions[self._predictor.observed_index]
        )

    def _apply_inverse_link(self, predictor: Floats) -> Floats:
        return np.exp(predictor) if self.has_log_link else predictor

    def draw_errors(self, draw_count: int, noise: Noise) -> Floats:
        """Return `(subgroup_count, draw_count)` errors in the means."""
        return self._derivatives[:, None] * self._predictor.draw_errors(draw_count, noise)[:, 0]


def _choose_scale(values: Floats, variances: Floats, weighted_counts: Floats) -> _OutcomeScale:
    """Return the link and the standardization that suit the outcome's overall distribution."""
    mean = float(np.average(values, weights=weighted_counts))
    variance = np.average((values - mean) ** 2 + variances, weights=weighted_counts)
    standard_deviation = max(float(np.sqrt(variance)), 1e-12 * abs(mean), 1e-150)
    skewness = np.average(((values - mean) / standard_deviation) ** 3, weights=weighted_counts)
    is_dispersed = standard_deviation > _MIN_COEFFICIENT_OF_VARIATION * mean
    if values.min() >= 0 and skewness > _MIN_SKEWNESS and is_dispersed:
        return _OutcomeScale(True, 0.0, mean)
    return _OutcomeScale(False, mean, standard_deviation / _STANDARD_DEVIATION)


def _estimate_dispersions(
    units: ObservationGroups,
    unit_subgroups: Ints,
    values: Floats,
    variances: Floats,
    means: Floats,
    kish_sizes: Floats,
    *,
    is_relative: bool,
) -> tuple[Floats, tuple[float, float]]:
    """Return the variance of one observation in each subgroup, and a statistic of their fit.

    The statistic is `(Pearson's chi-square within subgroups, its degrees of freedom)`.

    Args:
        values: Each unit's mean value, whose variance within the unit is `variances`.
        means: Each subgroup's weighted mean.
        is_relative: Divide each variance by the squared mean. A large value raises its subgroup's
            mean, so one factor of that square is the leave-one-out mean.
    """
    unit_means = means[unit_subgroups]
    squares = (values - unit_means) ** 2 + variances
    if is_relative:
        weight_sums = sum_by_index(unit_subgroups, units.weight * units.count)
        leverages = np.minimum(units.weight / weight_sums[unit_subgroups], 0.5)
        leave_one_out_means = (unit_means - leverages * values) / (1 - leverages)
        squares /= np.maximum(unit_means * np.maximum(leave_one_out_means, unit_means / 3), 1e-300)
    squared_weights = units.count * units.weight**2
    squared_weight_sums = sum_by_index(unit_subgroups, squared_weights)
    second_moments = sum_by_index(unit_subgroups, squared_weights * squares) / squared_weight_sums
    estimable_mask = (kish_sizes > 1.01) & ((means > 0) | (not is_relative))
    degrees_of_freedom = np.where(estimable_mask, kish_sizes - 1, 0)
    total_degrees = float(degrees_of_freedom.sum())
    varying_mask = (degrees_of_freedom > 0) & (second_moments > 1e-24)
    if not varying_mask.any():
        overall_mean = np.average(values, weights=units.count)
        overall_variance = np.average((values - overall_mean) ** 2, weights=units.count)
        return np.full(len(means), max(overall_variance, 1e-12)), (0.0, total_degrees)

    fourth_moments = (
        sum_by_index(unit_subgroups, squared_weights * squares**2) / squared_weight_sums
    )
    kurtosis = np.average(
        fourth_moments[varying_mask] / second_moments[varying_mask] ** 2,
        weights=degrees_of_freedom[varying_mask],
    )
    sample_variances = (
        second_moments
        * kish_sizes
        / np.maximum(degrees_of_freedom, 1e-2)
        * (degrees_of_freedom > 0)
    )
    dispersions = _moderate_variances(sample_variances, degrees_of_freedom, kurtosis, varying_mask)
    pearson_statistic = float(degrees_of_freedom @ (sample_variances / dispersions))
    return dispersions, (pearson_statistic, total_degrees)


def _moderate_variances(
    sample_variances: Floats, degrees_of_freedom: Floats, kurtosis: float, varying_mask: Bools
) -> Floats:
    """Return the sample variances, shrunk toward a common value as by Smyth (2004).

    The moderated variance is `(d_0 s_0^2 + d s^2) / (d_0 + d)`, where `s^2` is a sample variance,
    `d` is its degrees of freedom reduced for excess kurtosis, and the prior's `d_0` and `s_0^2` are
    estimated from all subgroups.
    """
    effective_degrees = degrees_of_freedom * 2 / max(kurtosis - 1, 2)
    # The prior's degrees of freedom match the variance of `log s^2` in excess of sampling noise.
    log_variances = np.log(sample_variances[varying_mask])
    noise = 2 / effective_degrees[varying_mask] + 2 / effective_degrees[varying_mask] ** 2
    weights = 1 / (noise + 0.5)
    mean_log_variance = np.average(log_variances, weights=weights)
    heterogeneity = np.average((log_variances - mean_log_variance) ** 2 - noise, weights=weights)
    prior_degrees = 2 / max(heterogeneity, _MIN_HETEROGENEITY)
    # The prior variance solves the likelihood equation of the scaled F distribution.
    prior_variance = np.average(sample_variances, weights=degrees_of_freedom)
    for _ in range(_PRIOR_DISPERSION_ITERATIONS):
        sums_of_squares = prior_degrees * prior_variance + effective_degrees * sample_variances
        moderated_variances = sums_of_squares / (prior_degrees + effective_degrees)
        prior_variance = np.average(
            sample_variances, weights=effective_degrees / moderated_variances
        )
    return moderated_variances
