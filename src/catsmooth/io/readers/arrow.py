"""Columns stored in Arrow arrays.

Arrow imports pandas when it converts a Python object, so the common paths pass it only buffers.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catsmooth.arrays import Floats, Ints
from catsmooth.data.factors import get_code_dtype
from catsmooth.io.readers.blocks import NativeCells, RawCell


@dataclass(frozen=True)
class ArrowCells(NativeCells):
    """An Arrow `array`, whose distinct values are cast to `label_type` to become labels."""

    array: pa.Array
    label_type: pa.DataType

    @override
    def factorize(self) -> tuple[list[RawCell], Ints]:
        array, label_type = self.array, self.label_type
        if pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
            texts = [None if value is None else str(value) for value in array.to_pylist()]
            array, label_type = pa.array(texts, pa.large_string()), pa.large_string()
        encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        null_code = len(encoded.dictionary)
        codes = _to_numpy(encoded.indices.cast(pa.int32()), null_code)
        used_mask = np.bincount(codes, minlength=null_code + 1) > 0
        used_values = encoded.dictionary.take(_to_arrow(np.flatnonzero(used_mask[:null_code])))
        labels = _to_labels(used_values, label_type)
        new_codes = (used_mask.cumsum() - 1).astype(get_code_dtype(null_code + 1))
        return labels + [None] * int(used_mask[null_code]), new_codes[codes]

    @override
    def parse_numbers(self, decimal_mark: str) -> Floats:
        array = self.array
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
            return _to_numpy(_cast_to_float64(array), np.nan)
        numbers = np.full(len(array), np.nan)
        if array.type in (pa.string(), pa.large_string()):
            if decimal_mark == ".":
                with suppress(pa.ArrowInvalid):  # One non-numeric cell makes the cast fail.
                    return _to_numpy(_cast_to_float64(array), np.nan)
            array = pc.ascii_trim_whitespace(array)
            pattern = rf"^-?\d+({re.escape(decimal_mark)}\d+)?([eE][+-]?\d\d?)?$"
            matches = pc.match_substring_regex(array, pattern)
            texts = pc.replace_substring(array.filter(matches), decimal_mark, ".")
            number_mask = _to_numpy(matches.cast(pa.uint8()), 0) > 0
            numbers[number_mask] = _to_numpy(_cast_to_float64(texts), np.nan)
        return numbers

    @override
    def select_rows(self, row_indices: Ints) -> ArrowCells:
        return ArrowCells(self.array.take(_to_arrow(row_indices)), self.label_type)


def _to_numpy(array: pa.Array, fill_value: float) -> np.ndarray:
    """Return a numeric Arrow array as a NumPy array, with nulls replaced by `fill_value`."""
    valid_values = np.from_dlpack(array.drop_null())
    if not array.null_count:
        return valid_values
    values = np.full(len(array), fill_value, valid_values.dtype)
    values[np.from_dlpack(array.is_valid().cast(pa.uint8())) > 0] = valid_values
    return values


def _to_arrow(indices: Ints) -> pa.Array:
    """Return `indices` as an Arrow array of int64."""
    buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(indices), [None, buffer])


def _cast_to_float64(values: pa.Array) -> pa.Array:
    """Return `values` as float64. A float32 is converted through text, so that 0.1 stays 0.1."""
    if values.type == pa.float32():
        values = values.cast(pa.string())
    return values.cast(pa.float64(), safe=False)


def _to_labels(values: pa.Array, label_type: pa.DataType) -> list[RawCell]:
    """Return `values` as Python objects of `label_type`. NaN becomes None, and bytes become str."""
    if pa.types.is_floating(label_type):
        return [None if value != value else value for value in _cast_to_float64(values).to_pylist()]
    values = values.cast(label_type)
    if getattr(label_type, "unit", None) == "ns":  # Python's resolution is one microsecond.
        if pa.types.is_timestamp(label_type):
            microsecond_type = pa.timestamp("us", label_type.tz)
        elif pa.types.is_duration(label_type):
            microsecond_type = pa.duration("us")
        else:
            microsecond_type = pa.time64("us")
        values = values.cast(microsecond_type, safe=False)
    return [
        value.decode(errors="backslashreplace") if type(value) is bytes else value
        for value in values.to_pylist()
    ]
