"""Large-sample constants of the cross-validated estimate (Grund 1993, section 5).

With the Gram matrix `G_ab = (H_a p)'(H_b p)` and `g_a = -tr(H_a S(p))`, the limit `kappa` of `n w`
minimizes `x'Gx - 2g'x` over `x >= 0`.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import nnls

from catsmooth.arrays import Floats
from catsmooth.errors import OptionError
from catsmooth.theory.assumption_checks import check_smoothness, describe_linear_dependence
from catsmooth.theory.smoother import TableSmoother, prepare_table
from catsmooth.theory.validation import (
    AxisSelection,
    BandwidthSharing,
    FloatOrArray,
    KernelOption,
    check_matrix_size,
)


@dataclass(frozen=True)
class FirstOrder:
    """Limits as `n` tends to infinity. Each `kappa` is a float, or an array for `"each"` variable.

    Attributes:
        kappa: The limit of `n w` for the optimal, least-squares and plug-in bandwidths.
        kappa_unconstrained: `G^-1 g`, which has a negative entry if A5 fails.
        kappa_likelihood: The limit of `n w` for likelihood cross-validation. NaN if a cell has
            probability zero.
        bias: The limit `b` of `n (E[estimate] - p)`, in the shape of `p`.
        scaled_risk: The limit `1 - sum p^2` of `n MSSE`, which is the same without smoothing.
        excess_risk: The limit of `n^2 (MSSE - MSSE without smoothing)`, with the bandwidth chosen
            by least squares. If it is positive, smoothing increases the risk in large samples.

    >>> limits = first_order([[0.4, 0.3], [0.2, 0.1]])
    >>> print(f"{limits.kappa:.4f} {limits.kappa_likelihood:.4f}")
    9.5000 8.6207
    """

    kappa: FloatOrArray
    kappa_unconstrained: FloatOrArray
    kappa_likelihood: FloatOrArray
    bias: Floats
    scaled_risk: float
    excess_risk: float
    p: Floats = field(repr=False)

    @property
    def covariance(self) -> Floats:
        """The limit `S(p)` of `n Cov(estimate)`, over the flattened cells."""
        return compute_multinomial_covariance(self.p.ravel())


def first_order(
    p: ArrayLike,
    *,
    bandwidth: BandwidthSharing = "shared",
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> FirstOrder:
    """Return the constants of Theorems 5.1 to 5.5.

    `bandwidth` selects one `"shared"` bandwidth, or one for `"each"` variable.

    Raises:
        OptionError: If the constants do not exist, because A3, A4 or A7 fails.

    >>> first_order([[0.4, 0.3], [0.2, 0.1]], bandwidth="each").kappa.round(3)
    array([ 5.75, 24.5 ])
    """
    p, smoother = prepare_table(p, kernel, ordered)
    bandwidth_count = smoother.count_bandwidths(bandwidth)
    derivatives = smoother.compute_derivatives(p, bandwidth_count)[:, 0]
    smoothness = check_smoothness(smoother)
    failure = describe_linear_dependence(derivatives, p) if smoothness.holds else smoothness.reason
    if failure is not None:
        raise OptionError(
            f"There are no first-order constants, because {failure} risk() and optimal_bandwidth() "
            "need no assumptions."
        )

    def to_result(values: Floats) -> FloatOrArray:
        return values if bandwidth == "each" else values.item()

    gram = derivatives @ derivatives.T
    variance_reduction = smoother.compute_variance_reduction(p, bandwidth_count)
    kappa = _solve_non_negative(gram, variance_reduction)
    bias = kappa @ derivatives
    selection_cost = _compute_selection_cost(smoother, p, derivatives, kappa)
    return FirstOrder(
        kappa=to_result(kappa),
        kappa_unconstrained=to_result(np.linalg.solve(gram, variance_reduction)),
        kappa_likelihood=to_result(_compute_likelihood_kappa(smoother, p, derivatives)),
        bias=bias.reshape(smoother.shape),
        scaled_risk=float(p @ (1 - p)),
        excess_risk=float(2 * selection_cost - bias @ bias),
        p=p.reshape(smoother.shape),
    )


def compute_multinomial_covariance(p: Floats) -> Floats:
    """Return `S(p) = diag(p) - pp'` for a flattened table `p`."""
    check_matrix_size("The covariance", len(p))
    return np.diag(p) - np.outer(p, p)


def _solve_non_negative(gram: Floats, target: Floats) -> Floats:
    """Return the minimizer of `x' gram x - 2 target'x` over `x >= 0`."""
    cholesky = np.linalg.cholesky(gram)
    return nnls(cholesky.T, np.linalg.solve(cholesky, target))[0]


def _compute_likelihood_kappa(smoother: TableSmoother, p: Floats, derivatives: Floats) -> Floats:
    """Return the limit of `n w` for likelihood cross-validation, or NaN if `p` has a zero.

    It is `kappa` with `G_ab = sum (H_a p)(H_b p) / p` and `g_a = sum H_a p / p - tr H_a`.
    """
    if not p.all():
        return np.full(len(derivatives), np.nan)
    # The columns of H sum to zero, so tr H = t tr(H S(u)) for the uniform table u.
    uniform = np.full(len(p), 1 / len(p))
    negative_traces = len(p) * smoother.compute_variance_reduction(uniform, len(derivatives))
    relative = derivatives / p
    return _solve_non_negative(relative @ derivatives.T, relative.sum(axis=1) + negative_traces)


def _compute_selection_cost(
    smoother: TableSmoother, p: Floats, derivatives: Floats, kappa: Floats
) -> float:
    """Return `sum_a grad(kappa_a)' S(p) H_a p`, the cost of choosing `w` from the same sample.

    Along a direction in `p`, the nonzero entries of `kappa` change by `G^-1 (dg - dG kappa)`. Both
    `G` and `g` are quadratic in `p`, so their central differences are exact.
    """
    bandwidth_count, active_indices = len(kappa), np.flatnonzero(kappa)
    gram = derivatives[active_indices] @ derivatives[active_indices].T
    cost = 0.0
    for index, derivative in enumerate(derivatives[active_indices]):
        step = 0.25 / np.abs(derivative).max()
        displacement = step * p * (derivative - p @ derivative)  # This is step * S(p) H_a p.
        g_forward = smoother.compute_variance_reduction(p + displacement, bandwidth_count)
        g_backward = smoother.compute_variance_reduction(p - displacement, bandwidth_count)
        cross = smoother.compute_derivatives(displacement, bandwidth_count)[:, 0] @ derivatives.T
        change = (g_forward - g_backward) / 2 - (cross + cross.T) @ kappa
        cost += np.linalg.solve(gram, change[active_indices])[index] / step
    return cost
