"""The limiting distribution of `n` times the summed squared error (Grund 1993, Theorem 5.4)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import brentq, newton

from catsmooth.arrays import Floats, split_range
from catsmooth.errors import OptionError, validate_positive
from catsmooth.theory.first_order_limits import compute_multinomial_covariance
from catsmooth.theory.validation import (
    FloatOrArray,
    to_float_array,
    validate_distribution,
)

# The inversion contour is a ray from the saddle point, with trapezoid nodes on the log scale. The
# integrand decreases monotonically along it, so there is no cancellation.
_NODE_SPACING = 0.08
_RAY_NODES = np.exp(np.arange(-36, 5, _NODE_SPACING) + 5j * np.pi / 8)
# Outside these multiples of the mean, the CDF is taken to be 0 or 1.
_MIN_RELATIVE_X = 1e-200
_MAX_RELATIVE_X = 1e3
_BATCH_TERMS = 1024  # The number of points in a batch, times the number of eigenvalues.


@dataclass(frozen=True)
class ErrorLaw:
    """The distribution of `U'S(p)U` for a standard normal vector `U`.

    It is a sum of independent chi-square variables with one degree of freedom each, weighted by
    the nonzero `eigenvalues` of `S(p)`.

    >>> error_law([0.5, 0.3, 0.2]).eigenvalues.round(3)
    array([0.232, 0.388])
    """

    eigenvalues: Floats
    mean: float
    variance: float

    def cdf(self, x: ArrayLike) -> FloatOrArray:
        """Return the limit of `P(n SSE <= x)`, for a number or an array.

        >>> print(f"{error_law([0.5, 0.5]).cdf(0.5):.4f}")
        0.6827
        """
        x = to_float_array("x", x)
        relative_x = x.ravel() / self.mean
        probabilities = np.heaviside(relative_x, 0)
        probabilities[relative_x <= _MIN_RELATIVE_X] = 0
        indices = np.flatnonzero((relative_x > _MIN_RELATIVE_X) & (relative_x < _MAX_RELATIVE_X))
        for batch in split_range(len(indices), _BATCH_TERMS // len(self.eigenvalues)):
            batch_x = x.ravel()[indices[batch]]
            probabilities[indices[batch]] = self._invert_laplace_transform(batch_x)
        return probabilities.reshape(x.shape)[()]

    def _invert_laplace_transform(self, x: Floats) -> Floats:
        """Return the CDF as the Bromwich integral of `exp(s) / s / prod sqrt(1 + s weights)`.

        Unlike that of a chi-square series, its cost does not depend on the eigenvalues' spread.
        """
        weights = 2 * self.eigenvalues / x[:, None]

        def compute_residual(s: Floats) -> Floats:
            """Return `s` times the log-derivative of the integrand, which is 0 at the saddle."""
            scaled = np.reshape(s, (-1, 1)) * weights
            return s - 1 - (scaled / (1 + scaled)).sum(axis=1) / 2

        def compute_residual_derivative(s: Floats) -> Floats:
            return 1 - (weights / (1 + np.reshape(s, (-1, 1)) * weights) ** 2).sum(axis=1) / 2

        # The residual is convex and the start is above its root, so convergence is monotonic.
        start = np.full(len(x), 1 + len(self.eigenvalues) / 2)
        saddle_points = newton(compute_residual, start, compute_residual_derivative, tol=1e-6)
        s = np.reshape(saddle_points, (-1, 1)) * (1 + _RAY_NODES)
        log_transform = -np.log(1 + s[..., None] * weights[:, None]).sum(axis=-1) / 2
        integrand = np.exp(s + log_transform) * _RAY_NODES / (1 + _RAY_NODES)
        return np.clip(integrand.imag.sum(axis=1) * _NODE_SPACING / np.pi, 0, 1)

    def quantile(self, level: float) -> float:
        """Return the `x` at which `cdf` equals `level`. Divide it by `n` for a bound on the SSE.

        >>> print(f"{2 * error_law([0.5, 0.5]).quantile(0.95):.3f}")  # chi-square(1)
        3.841
        """
        if not 1e-9 <= validate_positive("level", level) <= 1 - 1e-9:
            raise OptionError(f"level is {level!r}. Give a probability from 1e-9 to 1 - 1e-9.")
        log_ratio = brentq(lambda value: self.cdf(self.mean * np.exp(value)) - level, -60, 5)
        return float(self.mean * np.exp(log_ratio))


def error_law(p: ArrayLike) -> ErrorLaw:
    """Return the limiting distribution of `n SSE`, which is the same with and without smoothing.

    >>> print(f"{error_law([0.5, 0.3, 0.2]).mean:.2f}")  # 1 - p'p
    0.62
    """
    p = validate_distribution(p).ravel()
    if p.max() == 1:
        raise OptionError("p has all its probability in one cell, so a sample has no error.")
    covariance = compute_multinomial_covariance(p[p > 0])
    # The smallest eigenvalue is zero, because the relative frequencies sum to 1.
    eigenvalues = np.linalg.eigvalsh(covariance)[1:].clip(min=0)
    return ErrorLaw(eigenvalues, float(eigenvalues.sum()), float(2 * eigenvalues @ eigenvalues))
