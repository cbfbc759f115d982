"""Parsing labels as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.dates import DateFormat
from catsmooth.data.labels import to_number
from catsmooth.errors import InvalidValueError
from catsmooth.io.input_types import ColumnKey

NumericOption = Hashable | Iterable[Hashable] | Mapping[Hashable, bool] | None
# `{column: bin count or edges}`. An edge is a number, a date, or the text of either.
BinsOption = Mapping[ColumnKey, int | Iterable[object]] | None

# The sum of squares of larger numbers could overflow a float64.
MAX_MAGNITUDE = 1e140
DECIMAL_MARKS = ".,"
_INFINITY_TOKENS = {"inf", "infinity"}
# Full-width forms, no-break and thin spaces, the minus sign and the typographic apostrophe.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_TO_ASCII |= str.maketrans("\xa0\u2009\u202f\u2212\u2019", "   -'")
# A number with thousands separators, for each decimal mark.
_GROUPED_NUMBER_PATTERNS = {
    ".": re.compile(r"[1-9]\d{0,2}([,' ]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}([.' ]\d{3})+(,\d*)?"),
}


class ParsedNumbers(NamedTuple):
    """A column's labels, parsed as numbers.

    Attributes:
        values: The number of each label, with NaN for missing. Dates are days since 1970-01-01.
        decimal_mark: The decimal mark with which the labels were parsed.
        is_text: Whether the labels are strings.
        date_format: The format of the labels, if they are dates.
    """

    values: Floats
    decimal_mark: str = "."
    is_text: bool = False
    date_format: DateFormat | None = None


def parse_label_number(label: Hashable, decimal_mark: str = ".") -> float | None:
    """Return `label` as a number, NaN if it is missing, or None if it is not numeric.

    >>> parse_label_number("1,234.5"), parse_label_number("1.234,5", ",")
    (1234.5, 1234.5)
    >>> parse_label_number("1,5") is None
    True
    """
    if label is None:
        return np.nan
    if isinstance(label, str):
        text = (label if label.isascii() else label.translate(_TO_ASCII)).strip()
        if text.lstrip("+-").lower() in _INFINITY_TOKENS:
            return -np.inf if text[0] == "-" else np.inf
        if _GROUPED_NUMBER_PATTERNS[decimal_mark].fullmatch(text):
            text = re.sub(rf"[^\d{decimal_mark}]", "", text)
        elif decimal_mark == "," and "." in text:
            return None
        label = text.replace(decimal_mark, ".")
    number = to_number(label)
    if number is None or -MAX_MAGNITUDE < number < MAX_MAGNITUDE or isinstance(number, float):
        return number
    return 2 * MAX_MAGNITUDE  # The integer might overflow a float. `check_finite` rejects this.


def parse_number_candidates(label: Hashable) -> list[float]:
    """Return the finite values of `label`, parsed with a decimal point and then with a comma."""
    numbers = (parse_label_number(label, mark) for mark in DECIMAL_MARKS)
    return [number for number in numbers if number is not None and abs(number) < np.inf]


def parse_simple_numbers(labels: Sequence[Hashable]) -> Floats | None:
    """Return `labels` as floats, or None if one needs `parse_label_number`.

    This is the vectorized fast path for Python numbers and for ASCII text without separators.
    """
    label_types = set(map(type, labels)) - {type(None)}
    with suppress(OverflowError, ValueError):
        if label_types <= {int, float}:
            return np.array(labels, np.float64)
        # Python's float also parses "nan", "1_000" and the digits of other scripts.
        if label_types == {str} and not "".join(filter(None, labels)).strip("0123456789.eE+-"):  # type: ignore[arg-type]
            return np.array(["nan" if label is None else label for label in labels], np.float64)
    return None


def parse_label_numbers(labels: Sequence[Hashable], decimal_mark: str = ".") -> Floats:
    """Return the number of each label, with NaN where it is missing or not numeric."""
    if decimal_mark == "." and (numbers := parse_simple_numbers(labels)) is not None:
        return numbers
    return np.array([parse_label_number(label, decimal_mark) for label in labels], np.float64)


def parse_if_all_numeric(
    labels: Sequence[Hashable], decimal_marks: str = DECIMAL_MARKS
) -> ParsedNumbers | None:
    """Return `labels` parsed with the first of `decimal_marks` that fits them all, or None."""
    first_label = next((label for label in labels if label is not None), None)
    is_text = isinstance(first_label, str)
    for mark in decimal_marks:
        if mark == "." and (values := parse_simple_numbers(labels)) is not None:
            return ParsedNumbers(values, mark, is_text)
        numbers = []
        for label in labels:
            if (number := parse_label_number(label, mark)) is None:
                break
            numbers.append(number)
        else:
            return ParsedNumbers(np.array(numbers, np.float64), mark, is_text)
    return None


def find_non_numeric_label(labels: Sequence[Hashable]) -> Hashable:
    """Return the first non-numeric label, under the decimal mark that parses the most labels."""
    failures_by_mark = (
        [label for label in labels if parse_label_number(label, mark) is None]
        for mark in DECIMAL_MARKS
    )
    return min(failures_by_mark, key=len)[0]


def are_integers(values: Floats) -> bool:
    """Return whether all `values` are finite and have no fractional part."""
    return bool(np.isfinite(values).all() and not (values % 1).any())


def check_finite(column_name: Hashable, numbers: Floats) -> None:
    """Raise `InvalidValueError` if a number exceeds `MAX_MAGNITUDE`. NaN is accepted."""
    if (too_large_mask := np.abs(numbers) > MAX_MAGNITUDE).any():
        number = float(numbers[too_large_mask][0])
        description = f"an infinite value ({number})" if np.isinf(number) else f"{number:g}"
        raise InvalidValueError(
            f"Column {column_name!r} holds {description}. Give finite numbers, of a size up to "
            f"{MAX_MAGNITUDE:g}, or make it missing.",
            column=column_name,
            value=number,
        )
