"""A canonical order of variables and levels, invariant to reordering or relabeling the input.

Rows and levels are hashed from each other in alternation, as in color refinement of a graph.
Sorting by the hashes gives a seeded stochastic fit the same arrays however the data were ordered.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self, override

import numpy as np

from catsmooth.arrays import Floats, Ints, get_start_offsets, split_rows
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.density import Density, Given, LogProbabilities
from catsmooth.density.kernel.base import build_space

_REFINEMENT_ROUNDS = 2


class CanonicalHashes(NamedTuple):
    """The hash of each distinct row, and of each level with the variables concatenated."""

    rows: Ints
    levels: Ints


class Relabeling:
    """The map between the original codes and the canonical codes.

    Attributes:
        space: The space of the canonical codes.
        order: The original variable at each canonical position.
        positions: The canonical position of each original variable.
        level_codes: The canonical code of each level, with the original variables concatenated.
    """

    def __init__(self, original_space: Space, order: Ints, level_codes: Ints) -> None:
        self.original_space = original_space
        self.order = order
        self.positions = np.argsort(order)
        self.level_codes = level_codes
        self._level_offsets = get_start_offsets(original_space.sizes)

        offsets = np.repeat(self._level_offsets, original_space.sizes)
        self._original_codes = np.empty_like(level_codes)
        self._original_codes[offsets + level_codes] = np.arange(len(level_codes)) - offsets

        sizes = tuple(original_space.sizes[variable] for variable in order)
        ordinal_sizes = (original_space.ordinal_level_counts[variable] for variable in order)
        structural_zeros = (
            tuple(sorted(self.encode_given(dict(pattern)).items()))
            for pattern in original_space.structural_zeros
        )
        self.space = Space(
            sizes,
            tuple(size if size > 2 else 0 for size in ordinal_sizes),
            structural_zeros=tuple(sorted(structural_zeros)),
        )

    @classmethod
    def from_observations(cls, observations: Observations) -> Self:
        """Return the canonical relabeling of `observations`.

        Unordered levels are sorted by descending count. Variables are sorted by their number of
        levels, and then by their largest count. Hashes break ties.
        """
        space = build_space(observations.schema)
        sizes = np.array(space.sizes)
        offsets = get_start_offsets(sizes)
        level_variables = np.repeat(np.arange(len(sizes)), sizes)
        codes = np.arange(sizes.sum()) - offsets[level_variables]
        ordinal_ranks = codes * (np.array(space.ordinal_level_counts) > 2)[level_variables]
        counts = _sum_by_level(observations.codes, offsets, observations.counts, len(codes))
        level_hashes = compute_canonical_hashes(observations).levels
        level_codes = np.empty(len(codes), np.int32)
        level_codes[np.lexsort((level_hashes, -counts, ordinal_ranks, level_variables))] = codes

        # Variables that the data cannot distinguish are sorted by a hash of their names.
        names = observations.schema.names
        name_hashes = np.array([zlib.crc32(str(name).encode(errors="replace")) for name in names])
        variable_hashes = np.add.reduceat(level_hashes, offsets)
        max_counts = np.maximum.reduceat(counts, offsets)
        order = np.lexsort((name_hashes, variable_hashes, max_counts, sizes))
        return cls(space, order, level_codes)

    def encode_rows(self, codes: Ints) -> Ints:
        """Return the rows in canonical codes. Negative codes are unchanged."""
        encoded = np.empty(codes.shape, self.space.code_dtype)
        for rows in split_rows(*codes.shape):
            batch = codes[rows]
            canonical = self.level_codes.take(batch + self._level_offsets, mode="clip")
            encoded[rows] = np.where(batch < 0, batch, canonical)[:, self.order]
        return encoded

    def decode_rows(self, codes: Ints) -> Ints:
        """Return complete canonical rows in the original codes."""
        decoded = np.empty_like(codes)
        for rows in split_rows(*codes.shape):
            level_indices = codes[rows][:, self.positions] + self._level_offsets
            decoded[rows] = self._original_codes[level_indices]
        return decoded

    def encode_given(self, given: Given) -> dict[int, int]:
        """Return a mapping from variables to levels with both in canonical codes."""
        return {
            int(self.positions[variable]): int(self.get_level_codes(variable)[level])
            for variable, level in given.items()
        }

    def get_level_codes(self, variable: int) -> Ints:
        """Return the canonical code of each level of the original `variable`."""
        start = self._level_offsets[variable]
        return self.level_codes[start : start + self.original_space.sizes[variable]]

    def decode_level_values(self, values: Floats) -> Floats:
        """Return `(q, levels)` values with the columns moved from canonical to original order."""
        offsets = get_start_offsets(self.space.sizes)[self.positions]
        return values[:, np.repeat(offsets, self.original_space.sizes) + self.level_codes]


class RelabeledDensity(Density):
    """An adapter that queries a density over canonical codes in the original codes."""

    def __init__(self, inner: Density, relabeling: Relabeling) -> None:
        self.inner = inner
        self.relabeling = relabeling
        self.space = relabeling.original_space
        self.may_simulate = inner.may_simulate

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        return self.inner.compute_log_probability(self.relabeling.encode_rows(codes), workers)

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        positions = self.relabeling.positions[list(variables)].tolist()
        canonical_given = self.relabeling.encode_given(given)
        log_probabilities, errors = self.inner.compute_log_table(
            positions, canonical_given, workers
        )
        cells = np.zeros(1, np.intp)
        for variable in variables:
            level_codes = self.relabeling.get_level_codes(variable)
            cells = np.add.outer(cells * len(level_codes), level_codes).ravel()
        return LogProbabilities(log_probabilities[cells], None if errors is None else errors[cells])

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        codes = self.inner.sample(count, self.relabeling.encode_given(given), rng, workers)
        return self.relabeling.decode_rows(codes)


def _mix_bits(values: Ints | Floats) -> Ints:
    """Return the SplitMix64 finalizer of each value, as a 64-bit hash."""
    hashes = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(multiplier)
    return hashes ^ (hashes >> np.uint64(31))


def _sum_by_level(codes: Ints, offsets: Ints, row_values: Floats, level_count: int) -> Floats:
    """Return the sum of `row_values` at each level, with the variables concatenated."""
    sums = np.zeros(level_count)
    for rows in split_rows(*codes.shape):
        weights = np.repeat(row_values[rows], len(offsets))
        sums += np.bincount((codes[rows] + offsets).ravel(), weights, level_count)
    return sums


def compute_canonical_hashes(observations: Observations) -> CanonicalHashes:
    """Return hashes of the rows and levels that do not depend on their order or labels."""
    space, codes = build_space(observations.schema), observations.codes
    offsets = get_start_offsets(space.sizes)
    ordinal_ranks = [
        np.arange(size) * (ordinal_size > 2)
        for size, ordinal_size in zip(space.sizes, space.ordinal_level_counts, strict=True)
    ]
    level_hashes = _mix_bits(np.concatenate(ordinal_ranks))
    # The weighted counts are rounded, because rescaling the weights can change their last digits.
    row_hashes = _mix_bits(np.round(observations.weighted_counts * 64))
    for round_index in range(_REFINEMENT_ROUNDS + 1):
        # The top 20 bits can be summed in float64 without rounding error.
        top_bits = (row_hashes >> np.uint64(44)).astype(np.float64)
        level_sums = _sum_by_level(codes, offsets, top_bits, len(level_hashes))
        level_hashes = _mix_bits(level_hashes + level_sums.astype(np.uint64))
        variable_hashes = np.add.reduceat(level_hashes, offsets)
        level_hashes = _mix_bits(level_hashes + np.repeat(variable_hashes, space.sizes))
        if round_index < _REFINEMENT_ROUNDS:
            for rows in split_rows(*codes.shape):
                row_sums = level_hashes[codes[rows] + offsets].sum(axis=1)
                row_hashes[rows] = _mix_bits(row_hashes[rows] + row_sums)
    return CanonicalHashes(row_hashes, level_hashes)
