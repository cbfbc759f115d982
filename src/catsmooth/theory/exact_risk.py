"""The exact risk of the kernel estimate at a fixed bandwidth (Grund 1993, section 3)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats, split_range
from catsmooth.compute.progress import Progress
from catsmooth.density.kernel.selection.bandwidth import select_shared_bandwidth
from catsmooth.density.kernel.selection.criteria import Criterion
from catsmooth.density.kernel.selection.per_variable import minimize_per_variable
from catsmooth.errors import Option, OptionError, check_choice, validate_integer
from catsmooth.theory.kullback_leibler import KullbackLeiblerRisk, check_kl_search_size
from catsmooth.theory.smoother import BATCH_CELLS, MomentCombination, TableSmoother, prepare_table
from catsmooth.theory.validation import (
    AxisSelection,
    BandwidthSharing,
    FloatOrArray,
    KernelOption,
    LossName,
    check_matrix_size,
    validate_range,
)

_KL_ROUNDING_ERROR = 1e-13


@dataclass(frozen=True)
class Risk:
    """The mean summed squared error (MSSE) and its two terms, as floats or as arrays for a curve.

    Attributes:
        bias_squared: `|Ap - p|^2`.
        variance: `tr(A S(p) A') / n`.
        total: The sum of `bias_squared` and `variance`.

    >>> result = risk([0.5, 0.3, 0.2], 20, 0.1)
    >>> print(f"{result.bias_squared:.4f} + {result.variance:.4f} = {result.total:.4f}")
    0.0029 + 0.0174 = 0.0204
    """

    bias_squared: FloatOrArray
    variance: FloatOrArray
    total: FloatOrArray


@dataclass(frozen=True)
class Optimum:
    """The fixed bandwidth that minimizes the risk for a known table.

    Attributes:
        bandwidth: A float, or an array with one value for each variable.
        risk: The minimum risk.
        ratio: `risk` divided by the risk of the direct (unsmoothed) estimate. It is 0 for the
            Kullback-Leibler loss, under which the direct estimate has infinite risk.

    >>> print(f"{optimal_bandwidth([0.5, 0.3, 0.2], 20).ratio:.3f}")
    0.601
    """

    bandwidth: FloatOrArray
    risk: float
    ratio: float


def kernel_matrix(
    shape: int | Sequence[int],
    bandwidth: ArrayLike,
    *,
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> Floats:
    """Return the `(t, t)` matrix `A(w)` for a table of `shape`, which has `t` cells.

    Column `j` is the estimate from one observation in cell `j`.

    >>> kernel_matrix(2, 0.25).tolist()
    [[0.8, 0.2], [0.2, 0.8]]
    """
    level_counts = [
        validate_integer("A variable's number of levels", size) for size in np.ravel(shape).tolist()
    ]
    check_matrix_size("kernel_matrix", math.prod(level_counts))
    smoother = TableSmoother(level_counts or [1], kernel, ordered)
    return smoother.build_matrix(smoother.validate_bandwidth(bandwidth))


def risk(
    p: ArrayLike,
    n: int,
    bandwidth: ArrayLike,
    *,
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> Risk:
    """Return the exact MSSE of the estimate from `n` observations, at a fixed bandwidth.

    Args:
        p: The true probabilities, with one axis for each variable.
        n: The sample size.
        bandwidth: A number in [0, 1], or one for each variable. 0 gives the direct estimate.
        kernel: `"aitchison-aitken"`, `"pseudo-bayes"`, an `AitchisonAitken` or a `MatrixKernel`.
        ordered: The axes that are ordinal variables, or their names if `p` is a `Table`.

    >>> print(f"{risk([0.5, 0.5], 100, 0).total:.3f}")  # (1 - p'p) / n
    0.005
    """
    p, smoother = prepare_table(p, kernel, ordered)
    n = validate_integer("n", n)
    result = compute_risks(smoother, p, n, smoother.validate_bandwidth(bandwidth)[None])
    return Risk(result.bias_squared.item(), result.variance.item(), result.total.item())


def risk_curve(
    p: ArrayLike,
    n: int,
    bandwidths: ArrayLike,
    *,
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> Risk:
    """Return `risk` at each of the shared `bandwidths`, as arrays of the same shape.

    >>> risk_curve([0.5, 0.3, 0.2], 20, [0, 0.2, 1]).total.round(4)
    array([0.031 , 0.0187, 0.0467])
    """
    p, smoother = prepare_table(p, kernel, ordered)
    bandwidths = validate_range("bandwidths", bandwidths, 0, 1)
    result = compute_risks(smoother, p, validate_integer("n", n), bandwidths.reshape(-1, 1))
    terms = result.bias_squared, result.variance, result.total
    return Risk(*np.reshape(terms, (3, *bandwidths.shape)))


def optimal_bandwidth(
    p: ArrayLike,
    n: int,
    *,
    bandwidth: BandwidthSharing = "shared",
    loss: LossName = "squared-error",
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> Optimum:
    """Return the fixed bandwidth that minimizes the risk, with the minimum.

    `bandwidth` selects one `"shared"` bandwidth, or one for `"each"` variable. `loss` selects the
    `"squared-error"` loss of `risk`, or the `"kullback-leibler"` loss of `kl_risk`.

    >>> p = [[0.4, 0.3], [0.2, 0.1]]
    >>> print(f"{optimal_bandwidth(p, 100).bandwidth:.4f}")
    0.0757
    >>> optimal_bandwidth(p, 100, bandwidth="each", loss="kullback-leibler").bandwidth.round(3)
    array([0.04 , 0.152])
    """
    p, smoother = prepare_table(p, kernel, ordered)
    minimizers = {"squared-error": minimize_squared_risk, "kullback-leibler": _minimize_kl_risk}
    check_choice("loss", loss, minimizers)
    return minimizers[loss](smoother, p, validate_integer("n", n), bandwidth)


def compute_risks(smoother: TableSmoother, p: Floats, n: int, bandwidths: Floats) -> Risk:
    """Return the MSSE and its terms as arrays, with one entry for each row of `bandwidths`."""
    bias_squared, variance = np.empty((2, len(bandwidths)))
    for rows in split_range(len(bandwidths), BATCH_CELLS // len(p)):
        bias_squared[rows] = ((smoother.smooth_tables(bandwidths[rows], p) - p) ** 2).sum(axis=1)
        variance[rows] = smoother.compute_total_variance(p, bandwidths[rows]) / n
    return Risk(bias_squared, variance, bias_squared + variance)


def minimize_squared_risk(smoother: TableSmoother, p: Floats, n: int, sharing: str) -> Optimum:
    """Return the `"shared"` bandwidth, or the bandwidth of `"each"` variable, of minimum MSSE."""
    # MSSE - p'p = (1 - 1/n) p'Bp + sum_i p_i B_ii / n - 2 p'Ap, where B = A'A.
    moments = MomentCombination(n * p[None], n, coefficients=(1 - 1 / n, 1 / n, -2, 0))
    criterion = smoother.create_criterion(moments)
    shared_optimum, _ = select_shared_bandwidth(criterion, "shared", moments)
    candidates = [shared_optimum.repeat(smoother.variable_count)]
    if smoother.count_bandwidths(sharing) > 1:
        log_x, _ = minimize_per_variable(_ScaledCriterion(criterion, n), n, Progress(False))
        candidates.append(np.exp(log_x / criterion.distance_units))
    risks = compute_risks(smoother, p, n, np.array(candidates)).total
    optimum, min_risk = candidates[risks.argmin()], float(risks.min())
    direct_risk = float(p @ (1 - p)) / n
    return Optimum(
        bandwidth=optimum if sharing == "each" else float(optimum[0]),
        risk=min_risk,
        ratio=min_risk / direct_risk if direct_risk else 1.0,
    )


class _ScaledCriterion(Criterion):
    """A criterion multiplied by a constant.

    The curvature of the risk is of order `1/n`, but the optimizer initially assumes that it is 1.
    """

    def __init__(self, criterion: Criterion, multiplier: int) -> None:
        super().__init__(criterion.name, criterion.algorithm, criterion.space)
        self._multiplier = multiplier

    @override
    def evaluate_objective(
        self, log_x: Floats, with_gradient: bool = True
    ) -> tuple[Floats, Floats]:
        value, derivative = super().evaluate_objective(log_x, with_gradient)
        return value * self._multiplier, derivative * self._multiplier


def _minimize_kl_risk(smoother: TableSmoother, p: Floats, n: int, sharing: str) -> Optimum:
    """Return the bandwidth or bandwidths of minimum Kullback-Leibler risk."""
    check_kl_search_size(n, len(p))
    bandwidth_count = smoother.count_bandwidths(sharing)
    loss = KullbackLeiblerRisk(smoother, p, n, 1)
    shared_optimum, [shared_minimum] = loss.find_shared_optimum(loss.min_x, step=1.0)
    if shared_minimum == math.inf:
        raise OptionError(
            "The Kullback-Leibler risk is infinite at every bandwidth, because the kernel gives "
            "zero weight between two cells of positive probability. Use a wider kernel, or ",
            Option("loss", "squared-error"),
            ".",
        )
    optimum, exponents = shared_optimum.repeat(smoother.variable_count), loss.exponents
    if bandwidth_count > 1:
        per_variable_loss = KullbackLeiblerRisk(smoother, p, n, bandwidth_count)
        candidate, minimum = per_variable_loss.find_per_variable_optimum(n)
        # If the minima are equal to within rounding, the gradient-based result is more accurate.
        if minimum < shared_minimum + _KL_ROUNDING_ERROR:
            optimum, exponents = candidate, per_variable_loss.exponents
    optimum = np.maximum(optimum, loss.min_x ** (1 / exponents))
    min_risk, _ = loss.compute_risk(smoother.build_matrix(optimum))
    return Optimum(
        bandwidth=optimum if sharing == "each" else float(optimum[0]),
        risk=min_risk,
        # The direct estimate has infinite risk, unless one cell has all the probability.
        ratio=1.0 if p.max() == 1 else 0.0,
    )
