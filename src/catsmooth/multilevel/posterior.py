"""The posterior of the linear predictor in any subgroups, observed or not.

A draw solves the linearized model again, with the data and the prior means perturbed by their own
noise (Papandreou and Yuille 2010). Each draw also has its own log variances, from their Laplace
approximation, which shift the mode as they would to first order.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.distinct import find_row_indices
from catsmooth.multilevel.coefficients import CELL_COMPONENTS
from catsmooth.multilevel.linear_system import Effects
from catsmooth.multilevel.model_matrix import ModelMatrix
from catsmooth.multilevel.noise import Noise, to_factor
from catsmooth.multilevel.solver import MultilevelFit

type ScoreNoise = Callable[[int, Noise], Floats]
"""Draws `(subgroup_count, outcome_count, n)` sampling errors of the likelihood's scores."""

# The prior noise has the posterior mean of a variance, not its mode. That mean is the mode times
# exp(c Var(log variance)), with c = 1/2 under the Laplace approximation. The data cut off large
# variances more sharply than that says.
_MEAN_SHIFT = 0.06
# An unobserved cell has this quantile of the observed cells' sparsity scores.
_SPARSITY_QUANTILE = 0.75


class _NoiseScales(NamedTuple):
    """The standard deviations and derivatives that scale unit noise in a posterior draw.

    Attributes:
        shifts: The matrix that maps unit noise to errors in the variance components.
        prior: The standard deviation of each effect's prior noise.
        sensitivities: The shift in an effect's prior mean per unit of error in its variance.
        scores: The standard deviation of each cell's likelihood score.
        unobserved: The standard deviation of an unobserved subgroup's cell effects.
    """

    shifts: Floats
    prior: Effects
    sensitivities: Effects
    scores: Floats
    unobserved: Floats


class PredictorPosterior:
    """The posterior mode of the linear predictor in `subgroups`, and draws of its error.

    Args:
        subgroups: `(subgroup_count, subgroup_variable_count)` codes.
        score_noise: Design-based errors of the scores, replacing those of the likelihood.

    Attributes:
        mode: `(subgroup_count, outcome_count)`.
        observed_index: Each subgroup's index among the observed ones, or -1.
    """

    def __init__(
        self, fit: MultilevelFit, subgroups: Ints, score_noise: ScoreNoise | None = None
    ) -> None:
        self.fit, self._score_noise = fit, score_noise
        self._observed: Ints | slice = slice(None)
        self._fit_rows: Ints | slice = slice(None)
        if np.array_equal(subgroups, fit.subgroups):
            self._matrix = fit.matrix
            self.observed_index: Ints = np.arange(len(subgroups))
        else:
            self._matrix = ModelMatrix(fit.layout, subgroups, fit.outcomes)
            self.observed_index = find_row_indices(fit.subgroups, subgroups)
            self._observed = np.flatnonzero(self.observed_index >= 0)
            self._fit_rows = self.observed_index[self._observed]
        self._unobserved = np.flatnonzero(self.observed_index < 0)
        self.mode = self._matrix.multiply(fit.effects.coefficients[:, None])[..., 0]
        self.mode[self._observed] = fit.predictor[self._fit_rows]

    @cached_property
    def _scales(self) -> _NoiseScales:
        """The noise scales, which all draws have in common."""
        fit, variances = self.fit, self.fit.system.variances
        root: Floats = np.zeros((len(fit.log_variances), 1))
        tail_variance = 0.0
        if fit.curvature is not None:
            root = np.linalg.inv(np.linalg.cholesky(fit.curvature)).T
            tail_variance = fit.tails[None].odds[0] * fit.tails[None].variances[0]
        log_means = fit.log_variances + _MEAN_SHIFT * np.vecdot(root, root)
        mode_variances, mean_variances = map(
            fit.get_ordinary_variances, (fit.log_variances, log_means)
        )
        prior_deviations = (
            to_factor(np.sqrt(variance + extra + mean - mode))
            for variance, extra, mean, mode in zip(
                variances, fit.extra_variances, mean_variances, mode_variances, strict=True
            )
        )
        coefficient_scores = fit.effects.coefficients / variances.coefficients
        cell_scores = fit.cell_spectra * (fit.effects.cells / variances.cells)[..., None]
        spectra = np.quantile(fit.cell_spectra, _SPARSITY_QUANTILE, axis=0)
        return _NoiseScales(
            np.exp(fit.log_variances)[:, None] * root,
            Effects(*prior_deviations),
            Effects(coefficient_scores[:, None], cell_scores.astype(np.float32)),
            to_factor(np.sqrt(fit.system.weights)),
            to_factor(np.sqrt(spectra @ np.exp(log_means[CELL_COMPONENTS]) + tail_variance)),
        )

    def draw_errors(self, draw_count: int, noise: Noise) -> Floats:
        """Return `(subgroup_count, outcome_count, draw_count)` draws of predictor less mode."""
        fit, scales, layout = self.fit, self._scales, self.fit.layout
        shifts = scales.shifts @ noise((scales.shifts.shape[1], draw_count))
        coefficient_means = (layout.spectra @ shifts).take(layout.spectrum_rows, axis=0)
        coefficient_means *= scales.sensitivities.coefficients
        coefficient_means += scales.prior.coefficients * noise(coefficient_means.shape)
        cell_means = noise((*fit.predictor.shape, draw_count))
        cell_means *= scales.prior.cells
        cell_variance_errors = shifts[CELL_COMPONENTS].astype(np.float32)
        cell_shifts = scales.sensitivities.cells.reshape(-1, 2) @ cell_variance_errors
        cell_means += cell_shifts.reshape(cell_means.shape)
        if self._score_noise is None:
            scores = noise(cell_means.shape)
            scores *= scales.scores
        else:
            scores = self._score_noise(draw_count, noise).astype(np.float32)
        coefficients = fit.system.solve(scores, Effects(coefficient_means, cell_means))
        errors = self._matrix.multiply(coefficients.astype(np.float32))
        rows = self._fit_rows
        errors[self._observed] = fit.system.add_cell_effects(
            errors[self._observed], scores[rows], cell_means[rows], rows
        )
        errors[self._unobserved] += scales.unobserved * noise(
            (len(self._unobserved), *errors.shape[1:])
        )
        return errors
