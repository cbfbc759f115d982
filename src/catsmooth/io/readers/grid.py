"""The base class for text files and worksheets: grids of text that contain a table."""

import sys
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import override

from catsmooth.data.labels import format_label_list, make_names_unique
from catsmooth.data.notes import NoteKind
from catsmooth.errors import DataError, Option
from catsmooth.io.readers.base import HEAD_ROWS, Codebook, FileReader, UnreadableColumnError
from catsmooth.io.readers.blocks import (
    BLOCK_SIZE,
    EMPTY_ROW,
    ColumnChunk,
    MalformedRecord,
    RecordBlock,
    Row,
    TableLayout,
)
from catsmooth.io.readers.cells import clean_cells
from catsmooth.io.readers.layout.footer import find_note_rows, has_note_shape, is_total_row
from catsmooth.io.readers.layout.header import detect_layout
from catsmooth.io.sources import DUPLICATE_NAME_REASON
from catsmooth.text import format_count

HEAD_BLOCK_SIZE = 1 << 12
_MIN_HEAD_ROWS = 20
_MAX_HEAD_CELLS = 50_000
# The number of final rows that are searched for footnotes.
_MAX_FOOTER_ROWS = 500


@dataclass(frozen=True)
class _TextCodebook(Codebook):
    """Cleans text cells. An empty cell is missing, and so is None, which DuckDB returns for one."""

    unescapes_formulas: bool

    @override
    def to_labels(self, cells: Sequence[str | None]) -> tuple[Hashable, ...]:
        texts = tuple(clean_cells([cell or "" for cell in cells], unescape=self.unescapes_formulas))
        if all(texts) and self.missing_codes.isdisjoint(texts):
            return texts
        return tuple([None if text in self.missing_codes else text or None for text in texts])


class GridReader(FileReader):
    """Reads a table from rows of text, skipping titles, blank rows, footnotes and a total row.

    Attributes:
        unescapes_formulas: Whether the apostrophes that `escape_formulas` adds are removed.
        has_quoted_header: Whether the quoting of the first row shows that it is a header.
    """

    unescapes_formulas = False
    has_quoted_header = False

    @abstractmethod
    def read_blocks(self, offset: int, block_size: int) -> Iterator[RecordBlock]:
        """Yield the records after `offset` lines, about `block_size` cells or characters each."""

    @cached_property
    def layout(self) -> TableLayout:
        """The position of the table. Detecting it adds a note on each skipped part."""
        rows = self.clean_rows(self.read_blocks(self.file.skip or 0, HEAD_BLOCK_SIZE))
        head = list(islice(rows, self.file.skip_after_header or 0)) + take_head_rows(rows)
        layout = detect_layout(
            head,
            self.file,
            self.name,
            is_complete=next(rows, None) is None,
            has_quoted_header=self.has_quoted_header,
        )
        if layout.title_rows:
            self.add_note(
                NoteKind.SKIPPED,
                f"{self.name}: skipped the lines above the table "
                f"({format_label_list(filter(None, layout.title_rows[0].cells), 2)}).",
            )
        for row in layout.header_rows[1:]:
            self.add_note(
                NoteKind.SKIPPED,
                f"{self.name}: skipped line {row.line}, under the header "
                f"({format_label_list(filter(None, row.cells), 2)}).",
            )
        if not layout.header and self.file.header is None:
            self.add_note(
                NoteKind.FORMAT, f"{self.name} has no header, so its columns are named 0, 1, ..."
            )
        return layout

    @cached_property
    @override
    def names(self) -> list[Hashable]:
        return make_names_unique(self.layout.names)

    @override
    def check_columns(self, column_indices: Sequence[int]) -> None:
        names = self.layout.names
        name_counts = Counter(names)
        for index in column_indices:
            if name_counts[names[index]] > 1:
                # Numbers under a duplicate name may be counts below a two-row header.
                is_numeric = all(cell[:1].isdigit() for cell in self.read_head_cells(index))
                raise UnreadableColumnError(
                    f"Several columns are named {names[index]!r} in {self.name}, line "
                    f"{self.layout.header_rows[0].line} ({format_label_list(names)}), which was "
                    "taken as the header. Rename them. If the header is further down, or has two "
                    "rows, name the lines above its last row in ",
                    Option("skip"),
                    ".",
                    column=self.names[index],
                    reason="" if is_numeric else DUPLICATE_NAME_REASON,
                )

    @override
    def create_codebook(self, index: int | None) -> Codebook:
        return _TextCodebook(self.get_missing_codes(index), self.unescapes_formulas)

    @override
    def read_head_cells(self, index: int) -> Sequence[str]:
        return [cells[index] for cells in self.layout.body]

    @override
    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
        field_indices = [self.layout.column_indices[index] for index in column_indices]
        for block in self._read_data_blocks(include_totals=False):
            columns = list(zip(*block.records, strict=False))  # Rows may end in empty cells.
            selected_columns = [columns[index] for index in field_indices]
            yield ColumnChunk(selected_columns, block.record_indices, block.lines)

    def read_all_rows(self) -> list[list[str]]:
        """Return the cleaned cells of every row of data, including a total row."""
        rows = self.clean_rows(self._read_data_blocks(include_totals=True))
        return [self.layout.select_cells(row.cells) for row in rows]

    def clean_rows(self, blocks: Iterable[RecordBlock]) -> Iterator[Row]:
        """Yield the non-blank rows of `blocks`, with their cells cleaned."""
        follows_blank = False
        for block in blocks:
            for line, cells in zip(block.lines, block.expand_rows(), strict=True):
                if cells:
                    texts = list(clean_cells(cells, unescape=self.unescapes_formulas))
                    yield Row(line, texts, follows_blank)
                follows_blank = not cells

    def find_footer(
        self, last_blocks: Sequence[RecordBlock], *, include_totals: bool = False
    ) -> list[Row]:
        """Return the final rows that are not data. With `include_totals`, a total row is data."""
        if self.file.skip_footer is not None:
            return self._get_last_rows(last_blocks, self.file.skip_footer)
        layout, rows = self.layout, self._get_last_rows(last_blocks, 1)
        if rows and has_note_shape(rows[-1], layout):
            rows = self._get_last_rows(last_blocks, _MAX_FOOTER_ROWS)
        note_lines = {row.line for row in find_note_rows(rows, layout, is_file_end=True)}
        footer: list[Row] = []
        while rows and rows[-1].line in note_lines:
            footer.insert(0, rows.pop())
        if rows and not include_totals and is_total_row(rows[-1], layout, self.name):
            footer.insert(0, rows[-1])
        return footer

    def report_blank_rows(self, row_count: int) -> None:
        """Add a note that `row_count` blank rows were skipped, unless there were none."""
        if row_count:
            self.add_note(
                NoteKind.SKIPPED, f"{self.name}: skipped {format_count(row_count, 'empty row')}."
            )

    def _get_last_rows(self, blocks: Sequence[RecordBlock], row_count: int) -> list[Row]:
        """Return the last `row_count` non-blank rows of `blocks`, without cleaning the others."""
        tail_blocks: list[RecordBlock] = []
        remaining = row_count + 1  # The extra row determines `follows_blank` for the first one.
        for block in reversed(blocks):
            row_indices = block.find_nonblank_rows()
            start = int(row_indices[-remaining]) if len(row_indices) >= remaining else 0
            tail_blocks.insert(0, block.select_rows(range(start, len(block.record_indices))))
            if (remaining := remaining - len(row_indices)) <= 0:
                break
        return list(self.clean_rows(tail_blocks))[-row_count:] if row_count else []

    def _read_data_blocks(self, *, include_totals: bool) -> Iterator[RecordBlock]:
        """Yield the rows of data. The last blocks are buffered until the footer is known."""
        buffer: deque[RecordBlock] = deque()
        row_counts: deque[int] = deque()
        max_footer_rows = self.file.skip_footer or _MAX_FOOTER_ROWS
        blank_row_count = 0
        block_size = self.settings.block_size or BLOCK_SIZE
        for block in self.read_blocks(self.layout.data_offset, block_size):
            buffer.append(block)
            row_counts.append(len(block.find_nonblank_rows()))
            blank_row_count += len(block.record_indices) - row_counts[-1]
            while sum(row_counts) - row_counts[0] > max_footer_rows:
                row_counts.popleft()
                yield from self._filter_block(buffer.popleft(), self.layout.note_lines)
        footer = self.find_footer(buffer, include_totals=include_totals)
        skipped_lines = self.layout.note_lines | {row.line for row in footer}
        # Empty rows between the last row of data and the footer are not data.
        nonblank_lines = {
            block.lines[index]
            for block in buffer
            for index in block.find_nonblank_rows()[-max_footer_rows - 1 :]
        }
        last_line = max(nonblank_lines - skipped_lines, default=0) if footer else sys.maxsize
        for block in buffer:
            yield from self._filter_block(block, skipped_lines, last_line)
        self.report_blank_rows(0 if self.keeps_empty_rows else blank_row_count)
        if skipped_lines:
            example = f" ({format_label_list(filter(None, footer[0].cells), 2)})" if footer else ""
            self.add_note(
                NoteKind.SKIPPED,
                f"{self.name}: skipped {format_count(len(skipped_lines), 'row')} of notes or "
                f"totals, from line {min(skipped_lines)}{example}.",
            )

    def _filter_block(
        self, block: RecordBlock, skipped_lines: frozenset[int], last_line: int = sys.maxsize
    ) -> Iterator[RecordBlock]:
        """Yield the validated block without blank rows and `skipped_lines`, if any row remains.

        With `keeps_empty_rows`, the empty rows up to `last_line` are retained.
        """
        if not all(block.records) or any(line in block.lines for line in skipped_lines):
            width, row_indices = self.layout.width, []
            for index, (line, cells) in enumerate(
                zip(block.lines, block.expand_rows(), strict=True)
            ):
                is_empty_row = cells is EMPTY_ROW or width == 1
                is_data = cells or (self.keeps_empty_rows and is_empty_row and line <= last_line)
                if is_data and line not in skipped_lines:
                    row_indices.append(index)
            block = block.select_rows(row_indices)
            block = block._replace(records=[cells or [""] * width for cells in block.records])
        if block.records:
            self._validate_block(block)
            yield block

    def _validate_block(self, block: RecordBlock) -> None:
        """Raise `DataError` for the first malformed record, misaligned row or repeated header."""
        layout, records = self.layout, block.records
        header = layout.header if self.file.header is None and layout.width > 1 else []
        widths = {len(layout.column_indices), layout.width, *map(len, records)}
        is_malformed = layout.width == 1 and MalformedRecord in map(type, records)
        if len(widths) == 1 and header not in records and not is_malformed:
            return
        message: tuple[str | Option, ...]
        for record_index, cells in enumerate(records):
            if isinstance(cells, MalformedRecord):
                message = (
                    f"has a quotation mark inside a quoted field ({format_label_list(cells)}). "
                    "Double that mark, or set ",
                    *(Option("delimiter"), " or ", Option("skip_footer")),
                )
            elif not layout.is_aligned(cells):
                message = (
                    f"has {format_count(len(cells), 'field')} ({format_label_list(cells)}), which "
                    f"do not line up with the {len(layout.column_indices)} columns "
                    f"({format_label_list(layout.names)}). Correct the line and quote labels that "
                    "hold the delimiter, or set ",
                    *(Option("delimiter"), ", ", Option("skip"), " or ", Option("skip_footer")),
                )
            elif cells == header and not cells[0].isdigit():
                message = (
                    "repeats the first row. Remove it if it is a header; if it is data, pass ",
                    *(Option("header", True), " or ", Option("header", False)),
                )
            else:
                continue
            line = block.lines[int((block.record_indices == record_index).argmax())]
            raise DataError(f"{self.name}, line {line} ", *message, ".")


def take_head_rows(rows: Iterator[Row]) -> list[Row]:
    """Return the first `HEAD_ROWS` rows for layout detection, or fewer if they have many cells."""
    head: list[Row] = []
    for row in islice(rows, HEAD_ROWS):
        head.append(row)
        if len(head) > _MIN_HEAD_ROWS and len(head) * len(row.cells) > _MAX_HEAD_CELLS:
            break
    return head
