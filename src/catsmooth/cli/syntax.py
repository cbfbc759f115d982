"""Parsing of the lists and `name=value` pairs inside an option's value.

A backslash escapes `,`, `=` and itself. The comma in an interval such as `(19,39]` needs no escape.
In each function, `values` holds the value of every occurrence of the option, and `option` is the
name to use in error messages.
"""

import re
from collections.abc import Hashable, Iterable

from catsmooth.data.labels import INTERVAL_LABEL_PATTERN
from catsmooth.errors import OptionError

_ESCAPE_PATTERN = r"\\([,=\\])"


def parse_names(values: Iterable[str]) -> list[str]:
    """Parse `a,b`, and return the names."""
    return [_unescape(item) for value in values for item in _split_unescaped(value, ",")]


def parse_pairs(
    option: str, values: Iterable[str], key_type: str = "column"
) -> dict[Hashable, str | None]:
    """Parse `A=x,B=y`, and return `{key: value}`. An empty value is None (missing).

    `key_type` is the noun for a key in error messages.
    """
    items = (item for value in values for item in _split_unescaped(value, ","))
    assignments = _parse_assignments(option, items, f"{key_type.upper()}=VALUE", key_type)
    return {name: _unescape(value) or None for name, value in assignments.items()}


def parse_conditions(option: str, values: Iterable[str]) -> dict[Hashable, list[str | None]]:
    """Parse `A=x,y,B=z`, and return `{column: [levels]}`.

    An item without `=` is another level of the preceding column.
    """
    levels: dict[Hashable, list[str | None]] = {}
    for value in values:
        current_levels: list[str | None] | None = None
        for item in _split_unescaped(value, ","):
            if current_levels is None or is_assignment(item):
                [(name, level)] = parse_pairs(option, [item]).items()
                if name in levels:
                    raise OptionError(
                        f"{option} names column {name!r} twice. List its levels once: {name}=x,y."
                    )
                current_levels = levels[name] = [level]
            else:
                current_levels.append(_unescape(item) or None)
    return levels


def parse_level_lists(option: str, values: Iterable[str]) -> dict[str, list[str | None]]:
    """Parse one `COLUMN=a,b,c` per value, and return `{column: [levels]}`."""
    assignments = _parse_assignments(option, values, "COLUMN=a,b,c")
    return {
        name: [label or None for label in parse_names([text])] for name, text in assignments.items()
    }


def parse_level_numbers(option: str, values: Iterable[str]) -> dict[str, dict[str, float]]:
    """Parse one `COLUMN=level:number,...` per value, and return `{column: {level: number}}`."""
    numbers = {}
    for name, items in parse_level_lists(option, values).items():
        try:
            level_number_pairs = (str(item).rsplit(":", 1) for item in items)
            numbers[name] = {level: float(number) for level, number in level_number_pairs}
        except ValueError:
            raise OptionError(f"{option} takes COLUMN=level:number,level:number.") from None
    return numbers


def parse_event_or_column(text: str) -> str | dict[Hashable, list[str | None]]:
    """Return the event `COL=x,y` as `{column: [levels]}`, or otherwise the column name `text`."""
    return parse_conditions("The event", [text]) if is_assignment(text) else text


def is_assignment(value: str) -> bool:
    """Return whether `value` contains an unescaped `=`."""
    return len(_split_unescaped(value, "=")) > 1


def _parse_assignments(
    option: str, items: Iterable[str], expected_format: str, key_type: str = "column"
) -> dict[str, str]:
    """Return `{name: value}` from `name=value` items. The values are not unescaped."""
    assignments = {}
    for item in items:
        name, *value_segments = _split_unescaped(item, "=")
        if not value_segments:
            raise OptionError(
                f"{option} takes {expected_format}, not {item!r}. Write a comma inside a label as "
                "\\, and quote the entire value for the shell."
            )
        if (name := _unescape(name)) in assignments:
            raise OptionError(f"{option} names {key_type} {name!r} twice. Name it once.")
        assignments[name] = "=".join(value_segments)
    return assignments


def _split_unescaped(text: str, separator: str) -> list[str]:
    """Return `text` split at each `separator` that is neither escaped nor inside an interval."""
    tokens = re.finditer(
        f"{_ESCAPE_PATTERN}|{INTERVAL_LABEL_PATTERN.pattern}|{separator}",
        text,
        INTERVAL_LABEL_PATTERN.flags,
    )
    offsets = [match.start() for match in tokens if match[0] == separator]
    return [
        text[start + 1 : stop]
        for start, stop in zip([-1, *offsets], [*offsets, len(text)], strict=True)
    ]


def _unescape(text: str) -> str:
    """Return `text` without its escape characters and surrounding whitespace."""
    return re.sub(_ESCAPE_PATTERN, r"\1", text).strip()
