"""Reading a column that must hold numbers, with errors that name the invalid row."""

from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.errors import DataError, Option
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnInput
from catsmooth.io.name_patterns import is_na_token
from catsmooth.io.parsing.number_labels import parse_if_all_numeric, parse_number_candidates

# The first parts of an error message. They name a column, and the option that selected it.
type MessagePrefix = Sequence[str | Option]


def describe_option_column(column_name: object, keyword: str) -> MessagePrefix:
    """Return the message prefix for the column that the option `keyword` names."""
    return f"Column {column_name!r}, given as ", Option(keyword), ","


def parse_nullable_numbers(labels: Sequence[Hashable]) -> Floats | None:
    """Return the number of each label, with NaN for missing values and NA tokens such as "n/a".

    Returns None if any other label is not numeric.
    """
    numbers = parse_if_all_numeric(labels) or parse_if_all_numeric(_replace_na_tokens(labels))
    return None if numbers is None else numbers.values


def read_number_column(column: ColumnInput, message_prefix: MessagePrefix) -> Floats:
    """Return a finite number for each row of `column`, with NaN where it is missing.

    Raises:
        DataError: If a value is infinite or not numeric.
    """
    if isinstance(column, np.ndarray) and (column.dtype == np.float64 or column.dtype.kind in "iu"):
        values: Floats = np.ma.filled(column.astype(np.float64), np.nan)
    else:
        labels, codes = factorize_column("".join(map(str, message_prefix)), column)
        if (numbers := parse_nullable_numbers(labels.values)) is None:
            raise _build_parse_error(_replace_na_tokens(labels.values), codes, message_prefix)
        values = numbers[codes]
    if (infinite_mask := np.isinf(values)).any():
        raise DataError(
            *message_prefix,
            f" holds an infinite value in data row {infinite_mask.argmax() + 1:,}. Give a finite "
            "number, or leave the cell empty.",
        )
    return values


def _replace_na_tokens(labels: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """Return `labels` with each NA token replaced by None."""
    return tuple(None if is_na_token(label) else label for label in labels)


def _build_parse_error(
    labels: Sequence[Hashable], codes: Ints, message_prefix: MessagePrefix
) -> DataError:
    """Return the error for the first non-numeric row, or else for mixed decimal marks."""
    non_numeric_mask = np.array(
        [label is not None and not parse_number_candidates(label) for label in labels]
    )[codes]
    if not non_numeric_mask.any():
        return DataError(
            *message_prefix, " mixes decimal points with decimal commas. Use one decimal mark."
        )
    row = int(non_numeric_mask.argmax())
    return DataError(
        *message_prefix,
        f" holds {labels[codes[row]]!r:.60} in data row {row + 1:,}, which is not a number. "
        "Correct it, or leave the cell empty.",
    )
