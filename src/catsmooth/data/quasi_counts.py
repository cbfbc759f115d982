"""Quasi-Poisson counts: weighted counts rescaled so that each variance is about equal to its mean.

A cell's weighted count is modeled as a Poisson count times a dispersion, which is approximately
the typical weight in that cell. A single effective sample size for the whole table would discard
the information in cells that have many small weights.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, GroupSum, Ints, sum_by_index
from catsmooth.data.design_effects import estimate_design_effects
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations

# Prior sample sizes. With this many observations, a marginal cell's effect on the typical weight,
# or on the variation of the weights, is shrunk halfway to zero.
_MEAN_PRIOR_SIZE = 5.0
_RATIO_PRIOR_SIZE = 30.0
_MAX_DESIGN_EFFECT_OUTCOMES = 4
# Smaller weights would overflow a cell's offset.
_MIN_RELATIVE_WEIGHT = 1e-20
_TINY = 1e-300  # This guards against division by zero.


class QuasiCounts(NamedTuple):
    """The quasi-counts of a table. All arrays have the shape `(subgroup_count, outcome_count)`.

    Attributes:
        counts: The weighted counts times `scales`. Their variances are about equal to their means.
        scales: The reciprocal of each cell's dispersion.
        observation_counts: The unweighted counts.
    """

    counts: Floats
    scales: Floats
    observation_counts: Floats


def compute_quasi_counts(
    observations: Observations, cell_index: Ints, shape: tuple[int, int], cell_codes: Sequence[Ints]
) -> QuasiCounts:
    """Return the quasi-counts of a table of subgroups by outcomes.

    Args:
        cell_index: Each distinct row's flat index in `shape`, or -1 if it is in no cell.
        cell_codes: Each variable's code in every cell of the table. They broadcast to `shape`.
    """
    entries = ObservationGroups.from_observations(observations)
    cell_by_entry = cell_index[entries.row]
    sum_entries = GroupSum(cell_by_entry, shape[0] * shape[1])

    def sum_by_cell(values: Floats) -> Floats:
        return sum_entries(values * entries.count)

    counts = sum_by_cell(np.ones(1))
    count_table = counts.reshape(shape)
    if observations.weights is None:
        return QuasiCounts(count_table, np.ones(shape), count_table)

    weights = np.maximum(entries.weight, _MIN_RELATIVE_WEIGHT * entries.weight.max())
    weighted_counts, squared_weights = sum_by_cell(weights), sum_by_cell(weights**2)
    margins = [np.broadcast_to(codes, shape).ravel().astype(np.int64) for codes in cell_codes]
    # The typical weight of a cell is its smoothed geometric mean weight.
    log_scales = -_smooth_cell_means(margins, sum_by_cell(np.log(weights)), counts)
    scales = np.exp(log_scales - log_scales.max())
    # Variation of the weights within a cell adds to its dispersion, as in Kish's design effect.
    scales /= _smooth_cell_ratios(
        margins, squared_weights * scales**2, weighted_counts * scales, counts
    )
    design_effects = _estimate_outcome_design_effects(observations, cell_by_entry, count_table)
    scales = scales.reshape(shape) / design_effects[:, None]
    return QuasiCounts(weighted_counts.reshape(shape) * scales, scales, count_table)


def _estimate_outcome_design_effects(
    observations: Observations, cell_by_entry: Ints, count_table: Floats
) -> Floats:
    """Return each subgroup's design effect, averaged over the most frequent outcomes."""
    subgroup_count, outcome_count = count_table.shape
    subgroup_index, outcome_index = np.divmod(cell_by_entry, outcome_count)
    outcomes_by_frequency = np.argsort(-count_table.sum(axis=0), kind="stable")
    outcomes = outcomes_by_frequency[: min(outcome_count - 1, _MAX_DESIGN_EFFECT_OUTCOMES)]
    indicators = [(outcome_index == outcome) * 1.0 for outcome in outcomes]
    return estimate_design_effects(observations, subgroup_index, subgroup_count, indicators)


def _smooth_cell_means(margins: Sequence[Ints], totals: Floats, counts: Floats) -> Floats:
    """Return `totals / counts` for every cell, fitted by shrunken main effects and interactions.

    The unsmoothed mean weight of a cell would make its precision depend on its count, which would
    bias the estimate. `margins` holds each variable's code in every cell.
    """
    pair_margins = [
        np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
        for first, second in itertools.combinations(margins, 2)
    ]
    means = np.full(len(counts), totals.sum() / counts.sum())
    for terms in (margins, margins, pair_margins):
        residuals, step = totals - counts * means, np.zeros(len(counts))
        # All terms are fitted to the same residuals, so the column order has no effect.
        for level_index in terms:
            level_counts = sum_by_index(level_index, counts)
            effects = sum_by_index(level_index, residuals) / (level_counts + _MEAN_PRIOR_SIZE)
            step += effects[level_index]
        # The terms are correlated, so the step is shortened by a least-squares line search.
        means += step * np.minimum(1.0, residuals @ step / (counts @ step**2 + _TINY))
    return means


def _smooth_cell_ratios(
    margins: Sequence[Ints], numerators: Floats, denominators: Floats, counts: Floats
) -> Floats:
    """Return `numerators / denominators` for every cell, fitted by shrunken multiplicative effects.

    Three damped passes of proportional fitting give the main effects, and one gives cell effects.
    """
    ratios = np.ones(len(counts))
    for terms in (margins, margins, margins, [np.arange(len(counts))]):
        ratios *= numerators.sum() / (denominators @ ratios)
        fitted = denominators * ratios
        for level_index in terms:
            observed_sums, fitted_sums, level_counts = (
                sum_by_index(level_index, values) + _TINY for values in (numerators, fitted, counts)
            )
            damping = level_counts / (level_counts + _RATIO_PRIOR_SIZE) / len(terms) ** 0.5
            ratios *= ((observed_sums / fitted_sums) ** damping)[level_index]
    return ratios
