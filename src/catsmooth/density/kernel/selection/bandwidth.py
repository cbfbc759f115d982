"""Bandwidth selection for a kernel, a criterion and a sample."""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.algorithm import CriterionProblem
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.selection.criteria import Criterion, ScaledFloat
from catsmooth.density.kernel.selection.per_variable import minimize_per_variable
from catsmooth.density.kernel.selection.plugin import compute_plugin_bandwidth
from catsmooth.density.kernel.selection.shared import (
    SHARED_EVALUATION_COUNT,
    build_log_grid,
    minimize_shared,
)
from catsmooth.errors import DataError, Option

BANDWIDTH_SELECTORS = ("shared", "each", "plugin")
# Algorithms cheaper than this use a fine grid, with many bandwidths per call.
_CHEAP_OPERATIONS = 2e7


class BandwidthChoice(NamedTuple):
    """One bandwidth per variable, and the criterion's value there if the search computed it."""

    bandwidth: Floats
    value: ScaledFloat | None


class BandwidthSelector:
    """Selects a kernel's bandwidths for one sample, or for a batch of samples of one size.

    `name` is the name of the criterion.
    """

    def __init__(
        self,
        kernel: Kernel,
        space: Space,
        codes: Ints,
        leave_one_out: LeaveOneOut,
        name: str,
        workers: Workers,
    ) -> None:
        self.kernel = kernel
        self.space = space
        self.codes = codes
        self.leave_one_out = leave_one_out
        self.name, self.workers = name, workers

    def build_criterion(
        self,
        *,
        shared_bandwidth_count: int,
        allow_likelihood: bool = True,
        needs_log_domain: bool = False,
    ) -> Criterion:
        """Return the criterion on the cheapest algorithm for the given `CriterionProblem` options.

        If `allow_likelihood` is false, the algorithm is chosen for a squared error in any case.
        """
        is_likelihood = allow_likelihood and self.name == "likelihood"
        problem = CriterionProblem(
            self.space,
            self.codes,
            self.leave_one_out,
            self.workers,
            shared_bandwidth_count,
            is_likelihood,
            needs_log_domain,
        )
        algorithm = self.kernel.select_algorithm(problem)
        return Criterion(self.name, algorithm, self.space)

    def select_bandwidth(self, rule: str) -> BandwidthChoice:
        """Return the bandwidths that `rule`, one of `BANDWIDTH_SELECTORS`, selects."""
        require_two_observations(self.leave_one_out.sample_size)
        variable_count = len(self.space.sizes)
        if rule == "each" and variable_count > 1:
            criterion = self.build_criterion(shared_bandwidth_count=0)
            log_x, objective = minimize_per_variable(
                criterion, self.leave_one_out.sample_size, self.workers.progress
            )
            return BandwidthChoice(
                np.exp(log_x / criterion.distance_units), criterion.convert_to_criterion(objective)
            )
        criterion = self.build_criterion(
            shared_bandwidth_count=SHARED_EVALUATION_COUNT, allow_likelihood=rule != "plugin"
        )
        bandwidths, objectives = select_shared_bandwidth(criterion, rule, self.leave_one_out)
        value = None if objectives is None else criterion.convert_to_criterion(float(objectives[0]))
        return BandwidthChoice(bandwidths.repeat(variable_count), value)

    def evaluate_criterion(self, bandwidths: Floats) -> list[ScaledFloat]:
        """Return the criterion at each row of `bandwidths` `(B, m)`, or NaN for one observation."""
        if self.leave_one_out.sample_size < 2:
            return [ScaledFloat(np.nan)] * len(bandwidths)
        is_shared = not np.ptp(bandwidths, axis=1).any()
        criterion = self.build_criterion(shared_bandwidth_count=len(bandwidths) if is_shared else 0)
        parameter_count = 1 if is_shared else bandwidths.shape[1]
        log_w = compute_log_bandwidth(bandwidths[:, :parameter_count])
        log_x = log_w * criterion.get_distance_units(parameter_count)
        objectives = [
            float(criterion.evaluate_objective(row, False)[0][0]) for row in log_x[:, None]
        ]
        # A distant row's kernel sum can underflow unless the algorithm works in the log domain.
        underflow_indices = np.flatnonzero(np.isinf(objectives) & (bandwidths > 0).all(axis=1))
        if len(underflow_indices) and not self.space.structural_zeros:
            log_criterion = self.build_criterion(
                shared_bandwidth_count=len(underflow_indices) if is_shared else 0,
                needs_log_domain=True,
            )
            for index in underflow_indices:
                objectives[index] = float(
                    log_criterion.evaluate_objective(log_x[index, None], False)[0][0]
                )
        return [criterion.convert_to_criterion(objective) for objective in objectives]


def require_two_observations(sample_size: float) -> None:
    """Raise `DataError` if `sample_size` is too small for cross-validation."""
    if sample_size < 2:
        raise DataError(
            "A bandwidth cannot be chosen from one observation (n_samples=1), because "
            "cross-validation leaves one out. Give more rows, or a number as ",
            Option("bandwidth"),
            ".",
        )


def select_shared_bandwidth(
    criterion: Criterion, rule: str, leave_one_out: LeaveOneOut
) -> tuple[Floats, Floats | None]:
    """Return each sample's shared or plug-in bandwidth, and the objective there.

    The objective is None if the bandwidth came from a formula instead of a search.
    """
    algorithm, unit = criterion.algorithm, criterion.get_distance_units(1)
    if rule == "plugin":
        return compute_plugin_bandwidth(criterion, leave_one_out.sample_size) ** (1 / unit), None
    if (
        criterion.squared_error_name is not None
        and (exact := algorithm.solve_closed_form(criterion.squared_error_name)) is not None
    ):
        return exact, None
    is_cheap = algorithm.operation_count < _CHEAP_OPERATIONS
    # No positive minimizer is much below the bandwidth that moves a total mass of one observation.
    min_bandwidth = 0.01 / (leave_one_out.sample_size * sum(criterion.space.sizes))
    grid = build_log_grid(
        min_bandwidth,
        criterion.max_distance,
        step=0.4 if is_cheap or algorithm.parameter_count == 1 else 1.5,
    )
    batch_size = (
        max(1, int(_CHEAP_OPERATIONS // algorithm.operation_count))
        if algorithm.parameter_count > 1
        else 64
    )
    best = minimize_shared(
        criterion.evaluate_objective,
        grid,
        problem_count=len(leave_one_out.weighted_counts),
        batch_size=batch_size,
    )
    return np.exp(best.log_w / unit), best.value
