"""The subgroup mean of a measure: an event's indicator, a numeric column, or level scores.

For an event or a column with few levels, the mean is a linear function of the smoothed table,

    mean = sum_k score_k p(k | subgroup).

A column with more than `MAX_TABULATED_LEVELS` values has a multilevel model of its mean instead.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from catsmooth.arrays import Floats, sum_by_index
from catsmooth.data.exact_levels import use_exact_levels
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.schema import Variable
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.direct.estimators import DirectMeans
from catsmooth.estimation.model_based.numeric_outcomes import UnitValues
from catsmooth.estimation.model_based.poststratification import (
    ModelEstimates,
    estimate_means,
    estimate_proportions,
)
from catsmooth.estimation.queries.axis_reader import find_level_codes
from catsmooth.estimation.queries.selection import (
    Axis,
    Conditions,
    LabelMapping,
    MissingLevelPolicy,
    Selection,
    sum_included,
)
from catsmooth.estimation.queries.survey import Survey, count_distinct_numbers
from catsmooth.estimation.results.base import format_conditions
from catsmooth.estimation.uncertainty.delta_method import SparseMap
from catsmooth.estimation.uncertainty.subgroup_estimates import Link, SubgroupEstimates
from catsmooth.text import format_label

EventOrColumn = Conditions | Hashable
"""An event as `{column: level}` or `{column: [levels]}`, or the name of a numeric column."""

# Up to this many levels, a mean or an event's probability comes from the column's full table.
MAX_TABULATED_LEVELS = 12


@dataclass(frozen=True, eq=False)
class Measure:
    """A numeric function of an observation, whose mean or total a query estimates.

    Attributes:
        description: The measure's name in titles.
        axes: The outcome axes that it depends on.
        scores: Its value in each cell of `axes`.
        is_event: Whether it is the indicator of an event.
        has_numbers: Whether the only axis is a binned column, whose exact values replace `scores`.
    """

    description: str
    axes: tuple[Axis, ...]
    scores: Floats
    is_event: bool = False
    has_numbers: bool = False

    def get_unit_values(self, survey: Survey) -> UnitValues:
        """Return the measure in each unit of the observations, with NaN where it is missing."""
        observations = survey.observations
        row_outcomes = Selection(survey.schema, (), self.axes).locate_observations(observations)
        unit_outcomes = row_outcomes[ObservationGroups.from_observations(observations).row]
        means = self.scores[unit_outcomes]
        variances: Floats = np.zeros(len(unit_outcomes))
        if self.has_numbers:
            means, variances = observations.get_group_moments(self.axes[0].variable)
        return UnitValues(np.where(unit_outcomes < 0, np.nan, means), variances)

    def get_limits(self, survey: Survey) -> tuple[float, float]:
        """Return the minimum and the maximum possible value of the measure's mean."""
        if self.is_event:
            return 0.0, 1.0
        if not self.has_numbers:
            return float(self.scores.min()), float(self.scores.max())
        is_nonnegative = survey.schema.bins[self.axes[0].variable].distribution.knots[0] >= 0
        return (0.0 if is_nonnegative else -np.inf), np.inf


def read_measure(
    survey: Survey,
    subject: EventOrColumn,
    other_names: Sequence[Hashable],
    given: Conditions,
    missing: MissingLevelPolicy = "drop",
    scores: Mapping[Hashable, float] | None = None,
) -> tuple[Survey, Measure]:
    """Return the survey restricted to the query's columns, and the measure for `subject`.

    Args:
        other_names: The query's remaining columns, such as those of `by` and `given`.
    """
    if not isinstance(subject, Hashable | Mapping) or subject in (None, {}):
        raise OptionError(
            "Name the event as {column: level}, such as {'dead': 'yes'}, or a column."
        )
    if isinstance(subject, Mapping):
        survey = survey.restrict([*subject, *other_names], given=given)
        return survey, _read_event(survey, subject, missing)
    survey = survey.restrict(other_names, [subject], given)
    variable_index = survey.schema.name_lookup.find_name(subject)
    if (
        scores is None
        and variable_index is not None
        and survey.is_multilevel
        and count_distinct_numbers(survey.observations, variable_index) <= MAX_TABULATED_LEVELS
    ):
        survey = replace(
            survey, observations=use_exact_levels(survey.observations, [variable_index])
        )
    axis = survey.axis_reader.read_axis(subject, "drop")
    level_scores = get_level_scores(axis.label, scores)
    has_numbers = scores is None and axis.label.bins is not None
    return survey, Measure(
        format_label(axis.label.name), (axis,), level_scores, has_numbers=has_numbers
    )


def _read_event(
    survey: Survey, event: LabelMapping[object], missing: MissingLevelPolicy
) -> Measure:
    """Return the indicator that every column of `event` has one of its named levels."""
    reader = survey.axis_reader
    conditions = reader.read_condition_axes(event)
    axes, indicators = [], []
    for name, condition in zip(event, conditions, strict=True):
        axis = reader.read_axis(name, missing)
        event_mask = condition.lookup == 0
        if (event_mask & (axis.lookup < 0)).any():  # The event names the missing level itself.
            axis = reader.read_axis(name)
        if axis.size > MAX_TABULATED_LEVELS and not event_mask[axis.lookup >= 0].all():
            # A column with many levels is modeled as binary.
            lookup = np.where(axis.lookup < 0, -1, event_mask)
            axis = Axis(axis.variable, lookup, Variable(axis.label.name, (False, True)))
        axes.append(axis)
        indicators.append(sum_by_index(axis.lookup[event_mask], None, axis.size) > 0)
    description = format_conditions(Selection(survey.schema, (), (), conditions).given)
    scores = reduce(np.multiply.outer, indicators).ravel() * 1.0
    return Measure(description, tuple(axes), scores, is_event=True)


def get_level_scores(variable: Variable, scores: Mapping[Hashable, float] | None) -> Floats:
    """Return the score of each level of `variable`, which must have no missing level.

    Without `scores`, booleans and numbers score their values, and ordinal levels score 1, 2, ...
    """
    if scores is not None:
        values = np.full(len(variable.levels), np.nan)
        for level, score in scores.items():
            if level is not None:
                values[find_level_codes(variable, level)] = score
        if not np.isfinite(values).all():
            raise OptionError(
                Option("scores"), f" needs a finite number for each level of {variable.name!r}."
            )
        return values
    variable.check_missing_codes()
    if all(isinstance(level, bool) for level in variable.levels):
        return np.array(variable.levels, float)
    if variable.numeric_values is not None:
        return variable.numeric_values
    if variable.is_ordered:
        return np.arange(1.0, len(variable.levels) + 1)
    raise OptionError(
        f"Column {variable.name!r} is neither numeric nor ordinal, so it has no mean. "
        "Ask for its table, or give each level a number with ",
        Option("scores"),
        ".",
    )


def build_direct_means(
    survey: Survey, selection: Selection, measure: Measure, *, is_total: bool = False
) -> DirectMeans:
    """Return the direct estimate of the measure's mean, or of its total, in each subgroup."""
    observations = survey.calibrated_observations
    row_subgroups = selection.locate_observations(observations) // selection.outcome_count
    means, variances = measure.get_unit_values(survey)
    total_scale = (observations.weight_scale or 1.0) if is_total else None
    return DirectMeans(
        observations,
        row_subgroups,
        selection.subgroup_count,
        np.nan_to_num(means),
        variances,
        total_scale,
    )


def estimate_measure(survey: Survey, selection: Selection, measure: Measure) -> SubgroupEstimates:
    """Return the measure's mean in each subgroup. Its axes must be the selection's outcomes."""
    direct = build_direct_means(survey, selection, measure)
    variable = measure.axes[0].variable
    has_many_values = not measure.is_event and (
        measure.has_numbers or len(measure.scores) > MAX_TABULATED_LEVELS
    )
    if has_many_values and survey.is_multilevel and variable not in survey.census_variables:
        estimates = estimate_means(survey, selection, variable, measure.get_unit_values(survey))
    else:
        estimates = _average_table(survey, selection, measure)
    link: Link = "logit" if measure.is_event else "log" if estimates.has_log_link else "identity"
    weights = (
        direct.weighted_counts if estimates.subgroup_weights is None else estimates.subgroup_weights
    )
    return SubgroupEstimates(
        estimates.value,
        direct,
        estimates.posterior,
        estimates.model,
        link,
        measure.get_limits(survey),
        weights / max(float(weights.sum()), 1e-300),
    )


def _average_table(survey: Survey, selection: Selection, measure: Measure) -> ModelEstimates:
    """Return the mean of the scores under each subgroup's smoothed table.

    A bin's score is the subgroup's mean value in that bin, or the overall mean if it has none.
    """
    table = estimate_proportions(survey, selection)
    subgroup_count, outcome_count = selection.subgroup_count, selection.outcome_count
    scores = np.tile(measure.scores, subgroup_count)
    if measure.has_numbers:
        units = ObservationGroups.from_observations(survey.observations)
        unit_cells = selection.locate_observations(survey.observations)[units.row]
        weighted_counts = units.weight * units.count
        values = np.nan_to_num(measure.get_unit_values(survey).means)
        weight_sums = sum_included(unit_cells, weighted_counts, len(scores))
        value_sums = sum_included(unit_cells, weighted_counts * values, len(scores))
        scores = np.divide(value_sums, weight_sums, out=scores, where=weight_sums > 0)
    average = SparseMap(np.arange(subgroup_count).repeat(outcome_count), scores, subgroup_count)
    possible_mask = table.value.reshape(subgroup_count, outcome_count).any(axis=1)
    means = np.where(possible_mask, average.apply_to_vector(table.value), np.nan)
    if measure.is_event:
        means = means.clip(0, 1)
    posterior = table.posterior and table.posterior.transform(average)
    return table._replace(value=means, posterior=posterior)
