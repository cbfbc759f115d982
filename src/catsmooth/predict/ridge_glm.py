"""Generalized linear models with ridge penalties, fitted to all folds at once by L-BFGS."""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.optimize import minimize

from catsmooth.arrays import Floats, get_spans, split_range
from catsmooth.predict.families import GlmFamily, Outcomes
from catsmooth.predict.tuning import TUNING

type ColumnBlock = Floats | sparse.csr_array
"""Consecutive columns of a design matrix."""

# Dense columns are decorrelated in groups of at most this many.
_MAX_ROTATED_COLUMNS = 512
_GRAM_BATCH_ROWS = 4096
_LEVEL_PENALTY_GRID = np.geomspace(1e4, 1e-3, 29)
# The penalty search stops when the test loss falls by less than this fraction.
_MIN_LOSS_REDUCTION = 1e-4


class RidgeFit(NamedTuple):
    """A ridge GLM fitted to each fold.

    Attributes:
        coefficients: `(folds, outputs, columns)`.
        scores: The linear predictor with the offset, `(folds, outputs, rows)`.
        penalties: The penalty of each column block.
    """

    coefficients: Floats
    scores: Floats
    penalties: Floats


class RidgeGlm:
    """A ridge-penalized GLM on a fixed design matrix.

    The optimization is preconditioned: it runs along the design's principal axes, scaled by the
    curvature of the loss, so that rare, common and correlated features converge together.

    Args:
        blocks: The design matrix, in column blocks.
        level_block_count: The number of final blocks that each hold one variable's level
            indicators and have their own penalty. The other blocks have a common penalty.
        mean_outcome: The overall mean outcome, `(outputs, 1)`.
        weights: The typical weight of each row, used only for preconditioning.
        offset: Added to the linear predictor, `(outputs, rows)`. The default is the score of
            `mean_outcome`.
    """

    def __init__(
        self,
        blocks: list[ColumnBlock],
        level_block_count: int,
        family: GlmFamily,
        mean_outcome: Floats,
        weights: Floats,
        offset: Floats | None = None,
    ) -> None:
        self.blocks, self.family = blocks, family
        self.common_block_count = len(blocks) - level_block_count
        self.block_widths = [block.shape[1] for block in blocks]
        if offset is None:
            offset = family.apply_link(mean_outcome)
        self.offset = offset.astype(np.float32)
        mean_variance = family.compute_variance(mean_outcome).mean()
        working_weights = (weights * mean_variance / 2).astype(np.float32)
        self.rotations: list[tuple[slice, Floats]] = []
        self.curvature = np.empty(sum(self.block_widths))
        for block, span in zip(blocks, get_spans(self.block_widths), strict=True):
            if sparse.issparse(block):
                self.curvature[span] = working_weights @ block**2
                continue
            for batch in split_range(block.shape[1], _MAX_ROTATED_COLUMNS):
                columns = slice(span.start + batch.start, span.start + batch.stop)
                eigenvalues, axes = np.linalg.eigh(_compute_gram(block[:, batch], working_weights))
                self.curvature[columns] = np.maximum(eigenvalues, 0)
                self.rotations.append((columns, axes))

    def fit_cross_validated(self, train: Outcomes, test: Outcomes) -> RidgeFit:
        """Return the fit to `train` whose penalties minimize the loss on `test`.

        The common penalty decreases along a path with warm starts, until the loss stops falling.
        """
        common_count = self.common_block_count
        initial_coefficients: Floats = np.zeros((*train.targets.shape[:2], len(self.curvature)))
        penalties = np.full(len(self.blocks), TUNING.ridge_penalties[1])
        best_fit, best_loss = None, np.inf
        for penalty in TUNING.ridge_penalties:
            penalties = np.append(np.full(common_count, penalty), penalties[common_count:])
            fit = self.fit(train, penalties, initial_coefficients)
            if len(self.blocks) > common_count:
                penalties = self._select_level_penalties(fit, train, test)
                fit = self.fit(train, penalties, fit.coefficients)
            loss = self.family.compute_loss(fit.scores, test)[0]
            if best_fit is not None and loss > best_loss * (1 - _MIN_LOSS_REDUCTION):
                break
            best_fit, best_loss, initial_coefficients = fit, loss, fit.coefficients
        assert best_fit is not None
        return best_fit

    def fit(
        self,
        outcomes: Outcomes,
        penalties: Floats,
        initial_coefficients: Floats,
        tolerance: float = 1e-4,
    ) -> RidgeFit:
        """Return the fit that minimizes `loss + sum(penalty * coefficients^2) / 2` in each fold.

        Args:
            penalties: The penalty of each column block.
            initial_coefficients: `(folds, outputs, columns)`.
            tolerance: The fit stops when a step reduces the objective by a smaller fraction.
        """
        column_penalties = np.repeat(penalties, self.block_widths)
        scale = 1 / np.sqrt(self.curvature + column_penalties)
        column_count = len(scale)

        def to_coefficients(parameters: Floats) -> Floats:
            return self._rotate(parameters.reshape(-1, column_count) * scale, inverse=True)

        def compute_scores(coefficients: Floats) -> Floats:
            flat_scores = multiply_blocks(coefficients.astype(np.float32), self.blocks)
            scores = flat_scores.reshape(outcomes.targets.shape)
            scores += self.offset
            return scores

        def compute_objective(parameters: Floats) -> tuple[float, Floats]:
            coefficients = to_coefficients(parameters)
            # The mean is turned into the weighted residuals in place.
            loss, residuals = self.family.compute_loss(compute_scores(coefficients), outcomes)
            residuals -= outcomes.targets
            residuals *= outcomes.weights
            flat_residuals = residuals.reshape(len(coefficients), -1)
            loss_gradient = np.hstack([flat_residuals @ block for block in self.blocks])
            gradient = loss_gradient + column_penalties * coefficients
            loss += (column_penalties * coefficients**2).sum() / 2
            return loss, (self._rotate(gradient, inverse=False) * scale).ravel()

        flat_initial = initial_coefficients.reshape(-1, column_count).copy()
        start = (self._rotate(flat_initial, inverse=False) / scale).ravel()
        options = {"maxiter": 30, "ftol": tolerance, "maxcor": 6}
        result = minimize(compute_objective, start, jac=True, method="L-BFGS-B", options=options)
        coefficients = to_coefficients(result.x)
        scores = compute_scores(coefficients)
        return RidgeFit(coefficients.reshape(initial_coefficients.shape), scores, penalties)

    def _rotate(self, coefficients: Floats, *, inverse: bool) -> Floats:
        """Return `coefficients` rotated in place onto the principal axes, or back if `inverse`."""
        for columns, axes in self.rotations:
            coefficients[:, columns] = coefficients[:, columns] @ (axes.T if inverse else axes)
        return coefficients

    def _select_level_penalties(self, fit: RidgeFit, train: Outcomes, test: Outcomes) -> Floats:
        """Return `fit.penalties` with each level block's penalty `p` chosen by marginal likelihood.

        For a level with curvature `h` and fitted effect `w`, the score statistic at zero effect is
        `s = (h + p) w`. It is approximately normal with variance `dispersion * h * (1 + h / p)`.
        The statistics come from the first fold.
        """
        first_fold = Outcomes(train.targets[:1], train.weights[:1])
        mean = self.family.compute_loss(fit.scores[:1], first_fold)[1][0]
        row_curvatures = self.family.compute_variance(mean) * train.weights[0]
        dispersion = self.family.estimate_dispersion(fit.scores, test)
        penalties, block_spans = fit.penalties.copy(), get_spans(self.block_widths)
        for block_index in range(self.common_block_count, len(self.blocks)):
            h = row_curvatures @ self.blocks[block_index] + 1e-9
            s = (h + penalties[block_index]) * fit.coefficients[0, :, block_spans[block_index]]
            chi_squares = s**2 / (dispersion * h)
            deviances = [
                (np.log1p(h / p) + chi_squares / (1 + h / p)).sum() for p in _LEVEL_PENALTY_GRID
            ]
            penalties[block_index] = _LEVEL_PENALTY_GRID[np.argmin(deviances)]
        return penalties


def multiply_blocks(coefficients: Floats, blocks: list[ColumnBlock]) -> Floats:
    """Return `coefficients @ design.T`, for a design matrix in column `blocks`."""
    start = blocks[0].shape[1]
    scores = np.ascontiguousarray(coefficients[:, :start] @ blocks[0].T)
    for block in blocks[1:]:
        scores += coefficients[:, start : start + block.shape[1]] @ block.T
        start += block.shape[1]
    return scores


def _compute_gram(block: Floats, weights: Floats) -> Floats:
    """Return `block.T @ diag(weights) @ block`, accumulated in double precision."""
    gram = np.zeros((block.shape[1],) * 2)
    for batch in split_range(len(block), _GRAM_BATCH_ROWS):
        scaled_rows = block[batch] * np.sqrt(weights[batch, None], dtype=np.float64)
        gram += scaled_rows.T @ scaled_rows
    return gram
