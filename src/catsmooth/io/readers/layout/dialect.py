"""Detecting the delimiter and the quoting conventions of a text file."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from catsmooth.errors import DataError, Option
from catsmooth.io.readers.blocks import Row
from catsmooth.io.readers.layout.footer import drop_trailing_notes

_QUOTED_FIELD = rb'"[^"\n]*"'
_QUOTED_ROW = re.compile(rb'(?:%s[,;\t ])*+"[^"\n]+"\r?\n' % _QUOTED_FIELD)
_UNQUOTED_NA = re.compile(rb"[,;\t \n]NA[,;\t \r\n]")
# The letters that R writes without quotes. "e" occurs in scientific notation.
_R_UNQUOTED_TOKENS = {b"NA", b"NaN", b"Inf", b"TRUE", b"FALSE", b"e"}
_ARFF_HEADER = re.compile(r"(?:\s*%.*\n)*\s*@relation\s", re.IGNORECASE)
_PREFIX_LENGTH = 1 << 16


def has_quoted_header(sample: bytes) -> bool:
    """Return whether the first row is fully quoted and the second is not, as catsmooth writes."""
    header = _QUOTED_ROW.match(sample)
    return header is not None and not re.match(b'"[^"]', sample[header.end() :])


def has_unquoted_na(sample: bytes) -> bool:
    """Return whether the file quotes all text, as R does, and contains an unquoted NA.

    Such an NA is a missing value, and not a label such as the country code of Namibia.
    """
    header = _QUOTED_ROW.match(sample)
    if header is None or b'"NA"' in sample or not _UNQUOTED_NA.search(sample):
        return False
    body = sample[header.end() : _PREFIX_LENGTH].rpartition(b"\n")[0]
    unquoted_tokens = re.findall(rb"[A-Za-z]+", re.sub(_QUOTED_FIELD, b"", body))
    return b'"' in body and _R_UNQUOTED_TOKENS.issuperset(unquoted_tokens)


def check_not_arff(text: str, name: str) -> None:
    """Raise `DataError` if `text` is the start of a Weka ARFF file."""
    if not _ARFF_HEADER.match(text):
        return
    if data_marker := re.search(r"^\s*@data", text, re.IGNORECASE | re.MULTILINE):
        raise DataError(
            f"{name} is an ARFF file. Save it as CSV, or read its rows without their names: ",
            Option("skip", text.count("\n", 0, data_marker.end()) + 1),
            " ",
            Option("header", False),
            " ",
            Option("missing", "?"),
            ".",
        )


def detect_delimiter(split_head: Callable[[str], Sequence[Row]], text: str, name: str) -> str:
    """Return the delimiter that splits the most rows into the same number of fields.

    Args:
        split_head: Returns the first rows, split on a given delimiter.
        text: The start of the file.
    """
    scores = {
        delimiter: _score_split(split_head(delimiter)) for delimiter in ",\t;|" if delimiter in text
    }
    best = max("\t;,|", key=lambda delimiter: scores.get(delimiter, (0, 0)))
    if "\t" in scores and scores["\t"][0] == scores[best][0]:
        best = "\t"  # Fields contain commas far more often than tabs.
    if scores.get(best, (0, 0))[0]:
        return best
    return " " if " " in text and _is_space_delimited(split_head(" "), text, name) else ","


def _score_split(rows: Sequence[Row]) -> tuple[int, int]:
    """Return the number of rows that have the modal field count above 1, and that field count."""
    widths = Counter(len(row.cells) for row in drop_trailing_notes(rows))
    score = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    # A character that most rows lack is part of the labels of a single column.
    return score if 2 * score[0] >= widths.total() else (0, 0)


def _is_space_delimited(rows: Sequence[Row], text: str, name: str) -> bool:
    """Return whether spaces separate columns, rather than the words of one column's labels."""
    if len(rows) < 2:
        return False
    header_width, *widths = (len(row.cells) - (not row.cells[-1]) for row in rows)
    is_aligned = len(re.findall(r'" +"|\S {2,}\S', text[:_PREFIX_LENGTH])) > len(rows) / 2
    if len(set(widths)) == 1 and header_width > 1 and widths[0] - header_width in (0, 1):
        return is_aligned or header_width > 2 or not name.lower().endswith(".csv")
    if is_aligned:
        raise DataError(
            f"{name} is a printed table, such as R's ftable: spaces line it up, and its rows have "
            "different numbers of fields. Save it with one row for each cell, in R by "
            "write.csv(as.data.frame(table)), and name the counts with ",
            Option("counts"),
            ". If it is one column, pass ",
            Option("delimiter", ","),
            ".",
        )
    return False
