"""k-d tree partitions of the training points into leaves small enough for an exact kernel solve.

The cost is then linear in the number of rows. Predictions are averaged over several partitions,
which smooths the discontinuities at leaf boundaries. A partition is an array with one row
`(coordinate, threshold)` per node, in depth-first order. A leaf has the coordinate -1.
"""

from collections.abc import Iterator

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.predict.ensemble.metric import ArdMetric

_MAX_SAMPLE_SIZE = 1000
_LEAF_NODE = (-1.0, 0.0)


def build_partition(
    points: Floats, metric: ArdMetric, max_leaf_size: int, variance_rank: int
) -> Floats:
    """Return a partition that splits each node at the mean of one coordinate.

    That coordinate has rank `variance_rank` in weighted variance, where 0 is the largest. A node
    with no varying coordinate stays a leaf, even if it exceeds `max_leaf_size`.
    """
    # The order of a Hamming coordinate's levels is arbitrary, so it is split only as a last resort.
    weights = metric.weights.copy()
    weights[metric.euclidean_count :] *= 1e-20
    nodes, stack = [], [np.arange(len(points))]
    while stack:
        row_indices = stack.pop()
        node = _LEAF_NODE
        if len(row_indices) > max_leaf_size:
            sample = points[row_indices[:: 1 + len(row_indices) // _MAX_SAMPLE_SIZE]]
            varying_mask = np.ptp(sample, axis=0) > 0
            variances = sample.var(axis=0, dtype=np.float64) * weights * varying_mask
            candidate_count = int(np.count_nonzero(variances > 1e-6 * variances.max(initial=0)))
            if candidate_count:
                coordinate = int(np.argsort(-variances)[min(variance_rank, candidate_count - 1)])
                threshold = sample[:, coordinate].mean(dtype=np.float64)
                node = (coordinate, float(threshold))
                above_mask = points[row_indices, coordinate] > threshold
                stack += [row_indices[above_mask], row_indices[~above_mask]]
        nodes.append(node)
    return np.array(nodes)


def is_valid_partition(partition: Floats, coordinate_count: int) -> bool:
    """Return whether `partition` is a full binary tree with finite splits on valid coordinates."""
    coordinates, _ = partition.T
    pending_counts = 1 + np.cumsum(np.where(coordinates < 0, -1, 1))
    is_full = pending_counts[-1] == 0 and pending_counts[:-1].all()
    return bool(is_full and np.isfinite(partition).all() and coordinates.max() < coordinate_count)


def count_left_leaves(partition: Floats) -> list[int]:
    """Return the number of leaves in each node's left (lower) subtree, which is 0 for a leaf."""
    left_counts = []
    subtree_counts: list[int] = []
    for coordinate in partition[::-1, 0].tolist():
        left_count = subtree_counts.pop() if coordinate >= 0 else 0
        subtree_counts.append(left_count + subtree_counts.pop() if left_count else 1)
        left_counts.append(left_count)
    return left_counts[::-1]


def find_occupied_leaves(
    partition: Floats, left_leaf_counts: list[int], points: Floats
) -> Iterator[tuple[int, Ints]]:
    """Yield, in order, the index of each leaf that contains any of `points`, and their indices.

    `left_leaf_counts` must come from `count_left_leaves`.
    """
    stack = [(0, 0, np.arange(len(points)))] if len(points) else []
    while stack:
        node_index, leaf_index, row_indices = stack.pop()
        if not (left_count := left_leaf_counts[node_index]):
            yield leaf_index, row_indices
            continue
        above_mask = points[row_indices, int(partition[node_index, 0])] > partition[node_index, 1]
        # A left subtree with k leaves has 2k - 1 nodes, so the right child is 2k nodes ahead.
        right = node_index + 2 * left_count, leaf_index + left_count, row_indices[above_mask]
        left = node_index + 1, leaf_index, row_indices[~above_mask]
        stack += [child for child in (right, left) if len(child[2])]
