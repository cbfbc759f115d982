"""The background sample, over which predictions are averaged to marginalize a missing feature.

Substituting one typical value would be overconfident: between two values with confident
predictions there is usually a third with an equally confident one.
"""

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.schema import ABSENT, Schema
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant
from catsmooth.predict.ensemble.covariate_patterns import CovariatePatterns
from catsmooth.predict.tuning import TUNING

_MAX_SAVED_ROWS = 256


def draw_background(
    patterns: CovariatePatterns, ignored_variables: Ints, rng: np.random.Generator
) -> Query:
    """Return a Latin hypercube sample of the training values, with `ignored_variables` missing.

    A numeric variable is stratified by value, and a categorical one by its levels' mean outcomes.
    """
    schema, row_count = patterns.data.schema, TUNING.background_row_count
    codes, values = patterns.features
    output_ranks = np.arange(1, patterns.output_count + 1)
    weighted_outcomes = output_ranks @ patterns.outcomes.targets * patterns.weights
    stratum_midpoints = (np.arange(row_count) + 0.5) / row_count
    sample_codes = np.empty((row_count, codes.shape[1]), np.int32)
    sample_values = np.empty((row_count, values.shape[1]))
    for variable_index, level_count in enumerate(schema.level_counts):
        fractions = rng.permutation(stratum_midpoints)
        variable_codes = codes[:, variable_index]
        if variable_index in schema.bins:
            column_index = schema.numeric_indices.index(variable_index)
            row_indices = _sample_by_weight(values[:, column_index], patterns.weights, fractions)
            sample_codes[:, variable_index] = variable_codes[row_indices]
            sample_values[:, column_index] = values[row_indices, column_index]
        else:
            level_weights = sum_by_index(variable_codes, patterns.weights, level_count)
            level_totals = sum_by_index(variable_codes, weighted_outcomes, level_count)
            level_means = level_totals / np.maximum(level_weights, 1e-300)
            sample_codes[:, variable_index] = _sample_by_weight(
                level_means, level_weights, fractions
            )
    sample_codes[:, ignored_variables] = ABSENT
    return Query(sample_codes, sample_values)


def _sample_by_weight(sort_keys: Floats, weights: Floats, fractions: Floats) -> Ints:
    """Return the indices of the items at `fractions` of the total weight, in `sort_keys` order."""
    order = np.argsort(sort_keys, kind="stable")
    return order[np.cumsum(weights[order]).searchsorted(fractions * weights.sum())]


def needs_background(query: Query, background: Query | None) -> Bools:
    """Return whether each row has a missing value in a variable that `background` supplies."""
    if background is None:
        return np.zeros(len(query.codes), bool)
    return ((query.codes < 0) & (background.codes[0] >= 0)).any(axis=1)


def fill_from_background(query: Query, background: Query, schema: Schema) -> Query:
    """Return each row once per background row, which supplies its missing values."""
    missing_mask = query.codes[:, None] < 0
    row_count = len(query.codes) * len(background.codes)
    codes = np.where(missing_mask, background.codes.astype(query.codes.dtype), query.codes[:, None])
    values = np.where(
        missing_mask[..., schema.numeric_indices], background.numbers, query.numbers[:, None]
    )
    return Query(
        codes.reshape(row_count, -1), values.reshape(row_count, len(schema.numeric_indices))
    )


def serialize_background(background: Query | None) -> StateDict | None:
    """Return the `stand_ins` field of a model file."""
    if background is None:
        return None
    return {"codes": background.codes, "numbers": background.numbers}


def deserialize_background(record: StateDict | None, schema: Schema) -> Query | None:
    """Return the validated background sample from the `stand_ins` field of a model file."""
    if record is None:
        return None
    codes, values = record["codes"], record["numbers"]
    check_invariant(codes.dtype.kind == "i" and 0 < len(codes) <= _MAX_SAVED_ROWS, "stand_ins")
    check_invariant(codes.shape[1:] == (len(schema.level_counts),), "stand_ins")
    check_invariant(((codes >= ABSENT) & (codes < schema.level_counts)).all(), "stand_ins")
    check_invariant(values.shape == (len(codes), len(schema.numeric_indices)), "stand_ins")
    check_invariant(not np.isinf(values).any(), "stand_ins")
    return Query(codes, values)
