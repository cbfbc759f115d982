"""Inferring whether a column is nominal, ordinal or numeric.

The type depends on that column alone. docs/input.md lists the rules in the order of `infer_type`.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.dates import parse_dates
from catsmooth.data.factors import ColumnLabels
from catsmooth.data.labels import is_zero_padded
from catsmooth.data.limits import MAX_EXACT_INTEGER, MAX_LEVELS
from catsmooth.data.piecewise import ValueCounts, count_decimal_places
from catsmooth.io import name_patterns
from catsmooth.io.parsing.number_labels import (
    ParsedNumbers,
    are_integers,
    parse_if_all_numeric,
)

# A column of numbers with at most this many distinct values is categorical by default.
LOW_CARDINALITY = 10
# A column with more distinct values than this may be an identifier or a measurement.
HIGH_CARDINALITY = 20
_MAX_RATING_SCALE_VALUE = 31
# The highest value of a rating scale has at least this many observations, and a third of the mean
# count. The highest value of a long-tailed count variable has fewer.
_MIN_HIGHEST_VALUE_COUNT = 5
_MAX_GRID_VALUES = 500
_GRID_STEP_TOLERANCE = 1e-6
# A column is almost unique if its number of distinct values exceeds this fraction of its rows.
_UNIQUE_FRACTION = 0.95
_MIN_RELATIVE_WEIGHT = 1e-100


class ColumnType(Enum):
    """The measurement scale of a column. Only numeric columns are binned."""

    NOMINAL = auto()
    ORDINAL = auto()
    NUMERIC = auto()


@dataclass(frozen=True, eq=False)
class InputColumn:
    """A column of training data, with the metadata and the options that determine its type.

    Attributes:
        codes: The index in `labels.values` of each row's label.
        counts: The number of observations in each row, or None if each row is one observation.
        weights: The survey weight of each row, if any.
        table_row_counts: For a table of counts, the number of input rows merged into each row.
        declared_levels: The column's entry in `levels=`.
        is_ordered: Whether `ordered=` or the column's dtype makes it ordinal.
        is_numeric: The column's entry in `numeric=`, if any. An entry in `bins=` implies True.
        requested_bins: The column's entry in `bins=`: edges, or a number of bins.
        can_bin_integers: Whether integers may be numeric although `numeric=` does not name them.
        can_bin_non_integers: Whether fractions and dates may be numeric without being named.
        has_structural_zero: Whether `impossible=` names one of the column's values.
        is_in_memory: Whether the data is not from a file, so that numeric text is deliberate.
        is_rounded: Whether the reader rounded the numbers to bound memory.
        dtype: The name of the column's dtype, or "" if it has none.
        title: The variable label of an SPSS, Stata or SAS file.
        dropped_labels: The labels that occurred only in dropped rows.
    """

    name: Hashable
    labels: ColumnLabels
    codes: Ints
    counts: Floats | None = None
    weights: Floats | None = None
    table_row_counts: Floats | None = None
    declared_levels: tuple[Hashable, ...] | None = None
    is_ordered: bool = False
    is_numeric: bool | None = None
    requested_bins: Floats | int | None = None
    can_bin_integers: bool = True
    can_bin_non_integers: bool = True
    has_structural_zero: bool = False
    is_in_memory: bool = True
    is_rounded: bool = False
    dtype: str = ""
    title: str = ""
    dropped_labels: tuple[Hashable, ...] = ()

    @property
    def is_configured(self) -> bool:
        """Whether an option or an ordered dtype describes the column's type or levels."""
        has_declared_type = self.declared_levels is not None or self.is_numeric is not None
        return has_declared_type or self.is_ordered or self.has_structural_zero

    @cached_property
    def date_candidates(self) -> list[ParsedNumbers]:
        """The labels as days, under each date format that parses them all."""
        return [
            ParsedNumbers(days, ".", date_format.is_text, date_format)
            for date_format, days in parse_dates(self.labels.values)
        ]

    @cached_property
    def numbers(self) -> ParsedNumbers | None:
        """The labels as numbers or days. None for text and ambiguous dates such as 01/02/2024."""
        if not self.date_candidates:
            return parse_if_all_numeric(self.labels.values)
        first, *alternatives = self.date_candidates
        is_unambiguous = all(
            np.array_equal(first.values, alternative.values, equal_nan=True)
            for alternative in alternatives
        )
        return first if is_unambiguous else None

    @cached_property
    def label_counts(self) -> Floats:
        """The number of observations of each label."""
        return sum_by_index(self.codes, self.counts, len(self.labels.values))

    @cached_property
    def histogram(self) -> ValueCounts:
        """The distinct numbers with their counts and weighted counts. `numbers` must be set."""
        assert self.numbers is not None
        weighted_counts = self.label_counts
        if self.weights is not None:
            weights = np.maximum(self.weights / self.weights.max(), _MIN_RELATIVE_WEIGHT)
            weights = weights if self.counts is None else weights * self.counts
            weighted_counts = sum_by_index(self.codes, weights, len(self.labels.values))
        return ValueCounts.from_values(self.numbers.values, self.label_counts, weighted_counts)


def is_almost_unique(value_count: int, row_count: float) -> bool:
    """Return whether `value_count` distinct values are nearly one for each of many rows."""
    return value_count > max(HIGH_CARDINALITY, _UNIQUE_FRACTION * row_count)


def infer_type(column: InputColumn) -> ColumnType:
    """Return the type of `column`. Options take precedence over its values."""
    if column.is_numeric or (column.is_rounded and column.is_numeric is None):
        return ColumnType.NUMERIC
    categorical_type = ColumnType.ORDINAL if column.is_ordered else ColumnType.NOMINAL
    if (
        column.declared_levels is not None
        or column.labels.is_declared
        or column.is_numeric is False
    ):
        return categorical_type
    if column.date_candidates and column.numbers is not None:
        categorical_type = ColumnType.ORDINAL
    labels = column.labels.values
    if len(labels) < 3 or column.numbers is None or not column.can_bin_non_integers:
        return categorical_type
    if len(labels) <= LOW_CARDINALITY and set(map(type, labels)) == {int}:
        return categorical_type
    values = column.histogram.values
    has_few_values = len(values) <= LOW_CARDINALITY
    if column.numbers.date_format is not None:
        is_categorical = column.is_ordered or column.has_structural_zero or has_few_values
        return categorical_type if is_categorical or _is_table_grid(column) else ColumnType.NUMERIC
    if has_few_values:
        is_continuous = _are_unique_unrounded_floats(column.histogram) and not column.is_ordered
        return ColumnType.NUMERIC if is_continuous else categorical_type
    is_integer = are_integers(values)
    if column.is_ordered:
        is_continuous = len(values) > min(
            _UNIQUE_FRACTION * column.histogram.sample_size, MAX_LEVELS
        )
        return ColumnType.NUMERIC if is_continuous and not is_integer else categorical_type
    if is_integer and (
        column.has_structural_zero or not column.can_bin_integers or _is_code_column(column)
    ):
        return categorical_type
    if (is_integer and _is_rating_scale(column.histogram)) or _is_table_grid(column):
        return ColumnType.ORDINAL
    return ColumnType.NUMERIC


def _are_unique_unrounded_floats(histogram: ValueCounts) -> bool:
    """Return whether the values are full-precision fractions, none of which repeats."""
    values, counts, _ = histogram
    is_unique = len(values) > 2 and counts.max() == 1 and np.isfinite(values).all()
    return bool(is_unique and (values % 1).any() and count_decimal_places(values) is None)


def _is_code_column(column: InputColumn) -> bool:
    """Return whether the name or the format of an integer column shows that it holds codes."""
    assert column.numbers is not None
    labels = column.labels.values
    max_magnitude = np.abs(column.histogram.values).max()
    if max_magnitude >= MAX_EXACT_INTEGER and float not in map(type, labels):
        return True  # Conversion to float would merge distinct integers.
    if column.numbers.is_text and (column.is_in_memory or any(map(is_zero_padded, labels))):
        return True
    return name_patterns.is_code_name(column.name)


def _is_rating_scale(histogram: ValueCounts) -> bool:
    """Return whether integers are consecutive from 0 or 1, and end at 10 or at a frequent value."""
    values, counts, _ = histogram
    is_consecutive = values[0] in (0, 1) and not (np.diff(values) > 1).any()
    if not is_consecutive or values[-1] > _MAX_RATING_SCALE_VALUE:
        return False
    return values[-1] == 10 or counts[-1] >= max(_MIN_HIGHEST_VALUE_COUNT, counts.mean() / 3)


def _is_table_grid(column: InputColumn) -> bool:
    """Return whether a table of counts lists evenly spaced values, each on equally many rows."""
    assert column.numbers is not None
    finite_mask = np.isfinite(column.numbers.values)
    if column.table_row_counts is None or not 1 < finite_mask.sum() <= _MAX_GRID_VALUES:
        return False
    steps = np.diff(np.sort(column.numbers.values[finite_mask]))
    row_counts = sum_by_index(column.codes, column.table_row_counts, len(finite_mask))[finite_mask]
    return bool(np.ptp(steps) < _GRID_STEP_TOLERANCE * steps.min() and not np.ptp(row_counts))
