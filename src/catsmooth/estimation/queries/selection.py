"""The subgroups (domains), outcomes and conditions of a query.

A query's result is a table of subgroups by outcomes. Each dimension is an `Axis`, which maps the
levels of a variable to positions. The table is stored flat, so a cell has the index
`subgroup * outcome_count + outcome`. The index -1 marks a row that the query excludes.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.compute.space import MAX_TABLE_CELLS
from catsmooth.data.distinct import deduplicate_rows, find_row_indices
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import DataError, LimitError, OptionError
from catsmooth.text import format_large_integer

type LabelMapping[Value] = Mapping[Any, Value]
"""A user's mapping from column names or levels. `Hashable` keys would reject `dict[str, ...]`."""
Columns = Hashable | Sequence[Hashable] | None
"""One column name, several, or none."""
Conditions = LabelMapping[object] | None
"""`{column: level}`, or `{column: [levels]}` to match any of several levels."""
MissingLevelPolicy = Literal["level", "drop"]
"""Whether a missing value is a level of the result or is excluded."""
type CodeColumns = Mapping[int, Ints]
"""The level codes of some rows, as one array for each variable index."""


class Axis(NamedTuple):
    """A map from a variable's levels to positions in a result. A position may pool levels.

    Attributes:
        variable: The variable's index in the schema.
        lookup: The position of each level, or -1 if the level is excluded.
        label: The axis as a column of the result, with one level for each position.
        is_crossed: Whether every subgroup lists every position, even if the variables are nested.
    """

    variable: int
    lookup: Ints
    label: Variable
    is_crossed: bool = False

    @property
    def size(self) -> int:
        """The number of positions."""
        return len(self.label.levels)


def build_level_axis(schema: Schema, variable_index: int, missing: MissingLevelPolicy) -> Axis:
    """Return the axis with one position for each level. `"drop"` excludes the missing level."""
    variable = schema.variables[variable_index]
    lookup = np.arange(schema.level_counts[variable_index])
    if missing == "drop" and variable.has_missing:
        if len(lookup) == 1:
            raise DataError(f"Column {variable.name!r} holds only missing values.")
        variable = replace(variable, levels=variable.levels[:-1])
        lookup[-1] = -1
    return Axis(variable_index, lookup, variable)


@dataclass(frozen=True, eq=False)
class Selection:
    """A table of subgroups by outcomes, restricted to the rows that meet some conditions.

    Attributes:
        groups: The axes whose combinations of positions are the subgroups.
        outcomes: The axes whose joint distribution is estimated in each subgroup.
        conditions: An axis with one position for each entry of `given=`.
        parents: For each nested pair of variables `(child, parent)`, the parent level of each child
            level, or -1 if it is unknown. Only those pairs of levels form subgroups.
    """

    schema: Schema
    groups: tuple[Axis, ...]
    outcomes: tuple[Axis, ...]
    conditions: tuple[Axis, ...] = ()
    parents: Mapping[tuple[int, int], Ints] = field(default_factory=dict)

    @cached_property
    def subgroup_variables(self) -> list[int]:
        """The indices of the variables in `groups` and `conditions`, without duplicates."""
        return list(dict.fromkeys(axis.variable for axis in self.groups + self.conditions))

    @property
    def outcome_variables(self) -> list[int]:
        """The indices of the variables in `outcomes`."""
        return [axis.variable for axis in self.outcomes]

    @property
    def outcome_count(self) -> int:
        """The number of outcome cells in each subgroup."""
        return math.prod(axis.size for axis in self.outcomes)

    @property
    def subgroup_count(self) -> int:
        """The number of subgroups."""
        return len(self.subgroup_positions)

    @property
    def given(self) -> dict[Hashable, object]:
        """The level, or the list of levels, of each condition."""
        levels = {axis.label.name: axis.label.levels[0] for axis in self.conditions}
        return {name: list(v) if isinstance(v, PooledLevels) else v for name, v in levels.items()}

    def get_level_classes(self, variable: int) -> Ints:
        """Return the equivalence class of each level of `variable`, or -1 if it is excluded.

        Two levels are equivalent if every axis maps them to the same position.
        """
        axes = self.groups + self.conditions + self.outcomes
        lookups = np.column_stack([axis.lookup for axis in axes if axis.variable == variable])
        included_mask = lookups.min(axis=1) >= 0
        classes = np.full(len(lookups), -1)
        if included_mask.any():
            positions = lookups[included_mask]
            sizes = (positions.max(axis=0) + 1).tolist()
            classes[included_mask] = deduplicate_rows(positions, sizes)[1]
        return classes

    @cached_property
    def subgroup_codes(self) -> dict[int, Ints]:
        """A representative level of each variable in each subgroup, in the order of the result."""
        codes: dict[int, Ints] = {}
        row_count = 1
        # A child variable has more levels than its parent, so it is added first.
        for variable in sorted(self.subgroup_variables, key=lambda v: -self.schema.level_counts[v]):
            classes = self.get_level_classes(variable)
            distinct_classes, first_levels = np.unique(classes, return_index=True)
            representatives = first_levels[distinct_classes >= 0]
            # A row either implies one level of the variable, or is crossed with all its classes.
            implied_levels = self._get_parent_levels(codes, variable, row_count)
            nested_rows = np.flatnonzero((implied_levels >= 0) & (classes[implied_levels] >= 0))
            crossed_rows = np.flatnonzero(implied_levels < 0)
            row_count = len(nested_rows) + len(crossed_rows) * len(representatives)
            self.check_size(row_count)
            rows = np.append(nested_rows, crossed_rows.repeat(len(representatives)))
            codes = {index: column[rows] for index, column in codes.items()}
            codes[variable] = np.append(
                implied_levels[nested_rows], np.tile(representatives, len(crossed_rows))
            )
        self.check_size(row_count)
        if not self.groups:
            return codes
        order = np.lexsort([axis.lookup[codes[axis.variable]] for axis in self.groups[::-1]])
        return {variable: column[order] for variable, column in codes.items()}

    def _get_parent_levels(self, codes: CodeColumns, variable: int, row_count: int) -> Ints:
        """Return the level of `variable` that each row's level of a child implies, or -1."""
        crossed_variables = {axis.variable for axis in self.groups if axis.is_crossed}
        for (child, parent), parent_levels in self.parents.items():
            if parent == variable and child in codes and not crossed_variables & {child, parent}:
                classes = self.get_level_classes(child)
                if np.bincount(classes[classes >= 0]).max() == 1:
                    return parent_levels[codes[child]]
        return np.full(row_count, -1)

    def check_size(self, subgroup_count: int) -> None:
        """Raise an error if there is no subgroup, or the table exceeds `MAX_TABLE_CELLS`."""
        if not subgroup_count:
            raise OptionError("No subgroup has these levels: the columns are nested. Check them.")
        if (cell_count := subgroup_count * self.outcome_count) > MAX_TABLE_CELLS:
            column_count = len(self.subgroup_variables) + len(self.outcomes)
            raise LimitError(
                f"A table of these {column_count:,} columns has at least "
                f"{format_large_integer(cell_count)} cells, and the limit is {MAX_TABLE_CELLS:,}. "
                "Name a few columns, or score single rows."
            )

    @cached_property
    def subgroup_positions(self) -> Ints:
        """Each subgroup's position along each axis, as `(subgroup_count, len(groups))`."""
        codes = self.subgroup_codes
        if not self.groups:
            return np.zeros((1, 0), np.intp)
        return np.column_stack([axis.lookup[codes[axis.variable]] for axis in self.groups])

    @property
    def is_complete(self) -> bool:
        """Whether every combination of the groups' positions is a subgroup."""
        return self.subgroup_count == math.prod(axis.size for axis in self.groups)

    def get_selected_mask(self, codes: CodeColumns, row_count: int) -> Bools:
        """Return a mask of the rows that no group or condition on `codes` excludes."""
        included_mask = np.ones(row_count, bool)
        for axis in self.groups + self.conditions:
            if axis.variable in codes:
                included_mask &= axis.lookup[codes[axis.variable]] >= 0
        return included_mask

    def get_subgroup_index(self, codes: CodeColumns, row_count: int) -> Ints:
        """Return each row's subgroup, or -1. A condition on a variable not in `codes` is met."""
        if self.is_complete:
            index = get_flat_index(self.groups, codes, row_count)
        else:
            positions = [axis.lookup[codes[axis.variable]] for axis in self.groups]
            index = find_row_indices(self.subgroup_positions, np.column_stack(positions))
        return np.where(self.get_selected_mask(codes, row_count), index, -1)

    def get_cell_index(self, codes: CodeColumns, row_count: int) -> Ints:
        """Return each row's `subgroup * outcome_count + outcome`, or -1."""
        subgroup = self.get_subgroup_index(codes, row_count)
        outcome = get_flat_index(self.outcomes, codes, row_count)
        return np.where((subgroup < 0) | (outcome < 0), -1, subgroup * self.outcome_count + outcome)

    def locate_observations(self, observations: Observations) -> Ints:
        """Return `get_cell_index` for the distinct rows of `observations`."""
        return self.get_cell_index(split_code_columns(observations.codes), len(observations.counts))


class PooledLevels(tuple[Hashable, ...]):
    """The label of a position that pools several levels."""


def get_flat_index(axes: Sequence[Axis], codes: CodeColumns, row_count: int) -> Ints:
    """Return each row's row-major index in the table of `axes`, or -1 if it is excluded."""
    index = np.zeros(row_count, np.intp)
    included_mask = np.ones(row_count, bool)
    for axis in axes:
        position = axis.lookup[codes[axis.variable]]
        index = index * axis.size + position
        included_mask &= position >= 0
    return np.where(included_mask, index, -1)


def sum_included(index: Ints, values: Floats, size: int) -> Floats:
    """Return the sum of `values` for each index in `range(size)`, ignoring the index -1."""
    return sum_by_index(index + 1, values, size + 1)[1:]


def split_code_columns(codes: Ints) -> dict[int, Ints]:
    """Return a `(row_count, variable_count)` matrix of codes as columns by variable index."""
    return dict(enumerate(codes.T))
