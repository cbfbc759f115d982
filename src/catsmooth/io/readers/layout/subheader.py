"""Detecting subheaders: rows of question text, options, codes or units under the header.

A subheader differs from the rows below it in several columns, and resembles them in almost none.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

from catsmooth.data.labels import format_label_list, to_number
from catsmooth.errors import DataError, Option
from catsmooth.io.name_patterns import is_na_token
from catsmooth.io.readers.blocks import Row

_MAX_SUBHEADERS = 3
# A subheader has more than this many atypical cells for each typical one.
_MIN_ATYPICAL_RATIO = 10
_QUESTION_OR_CODE = re.compile(r".*[?\N{FULLWIDTH QUESTION MARK}]|[{\[].*[}\]]", re.DOTALL)


class _CellEvidence(Enum):
    """The result of comparing a cell with the cells below it."""

    TYPICAL = auto()
    INCONCLUSIVE = auto()
    DIFFERENT_TYPE = auto()  # Text above numbers, a question above answers, or the column's name.
    SINGLETON = auto()  # The value never recurs, although the other values repeat.
    SINGLETON_PHRASE = auto()  # A singleton with at least two more words than any other value.
    BLANK_IDENTIFIER = auto()  # The cell is blank, and every other row has a distinct value.
    BLANK = auto()  # The cell is the only blank in its column.


def count_subheaders(
    header: list[str], body: list[list[str]], rows: Sequence[Row], name: str
) -> int:
    """Return the number of initial rows of `body` that are subheaders.

    Args:
        rows: The rows of `body`, with their line numbers.

    Raises:
        DataError: If the first row could be either a subheader or data.
    """
    if len(header) < 2:
        return 0
    if _completes_header(header, body):
        return 1
    for count in range(min(_MAX_SUBHEADERS, len(body) - 1), 0, -1):
        data_rows = body[count:]
        evidence = (_collect_evidence(header, cells, data_rows) for cells in body[:count])
        if all(_is_subheader(row_evidence, len(data_rows)) for row_evidence in evidence):
            return count
    if len(body) > 4 and _is_ambiguous(_collect_evidence(header, body[0], body[1:]), len(body) - 1):
        raise DataError(
            f"{name}, line {rows[0].line} ({format_label_list(body[0])}) is unlike the rows below "
            "it. If it is a second header or a row of units, pass ",
            Option("skip_after_header", 1),
            "; if it is data, ",
            Option("skip_after_header", 0),
            ".",
        )
    return 0


def _completes_header(header: list[str], body: list[list[str]]) -> bool:
    """Return whether `body[0]` has no row label, and distinguishes duplicate names in `header`."""
    names = list(filter(None, header))
    if len(set(names)) == len(names) or len(body) < 2 or body[0][0] or not all(body[0][1:]):
        return False
    has_distinct_pairs = len(set(zip(header, body[0], strict=True))) == len(header)
    return has_distinct_pairs and all(row[0] for row in body[1:])


def _is_subheader(evidence: Counter[_CellEvidence], data_row_count: int) -> bool:
    """Return whether a row with this `evidence` is certainly not data."""
    different_type_count = evidence[_CellEvidence.DIFFERENT_TYPE]
    blank_identifier_count = evidence[_CellEvidence.BLANK_IDENTIFIER]
    singleton_count = evidence[_CellEvidence.SINGLETON] + evidence[_CellEvidence.SINGLETON_PHRASE]
    blank_count = blank_identifier_count + evidence[_CellEvidence.BLANK]
    atypical_count = different_type_count + singleton_count + blank_count
    if atypical_count <= _MIN_ATYPICAL_RATIO * evidence[_CellEvidence.TYPICAL]:
        return False
    if different_type_count > 1:
        return True
    if data_row_count <= 2:
        return False
    if different_type_count and blank_count:
        return True
    # A rare answer is also a singleton, so two singletons are required.
    return different_type_count + blank_identifier_count > 0 and singleton_count > 1


def _is_ambiguous(evidence: Counter[_CellEvidence], data_row_count: int) -> bool:
    """Return whether a row with this `evidence` is too unusual to be accepted as data."""
    if evidence[_CellEvidence.TYPICAL]:
        return False
    phrase_count = evidence[_CellEvidence.SINGLETON_PHRASE]
    singleton_count = evidence[_CellEvidence.SINGLETON] + phrase_count
    # A column's singleton falls in this row with probability about 1 / data_row_count.
    if singleton_count > 1 and (phrase_count or data_row_count**singleton_count > 1000):
        return True
    if evidence[_CellEvidence.DIFFERENT_TYPE] and (singleton_count or data_row_count > 4):
        return True
    return bool(evidence[_CellEvidence.BLANK_IDENTIFIER] and singleton_count)


def _collect_evidence(
    header: list[str], cells: list[str], data_rows: list[list[str]]
) -> Counter[_CellEvidence]:
    """Return the count of each kind of evidence in `cells`, stopping once the row must be data."""
    evidence: Counter[_CellEvidence] = Counter()
    for index, cell in enumerate(cells):
        name = header[index] if index else header[index] or "row"  # The corner is often blank.
        evidence[_compare_cell(name, cell, [row[index] for row in data_rows])] += 1
        if evidence[_CellEvidence.TYPICAL] > len(cells) / _MIN_ATYPICAL_RATIO:
            break
    return evidence


def _compare_cell(name: str, cell: str, column: list[str]) -> _CellEvidence:
    """Return how `cell` compares with `column`, the cells below it in the column `name`."""
    values = [value for value in column if value and not is_na_token(value)]
    levels = set(values)
    has_missing = len(values) < len(column)
    if not cell:
        if has_missing:
            return _CellEvidence.INCONCLUSIVE
        is_identifier = len(levels) == len(values) > 2
        return _CellEvidence.BLANK_IDENTIFIER if is_identifier else _CellEvidence.BLANK
    if cell in column:
        # A checkbox column has one label, which its subheader contains too.
        if len(levels) == 1 and has_missing:
            return _CellEvidence.INCONCLUSIVE if name else _CellEvidence.DIFFERENT_TYPE
        return _CellEvidence.TYPICAL
    if is_na_token(cell):
        means_no_unit = not cell.strip("-\N{EN DASH}\N{EM DASH}") and not has_missing
        return _CellEvidence.DIFFERENT_TYPE if means_no_unit else _CellEvidence.INCONCLUSIVE
    if _is_quantity(cell) or (cell[0].isdigit() and " " not in cell):
        return _CellEvidence.TYPICAL
    is_name = not name or _normalize_name(cell) == _normalize_name(name)
    is_question = _QUESTION_OR_CODE.fullmatch(cell) and not any(
        map(_QUESTION_OR_CODE.fullmatch, levels)
    )
    is_categorical = 4 * len(levels) <= 3 * len(values)
    is_sentence = is_categorical and len(cell) > 15 + 2 * max(map(len, levels), default=len(cell))
    if is_name or is_question or is_sentence or (values and all(map(_is_quantity, levels))):
        return _CellEvidence.DIFFERENT_TYPE
    if not values or not is_categorical:
        return _CellEvidence.INCONCLUSIVE
    is_phrase = cell.count(" ") > 1 + max(level.count(" ") for level in levels)
    return _CellEvidence.SINGLETON_PHRASE if is_phrase else _CellEvidence.SINGLETON


def _is_quantity(cell: str) -> bool:
    """Return whether `cell` is a number, a date, a time or a range."""
    is_mostly_digits = cell[0].isdigit() and sum(map(str.isalpha, cell)) <= min(3, len(cell) / 4)
    return is_mostly_digits or to_number(cell) is not None


def _normalize_name(text: str) -> str:
    """Return the letters and digits of `text`, case-folded."""
    return "".join(filter(str.isalnum, text)).casefold()
