"""Reading files as counted rows, as ordered rows, or as a stream of batches."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from catsmooth.data.factors import Factor, FactorMatrix
from catsmooth.data.labels import LabelIndex, format_label_list, sort_by_text
from catsmooth.data.notes import NoteKind, log_notes
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.batches import Batch
from catsmooth.io.input_types import ColumnSelection
from catsmooth.io.readers.accumulators import RowCoder, RowCounter
from catsmooth.io.readers.base import FileReader, UnreadableColumnError
from catsmooth.io.readers.blocks import ColumnChunk
from catsmooth.io.readers.crosstab import read_crosstab
from catsmooth.io.readers.datafile import DataFile, PathName
from catsmooth.io.readers.formats import open_readers
from catsmooth.io.readers.grid import GridReader
from catsmooth.io.readers.layout.crosstab import is_crosstab
from catsmooth.io.readers.layout.header import has_row_numbers
from catsmooth.io.sources import Source, create_factor_source, find_used_columns
from catsmooth.io.totals import MAX_COLUMNS_WITH_TOTALS


def read_counted_rows(
    file: DataFile,
    columns: ColumnSelection,
    weight_columns: Sequence[Hashable],
    exclude: ColumnSelection = None,
) -> Source:
    """Return the rows of the columns in use, in any order, with their frequency weights.

    Args:
        columns: The variables. By default they are all readable columns that are not in `exclude`.
        weight_columns: The columns of counts, weights and design information.
    """
    readers = open_readers(file)
    first = readers[0]
    if isinstance(first, GridReader) and _should_read_crosstab(first, columns, weight_columns):
        if len(readers) > 1:
            raise DataError(f"{first.name} is a crosstab. Read crosstabs one at a time.")
        return read_crosstab(first, exclude)
    indices, weight_indices = find_used_columns(first.names, columns, weight_columns, exclude)
    if columns is None and _has_index_column(first):
        note = f"{first.name}: left out the unnamed first column of row numbers."
        first.add_note(NoteKind.DROPPED, note)
        indices = [index for index in indices if index]
    if not (variables := set(indices) - weight_indices):
        raise DataError(f"{first.name} has no variables. Give at least one column of labels.")
    if weight_columns and (columns is not None or exclude):
        indices = sorted({*indices, *_find_columns_to_check_for_totals(first)})
    unreadable_columns: dict[Hashable, str] = {}
    while True:  # Each retry drops one unreadable column.
        try:
            first.check_columns(sorted(variables | weight_indices))
            return replace(
                _count_rows(readers, indices, variables), unreadable_columns=unreadable_columns
            )
        except UnreadableColumnError as error:
            index = first.names.index(error.column)
            is_required = columns is not None or len(variables) == 1 or not error.reason
            if index in weight_indices or (index in variables and is_required):
                raise
            if index in variables:
                unreadable_columns[error.column] = error.reason
            indices.remove(index)
            variables.discard(index)


def _count_rows(
    readers: list[FileReader], column_indices: list[int], variable_indices: set[int]
) -> Source:
    """Return the counted rows of all files. Only the variables have a limit on their levels."""
    first = readers[0]
    names = [first.names[index] for index in column_indices]
    variable_names = {
        offset: names[offset]
        for offset, index in enumerate(column_indices)
        if index in variable_indices
    }
    codebooks = list(map(first.create_codebook, column_indices))
    counter = RowCounter(codebooks, variable_names, first.settings.max_distinct_rows)
    for reader in readers:
        for rows in reader.count_rows(_align_columns(reader, first, column_indices)):
            counter.add_counted_rows(rows)
    source = _build_source(names, counter, readers)
    source.frequency_weights = counter.get_frequencies()
    source.report_rounding(counter.get_rounding_bits())
    return source


def read_rows(
    file: DataFile, requested_columns: Sequence[Hashable] | None, keep_empty_rows: bool
) -> Source:
    """Return every row in order, in those `requested_columns` that exist, or else in all."""
    readers = _open_row_readers(file, keep_empty_rows)
    first, name_lookup = readers[0], LabelIndex(readers[0].names)
    matches = {name_lookup.find_name(name) for name in requested_columns or ()}
    start = int(requested_columns is None and _has_index_column(first))
    all_indices = list(range(start, len(first.names)))
    requested_indices = [index for index in all_indices if index in matches]
    first.check_columns(requested_indices)
    column_indices = requested_indices or all_indices
    coder = RowCoder(list(map(first.create_codebook, column_indices)))
    for columns, record_indices, _ in _read_chunks(readers, column_indices):
        coder.add_rows(columns, record_indices)
    return _build_source([first.names[index] for index in column_indices], coder, readers)


def read_batches(paths: DataFile | PathName | Sequence[PathName]) -> Iterator[Batch]:
    """Yield every row in order, in batches. A file without rows yields one empty batch."""
    file = paths if isinstance(paths, DataFile) else DataFile(paths)
    readers = _open_row_readers(file, keep_empty_rows=True)
    names, is_empty = readers[0].names, True
    column_indices = range(len(names))
    codebooks = list(map(readers[0].create_codebook, column_indices))
    text_cells = list(map(readers[0].get_text_cells, column_indices))
    for columns, record_indices, _ in _read_chunks(readers, column_indices):
        is_empty = False
        coder = RowCoder(codebooks)
        coder.add_rows(columns)
        labels, codes = coder.build_factors()
        if None not in text_cells and len(readers) == 1:
            labels = [
                column_labels._replace(text_cells=cells)
                for column_labels, cells in zip(labels, text_cells, strict=True)
            ]
        yield Batch(names, FactorMatrix(labels, codes), record_indices, file=file)
    if is_empty:
        yield Batch(names, RowCoder(codebooks).build_factors(), np.arange(0))
    log_notes(note for reader in readers for note in reader.notes)


def find_line(file: DataFile, name: Hashable, is_match: Callable[[Hashable], bool]) -> str | None:
    """Return the file and the line of the first label in column `name` that `is_match` accepts."""
    for reader in open_readers(file):
        if (index := LabelIndex(reader.names).find_name(name)) is None:
            return None
        codebook, row_count = reader.create_codebook(index), 0
        for (cells,), record_indices, lines in reader.read_chunks([index]):
            match_mask = np.array(list(map(is_match, codebook.to_labels(cells))))
            row_indices = np.flatnonzero(match_mask[record_indices])
            if len(row_indices):
                row = int(row_indices[0])
                position = f"line {lines[row]}" if lines else f"row {row_count + row + 1}"
                return f"{reader.name}, {position}"
            row_count += len(record_indices)
    return None


def _should_read_crosstab(
    reader: GridReader, columns: ColumnSelection, weight_columns: Sequence[Hashable]
) -> bool:
    """Return whether the options, or failing those the layout, make the file a crosstab."""
    if reader.file.crosstab is not None or weight_columns:
        return bool(reader.file.crosstab)
    return is_crosstab(reader.layout, reader.name, raise_if_ambiguous=columns is None)


def _has_index_column(reader: FileReader) -> bool:
    """Return whether the first column holds unnamed row numbers."""
    return isinstance(reader, GridReader) and has_row_numbers(reader.layout)


def _find_columns_to_check_for_totals(reader: FileReader) -> list[int]:
    """Return the columns that must be read because they could contain a "Total" level.

    Summing over such a column would count its observations twice. A large file is grouped by these
    columns only if its first rows look like a table of counts.
    """
    indices = list(range(_has_index_column(reader), len(reader.names)))
    if len(indices) > MAX_COLUMNS_WITH_TOTALS:
        return []
    total_bytes = sum(path.stat().st_size for _, path in reader.file.files)
    if total_bytes <= reader.settings.small_file_bytes:
        return [index for index in indices if any(reader.read_head_cells(index))]
    head = {index: reader.read_head_cells(index) for index in indices}
    categorical = {
        index: cells for index, cells in head.items() if len(set(cells)) <= len(cells) / 2
    }
    rows = list(zip(*categorical.values(), strict=True))
    # Unlike a survey, a sorted table starts with distinct rows in which some column is constant.
    has_constant_column = any(len(set(cells)) == 1 for cells in categorical.values())
    return list(categorical) if len(set(rows)) == len(rows) and has_constant_column else []


def _build_source(names: list[Hashable], coder: RowCoder, readers: list[FileReader]) -> Source:
    """Return the rows in `coder` with the files' metadata, and log the readers' notes."""
    source = create_factor_source(names, coder.build_factors())
    source.notes = tuple(note for reader in readers for note in reader.notes)
    source.head = _build_head_source(readers[0])
    source.file, source.titles = readers[0].file, readers[0].titles
    log_notes(source.notes)
    return source


def _build_head_source(reader: FileReader) -> Source:
    """Return the first rows of the file. Each column is read on demand."""
    offset = int(_has_index_column(reader))

    def read_column(index: int) -> Factor:
        coder = RowCoder([reader.create_codebook(index + offset)])
        coder.add_rows([reader.read_head_cells(index + offset)])
        labels, codes = coder.build_factors()
        return Factor(labels[0], codes[:, 0])

    return Source(reader.names[offset:], len(reader.read_head_cells(0)), "dict", read_column)


def _read_chunks(readers: list[FileReader], column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
    """Yield the chunks of every file, after checking that all the files' columns agree."""
    aligned_indices = [_align_columns(reader, readers[0], column_indices) for reader in readers]
    for reader, indices in zip(readers, aligned_indices, strict=True):
        yield from reader.read_chunks(indices)


def _open_row_readers(file: DataFile, keep_empty_rows: bool) -> list[FileReader]:
    """Return the readers of a file that must have one row per observation."""
    if file.crosstab:
        raise OptionError(
            "This needs one row for each observation. Leave out ", Option("crosstab"), "."
        )
    readers = open_readers(file)
    for reader in readers:
        reader.keeps_empty_rows = keep_empty_rows
    return readers


def _align_columns(
    reader: FileReader, first: FileReader, column_indices: Sequence[int]
) -> Sequence[int]:
    """Return the indices in `reader` of the columns that `first` has at `column_indices`."""
    if reader is first:
        return column_indices
    if unmatched_names := sort_by_text(set(reader.names) ^ set(first.names)):
        raise DataError(
            f"{reader.name} and {first.name} differ in the columns "
            f"{format_label_list(unmatched_names)}. Give files with the same columns."
        )
    name_lookup = LabelIndex(reader.names)
    aligned_indices = [name_lookup.get_column_index(first.names[index]) for index in column_indices]
    for index, aligned_index in zip(column_indices, aligned_indices, strict=True):
        key = reader.create_codebook(aligned_index).compatibility_key
        if key != first.create_codebook(index).compatibility_key:
            raise DataError(
                f"{reader.name} and {first.name} label the codes of {first.names[index]!r} "
                "differently. Give them the same value labels."
            )
    return aligned_indices
