"""Weighted and Kullback-Leibler risks, and the variability of the loss (Grund & Hall 1993)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats
from catsmooth.errors import OptionError, validate_integer
from catsmooth.theory.exact_risk import compute_risks
from catsmooth.theory.kullback_leibler import KullbackLeiblerRisk
from catsmooth.theory.smoother import prepare_table
from catsmooth.theory.validation import AxisSelection, KernelOption


@dataclass(frozen=True)
class Fluctuation:
    """Exact mean squares over samples, each divided by the square of the MSSE.

    Attributes:
        loss: The mean square of `SSE - MSSE` (Theorem 3.1).
        cross_validation: The mean square of `SSE - CV - T`, where `CV` is the least-squares
            criterion and `T = 2 p'y - |p|^2` (Theorem 3.2).

    >>> print(f"{fluctuation([0.5, 0.5], 1000, 0).loss:.3f}")  # n SSE is nearly chi-square
    1.998
    """

    loss: float
    cross_validation: float


@dataclass(frozen=True)
class KernelMoments:
    """The moments that determine a `Fluctuation`, with `B = A'A` and `C = (A + A') / 2`.

    Arrays have one entry for each cell, or for each class of equivalent cells.

    Attributes:
        probabilities: The probability of each cell or class.
        bias: `e = Ap - p`.
        smoothed: `Ap`.
        transpose_smoothed: `A'p`.
        gram_product: `Bp`.
        gram_diagonal: `B_ii`.
        gram_mean_square: `sum p_i p_j B_ij^2`.
        symmetric_mean_square: `sum p_i p_j C_ij^2`.
    """

    probabilities: Floats
    bias: Floats
    smoothed: Floats
    transpose_smoothed: Floats
    gram_product: Floats
    gram_diagonal: Floats
    gram_mean_square: float
    symmetric_mean_square: float

    def compute_fluctuation(self, n: int, risk: float) -> Fluctuation:
        """Return the mean squares for `n` observations, divided by the square of `risk`.

        They follow from the Hoeffding decomposition. With variances over one observation, and `N`
        as in `_compute_centered_mean_square`:

            E(SSE - MSSE)^2   = Var(2 A'e + (B_ii - 2 Bp) / n) / n + 2 (n - 1) N(B) / n^3
            E(SSE - CV - T)^2 = 4 Var(e) / n + 8 N(C) / (n (n - 1))
        """
        if not risk:
            raise OptionError("The risk is zero here, so there is no error to compare with it.")
        size = float(n)
        linear_terms = (
            2 * (self.gram_product - self.transpose_smoothed)
            + (self.gram_diagonal - 2 * self.gram_product) / size
        )
        symmetric_product = (self.smoothed + self.transpose_smoothed) / 2
        n_b = self._compute_centered_mean_square(self.gram_mean_square, self.gram_product)
        n_c = self._compute_centered_mean_square(self.symmetric_mean_square, symmetric_product)
        scale = (size * risk) ** 2
        loss_variance = self._compute_variance(linear_terms / risk)
        bias_variance = self._compute_variance(self.bias / risk)
        return Fluctuation(
            loss=loss_variance / size + 2 * (1 - 1 / size) * (n_b / scale),
            cross_validation=4 * bias_variance / size + 8 * (n_c / scale) / (1 - 1 / size),
        )

    def _compute_variance(self, values: Floats) -> float:
        """Return the variance of `values` at one random observation."""
        return float(self.probabilities @ (values - self.probabilities @ values) ** 2)

    def _compute_centered_mean_square(self, mean_square: float, row_means: Floats) -> float:
        """Return `N(M)`, the mean square of `M_ij - (Mp)_i - (Mp)_j + p'Mp` over two observations.

        `mean_square` is `sum p_i p_j M_ij^2`, and `row_means` is `Mp`.
        """
        grand_mean = self.probabilities @ row_means
        return max(float(mean_square - 2 * self._compute_variance(row_means) - grand_mean**2), 0.0)


def fluctuation(
    p: ArrayLike,
    n: int,
    bandwidth: ArrayLike,
    *,
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> Fluctuation:
    """Return how closely one sample's SSE follows the MSSE and the least-squares criterion.

    >>> result = fluctuation(np.full([2] * 12, 2.0**-12), 40, 0.1)
    >>> print(f"{result.loss:.4f} {result.cross_validation:.4f}")
    0.0007 0.0175
    """
    p, smoother = prepare_table(p, kernel, ordered)
    n = validate_integer("n", n, minimum=2)
    w = smoother.validate_bandwidth(bandwidth)
    factors = smoother.build_kronecker_factors(w)
    gram_factors, squared_factors = [a.T @ a for a in factors], [a * a for a in factors]
    smoothed = _multiply_kronecker(factors, p)
    # 4 C_ij^2 = A_ij^2 + A_ji^2 + 2 A_ij A_ji, and each of these is a Kronecker product.
    square_terms = _multiply_kronecker(squared_factors, p)
    cross_terms = _multiply_kronecker([a * a.T for a in factors], p)
    moments = KernelMoments(
        probabilities=p,
        bias=smoothed - p,
        smoothed=smoothed,
        transpose_smoothed=_multiply_kronecker([a.T for a in factors], p),
        gram_product=_multiply_kronecker(gram_factors, p),
        gram_diagonal=_multiply_kronecker([a.T for a in squared_factors], np.ones(len(p))),
        gram_mean_square=float(p @ _multiply_kronecker([b * b for b in gram_factors], p)),
        symmetric_mean_square=float(p @ (square_terms + cross_terms)) / 2,
    )
    return moments.compute_fluctuation(n, compute_risks(smoother, p, n, w[None]).total.item())


def weighted_risk(
    p: ArrayLike,
    n: int,
    bandwidth: ArrayLike,
    *,
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> float:
    """Return `E sum (k - p)^2 / (2 p)`, which approximates a small Kullback-Leibler risk.

    >>> print(f"{weighted_risk([0.5, 0.3, 0.2], 100, 0):.4f}")  # (t - 1) / 2n
    0.0100
    """
    p, smoother = prepare_table(p, kernel, ordered)
    n = validate_integer("n", n)
    if not p.all():
        raise build_zero_cell_error()
    factors = smoother.build_kronecker_factors(smoother.validate_bandwidth(bandwidth))
    mean = _multiply_kronecker(factors, p)
    second_moment = _multiply_kronecker([a * a for a in factors], p)
    return math.fsum(((mean - p) ** 2 + (second_moment - mean**2) / n) / (2 * p))


def kl_risk(
    p: ArrayLike,
    n: int,
    bandwidth: ArrayLike,
    *,
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> float:
    """Return the exact Kullback-Leibler risk `E sum p log(p / k)`, for up to 1,024 cells.

    It is infinite if some sample gives an estimate of zero for a cell of positive probability, as
    happens at a bandwidth of 0.

    >>> print(f"{kl_risk([0.5, 0.3, 0.2], 20, 0.2):.4f}")
    0.0280
    """
    p, smoother = prepare_table(p, kernel, ordered)
    loss = KullbackLeiblerRisk(smoother, p, validate_integer("n", n), 1)
    return loss.compute_risk(smoother.build_matrix(smoother.validate_bandwidth(bandwidth)))[0]


def build_zero_cell_error() -> OptionError:
    """Return the error for the weighted risk of a distribution that has a zero probability."""
    return OptionError(
        "The weighted risk divides by each probability, and a cell has probability zero. Use the "
        "Kullback-Leibler risk or the unweighted risk."
    )


def _multiply_kronecker(factors: Sequence[Floats], table: Floats) -> Floats:
    """Return the Kronecker product of `factors` times a flattened `table`, without forming it."""
    for factor in factors:  # Each multiplication moves the leading axis to the end.
        table = table.reshape(len(factor), -1).T @ factor.T
    return table.ravel()
