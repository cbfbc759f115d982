"""The reader for CSV and TSV files, uncompressed or gzipped."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

import chardet
import numpy as np

from catsmooth.data.limits import check_gzip_expansion
from catsmooth.data.notes import NoteKind
from catsmooth.errors import CatsmoothError, DataError, Option
from catsmooth.io.readers.blocks import ColumnChunk, CountedRows, RecordBlock, Row
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.duckdb_counting import DuckDBFallbackError, count_rows
from catsmooth.io.readers.grid import HEAD_BLOCK_SIZE, GridReader, take_head_rows
from catsmooth.io.readers.layout import dialect
from catsmooth.io.readers.splitting import split_records

_ASSUMED_GZIP_RATIO = 10
_SAMPLE_BYTES = 1 << 20
_TAIL_BYTES = 1 << 17
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16"),
    *("cp1252", "cp1251", "cp1253", "gb18030", "cp932", "cp949"),
)
_FORMAT_HINT = (
    "Give CSV or TSV (compressed at most once), JSON Lines, Parquet, Excel, SPSS, Stata or SAS"
)


def _detect_encoding(sample: bytes) -> str | None:
    """Return the most likely of `_ENCODINGS`, or None if `sample` is not text in any of them."""
    return chardet.detect(
        sample,
        include_encodings=_ENCODINGS,
        max_bytes=_SAMPLE_BYTES,
        prefer_superset=False,
        compat_names=False,
    )["encoding"]


class TextReader(GridReader):
    """Reads delimited text. The encoding and the dialect are detected from the first megabyte."""

    unescapes_formulas = True

    def __init__(self, name: str, path: Path, file: DataFile) -> None:
        super().__init__(name, file)
        self.path = path
        with path.open("rb") as raw_stream:
            self.is_gzipped = raw_stream.read(2) == b"\x1f\x8b"
        with self._open_bytes() as stream:
            if self.is_gzipped:
                check_gzip_expansion(path, name)
            sample = stream.read(_SAMPLE_BYTES)
        encoding = file.encoding or _detect_encoding(sample)
        if encoding is None:
            raise self._build_decoding_error("recognized as")
        is_utf8 = codecs.lookup(encoding).name in ("ascii", "utf-8")
        self.encoding = "utf-8-sig" if is_utf8 else encoding
        if file.encoding is None and not self.encoding.startswith("utf"):
            note = f"{name} was read as {self.encoding}. If labels look wrong, name its encoding."
            self.add_note(NoteKind.FORMAT, note)
        text = sample.decode(self.encoding, "replace")
        if file.skip is None:
            dialect.check_not_arff(text, name)
        self.has_quoted_header = dialect.has_quoted_header(sample)
        self.has_unquoted_na = dialect.has_unquoted_na(sample)
        if self.has_unquoted_na:
            self.add_note(
                NoteKind.FORMAT,
                f"{name} quotes its text as R does, so a bare NA counted as missing.",
            )
        self.delimiter = file.delimiter or dialect.detect_delimiter(self._split_head, text, name)

    @override
    def get_missing_codes(self, index: int | None) -> frozenset[str]:
        codes = super().get_missing_codes(index)
        return codes | {"NA"} if self.has_unquoted_na else codes

    @override
    def read_blocks(self, offset: int, block_size: int) -> Iterator[RecordBlock]:
        return self._split_file(offset, block_size, self.delimiter, strict=True)

    @override
    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
        try:
            yield from super().read_chunks(column_indices)
        except CatsmoothError:
            self._verify_checksum()
            raise

    @override
    def count_rows(self, column_indices: Sequence[int]) -> Iterator[CountedRows]:
        """Yield counted rows from DuckDB if the file is large and regular, or else from Python."""
        text_bytes = self.path.stat().st_size * (_ASSUMED_GZIP_RATIO if self.is_gzipped else 1)
        is_large = text_bytes > self.settings.min_duckdb_bytes
        is_regular = (
            not self.file.skip_footer and not self.layout.note_lines and self.delimiter != " "
        )
        skip_count = 0  # The rows that DuckDB counted before it fell back.
        if is_large and is_regular and self.encoding == "utf-8-sig":
            with suppress(DuckDBFallbackError):
                for rows in self._count_rows_with_duckdb(column_indices):
                    skip_count += int(rows.frequencies.sum())
                    yield rows
                return
        for columns, record_indices, _ in self.read_chunks(column_indices):
            if skip_count < len(record_indices):
                frequencies = np.bincount(record_indices[skip_count:], minlength=len(columns[0]))
                yield CountedRows(columns, frequencies)
            skip_count = max(skip_count - len(record_indices), 0)

    def _count_rows_with_duckdb(self, column_indices: Sequence[int]) -> Iterator[CountedRows]:
        """Yield counted rows, raising `DuckDBFallbackError` first if the file has a footer."""
        blank_row_count = 0
        # DuckDB ignores gzip's checksum. Reading to the tail in a second thread verifies it.
        with ThreadPoolExecutor(1) as pool:
            has_footer = pool.submit(lambda: self._has_footer(self._read_tail()))
            if not self.is_gzipped and has_footer.result():
                raise DuckDBFallbackError
            for batch in count_rows(self, column_indices):
                if has_footer.result():
                    raise DuckDBFallbackError
                blank_row_count += batch.blank_row_count
                yield batch.rows
        self.report_blank_rows(blank_row_count)

    def _build_decoding_error(self, encoding: str) -> DataError:
        """Return the error for a file that is not text in `encoding`."""
        return DataError(
            f"{self.name} is not {encoding} text. {_FORMAT_HINT}, and name any other encoding "
            "with ",
            Option("encoding"),
            ".",
        )

    @contextmanager
    def _open_bytes(self) -> Iterator[gzip.GzipFile | io.BufferedReader]:
        """Yield the decompressed bytes, converting decoding and gzip errors to `DataError`."""
        try:
            with gzip.open(self.path, "rb") if self.is_gzipped else open(self.path, "rb") as stream:
                yield stream
        except UnicodeError:
            self._verify_checksum()
            raise self._build_decoding_error(self.encoding.removesuffix("-sig")) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{self.name} is corrupt ({error}). Copy it again.") from None

    def _split_file(
        self, offset: int, block_size: int, delimiter: str, *, strict: bool
    ) -> Iterator[RecordBlock]:
        """Yield the records after the first `offset` lines, split on `delimiter`."""
        with (
            self._open_bytes() as stream,
            io.TextIOWrapper(stream, self.encoding, newline="") as text,
        ):
            yield from split_records(
                text, self.name, offset, block_size, delimiter=delimiter, strict=strict
            )

    def _split_head(self, delimiter: str) -> list[Row]:
        """Return the first rows, split on a candidate `delimiter`, up to the first error."""

        def read_blocks() -> Iterator[RecordBlock]:
            with suppress(CatsmoothError):
                yield from self._split_file(
                    self.file.skip or 0, HEAD_BLOCK_SIZE, delimiter, strict=False
                )

        return take_head_rows(self.clean_rows(read_blocks()))

    def _read_tail(self) -> bytes:
        """Return the complete lines within the last `_TAIL_BYTES` of the file."""
        with self._open_bytes() as stream:
            if not self.is_gzipped:
                stream.seek(max(0, self.path.stat().st_size - _TAIL_BYTES))
            tail = b""
            while block := stream.read(_SAMPLE_BYTES):
                tail = (tail + block[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return tail.partition(b"\n")[2]

    def _verify_checksum(self) -> None:
        """Raise `DataError` if a gzipped file is corrupt.

        Corruption causes a parsing error long before the checksum is reached, and is the more
        useful error to report.
        """
        if self.is_gzipped:
            self._read_tail()

    def _has_footer(self, tail: bytes) -> bool:
        """Return whether `tail`, the end of the file, may contain rows that are not data."""
        try:
            stream = io.StringIO(tail.decode(errors="replace"), "")
            blocks = split_records(
                stream, "", 0, _TAIL_BYTES, delimiter=self.delimiter, strict=True
            )
            return bool(self.find_footer(list(blocks)))
        except CatsmoothError:  # The tail may start inside quotes, and has no valid line numbers.
            return True
