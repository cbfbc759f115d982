"""Multilevel regression and poststratification (MRP) of proportions and means.

A multilevel model predicts the outcome `theta_c` in every cell `c` of a poststratification table
with population weights `N_c`. The estimate for a subgroup `s` is

    theta_s = sum_{c in s} N_c theta_c / sum_{c in s} N_c.

Without population totals each subgroup is a single cell, and the estimate is the model's
prediction. Errors in both `theta_c` and `N_c` are propagated by the delta method.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.density.density import build_zero_probability_error
from catsmooth.estimation.model_based.joint_table import marginalize_joint_model
from catsmooth.estimation.model_based.missing_data import (
    find_known_rows,
    reweight_known_rows,
    select_auxiliary_variables,
)
from catsmooth.estimation.model_based.model_sample import ModelSample, build_model_sample
from catsmooth.estimation.model_based.numeric_outcomes import MeanPosterior, UnitValues
from catsmooth.estimation.model_based.population import Population, build_census_population
from catsmooth.estimation.model_based.sampling_rates import add_response_rates, add_sampling_rates
from catsmooth.estimation.model_based.structural_zeros import find_possible_cells
from catsmooth.estimation.model_summary import ModelSummary, summarize_fits
from catsmooth.estimation.queries.selection import Selection, sum_included
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.uncertainty.delta_method import (
    ErrorSampler,
    LinearizedPosterior,
    SparseMap,
)
from catsmooth.multilevel.noise import Noise, to_factor


class ModelEstimates(NamedTuple):
    """An estimate for each subgroup, or for each of its outcomes with the outcome varying fastest.

    Attributes:
        value: The estimates. In a subgroup with no population, proportions are 0 and a mean is NaN.
        posterior: None if the estimates come from a joint model.
        subgroup_weights: Each subgroup's proportion of the population, given population totals.
        simulation_error: The Monte Carlo standard errors, if `value` was simulated.
        has_log_link: Whether the estimates are means from a model with the log link.
    """

    value: Floats
    posterior: LinearizedPosterior | None = None
    model: ModelSummary | None = None
    subgroup_weights: Floats | None = None
    simulation_error: Floats | None = None
    has_log_link: bool = False


def estimate_proportions(
    survey: Survey, selection: Selection, *, infer_order: bool = True
) -> ModelEstimates:
    """Return each outcome's probability in each subgroup."""
    if not survey.is_multilevel:
        value, simulation_error = marginalize_joint_model(survey, selection)
        return ModelEstimates(value, simulation_error=simulation_error)
    outcomes = [v for v in selection.outcome_variables if v not in survey.census_variables]
    sample, population = _build_population(survey, selection, outcomes, infer_order=infer_order)
    # The complete outcomes are modeled first, so that their model uses every row.
    complete_outcomes = [v for v in outcomes if find_known_rows(survey.observations, [v]).all()]
    if complete_outcomes:
        population = population.extend(sample, complete_outcomes)
    for outcome in outcomes:
        if outcome not in complete_outcomes:
            population = population.extend(sample, [outcome])

    shape = selection.subgroup_count, selection.outcome_count
    cell_index = selection.get_cell_index(population.codes, len(population))
    weights = sum_included(cell_index, population.weights, math.prod(shape)).reshape(shape)
    if not weights.any():
        raise build_zero_probability_error()
    subgroup_weights = weights.sum(axis=1)
    denominators = np.maximum(subgroup_weights, 1e-300)
    proportions = weights / denominators[:, None]
    relative_weights = population.weights / denominators[cell_index // selection.outcome_count]
    to_cells = SparseMap(cell_index, relative_weights, weights.size)
    sampler = _ProportionErrors(_get_log_error_sampler(population), to_cells, proportions)
    return ModelEstimates(
        proportions.ravel(),
        LinearizedPosterior(sampler, max(population.draw_size, weights.size)),
        summarize_fits(population.fits),
        subgroup_weights if survey.census else None,
    )


def estimate_means(
    survey: Survey, selection: Selection, variable: int, unit_values: UnitValues
) -> ModelEstimates:
    """Return each subgroup's mean of `unit_values`, which are the values of `variable`."""
    sample, population = _build_population(survey, selection, [variable])
    cell_posterior = MeanPosterior(sample, population.codes, len(population), unit_values)
    subgroup_index = selection.get_subgroup_index(population.codes, len(population))
    subgroup_weights = sum_included(subgroup_index, population.weights, selection.subgroup_count)
    relative_weights = population.weights / np.maximum(subgroup_weights, 1e-300)[subgroup_index]
    average = SparseMap(subgroup_index, relative_weights, selection.subgroup_count)
    means = average.apply_to_vector(cell_posterior.means)
    residuals = cell_posterior.means - means[subgroup_index]
    sampler = _MeanErrors(population, cell_posterior, average, residuals)
    fits = [*population.fits, *cell_posterior.fits]
    draw_size = max(population.draw_size, len(population), fits[-1].draw_size)
    return ModelEstimates(
        np.where(subgroup_weights > 0, means, np.nan),
        LinearizedPosterior(sampler, draw_size),
        summarize_fits(fits),
        subgroup_weights if survey.census else None,
        has_log_link=cell_posterior.has_log_link,
    )


def estimate_subgroup_sizes(
    survey: Survey, selection: Selection, population_size: float
) -> tuple[Floats, LinearizedPosterior]:
    """Return each subgroup's population size, and the posterior of those sizes.

    The sizes are exact if one table of population totals has all the subgroups' columns.
    """
    population = _build_population(survey, selection, [])[1]
    subgroup_index = selection.get_subgroup_index(population.codes, len(population))
    to_subgroups = SparseMap(
        subgroup_index, population_size * population.weights, selection.subgroup_count
    )
    sampler = _get_log_error_sampler(population)
    posterior = LinearizedPosterior(
        sampler, max(population.draw_size, len(population)), (to_subgroups,)
    )
    return to_subgroups.apply_to_vector(np.ones(len(population))), posterior


def _get_log_error_sampler(population: Population) -> ErrorSampler:
    """Return the sampler of errors in the log weights, which draws zeros if they are exact."""
    return population.draw_log_errors or partial(_draw_zeros, len(population))


def _draw_zeros(value_count: int, draw_count: int, noise: Noise) -> Floats:
    return np.zeros((value_count, draw_count))


def _build_population(
    survey: Survey, selection: Selection, outcomes: list[int], *, infer_order: bool = True
) -> tuple[ModelSample, Population]:
    """Return the model's sample, and the poststratification table of all the predictors."""
    observations, census = survey.observations, survey.census
    sample = build_model_sample(
        observations, selection, survey.census_variables, infer_order=infer_order
    )
    if observations.is_missing_at_random:
        predictors = list({*selection.subgroup_variables, *survey.census_variables})
        sample = reweight_known_rows(sample, predictors)
    if census is None:
        codes = selection.subgroup_codes
        level_maps = {variable: sample.variables[variable].level_map for variable in codes}
        possible_mask = find_possible_cells(
            observations, codes, level_maps, (selection.subgroup_count,)
        )
        population = Population(codes, possible_mask * 1.0)
    else:
        sample = add_sampling_rates(sample, census)
        population = build_census_population(sample, census)
    population = _select_cells(population, selection)
    # The distribution of a subgroup variable that has no population totals is estimated.
    modeled_variables = [v for v in selection.subgroup_variables if v not in population.codes]
    for variable in sample.sort_variables(modeled_variables):
        population = _select_cells(population.extend(sample, [variable]), selection)
    for outcome in outcomes:
        sample, population = _add_auxiliary_variables(sample, population, selection, outcome)
    return sample, population


def _add_auxiliary_variables(
    sample: ModelSample, population: Population, selection: Selection, outcome: int
) -> tuple[ModelSample, Population]:
    """Return `sample` and `population` with predictors for the missing values of `outcome`."""
    observations = sample.observations
    known_mask = find_known_rows(observations, [outcome])
    if known_mask.all():
        return sample, population
    sample = add_response_rates(sample, list(population.codes), known_mask)
    variable_count = len(observations.schema.variables)
    candidates = [v for v in range(variable_count) if v not in sample.variables and v != outcome]
    target = np.where(known_mask, observations.codes[:, outcome].astype(np.intp), -1)
    cell_count = len(population) * selection.outcome_count
    for variable in select_auxiliary_variables(observations, target, candidates, cell_count):
        sample = sample.add_variable(variable, keep_missing=True)
        population = _select_cells(population.extend(sample, [variable]), selection)
    return sample, population


def _select_cells(population: Population, selection: Selection) -> Population:
    """Return the cells of `population` in `selection`, or raise an error if there are none."""
    population = population.select(selection.get_selected_mask(population.codes, len(population)))
    if not len(population):
        raise build_zero_probability_error()
    return population


@dataclass(frozen=True, eq=False)
class _ProportionErrors:
    """A sampler of the errors in proportions, from those in the population's log weights."""

    sampler: ErrorSampler
    to_cells: SparseMap
    proportions: Floats

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        errors = self.to_cells(self.sampler(draw_count, noise)).reshape(*self.proportions.shape, -1)
        errors -= to_factor(self.proportions) * errors.sum(axis=1, keepdims=True)
        return errors.reshape(-1, draw_count)


@dataclass(frozen=True, eq=False)
class _MeanErrors:
    """A sampler of the errors in poststratified means.

    Attributes:
        residuals: Each cell's mean minus its subgroup's mean. An error in the cell's log weight is
            multiplied by this.
    """

    population: Population
    cell_posterior: MeanPosterior
    average: SparseMap
    residuals: Floats

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        errors = self.cell_posterior.draw_errors(draw_count, noise)
        if (factors := self.population.compute_finite_population_factors()) is not None:
            errors += np.sqrt(factors * self.cell_posterior.variances)[:, None] * noise(
                errors.shape
            )
        if self.population.draw_log_errors is not None:
            errors += self.residuals[:, None] * self.population.draw_log_errors(draw_count, noise)
        return self.average(errors)
