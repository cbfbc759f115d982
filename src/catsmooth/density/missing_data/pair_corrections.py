"""Corrections for strong two-way associations that a latent class model underfits.

A town and its region are an example.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, get_spans, get_start_offsets

# A pair is corrected if its deviance exceeds `_MIN_DEVIANCE + _DEVIANCE_PER_DEGREE * degrees`.
_DEVIANCE_PER_DEGREE = 2.0
_MIN_DEVIANCE = 20.0
_PSEUDOCOUNT = 0.25


class PairCorrection(NamedTuple):
    """Log factors `(parent levels, levels)` on one variable's probabilities, given its `parent`."""

    parent: int
    log_factors: Floats


def find_pair_corrections(
    indicators: csr_array, weighted_counts: Floats, fitted: Floats, sizes: tuple[int, ...]
) -> dict[int, PairCorrection]:
    """Return a correction for each variable that has a two-way table with a large deviance.

    The parent is the variable whose table exceeds the deviance threshold the most.

    Args:
        indicators: The one-hot encoding of the observed levels, `(rows, S)`.
        fitted: The latent class model's probability of each pair of levels, `(S, S)`.
    """
    offsets, level_spans = get_start_offsets(sizes), get_spans(sizes)

    def sum_by_pair(values: Floats) -> Floats:
        return np.add.reduceat(np.add.reduceat(values, offsets, axis=0), offsets, axis=1)

    observed = ((indicators.T * weighted_counts) @ indicators).toarray()
    expected = fitted * sum_by_pair(observed).repeat(sizes, axis=0).repeat(sizes, axis=1)
    log_ratios = np.log((observed + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT))
    deviances = 2 * sum_by_pair(observed * log_ratios)
    degrees = np.outer(np.array(sizes) - 1, np.array(sizes) - 1)
    excess = deviances - _DEVIANCE_PER_DEGREE * degrees - _MIN_DEVIANCE
    np.fill_diagonal(excess, 0)
    return {
        variable: PairCorrection(parent, log_ratios[level_spans[parent], level_spans[variable]])
        for variable, parent in enumerate(excess.argmax(axis=1).tolist())
        if excess[variable, parent] > 0
    }
