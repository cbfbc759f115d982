"""The default regressor, fitted to one numeric column with all the other columns as features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import aggregate_rows
from catsmooth.data.schema import Schema, Variable
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.conditional.training_table import RegressionInputs, TrainingTable
from catsmooth.predict.families import Outcomes, PoissonFamily
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.query_rows import find_distinct_rows, take_rows
from catsmooth.predict.regressor import Regressor, fit_default_regressor
from catsmooth.predict.ridge_glm import RidgeGlm
from catsmooth.predict.tuning import CONDITIONAL_TUNING


class ColumnPrediction(NamedTuple):
    """The conditional mean at each row, and the expected absolute error there."""

    mean: Floats
    scale: Floats

    def compute_scaled_residuals(self, values: Floats) -> Floats:
        """Return `(values - mean) / scale`, where a scale of 0 counts as 1."""
        return (values - self.mean) / np.where(self.scale > 0, self.scale, 1)


@dataclass(frozen=True, eq=False)
class ColumnRegression:
    """A model of one numeric column's conditional mean and error scale.

    Attributes:
        column_index: The target's index among the numeric variables.
        missing_effects: The coefficients of `RegressionInputs.missing_indicators` in the log scale
            of the errors.
        row_indices: The rows of `table` in which the target is modeled.
        held_out: The prediction at each of those rows, by a fit that did not use the row.
    """

    table: TrainingTable
    column_index: int
    regressor: Regressor
    missing_effects: Floats
    row_indices: Ints
    held_out: ColumnPrediction

    @classmethod
    def fit(
        cls,
        table: TrainingTable,
        column_index: int,
        row_indices: Ints,
        fit_mask: Bools,
        workers: Workers,
    ) -> ColumnRegression:
        """Return the weighted least-squares fit to the rows `row_indices[fit_mask]`.

        A row's weight is divided by its squared `inflation`. Above a budget of rows times numeric
        columns, the fit uses a random sample.
        """
        inputs = table.build_inputs(take_rows(table.rows, row_indices), column_index)
        max_rows = max(
            CONDITIONAL_TUNING.max_regression_values // table.values.shape[1],
            CONDITIONAL_TUNING.min_regression_rows,
        )
        sample = np.random.default_rng(0).permutation(np.flatnonzero(fit_mask))[:max_rows]
        sample_rows, sample_inputs = row_indices[sample], inputs.take(sample)
        data, data_index, inflation = _build_training_data(
            table, column_index, sample_rows, sample_inputs
        )
        regressor, means, scales = fit_default_regressor(data, 0, workers, inflation)

        prediction = ColumnPrediction(
            means[data_index], scales[data_index] * sample_inputs.inflation
        )
        residuals = prediction.compute_scaled_residuals(table.values[sample_rows, column_index])
        indicators = sample_inputs.missing_indicators
        effects = _fit_missing_effects(indicators, np.abs(residuals), table.weights[sample_rows])

        held_out = ColumnPrediction(*np.empty((2, len(row_indices))))
        held_out.mean[sample] = prediction.mean
        held_out.scale[sample] = prediction.scale * np.exp(indicators @ effects)
        regression = cls(table, column_index, regressor, effects, row_indices, held_out)
        unsampled = np.setdiff1d(np.arange(len(row_indices)), sample)
        held_out.mean[unsampled], held_out.scale[unsampled] = regression.predict(
            inputs.take(unsampled), workers
        )
        return regression

    @property
    def values(self) -> Floats:
        """The target at `row_indices`."""
        return self.table.values[self.row_indices, self.column_index]

    @property
    def weights(self) -> Floats:
        """The weights of the rows at `row_indices`."""
        return self.table.weights[self.row_indices]

    @cached_property
    def scaled_residuals(self) -> Floats:
        """The held-out residuals at `row_indices`, divided by their scales."""
        return self.held_out.compute_scaled_residuals(self.values)

    def build_inputs(self, rows: Query) -> RegressionInputs:
        """Return the inputs of `predict` for `rows`."""
        return self.table.build_inputs(rows, self.column_index)

    def predict(self, inputs: RegressionInputs, workers: Workers) -> ColumnPrediction:
        """Return the means, and the error scales adjusted for each row's missing features."""
        means, scales = self.regressor.predict_means_and_scales(inputs.query, workers)
        factors = inputs.inflation * np.exp(inputs.missing_indicators @ self.missing_effects)
        return ColumnPrediction(means, scales * factors)

    def predict_out_of_sample(
        self, rows: Query, training_index: Ints, workers: Workers
    ) -> ColumnPrediction:
        """Return the predictions at `rows`, using the held-out one for each modeled training row.

        `training_index` gives each row's index in `table`, or -1.
        """
        # The extra last entry maps the index -1 to -1.
        held_out_indices = np.full(len(self.table.values) + 1, -1)
        held_out_indices[self.row_indices] = np.arange(len(self.row_indices))
        held_out_index = held_out_indices[training_index]
        means, scales = (array[held_out_index] for array in self.held_out)
        new_rows = np.flatnonzero(held_out_index < 0)
        inputs = self.build_inputs(take_rows(rows, new_rows))
        means[new_rows], scales[new_rows] = self.predict(inputs, workers)
        return ColumnPrediction(means, scales)


def _fit_missing_effects(indicators: Floats, absolute_residuals: Floats, weights: Floats) -> Floats:
    """Return the coefficients of a log-linear model of `absolute_residuals` on `indicators`."""
    zeros = np.zeros((1, 1, indicators.shape[1]))
    if not absolute_residuals.any() or not np.ptp(indicators, axis=0).any():
        return zeros[0, 0]
    outcomes = Outcomes(
        absolute_residuals[None, None].astype(np.float32), weights[None, None].astype(np.float32)
    )
    glm = RidgeGlm([indicators], 0, PoissonFamily(), np.ones((1, 1)), weights)
    penalties = np.array([CONDITIONAL_TUNING.missing_effect_penalty])
    return glm.fit(outcomes, penalties, zeros).coefficients[0, 0]


def _build_training_data(
    table: TrainingTable, column_index: int, row_indices: Ints, inputs: RegressionInputs
) -> tuple[LabeledRows, Ints, Floats]:
    """Build the regressor's training data from the rows of `table` at `row_indices`.

    Returns:
        The data, the index in it of each of those rows, and the inflation of each of its rows.
    """
    observations = table.observations
    variables = list(observations.schema.variables)
    variable_index = observations.schema.numeric_indices[column_index]
    target = variables[variable_index]
    # A constant takes the target's position, so that the other variables keep their indices.
    variables[variable_index] = Variable(target.name, (0,))
    schema = Schema((*variables, replace(target, name=(target.name, "target"))))
    codes = np.pad(inputs.query.codes, ((0, 0), (0, 1)))
    values = np.column_stack([inputs.query.numbers, table.values[row_indices, column_index]])
    counts = observations.counts[row_indices]
    weights = observations.weighted_counts[row_indices] / counts / inputs.inflation**2
    first_indices, data_index = find_distinct_rows(Query(codes, values), schema)
    data = LabeledRows(aggregate_rows(schema, codes, counts, weights, numbers=values))
    return data, data_index, inputs.inflation[first_indices]
