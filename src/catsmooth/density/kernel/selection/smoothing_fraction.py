"""The smoothing fraction, in which the optimizers search for categorical bandwidths.

For a variable with `t` levels, the fraction is `s = t w / (1 + (t - 1) w)`: the probability that
the kernel redraws the level uniformly. The criteria are much closer to quadratic in `s` than in
`w`. An ordinal variable uses `t = 2`.
"""

import numpy as np

from catsmooth.arrays import Floats


def convert_to_log_bandwidth(fractions: Floats, level_counts: Floats) -> tuple[Floats, Floats]:
    """Return `log w` for `w = s / (t - (t - 1) s)`, and the denominator of that ratio.

    The derivative of `log w` in `s` is `t / (s * denominator)`.
    """
    denominator = level_counts - (level_counts - 1) * fractions
    return np.log(fractions / denominator), denominator
