"""The input validation and encoding that all of the scikit-learn estimators use."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack, override

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from catsmooth.arrays import Floats
from catsmooth.errors import DataError, OptionError
from catsmooth.io.encoding.options import InputOptions, LevelsOption, NamesOption
from catsmooth.io.encoding.training import EncodedTrainingData, encode_training
from catsmooth.io.in_memory.columns import detect_library
from catsmooth.io.input_types import TableInput
from catsmooth.io.inputs import open_rows
from catsmooth.io.parsing.number_labels import BinsOption, NumericOption
from catsmooth.io.parsing.weights import check_weights
from catsmooth.io.sources import Source

# A pandas frame of at most this many rows is converted to Python values in one step.
_MAX_SMALL_FRAME_ROWS = 100


class CategoricalEstimator(BaseEstimator):
    """The base class of estimators that accept strings, numbers and missing values."""

    levels: LevelsOption
    ordered: NamesOption
    numeric: NumericOption = None
    bins: BinsOption = None

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.categorical = inputs.string = inputs.allow_nan = inputs.sparse = True
        return tags

    def _validate_rows(self, X: TableInput, *, reset: bool) -> TableInput:
        """Return `X` as a validated array, sparse matrix or frame.

        A frame is not converted, because an array would lose its declared levels.

        Args:
            reset: Record the number and the names of the features, instead of checking them.
        """
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            if not sparse.issparse(X) and not isinstance(X, np.ndarray):
                X = np.array(X, dtype=object) if isinstance(X, list) else np.asarray(X)
            X = check_array(
                X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=self
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _encode_training(
        self, X: TableInput, sample_weight: ArrayLike | None = None, **options: Unpack[InputOptions]
    ) -> EncodedTrainingData:
        """Return the validated rows `X` encoded, with `sample_weight` as survey weights."""
        estimator_options = InputOptions(
            weights=validate_sample_weight(sample_weight, X.shape[0]),
            levels=self.levels,
            ordered=self.ordered,
            numeric=self.numeric,
            bins=self.bins,
            check_roles=False,
        )
        return encode_training(X, **(estimator_options | options))

    def _prepare_query(self, X: TableInput) -> TableInput:
        """Return the validated query rows.

        Columns are matched by position, as in all of scikit-learn. The keys of a dict, or of a list
        of dicts, are matched by name.
        """
        if not hasattr(self, "n_features_in_"):
            check_is_fitted(self)
        first_row = X[0] if isinstance(X, list) and X else X
        if isinstance(first_row, Mapping) and not sparse.issparse(first_row):
            return X
        if (source := self._open_small_frame(X)) is not None:
            return source
        X = self._validate_rows(X, reset=False)
        return replace(open_rows(X), has_names=False) if hasattr(X, "columns") else X

    def _open_small_frame(self, X: TableInput) -> Source | None:
        """Return `X` as a source of Python values if it is a small pandas frame, or else None.

        The frame must have the fitted column names. Reading it column by column would take several
        times as long as the prediction.
        """
        if (
            detect_library(X) != "pandas"
            or getattr(X, "ndim", 0) != 2
            or not 0 < len(X) <= _MAX_SMALL_FRAME_ROWS
        ):
            return None
        names = getattr(self, "feature_names_in_", None)
        if names is None or X.columns.tolist() != names.tolist():
            return None
        # A float32 stands for its shortest decimal, which conversion to `float` would lose.
        if any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in X.dtypes.tolist()):
            return None
        columns = X.to_numpy(object).T.tolist()

        def read_numbers(index: int) -> Floats | None:
            values = columns[index]
            return np.array(values) if set(map(type, values)) == {float} else None

        return Source(
            range(len(columns)),
            len(X),
            "numpy",
            columns.__getitem__,
            has_names=False,
            get_numbers=read_numbers,
        )


def validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> Floats | None:
    """Return a finite, nonnegative weight for each row, not all zero, or None if none is given."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    weights = np.full(row_count, weights) if weights.ndim == 0 else weights
    if weights.shape != (row_count,):
        raise OptionError(
            f"sample_weight has shape {weights.shape}, but there are {row_count} rows."
        )
    check_weights(weights, ("sample_weight",), require_integers=False)
    if not weights.any():
        raise DataError("Every sample weight is zero. Give at least one positive weight.")
    return weights
