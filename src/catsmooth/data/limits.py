"""The documented limits on input size, which are well above what real data needs."""

import gzip
import io
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO
lazy import zipfile

from catsmooth.errors import LimitError, Option

MAX_LEVELS = 20_000
# The classifier and the regressor store no array whose size is a product of level counts.
MAX_PREDICTOR_LEVELS = 1_000_000
MAX_COLUMNS = 100_000
# Above this, a float64 cannot represent every integer. It also limits the number of observations.
MAX_EXACT_INTEGER = 2**53
MAX_SPARSE_CELLS = 10**10
MAX_LINE_CHARACTERS = 1 << 24
MAX_EXPANDED_BYTES = 1 << 30
MAX_GZIP_RATIO = 500
MAX_SHEET_CELLS = 50_000_000

_GZIP_SAMPLE_BYTES = 1 << 17
_GZIP_BLOCK_BYTES = 1 << 20
_SHEET_BLOCK_BYTES = 1 << 22
# Consecutive blocks overlap, so that a cell tag on the boundary is still matched.
_SHEET_OVERLAP_BYTES = 200
# Matches the XML tag of a non-empty cell, and captures its column letters and row number.
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,7})(\d{1,10})"[^<>/]*>')
_max_levels = ContextVar("max_levels", default=MAX_LEVELS)


def get_max_levels() -> int:
    """Return the limit on a variable's number of levels in the current context."""
    return _max_levels.get()


@contextmanager
def allow_predictor_levels() -> Iterator[None]:
    """Raise the limit on a variable's levels to `MAX_PREDICTOR_LEVELS`, in this thread."""
    with _max_levels.set(MAX_PREDICTOR_LEVELS):
        yield


def check_level_count(name: Hashable, level_count: int) -> None:
    """Raise `LimitError` if `level_count` exceeds the limit for the column `name`."""
    if level_count > get_max_levels():
        raise LimitError(
            f"Column {name!r} has more levels than the limit, {get_max_levels():,}. If it is an "
            "identifier, leave it out with ",
            Option("exclude"),
            ".",
        )


def check_column_count(column_count: int) -> None:
    """Raise `LimitError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise LimitError(
            f"The data has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Keep fewer, and check that observations are in rows."
        )


def check_sparse_size(row_count: int, column_count: int) -> None:
    """Raise `LimitError` if a sparse matrix of this shape is too large to encode densely."""
    if row_count * column_count > MAX_SPARSE_CELLS:
        raise LimitError(
            f"The sparse matrix has {row_count:,} by {column_count:,} cells, and each takes a "
            f"byte once encoded; the limit is {MAX_SPARSE_CELLS:,}. Keep fewer columns or rows."
        )


def check_gzip_expansion(path: Path, name: str) -> None:
    """Raise `LimitError` if a gzip file would expand beyond the limits.

    The compression ratio is estimated from the start of the file, at a small fixed cost.
    """
    with path.open("rb") as file:
        sample = file.read(_GZIP_SAMPLE_BYTES)
    expanded_bytes = 0
    # The sample is truncated, so errors are expected. The reader reports actual corruption.
    with gzip.open(io.BytesIO(sample)) as stream, suppress(EOFError, gzip.BadGzipFile):
        while block := stream.read1(_GZIP_BLOCK_BYTES):
            expanded_bytes += len(block)
    ratio = expanded_bytes / len(sample)
    if ratio > MAX_GZIP_RATIO and ratio * path.stat().st_size > MAX_EXPANDED_BYTES:
        raise LimitError(
            f"{name} expands {ratio:,.0f} times; past {MAX_EXPANDED_BYTES >> 30} GB the limit is "
            f"{MAX_GZIP_RATIO} times. If it really is data, unpack it first."
        )


def check_zip_expansion(member: zipfile.ZipInfo, name: str) -> None:
    """Raise `LimitError` if a member of a ZIP archive would expand beyond the limits."""
    if member.file_size > max(MAX_EXPANDED_BYTES, MAX_GZIP_RATIO * member.compress_size):
        raise LimitError(
            f"{name} unpacks to {member.file_size:,} bytes; past {MAX_EXPANDED_BYTES >> 30} GB the "
            f"limit is {MAX_GZIP_RATIO} times its size. If it really is data, unpack it first."
        )


def check_workbook_size(path: Path, name: str) -> None:
    """Raise `LimitError` if an Excel workbook would take too much memory.

    A sheet is loaded as a dense rectangle, so a single distant cell could exhaust memory.
    """
    remedy = "Delete any cells far from the table, or save the sheet as CSV."
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
            raise LimitError(
                f"{name} unpacks to more than the limit, {MAX_EXPANDED_BYTES >> 30} GB. {remedy}"
            )
        for member in filter(lambda member: "worksheets/" in member, archive.namelist()):
            with archive.open(member) as sheet:
                row_count, column_count = _measure_sheet(sheet)
            if row_count * column_count > MAX_SHEET_CELLS:
                raise LimitError(
                    f"{name} has a sheet that spans {row_count:,} rows and {column_count:,} "
                    f"columns; the limit is {MAX_SHEET_CELLS:,} cells. {remedy}"
                )


def _measure_sheet(sheet: IO[bytes]) -> tuple[int, int]:
    """Return the numbers of the last non-empty row and column in a worksheet's XML."""
    row_count = column_count = 0
    overlap = b""
    while block := sheet.read(_SHEET_BLOCK_BYTES):
        if cells := _FILLED_CELL.findall(overlap + block):
            column_letters, row_numbers = map(set, zip(*cells, strict=True))
            row_count = max(row_count, *map(int, row_numbers))
            column_count = max(column_count, *map(_parse_column_letters, column_letters))
        overlap = block[-_SHEET_OVERLAP_BYTES:]
    return row_count, column_count


def _parse_column_letters(letters: bytes) -> int:
    """Return the one-based number of a spreadsheet column, such as 27 for `AA`."""
    digits = (letter - ord("A") + 1 for letter in reversed(letters))
    return sum(digit * 26**power for power, digit in enumerate(digits))
