"""Detects training rows that are the cells of a table, with the cell counts as their weights.

Holding out such a row removes every observation of its outcome from its cell. The held-out scores
then contradict every true effect, and the fit predicts the overall mean.
"""

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.distinct import group_by_keys
from catsmooth.data.schema import Schema
from catsmooth.errors import DataError
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.tuning import TUNING


def are_weights_counts(schema: Schema, rows: Query, weights: Floats) -> bool:
    """Return whether `weights` count the observations that each row aggregates.

    `rows` must have the target last, and `weights` must be positive. They are counts if:

    - No row is repeated, although independent rows often would be.
    - The weights are integers, and vary within a value of the target.
    - The weights are large, or rows with equal features differ in their targets.

    Raises:
        DataError: If the rows are clearly aggregated, and the weights are not integers.
    """
    columns = [rows.codes[:, index] for index in range(len(schema.level_counts))]
    for variable_index, values in zip(schema.numeric_indices, rows.numbers.T, strict=True):
        columns[variable_index] = group_by_keys(values)[1]
    *features, target = columns
    row_count, target_count = len(weights), len(np.unique(target))
    is_class_weight = (
        target_count < row_count and len(group_by_keys(target, weights)[0]) == target_count
    )
    if (
        not features
        or is_class_weight
        or len(group_by_keys(*columns)[0]) < row_count
        or row_count < 2
    ):
        return False

    cell_index = group_by_keys(*features)[1]
    tied_fraction = float(np.mean(sum_by_index(cell_index, None)[cell_index] > 1))
    expected_ties = _estimate_tie_count(schema, columns if tied_fraction else features)
    if expected_ties < min(TUNING.min_expected_ties, row_count / TUNING.min_expected_ties):
        return False
    has_row_per_outcome = tied_fraction >= TUNING.min_tied_feature_fraction
    if not (weights % 1).any():
        return bool(has_row_per_outcome or weights.mean() > TUNING.copy_count_range[1])
    if has_row_per_outcome and expected_ties >= 1:
        raise DataError(
            "The rows look aggregated: each combination of features and target occurs once. "
            "sample_weight is not a count of observations, so the sample size is unknown. Give "
            "integer counts as sample_weight, or fit the rows before aggregation."
        )
    return False


def _estimate_tie_count(schema: Schema, columns: list[Ints]) -> float:
    """Return the expected number of pairs of equal rows, if `columns` were independent.

    A numeric column's probability of a tie is estimated without bias, so that it is 0 if all
    measurements are distinct.
    """
    row_count = len(columns[0])
    tie_count = row_count * (row_count - 1) / 2
    for variable_index, column in enumerate(columns):
        counts, is_numeric = sum_by_index(column, None), variable_index in schema.bins
        tie_count *= float(counts @ (counts - is_numeric)) / (row_count * (row_count - is_numeric))
    return tie_count
