"""Deduplication of query rows, so that each distinct row is scored only once."""

from collections.abc import Sequence
from typing import Any

from catsmooth.arrays import Ints
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.schema import UNSEEN

type RowIndexer = Any
"""An index along the first axis of an array: an integer array or a slice."""

# Smaller queries are scored as they are.
_MIN_DEDUPLICATED_ROWS = 256


def deduplicate_query_rows(codes: Ints, level_counts: Sequence[int]) -> tuple[Ints, RowIndexer]:
    """Return the rows to score, and an index that maps their results back to the rows of `codes`.

    `codes` may contain the negative codes `ABSENT` and `UNSEEN`.
    """
    if len(codes) < _MIN_DEDUPLICATED_ROWS:
        return codes, slice(None)
    # `UNSEEN` is the lowest code. Unsigned addition wraps around, and so maps it to 0.
    offset = -UNSEEN
    shifted = codes.astype(f"u{codes.itemsize}") + offset
    distinct, inverse = deduplicate_rows(shifted, [count + offset for count in level_counts])
    return distinct.astype(codes.dtype) - offset, inverse
