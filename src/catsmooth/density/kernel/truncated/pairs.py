"""Pairs of rows, represented by the pair of levels that each variable takes in them.

A sum over the variables of a function of those two levels is a matrix product. One operand is a
table with one row per level pair, and the other says which level pairs each pair of rows has.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, Ints, Sparse, group_indices
from catsmooth.compute.factors import compute_level_distances
from catsmooth.compute.space import Space
from catsmooth.density.kernel.truncated.cutoff import StepBudget, has_nonbinary_distances


class _VariableGroup(NamedTuple):
    """Variables with the same distances.

    Attributes:
        levels: The `U` levels that occur in the data.
        distances: The distances `(U, T)` from those levels to all `T` levels.
        step_counts: Those distances in steps.
        separations: The separation `(U, U)` of each pair of the occurring levels.
    """

    variables: Ints
    levels: Ints
    distances: Floats
    step_counts: Ints
    separations: Ints


def _build_variable_group(
    space: Space, budget: StepBudget, codes: Ints, variables: list[int]
) -> _VariableGroup:
    """Return the group of `variables`, which must all have the same distances."""
    variable = variables[0]
    size = space.sizes[variable]
    if has_nonbinary_distances(space, variable):
        levels = np.unique(codes[:, variables])
    else:  # By symmetry, any two levels of a nominal variable represent all pairs.
        levels = np.array([0, size - 1])
    if variable in space.custom_distances:
        distances = space.custom_distances[variable][levels]
    else:
        ordinal_level_count = space.ordinal_level_counts[variable]
        integer_distances = compute_level_distances(levels, np.arange(size), ordinal_level_count)
        distances = integer_distances.astype(np.float64)
    step_counts = budget.count_steps(distances)
    # Custom distances need not satisfy the triangle inequality, so minimize over the
    # intermediate levels.
    capped_steps = np.where(step_counts <= budget.max_steps, step_counts, 2 * budget.max_steps + 1)
    separations = np.array([(steps + capped_steps).min(axis=1) for steps in capped_steps])
    return _VariableGroup(np.array(variables), levels, distances, step_counts, separations)


class LevelPairs:
    """The row layout of a table with one row per pair of levels.

    First comes one row per nominal variable for equal levels, then one per nominal variable for
    unequal levels. Every other variable then has one row per pair of its occurring levels.

    Attributes:
        variable_indices: The variable of each table row.
        separation: For each table row, the fewest total steps from both levels to any one level.
    """

    def __init__(self, space: Space, budget: StepBudget, codes: Ints) -> None:
        self.budget, self.variable_count = budget, len(space.sizes)
        # Variables with equal signatures have equal distances. A custom matrix is unique.
        signatures = [
            (
                has_nonbinary_distances(space, v),
                size,
                space.ordinal_level_counts[v],
                v in space.custom_distances and v + 1,
            )
            for v, size in enumerate(space.sizes)
        ]
        self._nominal_groups: list[_VariableGroup] = []
        self._nonbinary_groups: list[_VariableGroup] = []
        for (is_nonbinary, *_), members in group_indices(signatures).items():
            group = _build_variable_group(space, budget, codes, members)
            (self._nonbinary_groups if is_nonbinary else self._nominal_groups).append(group)
        self.nominal_variables = np.array(
            [v for group in self._nominal_groups for v in group.variables], np.intp
        )
        groups = self._nominal_groups + self._nonbinary_groups
        self.variable_indices = self._stack_group_values(
            [_broadcast_to_group(g, g.variables[:, None, None]) for g in groups]
        )
        self.separation = self._stack_group_values(
            [_broadcast_to_group(g, g.separations) for g in groups]
        )

    def _stack_group_values(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """Return each group's values `(G, U, U, ...)` as one table."""
        nominal_blocks = blocks[: len(self._nominal_groups)]
        nonbinary_blocks = blocks[len(self._nominal_groups) :]
        rows = [block[:, 0, second] for second in (0, 1) for block in nominal_blocks]
        return np.concatenate(
            rows + [block.reshape(-1, *block.shape[3:]) for block in nonbinary_blocks]
        )

    def compute_joint_weights(self, log_w: Floats, tilt: float) -> tuple[Floats, Floats]:
        """Return the table `[(a, b), s, t]` of tilted joint weights, and its derivative in log w.

        An entry is the sum of `W(x, a) W(x, b) exp(tilt (s + t))` over the levels `x` that are `s`
        steps from `a` and `t` steps from `b`.
        """
        steps = np.arange(self.budget.max_variable_steps + 1)
        joint, derivatives = [], []
        for variables, levels, distances, step_counts, _ in (
            self._nominal_groups + self._nonbinary_groups
        ):
            weights = np.exp(log_w[variables, None, None] * distances + tilt * step_counts)
            by_step = weights[:, :, None] * (step_counts[:, None] == steps[:, None])
            step_weights, step_moments = (
                values.reshape(len(variables), -1, distances.shape[1])
                for values in (by_step, by_step * distances[:, None])
            )
            shape = (-1, *[len(levels), len(steps)] * 2)
            cross_products = step_moments @ step_weights.mT
            joint.append((step_weights @ step_weights.mT).reshape(shape).swapaxes(2, 3))
            derivatives.append((cross_products + cross_products.mT).reshape(shape).swapaxes(2, 3))
        return self._stack_group_values(joint), self._stack_group_values(derivatives)

    def compute_separations(self, variables: Ints, codes: Ints, distances: Floats) -> Floats:
        """Return the separations `(G, T, q)` of the levels in `codes` from the occurring levels.

        `distances` holds the corresponding distances.
        """
        separations = self.budget.count_steps(distances).astype(np.float64)
        for group in self._nonbinary_groups:
            for position in np.flatnonzero(np.isin(variables, group.variables)):
                ranks = group.levels.searchsorted(codes[:, variables[position]])
                separations[position, group.levels] = group.separations[:, ranks]
        return separations

    def compute_table_offsets(self, codes: Ints) -> tuple[Ints, Ints]:
        """Return two offset arrays, each with one column per variable with nonbinary distances.

        For data rows `i` and `j`, `first[i] + second[j]` is the table row of each variable's level
        pair.
        """
        first: list[Ints] = [np.empty((len(codes), 0), np.int32)]
        second = first.copy()
        start = 2 * len(self.nominal_variables)
        for variables, levels, *_ in self._nonbinary_groups:
            rank = levels.searchsorted(codes[:, variables])
            first.append(start + (np.arange(len(variables)) * len(levels) + rank) * len(levels))
            second.append(rank)
            start += len(variables) * len(levels) ** 2
        return np.hstack(first, dtype=np.int32), np.hstack(second, dtype=np.int32)


def _broadcast_to_group(group: _VariableGroup, values: Ints) -> Ints:
    return np.broadcast_to(values, (len(group.variables), len(group.levels), len(group.levels)))


@dataclass(frozen=True)
class RowPairs:
    """Pairs of data rows, as a matrix whose columns are the rows of a `LevelPairs` table.

    Attributes:
        differing: For each pair and nominal column, the number of its variables that differ.
        counts: The number of variables that each nominal column represents.
        table_rows: For each pair, the table row of each variable with nonbinary distances.
        separation: The fewest total steps from both rows to any one cell, in ascending order.
    """

    differing: Floats
    counts: Floats
    table_rows: Ints
    separation: Ints

    def take(self, index: Ints | slice) -> RowPairs:
        """Return the pairs at `index`."""
        if isinstance(index, np.ndarray) and np.array_equal(index, np.arange(len(self.separation))):
            return self
        return RowPairs(
            self.differing[index], self.counts, self.table_rows[index], self.separation[index]
        )

    def _build_indicators(self, column_count: int, dtype: np.dtype) -> Sparse:
        """Return the sparse 0/1 matrix of `table_rows`."""
        starts = np.arange(len(self.table_rows) + 1, dtype=np.int32) * self.table_rows.shape[1]
        csr_arrays = np.ones(self.table_rows.size, dtype), self.table_rows.ravel(), starts
        return csr_array(csr_arrays, (len(self.table_rows), column_count))

    def sum_table_rows(self, table: Floats) -> Floats:
        """Return, for each pair, the sum of the rows of `table` for its level pairs."""
        nominal_count = len(self.counts)
        equal_rows = table[:nominal_count]
        unequal_rows = table[nominal_count : 2 * nominal_count]
        sums = self.differing @ (unequal_rows - equal_rows)
        sums += (self.counts @ equal_rows).astype(sums.dtype)
        if self.table_rows.size:
            sums += self._build_indicators(len(table), table.dtype) @ table
        return sums

    def sum_by_table_row(self, values: Floats, row_count: int) -> Floats:
        """Return each table row's sum of its pairs' `values`: the transpose of `sum_table_rows`."""
        table = np.zeros((row_count, values.shape[1]))
        nominal_count = len(self.counts)
        if self.table_rows.size:
            table += self._build_indicators(row_count, values.dtype).T @ values
        table[nominal_count : 2 * nominal_count] = unequal_sums = self.differing.T @ values
        table[:nominal_count] = (
            self.counts[:, None] * (np.ones(len(values), values.dtype) @ values) - unequal_sums
        )
        return table
