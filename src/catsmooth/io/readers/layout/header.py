"""Locating the table in the first rows of a file, and detecting whether it has a header."""

import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import compress, count, pairwise

from catsmooth.data.labels import format_label_list, to_number
from catsmooth.data.limits import check_column_count
from catsmooth.errors import DataError, Option
from catsmooth.io.name_patterns import may_be_total
from catsmooth.io.readers.blocks import Row, TableLayout
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.layout.footer import drop_trailing_notes, find_note_rows
from catsmooth.io.readers.layout.subheader import count_subheaders

# A block of export metadata above the header has fewer rows than this.
_METADATA_ROW_LIMIT = 10


def detect_layout(
    head: Sequence[Row], file: DataFile, name: str, *, is_complete: bool, has_quoted_header: bool
) -> TableLayout:
    """Return the position of the table, inferring whatever the options of `file` leave open.

    Args:
        head: The first non-blank rows after `file.skip`, cleaned.
        name: The name of the file in error messages.
        is_complete: Whether `head` extends to the end of the file.
        has_quoted_header: Whether the quoting shows that the first row is a header.
    """
    if is_complete and file.skip_footer:
        head = head[: -file.skip_footer]
    if not head:
        raise DataError(f"{name} is empty. Give a file with a header and rows.")
    check_column_count(max(len(row.cells) for row in head))

    # Find the table's first row and its columns.
    table_rows = drop_trailing_notes(head)
    start = 0 if file.skip is not None or file.header is False else _find_table_start(table_rows)
    first_row, later_rows = head[start], head[start + 1 :]
    if file.header is not False and _lacks_corner_cell(first_row, table_rows[start + 1 :]):
        first_row = first_row._replace(cells=["", *first_row.cells])
    column_indices = [
        index
        for index, cell in enumerate(first_row.cells)
        if cell or any(row.cells[index] for row in later_rows if index < len(row.cells))
    ]
    layout = TableLayout(
        column_indices,
        names=list(range(len(column_indices))),
        title_rows=list(head[:start]),
        data_offset=first_row.line - 1,
        is_complete=is_complete,
    )

    # Remove the notes among the later rows.
    layout = layout._replace(body=[layout.select_cells(row.cells) for row in later_rows])
    notes = find_note_rows(later_rows, layout, is_file_end=is_complete and file.skip_footer is None)
    later_rows = [row for row in later_rows if row not in notes] if notes else later_rows
    layout = layout._replace(note_lines=frozenset(row.line for row in notes))
    cells = layout.select_cells(first_row.cells)
    body = [layout.select_cells(row.cells) for row in later_rows]

    # Decide whether the first row is a header, and count the subheaders below it.
    is_declared = file.header or file.crosstab or has_quoted_header or file.skip_after_header
    location = f"{name}, line {first_row.line}"
    if file.header is False or not (is_declared or _is_header(cells, body, location, start > 0)):
        return layout._replace(body=[cells, *body])
    if file.skip_footer is None:
        _check_single_table([first_row, *head[start + 1 :]], name)
    if file.header is None and file.skip is None:
        _check_no_later_header([first_row, *later_rows], name)
    subheader_count = file.skip_after_header
    if subheader_count is None:
        subheader_count = 0 if file.header else count_subheaders(cells, body, later_rows, name)
    header_rows = [first_row, *later_rows[:subheader_count]]
    later_offsets = (row.line - 1 for row in head if row.line > header_rows[-1].line)
    return layout._replace(
        names=_build_column_names(cells, body[:subheader_count]),
        data_offset=next(later_offsets, sys.maxsize),
        header_rows=header_rows,
        body=body[subheader_count:],
    )


def has_row_numbers(layout: TableLayout) -> bool:
    """Return whether the first column is the unnamed index that pandas and R write."""
    indices = layout.column_indices
    if not layout.header or len(indices) < 2 or layout.header[indices[0]]:
        return False
    cells = [row[0] for row in layout.body]
    return all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _build_column_names(header: list[str], subheaders: list[list[str]]) -> list[Hashable]:
    """Return the column names. One under a question that spans it is named "question: option"."""
    names: list[Hashable] = []
    question = ""
    for index, cell in enumerate(header):
        question = cell or question
        option = subheaders[0][index] if subheaders else ""
        if not cell and option:
            names.append(f"{question}: {option}" if question else option)
        else:
            names.append(cell or f"column {index + 1}")
    return names


def _lacks_corner_cell(header: Row, rows: Sequence[Row]) -> bool:
    """Return whether `header` omits the field above the row names, as R's `write.table` does."""
    is_short = {len(row.cells) for row in rows} == {len(header.cells) + 1}
    is_padded = not any(row.cells[-1] for row in rows)
    return is_short and not is_padded and len({row.cells[0] for row in rows}) == len(rows)


def _find_table_start(head: Sequence[Row]) -> int:
    """Return the index of the table's first row. Titles and export metadata fill fewer cells."""
    filled_indices = [list(compress(count(), row.cells)) for row in head]
    modal_width = Counter(len(row.cells) for row in reversed(head)).most_common(1)[0][0]
    typical_indices = [
        indices
        for row, indices in zip(head, filled_indices, strict=True)
        if len(row.cells) == modal_width
    ]
    max_filled = max(map(len, typical_indices))
    first_column = min((indices[0] for indices in typical_indices if indices), default=0)
    for row_index, indices in enumerate(filled_indices):
        row, later_rows = head[row_index], head[row_index + 1 :]
        has_blank_corner = len(indices) == max_filled - 1 and indices and indices[0] > first_column
        is_title = (
            later_rows
            and later_rows[0].follows_blank
            and len(filled_indices[row_index + 1]) > len(indices)
        )
        is_mostly_filled = len(indices) > max(2, max_filled / 2) and not is_title
        if len(indices) >= max_filled or has_blank_corner or is_mostly_filled:
            return row_index
        if len(indices) > 1 and (
            _lacks_corner_cell(row, later_rows) or _is_above_options(row, later_rows)
        ):
            return row_index
    return 0


def _is_above_options(row: Row, later_rows: Sequence[Row]) -> bool:
    """Return whether `row` holds survey questions and the next row holds their response options.

    A row of options cannot be the header itself: its first cell is empty, and its labels recur.
    """
    if len(later_rows) < 2 or later_rows[0].follows_blank:
        return False
    options = later_rows[0].cells
    if len(options) != len(row.cells) or options[0] or not row.cells[0]:
        return False
    labels = {index: cell for index, cell in enumerate(options) if cell and to_number(cell) is None}
    has_duplicates = len(set(labels.values())) < len(labels)
    return has_duplicates or any(
        data_row.cells[index : index + 1] == [label]
        for data_row in later_rows[1:]
        for index, label in labels.items()
    )


def _is_header(cells: list[str], body: list[list[str]], location: str, follows_title: bool) -> bool:
    """Return whether the first row, `cells`, is a header. Raise `DataError` if it is ambiguous.

    The evidence for data is that the cells are numbers, or that they recur in their columns.
    """
    column_numbers = [str(number) for number in range(len(cells) + 1)]
    if len(cells) > 2 and cells in (column_numbers[:-1], column_numbers[1:]):
        return True
    rows = [row for row in body if row != cells] if len(cells) > 1 else body
    # A subheader may repeat a column's name, so ignore a second row whose cells never recur.
    if len(rows) > 2 and {cell for row in rows[1:] for cell in row}.isdisjoint(rows[0]):
        rows = rows[1:]
    columns = [set(column) - {""} for column in zip(*rows, strict=True)]
    # A checkbox column contains only its name, so a column with one value is not evidence.
    recurring_count = sum(
        cell in column and len(column) > 1 for cell, column in zip(cells, columns, strict=False)
    )
    numeric_mask = [to_number(cell) is not None for cell in cells]
    may_be_crosstab = len(cells) > 2 and (not cells[0] or may_be_total(cells[-1]))
    has_distinct_row_labels = may_be_crosstab and len({row[0] for row in body}) == len(body)
    if has_distinct_row_labels and len(set(cells)) == len(cells):
        return True
    may_be_data = (
        2 * recurring_count >= len(cells)
        or all(numeric_mask)
        or (recurring_count and any(numeric_mask))
    )
    if not may_be_data:
        return True
    may_be_levels = not recurring_count and _may_be_numeric_header(cells, columns)
    is_data = recurring_count == len(cells) or (all(numeric_mask) and not may_be_levels)
    if not follows_title and len(cells) > 2 and is_data:
        return False
    raise DataError(
        f"{location} ({format_label_list(cells)}) could be a header or data. Pass ",
        Option("header", True),
        " if it names the columns, ",
        Option("header", False),
        " if it is data, or ",
        Option("skip"),
        " with the number of lines above the table.",
    )


def _may_be_numeric_header(cells: list[str], columns: list[set[str]]) -> bool:
    """Return whether `cells` could be integer column labels, such as years or ages.

    They must be increasing, equally spaced, or above columns that all contain fractions.
    """
    if not all(map(str.isdigit, cells)):
        return False
    steps = {second - first for first, second in pairwise(map(int, cells))}
    is_above_fractions = all(any("." in cell for cell in column) for column in columns)
    return 0 not in steps and (min(steps, default=1) > 0 or len(steps) == 1 or is_above_fractions)


def _check_no_later_header(rows: Sequence[Row], name: str) -> None:
    """Raise `DataError` if `rows` may start with export metadata that fills the table's columns.

    Such metadata is followed by a blank row, and then by a row of text that never recurs.
    """
    start = next((index for index in range(1, len(rows)) if rows[index].follows_blank), 0)
    if not 0 < start < _METADATA_ROW_LIMIT:
        return
    data_cells = [cell for row in rows[start + 1 :] for cell in row.cells]
    data_values = set(data_cells)
    is_unique = all(
        cell not in data_values for row in rows[: start + 1] for cell in row.cells if cell
    )
    is_text = all(cell and to_number(cell) is None for cell in rows[start].cells)
    if is_unique and is_text and len(data_cells) > 2 * len(data_values):
        raise DataError(
            f"{name} could have its header on line {rows[0].line} or on line {rows[start].line}. "
            "Pass ",
            Option("header", True),
            ", or else ",
            Option("skip", rows[start].line - 1),
            ".",
        )


def _check_single_table(rows: Sequence[Row], name: str) -> None:
    """Raise `DataError` if the header, `rows[0]`, recurs after a blank line or a title."""
    for previous_row, row in pairwise(rows[1:]):
        follows_title = sum(map(bool, previous_row.cells)) < sum(map(bool, row.cells))
        is_separated = row.follows_blank or follows_title
        if is_separated and row.cells == rows[0].cells and len(row.cells) > 1:
            raise DataError(
                f"{name} holds several tables, one below the other: line {row.line} repeats the "
                f"header of line {rows[0].line}. Save them as one table, with a column that tells "
                "them apart, or select one with ",
                Option("skip"),
                " and ",
                Option("skip_footer"),
                ".",
            )
