"""The training rows of the per-column models, and the inputs of a regression on other columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.observations import Observations
from catsmooth.data.schema import ABSENT, Schema
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.conditional.linear import LinearEncoding, MultivariateNormal
from catsmooth.predict.query_rows import take_rows
from catsmooth.predict.tuning import TUNING


class RegressionInputs(NamedTuple):
    """The features of some rows, for predicting one numeric column.

    Attributes:
        query: The regressor's features. Missing numbers are replaced by linear predictions.
        linear_features: The same rows under the `LinearEncoding`, with 0 for the target.
        inflation: The factor by which each row's missing values increase the standard deviation of
            the target's error, if the relations are linear.
        missing_indicators: Whether each numeric feature is missing. The target's column holds a
            constant instead.
    """

    query: Query
    linear_features: Floats
    inflation: Floats
    missing_indicators: Floats

    def take(self, row_indices: Ints) -> RegressionInputs:
        """Return the inputs of the rows at `row_indices`."""
        arrays = (array[row_indices] for array in self[1:])
        return RegressionInputs(take_rows(self.query, row_indices), *arrays)


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """Training rows, with their numbers on the scale that is modeled.

    Attributes:
        values: The replacement for `observations.numbers`, with NaN where missing or excluded.
    """

    observations: Observations
    values: Floats

    @property
    def rows(self) -> Query:
        """The codes and `values` of the training rows."""
        return Query(self.observations.codes.astype(np.int32), self.values)

    @cached_property
    def weights(self) -> Floats:
        """The rows' weights, which sum to the effective sample size."""
        observations = self.observations
        return observations.weighted_counts * (
            observations.effective_size / observations.sample_size
        )

    @cached_property
    def encoding(self) -> LinearEncoding:
        """The encoding of rows as real vectors."""
        return LinearEncoding.from_rows(self.observations.schema, self.rows, self.weights)

    @cached_property
    def normal(self) -> MultivariateNormal:
        """The multivariate normal fitted to the encoded rows."""
        return MultivariateNormal.fit(self.encoding.encode_rows(self.rows), self.weights)

    def build_inputs(self, rows: Query, column_index: int) -> RegressionInputs:
        """Return the inputs that predict one numeric column. They do not depend on its values."""
        schema, missing_mask = self.observations.schema, np.isnan(rows.numbers)
        features, inflation = self.normal.fill_missing(
            self.encoding.encode_rows(rows), column_index
        )
        values = np.where(missing_mask, self.encoding.decode_numbers(features), rows.numbers)
        features[:, column_index] = 0
        codes = rows.codes.astype(np.int32)
        if self.observations.is_missing_at_random:
            codes = np.where(codes < 0, get_missing_codes(schema).astype(np.int32), codes)
        # The ensemble reads a numeric variable's code only to see whether it is missing.
        codes[:, schema.numeric_indices] = 0
        missing_indicators = missing_mask.astype(np.float32)
        missing_indicators[:, column_index] = TUNING.intercept_scale
        query = Query(codes, np.delete(values, column_index, axis=1))
        return RegressionInputs(query, features, inflation, missing_indicators)


def get_missing_codes(schema: Schema) -> Ints:
    """Return the code of each variable's missing level, or `ABSENT` if it has none."""
    return np.array(
        [
            variable.known_level_count if variable.has_missing else ABSENT
            for variable in schema.variables
        ]
    )
