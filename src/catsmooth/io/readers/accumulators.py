"""Accumulators that replace a file's cells with integer codes while the file is read."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.factors import FactorMatrix, create_code_mapping, get_code_dtype, recode_columns
from catsmooth.data.limits import MAX_LEVELS, get_max_levels
from catsmooth.io.name_patterns import is_code_name, is_identifier_name
from catsmooth.io.readers.base import CellLabels, Codebook
from catsmooth.io.readers.blocks import CountedRows, NativeCells, RawCell
from catsmooth.io.readers.numeric_coder import NumericCoder, build_too_many_levels_error
from catsmooth.io.readers.rounding import MANTISSA_BITS
from catsmooth.io.type_inference.column_types import is_almost_unique
from catsmooth.io.type_inference.identifiers import are_row_numbers

# Rounding never aims for fewer distinct values in a column than this.
_MIN_ROUNDED_VALUES = 256


class RowCoder:
    """Accumulates rows in order. Each column's cells are coded in order of first appearance."""

    def __init__(self, codebooks: Sequence[Codebook]) -> None:
        self._codebooks = list(codebooks)
        self._cell_codes = [create_code_mapping() for _ in codebooks]
        self._code_blocks: list[Ints] = [np.empty((0, len(codebooks)), np.uint8)]

    def add_rows(
        self, columns: Sequence[Sequence[RawCell]], record_indices: Ints | slice = slice(None)
    ) -> None:
        """Append the records of `columns` at `record_indices`."""
        lookups = [cell_codes.__getitem__ for cell_codes in self._cell_codes]
        flat_codes = chain.from_iterable(map(map, lookups, columns, strict=True))
        codes = np.fromiter(flat_codes, np.int32, sum(map(len, columns))).reshape(len(lookups), -1)
        dtype = get_code_dtype(max(map(len, self._cell_codes)))
        self._code_blocks.append(codes.T.astype(dtype, "C")[record_indices])

    def build_factors(self) -> FactorMatrix:
        """Return the labels and codes of all accumulated rows."""
        mappings = self._map_cells()
        labels = [column_labels for column_labels, _ in mappings]
        label_indices = [indices for _, indices in mappings]
        dtype = get_code_dtype(max(len(column_labels.values) for column_labels in labels))
        return FactorMatrix(
            labels, recode_columns(np.concatenate(self._code_blocks), label_indices, dtype)
        )

    def _map_cells(self) -> list[CellLabels]:
        """Return each column's mapping. Columns with equal cells share one labels object."""
        map_cells = lru_cache(None, typed=True)(lambda codebook, *cells: codebook.map_cells(cells))
        columns = zip(self._codebooks, self._cell_codes, strict=True)
        return [map_cells(codebook, *cells) for codebook, cells in columns]


class RowCounter(RowCoder):
    """Accumulates counted rows and merges duplicates, so that memory grows with the distinct rows.

    A variable with more than `get_max_levels()` values is handed to a `NumericCoder`, which raises
    an error unless the values are numbers or dates.

    Args:
        variable_names: The names of the columns that are variables, by column index.
        max_distinct_rows: The number of distinct rows above which numeric columns are rounded.
    """

    def __init__(
        self,
        codebooks: Sequence[Codebook],
        variable_names: Mapping[int, Hashable],
        max_distinct_rows: int,
    ) -> None:
        super().__init__(codebooks)
        self._variable_names = variable_names
        self._max_distinct_rows = max_distinct_rows
        self._frequency_blocks: list[Floats] = [np.empty(0)]
        self._numeric_coders: dict[int, NumericCoder] = {}
        # Integers could be category codes, so their text is retained until rounding is needed.
        self._deferred_coders: dict[int, NumericCoder] = {}

    def add_counted_rows(self, rows: CountedRows) -> None:
        """Append `rows`, then merge duplicates and round numbers if too many rows are stored."""
        cell_lists = [column for column in rows.columns if not isinstance(column, NativeCells)]
        if self._numeric_coders or len(cell_lists) < len(rows.columns):
            codes = [self._encode_column(*item) for item in enumerate(rows.columns)]
            dtype = get_code_dtype(max(self._count_codes()))
            self._code_blocks.append(np.stack(codes, axis=1, dtype=dtype, casting="unsafe"))
        else:
            self.add_rows(cell_lists)
        self._frequency_blocks.append(rows.frequencies.astype(np.float64))
        if max(map(len, self._cell_codes)) > get_max_levels():
            self._detect_numeric_columns()
        # The first block holds the result of the previous merge.
        merge_threshold = self._max_distinct_rows + 2 * len(self._code_blocks[0])
        if sum(map(len, self._code_blocks)) > merge_threshold:
            self._merge_duplicates()
            while len(self._code_blocks[0]) > self._max_distinct_rows and self._reduce_precision():
                self._merge_duplicates()

    def get_frequencies(self) -> Floats:
        """Return the number of file rows that each accumulated row represents."""
        return np.concatenate(self._frequency_blocks)

    def get_rounding_bits(self) -> dict[Hashable, int]:
        """Return the number of retained mantissa bits of each rounded column, by name."""
        coders = (self._numeric_coders[index] for index in sorted(self._numeric_coders))
        return {coder.name: coder.bits for coder in coders if coder.bits < MANTISSA_BITS}

    @override
    def _map_cells(self) -> list[CellLabels]:
        mappings = super()._map_cells()
        for index, coder in self._numeric_coders.items():
            mappings[index] = coder.map_codes()
        return mappings

    def _count_codes(self) -> list[int]:
        """Return the number of codes in each column."""
        return [
            len(self._numeric_coders.get(index, cell_codes))
            for index, cell_codes in enumerate(self._cell_codes)
        ]

    def _encode_column(self, index: int, column: Sequence[RawCell] | NativeCells) -> Ints:
        """Return the code of each cell of the column at `index`."""
        if index in self._numeric_coders:
            return self._numeric_coders[index].encode_cells(column)
        cells, cell_indices = (
            column.factorize() if isinstance(column, NativeCells) else (column, slice(None))
        )
        get_code = self._cell_codes[index].__getitem__
        return np.fromiter(map(get_code, cells), np.int32, len(cells))[cell_indices]

    def _detect_numeric_columns(self) -> None:
        """Create a `NumericCoder` for each variable that exceeds the limit on levels."""
        for index in sorted(self._variable_names.keys() - self._deferred_coders.keys()):
            if len(self._cell_codes[index]) > get_max_levels() + 1:  # One cell may mean missing.
                name = self._variable_names[index]
                coder = NumericCoder(name, self._codebooks[index], list(self._cell_codes[index]))
                if coder.is_integral and (is_identifier_name(name) or is_code_name(name)):
                    raise build_too_many_levels_error(name)
                if coder.is_integral:
                    self._deferred_coders[index] = coder
                else:
                    self._convert_to_numeric(index, coder)

    def _convert_to_numeric(self, index: int, coder: NumericCoder) -> None:
        """Recode the stored rows of the column at `index` with `coder`, and use it from now on."""
        new_codes = coder.encode_cells(list(self._cell_codes[index]))
        self._numeric_coders[index] = coder
        self._cell_codes[index] = create_code_mapping()
        dtype = get_code_dtype(max(self._count_codes()))
        self._code_blocks = [block.astype(dtype, copy=False) for block in self._code_blocks]
        for block in self._code_blocks:
            block[:, index] = new_codes[block[:, index]]

    def _merge_duplicates(self) -> None:
        """Replace the stored blocks with one block of distinct rows and summed frequencies."""
        codes, self._code_blocks = np.concatenate(self._code_blocks), []
        for index, coder in self._numeric_coders.items():
            codes[:, index] = coder.merge_codes()[codes[:, index]]
        distinct_codes, row_indices = deduplicate_rows(codes, self._count_codes())
        self._code_blocks = [distinct_codes]
        self._frequency_blocks = [sum_by_index(row_indices, self.get_frequencies())]

    def _reduce_precision(self) -> bool:
        """Round the numeric columns with the most values, and return whether any lost a bit."""
        while self._deferred_coders:
            index, coder = self._deferred_coders.popitem()
            self._convert_to_numeric(index, coder)
            # Rounding would make a row identifier look like a numeric variable.
            values = np.unique(coder.values[np.isfinite(coder.values)])
            is_unique = is_almost_unique(len(values), float(self.get_frequencies().sum()))
            if is_unique and are_row_numbers(coder.name, values):
                raise build_too_many_levels_error(coder.name)
        coders, previous_bits = self._numeric_coders.values(), self.get_rounding_bits()
        max_values = min(max((coder.value_count for coder in coders), default=0) // 2, MAX_LEVELS)
        for coder in coders:
            if coder.value_count > max(max_values, 2 * _MIN_ROUNDED_VALUES):
                coder.reduce_precision(max_values)
        return self.get_rounding_bits() != previous_bits
