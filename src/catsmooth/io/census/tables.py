"""Reading each margin of a census as label columns and a population for each row."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.data.distinct import group_by_keys
from catsmooth.data.factors import ColumnLabels, Factor, assign_codes, stack_factors
from catsmooth.data.labels import format_label_list
from catsmooth.data.schema import Schema
from catsmooth.errors import CatsmoothError, DataError, Option
from catsmooth.io.census.layouts import open_long_table, select_level_labels, split_margins
from catsmooth.io.encoding.name_matching import find_misspelling, match_column_names
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnInput, TableInput
from catsmooth.io.parsing.weights import read_weight_column
from catsmooth.io.totals import find_totals

# Published totals are rounded, so sums that should be equal may differ by this fraction.
ROUNDING_TOLERANCE = 0.01


class CensusTable(NamedTuple):
    """One margin without its total rows. Each factor has distinct labels, which all occur.

    Attributes:
        variable_columns: The columns that are in the survey, by ascending variable index.
        extra_columns: The other label columns, by name.
        populations: Each row's count or proportion, which may be zero.
        is_microdata: Whether each row is one person.
        notes: Remarks on the total rows that were removed.
    """

    variable_columns: dict[int, Factor]
    extra_columns: dict[Hashable, Factor]
    populations: Floats
    is_microdata: bool
    notes: Sequence[str]


def read_census_tables(schema: Schema, census: TableInput, counts: Hashable) -> list[CensusTable]:
    """Return a table for each margin of `census`, in any form that `read_census` accepts."""
    tables = census if isinstance(census, list | tuple) else [census]
    return [
        _read_margin(schema, margin, count_column)
        for table in tables
        for margin, count_column in split_margins(schema, table, counts)
    ]


def is_proportion_total(total: float) -> bool:
    """Return whether `total` is 1 or 100, to within `ROUNDING_TOLERANCE`."""
    return any(math.isclose(total, expected, rel_tol=ROUNDING_TOLERANCE) for expected in (1, 100))


def is_constant_within(values: Ints, group: Ints) -> bool:
    """Return whether all rows with the same `group` have the same value."""
    group_values = np.empty(int(group.max()) + 1, values.dtype)
    group_values[group] = values
    return np.array_equal(group_values[group], values)


def _read_margin(schema: Schema, table: TableInput, counts: Hashable) -> CensusTable:
    """Return one margin, with its columns matched to the variables of `schema`."""
    source, count_index = open_long_table(schema, table, counts)
    if not source.row_count:
        raise DataError("The census has no rows. Give a row for each cell of the population.")
    column_by_variable = match_column_names(schema, source.names, skip_index=count_index)
    if not column_by_variable:
        raise DataError(
            f"The census has the columns {format_label_list(source.names)}, and the model "
            f"{format_label_list(schema.names)}. Give at least one of the model's, and one "
            "more for ",
            Option("counts"),
            ".",
        )
    populations = (
        np.ones(source.row_count) if source.frequency_weights is None else source.frequency_weights
    )
    if count_index is not None:
        populations = populations * _read_populations(
            source.get_column(count_index), source.row_count
        )
    if not populations.any():
        raise DataError("The census counts nobody. Give at least one positive count.")

    def read_factor(column: int) -> Factor:
        return _compact_factor(factorize_column(source.names[column], source.get_column(column)))

    factors = {column: read_factor(column) for column in column_by_variable.values()}
    extra_factors = {}
    for column in sorted(set(range(len(source.names))) - {count_index, *factors}):
        with suppress(CatsmoothError):  # A column that holds no labels is only summed over.
            extra_factors[column] = read_factor(column)
    extra_names = [source.names[column] for column in extra_factors]
    _check_extra_names(schema, extra_names, column_by_variable)

    is_microdata = count_index is None and not source.is_table
    total_mask, notes = np.zeros(source.row_count, bool), list[str]()
    if not is_microdata:
        # An extra column that is a function of the cell cannot label further totals.
        cell = group_by_keys(*(factor.codes for factor in factors.values()))[1]
        searched_columns = {
            column
            for column, factor in extra_factors.items()
            if not is_constant_within(factor.codes, cell)
        }
        level_labels = {
            column: select_level_labels(schema.variables[index], factors[column].labels.values)
            for index, column in column_by_variable.items()
        }
        total_mask, notes = find_totals(
            source,
            list(factors),
            stack_factors(list(factors.values())),
            populations,
            reserved_indices=set(range(len(source.names))) - searched_columns,
            declared_levels=level_labels,
        )
    row_mask = ~total_mask
    variable_columns = {
        index: _compact_factor(factors[column], row_mask)
        for index, column in column_by_variable.items()
    }
    extra_columns = {
        source.names[column]: _compact_factor(factor, row_mask)
        for column, factor in extra_factors.items()
    }
    return CensusTable(variable_columns, extra_columns, populations[row_mask], is_microdata, notes)


def _check_extra_names(
    schema: Schema, extra_names: Sequence[Hashable], column_by_variable: Mapping[int, int]
) -> None:
    """Raise `DataError` for a misspelled variable name, whose column would be summed over."""
    absent_names = [
        name for index, name in enumerate(schema.names) if index not in column_by_variable
    ]
    if misspelling := find_misspelling(extra_names, absent_names, are_column_names=True):
        extra_name, absent_name = misspelling
        raise DataError(
            f"The census's column {extra_name!r} is not in the model, but resembles "
            f"{absent_name!r}. Rename it to match, or remove it."
        )


def _read_populations(column: ColumnInput, row_count: int) -> Floats:
    """Return each row's count or proportion.

    An ambiguous value such as "1.040" is read as 1,040, unless the decimal readings sum to 1 or
    100.
    """
    labels, codes = factorize_column("counts", column)
    texts = tuple(
        label.removesuffix("%").strip() if isinstance(label, str) else label
        for label in labels.values
    )
    factor, prefix = Factor(ColumnLabels(texts), codes), ("The census's column of counts",)
    integers = None
    with suppress(CatsmoothError):
        integers = read_weight_column(factor, "counts", row_count, message_prefix=prefix)
    try:
        decimals = read_weight_column(
            factor, "weights", row_count, message_prefix=prefix, allow_missing=True
        )
    except CatsmoothError:
        if integers is None:
            raise
        return integers
    if (missing_mask := np.isnan(decimals)).any():
        raise DataError(
            *prefix,
            f" is empty in data row {missing_mask.argmax() + 1:,}. Fill it in, with 0 if the cell "
            "has no population.",
        )
    total = float(decimals.sum())  # A total row doubles the sum.
    are_proportions = is_proportion_total(total) or is_proportion_total(total / 2)
    return decimals if integers is None or are_proportions else integers


def _compact_factor(factor: Factor, rows: Bools | slice = slice(None)) -> Factor:
    """Return `rows` of `factor`, with each label that occurs in them listed once."""
    labels, codes = factor.labels, factor.codes[rows]
    used_codes = np.flatnonzero(np.bincount(codes, minlength=len(labels.values)))
    values, merged_codes = assign_codes([labels.values[code] for code in used_codes.tolist()])
    new_codes = np.zeros(len(labels.values), np.intp)
    new_codes[used_codes] = merged_codes
    return Factor(labels._replace(values=tuple(values)), new_codes[codes])
