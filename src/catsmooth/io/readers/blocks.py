"""The containers in which readers pass rows along.

Rows of categorical data repeat, so most containers store each distinct row once, together with an
index that restores the original sequence.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints

type RawCell = Any
"""A cell before it becomes a label. Its type depends on the file format."""

# The approximate number of cells, or of characters of text, that are read at once.
BLOCK_SIZE = 1 << 19
# A row that consists only of delimiters. Like a blank line it has no cells, so test it with `is`.
EMPTY_ROW: list[str] = []
_MAX_BATCH_CELLS = 1 << 22
_MAX_BATCH_ROWS = 1 << 17


class MalformedRecord(list[str]):
    """A line with a misplaced quotation mark, stored as one cell. It is valid only as a note."""


def compute_batch_size(column_count: int) -> int:
    """Return the number of rows to request from Arrow or DuckDB at once when counting rows."""
    return 1 + min(_MAX_BATCH_CELLS // column_count, _MAX_BATCH_ROWS)


def is_blank(cells: Sequence[str]) -> bool:
    """Return whether every cell is empty or whitespace."""
    return not "".join(cells).strip()


class Row(NamedTuple):
    """A non-blank record, with its line number and whether a blank row precedes it."""

    line: int
    cells: list[str]
    follows_blank: bool = False


class TableLayout(NamedTuple):
    """The position of a table within a text file or a worksheet.

    Attributes:
        column_indices: The field index of each column that has a name or a value.
        names: The name of each of those columns.
        title_rows: The rows above the table, which are skipped.
        data_offset: The number of lines above the first row of data.
        is_complete: Whether `body` contains every row of data.
        header_rows: The header, if there is one, followed by any subheaders.
        body: The first rows of data, restricted to `column_indices`.
        note_lines: The line numbers of the notes that lie among those rows.
    """

    column_indices: list[int]
    names: list[Hashable]
    title_rows: list[Row]
    data_offset: int
    is_complete: bool
    header_rows: Sequence[Row] = ()
    body: list[list[str]] = []  # noqa: RUF012  (never mutated)
    note_lines: frozenset[int] = frozenset()

    @property
    def header(self) -> list[str]:
        """The cells of the header, or an empty list if the table has none."""
        return self.header_rows[0].cells if self.header_rows else []

    @property
    def width(self) -> int:
        """The number of fields up to and including the table's last column."""
        return self.column_indices[-1] + 1 if self.column_indices else 0

    def select_cells(self, cells: list[str]) -> list[str]:
        """Return the cells in the table's columns. A row that matches exactly is not copied."""
        if len(cells) == len(self.column_indices) == self.width:
            return cells
        return [cells[index] if index < len(cells) else "" for index in self.column_indices]

    def is_aligned(self, cells: list[str]) -> bool:
        """Return whether a row has a field in every column and no text outside the columns."""
        if len(self.column_indices) == self.width:
            outside_cells = cells[self.width :]
        else:
            table_indices = set(self.column_indices)
            outside_cells = [cell for index, cell in enumerate(cells) if index not in table_indices]
        return len(cells) >= self.width and is_blank(outside_cells)


class RecordBlock(NamedTuple):
    """Consecutive rows of a text file or a worksheet.

    Attributes:
        records: Lists of cells, in order of first appearance. A blank row has no cells.
        record_indices: For each row, its index in `records`.
        lines: For each row, the number of the line on which it starts.
    """

    records: list[list[str]]
    record_indices: Ints
    lines: Sequence[int]

    @classmethod
    def from_rows(cls, rows: list[list[str]], lines: Sequence[int]) -> RecordBlock:
        """Return a block with one record per row."""
        return cls(rows, np.arange(len(rows)), lines)

    def expand_rows(self) -> list[list[str]]:
        """Return the cells of every row, in file order."""
        return list(map(self.records.__getitem__, self.record_indices.tolist()))

    def find_nonblank_rows(self) -> Ints:
        """Return the indices of the rows that are not blank."""
        if all(self.records):
            return np.arange(len(self.record_indices))
        return np.flatnonzero(np.array(list(map(bool, self.records)))[self.record_indices])

    def select_rows(self, row_indices: Sequence[int]) -> RecordBlock:
        """Return a block of the rows at `row_indices`, without the unused records."""
        used_indices, new_indices = np.unique(self.record_indices[row_indices], return_inverse=True)
        records = list(map(self.records.__getitem__, used_indices.tolist()))
        return RecordBlock(records, new_indices, list(map(self.lines.__getitem__, row_indices)))


class ColumnChunk(NamedTuple):
    """Selected columns of consecutive rows.

    Attributes:
        columns: For each column, its cell in each record.
        record_indices: For each row, the index of its record.
        lines: For each row, its line number. Empty if the format has no lines.
    """

    columns: Sequence[Sequence[RawCell]]
    record_indices: Ints
    lines: Sequence[int] = ()


class NativeCells(ABC):
    """A column in a library's memory format. Only its distinct cells become Python objects."""

    @abstractmethod
    def factorize(self) -> tuple[list[RawCell], Ints]:
        """Return the distinct cells, and each row's index among them."""

    @abstractmethod
    def parse_numbers(self, decimal_mark: str) -> Floats:
        """Return each row's number, or NaN where the cell is not an unambiguous number."""

    @abstractmethod
    def select_rows(self, row_indices: Ints) -> NativeCells:
        """Return the cells at `row_indices`."""


class CountedRows(NamedTuple):
    """Columns of cells, and the number of times that each of their rows occurred."""

    columns: Sequence[Sequence[RawCell] | NativeCells]
    frequencies: Ints
