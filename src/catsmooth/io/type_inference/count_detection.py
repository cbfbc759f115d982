"""Heuristics that recognize a table of counts that was passed as if its rows were observations."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from catsmooth.arrays import Ints
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.factors import FactorMatrix
from catsmooth.data.labels import format_label_list
from catsmooth.errors import CatsmoothError, DataError, Option
from catsmooth.io import name_patterns
from catsmooth.io.in_memory.columns import detect_library
from catsmooth.io.input_types import TableInput
from catsmooth.io.parsing.number_labels import parse_number_candidates
from catsmooth.io.sources import Source
from catsmooth.io.type_inference.column_types import HIGH_CARDINALITY, LOW_CARDINALITY

# Rows are tested for duplicates only in a table of at most this size.
_MAX_TABLE_COLUMNS = 20
_MAX_TABLE_ROWS = 100_000
# The cells of a table never repeat, but observations do. An absence of duplicate rows indicates a
# table if observations would be expected to have at least this many duplicate pairs. The
# expectation is 1.5 for a 2 x 2 table, and 3.5 for a 2 x 2 x 2 table.
_MIN_DUPLICATES_WITH_COUNT_NAME = 0.5
_MIN_DUPLICATES_IN_MEMORY = 3.0
_MIN_DUPLICATES_IN_FILE = 1.5  # A data set of four observations is rarely saved to a file.


def is_count_column(
    source: Source,
    column_index: int,
    variable_labels: Sequence[Hashable] | None,
    is_listed: bool,
    has_weights: bool,
) -> bool:
    """Return whether the name or the values of a column indicate that it holds cell counts.

    Args:
        column_index: The index in `source.head`, or in `source` if it has no head.
        variable_labels: The column's labels if it is a variable, and otherwise None.
        is_listed: Whether `columns=` names the column.
    """
    table = source.head or source
    name, is_variable = table.names[column_index], variable_labels is not None
    has_count_name = name_patterns.is_count_name(name) and not is_listed
    has_ambiguous_name = name_patterns.may_be_count_name(name)
    is_last_column = column_index == len(table.names) - 1
    is_small = len(table.names) <= _MAX_TABLE_COLUMNS and table.row_count <= _MAX_TABLE_ROWS
    may_be_table = (has_ambiguous_name or is_last_column) and is_small and not has_weights
    if not has_count_name and not may_be_table:
        return False
    labels = get_column_labels(table, column_index) if variable_labels is None else variable_labels
    allow_any_number = has_count_name and is_variable and len(str(name)) > 1
    numbers = parse_nonmissing_numbers(labels, require_counts=not allow_any_number)
    if not numbers or (has_count_name and is_variable):
        return bool(numbers)
    if has_count_name:  # A long column that runs from 1 to the row count holds row numbers.
        return table.row_count <= HIGH_CARDINALITY or sorted(numbers) != list(
            range(1, table.row_count + 1)
        )
    if None in labels:
        return False
    if has_ambiguous_name:
        return max(numbers) > 2 and (
            _count_absent_duplicates(table, column_index, require_minimal_key=False)
            >= _MIN_DUPLICATES_WITH_COUNT_NAME
        )
    # Ratings, with one row for each person and item, differ from counts in being few and small.
    min_value_count = min(table.row_count / 2, LOW_CARDINALITY + 1)
    is_dispersed = max(numbers) > LOW_CARDINALITY and len(numbers) > min_value_count
    if not is_dispersed or is_listed:
        return False
    threshold = _MIN_DUPLICATES_IN_MEMORY if table is source else _MIN_DUPLICATES_IN_FILE
    return _count_absent_duplicates(table, column_index, require_minimal_key=True) >= threshold


def check_not_crosstab(data: TableInput) -> None:
    """Raise `DataError` for a pandas crosstab, whose counts would otherwise become labels.

    A crosstab has nonnegative integer cells, and names on both axes.
    """
    if detect_library(data) != "pandas" or data.ndim != 2 or not data.size:
        return
    if None in data.columns.names or None in data.index.names:
        return
    if any(dtype.kind not in "iuf" for dtype in data.dtypes):
        return
    cells = data.astype(np.float64).fillna(0).to_numpy()
    # A pivot table with a row for each person also has named axes, but many rows of small values.
    is_pivot = len(cells) > HIGH_CARDINALITY and cells.max() <= LOW_CARDINALITY
    if cells.min() >= 0 and not (cells % 1).any() and not is_pivot:
        raise DataError(
            f"The frame looks like a table of counts of {format_label_list(data.index.names)} by "
            f"{format_label_list(data.columns.names)}. If it is, use fit_table. If each row is an "
            "observation, list the variables in ",
            Option("columns"),
            ".",
        )


def get_column_labels(table: Source, column_index: int) -> Sequence[Hashable]:
    """Return the labels of a column, or an empty sequence if its values cannot be labels."""
    return factor.labels.values if (factor := table.try_factorize_column(column_index)) else ()


def parse_nonmissing_numbers(
    labels: Sequence[Hashable], *, require_counts: bool = False
) -> list[float]:
    """Return the nonmissing `labels` as numbers, or an empty list if one is not a number.

    With `require_counts`, only nonnegative integers qualify as numbers.
    """
    numbers = []
    for label in labels:
        if label is None or name_patterns.is_na_token(label):
            continue
        candidates = [] if isinstance(label, bool) else parse_number_candidates(label)
        if require_counts:
            candidates = [number for number in candidates if number >= 0 and not number % 1]
        if not candidates:
            return []
        numbers.append(candidates[0])
    return numbers


def _count_absent_duplicates(
    table: Source, count_index: int, *, require_minimal_key: bool
) -> float:
    """Return the expected number of duplicate row pairs if the table has none, and otherwise 0.

    Rows are compared on all columns except `count_index`. For `n` rows and independent columns,
    the expectation is `C(n, 2) * prod_j sum_k p_jk^2`, where `p_jk` is the proportion of level `k`
    in column `j`. The result is also 0 if an identifier column explains the absence.

    Args:
        require_minimal_key: Return 0 unless every varying column is needed to distinguish the
            rows, which holds for a contingency table but not for panel data.
    """
    key_indices = [index for index in range(len(table.names)) if index != count_index]
    factors = _try_read_factors(table, key_indices)
    if factors is None or (
        table.frequency_weights is not None and table.frequency_weights.max() > 1
    ):
        return 0
    codes, row_count = factors.codes, table.row_count
    proportions = [np.bincount(column) / row_count for column in codes.T]
    level_counts = list(map(np.count_nonzero, proportions))
    varying_indices = [index for index, level_count in enumerate(level_counts) if level_count > 1]
    has_identifier = row_count in level_counts and (require_minimal_key or len(varying_indices) > 1)
    if has_identifier or not _are_rows_distinct(codes):
        return 0
    if require_minimal_key and any(
        _are_rows_distinct(np.delete(codes, index, axis=1)) for index in varying_indices
    ):
        return 0
    return math.comb(row_count, 2) * math.prod(float(p @ p) for p in proportions)


def _are_rows_distinct(codes: Ints) -> bool:
    level_counts = [int(max_code) + 1 for max_code in codes.max(axis=0)]
    return len(deduplicate_rows(codes, level_counts)[0]) == len(codes)


def _try_read_factors(table: Source, column_indices: list[int]) -> FactorMatrix | None:
    """Return the columns as factors, or None if there are none or one cannot be factorized."""
    with suppress(CatsmoothError, TypeError):  # An unused column may hold values of any type.
        return table.factorize_columns(column_indices) if column_indices else None
    return None
