"""Scoring and sampling of the values within bins, for all numeric variables of a schema."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from decimal import Decimal

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.bins import Bins
from catsmooth.data.factors import get_code_dtype
from catsmooth.data.schema import Schema

# These match values of `Variable.dtype`, such as "pandas:float64", "polars:String" and "numpy:<U5".
_FLOAT_TYPE = re.compile(":float", re.IGNORECASE)
_TEXT_TYPE = re.compile(":(str|large_string|[<>]U)", re.IGNORECASE)


def compute_within_bin_log_densities(schema: Schema, numbers: Floats) -> Floats:
    """Return the log density of each number conditional on its bin, or 0 for NaN.

    Both `numbers` and the result have the shape `(row_count, numeric_variable_count)`.
    """
    log_densities = np.empty(numbers.shape)
    for column, bins in enumerate(schema.bins.values()):
        log_densities[:, column] = bins.compute_log_density(numbers[:, column])
    return log_densities


def draw_numbers(
    schema: Schema,
    codes: Ints,
    rng: np.random.Generator,
    fixed_values: Mapping[int, float | Floats] | None = None,
) -> dict[int, Floats]:
    """Return a random value from each row's bin, keyed by variable index, with NaN for missing.

    Args:
        fixed_values: Values to use instead of random draws, keyed by variable index.
    """
    fixed_values = fixed_values or {}
    return {
        index: np.full(len(codes), fixed_values[index])
        if index in fixed_values
        else bins.draw_values(codes[:, index], rng)
        for index, bins in schema.bins.items()
    }


def replace_bins_with_draws(
    schema: Schema,
    codes: Ints,
    rng: np.random.Generator,
    fixed_values: Mapping[int, float | Floats] | None = None,
) -> tuple[Schema, Ints]:
    """Return a schema and codes for output, in which each bin is replaced by a value drawn from it.

    The drawn values become the levels of the numeric variables, in the type of the fitted column.
    `fixed_values` is as for `draw_numbers`.
    """
    if not schema.numeric_indices:
        return schema, codes
    variables = list(schema.variables)
    codes = codes.astype(get_code_dtype(max(len(codes), *schema.level_counts)))
    for index, values in draw_numbers(schema, codes, rng, fixed_values).items():
        variable = variables[index]
        distinct, codes[:, index] = np.unique(values, return_inverse=True)
        observed = distinct[~np.isnan(distinct)]
        if variable.date_format is not None:
            levels = list(map(variable.date_format.to_label, observed.tolist()))
        else:
            levels = _convert_to_labels(observed, schema.bins[index], variable.dtype)
        if len(observed) < len(distinct) or not levels:
            levels.append(None)
        variables[index] = replace(variable, levels=tuple(levels), is_ordered=False, bins=None)
    return Schema(tuple(variables)), codes


def _convert_to_labels(numbers: Floats, bins: Bins, dtype: str) -> list[Hashable]:
    """Return `numbers` as the integers, floats, strings or decimals of a column of `dtype`."""
    is_integer = bins.is_integer and not (numbers % 1).any() and not _FLOAT_TYPE.search(dtype)
    labels = (numbers.astype(np.int64) if is_integer else numbers).tolist()
    if _TEXT_TYPE.search(dtype):
        return [repr(label).replace(".", bins.decimal_mark) for label in labels]
    return [Decimal(repr(label)) for label in labels] if "Decimal" in dtype else labels
