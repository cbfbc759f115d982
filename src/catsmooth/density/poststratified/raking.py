"""Raking (iterative proportional fitting) of a table to population margins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, GroupSum, Ints, sum_by_index
from catsmooth.compute.space import Space
from catsmooth.data.population_totals import PopulationMargin
from catsmooth.errors import DataError, LimitError

_MAX_STRATA = 2**22
_MAX_SWEEPS = 1000
_CONVERGENCE_TOLERANCE = 1e-11
# Factors can diverge if the margins are inconsistent. The iteration stops before they overflow.
_MAX_FACTOR = 1e200
_PROJECTION_SWEEPS = 30
# Published margins are rounded, so their proportions may disagree by this much.
_ROUNDING_TOLERANCE = 2e-3


class DenseMargin(NamedTuple):
    """A population margin: its variables in ascending order, and the proportion in every cell."""

    variable_indices: Ints
    proportions: Floats


def get_stratum_variables(margins: Sequence[DenseMargin | PopulationMargin]) -> list[int]:
    """Return the variables of all `margins` in ascending order. Their cells are the strata."""
    return sorted({int(variable) for margin in margins for variable in margin.variable_indices})


def to_dense_margins(margins: Sequence[PopulationMargin], space: Space) -> list[DenseMargin]:
    """Return `margins` as proportions, with 0 in the cells that they omit.

    Raises:
        LimitError: If the margins define more than `_MAX_STRATA` strata.
    """
    if space.select_variables(get_stratum_variables(margins)).cell_count > _MAX_STRATA:
        raise LimitError(
            f"The census's columns make more than {_MAX_STRATA:,} strata. Use fewer of them."
        )
    dense_margins = []
    for variables, codes, totals in margins:
        margin_space = space.select_variables(list(variables))
        cell_indices = margin_space.get_cell_index(codes)
        proportions = sum_by_index(cell_indices, totals / totals.sum(), margin_space.cell_count)
        dense_margins.append(DenseMargin(np.array(variables), proportions))
    return dense_margins


def compute_raking_factors(
    table: Floats, targets: Sequence[tuple[Ints, Floats]], max_sweeps: int = _MAX_SWEEPS
) -> Floats:
    """Return the factor for each entry of the flat `table`, by iterative proportional fitting.

    Convergence is not checked. An entry that is 0 gets the factor 0.

    Args:
        targets: For each margin, the margin cell of each entry and the target of each margin cell.
    """
    factors = np.ones(len(table))
    for _ in range(max_sweeps):
        previous_table = factors * table
        for cell_indices, proportions in targets:
            sums = sum_by_index(cell_indices, factors * table, len(proportions))
            ratios = np.divide(proportions, sums, out=np.zeros(len(sums)), where=sums > 0)
            factors *= ratios[cell_indices]
        factors *= table > 0
        max_change = np.abs(factors * table - previous_table).max()
        if max_change < _CONVERGENCE_TOLERANCE or factors.max() > _MAX_FACTOR:
            break
    return factors


class Raking:
    """Population margins, indexed for raking a flat table with one entry per stratum.

    Attributes:
        stratum_variables: The variables of all the margins, whose cells are the strata.
        targets: For each margin, the margin cell of each stratum and the margin's proportions.
    """

    def __init__(self, space: Space, margins: Sequence[DenseMargin]) -> None:
        self.space, self.margins = space, margins
        self.stratum_variables = get_stratum_variables(margins)
        stratum_space = space.select_variables(self.stratum_variables)
        self.targets = []
        for variables, proportions in margins:
            axes = [self.stratum_variables.index(variable) for variable in variables]
            self.targets.append((stratum_space.get_marginal_cell_index(axes), proportions))

    def to_sparse_margin(self, margin: DenseMargin) -> PopulationMargin:
        """Return `margin` with only its nonzero cells."""
        variables, cells = margin.variable_indices.tolist(), np.flatnonzero(margin.proportions)
        codes = self.space.select_variables(variables).get_cell_codes(cells).astype(np.intp)
        return PopulationMargin(tuple(variables), codes, margin.proportions[cells])

    def compute_factors(self, table: Floats) -> Floats:
        """Return the factors that rake the stratum probabilities `table` to the margins.

        Raises:
            DataError: If no factors can reproduce all the margins.
        """
        for cell_indices, proportions in self.targets:
            if proportions[sum_by_index(cell_indices, table, len(proportions)) == 0].any():
                raise DataError(
                    "The census has people in a cell to which the model gives probability zero. "
                    "It is declared impossible, or the bandwidth is 0. Correct one or the other."
                )
        factors = compute_raking_factors(table, self.targets)
        for cell_indices, proportions in self.targets:
            raked_margin = sum_by_index(cell_indices, factors * table, len(proportions))
            if not np.abs(raked_margin - proportions).max() < _ROUNDING_TOLERANCE:
                raise DataError(
                    "The margins disagree: no table has them all. Check that those which share a "
                    "column give it the same totals, and that they describe one population."
                )
        return factors

    def remove_margin_errors(self, table: Floats, log_errors: Floats) -> Floats:
        """Return the log-scale errors `(strata, draws)` that remain in `table` after raking.

        To first order, raking removes the weighted projection of `log_errors` onto the margins.
        The projection is computed by backfitting, with the raked `table` as the weights.
        """
        for _ in range(_PROJECTION_SWEEPS):
            for cell_indices, proportions in self.targets:
                sums = GroupSum(cell_indices, len(proportions))(table[:, None] * log_errors)
                totals = np.maximum(sum_by_index(cell_indices, table, len(proportions)), 1e-300)
                log_errors = log_errors - (sums / totals[:, None])[cell_indices]
        return log_errors
