"""Selecting, matching and deduplicating the rows of a `Query`."""

import numpy as np

from catsmooth.arrays import Ints
from catsmooth.data.distinct import deduplicate_rows, find_row_indices, group_by_keys
from catsmooth.data.factors import get_code_dtype
from catsmooth.data.schema import ABSENT, Schema
from catsmooth.io.encoding.queries import Query


def take_rows(query: Query, row_indices: Ints | slice) -> Query:
    """Return the rows of `query` at `row_indices`."""
    return Query(query.codes[row_indices], query.numbers[row_indices])


def find_matching_rows(reference: Query, query: Query) -> Ints:
    """Return the index of the row of `reference` that equals each row of `query`, or -1."""
    all_numbers = np.concatenate([reference.numbers, query.numbers])
    ranks = [np.unique(column, return_inverse=True)[1] for column in all_numbers.T]
    keys = np.column_stack([np.concatenate([reference.codes, query.codes]), *ranks])
    reference_count = len(reference.codes)
    return find_row_indices(keys[:reference_count], keys[reference_count:])


def find_distinct_rows(query: Query, schema: Schema) -> tuple[Ints, Ints]:
    """Return the first index of each distinct row, and each row's index among the distinct rows.

    The distinct rows are in the same order as in `Observations`.
    """
    shifted_codes = query.codes.astype(get_code_dtype(max(schema.level_counts) - ABSENT))
    shifted_codes += -ABSENT  # The type is unsigned, so ABSENT wraps around to 0.
    _, distinct_index = deduplicate_rows(
        shifted_codes, [size - ABSENT for size in schema.level_counts]
    )
    return group_by_keys(distinct_index, *query.numbers.T)
