"""The factors `W(l, y) = w ** d(l, y)` of a product kernel, as linear operators on one axis.

`W` is symmetric with a unit diagonal. The operators apply only its off-diagonal part. A row's self
term then never has to be subtracted from a sum that it dominates, which would lose precision.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Bools, Floats, Ints

# A finite sentinel for log 0. Unlike minus infinity, it gives 0 when multiplied by a distance of 0.
LOG_ZERO = -1e30
# A logarithm below this threshold is `LOG_ZERO` times some positive distance.
LOG_ZERO_THRESHOLD = LOG_ZERO * 1e-10


def compute_log_bandwidth(bandwidth: Floats) -> Floats:
    """Return `log(bandwidth)`, with `LOG_ZERO` where `bandwidth` is 0."""
    return np.log(bandwidth, out=np.full(bandwidth.shape, LOG_ZERO), where=bandwidth > 0)


class OffDiagonalOperator(ABC):
    """`W - I` at given bandwidths. Operands end in the axes `(G, T, q)`; `G` may broadcast."""

    @abstractmethod
    def __call__(self, values: Floats) -> Floats:
        """Return `(W - I) @ values`."""

    @abstractmethod
    def compute_gradient(self, left: Floats, right: Floats) -> Floats:
        """Return the gradient of `sum(left * (W @ right))` in log w, `(B, G, k)`."""


class FactorOperator(OffDiagonalOperator):
    """The operator of a `KernelFactor`, which also has its normalizing constants."""

    @abstractmethod
    def compute_totals(self) -> tuple[Floats, Floats]:
        """Return the column sums `(B, G, T)` of `W` and their mean distances `(B, G, k, T)`."""


class KernelFactor(ABC):
    """`G` blocks of variables with equally many joint states, stacked for vectorization.

    `variables` holds the variable indices, `(G, k)`.
    """

    def __init__(self, variables: Ints, size: int) -> None:
        self.variables = variables
        self.state_count = size

    @property
    def block_count(self) -> int:
        """The number of blocks, `G`."""
        return len(self.variables)

    def get_states(self, codes: Ints) -> Ints:
        """Return the state of each block in each row, `(G, q)`."""
        return codes.T[self.variables[:, 0]]

    def get_codes(self, states: Ints) -> Ints:
        """Return the level codes `(G, k, q)` of `states`. This inverts `get_states`."""
        return states[:, None]

    def encode_one_hot(self, states: Ints) -> Bools:
        """Return the one-hot encoding of `states`, `(G, T, q)`."""
        return states[:, None] == np.arange(self.state_count, dtype=np.int16)[:, None]

    def compute_log_weights(self, log_w: Floats, distances: Floats) -> Floats:
        """Return `log W`, `(B, G, T, q)`, at the `distances` `(G, k, T, q)`."""
        if self.variables.shape[1] == 1:
            return log_w[:, self.variables, None] * distances[:, 0]
        block_count, variable_count, state_count, query_count = distances.shape
        flat_distances = distances.reshape(block_count, variable_count, -1)
        flat = log_w[:, self.variables][:, :, None] @ flat_distances
        return flat.reshape(-1, block_count, state_count, query_count)

    @abstractmethod
    def compute_distances(self, states: Ints, dtype: DTypeLike = np.float64) -> Floats:
        """Return the distance from each of `states` to every state, `(G, k, T, q)`."""

    @abstractmethod
    def build_operator(self, log_w: Floats) -> FactorOperator:
        """Return the factor's operator at log bandwidths `(B, m)`."""


class DenseFactor(KernelFactor):
    """A factor with explicit distance matrices, `(G, k, T, T)`."""

    def __init__(self, variables: Ints, matrices: Floats) -> None:
        super().__init__(variables, matrices.shape[-1])
        self.matrices = matrices
        self.off_diagonal = 1 - np.eye(self.state_count, dtype=np.float32)

    @cached_property
    def _float32_matrices(self) -> Floats:
        return self.matrices.astype(np.float32)

    def get_matrices(self, dtype: DTypeLike) -> Floats:
        """Return the distance matrices in the precision `dtype`."""
        return self._float32_matrices if dtype == np.float32 else self.matrices

    @override
    def compute_distances(self, states: Ints, dtype: DTypeLike = np.float64) -> Floats:
        return self.get_matrices(dtype) @ self.encode_one_hot(states).astype(dtype)[:, None]

    @override
    def build_operator(self, log_w: Floats) -> FactorOperator:
        return _DenseOperator(self, log_w)


class JointFactor(DenseFactor):
    """One block whose states are the given `(T, k)` combinations of its variables' levels."""

    def __init__(self, variables: Ints, matrices: Floats, combinations: Ints) -> None:
        super().__init__(variables, matrices)
        self.combinations = combinations

    def get_compatible_mask(self, codes: Ints) -> Bools:
        """Return a mask `(1, T, q)` of the states that match each row's nonmissing levels."""
        block_codes = codes.T[self.variables[0]]
        matches = (self.combinations[:, :, None] == block_codes) | (block_codes < 0)
        return matches.all(axis=1)[None]

    @override
    def get_states(self, codes: Ints) -> Ints:
        """Return each row's state, `(1, q)`, or -1 where the row is a structural zero."""
        block_codes = codes.T[self.variables[0]]
        shape = np.maximum(self.combinations.max(axis=0), block_codes.max(axis=1, initial=0)) + 1
        combination_indices = np.ravel_multi_index(tuple(self.combinations.T), shape)
        row_indices = np.ravel_multi_index(tuple(block_codes), shape)
        index = np.searchsorted(combination_indices, row_indices).clip(max=self.state_count - 1)
        return np.where(combination_indices[index] == row_indices, index, -1).astype(np.int16)[None]

    @override
    def get_codes(self, states: Ints) -> Ints:
        return self.combinations[states[0]].T[None]


class _DenseOperator(FactorOperator):
    """The operator of a `DenseFactor`, as an explicit matrix with a zero diagonal."""

    def __init__(self, factor: DenseFactor, log_w: Floats) -> None:
        self.distances = factor.get_matrices(log_w.dtype)
        self.matrix = np.exp(factor.compute_log_weights(log_w, self.distances))
        self.matrix *= factor.off_diagonal

    @override
    def __call__(self, values: Floats) -> Floats:
        if self._is_last_axis(values):
            return (values[..., 0] @ self.matrix[:, 0])[..., None]
        return self.matrix @ values

    @override
    def compute_gradient(self, left: Floats, right: Floats) -> Floats:
        if self._is_last_axis(left):
            pairs = (left[..., 0].swapaxes(-1, -2) @ right[..., 0])[:, None]
        else:
            pairs = left @ right.swapaxes(-1, -2)
            if self.matrix.shape[1] == 1:
                pairs = pairs.sum(axis=1, keepdims=True)
        return np.einsum("bgly,gkly->bgk", pairs * self.matrix, self.distances)

    @override
    def compute_totals(self) -> tuple[Floats, Floats]:
        sums = self.matrix.sum(axis=-1) + 1
        return sums, np.einsum("bgly,gkly->bgkl", self.matrix, self.distances) / sums[:, :, None]

    def _is_last_axis(self, values: Floats) -> bool:
        """Return whether `values` is a table's last axis, which needs only one matrix product."""
        return values.shape[-1] == 1 and self.matrix.shape[1] == 1


class HighCardinalityFactor(KernelFactor):
    """One variable with too many levels for a distance matrix.

    Its first `ordinal_level_count` levels are ordered with unit spacing; that count is 0 for a
    nominal variable. Any other two distinct levels are at distance 1.
    """

    def __init__(self, variable: int, size: int, ordinal_level_count: int) -> None:
        super().__init__(np.array([[variable]]), size)
        self.ordinal_level_count = ordinal_level_count

    @override
    def compute_distances(self, states: Ints, dtype: DTypeLike = np.float64) -> Floats:
        distances = compute_level_distances(
            np.arange(self.state_count), states[0], self.ordinal_level_count
        )
        return distances.astype(dtype)[None, None]

    @override
    def build_operator(self, log_w: Floats) -> FactorOperator:
        return _HighCardinalityOperator(self, np.exp(log_w[:, self.variables, None]))


def compute_level_distances(first: Ints, second: Ints, ordinal_level_count: int) -> Ints:
    """Return the matrix of distances between the levels `first` and the levels `second`.

    Levels below `ordinal_level_count` are ordered. Any other two distinct levels are at distance 1.
    """
    if not ordinal_level_count:
        return (first[:, None] != second).view(np.int8)
    differences = np.abs(first[:, None].astype(np.int32) - second)
    ordinal_mask = (first[:, None] < ordinal_level_count) & (second < ordinal_level_count)
    return np.where(ordinal_mask, differences, differences > 0)


class _HighCardinalityOperator(FactorOperator):
    """The matrix-free operator of a `HighCardinalityFactor`."""

    def __init__(self, factor: HighCardinalityFactor, bandwidth: Floats) -> None:
        self.size = factor.state_count
        self.ordinal_level_count = factor.ordinal_level_count
        self.bandwidth = bandwidth

    @override
    def __call__(self, values: Floats) -> Floats:
        return self._apply(values, times_distance=False)

    @override
    def compute_gradient(self, left: Floats, right: Floats) -> Floats:
        product = left * self._apply(right, times_distance=True)
        return product.sum(axis=(1, 2, 3))[:, None, None]

    @override
    def compute_totals(self) -> tuple[Floats, Floats]:
        ones = np.ones((self.size, 1), self.bandwidth.dtype)
        sums = self(ones)[..., 0] + 1
        return sums, (self._apply(ones, times_distance=True)[..., 0] / sums)[:, :, None]

    def _apply(self, values: Floats, times_distance: bool) -> Floats:
        """Return `(W - I) @ values`, with each weight times its distance if `times_distance`."""
        # Add the cumulative sums before and after each level. Subtracting the level's value from
        # the total would cause cancellation.
        unit_distance_sums = np.zeros_like(values)
        np.cumsum(values[..., :-1, :], axis=-2, out=unit_distance_sums[..., 1:, :])
        unit_distance_sums[..., :-1, :] += np.cumsum(values[..., :0:-1, :], axis=-2)[..., ::-1, :]
        if not self.ordinal_level_count:
            return self.bandwidth * unit_distance_sums
        ordinal_values = values[..., : self.ordinal_level_count, :]
        unordered_sum = values[..., self.ordinal_level_count :, :].sum(axis=-2, keepdims=True)
        unit_distance_sums[..., : self.ordinal_level_count, :] = unordered_sum
        result = self.bandwidth * unit_distance_sums
        for direction in (1, -1):
            decayed = self._sum_geometric_lags(ordinal_values[..., ::direction, :])
            if times_distance:  # sum s z^s = F + F^2, where F = sum z^s over s >= 1
                decayed += self._sum_geometric_lags(decayed)
            result[..., : self.ordinal_level_count, :] += decayed[..., ::direction, :]
        return result

    def _sum_geometric_lags(self, values: Floats) -> Floats:
        """Return `sum_(s >= 1) w^s values[l - s]` at each level `l`, by recursive doubling."""
        result = self.bandwidth * np.roll(values, 1, axis=-2)
        result[..., 0, :] = 0
        lag, weight = 1, self.bandwidth
        while lag < self.ordinal_level_count:
            result[..., lag:, :] += weight * result[..., :-lag, :]
            lag, weight = 2 * lag, weight * weight
        return result
