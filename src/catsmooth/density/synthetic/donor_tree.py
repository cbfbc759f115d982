"""A forest of regression trees whose leaves hold donor rows, as in Reiter's CART synthesis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from catsmooth.arrays import Floats, Ints, get_start_offsets

MIN_LEAF_SIZE = 5
# The likelihood-ratio statistic that a split must exceed. Noise rarely does, so a leaf does not
# shrink to the few observations that a synthetic row happens to resemble.
_MIN_SPLIT_STATISTIC = 12.0


class Split(NamedTuple):
    """Rows whose value of `feature` is above `threshold` go to the right child."""

    feature: int
    threshold: float


@dataclass(frozen=True, eq=False)
class DonorForest:
    """Regression trees in flat arrays. Nodes are numbered breadth first, starting with the roots.

    Attributes:
        split_features: The feature on which each node splits.
        thresholds: The threshold of each node's split.
        left_children: Each node's left child, or -1 at a leaf. The right child follows it.
        donors: The indices of the training rows, sorted by leaf.
        donor_counts: The number of donors at each node, which is 0 at an internal node.
        cumulative_weights: The cumulative sum of the donors' weights, starting from 0.
    """

    split_features: Ints
    thresholds: Floats
    left_children: Ints
    donors: Ints
    donor_counts: Ints
    cumulative_weights: Floats

    @classmethod
    def fit(
        cls,
        roots: Sequence[Ints],
        features: Floats,
        target: Floats,
        counts: Floats,
        weights: Floats,
    ) -> Self:
        """Return trees that are grown greedily by least squares.

        Args:
            roots: The indices of the training rows of each tree.
            counts: The number of observations in each row, which weights it in the splits.
            weights: Each row's relative probability of being drawn from its leaf.
        """
        nodes, splits, left_children = list(roots), [], []
        for index, rows in enumerate(nodes):  # The loop also visits the children that it appends.
            split = find_best_split(features[rows], target[rows], counts[rows])
            splits.append(split or Split(0, 0.0))
            left_children.append(len(nodes) if split else -1)
            if split:
                is_right = features[rows, split.feature] > split.threshold
                nodes += [rows[~is_right], rows[is_right]]
                nodes[index] = rows[:0]
        donors = np.concatenate(nodes)
        return cls(
            np.array([split.feature for split in splits]),
            np.array([split.threshold for split in splits]),
            np.array(left_children),
            donors,
            np.array([len(rows) for rows in nodes]),
            np.append(0, weights[donors].cumsum()),
        )

    def draw_donors(self, roots: Ints, features: Floats, rng: np.random.Generator) -> Ints:
        """Return a random training row from each query's leaf, or -1 if its tree has no rows.

        Args:
            roots: The tree of each query.
        """
        leaves = self._find_leaves(roots, features)
        starts = get_start_offsets(self.donor_counts)[leaves]
        stops = starts + self.donor_counts[leaves]
        points = rng.uniform(self.cumulative_weights[starts], self.cumulative_weights[stops])
        positions = self.cumulative_weights.searchsorted(points, "right") - 1
        positions = np.where(stops > starts, positions.clip(starts, stops - 1), -1)
        return np.append(self.donors, -1)[positions]

    def _find_leaves(self, roots: Ints, features: Floats) -> Ints:
        """Return the leaf that each query reaches from its root."""
        nodes, rows = roots.astype(np.intp), np.arange(len(roots))
        while len(rows := rows[self.left_children[nodes[rows]] >= 0]):
            parents = nodes[rows]
            is_right = features[rows, self.split_features[parents]] > self.thresholds[parents]
            nodes[rows] = self.left_children[parents] + is_right
        return nodes


def find_best_split(features: Floats, target: Floats, counts: Floats) -> Split | None:
    """Return the split with the least squared error, or None if it is not significant."""
    size = counts.sum()
    if size < 2 * MIN_LEAF_SIZE or not np.ptp(target):
        return None
    residuals = target - counts @ target / size
    order = features.T.argsort(axis=1, kind="stable")
    values = np.take_along_axis(features.T, order, axis=1)
    left_sums = (counts * residuals)[order[:, :-1]].cumsum(axis=1)
    left_sizes = counts[order[:, :-1]].cumsum(axis=1)
    is_allowed = np.minimum(left_sizes, size - left_sizes) >= MIN_LEAF_SIZE
    is_allowed &= values[:, 1:] > values[:, :-1]
    # The reduction in the sum of squares from each split, `(features, rows - 1)`.
    gains = is_allowed * left_sums**2 * size / (left_sizes * (size - left_sizes))
    feature, index = divmod(int(gains.argmax()), gains.shape[1])
    unexplained_fraction = 1 - gains[feature, index] / (counts @ residuals**2)
    # The Gaussian likelihood-ratio statistic is `-size * log(unexplained_fraction)`.
    if unexplained_fraction >= np.exp(-_MIN_SPLIT_STATISTIC / size):
        return None
    # In double precision, the midpoint of two single-precision values lies strictly between them.
    return Split(feature, values[feature, index : index + 2].mean(dtype=np.float64))
