"""Building a variable from each input column, and encoding the rows as level codes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.binning import build_declared_bins, build_quantile_bins, format_shortest_number
from catsmooth.data.dates import format_days
from catsmooth.data.factors import FactorMatrix, get_code_dtype, recode_columns
from catsmooth.data.labels import build_comma_hint, format_label_list
from catsmooth.data.notes import Note, NoteKind
from catsmooth.data.schema import UNSEEN, Variable
from catsmooth.errors import DataError, InvalidValueError, Option, OptionError
from catsmooth.io.encoding.levels import assign_levels, find_binary_levels
from catsmooth.io.encoding.queries import find_first_unseen
from catsmooth.io.parsing.number_labels import ParsedNumbers, check_finite, find_non_numeric_label
from catsmooth.io.type_inference.column_types import (
    LOW_CARDINALITY,
    ColumnType,
    InputColumn,
    infer_type,
)
from catsmooth.io.type_inference.missing_values import (
    find_non_numeric_tokens,
    find_suspected_missing_codes,
    may_contain_sentinel,
)

# A variable, and the level code of each label of its column.
type _Encoding = tuple[Variable, Sequence[int]]


def encode_columns(
    columns: Sequence[InputColumn], factors: FactorMatrix, notes: list[str]
) -> tuple[tuple[Variable, ...], Ints, Floats]:
    """Return the variables, the `(rows, variables)` codes, and the numeric variables' values.

    Notes on the inferred types are appended to `notes`.
    """
    binary_levels = find_binary_levels(factors.labels)
    # The columns of a high-dimensional matrix often have the same `ColumnLabels` object.
    cache: dict[Hashable, _Encoding] = {}
    variables, mappings, numeric_columns = [], [], []
    for column in columns:
        key = id(column.labels), id(column.declared_levels), column.is_ordered, column.is_numeric
        note_count = len(notes)
        if key in cache:
            variable, mapping = cache[key]
        else:
            if (column_type := infer_type(column)) is ColumnType.NUMERIC:
                variable, mapping = _encode_numeric_column(column)
                assert column.numbers is not None
                numeric_columns.append(column.numbers.values[column.codes])
            else:
                variable, mapping = _encode_categorical_column(
                    column, column_type, binary_levels, notes
                )
            notes += [Note(NoteKind.TYPE, text) for text in _describe_ambiguities(column, variable)]
            # The type of a few labels that repeat does not depend on their counts, so it is cached.
            max_label_count = min(LOW_CARDINALITY, len(column.codes) - 1)
            has_few_labels = len(column.labels.values) <= max_label_count
            if has_few_labels and variable.bins is None and len(notes) == note_count:
                cache[key] = variable, mapping
        variable = replace(
            variable,
            name=column.name,
            dtype=column.dtype or variable.dtype,
            dropped_labels=column.dropped_labels,
            title=column.title,
        )
        variables.append(variable)
        mappings.append(mapping)
    row_count = len(factors.codes)
    numbers = np.column_stack(numeric_columns) if numeric_columns else np.empty((row_count, 0))
    return tuple(variables), _recode_rows(factors, variables, mappings), numbers


def _encode_numeric_column(column: InputColumn) -> _Encoding:
    """Return a binned variable, with the requested edges or else quantile bins, and label codes."""
    numbers = _validate_numeric_column(column)
    histogram, requested_bins = column.histogram, column.requested_bins
    format_edge = format_days if numbers.date_format else format_shortest_number
    if isinstance(requested_bins, np.ndarray):
        unrounded = histogram.spread_rounded_values() if column.is_rounded else histogram
        bins, labels = build_declared_bins(unrounded, requested_bins, format_edge)
    else:
        bins, labels = build_quantile_bins(
            histogram, requested_bins, format_edge, is_rounded=column.is_rounded
        )
    bins = replace(bins, decimal_mark=numbers.decimal_mark, is_declared=requested_bins is not None)
    # If the column has no dtype, this one decides whether sampled integers are ints or floats.
    default_dtype = ""
    if bins.is_integer and not column.is_rounded and not numbers.date_format:
        if numbers.is_text:
            default_dtype = "numpy:int64"
        elif float in map(type, column.labels.values):
            default_dtype = "numpy:float64"
    missing_mask = np.isnan(numbers.values)
    variable = Variable(
        column.name,
        (*labels, None) if missing_mask.any() else labels,
        is_ordered=True,
        bins=bins,
        dtype=default_dtype,
        date_format=numbers.date_format,
        suspected_missing=_find_missing_codes(column, histogram.values),
    )
    return variable, np.where(
        missing_mask, len(labels), bins.find_bin_index(numbers.values)
    ).tolist()


def _validate_numeric_column(column: InputColumn) -> ParsedNumbers:
    """Return the column's numbers, or raise an error if it cannot be a numeric variable."""
    name = column.name
    if column.declared_levels is not None:
        raise OptionError(
            f"Column {name!r} is numeric, so it cannot also have ",
            Option("levels"),
            ". Set its edges with ",
            Option("bins"),
            ".",
        )
    if column.numbers is None:
        label = find_non_numeric_label(column.labels.values)
        raise InvalidValueError(
            f"Column {name!r} is numeric, but holds {label!r:.60}. Correct it, or make it missing.",
            column=name,
            value=label,
        )
    check_finite(name, column.numbers.values)
    if not len(column.histogram.values):
        raise DataError(
            f"Column {name!r} is numeric, but has no numbers. Leave it out with ",
            Option("exclude"),
            ".",
        )
    return column.numbers


def _encode_categorical_column(
    column: InputColumn,
    column_type: ColumnType,
    binary_levels: tuple[Hashable, ...] | None,
    notes: list[str],
) -> _Encoding:
    """Return a nominal or ordinal variable, and the level code of each label."""
    labels, is_ordered = column.labels, column_type is ColumnType.ORDINAL
    dates = column.numbers if column.date_candidates else None
    date_format = dates.date_format if dates else None
    assignment = assign_levels(
        column.name,
        labels,
        column.declared_levels,
        is_ordered=is_ordered,
        binary_levels=binary_levels,
        date_format=date_format,
    )
    notes += [Note(NoteKind.TYPE, text) for text in assignment.notes]
    value_label_codes: dict[Hashable, float] = {
        text: code for code, text in labels.value_labels if isinstance(code, int | float)
    }
    variable = Variable(
        column.name,
        assignment.levels,
        is_ordered,
        date_format=date_format,
        label_codes=value_label_codes if labels.is_declared else {},
    )
    if (
        value_label_codes or may_contain_sentinel(labels.values)
    ) and variable.numeric_values is not None:
        numbers = np.array(list(map(variable.get_number, labels.values)), np.float64)
        observed = np.unique(numbers[np.isfinite(numbers) & (column.label_counts > 0)])
        variable = replace(variable, suspected_missing=_find_missing_codes(column, observed))
    return variable, assignment.label_codes


def _find_missing_codes(column: InputColumn, observed: Floats) -> tuple[float, ...]:
    """Return the suspected missing-value codes, unless the values are declared or are dates."""
    if column.is_numeric or column.declared_levels is not None or column.date_candidates:
        return ()
    return find_suspected_missing_codes(observed, column.labels.value_labels)


def _describe_ambiguities(column: InputColumn, variable: Variable) -> Iterator[str]:
    """Yield a note for each way in which `variable` may differ from what the user expects."""
    prefix = f"Column {column.name!r}"
    if variable.suspected_missing:
        codes = ", ".join(map(format_shortest_number, variable.suspected_missing))
        yield f"{prefix} holds what may be missing-value codes: {codes}. They were kept as values."
    if variable.bins is not None or len(variable.levels) < 3 or column.is_configured:
        return
    if column.date_candidates and not variable.is_temporal:
        yield f"{prefix} was read as labels: its dates could start with the day or the month."
    elif tokens := find_non_numeric_tokens(column.labels):
        yield (
            f"{prefix} was read as labels, because it holds {format_label_list(tokens)} among its "
            "numbers. To read it as numbers, replace them or declare them missing."
        )
    elif len(variable.levels) > LOW_CARDINALITY + 1 and not variable.is_ordered and column.numbers:
        yield f"{prefix} was read as codes, from its name, its type or its leading zeros."


def _recode_rows(
    factors: FactorMatrix, variables: Sequence[Variable], mappings: Sequence[Sequence[int]]
) -> Ints:
    """Return the `(rows, variables)` level codes, in the smallest unsigned integer type.

    Raises:
        InvalidValueError: If a row has a label that is not among the declared levels.
    """
    level_count = max(len(variable.levels) for variable in variables)
    if not any(UNSEEN in mapping for mapping in mappings):
        return recode_columns(factors.codes, mappings, get_code_dtype(level_count))
    codes = recode_columns(factors.codes, mappings, get_code_dtype(level_count, signed=True))
    if first_unseen := find_first_unseen(factors, codes):
        index, label = first_unseen
        variable = variables[index]
        raise InvalidValueError(
            f"Column {variable.name!r} has the value {label!r}, which is not among its "
            f"declared levels ({format_label_list(variable.levels)}). Add it to ",
            Option("levels"),
            ", or correct it.",
            build_comma_hint(str(label).partition(",")[0], [label]),
            column=variable.name,
            value=label,
        )
    return codes.astype(get_code_dtype(level_count))
