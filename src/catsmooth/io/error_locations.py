"""Adding the line number or the row index to an error about one value."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from catsmooth.data.labels import LabelIndex
from catsmooth.errors import CatsmoothError, DataError, InvalidValueError
from catsmooth.io.parsing.number_labels import parse_label_number
from catsmooth.io.readers.reading import find_line
from catsmooth.io.sources import Source


@contextmanager
def add_error_location(source: Source) -> Iterator[None]:
    """Re-raise an `InvalidValueError` with the first location of its value in `source`.

    Grouped rows have no line numbers, so the file is read again after an error. The new error is a
    `DataError`, so that an enclosing use of this context does not add a second location.
    """
    try:
        yield
    except InvalidValueError as error:
        location = None
        with suppress(CatsmoothError):  # A later error in the file must not hide this one.
            location = _find_location(source, error.column, error.value)
        if location is None:
            raise
        raise DataError(f"{location}: ", *error.args) from None


def _find_location(source: Source, name: Hashable, value: Hashable) -> str | None:
    """Return the first line or row in which column `name` has `value`, if it can be found."""

    def is_match(label: Hashable) -> bool:
        if isinstance(value, float):
            return any(parse_label_number(label, mark) == value for mark in ".,")
        return label == value

    if source.file is not None:
        return find_line(source.file, name, is_match)
    index = LabelIndex(source.names).find_name(name)
    factor = None if index is None else source.try_factorize_column(index)
    if factor is None or source.row_count < 2 or source.frequency_weights is not None:
        return None
    match_mask = np.array(list(map(is_match, factor.labels.values)))
    row_indices = np.flatnonzero(match_mask[factor.codes])
    return f"Row at index {row_indices[0]}" if len(row_indices) else None
