"""Array type aliases, and array utilities that every layer uses."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
lazy from scipy.sparse import csr_array

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]
type Sparse = csr_array


def log(values: ArrayLike) -> Floats:
    """Return the natural logarithm, with minus infinity and no warning at zero."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum_exp(logs: Floats, axis: int = -1) -> Floats:
    """Return `log(sum(exp(logs)))` along `axis`.

    `scipy.special.logsumexp` costs 100 microseconds per call, and SciPy is slow to import.
    """
    maximum = np.maximum(logs.max(axis=axis, keepdims=True), np.finfo(logs.dtype).min)
    return log(np.exp(logs - maximum).sum(axis=axis)) + maximum.squeeze(axis)


def sum_by_index(index: Ints, weights: Floats | None, size: int = 0) -> Floats:
    """Return the sum of `weights` at each index, in at least `size` entries. `None` counts 1."""
    return np.bincount(index, weights, size).astype(np.float64, copy=False)


class GroupSum:
    """Sums the rows of arrays by one fixed group index. Rows of a negative group are left out.

    >>> GroupSum(np.array([1, -1, 1]), 2)(np.array([[1.0], [2.0], [4.0]])).tolist()
    [[0.0], [5.0]]
    """

    def __init__(self, group: Ints, group_count: int) -> None:
        self._group, self._group_count = np.maximum(group.astype(np.intp), -1) + 1, group_count
        self._is_identity = np.array_equal(group, np.arange(group_count))

    @cached_property
    def _members(self) -> list[tuple[Ints, Ints, Floats]]:
        """Groups of similar sizes: their indices, their rows padded to one length, and a mask."""
        order, sizes = np.argsort(self._group, kind="stable"), np.bincount(self._group)
        starts, size_classes = get_start_offsets(sizes)[1:], np.ceil(log(sizes[1:]))
        members: list[tuple[Ints, Ints, Floats]] = []
        for size_class in np.unique(size_classes[size_classes >= 0]):
            groups = np.flatnonzero(size_classes == size_class)
            offsets = np.arange(sizes[groups + 1].max())
            is_member = offsets < sizes[groups + 1, None]
            rows = order[starts[groups, None] + offsets * is_member]
            members.append((groups, rows, is_member[:, None].astype(np.float32)))
        return members

    def __call__(self, values: Floats) -> Floats:
        """Return `(group_count, ...)` sums of `(row_count, ...)` values."""
        if self._is_identity:
            return values
        shape, width = (self._group_count, *values.shape[1:]), math.prod(values.shape[1:])
        if width == 1:
            return sum_by_index(self._group, values.ravel(), self._group_count + 1)[1:].reshape(
                shape
            )
        sums, values = np.zeros((self._group_count, width), values.dtype), values.reshape(-1, width)
        for groups, rows, mask in self._members:
            gathered = values.take(rows, axis=0)
            sums[groups] = (gathered if rows.shape[1] == 1 else mask @ gathered)[:, 0]
        return sums.reshape(shape)


def split_range(length: int, step: int) -> list[slice]:
    """Return consecutive slices of `range(length)`, each at most `step` long."""
    step = max(1, int(step))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def split_rows(row_count: int, width: int) -> list[slice]:
    """Return slices of the rows, small enough that temporary arrays stay in the CPU cache."""
    return split_range(row_count, 2**17 // max(width, 1))


def stack_sparse_rows(blocks: Iterable[np.ndarray], dtype: DTypeLike | None = None) -> Sparse:
    """Return dense blocks of rows as one CSR array, several times faster than SciPy converts."""
    values, columns, starts, entry_count = [], [], [], 0
    for block in blocks:
        row_count, width = block.shape
        nonzero = np.flatnonzero(block != 0)
        values.append(block.take(nonzero))
        columns.append(nonzero.astype(np.int32) % np.int32(width))
        starts.append(entry_count + nonzero.searchsorted(np.arange(0, row_count * width, width)))
        entry_count += len(nonzero)
    row_offsets = np.concatenate([*starts, [entry_count]]).astype(
        np.int32 if entry_count < 2**31 else np.int64
    )
    csr_arrays = np.concatenate(values, dtype=dtype), np.concatenate(columns), row_offsets
    return csr_array(csr_arrays, (len(row_offsets) - 1, width))


def group_indices[K](keys: Iterable[K]) -> dict[K, list[int]]:
    """Return the indices of each distinct key, with the keys in order of first appearance."""
    indices: dict[K, list[int]] = {}
    for index, key in enumerate(keys):
        indices.setdefault(key, []).append(index)
    return indices


def get_start_offsets(lengths: Sequence[int] | Ints) -> Ints:
    """Return the start offsets of consecutive segments with these lengths."""
    return np.cumsum(lengths) - lengths


def get_spans(lengths: Sequence[int]) -> list[slice]:
    """Return the slices of consecutive segments with these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
