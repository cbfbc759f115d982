"""Reading a crosstab in long form, with one row and one count per cell."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.factors import ColumnLabels, Factor, assign_codes
from catsmooth.data.labels import as_list, format_label_list
from catsmooth.data.notes import NoteKind
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnSelection
from catsmooth.io.name_patterns import describes_non_counts
from catsmooth.io.parsing.weights import read_weight_column
from catsmooth.io.readers.grid import GridReader
from catsmooth.io.readers.layout.crosstab import (
    CORNER_NAMES,
    ZERO_TOKENS,
    CrosstabParts,
    is_count,
    split_crosstab,
)
from catsmooth.io.sources import Source, create_column_source
from catsmooth.io.totals import build_non_count_error, drop_margins


def read_crosstab(reader: GridReader, exclude: ColumnSelection = None) -> Source:
    """Return the crosstab's cells, without its totals and the columns headed by `exclude`."""
    layout = reader.layout
    if not layout.header or len(layout.column_indices) < 2 or not layout.body:
        raise DataError(
            f"{reader.name} is not a crosstab: that needs labels along the top and down the left. "
            "Leave out ",
            Option("crosstab"),
            ", or set ",
            Option("delimiter"),
            ".",
        )
    full_table = split_crosstab(layout, reader.read_all_rows())
    table = _select_count_columns(full_table, reader, as_list(exclude))
    counts = _parse_counts(table, reader.name)
    names = _name_variables(table, _find_caption(table, reader))
    factors = _build_factors(table, names, reader)
    long_table = replace(create_column_source(factors), file=reader.file)
    columns, cell_counts = drop_margins(long_table, counts)

    row_names = format_label_list(name for name in names[: table.stub_width] if name in factors)
    reader.add_note(
        NoteKind.FORMAT,
        f"{reader.name} was read as a crosstab of {row_names} by "
        f"{format_label_list(names[table.stub_width :])}"
        f"{', without its totals' if len(cell_counts) < len(counts) else ''}.",
    )
    if comment_names := layout.names[len(full_table.header_rows[0]) :]:
        note = (
            f"{reader.name}: left out {format_label_list(comment_names)}, to the right of the "
            "counts."
        )
        reader.add_note(NoteKind.SKIPPED, note)
    source, notes = create_column_source(columns), tuple(reader.notes)
    return replace(
        source, frequency_weights=cell_counts, is_table=True, notes=notes, file=reader.file
    )


def _select_count_columns(
    table: CrosstabParts, reader: GridReader, exclude: list[Hashable]
) -> CrosstabParts:
    """Return `table` without `exclude`. Raise an error for margins of error or percentages."""
    file_headers = [reader.layout.select_cells(row.cells) for row in reader.layout.header_rows]
    indices, non_count_names = list(range(table.stub_width)), []
    for index in range(table.stub_width, len(table.header_rows[0])):
        headings = [row[index] for row in (*table.header_rows, *file_headers)]
        if set(exclude).isdisjoint(headings):
            indices.append(index)
            if any(map(describes_non_counts, headings)):
                non_count_names.append(next(filter(None, headings)))
    if non_count_names:
        raise DataError(
            f"{reader.name} has columns that are headed as margins of error or percentages, which "
            "are not counts. Leave them out with ",
            Option("exclude", list(dict.fromkeys(non_count_names))),
            ".",
        )
    if len(indices) == table.stub_width:
        raise OptionError(Option("exclude"), f" names every column of counts in {reader.name}.")
    return table._replace(
        header_rows=[[row[index] for index in indices] for row in table.header_rows],
        rows=[[row[index] for index in indices] for row in table.rows],
    )


def _parse_counts(table: CrosstabParts, file_name: str) -> Floats:
    """Return the validated counts in row-major order."""
    cells = [
        "0" if cell in ZERO_TOKENS else cell
        for row in table.rows
        for cell in row[table.stub_width :]
    ]
    for cell in cells:
        if cell[0].isdigit() and not is_count(cell):
            raise build_non_count_error(file_name, cell)
    return read_weight_column(
        factorize_column(None, cells), "counts", len(cells), message_prefix=(file_name,)
    )


def _build_factors(
    table: CrosstabParts, names: list[Hashable], reader: GridReader
) -> dict[Hashable, Factor]:
    """Return each row variable and each column variable, with one code per cell."""
    header_rows, stub_width, _, rows = table
    column_count = len(header_rows[0]) - stub_width
    row_indices, column_indices = np.divmod(np.arange(len(rows) * column_count), column_count)
    axes = [([row[index] for row in rows], row_indices) for index in range(stub_width)]
    axes += [(row[stub_width:], column_indices) for row in header_rows]
    factors = {}
    for name, (texts, text_indices) in zip(names, axes, strict=True):
        if any(texts):  # An empty row or column of the sheet is not a variable.
            labels, codes = assign_codes(reader.create_codebook(None).to_labels(texts))
            factors[name] = Factor(
                ColumnLabels(tuple(labels), has_source_order=True), codes[text_indices]
            )
    return factors


def _find_caption(table: CrosstabParts, reader: GridReader) -> str:
    """Return the text directly above a single row of column labels, or "" if there is none."""
    layout = reader.layout
    if not layout.title_rows or len(table.header_rows) != 1:
        return ""
    cells = layout.select_cells(layout.title_rows[-1].cells)
    return next(filter(None, cells[table.stub_width :]), "")


def _name_variables(table: CrosstabParts, caption: str) -> list[Hashable]:
    """Return the names of the row variables, followed by those of the column variables.

    The names come from a corner cell such as `sex\\vote`, or from the cells above and below the
    corner. An unnamed variable is called "row" or "column", with a number if there are several.
    """
    header_rows, stub_width, stub_names, _ = table
    row_names = header_rows[-1][:stub_width]
    column_names = [next(filter(None, row[:stub_width]), "") for row in header_rows]
    if match := CORNER_NAMES.fullmatch(row_names[-1]):
        row_names[-1], column_names[-1] = match[1], match[2]
    elif stub_names:
        row_names = stub_names
        column_names[-1] = column_names[-1] or caption
    else:
        column_names[-1] = caption
    names: dict[Hashable, None] = {}
    for axis, axis_names in ("row", row_names), ("column", column_names):
        for number, name in enumerate(axis_names, 1):
            default_name = axis if len(axis_names) == 1 else f"{axis} {number}"
            names[f"{name} ({default_name})" if name in names else name or default_name] = None
    return list(names)
