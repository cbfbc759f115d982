"""Fitting the multilevel model by empirical Bayes, under a Laplace approximation.

The linear predictor of the cells is `X b + e`, with independent Gaussian coefficients `b` and
observation-level random effects `e`. Each iteration has three steps:

1. A Newton step (penalized iteratively reweighted least squares) on `b` and `e`.
2. An update of the heavy-tailed mixtures (`heavy_tails`).
3. A Newton step on the log variances' approximate marginal posterior (`variance_components`).
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.multilevel.coefficients import CELL_COMPONENTS, CoefficientLayout
from catsmooth.multilevel.heavy_tails import Cavity, TailComponents
from catsmooth.multilevel.kernels import Basis, KernelComponent, LevelKernel
from catsmooth.multilevel.likelihoods import Derivatives, Gaussian, Likelihood
from catsmooth.multilevel.linear_system import Effects, LinearSystem
from catsmooth.multilevel.model_matrix import ModelMatrix
from catsmooth.multilevel.priors import PRIORS, Priors
from catsmooth.multilevel.terms import ModelTerm, TermSelection, select_terms
from catsmooth.multilevel.variance_components import build_hyperprior, update_variances

MAX_ITERATIONS = 60
NO_OUTCOMES = np.zeros((1, 0), np.intp)
# The ordinary variances are learned first. Otherwise every large effect would start in the tail.
_GAUSSIAN_ITERATIONS = 1
# The cells' sparsity scores are updated for this many iterations, and are then fixed.
_SPARSITY_ITERATIONS = 2
# After this many iterations, updates are damped more and more. Undamped, two effects can
# alternate in explaining one outlying cell.
_UNDAMPED_ITERATIONS = 7
# The fit has converged when the next step would gain less log posterior density than this.
_TOLERANCE = 0.02
_MAX_PREDICTOR_STEP = 8.0
# Below this change in a predictor, the quadratic approximation is safe for every likelihood.
_SAFE_PREDICTOR_STEP = 0.3
_MAX_CAVITY_VARIANCE = 100.0
_MIN_VARIANCE, _FLAT_VARIANCE = 1e-14, 1e9


class MultilevelFit:
    """The posterior mode of the effects and of their log variances.

    Attributes:
        effects: The coefficients, and the cell effects of the observed subgroups.
        predictor: The linear predictor of their cells.
        extra_variances: What the mixture adds to the prior noise of a draw.
        log_variances: One for each of the layout's variance components.
        curvature: Their posterior precision, or None if they are fixed.
        system: The Gaussian approximation at the last iteration.
        information: Each effect's information in that system.
    """

    def __init__(
        self,
        layout: CoefficientLayout,
        subgroups: Ints,
        outcomes: Ints,
        likelihood: Likelihood,
        priors: Priors = PRIORS,
        initial_predictor: Floats | None = None,
    ) -> None:
        self.layout, self.subgroups, self.outcomes = layout, subgroups, outcomes
        self.likelihood, self.priors = likelihood, priors
        self.matrix = ModelMatrix(layout, subgroups, outcomes)
        self.hyperprior = build_hyperprior(
            layout.variance_components,
            priors,
            likelihood.prior_scale,
            len(subgroups) * len(outcomes),
        )
        self.log_variances = self.hyperprior.mean
        self.curvature: Floats | None = None
        self.iteration_count, self.converged = 0, False
        self.predictor = (
            likelihood.get_saturated_predictor() if initial_predictor is None else initial_predictor
        )
        self.effects = Effects(np.zeros(layout.coefficient_count), self.predictor)
        self.extra_variances = Effects(*map(np.zeros_like, self.effects))
        self._tail_variances = self.extra_variances
        self.cell_spectra = np.zeros((*self.predictor.shape, 2))
        self.cell_spectra[..., 0] = 1
        # The heavy-tailed coefficients of each order share their tails, as the cells do.
        self._sparse_coefficients = {
            order: np.flatnonzero(layout.sparse_orders == order)
            for order in sorted(set(layout.sparse_orders[: len(layout.spectra)].tolist()) - {-1})
        }
        odds: dict[int | None, float] = {
            order: priors.term_tail_odds[order - 1] for order in self._sparse_coefficients
        }
        odds[None] = max(
            priors.cell_tail_odds, priors.min_tail_count / max(len(subgroups), 4)
        ) / len(outcomes)
        self.tails = {
            key: TailComponents.from_priors(median, likelihood.prior_scale, priors)
            for key, median in odds.items()
        }

    def get_ordinary_variances(self, log_variances: Floats) -> Effects:
        """Return each effect's variance outside the tails."""
        layout, variances = self.layout, np.exp(log_variances)
        by_row = np.maximum(layout.spectra @ variances, _MIN_VARIANCE)
        by_row[layout.is_intercept] = self.priors.intercept_variance
        return Effects(by_row[layout.spectrum_rows], self.cell_spectra @ variances[CELL_COMPONENTS])

    @property
    def variances(self) -> Effects:
        """Each effect's prior variance, allowing for the heavy tails."""
        ordinary = self.get_ordinary_variances(self.log_variances)
        return Effects(*map(np.add, ordinary, self._tail_variances, strict=True))

    @property
    def draw_size(self) -> int:
        """The length of the largest array in one posterior draw."""
        return max(self.predictor.size, self.layout.coefficient_count)

    def compute_leverages(self) -> Floats:
        """Return each cell's leverage: the weight of its own data in its predictor, in [0, 1]."""
        weights = np.maximum(self._get_univariate_weights(), 1e-300)
        return (1 - self.information.cells / weights).clip(0, 1)

    def _get_univariate_weights(self) -> Floats:
        """Return each cell's Fisher weight, with a multinomial's other cells held fixed."""
        weights = self.system.weights
        if weights.shape[1] == 1:
            return weights
        return weights * (1 - weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))

    def optimize(
        self, *, is_warm: bool = False, max_iterations: int = MAX_ITERATIONS
    ) -> MultilevelFit:
        """Return this fit, after convergence or `max_iterations` iterations."""
        self.converged = False
        for iteration in range(max_iterations):
            self.iteration_count = iteration + 1
            scores, decrement = self._take_newton_step(is_first=not (iteration or is_warm))
            self.information = self.system.compute_information()
            has_tails = is_warm or iteration >= _GAUSSIAN_ITERATIONS
            step_size = min(1, _UNDAMPED_ITERATIONS / (iteration + 1)) ** 2
            squared_scores = Effects(scores.coefficients**2, scores.cells**2)
            gradient_terms = squared_scores, self.information
            if has_tails:
                gradient_terms = self._update_tails(scores, step_size)
            step = update_variances(
                self.system,
                self.hyperprior,
                self.log_variances,
                self.cell_spectra,
                scores,
                *gradient_terms,
            )
            self.curvature = step.curvature
            tolerance = _TOLERANCE * (1 + np.sqrt(self.predictor.size) / 20)
            is_settled = is_warm or iteration > _SPARSITY_ITERATIONS
            if is_settled and max(decrement, step_size * step.decrement) < tolerance:
                self.converged = True
                break
            change = step.log_variances - self.log_variances
            self.log_variances = self.log_variances + step_size * change
            self.likelihood = self.likelihood.update_dispersion(
                scores.cells, self.information.cells
            )
            if iteration < _SPARSITY_ITERATIONS and not is_warm and self.likelihood.has_rare_cells:
                self._update_sparsity()
        return self

    def _update_sparsity(self) -> None:
        """Set each cell's sparsity score, `max(typical weight / weight - 1, 0)`.

        The typical weight is `sum(w^2) / sum(w)`. On the log scale, a cell with few members of the
        population differs more from similar cells. The weights exclude the cell effects, so that a
        cell's count cannot set its own variance.
        """
        weights = self.likelihood.evaluate(self.predictor - self.effects.cells).weight
        max_sparsity = self.priors.max_sparsity * min(
            1, weights.size / self.priors.usual_cell_count
        )
        typical = (weights * (weights / max(float(weights.sum()), 1e-300))).sum()
        sparsity = typical / np.maximum(weights, 1e-300 + typical / max_sparsity)
        self.cell_spectra[..., 1] = np.maximum(sparsity - 1, 0)

    def optimize_effects(self, log_variances: Floats) -> MultilevelFit:
        """Return this fit, with Gaussian effects of these fixed variances at their exact mode."""
        self.log_variances, self.converged = log_variances, False
        max_iteration_count = self.iteration_count + MAX_ITERATIONS
        while not self.converged and self.iteration_count < max_iteration_count:
            self.converged = self._take_newton_step(is_first=not self.iteration_count)[1] < 1e-14
            self.iteration_count += 1
        self.information = self.system.compute_information()
        return self

    def refit(self, likelihood: Likelihood) -> MultilevelFit:
        """Return a fit to similar data in the same subgroups, started from this one."""
        fit = copy.copy(self)
        fit.likelihood = likelihood
        return fit.optimize(is_warm=True)

    def refit_variances(self, likelihood: Likelihood) -> MultilevelFit:
        """Return a fit to the same data, with variance components estimated from `likelihood`."""
        fit = self.refit(likelihood)
        fit.likelihood = self.likelihood
        return fit.optimize_effects(fit.log_variances)

    def _take_newton_step(self, *, is_first: bool) -> tuple[Effects, float]:
        """Return each effect's score `effect / variance` after a full step, and the decrement."""
        derivatives, variances = self.likelihood.evaluate(self.predictor), self.variances
        self.system = LinearSystem(self.matrix, derivatives.weight, variances)
        coefficients, cells = self.effects
        scores = derivatives.score[..., None]
        prior_means = Effects(-coefficients[:, None], -cells[..., None])
        solution = self.system.solve(scores, prior_means)
        fitted = self.matrix.multiply(solution)
        change = self.system.add_cell_effects(fitted, scores, prior_means.cells)[..., 0]
        # At the solution, a cell effect is its variance times the score that is left.
        remaining = derivatives.score - derivatives.weight * change
        step = Effects(solution[:, 0], variances.cells * remaining - cells)
        decrement = float((derivatives.weight * change**2).sum())
        length = 1.0 if is_first else self._search_line(derivatives, step, change, decrement)
        self.effects = Effects(coefficients + length * step[0], cells + length * step[1])
        self.predictor = self.predictor + length * change
        coefficient_scores = (coefficients + step.coefficients) / variances.coefficients
        return Effects(coefficient_scores, remaining), decrement

    def _search_line(
        self, derivatives: Derivatives, step: Effects, change: Floats, decrement: float
    ) -> float:
        """Return the step length, halved until the log posterior density does not fall."""
        largest = float(np.abs(change[derivatives.weight > 0]).max(initial=0))
        if largest < _SAFE_PREDICTOR_STEP:
            return 1.0
        effect_steps = list(zip(self.effects, step, self.system.variances, strict=True))
        linear = sum(
            float((effect * direction / variance).sum())
            for effect, direction, variance in effect_steps
        )
        quadratic = sum(
            float((direction**2 / variance).sum()) for _, direction, variance in effect_steps
        )
        length = min(1, _MAX_PREDICTOR_STEP / max(float(change.max()), 1))
        while length * largest >= _SAFE_PREDICTOR_STEP:
            trial = self.likelihood.evaluate(self.predictor + length * change).log_likelihood
            gain = (trial - derivatives.log_likelihood).sum()
            if gain >= length * linear + length**2 * quadratic / 2:
                break
            length /= 2
        return length

    def compute_cavity(self) -> tuple[Likelihood, Cavity]:
        """Return each cell's univariate likelihood, and what the other cells predict for it.

        In the Gaussian approximation, `1 / information = cavity variance + t + 1 / w`, and the
        predictor lies `(cavity variance + t) * score` above the cavity mean.
        """
        likelihood, predictor = self.likelihood.get_univariate(self.predictor)
        weights, cell_variances = self._get_univariate_weights(), self.system.variances.cells
        variance = 1 / self.information.cells - 1 / np.maximum(weights, 1e-300) - cell_variances
        variance = np.where(weights > 1e-9, variance, 0).clip(0, _MAX_CAVITY_VARIANCE)
        score = self.effects.cells / cell_variances
        return likelihood, Cavity(predictor - (variance + cell_variances) * score, variance)

    def _update_tails(self, scores: Effects, step_size: float) -> tuple[Effects, Effects]:
        """Reweigh the mixtures. Return the squared scores and the information that they imply."""
        ordinary = self.get_ordinary_variances(self.log_variances)
        cells = self.tails[None].fit_mixture(*self.compute_cavity(), ordinary.cells, step_size)
        self.tails = self.tails | {None: cells.tails}
        variance, extra = ordinary.coefficients.copy(), np.zeros(len(scores.coefficients))
        squared, information = scores.coefficients**2, self.information.coefficients.copy()
        for order, index in self._sparse_coefficients.items():
            # The data and the other effects act on a coefficient as one Gaussian observation.
            term_information = information[index]
            noise = np.maximum(
                1 / term_information - self.system.variances.coefficients[index], 1e-12
            )
            observation = Gaussian(scores.coefficients[index] / term_information, 1 / noise)
            zeros = np.zeros(len(index))
            mixture = self.tails[order].fit_mixture(
                observation, Cavity(zeros, zeros), variance[index], step_size
            )
            self.tails[order] = mixture.tails
            variance[index], extra[index] = mixture.variance, mixture.extra_variance
            squared[index], information[index] = mixture.gradient_terms
        targets = variance - ordinary.coefficients, cells.variance - ordinary.cells
        self._tail_variances = Effects(
            *(
                old + step_size * (np.maximum(new, 0) - old)
                for old, new in zip(self._tail_variances, targets, strict=True)
            )
        )
        self.extra_variances = Effects(extra, cells.extra_variance)
        cell_squared_scores, cell_information = cells.gradient_terms
        return Effects(squared, cell_squared_scores), Effects(information, cell_information)


def build_layout(kernels: Sequence[LevelKernel], selection: TermSelection) -> CoefficientLayout:
    """Return the layout of the coefficients of the selected terms."""
    block = selection.block_variable
    return CoefficientLayout(selection, 1 if block is None else kernels[block].level_count)


def fit_multilevel(
    kernels: Sequence[LevelKernel],
    subgroups: Ints,
    likelihood: Likelihood,
    outcomes: Ints = NO_OUTCOMES,
    *,
    is_joint: bool = False,
    priors: Priors = PRIORS,
    initial_predictor: Floats | None = None,
) -> MultilevelFit:
    """Return the model of a likelihood, with its terms selected and its variances learned.

    Args:
        kernels: Those of the subgroup variables, and then of a multinomial's outcome variables.
        subgroups: `(subgroup_count, subgroup_variable_count)` distinct codes.
        outcomes: `(outcome_count, outcome_variable_count)` codes of a multinomial's outcomes.
        is_joint: The subgroups are the cells of a joint table.
    """
    layout = build_layout(
        kernels, select_terms(kernels, subgroups, len(outcomes), is_joint=is_joint)
    )
    return MultilevelFit(
        layout, subgroups, outcomes, likelihood, priors, initial_predictor
    ).optimize()


def fit_linear_mixed_model(
    kernels: Sequence[LevelKernel], subgroups: Ints, likelihood: Likelihood, cell_variance: float
) -> MultilevelFit:
    """Return the model with flat priors on the slopes, and cell effects of this variance."""
    terms = [ModelTerm((), 1)]
    for variable, kernel in enumerate(kernels):
        for name, values in kernel.covariates.items():
            if np.isfinite(values).any() and (deviation := np.nanstd(values)) > 0:
                scores = np.nan_to_num((values - np.nanmean(values)) / deviation)[:, None]
                spectra = {KernelComponent(kernel.name, "slope", name): np.ones(1)}
                terms.append(ModelTerm((Basis((variable,), scores, np.zeros(1), spectra),), 2))
    selection = TermSelection(terms, None, None, [], [kernel.name for kernel in kernels])
    priors = replace(PRIORS, intercept_variance=_FLAT_VARIANCE)
    fit = MultilevelFit(
        build_layout(kernels, selection), subgroups, NO_OUTCOMES, likelihood, priors
    )
    return fit.optimize_effects(np.log([*[_FLAT_VARIANCE] * (len(terms) - 1), cell_variance, 1]))
