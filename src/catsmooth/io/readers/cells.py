"""Cleaning, formatting and parsing the text of a cell.

A spreadsheet evaluates a cell that starts with `=`, `+`, `-` or `@` (CSV injection). The writer
escapes such a cell with a leading apostrophe, and the reader removes the apostrophe again.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from unicodedata import is_normalized, normalize

from catsmooth.data.labels import to_number

_FORMULA = re.compile(r"['\s]*(=|[-+@].*[\w(])", re.DOTALL)


def escape_formulas(texts: list[str]) -> list[str]:
    """Return `texts` with an apostrophe before each formula, but not a number or a bare sign."""
    if "".join({text[:1] for text in texts}).isalnum():
        return texts
    return [f"'{text}" if _is_formula(text) else text for text in texts]


def clean_cell(text: str, *, unescape: bool) -> str:
    """Return `text` stripped and NFC-normalized, and with `escape_formulas` undone if requested."""
    text = normalize("NFC", text.strip())
    return text[1:] if unescape and text[:1] == "'" and _is_formula(text[1:]) else text


def clean_cells(cells: Sequence[str], *, unescape: bool) -> Iterable[str]:
    """Return the result of `clean_cell` for each cell."""
    joined_text = "\n".join(cells)  # One check of the column is faster than one per cell.
    if "'" not in joined_text and is_normalized("NFC", joined_text):
        return map(str.strip, cells)
    return (clean_cell(cell, unescape=unescape) for cell in cells)


def format_cell(value: object) -> str:
    """Return the text that a CSV file would contain for a workbook cell."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.15g}" if value % 1 or abs(value) > 1e18 else str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


def parse_cell(text: str) -> Hashable:
    """Return the value that `format_cell` formats as `text`, or else `text` itself.

    >>> [parse_cell(text) for text in ("1.5", "true", "09:30:00", "north")]
    [1.5, True, datetime.time(9, 30), 'north']
    """
    if (number := to_number(text)) is not None:
        return number
    for temporal_type in (date, datetime, time) if text[:1].isdigit() else ():
        with suppress(ValueError):
            if str(value := temporal_type.fromisoformat(text)) == text:
                return value
    return {"true": True, "false": False}.get(text, text)


def _is_formula(text: str) -> bool:
    """Return whether a spreadsheet would evaluate `text`, ignoring leading apostrophes."""
    return _FORMULA.match(text) is not None and to_number(text) is None
