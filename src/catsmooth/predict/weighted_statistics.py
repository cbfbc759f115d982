"""Summary statistics of weighted samples."""

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats


def compute_root_mean_square(values: Floats, weights: Floats) -> float:
    """Return the weighted root mean square of `values`."""
    scale = float(np.abs(values).max()) or 1.0  # Unscaled, the squares of tiny values underflow.
    return scale * float(np.sqrt(np.average((values / scale) ** 2, weights=weights)))


def compute_weighted_quantiles(
    values: Floats, weights: Floats, probabilities: ArrayLike, *, is_sorted: bool = False
) -> Floats:
    """Return the inverse of the weighted empirical distribution function at `probabilities`.

    The result equals that of `np.quantile` with `method="inverted_cdf"`, which cannot skip its
    sort. With `is_sorted`, `values` are used in the given order, so descending values give
    quantiles of the upper tail.

    >>> compute_weighted_quantiles(np.array([3.0, 1.0, 2.0]), np.array([2.0, 1, 1]), [0.5, 0.6])
    array([2., 3.])
    """
    if not is_sorted:
        order = values.argsort()
        values, weights = values[order], weights[order]
    cumulative_weights = weights.cumsum(dtype=np.float64)
    distribution = cumulative_weights / cumulative_weights[-1]
    return values[distribution.searchsorted(np.asarray(probabilities))]
