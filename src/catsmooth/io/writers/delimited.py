"""Formatting batches as CSV or TSV.

The `csv` module quotes each distinct label once, and rows are joined from the resulting fields.
That is several times faster than passing every cell through `csv`.
"""

import csv
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from types import SimpleNamespace

import numpy as np

from catsmooth.data.factors import gather_by_column
from catsmooth.data.labels import to_number, to_python_scalar
from catsmooth.io.batches import Batch
from catsmooth.io.parsing.number_labels import parse_simple_numbers
from catsmooth.io.readers.cells import escape_formulas

# Besides the comma, a spreadsheet may split on any of these, so a field with one is quoted.
_SEPARATORS = ";|\t\r\n"


def format_delimited(batches: Iterable[Batch], delimiter: str) -> Iterator[bytes]:
    """Yield the header line and then the lines of each batch, encoded as UTF-8."""
    for batch_index, batch in enumerate(batches):
        # In a file with one column, the reader could also take a space for the delimiter.
        separators = _SEPARATORS + " " * (len(batch.names) == 1)
        if not batch_index:
            yield (delimiter.join(_format_header(batch, separators)) + "\n").encode()
        lines = list(map(delimiter.join, zip(*_format_columns(batch, separators), strict=True)))
        if (empty_line := delimiter * (len(batch.names) - 1)) in lines:
            # A quoted first field distinguishes a row of missing values from a blank row.
            lines = [f'""{line}' if line == empty_line else line for line in lines]
        ordered_lines = np.array(lines, object)[batch.row_indices].tolist()
        yield "\n".join([*ordered_lines, ""]).encode()


def _format_header(batch: Batch, separators: str) -> list[str]:
    """Return the header's fields. All are quoted if any name could be mistaken for data."""
    columns = zip(map(str, batch.names), batch.factors.labels, strict=False)
    is_ambiguous = any(
        to_number(name) is not None or name in labels.values for name, labels in columns
    )
    return _format_labels(batch.names, separators, quote_all=is_ambiguous)


def _format_columns(batch: Batch, separators: str) -> list[list[str]]:
    """Return each column's field in each stored row. Shared `ColumnLabels` are formatted once."""
    column_labels, codes = batch.factors
    values_by_id = {id(labels): labels.values for labels in column_labels}
    fields_by_id = {key: _format_labels(values, separators) for key, values in values_by_id.items()}
    label_fields = [fields_by_id[id(labels)] for labels in column_labels]
    fields = gather_by_column(
        codes, np.fromiter(chain.from_iterable(label_fields), object), label_fields
    )
    return fields.T.tolist() + list(map(_format_numbers, batch.numbers))


def _format_numbers(column: np.ndarray) -> list[str]:
    """Return the `repr` of each number, or an empty field for NaN."""
    values, value_indices = np.unique(column, return_inverse=True)  # Formatting a float is slow.
    fields = np.array(list(map(repr, values.tolist())), object)
    fields[values != values] = ""
    return fields[value_indices].tolist()


def _format_labels(
    labels: Sequence[Hashable], separators: str, *, quote_all: bool = False
) -> list[str]:
    """Return each label as an escaped field, quoted if it contains a comma or a separator."""
    if (
        not quote_all and (numbers := parse_simple_numbers(labels)) is not None
    ):  # Numbers need no quotes.
        return np.where(np.isnan(numbers), "", np.array(list(map(str, labels)), object)).tolist()
    values = labels if set(map(type, labels)) == {str} else list(map(to_python_scalar, labels))
    lines: list[str] = []
    writer = csv.writer(
        SimpleNamespace(write=lines.append),
        lineterminator=separators,  # `csv` quotes a field with any character of the terminator.
        quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL,
    )
    writer.writerows(zip(escape_formulas(list(map(str, values)))))
    end = -len(separators)
    return ["" if value is None else line[:end] for value, line in zip(values, lines, strict=True)]
