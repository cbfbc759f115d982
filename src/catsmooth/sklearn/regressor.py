"""Kernel regression as a scikit-learn estimator."""

from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.selection.options import BandwidthOption
from catsmooth.errors import DataError
from catsmooth.io.encoding.options import LevelsOption, NamesOption
from catsmooth.io.encoding.training import encode_training
from catsmooth.io.input_types import TableInput
from catsmooth.io.model_files.archive import StateDict
from catsmooth.io.parsing.number_labels import NumericOption
from catsmooth.predict.regressor import Regressor, RegressorMethod, RegressorSettings
from catsmooth.seeds import Seed
from catsmooth.sklearn.base import validate_sample_weight
from catsmooth.sklearn.predictor import (
    KernelPredictor,
    append_target,
    convert_weights_to_counts,
    find_first_indices,
    validate_target,
)


class KernelRegressor(RegressorMixin, KernelPredictor):
    """A regressor with prediction intervals, for categorical and numeric features.

    A level that did not occur in training is treated as missing at random, and so is a missing
    value in a column that had none. The prediction then averages over the feature's values.

    Args:
        method: `"auto"` combines a ridge GLM, boosted trees and a kernel regression.
            `"local-constant"` and `"local-linear"` are np's `npreg`, and `"conditional"` is its
            `npcdens`.
        bandwidth: For the local methods: `"each"`, `"shared"`, or `{column: bandwidth}` with `w`
            for a categorical column and `h` for a numeric one. Setting it under `"auto"` selects
            the local-constant method.
        levels: The declared levels, as `{column: [levels]}`.
        ordered: The names of the ordinal columns.
        numeric: The numeric columns, or `{column: bool}`. By default they are inferred.

    Attributes:
        bandwidth_: `{column: w}`, the kernel's typical weight between two different values. Under
            np's methods, a numeric column has `h` instead.

    >>> X = [[area, town] for area in np.arange(30.3, 120, 1.5) for town in ("Ely", "York")]
    >>> y = [area * (2 if town == "Ely" else 3) for area, town in X]
    >>> model = KernelRegressor().fit(X, y)
    >>> model.predict([[80.0, "York"]]).round(-1)
    array([240.])
    >>> model.predict_interval([[80.0, "York"]], confidence=0.9).shape
    (1, 2)
    """

    _predictor: Regressor

    def __init__(
        self,
        *,
        method: RegressorMethod = "auto",
        bandwidth: BandwidthOption = "auto",
        levels: LevelsOption = None,
        ordered: NamesOption = None,
        numeric: NumericOption = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.bandwidth = bandwidth
        self.levels = levels
        self.ordered = ordered
        self.numeric = numeric
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: TableInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on `X`, which may hold strings, numbers and missing values, and return `self`.

        Only the ratios of `sample_weight` matter, unless it holds the cell counts of a table.
        """
        X = self._validate_rows(X, reset=True)
        values = _validate_numeric_target(y, X.shape[0])
        target = encode_training({"y": values}, numeric=True, check_roles=False)
        features = self._encode_training(X, sample_weight)
        training = append_target(features, target.schema.variables[0], target.codes, target.numbers)
        training = convert_weights_to_counts(training)
        settings = RegressorSettings(self.method, self.bandwidth, self.random_state)
        predictor = settings.fit(training.to_observations(keep_numbers=True), Workers(self.n_jobs))
        return self._set_predictor(predictor, find_first_indices(training, predictor))

    def predict(self, X: TableInput) -> Floats:
        """Return the conditional mean of each row."""
        query = self._encode_query(X)
        return self._predictor.predict_means(query, Workers(self.n_jobs))

    def predict_interval(self, X: TableInput, confidence: float = 0.95) -> Floats:
        """Return the `(rows, 2)` bounds of prediction intervals with coverage `confidence`."""
        query = self._encode_query(X)
        result = self._predictor.predict_with_intervals(query, confidence, Workers(self.n_jobs))
        return result[:, 1:]

    @available_if(lambda self: self.method == "conditional")
    def log_density(self, X: TableInput, y: ArrayLike) -> Floats:
        """Return the log density of each `y` given its row. It requires `method="conditional"`."""
        query = self._encode_query(X)
        values = _validate_numeric_target(y, len(query.codes))
        return self._predictor.method.compute_log_density(query, values, Workers(self.n_jobs))

    @override
    def score(self, X: TableInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R squared. Weights must be finite and nonnegative."""
        predicted = self.predict(X)
        values = _validate_numeric_target(y, len(predicted))
        return r2_score(
            values, predicted, sample_weight=validate_sample_weight(sample_weight, len(values))
        )

    @override
    def _get_targets(self) -> Floats:
        return self._predictor.data.target_values

    @override
    def _serialize_type(self) -> StateDict:
        return {"type": "regressor"}

    @classmethod
    def from_dict(cls, record: StateDict) -> KernelRegressor:
        """Return the fitted regressor in the contents of a model file."""
        return cls._from_predictor(record, Regressor.from_dict(record))


def _validate_numeric_target(y: ArrayLike | None, row_count: int) -> Floats:
    """Return `y` as `row_count` finite floats."""
    column = validate_target(y, row_count)
    if column.dtype.kind in "mM":
        raise DataError(f"y has dtype {column.dtype}. Convert it to numbers, such as days.")
    try:
        values = column.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"y must hold numbers ({error}). To predict classes, use KernelClassifier."
        ) from error
    if not np.isfinite(values).all():
        raise DataError("y has NaN or infinity. Give every row a number, or drop those rows.")
    return values
