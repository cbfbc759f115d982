"""Encoding typed values as JSON.

A value that JSON cannot represent becomes `{"$": [tag, field, ...]}`, where the tag names its type.
"""

import math
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
lazy import pandas

from catsmooth.data.limits import MAX_EXACT_INTEGER
from catsmooth.errors import DataError, LimitError

type _Value = Any
"""A value of a model's state, or its JSON form. Its type is checked at run time."""

MAX_DEPTH = 32
_TAG = "$"
_NUMPY_SCALAR_TYPES = (np.number, np.bool_, np.str_, np.bytes_)
_CONTAINER_TYPES = (list, dict)


class _Codec(NamedTuple):
    """The functions that convert one type to a list of simpler fields, and back."""

    encode: Callable[[_Value], Sequence[object]]
    decode: Callable[..., object]


def _encode_time(value: datetime | time) -> list[object]:
    """Return the ISO text, the zone name and the fold. An unnamed zone is stored as an offset."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [(value.replace(tzinfo=None) if zone else value).isoformat(), zone, value.fold]


def _create_time_codec(time_type: type[datetime | time]) -> _Codec:
    """Return the codec for `datetime` or `time`."""

    def decode(text: str, zone: str | None, fold: int) -> datetime | time:
        value = time_type.fromisoformat(text).replace(fold=fold)
        return value.replace(tzinfo=ZoneInfo(zone)) if zone else value

    return _Codec(_encode_time, decode)


_CODECS = {
    "builtins.int": _Codec(lambda value: [hex(value)], lambda text: int(text, 16)),
    "builtins.float": _Codec(lambda value: [repr(value)], float),
    "builtins.bytes": _Codec(lambda value: [value.hex()], bytes.fromhex),
    "builtins.tuple": _Codec(list, lambda *items: items),
    "builtins.dict": _Codec(
        lambda value: list(map(list, value.items())), lambda *pairs: dict(pairs)
    ),
    "decimal.Decimal": _Codec(lambda value: [str(value)], Decimal),
    "datetime.date": _Codec(lambda value: [value.isoformat()], date.fromisoformat),
    "datetime.datetime": _create_time_codec(datetime),
    "datetime.time": _create_time_codec(time),
    "datetime.timedelta": _Codec(
        lambda value: [value.days, value.seconds, value.microseconds], timedelta
    ),
    "pandas.Interval": _Codec(
        lambda value: [value.left, value.right, value.closed],
        lambda *fields: pandas.Interval(*fields),
    ),
    "pandas.Period": _Codec(
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, frequency: pandas.Period(ordinal=ordinal, freq=frequency),
    ),
    "pandas.Timedelta": _Codec(
        lambda value: [int(value.asm8.view("i8")), value.unit],
        lambda ticks, unit: pandas.Timedelta(np.timedelta64(ticks, unit)),
    ),
    "pandas.Timestamp": _Codec(
        lambda value: [value.to_pydatetime(warn=False), value.nanosecond, value.unit],
        lambda moment, nanosecond, unit: pandas.Timestamp(moment, nanosecond=nanosecond).as_unit(
            unit
        ),
    ),
}


def to_json(value: _Value, arrays: list[np.ndarray], depth: int = 0) -> _Value:
    """Return the JSON form of `value`. Its arrays are moved to `arrays` and stored as indices."""
    if isinstance(value, _NUMPY_SCALAR_TYPES):
        value = value.item()
    value_type = type(value)
    if (
        value is None
        or value_type in (str, bool)
        or (value_type is int and abs(value) <= MAX_EXACT_INTEGER)  # Other parsers use float64.
        or (value_type is float and math.isfinite(value))
    ):
        return value
    _check_depth(depth)
    if value_type is list:
        return [to_json(item, arrays, depth + 1) for item in value]
    if value_type is dict and _TAG not in value and set(map(type, value)) <= {str}:
        return {key: to_json(item, arrays, depth + 1) for key, item in value.items()}
    if value_type is np.ndarray and value.dtype.kind in "biuf":
        arrays.append(value)
        return {_TAG: ["array", len(arrays) - 1]}
    tag = f"{value_type.__module__.partition('.')[0]}.{value_type.__name__}"
    if tag not in _CODECS:
        raise DataError(
            f"A model file cannot hold {value!r:.80}, of type {value_type.__name__}. Turn such "
            "labels and column names into text or numbers, and fit again."
        )
    return {_TAG: [tag, *to_json(list(_CODECS[tag].encode(value)), arrays, depth)]}


def from_json(value: _Value, arrays: Sequence[np.ndarray], depth: int = 0) -> _Value:
    """Return the value whose JSON form is `value`. This is the inverse of `to_json`."""
    if not isinstance(value, _CONTAINER_TYPES):
        return value
    if isinstance(value, list):
        _check_depth(depth)
        return [from_json(item, arrays, depth + 1) for item in value]
    if _TAG not in value:
        _check_depth(depth)
        return {key: from_json(item, arrays, depth + 1) for key, item in value.items()}
    tag, *fields = from_json(value[_TAG], arrays, depth)
    return arrays[fields[0]] if tag == "array" else _CODECS[tag].decode(*fields)


def _check_depth(depth: int) -> None:
    """Raise `LimitError` if `depth` exceeds `MAX_DEPTH`."""
    if depth > MAX_DEPTH:
        raise LimitError(f"Values are nested more than {MAX_DEPTH} deep. Use flat labels.")
