"""Proportions for multiple-response (select-all-that-apply) questions.

Each option is stored as an indicator variable, and `p(option is selected | subgroup)` has a
separate multilevel logistic model. A subgroup's proportions therefore need not sum to one.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from catsmooth.arrays import Floats, Sparse
from catsmooth.data.labels import LabelIndex
from catsmooth.data.schema import Schema, Variable
from catsmooth.estimation.direct.estimators import DirectEstimates
from catsmooth.estimation.estimands.proportions_and_means import (
    SubgroupQuery,
    answer_event_query,
    answer_table_query,
)
from catsmooth.estimation.queries.selection import Axis, LabelMapping
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.interval_result import Interval, QueryAnswer
from catsmooth.estimation.uncertainty.delta_method import LinearizedPosterior
from catsmooth.estimation.uncertainty.subgroup_estimates import SubgroupEstimates
from catsmooth.multilevel.noise import Noise


class ResponseSet(NamedTuple):
    """A multiple-response question.

    Attributes:
        variable: The question, with one level for each option.
        names: The name of each option's indicator variable.
    """

    variable: Variable
    names: list[Hashable]


def find_response_set(schema: Schema, name: Hashable) -> ResponseSet | None:
    """Return the multiple-response question `name`, or None if there is none."""
    all_options = {
        variable.name: variable.response_option
        for variable in schema.variables
        if variable.response_option is not None
    }
    questions = list(dict.fromkeys(option.question for option in all_options.values()))
    if not questions or (question_index := LabelIndex(questions).find_name(name)) is None:
        return None
    question = questions[question_index]
    options = {
        column: option for column, option in all_options.items() if option.question == question
    }
    levels = tuple(option.option for option in options.values())
    title = next(iter(options.values())).title
    return ResponseSet(Variable(question, levels, title=title), list(options))


def select_table_function(
    schema: Schema, subject: LabelMapping[object] | Sequence[Hashable]
) -> Callable[..., QueryAnswer]:
    """Return the function that computes `Estimate.table` for an event or a list of columns."""
    if isinstance(subject, Mapping):
        return answer_event_query
    is_single_name = len(subject) == 1 and isinstance(subject[0], Hashable)
    if is_single_name and find_response_set(schema, subject[0]):
        return answer_multiple_response_query
    return answer_table_query


def answer_multiple_response_query(
    survey: Survey, names: Sequence[Hashable], subgroups: SubgroupQuery, interval: Interval
) -> QueryAnswer:
    """Return the proportion of respondents who select each option, in each subgroup.

    `names` holds only the question's name. Each option has a separate model, so the posterior draws
    of different options are independent.
    """
    response_set = find_response_set(survey.schema, names[0])
    assert response_set is not None
    subgroups = replace(subgroups, missing="drop")
    answers = [
        answer_event_query(survey, {name: True}, subgroups, interval) for name in response_set.names
    ]
    # The question becomes an extra variable of the schema, and the only outcome axis.
    selection = answers[0].selection
    variables = (*selection.schema.variables, response_set.variable)
    axis = Axis(len(variables) - 1, np.arange(len(answers)), response_set.variable)
    return replace(
        answers[0],
        selection=replace(selection, schema=Schema(variables), outcomes=(axis,)),
        estimates=_stack_estimates([answer.estimates for answer in answers]),
        title="Multiple response, standardized" if subgroups.standardize else "Multiple response",
        cell_counts=_interleave([np.asarray(answer.cell_counts) for answer in answers]),
        is_exclusive=False,
    )


def _stack_estimates(options: Sequence[SubgroupEstimates]) -> SubgroupEstimates:
    """Return the estimates of all options as one set, with the first option's model summary."""
    posteriors = [option.posterior for option in options if option.posterior is not None]
    posterior = None
    if posteriors:
        draw_size = sum(option_posterior.draw_size for option_posterior in posteriors)
        posterior = LinearizedPosterior(_StackedErrors(posteriors), draw_size)
    direct = _StackedEstimates(
        [option.direct for option in options if isinstance(option.direct, DirectEstimates)]
    )
    summaries = [option.model for option in options if option.model is not None]
    has_converged = all(summary.converged for summary in summaries)
    model = replace(summaries[0], converged=has_converged) if summaries else None
    value = _interleave([option.value for option in options])
    return SubgroupEstimates(value, direct, posterior, model, "logit", (0, 1))


def _interleave(arrays: Sequence[Floats]) -> Floats:
    """Return the options' `(subgroup_count, ...)` arrays as one, with options varying fastest."""
    return np.stack(arrays, axis=1).reshape(-1, *arrays[0].shape[1:])


@dataclass(frozen=True, eq=False)
class _StackedErrors:
    """A sampler of the errors of all options, which are independent."""

    posteriors: Sequence[LinearizedPosterior]

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        return _interleave(
            [posterior.draw_errors(draw_count, noise) for posterior in self.posteriors]
        )


class _StackedEstimates(DirectEstimates):
    """The direct estimates of all options. Every quantity is delegated to the options."""

    def __init__(self, options: Sequence[DirectEstimates]) -> None:
        self._options = options
        self.observations = options[0].observations
        self.value = _interleave([option.value for option in options])
        self.count = _interleave([option.count for option in options])
        self.kish_size = _interleave([option.kish_size for option in options])

    @cached_property
    @override
    def variance(self) -> Floats:
        return _interleave([option.variance for option in self._options])

    @cached_property
    @override
    def degrees_of_freedom(self) -> Floats:
        return _interleave([option.degrees_of_freedom for option in self._options])

    @override
    def compute_effective_size(self) -> Floats:
        return _interleave([option.compute_effective_size() for option in self._options])

    @override
    def _compute_value(self, unit_weighted_counts: Floats) -> Floats:
        raise NotImplementedError("Stacked estimates cannot be combined. Combine each option's.")

    @override
    def _compute_independent_variance(self) -> Floats:
        return _interleave([option._compute_independent_variance() for option in self._options])

    @override
    def _build_influence(self) -> Sparse:
        raise NotImplementedError("Stacked estimates cannot be combined. Combine each option's.")
