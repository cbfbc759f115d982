"""The reader for Parquet files."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from pathlib import Path
from typing import override
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.factors import ColumnLabels
from catsmooth.data.labels import as_list, format_label_list
from catsmooth.data.limits import check_column_count
from catsmooth.data.notes import NoteKind
from catsmooth.errors import DataError
from catsmooth.io.readers.arrow import ArrowCells
from catsmooth.io.readers.base import (
    HEAD_ROWS,
    CellLabels,
    Codebook,
    FileReader,
    map_to_declared_levels,
)
from catsmooth.io.readers.blocks import (
    BLOCK_SIZE,
    ColumnChunk,
    CountedRows,
    RawCell,
    compute_batch_size,
)
from catsmooth.io.readers.datafile import DataFile

# The column in which pandas or Dask stores an unnamed index.
_INDEX_COLUMN = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_INT64_TEXT = re.compile(r"0|-?[1-9]\d{0,17}")


@dataclass(frozen=True)
class _OrdinalCodebook(Codebook):
    """The codebook of an ordered categorical column with the given `levels`."""

    levels: tuple[Hashable, ...]

    @override
    def map_cells(self, cells: Sequence[RawCell]) -> CellLabels:
        levels = ColumnLabels(self.to_labels(self.levels), is_ordered=True)
        return map_to_declared_levels(self.to_labels(cells), levels)


class ParquetReader(FileReader):
    """Reads one or more Parquet files as one table with typed labels.

    Attributes:
        partition_columns: The columns encoded in directory names, with one value per file.
        schemas: The Arrow schema of each file.
        types: The type of each column, promoted to hold the values of every file.
    """

    def __init__(self, files: list[tuple[str, Path]], file: DataFile) -> None:
        super().__init__(files[0][0], file)
        self.files = files
        self.partition_columns = _parse_partition_columns(file)
        self.schemas = []
        for file_index in range(len(file.files)):
            with self._open_file(file_index) as parquet_file:
                self.schemas.append(parquet_file.schema_arrow)
        self.types = self._unify_types()
        check_column_count(len(self.types))

    @cached_property
    @override
    def names(self) -> list[Hashable]:
        return [name for name in self.types if not _INDEX_COLUMN.fullmatch(name)]

    @contextmanager
    def _open_file(self, file_index: int, **options: object) -> Iterator[pq.ParquetFile]:
        """Yield one open file, converting Arrow's errors to `DataError`."""
        name, path = self.files[file_index]
        try:
            with pq.ParquetFile(path, page_checksum_verification=True, **options) as parquet_file:
                yield parquet_file
        except (pa.ArrowException, OSError) as error:
            reason = str(error).splitlines()[0].rstrip(".")
            raise DataError(f"{name} cannot be read as Parquet ({reason}).") from None

    def _unify_types(self) -> dict[str, pa.DataType]:
        """Return a type for each column that can hold its values in every file."""
        schemas = [
            pa.schema({field.name: _get_value_type(field.type) for field in schema})
            for schema in self.schemas
        ]
        if any(len(set(schema.names)) < len(schema) for schema in self.schemas):
            raise DataError(f"Several columns of {self.name} have the same name. Rename them.")
        try:
            unified_schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(
                f"{self.name} and the files with it differ in a column's type ({error}). "
                "Write them with one schema."
            ) from None
        types = {field.name: field.type for field in unified_schema}
        common_names = set(types).intersection(*(schema.names for schema in schemas))
        if partial_names := [name for name in types if name not in common_names]:
            self.add_note(
                NoteKind.FORMAT,
                f"{format_label_list(partial_names)} counted as missing in the files that "
                "lack them.",
            )
        for name, values in self.partition_columns.items():
            types.setdefault(name, values.type)
        return types

    @override
    def create_codebook(self, index: int) -> Codebook:
        name = str(self.names[index])
        fields = [
            schema.field(field_index)
            for schema in self.schemas
            if (field_index := schema.get_field_index(name)) >= 0
        ]
        if fields and all(map(_is_ordered, fields)):
            return _OrdinalCodebook(self.get_missing_codes(index), self._merge_level_orders(name))
        return Codebook(self.get_missing_codes(index))

    def _merge_level_orders(self, name: str) -> tuple[Hashable, ...]:
        """Return a column's levels in an order consistent with every row group's dictionary."""
        orders: dict[tuple[Hashable, ...], None] = {}
        for file_index, schema in enumerate(self.schemas):
            with self._open_file(file_index) as parquet_file:
                for group in range(parquet_file.num_row_groups) if name in schema.names else ():
                    for batch in islice(parquet_file.iter_batches(1, [group], [name]), 1):
                        orders[tuple(batch[0].dictionary.to_pylist())] = None
        sorter: TopologicalSorter[Hashable] = TopologicalSorter()
        for order in orders:
            for rank, level in enumerate(order):
                predecessors = order[max(rank - 1, 0) : rank]
                sorter.add(level, *predecessors)
        try:
            return tuple(sorter.static_order())
        except CycleError:
            raise DataError(
                f"The files or row groups of {self.name} put the levels of {name!r} in different "
                "orders. Write them with one list of categories."
            ) from None

    @override
    def read_head_cells(self, index: int) -> Sequence[RawCell]:
        for columns in self._read_batches([index], HEAD_ROWS):
            (cells,), record_indices, _ = _deduplicate_rows(columns)
            return [cells[record_index] for record_index in record_indices]
        return []

    @override
    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
        batch_size = 1 + BLOCK_SIZE // len(column_indices)
        return map(_deduplicate_rows, self._read_batches(column_indices, batch_size))

    @override
    def count_rows(self, column_indices: Sequence[int]) -> Iterator[CountedRows]:
        batch_size = self.settings.batch_size or compute_batch_size(len(column_indices))
        for columns in self._read_batches(column_indices, batch_size):
            yield CountedRows(columns, np.ones(len(columns[0].array), np.intp))

    def _read_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[ArrowCells]]:
        """Yield the selected columns of every file, in batches of at most `batch_size` rows."""
        names = [str(self.names[index]) for index in column_indices]
        types = [self.types[name] for name in names]
        for file_index, schema in enumerate(self.schemas):
            file_names = set(schema.names)
            stored_names = [name for name in names if name in file_names]
            text_names = [name for name in stored_names if self.types[name] == pa.large_string()]
            with self._open_file(
                file_index, read_dictionary=text_names, pre_buffer=False
            ) as stream:
                # At least one column must be read to obtain the number of rows.
                for batch in stream.iter_batches(
                    batch_size, columns=stored_names or schema.names[:1]
                ):
                    arrays = [
                        batch[name]
                        if name in file_names
                        else self._build_constant_column(name, file_index, len(batch))
                        for name in names
                    ]
                    if len(batch):
                        yield list(map(ArrowCells, arrays, types, strict=True))

    def _build_constant_column(self, name: str, file_index: int, row_count: int) -> pa.Array:
        """Return a column that a file does not store: its partition value, or else nulls."""
        if name in self.partition_columns:
            value = self.partition_columns[name][file_index : file_index + 1]
        else:
            value = pa.nulls(1)
        return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int8), value)


def _is_ordered(field: pa.Field) -> bool:
    """Return whether `field` is an ordered dictionary. polars 1 marks an Enum in the metadata."""
    is_enum = b"_PL_ENUM_VALUES2" in (field.metadata or {})
    return pa.types.is_dictionary(field.type) and (field.type.ordered or is_enum)


def _get_value_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type of a column's decoded values, with `large_string` for all text."""
    dtype = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    return pa.large_string() if dtype in (pa.string(), pa.string_view()) else dtype


def _deduplicate_rows(columns: list[ArrowCells]) -> ColumnChunk:
    """Return `columns` as a chunk, converting only the distinct rows to Python objects."""
    labels, codes = zip(*(column.factorize() for column in columns), strict=True)
    records, record_indices = deduplicate_rows(np.array(codes).T, list(map(len, labels)))
    cells = [
        np.fromiter(column_labels, object)[column_codes].tolist()
        for column_labels, column_codes in zip(labels, records.T, strict=True)
    ]
    return ColumnChunk(cells, record_indices)


def _parse_partition_columns(file: DataFile) -> dict[str, pa.Array]:
    """Return each file's values in the Hive-style `column=value` directories below `file.paths`."""
    roots = [Path(os.path.expanduser(path)).absolute() for path in as_list(file.paths)]
    partitions = []
    for _, path in file.files:
        root = max((root for root in roots if root in path.parents), default=path.parent)
        pairs = (name.partition("=") for name in path.parent.relative_to(root).parts)
        partitions.append(
            {unquote(name): unquote(value) for name, equals, value in pairs if equals}
        )
    columns = {}
    for name in dict.fromkeys(name for partition in partitions for name in partition):
        values = [partition.get(name) for partition in partitions]
        texts = [None if value in _NULL_PARTITIONS else value for value in values]
        is_integer = all(_INT64_TEXT.fullmatch(text) for text in texts if text is not None)
        dtype = pa.int64() if is_integer else pa.large_string()
        columns[name] = pa.array(texts, pa.large_string()).cast(dtype)
    return columns
