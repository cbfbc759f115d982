"""A result arranged as a matrix of subgroups by outcomes, with the text for its figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.data.schema import Variable
from catsmooth.estimation.results.base import format_conditions
from catsmooth.estimation.results.interval_result import IntervalResult
from catsmooth.estimation.results.reliability import ScreenedResult
from catsmooth.text import format_count, format_label

_MAX_OUTCOMES = 12
# To include direct estimates, an axis extends beyond the intervals by this fraction of their range.
_DIRECT_MARGIN = 0.5
# With more interval bounds than this, the axis covers only those between the two quantiles.
_MAX_UNTRIMMED_BOUNDS = 400
_BOUND_QUANTILES = 0.005, 0.995


@dataclass(frozen=True, eq=False)
class ResultView:
    """An adapter that gives plots the same interface to tables and to statistics."""

    result: IntervalResult

    @property
    def by(self) -> tuple[Variable, ...]:
        """The variables that define the subgroups."""
        return self.result.labels[: len(self.result.by)]

    @property
    def outcome_variables(self) -> tuple[Variable, ...]:
        """The variables that define the outcomes. A statistic or an event has none."""
        return self.result.labels[len(self.result.by) :]

    @property
    def shape(self) -> tuple[int, int]:
        """The number of subgroups and the number of outcomes."""
        selection = self.result.answer.selection
        return selection.subgroup_count, selection.outcome_count

    @property
    def subgroup_codes(self) -> Ints:
        """The level codes of each subgroup, with shape `(subgroup_count, len(by))`."""
        return self.result.answer.selection.subgroup_positions

    @cached_property
    def values(self) -> Floats:
        """The direct estimates, smoothed estimates, lower bounds and upper bounds.

        The shape is `(4, subgroup_count, outcome_count)`. Without intervals, both bounds equal the
        smoothed estimates.
        """
        result = self.result
        bounds = [result.lower, result.upper] if result.interval else [result.estimate] * 2
        return np.array([result.raw, result.estimate, *bounds]).reshape(4, *self.shape)

    @property
    def flat_values(self) -> Floats:
        """`values` with shape `(4, row_count)`, in the order of the result's rows."""
        return self.values.reshape(4, -1)

    @property
    def smoothed(self) -> Floats:
        """The smoothed estimates, with shape `(subgroup_count, outcome_count)`."""
        return self.values[1]

    @property
    def counts(self) -> Floats | None:
        """Each subgroup's number of observations or, for rates, of events."""
        counts = self.result.answer.estimates.direct.count
        return None if counts is None else counts[:: self.shape[1]]

    @property
    def count_name(self) -> str:
        """The column header for `counts`."""
        return "n" if self.result.answer.estimates.exposure is None else "events"

    @cached_property
    def flagged_mask(self) -> Bools:
        """The mask of unreliable estimates, with shape `(subgroup_count, outcome_count)`."""
        if isinstance(self.result, ScreenedResult):
            return self.result.unreliable.reshape(self.shape)
        return np.zeros(self.shape, bool)

    @property
    def null_value(self) -> float | None:
        """The value of a contrast under no difference, or None for other results."""
        return self.result.answer.null

    @property
    def is_proportion(self) -> bool:
        """Whether the estimates are proportions, which are formatted as percentages."""
        return self.result.answer.estimates.link == "logit"

    @property
    def is_ratio(self) -> bool:
        """Whether the estimates are ratios, which are drawn on a logarithmic axis."""
        return self.null_value == 1

    @property
    def interval_name(self) -> str:
        """The legend label of the intervals, or an empty string if there are none."""
        return self.result.interval_description if self.result.interval else ""

    @cached_property
    def plotted_outcomes(self) -> Ints:
        """The indices of the most probable outcomes, or of the rarer level of a binary outcome."""
        answer = self.result.answer
        estimates = np.nan_to_num(answer.estimates.value).reshape(self.shape)
        weights = None if self.counts is None else self.counts + 1e-9
        ranking = np.argsort(-np.average(estimates, axis=0, weights=weights), kind="stable")
        is_binary = self.shape[1] == 2 and answer.is_exclusive
        return np.sort(ranking[1:] if is_binary else ranking[:_MAX_OUTCOMES])

    @property
    def omitted_outcomes_note(self) -> str:
        """A sentence to append to `note` if only some of more than two outcomes are plotted."""
        plotted_count = len(self.plotted_outcomes)
        outcome_count = self.shape[1]
        if outcome_count <= 2 or plotted_count == outcome_count:
            return ""
        return f" The {plotted_count} most probable of {outcome_count:,} outcomes."

    def get_outcome_name(self, outcome: int, *, is_brief: bool = False) -> str:
        """Return `column=level`, or if `is_brief` the level alone."""
        codes = self.result.get_label_codes(np.array([outcome]))[0, len(self.by) :]
        if is_brief:
            return join_level_labels(self.outcome_variables, codes)
        pairs = zip(self.outcome_variables, codes, strict=True)
        return format_conditions(
            {variable.title or variable.name: variable.levels[code] for variable, code in pairs}
        )

    def get_title(self, outcomes: Sequence[int] | Ints = ()) -> str:
        """Return the title of a plot of `outcomes`. If there is only one, the title names it."""
        subject = join_variable_titles(self.outcome_variables)
        if subject and len(outcomes) == 1:
            subject = self.get_outcome_name(outcomes[0])
        title = self.result.answer.title
        if subject and title:
            title = f"{subject} ({title[0].lower()}{title[1:]})"
        elif subject:
            title = subject
        if not self.by:
            return title
        separator = ", by" if "," in title else " by"
        return f"{title}{separator} {join_variable_titles(self.by)}"

    @property
    def note(self) -> str:
        """A caption with the subgroup and observation counts, conditions and reliability rule."""
        clauses = [format_count(self.shape[0], "subgroup")] if self.by else []
        if self.counts is not None:
            noun = "observation" if self.count_name == "n" else "event"
            clauses.append(format_count(self.counts.sum(), noun))
        if self.result.given:
            clauses.append(f"with {format_conditions(self.result.given)}")
        sentence = f"{', '.join(clauses)}." if clauses else ""
        return f"{sentence} {get_reliability_note(self.result)}".strip()

    def format_value(self, value: float, _: object = None) -> str:
        """Return `value` as a tick label. The ignored argument is for matplotlib formatters."""
        if self.is_proportion:
            return f"{100 * value:.4g}%"
        if abs(value) >= 1e7:
            return f"{value / 1e6:,.5g}M"
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{round(value, 12) + 0:.4g}"  # Adding 0 converts -0.0 to 0.0.

    def compute_limits(self, outcomes: Ints) -> tuple[float, float]:
        """Return axis limits covering the intervals, the null value and nearby direct estimates."""
        values = self.values[:, :, outcomes].reshape(4, -1)
        null_values = [] if self.null_value is None else [self.null_value]
        bounds = values[2:][np.isfinite(values[2:])]
        if len(bounds) > _MAX_UNTRIMMED_BOUNDS:
            bounds = np.quantile(bounds, _BOUND_QUANTILES)
        direct = values[0]
        model_values = np.concatenate([values[1], bounds, null_values])
        if self.is_ratio:
            direct, model_values = (np.log(array[array > 0]) for array in (direct, model_values))
        direct, model_values = (array[np.isfinite(array)] for array in (direct, model_values))
        if not len(model_values):
            return 0.0, 1.0
        low, high = model_values.min(), model_values.max()
        margin = _DIRECT_MARGIN * (high - low) if self.result.interval else np.inf
        low = max(direct.min(initial=low), low - margin)
        high = min(direct.max(initial=high), high + margin)
        padding = 0.04 * (high - low) or 0.1 * abs(high) or 1
        if self.is_ratio:
            return float(np.exp(low - padding)), float(np.exp(high + padding))
        minimum, maximum = self.result.answer.estimates.limits
        starts_at_zero = minimum == 0 and (low < high / 2 or len(outcomes) > 1)
        low = 0 if starts_at_zero else max(low - padding, minimum)
        high = min(high + padding, maximum)
        return float(low), float(high if high > low else low + padding)


def get_reliability_note(result: IntervalResult) -> str:
    """Return a sentence on the flagged or suppressed rows, or an empty string."""
    note = result.reliability_note if isinstance(result, ScreenedResult) else ""
    return f"{note}." if note else ""


def join_level_labels(variables: Sequence[Variable], codes: Sequence[int] | Ints) -> str:
    """Return the labels of one level of each variable, joined by commas."""
    return ", ".join(
        format_label(variable.levels[code]) for variable, code in zip(variables, codes, strict=True)
    )


def join_variable_titles(variables: Sequence[Variable]) -> str:
    """Return the variables' labels from SPSS, Stata or SAS, or else their names."""
    return ", ".join(format_label(variable.title or variable.name) for variable in variables)
