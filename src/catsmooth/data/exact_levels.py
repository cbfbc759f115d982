"""Replacement of automatic bins by one level for each distinct integer or date."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product, starmap

import numpy as np

from catsmooth.data.dates import convert_days_to_date
from catsmooth.data.observations import Observations


def use_exact_levels(observations: Observations, variable_indices: Iterable[int]) -> Observations:
    """Return `observations` in which these variables, if integers or dates, are not binned.

    A variable keeps its bins if they were declared, or if its unbinned values were not stored.
    The rows and their order are unchanged.
    """
    schema, numbers = observations.schema, observations.numbers
    exact_indices = [
        index
        for index in dict.fromkeys(variable_indices)
        if (bins := schema.bins.get(index)) is not None and bins.is_integer and not bins.is_declared
    ]
    if numbers is None or not exact_indices:
        return observations
    variables, codes = list(schema.variables), observations.codes.astype(np.uint32)
    bin_by_level = {}  # For each changed variable, the former bin code of each new level.
    for index in exact_indices:
        values, codes[:, index] = np.unique(
            numbers[:, schema.numeric_indices.index(index)], return_inverse=True
        )
        to_level = convert_days_to_date if variables[index].is_temporal else int
        levels = tuple(None if np.isnan(value) else to_level(value) for value in values.tolist())
        bins = schema.bins[index]
        bin_by_level[index] = bins.encode_values(values, missing_code=len(bins.means))
        variables[index] = replace(variables[index], levels=levels, is_ordered=True, bins=None)

    def expand_bin(index: int, code: int) -> list[tuple[int, int]]:
        """Return the `(variable_index, level_code)` pairs that replace one former level."""
        if index not in bin_by_level:
            return [(index, code)]
        level_codes = np.flatnonzero(bin_by_level[index] == code).tolist()
        return [(index, level_code) for level_code in level_codes]

    structural_zeros = tuple(
        cell
        for pattern in schema.structural_zeros
        for cell in product(*starmap(expand_bin, pattern))
    )
    binned_columns = [
        column for column, index in enumerate(schema.numeric_indices) if index not in exact_indices
    ]
    return replace(
        observations,
        schema=replace(schema, variables=tuple(variables), structural_zeros=structural_zeros),
        codes=codes,
        numbers=numbers[:, binned_columns] if binned_columns else None,
    )
