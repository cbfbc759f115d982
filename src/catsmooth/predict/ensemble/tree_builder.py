"""Histogram-based split search for oblivious trees."""

import numpy as np
lazy from scipy import sparse

from catsmooth.arrays import Floats, Ints, get_start_offsets, sum_by_index
from catsmooth.predict.tuning import TUNING

MAX_TREE_DEPTH = 6
_MIN_TREE_DEPTH = 3
_THRESHOLD_COUNT_RANGE = (32, 255)
# With more outputs than this, splits are chosen on a random projection of the gradients.
_MAX_UNPROJECTED_OUTPUTS = 4
_MIN_SAMPLED_VARIABLES = 3


class TreeBuilder:
    """Chooses the splits of one tree per fold, on a sample of the rows and of the variables.

    Args:
        variable_index: The variable of each leading coordinate of `points` that may be split.

    Attributes:
        thresholds: The candidate thresholds of each coordinate, padded with infinity.
        bin_codes: The bin of each point between those thresholds, `(coordinates, points)`.
        variables: The variables that have a nonconstant coordinate.
        coordinate_counts: The number of such coordinates in each of `variables`.
    """

    def __init__(self, points: Floats, variable_index: Ints, rng: np.random.Generator) -> None:
        row_count, coordinate_count = len(points), len(variable_index)
        self.rng, self.variable_index = rng, variable_index
        depth = round(np.log2(row_count) / 3 + 0.5)
        self.depth = int(np.clip(depth, _MIN_TREE_DEPTH, MAX_TREE_DEPTH))
        usual_sample_size = min(max(row_count // 2, 100), TUNING.tree_sample_rows)
        self.sample_size = max(usual_sample_size, row_count // 12)
        quantile_count = int(np.clip(row_count // 6, *_THRESHOLD_COUNT_RANGE))
        self.thresholds = np.full((coordinate_count, 2 * quantile_count + 1), np.inf, np.float32)
        self.bin_codes = np.empty((coordinate_count, row_count), np.int16)
        for index in range(coordinate_count):
            column = np.ascontiguousarray(points[:, index])
            thresholds = _compute_thresholds(column, quantile_count)
            self.thresholds[index, : len(thresholds)] = thresholds
            self.bin_codes[index] = thresholds.searchsorted(column)
        self.bin_counts = np.isfinite(self.thresholds).sum(axis=1) + 1
        self.variables, self.coordinate_counts = np.unique(
            variable_index[self.bin_counts > 1], return_counts=True
        )

    def grow_trees(self, negative_gradient: Floats, hessian: Floats) -> tuple[Ints, Floats, Ints]:
        """Grow one tree per fold, choosing the split with the largest gain at each level.

        Args:
            negative_gradient: `(folds, outputs, points)`.
            hessian: The mean over the outputs, `(folds, points)`.

        Returns:
            The splits' coordinates and thresholds `(folds, depth)`, and each point's leaf index
            `(folds, points)`.
        """
        fold_count, output_count, _ = negative_gradient.shape
        if output_count > _MAX_UNPROJECTED_OUTPUTS:
            shape = _MAX_UNPROJECTED_OUTPUTS - 1, output_count
            negative_gradient = self.rng.standard_normal(shape, np.float32) @ negative_gradient
        row_indices, derivatives = self._sample_rows(
            np.concatenate([hessian[:, None], negative_gradient], axis=1)
        )
        candidates = self._sample_coordinates()
        bin_counts = self.bin_counts[candidates]
        bin_candidate_index = np.repeat(np.arange(len(candidates)), bin_counts)
        sampled_codes = self.bin_codes[candidates].take(row_indices.ravel(), axis=1)
        histogram = GradientHistogram(sampled_codes, bin_counts, derivatives)

        fold_index = np.arange(fold_count)[:, None]
        leaf_index = np.zeros(hessian.shape, np.uint8)
        coordinates, split_bins = np.empty((2, fold_count, self.depth), np.intp)
        for level in range(self.depth):
            node_index = ((fold_index << level) + leaf_index[fold_index, row_indices]).ravel()
            node_gains = histogram.compute_gains(node_index, fold_count << level)
            gains = node_gains.reshape(fold_count, -1, histogram.total_bin_count).sum(axis=1)
            best_bins = gains.argmax(axis=1)
            best_candidates = bin_candidate_index[best_bins]
            coordinates[:, level] = candidates[best_candidates]
            split_bins[:, level] = best_bins - histogram.bin_offsets[best_candidates]
            split_codes = self.bin_codes[coordinates[:, level]]
            above_mask = split_codes > split_bins[:, level, None].astype(np.int16)
            leaf_index += leaf_index + above_mask  # Appends the split's result as the lowest bit.
        thresholds = np.minimum(self.thresholds[coordinates, split_bins], np.finfo(np.float32).max)
        return coordinates, thresholds, leaf_index

    def _sample_rows(self, derivatives: Floats) -> tuple[Ints, Floats]:
        """Draw a systematic sample in proportion to the norm of `(folds, derivatives, points)`.

        Returns:
            The row indices `(folds, sample)`, and the derivatives `(derivatives, folds, sample)`
            at those rows, divided by their inclusion probabilities.
        """
        fold_count, _, row_count = derivatives.shape
        norms = np.sqrt(np.einsum("fdr,fdr->fr", derivatives, derivatives)) + np.float32(1e-20)
        interval = norms.sum(axis=1, keepdims=True, dtype=np.float64) / self.sample_size
        # One search serves all folds, whose cumulative sums are concatenated.
        grid = np.arange(fold_count * self.sample_size).reshape(fold_count, -1)
        flat_indices = (
            (norms / interval).cumsum().searchsorted(grid + self.rng.random((fold_count, 1)))
        )
        fold_index = np.arange(fold_count)[:, None]
        row_indices = (flat_indices - row_count * fold_index).clip(0, row_count - 1)
        sampling_weights = interval / norms[fold_index, row_indices]
        sampled_derivatives = derivatives.swapaxes(0, 1)[:, fold_index, row_indices]
        return row_indices, sampled_derivatives * sampling_weights

    def _sample_coordinates(self) -> Ints:
        """Return the coordinates of a random half of the variables, or of fewer if too many."""
        order = self.rng.permutation(len(self.variables))
        cumulative_counts = self.coordinate_counts[order].cumsum()
        max_variables = np.searchsorted(cumulative_counts, TUNING.tree_sample_coordinates)
        variable_count = max(_MIN_SAMPLED_VARIABLES, min(max_variables, (len(order) + 1) // 2))
        variable_mask = np.zeros(self.variable_index.max() + 1, bool)
        variable_mask[self.variables[order[:variable_count]]] = True
        return np.flatnonzero(variable_mask[self.variable_index])


class GradientHistogram:
    """Sums of the rows' derivatives in the concatenated bins of some coordinates.

    A split needs only the sums above its threshold and the total. So rows are not counted in a
    coordinate's first bin, which for an indicator holds most of them.

    Args:
        bin_codes: `(coordinates, rows)`.
        bin_counts: The number of bins of each coordinate.
        derivatives: `(derivatives, ...)`: the Hessian `H`, then each output's gradient `G`. The
            remaining axes flatten to the rows.
    """

    def __init__(self, bin_codes: Ints, bin_counts: Ints, derivatives: Floats) -> None:
        self.bin_offsets = get_start_offsets(bin_counts)
        self.total_bin_count = int(bin_counts.sum())
        self.derivatives = np.ascontiguousarray(derivatives.reshape(len(derivatives), -1).T)
        # These arrays describe the CSC indicator matrix `(bins, rows)`.
        codes_by_row = np.ascontiguousarray(bin_codes.T)
        entry_indices = np.flatnonzero(codes_by_row > 0)
        self.entry_bins = (codes_by_row + self.bin_offsets.astype(np.int32)).take(entry_indices)
        self.entry_counts = (bin_codes > 0).sum(axis=0)
        self.entry_offsets = np.append(0, self.entry_counts.cumsum()).astype(np.int32)
        self.entry_values = np.ones(len(entry_indices))

    def compute_gains(self, node_index: Ints, node_count: int) -> Floats:
        """Return `|G|^2 / (H + penalty)` summed over both sides of each split, `(nodes, bins)`.

        `node_index` gives the tree node of each row.
        """
        bin_count = self.total_bin_count
        node_offsets = (bin_count * node_index).astype(np.int32).repeat(self.entry_counts)
        indicators = sparse.csc_array(
            (self.entry_values, self.entry_bins + node_offsets, self.entry_offsets),
            (node_count * bin_count, len(node_index)),
        )
        sums = indicators @ self.derivatives
        sums = np.ascontiguousarray(sums.T).reshape(-1, node_count, bin_count)
        # Each first bin gets the negated sum of its coordinate's other bins. The cumulative sum at
        # a bin is then the negated sum of the bins above it.
        sums[..., self.bin_offsets] = -np.add.reduceat(sums, self.bin_offsets, axis=-1)
        upper_sums = np.negative(sums.cumsum(axis=-1, out=sums), dtype=np.float32)
        node_totals = np.array(
            [sum_by_index(node_index, values, node_count) for values in self.derivatives.T],
            np.float32,
        )
        gains = np.zeros(upper_sums.shape[1:], np.float32)
        for side in (upper_sums, node_totals[..., None] - upper_sums):
            gains += np.square(side[1:]).sum(axis=0) / (np.abs(side[0]) + TUNING.leaf_penalty)
        return gains


def _compute_thresholds(column: Floats, quantile_count: int) -> Floats:
    """Return thresholds midway between adjacent distinct values, at `quantile_count` quantiles.

    A column with up to twice that many possible thresholds keeps them all, because the target may
    depend on one exact value.
    """
    sorted_values = np.sort(column)
    values = sorted_values[np.append(True, sorted_values[1:] > sorted_values[:-1])]
    lower_indices = np.arange(len(values) - 1)
    if len(lower_indices) > 2 * quantile_count:
        ranks = np.arange(1, quantile_count + 1) * len(column) // (quantile_count + 1)
        quantile_indices = values.searchsorted(sorted_values[ranks])
        lower_indices = np.unique(quantile_indices.clip(max=lower_indices[-1]))
    return (values[lower_indices] + values[lower_indices + 1]) / 2
