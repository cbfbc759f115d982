"""Writing batches as a Parquet file that preserves the types of the labels."""

import pickle
import tempfile
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from catsmooth.arrays import Ints
from catsmooth.data.factors import ColumnLabels
from catsmooth.io.batches import Batch

_DECIMAL128_PRECISION = 38


@dataclass
class _ParquetColumn:
    """Infers one column's Arrow type from the labels of every batch, and builds its arrays.

    Attributes:
        examples: One value of each type and time zone, and the extreme integers and decimals.
        ordinal_levels: The levels of an ordinal variable. Parquet stores an order only for text.
    """

    examples: list[Hashable] = field(default_factory=list)
    ordinal_levels: dict[Hashable, None] = field(default_factory=dict)

    def add_labels(self, labels: ColumnLabels) -> None:
        """Update `examples` and `ordinal_levels` with the labels of one batch."""
        new_values = [value for value in labels.values if value is not None]
        values = [*self.examples, *new_values]
        by_type = {(type(value), getattr(value, "tzinfo", None)): value for value in values}
        self.examples = list(by_type.values())
        if numbers := _select_exact_numbers(values):
            self.examples += [min(numbers), max(numbers), max(numbers, key=_count_decimals)]
        if labels.is_ordered:
            self.ordinal_levels |= dict.fromkeys(new_values)

    def infer_type(self) -> pa.DataType:
        """Return an Arrow type that holds every label. The fallback is string."""
        types = set(map(type, self.examples))
        if types == {str} and self.ordinal_levels:
            return pa.dictionary(pa.int32(), pa.string(), ordered=True)
        if types and types <= {int, Decimal}:
            numbers = _select_exact_numbers(self.examples)
            minimum, maximum = min(numbers), max(numbers)
            if types == {int} and -(2**63) <= minimum <= maximum < 2**63:
                return pa.int64()
            if types == {int} and 0 <= minimum <= maximum < 2**64:
                return pa.uint64()
            decimals = max(map(_count_decimals, numbers))
            is_in_range = max(-minimum, maximum) < 10 ** (_DECIMAL128_PRECISION - decimals)
            return pa.decimal128(_DECIMAL128_PRECISION, decimals) if is_in_range else pa.string()
        if types == {int, float}:
            return pa.float64()
        is_naive = {getattr(value, "tzinfo", None) is None for value in self.examples}
        is_mixed = len(types) != 1 or (types == {datetime} and is_naive == {True, False})
        try:
            dtype = pa.string() if is_mixed else pa.array(self.examples).type
        except pa.ArrowException:
            return pa.string()
        return pa.string() if pa.types.is_nested(dtype) else dtype

    def build_array(self, labels: ColumnLabels, codes: Ints, dtype: pa.DataType) -> pa.Array:
        """Return the labels at `codes` as an array of `dtype`."""
        if pa.types.is_dictionary(dtype):
            ranks = {level: rank for rank, level in enumerate(self.ordinal_levels)}
            indices = pa.array(list(map(ranks.get, labels.values)), pa.int32()).take(codes)
            return pa.DictionaryArray.from_arrays(indices, list(self.ordinal_levels), ordered=True)
        values = labels.values
        if dtype == pa.string():
            values = tuple(None if value is None else str(value) for value in values)
        return pa.array(values, dtype).take(codes)


def _select_exact_numbers(values: Iterable[Hashable]) -> list[int | Decimal]:
    """Return the values whose type is exactly `int` or `Decimal`."""
    return [value for value in values if type(value) is int or type(value) is Decimal]


def _count_decimals(number: int | Decimal) -> int:
    """Return the number of digits after the decimal point."""
    return max(0, -int(number.as_tuple().exponent)) if isinstance(number, Decimal) else 0


def write_parquet(batches: Iterable[Batch], path: Path) -> None:
    """Write `batches` to `path`. They are spooled first, because the types depend on them all."""
    with tempfile.TemporaryFile(prefix="catsmooth-") as spool:
        columns: list[_ParquetColumn] = []
        batch_count = 0
        for batch in batches:
            columns = columns or [_ParquetColumn() for _ in batch.factors.labels]
            for column, labels in zip(columns, batch.factors.labels, strict=True):
                column.add_labels(labels)
            pickle.dump((batch.factors, batch.row_indices, batch.numbers), spool)
            batch_count += 1
        label_types = [column.infer_type() for column in columns]
        number_types = [pa.from_numpy_dtype(values.dtype) for values in batch.numbers]
        schema = pa.schema(zip(map(str, batch.names), label_types + number_types, strict=True))
        spool.seek(0)
        with pq.ParquetWriter(path, schema, write_page_checksum=True) as writer:
            for _ in range(batch_count):
                (column_labels, codes), row_indices, numbers = pickle.load(spool)
                arrays = [
                    column.build_array(labels, column_codes, dtype)
                    for column, labels, column_codes, dtype in zip(
                        columns, column_labels, codes[row_indices].T, label_types, strict=True
                    )
                ]
                arrays += [pa.array(values[row_indices], from_pandas=True) for values in numbers]
                writer.write_table(pa.table(arrays, schema=schema))
