"""Changes to the levels of one variable, with recoding of everything that refers to them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.factors import get_code_dtype
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Schema, Variable
from catsmooth.data.side_information import LabelCovariate, NumericCovariate, SideInformation


def replace_variable(schema: Schema, index: int, variable: Variable) -> Schema:
    """Return `schema` with `variable` at `index`. The structural zeros are not recoded."""
    variables = (*schema.variables[:index], variable, *schema.variables[index + 1 :])
    return replace(schema, variables=variables)


def is_in_structural_zero(schema: Schema, index: int) -> bool:
    """Return whether a structural zero refers to a level of the variable at `index`."""
    return any(index in dict(pattern) for pattern in schema.structural_zeros)


def expand_levels(
    schema: Schema, codes: Ints, index: int, levels: Sequence[Hashable]
) -> tuple[Schema, Ints]:
    """Return the schema and the row codes in which the variable at `index` has `levels`.

    Args:
        levels: A superset of the variable's levels that preserves their order, so that sorted rows
            stay sorted. The side information of a new level is missing.
    """
    variable = schema.variables[index]
    code_by_level = {level: code for code, level in enumerate(levels)}
    new_codes = np.array([code_by_level[level] for level in variable.levels], np.intp)
    side_information = variable.side_information
    if side_information is not None:
        side_information = _expand_side_information(side_information, new_codes, len(levels))
    variable = replace(
        variable,
        levels=tuple(levels),
        dropped_labels=tuple(
            label for label in variable.dropped_labels if label not in code_by_level
        ),
        side_information=side_information,
    )
    patterns = tuple(
        tuple(
            (variable_index, int(new_codes[code]) if variable_index == index else code)
            for variable_index, code in pattern
        )
        for pattern in schema.structural_zeros
    )
    schema = replace(replace_variable(schema, index, variable), structural_zeros=patterns)
    recoded = codes.astype(get_code_dtype(max(schema.level_counts)), order="C")
    recoded[:, index] = new_codes[codes[:, index]]
    return schema, recoded


def replace_with_binned_variable(
    observations: Observations, index: int, variable: Variable, values: Floats
) -> Observations:
    """Return `observations` in which the variable at `index` is the numeric `variable`.

    Args:
        values: The variable's unbinned value in each row, with NaN where missing.
    """
    assert variable.bins is not None
    old_schema, numbers = observations.schema, observations.numbers
    schema = replace_variable(old_schema, index, variable)
    codes = observations.codes.astype(np.uint32)
    codes[:, index] = variable.bins.encode_values(values, missing_code=len(variable.levels) - 1)
    if not old_schema.numeric_indices:
        numbers = values[:, None]
    elif numbers is not None and index not in old_schema.bins:
        numbers = np.insert(numbers, schema.numeric_indices.index(index), values, axis=1)
    return replace(observations, schema=schema, codes=codes, numbers=numbers).merge_rows()


def _expand_side_information(
    side_information: SideInformation, new_codes: Ints, level_count: int
) -> SideInformation:
    """Return `side_information` with its entries at `new_codes`, and missing values elsewhere."""

    def expand_values(values: Floats) -> Floats:
        expanded = np.full((level_count, *values.shape[1:]), np.nan)
        expanded[new_codes] = values
        return expanded

    def expand_labels(covariate: LabelCovariate) -> LabelCovariate:
        labels = covariate.labels if covariate.labels[-1] is None else (*covariate.labels, None)
        codes = np.full(level_count, len(labels) - 1, np.intp)
        codes[new_codes] = covariate.codes
        return LabelCovariate(covariate.name, labels, codes)

    neighbors, coordinates = side_information.neighbors, side_information.coordinates
    return SideInformation(
        tuple(
            NumericCovariate(name, expand_values(values))
            for name, values in side_information.numeric_covariates
        ),
        tuple(map(expand_labels, side_information.label_covariates)),
        None if neighbors is None else new_codes[neighbors],
        None if coordinates is None else expand_values(coordinates),
    )
