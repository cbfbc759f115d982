"""Reading aggregate data: events and exposures, or direct estimates, for each subgroup."""

import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.data.factors import Factor, get_code_dtype, stack_factors
from catsmooth.data.labels import (
    LabelIndex,
    as_list,
    format_label_list,
    is_zero_padded,
    sort_by_value,
    strip_zero_fraction,
    to_number,
)
from catsmooth.data.limits import MAX_LEVELS
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import CatsmoothError, CatsmoothWarning, DataError, Option, OptionError
from catsmooth.io.encoding.levels import assign_levels
from catsmooth.io.encoding.options import NamesOption
from catsmooth.io.in_memory.columns import detect_library, factorize_column
from catsmooth.io.input_types import TableInput
from catsmooth.io.inputs import open_rows
from catsmooth.io.name_patterns import is_total_label, may_be_total
from catsmooth.io.parsing.number_columns import describe_option_column, read_number_column
from catsmooth.io.parsing.ranges import sort_range_labels
from catsmooth.io.parsing.weights import read_weight_column
from catsmooth.io.side_information.attachment import SideTablesOption, attach_to_schema
from catsmooth.io.sources import Source
from catsmooth.io.totals import find_totals

# In a total row, the values of these options are the sums of other rows' values.
_ADDITIVE_OPTIONS = ("events", "exposure")
_NONNEGATIVE_OPTIONS = (*_ADDITIVE_OPTIONS, "standard_error")


def read_aggregates(
    data: TableInput,
    by: NamesOption,
    value_columns: Mapping[str, Hashable],
    *,
    covariates: SideTablesOption = None,
    neighbors: SideTablesOption = None,
    coordinates: SideTablesOption = None,
) -> tuple[Schema, Ints, dict[str, Floats]]:
    """Return the schema of the `by` columns, each row's codes, and each option's values.

    Rows keep their order and are not merged. Rows that any column labels as totals are dropped
    with a warning. No `by` column is binned; numbers, dates and ranges are ordinal. Values are
    finite, or NaN where missing. Events, exposures and standard errors are nonnegative.

    Args:
        by: The name or names of the columns that identify a subgroup.
        value_columns: `{option name: column name}`, such as `{"events": "deaths"}`.

    >>> table = {"year": [2021, 2020], "deaths": [4, 7]}
    >>> schema, codes, values = read_aggregates(table, "year", {"events": "deaths"})
    >>> schema.variables[0].levels, codes.tolist(), values["events"].tolist()
    ((2020, 2021), [[1], [0]], [4.0, 7.0])
    """
    by_names = as_list(by)
    source = _open_table(data, [*by_names, *value_columns.values()])
    name_lookup = LabelIndex(source.names)
    by_indices = [name_lookup.get_column_index(name, Option("by")) for name in by_names]
    value_indices = {
        keyword: name_lookup.get_column_index(name, Option(keyword))
        for keyword, name in value_columns.items()
    }
    if not by_indices or len(set(by_indices) - set(value_indices.values())) < len(by_indices):
        raise OptionError(
            Option("by"),
            f" is [{format_label_list(by_names)}]. Name at least one column, each once, and none "
            f"of the value columns ({format_label_list(value_columns.values())}).",
        )
    if not source.row_count:
        raise DataError("The data has no rows. Give a row for each subgroup.")
    values = {
        keyword: _read_values(source, index, keyword) for keyword, index in value_indices.items()
    }
    factors = {
        index: factorize_column(source.names[index], source.get_column(index))
        for index in by_indices
    }
    row_mask = ~_find_total_rows(source, factors, set(value_indices.values()), values)
    variables, columns = zip(
        *(_build_variable(source, index, factor, row_mask) for index, factor in factors.items()),
        strict=True,
    )
    schema = Schema(variables)
    codes = np.column_stack(columns).astype(get_code_dtype(max(schema.level_counts)))
    schema, codes = attach_to_schema(schema, codes, covariates, neighbors, coordinates)
    return schema, codes, {keyword: column[row_mask] for keyword, column in values.items()}


def _open_table(data: TableInput, required_names: list[Hashable]) -> Source:
    """Return a source with all columns, since any of them may label totals.

    If some column cannot be read, the source has only `required_names`.
    """
    if detect_library(data) == "pandas" and hasattr(data, "columns"):
        required_mask = data.columns.isin(required_names)
        data = data.loc[:, required_mask | ~data.columns.duplicated()]
        index_names = [name for name in data.index.names if name not in (None, *data.columns)]
        data = data.reset_index(level=index_names) if index_names else data
    try:
        return open_rows(data)
    except CatsmoothError, OverflowError, ValueError:
        if isinstance(data, Mapping):
            data = {name: data[name] for name in required_names if name in data}
        return open_rows(data, required_names)


def _read_values(source: Source, index: int, keyword: str) -> Floats:
    """Return the numbers in the column at `index`, which the option `keyword` names."""
    message_prefix = describe_option_column(source.names[index], keyword)
    column = source.get_column(index) if (numbers := source.get_numbers(index)) is None else numbers
    if keyword == "events" and numbers is None:
        with suppress(CatsmoothError):  # As a count, "1.040" is 1,040.
            return read_weight_column(column, "counts", source.row_count, allow_missing=True)
    values = read_number_column(column, message_prefix)
    if keyword in _NONNEGATIVE_OPTIONS and (negative_mask := values < 0).any():
        row = int(negative_mask.argmax())
        raise DataError(
            *message_prefix,
            f" holds the negative value {values[row]:g} in data row {row + 1:,}. Correct it, or "
            "leave the cell empty if it is a missing-value code.",
        )
    return values


def _find_total_rows(
    source: Source,
    by_factors: Mapping[int, Factor],
    value_indices: set[int],
    values: Mapping[str, Floats],
) -> Bools:
    """Return a mask of the rows that are labeled as totals, and warn if there are any.

    Where the values are additive, `find_totals` must confirm that such a row is a sum of others.
    """
    factors = dict(by_factors)
    for index in sorted(set(range(len(source.names))) - value_indices - set(by_factors)):
        with suppress(CatsmoothError, TypeError, ValueError):  # The column need not hold labels.
            if source.get_numbers(index) is None:
                factors[index] = factorize_column(source.names[index], source.get_column(index))
    # The labels that may denote a total, for each column that has any.
    total_candidates = {
        index: total_labels
        for index, factor in factors.items()
        if 1 < len(factor.labels.values) <= MAX_LEVELS
        and (total_labels := set(filter(may_be_total, factor.labels.values)))
    }
    total_mask = np.zeros(source.row_count, bool)
    if not total_candidates:
        return total_mask
    factors = {
        index: factor
        for index, factor in factors.items()
        if index in total_candidates or index in by_factors
    }
    level_labels = {
        index: set(factor.labels.values) - total_candidates.get(index, set())
        for index, factor in factors.items()
    }
    are_sums_checked = False
    for keyword in filter(values.__contains__, _ADDITIVE_OPTIONS):
        with suppress(CatsmoothError):  # A total of suppressed or rounded cells does not add up.
            total_mask |= find_totals(
                source,
                list(factors),
                stack_factors(list(factors.values())),
                np.nan_to_num(values[keyword]),
                reserved_indices=range(len(source.names)),
                declared_levels=level_labels,
            )[0]
            are_sums_checked = True
    descriptions = []
    for index in total_candidates:
        labels, codes = factors[index]
        # If no sum could be checked, only a label that always denotes a total counts.
        named_total_mask = np.array(list(map(is_total_label, labels.values)))[codes]
        if not are_sums_checked and not named_total_mask.all():
            total_mask |= named_total_mask
        removed_codes = np.setdiff1d(codes[total_mask], codes[~total_mask])
        if names := format_label_list(labels.values[code] for code in removed_codes):
            descriptions.append(f"{names} in column {source.names[index]!r}")
    if total_mask.all():
        raise DataError("Every row of the data is a total. Give a row for each subgroup.")
    if total_mask.any():
        warnings.warn(
            CatsmoothWarning(
                f"Left out the rows that hold totals: {'; '.join(descriptions)}. If such a label "
                "is a subgroup, rename it."
            ),
            stacklevel=3,
        )
    return total_mask


def _build_variable(
    source: Source, index: int, factor: Factor, row_mask: Bools
) -> tuple[Variable, Ints]:
    """Return the variable of one `by` column, and the level code of each row in `row_mask`."""
    name = source.names[index]
    labels, codes = factor
    level_mask = np.bincount(codes[row_mask], minlength=len(labels.values)) > 0
    if labels.is_declared:
        level_mask |= np.bincount(codes, minlength=len(labels.values)) == 0
    values = [labels.values[code] for code in np.flatnonzero(level_mask)]
    if all(value is None for value in values):
        raise DataError(
            f"Column {name!r} is missing in every row. Leave it out of ", Option("by"), "."
        )
    are_integers = (value is None or _is_unpadded_integer(value) for value in values)
    if not labels.is_declared and all(are_integers):
        values = [None if value is None else int(to_number(value) or 0) for value in values]
    distinct_labels = list(dict.fromkeys(value for value in values if value is not None))
    is_ordered = labels.is_ordered or (
        not labels.is_declared and _has_implied_order(distinct_labels)
    )
    labels = labels._replace(values=tuple(values))
    assignment = assign_levels(name, labels, None, is_ordered=is_ordered, binary_levels=None)
    label_index = (level_mask.cumsum() - 1)[codes[row_mask]]
    variable = Variable(name, assignment.levels, is_ordered, dtype=source.get_dtype(index))
    return variable, np.array(assignment.label_codes)[label_index]


def _has_implied_order(labels: list[Hashable]) -> bool:
    """Return whether there are over two `labels`, and they are numbers, dates or ranges.

    Zero-padded integers, such as "01", are codes and have no order.
    """
    return (
        len(labels) > 2
        and not any(map(is_zero_padded, labels))
        and (sort_by_value(labels) or sort_range_labels(labels)) is not None
    )


def _is_unpadded_integer(label: Hashable) -> bool:
    """Return whether `label` is an integer, or the text of one without leading zeros."""
    number = to_number(label)
    if number is None or isinstance(label, bool) or number % 1 != 0:
        return False
    return strip_zero_fraction(str(label)) == str(int(number))
