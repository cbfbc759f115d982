"""Histograms of Hamming distances between rows that are bit-packed into 64-bit words."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.compute.settings import DEFAULT_EXECUTION, ExecutionSettings
lazy from catsmooth.compute.compiled import count_distances

_CACHED_WORDS = 2**16


class BitLayout(NamedTuple):
    """The assignment of variables to groups, whose Hamming distances are counted separately.

    The histogram bin of a pair of rows is its distances in the groups, read as one mixed-radix
    number.

    Attributes:
        groups: The variable indices in each group.
        plane_count: The number of bits in the largest level code.
    """

    groups: Sequence[Ints]
    plane_count: int

    @classmethod
    def from_sizes(cls, sizes: Sequence[int], *, by_size: bool) -> BitLayout:
        """Return a layout with one group, or with one group per level count if `by_size`."""
        level_counts = np.array(sizes)
        groups = [np.arange(len(sizes))]
        if by_size:
            groups = [np.flatnonzero(level_counts == size) for size in sorted(set(sizes))]
        return cls(groups, max(1, (max(sizes) - 1).bit_length()))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of possible distances in each group."""
        return tuple(len(group) + 1 for group in self.groups)

    @property
    def bin_count(self) -> int:
        """The number of histogram bins."""
        return math.prod(self.shape)

    @property
    def strides(self) -> Ints:
        """For each word, the amount that one differing variable adds to the bin index."""
        shape = self.shape
        return np.array(
            [
                math.prod(shape[index + 1 :])
                for index, group in enumerate(self.groups)
                for _ in range(0, len(group), 64)
            ],
            np.uint64,
        )

    def pack(self, codes: Ints) -> Ints:
        """Return `codes` as `(words, planes, rows)`. Plane `p` holds bit `p` of every code."""
        packed = []
        for group in self.groups:
            words = np.zeros((self.plane_count, len(codes), -(-len(group) // 64) * 8), np.uint8)
            for rows in split_range(len(codes), 2**22 // len(group)):
                chunk = codes[rows] if len(self.groups) == 1 else codes[rows][:, group]
                for plane in range(self.plane_count):
                    bits = np.packbits(
                        chunk if self.plane_count == 1 else chunk & (1 << plane), axis=1
                    )
                    words[plane, rows, : bits.shape[1]] = bits
            packed.append(words.view(np.uint64).transpose(2, 0, 1))
        return np.ascontiguousarray(np.concatenate(packed))


class PackedRows(NamedTuple):
    """Bit-packed source rows. `weighted_counts` is None if all of them equal one."""

    words: Ints
    weighted_counts: Floats | None
    strides: Ints
    bin_count: int
    use_numba: bool
    max_queries_per_task: int

    @classmethod
    def from_codes(
        cls,
        layout: BitLayout,
        codes: Ints,
        weighted_counts: Floats,
        query_count: int,
        settings: ExecutionSettings = DEFAULT_EXECUTION,
    ) -> PackedRows:
        """Return `codes` packed, with NumPy or Numba selected for the expected `query_count`."""
        words = layout.pack(codes)
        comparison_count = query_count * (words.size + 2 * len(codes))
        weights = None if (weighted_counts == 1).all() else weighted_counts
        use_numba = comparison_count > settings.min_compiled_words
        return cls(
            words,
            weights,
            layout.strides,
            layout.bin_count,
            use_numba,
            settings.max_histogram_queries,
        )

    @property
    def operations_per_query(self) -> float:
        """The estimated operation count of one query's histogram."""
        return (10.0 if self.use_numba else 100.0) * (self.words.size + 2 * self.words.shape[2])

    @property
    def queries_per_task(self) -> int:
        """The number of queries in one task, limited by running time and by memory."""
        return max(
            1, min(2**27 // self.words.size, 2**20 // self.bin_count, self.max_queries_per_task)
        )

    def compute_histogram(
        self, queries: Ints, first_source: int = 0, scales: Floats | None = None
    ) -> Floats:
        """Return each query's weighted count of sources in each bin, `(q, bin_count)`.

        Sources before `first_source` are skipped. With `scales`, the queries' histograms are
        multiplied by them and summed into one row.
        """
        query_count = queries.shape[2]
        result = np.zeros((query_count if scales is None else 1, self.bin_count))
        if self.use_numba:
            queries = np.ascontiguousarray(queries)
            weighted_counts = np.empty(0) if self.weighted_counts is None else self.weighted_counts
            scales = np.ones(query_count) if scales is None else scales
            count_distances(
                queries, self.words, self.strides, weighted_counts, scales, first_source, result
            )
            return result
        source_weights = (
            None if self.weighted_counts is None else self.weighted_counts[first_source:]
        )
        for rows in split_range(query_count, _CACHED_WORDS // self.words.size):
            bin_indices = self._compute_bin_indices(
                queries[:, :, rows, None] ^ self.words[:, :, None, first_source:]
            )
            if scales is None:
                target = result[rows]
                weights = (
                    None if source_weights is None else np.tile(source_weights, len(bin_indices))
                )
                bin_indices += np.arange(0, target.size, self.bin_count)[:, None]
            else:
                multiplicities = (
                    np.ones(bin_indices.shape[1]) if source_weights is None else source_weights
                )
                target = result
                weights = np.outer(scales[rows], multiplicities).ravel()
            target += np.bincount(bin_indices.ravel(), weights, target.size).reshape(target.shape)
        return result

    def _compute_bin_indices(self, unequal_bits: Ints) -> Ints:
        """Return the bin indices `(q, u)` from the XOR of two rows, `(words, planes, q, u)`.

        A variable differs if any of its bit planes does.
        """
        counts = np.bitwise_count(reduce(np.bitwise_or, unequal_bits.swapaxes(0, 1)))
        # The first group has the largest stride, so here there is only one group.
        if self.strides[0] == 1:
            return counts.sum(axis=0, dtype=np.uint32).astype(np.intp)
        return np.einsum("wij,w->ij", counts, self.strides.astype(np.intp))
