"""Kernel matrices at a batch of bandwidths, as operators on flat tables `(B, t)`.

The diagonal is stored separately, so a row's self term never has to be subtracted from a sum that
it dominates.
"""

from abc import ABC, abstractmethod
from typing import override

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.kronecker import KroneckerOperator
from catsmooth.compute.space import Space


class KernelMatrices(ABC):
    """Matrices `A = diag(diagonal) + O`. Either the matrices or the tables may have `B = 1`."""

    diagonal: Floats

    @abstractmethod
    def apply_off_diagonal(self, tables: Floats) -> Floats:
        """Return `O @ table`."""

    @abstractmethod
    def apply_transpose(self, tables: Floats) -> Floats:
        """Return `O' @ table`."""

    @abstractmethod
    def apply_squared_entries(self, tables: Floats) -> Floats:
        """Return `(O * O) @ table`, where the square is elementwise."""


class DenseMatrices(KernelMatrices):
    """Explicit matrices `(B, t, t)`. The constructor zeroes their diagonals in place."""

    def __init__(self, matrices: Floats) -> None:
        self.diagonal = matrices.diagonal(0, 1, 2).copy()
        self.off_diagonal = matrices
        matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1] = 0

    @override
    def apply_off_diagonal(self, tables: Floats) -> Floats:
        return _multiply(tables, self.off_diagonal.mT)

    @override
    def apply_transpose(self, tables: Floats) -> Floats:
        return _multiply(tables, self.off_diagonal)

    @override
    def apply_squared_entries(self, tables: Floats) -> Floats:
        return _multiply(tables, self.off_diagonal**2)


def _multiply(tables: Floats, matrices: Floats) -> Floats:
    return tables @ matrices[0] if len(matrices) == 1 else (tables[:, None] @ matrices)[:, 0]


class OrdinalMatrices(KernelMatrices):
    """The matrices `W / max(z) + diag(1 - z / max(z))`, for weights `W` with row sums `z`."""

    def __init__(self, space: Space, bandwidth: Floats) -> None:
        self.space, self.log_w = space, compute_log_bandwidth(bandwidth)
        self.weights = KroneckerOperator(space, self.log_w)
        off_diagonal_sums = self.weights.apply_off_diagonal(np.ones((1, space.cell_count)))
        self.max_row_sum = 1 + off_diagonal_sums.max(axis=1, keepdims=True)
        self.diagonal = 1 - off_diagonal_sums / self.max_row_sum

    @override
    def apply_off_diagonal(self, tables: Floats) -> Floats:
        return self.weights.apply_off_diagonal(tables) / self.max_row_sum

    @override
    def apply_transpose(self, tables: Floats) -> Floats:
        return self.apply_off_diagonal(tables)

    @override
    def apply_squared_entries(self, tables: Floats) -> Floats:
        return (
            KroneckerOperator(self.space, 2 * self.log_w).apply_off_diagonal(tables)
            / self.max_row_sum**2
        )


class RestrictedKernel:
    """The matrix `K`: `A` without the structural zeros, and with its columns renormalized."""

    def __init__(self, matrices: KernelMatrices, space: Space) -> None:
        self.matrices = matrices
        self.support_mask = 1.0 * space.support_mask[None]
        off_diagonal_sums = matrices.apply_transpose(self.support_mask)
        self.totals = np.maximum(off_diagonal_sums + matrices.diagonal * self.support_mask, 1e-150)
        self.off_diagonal_sums = off_diagonal_sums / self.totals
        self.diagonal = matrices.diagonal * self.support_mask / self.totals

    def apply_off_diagonal(self, tables: Floats) -> Floats:
        """Return the product of the off-diagonal part of `K` with `tables`."""
        return self.support_mask * self.matrices.apply_off_diagonal(tables / self.totals)

    def apply_matrix(self, tables: Floats) -> Floats:
        """Return `K @ table`."""
        return self.apply_off_diagonal(tables) + self.diagonal * tables

    def apply_transpose(self, tables: Floats) -> Floats:
        """Return `K' @ table`."""
        off_diagonal = self.matrices.apply_transpose(self.support_mask * tables)
        return off_diagonal / self.totals + self.diagonal * tables

    def sum_column_squares(self) -> Floats:
        """Return the diagonal of `K'K`."""
        return (
            self.matrices.apply_squared_entries(self.support_mask) / self.totals**2
            + self.diagonal**2
        )
