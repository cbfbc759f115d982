"""Training data for classification and regression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.compute.space import Space
from catsmooth.data.limits import allow_predictor_levels
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Schema, Variable
from catsmooth.density.kernel.base import build_space
from catsmooth.errors import DataError
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict
from catsmooth.io.model_files.observations import deserialize_observations
from catsmooth.predict.weighted_statistics import compute_root_mean_square


@dataclass(frozen=True, eq=False)
class LabeledRows:
    """Observations whose last variable is the target, which is categorical or numeric."""

    rows: Observations

    @classmethod
    def from_dict(cls, record: StateDict) -> LabeledRows:
        """Return the training rows that a model file holds."""
        with allow_predictor_levels():
            return cls(deserialize_observations(record))

    @cached_property
    def schema(self) -> Schema:
        """The schema of the features, without the target."""
        return Schema(self.rows.schema.variables[:-1])

    @cached_property
    def space(self) -> Space:
        """The sample space of the features."""
        return build_space(self.schema)

    @property
    def target(self) -> Variable:
        """The variable to predict."""
        return self.rows.schema.variables[-1]

    @property
    def features(self) -> Query:
        """The codes and numbers of the features in each row."""
        return Query(self.rows.codes[:, :-1], self._numbers[:, : len(self.schema.numeric_indices)])

    @property
    def labels(self) -> Ints:
        """The target's code in each row: its class, or its bin if it is numeric."""
        return self.rows.codes[:, -1]

    @property
    def target_values(self) -> Floats:
        """A numeric target's value in each row."""
        return self._numbers[:, -1]

    @cached_property
    def target_moments(self) -> tuple[float, float]:
        """A numeric target's weighted mean and standard deviation."""
        mean = float(np.average(self.target_values, weights=self.rows.weighted_counts))
        return mean, compute_root_mean_square(self.target_values - mean, self.rows.weighted_counts)

    @cached_property
    def weighted_class_counts(self) -> Floats:
        """The weighted count of each class."""
        return sum_by_index(self.labels, self.rows.weighted_counts, len(self.target.levels))

    def validate(self) -> None:
        """Raise `DataError` if there are no features, or if the target has missing values."""
        name = self.target.name
        if not self.schema.variables:
            raise DataError(f"There is no column besides {name!r} to predict it from.")
        if self.target.has_missing:
            raise DataError(f"The target {name!r} has missing values. Drop those rows.")

    @property
    def _numbers(self) -> Floats:
        """The values of the numeric variables, or NaN if the rows hold only their bins."""
        rows = self.rows
        if rows.numbers is None:
            return np.full((len(rows.codes), len(rows.schema.numeric_indices)), np.nan)
        return rows.numbers
