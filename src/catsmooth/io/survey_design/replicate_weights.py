"""Reading replicate weights, and the scale of their variance estimator.

The variance of an estimate `t` is `sum_r s_r * (t_r - t)^2`, where `t_r` is the estimate under the
weights of replicate `r`, and `s_r` is its scale.
"""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np

from catsmooth.arrays import Bools, Floats
from catsmooth.data.labels import LabelIndex
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.parsing.weights import read_weight_column
from catsmooth.io.sources import Source

# Column names, or a `(rows, replicates)` matrix of weights.
type ReplicateColumns = list[Hashable] | np.ndarray

_OPTION = Option("replicates")
# The scale is inferred only if the rows' 99th and 1st percentiles imply it to within this ratio.
_MAX_SCALE_RATIO = 1.02


def read_replicate_multipliers(
    replicates: ReplicateColumns,
    source: Source,
    name_lookup: LabelIndex,
    weights: Floats,
    used_mask: Bools,
) -> Floats:
    """Return the `(rows, replicates)` ratios of the replicate weights to the survey `weights`.

    Rows outside `used_mask` have the ratio 1.
    """
    is_named = isinstance(replicates, list)
    columns = replicates if isinstance(replicates, list) else list(replicates.T)
    multipliers = np.ones((source.row_count, len(columns)))
    for index, column in enumerate(columns):
        values = (
            source.get_column(name_lookup.get_column_index(column, _OPTION)) if is_named else column
        )
        prefix = (f"Column {column!r}, given in ", _OPTION, ",") if is_named else (_OPTION,)
        # Calibration can make a replicate weight negative, so only finiteness is checked.
        replicate_weights = read_weight_column(
            values, "replicates", source.row_count, message_prefix=prefix, allow_missing=True
        )
        if not np.isfinite(replicate_weights[used_mask]).all():
            raise DataError(*prefix, " holds a missing or infinite value.")
        multipliers[used_mask, index] = replicate_weights[used_mask] / weights[used_mask]
    if used_mask.any() and not 0.5 < np.median(multipliers[used_mask].mean(axis=1)) < 2:
        raise DataError(
            _OPTION,
            " must hold complete weights, on the scale of ",
            Option("weights"),
            ". If they are multipliers, multiply each by the weight first.",
        )
    return multipliers


def compute_replicate_scales(scale: object, multipliers: Floats, notes: list[str]) -> Floats:
    """Return the scale of each replicate.

    If `scale` is None, it is inferred from the `(rows, replicates)` multipliers, and a note that
    gives its value is appended to `notes`.
    """
    count = multipliers.shape[1]
    if scale is not None:
        with suppress(TypeError, ValueError):
            scales = np.broadcast_to(np.asarray(scale, np.float64), count).copy()
            if np.isfinite(scales).all() and scales.min() >= 0 and scales.max() > 0:
                return scales
        raise OptionError(
            "The scale of ",
            _OPTION,
            f" is {scale!r:.60}. Give a positive number, or one for each replicate.",
        )
    # In every replication scheme, scale * sum_r (multiplier_r - 1)^2 is about 1 for each row.
    sums_of_squares = ((multipliers - 1) ** 2).sum(axis=1)
    low, median, high = np.quantile(sums_of_squares, [0.01, 0.5, 0.99])
    if not 0 < high < _MAX_SCALE_RATIO * low:
        raise OptionError(
            "The replicate weights do not show their scale. Give it in ",
            Option("replicates", flag="--replicate-scale"),
            f" (in Python, as a pair: columns, scale). For these {count} replicates it is "
            f"{(count - 1) / count:.6g} for a jackknife, {1 / count:.6g} for half-samples, "
            f"{4 / count:.6g} for successive differences and {1 / (count - 1):.6g} for a "
            "bootstrap; the survey's documentation says which.",
        )
    notes.append(f"The {count} replicate weights imply a scale of {1 / median:.6g}.")
    return np.full(count, 1 / median)
