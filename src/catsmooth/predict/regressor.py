"""The regressor: selects and fits a prediction method, and returns means and intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, get_args, override

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.kernel.selection.bandwidth import require_two_observations
from catsmooth.density.kernel.selection.options import BandwidthOption, parse_bandwidth
from catsmooth.errors import Option, OptionError, check_choice, check_confidence
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant
from catsmooth.predict.cross_validation import split_observations
from catsmooth.predict.ensemble.calendar_features import CalendarEnsemble
from catsmooth.predict.ensemble.fitting import fit_default_method
from catsmooth.predict.gaussian_kernel import (
    ConditionalDensityMethod,
    GaussianKernelMethod,
    LocalRegressionMethod,
)
from catsmooth.predict.intervals import ConformalIntervals
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod
from catsmooth.predict.predictor import Predictor
from catsmooth.predict.query_rows import take_rows
from catsmooth.predict.weighted_statistics import compute_root_mean_square
from catsmooth.seeds import Seed, create_generator

RegressorMethod = Literal["auto", "local-constant", "local-linear", "conditional"]
# The mean absolute value of a standard normal variable.
_NORMAL_MEAN_ABSOLUTE = np.sqrt(2 / np.pi)
_METHODS_BY_KIND: dict[str, type[PredictionMethod]] = {
    "combined": CalendarEnsemble,
    "local": LocalRegressionMethod,
    "conditional": ConditionalDensityMethod,
}


class RegressionMetrics(NamedTuple):
    """The cross-validated error of a regressor, and the coverage of its prediction intervals."""

    root_mean_squared_error: float
    coverage: float


class _PredictionBatch(NamedTuple):
    """The predictions for some rows of a query.

    Attributes:
        scales: The relative scale of each row's error.
        added_stds: The standard deviation that missing values and extrapolation add.
    """

    row_indices: Ints
    means: Floats
    scales: Floats
    added_stds: Floats


@dataclass(frozen=True, eq=False)
class Regressor(Predictor):
    """A fitted predictor of a numeric target."""

    intervals: ConformalIntervals

    def predict_means(self, query: Query, workers: Workers) -> Floats:
        """Return the conditional mean of the target at each row of `query`."""
        result = np.empty(len(query.codes))
        predict = partial(self.method.predict_scores, workers=workers)
        with workers.manage_job():
            for row_indices, completions in self._score_over_background(query, predict, 1):
                result[row_indices] = completions.mean(axis=(1, 2))
        return result

    def predict_with_intervals(self, query: Query, confidence: float, workers: Workers) -> Floats:
        """Return each row's mean and the lower and upper prediction limits, `(queries, 3)`.

        The uncertainty from missing values and extrapolation is added in quadrature.
        """
        check_confidence(confidence)
        error_quantiles, t_quantiles = self.intervals.compute_quantiles(confidence)
        result = np.empty((len(query.codes), 3))
        with workers.manage_job():
            for row_indices, means, scales, added_stds in self._predict_batches(query, workers):
                error_margins = np.outer(scales, error_quantiles)
                added_margins = np.outer(added_stds, t_quantiles)
                magnitudes = np.hypot(error_margins, added_margins)
                margins = np.copysign(magnitudes, error_margins + added_margins)
                result[row_indices] = np.column_stack([means, means[:, None] + margins])
        return result

    def predict_means_and_scales(self, query: Query, workers: Workers) -> Floats:
        """Return each row's mean and its expected absolute error, `(2, queries)`."""
        result = np.empty((2, len(query.codes)))
        for row_indices, means, scales, added_stds in self._predict_batches(query, workers):
            errors = scales * self.intervals.mean_absolute_error
            result[:, row_indices] = means, np.hypot(errors, _NORMAL_MEAN_ABSOLUTE * added_stds)
        return result

    def _predict_batches(self, query: Query, workers: Workers) -> Iterator[_PredictionBatch]:
        """Yield the means and error components of `query`, with missing values marginalized."""

        def predict(rows: Query) -> Floats:
            scores, added_std, distance, clipped_rows = self.method.extrapolate(rows, workers)
            scales = self.intervals.predict_scales(clipped_rows) * np.hypot(1, distance)
            return np.column_stack([scores[0], scales, added_std])

        for row_indices, completions in self._score_over_background(query, predict, 3):
            means, scales, extrapolation_stds = completions.mean(axis=1).T
            added_stds = np.hypot(extrapolation_stds, completions[..., 0].std(axis=1))
            yield _PredictionBatch(row_indices, means, scales, added_stds)

    @override
    def _predict_standardized(self, query: Query) -> Floats:
        mean, std = self.data.target_moments
        return (self.predict_means(query, Workers(1))[:, None] - mean) / (std or 1)

    @override
    def to_dict(self) -> StateDict:
        return super().to_dict() | {"intervals": self.intervals.to_dict()}

    @classmethod
    def from_dict(cls, record: StateDict) -> Regressor:
        """Return the regressor in a model file."""
        data = LabeledRows.from_dict(record["observations"])
        check_invariant(
            data.target.bins is not None and np.isfinite(data.target_values).all(), "target"
        )
        method = _METHODS_BY_KIND[record["kind"]].from_dict(record, data)
        return cls(
            method, ConformalIntervals.from_dict(record["intervals"], method.expanded_schema)
        )


def fit_default_regressor(
    data: LabeledRows, random_state: Seed, workers: Workers, inflation: Floats | None = None
) -> tuple[Regressor, Floats, Floats]:
    """Fit the default ensemble and its prediction intervals.

    Args:
        inflation: A known factor in each row's error, which is divided out of the intervals.

    Returns:
        The regressor, and the held-out mean and expected absolute error at each row of `data`.
        Those are NaN in the folds that a large problem does not score.
    """
    method, ensemble, folds, held_out_scores = fit_default_method(data, random_state, workers)
    _, target_std = data.target_moments
    errors = (folds.group_outcomes.targets - held_out_scores)[0] * target_std
    weights = folds.group_outcomes.weights[0]
    deflated_errors = errors if inflation is None else errors / inflation[folds.row_index]
    features = take_rows(ensemble.patterns.features, folds.pattern_index)
    intervals, scales = ConformalIntervals.fit_heteroscedastic(
        deflated_errors, weights, features, ensemble.design
    )
    # A row's observations can be in several folds, so its test groups are averaged.
    row_weights, error_sums, scale_sums = (
        sum_by_index(folds.row_index, weights * values, len(data.target_values))
        for values in (1, errors, scales)
    )
    row_weights[row_weights == 0] = np.nan
    held_out_means = data.target_values - error_sums / row_weights
    expected_errors = scale_sums / row_weights * intervals.mean_absolute_error
    return Regressor(method, intervals), held_out_means, expected_errors


@dataclass(frozen=True)
class RegressorSettings:
    """The options of a regressor, as documented in `KernelRegressor`."""

    method: RegressorMethod = "auto"
    bandwidth: BandwidthOption = "auto"
    random_state: Seed = 0

    def fit(self, rows: Observations, workers: Workers) -> Regressor:
        """Return the regressor of the last variable. `rows` must include unbinned numbers."""
        check_choice("method", self.method, get_args(RegressorMethod))
        data = LabeledRows(rows)
        data.validate()
        require_two_observations(rows.sample_size)
        bandwidth = parse_bandwidth(
            self.bandwidth, data.schema, gaussian_variables=data.schema.numeric_indices
        )
        with workers.manage_job():
            if self.method == "auto" and isinstance(bandwidth, str) and bandwidth == "auto":
                return fit_default_regressor(data, self.random_state, workers)[0]
            method = self._fit_gaussian_kernel(data, bandwidth, workers)
            errors = method.sample.numbers[:, -1] - method.predict_leave_one_out(workers)
        weights = method.sample.weighted_counts * (rows.effective_size / rows.sample_size)
        return Regressor(method, ConformalIntervals.from_errors(errors, weights))

    def _fit_gaussian_kernel(
        self, data: LabeledRows, bandwidth: str | Floats, workers: Workers
    ) -> GaussianKernelMethod:
        """Return the fitted np estimator. With `method="auto"`, it is the local-constant one."""
        selector = bandwidth if isinstance(bandwidth, str) else "fixed"
        valid_selectors = ["auto", "each"]
        if self.method != "conditional":
            valid_selectors += ["shared", "fixed"]
        if selector not in valid_selectors:
            raise OptionError(
                Option("method", self.method),
                " cannot use ",
                Option("bandwidth", self.bandwidth),
                ". Leave the bandwidth out.",
            )
        if self.method == "conditional":
            return ConditionalDensityMethod.fit(data, workers)
        degree = int(self.method == "local-linear")
        bandwidth = "each" if selector == "auto" else bandwidth
        return LocalRegressionMethod.fit(data, degree, bandwidth, workers)

    def cross_validate(
        self, rows: Observations, fold_count: int, confidence: float, workers: Workers
    ) -> RegressionMetrics:
        """Return the held-out metrics, with all tuning repeated in each fold."""
        errors, weights, coverage = [], [], 0.0
        for split in split_observations(rows, fold_count, create_generator(self.random_state)):
            regressor = self.fit(split.train_rows, workers)
            mean, lower, upper = regressor.predict_with_intervals(
                split.test_features, confidence, workers
            ).T
            values = LabeledRows(rows).target_values[split.test_indices]
            errors.append(values - mean)
            weights.append(split.test_weights)
            coverage += split.test_weights @ ((lower <= values) & (values <= upper))
        error = compute_root_mean_square(np.concatenate(errors), np.concatenate(weights))
        return RegressionMetrics(error, float(coverage))
