"""Subgroup proportions and means, and the options that all subgroup queries have.

Each query pairs a smoothed estimate of `p(outcome | subgroup)` or `E[y | subgroup]`, by multilevel
regression and poststratification, with the direct Hájek estimate `sum w y / sum w`. Both are
standardized if `standardize=` is given.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.density.log_linear.sizes import MAX_CELLS, get_log_linear_reason
from catsmooth.errors import LimitError, OptionError, check_choice, check_confidence
from catsmooth.estimation.direct.estimators import DirectProportions
from catsmooth.estimation.estimands.measures import (
    EventOrColumn,
    Measure,
    estimate_measure,
    read_measure,
)
from catsmooth.estimation.estimands.standardization import (
    StandardizeOption,
    StandardPopulation,
    list_standard_names,
    read_standard_population,
)
from catsmooth.estimation.model_based.poststratification import estimate_proportions
from catsmooth.estimation.model_based.structural_zeros import find_possible_outcomes
from catsmooth.estimation.queries.axis_reader import list_column_names, read_conditions
from catsmooth.estimation.queries.selection import (
    Axis,
    CodeColumns,
    Columns,
    Conditions,
    MissingLevelPolicy,
    Selection,
    split_code_columns,
)
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.interval_result import Interval, QueryAnswer, resolve_interval
from catsmooth.estimation.uncertainty.subgroup_estimates import SubgroupEstimates


@dataclass(frozen=True)
class SubgroupQuery:
    """The options that define the subgroups of a query.

    Attributes:
        missing: `"drop"` excludes the missing level of the `by` columns and of the outcomes.
    """

    by: Columns = None
    given: Conditions = None
    standardize: StandardizeOption = None
    missing: MissingLevelPolicy = "level"
    confidence: float = 0.95

    def list_names(self, survey: Survey) -> list[Hashable]:
        """Validate the options, and return the columns that they name."""
        check_choice("missing", self.missing, ("level", "drop"))
        check_confidence(self.confidence)
        standard_names = list_standard_names(survey.schema, self.standardize)
        return [
            *list_column_names(survey.schema, self.by),
            *read_conditions(self.given),
            *standard_names,
        ]

    def select(
        self, survey: Survey, outcomes: Sequence[Axis], contrast_axes: Sequence[Axis] = ()
    ) -> tuple[Selection, StandardPopulation]:
        """Return the selection and the standard population.

        The selection's groups are the `by` columns, then `contrast_axes`, then the standardizing
        axes.
        """
        reader = survey.axis_reader
        groups = [
            reader.read_axis(name, self.missing)
            for name in list_column_names(survey.schema, self.by)
        ]
        standard = read_standard_population(
            reader, self.standardize, partial(_get_population, survey)
        )
        conditions = reader.read_condition_axes(self.given)
        selection = survey.select([*groups, *contrast_axes, *standard.axes], outcomes, conditions)
        return selection, standard


def _get_population(survey: Survey, variables: Sequence[int]) -> tuple[CodeColumns, Floats]:
    """Return the rows and weights of population totals on `variables`, or else of the sample."""
    for margin in survey.census.margins if survey.census else ():
        if set(variables) <= set(margin.variable_indices):
            return dict(zip(margin.variable_indices, margin.codes.T, strict=True)), margin.totals
    observations = survey.calibrated_observations
    return split_code_columns(observations.codes), observations.weighted_counts


def select_table(
    survey: Survey, columns: Columns, subgroups: SubgroupQuery
) -> tuple[Survey, Selection, StandardPopulation]:
    """Return the restricted survey, the selection and the standard population for a table.

    With no `columns`, the outcomes are all the remaining columns, with the levels that `pmf` uses.
    """
    outcome_names = list_column_names(survey.schema, columns)
    subgroup_names = subgroups.list_names(survey)
    if outcome_names:
        survey = survey.restrict([*outcome_names, *subgroup_names], given=subgroups.given)
    else:
        subgroup_variables = set(survey.find_variables(subgroup_names))
        outcome_names = [
            name
            for index, name in enumerate(survey.schema.names)
            if index not in subgroup_variables
        ]
        if not outcome_names:
            raise OptionError(
                f"Every column is given or defines the subgroups: {subgroup_names!r:.80}. At least "
                "one outcome column must remain."
            )
        if len(outcome_names) == 1:
            survey = survey.restrict(subgroup_names, outcome_names, subgroups.given)
        elif not get_log_linear_reason(survey.observations):  # The data are high-dimensional.
            survey = replace(survey, is_multilevel=False)
    outcomes = [survey.axis_reader.read_axis(name, subgroups.missing) for name in outcome_names]
    cell_count = math.prod(axis.size for axis in outcomes)
    if survey.is_multilevel and cell_count > MAX_CELLS:
        raise LimitError(
            f"The table's {len(outcomes):,} outcome columns have {cell_count:,} cells, and the "
            f"limit is {MAX_CELLS:,}. Name a few columns, or score single rows."
        )
    return survey, *subgroups.select(survey, outcomes)


def answer_table_query(
    survey: Survey, columns: Columns, subgroups: SubgroupQuery, interval: Interval
) -> QueryAnswer:
    """Return the joint distribution of `columns` in each subgroup."""
    # The table of all columns infers no order, so that it agrees with `pmf`.
    is_full_table = not list_column_names(survey.schema, columns) and not subgroups.list_names(
        survey
    )
    survey, selection, standard = select_table(survey, columns, subgroups)
    resolve_interval(interval, subgroups.confidence, has_posterior=survey.is_multilevel)
    observations = survey.calibrated_observations
    shape = selection.subgroup_count, selection.outcome_count
    direct = DirectProportions(observations, selection.locate_observations(observations), shape)
    table = estimate_proportions(survey, selection, infer_order=not is_full_table)
    estimates = SubgroupEstimates(
        table.value, direct, table.posterior, table.model, "logit", (0, 1)
    )
    cell_counts, simulation_error = direct.cell_counts, table.simulation_error
    possible_mask = None
    if survey.schema.structural_zeros:
        possible_mask = find_possible_outcomes(survey.observations, selection).ravel()
    if standard.axes:
        average = standard.build_map(len(cell_counts), selection.outcome_count)
        empty_mask = ~table.value.reshape(shape).any(axis=1).repeat(selection.outcome_count)
        estimates = replace(estimates, value=np.where(empty_mask, np.nan, table.value))
        estimates = estimates.combine(average)
        cell_counts = average.sum_unweighted(cell_counts)
        selection = standard.remove_axes(selection)
        if possible_mask is not None:
            possible_mask = average.sum_unweighted(possible_mask * 1.0) > 0
        if simulation_error is not None:
            simulation_error = average.apply_to_vector(simulation_error)
    title = standard.description.removeprefix(", ").capitalize()
    return QueryAnswer(
        selection,
        estimates,
        title,
        subgroups.confidence,
        interval,
        cell_counts=cell_counts,
        possible_mask=possible_mask,
        simulation_error=simulation_error,
    )


def estimate_standardized(
    survey: Survey, measure: Measure, subgroups: SubgroupQuery, contrast_axes: Sequence[Axis] = ()
) -> tuple[Selection, SubgroupEstimates, str]:
    """Return the subgroups, the measure's standardized mean in each, and a title suffix."""
    selection, standard = subgroups.select(survey, measure.axes, contrast_axes)
    estimates = estimate_measure(survey, selection, measure)
    if standard.axes:
        estimates = estimates.combine(standard.build_map(len(estimates.value)))
    return replace(standard.remove_axes(selection), outcomes=()), estimates, standard.description


def answer_event_query(
    survey: Survey, event: EventOrColumn, subgroups: SubgroupQuery, interval: Interval
) -> QueryAnswer:
    """Return the probability of one event in each subgroup."""
    resolve_interval(interval, subgroups.confidence, has_posterior=survey.is_multilevel)
    survey, measure = read_measure(
        survey, event, subgroups.list_names(survey), subgroups.given, subgroups.missing
    )
    selection, estimates, title_suffix = estimate_standardized(survey, measure, subgroups)
    observations = survey.observations
    row_cells = replace(selection, outcomes=measure.axes).locate_observations(observations)
    included_mask = row_cells >= 0
    row_subgroups, row_outcomes = np.divmod(row_cells[included_mask], len(measure.scores))
    row_event_counts = observations.counts[included_mask] * measure.scores[row_outcomes]
    event_counts = np.bincount(row_subgroups, row_event_counts, len(estimates.value))
    title = f"Probability of {measure.description}{title_suffix}"
    return QueryAnswer(
        selection, estimates, title, subgroups.confidence, interval, cell_counts=event_counts
    )


def answer_mean_query(
    survey: Survey,
    column: Hashable,
    subgroups: SubgroupQuery,
    scores: Mapping[Hashable, float] | None,
    interval: Interval,
) -> QueryAnswer:
    """Return the mean of `column` in each subgroup, among the rows where it is not missing."""
    check_choice("interval", interval, ("auto", "model", "score"))
    survey, measure = read_measure(
        survey, column, subgroups.list_names(survey), subgroups.given, scores=scores
    )
    selection, estimates, title_suffix = estimate_standardized(survey, measure, subgroups)
    title = f"Mean of {measure.description}{title_suffix}"
    return QueryAnswer(selection, estimates, title, subgroups.confidence, interval)
