"""Selection of a shared bandwidth for each sample in a batch of samples of equal size."""

from typing import override

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.algorithm import Algorithm
from catsmooth.compute.leave_one_out import CriterionValue, LeaveOneOut, SquaredErrorName
from catsmooth.density.kernel.selection.bandwidth import select_shared_bandwidth
from catsmooth.errors import Option, OptionError
from catsmooth.theory.smoother import TableSmoother


def select_batch_bandwidths(
    smoother: TableSmoother, held_out: LeaveOneOut, rule: str, criterion_name: str
) -> Floats:
    """Return the shared bandwidth that `rule` selects for each sample in `held_out`."""
    criterion = smoother.create_criterion(held_out, criterion_name)
    form = criterion.squared_error_name
    has_few_cells = smoother.cell_count**2 < len(held_out.weighted_counts)
    if (
        has_few_cells
        and rule == "shared"
        and form
        and criterion.algorithm.solve_closed_form(form) is None
    ):
        criterion.algorithm = _QuadraticInterpolation(smoother, criterion.algorithm, held_out)
    bandwidths, objectives = select_shared_bandwidth(criterion, rule, held_out)
    if objectives is not None and np.isinf(objectives).any():
        raise OptionError(
            "In some samples the likelihood criterion is infinite at every bandwidth, because the "
            "kernel does not reach a cell seen once. Use a wider kernel or ",
            Option("criterion", "least-squares"),
            ".",
        )
    return bandwidths


class _QuadraticInterpolation(Algorithm):
    """An algorithm that evaluates one bandwidth for many samples from a few reference tables.

    At a fixed bandwidth, a squared-error criterion is quadratic in the relative frequencies.
    Lagrange interpolation from the vertices and edge midpoints of the simplex is therefore exact.
    """

    def __init__(
        self, smoother: TableSmoother, algorithm: Algorithm, held_out: LeaveOneOut
    ) -> None:
        self._sample_algorithm = algorithm
        self.parameter_count = algorithm.parameter_count
        self.operation_count = algorithm.operation_count
        # Node (i, j) is the midpoint of vertices i and j, which is a vertex if i == j.
        i, j = np.triu_indices(smoother.cell_count)
        vertices = np.eye(smoother.cell_count)
        node_counts = (vertices[i] + vertices[j]) * held_out.sample_size / 2
        self._node_algorithm = smoother.create_criterion(
            LeaveOneOut(node_counts, held_out.sample_size)
        ).algorithm
        # The Lagrange basis is y_i (2 y_i - 1) at a vertex, and 4 y_i y_j at a midpoint.
        y = held_out.weighted_counts / held_out.sample_size
        self._basis = y[:, i] * np.where(i == j, 2 * y[:, j] - 1, 4 * y[:, j])

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        return self._sample_algorithm.evaluate_likelihood(log_w, with_gradient)

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        if len(log_w) > 1:  # Each sample has a different bandwidth.
            return self._sample_algorithm.evaluate_squared_error(log_w, name, with_gradient)
        value, derivative, _ = self._node_algorithm.evaluate_squared_error(
            log_w, name, with_gradient
        )
        return CriterionValue(
            self._basis @ value, None if derivative is None else self._basis @ derivative
        )
