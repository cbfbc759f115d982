"""Writing formatted xlsx workbooks row by row. Text is never stored as a formula."""

import math
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from datetime import date, time
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.styles.cell_style import StyleArray
from openpyxl.utils import get_column_letter
from openpyxl.utils.exceptions import IllegalCharacterError
from openpyxl.worksheet.page import PageMargins

from catsmooth.data.labels import to_python_scalar
from catsmooth.errors import DataError, LimitError, OptionError
from catsmooth.io.batches import Batch
from catsmooth.io.readers.datafile import PathName

_MAX_SHEET_ROWS = 1_048_576
_MAX_SHEET_COLUMNS = 16_384
_MAX_EXACT_NUMBER = 1e15  # Excel keeps 15 significant digits.
_CREATOR = "catsmooth"
_BORDER = Side("thin", color="B8C1CB")
# Column widths, in characters.
_MIN_WIDTH = 10
_MAX_WIDTH = 45
_TOPIC_WIDTH = 16
_NOTE_WIDTH = 100
_WIDTH_SAMPLE_ROWS = 1000
_MAX_PORTRAIT_COLUMNS = 8
_COLUMNS_PER_PAGE = 14
LINE_HEIGHT = 13.5  # In points.


type CellValue = Any
"""An openpyxl cell, or a Python value to be stored in one."""


class CellStyle(NamedTuple):
    """The font, fill, alignment and borders of a cell. Colors are hexadecimal `RRGGBB`."""

    number_format: str | None = None
    is_bold: bool = False
    size: float = 10
    color: str = "1F2933"
    fill: str | None = None
    horizontal: str | None = None
    vertical: str = "top"
    is_wrapped: bool = False
    has_left_border: bool = False
    has_top_border: bool = False


HEADER_STYLE = CellStyle(is_bold=True, color="FFFFFF", fill="1565A7", vertical="bottom")


class SheetWriter:
    """Appends rows to a new worksheet. Configure `sheet` before appending the first row."""

    def __init__(self, book: Workbook, name: str, widths: Sequence[float] = ()) -> None:
        self.sheet, self.row_count = book.create_sheet(name), 0
        self._styles: dict[CellStyle, StyleArray] = {}
        for index, width in enumerate(widths, 1):
            self.sheet.column_dimensions[get_column_letter(index)].width = width

    def fit_to_pages(self, page_count: int = 1, *, is_landscape: bool = False) -> None:
        """Scale the sheet so that its width prints on `page_count` pages."""
        setup = self.sheet.page_setup
        self.sheet.sheet_properties.pageSetUpPr.fitToPage = True
        setup.fitToWidth, setup.fitToHeight = page_count, 0
        setup.orientation = "landscape" if is_landscape else "portrait"
        self.sheet.page_margins = PageMargins(0.5, 0.5, 0.6, 0.75, footer=0.35)
        self.sheet.oddFooter.center.text = "Page &P of &N"

    def make_cell(self, value: CellValue, style: CellStyle | None = None) -> CellValue:
        """Return a cell for `value`, or the value itself if it needs no style. NaN is empty."""
        value = to_python_scalar(value)
        value = None if value != value else value
        is_native = (
            value is None
            or (type(value) in (int, float) and math.fabs(value) < _MAX_EXACT_NUMBER)
            or (isinstance(value, bool | date | time) and getattr(value, "tzinfo", None) is None)
        )
        if is_native and style is None:
            return value
        cell = WriteOnlyCell(self.sheet, value if is_native else str(value))
        if not is_native:
            cell.data_type = "s"  # A string, even if it starts with "=".
        if style is not None:
            # Assigning fonts and fills hashes them each time, which would dominate the run time.
            if style not in self._styles:
                self._styles[style] = self._register_style(style)
            cell._style = copy(self._styles[style])
        return cell

    def _register_style(self, style: CellStyle) -> StyleArray:
        """Add `style` to the workbook, and return its reusable style indices."""
        cell = WriteOnlyCell(self.sheet)
        cell.font = Font("Calibri", style.size, style.is_bold, color=style.color)
        cell.alignment = Alignment(style.horizontal, style.vertical, wrap_text=style.is_wrapped)
        cell.border = Border(
            left=_BORDER if style.has_left_border else Side(),
            top=_BORDER if style.has_top_border else Side(),
        )
        cell.number_format = style.number_format or "General"
        if style.fill:
            cell.fill = PatternFill("solid", fgColor=style.fill)
        return cell._style

    def append_row(self, cells: Sequence[CellValue] = (), height: float | None = None) -> None:
        """Append a row, with a `height` in points. Raise `LimitError` if it does not fit."""
        self.row_count += 1
        if self.row_count > _MAX_SHEET_ROWS or len(cells) > _MAX_SHEET_COLUMNS:
            raise LimitError(
                f"A sheet holds at most {_MAX_SHEET_ROWS:,} rows and {_MAX_SHEET_COLUMNS:,} "
                "columns. Write CSV or Parquet."
            )
        if height is not None:
            self.sheet.row_dimensions[self.row_count].height = height
        self.sheet.append(list(cells))


def estimate_text_height(text: str, width: float) -> float:
    """Return the approximate height in points of `text`, wrapped at `width` characters."""
    return LINE_HEIGHT * max(1, math.ceil(len(text) / width))


@contextmanager
def create_workbook(path: Path) -> Iterator[Workbook]:
    """Yield an empty workbook, which is saved at `path` if the block succeeds."""
    book = Workbook(write_only=True)
    book.properties.creator = _CREATOR
    try:
        yield book
    except IllegalCharacterError:
        raise DataError("xlsx cannot hold a label's control characters. Write CSV.") from None
    finally:
        for sheet in book.worksheets:
            sheet.close()
    book.save(path)


def check_workbook_path(path: PathName) -> None:
    """Raise `OptionError` unless `path` is an .xlsx file that is new, empty or from catsmooth."""
    target = Path(path).expanduser()
    if target.suffix.lower() != ".xlsx":
        raise OptionError(f"A workbook's name must end in .xlsx, unlike {os.fspath(path)!r}.")
    if not target.is_file() or not target.stat().st_size:
        return
    with suppress(BadZipFile, KeyError, OSError), ZipFile(target) as archive:
        if f">{_CREATOR}</dc:creator>".encode() in archive.read("docProps/core.xml"):
            return
    raise OptionError(
        f"{os.fspath(path)} exists and catsmooth did not write it, so it may hold data. Write to "
        "another file, or delete it first."
    )


def write_notes(book: Workbook, name: str, notes: Sequence[tuple[str, str]]) -> None:
    """Add a worksheet called `name`, with one row for each `(topic, text)` pair in `notes`."""
    writer = SheetWriter(book, name, [_TOPIC_WIDTH, _NOTE_WIDTH])
    writer.sheet.sheet_view.showGridLines = False
    writer.fit_to_pages(is_landscape=True)
    for topic, text in notes:
        cells = [
            writer.make_cell(topic, CellStyle(is_bold=True)),
            writer.make_cell(text, CellStyle(is_wrapped=True)),
        ]
        writer.append_row(cells, estimate_text_height(text, _NOTE_WIDTH) + 6)


@dataclass(frozen=True)
class TableFormat:
    """The formatting of a table in a workbook.

    Attributes:
        number_formats: Excel number formats, by column name.
        notes: `(topic, text)` pairs for a second worksheet.
    """

    number_formats: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[tuple[str, str]] = ()


def write_workbook(batches: Iterable[Batch], path: Path, table_format: TableFormat | None) -> None:
    """Write the rows under a frozen header, on a first sheet that reads back unchanged."""
    table_format = table_format or TableFormat()
    with create_workbook(path) as book:
        writer = SheetWriter(book, "catsmooth")
        styles: list[CellStyle | None] = []
        for batch in batches:
            columns = batch.decode_columns()
            if not writer.row_count:
                _write_header(writer, batch, columns)
                formats = (
                    table_format.number_formats.get(name) if isinstance(name, str) else None
                    for name in batch.names
                )
                styles = [
                    None if code is None else CellStyle(code, size=11, vertical="bottom")
                    for code in formats
                ]
            for row in zip(*columns, strict=True):
                writer.append_row(list(map(writer.make_cell, row, styles, strict=True)))
        if table_format.notes:
            write_notes(book, "Notes", table_format.notes)


def _write_header(writer: SheetWriter, batch: Batch, columns: Sequence[Sequence[Hashable]]) -> None:
    """Write the header row, and set the column widths and the print layout from `columns`."""
    sheet, label_count, cells = writer.sheet, len(batch.factors.labels), []
    for index, name in enumerate(map(str, batch.names[: _MAX_SHEET_COLUMNS + 1])):
        texts = [
            name,
            *map(str, columns[index][:_WIDTH_SAMPLE_ROWS] if index < label_count else ()),
        ]
        width = min(max(_MIN_WIDTH, *(len(text) + 3 for text in texts)), _MAX_WIDTH)
        sheet.column_dimensions[get_column_letter(index + 1)].width = width
        style = HEADER_STYLE._replace(horizontal="left" if index < label_count else "right")
        cells.append(writer.make_cell(name, style))
    sheet.freeze_panes, sheet.print_title_rows = "A2", "1:1"
    writer.fit_to_pages(
        math.ceil(len(cells) / _COLUMNS_PER_PAGE), is_landscape=len(cells) > _MAX_PORTRAIT_COLUMNS
    )
    writer.append_row(cells)
