"""The base class and the target encoding of the scikit-learn classifier and regressor."""

import os
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, Self, Unpack, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, column_or_1d

from catsmooth.arrays import Floats, Ints
from catsmooth.data.factors import get_code_dtype
from catsmooth.data.limits import allow_predictor_levels
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import DataError, validate_integer
from catsmooth.io.encoding.options import InputOptions
from catsmooth.io.encoding.queries import Query
from catsmooth.io.encoding.training import EncodedTrainingData
from catsmooth.io.input_types import TableInput
from catsmooth.io.model_files.archive import StateDict, get_validated_array, write_model_file
from catsmooth.predict.aggregation import are_weights_counts
from catsmooth.predict.predictor import Predictor
from catsmooth.predict.query_rows import find_distinct_rows
from catsmooth.sklearn.base import CategoricalEstimator


class PredictionExplanation(NamedTuple):
    """The training rows with the largest kernel weights for each query, in descending order.

    Each array has shape `(queries, top)`.

    Attributes:
        rows: Indices in the training data. Identical rows appear once, with the first index.
        shares: Each row's proportion of the query's total kernel weight.
        labels: Each row's class, or its numeric target.
    """

    rows: Ints
    shares: Floats
    labels: np.ndarray


class KernelPredictor(CategoricalEstimator):
    """The base class of the classifier and the regressor, which wraps a fitted `Predictor`."""

    n_jobs: int | None
    _predictor: Predictor

    @property
    def irrelevant_(self) -> list[Hashable]:
        """The columns that can be permuted jointly with almost no change in the predictions."""
        check_is_fitted(self)
        return self._predictor.irrelevant_features

    def explain(self, X: TableInput, top: int = 5) -> PredictionExplanation:
        """Return the `top` training rows with the largest kernel weights for each row of `X`.

        If all of a row's `shares` are tiny, it resembles no training row, and its list is not
        informative.
        """
        query = self._encode_query(X)
        neighbor_count = max(1, validate_integer("top", top, 0))
        rows, proportions = self._predictor.find_nearest_neighbors(query, neighbor_count)
        targets = self._get_targets()[rows]
        return PredictionExplanation(self._first_indices[rows], proportions, targets)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the estimator to a model file for `load`. It holds the distinct training rows."""
        check_is_fitted(self)
        estimator_entries = {
            "options": {
                name: _serialize_option(value) for name, value in self.get_params().items()
            },
            "origins": self._first_indices,
            "named": hasattr(self, "feature_names_in_"),
        }
        write_model_file(
            path, self._serialize_type() | self._predictor.to_dict() | estimator_entries
        )

    @override
    def _encode_training(
        self, X: TableInput, sample_weight: ArrayLike | None = None, **options: Unpack[InputOptions]
    ) -> EncodedTrainingData:
        with allow_predictor_levels():
            return super()._encode_training(X, sample_weight, **options)

    def _get_targets(self) -> np.ndarray:
        """Return the target of each distinct training row."""
        raise NotImplementedError

    def _serialize_type(self) -> StateDict:
        """Return the model file's entries that identify the estimator's type."""
        raise NotImplementedError

    def _encode_query(self, X: TableInput) -> Query:
        """Return `X` validated, and encoded with the predictor's schema."""
        rows = self._prepare_query(X)
        return self._predictor.encode_rows(rows)

    def _set_predictor(self, predictor: Predictor, first_indices: Ints) -> Self:
        """Store `predictor` and the training index of each distinct row, and return `self`."""
        self._predictor, self._first_indices = predictor, first_indices
        self.bandwidth_ = predictor.bandwidth
        return self

    @classmethod
    def _from_predictor(cls, record: StateDict, predictor: Predictor) -> Self:
        """Return a fitted estimator that wraps `predictor`, with the options in `record`."""
        estimator = cls(
            **{name: _deserialize_option(value) for name, value in record["options"].items()}
        )
        names = predictor.data.schema.names
        estimator.n_features_in_ = len(names)
        if record["named"]:
            estimator.feature_names_in_ = np.array(names, dtype=object)
        first_indices = get_validated_array(
            record, "origins", len(predictor.data.labels), minimum=0
        )
        return estimator._set_predictor(predictor, first_indices)


def append_target(
    features: EncodedTrainingData, target: Variable, codes: Ints, values: Floats
) -> EncodedTrainingData:
    """Return `features` with `target` as the last variable, under a name that no feature has.

    Args:
        codes: The target's level code in each row.
        values: The target's numbers, with shape `(rows, 1)`, or `(rows, 0)` for classes.
    """
    name: Hashable = "y"
    while name in features.schema.names:
        name = f"{name}_"
    dtype = get_code_dtype(len(target.levels), signed=features.codes.dtype.kind == "i")
    return replace(
        features,
        schema=Schema((*features.schema.variables, replace(target, name=name))),
        codes=np.column_stack([features.codes, codes.astype(dtype)]),
        numbers=np.hstack([features.numbers, values]),
    )


def convert_weights_to_counts(training: EncodedTrainingData) -> EncodedTrainingData:
    """Return `training` with its weights as counts, if its rows are the cells of a table."""
    if training.weights is None:
        return training
    row_mask = training.weights > 0
    query = Query(training.codes[row_mask], training.numbers[row_mask])
    if not are_weights_counts(training.schema, query, training.weights[row_mask]):
        return training
    note = "Rows taken as the cells of a table, and sample_weight as their counts."
    return replace(training, counts=training.weights, weights=None, notes=(*training.notes, note))


def validate_target(y: ArrayLike | None, row_count: int) -> np.ndarray:
    """Return `y` as a one-dimensional array, with a value for each of `row_count` rows."""
    if y is None:
        raise DataError("The estimator requires y to be passed, but the target y is None.")
    try:
        column = column_or_1d(y, warn=True)
    except (TypeError, ValueError) as error:
        raise DataError(f"y must be one column of targets: {error}") from error
    if len(column) != row_count:
        raise DataError(
            f"X and y have inconsistent numbers of samples: X has {row_count:,} rows, and y has "
            f"{len(column):,} values."
        )
    return column


def find_first_indices(training: EncodedTrainingData, predictor: Predictor) -> Ints:
    """Return the first index in the training data of each of the predictor's distinct rows."""
    row_indices = np.flatnonzero(training.codes[:, 0] >= 0)
    values = training.numbers[row_indices]
    if predictor.data.rows.numbers is None:  # The predictor distinguishes rows by their bins alone.
        values = values[:, :0]
    query = Query(training.codes[row_indices], values)
    return row_indices[find_distinct_rows(query, training.schema)[0]]


def _serialize_option(option: object) -> object:
    """Return an estimator parameter in a form that a model file can store.

    A mapping becomes a list of pairs, because its keys need not be strings. A random generator
    becomes None.
    """
    if isinstance(option, np.random.Generator | np.random.RandomState):
        return None
    if hasattr(option, "items"):
        return {
            "pairs": [
                [_serialize_option(key), _serialize_option(value)] for key, value in option.items()
            ]
        }
    if np.iterable(option) and not isinstance(option, str | bytes | tuple):
        return [_serialize_option(value) for value in option]
    return option.item() if isinstance(option, np.generic) else option


def _deserialize_option(option: object) -> object:
    """Return the estimator parameter that `_serialize_option` stored."""
    return dict(option["pairs"]) if isinstance(option, dict) else option
