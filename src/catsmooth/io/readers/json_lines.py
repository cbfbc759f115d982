"""The reader for JSON Lines files."""

import json
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import batched, islice
from pathlib import Path
from typing import override

import numpy as np

from catsmooth.errors import DataError
from catsmooth.io.readers.base import HEAD_ROWS, FileReader
from catsmooth.io.readers.blocks import BLOCK_SIZE, ColumnChunk, RawCell
from catsmooth.io.readers.datafile import DataFile


class JsonLinesReader(FileReader):
    """Reads one JSON object per line. The columns are the union of the objects' keys."""

    def __init__(self, name: str, path: Path, file: DataFile) -> None:
        super().__init__(name, file)
        self.path = path

    @cached_property
    @override
    def names(self) -> list[Hashable]:
        return list(dict.fromkeys(key for _, row in self._read_objects() for key in row))

    @override
    def read_head_cells(self, index: int) -> Sequence[RawCell]:
        rows = islice(self._read_objects(), HEAD_ROWS)
        return [_to_label(row.get(self.names[index])) for _, row in rows]

    @override
    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[ColumnChunk]:
        names = [self.names[index] for index in column_indices]
        for batch in batched(self._read_objects(), 1 + BLOCK_SIZE // len(self.names), strict=False):
            columns = [[_to_label(row.get(name)) for _, row in batch] for name in names]
            yield ColumnChunk(columns, np.arange(len(batch)), [line for line, _ in batch])

    def _read_objects(self) -> Iterator[tuple[int, dict[Hashable, RawCell]]]:
        """Yield the line number and the parsed object of each non-blank line."""
        with self.path.open("rb") as stream:
            for line, text in enumerate(stream, 1):
                if text.isspace():
                    continue
                try:
                    yield line, {**json.loads(text)}
                except (ValueError, TypeError, RecursionError) as error:
                    raise DataError(
                        f"{self.name}, line {line} is not a JSON object ({error}). Write one "
                        "object on each line, or save the data as CSV."
                    ) from None


def _to_label(value: RawCell) -> Hashable:
    """Return a JSON value as a label. Arrays and objects become text, and NaN is missing."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return value if value == value else None
