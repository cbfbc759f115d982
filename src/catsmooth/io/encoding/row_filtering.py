"""Removing rows that have zero weight, hold totals, or have missing values."""

from collections.abc import Hashable
from itertools import compress

import numpy as np

from catsmooth.arrays import Bools, Floats
from catsmooth.data.factors import Factor, FactorMatrix, stack_factors
from catsmooth.data.notes import Note, NoteKind
from catsmooth.data.observations import build_no_observations_error
from catsmooth.text import format_count


def compute_row_mask(
    factors: FactorMatrix,
    counts: Floats | None,
    weights: Floats | None,
    *,
    total_mask: Bools | None,
    missing_design_mask: Bools,
    drop_missing: bool,
    notes: list[str],
) -> Bools | None:
    """Return a mask of the rows to retain, or None if all are retained.

    Args:
        total_mask: The rows that hold totals of other rows, if any.
        missing_design_mask: The rows whose weight, stratum or cluster is missing.
        drop_missing: Remove the rows with any missing value, and append their number to `notes`.
    """
    if weights is None and total_mask is None and not drop_missing:
        return None
    row_mask = np.ones(len(factors.codes), bool) if weights is None else weights > 0
    if total_mask is not None:
        row_mask = row_mask & ~total_mask
        missing_design_mask = missing_design_mask & ~total_mask
    if drop_missing:
        incomplete_mask = np.zeros_like(row_mask)
        for labels, codes in zip(factors.labels, factors.codes.T, strict=True):
            if None in labels.values:
                incomplete_mask |= np.array([label is None for label in labels.values])[codes]
        dropped_mask = (incomplete_mask & row_mask) | missing_design_mask
        dropped_count = dropped_mask.sum() if counts is None else counts[dropped_mask].sum()
        if dropped_count:
            note = f"Dropped {format_count(dropped_count, 'row')} with missing values."
            notes.append(Note(NoteKind.DROPPED, note))
        row_mask &= ~dropped_mask
    if not row_mask.any():
        raise build_no_observations_error()
    return None if row_mask.all() else row_mask


def filter_rows(
    factors: FactorMatrix, row_mask: Bools
) -> tuple[FactorMatrix, list[tuple[Hashable, ...]]]:
    """Return the rows in `row_mask`, and for each column the labels that no longer occur.

    Those labels are removed from the factors, unless the column's dtype declares them.
    """
    columns, dropped_labels = [], []
    for labels, all_codes in zip(factors.labels, factors.codes.T, strict=True):
        codes = all_codes[row_mask]
        label_mask = np.zeros(len(labels.values), bool)
        if labels.is_declared:
            label_mask[:] = [label is not None for label in labels.values]
        label_mask[codes] = True
        unused_labels = compress(labels.values, ~label_mask)
        dropped_labels.append(tuple(label for label in unused_labels if label is not None))
        if not label_mask.all():
            labels = labels._replace(values=tuple(compress(labels.values, label_mask)))
            codes = (label_mask.cumsum() - 1)[codes]
        columns.append(Factor(labels, codes))
    return stack_factors(columns), dropped_labels
