"""Factorization (dictionary encoding) of columns into labels and integer codes."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence, Sized
from itertools import accumulate, chain, compress, count
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Ints, split_rows
from catsmooth.data.labels import InputValue, to_python_scalar

# Integers are factorized without sorting if their range is below the row count, clipped to these.
_MIN_DIRECT_RANGE = 256
_MAX_DIRECT_RANGE = 1 << 20


class ColumnLabels(NamedTuple):
    """The labels of a column, with the metadata that its source provides.

    Attributes:
        values: The label of each code. Labels may repeat.
        is_declared: Whether the source declares the labels as categories, as a categorical dtype
            does.
        is_ordered: Whether the source declares the categories to be ordinal.
        has_source_order: Whether the order of `values` comes from the source. It is then taken to
            be intentional, unless it is alphabetical.
        value_labels: The `(code, label)` pairs of an SPSS, Stata or SAS column.
        text_cells: For a workbook column, the labels that are stored as text. The others represent
            numbers, booleans, dates or times. None for any other source.
    """

    values: tuple[Hashable, ...]
    is_declared: bool = False
    is_ordered: bool = False
    has_source_order: bool = False
    value_labels: tuple[tuple[Hashable, str], ...] = ()
    text_cells: frozenset[str] | None = None


class Factor(NamedTuple):
    """One factorized column. Row `i` has the label `labels.values[codes[i]]`."""

    labels: ColumnLabels
    codes: Ints


class FactorMatrix(NamedTuple):
    """Several factorized columns, with `(row_count, column_count)` codes.

    Columns that refer to the same `ColumnLabels` object have their levels inferred only once.
    """

    labels: list[ColumnLabels]
    codes: Ints

    def split_columns(self) -> list[Factor]:
        """Return one `Factor` for each column."""
        return list(map(Factor, self.labels, self.codes.T, strict=True))


def get_code_dtype(level_count: int, *, signed: bool = False) -> np.dtype:
    """Return the smallest integer dtype that holds the codes `0..level_count - 1`."""
    return np.min_scalar_type(-max(level_count, 1) if signed else max(level_count - 1, 0))


def get_python_number_type(dtype: np.dtype) -> type:
    """Return the Python type that corresponds to a boolean or numeric `dtype`."""
    return {"b": bool, "f": float}.get(dtype.kind, int)


def create_code_mapping() -> dict[InputValue, int]:
    """Return an empty dict that assigns the next integer code to a key when it is first read."""
    return defaultdict(count().__next__)


def assign_codes(values: Sequence[InputValue]) -> tuple[list[InputValue], Ints]:
    """Return the distinct `values` in order of first appearance, and the code of each value."""
    code_by_value = create_code_mapping()
    codes = np.fromiter(map(code_by_value.__getitem__, values), np.int32, len(values))
    return list(code_by_value), codes


def recode_columns(codes: Ints, mappings: Sequence[Sequence[int]], dtype: DTypeLike) -> Ints:
    """Return `mappings[j][codes[i, j]]` for every entry. A `range` must be the identity mapping."""
    if all(type(mapping) is range for mapping in mappings):
        return codes.astype(dtype, copy=False)
    return gather_by_column(codes, np.array(list(chain.from_iterable(mappings)), dtype), mappings)


def gather_by_column(codes: Ints, table: np.ndarray, segments: Sequence[Sized]) -> np.ndarray:
    """Return the entry of `table` for every code, in the shape of `codes`.

    `table` concatenates one lookup table per column, and that of column `j` has `len(segments[j])`
    entries.
    """
    offsets = np.array([0, *accumulate(map(len, segments))][:-1], np.intp)
    values = np.empty(codes.shape, table.dtype)
    for rows in split_rows(*codes.shape):
        values[rows] = table.take(codes[rows] + offsets)
    return values


def stack_factors(factors: Sequence[Factor]) -> FactorMatrix:
    """Return `factors` as the columns of one matrix. Equal `ColumnLabels` become one object."""
    max_label_count = max(len(factor.labels.values) for factor in factors)
    codes = np.empty((len(factors), len(factors[0].codes)), get_code_dtype(max_label_count))
    interned: dict[tuple[ColumnLabels, tuple[type, ...]], ColumnLabels] = {}
    column_labels = []
    for column_codes, (labels, factor_codes) in zip(codes, factors, strict=True):
        column_codes[:] = factor_codes
        # The key includes the types because 1 == 1.0 == True.
        key = labels, tuple(map(type, labels.values))
        column_labels.append(interned.setdefault(key, labels))
    return FactorMatrix(column_labels, codes.T)


def concatenate_columns(blocks: Sequence[FactorMatrix]) -> FactorMatrix:
    """Return the columns of all `blocks`, which must have the same number of rows."""
    if len(blocks) == 1:
        return blocks[0]
    column_labels = [labels for block in blocks for labels in block.labels]
    return FactorMatrix(column_labels, np.concatenate([block.codes.T for block in blocks]).T)


def factorize_objects(values: Sequence[InputValue]) -> Factor:
    """Return the factorization of hashable `values`. All missing values get the label None."""
    distinct, codes = assign_codes(values)
    labels = list(map(to_python_scalar, distinct))
    if labels.count(None) > 1:  # Each NaN object got a separate code, because NaN != NaN.
        labels, merged_codes = assign_codes(labels)
        codes = merged_codes[codes]
    return Factor(ColumnLabels(tuple(labels)), codes)


def factorize_array(values: np.ndarray) -> Factor:
    """Return the factorization of a one-dimensional NumPy array.

    Raises:
        TypeError: If the array is complex.
    """
    if values.dtype.kind == "c":
        raise TypeError("Complex data not supported")
    if values.dtype.kind in "OUST" or isinstance(values, np.ma.MaskedArray):
        return factorize_objects(values.tolist())
    if factors := factorize_integer_matrix(values[:, None]):
        return Factor(factors.labels[0], factors.codes[:, 0])
    distinct, codes = np.unique(values, return_inverse=True)
    if values.dtype.kind not in "iuf":
        return Factor(ColumnLabels(tuple(map(to_python_scalar, distinct))), codes)
    if values.dtype.kind == "f" and values.itemsize != 8:
        # Conversion through text gives float32(0.1) the label 0.1, not 0.10000000149.
        distinct = distinct.astype(str).astype(np.float64)
    labels = distinct.tolist()
    if labels and math.isnan(labels[-1]):
        labels[-1] = None
    return Factor(ColumnLabels(tuple(labels)), codes)


def factorize_integer_matrix(
    matrix: np.ndarray, label_type: type | None = None
) -> FactorMatrix | None:
    """Return the factorization of all columns of `matrix`, without sorting or hashing.

    The result is None unless every value is NaN or an integer from a small range.

    Args:
        label_type: The Python type of the labels. By default it follows the dtype of `matrix`.
    """
    kind, (row_count, column_count) = matrix.dtype.kind, matrix.shape
    if kind not in "biuf" or not matrix.size:
        return None
    label_type = label_type or get_python_number_type(matrix.dtype)
    if kind == "b":
        matrix = matrix.view(np.uint8)
    minimum, maximum = np.fmin.reduce(matrix, None).item(), np.fmax.reduce(matrix, None).item()
    max_range = max(_MIN_DIRECT_RANGE, min(row_count, _MAX_DIRECT_RANGE))
    if not maximum - minimum < max_range or minimum % 1:  # The negated test also rejects NaN.
        return None
    value_count = int(maximum - minimum) + 1
    codes = _subtract_minimum(matrix, minimum, value_count)
    if codes is None:
        return None
    is_complete = kind != "f" or codes.max() < value_count
    if minimum == 0 and maximum == 1 and column_count > 1 and is_complete:
        return FactorMatrix([ColumnLabels((label_type(0), label_type(1)))] * column_count, codes)

    values = [label_type(minimum + code) for code in range(value_count)]
    return _remove_unused_labels(codes, values if is_complete else [*values, None])


def _subtract_minimum(matrix: np.ndarray, minimum: float, value_count: int) -> Ints | None:
    """Return the codes `matrix - minimum`, or None if a value is not an integer.

    NaN gets the code `value_count`.
    """
    is_float = matrix.dtype.kind == "f"
    dtype = get_code_dtype(value_count + is_float)
    if not is_float and minimum == 0:
        return matrix.astype(dtype, copy=False)
    codes = np.empty_like(matrix, dtype)
    for rows in split_rows(*matrix.shape):
        if is_float:
            offsets = np.fmin(np.subtract(matrix[rows], minimum, dtype=np.float64), value_count)
            codes[rows] = offsets
            # Subtracting a nonzero minimum can round a tiny fractional part away.
            if (codes[rows] != offsets).any() or (minimum and (matrix[rows] % 1 > 0).any()):
                return None
        else:
            codes[rows] = matrix[rows] - minimum  # The unsigned cast undoes any signed overflow.
    return codes


def _remove_unused_labels(codes: Ints, values: Sequence[Hashable]) -> FactorMatrix:
    """Return columns that each have only the labels that occur in them.

    In the input, the `codes` of every column index the same `values`.
    """
    column_count, value_count = codes.shape[1], len(values)
    dtype = get_code_dtype(value_count)
    used_mask = np.zeros(column_count * value_count, bool)
    offsets = np.arange(0, column_count * value_count, value_count)
    for rows in split_rows(*codes.shape):
        used_mask[codes[rows] + offsets] = True

    # Each column's mask is converted to bytes, so that it can be hashed and searched.
    mask_bytes = used_mask.tobytes()
    column_masks = [mask_bytes[start : start + value_count] for start in offsets.tolist()]
    labels_by_mask = {
        mask: ColumnLabels(tuple(compress(values, mask))) for mask in set(column_masks)
    }
    # The codes change only if an unused value precedes a used one.
    if any(b"\0\1" in mask for mask in labels_by_mask):
        new_codes = used_mask.reshape(column_count, value_count).cumsum(1) - 1
        codes = gather_by_column(codes, new_codes.astype(dtype).ravel(), column_masks)
    return FactorMatrix(
        [labels_by_mask[mask] for mask in column_masks], codes.astype(dtype, copy=False)
    )
