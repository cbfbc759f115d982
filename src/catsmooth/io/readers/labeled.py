"""The reader for SPSS, Stata and SAS files, which store codes, value labels and missing codes."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, override

import numpy as np
import pyreadstat

from catsmooth.data.factors import ColumnLabels, assign_codes
from catsmooth.data.labels import to_python_scalar
from catsmooth.data.limits import check_column_count
from catsmooth.errors import CatsmoothError, DataError, Option
from catsmooth.io.readers.base import (
    HEAD_ROWS,
    CellLabels,
    Codebook,
    FileReader,
    UnreadableColumnError,
    map_to_declared_levels,
)
from catsmooth.io.readers.blocks import ColumnChunk, RawCell
from catsmooth.io.readers.cells import clean_cell
from catsmooth.io.readers.datafile import DataFile

type _ColumnCells = dict[str, list[RawCell]]
type _Metadata = Any
"""pyreadstat's metadata container, whose attributes depend on the format."""

_READ_FUNCTIONS: dict[str, Callable[..., tuple[_ColumnCells, _Metadata]]] = {
    "SPSS": pyreadstat.read_sav,
    "SPSS portable": pyreadstat.read_por,
    "Stata": pyreadstat.read_dta,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}
# A column with more unlabeled values than this is a numeric variable, such as age.
_MAX_UNLABELED_VALUES = 20


@dataclass(frozen=True)
class _NumericCodebook(Codebook):
    """Uses the codes themselves as labels, and passes `value_labels` on as metadata."""

    value_labels: tuple[tuple[Hashable, str], ...] = ()

    @override
    def map_cells(self, cells: Sequence[RawCell]) -> CellLabels:
        return ColumnLabels(self.to_labels(cells), value_labels=self.value_labels), range(
            len(cells)
        )

    @override
    def to_labels(self, cells: Sequence[RawCell]) -> tuple[Hashable, ...]:
        return super().to_labels(list(map(_normalize_code, cells)))


@dataclass(frozen=True)
class _ValueLabelCodebook(_NumericCodebook):
    """Replaces codes with value labels, in code order. An unlabeled code becomes its text."""

    is_ordinal: bool = False

    @property
    @override
    def compatibility_key(self) -> Hashable:
        return frozenset(self.value_labels)

    @override
    def to_labels(self, cells: Sequence[RawCell]) -> tuple[Hashable, ...]:
        labels = dict(self.value_labels)
        codes = super().to_labels(cells)
        texts = (code if code is None else labels.get(code, str(code)) for code in codes)
        return tuple(None if text in self.missing_codes else text for text in texts)

    @override
    def map_cells(self, cells: Sequence[RawCell]) -> CellLabels:
        codes: list[RawCell] = [*map(_normalize_code, cells), *dict(self.value_labels)]
        values = self.to_labels(sorted(set(codes) - {None}))
        levels = ColumnLabels(
            values,
            is_ordered=self.is_ordinal,
            has_source_order=True,
            value_labels=self.value_labels,
        )
        return map_to_declared_levels(self.to_labels(cells), levels)


def _normalize_code(value: Hashable) -> Hashable:
    """Return an integral float as an int, and NaN or an empty string as None."""
    if isinstance(value, str):
        return clean_cell(value, unescape=False) or None
    if isinstance(value, float):
        if value != value:
            return None
        return int(value) if value.is_integer() else value
    return value


class LabeledReader(FileReader):
    """Reads an SPSS, Stata or SAS file with pyreadstat."""

    def __init__(self, name: str, path: Path, file: DataFile, file_format: str) -> None:
        super().__init__(name, file)
        self.path, self.file_format = path, file_format
        # Without `user_missing`, the metadata omit the declared missing codes of an SPSS file.
        options = {"user_missing": True} if file_format == "SPSS" else {}
        self.metadata = self._read_file(metadataonly=True, **options)[1]
        check_column_count(len(self.names))
        titles = self.metadata.column_names_to_labels.items()
        self.titles = {
            column: clean_cell(title, unescape=False) for column, title in titles if title
        }

    @cached_property
    @override
    def names(self) -> list[Hashable]:
        return list(self.metadata.column_names)

    def _read_file(self, **options: object) -> tuple[_ColumnCells, _Metadata]:
        """Return the columns and the metadata that pyreadstat reads with `options`."""
        if self.file.encoding is not None and self.file_format != "SPSS portable":
            options["encoding"] = self.file.encoding
        read_file = _READ_FUNCTIONS[self.file_format]
        try:
            table, metadata = read_file(str(self.path), output_format="dict", **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise DataError(
                f"{self.name} cannot be read as a {self.file_format} file ({error}). If it is "
                "corrupt, copy it again; if its text cannot be decoded, pass ",
                Option("encoding"),
                ".",
            ) from None
        for name, values in table.items():
            if metadata.readstat_variable_types[name] == "float":  # float32 0.1 is the label 0.1.
                labels = {
                    value: to_python_scalar(np.float32(value))
                    for value in set(values)
                    if type(value) is float
                }
                table[name] = list(map(labels.get, values, values, strict=True))
        return table, metadata

    @cached_property
    def _head(self) -> _ColumnCells:
        """The first rows of every column: a fortieth of a chunk, and at least `HEAD_ROWS`."""
        row_limit = max(HEAD_ROWS, self.settings.labeled_chunk_cells // 40 // len(self.names))
        return self._read_file(row_limit=row_limit, disable_datetime_conversion=True)[0]

    def _read_columns(self, names: list[str], **options: object) -> _ColumnCells:
        """Return the named columns. Raise `UnreadableColumnError` for a date out of range."""
        try:
            return self._read_file(usecols=names, **options)[0]
        except CatsmoothError:
            raise
        except OverflowError, ValueError:  # pyreadstat does not name the column, so bisect.
            if len(names) > 1:
                first, second = names[: len(names) // 2], names[len(names) // 2 :]
                return self._read_columns(first, **options) | self._read_columns(second, **options)
        reason = "it holds a date outside the years 1 to 9999"
        raise UnreadableColumnError(
            f"Column {names[0]!r} of {self.name} cannot be read: {reason}. Correct the date, or "
            "remove the column.",
            column=names[0],
            reason=reason,
        )

    @override
    def read_head_cells(self, index: int) -> Sequence[RawCell]:
        return self._head[str(self.names[index])][:HEAD_ROWS]

    @override
    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
        names = [str(self.names[index]) for index in column_indices]
        chunk_size = 1 + self.settings.labeled_chunk_cells // len(column_indices)
        for offset in count(0, chunk_size):
            table = self._read_columns(names, row_offset=offset, row_limit=chunk_size)
            columns = [table[name] for name in names]
            records, record_indices = assign_codes(list(zip(*columns, strict=True)))
            if records:
                yield ColumnChunk(list(zip(*records, strict=True)), record_indices)
            if len(record_indices) < chunk_size or offset + chunk_size == self.metadata.number_rows:
                break
        if (self.metadata.number_rows or 0) > offset + len(record_indices):
            raise DataError(f"{self.name} is corrupt: some rows are lost. Copy it again.")

    @override
    def create_codebook(self, index: int) -> Codebook:
        column, missing_codes = str(self.names[index]), self.get_missing_codes(index)
        labels = self._get_value_labels(column)
        if not labels:
            return _NumericCodebook(missing_codes)
        unlabeled_codes = set(map(_normalize_code, self._head[column])) - labels.keys()
        if len(unlabeled_codes) > _MAX_UNLABELED_VALUES:
            # The user may have named a missing code by its value label.
            missing_codes |= {str(code) for code, label in labels.items() if label in missing_codes}
            return _NumericCodebook(missing_codes, tuple(labels.items()))
        is_ordinal = self.metadata.variable_measure.get(column) == "ordinal"
        return _ValueLabelCodebook(missing_codes, tuple(labels.items()), is_ordinal)

    def _get_value_labels(self, column: str) -> dict[Hashable, str]:
        """Return the label of each non-missing code. A duplicate label has its code appended."""
        stored_labels = self.metadata.variable_value_labels.get(column) or self._catalog.get(
            self.metadata.variable_to_label.get(column), {}
        )
        missing_ranges = self.metadata.missing_ranges.get(column, ())
        is_text = self.metadata.readstat_variable_types[column] == "string"
        labels = {
            _normalize_code(code): clean_cell(label, unescape=False) or str(_normalize_code(code))
            for code, label in stored_labels.items()
            # In Stata and SAS, the missing codes of a numeric column are letters.
            if isinstance(code, str) == is_text and _normalize_code(code) is not None
            if not any(bounds["lo"] <= code <= bounds["hi"] for bounds in missing_ranges)
        }
        label_counts = Counter(labels.values())
        return {
            code: f"{label} ({code})" if label_counts[label] > 1 else label
            for code, label in labels.items()
        }

    @cached_property
    def _catalog(self) -> dict[str, dict[RawCell, str]]:
        """The value labels in the catalog file next to a SAS data file, by format name."""
        paths = self.path.with_suffix(".sas7bcat"), self.path.with_name("formats.sas7bcat")
        for path in filter(Path.is_file, paths if self.file_format == "SAS" else ()):
            try:
                return pyreadstat.read_sas7bcat(str(path), output_format="dict")[1].value_labels
            except pyreadstat.ReadstatError as error:
                raise DataError(
                    f"The value labels in {path.name} cannot be read ({error}). Copy it again, or "
                    "move it away to read the codes."
                ) from None
        return {}
