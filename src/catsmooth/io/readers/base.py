"""The interface of a file reader, and the codebook that converts its cells to labels."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsmooth.data.factors import ColumnLabels
from catsmooth.data.labels import LabelIndex, strip_zero_fraction
from catsmooth.data.notes import Note, NoteKind
from catsmooth.errors import DataError, Option
from catsmooth.io.readers.blocks import ColumnChunk, CountedRows, RawCell
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.settings import get_reader_settings

type CellLabels = tuple[ColumnLabels, Sequence[int]]
"""A column's labels, and the index among them of each distinct cell."""

# The number of initial rows from which a file's layout and its columns' roles are inferred.
HEAD_ROWS = 200


@dataclass(frozen=True)
class Codebook:
    """Converts a column's cells to labels. This base class only maps `missing_codes` to None."""

    missing_codes: frozenset[str]

    @property
    def compatibility_key(self) -> Hashable:
        """A value that must be equal across files for their cells to be counted together."""
        return None

    def to_labels(self, cells: Sequence[RawCell]) -> tuple[Hashable, ...]:
        """Return the label of each cell, with None for a missing value."""
        if not self.missing_codes:
            return tuple(cells)
        return tuple(None if str(cell) in self.missing_codes else cell for cell in cells)

    def map_cells(self, cells: Sequence[RawCell]) -> CellLabels:
        """Return the column's labels, and the index among them of each of the distinct `cells`."""
        return ColumnLabels(self.to_labels(cells)), range(len(cells))


def map_to_declared_levels(labels: Sequence[Hashable], levels: ColumnLabels) -> CellLabels:
    """Return the distinct `levels`, marked as declared, and the index of each of `labels`.

    None is the last level if it occurs in `labels`, and is omitted otherwise.
    """
    values = [level for level in levels.values if level is not None] + [None] * (None in labels)
    indices = {level: index for index, level in enumerate(dict.fromkeys(values))}
    return levels._replace(values=tuple(indices), is_declared=True), [
        indices[label] for label in labels
    ]


class UnreadableColumnError(DataError):
    """An error that concerns only `column`, so that the other columns can still be read.

    Attributes:
        reason: The explanation to report if the column is dropped automatically. If it is empty,
            the column can be dropped only through an option.
    """

    def __init__(self, *parts: str | Option, column: Hashable = None, reason: str = "") -> None:
        super().__init__(*parts)
        self.column, self.reason = column, reason


class FileReader(ABC):
    """Reads one file of a data set, or several files that form one table.

    Attributes:
        name: The name of the file in messages.
        file: The data set's paths and options.
        settings: The thresholds that choose the algorithm and the size of a chunk.
        notes: The notes for the user, as an ordered set.
        keeps_empty_rows: Whether a row of only delimiters is a row of missing values. Otherwise it
            is skipped.
        titles: The variable label of each column that has one.
    """

    def __init__(self, name: str, file: DataFile) -> None:
        self.name, self.file = name, file
        self.settings = get_reader_settings(file)
        self.notes: dict[str, None] = {}
        self.keeps_empty_rows = False
        self.titles: dict[Hashable, str] = {}

    @property
    @abstractmethod
    def names(self) -> list[Hashable]:
        """The column names. A column index is an index into this list."""

    @abstractmethod
    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
        """Yield the cells of the columns at `column_indices`, in file order."""

    @abstractmethod
    def read_head_cells(self, index: int) -> Sequence[RawCell]:
        """Return the cells of one column in approximately the first `HEAD_ROWS` rows."""

    def count_rows(self, column_indices: Sequence[int]) -> Iterator[CountedRows]:
        """Yield the rows of the columns at `column_indices` with frequencies, in any order."""
        for columns, record_indices, _ in self.read_chunks(column_indices):
            yield CountedRows(columns, np.bincount(record_indices))

    def add_note(self, kind: NoteKind, text: str) -> None:
        """Add a note for the user, unless it is a duplicate."""
        self.notes[Note(kind, text)] = None

    def check_columns(self, column_indices: Sequence[int]) -> None:  # noqa: B027
        """Raise `UnreadableColumnError` if one of these columns cannot be used in a fit."""

    def create_codebook(self, index: int) -> Codebook:
        """Return the codebook of the column at `index`."""
        return Codebook(self.get_missing_codes(index))

    def get_text_cells(self, index: int) -> frozenset[str] | None:
        """Return `ColumnLabels.text_cells` for the column at `index`."""
        return None

    def get_missing_codes(self, index: int | None) -> frozenset[str]:
        """Return the missing-value codes of a column, or those of every column for None."""
        return self._missing_codes.get(index, self._missing_codes[None])

    @cached_property
    def _missing_codes(self) -> dict[int | None, frozenset[str]]:
        """`DataFile.missing_codes` by column index, with alternative forms of the integers."""
        codes_by_name = self.file.missing_codes
        global_codes = _expand_integer_codes(codes_by_name.get(None, []))
        codes_by_index: dict[int | None, frozenset[str]] = {None: global_codes}
        for name in codes_by_name.keys() - {None}:
            index = LabelIndex(self.names).get_column_index(name, Option("missing"))
            codes_by_index[index] = global_codes | _expand_integer_codes(codes_by_name[name])
        return codes_by_index


def _expand_integer_codes(codes: Sequence[str]) -> frozenset[str]:
    """Return `codes` with every common form of each integer, such as 99, 99.0 and 99.00."""
    integers = [code for code in map(strip_zero_fraction, codes) if code.lstrip("-").isdigit()]
    return frozenset([*codes, *(code + zeros for code in integers for zeros in ("", ".0", ".00"))])
