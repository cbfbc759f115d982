"""Minimization of a loss that depends on the true table, by the estimator's bandwidth optimizers.

A loss can have several local minima, and a simulation minimizes thousands of losses at once. The
estimator's optimizers handle both, so this module only adapts a loss to their interface.
"""

from abc import abstractmethod
from typing import override

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.algorithm import Algorithm
from catsmooth.compute.leave_one_out import CriterionValue, SquaredErrorName
from catsmooth.compute.progress import Progress
from catsmooth.density.kernel.selection.criteria import Criterion
from catsmooth.density.kernel.selection.per_variable import minimize_per_variable
from catsmooth.density.kernel.selection.shared import build_log_grid, minimize_shared
from catsmooth.theory.smoother import TableSmoother


class OracleLoss(Algorithm):
    """A loss that takes the role of the cross-validation criterion in a bandwidth search.

    The loss is a function of `x = w ** exponents`, the scale on which the optimizers work.

    Attributes:
        exponents: For each bandwidth, the smallest nonzero distance between levels.
    """

    def __init__(
        self, smoother: TableSmoother, bandwidth_count: int, operation_count: float
    ) -> None:
        self.smoother = smoother
        self.parameter_count = bandwidth_count
        self.operation_count = operation_count
        # The optimizers minimize the "likelihood" criterion without transforming it.
        self._criterion = Criterion("likelihood", self, smoother.space)
        self.exponents = self._criterion.get_distance_units(bandwidth_count)

    @abstractmethod
    def evaluate_loss(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the loss at `(batch_size, bandwidth_count)` points, and its gradient in log x."""

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        value, derivative = self.evaluate_loss(np.exp(log_w * self.exponents))
        return CriterionValue(value, derivative * self.exponents)

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        return self.evaluate_likelihood(log_w, with_gradient)

    def find_shared_optimum(
        self, min_x: float, step: float, problem_count: int = 1
    ) -> tuple[Floats, Floats]:
        """Return the optimal shared bandwidth and the minimum loss of each independent problem.

        The search starts from a grid that begins at `min_x` and has the `step` in log odds.
        """
        grid = build_log_grid(min_x, self._criterion.max_distance, step)
        minimum = minimize_shared(
            self._criterion.evaluate_objective, grid, problem_count=problem_count, batch_size=1
        )
        return np.exp(minimum.log_w / self.exponents), minimum.value

    def find_per_variable_optimum(self, inverse_scale: float) -> tuple[Floats, float]:
        """Return the optimal bandwidth of each variable, and the minimum loss.

        The bandwidths are expected to be of the order of `1 / inverse_scale`.
        """
        log_x, min_loss = minimize_per_variable(self._criterion, inverse_scale, Progress(False))
        return np.exp(log_x / self.exponents), min_loss
