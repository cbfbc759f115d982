"""Cross-tabulation of a tab book's questions, with pairwise comparisons of the columns.

Two columns `a` and `b` of one banner variable differ significantly if

    estimate_a - estimate_b > z sqrt(Var(a) + Var(b) - 2 Cov(a, b)),

where the moments are those of the posterior, and `z` is the two-sided critical value. The cell of
`a` then shows the letter of `b`.
"""

from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.population_totals import PopulationTotals
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.direct.estimators import DirectEstimates
from catsmooth.estimation.estimands.multiple_response import answer_multiple_response_query
from catsmooth.estimation.estimands.proportions_and_means import (
    SubgroupQuery,
    answer_event_query,
    answer_mean_query,
    answer_table_query,
)
from catsmooth.estimation.queries.axis_reader import list_column_names
from catsmooth.estimation.queries.selection import Columns
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.interval_result import QueryAnswer
from catsmooth.estimation.tab_book.layout import Banner, BannerTable, EstimateKind, TabBookOptions
from catsmooth.estimation.tab_book.questions import (
    TabBookQuestion,
    freeze_integer_levels,
    read_banner,
    read_questions,
)
from catsmooth.multilevel.noise import draw_signs

# A standard error from this many draws has a Monte Carlo error of about 3%.
_DRAW_COUNT = 500
# One table takes about as long as this many floating-point operations, for `Workers.map`.
_OPERATIONS_PER_TABLE = 2e7

type _SharedInputs = tuple[Observations, PopulationTotals | None, Banner, TabBookOptions]


class _TableBlock(NamedTuple):
    """Some rows of a table, in the columns of one banner variable.

    Attributes:
        columns: The level of the banner variable in each column.
        estimate: The smoothed estimates, with shape `(row_count, column_count)`.
        direct: The direct estimates, with the same shape.
        errors: `(row_count, column_count, draw_count)` errors with the posterior covariance.
        sample_sizes: The number of respondents in each column.
        kish_sizes: Kish's effective sample size of each column.
    """

    columns: Ints
    estimate: Floats
    direct: Floats
    errors: Floats
    sample_sizes: Floats
    kish_sizes: Floats
    critical_value: float

    def append_rows(self, other: _TableBlock) -> _TableBlock:
        """Return this block, followed by the rows of `other`."""
        return self._replace(
            estimate=np.concatenate([self.estimate, other.estimate]),
            direct=np.concatenate([self.direct, other.direct]),
            errors=np.concatenate([self.errors, other.errors]),
        )


def compute_tab_book(
    survey: Survey, question_names: Columns, banner_names: Columns, options: TabBookOptions
) -> tuple[Banner, list[BannerTable]]:
    """Return the banner, and a table for each question. The questions run in parallel."""
    if not survey.is_multilevel:
        raise OptionError(
            "A tab book takes its letters from the default model's posterior. Fit without ",
            Option("kernel"),
            ", ",
            Option("bandwidth"),
            " and ",
            Option("criterion"),
            ".",
        )
    survey = freeze_integer_levels(survey)
    banner = read_banner(survey, banner_names, options.given)
    questions = read_questions(survey, question_names, banner, options)
    # The survey itself is not sent, because it refers to the joint model and to these workers.
    shared = survey.observations, survey.census, banner, options
    operation_count = _OPERATIONS_PER_TABLE * len(questions) * len(banner.offsets)
    survey.workers.progress.start_stage("Tabulating questions")
    return banner, list(survey.workers.map(_tabulate_question, shared, questions, operation_count))


def _tabulate_question(shared: _SharedInputs, question: TabBookQuestion) -> BannerTable:
    """Return the table of one question against every variable of the banner."""
    observations, census, banner, options = shared
    banner_names = [variable.name for variable in banner.variables]
    names = [*question.names, *banner_names, *(options.given or ())]
    survey = Survey(observations, census, _raise_no_joint_model, True, Workers(1))
    survey = survey.restrict((), names)
    question_variables = set(survey.find_variables(question.names))
    labels, kinds = zip(*question.list_rows(), strict=True)
    column_count = banner.offsets[-1]
    estimate, direct, standard_error = np.full((3, len(labels), column_count), np.nan)
    sample_sizes, kish_sizes = np.zeros((2, column_count))
    letters = [[""] * column_count for _ in labels]
    separator = " " if len(banner.letters[-1]) > 1 else ""

    # The total column comes first, and has no `by` variable.
    by_lists = [[], *([name] for name in banner_names)]
    for by, (start, stop) in zip(by_lists, pairwise([0, *banner.offsets]), strict=True):
        if not question_variables.isdisjoint(survey.find_variables(by)):
            # A question is not tabulated against itself.
            sample_sizes[start:stop] = kish_sizes[start:stop] = np.nan
            continue
        subgroups = SubgroupQuery(by, options.given, missing="drop", confidence=options.confidence)
        if not _has_respondents(survey, question, subgroups):
            continue
        block = _estimate_block(survey, question, subgroups)
        columns = start + block.columns
        sample_sizes[columns] = block.sample_sizes
        kish_sizes[columns] = block.kish_sizes
        visible_mask = (block.sample_sizes > 0) & (block.sample_sizes >= (options.min_count or 0))
        visible_columns = columns[visible_mask]
        block_errors = np.sqrt(np.mean(block.errors**2, axis=2))
        estimate[:, visible_columns] = block.estimate[:, visible_mask]
        direct[:, visible_columns] = block.direct[:, visible_mask]
        standard_error[:, visible_columns] = block_errors[:, visible_mask]
        higher_mask = (
            _compare_columns(block, options.figures) & visible_mask & visible_mask[:, None]
        )
        for row, column in zip(*np.nonzero(higher_mask.any(axis=2)), strict=True):
            lower_letters = (banner.letters[index] for index in columns[higher_mask[row, column]])
            letters[row][columns[column]] = separator.join(lower_letters)
    return BannerTable(
        question=question.variable.name,
        title=question.variable.title,
        note=question.note,
        rows=list(labels),
        kinds=list(kinds),
        estimate=estimate,
        raw=direct,
        standard_error=standard_error,
        letters=letters,
        base=sample_sizes,
        effective_base=kish_sizes,
    )


def _raise_no_joint_model() -> NoReturn:
    raise AssertionError("A tab book must not need the joint model.")


def _has_respondents(survey: Survey, question: TabBookQuestion, subgroups: SubgroupQuery) -> bool:
    """Return whether any row of the subgroups has an answer. A filtered question may have none."""
    reader, codes = survey.axis_reader, survey.observations.codes
    names = [*list_column_names(survey.schema, subgroups.by), *question.names]
    axes = [
        *reader.read_condition_axes(subgroups.given),
        *(reader.read_axis(name, "drop") for name in names),
    ]
    included_mask = np.array([axis.lookup[codes[:, axis.variable]] >= 0 for axis in axes])
    return bool(included_mask.all(axis=0).any())


def _estimate_block(
    survey: Survey, question: TabBookQuestion, subgroups: SubgroupQuery
) -> _TableBlock:
    """Return a question's rows. Nets and the mean of a scale are sums of the table's cells."""
    name = question.variable.name
    identity = np.eye(len(question.variable.levels))
    if question.options:
        answer = answer_multiple_response_query(survey, [name], subgroups, "model")
        block = _combine_outcomes(answer, identity)
        for codes in question.nets.values():
            # A net is the complement of the event that none of its options is selected.
            event = {question.options[code]: False for code in codes}
            net = _combine_outcomes(
                answer_event_query(survey, event, subgroups, "model"), -np.eye(1)
            )
            block = block.append_rows(
                net._replace(estimate=1 + net.estimate, direct=1 + net.direct)
            )
        return block
    weights = [*identity, *(identity[codes].sum(axis=0) for codes in question.nets.values())]
    weights += [] if question.scores is None else [question.scores]
    block = _combine_outcomes(
        answer_table_query(survey, [name], subgroups, "model"), np.array(weights)
    )
    if question.has_numbers:
        mean = answer_mean_query(survey, name, subgroups, None, "model")
        return block.append_rows(_combine_outcomes(mean, np.eye(1)))
    return block


def _combine_outcomes(answer: QueryAnswer, weights: Floats) -> _TableBlock:
    """Return linear combinations of the outcomes, one for each row of `weights`."""
    estimates, selection = answer.estimates, answer.selection
    direct, shape = estimates.direct, (selection.subgroup_count, selection.outcome_count)
    assert estimates.posterior is not None and isinstance(direct, DirectEstimates)
    batches = estimates.posterior.iterate_errors(_DRAW_COUNT, np.random.default_rng(0), draw_signs)
    errors = weights @ np.hstack(list(batches)).reshape(*shape, -1)
    return _TableBlock(
        columns=selection.subgroup_positions.sum(axis=1),  # There is at most one `by` axis.
        estimate=weights @ estimates.value.reshape(shape).T,
        direct=weights @ direct.value.reshape(shape).T,
        errors=errors.swapaxes(0, 1),
        sample_sizes=direct.count.reshape(shape).max(axis=1),
        kish_sizes=direct.kish_size.reshape(shape).max(axis=1),
        critical_value=float(estimates.get_model_critical_value(answer.confidence)),
    )


def _compare_columns(block: _TableBlock, figures: EstimateKind) -> Bools:
    """Return a `(row, a, b)` mask of where column `a` is significantly higher than `b`."""
    covariance = block.errors @ block.errors.swapaxes(1, 2) / block.errors.shape[2]
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    standard_error = np.sqrt(
        np.maximum(variance[:, :, None] + variance[:, None] - 2 * covariance, 0)
    )
    difference = block.estimate[:, :, None] - block.estimate[:, None]
    # The tolerance keeps rounding error from separating two estimates that have no variance.
    tolerance = 1e-9 * np.abs(block.estimate[:, :, None])
    higher_mask = difference > block.critical_value * standard_error + tolerance
    if figures == "direct":  # A letter must not contradict the printed direct estimates.
        higher_mask &= block.direct[:, :, None] > block.direct[:, None]
    return higher_mask
