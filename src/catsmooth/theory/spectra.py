"""The exact risk for binary variables, from the Walsh spectrum (Grund & Hall 1993, section 4).

Smoothing multiplies each Walsh coefficient of order `j` by `r^e`, where `r = 1 - 2 theta`. The
exponent `e` is `j` for the Aitchison-Aitken kernel, and 1 for the pseudo-Bayes kernel. With the
energies `E_j`, `V_j = 2^-m C(m, j) - E_j`, and sums over `j >= 1`:

    bias^2   = sum E_j (1 - r^e)^2
    variance = sum V_j r^(2e) / n
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats, Ints, log, log_sum_exp, split_range
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.density.kernel.aitchison_aitken.conversion import to_lambda
from catsmooth.density.kernel.selection.shared import build_log_grid, minimize_shared
from catsmooth.errors import Option, OptionError, validate_integer, validate_positive
from catsmooth.theory.binary_kernels import BinaryKernel, BinaryKernelName
from catsmooth.theory.hamming_weights import (
    LOG_2,
    MAX_EXPONENT,
    compute_log_binomials,
    compute_log_difference,
)
from catsmooth.theory.representative import Representative, build_representative
from catsmooth.theory.sample_sizes import ROUNDING_MARGIN, SampleSize, find_min_size
from catsmooth.theory.validation import (
    FloatOrArray,
    validate_distribution,
    validate_range,
)

_BATCH_TERMS = 2**15  # The number of thetas in a batch, times the number of variables.
_MIN_BANDWIDTH = 1e-16
_MIN_LOG_RISK = -9000
_LOG_FLOOR = -1e300  # This replaces log 0 where a difference of logs would be NaN.
_MANTISSA_BITS = 52


@dataclass(frozen=True)
class LogRisk:
    """The MSSE and its two terms, stored as natural logs because they are of order `2^-m`.

    `bias_squared`, `variance` and `total` exponentiate them, and underflow above about 1,000
    variables.

    >>> print(f"{spectrum([[0.4, 0.3], [0.2, 0.1]]).risk(100, 0).total:.4f}")
    0.0070
    """

    log_bias_squared: FloatOrArray
    log_variance: FloatOrArray
    log_total: FloatOrArray

    @classmethod
    def from_terms(cls, log_bias_squared: FloatOrArray, log_variance: FloatOrArray) -> LogRisk:
        """Return the risk that is the sum of these two terms."""
        return cls(log_bias_squared, log_variance, np.logaddexp(log_bias_squared, log_variance))

    @property
    def bias_squared(self) -> FloatOrArray:
        """The summed squared bias."""
        return np.exp(self.log_bias_squared)

    @property
    def variance(self) -> FloatOrArray:
        """The summed variance."""
        return np.exp(self.log_variance)

    @property
    def total(self) -> FloatOrArray:
        """The MSSE."""
        return np.exp(self.log_total)


@dataclass(frozen=True)
class BinaryOptimum:
    """The fixed bandwidth that minimizes the risk for binary variables.

    Attributes:
        theta: The probability of flipping each variable, in [0, 1/2]. A value below 1e-16 is
            reported as 0.
        bandwidth: The equivalent bandwidth `w` of `fit`: `theta / (1 - theta)`, or `2 theta` for
            the pseudo-Bayes kernel.
        log_risk: The log of the minimum risk.
        ratio: The minimum risk divided by the risk of the direct (unsmoothed) estimate.

    >>> best = spectrum([[0.4, 0.3], [0.2, 0.1]]).optimum(100)
    >>> print(f"{best.theta:.4f} {best.bandwidth:.4f}")
    0.0704 0.0757
    """

    theta: float
    bandwidth: float
    log_risk: float
    ratio: float

    @property
    def risk(self) -> float:
        """The minimum risk."""
        return math.exp(self.log_risk)


class Spectrum:
    """The Walsh energies `E_0..E_m` of a distribution, which determine its entire risk curve.

    Attributes:
        m: The number of binary variables.
        log_energies: `log E_j`, where `E_j` is the sum of squared Walsh coefficients of order `j`.

    >>> spectrum([[0.4, 0.3], [0.2, 0.1]]).energies.round(3)
    array([0.25, 0.05, 0.  ])
    """

    m: int
    log_energies: Floats

    def __init__(self, log_energies: Floats) -> None:
        self.m, self.log_energies = len(log_energies) - 1, log_energies

    def __repr__(self) -> str:
        return f"Spectrum(m={self.m}, alpha={self.alpha:.6g})"

    @property
    def energies(self) -> Floats:
        """`E_j` for `j = 0..m`."""
        return np.exp(self.log_energies)

    @property
    def alpha(self) -> float:
        """The distance `|p - u|` from the uniform distribution."""
        return math.exp(log_sum_exp(self.log_energies[1:]) / 2)

    @property
    def shares(self) -> Floats:
        """The proportions `gamma_j = E_j / alpha^2` for `j = 1..m`, or zeros if `p` is uniform."""
        return np.exp(self.log_energies[1:] - log_sum_exp(self.log_energies[1:]).clip(_LOG_FLOOR))

    @property
    def roughness(self) -> float:
        """The mean squared difference between two cells that differ in one variable."""
        return float(4 * np.arange(self.m + 1) @ self.energies / self.m * 0.5**self.m)

    def same_risk(self, other: Spectrum) -> bool:
        """Return whether `other` has the same risk at every `n` and `theta`, to nine digits.

        >>> spectrum([[0.4, 0.3], [0.2, 0.1]]).same_risk(spectrum([[0.1, 0.3], [0.2, 0.4]]))
        True
        """
        if self.m != other.m:
            return False
        log_scale = max(self.log_energies.max(), other.log_energies.max())
        energies = np.exp(self.log_energies[1:] - log_scale)
        other_energies = np.exp(other.log_energies[1:] - log_scale)
        return bool(np.abs(energies - other_energies).max() <= 1e-9 * energies.sum() + 1e-28)

    def representative(self, signs: ArrayLike | None = None) -> Representative:
        """Return the member of the equal-risk class that depends only on the number of ones.

        Args:
            signs: `s_1..s_m`, each 1 or -1. By default all choices are tried, and the one with
                the largest minimum is returned. If that is not a distribution, no choice gives one.

        >>> spectrum([[0.4, 0.3], [0.2, 0.1]]).representative().by_ones.round(3)
        array([0.408, 0.25 , 0.092])
        """
        return build_representative(self.log_energies, signs)

    @cached_property
    def _log_order_variances(self) -> Floats:
        """`log V_j` for `j = 1..m`: one observation's variance in the coefficients of order `j`."""
        log_bounds = (compute_log_binomials(self.m) - self.m * LOG_2)[1:]
        return compute_log_difference(log_bounds, np.minimum(self.log_energies[1:], log_bounds))

    def _compute_log_terms(
        self, n: int, theta: Floats, exponents: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """Return the logs of `r`, `1 - r^e` and `V_j r^(2e) / n`, for a column vector `theta`."""
        with np.errstate(divide="ignore"):
            log_r = np.where(
                theta < 0.25, np.log1p(-2 * theta), compute_log_bandwidth(1 - 2 * theta)
            )
        log_eigenvalues = exponents * log_r
        log_variances = self._log_order_variances + 2 * log_eigenvalues - math.log(n)
        return log_r, log(-np.expm1(log_eigenvalues)), log_variances

    def risk(
        self, n: int, theta: ArrayLike, *, kernel: BinaryKernelName = "aitchison-aitken"
    ) -> LogRisk:
        """Return the exact MSSE at `theta`, which is a number or an array in [0, 1/2].

        `theta` is the probability that a variable flips, so the pseudo-Bayes weight is `2 theta`.
        `n` may be any positive integer, such as `2**m`.

        >>> spectrum([[0.4, 0.3], [0.2, 0.1]]).risk(100, [0, 0.1]).total.round(4)
        array([0.007 , 0.0059])
        """
        exponents = BinaryKernel.from_name(kernel, self.m).get_eigenvalue_exponents()
        n = validate_integer("n", n, maximum=math.inf)
        thetas = validate_range("theta", theta, 0, 0.5)
        column = thetas.reshape(-1, 1)
        log_bias_squared, log_variance = np.empty((2, thetas.size))
        for rows in split_range(thetas.size, _BATCH_TERMS // self.m):
            _, log_shrinkage, log_variances = self._compute_log_terms(n, column[rows], exponents)
            log_bias_squared[rows] = log_sum_exp(self.log_energies[1:] + 2 * log_shrinkage)
            log_variance[rows] = log_sum_exp(log_variances)
        log_variance[column[:, 0] == 0.5] = -np.inf  # The estimate is then always uniform.
        return LogRisk.from_terms(*np.reshape([log_bias_squared, log_variance], (2, *thetas.shape)))

    def optimum(self, n: int, *, kernel: BinaryKernelName = "aitchison-aitken") -> BinaryOptimum:
        """Return the global minimum of `risk`, which can have several local minima.

        >>> best = spectrum([[0.4, 0.3], [0.2, 0.1]]).optimum(100, kernel="pseudo-bayes")
        >>> print(f"{best.bandwidth:.4f}")  # s / (n |p - u|^2 + s), where s = 1 - p'p
        0.1228
        """
        n = validate_integer("n", n, maximum=math.inf)
        binary_kernel = BinaryKernel.from_name(kernel, self.m)
        objective = partial(self._evaluate_log_risk, n, binary_kernel.get_eigenvalue_exponents())
        log_odds = minimize_shared(objective, build_log_grid(_MIN_BANDWIDTH, 4, step=0.2)).log_w[0]
        theta = float(to_lambda(math.exp(log_odds)))
        log_risks = self.risk(n, [theta, 0], kernel=kernel).log_total
        log_min_risk, log_direct_risk = np.ravel(log_risks).tolist()
        ratio = math.exp(log_min_risk - log_direct_risk) if log_min_risk < log_direct_risk else 1.0
        return BinaryOptimum(theta, binary_kernel.to_bandwidth(theta), log_min_risk, ratio)

    def _evaluate_log_risk(
        self, n: int, exponents: Ints, log_odds: Floats
    ) -> tuple[Floats, Floats]:
        """Return `log MSSE` and its derivative, as functions of a column of log odds of `theta`.

        The derivative uses `d MSSE / d theta = 4 sum e (E_j (1 - r^e) r^(e-1) - V_j r^(2e-1) / n)`.
        """
        theta = to_lambda(np.exp(log_odds))
        log_r, log_shrinkage, log_variances = self._compute_log_terms(n, theta, exponents)
        log_shrunk_energies = self.log_energies[1:] + log_shrinkage
        log_terms = np.logaddexp(log_shrunk_energies + log_shrinkage, log_variances)
        log_risk = np.maximum(log_sum_exp(log_terms), _LOG_FLOOR)[:, None]

        log_bias_terms = log_shrunk_energies + (exponents - 1) * log_r
        log_variance_terms = self._log_order_variances + (2 * exponents - 1) * log_r - math.log(n)
        bias_terms = np.exp(np.minimum(log_bias_terms - log_risk, MAX_EXPONENT))
        variance_terms = np.exp(np.minimum(log_variance_terms - log_risk, MAX_EXPONENT))
        derivative = 4 * theta * (1 - theta) * ((bias_terms - variance_terms) @ exponents)[:, None]
        return log_risk[:, 0], derivative

    def sample_size(
        self,
        risk: float | None = None,
        *,
        log_risk: float | None = None,
        kernel: BinaryKernelName = "aitchison-aitken",
    ) -> SampleSize:
        """Return the sample size at which the MSSE falls to `risk`, or to `exp(log_risk)`.

        >>> spectrum([[0.4, 0.3], [0.2, 0.1]]).sample_size(0.01)
        SampleSize(raw=70, oracle=49, smoothed=None)
        """
        if (risk is None) == (log_risk is None):
            raise OptionError(
                "Give the target as either ", Option("risk"), " or ", Option("log_risk"), "."
            )
        if log_risk is None:
            log_target = math.log(validate_positive("risk", risk))
        else:
            log_target = float(validate_range("log_risk", log_risk, _MIN_LOG_RISK, 1))
        log2_size = max(float(self.risk(1, 0).log_total) - log_target, 0) / LOG_2
        # The size can exceed the range of a float, so it is built as a mantissa and a bit shift.
        shift = max(int(log2_size) - _MANTISSA_BITS, 0)
        direct_size = math.ceil(2 ** (log2_size - shift) * ROUNDING_MARGIN) << shift
        oracle_size = find_min_size(
            lambda n: self.optimum(n, kernel=kernel).log_risk <= log_target, direct_size
        )
        return SampleSize(direct_size, min(oracle_size, direct_size), None)


def walsh(p: ArrayLike) -> Floats:
    """Return the Walsh coefficients `h_B'p`, by the orthonormal fast Walsh-Hadamard transform.

    The result has the shape of `p`. For each entry, `B` is the set of axes whose index is 1.

    >>> walsh([[0.4, 0.3], [0.2, 0.1]]).round(3).tolist()
    [[0.5, 0.1], [0.2, 0.0]]
    """
    table = validate_distribution(p)
    if set(table.shape) != {2}:
        raise OptionError(
            f"p has shape {table.shape}. The Walsh spectrum is for binary variables: give a table "
            "of shape (2, 2, ...)."
        )
    for axis in range(table.ndim):
        pairs = table.reshape(2**axis, 2, -1)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
        table = pairs.reshape(table.shape)
    return table * 2 ** (-table.ndim / 2)


def spectrum(p: ArrayLike) -> Spectrum:
    """Return the Walsh spectrum of a table of binary variables.

    >>> print(f"{spectrum([[0.4, 0.3], [0.2, 0.1]]).alpha:.4f}")  # |p - u|
    0.2236
    """
    coefficients = walsh(p).ravel()
    orders = np.bitwise_count(np.arange(len(coefficients)))
    return Spectrum(log(np.bincount(orders, coefficients**2)))
