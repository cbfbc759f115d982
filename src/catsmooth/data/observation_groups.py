"""Groups of identical observations, and their random assignment to cross-validation folds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.observations import Observations


class FoldCounts(NamedTuple):
    """How many observations of each observation group are in one fold's training and test sets."""

    train: Floats
    test: Floats


@dataclass(frozen=True, eq=False)
class ObservationGroups:
    """Observations grouped by distinct row, weight and cluster. Arrays have one entry per group.

    Attributes:
        row: The index of the group's row in `Observations.codes`.
        weight: The normalized survey weight of each observation in the group.
        count: The number of observations in the group.
        cluster: The group's cluster index, or None if the design has no clusters.
    """

    row: Ints
    weight: Floats
    count: Floats
    cluster: Ints | None = None

    @classmethod
    def from_observations(cls, observations: Observations) -> ObservationGroups:
        """Return the groups of `observations`. Without weights, each distinct row is one group."""
        weights, design = observations.weights, observations.design
        if weights is None:
            row_count = len(observations.counts)
            return cls(np.arange(row_count), np.ones(row_count), observations.counts)
        cluster = None if design is None else design.cluster
        return cls(weights.row, weights.weight, weights.count, cluster)

    def take(self, index: Ints | Bools) -> ObservationGroups:
        """Return the groups that an index array or a mask selects."""
        cluster = None if self.cluster is None else self.cluster[index]
        return ObservationGroups(self.row[index], self.weight[index], self.count[index], cluster)

    def sum_weights_by_row(self, counts: Floats) -> Floats:
        """Return the weighted count of each distinct row, given `counts` for the groups."""
        return sum_by_index(self.row, self.weight * counts)

    def iterate_folds(self, fold_count: int, rng: np.random.Generator) -> Iterator[FoldCounts]:
        """Yield the training and test counts of each fold of `assign_folds`."""
        for test_counts in self.assign_folds(fold_count, rng):
            yield FoldCounts(self.count - test_counts, test_counts)

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> Floats:
        """Return `(fold_count, group_count)` counts that split the observations at random.

        A fold is empty only if there are fewer observations than folds. Each cluster is assigned
        to a single fold, unless there are fewer clusters than folds.
        """
        if self.cluster is not None and len(np.unique(self.cluster)) >= fold_count:
            return self._assign_clusters(self.cluster, fold_count, rng)
        counts = self.count.astype(np.int64)
        quotients, remainders = np.divmod(counts, fold_count)
        # Large groups are split at random. An even split would put every held-out row in the
        # training folds in exact proportion, and make the validation score optimistic.
        if quotients.any():
            random_counts = rng.multinomial(counts, np.full(fold_count, 1 / fold_count)).T
            if random_counts.any(axis=1).all():
                return random_counts.astype(np.float64)
        fold_counts = np.tile(quotients, (fold_count, 1)).astype(np.float64)
        group_index = np.repeat(np.arange(len(remainders)), remainders)
        fold_index = rng.permutation(len(group_index)) % fold_count
        np.add.at(fold_counts, (fold_index, group_index), 1)
        return fold_counts

    def _assign_clusters(self, cluster: Ints, fold_count: int, rng: np.random.Generator) -> Floats:
        """Return the counts of each fold when clusters are not split.

        To balance the folds, the clusters are sorted by size, and each consecutive block of
        `fold_count` clusters is assigned to a random permutation of the folds.
        """
        _, cluster_index = np.unique(cluster, return_inverse=True)
        cluster_sizes = sum_by_index(cluster_index, self.count)
        cluster_count = len(cluster_sizes)
        size_order = np.lexsort((rng.random(cluster_count), -cluster_sizes))
        blocks = np.tile(np.arange(fold_count), (math.ceil(cluster_count / fold_count), 1))
        fold_by_cluster = np.empty(cluster_count, np.intp)
        fold_by_cluster[size_order] = rng.permuted(blocks, axis=1).ravel()[:cluster_count]
        return self.count * (fold_by_cluster[cluster_index] == np.arange(fold_count)[:, None])
