"""The training data in canonical codes, as distinct rows and their observation groups."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.compute.space import Space
from catsmooth.data.distinct import deduplicate_rows, group_by_keys
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.density.autoregressive.canonical import Relabeling

_DESIGN_EFFECT_PAIR_COUNT = 24


class TrainingRows:
    """Distinct training rows with their counts and weights.

    The constructor takes `codes` in any order, indexed by `observation_groups`, and merges equal
    rows.

    Attributes:
        codes: The distinct rows, sorted.
        row_index: The index in `codes` of each row that was passed to the constructor.
        observation_groups: The observation groups, sorted by row.
        squared_weights: The sum of the squared observation weights of each distinct row.
        normalized_size: The number of observations divided by the median count of a group. It
            sets the compute budget, which is therefore unchanged when all counts are multiplied.
        effective_size: Kish's effective sample size.
    """

    def __init__(self, space: Space, codes: Ints, observation_groups: ObservationGroups) -> None:
        self.space = space
        self.codes, self.row_index = deduplicate_rows(codes, space.sizes)
        merged = replace(observation_groups, row=self.row_index[observation_groups.row])
        self.observation_groups = merged = merged.take(np.argsort(merged.row, kind="stable"))
        self.counts = sum_by_index(merged.row, merged.count)
        self.weighted_counts = merged.sum_weights_by_row(merged.count)
        self.squared_weights = merged.sum_weights_by_row(merged.count * merged.weight)
        self.observation_count = float(self.counts.sum())
        self.normalized_size = self.observation_count / float(np.median(merged.count))
        self.effective_size = self.observation_count**2 / float(self.squared_weights.sum())
        self.is_weighted = bool(np.ptp(merged.weight))

    @classmethod
    def from_observations(cls, observations: Observations, relabeling: Relabeling) -> Self:
        """Return the rows of `observations` in the canonical codes of `relabeling`."""
        codes = relabeling.encode_rows(observations.codes)
        return cls(relabeling.space, codes, ObservationGroups.from_observations(observations))

    def with_counts(self, group_counts: Floats) -> Self:
        """Return a copy with new counts for the groups, and with weights rescaled to mean 1."""
        retained = replace(self.observation_groups, count=group_counts).take(group_counts > 0)
        retained_rows, row_index = np.unique(retained.row, return_inverse=True)
        weights = retained.weight * (retained.count.sum() / (retained.count @ retained.weight))
        retained = replace(retained, row=row_index, weight=weights)
        return type(self)(self.space, self.codes[retained_rows], retained)

    @cached_property
    def leave_one_out_counts(self) -> tuple[Floats, Floats]:
        """For each group, the count and weighted count of its row without one of its observations.

        With clusters, all the row's observations in the group's cluster are removed.
        """
        observed = self.observation_groups
        removed_counts: Floats = np.ones(len(observed.row))
        removed_weights = observed.weight
        if observed.cluster is not None:
            pair_index = group_by_keys(observed.row, observed.cluster)[1]
            removed_counts = sum_by_index(pair_index, observed.count)[pair_index]
            removed_weights = sum_by_index(pair_index, observed.count * observed.weight)[pair_index]
        counts = self.counts[observed.row] - removed_counts
        weighted_counts = np.maximum(self.weighted_counts[observed.row] - removed_weights, 0)
        return counts, weighted_counts * (counts > 0)

    def sum_by_state(self, row_states: Ints, state_count: int) -> Floats:
        """Return the count, weighted count and sum of squared weights of each state, `(3, T)`."""
        if not self.is_weighted:
            return np.tile(sum_by_index(row_states, self.counts, state_count), (3, 1))
        row_totals = self.counts, self.weighted_counts, self.squared_weights
        return np.array([sum_by_index(row_states, totals, state_count) for totals in row_totals])

    def sample_groups(
        self, max_count: int, rng: np.random.Generator, group_counts: Floats | None = None
    ) -> tuple[Ints, Floats]:
        """Return up to `max_count` group indices in random order, and weights that sum to 1.

        The sample is systematic, with probabilities proportional to the square root of the
        weighted count, so that a few frequent rows do not dominate it.

        Args:
            group_counts: Counts to use instead of those of the groups.
        """
        counts = self.observation_groups.count if group_counts is None else group_counts
        weighted_counts = counts * self.observation_groups.weight
        order = rng.permutation(np.flatnonzero(weighted_counts))
        if len(order) <= max_count:
            return order, weighted_counts[order] / weighted_counts.sum()
        cumulative = np.cumsum(np.sqrt(weighted_counts[order]))
        points = (np.arange(max_count) + 0.5) * (cumulative[-1] / max_count)
        sampled_indices = order[np.searchsorted(cumulative[:-1], points)]
        weights = np.sqrt(weighted_counts[sampled_indices])
        return sampled_indices, weights / weights.sum()

    def estimate_design_effect(self, rng: np.random.Generator) -> float:
        """Return the design effect of clustering on two-way associations, which is at least 1.

        It is the ratio of the cluster-robust to the unclustered variance of a covariance between
        random level scores, pooled over random pairs of variables.
        """
        observed, variables = self.observation_groups, self.space.nonconstant_variables
        if observed.cluster is None or len(variables) < 2:
            return 1.0
        weighted_counts = observed.count * observed.weight
        clustered_variance = unclustered_variance = 0.0
        for _ in range(_DESIGN_EFFECT_PAIR_COUNT):
            products = np.ones(len(weighted_counts))
            for variable in rng.choice(variables, 2, replace=False):
                level_scores = rng.normal(size=self.space.sizes[variable])
                scores = level_scores[self.codes[observed.row, variable]]
                products *= scores - weighted_counts @ scores / self.observation_count
            products -= weighted_counts @ products / self.observation_count
            cluster_totals = sum_by_index(observed.cluster, weighted_counts * products)
            clustered_variance += np.square(cluster_totals).sum()
            unclustered_variance += float((weighted_counts * observed.weight) @ products**2)
        if unclustered_variance > 0:
            return max(1.0, clustered_variance / unclustered_variance)
        return 1.0
