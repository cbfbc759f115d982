"""Choosing and ordering a categorical variable's levels, given the labels in its column."""

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple
from unicodedata import normalize

from catsmooth.data.dates import DateFormat
from catsmooth.data.factors import ColumnLabels
from catsmooth.data.labels import (
    LabelIndex,
    format_label_list,
    sort_by_text,
    sort_by_value,
    strip_zero_fraction,
    to_number,
    to_python_scalar,
)
from catsmooth.data.limits import MAX_LEVELS, check_level_count
from catsmooth.data.schema import UNSEEN
from catsmooth.errors import Option, OptionError
from catsmooth.io.parsing.ranges import sort_range_labels

_BINARY_LEVEL_PAIRS = (
    (0, 1),
    (False, True),
    (0.0, 1.0),
    ("0", "1"),
    ("0.0", "1.0"),
    ("False", "True"),
)


class LevelAssignment(NamedTuple):
    """A variable's levels, and the level of each label in its column.

    Attributes:
        levels: The levels in order. The missing level, None, is last.
        label_codes: The level code of each label, or `UNSEEN`.
        notes: Remarks on possible mistakes in the labels.
    """

    levels: tuple[Hashable, ...]
    label_codes: Sequence[int]
    notes: tuple[str, ...] = ()


def validate_declared_levels(column_name: Hashable, levels: object) -> tuple[Hashable, ...]:
    """Return one entry of `levels=` as a tuple of distinct labels, with None moved to the end."""
    if isinstance(levels, str | set | frozenset) or not isinstance(levels, Iterable):
        raise OptionError(
            Option("levels"), f" for column {column_name!r} must be a list, not {levels!r}."
        )
    values = [to_python_scalar(level) for level in islice(levels, MAX_LEVELS + 1)]
    check_level_count(column_name, len(values))
    if not all(isinstance(value, Hashable) for value in values):
        raise OptionError(
            Option("levels"), " must be {column: [levels]}, or one list for all columns."
        )
    if not values or len(set(values)) < len(values):
        raise OptionError(
            Option("levels"),
            f" for column {column_name!r} is [{format_label_list(values)}]. List each level once.",
        )
    return tuple(sorted(values, key=lambda value: value is None) if None in values else values)


def assign_levels(
    column_name: Hashable,
    labels: ColumnLabels,
    declared_levels: tuple[Hashable, ...] | None,
    *,
    is_ordered: bool,
    binary_levels: tuple[Hashable, ...] | None,
    date_format: DateFormat | None = None,
) -> LevelAssignment:
    """Return the levels of a column, and the level code of each of its labels.

    The levels come from the first of these that applies: `declared_levels`, the column's
    categorical dtype, `binary_levels`, or the sorted labels. A label that is not among the
    declared levels has the code `UNSEEN`.
    """
    distinct_labels = dict.fromkeys(labels.values)
    missing_level = (None,) if None in distinct_labels else ()
    distinct_labels.pop(None, None)
    check_level_count(column_name, len(distinct_labels))
    notes: tuple[str, ...] = ()
    if declared_levels is not None:
        levels = declared_levels if declared_levels[-1] is None else declared_levels + missing_level
    elif labels.is_declared and (labels.is_ordered or labels.value_labels or not is_ordered):
        levels = (*distinct_labels, *missing_level)
    elif binary_levels:
        levels = binary_levels + missing_level
    elif date_format is not None:
        dates = sorted(distinct_labels, key=lambda label: date_format.to_days(label) or 0)
        levels = (*dates, *missing_level)
    else:
        merged_labels = _merge_integer_spellings(list(distinct_labels))
        sorted_labels = _sort_labels(
            column_name,
            merged_labels,
            has_source_order=labels.has_source_order,
            is_ordered=is_ordered,
        )
        notes = _describe_similar_levels(column_name, sorted_labels)
        if is_ordered:
            notes += _describe_uneven_spacing(column_name, sorted_labels)
        levels = (*sorted_labels, *missing_level)
    return LevelAssignment(levels, find_level_codes(labels.values, levels), notes)


def find_level_codes(
    labels: tuple[Hashable, ...],
    levels: tuple[Hashable, ...],
    level_lookup: LabelIndex | None = None,
) -> Sequence[int]:
    """Return the index in `levels` of each label, or `UNSEEN`.

    The identity mapping is returned as a `range`, which lets the caller skip recoding.
    """
    if labels == levels[: len(labels)]:
        return range(len(labels))
    codes = (level_lookup or LabelIndex(levels)).find_labels(labels)
    return [UNSEEN if code is None else code for code in codes]


def find_binary_levels(columns: Sequence[ColumnLabels]) -> tuple[Hashable, ...] | None:
    """Return the levels 0 and 1, in the data's type, if all of several columns are binary.

    Every column then gets both levels, even if only one occurs in it.
    """
    if len(columns) < 2:
        return None
    typed_labels: set[tuple[type, Hashable]] = set()  # The type is needed because 1 == 1.0 == True.
    for labels in {id(labels): labels for labels in columns}.values():
        if len(labels.values) > 3:
            return None
        typed_labels.update((type(label), label) for label in labels.values if label is not None)
    for pair in _BINARY_LEVEL_PAIRS:
        if typed_labels and typed_labels <= {(type(label), label) for label in pair}:
            return pair
    return None


def _merge_integer_spellings(labels: list[Hashable]) -> list[Hashable]:
    """Return `labels` with only the shortest text for each integer, such as "1" for "1.0"."""
    texts = sorted((label for label in labels if isinstance(label, str)), key=len, reverse=True)
    shortest_texts = {strip_zero_fraction(text): text for text in texts}
    if len(shortest_texts) == len(texts):
        return labels
    return [
        label
        for label in labels
        if not isinstance(label, str) or shortest_texts[strip_zero_fraction(label)] == label
    ]


def _sort_labels(
    column_name: Hashable, labels: list[Hashable], *, has_source_order: bool, is_ordered: bool
) -> list[Hashable]:
    """Return `labels` sorted by value, in their custom order, as ranges, or else as text.

    Raises:
        OptionError: If an ordinal variable has over two labels, and they imply no order.
    """
    integers = [label for label in labels if type(label) is int]
    if len(integers) == len(labels):
        return [*sorted(integers)]
    if (by_value := sort_by_value(labels)) is not None:
        return by_value
    if has_source_order and labels != sort_by_text(labels):  # Text order is only pandas's default.
        return labels
    if is_ordered and (by_range := sort_range_labels(labels)) is not None:
        return by_range
    if is_ordered and len(labels) > 2:
        raise OptionError(
            f"Column {column_name!r} is ordered, but its labels "
            f"({format_label_list(sort_by_text(labels))}) do not say in what order. List them in ",
            Option("levels", flag=f"--order {column_name}=a,b,..."),
            ". If one of them means missing, say so with the file's ",
            Option("missing", flag="--missing"),
            ".",
        )
    return sort_by_text(labels)


def _describe_similar_levels(column_name: Hashable, levels: Sequence[Hashable]) -> tuple[str, ...]:
    """Return a note on the first two levels that are equal after text normalization, if any."""
    first_by_text: dict[str, str] = {}
    for level in levels:
        if not isinstance(level, str):
            continue
        text = normalize("NFKC", level).casefold().strip().rstrip(".")
        if (first := first_by_text.setdefault(text, level)) != level:
            is_case_variant = first.casefold() == level.casefold()
            difference = "letter case" if is_case_variant else "how they are typed"
            return (
                f"Column {column_name!r} has levels that differ only in {difference}, such as "
                f"{first!r} and {level!r}.",
            )
    return ()


def _describe_uneven_spacing(column_name: Hashable, levels: Sequence[Hashable]) -> tuple[str, ...]:
    """Return a note on the largest step, if the levels are unevenly spaced numbers."""
    numbers = [number for level in levels if (number := to_number(level)) is not None]
    steps = [upper - lower for lower, upper in pairwise(numbers)]
    if len(numbers) < len(levels) or not steps or math.isclose(min(steps), max(steps)):
        return ()
    index = steps.index(max(steps))
    return (
        f"Column {column_name!r} has unevenly spaced levels: {levels[index]} and "
        f"{levels[index + 1]} count as adjacent. Declare every level of the scale to keep them "
        "apart.",
    )
