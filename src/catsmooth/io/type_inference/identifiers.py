"""Detecting identifier and free-text columns, which are excluded unless an option names them."""

from collections.abc import Hashable

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.labels import format_label_list
from catsmooth.data.limits import MAX_LEVELS, get_max_levels
from catsmooth.io import name_patterns
from catsmooth.io.parsing.number_labels import are_integers
from catsmooth.io.type_inference.column_types import (
    HIGH_CARDINALITY,
    ColumnType,
    InputColumn,
    infer_type,
    is_almost_unique,
)
from catsmooth.io.type_inference.missing_values import find_non_numeric_tokens

IDENTIFIER_REASON = "it looks like an identifier"
FREE_TEXT_REASON = "it looks like free text"
_MIN_SENTENCE_WORDS = 4


def describe_level_limit() -> str:
    """Return the exclusion reason for a column with more levels than the current limit."""
    return f"it has more levels than the limit, {get_max_levels():,}, as an identifier would"


def find_exclusion_reason(column: InputColumn) -> str | None:
    """Return why `column` should not be a variable, or None if it should.

    The reason is saved with the model, so it never quotes an identifying value.
    """
    has_identifier_name = name_patterns.is_identifier_name(column.name)
    if len(column.labels.values) <= HIGH_CARDINALITY and not has_identifier_name:
        return None
    count_by_label = {
        label: count
        for label, count in zip(column.labels.values, column.label_counts.tolist(), strict=True)
        if count and label is not None
    }
    value_count, row_count = len(count_by_label), sum(count_by_label.values())
    if has_identifier_name and (value_count > HIGH_CARDINALITY or value_count == row_count > 2):
        return IDENTIFIER_REASON
    # In a table of counts each row is a cell, so unique labels do not indicate an identifier.
    is_microdata = column.table_row_counts is None
    is_unique = (
        is_microdata
        and is_almost_unique(value_count, row_count)
        and not name_patterns.is_area_name(column.name)
    )
    if infer_type(column) is not ColumnType.NOMINAL:
        return IDENTIFIER_REASON if is_unique and _is_row_number_column(column) else None
    if value_count <= HIGH_CARDINALITY:
        return None
    if (is_unique or value_count > MAX_LEVELS) and (
        tokens := find_non_numeric_tokens(column.labels)
    ):
        return f"it mixes numbers with {format_label_list(tokens)}, which are not declared missing"
    if value_count > get_max_levels():
        return describe_level_limit()
    unique_sentence_count = sum(
        count == 1 and _is_sentence(label) for label, count in count_by_label.items()
    )
    if 2 * unique_sentence_count > value_count:
        return FREE_TEXT_REASON if is_microdata else None
    is_identifier = is_unique or all(map(name_patterns.is_personal_value, count_by_label))
    return IDENTIFIER_REASON if is_identifier else None


def are_row_numbers(column_name: Hashable, values: Floats) -> bool:
    """Return whether the distinct `values` are integers that cover over half of their range.

    A column that is named as a time, such as a year, never qualifies.
    """
    is_dense = are_integers(values) and 2 * len(values) > np.ptp(values)
    return bool(is_dense and not name_patterns.is_time_name(column_name))


def _is_row_number_column(column: InputColumn) -> bool:
    return not column.date_candidates and are_row_numbers(column.name, column.histogram.values)


def _is_sentence(label: Hashable) -> bool:
    return isinstance(label, str) and len(label.split()) >= _MIN_SENTENCE_WORDS
