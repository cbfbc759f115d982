"""The options, the banner and the tables of a tab book.

A *banner* is the set of columns that every table has: the total, followed by the levels of some
variables. A *net* is a row that combines several answers, such as the top two of a rating scale.
"""

import string
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple, get_args

from catsmooth.arrays import Floats
from catsmooth.data.schema import Variable
from catsmooth.errors import check_choice, check_confidence
from catsmooth.estimation.queries.selection import Conditions, LabelMapping
from catsmooth.estimation.results.reliability import check_threshold

EstimateKind = Literal["smoothed", "direct"]
RowKind = Literal["answer", "net", "mean"]
NetsOption = bool | LabelMapping[Mapping[str, object]]
"""`{question: {name: [levels]}}`. True gives only the default nets, and False gives none."""
ScoresOption = LabelMapping[LabelMapping[float]] | None
"""`{question: {level: number}}`, the scores from which each question's mean is computed."""


@dataclass(frozen=True)
class TabBookOptions:
    """The options of `Estimate.build_tab_book`, which describes them."""

    nets: NetsOption = True
    scores: ScoresOption = None
    given: Conditions = None
    figures: EstimateKind = "smoothed"
    confidence: float = 0.95
    min_count: float | None = None

    def __post_init__(self) -> None:
        check_choice("figures", self.figures, get_args(EstimateKind))
        check_confidence(self.confidence)
        check_threshold("min_count", self.min_count)


@dataclass(frozen=True, eq=False)
class Banner:
    """The columns of every table: the total, and then the levels of each variable."""

    variables: tuple[Variable, ...]

    @cached_property
    def offsets(self) -> list[int]:
        """The index of each variable's first column, followed by the number of columns."""
        return list(accumulate((len(variable.levels) for variable in self.variables), initial=1))

    @cached_property
    def letters(self) -> list[str]:
        """The letter of each column: A to Z, and then AA. The total has an empty string."""
        alphabet = string.ascii_uppercase
        letters = ["", *alphabet, *(first + second for first in alphabet for second in alphabet)]
        return letters[: self.offsets[-1]]


class BannerTable(NamedTuple):
    """One question cross-tabulated against the banner. Matrices are `(row_count, column_count)`.

    A column with no respondents, or with fewer than `min_count`, holds NaN.

    Attributes:
        question: The question's name.
        title: The question's label in an SPSS, Stata or SAS file, if it has one.
        note: A remark to print with the table, or an empty string.
        rows: The label of each answer, net and mean.
        kinds: Whether each row is an `"answer"`, a `"net"` or a `"mean"`.
        estimate: The smoothed proportions and means.
        raw: The direct estimates.
        standard_error: The posterior standard deviations.
        letters: In each cell, the letters of the columns that are significantly lower.
        base: The number of respondents in each column.
        effective_base: Kish's effective sample size of each column.
    """

    question: Hashable
    title: str
    note: str
    rows: list[str]
    kinds: list[RowKind]
    estimate: Floats
    raw: Floats
    standard_error: Floats
    letters: list[list[str]]
    base: Floats
    effective_base: Floats
