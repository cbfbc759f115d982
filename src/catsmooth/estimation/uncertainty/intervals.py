"""Interval formulas for proportions: Wilson's, the normal approximation, and Paulson's.

Throughout, `p` is a proportion, `n` is an effective sample size, and `z` is a quantile of the
standard normal distribution or of Student's t.
"""

from statistics import NormalDist

import numpy as np
lazy from scipy.special import stdtrit

from catsmooth.arrays import Floats

Bounds = tuple[Floats, Floats]
"""The lower and the upper ends of some intervals."""

# Variances on the link scale are capped at this, since such an interval is already uninformative.
_MAX_LINK_VARIANCE = 6.0


def get_critical_value(
    confidence: float, degrees_of_freedom: Floats | float | None = None
) -> Floats:
    """Return the two-sided critical value of the normal distribution, or of Student's t."""
    if degrees_of_freedom is None:
        return np.array(NormalDist().inv_cdf((1 + confidence) / 2))
    return np.asarray(stdtrit(np.maximum(degrees_of_freedom, 1), (1 + confidence) / 2))


def compute_wilson_interval(
    proportion: Floats, sample_size: Floats | float, z: Floats | float
) -> Bounds:
    """Return Wilson's score interval.

    The bounds are `(n p + z^2 / 2 ± z sqrt(n p (1 - p) + z^2 / 4)) / (n + z^2)`.
    """
    center = sample_size * proportion + z**2 / 2
    half_width = z * np.sqrt(sample_size * proportion * np.maximum(1 - proportion, 0) + z**2 / 4)
    denominator = sample_size + z**2
    lower = np.clip((center - half_width) / denominator, 0, 1)
    upper = np.clip((center + half_width) / denominator, 0, 1)
    return lower, upper


def compute_wald_interval(proportion: Floats, sample_size: Floats, z: Floats | float) -> Bounds:
    """Return the Wald interval `p ± z sqrt(p (1 - p) / n)`, clipped to [0, 1].

    Grund's Theorem 5.3 justifies it for a smoothed proportion, but only asymptotically.
    """
    half_width = z * np.sqrt(
        proportion * np.maximum(1 - proportion, 0) / np.maximum(sample_size, 1e-300)
    )
    half_width = np.where(sample_size > 0, half_width, 1)
    return np.maximum(proportion - half_width, 0), np.minimum(proportion + half_width, 1)


def compute_log_odds_ratio(
    link_variance: Floats, proportion: Floats | float, data_fraction: Floats | float, z: Floats
) -> Floats:
    """Return the log odds ratio of the posterior quantile at `z` to the estimate.

    A posterior that is dominated by a cell's counts is a beta distribution, and one that is
    dominated by the prior is logit-normal. In both cases

        ((1 - B) r - (1 - A)) / sqrt(B r^2 + A),    A = c^2 v (1 - p),    B = c^2 v p,

    is approximately standard normal, where `r` is the odds ratio to the power `c` and `v` is
    `link_variance`. The power 1/3 is Paulson's approximation to the beta, and the limit at 0 is the
    logit-normal. With `proportion=0` the result is the log ratio of a rate, whose posterior lies
    between the gamma and the log-normal.

    Args:
        data_fraction: The fraction of the posterior precision that is due to the cell's counts.
    """
    power = np.sqrt(np.clip(data_fraction, 1e-8, 1)) / 3
    # An upper quantile is the lower quantile of the complement, which swaps A and B.
    a_factor = np.where(z < 0, 1 - proportion, proportion)
    a = power**2 * np.minimum(link_variance * a_factor, _MAX_LINK_VARIANCE)
    b = power**2 * np.minimum(link_variance * (1 - a_factor), _MAX_LINK_VARIANCE)
    # Setting the expression equal to `-|z|` gives a quadratic in r, with the smaller root below.
    root = np.sqrt(np.maximum((1 - a) ** 2 * b + (1 - b) ** 2 * a - z**2 * a * b, 0))
    r = np.maximum((1 - a) ** 2 - z**2 * a, 1e-300) / ((1 - a) * (1 - b) + np.abs(z) * root)
    return (np.where(z < 0, 1, -1) * np.log(r) / power).clip(-300, 300)
