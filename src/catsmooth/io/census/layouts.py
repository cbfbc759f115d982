"""Converting each accepted layout of a census to long form, with a row for each cell or person."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from catsmooth.data.factors import ColumnLabels, Factor
from catsmooth.data.labels import LabelIndex, format_label_list
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import CatsmoothError, Option, OptionError
from catsmooth.io.encoding.level_keys import match_keys, reset_named_index
from catsmooth.io.in_memory.columns import FRAME_LIBRARIES, detect_library, factorize_column
from catsmooth.io.input_types import ColumnInput, TableInput
from catsmooth.io.inputs import open_counted_rows, open_rows
from catsmooth.io.name_patterns import is_count_name, may_be_count_name, may_be_total
from catsmooth.io.parsing.number_columns import parse_nullable_numbers
from catsmooth.io.parsing.number_labels import parse_label_numbers
from catsmooth.io.parsing.ranges import parse_range, sort_range_labels
from catsmooth.io.readers.datafile import to_data_file
from catsmooth.io.sources import Source, create_column_source


def split_margins(
    schema: Schema, table: TableInput, counts: Hashable
) -> list[tuple[TableInput, Hashable]]:
    """Return `(table, name of its count column)` for each margin in `table`.

    A dict holds several margins if each value is a dict, a Series of counts or a frame. Any other
    dict holds the columns of one table.
    """
    if _is_pandas_series(table) and (columns := _read_indexed_counts(schema, table, table.name)):
        return [(columns, None)]
    if not isinstance(table, Mapping):
        return [(table, counts)]
    margins: list[tuple[TableInput, Hashable]] = []
    for name, margin in table.items():
        if isinstance(margin, Mapping):
            margins.append(({name: list(margin), None: list(margin.values())}, None))
        elif _is_pandas_series(margin) and (columns := _read_indexed_counts(schema, margin, name)):
            margins.append((columns, None))
        elif detect_library(margin) in FRAME_LIBRARIES and hasattr(margin, "columns"):
            margins.append((margin, counts))
        else:
            return [(table, counts)]
    return margins


def _is_pandas_series(table: TableInput) -> bool:
    return detect_library(table) == "pandas" and table.ndim == 1 and hasattr(table, "index")


def _read_indexed_counts(
    schema: Schema, series: ColumnInput, default_name: Hashable
) -> dict[Hashable, ColumnInput] | None:
    """Return the columns of a pandas Series of counts by level, or None if its rows are people.

    The counts are under the key None.

    Args:
        default_name: The variable, or the tuple of variables, of an index that has no names.
    """
    index, names = series.index, list(series.index.names)
    if series.dtype.kind not in "iuf" or not index.is_unique:
        return None
    if set(names) == {None}:
        if isinstance(default_name, tuple) and len(default_name) == len(names):
            names = list(default_name)
        else:
            names = [default_name]
        variable_index = schema.name_lookup.find_name(names[0])
        is_range_index = type(index).__name__ == "RangeIndex"
        if variable_index is None or len(names) != index.nlevels or is_range_index:
            return None
        variable = schema.variables[variable_index]
        if index.dtype.kind in "iu" and any(
            variable.level_lookup.find_label(key) is None for key in index
        ):
            return None  # The index holds row numbers.
    elif all(schema.name_lookup.find_name(name) is None for name in names if name is not None):
        return None
    columns = {name: index.get_level_values(level) for level, name in enumerate(names)}
    return {**columns, None: series}


def open_long_table(
    schema: Schema, table: TableInput, counts: Hashable
) -> tuple[Source, int | None]:
    """Return `table` in long form, and the index of its count column, if it has one.

    Args:
        counts: The name of the count column, None to infer it, or False if there is none.
    """
    file = to_data_file(table)
    if file is not None and file.crosstab:
        return _name_crosstab_axes(schema, open_counted_rows(file, None, [])), None
    source = open_rows(file or reset_named_index(table, schema))
    if counts is False:
        return source, None
    if (
        counts is not None
        and (count_index := LabelIndex(source.names).find_name(counts)) is not None
    ):
        return source, count_index
    extra_indices = [
        index
        for index, name in enumerate(source.names)
        if schema.name_lookup.find_name(name) is None
    ]
    if len(extra_indices) > 1:
        if (long_table := _unpivot_crosstab(schema, source, extra_indices)) is not None:
            return long_table, len(long_table.names) - 1
        with suppress(CatsmoothError):
            if file is not None and (crosstab := open_counted_rows(file, None, [])).is_table:
                return _name_crosstab_axes(schema, crosstab), None
    if counts is not None:
        raise OptionError(
            f"The census has no column {counts!r}; its columns are "
            f"{format_label_list(source.names)}. Check ",
            Option("counts"),
            ".",
        )
    if 1 < len(extra_indices) < len(source.names):
        return source, _select_count_column(source, extra_indices)
    return source, extra_indices[0] if len(extra_indices) == 1 else None


def _select_count_column(source: Source, candidate_indices: Sequence[int]) -> int:
    """Return the index of the only candidate that is named as a count, or raise `OptionError`.

    A column with an ambiguous name, such as "size", qualifies if no other candidate is numeric.
    """
    indices = [index for index in candidate_indices if is_count_name(source.names[index])]
    if not indices:
        for index in candidate_indices:
            labels, _ = factorize_column(source.names[index], source.get_column(index))
            if parse_nullable_numbers(labels.values) is not None:
                indices.append(index)
    if len(indices) == 1:
        name = source.names[indices[0]]
        if may_be_count_name(name) or is_count_name(name):
            return indices[0]
    raise OptionError(
        "The census has several columns that are not in the model: "
        f"{format_label_list(source.names[index] for index in candidate_indices)}. Name the one "
        "that holds the population in ",
        Option("counts"),
        ", or pass ",
        Option("counts", False, "a column of ones"),
        " if each row is one person.",
    )


def _unpivot_crosstab(
    schema: Schema, source: Source, count_indices: Sequence[int]
) -> Source | None:
    """Return a crosstab in long form, with the counts last.

    Returns None unless the headers at `count_indices` are the levels of one variable.
    """
    headers = tuple(source.names[index] for index in count_indices)
    variable = _find_variable_with_levels(schema, headers, source.names)
    if variable is None:
        return None
    header_index, row_index = np.divmod(
        np.arange(source.row_count * len(headers)), source.row_count
    )
    columns: dict[Hashable, Factor] = {}
    cell_counts: list[Hashable] = []
    for index, name in enumerate(source.names):
        labels, codes = factorize_column(name, source.get_column(index))
        if index in count_indices:  # An empty cell of a crosstab is 0.
            cell_counts += [labels.values[code] or 0 for code in codes.tolist()]
        else:
            columns[name] = Factor(labels, codes[row_index])
    columns[variable.name] = Factor(ColumnLabels(headers), header_index)
    return create_column_source({**columns, None: cell_counts})


def _name_crosstab_axes(schema: Schema, source: Source) -> Source:
    """Return `source`, with each unnamed axis named as the variable whose levels it holds."""
    names = list(source.names)
    for index, name in enumerate(source.names):
        if schema.name_lookup.find_name(name) is None:
            labels = factorize_column(name, source.get_column(index)).labels.values
            if (variable := _find_variable_with_levels(schema, labels, names)) is not None:
                names[index] = variable.name
    source.names = names
    return source


def _find_variable_with_levels(
    schema: Schema, labels: Sequence[Hashable], column_names: Sequence[Hashable]
) -> Variable | None:
    """Return the only variable outside `column_names` whose levels include `labels`, or None.

    Labels that may denote a total need not be levels.
    """
    used_indices = set(map(schema.name_lookup.find_name, column_names))
    matches = []
    for index, variable in enumerate(schema.variables):
        if index not in used_indices:
            levels = select_level_labels(variable, labels)
            if len(levels) > 1 and all(label in levels or may_be_total(label) for label in labels):
                matches.append(variable)
    return matches[0] if len(matches) == 1 else None


def select_level_labels(variable: Variable, labels: Sequence[Hashable]) -> set[Hashable]:
    """Return the `labels` that are levels, numbers or bands of `variable`, rather than totals."""
    level_mask = match_keys(variable, labels) >= 0
    if variable.bins is not None:
        numbers, knots = parse_label_numbers(labels), variable.bins.distribution.knots
        level_mask |= (knots[0] <= numbers) & (numbers <= knots[-1])
    level_labels = {labels[index] for index in np.flatnonzero(level_mask).tolist()} - {None}
    if variable.numeric_values is not None:
        bands = [
            label for label in labels if (bounds := parse_range(label)) and bounds[0] < bounds[1]
        ]
        if len(bands) > 1:
            level_labels.update(sort_range_labels(bands) or ())
    return level_labels
