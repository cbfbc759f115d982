"""The truncated kernel on a full table, by dynamic programming over the steps used."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, override

import numpy as np

from catsmooth.arrays import Bools, Floats, split_range
from catsmooth.compute.factors import KernelFactor, OffDiagonalOperator
from catsmooth.compute.kronecker import smooth_table
from catsmooth.compute.space import MAX_TABLE_CELLS, Space
from catsmooth.compute.table_algorithm import TableAlgorithm
from catsmooth.density.kernel.truncated.cutoff import (
    Cutoff,
    StepBudget,
    compute_max_distances,
    has_nonbinary_distances,
)
from catsmooth.density.kernel.truncated.problem import TruncatedProblem

# The recursion holds one table for each number of steps used.
MAX_STACKED_CELLS = 2 * MAX_TABLE_CELLS
# Up to this cell count, the weights can be stored as a dense matrix, for any distances.
MAX_DENSE_CELLS = 1024


def get_max_cells(budget: StepBudget | None) -> int:
    """Return the cell count of the largest table that can be smoothed."""
    max_layered_cells = 0 if budget is None else MAX_STACKED_CELLS // (budget.max_steps + 1)
    return max(MAX_DENSE_CELLS, min(MAX_TABLE_CELLS, max_layered_cells))


def _estimate_layered_operations(space: Space, budget: StepBudget | None) -> float:
    """Return the operation count of `_LayeredOperator`, or infinity if it does not apply."""
    if budget is None or space.cell_count * (budget.max_steps + 1) > MAX_STACKED_CELLS:
        return np.inf
    operation_count = 5 * TableAlgorithm.estimate_operations(space, 0) * (budget.max_steps + 1)
    if budget.step_length is not None:
        # A variable applies each of its step counts to each layer that the others can have filled.
        lengths = np.minimum(
            compute_max_distances(space) / budget.step_length, budget.max_variable_steps
        )
        layers = 1 + np.minimum(lengths.sum() - lengths, budget.max_steps)
        levels = [size * (v in space.custom_distances) for v, size in enumerate(space.sizes)]
        operation_count += float(
            lengths @ (20.0 * space.cell_count * layers * np.add(levels, 10) + 5e5)
        )
    return operation_count


def _estimate_dense_operations(space: Space, cutoff: Cutoff) -> float:
    """Return the operation count of `_DenseTruncatedOperator`, or infinity if too large."""
    is_supported = cutoff.is_summed and space.cell_count <= MAX_DENSE_CELLS
    return 20.0 * space.cell_count**2 * (len(space.sizes) + 5) if is_supported else np.inf


def estimate_table_operations(space: Space, cutoff: Cutoff, budget: StepBudget | None) -> float:
    """Return the operation count of one evaluation, or infinity if the table is too large."""
    if space.cell_count > get_max_cells(budget):
        return np.inf
    return min(
        _estimate_layered_operations(space, budget), _estimate_dense_operations(space, cutoff)
    )


def smooth_truncated(
    space: Space, cutoff: Cutoff, budget: StepBudget | None, log_w: Floats, tables: Floats
) -> Floats:
    """Return the truncated kernel matrix at `log_w` `(B, m)` times `tables` `(B, t)`."""
    truncated_space = _TruncatedSpace.from_space(space, cutoff, budget)
    base = 1.0 * space.support_mask[None]
    layer_count = 1 if budget is None else budget.max_steps + 1
    batches = split_range(
        max(len(log_w), len(tables)), MAX_STACKED_CELLS // (layer_count * space.cell_count)
    )
    results = []
    for rows in batches:
        batch_log_w = log_w if len(log_w) == 1 else log_w[rows]
        batch_tables = tables if len(tables) == 1 else tables[rows]
        results.append(smooth_table(truncated_space, batch_log_w, batch_tables, base))
    return np.concatenate(results)


class TruncatedTableAlgorithm(TableAlgorithm):
    """The table algorithm, applied to a `_TruncatedSpace`."""

    def __init__(self, problem: TruncatedProblem) -> None:
        space = _TruncatedSpace.from_space(problem.space, problem.cutoff, problem.budget)
        super().__init__(replace(problem, space=space))
        # With a base measure, the totals are also computed by applying the operator.
        self.base = 1.0 * space.support_mask[None]
        self.operation_count = self.estimate_cost(problem) / problem.evaluation_count

    @classmethod
    @override
    def estimate_cost(cls, problem: TruncatedProblem) -> float:  # type: ignore[override]
        table_operations = estimate_table_operations(problem.space, problem.cutoff, problem.budget)
        return problem.evaluation_count * (table_operations + 1500.0 * problem.row_count)


@dataclass(frozen=True, eq=False, kw_only=True)
class _TruncatedSpace(Space):
    """A space whose only axis is itself, with the truncated weights as the operator.

    Truncated weights are not a Kronecker product. They are symmetric with a unit diagonal, which is
    all that `KroneckerOperator` requires of an axis.
    """

    cutoff: Cutoff
    budget: StepBudget | None

    @classmethod
    def from_space(cls, space: Space, cutoff: Cutoff, budget: StepBudget | None) -> _TruncatedSpace:
        """Return `space` with the given cutoff."""
        space_fields = {field.name: getattr(space, field.name) for field in fields(space)}
        return cls(**space_fields, cutoff=cutoff, budget=budget)

    @property
    @override
    def axes(self) -> list[Any]:
        """This space, which has the `state_count` and `build_operator` of a `KernelFactor`."""
        return [self]

    @property
    def state_count(self) -> int:
        """The number of states of the single axis, which is the number of cells."""
        return self.cell_count

    @cached_property
    def variable_factors(self) -> list[KernelFactor]:
        """The untruncated factor of each variable."""
        unrestricted_space = Space(self.sizes, self.ordinal_level_counts, self.custom_distances)
        return [
            unrestricted_space.select_variables([variable]).axes[0]
            for variable in range(len(self.sizes))
        ]

    @cached_property
    def cell_distances(self) -> Floats:
        """The distance in each variable between any two cells, `(m, t, t)`."""
        codes = self.enumerate_cells().T
        return np.array(
            [self.get_distance_matrix(v)[np.ix_(levels, levels)] for v, levels in enumerate(codes)]
        )

    @cached_property
    def in_range_mask(self) -> Bools:
        """A mask `(t, t)` of the pairs of distinct cells that are in range of each other."""
        total = self.cutoff.measure_distances(self.cell_distances).sum(axis=0)
        return self.cutoff.is_within_limit(total) & (total > 0)

    def build_operator(self, log_w: Floats) -> OffDiagonalOperator:
        """Return the cheaper operator for the off-diagonal weights at `log_w`."""
        dense_cost = _estimate_dense_operations(self, self.cutoff)
        if self.budget is None or dense_cost < _estimate_layered_operations(self, self.budget):
            return _DenseTruncatedOperator(self, log_w)
        return _LayeredOperator(self, self.budget, log_w)


class _DenseTruncatedOperator(OffDiagonalOperator):
    """The off-diagonal truncated weights as explicit matrices, `(B, t, t)`."""

    def __init__(self, space: _TruncatedSpace, log_w: Floats) -> None:
        self.distances = space.cell_distances
        self.weights = np.exp(np.tensordot(log_w, self.distances, 1)) * space.in_range_mask

    @override
    def __call__(self, values: Floats) -> Floats:
        return self.weights[:, None] @ values

    @override
    def compute_gradient(self, left: Floats, right: Floats) -> Floats:
        pairs = left[:, 0] * self.weights * right[:, 0].mT
        return np.tensordot(pairs, self.distances, ([1, 2], [1, 2]))[:, None]


class _FixedDistanceOperator(OffDiagonalOperator):
    """The weights between the levels of one variable that are exactly `distance` apart."""

    def __init__(self, space: Space, variable: int, distance: float, log_w: Floats) -> None:
        self.custom = space.custom_distances.get(variable)
        self.ordinal_level_count = space.ordinal_level_counts[variable]
        self.distance = distance
        self.weight = np.exp(log_w * distance)[:, :, None, None]

    @override
    def __call__(self, values: Floats) -> Floats:
        if self.custom is None:
            return self.weight * self._sum_at_distance(values)
        indicators = 1.0 * (np.abs(self.custom - self.distance) < 1e-8 * self.distance)
        return self.weight * (indicators @ values)

    def _sum_at_distance(self, values: Floats) -> Floats:
        """Return each level's sum of `values` over the levels at `distance`.

        Ordered levels shift in both directions. An unordered level is at distance 1 from all
        others.
        """
        result = np.zeros_like(values)
        shift = round(self.distance)
        ordinal_level_count = self.ordinal_level_count
        result[..., shift:ordinal_level_count, :] = values[..., : ordinal_level_count - shift, :]
        result[..., : ordinal_level_count - shift, :] += values[..., shift:ordinal_level_count, :]
        for level in range(ordinal_level_count, values.shape[-2] if shift == 1 else 0):
            result[..., :level, :] += values[..., level, None, :]
            result[..., level, :] += values[..., :level, :].sum(axis=-2)
        return result

    @override
    def compute_gradient(self, left: Floats, right: Floats) -> Floats:
        return self.distance * (left * self(right)).sum(axis=(1, 2, 3))[:, None, None]


class _LayeredOperator(OffDiagonalOperator):
    """The off-diagonal truncated weights, applied one variable at a time.

    A stack of layers `(B, steps, t)` holds the weight that reaches each cell in each number of
    steps.
    """

    def __init__(self, space: _TruncatedSpace, budget: StepBudget, log_w: Floats) -> None:
        self.space = space
        self.budget = budget
        self.batch_size = len(log_w)
        self.variables = range(len(space.sizes))
        self.step_operators = [self._build_step_operators(v, log_w[:, [v]]) for v in self.variables]

    def _build_step_operators(
        self, variable: int, log_w: Floats
    ) -> list[tuple[int, OffDiagonalOperator]]:
        """Return each number of steps that `variable` can take, with its operator."""
        space, budget = self.space, self.budget
        if budget.step_length is None or not has_nonbinary_distances(space, variable):
            step = budget.count_steps(np.ones(1)).item()
            return (
                [(step, space.variable_factors[variable].build_operator(log_w))]
                if step <= budget.max_steps
                else []
            )
        distances = space.custom_distances.get(
            variable, np.arange(float(space.ordinal_level_counts[variable]))
        )
        pair_counts = np.bincount(budget.count_steps(distances).ravel())[: budget.max_steps + 1]
        steps = np.flatnonzero(pair_counts)[1:].tolist()
        return [
            (step, _FixedDistanceOperator(space, variable, step * budget.step_length, log_w))
            for step in steps
        ]

    @override
    def __call__(self, values: Floats) -> Floats:
        stack = self._apply_variables(values[..., 0], self.variables, self.budget.max_steps)
        return stack[:, 1:].sum(axis=1)[:, None, :, None]

    @override
    def compute_gradient(self, left: Floats, right: Floats) -> Floats:
        return np.concatenate(
            self._compute_variable_gradients(left, right[..., 0], self.variables), axis=2
        )

    def _reshape_along(self, variable: int, stack: Floats) -> Floats:
        """Return `stack` with the levels of `variable` on its second-to-last axis."""
        sizes = self.space.sizes
        return stack.reshape(len(stack), -1, sizes[variable], math.prod(sizes[variable + 1 :]))

    def _apply_variables(self, stack: Floats, variables: range, max_steps: int) -> Floats:
        """Return `stack` after applying the weights of `variables`, up to `max_steps` in total."""
        filled_count = stack.shape[1]
        shape = (max(len(stack), self.batch_size), -1, self.space.cell_count)
        max_added_steps = sum(
            max((step for step, _ in self.step_operators[v]), default=0) for v in variables
        )
        layer_count = min(filled_count + max_added_steps, max(max_steps, 0) + 1)
        result = np.zeros((shape[0], layer_count, shape[2]))
        result[:, :filled_count] = stack
        for variable in variables:
            step_operators = [
                (step, operator)
                for step, operator in self.step_operators[variable]
                if step < layer_count
            ]
            previous = (
                result[:, :filled_count].copy()
                if len(step_operators) > 1
                else result[:, :filled_count]
            )
            for step, operator in step_operators:
                layers = self._reshape_along(variable, previous[:, : layer_count - step])
                contribution = operator(layers).reshape(shape)
                result[:, step : step + contribution.shape[1]] += contribution
            filled_count = min(
                filled_count + max((step for step, _ in step_operators), default=0), layer_count
            )
        return result

    def _compute_variable_gradients(
        self, left: Floats, stack: Floats, variables: range
    ) -> list[Floats]:
        """Return the gradient for each of `variables`. `stack` has all others applied."""
        max_steps = self.budget.max_steps
        if len(variables) == 1:
            [v] = variables
            derivative = np.zeros((max(len(left), len(stack), self.batch_size), 1, 1))
            cumulative = stack.cumsum(axis=1)
            for step, operator in self.step_operators[v]:
                within_budget = cumulative[:, min(max_steps - step, cumulative.shape[1] - 1)]
                derivative += operator.compute_gradient(
                    self._reshape_along(v, left), self._reshape_along(v, within_budget)
                )
            return [derivative]
        halves = variables[: len(variables) // 2], variables[len(variables) // 2 :]
        return [
            derivative
            for remaining, applied in (halves, halves[::-1])
            for derivative in self._compute_variable_gradients(
                left, self._apply_variables(stack, applied, max_steps - 1), remaining
            )
        ]
