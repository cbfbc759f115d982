"""Finds the features that can be permuted together without changing a fit's predictions."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.schema import Schema
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.method import PredictionMethod
from catsmooth.predict.query_rows import take_rows

# A feature's kernel decay is negligible up to this fraction of the largest decay, which is first
# capped at `_MAX_REFERENCE_DECAY`.
_NEGLIGIBLE_DECAY_FRACTION = 0.2
_MAX_REFERENCE_DECAY = 2.0
# The root mean square change in predictions that is ignored, in the target's standard deviations.
_NEGLIGIBLE_CHANGE = 0.05
_SAMPLE_SIZE = 300


def find_irrelevant_features(method: PredictionMethod, predict: Callable[[Query], Floats]) -> Ints:
    """Return the indices of the irrelevant features, by a joint permutation test.

    The individually negligible features are ranked by importance. The result is the longest prefix
    of that ranking that can be permuted at once with a negligible change in the predictions.

    Args:
        predict: Returns predictions `(queries, outputs)`, in standard deviations of the target.
    """
    data, decay = method.data, method.kernel_decay
    probabilities = data.rows.weighted_counts / data.rows.weighted_counts.sum()
    rng = np.random.default_rng(0)
    samples = rng.choice(len(probabilities), (3, _SAMPLE_SIZE), p=probabilities)
    rows, first_donors, second_donors = (take_rows(data.features, sample) for sample in samples)

    negligible_decay = _NEGLIGIBLE_DECAY_FRACTION * np.clip(decay.max(), 1e-9, _MAX_REFERENCE_DECAY)
    importance = np.array([decay / negligible_decay, method.compute_non_kernel_importance(rows)])
    candidates = np.flatnonzero(importance.max(axis=0) <= 1)
    candidates = candidates[np.argsort(importance.sum(axis=0)[candidates], kind="stable")]

    # A kernel can identify a training row by any feature, so the baseline uses new rows.
    rows = _replace_features(rows, first_donors, candidates, data.schema)
    baseline = predict(rows)

    def changes_predictions(feature_count: int) -> bool:
        permuted = _replace_features(rows, second_donors, candidates[:feature_count], data.schema)
        changes = predict(permuted) - baseline
        return bool((changes**2).sum(axis=1).mean() > _NEGLIGIBLE_CHANGE**2)

    irrelevant_count = bisect_left(range(1, len(candidates) + 1), True, key=changes_predictions)
    return np.sort(candidates[:irrelevant_count])


def _replace_features(rows: Query, donors: Query, feature_indices: Ints, schema: Schema) -> Query:
    """Return `rows` with the values of `donors` in the features at `feature_indices`."""
    replace_mask = np.isin(np.arange(len(schema.level_counts)), feature_indices)
    return Query(
        np.where(replace_mask, donors.codes, rows.codes).astype(np.int32),
        np.where(replace_mask[list(schema.numeric_indices)], donors.numbers, rows.numbers),
    )
