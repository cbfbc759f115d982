"""Conversion between dates or timestamps and numbers of days since 1970-01-01."""

import re
from collections.abc import Hashable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats

_EPOCH = datetime(1970, 1, 1)
_DAY = timedelta(days=1)
_SECONDS_PER_DAY = 86_400
_MIN_DAYS = (datetime.min - _EPOCH) / _DAY
_MAX_DAYS = (datetime.max.replace(microsecond=0) - _EPOCH) / _DAY
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A quick test for a leading or trailing four-digit year, before any `strptime` pattern is tried.
_HAS_YEAR = re.compile(r"\d{4}[-/]\d.{0,20}|.{3,18}[^\d]\d{4}(?: \d.{3,10})?")
_DATE_PATTERNS = (
    *("%Y/%m/%d", "%Y-%m", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d%b%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIME_PATTERNS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# Every supported `DateFormat.pattern`. The empty pattern stands for ISO 8601.
SUPPORTED_DATE_PATTERNS = ("", *map("".join, product(_DATE_PATTERNS, _TIME_PATTERNS)))


class DateFormat(NamedTuple):
    """The representation of a column of dates or timestamps.

    The field names are keys of the model file format.

    Attributes:
        pattern: The `strptime` pattern of text values. It is empty for ISO 8601, which is always
            accepted.
        is_text: Whether the values are strings, not `date` or `datetime` objects.
        has_time: Whether the values are timestamps.
        has_zone: Whether the values have a time zone. Days are then counted in UTC.

    >>> DateFormat("%d.%m.%Y", is_text=True).to_label(DateFormat().to_days("2024-05-01") + 1)
    '02.05.2024'
    """

    pattern: str = ""
    is_text: bool = False
    has_time: bool = False
    has_zone: bool = False

    def parse_timestamp(self, label: Hashable) -> datetime | None:
        """Return `label` as a `datetime`, or None if it is not a date or text in this format."""
        if isinstance(label, date):
            return label if isinstance(label, datetime) else datetime.combine(label, time())
        if not isinstance(label, str):
            return None
        try:
            if _ISO_DATE.match(label):
                return datetime.fromisoformat(label)
            return datetime.strptime(label, self.pattern) if self.pattern else None
        except ValueError:
            return None

    def to_days(self, label: Hashable) -> float | None:
        """Return the days since 1970-01-01: NaN if `label` is missing, or None if it is invalid."""
        if (timestamp := self.parse_timestamp(label)) is None:
            return np.nan if label is None else None
        local_days = (timestamp.replace(tzinfo=None) - _EPOCH) / _DAY
        return local_days - (timestamp.utcoffset() or timedelta()) / _DAY

    def to_label(self, days: float) -> Hashable:
        """Return `days` in the column's representation, rounded to the nearest second."""
        timestamp = _to_timestamp(days, resolution_seconds=1)
        timestamp = timestamp.replace(tzinfo=UTC if self.has_zone else None)
        value = timestamp if self.has_time else timestamp.date()
        if not self.is_text:
            return value
        return value.strftime(self.pattern) if self.pattern else str(value)


def convert_days_to_date(days: float) -> date:
    """Return the calendar date that is `days` after 1970-01-01."""
    return _to_timestamp(days, resolution_seconds=1).date()


def format_days(days: float) -> str:
    """Return `days` as ISO 8601 text. The time is omitted if it is midnight."""
    return str(_to_timestamp(days, resolution_seconds=0.001)).removesuffix(" 00:00:00")


def _to_timestamp(days: float, resolution_seconds: float) -> datetime:
    """Return `days` as a rounded timestamp, clipped to the years 1 to 9999."""
    days = min(max(days, _MIN_DAYS), _MAX_DAYS)
    tick_count = round(days * _SECONDS_PER_DAY / resolution_seconds)
    return _EPOCH + tick_count * timedelta(seconds=resolution_seconds)


def parse_dates(labels: Sequence[Hashable]) -> Iterator[tuple[DateFormat, Floats]]:
    """Yield each format that parses all `labels`, with their days. A missing label gives NaN."""
    first = next((label for label in labels if label is not None), None)
    is_text = isinstance(first, str)
    is_iso = isinstance(first, date) or (isinstance(first, str) and _ISO_DATE.match(first))
    if not is_iso and not (isinstance(first, str) and _HAS_YEAR.fullmatch(first)):
        return
    for pattern in SUPPORTED_DATE_PATTERNS[:1] if is_iso else SUPPORTED_DATE_PATTERNS[1:]:
        date_format, days = DateFormat(pattern, is_text), []
        for label in labels:
            if (number := date_format.to_days(label)) is None:
                break
            days.append(number)
        else:
            values = np.array(days, np.float64)
            has_time = isinstance(first, datetime) or ":" in str(first) or (values % 1 > 0).any()
            has_zone = getattr(date_format.parse_timestamp(first), "tzinfo", None) is not None
            yield date_format._replace(has_time=bool(has_time), has_zone=has_zone), values
