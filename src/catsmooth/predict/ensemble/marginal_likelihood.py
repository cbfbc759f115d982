"""Selects the ensemble's ARD weights by the marginal likelihood of a Gaussian process."""

import numpy as np
lazy from scipy.linalg import blas, lapack
lazy from scipy.optimize import minimize

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.predict.ensemble.covariate_patterns import CovariatePatterns
from catsmooth.predict.ensemble.embedding import Embedding
from catsmooth.predict.ensemble.metric import ArdMetric, RationalQuadraticKernel
from catsmooth.predict.families import Outcomes
from catsmooth.predict.tuning import TUNING

# Keeps a kernel matrix positive definite, however many observations a pattern has.
DIAGONAL_JITTER = 1e-8
_MAX_LOG_WEIGHT = 12
_MAX_EFFECTIVE_OUTPUTS = 3


def select_metric(
    patterns: CovariatePatterns, embedding: Embedding, points: Floats, rng: np.random.Generator
) -> tuple[ArdMetric, float]:
    """Return the MAP metric, and one observation's noise variance relative to the signal variance.

    The parameters `x = (x0, x1, z)` have a `z` for each variable and then for each coordinate:

        log weight = log default_weight + x0 + variable_scale z[variable]
                     + coordinate_scale z[coordinate]
        log noise = x1

    The priors are `x0 ~ N(0, 2)`, `x1 ~ N(0, 10)` and Student's t for each `z`. Under
    `default_weight`, two random points have a mean distance of 1.
    """
    variable_index, variable_count = embedding.variable_index, len(embedding.schema.level_counts)
    degrees = TUNING.ard_prior_degrees_of_freedom
    unit_metric = ArdMetric(np.ones(len(variable_index)), embedding.hamming_count)
    variances = unit_metric.compute_variances(points, patterns.weights)
    default_weight = 1 / max(2 * float(variances.sum()), 1e-12)
    variable_scale = TUNING.categorical_ard_prior_scale
    if embedding.continuous_count:
        variable_scale = TUNING.mixed_ard_prior_scale
    # A variable's only coordinate needs no separate deviation.
    coordinate_counts = np.bincount(variable_index, minlength=variable_count)
    coordinate_scale = TUNING.categorical_ard_prior_scale * (coordinate_counts[variable_index] > 1)
    likelihood = _build_likelihood(patterns, points, rng)

    def build_metric(x: Floats) -> ArdMetric:
        variable_z, coordinate_z = x[2 : 2 + variable_count], x[2 + variable_count :]
        log_factors = (
            x[0] + variable_scale * variable_z[variable_index] + coordinate_scale * coordinate_z
        )
        weights = default_weight * np.exp(np.minimum(log_factors, _MAX_LOG_WEIGHT))
        return ArdMetric(weights, embedding.hamming_count)

    def compute_objective(x: Floats) -> tuple[float, Floats]:
        loss, weight_gradient, noise_gradient = likelihood.compute_loss(
            build_metric(x), np.exp(x[1])
        )
        z = x[2:]
        loss += x[0] ** 2 / 4 + x[1] ** 2 / 20 + (degrees + 1) / 2 * np.log1p(z**2 / degrees).sum()
        variable_gradient = np.bincount(variable_index, weight_gradient, variable_count)
        z_gradient = np.append(
            variable_scale * variable_gradient, coordinate_scale * weight_gradient
        )
        z_gradient += (degrees + 1) * z / (degrees + z**2)
        global_gradient = [weight_gradient.sum() + x[0] / 2, noise_gradient + x[1] / 10]
        return loss, np.append(global_gradient, z_gradient)

    x = np.append([0.0, -1.0], np.zeros(variable_count + len(variable_index)))
    if likelihood.effective_output_count:
        bounds = [(-7, 5), (-10, 5)] + [(-20, 20)] * (len(x) - 2)
        options = {"maxiter": TUNING.marginal_likelihood_iterations}
        x = minimize(
            compute_objective, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
    return build_metric(x), float(np.exp(x[1]))


def _build_likelihood(
    patterns: CovariatePatterns, points: Floats, rng: np.random.Generator
) -> GaussianProcessLikelihood:
    """Return the marginal likelihood of a sample of the patterns."""
    sample = _sample_patterns(patterns, rng)
    outcomes = Outcomes(*(array[:, sample] for array in patterns.outcomes))
    squares = sum_by_index(
        patterns.pattern_index, patterns.data.rows.weighted_counts * patterns.output_value**2
    )
    sum_of_squares = float(squares[sample].sum()) * patterns.weight_scale
    return GaussianProcessLikelihood(points[sample], outcomes, sum_of_squares)


def _sample_patterns(patterns: CovariatePatterns, rng: np.random.Generator) -> Ints:
    """Return a sample without replacement that favors rare classes, which are most informative."""
    sampling_weights: Floats = np.ones(len(patterns))
    if patterns.class_count:
        row_weights = patterns.class_proportions[patterns.data.labels] ** -0.5
        sampling_weights = sum_by_index(patterns.pattern_index, row_weights)
    feature_count = patterns.features.codes.shape[1]
    sample_size = np.clip(max(len(patterns) // 10, feature_count), *TUNING.marginal_likelihood_rows)
    return np.argsort(rng.exponential(size=len(patterns)) / sampling_weights)[:sample_size]


class GaussianProcessLikelihood:
    """The negative log marginal likelihood of the outcomes, with the signal variance profiled out.

    Let `n` observations lie at `u` points, with centered mean targets `Y` and the within-point sum
    of squares `S`. With `A = K + diag(noise / weights)`, the loss is

        outputs / 2 * (n log(tr(Y' A^-1 Y) + S / noise) + log|A| + (n - u) log noise)

    Args:
        sum_of_squares: The weighted sum of the individual observations' squared outcomes.

    Attributes:
        effective_output_count: `outputs` in the formula. It is 0 if the outcomes are constant.
    """

    def __init__(self, points: Floats, outcomes: Outcomes, sum_of_squares: float) -> None:
        self.points, self.weights = points, outcomes.weights[0]
        targets = outcomes.targets
        self.sample_size = max(self.weights.sum(), len(self.weights))
        mean = targets @ self.weights / self.weights.sum()
        self.targets = targets.T - mean
        self.within_squares = max(sum_of_squares - float((targets**2 @ self.weights).sum()), 0)
        has_variation = self.within_squares > 1e-9 * sum_of_squares or np.ptp(targets, axis=1).any()
        self.effective_output_count = float(has_variation)
        if len(mean) > 1:
            # Class indicators are correlated, so they count as the effective rank of their
            # covariance C, which is tr(C)^2 / tr(C^2).
            covariance = np.diag(mean) - np.outer(mean, mean)
            effective_rank = covariance.trace() ** 2 / max((covariance**2).sum(), 1e-300)
            self.effective_output_count *= min(_MAX_EFFECTIVE_OUTPUTS, effective_rank)

    def compute_loss(self, metric: ArdMetric, noise: float) -> tuple[float, Floats, float]:
        """Return the loss, and its derivatives in the log ARD weights and in `log(noise)`."""
        points, exponent = metric.scale_points(self.points), TUNING.regression_kernel_exponent
        distances = metric.compute_pairwise_distances(points)
        covariance = RationalQuadraticKernel(1, exponent).compute_weights(distances)
        kernel_derivative = covariance / (1 + distances / exponent)  # -dK/dd
        covariance[np.diag_indices(len(covariance))] += noise / self.weights + DIAGONAL_JITTER
        inverse_factor = compute_inverse_cholesky(covariance)
        coefficients = inverse_factor.T @ (inverse_factor @ self.targets)
        log_determinant = -2 * np.log(inverse_factor.diagonal()).sum()
        quadratic = max((coefficients * self.targets).sum() + self.within_squares / noise, 1e-300)
        replicate_count = self.sample_size - len(self.weights)
        loss = (
            self.sample_size * np.log(quadratic) + log_determinant + replicate_count * np.log(noise)
        )

        # The derivative in A is G = A^-1 - (n / quadratic) W W', where W = A^-1 Y. It is symmetric,
        # so only its lower triangle is formed, with zeros above.
        inverse = lapack.dlauum(inverse_factor, lower=True, overwrite_c=True)[0]
        matrix_gradient = blas.dsyrk(
            -self.sample_size / quadratic, coefficients, 1, inverse, lower=True, overwrite_c=True
        )
        noise_gradient = noise * matrix_gradient.diagonal() @ (1 / self.weights) + replicate_count
        noise_gradient -= self.sample_size * self.within_squares / (noise * quadratic)

        # After the chain rule through the kernel, each Euclidean coordinate x needs
        # sum_ik G_ik (x_i - x_k)^2 = (G 1 + G' 1)' x^2 - 2 x' G x.
        matrix_gradient *= kernel_derivative.T
        x = points.augmented[:, :-2]
        gradient_times_x = blas.dtrmm(1, matrix_gradient, x.T, side=1, lower=True).T
        marginal_sums = matrix_gradient.sum(axis=0) + matrix_gradient.sum(axis=1)
        euclidean_sums = np.einsum("r,rc,rc->c", marginal_sums, x, x)
        euclidean_sums -= 2 * np.einsum("rc,rc->c", x, gradient_times_x)
        hamming_sums = [
            (matrix_gradient.T * (levels[:, None] != levels)).sum()
            for levels in points.hamming_levels
        ]
        hamming_weights = metric.weights[metric.euclidean_count :]
        weight_gradient = -2 * np.append(euclidean_sums, hamming_weights * hamming_sums)
        factor = self.effective_output_count / 2
        return factor * loss, factor * weight_gradient, factor * noise_gradient


def compute_inverse_cholesky(matrix: Floats) -> Floats:
    """Return the lower triangular `R` for which `R' R` inverts `matrix`, which is overwritten."""
    factor, _ = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
