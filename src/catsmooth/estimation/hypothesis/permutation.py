"""The permutation null distribution of a two-way table, within strata.

Permuting the second side within each stratum fixes both margins of the stratum's table, so the
table has the multivariate hypergeometric distribution. A sparse table is drawn by shuffling its
observations. A dense one is drawn by hypergeometric splits, whose cost is independent of the
counts.
"""

import numpy as np

from catsmooth.arrays import Floats, Ints, get_start_offsets, split_rows, sum_by_index
from catsmooth.data.factors import get_code_dtype

# This is the limit of numpy's hypergeometric sampler.
MAX_PERMUTED_OBSERVATIONS = 10**9 - 1
# One hypergeometric draw costs as much as shuffling and summing this many observations.
_HYPERGEOMETRIC_COST = 4
# Shuffling expands counts to observations, which must not need much more memory than the rows.
_MAX_EXPANDED_OBSERVATIONS = 2**21


class PermutationSampler:
    """A sampler of residual tables `F = (T - E[T]) S` under permutation within strata.

    A table `T` is never stored, but is multiplied by the scores `S` as it is drawn.

    Args:
        first_cells: Each row's first cell. The cells of a stratum must be numbered consecutively.
        scores: `S`, with shape `(second_cell_count, score_count)`.
        hypergeometric_cost: The cost of one hypergeometric draw, in shuffled observations.

    Attributes:
        observed: `F` for the observed table, with shape `(first_cell_count, score_count)`.
        expected: `E[T] S`, with the same shape.
        draw_size: The number of first cells or of observations that one draw processes.
    """

    def __init__(
        self,
        first_cells: Ints,
        second_cells: Ints,
        strata: Ints,
        counts: Floats,
        scores: Floats,
        *,
        hypergeometric_cost: float = _HYPERGEOMETRIC_COST,
    ) -> None:
        order = np.lexsort((second_cells, first_cells))
        first_cells, second_cells = first_cells[order], second_cells[order]
        strata, counts = strata[order], counts[order]
        self._scores = scores
        self._first_totals = sum_by_index(first_cells, counts).astype(np.int64)
        cell_starts = np.flatnonzero(np.diff(first_cells, prepend=-1))
        cell_strata = strata[cell_starts]
        score_sums = np.add.reduceat(scores[second_cells] * counts[:, None], cell_starts)
        self._stratum_offsets = np.flatnonzero(np.diff(cell_strata, prepend=-1, append=-1))
        stratum_sums = np.add.reduceat(score_sums, self._stratum_offsets[:-1])
        stratum_means = stratum_sums / sum_by_index(strata, counts)[:, None]
        self.expected = stratum_means[cell_strata] * self._first_totals[:, None]
        self.observed = (score_sums - self.expected).astype(np.float32)

        table_cost = hypergeometric_cost * len(self._first_totals) * len(scores)
        max_shuffled_count = _MAX_EXPANDED_OBSERVATIONS + hypergeometric_cost * len(counts)
        self.is_hypergeometric = counts.sum() > min(table_cost, max_shuffled_count)
        if self.is_hypergeometric:
            self.draw_size = len(self._first_totals)
            stratum_count = len(stratum_means)
            totals = sum_by_index(
                second_cells * stratum_count + strata, counts, len(scores) * stratum_count
            )
            self._second_totals = totals.reshape(len(scores), -1).astype(np.int64)
        else:
            self.draw_size = int(counts.sum())
            self._prepare_shuffling(second_cells, strata, counts)

    def _prepare_shuffling(self, second_cells: Ints, strata: Ints, counts: Floats) -> None:
        """Build a sort key for each observation, and group the first cells by their size."""
        # Sorting 64-bit keys of (stratum, random bits, second cell) shuffles within every stratum.
        stratum_shift = min(64 - int(strata.max()).bit_length(), 63)
        self._cell_bitmask = np.uint64(2 ** int(second_cells.max()).bit_length() - 1)
        self._random_bitmask = np.uint64(2**stratum_shift - 1) ^ self._cell_bitmask
        keys = strata.astype(np.uint64) << np.uint64(stratum_shift) | second_cells.astype(np.uint64)
        self._keys = keys.repeat(counts.astype(np.int64))
        # Cells of equal size are summed together, through a matrix of their observations' indices.
        offsets = get_start_offsets(self._first_totals)[:, None]
        self._equal_size_cells = []
        for size in np.unique(self._first_totals):
            cells = np.flatnonzero(self._first_totals == size)
            self._equal_size_cells.append((cells, offsets[cells] + np.arange(size)))

    def draw_tables(self, table_count: int, rng: np.random.Generator) -> Floats:
        """Return `F` for random permutations: `(first_cell_count, table_count, score_count)`."""
        if self.is_hypergeometric:
            sums = self._draw_hypergeometric_sums(table_count, rng)
        else:
            sums = self._draw_shuffled_sums(table_count, rng)
        sums -= self.expected.astype(sums.dtype)[:, None]
        return sums.astype(np.float32, copy=False)

    def _draw_shuffled_sums(self, table_count: int, rng: np.random.Generator) -> Floats:
        """Return `T S` for tables that are drawn by shuffling the observations."""
        second_cells = np.empty((table_count, self.draw_size), get_code_dtype(len(self._scores)))
        for batch in split_rows(table_count, self.draw_size):
            keys = rng.integers(2**64, size=second_cells[batch].shape, dtype=np.uint64)
            keys &= self._random_bitmask
            keys |= self._keys
            keys.sort()
            second_cells[batch] = keys & self._cell_bitmask
        second_cells = np.ascontiguousarray(second_cells.T)
        sums = np.empty((len(self._first_totals), table_count, self._scores.shape[1]), np.float32)
        for cells, observation_indices in self._equal_size_cells:
            for batch in split_rows(len(cells), observation_indices.shape[1] * sums[0].size):
                shuffled_cells = second_cells[observation_indices[batch]]
                sums[cells[batch]] = self._scores.take(shuffled_cells, axis=0).sum(axis=1)
        return sums

    def _draw_hypergeometric_sums(self, table_count: int, rng: np.random.Generator) -> Floats:
        """Return `T S` for tables that are drawn one second cell at a time."""
        capacity = np.tile(self._first_totals[:, None], table_count)
        sums = np.zeros((*capacity.shape, self._scores.shape[1]))
        for score, totals in zip(self._scores[:-1], self._second_totals, strict=False):
            counts = _allocate_totals(totals, capacity, self._stratum_offsets, rng)
            sums += counts[..., None] * score
            capacity -= counts
        # The last second cell takes the remaining capacity.
        return sums + capacity[..., None] * self._scores[-1]


def _allocate_totals(
    totals: Ints, capacity: Ints, stratum_offsets: Ints, rng: np.random.Generator
) -> Ints:
    """Return a multivariate hypergeometric allocation of each stratum's total to its cells.

    The total of a range of cells is split between its two halves by a hypergeometric draw,
    recursively.

    Args:
        capacity: `(cell_count, table_count)`, the number of unallocated observations in each cell.
        stratum_offsets: The first cell of each stratum, followed by the number of cells.
    """
    cumulative_capacity = np.vstack([np.zeros_like(capacity[:1]), capacity.cumsum(axis=0)])
    cumulative_counts = np.zeros_like(cumulative_capacity)
    cumulative_counts[stratum_offsets[1:]] = totals.cumsum()[:, None]
    low, high = stratum_offsets[:-1], stratum_offsets[1:]
    while (divisible_mask := high - low > 1).any():
        low, high = low[divisible_mask], high[divisible_mask]
        middle = (low + high) // 2
        left_capacity = cumulative_capacity[middle] - cumulative_capacity[low]
        right_capacity = cumulative_capacity[high] - cumulative_capacity[middle]
        range_totals = cumulative_counts[high] - cumulative_counts[low]
        left_counts = rng.hypergeometric(left_capacity, right_capacity, range_totals)
        cumulative_counts[middle] = cumulative_counts[low] + left_counts
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
    return np.diff(cumulative_counts, axis=0)
