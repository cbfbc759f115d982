"""Population totals (control totals), to which estimates are poststratified."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from catsmooth.arrays import Floats, Ints


class PopulationMargin(NamedTuple):
    """One marginal table of population totals. A cell that it omits has a total of zero.

    Attributes:
        variable_indices: The schema indices of its variables, in ascending order.
        codes: `(cell_count, len(variable_indices))` distinct cells, in lexicographic order.
        totals: The positive count or proportion of the population in each cell.
    """

    variable_indices: tuple[int, ...]
    codes: Ints
    totals: Floats


@dataclass(frozen=True, eq=False)
class PopulationTotals:
    """One or more margins of the same population.

    Attributes:
        has_counts: Whether the totals are counts. Otherwise they are proportions or percentages.
    """

    margins: tuple[PopulationMargin, ...]
    has_counts: bool

    @cached_property
    def variable_indices(self) -> list[int]:
        """The schema indices of the variables in any margin, in ascending order."""
        return sorted({variable for margin in self.margins for variable in margin.variable_indices})

    def reindex_variables(self, variable_indices: Sequence[int]) -> PopulationTotals:
        """Return the totals for the schema that has only the ascending `variable_indices`."""
        margins = (
            margin._replace(
                variable_indices=tuple(map(variable_indices.index, margin.variable_indices))
            )
            for margin in self.margins
        )
        return PopulationTotals(tuple(margins), self.has_counts)

    def merge_margins(self, overrides: PopulationTotals) -> PopulationTotals:
        """Return the margins of `overrides`, followed by these margins scaled to the same total.

        A margin is dropped if one margin of `overrides` has all of its variables.
        """
        total = overrides.margins[0].totals.sum()
        override_variables = [set(margin.variable_indices) for margin in overrides.margins]
        rescaled_margins = (
            margin._replace(totals=margin.totals * (total / margin.totals.sum()))
            for margin in self.margins
            if not any(
                set(margin.variable_indices) <= variables for variables in override_variables
            )
        )
        return PopulationTotals((*overrides.margins, *rescaled_margins), overrides.has_counts)
