"""Splitting delimited text into blocks of records."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import IO

from catsmooth.data.factors import assign_codes
from catsmooth.data.limits import MAX_LINE_CHARACTERS
from catsmooth.errors import DataError, Option
from catsmooth.io.readers.blocks import EMPTY_ROW, MalformedRecord, RecordBlock, is_blank


def split_records(
    stream: IO[str], name: str, offset: int, block_size: int, *, delimiter: str, strict: bool
) -> Iterator[RecordBlock]:
    """Yield the records after the first `offset` lines, about `block_size` characters at a time.

    Args:
        name: The name of the file in error messages.
        strict: Whether `csv` reports misplaced quotation marks.
    """
    create_reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True, strict=strict)
    strip_padding = partial(_strip_quote_padding, delimiter=delimiter)
    remaining_lines, line = _read_lines(stream), 1
    try:
        for _ in islice(remaining_lines, offset):
            line += 1
        while text := stream.read(block_size):
            text = strip_padding(text + stream.readline(MAX_LINE_CHARACTERS))
            lines = io.StringIO(text, "").readlines()
            if len(lines[-1]) >= MAX_LINE_CHARACTERS:
                line += len(lines) - 1
                raise _build_line_length_error()
            if block := _parse_distinct_lines(lines, line, create_reader):
                line += len(lines)
                yield block
                continue
            # Parse record by record. The last record may continue beyond `lines`.
            first_line, records, start_lines = line, [], []
            reader = create_reader(chain(lines, map(strip_padding, remaining_lines)))
            while reader.line_num < len(lines):
                try:
                    records.append(_normalize_blank_row(next(reader), lines[line - first_line]))
                except csv.Error as error:
                    is_multiline = first_line + reader.line_num > line + 1
                    if is_multiline or "expected after" not in str(error):
                        raise
                    records.append(MalformedRecord([lines[line - first_line].strip()]))
                start_lines.append(line)
                line = first_line + reader.line_num
            yield RecordBlock.from_rows(records, start_lines)
    except csv.Error as error:
        raise DataError(
            f"{name}, line {line} cannot be read ({error}). Check its quotation marks and line "
            "ends, or set ",
            Option("delimiter"),
            ".",
        ) from None


def _strip_quote_padding(text: str, delimiter: str) -> str:
    """Return `text` without the spaces after quoted fields. `csv` skips only those before them."""
    separators = rf"[{re.escape(delimiter)}\r\n]"
    padding = rf" +(?={separators}|\Z)"
    if delimiter == " " or '"' not in text or not re.search(f'"{padding}', text):
        return text
    return re.sub(rf'((?:^|(?<={separators})) *+"(?:[^"]|"")*+")(?:{padding})?', r"\1", text)


def _parse_distinct_lines(
    lines: list[str], first_line: int, parse_lines: Callable[[Iterable[str]], Iterable[list[str]]]
) -> RecordBlock | None:
    """Return a block with each distinct line parsed once, or None unless each is a full record."""
    distinct_lines, record_indices = assign_codes(lines)
    try:
        # An unclosed quote consumes the next line, so a sentinel exposes one in the last line.
        *records, _ = parse_lines(chain(distinct_lines, ["\n"]))
    except csv.Error:
        return None
    if len(records) < len(distinct_lines):
        return None
    if not all(records) or not all(map(str.strip, map(itemgetter(0), records))):
        records = list(map(_normalize_blank_row, records, distinct_lines, strict=True))
    return RecordBlock(records, record_indices, range(first_line, first_line + len(lines)))


def _normalize_blank_row(cells: list[str], text: str) -> list[str]:
    """Return `cells`, or no cells if they are blank. A quoted first field marks a row of data."""
    if text[0] == '"' or not is_blank(cells):
        return cells
    return EMPTY_ROW if len(cells) > 1 else []


def _read_lines(stream: IO[str]) -> Iterator[str]:
    """Yield the lines of `stream`, raising `csv.Error` for one that exceeds the length limit."""
    for line in iter(partial(stream.readline, MAX_LINE_CHARACTERS), ""):
        if len(line) == MAX_LINE_CHARACTERS:
            raise _build_line_length_error()
        yield line


def _build_line_length_error() -> csv.Error:
    """Return the error for a line that exceeds the length limit."""
    return csv.Error(f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
