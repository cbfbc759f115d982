"""`DataFile`: the paths of a data set, and the options for reading them."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

from catsmooth.data.labels import as_list
from catsmooth.errors import DataError, Option, OptionError

SUFFIXES = (
    *(".csv", ".tsv", ".gz", ".zip", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls"),
    *(".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt"),
)
# These table formats keep the files of deleted and overwritten rows beside the current ones.
_TRANSACTION_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
}
PathName = str | os.PathLike[str]
MissingCodes = str | float | Sequence[str | float]


@dataclass(frozen=True)
class DataFile:
    """One or more files that form a data set. Options left as None are detected from each file.

    Attributes:
        paths: A CSV, TSV, JSON Lines, Parquet, Excel, SPSS, Stata or SAS file, a directory of
            them, `"-"` for standard input, or a list of these.
        header: Whether the first row holds the column names.
        skip: The number of lines above the table.
        skip_after_header: The number of rows under the header that are not data.
        skip_footer: The number of rows at the end that are not data, not counting blank ones.
        delimiter: The character between fields.
        encoding: The text encoding, by its Python name.
        missing: Labels that mean missing, besides an empty field: a list for every column, or
            `{column: labels}`, in which the key None stands for every column.
        sheet: A workbook's sheet, by name or by number from 1.
        crosstab: Whether the file is a table of counts, with row labels and column labels.
        totals: `{column: labels}` for the levels that are totals of other levels. Their rows
            are dropped. False means that no level is a total.

    >>> file = DataFile("survey.csv", skip_after_header=1, missing={None: "NA", "income": [77, 99]})
    >>> file.missing_codes
    {None: ['NA'], 'income': ['77', '99']}
    """

    paths: PathName | Sequence[PathName]
    _: KW_ONLY
    header: bool | None = None
    skip: int | None = None
    skip_after_header: int | None = None
    skip_footer: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    missing: MissingCodes | Mapping[Hashable, MissingCodes] = ()
    sheet: str | int | None = None
    crosstab: bool | None = None
    totals: Mapping[Hashable, object] | Literal[False] | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):  # A tab is hard to type in a shell.
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise OptionError(
                Option("delimiter"), f" is {self.delimiter!r}. Give one character, or 'tab'."
            )
        for option in "skip", "skip_after_header", "skip_footer":
            row_count = getattr(self, option)
            if row_count is not None and not (isinstance(row_count, int) and row_count >= 0):
                raise OptionError(
                    Option(option), f" is {row_count!r}. Give an integer of at least 0."
                )
        if self.header is not None and not isinstance(self.header, bool):
            raise OptionError(
                Option("header"),
                f" is {self.header!r}. Give True or False; see also ",
                Option("skip"),
                ".",
            )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(
                Option("encoding"),
                f" is {self.encoding!r}. Use a name such as 'utf-8' or 'cp1251'.",
            ) from None
        if self.totals and not isinstance(self.totals, Mapping):
            raise OptionError(Option("totals"), " must be {column: labels}, or False.")
        if self.header is False and self.skip_after_header:
            raise OptionError("With no header, skip rows with ", Option("skip"), ".")

    @cached_property
    def missing_codes(self) -> dict[Hashable, list[str]]:
        """The labels that mean missing, as text, by column."""
        codes: Mapping[Hashable, MissingCodes]
        codes = self.missing if isinstance(self.missing, Mapping) else {None: self.missing}
        return {name: [str(code).strip() for code in as_list(codes[name])] for name in codes}

    @cached_property
    def total_labels(self) -> dict[Hashable, list[Hashable]]:
        """The labels in `totals`, by column. None is the blank label."""
        totals = self.totals or {}
        return {name: as_list(labels) or [None] for name, labels in totals.items()}

    @cached_property
    def files(self) -> list[tuple[str, Path]]:
        """Each file's name for messages, and a path at which it can be read repeatedly."""
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else self.paths
        files = [file for path in paths for file in self._resolve_path(os.fspath(path))]
        if not files:
            raise OptionError("No files were given. Name at least one.")
        return files

    def _resolve_path(self, name: str) -> list[tuple[str, Path]]:
        """Return the files that `name` refers to. A pipe is copied to a temporary file."""
        if name == "-":
            if sys.stdin is None:
                raise DataError("Standard input is closed. Pipe the data in, or name a file.")
            return [("Standard input", self.spool_stream(sys.stdin.buffer))]
        path = Path(os.path.expanduser(name))
        if not name or not os.path.exists(path):
            raise DataError(f"There is no file {name!r}. Check the path.")
        if path.is_file():
            return [(name, path.absolute())]
        if not path.is_dir():
            with path.open("rb") as pipe:
                return [(name, self.spool_stream(pipe))]
        return [(str(member), member.absolute()) for member in _list_data_files(path, name)]

    def spool_stream(self, stream: IO[bytes]) -> Path:
        """Copy `stream` to a temporary file that lasts as long as `self`, and return its path."""
        with tempfile.NamedTemporaryFile(prefix="catsmooth-", delete=False) as copy:
            weakref.finalize(self, os.unlink, copy.name)
            shutil.copyfileobj(stream, copy)
        return Path(copy.name)


def _list_data_files(directory: Path, name: str) -> list[Path]:
    """Return the sorted data files below `directory`, skipping hidden and temporary ones."""
    for pattern, table_format in _TRANSACTION_LOGS.items():
        if any(directory.rglob(pattern)):
            raise DataError(
                f"The directory {name!r} holds a {table_format} table, whose files include "
                f"deleted rows. Load it with a {table_format} library, and pass the frame."
            )
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(component[0] in "._~" for component in path.relative_to(directory).parts)
    ]
    if len({path.suffix.lower() for path in paths}) != 1:
        raise DataError(
            f"The directory {name!r} must hold data files of one kind. Name the files to read."
        )
    return paths


def to_data_file(data: object) -> DataFile | None:
    """Return the `DataFile` that `data` names, or None if `data` is not a path or a list of paths.

    A list of strings counts as paths only if each ends in a known suffix. Otherwise it is a column.
    """
    if isinstance(data, DataFile):
        return data
    if isinstance(data, str | os.PathLike):
        return DataFile(data)
    if isinstance(data, list | tuple) and data and all(map(_is_path, data)):
        return DataFile(data)
    return None


def _is_path(item: object) -> bool:
    """Return whether `item` is a path object, or a string with the suffix of a data file."""
    if isinstance(item, str):
        return item.lower().endswith((*SUFFIXES, ".txt"))
    return isinstance(item, os.PathLike)
