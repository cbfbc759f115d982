"""The posterior precision of a Gaussian approximation, factorized.

The linear predictor is `X b + e`, with coefficients `b ~ N(0, diag(v))` and cell effects
`e ~ N(0, diag(t))`, and the likelihood has the weight `w` in each cell. Three parts are eliminated
in turn:

1. The cell effects are diagonal, and only lower the weights to `w / (1 + t w)`.
2. Each level's local coefficients form one small block.
3. The Schur complement of the shared and level coefficients is inverted densely.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.multilevel.model_matrix import ModelMatrix


class Effects(NamedTuple):
    """One array for the coefficients, and one for the cell effects."""

    coefficients: Floats
    cells: Floats


class LinearSystem:
    """The factorized posterior precision, for likelihood `weights` and prior `variances`.

    Attributes:
        net_weights: `w / (1 + t w)`, the weights after the cell effects are eliminated.
        dense_covariance: The posterior covariance of the shared and level coefficients.
    """

    def __init__(self, matrix: ModelMatrix, weights: Floats, variances: Effects) -> None:
        self.matrix, self.weights, self.variances = matrix, weights, variances
        self._layout = layout = matrix.layout
        self._shrinkage = 1 / (1 + variances.cells * weights)
        self.net_weights = weights * self._shrinkage
        shared_products, coupling, self._local_products = matrix.compute_cross_products(
            self.net_weights
        )
        # Given the other coefficients, level l's local ones have covariance C = (U'HU + 1/v)^-1.
        # They respond to the shared ones by -C U'HZ, and to their prior mean by -C U'HU.
        local_variances = layout.split(variances.coefficients[:, None])[2][..., 0]
        self._local_covariance = _invert_with_prior(self._local_products, local_variances)
        self._shared_response = self._local_covariance @ coupling
        self._mean_response = self._local_covariance @ self._local_products
        shape = layout.level_count * layout.local_width, layout.shared_width
        self._stacked_response = self._shared_response.reshape(shape)
        shared_block = shared_products - coupling.reshape(shape).T @ self._stacked_response
        if layout.level_width:
            products = self._local_products
            mixed_block = layout.collect_levels(coupling - products @ self._shared_response)
            level_block = layout.collect_level_blocks(products - products @ self._mean_response)
            shared_block = np.block([[shared_block, mixed_block.T], [mixed_block, level_block]])
        dense_variances = variances.coefficients[: len(shared_block)]
        self.dense_covariance = _invert_with_prior(shared_block, dense_variances)

    def solve_coefficients(self, values: Floats) -> Floats:
        """Return the coefficients' posterior covariance times `(coefficient_count, n)` values."""
        layout = self._layout
        if not layout.local_width:
            return self.dense_covariance @ values
        shared, level, local = layout.split(values)
        stacked_shape = len(self._stacked_response), -1
        shared = shared - self._stacked_response.T @ local.reshape(stacked_shape)
        local = self._local_covariance @ local
        if layout.level_width:
            level = level - layout.collect_levels(self._local_products @ local)
        dense = self.dense_covariance @ np.vstack([shared, level])
        local -= (self._stacked_response @ dense[: len(shared)]).reshape(local.shape)
        if layout.level_width:
            local -= self._mean_response @ layout.spread_levels(dense[len(shared) :])
        return np.vstack([dense, local.reshape(stacked_shape)])

    def solve(self, scores: Floats, prior_means: Effects) -> Floats:
        """Return the coefficients' posterior means, if the likelihood had these scores at zero.

        Every array has a last axis of right-hand sides. This is both a Newton step and, with random
        scores and prior means, a posterior draw. Cells are worked on in the precision of `scores`.
        """
        shrinkage, net_weights = (
            array.astype(scores.dtype)[..., None] for array in (self._shrinkage, self.net_weights)
        )
        residuals = shrinkage * scores
        residuals -= net_weights * prior_means.cells
        right_side = prior_means.coefficients / self.variances.coefficients[:, None]
        right_side += self.matrix.multiply_transposed(self.remove_intercepts(residuals))
        return self.solve_coefficients(right_side)

    def add_cell_effects(
        self, fitted: Floats, scores: Floats, cell_means: Floats, rows: Ints | slice = slice(None)
    ) -> Floats:
        """Return the predictor of some subgroups, given the part `fitted` that `solve` gives it.

        With `m` the cell effect's prior mean, it is `(fitted + m + t score) / (1 + t w)`. A
        multinomial subgroup's fitted intercept is added to `fitted`.
        """
        shrinkage, variances = (
            array[rows].astype(scores.dtype)[..., None]
            for array in (self._shrinkage, self.variances.cells)
        )
        predictor = fitted + cell_means
        if scores.shape[1] > 1:
            weights = self.net_weights[rows][:, None]
            excess = shrinkage.mT @ scores - weights.astype(scores.dtype) @ predictor
            total_weights = np.maximum(weights.sum(axis=2, keepdims=True), 1e-30)
            predictor += excess / total_weights.astype(scores.dtype)
        predictor += variances * scores
        predictor *= shrinkage
        return predictor

    def apply_net_weights(self, values: Floats) -> Floats:
        """Return `H values`, where `H` is the precision of the data about `X b`."""
        return self.remove_intercepts(self.net_weights[..., None] * values)

    def remove_intercepts(self, scores: Floats) -> Floats:
        """Return the scores that remain once each multinomial subgroup's intercept is fitted."""
        if scores.shape[1] == 1:
            return scores
        proportions = self._proportions.astype(scores.dtype)[..., None]
        return scores - proportions * scores.sum(axis=1, keepdims=True)

    @cached_property
    def _proportions(self) -> Floats:
        """Each cell's fraction of its subgroup's net weight."""
        return self.net_weights / np.maximum(self.net_weights.sum(axis=1, keepdims=True), 1e-300)

    def compute_information(self) -> Effects:
        """Return `1/v - (posterior variance)/v^2` for every effect.

        It is the marginal likelihood's curvature in the effect's prior mean, and `v` times it is
        the effect's effective degrees of freedom.
        """
        layout, covariance = self._layout, self.dense_covariance
        width, response = layout.shared_width, self._shared_response
        shared = covariance[:width, :width]
        # A level's local coefficients are -R s - M m + noise, where s are the shared coefficients
        # and m their prior mean. The level's total local coefficients are those plus m.
        with_shared = -(self._stacked_response @ shared).reshape(response.shape)
        total = self._local_covariance - with_shared @ response.mT
        local = total.diagonal(axis1=1, axis2=2)
        if layout.level_width:
            mean_with_shared = layout.spread_levels(covariance[width:, :width])
            mean_variance = layout.spread_level_covariance(covariance[width:, width:])
            mixed, absorbed = mean_with_shared @ response.mT, self._mean_response
            local = local + np.vecdot(absorbed @ mean_variance + 2 * mixed.mT, absorbed)
            retained = np.eye(layout.local_width) - absorbed
            mixed = retained @ mixed
            total = total + retained @ mean_variance @ retained.mT - mixed - mixed.mT
            with_shared += retained @ mean_with_shared
        prior = self.variances.coefficients
        coefficients = (1 - np.append(covariance.diagonal(), local) / prior) / prior
        weights = self.net_weights
        predictor = self.matrix.compute_predictor_variances(weights, shared, with_shared, total)
        diagonal = 1 if weights.shape[1] == 1 else 1 - self._proportions
        cells = weights * (diagonal - weights * predictor)
        return Effects(np.maximum(coefficients, 1e-12), np.maximum(cells, 1e-12 * weights + 1e-300))


def _invert_with_prior(products: Floats, variances: Floats) -> Floats:
    """Return `(products + diag(1 / variances))^-1`, scaled so that tiny variances are harmless."""
    deviations = np.sqrt(variances)
    scales = deviations[..., :, None] * deviations[..., None, :]
    return np.linalg.inv(products * scales + np.eye(variances.shape[-1])) * scales
