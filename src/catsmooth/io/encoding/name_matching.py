"""Matching column names to variables, and detecting misspelled names and labels."""

import re
from collections.abc import Hashable, Sequence
from unicodedata import normalize
lazy from difflib import get_close_matches

from catsmooth.data.labels import strip_zero_fraction
from catsmooth.data.schema import Schema

INTEGER_PATTERN = re.compile(r"[0-9]{1,300}")
_DIGITS = re.compile(r"\d+")
_MIN_SIMILARITY = 0.8
# A variable can have thousands of levels, and the search for similar spellings is quadratic.
_MAX_LABEL_SEARCHES = 50


def normalize_key(key: Hashable) -> str:
    """Return the text of `key` without letter case, spaces or an integer's leading zeros.

    >>> [normalize_key(key) for key in ("01001", 1001.0, " New York")]
    ['1001', '1001', 'newyork']
    """
    text = strip_zero_fraction("".join(normalize("NFKC", str(key)).casefold().split()))
    return str(int(text)) if INTEGER_PATTERN.fullmatch(text) else text


def match_column_names(
    schema: Schema, names: Sequence[Hashable], *, skip_index: int | None = None
) -> dict[int, int]:
    """Return `{variable index: index in names}`, by ascending variable index.

    An exact name takes precedence over one that matches only approximately, as in letter case.
    The name at `skip_index` is not matched.
    """
    column_by_variable: dict[int, int] = {}
    for column_index, name in enumerate(names):
        index = None if column_index == skip_index else schema.name_lookup.find_name(name)
        if index is not None and (index not in column_by_variable or name == schema.names[index]):
            column_by_variable[index] = column_index
    return dict(sorted(column_by_variable.items()))


def find_misspelling(
    labels: Sequence[Hashable], candidates: Sequence[Hashable], *, are_column_names: bool = False
) -> tuple[Hashable, Hashable] | None:
    """Return the first of `labels` that looks like a misspelling of a candidate, and the candidate.

    Texts are compared after `normalize_key`. Those with different numbers, such as "Q1" and "Q10",
    are not similar.

    Args:
        are_column_names: Search all `labels` instead of the first `_MAX_LABEL_SEARCHES`, and treat
            an anagram as a misspelling. Among levels, anagrams such as "AL" and "LA" are common.

    >>> find_misspelling(["Q10", "aeg"], ["Q1", "age"], are_column_names=True)
    ('aeg', 'age')
    """
    candidates_by_numbers: dict[tuple[str, ...], dict[str, Hashable]] = {}
    for candidate in candidates:
        text = normalize_key(candidate)
        candidates_by_numbers.setdefault(tuple(_DIGITS.findall(text)), {})[text] = candidate
    for label in labels if are_column_names else labels[:_MAX_LABEL_SEARCHES]:
        text = normalize_key(label)
        candidate_by_text = candidates_by_numbers.get(tuple(_DIGITS.findall(text)), {})
        anagrams = [
            other
            for other in candidate_by_text
            if are_column_names and sorted(other) == sorted(text)
        ]
        if matches := anagrams or get_close_matches(text, candidate_by_text, 1, _MIN_SIMILARITY):
            return label, candidate_by_text[matches[0]]
    return None
