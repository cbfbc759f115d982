"""Normalization, ordering, formatting and lookup of labels: level values and column names."""

import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from itertools import chain, count, islice
from typing import Any
from unicodedata import normalize

import numpy as np

from catsmooth.arrays import group_indices
from catsmooth.errors import Option, OptionError
from catsmooth.text import format_label

type InputValue = Any
"""A value from a user's data or options. It may be of any Python, NumPy or pandas type."""

_NUMBER = re.compile(r"[+-]?(\d{1,300}\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MAX_INTEGER_LENGTH = 300  # Text of this length is parsed as a float, so conversion cannot fail.
_ENDPOINT = r" *([+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf)) *"
# Matches the bin labels that `cut` produces in R, pandas and polars, such as "(19,39]".
INTERVAL_LABEL_PATTERN = re.compile(rf"[(\[]{_ENDPOINT},{_ENDPOINT}[)\]]", re.ASCII | re.IGNORECASE)
_ZERO_FRACTION = re.compile(r"(-?\d+)\.0+", re.ASCII)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d:\d\d[\d:.]*")
_BOOLEANS = {"true": True, "false": False}
# Messages show any survey question in full, but truncate a file that was read as one cell.
_MAX_QUOTED_LENGTH = 1000
_MAX_LISTED_COLUMNS = 30


def to_python_scalar(value: InputValue) -> Hashable:
    """Return `value` as a built-in Python scalar. NaN, NaT and `pandas.NA` become None."""
    value_type = type(value)
    if value_type is str or value_type is int or value is None:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        if np.datetime_data(value.dtype)[0] == "ns":  # Python's resolution is one microsecond.
            value = value.astype(f"{value.dtype.kind}8[us]")
        value = value.item()
    elif isinstance(value, np.floating):
        value = float(str(value))  # This gives float32(0.1) the label 0.1, not 0.10000000149.
    elif isinstance(value, np.generic):
        value = value.item()
    # pandas types are recognized by name, to avoid importing pandas.
    if value_type.__name__ == "NAType" or value != value:
        return None
    if value_type.__name__ == "Timestamp":
        return value.to_pydatetime(warn=False)
    return value.to_pytimedelta() if value_type.__name__ == "Timedelta" else value


def to_number(label: object) -> int | float | None:
    """Return `label` as a number, or None if it is neither a number nor numeric text."""
    if isinstance(label, str):
        if not _NUMBER.fullmatch(text := label.strip()):
            return None
        is_integer = text.lstrip("+-").isdigit() and len(text) < _MAX_INTEGER_LENGTH
        return int(text) if is_integer else float(text)
    if isinstance(label, Decimal):
        return float(label)
    return label if isinstance(label, int | float) else None


def sort_by_value[Label](labels: Iterable[Label]) -> list[Label] | None:
    """Return the distinct `labels` sorted by the numbers, booleans or times that they represent.

    The result is None if any label is other text, or if the values are not comparable.
    """
    value_by_label = {label: _parse_value(label) for label in labels}
    if any(isinstance(value, str) for value in value_by_label.values()):
        return None
    try:
        return sorted(value_by_label, key=lambda label: (value_by_label[label], repr(label)))
    except TypeError:
        return None


def sort_by_text[Label](labels: Iterable[Label]) -> list[Label]:
    """Return `labels` sorted by their text. Ties are broken by the name of the type."""
    return sorted(labels, key=lambda label: (str(label), type(label).__name__))


def format_label_list(labels: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` labels as text for a message, quoted so they can be copied.

    >>> format_label_list(["a", 2, date(2024, 5, 1), None], max_count=3)
    "'a', 2, '2024-05-01', ..."
    """
    texts = [_quote_label(label) for label in islice(labels, max_count + 1)]
    if len(texts) > max_count:
        texts[-1] = "..."
    return ", ".join(texts)


def _quote_label(label: object) -> str:
    """Return `label` as a Python literal, truncated if it is very long."""
    is_literal = label is None or isinstance(label, str | int | float)
    text = repr(label if is_literal else str(label))
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}..."


def build_comma_hint(prefix: object, labels: Iterable[object]) -> str:
    """Return a hint on escaping commas if a label starts with `prefix` and a comma, or else "".

    The command line splits option values at commas, which would have truncated such a label.
    """
    is_truncated = any(str(label).startswith(f"{prefix},") for label in labels)
    hint = " On the command line, write a comma in a name or a label as \\,."
    return hint if is_truncated else ""


def as_list(value: InputValue) -> list[InputValue]:
    """Return a list from an option that may be None, one value or an iterable of values."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def make_names_unique(names: Iterable[Hashable]) -> list[Hashable]:
    """Return `names` with the suffixes `_2`, `_3`, ... appended to duplicates.

    >>> make_names_unique(["a", "b", "a"])
    ['a', 'b', 'a_2']
    """
    unique_names: dict[Hashable, None] = {}
    for name in names:
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        unused_name = next(candidate for candidate in candidates if candidate not in unique_names)
        unique_names[unused_name] = None
    return list(unique_names)


def is_zero_padded(label: object) -> bool:
    """Return whether `label` is an integer with leading zeros, which is a code and not a quantity.

    >>> [is_zero_padded(label) for label in ("01", "0", "0.5", 1)]
    [True, False, False, False]
    """
    return isinstance(label, str) and len(label) > 1 and label[0] == "0" and label.isdigit()


def strip_zero_fraction(text: str) -> str:
    """Return `text` without the ".0" that an integer gains when a program stores it as a float.

    >>> [strip_zero_fraction(text) for text in ("1.0", "-12.00", "01", "1.10", "v1.0")]
    ['1', '-12', '01', '1.10', 'v1.0']
    """
    text = _normalize_text(text)
    return match[1] if (match := _ZERO_FRACTION.fullmatch(text)) else text


def _normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC form, without surrounding whitespace."""
    return normalize("NFC", text.strip())


def _parse_value(label: object) -> object:
    """Return the number, time, datetime or boolean that `label` represents.

    Other text is returned normalized, and other objects unchanged.
    """
    if (number := to_number(label)) is not None:
        return number
    if isinstance(label, str):
        text = _normalize_text(label)
        if _ISO_TIME.fullmatch(text):
            with suppress(ValueError):
                return (time if text[2] == ":" else datetime).fromisoformat(text)
        return _BOOLEANS.get(text.lower(), text)
    return datetime.combine(label, time()) if type(label) is date else label


class LabelIndex:
    """A lookup from labels to their indices that tolerates differences of type.

    If there is no exact match, labels are compared by value: "1" matches 1, and 1.0 matches "1".
    Two strings match only if they differ by a zero fraction, so "1" matches "1.0" but not "01".
    Every label also matches its printed text, such as "(20, 30]" or "(missing)".

    Attributes:
        index_by_label: The exact matches.

    >>> index = LabelIndex([1, (2, 3), None])
    >>> [index.find_label(label) for label in ("1.0", "(2, 3)", "(missing)", "4")]
    [0, 1, 2, None]
    """

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self.labels = labels
        self.index_by_label = {label: index for index, label in enumerate(labels)}

    def find_label(self, label: object) -> int | None:
        """Return the index of `label`, or None if there is no match or more than one.

        Raises:
            OptionError: If `label` is not hashable.
        """
        try:
            index = self.index_by_label.get(label)
        except TypeError:
            raise OptionError(f"{label!r:.60} cannot be a label. Give one value.") from None
        if index is not None:
            return index
        label = to_python_scalar(label)
        matches = [
            index
            for index in self._indices_by_value.get(_parse_value(label), ())
            if _is_compatible_text(label, self.labels[index])
        ]
        if not matches and label is not None:
            matches = self._indices_by_printed_text.get(_normalize_text(format_label(label)), [])
        return matches[0] if len(matches) == 1 else None

    def find_labels(self, labels: Sequence[Hashable]) -> list[int | None]:
        """Return `find_label` of each label, with fast paths for exact and integer matches."""
        indices = list(map(self.index_by_label.get, labels))
        if None in indices and self._index_by_integer_text:
            indices = list(map(self._index_by_integer_text.get, labels, indices, strict=True))
        if None not in indices:
            return indices
        return [
            self.find_label(label) if index is None else index
            for label, index in zip(labels, indices, strict=True)
        ]

    def find_name(self, name: object) -> int | None:
        """Return the index of `name` as `find_label` does, or else by a case-insensitive match."""
        index = self.find_label(name)
        if index is None and isinstance(name, str):
            matches = self._indices_by_casefolded_text.get(_normalize_text(name).casefold(), ())
            return matches[0] if len(matches) == 1 else None
        return index

    def get_column_index(self, name: object, option: Option | str = "") -> int:
        """Return the index of the column `name`.

        Raises:
            OptionError: If there is no such column. The message mentions `option`, if given.
        """
        index = self.find_name(name)
        if index is None:
            raise OptionError(
                f"There is no column {name!r}{' for ' if option else ''}",
                option,
                f". Use one of {format_label_list(self.labels, _MAX_LISTED_COLUMNS)}.",
                build_comma_hint(name, self.labels),
            )
        return index

    @cached_property
    def _index_by_integer_text(self) -> dict[Hashable, int]:
        """The indices by decimal text if all labels are integers, which avoids parsing queries."""
        if not all(type(label) is int or label is None for label in self.labels):
            return {}
        return {str(label): index for index, label in enumerate(self.labels) if label is not None}

    @cached_property
    def _indices_by_value(self) -> dict[object, list[int]]:
        return group_indices(map(_parse_value, self.labels))

    @cached_property
    def _indices_by_printed_text(self) -> dict[str, list[int]]:
        return group_indices(_normalize_text(format_label(label)) for label in self.labels)

    @cached_property
    def _indices_by_casefolded_text(self) -> dict[str, list[int]]:
        return group_indices(_normalize_text(str(label)).casefold() for label in self.labels)


def _is_compatible_text(first: object, second: object) -> bool:
    """Return False if both labels are strings that differ by more than a zero fraction."""
    if isinstance(first, str) and isinstance(second, str):
        return strip_zero_fraction(first) == strip_zero_fraction(second)
    return True
