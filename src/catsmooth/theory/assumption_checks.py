"""Checks of assumptions A1 to A7 of Grund (1993), and of that paper's definition of a kernel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats
from catsmooth.theory.smoother import TableSmoother, prepare_table
from catsmooth.theory.validation import AxisSelection, KernelOption

# Derivatives come from finite differences, so a relative size below this is treated as zero.
_RELATIVE_TOLERANCE = 1e-8
_TEST_BANDWIDTHS = (0.5, 0.01, 1.0)


@dataclass(frozen=True)
class Assumption:
    """The result for one assumption: its `name`, whether it `holds`, and the `reason`.

    >>> print(assumptions([0.7, 0.3, 0])["A1"])
    A1 FAILS: cell (2,) has probability zero. The estimate is still consistent.
    """

    name: str
    holds: bool
    reason: str

    def __str__(self) -> str:
        return f"{self.name} {'holds' if self.holds else 'FAILS'}: {self.reason}"


@dataclass(frozen=True)
class Assumptions:
    """The results for A1 to A7 and `"kernel"`. Index it by name, as in `result["A5"]`, or print it.

    >>> assumptions([[0.5, 0.3], [0.05, 0.15]]).failed
    ['A5']
    """

    checks: tuple[Assumption, ...]

    @property
    def failed(self) -> list[str]:
        """The names of the assumptions that do not hold."""
        return [check.name for check in self.checks if not check.holds]

    def __getitem__(self, name: str) -> Assumption:
        return {check.name: check for check in self.checks}[name]

    def __str__(self) -> str:
        return "\n".join(map(str, self.checks))


class _CheckResult(NamedTuple):
    """An `Assumption` without its name."""

    holds: bool
    reason: str


def assumptions(
    p: ArrayLike, *, kernel: KernelOption = "aitchison-aitken", ordered: AxisSelection = None
) -> Assumptions:
    """Return whether `p` and `kernel` satisfy the assumptions of the large-sample theorems.

    A shared bandwidth needs A1 to A4, and one bandwidth per variable also needs A5 to A7. For a
    kernel that has only one bandwidth, A5 to A7 are checked for that one. All the theorems also
    need a doubly stochastic matrix, which the check named `"kernel"` reports.

    >>> assumptions([0.5, 0.3, 0.2]).failed, assumptions([0.5, 0.3, 0.2], ordered=[0]).failed
    ([], ['kernel'])
    """
    p, smoother = prepare_table(p, kernel, ordered)
    smoothness = check_smoothness(smoother)
    if smoothness.holds:
        nonzero_derivative = _check_nonzero_derivative(smoother, p)
        interior_limit, independence = _check_per_variable_bandwidths(smoother, p)
    else:
        not_applicable = _CheckResult(False, "it is stated for a kernel that meets A3.")
        nonzero_derivative = interior_limit = independence = not_applicable
    results = {
        "A1": _check_positive_and_nonuniform(p.reshape(smoother.shape)),
        "A2": _check_connectivity(smoother),
        "A3": smoothness,
        "A4": nonzero_derivative,
        "A5": interior_limit,
        "A6": smoothness,
        "A7": independence,
        "kernel": _check_double_stochasticity(smoother),
    }
    return Assumptions(tuple(Assumption(name, *result) for name, result in results.items()))


def is_smooth(smoother: TableSmoother) -> bool:
    """Return whether the kernel satisfies A3, so that the derivative `H` exists."""
    return check_smoothness(smoother).holds


def check_smoothness(smoother: TableSmoother) -> _CheckResult:
    """Return whether the kernel matrix has four bounded derivatives at `w = 0` (A3 and A6)."""
    for axis, distances in smoother.space.custom_distances.items():
        fractional = distances[(distances < 4) & (distances % 1 > 0)]
        if fractional.size:
            return _CheckResult(
                False,
                f"axis {axis} has the distance {fractional[0]:g}, and w^{fractional[0]:g} lacks "
                "four bounded derivatives at 0. Scale the distances to integers.",
            )
    test_vector = np.sqrt(np.arange(smoother.cell_count) / smoother.cell_count)
    coarse, fine = (smoother.compute_derivatives(test_vector, step=step) for step in (2e-3, 5e-4))
    if not np.allclose(coarse, fine, rtol=1e-6, atol=1e-9 * smoother.smoothing_rate):
        return _CheckResult(
            False, "finite differences of the matrix do not converge to a derivative at w=0."
        )
    return _CheckResult(
        True,
        "the matrix has a derivative at w=0. The built-in kernels also have all higher "
        "derivatives; for a custom function they are not checked.",
    )


def describe_linear_dependence(derivatives: Floats, p: Floats) -> str | None:
    """Return why the rows `H_a p` of `derivatives` are linearly dependent, or None if not."""
    tolerance = _RELATIVE_TOLERANCE * np.linalg.norm(p)
    norms = np.linalg.norm(derivatives, axis=1)
    if norms.min() <= tolerance:
        location = f" along axis {norms.argmin()}" if len(derivatives) > 1 else ""
        return f"a small bandwidth{location} leaves the table unchanged: Hp = 0."
    if np.linalg.matrix_rank(derivatives, tol=tolerance) < len(derivatives):
        return "the bandwidths change the table in linearly dependent directions: det G = 0."
    return None


def _check_positive_and_nonuniform(table: Floats) -> _CheckResult:
    """Return whether every cell has positive probability and the table is not uniform (A1)."""
    if not table.all():
        cell = tuple(np.argwhere(table == 0)[0].tolist())
        return _CheckResult(
            False, f"cell {cell} has probability zero. The estimate is still consistent."
        )
    if np.ptp(table) < _RELATIVE_TOLERANCE * table.max():
        return _CheckResult(
            False, "the table is uniform, so the best bandwidth is 1 at every sample size."
        )
    return _CheckResult(True, "every cell has positive probability, and the table is not uniform.")


def _check_connectivity(smoother: TableSmoother) -> _CheckResult:
    """Return whether the kernel matrix is irreducible (A2), by breadth-first search from cell 0."""
    cell_count = smoother.cell_count
    for w in _TEST_BANDWIDTHS:
        reached_mask, reached_count = np.arange(cell_count) == 0, 0
        while reached_count < reached_mask.sum():
            reached_count = reached_mask.sum()
            [smoothed] = smoother.smooth_tables(np.array([[w]]), reached_mask.astype(np.float64))
            reached_mask |= smoothed > 0
        if reached_count < cell_count:
            return _CheckResult(
                False,
                f"at w={w:g} the first cell is linked to {reached_count} of {cell_count} cells.",
            )
    return _CheckResult(True, "the kernel links every cell to every other, directly or in steps.")


def _check_nonzero_derivative(smoother: TableSmoother, p: Floats) -> _CheckResult:
    """Return whether `Hp` is nonzero (A4)."""
    norm = np.linalg.norm(smoother.compute_derivatives(p))
    if norm > _RELATIVE_TOLERANCE * np.linalg.norm(p):
        return _CheckResult(True, f"a small bandwidth changes the table: |Hp| = {norm:.4g}.")
    return _CheckResult(
        False, "a small bandwidth leaves the table unchanged to first order: Hp = 0."
    )


def _check_per_variable_bandwidths(
    smoother: TableSmoother, p: Floats
) -> tuple[_CheckResult, _CheckResult]:
    """Return whether `G^-1 g` is positive (A5), and whether `G` is nonsingular (A7)."""
    bandwidth_count = smoother.variable_count if smoother.kernel.per_variable else 1
    derivatives = smoother.compute_derivatives(p, bandwidth_count)[:, 0]
    if (reason := describe_linear_dependence(derivatives, p)) is not None:
        not_applicable = _CheckResult(False, "it is stated for a table that meets A7.")
        return not_applicable, _CheckResult(False, reason)
    independence = _CheckResult(
        True, "the bandwidths change the table in independent directions: det G > 0."
    )
    variance_reduction = smoother.compute_variance_reduction(p, bandwidth_count)
    kappa = np.linalg.solve(derivatives @ derivatives.T, variance_reduction)
    if kappa.min() > 0:
        return _CheckResult(True, "each bandwidth is positive in large samples."), independence
    reason = (
        f"the bandwidth of axis {kappa.argmin()} ends on the boundary at 0: its unconstrained "
        f"limit of n w is {kappa.min():.4g}."
    )
    return _CheckResult(False, reason), independence


def _check_double_stochasticity(smoother: TableSmoother) -> _CheckResult:
    """Return whether the rows of the kernel matrix sum to 1. Its columns always do."""
    for w in _TEST_BANDWIDTHS:
        [row_sums] = smoother.smooth_tables(np.array([[w]]), np.ones(smoother.cell_count))
        worst_index = np.abs(row_sums - 1).argmax()
        if abs(row_sums[worst_index] - 1) > _RELATIVE_TOLERANCE:
            cell = tuple(map(int, np.unravel_index(worst_index, smoother.shape)))
            return _CheckResult(
                False,
                f"the matrix is not doubly stochastic: at w={w:g} the row of cell {cell} sums to "
                f"{row_sums[worst_index]:.6g}. For ordinal variables, MatrixKernel.ordinal() is.",
            )
    return _CheckResult(True, "the matrix is doubly stochastic.")
