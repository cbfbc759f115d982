"""Exact enumeration of the completions of incomplete rows, with their probabilities."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, get_spans, get_start_offsets, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.density.density import Density

_VALUES_PER_BATCH = 2**23


class Enumeration(NamedTuple):
    """The completions of some query rows that have positive probability, grouped by query row.

    Attributes:
        row_indices: The query row of each completion, ascending.
        weights: The probability of each completion, up to a constant factor in each query row.
    """

    row_indices: Ints
    codes: Ints
    weights: Floats

    def reweight(self, factors: Floats) -> Enumeration:
        """Return the completions with weights multiplied by `factors`, dropping zero weights."""
        weights = self.weights * factors
        mask = weights > 0
        return Enumeration(self.row_indices[mask], self.codes[mask], weights[mask])

    def compute_probabilities(self) -> Floats:
        """Return the probability of each completion given its query row."""
        return self.weights / sum_by_index(self.row_indices, self.weights)[self.row_indices]

    def compute_marginals(self, row_count: int, sizes: tuple[int, ...]) -> Floats:
        """Return the probability of each level in each query row, `(row_count, S)`."""
        probabilities, result = self.compute_probabilities(), np.empty((row_count, sum(sizes)))
        for levels, size, column in zip(get_spans(sizes), sizes, self.codes.T, strict=True):
            sums = sum_by_index(self.row_indices * size + column, probabilities, row_count * size)
            result[:, levels] = sums.reshape(-1, size)
        return result

    def allocate_counts(self, counts: Floats, uniforms: Floats) -> Floats:
        """Return an integer count for each completion, by systematic sampling in each query row.

        A count of 1 gives an ordinary random draw. In general, each result differs from its
        expectation by less than 1.

        Args:
            counts: The count to allocate for each query row.
            uniforms: One random number for each query row.
        """
        is_row_start = np.diff(self.row_indices, prepend=-1) > 0
        # Each row's probabilities sum to 1, so subtracting the number of earlier rows restarts the
        # cumulative sum.
        earlier_row_counts = is_row_start.cumsum() - 1
        cumulative = np.clip(self.compute_probabilities().cumsum() - earlier_row_counts, 0, 1)
        cumulative[np.roll(is_row_start, -1)] = 1
        row_counts = counts[self.row_indices]
        cumulative_counts = np.floor(row_counts * cumulative + uniforms[self.row_indices])
        cumulative_counts = np.minimum(cumulative_counts, row_counts)
        return cumulative_counts - np.where(is_row_start, 0, np.roll(cumulative_counts, 1))


def count_completions(codes: Ints, sizes: tuple[int, ...]) -> Floats:
    """Return the number of completions of each row, capped at 2^60."""
    return np.exp2(np.minimum((codes < 0) @ np.log2(sizes), 60)).round()


def enumerate_completions(
    density: Density, codes: Ints, rows: Ints, workers: Workers
) -> Iterator[tuple[Ints, Enumeration]]:
    """Yield batches of the indices `rows` that fit in memory, each with its completions.

    `Enumeration.row_indices` refers to positions within the batch.
    """
    value_counts = count_completions(codes[rows], density.space.sizes).cumsum() * codes.shape[1]
    batch_starts = np.flatnonzero(np.diff(value_counts // _VALUES_PER_BATCH)) + 1
    for batch in np.split(rows, batch_starts):
        if len(batch):
            yield batch, _enumerate_batch(density, codes[batch], workers)


def _enumerate_batch(density: Density, codes: Ints, workers: Workers) -> Enumeration:
    """Return the completions of the rows `codes` that have positive probability."""
    sizes = density.space.sizes
    counts = count_completions(codes, sizes).astype(np.intp)
    row_indices, offsets = np.repeat(np.arange(len(codes)), counts), get_start_offsets(counts)
    completions = codes[row_indices]
    # The mixed-radix digits of a completion's index in its row give the missing levels.
    quotients = np.arange(len(row_indices)) - offsets[row_indices]
    for variable in np.flatnonzero((codes < 0).any(axis=0)):
        rows = np.flatnonzero(completions[:, variable] < 0)
        quotients[rows], completions[rows, variable] = np.divmod(quotients[rows], sizes[variable])
    log_probabilities = density.compute_log_probability(completions, workers).log
    row_maxima = np.maximum(np.maximum.reduceat(log_probabilities, offsets), -1e300)
    weights = np.exp(log_probabilities - row_maxima[row_indices])
    return Enumeration(row_indices, completions, np.ones(len(row_indices))).reweight(weights)
