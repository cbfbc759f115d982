"""The Excel format of a tab book: sheets for the contents, the tables and the method."""

import math
import os
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from openpyxl.utils import get_column_letter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.hyperlink import Hyperlink
from openpyxl.worksheet.pagebreak import Break

from catsmooth.estimation.tab_book.layout import BannerTable
from catsmooth.io.writers.atomic import write_atomically
from catsmooth.io.writers.workbooks import (
    HEADER_STYLE,
    LINE_HEIGHT,
    CellStyle,
    SheetWriter,
    check_workbook_path,
    create_workbook,
    estimate_text_height,
    write_notes,
)

if TYPE_CHECKING:
    from catsmooth.report.tab_book import TabBook

# Column widths, in characters.
_LABEL_WIDTH = 36
_MIN_COLUMN_WIDTH = 7.5
_MAX_COLUMN_WIDTH = 14
_CONTENTS_WIDTH = 90
# The width in characters of a landscape page at a scale of about 70%, and its height over width.
_PAGE_WIDTH = 170
_PAGE_ASPECT_RATIO = 0.62
_POINTS_PER_CHARACTER = 5.6
_MAX_TITLE_COLUMNS = 10
_TITLE_STYLE = CellStyle(is_bold=True, size=11, color="1565A7", is_wrapped=True)
_NOTE_STYLE = CellStyle(color="5F6B7A", size=9)
_LETTER_STYLE = CellStyle(
    is_bold=True, size=9, color="B34D00", horizontal="center", is_wrapped=True
)
_ROW_STYLES = {
    "base": CellStyle("#,##0", color="5F6B7A", fill="F4F6F8"),
    "answer": CellStyle("0%", has_top_border=True),
    "net": CellStyle("0%", is_bold=True, has_top_border=True),
    "mean": CellStyle("#,##0.00", is_bold=True, has_top_border=True),
}


def write_tab_book(book: TabBook, path: str | os.PathLike[str]) -> None:
    """Write `book` atomically as an .xlsx file."""
    check_workbook_path(path)
    with write_atomically(path) as temporary_path, create_workbook(temporary_path) as workbook:
        contents = SheetWriter(workbook, "Contents", [10, _CONTENTS_WIDTH, 10])
        max_word_length = max(len(word) for text in book.column_labels for word in text.split(" "))
        width = min(max(_MIN_COLUMN_WIDTH, max_word_length + 1.5), _MAX_COLUMN_WIDTH)
        widths = [_LABEL_WIDTH] + [width] * book.banner.offsets[-1]
        tables_sheet = SheetWriter(workbook, "Tables", widths)
        first_rows = _TablesSheetWriter(book, tables_sheet, width).write_tables()
        _write_contents(book, contents, first_rows)
        write_notes(workbook, "Method", book.method_notes)


def _write_contents(book: TabBook, writer: SheetWriter, first_rows: list[int]) -> None:
    """Write the table of contents, with a link to the first row of each table."""
    make_cell = writer.make_cell
    writer.sheet.sheet_view.showGridLines = False
    writer.sheet.freeze_panes = "A5"
    writer.fit_to_pages()
    banner_titles = ", ".join(title for title, _ in book.column_groups)
    writer.append_row([make_cell(book.title, _TITLE_STYLE._replace(size=15, is_wrapped=False))], 22)
    subtitle = (
        f"{book.options.figures.capitalize()} figures, by {banner_titles}. See the Method sheet."
    )
    writer.append_row([make_cell(subtitle, _NOTE_STYLE)])
    writer.append_row()
    base_header = make_cell("Base", HEADER_STYLE._replace(horizontal="right"))
    writer.append_row(
        [make_cell("Table", HEADER_STYLE), make_cell("Question", HEADER_STYLE), base_header]
    )
    for number, (table, row) in enumerate(zip(book, first_rows, strict=True), 1):
        title = book.get_table_title(table)
        link = make_cell(title, CellStyle(color="1565A7", is_wrapped=True))
        link.row, link.column = writer.row_count + 1, 2
        link.hyperlink = Hyperlink("", location=f"Tables!A{row}")
        cells = [
            make_cell(number, CellStyle(horizontal="left")),
            link,
            make_cell(table.base[0], CellStyle("#,##0")),
        ]
        writer.append_row(cells, estimate_text_height(title, _CONTENTS_WIDTH))


class _TablesSheetWriter:
    """Writes all tables to one sheet, below a frozen banner. Heights are in points."""

    def __init__(self, book: TabBook, writer: SheetWriter, column_width: float) -> None:
        self.book = book
        self.writer = writer
        self.column_width = column_width
        self.column_count = book.banner.offsets[-1]
        self.group_start_mask = [
            index in (0, *book.banner.offsets) for index in range(self.column_count)
        ]
        self.columns_per_page = min(
            self.column_count, int((_PAGE_WIDTH - _LABEL_WIDTH) / column_width)
        )

    def write_tables(self) -> list[int]:
        """Write the banner and the tables, and return the row at which each table starts."""
        writer, sheet = self.writer, self.writer.sheet
        sheet.sheet_view.showGridLines = False
        sheet.freeze_panes = "B4"
        sheet.print_title_rows = "1:3"
        sheet.print_title_cols = "A:A"
        page_count = math.ceil(self.column_count / self.columns_per_page)
        writer.fit_to_pages(page_count, is_landscape=True)
        page_width = _LABEL_WIDTH + self.column_width * math.ceil(self.column_count / page_count)
        # The banner is repeated on every printed page.
        banner_height = self._write_banner()
        page_height = (
            max(page_width, 125) * _POINTS_PER_CHARACTER * _PAGE_ASPECT_RATIO - banner_height
        )
        first_rows = []
        used_height = 0.0
        for number, table in enumerate(self.book, 1):
            first_rows.append(writer.row_count + 1)
            height = self._write_table(number, table)
            if used_height and used_height + height > page_height:
                sheet.row_breaks.append(Break(first_rows[-1] - 1))
                used_height = 0
            used_height += height
        return first_rows

    def _append_row(
        self,
        label: str,
        label_style: CellStyle,
        values: Sequence[float | str | None],
        style: CellStyle,
        height: float,
    ) -> float:
        """Append a label and a value in each column, and return `height`."""
        style = style._replace(horizontal="center")
        group_start_style = style._replace(has_left_border=True)
        cells = [
            self.writer.make_cell(value, group_start_style if is_group_start else style)
            for value, is_group_start in zip(values, self.group_start_mask, strict=True)
        ]
        self.writer.append_row([self.writer.make_cell(label or None, label_style), *cells], height)
        return height

    def _merge_cells(self, first_column: int, last_column: int) -> None:
        """Merge these columns, counted from 1, in the row that was appended last."""
        if first_column != last_column:
            row = self.writer.row_count
            first_cell = f"{get_column_letter(first_column)}{row}"
            last_cell = f"{get_column_letter(last_column)}{row}"
            self.writer.sheet.merged_cells.ranges.add(CellRange(f"{first_cell}:{last_cell}"))

    def _write_banner(self) -> float:
        """Write the rows of variable titles, level labels and letters, and return their height."""
        book = self.book
        style = HEADER_STYLE._replace(is_wrapped=True)
        text_width = self.column_width - 1

        titles: list[str | None] = [None]  # The total column has no title.
        for title, span in book.column_groups:
            titles += [title, *[None] * (span - 1)]
        height = max(
            estimate_text_height(title, span * text_width) for title, span in book.column_groups
        )
        height = min(height, 5 * LINE_HEIGHT) + 2
        corner_label = f"{book.options.figures.capitalize()} figures"
        total_height = self._append_row(corner_label, HEADER_STYLE, titles, style, height)
        for start, stop in pairwise(book.banner.offsets):
            self._merge_cells(start + 2, stop + 1)

        height = max(estimate_text_height(text, text_width) for text in book.column_labels)
        height = min(height, 6 * LINE_HEIGHT) + 2
        total_height += self._append_row("", HEADER_STYLE, book.column_labels, style, height)

        letters = [letter or None for letter in book.banner.letters]
        letter_style = style._replace(is_bold=False)
        return total_height + self._append_row("", HEADER_STYLE, letters, letter_style, LINE_HEIGHT)

    def _write_caption(self, text: str, style: CellStyle, padding: float) -> float:
        """Write `text` across the first columns of a new row, and return the row's height."""
        span = min(self.column_count, _MAX_TITLE_COLUMNS)
        # Column widths count characters of a 10-point font.
        text_width = (_LABEL_WIDTH + span * self.column_width) * 10 / style.size
        height = estimate_text_height(text, text_width) + padding
        cell = self.writer.make_cell(text, style._replace(vertical="bottom", is_wrapped=True))
        self.writer.append_row([cell], height)
        self._merge_cells(1, span + 1)
        return height

    def _write_table(self, number: int, table: BannerTable) -> float:
        """Write one table with its title and note, and return its height."""
        title = f"Table {number}: {self.book.get_table_title(table)}"
        total_height = self._write_caption(title, _TITLE_STYLE, padding=12)
        total_height += self._write_caption(self.book.get_table_note(table), _NOTE_STYLE, padding=1)
        for row in self.book.list_printed_rows(table):
            style = _ROW_STYLES[row.kind]
            label_style = style._replace(number_format=None, is_wrapped=True)
            height = estimate_text_height(row.label, _LABEL_WIDTH)
            total_height += self._append_row(row.label, label_style, row.values, style, height)
            if any(row.letters):
                letters = [text or None for text in row.letters]
                height = estimate_text_height(max(row.letters, key=len), self.column_width - 1)
                total_height += self._append_row("", _NOTE_STYLE, letters, _LETTER_STYLE, height)
        return total_height
