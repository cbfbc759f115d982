"""Deduplication and lookup of integer-coded rows, and grouping by several keys."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Bools, Ints, split_rows
from catsmooth.data.factors import get_code_dtype

# A table with fewer than 2 ** this many cells has flat indices that fit in an int64.
_MAX_FLAT_INDEX_BITS = 62
# Up to this many cells per row, marking the occupied cells is faster than sorting the rows.
_MAX_CELLS_PER_ROW = 4


def deduplicate_rows(codes: Ints, level_counts: Sequence[int]) -> tuple[Ints, Ints]:
    """Return the distinct rows in lexicographic order, and each input row's index among them.

    The codes in column `j` must lie in `range(level_counts[j])`. The distinct rows have the
    smallest unsigned dtype that holds them.
    """
    if sum(map(math.log2, level_counts)) >= _MAX_FLAT_INDEX_BITS:
        source_indices, inverse = _deduplicate_by_sorting(_pack_rows(codes, max(level_counts)))
    else:
        cell_count = math.prod(level_counts)
        flat_index = _compute_flat_index(codes, level_counts, cell_count)
        if cell_count <= _MAX_CELLS_PER_ROW * len(codes):
            source_indices, inverse = _deduplicate_by_marking(flat_index, cell_count)
        else:
            source_indices, inverse = _deduplicate_by_sorting(flat_index)
    rows = _to_c_order(codes, get_code_dtype(max(level_counts)))
    return rows.take(source_indices, axis=0), inverse


def find_row_indices(reference_rows: Ints, codes: Ints) -> Ints:
    """Return the index of each row of `codes` in the distinct `reference_rows`, or -1 if absent.

    Codes may be negative.
    """
    reference_count = len(reference_rows)
    if not codes.shape[1]:
        return np.full(len(codes), reference_count - 1)
    combined = np.concatenate([reference_rows, codes], dtype=np.int32, casting="unsafe")
    combined -= combined.min(initial=0)
    distinct, inverse = deduplicate_rows(combined, (combined.max(axis=0, initial=0) + 1).tolist())
    reference_index = np.full(len(distinct), -1)
    reference_index[inverse[:reference_count]] = np.arange(reference_count)
    return reference_index[inverse[reference_count:]]


def group_by_keys(*keys: np.ndarray) -> tuple[Ints, Ints]:
    """Return the index of each group's first entry, and the group index of each entry.

    A group is a distinct combination of `keys`. Groups are numbered in lexicographic order of
    their keys, and NaN equals NaN.
    """
    order = np.lexsort(keys[::-1])
    start_mask = np.zeros(len(order), bool)
    for key in keys:
        sorted_key = key[order]
        if key.dtype.kind == "f":
            sorted_key = np.nan_to_num(sorted_key, nan=np.inf)
        start_mask |= _mark_run_starts(sorted_key)
    return _number_runs(order, start_mask)


def _deduplicate_by_marking(flat_index: Ints, cell_count: int) -> tuple[Ints, Ints]:
    """Return one row index per occupied cell, and each row's rank among the occupied cells."""
    occupied_mask = np.zeros(cell_count, bool)
    occupied_mask[flat_index] = True
    inverse = (occupied_mask.cumsum(dtype=flat_index.dtype) - 1)[flat_index]
    source_indices = np.empty(np.count_nonzero(occupied_mask), np.intp)
    for rows in split_rows(len(flat_index), 1):
        source_indices[inverse[rows]] = np.arange(rows.start, rows.stop)
    return source_indices, inverse


def _deduplicate_by_sorting(keys: np.ndarray) -> tuple[Ints, Ints]:
    """Return one row index per distinct key, and each row's rank among the distinct keys."""
    order = keys.argsort()
    return _number_runs(order, _mark_run_starts(keys[order]))


def _mark_run_starts(values: np.ndarray) -> Bools:
    """Return a mask of the entries that differ from the previous entry."""
    start_mask = np.ones(len(values), bool)
    start_mask[1:] = values[1:] != values[:-1]
    return start_mask


def _number_runs(order: Ints, start_mask: Bools) -> tuple[Ints, Ints]:
    """Return the first entry of each run in the sort `order`, and the run index of each entry."""
    run_index = np.empty(len(order), np.intp)
    run_index[order] = start_mask.cumsum() - 1
    return order[start_mask], run_index


def _to_c_order(codes: Ints, dtype: DTypeLike) -> Ints:
    """Return `codes` as a C-contiguous array of `dtype`, without copying if it already is one."""
    if codes.flags.c_contiguous:
        return codes.astype(dtype, copy=False)
    copy = np.empty(codes.shape, dtype)
    for rows in split_rows(*codes.shape):  # A transpose is several times faster in blocks.
        copy[rows] = codes[rows]
    return copy


def _compute_flat_index(codes: Ints, level_counts: Sequence[int], cell_count: int) -> Ints:
    """Return the row-major index of each row's cell in a table of shape `level_counts`."""
    dtype: type[np.signedinteger] = np.int32 if cell_count < 2**31 else np.int64
    strides = np.array([1, *accumulate(level_counts[:0:-1], mul)][::-1], dtype)
    flat_index = np.empty(len(codes), dtype)
    for rows in split_rows(*codes.shape):
        flat_index[rows] = np.einsum("ij,j->i", codes[rows].astype(dtype), strides)
    return flat_index


def _pack_rows(codes: Ints, max_level_count: int) -> np.ndarray:
    """Return each row as a byte string whose sort order is the row's lexicographic order."""
    if max_level_count <= 2:
        packed = np.empty((len(codes), math.ceil(codes.shape[1] / 8)), np.uint8)
        for rows in split_rows(*codes.shape):
            packed[rows] = np.packbits(np.ascontiguousarray(codes[rows]), axis=1)
    else:
        packed = _to_c_order(codes, get_code_dtype(max_level_count).newbyteorder(">"))
    return packed.view(f"S{packed.shape[1] * packed.itemsize}")[:, 0]
