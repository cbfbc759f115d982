"""Structural zeros: the cells that the `impossible=` patterns exclude.

A cell of some variables is a structural zero if every combination of the remaining variables
completes it to a row that matches a pattern.
"""

import numpy as np

from catsmooth.arrays import Bools, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.schema import ABSENT
from catsmooth.density.kernel.base import build_space
from catsmooth.estimation.queries.selection import CodeColumns, Selection
lazy from catsmooth.density.kernel.pseudo_bayes.kernel import build_uniform_density


def find_possible_cells(
    observations: Observations,
    codes: CodeColumns,
    level_maps: dict[int, Ints],
    shape: tuple[int, ...],
) -> Bools:
    """Return a mask of the given `shape` that is False in each structural zero.

    Args:
        codes: Each cell's level of some variables. The arrays broadcast to `shape`.
        level_maps: The pooled level of each level of those variables, or -1. A pooled level is
            possible if any of its members is.
    """
    schema = observations.schema
    constrained_variables = sorted(
        {index for pattern in schema.structural_zeros for index, _ in pattern}
    )
    variables = [index for index in constrained_variables if index in codes]
    if not variables:
        return np.ones(shape, bool)
    # A cell is possible if it has marginal probability under the uniform law on possible rows.
    density = build_uniform_density(build_space(schema), observations.codes)
    cells = np.indices([schema.level_counts[v] for v in variables]).reshape(len(variables), -1)
    rows = np.full((cells.shape[1], len(schema.variables)), ABSENT, density.space.code_dtype)
    rows[:, variables] = cells.T
    possible_mask = np.isfinite(density.compute_log_probability(rows, Workers()).log)
    # Each axis has one extra entry, for the excluded levels with index -1.
    pooled_mask = np.zeros([level_maps[v].max() + 2 for v in variables], bool)
    possible_cells = tuple(
        level_maps[v][column[possible_mask]] for v, column in zip(variables, cells, strict=True)
    )
    pooled_mask[possible_cells] = True
    return np.broadcast_to(pooled_mask[tuple(level_maps[v][codes[v]] for v in variables)], shape)


def find_possible_outcomes(observations: Observations, selection: Selection) -> Bools:
    """Return a `(subgroup_count, outcome_count)` mask that is False in each structural zero."""
    codes = {variable: column[:, None] for variable, column in selection.subgroup_codes.items()}
    sizes = [axis.size for axis in selection.outcomes]
    outcome_positions = np.indices(sizes).reshape(len(sizes), 1, -1)
    for axis, positions in zip(selection.outcomes, outcome_positions, strict=True):
        first_levels = [np.argmax(axis.lookup == position) for position in range(axis.size)]
        codes[axis.variable] = np.array(first_levels)[positions]
    level_maps = {variable: selection.get_level_classes(variable) for variable in codes}
    shape = selection.subgroup_count, selection.outcome_count
    return find_possible_cells(observations, codes, level_maps, shape)
