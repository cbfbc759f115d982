"""Smoothed marginal proportions of one variable.

The functions take `totals` from `TrainingRows.sum_by_state`: the count, the weighted count and the
sum of squared weights of each level.
"""

import numpy as np

from catsmooth.arrays import Floats

# Candidate amounts to subtract from each observed count. A negative discount is a pseudocount.
_DISCOUNTS = np.array([0.9, 0.7, 0.5, 0.25, 0, -0.25, -0.5, -1, -2, -4, -8, -16, -64])[:, None]
_WINDOW_WIDTHS = 1, 2, 3, 5, 9, 17, 33, 65, 129, 257, 513, 1025, 2049
# Limited translation: smoothing moves no count by more than this many standard errors.
_MAX_SHIFT = 1.5
_MIN_PROPORTION = 1e-15


def compute_pseudocount_proportions(totals: Floats) -> Floats:
    """Return proportions with half an observation added to each level, at its typical weight."""
    _, weighted_counts, squared_weights = totals
    weights = np.ones(len(weighted_counts))
    np.divide(squared_weights, weighted_counts, out=weights, where=weighted_counts > 0)
    return _to_positive_proportions(weighted_counts + 0.5 * weights)


def compute_smoothed_proportions(totals: Floats, ordinal_size: int) -> Floats:
    """Return the mean of several smoothed estimates, weighted by leave-one-out likelihood.

    Args:
        ordinal_size: The number of leading levels that are ordered.
    """
    counts, weighted_counts, squared_weights = totals
    if len(counts) <= 2:
        return compute_pseudocount_proportions(totals)
    if ordinal_size > 2:
        candidates, log_likelihoods = _smooth_ordinal(counts, ordinal_size)
    else:
        candidates, log_likelihoods = _smooth_by_discounting(counts)
    # The log-likelihoods are halved to allow for the noise of cross-validation.
    candidate_weights = np.exp((log_likelihoods - log_likelihoods.max()) / 2)
    smoothed = candidate_weights @ candidates * (counts.sum() / candidate_weights.sum())
    max_shifts = _MAX_SHIFT * np.sqrt(counts + 1)
    smoothed = np.clip(smoothed, counts - max_shifts, counts + max_shifts)
    mean_weights = np.ones(len(counts))
    np.divide(weighted_counts, counts, out=mean_weights, where=squared_weights > 0)
    return _to_positive_proportions(smoothed * mean_weights)


def _to_positive_proportions(counts: Floats) -> Floats:
    """Return `counts` normalized to sum to 1, with zeros raised to `_MIN_PROPORTION`."""
    proportions = np.maximum(counts / counts.sum(), _MIN_PROPORTION)
    return proportions / proportions.sum()


def _smooth_by_discounting(counts: Floats) -> tuple[Floats, Floats]:
    """Return the proportions under each of `_DISCOUNTS`, and their leave-one-out log-likelihoods.

    Observed levels are proportional to `count - discount`. Unobserved levels divide the
    Good-Turing estimate equally, but none gets more than a level that was observed once.
    """
    observed_mask, repeated_counts = counts > 0, counts[counts > 1]
    totals = counts.sum() - _DISCOUNTS * observed_mask.sum()
    # The likelihood is conditional on the held-out level occurring among the other observations.
    held_out_probabilities = (repeated_counts - 1 - _DISCOUNTS) / np.maximum(totals - 1, 1e-9)
    log_likelihoods = np.log(held_out_probabilities) @ repeated_counts
    singleton_count = (counts == 1).sum()
    unobserved_odds = (singleton_count + 0.5) / (counts.sum() - singleton_count + 0.5)
    odds_per_level = unobserved_odds / max(1, (~observed_mask).sum())
    proportions = np.where(
        observed_mask,
        (counts - _DISCOUNTS) / totals,
        np.minimum(odds_per_level, (1 - _DISCOUNTS) / totals),
    )
    return proportions / proportions.sum(axis=1, keepdims=True), log_likelihoods


def _smooth_ordinal(counts: Floats, ordinal_size: int) -> tuple[Floats, Floats]:
    """Return triangular-kernel estimates of the proportions, and leave-one-out log-likelihoods.

    Each window width is tried with a small and a large pseudocount. The ends are reflected.
    """
    candidates, log_likelihoods = [], []
    for width in (width for width in _WINDOW_WIDTHS if width <= ordinal_size / 2):
        padded = np.pad(counts[:ordinal_size], width - 1, mode="symmetric")
        smoothed = counts.copy()
        smoothed[:ordinal_size] = _compute_moving_mean(_compute_moving_mean(padded, width), width)
        self_weights = np.ones(len(counts))
        self_weights[:ordinal_size] = 1 / width
        # Near an end, the reflection of an observation also falls inside its window.
        reflected_weights = np.maximum(width - 1 - 2 * np.arange(ordinal_size), 0) / width**2
        self_weights[:ordinal_size] += reflected_weights + reflected_weights[::-1]
        held_out_counts = np.maximum(smoothed - self_weights, 0)
        for pseudocount in (1 / len(counts), 0.5 / width):
            total = counts.sum() + pseudocount * len(counts)
            candidates.append((smoothed + pseudocount) / total)
            log_likelihoods.append(counts @ np.log((held_out_counts + pseudocount) / (total - 1)))
    return np.array(candidates), np.array(log_likelihoods)


def _compute_moving_mean(values: Floats, width: int) -> Floats:
    """Return the mean of each complete window of `width` consecutive values."""
    sums = np.concatenate([[0], np.cumsum(values)])
    return np.maximum(sums[width:] - sums[:-width], 0) / width
