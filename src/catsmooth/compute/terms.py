"""One factor's additive terms in a log kernel, for each query `i` and each source state `y`.

A sum over the sources needs only these `(B, G, T, q)` terms. Its gradient follows from their
`backpropagate` method.
"""

from collections.abc import Sequence
from typing import override

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Floats, Ints, log
from catsmooth.compute.factors import LOG_ZERO, JointFactor, KernelFactor


class QueryStates:
    """The queries' states in one factor, as one-hot indicators and as distances to every state."""

    def __init__(self, factor: KernelFactor, states: Ints, dtype: DTypeLike = np.float64) -> None:
        self.factor = factor
        self.indicators = factor.encode_one_hot(states).astype(dtype)
        self.distances = factor.compute_distances(states, dtype)


class WeightTerms:
    """The unnormalized terms `log W[x_i, y] = sum_v d_v(x_i, y) log w_v`."""

    def __init__(self, queries: QueryStates, log_w: Floats) -> None:
        self.queries = queries
        self.terms = self.log_weights = queries.factor.compute_log_weights(log_w, queries.distances)

    def compute_log_diagonal(self) -> Floats:
        """Return the term at the state of each query itself, summed over the blocks, `(B, q)`."""
        return np.einsum("bgtq,gtq->bq", self.terms, self.queries.indicators)

    def backpropagate(self, adjoint: Floats) -> Floats:
        """Return the gradient of `sum(adjoint * terms)` in log w, `(B, G, k)`."""
        return self._backpropagate_weights(adjoint)

    def _backpropagate_weights(self, adjoint: Floats) -> Floats:
        """Return the gradient of `sum(adjoint * log W)` in log w."""
        return np.einsum("bgtq,gktq->bgk", adjoint, self.queries.distances)


class KernelTerms(WeightTerms):
    """The terms `log K[x_i, y] = log W[x_i, y] - log Z[y]`, where `Z[y] = sum_x W[x, y]`."""

    def __init__(self, queries: QueryStates, log_w: Floats) -> None:
        super().__init__(queries, log_w)
        self.operator = queries.factor.build_operator(log_w)
        totals, self.mean_distances = self.operator.compute_totals()
        self.log_totals = np.log(totals)[..., None]
        self.terms = self.log_weights - self.log_totals

    @override
    def backpropagate(self, adjoint: Floats) -> Floats:
        return self._backpropagate_weights(adjoint) - self._backpropagate_totals(adjoint)

    def _backpropagate_totals(self, adjoint: Floats) -> Floats:
        """Return the gradient of `sum(adjoint * log Z)` in log w."""
        # d log Z[y] / d log w is the mean distance from y under the kernel.
        return np.einsum("bgtq,bgkt->bgk", adjoint, self.mean_distances)


class OverlapTerms(KernelTerms):
    """The terms `log (K'K)[x_i, y] = log (W W)[x_i, y] - log Z[x_i] - log Z[y]`."""

    def __init__(self, queries: QueryStates, log_w: Floats) -> None:
        super().__init__(queries, log_w)
        self.weights = np.exp(self.log_weights)
        self.overlap = self.weights + self.operator(self.weights)
        # The diagonal is at least 1 and always included, so this floor does not change the sums.
        np.maximum(self.overlap, np.finfo(self.overlap.dtype).tiny ** 0.5, out=self.overlap)
        query_log_totals = (self.log_totals * queries.indicators).sum(axis=2, keepdims=True)
        self.terms = log(self.overlap) - self.log_totals - query_log_totals

    @override
    def backpropagate(self, adjoint: Floats) -> Floats:
        # d log (W W) = (dW W + W dW) / (W W), and each of the two totals gives a mean distance.
        scaled = adjoint / self.overlap
        query_adjoint = adjoint.sum(axis=2, keepdims=True) * self.queries.indicators
        return (
            self.operator.compute_gradient(scaled, self.weights)
            + self._backpropagate_weights((scaled + self.operator(scaled)) * self.weights)
            - self._backpropagate_totals(adjoint + query_adjoint)
        )


class ProductKernel:
    """The product kernel at fixed log bandwidths `(1, m)`, for queries with missing values."""

    def __init__(self, factors: Sequence[KernelFactor], log_w: Floats) -> None:
        self.factors, self.log_w = factors, log_w
        self.operators = [factor.build_operator(log_w) for factor in factors]
        self.log_totals = [
            np.log(operator.compute_totals()[0])[..., None] for operator in self.operators
        ]

    def compute_terms(self, codes: Ints) -> list[Floats]:
        """Return each factor's `log k(nonmissing levels | y)`, `(1, G, T, q)`."""
        return [
            self._compute_factor_terms(index, factor, codes)
            for index, factor in enumerate(self.factors)
        ]

    def _compute_factor_terms(self, index: int, factor: KernelFactor, codes: Ints) -> Floats:
        """Return one factor's terms, summed over the levels of any missing variables."""
        if isinstance(factor, JointFactor):
            compatible = factor.get_compatible_mask(codes).astype(np.float64)
            logs = np.maximum(log(compatible + self.operators[index](compatible)), LOG_ZERO)
            return logs - self.log_totals[index]
        states = factor.get_states(codes)
        logs = (
            factor.compute_log_weights(self.log_w, factor.compute_distances(states))
            - self.log_totals[index]
        )
        return logs * (states >= 0)[:, None]
