"""Area-level models for aggregated data: Poisson rates and the Fay-Herriot model.

For rates, the events in cell `x` follow a multilevel Poisson regression with an offset,

    events_x ~ Poisson(exposure_x * overall_rate * exp f(x)).

For published estimates, the Fay-Herriot model treats the standard errors as known,

    estimate_x ~ Normal(f(x), standard_error_x^2).

In both, the linear predictor `f` has the Gaussian prior of the multilevel model.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.schema import Schema
from catsmooth.density.level_kernels import build_level_kernel, get_kernel_sort_key
from catsmooth.errors import DataError, Option
from catsmooth.estimation.estimands.standardization import (
    StandardizeOption,
    list_standard_names,
    read_standard_population,
)
from catsmooth.estimation.model_summary import summarize_fits
from catsmooth.estimation.queries.axis_reader import AxisReader, check_distinct_axes
from catsmooth.estimation.queries.nesting import find_nested_variables
from catsmooth.estimation.queries.selection import (
    Selection,
    build_level_axis,
    split_code_columns,
    sum_included,
)
from catsmooth.estimation.results.base import format_conditions
from catsmooth.estimation.results.interval_result import QueryAnswer
from catsmooth.estimation.uncertainty.delta_method import LinearizedPosterior, SparseMap
from catsmooth.estimation.uncertainty.subgroup_estimates import ReportedEstimates, SubgroupEstimates
from catsmooth.multilevel.kernels import LevelKernel
from catsmooth.multilevel.likelihoods import Gaussian, Poisson
from catsmooth.multilevel.noise import Noise
from catsmooth.multilevel.posterior import PredictorPosterior
from catsmooth.multilevel.solver import fit_linear_mixed_model, fit_multilevel

# Published estimates are scaled to this standard deviation, to match the priors.
_STANDARD_DEVIATION = 0.5
# A row summarizes an entire subgroup, so the test for nesting counts it as many observations.
_OBSERVATIONS_PER_ROW = 100.0


class AggregateTable(NamedTuple):
    """The level codes of an aggregated table's rows, which may contain duplicates."""

    schema: Schema
    codes: Ints

    def describe_row(self, row_index: int) -> str:
        """Return the levels of a row as text, such as `county=A, year=2020`."""
        variables = zip(self.schema.variables, self.codes[row_index].tolist(), strict=True)
        return format_conditions(
            {variable.name: variable.levels[code] for variable, code in variables}
        )

    def check_rows(self, invalid_mask: Bools, *message: str | Option) -> None:
        """Raise `DataError`, naming the first row in `invalid_mask`, if there is one."""
        if invalid_mask.any():
            row_description = self.describe_row(int(invalid_mask.argmax()))
            raise DataError(f"The row with {row_description} has ", *message)

    def select_cells(self, crossed_names: Sequence[Hashable] = ()) -> Selection:
        """Return the selection of all cells, except combinations that nesting rules out.

        Args:
            crossed_names: Variables that are never treated as nested.
        """
        variables = range(len(self.schema.variables))
        crossed_variables = set(map(self.schema.name_lookup.find_name, crossed_names))
        candidates = [index for index in variables if index not in crossed_variables]
        counts = np.full(len(self.codes), _OBSERVATIONS_PER_ROW)
        parents = find_nested_variables(
            self.schema, candidates, [(split_code_columns(self.codes), counts)]
        )
        axes = tuple(build_level_axis(self.schema, index, "level") for index in variables)
        return Selection(self.schema, axes, (), parents=parents)

    def build_kernels(self, weights: Floats) -> tuple[list[int], list[LevelKernel]]:
        """Return the variable indices in the model's order, and their level kernels."""
        kernels = [
            build_level_kernel(variable, sum_by_index(column, weights, len(variable.levels)))
            for variable, column in zip(self.schema.variables, self.codes.T, strict=True)
        ]
        order = sorted(range(len(kernels)), key=lambda v: get_kernel_sort_key(kernels[v]))
        return order, [kernels[variable] for variable in order]


def answer_rate_query(
    table: AggregateTable,
    events: Floats,
    exposure: Floats,
    by: Sequence[Hashable],
    standardize: StandardizeOption,
    per: float,
    title: str,
    confidence: float,
) -> QueryAnswer:
    """Return each subgroup's events per `per` units of exposure, from a Poisson model.

    The model is fitted to the cells of all variables, and a subgroup's rate is the
    exposure-weighted mean of its cells. A row with missing events is not fitted, but its exposure
    still counts in those weights.
    """
    table.check_rows(
        (events > 0) & ~(exposure > 0),
        "events but no exposure. Correct ",
        Option("exposure"),
        ", or leave its events empty.",
    )
    observed_mask = ~np.isnan(events) & (exposure > 0)
    exposure = np.nan_to_num(exposure)
    if not observed_mask.any():
        raise DataError(
            "No row has both a number of events and a positive exposure. Give at least one."
        )
    cells = table.select_cells(list_standard_names(table.schema, standardize))
    cell_count = cells.subgroup_count
    row_cells = cells.get_subgroup_index(split_code_columns(table.codes), len(events))
    cell_events = sum_included(row_cells, np.where(observed_mask, events, 0), cell_count)
    observed_exposure = sum_included(row_cells, exposure * observed_mask, cell_count)
    cell_exposure = sum_included(row_cells, exposure, cell_count)

    # Fit the model to the cells. With no events at all, the overall rate assumes half an event.
    overall_rate = max(float(cell_events.sum()), 0.5) / observed_exposure.sum()
    variable_order, kernels = table.build_kernels(overall_rate * exposure * observed_mask)
    codes = cells.subgroup_positions[:, variable_order]
    fitted_mask = observed_exposure > 0
    expected_events = overall_rate * observed_exposure[fitted_mask, None]
    likelihood = Poisson(cell_events[fitted_mask, None], expected_events)
    fit = fit_multilevel(kernels, codes[fitted_mask], likelihood)
    predictor = PredictorPosterior(fit, codes)
    rates = per * overall_rate * np.exp(predictor.mode[:, 0])

    # Average the cells' rates within the requested subgroups.
    reader = AxisReader(table.schema, table.schema)
    standard = read_standard_population(
        reader, standardize, lambda _: (cells.subgroup_codes, cell_exposure)
    )
    groups = (*map(reader.read_axis, by), *standard.axes)
    check_distinct_axes(groups, standard.axes)
    selection = replace(cells, groups=groups)
    cell_subgroups = selection.get_subgroup_index(cells.subgroup_codes, cell_count)

    def sum_by_subgroup(values: Floats) -> Floats:
        return sum_included(cell_subgroups, values, selection.subgroup_count)

    # The small constant gives equal weights to the cells of a subgroup with no exposure.
    weights = cell_exposure + 1e-12 * cell_exposure.mean()
    weights = weights / sum_by_subgroup(weights)[cell_subgroups]
    average = SparseMap(cell_subgroups, weights, selection.subgroup_count)
    event_totals = sum_by_subgroup(cell_events)
    exposure_totals = sum_by_subgroup(observed_exposure) / per
    inverse_exposure = 1 / np.where(exposure_totals > 0, exposure_totals, np.nan)
    crude_rates = ReportedEstimates(
        event_totals * inverse_exposure, event_totals * inverse_exposure**2, event_totals
    )
    draw_size = max(fit.draw_size, cell_count)
    estimates = SubgroupEstimates(
        value=average.apply_to_vector(rates),
        direct=crude_rates,
        posterior=LinearizedPosterior(_ScaledErrors(predictor, rates), draw_size, (average,)),
        model=summarize_fits([fit]),
        link="log",
        limits=(0, np.inf),
        weights=sum_by_subgroup(cell_exposure) / per,
        exposure=exposure_totals,
    )
    if standard.axes:
        estimates = estimates.combine(standard.build_map(len(estimates.value)))
    return QueryAnswer(
        standard.remove_axes(selection), estimates, title + standard.description, confidence
    )


def answer_fay_herriot_query(
    table: AggregateTable,
    values: Floats,
    standard_errors: Floats,
    by: Sequence[Hashable],
    variance: float | None,
    title: str,
    confidence: float,
) -> QueryAnswer:
    """Return the Fay-Herriot estimates for the direct estimates `values`.

    Args:
        variance: The variance of the area effects. If it is given, the covariates enter linearly
            with flat priors, and the result is the classical best linear unbiased predictor.
    """
    observed_mask = ~np.isnan(values)
    table.check_rows(
        observed_mask & ~(standard_errors > 0),
        "an estimate whose standard error is zero or missing. Give a positive ",
        Option("standard_error"),
        ", such as one from a variance function, or leave its estimate empty.",
    )
    if not observed_mask.any():
        raise DataError("No row has an estimate. Give at least one.")
    distinct_row_index = deduplicate_rows(table.codes, table.schema.level_counts)[1]
    table.check_rows(
        np.bincount(distinct_row_index)[distinct_row_index] > 1,
        "a duplicate. Give one row for each subgroup, or add a column to ",
        Option("by"),
        ".",
    )
    groups = tuple(map(AxisReader(table.schema, table.schema).read_axis, by))
    selection = replace(table.select_cells(), groups=groups)
    row_subgroups = selection.get_subgroup_index(split_code_columns(table.codes), len(values))
    direct, direct_errors = np.full((2, selection.subgroup_count), np.nan)
    direct[row_subgroups[observed_mask]] = values[observed_mask]
    direct_errors[row_subgroups[observed_mask]] = standard_errors[observed_mask]
    fitted_mask = ~np.isnan(direct)
    center, scale = _compute_center_and_scale(direct[fitted_mask], direct_errors[fitted_mask])
    precisions = (scale / direct_errors[fitted_mask, None]) ** 2
    likelihood = Gaussian((direct[fitted_mask, None] - center) / scale, precisions)
    variable_order, kernels = table.build_kernels(observed_mask * 1.0)
    codes = np.column_stack([selection.subgroup_codes[variable] for variable in variable_order])
    if variance is None:
        fit = fit_multilevel(kernels, codes[fitted_mask], likelihood)
    else:
        fit = fit_linear_mixed_model(kernels, codes[fitted_mask], likelihood, variance / scale**2)
    predictor = PredictorPosterior(fit, codes)
    posterior = LinearizedPosterior(
        _ScaledErrors(predictor, np.full(len(codes), scale)), max(fit.draw_size, len(codes))
    )
    estimates = SubgroupEstimates(
        center + scale * predictor.mode[:, 0],
        ReportedEstimates(direct, direct_errors**2),
        posterior,
        summarize_fits([fit]),
        "identity",
    )
    return QueryAnswer(selection, estimates, title, confidence)


def _compute_center_and_scale(values: Floats, standard_errors: Floats) -> tuple[float, float]:
    """Return the location and the scale that standardize `values` for the model.

    Imprecise values get less weight. Adding the median variance keeps precise ones from dominating.
    """
    weights = 1 / (standard_errors**2 + np.median(standard_errors**2))
    center = np.average(values, weights=weights)
    standard_deviation = np.sqrt(np.average((values - center) ** 2, weights=weights))
    return float(center), float(
        max(standard_deviation, standard_errors.min()) / _STANDARD_DEVIATION
    )


@dataclass(frozen=True, eq=False)
class _ScaledErrors:
    """A sampler of the linear predictor's errors, times the inverse link's derivatives."""

    predictor: PredictorPosterior
    derivatives: Floats

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        return self.derivatives[:, None] * self.predictor.draw_errors(draw_count, noise)[:, 0]
