"""Formatting of labels, numbers and tables as text."""

import math
import unicodedata
from collections.abc import Sequence
from typing import SupportsFloat

lazy from prettytable import PrettyTable


def format_label(value: object) -> str:
    """Return a level or a name as one line of text, with control characters escaped."""
    text = "(missing)" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text
    )


def format_count(number: SupportsFloat, noun: str) -> str:
    """Return a count with its singular or plural noun, such as "1,200 rows"."""
    return f"{float(number):,.0f} {noun}{'' if number == 1 else 's'}"


def format_large_integer(value: int) -> str:
    """Return an integer with thousands separators, or from 10^15 in scientific notation."""
    if value < 10**15:
        return f"{value:,}"
    exponent, digits = divmod(math.log10(value), 1)
    return f"{10**digits:.2f}e+{exponent:.0f}"


def align_columns(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Return the lines of a table. The first `left` columns are left-aligned, the rest right.

    >>> align_columns([["vote", "count"], ["no", "120"]], left=1)
    ['vote  count', 'no      120']
    """
    table = PrettyTable(header=False, border=False, padding_width=0, right_padding_width=2)
    table.add_rows([list(row) for row in rows])
    for index, name in enumerate(table.field_names):
        table.align[name] = "l" if index < left else "r"
    return [line.rstrip() for line in table.get_string().split("\n")] if rows else []
