"""Detecting each file's format and opening its reader. A format's library is imported lazily."""

import re
import zlib
from pathlib import Path
lazy from zipfile import BadZipFile, ZipFile

from catsmooth.data.labels import format_label_list
from catsmooth.data.limits import check_zip_expansion
from catsmooth.errors import DataError, OptionError
from catsmooth.io.readers.base import FileReader
from catsmooth.io.readers.datafile import SUFFIXES, DataFile
from catsmooth.io.readers.grid import GridReader
from catsmooth.io.readers.text import TextReader
lazy from catsmooth.io.readers.json_lines import JsonLinesReader
lazy from catsmooth.io.readers.labeled import LabeledReader
lazy from catsmooth.io.readers.parquet import ParquetReader
lazy from catsmooth.io.readers.workbook import SheetReader

# The format is detected from a file's first bytes, not from its name. The default is text.
_SIGNATURES = {
    "Parquet": rb"PAR1[\0-\x1f]",
    "Excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "SPSS": rb"\$FL[23]@",
    "SPSS portable": rb"(?s).{0,200}SPSS PORT FILE",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "JSON": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
}
_SIGNATURE_BYTES = 256
# Hidden files, system directories such as __MACOSX, and directory entries.
_IGNORED_ZIP_MEMBER = re.compile(r"(^|/)(\.|__)|/$")


def open_readers(file: DataFile) -> list[FileReader]:
    """Return one reader per file, or a single reader for a set of Parquet files."""
    try:
        _check_distinct_paths(file.files)
        files = [_extract_zip_member(name, path, file) for name, path in file.files]
        formats = [_detect_format(path) for _, path in files]
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None
    typed_formats = set(formats) - {"text", "Excel"}
    if typed_formats and (len(set(formats)) > 1 or file.crosstab):
        raise DataError(
            f"{min(typed_formats)} files cannot be mixed with others, or be a crosstab."
        )
    readers: list[FileReader]
    if "Parquet" in typed_formats:
        readers = [ParquetReader(files, file)]
    else:
        readers = [
            _open_reader(name, path, file, file_format)
            for (name, path), file_format in zip(files, formats, strict=True)
        ]
    first = readers[0]
    if not (first.layout.column_indices if isinstance(first, GridReader) else first.names):
        raise DataError(f"{first.name} has no columns. Give a file with a header and rows.")
    return readers


def _check_distinct_paths(files: list[tuple[str, Path]]) -> None:
    """Raise `OptionError` if two paths resolve to the same file."""
    names: dict[Path, str] = {}
    for name, path in files:
        if (target := path.resolve()) in names:
            raise OptionError(
                f"{names[target]} is named twice, so its rows would count twice. Name it once."
            )
        names[target] = name


def _detect_format(path: Path) -> str:
    """Return the key of the first matching entry of `_SIGNATURES`, or "text"."""
    with path.open("rb") as stream:
        prefix = stream.read(_SIGNATURE_BYTES)
    return next(
        (name for name, pattern in _SIGNATURES.items() if re.match(pattern, prefix)), "text"
    )


def _open_reader(name: str, path: Path, file: DataFile, file_format: str) -> FileReader:
    """Return the reader for one file in any format but Parquet."""
    if file_format == "text":
        return TextReader(name, path, file)
    if file_format == "Excel":
        return SheetReader(name, path, file)
    if file_format == "JSON":
        return JsonLinesReader(name, path, file)
    return LabeledReader(name, path, file, file_format)


def _extract_zip_member(name: str, path: Path, file: DataFile) -> tuple[str, Path]:
    """Return the name and extracted path of a zip archive's only data file.

    For a workbook, or a file that is not a zip archive, `name` and `path` are returned unchanged.
    """
    with path.open("rb") as stream:
        if stream.read(4) != b"PK\x03\x04":
            return name, path
    try:
        with ZipFile(path) as archive:
            entries = [
                entry for entry in archive.namelist() if not _IGNORED_ZIP_MEMBER.search(entry)
            ]
            if any(entry.startswith("xl/") or entry == "content.xml" for entry in entries):
                return name, path
            members = [entry for entry in entries if entry.lower().endswith(SUFFIXES)] or entries
            if len(members) != 1:
                raise DataError(
                    f"{name} is a zip archive of {len(members)} files "
                    f"({format_label_list(members)}). Unpack it, and name the files to read."
                )
            check_zip_expansion(archive.getinfo(members[0]), name)
            with archive.open(members[0]) as member:
                return f"{name} ({members[0]})", file.spool_stream(member)
    except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(
            f"{name} is not a readable xlsx workbook or zip archive ({error}). Copy it again."
        ) from None
