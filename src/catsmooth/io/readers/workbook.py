"""The reader for one worksheet of an xlsx or xls workbook."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import override
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)
lazy from openpyxl import load_workbook

from catsmooth.data.labels import format_label_list
from catsmooth.data.limits import check_workbook_size
from catsmooth.data.notes import NoteKind
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.readers.base import UnreadableColumnError
from catsmooth.io.readers.blocks import EMPTY_ROW, ColumnChunk, RawCell, RecordBlock, is_blank
from catsmooth.io.readers.cells import format_cell, parse_cell
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.grid import GridReader

# A formula cell without a cached value. One that evaluated to "" has the attribute t="str".
_UNEVALUATED_FORMULA = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f\b[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)


class SheetReader(GridReader):
    """Loads one worksheet into memory with calamine, and formats its cells as text."""

    def __init__(self, name: str, path: Path, file: DataFile) -> None:
        super().__init__(name, file)
        try:
            content = path.read_bytes()
            if is_xlsx := content.startswith(b"PK"):
                check_workbook_size(path, name)
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            sheet = self._select_sheet(book)
            values = sheet.to_python(skip_empty_area=False)
            self._formula_cells = (
                _find_unevaluated_formulas(content, sheet.name, values) if is_xlsx else {}
            )
        except (CalamineError, BadZipFile, ZlibError, RuntimeError) as error:
            raise DataError(
                f"{name} is not a readable xlsx or xls workbook ({str(error).splitlines()[0]}). "
                "Save it again as xlsx or CSV."
            ) from None
        for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges or ():
            if first_column == last_column < len(values[0]):  # One label applies to several rows.
                for row in values[first_row + 1 : last_row + 1]:
                    row[first_column] = values[first_row][first_column]
        rows = (
            [cell if type(cell) is str else format_cell(cell) for cell in row] for row in values
        )
        self._text_rows = [EMPTY_ROW if is_blank(row) else row for row in rows]
        self._values: list[list[RawCell]] = values
        self._column_count = len(values[0]) if values else 0

    @override
    def read_blocks(self, offset: int, block_size: int) -> Iterator[RecordBlock]:
        row_count = 1 + block_size // (self._column_count + 1)
        for start in range(offset, len(self._text_rows), row_count):
            rows = self._text_rows[start : start + row_count]
            yield RecordBlock.from_rows(rows, range(start + 1, start + 1 + len(rows)))

    @override
    def get_text_cells(self, index: int) -> frozenset[str]:
        """Return the labels that a column stores as text, though they parse as another type."""
        column = self.layout.column_indices[index]
        texts = {row[column].strip() for row in self._values if type(row[column]) is str}
        return frozenset(text for text in texts if parse_cell(text) is not text)

    @override
    def read_all_rows(self) -> list[list[str]]:
        self._check_formulas(self.layout.column_indices)
        return super().read_all_rows()

    @override
    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
        self._check_formulas([self.layout.column_indices[index] for index in column_indices])
        return super().read_chunks(column_indices)

    def _check_formulas(self, sheet_columns: Sequence[int]) -> None:
        """Raise `UnreadableColumnError` if one of `sheet_columns` has an unevaluated formula."""
        for column, name in zip(self.layout.column_indices, self.names, strict=True):
            if column in self._formula_cells and column in sheet_columns:
                reason = f"cell {self._formula_cells[column]} holds a formula with no stored value"
                raise UnreadableColumnError(
                    f"{self.name}, {reason}. Open the workbook in a spreadsheet and save it, to "
                    "evaluate them.",
                    column=name,
                    reason=reason,
                )

    def _select_sheet(self, book: CalamineWorkbook) -> CalamineSheet:
        """Return the requested worksheet, or by default the largest visible one."""
        entries = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
        names, requested = [entry.name for entry in entries], self.file.sheet
        remedy = f" Choose one of {format_label_list(names, 30)} with ", Option("sheet"), "."
        if requested is not None or not names:
            names_by_number = {str(number): name for number, name in enumerate(names, 1)}
            name = str(requested) if requested in names else names_by_number.get(str(requested))
            if name is None:
                raise OptionError(f"{self.name} has no sheet {requested!r}.", *remedy)
            return book.get_sheet_by_name(name, load_merged_cells=True)
        sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in names]
        visible_names = {
            entry.name for entry in entries if entry.visible == SheetVisibleEnum.Visible
        }
        candidates = [sheet for sheet in sheets if sheet.width and sheet.name in visible_names]
        candidates = candidates or sheets
        largest = max(candidates, key=lambda sheet: sheet.width * sheet.height)
        # An earlier sheet makes the choice ambiguous, unless it is a single column of notes.
        if any(sheet.width > 1 for sheet in candidates[: candidates.index(largest)]):
            raise DataError(f"{self.name} has several sheets with tables.", *remedy)
        if len(candidates) > 1:
            self.add_note(
                NoteKind.SKIPPED,
                f"{self.name}: read only {largest.name!r} of {format_label_list(names)}.",
            )
        return largest


def _find_unevaluated_formulas(
    content: bytes, sheet_name: str, values: list[list[RawCell]]
) -> dict[int, str]:
    """Return the address of each column's first formula that has no cached value.

    calamine reports such a cell as empty, so openpyxl is used to find it.
    """
    with ZipFile(io.BytesIO(content)) as archive:
        members = [member for member in archive.namelist() if "worksheets/" in member]
        if not any(_UNEVALUATED_FORMULA.search(archive.read(member)) for member in members):
            return {}

    def is_empty(row: int, column: int) -> bool:
        return row >= len(values) or values[row][column : column + 1] in ([], [""])

    rows = load_workbook(io.BytesIO(content), read_only=True)[sheet_name].iter_rows()
    formulas = [cell for row in rows for cell in row if cell.data_type == "f"]
    return {
        cell.column - 1: cell.coordinate
        for cell in reversed(formulas)
        if is_empty(cell.row - 1, cell.column - 1)
    }
