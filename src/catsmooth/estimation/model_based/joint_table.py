"""Subgroup proportions from a joint model of all variables, by marginalization.

    p(outcome | subgroup) = sum_z p(subgroup, outcome, z) / sum_{y, z} p(subgroup, y, z),

where `z` runs over the remaining variables. Queries use this when there is no multilevel model, as
with the kernel estimators.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import override

import numpy as np

from catsmooth.arrays import Floats, GroupSum, Ints
from catsmooth.compute.space import MAX_TABLE_CELLS, Space
from catsmooth.density.density import build_zero_probability_error
from catsmooth.errors import LimitError, Option
from catsmooth.estimation.model_based.structural_zeros import find_possible_outcomes
from catsmooth.estimation.queries.selection import Selection
from catsmooth.estimation.queries.survey import Survey


def marginalize_joint_model(survey: Survey, selection: Selection) -> tuple[Floats, Floats | None]:
    """Return the proportions, and their Monte Carlo standard errors if they are simulated.

    Both arrays are flat, with the outcome varying fastest.
    """
    model = survey.get_joint_model()
    shape = selection.subgroup_count, selection.outcome_count
    group_variables = {axis.variable for axis in selection.groups}
    fixed_levels = {
        axis.variable: int(axis.lookup.argmax())
        for axis in selection.conditions
        if np.count_nonzero(axis.lookup >= 0) == 1 and axis.variable not in group_variables
    }
    variables = selection.subgroup_variables + selection.outcome_variables
    free_variables = [variable for variable in variables if variable not in fixed_levels]
    space = model.density.space.select_variables(free_variables)
    if space.cell_count > MAX_TABLE_CELLS:
        raise LimitError(
            "The columns of the table and of ",
            Option("given"),
            f" make more than {MAX_TABLE_CELLS:,} cells. Name fewer.",
        )
    log_table, log_errors = model.density.compute_log_table(
        free_variables, fixed_levels, survey.workers
    )
    table = np.exp(log_table - max(float(log_table.max()), -1e300))
    cell_index = selection.get_cell_index(_CellCodes(space, free_variables), space.cell_count)
    sum_by_cell = GroupSum(cell_index, math.prod(shape))
    weights = sum_by_cell(table).reshape(shape)
    if survey.schema.structural_zeros:
        weights = weights * find_possible_outcomes(survey.observations, selection)
    if not weights.any():
        raise build_zero_probability_error()
    totals = weights.sum(axis=1, keepdims=True)
    p = weights / np.where(weights.any(axis=1, keepdims=True), totals, 1)
    if log_errors is None:
        return p.ravel(), None
    # This is the delta method for a ratio whose terms are simulated independently.
    cell_variances = sum_by_cell((table * log_errors) ** 2).reshape(shape)
    cell_variances = cell_variances / np.maximum(totals, 1e-150) ** 2
    total_variances = cell_variances.sum(axis=1, keepdims=True)
    variance = cell_variances * np.maximum(1 - 2 * p, 0) + p**2 * total_variances
    return p.ravel(), np.sqrt(variance).ravel()


class _CellCodes(Mapping[int, Ints]):
    """The codes of all cells of `space` by variable, computed on demand to save memory."""

    def __init__(self, space: Space, variables: Sequence[int]) -> None:
        self._cell_indices = np.arange(space.cell_count, dtype=np.int32)
        self._strides = dict(zip(variables, space.strides.tolist(), strict=True))
        self._sizes = dict(zip(variables, space.sizes, strict=True))

    @override
    def __getitem__(self, variable: int) -> Ints:
        return self._cell_indices // self._strides[variable] % self._sizes[variable]

    @override
    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    @override
    def __len__(self) -> int:
        return len(self._sizes)
