"""Matching an auxiliary table's keys to a variable's levels, and adding new keys as levels."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Ints, group_indices
from catsmooth.data.labels import (
    format_label_list,
    sort_by_text,
    sort_by_value,
    strip_zero_fraction,
    to_number,
)
from catsmooth.data.limits import check_level_count
from catsmooth.data.recoding import expand_levels, replace_variable
from catsmooth.data.schema import UNSEEN, Schema, Variable
from catsmooth.errors import DataError, Option
from catsmooth.io.encoding.name_matching import INTEGER_PATTERN, normalize_key
from catsmooth.io.in_memory.columns import detect_library
from catsmooth.io.input_types import TableInput
from catsmooth.io.parsing.ranges import sort_range_labels

_SMALL_INTEGER_DTYPE = re.compile("int(8|16)", re.IGNORECASE)


def reset_named_index(table: TableInput, schema: Schema) -> TableInput:
    """Return `table`, with each pandas index level that has a variable's name as a column."""
    if detect_library(table) != "pandas" or not hasattr(table, "reset_index"):
        return table
    columns = list(table.columns) if table.ndim == 2 else [table.name]
    names = [
        name
        for name in table.index.names
        if name is not None
        and name not in columns
        and schema.name_lookup.find_name(name) is not None
    ]
    return table.reset_index(level=names) if names else table


def match_keys(variable: Variable, keys: Sequence[Hashable]) -> Ints:
    """Return the level code of each of the distinct `keys`, or `UNSEEN`.

    Keys are first matched as a query's labels are. The rest are compared by `normalize_key`, and
    match only if no other key and no other level has the same normalized text.
    """
    matches = variable.level_lookup.find_labels(keys)
    codes = np.array([UNSEEN if code is None else code for code in matches], np.intp)
    if None not in matches:
        return codes
    level_groups = group_indices(
        None if level is None else normalize_key(level) for level in variable.levels
    )
    key_groups = group_indices(None if key is None else normalize_key(key) for key in keys)
    for text, key_indices in key_groups.items():
        level_codes = level_groups.get(text, ())
        if len(key_indices) == len(level_codes) == 1 and codes[key_indices[0]] == UNSEEN:
            codes[key_indices[0]] = level_codes[0]
    return codes


def find_unlisted_levels(variable: Variable, row_codes: Ints, key_codes: Ints) -> list[Hashable]:
    """Return the levels, other than missing, that occur in `row_codes` but not in `key_codes`."""
    sampled_codes = np.flatnonzero(np.bincount(row_codes))
    levels = (variable.levels[code] for code in np.setdiff1d(sampled_codes, key_codes))
    return [level for level in levels if level is not None]


def add_levels(
    schema: Schema, codes: Ints, index: int, keys: Sequence[Hashable]
) -> tuple[Schema, Ints]:
    """Return the schema and row codes in which each of the distinct `keys` matches a level.

    Unmatched keys become levels of the variable at `index`, in the type and padding of its other
    levels. Sorted levels stay sorted. Otherwise new levels follow the others, and missing is last.
    """
    variable = schema.variables[index]
    key_codes = match_keys(variable, keys).tolist()
    pairs = [(key, code) for key, code in zip(keys, key_codes, strict=True) if key is not None]
    new_keys = [key for key, code in pairs if code == UNSEEN]
    if not new_keys:
        return schema, codes
    levels = [level for level in variable.levels if level is not None]
    has_other_format = any(code >= 0 and key != variable.levels[code] for key, code in pairs)
    new_levels = _convert_keys(new_keys, levels, has_other_format)
    if len({*levels, *new_levels}) < len(levels) + len(new_levels):
        new_levels = new_keys  # Conversion would merge distinct keys, such as "01" and "1".
    check_level_count(variable.name, len(levels) + len(new_levels))
    merged_levels = _merge_levels(variable, levels, new_levels) + [None] * variable.has_missing
    has_mixed_types = len(set(map(type, merged_levels)) - {type(None)}) > 1
    # The column's original dtype might not hold the new levels.
    if _SMALL_INTEGER_DTYPE.search(variable.dtype) or has_mixed_types:
        schema = replace_variable(schema, index, replace(variable, dtype=""))
    return expand_levels(schema, codes, index, merged_levels)


def _convert_keys(
    keys: list[Hashable], levels: list[Hashable], has_other_format: bool
) -> list[Hashable]:
    """Return `keys` in the type and the zero padding of `levels`, where both are numbers.

    Args:
        has_other_format: Whether the table's other keys are formatted unlike their levels.
    """
    level_types = set(map(type, levels))
    if level_types in ({int}, {float}):
        number_type = level_types.pop()
        return [
            key if number is None or number_type(number) != number else number_type(number)
            for key, number in zip(keys, map(_to_finite_number, keys), strict=True)
        ]
    if level_types != {str}:
        return keys
    texts = [str(level) for level in levels]
    if not has_other_format or not all(map(INTEGER_PATTERN.fullmatch, texts)):
        return [
            strip_zero_fraction(str(key)) if isinstance(key, int | float) else key for key in keys
        ]
    width = max((len(text) for text in texts if text.startswith("0")), default=0)
    return [
        text.zfill(width) if INTEGER_PATTERN.fullmatch(text := normalize_key(key)) else key
        for key in keys
    ]


def _to_finite_number(key: Hashable) -> float | None:
    """Return `key` as a number, or None if it is not a finite number."""
    number = to_number(key)
    return None if isinstance(number, float) and not math.isfinite(number) else number


def _merge_levels(
    variable: Variable, levels: list[Hashable], new_levels: list[Hashable]
) -> list[Hashable]:
    """Return all levels, in the first sort order that preserves the order of `levels`.

    If there is none, a nominal variable gets `new_levels` last, and an ordinal one raises an error.
    """
    existing_levels, all_levels = set(levels), levels + new_levels
    sort_functions = (
        sort_by_value,
        sort_range_labels,
        *([] if variable.is_ordered else [sort_by_text]),
    )
    for sort in sort_functions:
        if (ascending := sort(all_levels)) is None:
            continue
        for candidate in ascending, ascending[::-1]:
            if [level for level in candidate if level in existing_levels] == levels:
                return candidate
    if variable.is_ordered:
        raise DataError(
            f"Column {variable.name!r} is ordered, and the position of "
            f"{format_label_list(new_levels)} among its levels ({format_label_list(levels)}) is "
            "unknown. Correct the label, or list every level in ",
            Option("levels"),
            " when fitting.",
        )
    return levels + sort_by_text(new_levels)
