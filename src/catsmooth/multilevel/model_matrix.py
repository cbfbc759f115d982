"""The model matrix of some subgroups, which is never formed.

A *cell* is one linear predictor of one subgroup: a multinomial has one for each outcome, and any
other likelihood has one. Arrays over cells are `(subgroup_count, outcome_count, ...)`.

The shared and local features depend only on a subgroup's *pattern*, its codes apart from the block
variable, so they are stored once for each distinct pattern. The subgroups of each level are cut
into *batches* of equal length, which lets one batched matrix product serve all levels. The cost is
linear in the subgroups and in the levels.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, GroupSum, Ints, get_start_offsets, split_range
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.multilevel.coefficients import CoefficientLayout
from catsmooth.multilevel.kernels import Basis
from catsmooth.multilevel.terms import evaluate_product

_CHUNK_SIZE = 2**16


class ModelMatrix:
    """Products with the model matrix `X` of the fixed and random effects.

    Args:
        subgroups: `(subgroup_count, subgroup_variable_count)` codes.
        outcomes: `(outcome_count, outcome_variable_count)` codes; `(1, 0)` unless multinomial.
    """

    def __init__(self, layout: CoefficientLayout, subgroups: Ints, outcomes: Ints) -> None:
        self.layout, self.shape = layout, (len(subgroups), len(outcomes))
        block = layout.selection.block_variable
        patterns = subgroups
        self._pattern: Ints = np.arange(len(subgroups))
        if block is not None:
            patterns = subgroups.copy()
            patterns[:, block] = 0
            patterns, self._pattern = deduplicate_rows(
                patterns, (patterns.max(axis=0) + 1.0).astype(int).tolist()
            )
        self._sum_by_pattern = GroupSum(self._pattern, len(patterns))
        codes = [*patterns.T[:, :, None], *outcomes.T[:, None, :]]
        shape = len(patterns), len(outcomes)
        self._shared = _evaluate_features(
            [term.bases for term in layout.shared_terms], codes, shape
        )
        level = np.zeros(len(subgroups), np.intp) if block is None else subgroups[:, block]
        self._batch_subgroups(level.astype(np.intp))
        self._local = _evaluate_features(layout.local_products, codes, shape)[self._batch_pattern]

    def _batch_subgroups(self, level: Ints) -> None:
        """Assign each level's subgroups to batches of one length."""
        sizes = np.bincount(level)
        cell_width = self.shape[1] * max(self.layout.shared_width, 1)
        length = -(-len(level) // int(np.count_nonzero(sizes)))
        if sizes.max() > length:  # Uneven levels waste less in shorter batches.
            length = int(sizes.max()) if sizes.max() < 1.25 * length else -(-length // 2)
        length = max(1, min(length, 16 * _CHUNK_SIZE // cell_width))
        batch_counts = -(-sizes // length)
        order = np.argsort(level, kind="stable")
        offsets = (length * get_start_offsets(batch_counts) - get_start_offsets(sizes))[
            level[order]
        ]
        self._batch_index = np.empty(len(level), np.intp)
        self._batch_index[order] = offsets + np.arange(len(level))
        self._batch_level = np.repeat(np.arange(len(sizes)), batch_counts)
        self._batch_shape = len(self._batch_level), length
        self._sum_by_level = GroupSum(self._batch_level, self.layout.level_count)
        self._is_in_order = np.array_equal(
            self._batch_index, np.arange(math.prod(self._batch_shape))
        )
        self._batch_pattern = self._to_batches(self._pattern)
        self._chunks = split_range(len(self._batch_level), _CHUNK_SIZE // (length * cell_width))

    def _to_batches(self, values: np.ndarray) -> np.ndarray:
        """Return `(batch_count, batch_length, ...)`, padded with zeros."""
        if self._is_in_order:
            return values.reshape(*self._batch_shape, *values.shape[1:])
        batches = np.zeros((math.prod(self._batch_shape), *values.shape[1:]), values.dtype)
        batches[self._batch_index] = values
        return batches.reshape(*self._batch_shape, *values.shape[1:])

    def _from_batches(self, batches: Floats) -> Floats:
        """Return `(subgroup_count, outcome_count, n)` values, inverting `_to_batches`."""
        cells = batches.reshape(math.prod(self._batch_shape), self.shape[1], -1)
        return cells if self._is_in_order else cells.take(self._batch_index, axis=0)

    def _get_features(self, dtype: np.dtype[np.floating]) -> tuple[Floats, Floats]:
        """Return the shared and the local features in precision `dtype`."""
        return (
            self._single_precision_features if dtype == np.float32 else (self._shared, self._local)
        )

    @cached_property
    def _single_precision_features(self) -> tuple[Floats, Floats]:
        return self._shared.astype(np.float32), self._local.astype(np.float32)

    def multiply(self, coefficients: Floats) -> Floats:
        """Return `X coefficients`: from `(coefficient_count, n)` to `(*shape, n)`."""
        shared, level, local = self.layout.split(coefficients)
        shared_features, local_features = self._get_features(coefficients.dtype)
        by_pattern = (_stack(shared_features) @ shared).reshape(*self._shared.shape[:2], -1)
        product = by_pattern.take(self._pattern, axis=0)
        if self.layout.local_width:
            local = local + self.layout.spread_levels(level)
            product += self._from_batches(_merge_cells(local_features) @ local[self._batch_level])
        return product

    def multiply_transposed(self, values: Floats) -> Floats:
        """Return `X' values`: from `(*shape, n)` to `(coefficient_count, n)`."""
        shared_features, local_features = self._get_features(values.dtype)
        shared = _stack(shared_features).T @ _stack(self._sum_by_pattern(values))
        if not self.layout.local_width:
            return shared
        by_batch = _merge_cells(local_features).mT @ _merge_cells(self._to_batches(values))
        local = self._sum_by_level(by_batch)
        return np.vstack([shared, self.layout.collect_levels(local), _stack(local)])

    def compute_cross_products(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return `Z'HZ`, and for each level `U'HZ` and `U'HU`.

        `Z` holds the shared features and `U` the local ones. With one cell in each subgroup,
        `H = diag(weights)`. With several, each subgroup has a free intercept, and eliminating it
        gives `H = diag(w) - w w' / sum(w)`: features are centered on their weighted mean.
        """
        scaled = _stack(self._shared * np.sqrt(self._sum_by_pattern(weights))[..., None])
        shared_products = scaled.T @ scaled
        local_width, is_multinomial = self.layout.local_width, self.shape[1] > 1
        coupling = np.zeros((self.layout.level_count, local_width, self.layout.shared_width))
        local_products = np.zeros((self.layout.level_count, local_width, local_width))
        weights = self._to_batches(weights)
        for chunk in self._chunks if local_width or is_multinomial else ():
            shared, local = self._shared[self._batch_pattern[chunk]], self._local[chunk]
            if is_multinomial:
                totals = np.maximum(weights[chunk].sum(axis=2, keepdims=True), 1e-300)
                means = _stack((weights[chunk] / np.sqrt(totals))[:, :, None] @ shared)
                shared_products -= means.T @ means
            if local_width:
                weighted = _merge_cells(_center(local, weights[chunk]) * weights[chunk][..., None])
                levels, starts = np.unique(self._batch_level[chunk], return_index=True)
                for totals, features in ((coupling, shared), (local_products, local)):
                    products = weighted.mT @ _merge_cells(features)
                    has_one_batch_per_level = len(levels) == len(products)
                    totals[levels] += (
                        products if has_one_batch_per_level else np.add.reduceat(products, starts)
                    )
        return shared_products, coupling, local_products

    def compute_predictor_variances(
        self, weights: Floats, shared: Floats, coupling: Floats, local: Floats
    ) -> Floats:
        """Return `z' shared z + 2 u' coupling_l z + u' local_l u` for each cell.

        The arguments are covariances of the shared coefficients and of each level's total local
        ones. A multinomial's features are centered as in `compute_cross_products`.
        """
        transformed = (_stack(self._shared) @ shared).reshape(self._shared.shape)
        is_multinomial = self.shape[1] > 1
        if not self.layout.local_width and not is_multinomial:
            return np.vecdot(transformed, self._shared)[self._pattern]
        weights = self._to_batches(weights)
        if is_multinomial:
            variances = np.zeros(weights.shape)
        else:
            variances = np.vecdot(transformed, self._shared)[self._batch_pattern]
        for chunk in self._chunks:
            pattern = self._batch_pattern[chunk]
            features = _center(self._shared[pattern], weights[chunk])
            if is_multinomial:
                centered = _center(transformed[pattern], weights[chunk])
                variances[chunk] += np.vecdot(centered, features)
            if self.layout.local_width:
                level = self._batch_level[chunk]
                local_features = _merge_cells(_center(self._local[chunk], weights[chunk]))
                products = (
                    2 * _merge_cells(features) @ coupling[level].mT + local_features @ local[level]
                )
                local_variances = np.einsum("bis,bis->bi", products, local_features)
                variances[chunk] += local_variances.reshape(len(level), -1, self.shape[1])
        return self._from_batches(variances)[..., 0]


def _evaluate_features(
    products: Sequence[Sequence[Basis]], codes: Sequence[Ints], shape: tuple[int, int]
) -> Floats:
    """Return the `(*shape, width)` features of these products of bases, concatenated."""
    blocks = [evaluate_product(bases, codes) for bases in products]
    columns = [np.broadcast_to(block, (*shape, block.shape[2])) for block in blocks]
    return np.concatenate([np.zeros((*shape, 0)), *columns], axis=2)


def _center(features: Floats, weights: Floats) -> Floats:
    """Return the features less each subgroup's weighted mean, if it has several cells."""
    if weights.shape[2] == 1:
        return features
    proportions = weights / np.maximum(weights.sum(axis=2, keepdims=True), 1e-300)
    return features - proportions[:, :, None] @ features


def _stack(values: Floats) -> Floats:
    """Return a matrix, with all axes but the last merged."""
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])


def _merge_cells(batches: Floats) -> Floats:
    """Return `(batch_count, cells of a batch, n)`."""
    return batches.reshape(len(batches), batches.shape[1] * batches.shape[2], batches.shape[3])
