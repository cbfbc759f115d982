"""Parsing and sorting labels that denote numeric ranges, such as "<18", "18-64" and "65+"."""

import math
import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from catsmooth.data.labels import INTERVAL_LABEL_PATTERN

# "1.000" could mean 1 or 1,000, so this pattern does not match it.
_NUMBER = r"[$€£]?(-?(?:[1-9]\d{0,2}(?:,\d{3})+|(?![1-9]\d{0,2}\.\d{3}(?!\d))\d+)(?:\.\d+)?)"
_UNIT = r" ?((?!to\b)[^\W\d]+(?:/[^\W\d]+)?|[%$€£]|)"
# Each quantity captures two groups: its number, and its unit, which may be empty.
_QUANTITY = _NUMBER + _UNIT
_BETWEEN = re.compile(rf">?{_QUANTITY} ?(?:[-\N{{EN DASH}}]|to) ?<?{_QUANTITY}")
_BELOW = re.compile(
    rf"(?:<=?|≤|under|below|less than|fewer than|up to) ?{_QUANTITY}"
    rf"|{_QUANTITY} (?:or|and) (?:less|fewer|under|below|younger)"
)
_ABOVE = re.compile(
    rf"(?:>=?|≥|over|above|more than|at least) ?{_QUANTITY}|{_NUMBER} ?\+{_UNIT}"
    rf"|{_QUANTITY}(?: ?\+| (?:or|and) (?:more|over|above|older|up))"
)
_SINGLE_VALUE = re.compile(_QUANTITY)


class _LabelRange(NamedTuple):
    """The bounds of a range label, which are infinite where it is open, and its units."""

    low: float
    high: float
    units: frozenset[str] = frozenset()


def sort_range_labels(labels: Sequence[Hashable]) -> list[Hashable] | None:
    """Return `labels` in ascending order, or None unless all are disjoint ranges in one unit.

    >>> sort_range_labels(["10 to 19", "20+", "5-9", "<5"])
    ['<5', '5-9', '10 to 19', '20+']
    >>> sort_range_labels(["6-11 months", "1-2 years"])
    """
    range_by_label = {
        label: parsed for label in labels if (parsed := _parse_range_text(str(label))) is not None
    }
    if len(range_by_label) < len(labels):
        return None
    ranges = sorted(range_by_label.values())
    distances = [upper.low - lower.high for lower, upper in pairwise(ranges)]
    units = frozenset().union(*(parsed.units for parsed in ranges))
    # A unit that only some labels have, as in "500-999" and "1-2k", applies to the other labels
    # only if the ranges are contiguous.
    has_common_unit = all(parsed.units == units for parsed in ranges) or max(distances) <= 1
    distinct_bounds = {(parsed.low, parsed.high) for parsed in ranges}
    is_disjoint = min(distances, default=0) >= 0 and len(distinct_bounds) == len(ranges)
    if len(units) > 1 or not has_common_unit or not is_disjoint:
        return None
    return sorted(range_by_label, key=range_by_label.__getitem__)


def parse_range(label: Hashable) -> tuple[float, float] | None:
    """Return the bounds of `label`, infinite where it is open, or None if it is not a range."""
    parsed = _parse_range_text(str(label))
    return None if parsed is None else (parsed.low, parsed.high)


def _parse_range_text(label: str) -> _LabelRange | None:
    """Return the range that `label` denotes, or None. Plural units are made singular."""
    text = " ".join(label.casefold().split())
    if match := INTERVAL_LABEL_PATTERN.fullmatch(text):
        return _LabelRange(float(match[1]), float(match[2]))
    for pattern in _BELOW, _ABOVE, _BETWEEN, _SINGLE_VALUE:
        if match := pattern.fullmatch(text):
            groups = [group for group in match.groups() if group is not None]
            bounds = [float(number.replace(",", "")) for number in groups[::2]]
            low = -math.inf if pattern is _BELOW else bounds[0]
            high = math.inf if pattern is _ABOVE else bounds[-1]
            units = frozenset(unit.removesuffix("s") or unit for unit in groups[1::2] if unit)
            return _LabelRange(low, high, units) if low <= high else None
    return None
