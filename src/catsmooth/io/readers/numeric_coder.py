"""Coding a column of many distinct numbers or dates as floats, without Python objects."""

from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.dates import parse_dates
from catsmooth.data.factors import ColumnLabels, create_code_mapping
from catsmooth.errors import Option
from catsmooth.io.name_patterns import is_na_token
from catsmooth.io.parsing.number_labels import parse_label_numbers
from catsmooth.io.readers.base import CellLabels, Codebook, UnreadableColumnError
from catsmooth.io.readers.blocks import NativeCells, RawCell
from catsmooth.io.readers.rounding import MANTISSA_BITS, find_max_bits, round_to_odd
from catsmooth.io.type_inference.identifiers import describe_level_limit

# The codes below this are reserved for labels that are not finite numbers. More raise an error.
_MAX_NON_NUMERIC = 101
_SAMPLE_SIZE = 1000


def build_too_many_levels_error(name: Hashable) -> UnreadableColumnError:
    """Return the error for a column that exceeds the limit on levels and cannot be binned."""
    return UnreadableColumnError(
        f"Column {name!r} cannot be a variable: {describe_level_limit()}. Leave it out with ",
        Option("exclude"),
        ".",
        column=name,
        reason=describe_level_limit(),
    )


class NumericCoder:
    """Assigns codes to a numeric column's cells. A number may have several until `merge_codes`.

    Args:
        cells: Cells of the column, from which its decimal mark or date format is inferred.

    Attributes:
        bits: The number of mantissa bits that are retained.
        is_integral: Whether the numbers among `cells` are all multiples of 0.5, and few of `cells`
            are non-numeric. It is false for dates.
    """

    def __init__(self, name: Hashable, codebook: Codebook, cells: Sequence[RawCell]) -> None:
        self.name = name
        self.bits = MANTISSA_BITS
        self._codebook = codebook
        self._non_numeric_codes = create_code_mapping()
        self._number_blocks: list[Floats] = [np.empty(0)]
        labels = codebook.to_labels(cells[:: 1 + len(cells) // _SAMPLE_SIZE])
        date_parses = list(parse_dates([label for label in labels if not is_na_token(label)]))
        self._date_format = date_parses[0][0] if len(date_parses) == 1 else None
        numbers_by_mark = {mark: parse_label_numbers(labels, mark) for mark in ".,"}
        self._decimal_mark = min(".,", key=lambda mark: np.isnan(numbers_by_mark[mark]).sum())
        numbers = numbers_by_mark[self._decimal_mark]
        numbers = numbers[np.isfinite(numbers)]
        self.is_integral = (
            len(labels) - len(numbers) <= _MAX_NON_NUMERIC
            and not (numbers % 0.5).any()
            and self._date_format is None
        )
        self._missing_numbers = parse_label_numbers(
            list(codebook.missing_codes), self._decimal_mark
        )

    def __len__(self) -> int:
        """Return the number of codes."""
        return _MAX_NON_NUMERIC + self.value_count

    @property
    def value_count(self) -> int:
        """The number of stored numbers, including unmerged duplicates."""
        return sum(map(len, self._number_blocks))

    @property
    def values(self) -> Floats:
        """The number that each code represents, or NaN for a reserved code."""
        return np.concatenate([np.full(_MAX_NON_NUMERIC, np.nan), *self._number_blocks])

    def encode_cells(self, column: Sequence[RawCell] | NativeCells) -> Ints:
        """Return the code of each cell, storing any new values."""
        if isinstance(column, NativeCells):
            return self._encode_native_cells(column)
        labels = self._codebook.to_labels(column)
        if self._date_format is None:
            numbers = parse_label_numbers(labels, self._decimal_mark)
        else:
            numbers = np.array(list(map(self._date_format.to_days, labels)), np.float64)
        codes, number_mask = np.empty(len(labels), np.int32), np.isfinite(numbers)
        codes[number_mask] = self._store_numbers(numbers[number_mask])
        codes[~number_mask] = [
            self._non_numeric_codes[labels[index]]
            for index in np.flatnonzero(~number_mask).tolist()
        ]
        if len(self._non_numeric_codes) > _MAX_NON_NUMERIC:
            raise build_too_many_levels_error(self.name)
        return codes

    def _encode_native_cells(self, column: NativeCells) -> Ints:
        """Return the code of each cell. Only dates and non-numeric cells become Python objects."""
        if self._date_format is not None:
            cells, cell_indices = column.factorize()
            return self.encode_cells(cells)[cell_indices]
        numbers = column.parse_numbers(self._decimal_mark)
        number_mask = np.isfinite(numbers) & ~np.isin(numbers, self._missing_numbers)
        cells, cell_indices = column.select_rows(np.flatnonzero(~number_mask)).factorize()
        codes = np.empty(len(numbers), np.int32)
        codes[number_mask] = self._store_numbers(numbers[number_mask])
        codes[~number_mask] = self.encode_cells(cells)[cell_indices]
        return codes

    def _store_numbers(self, numbers: Floats) -> Ints:
        """Round `numbers`, store the distinct results, and return the code of each number."""
        first_code = len(self)
        # Adding 0.0 converts -0.0 to 0.0.
        values, indices = np.unique(round_to_odd(numbers + 0.0, self.bits), return_inverse=True)
        self._number_blocks.append(values)
        return first_code + indices

    def reduce_precision(self, max_values: int) -> None:
        """Lower `bits` so that at most `max_values` numbers remain after `merge_codes`."""
        self.bits = find_max_bits(np.concatenate(self._number_blocks), self.bits, max_values)

    def merge_codes(self) -> Ints:
        """Give each distinct rounded number one code, and return the new code of each old code."""
        numbers, self._number_blocks = np.concatenate(self._number_blocks), []
        return np.append(np.arange(_MAX_NON_NUMERIC), self._store_numbers(numbers))

    def map_codes(self) -> CellLabels:
        """Return the column's labels, and each code's index among them.

        Labels retain a decimal comma, because queries against the same file will contain it.
        """
        numbers, number_indices = np.unique(
            np.concatenate(self._number_blocks), return_inverse=True
        )
        labels = numbers.tolist()
        if self._date_format is not None:
            labels = list(map(self._date_format.to_label, labels))
        elif self._decimal_mark != ".":
            labels = [repr(number).replace(".", self._decimal_mark) for number in labels]
        used_count = len(self._non_numeric_codes)
        reserved_indices = np.pad(
            len(labels) + np.arange(used_count), (0, _MAX_NON_NUMERIC - used_count)
        )
        label_indices = np.append(reserved_indices, number_indices).tolist()
        return ColumnLabels((*labels, *self._non_numeric_codes)), label_indices
