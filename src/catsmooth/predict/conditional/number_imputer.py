"""Imputes a missing number by its conditional mean, or by a local residual draw."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.bins import Bins
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.conditional.correction import LinearCorrection, compute_correction
from catsmooth.predict.conditional.regression import ColumnRegression
from catsmooth.predict.families import GaussianFamily
from catsmooth.predict.outlier_detection.robust_column import is_point_mass, round_numbers
from catsmooth.predict.query_rows import take_rows
from catsmooth.predict.tuning import CONDITIONAL_TUNING
from catsmooth.predict.weighted_statistics import compute_root_mean_square


@dataclass(frozen=True, eq=False)
class NumberImputer:
    """Imputes one numeric column from a regression in the column's original units."""

    regression: ColumnRegression
    bins: Bins
    is_date: bool

    def predict_means(self, rows: Query, workers: Workers) -> Floats:
        """Return the conditional means, rounded to the column's decimals.

        They get more decimals where rounding would add noticeably to the squared error, as it
        would for a small count.
        """
        regression = self.regression
        means = regression.predict(regression.build_inputs(rows), workers).mean.clip(*self._bounds)
        if (decimals := self.bins.distribution.decimals) is None:
            return means
        max_resolution = CONDITIONAL_TUNING.max_resolution_fraction * self._root_mean_squared_error
        if not self.is_date and np.ptp(regression.values) and max_resolution < 10.0**-decimals:
            decimals += CONDITIONAL_TUNING.extra_decimals
        return means.round(decimals) + 0.0  # Adding 0 removes negative zeros.

    def draw_values(
        self,
        rows: Query,
        bootstrap_weights: Floats,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Floats:
        """Return `mean + scale * (correction + residual)` for each row, in the column's decimals.

        The residual is that of a donor: a training row with a similar mean. A donor whose value is
        a point mass, such as zero, supplies that value instead.
        """
        regression, correction = self.regression, self._correction
        coefficients = correction.fit_coefficients(bootstrap_weights)
        inputs = regression.build_inputs(rows)
        means, scales = regression.predict(inputs, workers)
        means = means + scales * compute_correction(coefficients, inputs.linear_features)[:, 0]
        donor_corrections = correction.compute_training_scores(coefficients)[:, 0]
        donor_means = regression.held_out.mean + regression.held_out.scale * donor_corrections
        donor_weights = bootstrap_weights[regression.row_indices]
        donors = self._draw_donors(means, donor_means, donor_weights, rng)
        residuals = (regression.scaled_residuals - donor_corrections)[donors]
        draws = round_numbers(self.bins, (means + scales * residuals).clip(*self._bounds))
        donor_values = regression.values[donors]
        return np.where(is_point_mass(self.bins, donor_values), donor_values, draws)

    def _draw_donors(
        self, means: Floats, donor_means: Floats, weights: Floats, rng: np.random.Generator
    ) -> Ints:
        """Return the index of a donor for each of `means`.

        A pool of donors is resampled systematically by weight and sorted by mean. Each donor is
        drawn from the quantile levels within `1 / sqrt(n)` of the recipient's.

        The means are first jittered by about their standard error. Otherwise rows with equal
        features would be ranked by their held-out means, which depend on their own residuals.
        """
        pool_size = max(len(donor_means), CONDITIONAL_TUNING.min_donor_pool_size)
        sampling_points = (np.arange(pool_size) + rng.random()) / pool_size * weights.sum()
        pool = weights.cumsum()[:-1].searchsorted(sampling_points)
        radius = 1 / math.sqrt(np.clip(weights.sum(), 1, pool_size))
        mean_scale = self.regression.held_out.scale[pool].mean()
        jitter = CONDITIONAL_TUNING.donor_jitter * radius * mean_scale
        pool_means = rng.normal(donor_means[pool], jitter)
        pool, pool_means = pool[pool_means.argsort()], np.sort(pool_means)

        quantile_levels = pool_means.searchsorted(rng.normal(means, jitter)) / pool_size
        offsets = np.outer([1, -1], rng.uniform(-radius, radius, len(means)))
        # The window is reflected at the ends of the pool, and at a boundary between clusters.
        reflected_levels = 1 - np.abs(1 - np.abs(quantile_levels + offsets))
        candidates = (reflected_levels * pool_size).astype(np.intp).clip(max=pool_size - 1)
        distance, mirrored_distance = np.abs(pool_means[candidates] - means) + jitter
        mirror_mask = distance > CONDITIONAL_TUNING.max_donor_distance_ratio * mirrored_distance
        return pool[np.where(mirror_mask, candidates[1], candidates[0])]

    @cached_property
    def _root_mean_squared_error(self) -> float:
        regression = self.regression
        errors = regression.values - regression.held_out.mean
        return compute_root_mean_square(errors, regression.weights)

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """The lower and upper bounds of the imputed values."""
        low, high = extremes = np.array(
            [self.regression.values.min(), self.regression.values.max()]
        )
        is_low_point_mass, is_high_point_mass = is_point_mass(self.bins, extremes)
        return (
            _compute_bound(low, high - low, is_low_point_mass, direction=-1),
            _compute_bound(high, high - low, is_high_point_mass, direction=1),
        )

    @cached_property
    def _correction(self) -> LinearCorrection:
        """The linear model of the scaled held-out residuals."""
        regression = self.regression
        rows = take_rows(regression.table.rows, regression.row_indices)
        return LinearCorrection(
            features=regression.build_inputs(rows).linear_features,
            family=GaussianFamily(),
            targets=regression.scaled_residuals[None],
            offsets=np.zeros((1, 1)),
            row_indices=regression.row_indices,
            weights=regression.weights,
            variable_count=rows.codes.shape[1],
        )


def _compute_bound(extreme: float, width: float, is_point: bool, direction: int) -> float:
    """Return the bound at the lower (`direction=-1`) or upper end of a range of this `width`.

    The observed `extreme` is the bound if it is a point mass, as a cap or a floor is. Otherwise a
    column whose values all have one sign keeps that sign. If zero is within `width` of `extreme`,
    the bound is `extreme` and not zero, so that a positive column still has a logarithm.
    """
    distance_to_zero = -direction * extreme
    if is_point or 0 <= distance_to_zero <= width:
        return extreme
    return 0.0 if distance_to_zero > 0 else direction * np.inf
