"""The criteria of a matrix kernel, with gradients by finite differences."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import override

import numpy as np

from catsmooth.arrays import Floats, log
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.leave_one_out import CriterionValue, LeaveOneOut, PairSum, SquaredErrorName
from catsmooth.density.kernel.matrix.matrices import RestrictedKernel

_DIFFERENCE_STEP = 1e-5

KernelFactory = Callable[[Floats], Iterable[tuple[slice, RestrictedKernel]]]
"""Maps bandwidths `(B, parameter_count)` to slices of them, each with its kernel matrices."""


class MatrixAlgorithm(Algorithm):
    """Evaluates the criteria by multiplying the table by the kernel matrices."""

    def __init__(
        self,
        problem: CriterionProblem,
        kernels: KernelFactory,
        parameter_count: int,
        operation_count: float,
    ) -> None:
        self.kernels = kernels
        self.leave_one_out = problem.leave_one_out
        self.cell_indices = problem.space.get_cell_index(problem.codes)
        self.tables = np.zeros((len(self.leave_one_out.weighted_counts), problem.space.cell_count))
        self.tables[:, self.cell_indices] = self.leave_one_out.weighted_counts
        self.parameter_count = parameter_count
        self.operation_count = (2 * parameter_count + 1) * operation_count

    def _map_bandwidths(
        self, function: Callable[[RestrictedKernel, slice], Floats], bandwidth: Floats
    ) -> Floats:
        """Return `function(kernel, samples)` at each bandwidth, with its matching samples."""
        is_paired = len(bandwidth) > 1 and len(self.tables) > 1
        batches = self.kernels(bandwidth)
        return np.concatenate(
            [function(kernel, rows if is_paired else slice(None)) for rows, kernel in batches]
        )

    def _compute_log_sums(self, kernel: RestrictedKernel, samples: slice) -> Floats:
        """Return the log of each row's off-diagonal sum and diagonal entry, `(B, 2, u)`."""
        log_off_diagonal = log(
            kernel.apply_off_diagonal(self.tables[samples])[:, self.cell_indices]
        )
        log_diagonal = np.log1p(-kernel.off_diagonal_sums[:, self.cell_indices])
        return np.stack(np.broadcast_arrays(log_off_diagonal, log_diagonal), axis=1)

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        def compute_sums(log_w: Floats) -> Floats:
            return self._map_bandwidths(self._compute_log_sums, np.exp(log_w))

        sums = compute_sums(log_w)
        value, *adjoints = self.leave_one_out.evaluate_likelihood(
            slice(0, len(self.cell_indices)), *sums.swapaxes(0, 1)
        )
        if not with_gradient:
            return CriterionValue(value, None)
        # A distant row's sum is a high power of w, so the steps must be taken in log w.
        derivatives = estimate_derivatives(
            compute_sums, log_w, sums, np.full(log_w.shape, -_DIFFERENCE_STEP)
        )
        adjoint = np.stack(adjoints, axis=1)
        totals = [(adjoint * np.where(np.isfinite(s), s, 0)).sum(axis=(1, 2)) for s in derivatives]
        return CriterionValue(value, np.column_stack(totals))

    def _compute_squared_error(
        self, name: SquaredErrorName, kernel: RestrictedKernel, samples: slice
    ) -> Floats:
        """Return the criterion `name` of `samples` under `kernel`, `(B,)`."""
        tables = self.tables[samples]
        form = self.leave_one_out.get_squared_error(name)
        leave_one_out = LeaveOneOut(
            self.leave_one_out.weighted_counts[samples], self.leave_one_out.sample_size
        )
        overlap_diagonal = kernel.sum_column_squares()
        overlaps = kernel.apply_transpose(kernel.apply_matrix(tables)) - overlap_diagonal * tables

        def sum_pairs(pairs: PairSum, off_diagonal: Floats, diagonal: Floats) -> Floats:
            off_diagonal_weights, diagonal_weights = leave_one_out.split_coefficients(pairs)
            off_diagonal_sum = np.vecdot(off_diagonal_weights, off_diagonal[:, self.cell_indices])
            return off_diagonal_sum + np.vecdot(diagonal_weights, diagonal[:, self.cell_indices])

        overlap = sum_pairs(form.overlap, overlaps, overlap_diagonal)
        cross = sum_pairs(form.cross, kernel.apply_off_diagonal(tables), kernel.diagonal)
        return overlap - 2 * cross

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        compute_value = partial(self._map_bandwidths, partial(self._compute_squared_error, name))
        w = np.exp(log_w)
        value = compute_value(w)
        if not with_gradient:
            return CriterionValue(value, None)
        derivatives = estimate_derivatives(
            compute_value, w, value, np.where(w < 0.5, _DIFFERENCE_STEP, -_DIFFERENCE_STEP)
        )
        return CriterionValue(value, w * np.column_stack(list(derivatives)))


def estimate_derivatives(
    function: Callable[[Floats], Floats], x: Floats, value_at_x: Floats, steps: Floats
) -> Iterable[Floats]:
    """Yield the derivative in each column of `x`, by second-order one-sided differences.

    The formula is `(4 f(x + h) - f(x + 2h) - 3 f(x)) / 2h`, where `h` is `steps`.
    """
    for column, direction in enumerate(np.eye(x.shape[1])):
        near, far = (function(x + times * steps * direction) for times in (1, 2))
        yield ((4 * (near - value_at_x) - (far - value_at_x)).T / (2 * steps[:, column])).T
