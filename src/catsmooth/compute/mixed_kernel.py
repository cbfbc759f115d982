"""Product-kernel sums over categorical and numeric variables, one block of queries at a time.

The log of a Gaussian kernel is linear in a source's `(y, y^2)`, and the log of a categorical kernel
is linear in its one-hot states. A block of weights is therefore one matrix product and one `exp`. A
second product gives the moments from which every gradient follows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.compute.factors import LOG_ZERO, KernelFactor
from catsmooth.compute.workers import Workers

_CHUNK_PAIRS = 2**15
# Log weights are clamped to this, because subnormal numbers make matrix products very slow.
_LOG_FLOOR = {4: -60.0, 8: -600.0}


@dataclass(frozen=True)
class MixedKernelSettings:
    """Block sizes and thresholds of the kernel sums. They affect only speed and rounding error.

    Attributes:
        block_pairs: The target number of query-source pairs in a block.
        max_one_hot_states: For a factor with more states, indexing is faster than one-hot
            multiplication.
        max_expanded_float32: Expanding `(x - y)^2` cancels the digits of `x^2`, so in float32 a
            variable with values more than this many bandwidths from 0 uses explicit differences.
        max_expanded_float64: The corresponding limit in float64.
    """

    block_pairs: int = 2**20
    max_one_hot_states: int = 64
    max_expanded_float32: float = 64.0
    max_expanded_float64: float = 1e3


DEFAULT_MIXED_KERNEL = MixedKernelSettings()


class MixedSources:
    """Source rows: categorical states, numbers `(n, d)` centered near zero, and weighted counts."""

    def __init__(
        self,
        factors: Sequence[KernelFactor],
        codes: Ints,
        numbers: Floats,
        weighted_counts: Floats,
        settings: MixedKernelSettings = DEFAULT_MIXED_KERNEL,
    ) -> None:
        self.factors, self.numbers, self.settings = factors, numbers, settings
        self.log_counts = np.log(weighted_counts)
        self.states = [factor.get_states(codes) for factor in factors]
        self.is_one_hot = [factor.state_count <= settings.max_one_hot_states for factor in factors]
        self.max_magnitudes = np.abs(numbers).max(axis=0)
        width = sum(
            factor.block_count * min(factor.state_count, settings.max_one_hot_states)
            for factor in factors
        )
        self.operations_per_query = len(weighted_counts) * (
            4.0 * (width + 2 * numbers.shape[1]) + 150
        )

    def get_features(self, dtype: DTypeLike) -> Floats:
        """Return the feature matrix, with one column per source.

        Its rows are 1, the log count, `y` and `y^2` with `y` scaled to [-1, 1], and the one-hot
        states.
        """
        return self._float32_features if dtype == np.float32 else self._float64_features

    @cached_property
    def _float32_features(self) -> Floats:
        return self._build_features(np.float32)

    @cached_property
    def _float64_features(self) -> Floats:
        return self._build_features(np.float64)

    def _build_features(self, dtype: DTypeLike) -> Floats:
        source_count = len(self.log_counts)
        y = (self.numbers / np.maximum(self.max_magnitudes, 1e-300)).T
        indicators = [
            factor.encode_one_hot(states).reshape(-1, source_count)
            for factor, states, is_one_hot in zip(
                self.factors, self.states, self.is_one_hot, strict=True
            )
            if is_one_hot
        ]
        return np.vstack(
            [np.ones(source_count), self.log_counts, y, y * y, *indicators], dtype=dtype
        )

    def split_queries(self, query_count: int) -> list[slice]:
        """Return blocks of queries whose weights and terms fit in the processor cache."""
        state_count = sum(factor.block_count * factor.state_count for factor in self.factors)
        return split_range(
            query_count,
            max(16, self.settings.block_pairs // max(len(self.log_counts), state_count)),
        )

    def map_queries[Shared](
        self,
        function: Callable[[Shared, tuple[Ints, Floats]], Floats],
        shared_data: Shared,
        codes: Ints,
        numbers: Floats,
        workers: Workers,
    ) -> Iterator[Floats]:
        """Yield `function(shared_data, (codes, numbers))` for each block of the queries."""
        tasks = [(codes[rows], numbers[rows]) for rows in self.split_queries(len(codes))]
        return workers.map(function, shared_data, tasks, self.operations_per_query * len(codes))


class WeightMoments(NamedTuple):
    """Sums of a block's kernel weights over the sources.

    Attributes:
        total: The sums of the weights, `(q,)`.
        by_state: For each factor, the sums within each source state, `(1, G, T, q)`.
        squares: The sums of the weights times `(x - y)^2 / h^2`, which is the derivative of a log
            weight in log h, `(d, q)`.
    """

    total: Floats
    by_state: list[Floats]
    squares: Floats


class KernelBlock:
    """The kernel weights `(q, n)` between a block of queries and all sources.

    The weight of source `j` is
    `count_j exp(terms at its states - sum_v (x_iv - y_jv)^2 / 2 h_v^2)`.

    Args:
        terms: For each factor, the log kernel of each query against each state, `(1, G, T, q)`.
        numbers: The queries' numeric values `(q, d)`. NaN omits a variable.
        bandwidths: The bandwidth `h` of each numeric variable.
        self_indices: For leave-one-out sums, the source rows that are the queries, and the log of
            the fraction of each one's count that remains.
        log_factors: Additional log weights, `(q, n)`.

    Attributes:
        weights: The weights, with each row divided by its maximum.
        log_scale: The logarithms of those maxima, `(q,)`.
    """

    def __init__(
        self,
        sources: MixedSources,
        terms: Sequence[Floats],
        numbers: Floats,
        bandwidths: Floats,
        dtype: DTypeLike = np.float64,
        *,
        self_indices: tuple[slice, Floats] | None = None,
        log_factors: Floats | None = None,
    ) -> None:
        self.sources = sources
        self._numbers = numbers
        self._bandwidths = bandwidths
        query_count, itemsize = len(numbers), np.dtype(dtype).itemsize
        max_magnitudes = np.fmax(sources.max_magnitudes, np.fmax.reduce(np.abs(numbers), axis=0))
        settings = sources.settings
        limit = settings.max_expanded_float32 if itemsize == 4 else settings.max_expanded_float64
        expanded_mask = max_magnitudes / limit <= bandwidths
        self._unexpanded_variables = np.flatnonzero(~expanded_mask).tolist()

        # In units of h, -(x - y)^2 / 2 = -x^2 / 2 + x y - y^2 / 2, where y is `feature_scale` times
        # the stored feature.
        included_mask = (expanded_mask & ~np.isnan(numbers)).T
        self._x = x = np.where(included_mask, numbers.T, 0) / bandwidths[:, None]
        self._feature_scale = feature_scale = (
            included_mask * sources.max_magnitudes[:, None] / bandwidths[:, None]
        )
        coefficients = [
            -(x * x).sum(axis=0) / 2,
            np.ones(query_count),
            x * feature_scale,
            -feature_scale * feature_scale / 2,
        ]
        coefficients += [
            factor_terms.reshape(-1, query_count)
            for factor_terms, is_encoded in zip(terms, sources.is_one_hot, strict=True)
            if is_encoded
        ]
        logs = np.vstack(coefficients, dtype=dtype).T @ sources.get_features(dtype)

        for term, states, is_one_hot in zip(terms, sources.states, sources.is_one_hot, strict=True):
            for block in () if is_one_hot else range(len(states)):
                logs += term[0, block].T.astype(dtype, order="C").take(states[block], axis=1)
        # This promotes to float64, which preserves the other terms of a distant row.
        for variable in self._unexpanded_variables:
            logs = logs - self._compute_squared_differences(variable) / 2
        if log_factors is not None:
            logs += log_factors
        if self_indices is not None:
            rows, log_fractions = self_indices
            logs[np.arange(query_count), np.arange(rows.start, rows.stop)] += log_fractions
        log_max = logs.max(axis=1)
        logs -= log_max[:, None]
        self.log_scale = log_max.astype(np.float64)
        logs = logs.astype(dtype, copy=False)
        self.weights = np.exp(np.clip(logs, _LOG_FLOOR[itemsize], 0, out=logs), out=logs)

    def _compute_squared_differences(self, variable: int) -> Floats:
        """Return `(x - y)^2 / h^2` for all pairs, with 0 where `x` is missing."""
        x = self._numbers[:, variable]
        with np.errstate(over="ignore"):
            differences = x[:, None] - self.sources.numbers[:, variable]
            differences /= self._bandwidths[variable]
            differences *= differences
        differences[np.isnan(x)] = 0
        return np.minimum(differences, -LOG_ZERO, out=differences)

    def compute_weighted_sums(self, values: Floats) -> Floats:
        """Return `weights @ values.T`, in the precision of the `(k, n)` `values`."""
        return np.concatenate([self.weights[rows] @ values.T for rows in self._chunks])

    def reweight(self, coefficients: Floats, values: Floats) -> None:
        """Multiply the weights by `coefficients @ values`, in place."""
        for rows in self._chunks:
            self.weights[rows] *= coefficients[rows].astype(values.dtype) @ values

    @property
    def _chunks(self) -> list[slice]:
        """Chunks of queries. A temporary as large as `weights` would be slowed by page faults."""
        return split_range(len(self.weights), max(16, _CHUNK_PAIRS // self.weights.shape[1]))

    def compute_moments(self) -> WeightMoments:
        """Return the sums of the weights that the value and gradient of a criterion need."""
        sources = self.sources
        x = self._x
        feature_scale = self._feature_scale
        sums = (sources.get_features(self.weights.dtype) @ self.weights.T).astype(np.float64)
        total, start = sums[0], 2 + 2 * len(x)
        first_moment, second_moment = sums[2:start].reshape(2, *x.shape)
        squares = (
            x * x * total
            - 2 * x * feature_scale * first_moment
            + feature_scale * feature_scale * second_moment
        )
        for variable in self._unexpanded_variables:
            # A larger difference has its weight clamped to the floor, which represents zero.
            upper_bound = 4 * (np.abs(self.log_scale) + 1e3)[:, None]
            differences = np.minimum(self._compute_squared_differences(variable), upper_bound)
            squares[variable] = np.vecdot(self.weights, differences)
        by_state = []
        for factor, states, is_encoded in zip(
            sources.factors, sources.states, sources.is_one_hot, strict=True
        ):
            if is_encoded:
                state_sums = sums[start : start + factor.block_count * factor.state_count]
                start += len(state_sums)
            else:
                state_sums = np.array(
                    [self._sum_by_state(block, factor.state_count) for block in states]
                )
            by_state.append(state_sums.reshape(1, factor.block_count, factor.state_count, -1))
        return WeightMoments(total, by_state, squares)

    def _sum_by_state(self, states: Ints, size: int) -> Floats:
        """Return the sums `(size, q)` of the weights within each of the sources' `states`."""
        index = states.astype(np.intp)
        return np.transpose([np.bincount(index, row, size) for row in self.weights])
