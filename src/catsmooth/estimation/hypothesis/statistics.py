"""Test statistics: chi-square statistics of column pairs, and the kernel statistic (HSIC, MMD).

Let `F = (T - E[T]) S` be the *residual table*, where `T` counts the rows by first and second cell,
and `S` holds the second side's scores.

- A pair of columns has the statistic `|X'F|^2`, where `X` holds the first column's standardized
  features.
- A kernel matrix `K` has `tr(F'KF)`. That is the squared maximum mean discrepancy (MMD) for two
  samples, and the Hilbert-Schmidt independence criterion (HSIC) in general.

`K` is the Nyström approximation with an exact diagonal. It is evaluated one tile of rows at a time,
so time and memory are linear in the number of rows.
"""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, split_range
from catsmooth.data.independence_data import VariableSet
from catsmooth.estimation.hypothesis.features import (
    ColumnFeatures,
    LandmarkKernel,
    compute_principal_components,
)
from catsmooth.estimation.hypothesis.tuning import TUNING

_TILE_ROWS = 1024
_BLOCK_ROWS = 128
_MAX_CACHED_VALUES = 2**25


class SideScores(NamedTuple):
    """The matrix `S`, which has a row of scores for each second cell.

    Attributes:
        values: The columns' standardized features, followed by kernel principal components if there
            are several columns.
        column_starts: The index of each column's first score, followed by the number of features.
        kernel_slice: The scores that the kernel statistics use.
    """

    values: Floats
    column_starts: list[int]
    kernel_slice: slice

    @classmethod
    def from_side(cls, side: VariableSet, weighted_counts: Floats) -> SideScores:
        """Return the scores of the distinct rows `side`."""
        feature_map = ColumnFeatures(*side, weighted_counts, TUNING.max_second_side_features)
        values = feature_map(side.codes) * np.sqrt(feature_map.precision, dtype=np.float32)
        kernel_slice = slice(None)
        if len(side.variables) > 1:
            components = compute_principal_components(
                *side, weighted_counts, TUNING.second_side_component_count
            )
            values = np.hstack([values, components])
            kernel_slice = slice(feature_map.feature_count, None)
        # Centering keeps the residuals of large cells accurate in single precision.
        values -= weighted_counts @ values / weighted_counts.sum()
        column_starts = [*feature_map.column_starts.tolist(), feature_map.feature_count]
        return cls(values, column_starts, kernel_slice)


class DependenceStatistics:
    """A function from residual tables to their test statistics.

    Args:
        max_cached_values: Features and kernel values beyond this many are recomputed in each call.

    Attributes:
        codes: The codes of the first side in each first cell.
        tested_column_count: The number of leading columns that have pair statistics. The others are
            the conditioning columns, which enter only the kernel.
        operation_count: The approximate floating-point operations for one table.
    """

    def __init__(
        self,
        side: VariableSet,
        weighted_counts: Floats,
        tested_column_count: int,
        scores: SideScores,
        rng: np.random.Generator,
        *,
        max_cached_values: int = _MAX_CACHED_VALUES,
    ) -> None:
        self.codes = side.codes
        self.tested_column_count = tested_column_count
        self.scores = scores
        self.feature_map = ColumnFeatures(*side, weighted_counts)
        self.kernel = LandmarkKernel(self.feature_map, side.codes, weighted_counts, rng)
        self._whitenings = [self.kernel.compute_whitening(rate) for rate in TUNING.decay_rates]
        cell_count, kernel_count = len(weighted_counts), len(TUNING.decay_rates)
        self._tiles = split_range(cell_count, _TILE_ROWS)
        values_per_cell = self.feature_map.feature_count + kernel_count * len(self.kernel.landmarks)
        self.operation_count = 2.0 * cell_count * values_per_cell * scores.values.shape[1]
        # The error of the Nyström approximation on the diagonal is `1 - |W k_x|^2`.
        self._diagonal_corrections = np.empty((kernel_count, cell_count), np.float32)
        self._cache = []
        for rows in self._tiles:
            features, kernel_values = self._compute_tile(rows)
            for index, whitening in enumerate(self._whitenings):
                squared_norms = _compute_squared_norms(kernel_values[index], whitening)
                self._diagonal_corrections[index, rows] = 1 - squared_norms
            if rows.stop * values_per_cell <= max_cached_values:
                self._cache.append((features, kernel_values))

    @property
    def is_cached(self) -> bool:
        """Whether all tiles are cached, so that no kernel has to be evaluated again."""
        return len(self._cache) == len(self._tiles)

    def _compute_tile(self, rows: slice) -> tuple[Floats, list[Floats]]:
        """Return the features of these first cells, and each kernel's values at the landmarks."""
        features = self.feature_map(self.codes[rows])
        distances = self.kernel.compute_distances(features)
        return features, [self.kernel.evaluate(distances, rate) for rate in TUNING.decay_rates]

    def __call__(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Return the `(table_count, pair_count)` and `(table_count, kernel_count)` statistics.

        Args:
            residuals: The tables `F`, with shape `(first_cell_count, table_count, score_count)`.
        """
        table_count, kernel_count = residuals.shape[1], len(TUNING.decay_rates)
        *score_starts, feature_score_count = self.scores.column_starts
        # These accumulate `X'F`, and `sum_x k_x F_x` for each kernel.
        feature_sums = np.zeros(
            (self.feature_map.feature_count, table_count * feature_score_count), np.float32
        )
        landmark_sums: list[Floats | float] = [0.0] * kernel_count
        kernel_statistics = np.zeros((kernel_count, table_count))
        for index, rows in enumerate(self._tiles):
            is_cached = index < len(self._cache)
            features, kernel_values = self._cache[index] if is_cached else self._compute_tile(rows)
            tile = residuals[rows]
            feature_sums += features.T @ tile[..., :feature_score_count].reshape(len(tile), -1)
            kernel_tile = tile[..., self.scores.kernel_slice]
            flat_tile = kernel_tile.reshape(len(tile), -1)
            landmark_sums = [
                sums + values.T @ flat_tile
                for sums, values in zip(landmark_sums, kernel_values, strict=True)
            ]
            squared_norms = np.einsum("cts,cts->ct", kernel_tile, kernel_tile)
            kernel_statistics += self._diagonal_corrections[:, rows] @ squared_norms
        for index, whitening in enumerate(self._whitenings):
            squares = np.square(whitening @ landmark_sums[index]).sum(axis=0)
            kernel_statistics[index] += squares.reshape(table_count, -1).sum(axis=1)

        # Sum the squares over the features of each first column, and then of each second column.
        squares = np.square(feature_sums) * self.feature_map.precision[:, None]
        squares = np.add.reduceat(squares, self.feature_map.column_starts)
        squares = squares[: self.tested_column_count].reshape(
            self.tested_column_count, table_count, -1
        )
        pair_statistics = np.add.reduceat(squares, score_starts, axis=2)
        pair_statistics = pair_statistics.swapaxes(0, 1).reshape(table_count, -1)
        return pair_statistics.astype(np.float32), kernel_statistics.T


def _compute_squared_norms(rows: Floats, lower: Floats) -> Floats:
    """Return `|L x|^2` for each row `x`, in blocks that skip the zeros of the triangular `L`."""
    squares = np.zeros(len(rows), np.float32)
    for block in split_range(len(lower), _BLOCK_ROWS):
        products = rows[:, : block.stop] @ lower[block, : block.stop].T
        squares += np.einsum("ij,ij->i", products, products)
    return squares
