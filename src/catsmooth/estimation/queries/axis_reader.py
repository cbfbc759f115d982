"""Conversion of the column names and levels in a query to axes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from catsmooth.data.labels import LabelIndex, to_number
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.queries.selection import (
    Axis,
    Columns,
    Conditions,
    LabelMapping,
    MissingLevelPolicy,
    PooledLevels,
    build_level_axis,
)
from catsmooth.io.encoding.queries import find_level_code

# The position of a level that occurs in two level sets.
_OVERLAP = -2


def list_column_names(schema: Schema, columns: Columns) -> list[Hashable]:
    """Return one column name or several as a list. A tuple is one name if a column has it."""
    if columns is None:
        return []
    return list(columns) if _is_collection(columns, schema.names) else [columns]


def read_conditions(given: Conditions, option: str = "given") -> LabelMapping[object]:
    """Return `given` as a mapping, which is empty for None. Errors name `option`."""
    if given is not None and not isinstance(given, Mapping):
        raise OptionError(Option(option), f" takes {{column: level}}, not {given!r:.80}.")
    return given or {}


def find_level_codes(
    variable: Variable, levels: object, binned: Variable | None = None
) -> list[int]:
    """Return the sorted codes of one level or of a collection of levels.

    Args:
        binned: The variable as it was fitted, if `variable` has exact values in place of bins. A
            bin's label then selects the values in that bin, and a list may include unobserved
            values.
    """
    codes: set[int] = set()
    for level in levels if _is_collection(levels, variable.levels) else [levels]:
        if (
            binned is None
            or binned.bins is None
            or variable.level_lookup.find_label(level) is not None
        ):
            codes.add(find_level_code(variable, level))
        elif (
            to_number(level) is None
            and (bin_code := binned.level_lookup.find_label(level)) is not None
        ):
            values = np.asarray(variable.numeric_values)
            bin_mask = (binned.bins.find_bin_index(values) == bin_code) & ~np.isnan(values)
            codes.update(np.flatnonzero(bin_mask).tolist())
        else:
            find_level_code(binned, level)  # This raises an error unless `level` is a number.
    if not codes:
        raise OptionError(
            f"No level of column {variable.name!r} is named. Name at least one that occurs."
        )
    return sorted(codes)


def _is_collection(value: object, labels: Sequence[Hashable]) -> TypeGuard[Iterable[Hashable]]:
    """Return whether `value` holds several labels. A tuple in `labels` is a single label."""
    if isinstance(value, tuple):
        return value not in labels
    return np.iterable(value) and not isinstance(value, str | bytes)


def find_label_covariate(schema: Schema, name: Hashable) -> Axis | None:
    """Return the axis of the label covariate `name`, such as the counties' region, or None."""
    for variable_index, variable in enumerate(schema.variables):
        if not (variable.side_information and variable.side_information.label_covariates):
            continue
        covariates = variable.side_information.label_covariates
        if (
            covariate_index := LabelIndex([covariate.name for covariate in covariates]).find_name(
                name
            )
        ) is not None:
            covariate = covariates[covariate_index]
            return Axis(variable_index, covariate.codes, Variable(covariate.name, covariate.labels))
    return None


@dataclass(frozen=True)
class AxisReader:
    """A factory for the axes of one query.

    Attributes:
        fitted_schema: The schema before the bins of integer columns were replaced by exact values.
        census_variables: The variables with population totals. A name that is both a column and a
            label covariate of one of these means the covariate, unless the column has population
            totals too.
        is_missing_unknown: Whether values are missing at random (`missing="unknown"`), in which
            case no axis has a position for the missing level.
    """

    schema: Schema
    fitted_schema: Schema
    census_variables: Sequence[int] = ()
    is_missing_unknown: bool = False

    def read_axis(self, name: Hashable, missing: MissingLevelPolicy = "level") -> Axis:
        """Return the axis of a column or a label covariate, with one position for each level."""
        missing = "drop" if self.is_missing_unknown else missing
        column_index = self.schema.name_lookup.find_name(name)
        covariate = find_label_covariate(self.schema, name)
        if covariate is not None and (
            column_index is None
            or (
                covariate.variable in self.census_variables
                and column_index not in self.census_variables
            )
        ):
            label_axis = build_level_axis(Schema((covariate.label,)), 0, missing)
            return Axis(covariate.variable, label_axis.lookup[covariate.lookup], label_axis.label)
        return build_level_axis(self.schema, self.schema.get_variable_index(name), missing)

    def read_pooled_axis(self, name: Hashable, level_sets: Iterable[object]) -> Axis:
        """Return the axis with one position for each level, or list of levels, in `level_sets`."""
        axis = self.read_axis(name)
        fitted_index = (
            self.fitted_schema.name_lookup.find_name(name) if axis.label.bins is None else None
        )
        binned = None if fitted_index is None else self.fitted_schema.variables[fitted_index]
        positions = np.full(axis.size + 1, -1)  # The extra entry maps the index -1 to -1.
        labels = []
        for position, levels in enumerate(level_sets):
            codes = find_level_codes(axis.label, levels, binned)
            positions[codes] = np.where(positions[codes] == -1, position, _OVERLAP)
            pooled_levels = PooledLevels(axis.label.levels[code] for code in codes)
            labels.append(pooled_levels if len(pooled_levels) > 1 else pooled_levels[0])
        if positions.min() == _OVERLAP:
            raise OptionError(
                Option("between"),
                f" takes two different levels of {name!r}, or two disjoint lists of levels.",
            )
        label = replace(axis.label, levels=tuple(labels), bins=None)
        return Axis(axis.variable, positions[axis.lookup], label)

    def read_condition_axes(self, given: Conditions, option: str = "given") -> tuple[Axis, ...]:
        """Return an axis with one position for each entry of `given`."""
        conditions = read_conditions(given, option).items()
        return tuple(self.read_pooled_axis(name, [levels]) for name, levels in conditions)


def check_distinct_axes(axes: Sequence[Axis], exclusive: Sequence[Axis]) -> None:
    """Raise an error if a column is named twice, or an `exclusive` axis's variable is reused."""
    names = [axis.label.name for axis in axes]
    variables = [axis.variable for axis in axes]
    duplicates = [name for name in names if names.count(name) > 1]
    duplicates += [axis.label.name for axis in exclusive if variables.count(axis.variable) > 1]
    if duplicates:
        raise OptionError(
            f"Column {duplicates[0]!r} is named twice. Name it once: as a column of the result, as "
            "a subgroup or as given."
        )
