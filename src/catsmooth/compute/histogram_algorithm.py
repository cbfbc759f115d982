"""The distance-histogram algorithm, for one shared bandwidth on nominal variables.

The kernel then depends on a pair of rows only through their Hamming distance. The pairs are counted
once, and each evaluation of a criterion reads only the histogram.
"""

from functools import cached_property, reduce
from typing import NamedTuple, override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, split_range
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.hamming import BitLayout, PackedRows
from catsmooth.compute.leave_one_out import CriterionValue, PairSum, SquaredErrorName
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers

# Powers of w are clamped to exp of this, to avoid subnormal numbers.
_LOG_FLOOR = -600


class DistanceBand(NamedTuple):
    """Each query's weighted counts at the distances `nearest, nearest + 1, ...`.

    Measuring from the nearest source keeps the kernel sums from underflowing.
    """

    rows: slice
    nearest: Ints
    weighted_counts: Floats

    @classmethod
    def from_histogram(cls, rows: slice, histogram: Floats) -> DistanceBand:
        """Return the narrowest band that holds all nonzero bins of `histogram`."""
        occupied_mask = histogram > 0
        nearest = occupied_mask.argmax(axis=1)
        width = int((histogram.shape[1] - occupied_mask[:, ::-1].argmax(axis=1) - nearest).max())
        padded = np.concatenate([histogram, np.zeros((len(histogram), width))], axis=1)
        distances = nearest[:, None] + np.arange(width)
        return cls(rows, nearest, padded[np.arange(len(padded))[:, None], distances])

    def compact_counts(self) -> DistanceBand:
        """Return the band with its counts in the smallest integer type, if they are integers."""
        integers = self.weighted_counts.astype(np.min_scalar_type(int(self.weighted_counts.max())))
        if np.array_equal(integers, self.weighted_counts):
            return self._replace(weighted_counts=integers)
        return self

    def compute_log_sums(self, log_w: Floats) -> tuple[Floats, Floats]:
        """Return `log sum(count * w^distance)` and the mean distance, for `log_w` `(B, 1)`."""
        offsets = np.arange(self.weighted_counts.shape[1])
        powers = np.exp(np.maximum(log_w * offsets, _LOG_FLOOR))
        counts = self.weighted_counts.astype(float, copy=False)
        total, moment = np.array([powers, powers * offsets]) @ counts.T
        return log(total) + log_w * self.nearest, self.nearest + moment / np.maximum(total, 1e-300)


class LevelCountGroups:
    """The variables grouped by their number of levels, or one per group if not `pooled`.

    Log bandwidths are `(B, 1)`, or `(B, groups)` with one bandwidth per group.

    Attributes:
        other_level_counts: The number of levels minus one, for each group.
        counts: The number of variables in each group.
    """

    def __init__(self, space: Space, *, pooled: bool = True) -> None:
        sizes = sorted(set(space.sizes)) if pooled else space.sizes
        self.other_level_counts = np.array(sizes) - 1.0
        self.counts = np.array([space.sizes.count(size) if pooled else 1 for size in sizes], float)

    def compute_log_total(self, log_w: Floats) -> tuple[Floats, Floats]:
        """Return `log Z` as `(B, 1)`, and its derivative in log w."""
        # The odds that a variable changes level. Z = prod (1 + odds).
        odds = np.exp(log_w) * self.other_level_counts
        derivative = _reduce_to_bandwidth_shape(log_w, self.counts * odds / (1 + odds))
        return (np.log1p(odds) @ self.counts)[:, None], derivative


def _reduce_to_bandwidth_shape(log_w: Floats, derivative: Floats) -> Floats:
    """Return each group's derivative, summed if the groups have one common bandwidth."""
    return derivative if log_w.shape[1] > 1 else derivative.sum(axis=1, keepdims=True)


def compute_log_kernel_sums(
    space: Space,
    codes: Ints,
    weighted_counts: Floats,
    queries: Ints,
    log_w: float,
    workers: Workers,
) -> Floats:
    """Return `log sum_j weighted_counts[j] * k(query | codes[j])` for each query."""
    layout = BitLayout.from_sizes(space.sizes, by_size=False)
    packed = PackedRows.from_codes(layout, codes, weighted_counts, len(queries))
    words = layout.pack(queries)
    bandwidth = np.array([[log_w]])
    tasks = [
        (words[:, :, rows], bandwidth)
        for rows in split_range(len(queries), packed.queries_per_task)
    ]
    sums = workers.map(
        _compute_query_sums, packed, tasks, packed.operations_per_query * len(queries)
    )
    return np.concatenate(list(sums)) - LevelCountGroups(space).compute_log_total(bandwidth)[0][0]


def _compute_query_sums(packed: PackedRows, task: tuple[Ints, Floats]) -> Floats:
    """Return the unnormalized log kernel sums of a task's queries."""
    queries, log_w = task
    band = DistanceBand.from_histogram(slice(None), packed.compute_histogram(queries))
    log_sums, _ = band.compute_log_sums(log_w)
    return log_sums[0]


def _compute_neighbor_band(packed: PackedRows, rows: slice) -> DistanceBand:
    """Return the distances from `rows` to all other source rows."""
    histogram = packed.compute_histogram(packed.words[:, :, rows])
    # The rows are distinct, so distance 0 is the diagonal.
    histogram[:, 0] = 0
    band = DistanceBand.from_histogram(rows, histogram)
    return band.compact_counts() if packed.queries_per_task < packed.words.shape[2] else band


def _count_block_pairs(packed: PackedRows, task: tuple[slice, Floats, bool]) -> Floats:
    """Return the pooled distance histogram of one block of rows.

    If `is_symmetric`, pairs with later rows count twice and pairs with earlier rows are skipped.
    """
    rows, scales, is_symmetric = task
    queries = packed.words[:, :, rows]
    if not is_symmetric:
        return packed.compute_histogram(queries, scales=scales)[0]
    weighted_counts = None if packed.weighted_counts is None else packed.weighted_counts[rows]
    block = packed._replace(words=np.ascontiguousarray(queries), weighted_counts=weighted_counts)
    later_histogram = packed.compute_histogram(queries, first_source=rows.stop, scales=scales)
    return (block.compute_histogram(queries, scales=scales) + 2 * later_histogram)[0]


class HistogramAlgorithm(Algorithm):
    """Evaluates the criteria from histograms of the Hamming distances between rows."""

    parameter_count = 1

    def __init__(self, problem: CriterionProblem) -> None:
        space, codes = problem.space, problem.codes
        self.space, self.codes = space, codes
        self.leave_one_out = problem.leave_one_out
        self.workers, self.settings = problem.workers, problem.settings
        self.sizes = LevelCountGroups(space)
        self.operation_count = 4.0 * len(codes) * (len(space.sizes) + 300)
        self._pair_bin_cache: dict[int, tuple[PairSum, tuple[Floats, Floats]]] = {}

    @classmethod
    def estimate_cost(cls, problem: CriterionProblem) -> float:
        """Return the operation count of a search, or infinity if `problem` is unsupported."""
        space = problem.space
        if not (problem.shared_bandwidth_count and problem.is_single_sample and space.is_hamming):
            return np.inf
        if (
            not problem.is_likelihood
            and BitLayout.from_sizes(space.sizes, by_size=True).bin_count
            > problem.settings.max_histogram_bins
        ):
            return np.inf
        return cls.estimate_operations(space, problem.row_count)

    @staticmethod
    def estimate_operations(space: Space, row_count: int) -> float:
        """Return the operation count of building the histograms, which happens once."""
        return row_count**2 * (20.0 + sum(space.sizes) / 16)

    def _pack_rows(self, layout: BitLayout) -> tuple[PackedRows, list[slice], float]:
        """Return the packed rows, their blocks, and the operation count of all comparisons."""
        row_count = len(self.codes)
        packed = PackedRows.from_codes(
            layout, self.codes, self.leave_one_out.weighted_counts[0], row_count, self.settings
        )
        return (
            packed,
            split_range(row_count, packed.queries_per_task),
            packed.operations_per_query * row_count,
        )

    @cached_property
    def bands(self) -> list[DistanceBand]:
        """The distances from each row to the other rows, in blocks."""
        self.workers.progress.start_stage("Counting distances")
        layout = BitLayout.from_sizes(self.space.sizes, by_size=False)
        return list(self.workers.map(_compute_neighbor_band, *self._pack_rows(layout)))

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        total, derivative = np.zeros(len(log_w)), np.zeros(len(log_w))
        log_total, mean_distance = self.sizes.compute_log_total(log_w)
        for band in self.bands:
            log_sum, distance = band.compute_log_sums(log_w)
            value, d_off_diagonal, _ = self.leave_one_out.evaluate_likelihood(
                band.rows, log_sum - log_total, -log_total
            )
            total = total + value
            derivative = derivative + np.vecdot(d_off_diagonal, distance)
        return CriterionValue(total, derivative[:, None] + mean_distance)

    @cached_property
    def layout(self) -> BitLayout:
        """One group per level count, because `K'K` depends on a variable's number of levels."""
        return BitLayout.from_sizes(self.space.sizes, by_size=True)

    @cached_property
    def _pair_histogram(self) -> Floats:
        return self._count_pairs(self.leave_one_out.weighted_counts[0], is_symmetric=True)

    def _count_pairs(self, scales: Floats, is_symmetric: bool) -> Floats:
        """Return the distance histogram of all pairs, with `scales` weighting the first row."""
        self.workers.progress.start_stage("Counting distances")
        packed, blocks, operation_count = self._pack_rows(self.layout)
        tasks = [(rows, scales[rows], is_symmetric) for rows in blocks]
        return reduce(np.add, self.workers.map(_count_block_pairs, packed, tasks, operation_count))

    def get_pair_bins(self, pairs: PairSum) -> tuple[Floats, Floats]:
        """Return the distances `(groups, bins)` and coefficients of a pair sum's nonzero bins."""
        # The cache keeps `pairs` alive, so that its id is not reused.
        if id(pairs) not in self._pair_bin_cache:
            self._pair_bin_cache[id(pairs)] = pairs, self._compute_pair_bins(pairs)
        return self._pair_bin_cache[id(pairs)][1]

    def _compute_pair_bins(self, pairs: PairSum) -> tuple[Floats, Floats]:
        """Return the uncached result of `get_pair_bins`."""
        off_diagonal_weights, diagonal_weights = self.leave_one_out.split_coefficients(pairs)
        if pairs.weight.size == 1:
            histogram = pairs.weight.item() * self._pair_histogram
        else:
            histogram = self._count_pairs(off_diagonal_weights[0], is_symmetric=False)
        histogram[0] = diagonal_weights.sum()
        occupied_indices = np.flatnonzero(histogram)
        distances = np.array(np.unravel_index(occupied_indices, self.layout.shape), float)
        return distances, histogram[occupied_indices]

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        overlap, cross = self.leave_one_out.get_squared_error(name)
        overlap_sum = self._compute_overlap_sum(overlap, log_w)
        return overlap_sum.add_scaled(self._compute_kernel_sum(cross, log_w), times=-2)

    def _compute_kernel_sum(self, pairs: PairSum, log_w: Floats) -> CriterionValue:
        """Return a pair sum of `K = w^d / Z`, where `d` is the pair's distance."""
        log_total, mean_distance = self.sizes.compute_log_total(log_w)
        by_group = np.broadcast_to(log_w, (len(log_w), len(self.sizes.counts)))
        total, by_distance, log_scale = self._compute_power_sum(pairs, by_group)
        # d log K / d log w = d - d log Z / d log w
        derivative = _reduce_to_bandwidth_shape(log_w, by_distance) - total[:, None] * mean_distance
        return CriterionValue(total, derivative, log_scale - log_total[:, 0])

    def _compute_overlap_sum(self, pairs: PairSum, log_w: Floats) -> CriterionValue:
        """Return a pair sum of `K'K = (unequal / equal)^d * Z(w^2) / Z(w)^2`.

        For one variable with `t` levels, `W W` is `equal = 1 + (t - 1) w^2` on its diagonal, and
        `unequal = w (2 + (t - 2) w)` off it. The product of all `equal` is `Z(w^2)`.
        """
        other_level_counts = self.sizes.other_level_counts
        w = np.exp(log_w)
        equal = 1 + other_level_counts * w * w
        unequal_over_w = np.maximum(2 + (other_level_counts - 1) * w, 1)
        log_ratio = log_w + np.log(unequal_over_w / equal)
        ratio_gradient = 2 / equal - 2 / unequal_over_w  # d log_ratio / d log w
        log_total, mean_distance = self.sizes.compute_log_total(log_w)
        log_squares, squares_distance = self.sizes.compute_log_total(2 * log_w)
        total, by_distance, log_scale = self._compute_power_sum(pairs, log_ratio)
        derivative = _reduce_to_bandwidth_shape(log_w, by_distance * ratio_gradient)
        derivative += 2 * total[:, None] * (squares_distance - mean_distance)
        return CriterionValue(total, derivative, log_scale + (log_squares - 2 * log_total)[:, 0])

    def _compute_power_sum(
        self, pairs: PairSum, log_ratio: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return `sum(coefficient * prod_g ratio_g ^ d_g)` over the bins, and two more arrays.

        `log_ratio` is `(B, groups)`. The second array is that sum with each term times `d_g`,
        `(B, groups)`. Both are divided by the exponential of the third.
        """
        distances, coefficients = self.get_pair_bins(pairs)
        logs = log_ratio @ distances
        log_scale = self._rescale(logs)
        powers = np.exp(logs, out=logs)
        return powers @ coefficients, powers @ (distances * coefficients).T, log_scale

    def _rescale(self, logs: Floats) -> Floats:
        """Subtract each row's maximum from `logs` in place, and return the maxima."""
        largest = logs.max(axis=1)
        logs -= largest[:, None]
        return largest
