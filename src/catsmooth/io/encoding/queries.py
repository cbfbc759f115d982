"""Encoding query rows, conditions and structural zeros with a fitted schema."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.binning import format_shortest_number
from catsmooth.data.bins import Bins
from catsmooth.data.dates import format_days
from catsmooth.data.factors import FactorMatrix, get_code_dtype, recode_columns
from catsmooth.data.labels import format_label_list, to_python_scalar
from catsmooth.data.schema import ABSENT, UNSEEN, Schema, Variable
from catsmooth.errors import DataError, Option, OptionError, check_choice
from catsmooth.io.encoding.label_matching import (
    build_unknown_level_error,
    encode_categorical_labels,
    encode_numeric_labels,
    get_missing_code,
    parse_quantities,
)
from catsmooth.io.encoding.name_matching import find_misspelling, match_column_names
from catsmooth.io.error_locations import add_error_location
from catsmooth.io.in_memory.columns import detect_library
from catsmooth.io.input_types import ColumnKey, TableInput
from catsmooth.io.inputs import open_rows
from catsmooth.io.name_patterns import is_na_token
from catsmooth.io.parsing.number_labels import check_finite
from catsmooth.io.sources import Source, is_scalar

UnseenOption = Literal["error", "rare", "nearest"]
# `{column: level}`.
type _Conditions = Mapping[ColumnKey, object]

_LOW_PRECISION_DTYPE = re.compile(r"float(16|32|\[)", re.IGNORECASE)
_MAX_INSPECTED_INDEX_KEYS = 999


class Query(NamedTuple):
    """Encoded rows to score or predict.

    Attributes:
        codes: `(rows, variables)` level codes, in the smallest signed integer type.
        numbers: `(rows, numeric variables)` values, NaN where one is missing or is a bin's label.
    """

    codes: Ints
    numbers: Floats


def encode_query(schema: Schema, rows: TableInput, *, unseen: UnseenOption = "error") -> Query:
    """Return `rows` encoded with `schema`. Columns match by name, or by position in an array.

    An absent column has the code `ABSENT`. So has a missing value, unless the variable has a
    missing level.

    Args:
        unseen: The treatment of an unknown level. `"error"` raises an error, and `"rare"` gives the
            code `UNSEEN`. `"nearest"` is like `"rare"`, except that a number takes the nearest
            level of an ordinal variable.
    """
    check_choice("unseen", unseen, ("error", "rare", "nearest"))
    source = open_query(schema, rows)
    if isinstance(rows, Mapping) and all(map(is_scalar, rows.values())):
        match_columns(schema, source)  # Its errors take precedence over the next check's.
        _check_unknown_names(schema, source.names, similar_only=False)
    with add_error_location(source):
        return _encode_source(schema, source, unseen)


def _encode_source(schema: Schema, source: Source, unseen: UnseenOption) -> Query:
    """Return the rows of `source` encoded: each numeric column, and then all others together."""
    variable_count = len(schema.variables)
    dtype = get_code_dtype(max(schema.level_counts), signed=True)
    numbers = np.full((source.row_count, len(schema.numeric_indices)), np.nan)
    if source.is_one_dimensional and not source.row_count:  # An empty list has no columns to match.
        return Query(np.empty((0, variable_count), dtype), numbers)
    column_indices, variable_indices = match_columns(schema, source)
    if not source.row_count:
        return Query(np.empty((0, variable_count), dtype), numbers)
    codes = np.full((source.row_count, variable_count), ABSENT, dtype)
    pending_columns = dict(zip(variable_indices, column_indices, strict=True))
    for numeric_index, (index, bins) in enumerate(schema.bins.items()):
        if index in pending_columns:
            codes[:, index], numbers[:, numeric_index] = _encode_numeric_column(
                schema.variables[index], bins, source, pending_columns.pop(index)
            )
    if pending_columns:
        variables = [schema.variables[index] for index in pending_columns]
        factors = source.factorize_columns(list(pending_columns.values()))
        categorical_codes = _encode_categorical_columns(variables, factors, dtype, unseen)
        if len(pending_columns) == variable_count:
            return Query(np.ascontiguousarray(categorical_codes), numbers)
        codes[:, list(pending_columns)] = categorical_codes
    return Query(codes, numbers)


def _encode_categorical_columns(
    variables: Sequence[Variable], factors: FactorMatrix, dtype: np.dtype, unseen: UnseenOption
) -> Ints:
    """Return the `(rows, variables)` level codes of `factors`."""
    # Columns that have the same label and level objects are matched once.
    cache: dict[tuple[int, int, bool], Sequence[int]] = {}
    mappings, use_nearest = [], unseen == "nearest"
    for variable, labels in zip(variables, factors.labels, strict=True):
        key = id(variable.levels), id(labels), variable.is_ordered
        if key not in cache:
            cache[key] = encode_categorical_labels(variable, labels.values, use_nearest=use_nearest)
        mappings.append(cache[key])
    codes = recode_columns(factors.codes, mappings, dtype)
    may_be_invalid = unseen == "error" and any(UNSEEN in mapping for mapping in cache.values())
    if may_be_invalid and (first_unseen := find_first_unseen(factors, codes)):
        index, label = first_unseen
        remedy = ", or score it with ", Option("unseen", "rare")
        raise build_unknown_level_error(variables[index], label, *remedy)
    return codes


def _encode_numeric_column(
    variable: Variable, bins: Bins, source: Source, column_index: int
) -> tuple[Ints, Floats]:
    """Return the bin code and the number in each row of one column."""
    # A float16 or float32 stands for its shortest decimal, which only factorizing computes.
    needs_labels = variable.is_temporal or _LOW_PRECISION_DTYPE.search(
        source.get_dtype(column_index)
    )
    numbers = None if needs_labels else source.get_numbers(column_index)
    if numbers is None:
        labels, codes = source.factorize_columns([column_index])
        bin_codes, numbers = encode_numeric_labels(variable, bins, labels[0].values)
        return bin_codes[codes[:, 0]], numbers[codes[:, 0]]
    check_finite(variable.name, numbers)
    codes = np.where(np.isnan(numbers), get_missing_code(variable), bins.find_bin_index(numbers))
    return codes, numbers


def find_first_unseen(factors: FactorMatrix, codes: Ints) -> tuple[int, Hashable] | None:
    """Return the column index and the label of the first `UNSEEN` code, or None."""
    row, column = divmod(int((codes == UNSEEN).argmax()), codes.shape[1])
    if codes[row, column] != UNSEEN:
        return None
    return column, factors.labels[column].values[factors.codes[row, column]]


def find_level_code(variable: Variable, label: object) -> int:
    """Return the code of the level that `label` names, or of the bin that contains it.

    Raises:
        InvalidValueError: If there is no such level.
    """
    code = variable.level_lookup.find_label(label)
    if variable.bins is not None and code is None:
        bin_codes, _ = encode_numeric_labels(variable, variable.bins, (to_python_scalar(label),))
        code = int(bin_codes[0])
    elif code is None and (variable.is_temporal or variable.label_codes) and not is_na_token(label):
        code = encode_categorical_labels(variable, (to_python_scalar(label),), use_nearest=False)[0]
    if code is None or code < 0:
        raise build_unknown_level_error(variable, to_python_scalar(label))
    return code


def encode_conditions(schema: Schema, conditions: _Conditions | None) -> dict[int, int]:
    """Return the conditions `{column: level}` as `{variable index: level code}`."""
    if conditions is None:
        return {}
    if not isinstance(conditions, Mapping):
        raise OptionError(f"Expected {{column: level}}, not {conditions!r:.80}.")
    labels = {schema.get_variable_index(name): label for name, label in conditions.items()}
    return {
        index: find_level_code(schema.variables[index], label) for index, label in labels.items()
    }


def parse_condition_numbers(schema: Schema, conditions: _Conditions | None) -> dict[int, float]:
    """Return `{variable index: number}` for the numeric variables fixed at a number, not a bin."""
    labels = {
        schema.get_variable_index(name): to_python_scalar(label)
        for name, label in (conditions or {}).items()
    }
    numbers = {
        index: float(parse_quantities(schema.variables[index], [labels.get(index)])[0])
        for index in schema.bins
    }
    return {index: number for index, number in numbers.items() if not np.isnan(number)}


def add_structural_zeros(
    schema: Schema, impossible: _Conditions | Iterable[_Conditions] | None
) -> Schema:
    """Return `schema` with the structural zeros that the option `impossible` lists."""
    if not impossible:
        return schema
    cells = [impossible] if isinstance(impossible, Mapping) else list(impossible)
    patterns = {tuple(sorted(encode_conditions(schema, cell).items())) for cell in cells}
    if () in patterns:
        raise OptionError(
            "Each entry of ", Option("impossible"), " needs at least one column and its level."
        )
    if schema.numeric_indices:
        for cell in cells:
            _check_bins_are_named(schema, cell)
    return Schema(schema.variables, tuple(sorted(patterns)))


def _check_bins_are_named(schema: Schema, cell: _Conditions) -> None:
    """Raise `OptionError` if a structural zero names one number of a bin that has several."""
    for index, number in parse_condition_numbers(schema, cell).items():
        variable = schema.variables[index]
        text = format_days(number) if variable.is_temporal else format_shortest_number(number)
        if (level := variable.levels[find_level_code(variable, text)]) != text:
            raise OptionError(
                f"Column {variable.name!r} is numeric, so in ",
                Option("impossible"),
                f" name a whole bin, such as {level!r}, not the value {text}.",
            )


def open_query(schema: Schema, rows: TableInput) -> Source:
    """Return `rows` as a source.

    One-dimensional input is a column if it has a name or the schema has one variable. Otherwise it
    is one row, and so is a pandas Series that is indexed by variable names.
    """
    rows = [rows] if isinstance(rows, int | float) else rows
    source = open_rows(rows, schema.names, keep_empty_rows=True)
    if not source.is_one_dimensional or not source.row_count:
        return source
    is_series = detect_library(rows) == "pandas" and hasattr(rows, "index")
    if is_series and any(
        isinstance(key, str) and key in schema.names
        for key in rows.index[:_MAX_INSPECTED_INDEX_KEYS]
    ):
        return open_rows(rows.to_dict())
    if source.has_names and isinstance(source.names[0], str) and schema.names != (0,):
        return source
    if len(schema.variables) == 1:
        source.has_names = False
        return source
    column = source.get_column(0)
    if isinstance(column, np.ndarray):
        return open_rows(column[None])
    labels, codes = source.factorize_columns([0])
    return open_rows([[labels[0].values[code] for code in codes[:, 0]]])


def match_columns(schema: Schema, source: Source) -> tuple[list[int], list[int]]:
    """Return the indices of the matching columns and of their variables, in variable order."""
    variable_count = len(schema.variables)
    if not source.has_names and len(source.names) != variable_count:
        raise DataError(
            f"The rows have {len(source.names)} values each, but the model has {variable_count} "
            f"variables ({format_label_list(schema.names)}). Give them all, or name the "
            "columns in a dict or frame."
        )
    if not source.has_names or tuple(source.names) == schema.names:
        return list(range(variable_count)), list(range(variable_count))
    column_by_variable = match_column_names(schema, source.names)
    if not column_by_variable:
        raise DataError(
            f"The rows have none of the model's columns ({format_label_list(schema.names)}); "
            f"theirs are {format_label_list(source.names) or 'none'}. Rename them to match."
        )
    if len(column_by_variable) < variable_count:
        _check_unknown_names(schema, (source.head or source).names, similar_only=True)
    return list(column_by_variable.values()), list(column_by_variable)


def _check_unknown_names(schema: Schema, names: Sequence[Hashable], *, similar_only: bool) -> None:
    """Raise `DataError` if a column is not in the training data while a variable is absent.

    Args:
        similar_only: Accept such a column unless its name is close to an absent variable's.
    """
    indices = list(map(schema.name_lookup.find_name, names))
    absent_indices = sorted(set(range(len(schema.names))) - {*indices})
    absent_names = [schema.names[index] for index in absent_indices]
    unknown_names = [
        name
        for name, index in zip(names, indices, strict=True)
        if index is None and name not in schema.excluded
    ]
    if not unknown_names or not absent_names:
        return
    if not similar_only:
        name, candidates = unknown_names[0], absent_names
    elif misspelling := find_misspelling(unknown_names, absent_names, are_column_names=True):
        name, candidates = misspelling[0], [misspelling[1]]
    else:
        return
    raise DataError(
        f"The rows have the unknown column {name!r}, and lack {format_label_list(candidates)}. "
        "Rename it if it is mistyped. Otherwise remove it; absent columns are summed out."
    )
