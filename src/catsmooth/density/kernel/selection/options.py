"""Validation of the `bandwidth=` option."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.schema import Schema
from catsmooth.density.kernel.selection.bandwidth import BANDWIDTH_SELECTORS
from catsmooth.errors import Option, OptionError, check_choice

BandwidthOption = (
    Literal["auto", "shared", "each", "plugin"]
    | float
    | Mapping[Any, float]
    | Sequence[float]
    | Floats
)


def parse_bandwidth(
    bandwidth: BandwidthOption | str, schema: Schema, gaussian_variables: Collection[int] = ()
) -> str | Floats:
    """Return the name of a bandwidth selector, or one validated bandwidth per variable.

    Args:
        gaussian_variables: The variables whose bandwidth is an `h` in their units, not a `w`.
    """
    if isinstance(bandwidth, str):
        check_choice("bandwidth", bandwidth, ("auto", *BANDWIDTH_SELECTORS))
        return bandwidth
    values = _expand_to_variables(bandwidth, schema)
    for variable, (name, value) in enumerate(zip(schema.names, values, strict=True)):
        number = (
            math.nan if isinstance(value, bool) or not isinstance(value, Real) else float(value)
        )
        is_valid = 0 < number < math.inf if variable in gaussian_variables else 0 <= number <= 1
        if is_valid:
            continue
        problem = f"The bandwidth of column {name!r} is {value!r}. "
        if variable in gaussian_variables:
            raise OptionError(problem + "Give a positive number in the column's own units.")
        numeric_hint = (
            " A numeric column takes a width in its own units if each column has a bandwidth."
        )
        raise OptionError(
            problem + "Give a number from 0 (the raw frequencies) to 1 (full smoothing), or "
            "'shared', 'each' or 'plugin'." + numeric_hint * (variable in schema.numeric_indices)
        )
    return np.array(values, dtype=np.float64)


def _expand_to_variables(bandwidth: Any, schema: Schema) -> list[object]:
    """Return one unvalidated value per variable, from a scalar, a sequence or a mapping."""
    variable_count = len(schema.variables)
    option = Option("bandwidth")
    if isinstance(bandwidth, Mapping):
        by_index = {schema.get_variable_index(name): value for name, value in bandwidth.items()}
        for index, name in enumerate(schema.names):
            if index not in by_index:
                raise OptionError(option, f" has no value for column {name!r}. Give it one.")
        return [by_index[index] for index in range(variable_count)]
    if np.ndim(bandwidth) != 1:
        return [bandwidth] * variable_count
    if len(bandwidth) != variable_count:
        raise OptionError(option, f" has {len(bandwidth)} values for {variable_count} columns.")
    return list(bandwidth)
