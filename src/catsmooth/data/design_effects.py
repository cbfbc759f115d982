"""Design effects and design degrees of freedom of subgroups.

Throughout, `subgroup_index` gives the subgroup of each entry of `ObservationGroups`, or -1 for an
entry that is in no subgroup. `docs/methods/survey-design.md` describes the methods.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.design import compute_effective_size, compute_replicate_rank
from catsmooth.data.design_covariance import estimate_covariance_from_groups, is_clustered
from catsmooth.data.distinct import group_by_keys
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations

_MIN_DESIGN_EFFECT = 1e-4
# A subgroup's weight in a pooled ratio is its degrees of freedom, up to this limit.
_MAX_POOLING_WEIGHT = 30
_MIN_EFFECTIVE_DEGREES_OF_FREEDOM = 4
# A column is constant in a subgroup if its variance is below this fraction of its mean square.
_MIN_RELATIVE_VARIANCE = 1e-20
# These guard against division by zero in a ratio of pooled sums, and in a ratio of weights.
_EPSILON = 1e-9
_TINY = 1e-300


class ClusterSizes(NamedTuple):
    """The clustering of each subgroup.

    Attributes:
        cluster_count: The effective number of clusters, `n / mean_size` for `n` observations.
        mean_size: The size-weighted mean number of observations per cluster, `sum m^2 / sum m`.
    """

    cluster_count: Floats
    mean_size: Floats

    @property
    def observation_count(self) -> Floats:
        """The number of observations in each subgroup, or 1 if it is empty."""
        return self.cluster_count * self.mean_size


class _VarianceRatios(NamedTuple):
    """Each subgroup's ratios of design variance to independent variance, summed over columns.

    Attributes:
        observed: The sum of the estimated ratios.
        expected: The expectation of that sum if the design effect is 1.
    """

    observed: Floats
    expected: Floats
    cluster_sizes: ClusterSizes


def compute_kish_sizes(weight_sums: Floats, squared_weight_sums: Floats) -> Floats:
    """Return each subgroup's `compute_effective_size`, or 0 if it is empty.

    >>> compute_kish_sizes(np.array([6.0, 0.0]), np.array([18.0, 0.0])).tolist()
    [2.0, 0.0]
    """
    return weight_sums**2 / np.maximum(squared_weight_sums, _TINY)


def compute_cluster_sizes(
    observations: Observations, subgroup_index: Ints, subgroup_count: int
) -> ClusterSizes:
    """Return the effective cluster count and the mean cluster size of each subgroup.

    Replicate weights do not identify clusters, so each subgroup is then assumed to be spread
    evenly over as many clusters as there are replicates.
    """
    entries, design = ObservationGroups.from_observations(observations), observations.design
    member_mask = subgroup_index >= 0
    subgroups, counts = subgroup_index[member_mask], entries.count[member_mask]
    sample_sizes = np.maximum(sum_by_index(subgroups, counts, subgroup_count), 1)
    if entries.cluster is not None:
        first_indices, pair_index = group_by_keys(subgroups, entries.cluster[member_mask])
        squared_sizes = sum_by_index(pair_index, counts) ** 2
        square_sums = sum_by_index(subgroups[first_indices], squared_sizes, subgroup_count)
        mean_size = np.maximum(square_sums / sample_sizes, 1)
    elif design is not None and design.scales is not None:
        mean_size = 1 + (sample_sizes - 1) / len(design.scales)
    else:
        mean_size = np.ones(subgroup_count)
    return ClusterSizes(sample_sizes / mean_size, mean_size)


def compute_degrees_of_freedom(
    observations: Observations, subgroup_index: Ints, subgroup_count: int
) -> Floats:
    """Return each subgroup's design degrees of freedom, as R's `degf` gives them for a subset.

    They equal its PSUs minus its strata, or the rank of its replicate weights minus 1.
    """
    entries, design = ObservationGroups.from_observations(observations), observations.design
    member_indices = np.flatnonzero(subgroup_index >= 0)
    subgroups = subgroup_index[member_indices]
    if design is None:
        return sum_by_index(subgroups, entries.count[member_indices], subgroup_count) - 1
    if design.replicates is not None:
        order = member_indices[np.argsort(subgroups, kind="stable")]
        split_indices = subgroup_index[order].searchsorted(np.arange(1, subgroup_count))
        weights = design.replicates * (entries.weight * np.sqrt(entries.count))[:, None]
        ranks = [
            compute_replicate_rank(weights[indices]) if len(indices) > 1 else len(indices)
            for indices in np.split(order, split_indices)
        ]
        return np.array(ranks) - 1.0

    def count_distinct(labels: Ints) -> Floats:
        first_indices, _ = group_by_keys(subgroups, labels[member_indices])
        return sum_by_index(subgroups[first_indices], None, subgroup_count)

    if design.cluster is None:
        psu_counts = sum_by_index(subgroups, entries.count[member_indices], subgroup_count)
    else:
        psu_counts = count_distinct(design.cluster)
    return psu_counts - count_distinct(design.stratum)


def compute_effective_degrees_of_freedom(observations: Observations) -> float | None:
    """Return the effective degrees of freedom of the design, or None if there is no design.

    A few large clusters can dominate a variance estimate, so the nominal degrees of freedom are
    multiplied by the ratio of Kish's effective number of clusters to the actual number.
    """
    if (design := observations.design) is None:
        return None
    entries, nominal = ObservationGroups.from_observations(observations), design.degrees_of_freedom
    if entries.cluster is None:
        return nominal
    totals = sum_by_index(entries.cluster, entries.count * (entries.weight / entries.weight.max()))
    effective_count = compute_effective_size(float(totals.sum()), float(totals @ totals))
    fraction = effective_count / int(np.count_nonzero(totals))
    return max(fraction * nominal, min(nominal, _MIN_EFFECTIVE_DEGREES_OF_FREEDOM))


def estimate_design_effects(
    observations: Observations, subgroup_index: Ints, subgroup_count: int, columns: Sequence[Floats]
) -> Floats:
    """Return the design effect of each subgroup's mean, apart from that of unequal weights.

    This is its variance under the design, divided by its variance for independent observations.
    One subgroup's ratio is noisy, so the ratios are pooled. For a clustered design the model is
    `1 + rho (mean cluster size - 1)`, with one intraclass correlation `rho`.

    Args:
        columns: Arrays with a value for each observation group. Their design effects are averaged.
    """
    if observations.design is None:
        return np.ones(subgroup_count)
    ratios = _sum_variance_ratios(observations, subgroup_index, subgroup_count, columns)
    sizes = ratios.cluster_sizes
    # A ratio below 1 is due to strata or a sampling fraction, which do not depend on cluster size.
    weights = np.minimum(sizes.observation_count - 1, _MAX_POOLING_WEIGHT)
    pooled_ratio = (weights @ ratios.observed + _EPSILON) / (weights @ ratios.expected + _EPSILON)
    has_sampling_fractions = observations.design.sampling_fractions is not None
    if not is_clustered(observations) or (pooled_ratio < 1 and has_sampling_fractions):
        return np.full(subgroup_count, np.clip(pooled_ratio, _MIN_DESIGN_EFFECT, 1))
    correlation = _estimate_intraclass_correlation(observations, subgroup_index, columns, ratios)
    return 1 + np.clip(correlation, 0, 1) * (sizes.mean_size - 1)


def _estimate_intraclass_correlation(
    observations: Observations,
    subgroup_index: Ints,
    columns: Sequence[Floats],
    ratios: _VarianceRatios,
) -> float:
    """Return the pooled method-of-moments estimate of the intraclass correlation `rho`.

    A cluster effect that is common to several subgroups cancels in their differences, so it is
    excluded from `rho`, as in Rao and Scott's design effect of contrasts.
    """
    sizes = ratios.cluster_sizes
    # E[excess] = rho * coefficients
    excess = ratios.observed - ratios.expected
    coefficients = ratios.expected * (sizes.mean_size - 1)
    weights = np.minimum(sizes.cluster_count - 1, _MAX_POOLING_WEIGHT)
    correlation = weights @ excess / (weights @ coefficients + _EPSILON)
    informative_count = np.count_nonzero(ratios.expected)
    if informative_count <= 1:
        return float(correlation)

    overall = _sum_variance_ratios(observations, np.minimum(subgroup_index, 0), 1, columns)
    contrast_excess = excess.sum() - (overall.observed - overall.expected).sum()
    contrast_coefficient = coefficients.sum() * (1 - 1 / informative_count)
    contrast_correlation = contrast_excess / (contrast_coefficient + _EPSILON)
    # overlap = P(two observations differ in subgroup | same cluster) / P(they differ in subgroup)
    proportions = sizes.observation_count / sizes.observation_count.sum()
    within_cluster = 1 - proportions @ sizes.mean_size / overall.cluster_sizes.mean_size[0]
    overlap = within_cluster / (1 - proportions @ proportions)
    return float(correlation + np.clip(overlap, 0, 1) * (contrast_correlation - correlation))


def _sum_variance_ratios(
    observations: Observations, subgroup_index: Ints, subgroup_count: int, columns: Sequence[Floats]
) -> _VarianceRatios:
    """Return each subgroup's variance ratios, summed over the `columns` that vary within it."""
    entries = ObservationGroups.from_observations(observations)
    member_indices = np.flatnonzero(subgroup_index >= 0)
    subgroups = subgroup_index[member_indices]
    sizes = compute_cluster_sizes(observations, subgroup_index, subgroup_count)
    # Residuals about a subgroup's mean retain only `1 - 1/m` of the variance of `m` clusters.
    independent_retention = np.maximum(1 - 1 / sizes.observation_count, _EPSILON)
    null_ratios = (1 - 1 / sizes.cluster_count) / independent_retention
    weighted_counts = (entries.weight * entries.count)[member_indices]
    squared_weights = weighted_counts * entries.weight[member_indices]
    total_weights = np.maximum(sum_by_index(subgroups, weighted_counts, subgroup_count), _TINY)

    observed, expected = np.zeros((2, subgroup_count))
    for column in columns:
        values = column[member_indices]
        means = sum_by_index(subgroups, weighted_counts * values, subgroup_count) / total_weights
        residuals = values - means[subgroups]
        independent_variances = sum_by_index(
            subgroups, squared_weights * residuals**2, subgroup_count
        )
        square_sums = sum_by_index(subgroups, squared_weights * values**2, subgroup_count)
        varying_mask = independent_variances > _MIN_RELATIVE_VARIANCE * square_sums
        influence = csr_array(
            (residuals, (member_indices, subgroups)), (len(subgroup_index), subgroup_count)
        )
        design_variances = (
            estimate_covariance_from_groups(observations, influence).matrix.power(2).sum(axis=0)
        )
        ratios = design_variances / np.maximum(independent_variances, _TINY)
        observed += np.where(varying_mask, ratios, 0)
        expected += varying_mask * null_ratios
    return _VarianceRatios(observed, expected, sizes)
