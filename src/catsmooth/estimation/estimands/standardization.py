"""Direct standardization, which gives every subgroup the same distribution of some columns.

    standardized(subgroup) = sum_a W_a estimate(subgroup, a),

where `W_a` is the proportion of the standard population in cell `a`, such as an age group.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.schema import Schema
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.queries.axis_reader import AxisReader, list_column_names
from catsmooth.estimation.queries.selection import (
    Axis,
    CodeColumns,
    Columns,
    LabelMapping,
    Selection,
    get_flat_index,
    sum_included,
)
from catsmooth.estimation.results.interval_result import read_level_weights
from catsmooth.estimation.uncertainty.delta_method import SparseMap
from catsmooth.text import format_label

StandardizeOption = Columns | LabelMapping[LabelMapping[float] | None]
"""Columns to standardize to their overall distribution, or `{column: {level: weight}}`."""


class StandardPopulation(NamedTuple):
    """The distribution that every subgroup is standardized to.

    Attributes:
        axes: The standardizing columns. They come last among a selection's groups.
        weights: The proportion of the standard population in each cell of `axes`.
    """

    axes: tuple[Axis, ...]
    weights: Floats

    @property
    def description(self) -> str:
        """The suffix of a result's title. It is empty if there is no standardization."""
        names = " and ".join(format_label(axis.label.name) for axis in self.axes)
        return f", standardized by {names}" if self.axes else ""

    def build_map(self, value_count: int, outcome_count: int = 1) -> SparseMap:
        """Return the map from `(subgroup, standard cell, outcome)` values to weighted means."""
        index = np.arange(value_count // len(self.weights)).reshape(-1, 1, outcome_count)
        rows, weights = np.broadcast_arrays(index, self.weights[:, None])
        return SparseMap(rows.ravel(), weights.ravel(), index.size)

    def remove_axes(self, selection: Selection) -> Selection:
        """Return `selection` without the standardizing axes."""
        return replace(selection, groups=selection.groups[: len(selection.groups) - len(self.axes)])


def list_standard_names(schema: Schema, standardize: StandardizeOption) -> list[Hashable]:
    """Return the columns that `standardize` names."""
    if isinstance(standardize, Mapping):
        return list(standardize)
    return list_column_names(schema, standardize)


def read_standard_population(
    reader: AxisReader,
    standardize: StandardizeOption,
    get_population: Callable[[Sequence[int]], tuple[CodeColumns, Floats]],
) -> StandardPopulation:
    """Return the standard population that `standardize` describes.

    The columns without explicit weights keep their joint distribution in the population. Each
    column with explicit weights is independent of the others.

    Args:
        get_population: Takes variable indices, and returns the codes and the weights of population
            rows that include those variables.
    """
    names = list_standard_names(reader.schema, standardize)
    weights_by_name = standardize if isinstance(standardize, Mapping) else {}
    names.sort(key=lambda name: weights_by_name.get(name) is not None)
    axes = [reader.read_axis(name, "drop")._replace(is_crossed=True) for name in names]
    implicit_count = sum(weights_by_name.get(name) is None for name in names)
    factors: list[Floats] = [np.ones(1)]
    if implicit_axes := axes[:implicit_count]:
        codes, weights = get_population([axis.variable for axis in implicit_axes])
        cell_index = get_flat_index(implicit_axes, codes, len(weights))
        cell_count = math.prod(axis.size for axis in implicit_axes)
        factors.append(sum_included(cell_index, weights, cell_count))
    for name, axis in zip(names[implicit_count:], axes[implicit_count:], strict=True):
        level_weights = weights_by_name[name]
        if level_weights is None or not hasattr(level_weights, "items"):
            raise OptionError(Option("standardize"), f" takes {{{name!r}: {{level: weight}}}}.")
        factors.append(read_level_weights(axis.label, dict(level_weights.items()), "standardize"))
    weights = reduce(np.multiply.outer, [factor / factor.sum() for factor in factors]).ravel()
    return StandardPopulation(tuple(axes), weights)
