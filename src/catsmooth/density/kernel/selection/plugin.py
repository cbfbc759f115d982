"""The plug-in bandwidth `kappa / n`, with the frequencies in place of the true probabilities."""

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.density.kernel.selection.criteria import Criterion


def compute_plugin_bandwidth(criterion: Criterion, sample_size: float) -> Floats:
    """Return each sample's plug-in `x = -tr(H S(y)) / (n |Hy|^2)`, clipped to [0, 1].

    `y` holds the frequencies, `S(y) = diag(y) - yy'`, and `H` is the derivative of the kernel
    matrix `A` at 0. Both constants are limits at `w = 0` of criteria that every algorithm
    evaluates: the departure `|Ay - y|^2` starts as `w^2 |Hy|^2`, and least squares exceeds it by
    `2 w tr(H S) / (n - 1)`. Richardson extrapolation from three small bandwidths gives the limits
    to about nine digits.
    """
    space = criterion.space
    neighbor_count = sum(
        3 if ordinal_level_count else levels
        for levels, ordinal_level_count in zip(space.sizes, space.ordinal_level_counts, strict=True)
    )
    curvature, trace = 0.0, 0.0
    for multiple, weight in ((1, 3), (2, -3), (3, 1)):
        x, unit = multiple * 1e-4 / neighbor_count, criterion.get_distance_units(1)
        derivatives = []
        for form in ("departure", "least_squares"):
            _, derivative, log_scale = criterion.evaluate(np.log([[x]]) / unit, True, form)
            assert derivative is not None
            derivatives.append(derivative[:, 0] * np.exp(log_scale) / (x * unit))
        curvature += weight * derivatives[0] / (2 * x)
        trace += weight * (derivatives[0] - derivatives[1]) * (sample_size - 1) / 2
    return np.clip(
        np.where(curvature > 1e-13, trace / np.maximum(curvature * sample_size, 1e-300), 1), 0, 1
    )
