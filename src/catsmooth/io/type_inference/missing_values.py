"""Detecting undeclared missing values: NA tokens such as "n/a", and sentinel codes such as 999."""

import re
import warnings
from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.dates import parse_dates
from catsmooth.data.factors import ColumnLabels
from catsmooth.data.labels import format_label_list
from catsmooth.data.notes import Note, NoteKind
from catsmooth.errors import CatsmoothWarning, Option
from catsmooth.io.name_patterns import is_na_token, is_nonresponse
from catsmooth.io.parsing.number_labels import (
    parse_if_all_numeric,
    parse_number_candidates,
    parse_simple_numbers,
)

_MAX_NON_NUMERIC_TOKENS = 10
# With fewer distinct numbers than this, a label such as "Don't know" is an ordinary level.
_MIN_MEASUREMENT_VALUES = 21
_SENTINEL = re.compile(r"-?(9+[6-9]|88+|77+)|-[1-9]")
# The codes -1 to -8 are also plausible values of a continuous variable.
_MIN_PLAUSIBLE_NEGATIVE = -8
# A negative code is this many times farther from the nonnegative values than they are spaced.
_NEGATIVE_CODE_STEP_RATIO = 3


def convert_na_tokens(
    column_name: Hashable, labels: ColumnLabels
) -> tuple[ColumnLabels, list[str]]:
    """Return `labels` with None for each NA token, and a note if there were any.

    The labels are changed only if all the others are numbers or dates.

    >>> convert_na_tokens("score", ColumnLabels(("1", "n/a", "2")))[0].values
    ('1', None, '2')
    """
    if labels.is_declared or parse_simple_numbers(labels.values) is not None:
        return labels, []
    if not (na_tokens := dict.fromkeys(filter(is_na_token, labels.values))):
        return labels, []
    values = tuple(None if label in na_tokens else label for label in labels.values)
    is_quantity = parse_if_all_numeric(values) is not None or any(parse_dates(values))
    if not is_quantity or set(map(type, values)) <= {bool, type(None)}:
        return labels, []
    note = (
        f"Column {column_name!r} holds numbers or dates, so {format_label_list(na_tokens)} "
        "counted as missing."
    )
    return labels._replace(values=values), [Note(NoteKind.DROPPED, note)]


def find_non_numeric_tokens(labels: ColumnLabels) -> list[Hashable]:
    """Return the few labels, such as "ND" or "<5", that prevent a column from being numeric.

    The list is empty if there are many such labels, or few numbers.
    """
    if len(labels.values) <= _MIN_MEASUREMENT_VALUES or labels.is_declared:
        return []
    tokens: list[Hashable] = []
    for label in labels.values:
        if label is not None and not parse_number_candidates(label):
            tokens.append(label)
            if len(tokens) > _MAX_NON_NUMERIC_TOKENS:
                return []
    return tokens if len(labels.values) - len(tokens) >= _MIN_MEASUREMENT_VALUES else []


def may_contain_sentinel(labels: Sequence[Hashable]) -> bool:
    """Return whether a label starts like 999 or -9, as a fast test before the full search."""
    return len(labels) > 2 and any(_SENTINEL.match(str(label)) for label in labels)


def find_suspected_missing_codes(
    observed: Floats, value_labels: Sequence[tuple[Hashable, str]]
) -> tuple[float, ...]:
    """Return the `observed` numbers (distinct, ascending) that look like missing-value codes.

    Such a code has a value label that denotes nonresponse, or is a sentinel such as 999 or -9 that
    lies far from the other values.

    >>> find_suspected_missing_codes(np.array([18.0, 19, 20, 998, 999]), [(18, "Refused")])
    (18.0, 998.0, 999.0)
    """
    codes = {code for code, label in value_labels if is_nonresponse(label)}
    suspected = np.array([value for value in observed.tolist() if value in codes] if codes else [])
    for values, is_ascending in (observed, True), (observed[::-1], False):
        # Test each run of sentinels at this end of the range, leaving at least two other values.
        count = 0
        while count < len(values) - 2 and _SENTINEL.fullmatch(f"{values[count]:.15g}"):
            count += 1
            if _is_outlying_sentinel(values[count - 1], values[count:], is_below=is_ascending):
                suspected = np.union1d(suspected, values[:count])
    return tuple(suspected.tolist())


def _is_outlying_sentinel(sentinel: float, other_values: Floats, *, is_below: bool) -> bool:
    """Return whether `sentinel` is far from `other_values`, which are sorted nearest first."""
    distance = abs(other_values[0] - sentinel)
    # A negative code can lie close to values that cannot be negative, so its threshold is lower.
    is_negative_code = sentinel < 0 <= other_values.min() and (
        sentinel < _MIN_PLAUSIBLE_NEGATIVE or not (other_values % 1).any()
    )
    if is_negative_code:
        return distance > _NEGATIVE_CODE_STEP_RATIO * np.abs(np.diff(other_values)).max()
    # Only a negative sentinel counts below the other values, and only a positive one above them.
    return (sentinel < 0) == is_below and distance > np.ptp(other_values)


def warn_about_na_levels(column_name: Hashable, labels: ColumnLabels) -> None:
    """Warn that rows with an NA token among text labels remain under `missing="drop"`.

    The token stays a level because it may be a real value: "NA" is the country code of Namibia.
    """
    na_tokens = [label for label in labels.values if is_na_token(label)]
    if na_tokens and not labels.is_declared:
        warnings.warn(
            CatsmoothWarning(
                f"Column {column_name!r} has the level {na_tokens[0]!r}, whose rows were kept. If "
                "it means missing, name it in the file's ",
                Option("missing"),
                ".",
            ),
            stacklevel=2,
        )
