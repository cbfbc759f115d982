"""K-fold splits of a predictor's observations into training rows and test rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.labeled_rows import LabeledRows


class TrainTestSplit(NamedTuple):
    """One fold, as the observations to fit and the rows to score.

    Attributes:
        test_indices: The index of each test row among all distinct rows.
        test_weights: Each test row's proportion of the total weight. They sum to 1 over all folds.
    """

    train_rows: Observations
    test_features: Query
    test_indices: Ints
    test_weights: Floats


def split_observations(
    rows: Observations, fold_count: int, rng: np.random.Generator
) -> Iterator[TrainTestSplit]:
    """Yield the training and test data of each fold. The target is the last variable."""
    observation_groups = ObservationGroups.from_observations(rows)
    codes, values = LabeledRows(rows).features
    for counts in observation_groups.iterate_folds(fold_count, rng):
        test_weights = observation_groups.sum_weights_by_row(counts.test) / rows.sample_size
        test_indices = np.flatnonzero(test_weights)
        yield TrainTestSplit(
            train_rows=rows.merge_rows(counts.train),
            test_features=Query(codes[test_indices].astype(np.int32), values[test_indices]),
            test_indices=test_indices,
            test_weights=test_weights[test_indices],
        )
