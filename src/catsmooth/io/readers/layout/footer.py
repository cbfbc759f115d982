"""Detecting footnotes and a total row below a table."""

import re
from collections.abc import Sequence

from catsmooth.data.labels import format_label_list
from catsmooth.errors import DataError, Option
from catsmooth.io.readers.blocks import Row, TableLayout
from catsmooth.io.totals import LastRowKind, classify_last_row

# A horizontal rule, a caption such as "Source: ...", a footnote symbol, or a sentence.
_NOTE_TEXT = re.compile(r"[-=_*`]{3,}$|.*\w ?[:\N{FULLWIDTH COLON}](\s|$)|[*†©#(\[].* |(\S+ ){7}")


def drop_trailing_notes(rows: Sequence[Row]) -> Sequence[Row]:
    """Return `rows` without final one-field notes, which may outnumber a short table's rows."""
    last_index = max((index for index, row in enumerate(rows) if len(row.cells) > 1), default=0)
    if last_index < 2 or last_index + 1 == len(rows):
        return rows
    next_row = rows[last_index + 1]
    is_note = next_row.follows_blank or _NOTE_TEXT.match(next_row.cells[0])
    return rows[: last_index + 1] if is_note else rows


def find_note_rows(rows: Sequence[Row], layout: TableLayout, *, is_file_end: bool) -> list[Row]:
    """Return each run of note-shaped rows whose first row has the text of a note.

    Args:
        is_file_end: Whether `rows` ends the file. Only the final run needs no blank row above it.
    """
    if len(layout.column_indices) < 2:
        return []
    shape_mask = [has_note_shape(row, layout) for row in rows]
    final_run_length = [*reversed(shape_mask), False].index(False) if is_file_end else 0
    notes, is_in_run = [], False
    for index, (row, has_shape) in enumerate(zip(rows, shape_mask, strict=True)):
        may_start = index >= len(rows) - final_run_length or row.follows_blank
        is_in_run = has_shape and (is_in_run or (may_start and _has_note_text(row, layout)))
        if is_in_run:
            notes.append(row)
    return notes


def has_note_shape(row: Row, layout: TableLayout) -> bool:
    """Return whether `row` is misaligned, fills only its first cell, or is a caption."""
    first_cell, *later_cells = layout.select_cells(row.cells) or [""]
    is_caption = (
        row.follows_blank
        and len(later_cells) > 3
        and not any(later_cells[1:])
        and " " in later_cells[0]
    )
    return (
        not layout.is_aligned(row.cells)
        or not any(later_cells)
        or first_cell.endswith(":")
        or is_caption
    )


def _has_note_text(row: Row, layout: TableLayout) -> bool:
    """Return whether the text of `row` can start a run of notes."""
    text = next(filter(None, row.cells), "")
    # A prefix of another row's first cell is a label, or the remainder of a truncated row.
    similar_rows = [cells for cells in layout.body if cells[0].startswith(text)]
    if len(similar_rows) > (layout.select_cells(row.cells) in similar_rows):
        return False
    if _NOTE_TEXT.match(text):
        return True
    if row.follows_blank:
        return any(" " in cell for cell in row.cells[:2]) or " " in text
    return len(row.cells) == 1 and text.count(" ") > 1


def is_total_row(row: Row, layout: TableLayout, name: str) -> bool:
    """Return whether `row`, the last row of the table, is a total.

    Raises:
        DataError: If it holds a column sum but is not labeled as a total.
    """
    cells = layout.select_cells(row.cells)
    earlier_rows = layout.body[:-1] if layout.is_complete else layout.body
    kind = classify_last_row(cells, earlier_rows, is_complete=layout.is_complete)
    if kind is LastRowKind.AMBIGUOUS:
        raise DataError(
            f"{name}, line {row.line} ({format_label_list(cells)}) holds the sum of the rows above "
            "it. If it is a total, pass ",
            Option("skip_footer", 1),
            ", counting any notes below it too. If it is data, pass ",
            Option("skip_footer", 0),
            ".",
        )
    return kind is LastRowKind.TOTAL
