"""Multilevel logistic and multinomial regression of categorical outcomes on subgroups.

The probability of outcome `k` in subgroup `x` is

    p(k | x) = exp f(x, k) / sum_j exp f(x, j),

where the linear predictor `f` has a Gaussian prior and structural zeros are left out of the sum.
With no subgroups or with many outcomes, `f` comes from a Poisson log-linear model of the joint
table instead. In the Laplace approximation, an error `e` in `f` gives the error
`e_k - sum_j p_j e_j` in `log p_k`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, log
from catsmooth.density.count_models import (
    CountModel,
    expand_logits,
    fit_joint_model,
    fit_outcome_model,
    list_cells,
)
from catsmooth.density.level_kernels import pool_kernel_levels
from catsmooth.density.log_linear.sizes import MAX_CELLS
from catsmooth.errors import DataError
from catsmooth.estimation.model_based.model_sample import ModelSample, ModelVariable
from catsmooth.estimation.model_based.structural_zeros import find_possible_cells
from catsmooth.estimation.queries.selection import CodeColumns
from catsmooth.multilevel.likelihoods import compute_softmax
from catsmooth.multilevel.noise import Noise, to_factor
from catsmooth.multilevel.posterior import PredictorPosterior
from catsmooth.multilevel.solver import MultilevelFit

# With more outcomes than this, a log-linear model is cheaper than a multinomial model.
_MAX_MULTINOMIAL_OUTCOMES = 64


class CategoricalPosterior(Protocol):
    """The posterior of the outcomes' probabilities in some subgroups."""

    @property
    def probabilities(self) -> Floats:
        """`(subgroup_count, outcome_count)` estimates, with the last variable varying fastest."""

    @property
    def fits(self) -> Sequence[MultilevelFit]:
        """The fitted models, with the main one last."""

    def draw_log_errors(self, draw_count: int, noise: Noise) -> Floats:
        """Return `(subgroup_count, outcome_count, draw_count)` errors in the log probabilities."""


@dataclass(frozen=True, eq=False)
class _ConstantPosterior:
    """The degenerate posterior of a variable that has only one level."""

    probabilities: Floats
    fits: Sequence[MultilevelFit] = ()

    def draw_log_errors(self, draw_count: int, noise: Noise) -> Floats:
        return np.zeros((*self.probabilities.shape, draw_count))


class _SoftmaxPosterior:
    """The posterior under a multinomial or a log-linear model.

    Args:
        subgroups: The model levels at which to predict. For a log-linear model, these are all
            cells.
        predictor_indices: The flat index of each `(subgroup, outcome)` among the linear predictors,
            or None if they are already in that order.
        possible_mask: `(subgroup_count, outcome_count)`, False in each structural zero.
    """

    def __init__(
        self,
        model: CountModel,
        subgroups: Ints,
        predictor_indices: Ints | None,
        possible_mask: Bools,
    ) -> None:
        self.fits = [model.fit]
        self._predictor_indices = predictor_indices
        self._predictor = PredictorPosterior(model.fit, subgroups, model.score_noise)
        self.probabilities = compute_softmax(
            self._reorder_predictor(self._predictor.mode) + log(possible_mask * 1.0)
        )

    def _reorder_predictor(self, predictor: Floats) -> Floats:
        """Return `predictor` with the subgroups on axis 0 and the outcomes on axis 1."""
        if self._predictor_indices is None:
            return predictor
        return predictor.reshape(-1, *predictor.shape[2:])[self._predictor_indices]

    def draw_log_errors(self, draw_count: int, noise: Noise) -> Floats:
        errors = self._reorder_predictor(self._predictor.draw_errors(draw_count, noise))
        # Centering on the most probable outcome first avoids cancellation when it is near 1.
        modal_outcomes = self.probabilities.argmax(axis=1)
        errors -= np.take_along_axis(errors, modal_outcomes[:, None, None], axis=1)
        errors -= to_factor(self.probabilities).mT @ errors
        return errors


class _LogisticPosterior:
    """The posterior under a logistic model of a binary outcome."""

    def __init__(self, model: CountModel, subgroups: Ints, possible_mask: Bools) -> None:
        self.fits = [model.fit]
        self._predictor = PredictorPosterior(model.fit, subgroups, model.score_noise)
        self.probabilities = compute_softmax(
            expand_logits(self._predictor.mode) + log(possible_mask * 1.0)
        )

    def draw_log_errors(self, draw_count: int, noise: Noise) -> Floats:
        # The derivatives of `log(1 - p)` and `log p` with respect to the logit are -p and 1 - p.
        derivatives = self.probabilities[:, ::-1] * [-1, 1]
        return to_factor(derivatives) * self._predictor.draw_errors(draw_count, noise)


@dataclass(frozen=True, eq=False)
class _NonresponsePosterior:
    """A two-part model, `p(k) = p(responds) p(k | responds)`, whose last outcome is missing.

    Attributes:
        response: The posterior of the two outcomes "responds" and "missing".
        conditional: The posterior of the levels among the respondents.
    """

    response: CategoricalPosterior
    conditional: CategoricalPosterior

    @property
    def fits(self) -> Sequence[MultilevelFit]:
        return [*self.response.fits, *self.conditional.fits]

    @property
    def probabilities(self) -> Floats:
        response_rates, missing_rates = np.hsplit(self.response.probabilities, 2)
        return np.hstack([response_rates * self.conditional.probabilities, missing_rates])

    def draw_log_errors(self, draw_count: int, noise: Noise) -> Floats:
        conditional_errors = self.conditional.draw_log_errors(draw_count, noise)
        response_errors, missing_errors = np.split(
            self.response.draw_log_errors(draw_count, noise), 2, axis=1
        )
        return np.concatenate([response_errors + conditional_errors, missing_errors], axis=1)


def fit_categorical_outcomes(
    sample: ModelSample, codes: CodeColumns, row_count: int, outcomes: Sequence[int]
) -> CategoricalPosterior:
    """Return the posterior of the variables `outcomes` in the distinct subgroups `codes`.

    For a single outcome with a missing level, item nonresponse has a separate model, because it can
    vary between subgroups far more than the responses do.
    """
    variable = outcomes[0]
    kernel, level_map = sample.variables[variable]
    has_missing = sample.observations.schema.variables[variable].has_missing
    if len(outcomes) > 1 or not has_missing or kernel.level_count < 3 or level_map[-1] < 0:
        return _fit_outcomes(sample, codes, row_count, outcomes)

    def fit_pooled(pooling_map: Ints) -> CategoricalPosterior:
        pooled_variable = ModelVariable(
            pool_kernel_levels(kernel, pooling_map), pooling_map[level_map]
        )
        pooled_sample = sample.replace_variable(variable, pooled_variable)
        return _fit_outcomes(pooled_sample, codes, row_count, outcomes)

    missing_mask = np.arange(kernel.level_count) == level_map[-1]
    conditional = fit_pooled(np.where(missing_mask, -1, np.arange(kernel.level_count)))
    response = fit_pooled(missing_mask.astype(np.intp))
    return _NonresponsePosterior(response, conditional)


def _fit_outcomes(
    sample: ModelSample, codes: CodeColumns, row_count: int, outcomes: Sequence[int]
) -> CategoricalPosterior:
    """Return the posterior under one log-linear, logistic or multinomial model."""
    predictors = sample.sort_variables(list(codes))
    outcome_cells = list_cells(sample.get_kernels(outcomes))
    outcome_count = len(outcome_cells)
    possible_mask = _find_possible_mask(sample, codes, row_count, outcomes)
    if outcome_count == 1:
        return _ConstantPosterior(possible_mask * 1.0)

    all_variables = sample.sort_variables([*predictors, *outcomes])
    table_size = math.prod(kernel.level_count for kernel in sample.get_kernels(all_variables))
    is_joint = not predictors or (
        outcome_count > _MAX_MULTINOMIAL_OUTCOMES and table_size <= MAX_CELLS
    )
    if is_joint and outcome_count > 2:
        model = fit_joint_table(sample, all_variables)
        cell_codes = _cross_with_outcomes(sample, codes, outcomes, outcome_cells)
        cell_indices = _get_model_cell_index(sample, all_variables, cell_codes)
        predictor_indices = np.broadcast_to(cell_indices, possible_mask.shape)
        return _SoftmaxPosterior(model, model.fit.subgroups, predictor_indices, possible_mask)

    sorted_outcomes = sample.sort_variables(outcomes)
    model = fit_conditional_table(sample, predictors, sorted_outcomes)
    subgroups = sample.encode_rows(predictors, codes, row_count, with_covariate=True)
    if outcome_count == 2:
        return _LogisticPosterior(model, subgroups, possible_mask)
    if sorted_outcomes == list(outcomes):
        return _SoftmaxPosterior(model, subgroups, None, possible_mask)
    outcome_codes = sample.decode_rows(outcomes, outcome_cells)
    outcome_indices = _get_model_cell_index(sample, sorted_outcomes, outcome_codes)
    predictor_indices = np.arange(row_count)[:, None] * outcome_count + outcome_indices
    return _SoftmaxPosterior(model, subgroups, predictor_indices, possible_mask)


def fit_conditional_table(
    sample: ModelSample, predictors: Sequence[int], outcomes: Sequence[int]
) -> CountModel:
    """Return the regression of `outcomes` on `predictors`, fitted to the observed subgroups."""
    row_outcomes = _get_model_cell_index(sample, outcomes, sample.row_codes)
    subgroups, row_subgroups = sample.group_rows(predictors, row_outcomes >= 0)
    _check_observed(sample, row_subgroups, [*predictors, *outcomes])
    possible_mask = _find_possible_mask(
        sample, sample.decode_rows(predictors, subgroups), len(subgroups), outcomes
    )
    row_cells = np.where(
        row_subgroups < 0, -1, row_subgroups * possible_mask.shape[1] + row_outcomes
    )
    kernels = sample.get_kernels(predictors, with_covariate=True)
    return fit_outcome_model(
        sample.observations,
        row_cells,
        subgroups,
        kernels,
        sample.get_kernels(outcomes),
        possible_mask,
    )


def fit_joint_table(sample: ModelSample, variables: Sequence[int]) -> CountModel:
    """Return the log-linear model of every cell in the table of `variables`."""
    row_cells = _get_model_cell_index(sample, variables, sample.row_codes)
    _check_observed(sample, row_cells, variables)
    possible_mask = _find_possible_mask(replace(sample, cell_covariate=None), {}, 1, variables)[0]
    return fit_joint_model(
        sample.observations, row_cells, sample.get_kernels(variables), possible_mask
    )


def _check_observed(sample: ModelSample, row_indices: Ints, variables: Sequence[int]) -> None:
    """Raise `DataError` if every row is excluded, which its index -1 marks."""
    if row_indices.max() < 0:
        names = ", ".join(kernel.name for kernel in sample.get_kernels(variables))
        raise DataError(f"No observation has a value in all of {names}. Name fewer columns.")


def _get_model_cell_index(
    sample: ModelSample, variables: Sequence[int], codes: CodeColumns
) -> Ints:
    """Return each row's index in the table of model levels, or -1. The columns broadcast."""
    index = np.zeros((), np.intp)
    included_mask = np.ones((), bool)
    for variable in variables:
        kernel, level_map = sample.variables[variable]
        model_levels = level_map[codes[variable]]
        index = index * kernel.level_count + model_levels
        included_mask = included_mask & (model_levels >= 0)
    return np.where(included_mask, index, -1)


def _cross_with_outcomes(
    sample: ModelSample, codes: CodeColumns, outcomes: Sequence[int], outcome_cells: Ints
) -> dict[int, Ints]:
    """Return the codes of all `(subgroup, outcome)` pairs, as arrays that broadcast together."""
    outcome_codes = sample.decode_rows(outcomes, outcome_cells)
    cell_codes = {variable: column[:, None] for variable, column in codes.items()}
    return cell_codes | {variable: column[None] for variable, column in outcome_codes.items()}


def _find_possible_mask(
    sample: ModelSample, codes: CodeColumns, row_count: int, outcomes: Sequence[int]
) -> Bools:
    """Return a `(row_count, outcome_count)` mask that is False in each structural zero."""
    outcome_cells = list_cells(sample.get_kernels(outcomes))
    cell_codes = _cross_with_outcomes(sample, codes, outcomes, outcome_cells)
    level_maps = {variable: sample.variables[variable].level_map for variable in cell_codes}
    return find_possible_cells(
        sample.observations, cell_codes, level_maps, (row_count, len(outcome_cells))
    )
