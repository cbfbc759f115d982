"""Detecting whether a table is a crosstab: counts with row labels and column labels.

The *stub* is the block of row-label columns on the left. The *corner* is the header cell above it.
"""

import math
import re
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from catsmooth.data.labels import format_label_list, to_number
from catsmooth.errors import DataError, Option
from catsmooth.io.name_patterns import (
    is_count_name,
    is_identifier_name,
    is_weight_name,
    may_be_total,
)
from catsmooth.io.parsing.number_labels import parse_number_candidates
from catsmooth.io.parsing.ranges import sort_range_labels
from catsmooth.io.readers.blocks import TableLayout
from catsmooth.io.readers.layout.header import has_row_numbers
from catsmooth.io.totals import build_non_count_error, has_total_row

# The cells that denote a count of zero.
ZERO_TOKENS = ("", "-", ".", "\N{EN DASH}", "\N{EM DASH}")
# A corner that names the row variable and the column variable, such as "sex\vote".
CORNER_NAMES = re.compile(r"(.+?)\s*[\\/]\s*(.+)")
_NUMBER_OR_PERCENTAGE = re.compile(r"\d[\d,.'\s]*%?")
# Beyond this number of rows, distinct row labels suggest identifiers rather than levels.
_MAX_AMBIGUOUS_ROWS = 20
# Beyond this number of rows, fractional cells suggest measurements rather than weighted counts.
_MAX_FRACTIONAL_ROWS = 10
_MIN_NUMERIC_FRACTION = 0.75
_MIN_COMBINATION_FRACTION = 0.75


class CrosstabParts(NamedTuple):
    """A crosstab in which each label that spans several rows or columns is repeated in each.

    Attributes:
        header_rows: One row per column variable, including the cells above the stub.
        stub_width: The number of row-label columns.
        stub_names: The names of those columns, if a separate row gives them.
        rows: The row labels and the counts.
    """

    header_rows: list[list[str]]
    stub_width: int
    stub_names: list[str]
    rows: list[list[str]]


class _TableKind(Enum):
    """The interpretation of a table's rows."""

    OBSERVATIONS = auto()
    CROSSTAB = auto()
    AMBIGUOUS = auto()
    NON_COUNT_CROSSTAB = auto()  # The cells are percentages or weighted sums.


def split_crosstab(layout: TableLayout, rows: list[list[str]]) -> CrosstabParts:
    """Return the parts of the table, assuming it is a crosstab. Text on the right is dropped."""
    header, *subheaders = (layout.select_cells(row.cells) for row in layout.header_rows)
    stub_width = 1
    while stub_width < len(header) - 1 and _is_label_column([row[stub_width] for row in rows]):
        stub_width += 1
    end = len(header)
    while end > stub_width + 2 and _is_label_column([row[end - 1] for row in rows]):
        end -= 1
    header = header[:end]
    subheaders = [row[:end] for row in subheaders]
    rows = [row[:end] for row in rows]

    header_rows = [header]
    if len(set(header[stub_width:]) - {""}) < len(header) - stub_width:
        # The column labels are not distinct, so a second header row must distinguish them.
        titles = [layout.select_cells(row.cells)[:end] for row in layout.title_rows[-1:]]
        upper_rows = [row for row in titles if any(row[stub_width:]) and not subheaders]
        header_rows = [*upper_rows, header, *subheaders]
        header_rows[:-1] = [
            [*row[:stub_width], *_fill_forward(row[stub_width:])] for row in header_rows[:-1]
        ]

    stub_names: list[str] = []
    if len(rows) > 1 and not any(rows[0][stub_width:]):
        stub_names, rows = rows[0][:stub_width], rows[1:]
    elif subheaders and not any(subheaders[-1][stub_width:]):
        stub_names = subheaders[-1][:stub_width]
    outer_columns = [_fill_forward([row[index] for row in rows]) for index in range(stub_width - 1)]
    rows = [
        [*labels, *row[stub_width - 1 :]] for row, *labels in zip(rows, *outer_columns, strict=True)
    ]
    return CrosstabParts(header_rows, stub_width, stub_names, rows)


def _is_label_column(cells: list[str]) -> bool:
    """Return whether fewer than half of the distinct non-empty cells are numbers."""
    values = set(cells).difference(ZERO_TOKENS)
    number_count = sum(
        _NUMBER_OR_PERCENTAGE.fullmatch(cell) is not None or is_count(cell) for cell in values
    )
    return 2 * number_count < len(values)


def _fill_forward(labels: list[str]) -> list[str]:
    """Return `labels` with each empty label replaced by the last non-empty one."""
    previous = ""
    return [previous := label or previous for label in labels]


def is_count(cell: str) -> bool:
    """Return whether `cell` is a non-negative integer or one of `ZERO_TOKENS`."""
    return _parse_count(cell) is not None


def _parse_count(cell: str) -> float | None:
    """Return the non-negative integer that `cell` denotes under either decimal mark, if any."""
    numbers = [0] if cell in ZERO_TOKENS else parse_number_candidates(cell)
    return next((number for number in numbers if number >= 0 and not number % 1), None)


def is_crosstab(layout: TableLayout, name: str, *, raise_if_ambiguous: bool) -> bool:
    """Return whether the table is certainly a crosstab.

    Raises:
        DataError: With `raise_if_ambiguous`, if the table may be a crosstab, or is a crosstab of
            something other than counts.
    """
    if not layout.header or len(layout.column_indices) < 3 or len(layout.body) < 2:
        return False
    header, first_row = layout.select_cells(layout.header), layout.body[0]
    table = split_crosstab(layout, layout.body)
    if _is_numeric_variable([row[0] for row in table.rows], is_complete=layout.is_complete):
        kind = _TableKind.OBSERVATIONS
    else:
        kind = _classify_table(table, has_row_numbers(layout))
    if len(table.header_rows[0]) < len(header):  # Text on the right suggests observations.
        kind = _TableKind.AMBIGUOUS if kind is _TableKind.CROSSTAB else _TableKind.OBSERVATIONS
    # Row labels on the right are unsupported, but such a table must not be read as observations.
    is_mirrored = to_number(first_row[-1]) is None and to_number(first_row[0]) is not None
    if kind is _TableKind.OBSERVATIONS and is_mirrored:
        mirror = CrosstabParts([header[::-1]], 1, [], [row[::-1] for row in layout.body])
        if _classify_table(mirror, False) in (_TableKind.CROSSTAB, _TableKind.AMBIGUOUS):
            kind = _TableKind.AMBIGUOUS
    remedy = (
        " If each row is an observation, pass ",
        *(Option("crosstab", False), " or ", Option("columns"), "."),
    )
    if kind is _TableKind.AMBIGUOUS and raise_if_ambiguous:
        raise DataError(
            f"{name} may be a table of counts, with columns {format_label_list(header, 4)}. "
            "If so, pass ",
            Option("crosstab", True),
            "; row labels go on the left.",
            *remedy,
        )
    if kind is _TableKind.NON_COUNT_CROSSTAB and raise_if_ambiguous:
        cells = (cell for row in table.rows for cell in row[table.stub_width :])
        example = next(cell for cell in cells if not is_count(cell))
        raise DataError(
            *build_non_count_error(f"{name} looks like a crosstab, but", example).args, *remedy
        )
    return kind is _TableKind.CROSSTAB


def _classify_table(table: CrosstabParts, has_index: bool) -> _TableKind:
    """Return the most plausible interpretation of `table`.

    Args:
        has_index: Whether the first column holds unnamed row numbers.
    """
    evidence = _CrosstabEvidence(table)
    if not evidence.has_crosstab_shape():
        return _TableKind.OBSERVATIONS
    if _has_margins(table):
        return _TableKind.CROSSTAB
    if evidence.is_long_format(has_index):
        return _TableKind.OBSERVATIONS
    if all(map(is_count, evidence.cells)):
        return evidence.classify_counts()
    return evidence.classify_non_counts()


class _CrosstabEvidence:
    """The features of a table that distinguish a crosstab from rows of observations.

    Attributes:
        row_keys: The stub labels of each row, except the rows that may be totals.
        cells: The distinct cells to the right of the stub, except `ZERO_TOKENS`.
        count_name_mask: For each cell of the last header row, whether it is a name such as "n".
    """

    def __init__(self, table: CrosstabParts) -> None:
        header_rows, stub_width, _, rows = table
        self.table = table
        self.corner = header_rows[0][0]
        self.column_labels = header_rows[-1][stub_width:]
        row_labels = {label for row in rows for label in row[:stub_width]}
        total_labels = set(filter(may_be_total, row_labels))
        self.row_keys = [
            tuple(row[:stub_width]) for row in rows if total_labels.isdisjoint(row[:stub_width])
        ]
        self.cells = {cell for row in rows for cell in row[stub_width:]}.difference(ZERO_TOKENS)
        # Among one-letter labels such as "y" and "n", "n" is a level and not a count.
        is_lettered = all(len(label) == 1 or may_be_total(label) for label in self.column_labels)
        self.count_name_mask = [is_count_name(name) and not is_lettered for name in header_rows[-1]]
        self.has_total_label = may_be_total(header_rows[-1][-1]) or len(self.row_keys) < len(rows)
        self.has_corner_names = CORNER_NAMES.fullmatch(self.corner) is not None
        self.has_nested_header = len(header_rows) > 1
        self.has_numeric_rows = all(to_number(key[0]) is not None for key in self.row_keys)
        self.has_numeric_columns = all(to_number(label) is not None for label in self.column_labels)
        self.has_many_rows = len(self.row_keys) > _MAX_AMBIGUOUS_ROWS
        self.is_binary = self.cells <= {"0", "1"}

    @property
    def has_crosstab_markup(self) -> bool:
        """Whether the table has a total label, two names in the corner or a nested header."""
        return self.has_total_label or self.has_corner_names or self.has_nested_header

    def has_crosstab_shape(self) -> bool:
        """Return whether the row and column labels are distinct, and most cells are numeric."""
        header_rows, stub_width, _, _ = self.table
        column_keys = list(zip(*(row[stub_width:] for row in header_rows), strict=True))
        numeric_count = sum(cell[0].isdigit() for cell in self.cells)
        return (
            len(self.column_labels) >= 2
            and len(set(self.row_keys)) == len(self.row_keys)
            and len(set(column_keys)) == len(column_keys)
            and len(self.cells) > 0
            and numeric_count >= _MIN_NUMERIC_FRACTION * len(self.cells)
        )

    def is_long_format(self, has_index: bool) -> bool:
        """Return whether each row is one observation, or one cell with a column of counts."""
        has_nested_stub = self.table.stub_width > 1
        has_axes = (
            self.has_crosstab_markup
            or has_nested_stub
            or (self.has_numeric_columns and not has_index)
        )
        # Many distinct row labels are identifiers, unless the table shows that they are an axis.
        if self.has_many_rows and (self.is_binary or not has_axes):
            return True
        has_identifier = is_identifier_name(self.corner) or (self.has_many_rows and has_index)
        if has_identifier and len(self.row_keys) == len(self.table.rows):
            return True
        return any(self.count_name_mask[:-1]) or (
            has_nested_stub and not _is_crossed(self.row_keys)
        )

    def classify_non_counts(self) -> _TableKind:
        """Return the kind of a table in which some cell is not a count."""
        has_weight_column = self.count_name_mask[-1] or any(map(is_weight_name, self.column_labels))
        # Fractions in a small table, or in one with totals, may be weighted counts or percentages.
        may_be_crosstab = (
            self.has_crosstab_markup
            or len(self.row_keys) <= _MAX_FRACTIONAL_ROWS
            or any("%" in cell for cell in self.cells)
        )
        if self.has_numeric_rows or has_weight_column or not may_be_crosstab:
            return _TableKind.OBSERVATIONS
        if all(map(_NUMBER_OR_PERCENTAGE.fullmatch, self.cells)):
            return _TableKind.NON_COUNT_CROSSTAB
        is_ambiguous = not self.corner or self.has_total_label
        return _TableKind.AMBIGUOUS if is_ambiguous else _TableKind.OBSERVATIONS

    def classify_counts(self) -> _TableKind:
        """Return the kind of a table in which every cell is a count."""
        has_count_column = self.count_name_mask[-1]
        if self.has_nested_header or (self.has_corner_names and not has_count_column):
            return _TableKind.CROSSTAB
        inner_labels = [key[-1] for key in self.row_keys]
        if (
            self.has_numeric_columns
            and not self.has_numeric_rows
            and sort_range_labels(inner_labels)
        ):
            return _TableKind.CROSSTAB
        has_level_labels = self.has_numeric_columns or not self.has_numeric_rows
        if not self.corner and has_level_labels and not self.has_many_rows:
            return _TableKind.CROSSTAB
        has_multidigit_cell = any(len(cell.partition(".")[0]) > 1 for cell in self.cells)
        is_small_sample = self.is_binary or (
            self.has_numeric_rows and len(self.row_keys) < 5 and not has_multidigit_cell
        )
        is_sample = has_count_column or (self.corner and is_small_sample)
        return _TableKind.OBSERVATIONS if is_sample else _TableKind.AMBIGUOUS


def _is_numeric_variable(cells: list[str], *, is_complete: bool) -> bool:
    """Return whether a first column holds numeric data. Numeric row labels are few and sorted."""
    numbers = [number for cell in cells if (number := to_number(cell)) is not None]
    if len(numbers) < len(cells):
        return False
    return not is_complete or sorted(numbers) not in (numbers, numbers[::-1])


def _is_crossed(row_keys: list[tuple[str, ...]]) -> bool:
    """Return whether `row_keys` contains most combinations of its columns' labels."""
    level_counts = [len(set(labels)) for labels in zip(*row_keys, strict=True)]
    return len(row_keys) >= max(4, _MIN_COMBINATION_FRACTION * math.prod(level_counts))


def _has_margins(table: CrosstabParts) -> bool:
    """Return whether the table has a total row that only a crosstab would have.

    A total column alone is not evidence, because it could be the sum of each person's scores. If a
    column is named as a count, both a total row and a total column are required.
    """
    header_rows, stub_width, _, rows = table
    if not any(map(may_be_total, rows[0][:stub_width] + rows[-1][:stub_width])):
        return False
    counts = np.array([list(map(_parse_count, row[stub_width:])) for row in rows], float)
    has_count_column = any(map(is_count_name, header_rows[-1]))
    return has_total_row(counts) and (has_total_row(counts.T) or not has_count_column)
