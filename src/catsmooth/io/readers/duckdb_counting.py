"""Counting the rows of a large text file with DuckDB.

DuckDB only splits lines and groups rows. If it meets a row that the Python reader might treat as
anything but data, `DuckDBFallbackError` is raised and the Python reader takes over.
"""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
lazy import duckdb
lazy import pyarrow as pa

from catsmooth.io.readers.blocks import CountedRows, TableLayout, compute_batch_size
from catsmooth.io.readers.cells import clean_cells
from catsmooth.io.readers.settings import ReaderSettings
lazy from catsmooth.io.readers.arrow import ArrowCells

type _Connection = duckdb.DuckDBPyConnection

_MAX_COLUMNS = 200
# The initial rows from which `_has_many_duplicates` decides whether to group.
_SAMPLE_ROWS = 200_000
# Matches the text that `str.strip` reduces to an empty string.
_WHITESPACE_PATTERN = r"[\s\pZ\x0b\x1c-\x1f\x85]*"
_MEMORY_LIMIT = "700MB"
# DuckDB caches its input up to the memory limit, so a streaming query gets a low one.
_STREAMING_MEMORY_LIMIT = "128MB"
_INTERRUPT_MESSAGE = re.compile("Query interrupted|^INTERRUPT", re.IGNORECASE)


class DelimitedFile(Protocol):
    """The properties of a text file that DuckDB needs in order to read it."""

    path: Path
    is_gzipped: bool
    delimiter: str
    settings: ReaderSettings

    @property
    def layout(self) -> TableLayout:
        """The position of the table in the file."""


class CountedBatch(NamedTuple):
    """One batch of DuckDB's result: the rows of data, and the number of blank rows skipped."""

    rows: CountedRows
    blank_row_count: int


class DuckDBFallbackError(Exception):
    """The Python reader must continue. Any rows already yielded are the first rows of the file."""


def count_rows(file: DelimitedFile, column_indices: Sequence[int]) -> Iterator[CountedBatch]:
    """Yield the rows of the columns at `column_indices`, with their frequencies.

    Raises:
        DuckDBFallbackError: If the file's layout or one of its rows needs the Python reader.
    """
    layout = file.layout
    has_known_start = layout.header_rows or not layout.data_offset
    if not has_known_start or not 0 < len(layout.column_indices) == layout.width <= _MAX_COLUMNS:
        raise DuckDBFallbackError
    try:
        with _open_connection() as connection:
            if not _has_expected_header(connection, file):
                raise DuckDBFallbackError
            query = _prepare_query(connection, file, column_indices)
            batch_size = file.settings.batch_size or compute_batch_size(len(column_indices))
            yield from map(_convert_batch, connection.sql(query).arrow(batch_size))
    except (duckdb.Error, RuntimeError, OSError, ValueError) as error:  # Arrow wraps some errors.
        if isinstance(error.__cause__, KeyboardInterrupt) or _INTERRUPT_MESSAGE.search(str(error)):
            raise KeyboardInterrupt from None
        raise DuckDBFallbackError from None


@contextmanager
def _open_connection() -> Iterator[_Connection]:
    """Yield a connection that loads no extensions and spills to a temporary directory."""
    with tempfile.TemporaryDirectory(prefix="catsmooth-") as spill_directory:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": _MEMORY_LIMIT,
            "temp_directory": spill_directory,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.execute("SET enable_external_file_cache = false")
            yield connection


def _quote_literal(value: str) -> str:
    """Return `value` as an SQL literal. Binding it as a parameter would import pandas."""
    return "'" + value.replace("'", "''") + "'"


def _format_fields(column_indices: Sequence[int]) -> str:
    """Return the SQL names of the columns, separated by commas."""
    return ", ".join(f"c{index}" for index in column_indices)


def _build_scan(file: DelimitedFile, *, include_header: bool = False, parallel: bool = True) -> str:
    """Return a `read_csv` call with text columns c0, c1, ... An unquoted empty field is NULL."""
    header_rows = file.layout.header_rows
    skip, header = (header_rows[-1].line - 1, not include_header) if header_rows else (0, False)
    fields = ", ".join(f"c{index}: 'VARCHAR'" for index in range(file.layout.width))
    # DuckDB treats the path as a glob, so an unescaped `g[1].csv` would read `g1.csv`.
    return f"""read_csv({_quote_literal(glob.escape(str(file.path)))}, auto_detect=false,
        skip={skip}, header={header}, parallel={parallel},
        delim={_quote_literal(file.delimiter)}, quote='"', escape='"', comment='',
        allow_quoted_nulls=false, strict_mode=true, hive_partitioning=false,
        compression='{"gzip" if file.is_gzipped else "none"}', columns={{{fields}}})"""


def _has_expected_header(connection: _Connection, file: DelimitedFile) -> bool:
    """Return whether DuckDB, which counts skipped lines differently, finds the same header."""
    if not (header_rows := file.layout.header_rows):
        return True
    rows = connection.execute(f"FROM {_build_scan(file, include_header=True)} LIMIT 1").fetchall()
    cells = list(clean_cells([cell or "" for row in rows for cell in row], unescape=True))
    return cells == file.layout.select_cells(header_rows[-1].cells)


def _has_many_duplicates(
    connection: _Connection, file: DelimitedFile, column_indices: Sequence[int]
) -> bool:
    """Return whether the first rows repeat often enough for grouping to pay."""
    fields = _format_fields(column_indices)
    sample = f"SELECT {fields} FROM {_build_scan(file)} LIMIT {_SAMPLE_ROWS}"
    query = f"SELECT count(*) FROM (SELECT DISTINCT * FROM ({sample}))"
    return connection.execute(query).fetchall()[0][0] <= file.settings.max_distinct_sample_rows


def _prepare_query(
    connection: _Connection, file: DelimitedFile, column_indices: Sequence[int]
) -> str:
    """Return a query for the grouped rows, or for the rows in file order if few are duplicates."""
    if _has_many_duplicates(connection, file, column_indices):
        # Groups are unordered, so all of them are validated before the first is yielded.
        row_query = _build_row_query(file, column_indices, parallel=True)
        group_query = _build_group_query(row_query, column_indices)
        query = _build_validated_query(file, column_indices, group_query)
        connection.execute(f"CREATE TEMP TABLE counted AS {query}").fetchall()
        return "FROM counted"
    connection.execute(f"SET memory_limit = '{_STREAMING_MEMORY_LIMIT}'").fetchall()
    # A parallel scan guesses the row boundaries, and detects a wrong guess only at the end.
    row_query = _build_row_query(file, column_indices, parallel=False)
    return _build_validated_query(file, column_indices, row_query)


def _build_row_query(file: DelimitedFile, column_indices: Sequence[int], *, parallel: bool) -> str:
    """Return a query for every row, with frequency 1 and its first non-null unused field."""
    unused_indices = sorted(set(range(file.layout.width)) - set(column_indices))
    unused = f"coalesce({_format_fields(unused_indices)})" if unused_indices else "NULL::VARCHAR"
    return f"""SELECT 1::BIGINT AS frequency, {unused} AS unused, {_format_fields(column_indices)}
        FROM {_build_scan(file, parallel=parallel)}"""


def _build_group_query(row_query: str, column_indices: Sequence[int]) -> str:
    """Return a query that groups `row_query`. `min(unused)` shows whether a row may be blank."""
    fields = _format_fields(column_indices)
    return f"""SELECT count(*) AS frequency, min(unused) AS unused, {fields}
        FROM ({row_query}) r GROUP BY r.unused IS NULL, {fields}"""


def _build_validated_query(file: DelimitedFile, column_indices: Sequence[int], query: str) -> str:
    """Return `query` with negative frequencies for empty rows and an error for ambiguous rows."""
    fields, header = _format_fields(column_indices), file.layout.header
    # A field that starts with a visible ASCII character lets its row skip the regular expression.
    may_be_blank = " AND ".join(
        f"NOT coalesce(c{index} BETWEEN '!' AND '~', false)" for index in column_indices
    )
    is_blank = f"regexp_full_match(concat(unused, {fields}), {_quote_literal(_WHITESPACE_PATTERN)})"
    # Only the Python reader unquotes a field that starts with several spaces.
    ambiguities = [
        f"""(contains(c{index}, '"') AND starts_with(ltrim(c{index}), '"'))"""
        for index in column_indices
    ]
    if header:
        repeats_header = " AND ".join(
            f"coalesce(c{index}, '') = {_quote_literal(header[index])}" for index in column_indices
        )
        ambiguities.append(repeats_header)
    return f"""SELECT CASE
        WHEN coalesce({fields}, unused) IS NULL THEN -frequency
        WHEN CASE WHEN {may_be_blank} THEN {is_blank} END THEN error('blank')
        WHEN {" OR ".join(ambiguities)} THEN error('ambiguous')
        ELSE frequency END AS frequency, {fields} FROM ({query})"""


def _convert_batch(batch: pa.RecordBatch) -> CountedBatch:
    """Return a batch of the validated query, with its empty rows removed and counted."""
    frequencies = np.from_dlpack(batch[0]).astype(np.intp, copy=False)
    columns = [ArrowCells(column, column.type) for column in batch.columns[1:]]
    if blank_row_count := -int(frequencies[frequencies < 0].sum()):
        data_indices = np.flatnonzero(frequencies > 0)
        columns = [column.select_rows(data_indices) for column in columns]
        frequencies = frequencies[data_indices]
    return CountedBatch(CountedRows(columns, frequencies), blank_row_count)
