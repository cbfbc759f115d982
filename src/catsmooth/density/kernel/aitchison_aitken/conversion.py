"""Conversions between the bandwidth `w` and the nominal `lambda` of np and statsmodels."""

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats
from catsmooth.errors import OptionError


def to_lambda(bandwidth: ArrayLike, levels: ArrayLike = 2) -> Floats:
    """Return `lambda = (t-1) w / (1 + (t-1) w)` for a nominal variable with `t` levels.

    It is the probability mass that the kernel moves off the observed level. With two levels it is
    Grund and Hall's `theta`.

    >>> float(to_lambda(0.5, levels=3))
    0.5
    """
    w = np.asarray(bandwidth, dtype=float)
    other_level_counts = np.asarray(levels) - 1
    if not np.all((w >= 0) & (w <= 1) & (other_level_counts >= 1)):
        raise OptionError("A bandwidth lies in [0, 1], for a variable of two or more levels.")
    return other_level_counts * w / (1 + other_level_counts * w)


def from_lambda(share: ArrayLike, levels: ArrayLike = 2) -> Floats:
    """Return the bandwidth `w` of a nominal variable with `t` levels. This inverts `to_lambda`.

    `share` is `lambda`, in `[0, (t-1)/t]`.

    >>> float(from_lambda(0.2))
    0.25
    """
    lambdas = np.asarray(share, dtype=float)
    other_level_counts = np.asarray(levels) - 1
    if not np.all(
        (other_level_counts >= 1)
        & (lambdas >= 0)
        & (lambdas * (other_level_counts + 1) <= other_level_counts + 1e-12)
    ):
        raise OptionError(f"lambda={share!s} is outside [0, (t-1)/t] for t={levels!s} levels.")
    return np.minimum(lambdas / (other_level_counts * (1 - lambdas)), 1)
