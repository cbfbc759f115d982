"""The options that define the subgroups, standardization and intervals of a result."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, override

from catsmooth.cli import syntax
from catsmooth.cli.options import (
    Benchmark,
    Confidence,
    Flag,
    Keywords,
    RepeatedOption,
    define_option_group,
)
from catsmooth.estimation.queries.selection import Conditions


@define_option_group("Subgroups", 3)
@dataclass(frozen=True, kw_only=True)
class SubgroupOptions:
    """The subgroups and conditions of a result.

    Attributes:
        by: `A,B`: the columns whose level combinations define the subgroups.
        given: `A=x,B=y`: the levels to condition on. `A=x,y` matches either.
    """

    by: RepeatedOption = ()
    given: RepeatedOption = ()
    confidence: Confidence = 0.95

    def to_keywords(self) -> Keywords:
        """Return the keyword arguments of a subgroup query such as `Estimate.mean`."""
        given = syntax.parse_conditions("--given", self.given)
        return {"by": syntax.parse_names(self.by), "given": given, "confidence": self.confidence}


@define_option_group("Subgroups", 3)
@dataclass(frozen=True, kw_only=True)
class StandardizationOptions(SubgroupOptions):
    """The subgroups and conditions of a result, and its standard population.

    Attributes:
        standardize: Direct standardization. `COL` uses the overall distribution of a column, and
            `COL=level:weight,...` gives a standard population. Repeatable.
    """

    standardize: RepeatedOption = ()

    @override
    def to_keywords(self) -> Keywords:
        return super().to_keywords() | {"standardize": parse_standardize(self.standardize)}


def parse_standardize(values: Sequence[str]) -> dict[Hashable, dict[str, float] | None]:
    """Return `--standardize` as `{column: weights}`, with None for the overall distribution."""
    names = syntax.parse_names(value for value in values if not syntax.is_assignment(value))
    standard_weights: dict[Hashable, dict[str, float] | None] = dict.fromkeys(names)
    assignments = filter(syntax.is_assignment, values)
    standard_weights.update(syntax.parse_level_numbers("--standardize", assignments).items())
    return standard_weights


def parse_table_columns(values: Sequence[str]) -> Sequence[str | Conditions]:
    """Return the positional arguments of `Estimate.table`: column names, or one event."""
    if any(map(syntax.is_assignment, values)):
        return [syntax.parse_conditions("The event", values)]
    return syntax.parse_names(values)


@define_option_group("Table", 3)
@dataclass(frozen=True, kw_only=True)
class TableOptions(StandardizationOptions):
    """The options of a probability table.

    Attributes:
        answered: Exclude observations with a missing value in one of the table's columns.
        interval: The interval method: `model` (credible), `score` (design-based) or `normal`
            (large-sample). `auto` is `model` for the default model, and otherwise `score`.
    """

    answered: Flag = False
    benchmark: Benchmark = None
    interval: Literal["auto", "model", "score", "normal", "none"] = "auto"

    @override
    def to_keywords(self) -> Keywords:
        return super().to_keywords() | {
            "missing": "drop" if self.answered else "level",
            "interval": None if self.interval == "none" else self.interval,
        }
