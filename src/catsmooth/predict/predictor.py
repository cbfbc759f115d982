"""The base class of the fitted classifier and the fitted regressor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, log_sum_exp, split_range
from catsmooth.data.schema import ABSENT
from catsmooth.io.encoding.queries import Query, encode_query
from catsmooth.io.model_files.archive import StateDict
from catsmooth.io.model_files.observations import serialize_observations
from catsmooth.predict.ensemble.background import fill_from_background, needs_background
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod
from catsmooth.predict.query_rows import find_distinct_rows, take_rows
from catsmooth.predict.relevance import find_irrelevant_features

_MAX_BATCH_VALUES = 2**22
_MAX_BATCH_CODES = 2**26


class NearestNeighbors(NamedTuple):
    """The training rows with the largest kernel weights. Both arrays are `(queries, neighbors)`.

    Attributes:
        row_indices: Indices among the distinct training rows, by decreasing weight.
        weights: Each row's proportion of the query's total kernel weight.
    """

    row_indices: Ints
    weights: Floats


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """A fitted `PredictionMethod`, with query encoding and marginalization of missing values."""

    method: PredictionMethod

    @property
    def data(self) -> LabeledRows:
        """The training rows."""
        return self.method.data

    @property
    def bandwidth(self) -> dict[Hashable, float]:
        """The kernel bandwidths, by feature name."""
        return dict(zip(self.data.schema.names, self.method.bandwidth.tolist(), strict=True))

    @cached_property
    def irrelevant_features(self) -> list[Hashable]:
        """The names of the features that can be permuted together without changing predictions."""
        feature_indices = find_irrelevant_features(self.method, self._predict_standardized)
        return [self.data.schema.names[index] for index in feature_indices]

    @abstractmethod
    def _predict_standardized(self, query: Query) -> Floats:
        """Return predictions `(queries, outputs)`, in standard deviations of the target."""

    def encode_rows(self, rows: object) -> Query:
        """Return `rows`, which are any supported table, encoded with the training levels.

        An unseen level becomes a missing value. An unseen number in an ordinal variable becomes
        the nearest level.
        """
        codes, values = encode_query(self.data.schema, rows, unseen="nearest")
        return Query(np.maximum(codes, ABSENT, out=codes), values)

    def find_nearest_neighbors(self, query: Query, neighbor_count: int) -> NearestNeighbors:
        """Return the `neighbor_count` training rows with the largest kernel weights at each row."""
        query_count, training_count = len(query.codes), len(self.data.labels)
        neighbor_count = min(neighbor_count, training_count)
        row_indices = np.empty((query_count, neighbor_count), np.intp)
        weights = np.empty((query_count, neighbor_count))
        batch_size = _MAX_BATCH_VALUES // (training_count + query.codes.shape[1])
        for batch in split_range(query_count, batch_size):
            log_weights = self.method.compute_log_kernel_weights(take_rows(query, batch))
            nearest = np.argpartition(-log_weights, neighbor_count - 1, axis=1)[:, :neighbor_count]
            order = np.argsort(-np.take_along_axis(log_weights, nearest, 1), axis=1)
            row_indices[batch] = np.take_along_axis(nearest, order, 1)
            nearest_log_weights = np.take_along_axis(log_weights, row_indices[batch], 1)
            weights[batch] = np.exp(nearest_log_weights - log_sum_exp(log_weights)[:, None])
        return NearestNeighbors(row_indices, weights)

    def to_dict(self) -> StateDict:
        """Return the fields of a model file: the training rows and the fitted method."""
        return {"observations": serialize_observations(self.data.rows), **self.method.to_dict()}

    def _score_over_background(
        self, query: Query, compute_scores: Callable[[Query], Floats], output_count: int
    ) -> Iterator[tuple[Ints, Floats]]:
        """Yield batches of row indices and their scores `(rows, completions, output_count)`.

        A row with a missing value has one completion per background row. Any other row has one.
        """
        schema, background = self.data.schema, self.method.background
        incomplete_mask = needs_background(query, background)
        # For one complete row, batching would cost as much as the prediction.
        if len(incomplete_mask) == 1 and not incomplete_mask[0]:
            yield np.zeros(1, np.intp), compute_scores(query)[None]
            return
        max_rows = min(
            _MAX_BATCH_CODES // len(schema.level_counts), _MAX_BATCH_VALUES // output_count
        )
        for background_rows, row_indices in (
            (None, np.flatnonzero(~incomplete_mask)),
            (background, np.flatnonzero(incomplete_mask)),
        ):
            completion_count = 1 if background_rows is None else len(background_rows.codes)
            for batch in split_range(len(row_indices), max_rows // completion_count):
                rows = take_rows(query, row_indices[batch])
                if background_rows is not None:
                    rows = fill_from_background(rows, background_rows, schema)
                first_indices, distinct_index = find_distinct_rows(rows, schema)
                scores = compute_scores(take_rows(rows, first_indices))[distinct_index]
                yield row_indices[batch], scores.reshape(-1, completion_count, output_count)
