"""Rows encoded as real vectors, and a multivariate normal that fills their missing entries."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, split_range, sum_by_index
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.schema import Schema
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.tuning import CONDITIONAL_TUNING, TUNING
from catsmooth.predict.weighted_statistics import compute_root_mean_square

_MAX_BATCH_VALUES = 2**21
_MAX_FEATURE_MAGNITUDE = 1e6
_MIN_VARIANCE = 1e-4


class _LevelIndicator(NamedTuple):
    """A candidate feature: the indicator of one level, whose mean is `proportion`."""

    variable_index: int
    level: int
    missing_code: int
    proportion: float


@dataclass(frozen=True, eq=False)
class LinearEncoding:
    """Encodes rows as standardized numbers, then centered indicators of frequent levels.

    Attributes:
        variable_index: The variable of each feature.
        levels: The level of each indicator.
        missing_codes: The code of the missing level of each indicator's variable, if it has one.
        means, scales: Each feature is `(value - mean) / scale`.
    """

    variable_index: Ints
    levels: Ints
    missing_codes: Ints
    means: Floats
    scales: Floats

    @classmethod
    def from_rows(cls, schema: Schema, rows: Query, weights: Floats) -> Self:
        """Return the encoding with every numeric column and the indicators of largest variance."""
        moments = [_compute_moments(column, weights) for column in rows.numbers.T]
        indicators = list(_iterate_indicators(schema, rows.codes, weights))
        indicators.sort(key=lambda indicator: abs(indicator.proportion - 0.5))
        indicators = indicators[: max(CONDITIONAL_TUNING.max_linear_features - len(moments), 0)]
        moments += [(indicator.proportion, 1.0) for indicator in indicators]
        means, scales = np.reshape(moments, (-1, 2)).T
        indicator_variables = [indicator.variable_index for indicator in indicators]
        return cls(
            variable_index=np.array([*schema.numeric_indices, *indicator_variables], np.intp),
            levels=np.array([indicator.level for indicator in indicators], np.intp),
            missing_codes=np.array([indicator.missing_code for indicator in indicators], np.intp),
            means=means,
            scales=scales,
        )

    def encode_rows(self, rows: Query) -> Floats:
        """Return the features `(rows, features)`, with NaN where a value is missing."""
        codes = rows.codes[:, self.variable_index[rows.numbers.shape[1] :]]
        missing_mask = (codes < 0) | (codes >= self.missing_codes)
        indicators = np.where(missing_mask, np.nan, codes == self.levels)
        with np.errstate(over="ignore"):
            features = (np.hstack([rows.numbers, indicators]) - self.means) / self.scales
        return features.clip(-_MAX_FEATURE_MAGNITUDE, _MAX_FEATURE_MAGNITUDE)

    def decode_numbers(self, features: Floats) -> Floats:
        """Return the numbers `(rows, numeric variables)` that `features` encode."""
        numeric = slice(len(self.variable_index) - len(self.levels))
        return features[:, numeric] * self.scales[numeric] + self.means[numeric]


def _iterate_indicators(schema: Schema, codes: Ints, weights: Floats) -> Iterator[_LevelIndicator]:
    """Yield the nonconstant indicators of each categorical variable's most frequent levels."""
    for index, variable in enumerate(schema.variables):
        if variable.bins is not None:
            continue
        level_count = variable.known_level_count
        totals = sum_by_index(codes[:, index], weights, level_count)[:level_count]
        proportions = totals / max(float(totals.sum()), 1e-300)
        for level in np.argsort(-totals, kind="stable")[: TUNING.max_indicator_levels]:
            if 0 < proportions[level] < 1:
                yield _LevelIndicator(index, level, level_count, proportions[level])


def _compute_moments(column: Floats, weights: Floats) -> tuple[float, float]:
    """Return the mean, and the divisor that gives the standard deviation `TUNING.numeric_std`."""
    known_mask = ~np.isnan(column)
    if not known_mask.any():
        return 0.0, 1.0
    mean = float(np.average(column[known_mask], weights=weights[known_mask]))
    std = compute_root_mean_square(column[known_mask] - mean, weights[known_mask])
    return mean, (std or 1.0) / TUNING.numeric_std


class _ConditionalBatch(NamedTuple):
    """The conditional distributions in rows that all have `m` missing entries.

    Attributes:
        column_indices, means: The missing entries' indices and conditional means, `(rows, m)`.
        covariances: Their conditional covariances, `(rows, m, m)`.
    """

    row_indices: Ints
    column_indices: Ints
    means: Floats
    covariances: Floats


class MultivariateNormal(NamedTuple):
    """A multivariate normal distribution, for vectors whose missing entries are NaN."""

    mean: Floats
    precision: Floats

    @classmethod
    def fit(cls, features: Floats, weights: Floats) -> Self:
        """Return the EM estimate from centered `features`, shrunk toward independence.

        `weights` must sum to the effective sample size.
        """
        feature_count, total_weight = features.shape[1], weights.sum()
        missing_mask, filled = np.isnan(features), np.nan_to_num(features)
        known_weights = np.maximum(weights @ ~missing_mask, 1e-300)
        variances = np.maximum(weights @ filled**2 / known_weights, _MIN_VARIANCE)
        prior_count = 1 + CONDITIONAL_TUNING.covariance_prior_count * feature_count
        normal = cls(np.zeros(feature_count), np.diag(1 / variances))
        previous_covariance = np.diag(variances)
        for _ in range(_count_em_iterations(missing_mask)):
            scatter = prior_count * np.diag(variances)
            # E-step: fill in the conditional means, and add the conditional covariances.
            for batch in normal._iterate_conditionals(features):
                columns = batch.column_indices
                filled[batch.row_indices[:, None], columns] = batch.means
                flat_index = columns[:, :, None] * feature_count + columns[:, None, :]
                terms = batch.covariances * weights[batch.row_indices, None, None]
                sums = sum_by_index(flat_index.ravel(), terms.ravel(), scatter.size)
                scatter += sums.reshape(scatter.shape)
            # M-step.
            mean = weights @ filled / total_weight
            scatter += (filled - mean).T * weights @ (filled - mean)
            covariance = scatter / (total_weight + prior_count)
            normal = cls(mean, np.linalg.inv(covariance))
            if np.abs(covariance - previous_covariance).max() < CONDITIONAL_TUNING.em_tolerance:
                break
            previous_covariance = covariance
        return normal

    def fill_missing(self, features: Floats, target_index: int) -> tuple[Floats, Floats]:
        """Condition each row on its known entries other than the one at `target_index`.

        Returns:
            `features` with conditional means in the target and in each NaN entry; and the target's
            conditional standard deviation, divided by its value when all other entries are known.
        """
        filled, variances = features.copy(), np.empty(len(features))
        filled[:, target_index] = np.nan
        for batch in self._iterate_conditionals(filled.copy()):
            filled[batch.row_indices[:, None], batch.column_indices] = batch.means
            target_mask = batch.column_indices == target_index
            variances[batch.row_indices] = batch.covariances.diagonal(0, 1, 2)[target_mask]
        # Rounding makes the ratio exactly 1 in complete rows, so that their weights are equal.
        return filled, np.sqrt(variances * self.precision[target_index, target_index]).round(6)

    def _iterate_conditionals(self, features: Floats) -> Iterator[_ConditionalBatch]:
        """Yield the distributions of the missing entries `M` given the observed entries `O`.

        With precision `P`, the covariance is `inv(P_MM)` and the mean is
        `mean_M - inv(P_MM) P_MO (x_O - mean_O)`. Each set `M` is inverted once per batch.
        """
        missing_mask: Bools = np.isnan(features)
        gradients = np.nan_to_num(features - self.mean) @ self.precision
        missing_counts = missing_mask.sum(axis=1)
        for missing_count in np.unique(missing_counts[missing_counts > 0]).tolist():
            row_indices = np.flatnonzero(missing_counts == missing_count)
            for batch in split_range(len(row_indices), _MAX_BATCH_VALUES // missing_count**2):
                rows = row_indices[batch]
                columns = np.nonzero(missing_mask[rows])[1].reshape(-1, missing_count)
                patterns, pattern_index = deduplicate_rows(
                    columns, [features.shape[1]] * missing_count
                )
                blocks = self.precision[patterns[:, :, None], patterns[:, None, :]]
                covariances = np.linalg.inv(blocks)[pattern_index]
                shifts = np.matvec(covariances, gradients[rows[:, None], columns])
                yield _ConditionalBatch(rows, columns, self.mean[columns] - shifts, covariances)


def _count_em_iterations(missing_mask: Bools) -> int:
    """Return the number of EM iterations that the compute budget allows, which is at least 2."""
    row_count, feature_count = missing_mask.shape
    operation_count = float((missing_mask.sum(axis=1) ** 3.0).sum()) + row_count * feature_count**2
    iteration_count = CONDITIONAL_TUNING.max_em_operations // operation_count
    return int(np.clip(iteration_count, 2, CONDITIONAL_TUNING.max_em_iterations))
