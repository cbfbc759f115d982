"""Squared-error criteria on a nominal table, from its ANOVA decomposition.

The kernel multiplies the ANOVA component of a set `S` of variables by the product over `S` of
`r = (1 - w) / Z`. A criterion therefore needs only the sums of squares of the `2^m` components,
which one orthogonal transform of the table gives.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.compute.leave_one_out import (
    CriterionValue,
    LeaveOneOut,
    SquaredError,
    SquaredErrorName,
)
from catsmooth.compute.space import MAX_DENSE_LEVELS, Space

_CHUNK_CELLS = 2**15


class _AnovaPairSum(NamedTuple):
    """A `PairSum` as `weight` times a sum over components, minus `removed` times the diagonal."""

    sums_of_squares: Floats
    weight: float
    removed: float


class AnovaDecomposition:
    """The ANOVA sums of squares of one sample's table.

    `scatter` maps values of the distinct rows to a flat table. Sums of squares are stored as a
    matrix, whose rows and columns are the subsets of the two `halves` of the variables.
    """

    def __init__(
        self, space: Space, leave_one_out: LeaveOneOut, scatter: Callable[[Floats], Floats]
    ) -> None:
        self.leave_one_out, self.scatter = leave_one_out, scatter
        self.other_level_counts = np.array(space.sizes) - 1.0
        self.axis_sizes = [tuple(space.sizes[v] for v in axis.variables[0]) for axis in space.axes]
        self.varying = np.flatnonzero(self.other_level_counts)
        half = len(self.varying) // 2
        self.halves = [
            (variables, _enumerate_subsets(len(variables)))
            for variables in np.split(self.varying, [half])
        ]
        self._forms: dict[SquaredErrorName, list[_AnovaPairSum]] = {}

    @staticmethod
    def is_supported(space: Space, leave_one_out: LeaveOneOut) -> bool:
        """Return whether the data are one sample of nominal variables with few enough levels."""
        is_single_sample = len(leave_one_out.weighted_counts) == 1
        return is_single_sample and space.is_hamming and max(space.sizes) <= MAX_DENSE_LEVELS

    def _transform_table(self, values: Floats) -> Floats:
        """Return the table of `values` in the orthonormal basis of every axis."""
        table, leading_size = self.scatter(values), 1
        for sizes in self.axis_sizes:
            basis = _build_basis(sizes)[0]
            view = table.reshape(leading_size, len(basis), -1)
            leading_size *= len(basis)
            if view.shape[2] == 1:
                for rows in split_range(len(view), _CHUNK_CELLS // len(basis)):
                    view[rows, :, 0] = view[rows, :, 0] @ basis.T
            else:
                view[:] = basis @ view
        return table

    def _sum_by_component(self, table: Floats) -> Floats:
        """Return the sum of a transformed table over each ANOVA component's cells."""
        leading_size = 1
        for sizes in self.axis_sizes:
            pooling = _build_basis(sizes)[1]
            if len(pooling) < pooling.shape[1]:
                table = pooling @ table.reshape(leading_size, pooling.shape[1], -1)
            leading_size *= len(pooling)
        return table.reshape(len(self.halves[0][1]), -1)

    def _get_pair_sums(self, name: SquaredErrorName) -> list[_AnovaPairSum]:
        """Return the cached overlap and cross terms of the criterion `name`."""
        if name not in self._forms:
            self._forms[name] = self._compute_pair_sums(self.leave_one_out.get_squared_error(name))
        return self._forms[name]

    def _compute_pair_sums(self, form: SquaredError) -> list[_AnovaPairSum]:
        """Return the pair sums of `form`. Unequal row weights need one more transform each."""
        counts = self.leave_one_out.weighted_counts
        table = self._transform_table(counts)
        is_uniform = all(pairs.weight.size == 1 for pairs in form)
        if is_uniform:
            sums_of_squares = self._sum_by_component(np.square(table, out=table))
        pair_sums = []
        for pairs in form:
            removed = float(np.vecdot(np.broadcast_to(pairs.removed, counts.shape), counts)[0])
            if is_uniform:
                pair_sums.append(_AnovaPairSum(sums_of_squares, pairs.weight.item(), removed))
            else:
                products = self._sum_by_component(
                    table * self._transform_table(pairs.weight * counts)
                )
                pair_sums.append(_AnovaPairSum(products, 1.0, removed))
        return pair_sums

    def _contract(self, sums_of_squares: Floats, log_r: Floats) -> tuple[Floats, Floats]:
        """Return `sum_S sums_of_squares[S] * prod_(v in S) r_v`, and its gradient in log r."""
        (first, row_subsets), (second, column_subsets) = self.halves
        left = np.exp(log_r[:, first] @ row_subsets.T)
        right = np.exp(log_r[:, second] @ column_subsets.T)
        by_row = left * (right @ sums_of_squares.T)
        by_column = right * (left @ sums_of_squares)
        derivative = np.zeros(log_r.shape)
        derivative[:, first] = by_row @ row_subsets
        derivative[:, second] = by_column @ column_subsets
        return by_row.sum(axis=1), derivative

    def evaluate_squared_error(self, log_w: Floats, name: SquaredErrorName) -> CriterionValue:
        """Return the criterion `name` and its gradient at log bandwidths `(B, m)`."""
        overlap, cross = self._get_pair_sums(name)
        w = np.exp(log_w)
        difference = np.maximum(-np.expm1(log_w), 1e-30)
        totals = 1 + self.other_level_counts * w  # Z(w)
        squares = 1 + self.other_level_counts * w * w  # Z(w^2)
        # Each `_gradient` is the derivative of the quantity's logarithm in log w.
        totals_gradient = self.other_level_counts * w / totals
        squares_gradient = 2 * self.other_level_counts * w * w / squares
        log_r = np.log(difference / totals)
        r_gradient = -w / difference - totals_gradient

        # All pairs: K scales each component by r, and K'K by r^2.
        overlap_sum, overlap_gradient = self._contract(overlap.sums_of_squares, 2 * log_r)
        cross_sum, cross_gradient = self._contract(cross.sums_of_squares, log_r)
        value = overlap.weight * overlap_sum - 2 * cross.weight * cross_sum
        derivative = (
            2 * (overlap.weight * overlap_gradient - cross.weight * cross_gradient) * r_gradient
        )

        # Subtract the leave-one-out terms on the diagonals, where
        # K[i, i] = 1 / Z and (K'K)[i, i] = Z(w^2) / Z^2.
        cross_diagonal = cross.removed / totals.prod(axis=1)
        overlap_diagonal = overlap.removed * (squares / totals**2).prod(axis=1)
        derivative -= 2 * cross_diagonal[:, None] * totals_gradient
        derivative -= overlap_diagonal[:, None] * (squares_gradient - 2 * totals_gradient)
        return CriterionValue(value - overlap_diagonal + 2 * cross_diagonal, derivative)


def _enumerate_subsets(count: int) -> Floats:
    """Return the 0/1 membership matrix `(2^count, count)` of all subsets of `count` variables."""
    members: Ints = np.arange(2**count)[:, None] >> np.arange(count)[::-1] & 1
    return members.astype(np.float64)


@lru_cache(maxsize=64)
def _build_basis(sizes: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Return an orthonormal cosine basis for one axis, and its pooling matrix.

    The pooling matrix has one row per ANOVA component, with ones at the basis vectors that span it.
    """
    bases, poolings = [], []
    for size in sizes:
        cosines = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
        bases.append(cosines / np.linalg.norm(cosines, axis=1, keepdims=True))
        poolings.append(1.0 * np.array([np.arange(size) == 0, np.arange(size) > 0][:size]))
    return reduce(np.kron, bases), reduce(np.kron, poolings)
