"""The immutable description of variables and their levels, which maps labels to integer codes."""

import math
import shlex
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.bins import Bins
from catsmooth.data.dates import DateFormat
from catsmooth.data.labels import LabelIndex, to_number
from catsmooth.data.side_information import SideInformation
from catsmooth.errors import DataError, Option, OptionError

# Special codes in query rows, which do not refer to a level.
ABSENT = -1  # The query gives no value for the variable.
UNSEEN = -2  # The query gives a label that is not a level of the variable.

type CellPattern = tuple[tuple[int, int], ...]
"""The `(variable_index, level_code)` pairs that a row must all match."""


class ResponseOption(NamedTuple):
    """The option of a multiple-response question that an indicator variable represents.

    The field names are keys of the model file format.
    """

    question: Hashable
    option: str
    title: str = ""


@dataclass(frozen=True)
class Variable:
    """A column and its levels.

    Attributes:
        levels: The labels, indexed by level code. If values are missing, the last level is None.
        is_ordered: Whether the variable is ordinal.
        bins: For a numeric variable, the intervals that its levels represent.
        dtype: The type of the fitted column. Samples are returned in the same type.
        dropped_labels: Labels that occurred only in dropped rows. They are stored to explain the
            error if a query uses one.
        side_information: Covariates, neighbors and coordinates of the levels.
        title: The variable label of an SPSS, Stata or SAS file, such as the text of a question.
        date_format: The format of a column of dates or timestamps.
        label_codes: The numeric code of each value label of an SPSS, Stata or SAS file.
        suspected_missing: Values that look like missing-value codes, such as an age of 999.
        response_option: For an indicator of a multiple-response question, its option.
    """

    name: Hashable
    levels: tuple[Hashable, ...]
    is_ordered: bool = False
    bins: Bins | None = field(default=None, compare=False, repr=False)
    dtype: str = field(default="", compare=False)
    dropped_labels: tuple[Hashable, ...] = field(default=(), compare=False, repr=False)
    side_information: SideInformation | None = field(default=None, compare=False, repr=False)
    title: str = field(default="", compare=False, repr=False)
    date_format: DateFormat | None = field(default=None, compare=False, repr=False)
    label_codes: Mapping[Hashable, float] = field(default_factory=dict, compare=False, repr=False)
    suspected_missing: tuple[float, ...] = field(default=(), compare=False, repr=False)
    response_option: ResponseOption | None = field(default=None, compare=False, repr=False)

    @property
    def is_temporal(self) -> bool:
        """Whether the values are dates or timestamps, stored as days since 1970-01-01."""
        return self.date_format is not None

    @property
    def known_level_count(self) -> int:
        """The number of levels, excluding the missing level."""
        return len(self.levels) - self.has_missing

    @property
    def has_missing(self) -> bool:
        """Whether the last level represents missing values."""
        return self.levels[-1] is None

    @cached_property
    def level_lookup(self) -> LabelIndex:
        """The lookup from labels to level codes."""
        return LabelIndex(self.levels)

    @cached_property
    def numeric_values(self) -> Floats | None:
        """Each level's number or bin mean, with NaN for missing. None if any is not numeric."""
        if self.bins is not None:
            return np.append(self.bins.means, [np.nan] * self.has_missing)
        numbers = list(map(self.get_number, self.levels))
        return None if None in numbers else np.array(numbers, np.float64)

    def get_number(self, label: Hashable) -> float | None:
        """Return a label's number, value-label code or days: NaN if missing, None for text."""
        if self.date_format is not None:
            return self.date_format.to_days(label)
        return math.nan if label is None else self.label_codes.get(label, to_number(label))

    def check_missing_codes(self) -> None:
        """Raise `DataError` if a mean or a quantile would include `suspected_missing` values."""
        if not self.suspected_missing:
            return
        codes = [f"{code:.15g}" for code in self.suspected_missing]
        flag = f"--missing {shlex.quote(f'{self.name}={",".join(codes)}')}"
        remedy: tuple[str | Option, ...] = ("give each level a number with ", Option("scores"))
        if not self.label_codes:
            remedy = ("fit with ", Option("numeric", {self.name: True}, f"--numeric {self.name}"))
        raise DataError(
            f"Column {self.name!r} holds what may be missing-value codes: {', '.join(codes)}. If "
            "they are, replace them with missing values, or fit with the file's ",
            Option("missing", {self.name: codes}, flag),
            ". If they are quantities, ",
            *remedy,
            ".",
        )


@dataclass(frozen=True)
class Schema:
    """The variables of a data set, in column order.

    Attributes:
        structural_zeros: The combinations of levels that the user declared impossible.
        excluded: For each other column of the input, the reason why it is not a variable.
    """

    variables: tuple[Variable, ...]
    structural_zeros: tuple[CellPattern, ...] = ()
    excluded: Mapping[Hashable, str] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        """The name of each variable."""
        return tuple(variable.name for variable in self.variables)

    @cached_property
    def level_counts(self) -> tuple[int, ...]:
        """The number of levels of each variable, including any missing level."""
        return tuple(len(variable.levels) for variable in self.variables)

    @cached_property
    def bins(self) -> dict[int, Bins]:
        """The bins of each numeric variable, keyed by variable index."""
        return {
            index: variable.bins
            for index, variable in enumerate(self.variables)
            if variable.bins is not None
        }

    @cached_property
    def numeric_indices(self) -> tuple[int, ...]:
        """The indices of the numeric (binned) variables."""
        return tuple(self.bins)

    @cached_property
    def cell_count(self) -> int:
        """The number of cells in the joint table of all variables."""
        return math.prod(self.level_counts)

    @cached_property
    def name_lookup(self) -> LabelIndex:
        """The lookup from names to variable indices."""
        return LabelIndex(self.names)

    def get_variable_index(self, name: Hashable) -> int:
        """Return the index of the variable `name`, or raise `OptionError` if there is none."""
        if self.name_lookup.find_name(name) is None and (reason := self.excluded.get(name)):
            raise OptionError(
                f"Column {name!r} was left out of the fit: {reason}. To use it, list it in ",
                Option("columns"),
                ".",
            )
        return self.name_lookup.get_column_index(name)

    def select_variables(self, variable_indices: Sequence[int]) -> Schema:
        """Return the schema of the variables at `variable_indices`, in that order.

        It has the structural zeros that involve only those variables.
        """
        new_indices = {index: new_index for new_index, index in enumerate(variable_indices)}
        patterns = (
            tuple(sorted((new_indices[index], code) for index, code in pattern))
            for pattern in self.structural_zeros
            if all(index in new_indices for index, _ in pattern)
        )
        variables = tuple(self.variables[index] for index in variable_indices)
        return Schema(variables, tuple(sorted(patterns)))
