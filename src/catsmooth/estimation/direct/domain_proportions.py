"""The ratio (Hájek) estimator of domain proportions, with its design variance.

With `T_c` the weighted total of a cell and `T_g` that of its subgroup, `p = T_c / T_g`. If `V` is
the design covariance of the totals, Taylor linearization gives

    Var(p) = (V_cc - 2 p V_cg + p^2 V_gg) / T_g^2.

With replicate weights, `Var(p) = sum_r scale_r (p_r - p)^2`. Both are computed from a sparse matrix
`D` of centered PSU totals with `D'D = V`, so `V` is never formed.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.design_covariance import estimate_cell_covariance
from catsmooth.data.design_effects import compute_kish_sizes
from catsmooth.data.observations import Observations


class DomainProportions(NamedTuple):
    """Direct estimates of proportions, as `(subgroup_count, outcome_count)` arrays.

    Attributes:
        proportion: The weighted proportions. They are NaN in a subgroup with no observations.
        standard_error: Their design-based standard errors, which are NaN in the same cells.
        count: The unweighted number of observations.
        effective_size: The size of the simple random sample with the same standard error. Where the
            standard error is zero, it is Kish's effective size.
        degrees_of_freedom: The degrees of freedom of the entire design.
    """

    proportion: Floats
    standard_error: Floats
    count: Floats  # type: ignore[assignment]  # It hides tuple.count.
    effective_size: Floats
    degrees_of_freedom: float


def estimate_domain_proportions(
    observations: Observations, row_cells: Ints, subgroup_count: int, outcome_count: int
) -> DomainProportions:
    """Return weighted proportions and their standard errors, treating subgroups as domains.

    Args:
        row_cells: Each distinct row's `subgroup * outcome_count + outcome`, or a negative number to
            exclude the row.

    >>> from catsmooth.io.encoding.training import read_observations
    >>> observations = read_observations(["no", "yes"], counts=[8, 2])
    >>> cells = observations.codes[:, 0]
    >>> proportions, standard_errors, *_ = estimate_domain_proportions(observations, cells, 1, 2)
    >>> proportions.tolist(), standard_errors.round(4).tolist()
    ([[0.8, 0.2]], [[0.1333, 0.1333]])
    """
    row_cells = row_cells.astype(np.intp)
    cell_count = subgroup_count * outcome_count
    included_mask = row_cells >= 0

    def sum_by_cell(values: Floats) -> Floats:
        sums = sum_by_index(row_cells[included_mask], values[included_mask], cell_count)
        return sums.reshape(subgroup_count, outcome_count)

    counts = sum_by_cell(observations.counts)
    cell_totals = sum_by_cell(observations.weighted_counts)
    squared_weight_sums = sum_by_cell(observations.squared_weight_sums)
    centered_totals, degrees_of_freedom = estimate_cell_covariance(
        observations, row_cells, cell_count
    )
    subgroup_totals = cell_totals.sum(axis=1, keepdims=True)
    replicate_scales = None if observations.design is None else observations.design.scales
    variance: Floats
    with np.errstate(divide="ignore", invalid="ignore"):
        p = cell_totals / subgroup_totals
        if replicate_scales is None:
            variance = _compute_residual_variance(centered_totals, p) / subgroup_totals**2
        else:
            variance = _compute_replicate_variance(centered_totals, replicate_scales, cell_totals)
        variance = np.where(variance > 1e-14 * p**2, variance, 0)  # Remove rounding error.
        variance = np.where(subgroup_totals > 0, variance, np.nan)
        kish_size = compute_kish_sizes(
            subgroup_totals, squared_weight_sums.sum(axis=1, keepdims=True)
        )
        effective_size = np.where(variance > 0, p * (1 - p) / variance, kish_size)
    return DomainProportions(p, np.sqrt(variance), counts, effective_size, degrees_of_freedom)


def _compute_residual_variance(centered_totals: csr_array, p: Floats) -> Floats:
    """Return the variance of `T_c - p T_g`, as `sum (d_c - p d_g)^2` over the rows `d` of `D`.

    `d_g` is the sum of `d` over the cells of the subgroup that contains cell `c`.
    """
    subgroup_count, outcome_count = p.shape
    entries = centered_totals.tocoo()
    cell_index, d_c = entries.col, entries.data
    row_subgroup_keys = entries.row.astype(np.int64) * subgroup_count + cell_index // outcome_count
    distinct_keys, key_index = np.unique(row_subgroup_keys, return_inverse=True)
    d_g = sum_by_index(key_index, d_c)
    # Start as if every d_c were 0, and then correct for the stored entries.
    subgroup_term = (
        p**2 * sum_by_index(distinct_keys % subgroup_count, d_g**2, subgroup_count)[:, None]
    )
    corrections = d_c * (d_c - 2 * p.ravel()[cell_index] * d_g[key_index])
    variance = subgroup_term + sum_by_index(cell_index, corrections, p.size).reshape(p.shape)
    return np.where(variance > 1e-13 * subgroup_term, variance, 0)


def _compute_replicate_variance(
    centered_totals: csr_array, scales: Floats, cell_totals: Floats
) -> Floats:
    """Return `sum_r scale_r (p_r - p)^2`, omitting any replicate that empties the subgroup."""
    subgroup_totals = cell_totals.sum(axis=1, keepdims=True)
    variance = np.zeros(cell_totals.shape)
    for replicate in np.flatnonzero(scales):
        change = centered_totals[[replicate]].toarray().reshape(cell_totals.shape) / np.sqrt(
            scales[replicate]
        )
        replicate_totals = subgroup_totals + change.sum(axis=1, keepdims=True)
        squares = ((cell_totals + change) / replicate_totals - cell_totals / subgroup_totals) ** 2
        variance += scales[replicate] * np.where(
            np.abs(replicate_totals) > 1e-12 * subgroup_totals, squares, 0
        )
    return variance
