"""The design-based covariance of weighted totals, as a sparse square-root factor.

Primary sampling units (PSUs) are treated as drawn with replacement within strata, as in R's
`survey`. With sampling fractions `f_h`, the covariance of stratum `h` is multiplied by `1 - f_h`.
Without a design, each observation is a PSU and there is one stratum.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from catsmooth.arrays import Floats, Ints, Sparse, sum_by_index
from catsmooth.data.design import SurveyDesign
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations


class DesignCovariance(NamedTuple):
    """The covariance of weighted totals, on the scale of `Observations.weighted_counts`.

    Attributes:
        matrix: A factor such that the covariance is `matrix.T @ matrix`. It has a column for each
            total, and at most one row for each PSU or replicate.
        degrees_of_freedom: The degrees of freedom of the covariance estimate.
    """

    matrix: Sparse
    degrees_of_freedom: float


def estimate_cell_covariance(
    observations: Observations, cell_index: Ints, cell_count: int
) -> DesignCovariance:
    """Return the covariance of the weighted counts of the cells of a table.

    `cell_index` gives the cell of each distinct row, and is negative for a row in no cell.
    """
    row_indices = np.flatnonzero(cell_index >= 0)
    indicators = csr_array(
        (np.ones(len(row_indices)), (row_indices, cell_index[row_indices])),
        (len(cell_index), cell_count),
    )
    return estimate_covariance_from_rows(observations, indicators)


def estimate_covariance_from_rows(
    observations: Observations, values: Floats | Sparse
) -> DesignCovariance:
    """Return the covariance of the weighted totals of `(distinct_row_count, k)` values."""
    return estimate_covariance_from_groups(
        observations, csr_array(values)[ObservationGroups.from_observations(observations).row]
    )


def estimate_covariance_from_groups(observations: Observations, values: Sparse) -> DesignCovariance:
    """Return the covariance of the weighted totals of `(observation_group_count, k)` values."""
    entries = ObservationGroups.from_observations(observations)
    entry_count, weighted_counts = len(entries.row), entries.weight * entries.count
    design = observations.design
    if design is None:
        design = SurveyDesign(
            np.zeros(entry_count, np.intp), None, np.array([observations.sample_size])
        )

    if design.replicates is not None and design.scales is not None:
        weighted_values = values.multiply(weighted_counts[:, None])
        # Each replicate's totals minus the full-sample totals, `(replicate_count, k)`.
        differences = (weighted_values.T @ (design.replicates - 1)).T
        matrix = csr_array(np.sqrt(design.scales)[:, None] * differences)
        return DesignCovariance(matrix, design.degrees_of_freedom)

    block_index, block_strata, psu_counts = _assign_psu_blocks(design, entries.count)
    if design.sampling_fractions is not None:
        weighted_counts = weighted_counts * np.sqrt(1 - design.sampling_fractions)[design.stratum]
    block_weights = csr_array(
        (weighted_counts, (block_index, np.arange(entry_count))), (len(psu_counts), entry_count)
    )
    totals = block_weights @ values
    order = block_strata.argsort(kind="stable")
    matrix = _build_contrasts(totals[order], psu_counts[order], block_strata[order], design.sizes)
    return DesignCovariance(matrix, max(design.degrees_of_freedom, 1.0))


def is_clustered(observations: Observations) -> bool:
    """Return whether the design has clusters, or replicate weights, which may encode them."""
    design = observations.design
    return design is not None and (design.cluster is not None or design.replicates is not None)


def _assign_psu_blocks(design: SurveyDesign, counts: Floats) -> tuple[Ints, Ints, Floats]:
    """Return each entry's block, and each block's stratum and number of PSUs.

    A block is a set of PSUs with equal totals: one cluster, or the `counts` identical observations
    of an unclustered entry. Each stratum has one more block for its PSUs that have no entry.
    """
    if design.cluster is None:
        block_index, strata, psu_counts = np.arange(len(counts)), design.stratum, counts
    else:
        _, first_indices, block_index = np.unique(
            design.cluster, return_index=True, return_inverse=True
        )
        strata, psu_counts = design.stratum[first_indices], np.ones(len(first_indices))
    absent_counts = design.sizes - sum_by_index(strata, psu_counts, len(design.sizes))
    strata = np.append(strata, np.flatnonzero(absent_counts > 0))
    return block_index, strata, np.append(psu_counts, absent_counts[absent_counts > 0])


def _build_contrasts(
    totals: Sparse, psu_counts: Floats, strata: Ints, stratum_sizes: Floats
) -> Sparse:
    """Return `M` such that `M'M = sum_h n_h / (n_h - 1) sum_i (t_i - mean_h)(t_i - mean_h)'`.

    Here `t_i` holds the totals of PSU `i`, and stratum `h` has `n_h = stratum_sizes[h]` PSUs.
    Subtracting the stratum means would make the matrix dense. Instead, adjacent blocks of PSUs are
    merged in pairs. Merging blocks of `a` and `b` PSUs adds `ab / (a + b)` times the squared
    difference of their means to the sum of squares, and that difference is sparse.

    Args:
        totals: The totals of each block, sorted by `strata`.
    """
    # The mean of a stratum with one PSU is not estimable, so its total is used uncentered.
    contrasts = [totals[np.flatnonzero(stratum_sizes[strata] == 1)]]
    while True:
        rank_in_stratum = np.arange(len(strata)) - strata.searchsorted(strata)
        left_mask = rank_in_stratum % 2 == 0
        right_index = np.flatnonzero(~left_mask)
        if not len(right_index):
            return csr_array(vstack(contrasts, format="csr"))
        left_index, pair_count = right_index - 1, len(right_index)
        a, b = psu_counts[left_index], psu_counts[right_index]
        n = stratum_sizes[strata[right_index]]
        scale = np.sqrt(n / (n - 1) * a * b / (a + b))
        indices = np.tile(np.arange(pair_count), 2), np.append(left_index, right_index)
        coefficients = np.append(scale / a, -scale / b)
        contrasts.append(csr_array((coefficients, indices), (pair_count, len(strata))) @ totals)

        merged_index = np.cumsum(left_mask) - 1
        totals = csr_array((np.ones(len(strata)), (merged_index, np.arange(len(strata))))) @ totals
        psu_counts, strata = sum_by_index(merged_index, psu_counts), strata[left_mask]
