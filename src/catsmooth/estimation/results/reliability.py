"""Publication rules that flag or suppress the unreliable rows of a result.

A row is unreliable if its sample size is below `min_count`, or if its coefficient of variation,
`CV = standard_error / |estimate|`, is above `max_cv`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np

from catsmooth.arrays import Bools, Floats
from catsmooth.errors import Option, OptionError, validate_positive
from catsmooth.estimation.results.interval_result import (
    BenchmarkWeights,
    IntervalResult,
    QueryAnswer,
)

_COLUMN_NOTES = {
    "probability": "The smoothed estimate.",
    "estimate": "The smoothed estimate.",
    "raw": "The direct estimate, from the subgroup's data alone.",
    "standard_error": "The standard error of the smoothed estimate.",
    "raw_error": "The standard error of the direct estimate.",
    "effective_size": "The effective sample size behind the direct estimate.",
    "cv": "The coefficient of variation: the standard error over the estimate.",
    "unreliable": "1 if the row fails the reliability rule.",
}


def check_threshold(keyword: str, value: object) -> None:
    """Raise `OptionError` unless `value` is None or a positive, finite number."""
    if value is not None:
        validate_positive(keyword, value)


@dataclass(frozen=True)
class ReliabilityRule:
    """The thresholds that a row must meet, and whether a row that fails is suppressed."""

    min_count: float | None = None
    max_cv: float | None = None
    is_suppressing: bool = False

    def __post_init__(self) -> None:
        check_threshold("min_count", self.min_count)
        check_threshold("max_cv", self.max_cv)
        if self.is_suppressing and not self.has_threshold:
            raise OptionError(
                "Suppression needs ", Option("min_count"), ", ", Option("max_cv"), " or both."
            )

    @property
    def has_threshold(self) -> bool:
        """Whether any row can fail. With no threshold, the rule only adds the column `cv`."""
        return self.min_count is not None or self.max_cv is not None

    def find_unreliable_rows(self, result: ScreenedResult) -> Bools:
        """Return a mask of the rows that fail. An undefined CV fails `max_cv`."""
        unreliable_mask = np.zeros(len(result), bool)
        if self.min_count is not None:
            if (counts := result.answer.estimates.direct.count) is None:
                raise OptionError(
                    Option("min_count"),
                    " needs counts, and published estimates have none. Use ",
                    Option("max_cv"),
                    ".",
                )
            unreliable_mask |= counts < self.min_count
        if self.max_cv is not None:
            unreliable_mask |= ~(result.cv <= self.max_cv)
        return unreliable_mask

    def describe_failure(self) -> str:
        """Return the condition under which a row fails, as text."""
        conditions = [f"a count under {self.min_count:,g}"] if self.min_count else []
        conditions += [f"a CV over {100 * self.max_cv:g}%"] if self.max_cv else []
        return " or ".join(conditions)


class ScreenedResult(IntervalResult):
    """A result whose rows can be flagged or suppressed.

    Attributes:
        rule: The rule that `flag_rows` or `suppress_rows` applied, if any.
    """

    def __init__(self, answer: QueryAnswer, rule: ReliabilityRule | None = None) -> None:
        super().__init__(answer)
        self.rule = rule

    @property
    def cv(self) -> Floats:
        """The coefficients of variation, `standard_error / abs(estimate)`, or NaN at 0."""
        magnitudes = np.abs(self.estimate)
        return self.standard_error / np.where(magnitudes > 0, magnitudes, np.nan)

    @cached_property
    def unreliable(self) -> Bools:
        """A mask of the rows that fail the rule of `flag_rows` or `suppress_rows`."""
        if self.rule is None:
            return np.zeros(len(self), bool)
        return self.rule.find_unreliable_rows(type(self)(self.answer))

    def flag_rows(self, *, min_count: float | None = None, max_cv: float | None = None) -> Self:
        """Return the result with a column `cv` and, given a threshold, a column `unreliable`.

        Args:
            min_count: The minimum number of observations in a row's subgroup, or for rates the
                minimum number of events.
            max_cv: The maximum coefficient of variation, such as 0.3.
        """
        return self._apply_rule(ReliabilityRule(min_count, max_cv))

    def suppress_rows(self, *, min_count: float | None = None, max_cv: float | None = None) -> Self:
        """Return the result with NaN for every number in the rows that `flag_rows` would flag."""
        return self._apply_rule(ReliabilityRule(min_count, max_cv, is_suppressing=True))

    def _apply_rule(self, rule: ReliabilityRule) -> Self:
        """Return the result under `rule`, which is evaluated now so that errors are early."""
        if self.rule is not None and self.rule.is_suppressing:
            raise OptionError(
                "This result already has suppressed rows. Apply one rule to the original result."
            )
        result = type(self)(self.answer, rule)
        result.unreliable = rule.find_unreliable_rows(self)
        return result

    @override
    def _suppress[Values: np.ndarray](self, values: Values) -> Values | Floats:
        if self.rule is None or not self.rule.is_suppressing:
            return values
        return np.where(self.unreliable, np.nan, values)

    @override
    def benchmark(self, total: float, weights: BenchmarkWeights | None = None) -> Self:
        result = super().benchmark(total, weights)
        return result if self.rule is None else result._apply_rule(self.rule)

    @override
    def numbers(self) -> dict[str, np.ndarray]:
        columns = super().numbers()  # type: ignore[safe-super]
        if self.rule is None:
            return columns
        flags = {"unreliable": self.unreliable.astype(np.int64)} if self.rule.has_threshold else {}
        return self._add_columns(columns, {"cv": self.cv} | flags)

    @property
    def reliability_note(self) -> str:
        """A statement of how many rows fail the rule, and why. It is empty without a threshold."""
        if self.rule is None or not self.rule.has_threshold:
            return ""
        action = "suppressed" if self.rule.is_suppressing else "flagged"
        failure = self.rule.describe_failure()
        return f"{self.unreliable.sum():,} of {len(self):,} rows {action} for {failure}"

    @override
    def _list_notes(self) -> list[tuple[str, str]]:
        notes = super()._list_notes()
        if self.model is not None:
            terms = ", ".join(self.model.terms) or "an intercept"
            notes.append(("Model", f"Multilevel; {self.model.likelihood}. Terms: {terms}."))
        return notes + [
            (name, _COLUMN_NOTES[name]) for name in self.numbers() if name in _COLUMN_NOTES
        ]

    @property
    @override
    def caption(self) -> str:
        return "; ".join(filter(None, [super().caption, self.reliability_note]))  # type: ignore[safe-super]
