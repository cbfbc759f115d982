"""The histogram algorithm for the truncated kernel: one shared bandwidth, nominal variables."""

from functools import cached_property, reduce
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range, sum_by_index
from catsmooth.compute.histogram_algorithm import (
    DistanceBand,
    HistogramAlgorithm,
    LevelCountGroups,
)
from catsmooth.compute.leave_one_out import CriterionValue, PairSum, SquaredErrorName
from catsmooth.compute.space import Space
from catsmooth.density.kernel.truncated.ball import compute_log_ball_weight, solve_log_tilt
from catsmooth.density.kernel.truncated.overlaps import (
    TASK_OPERATIONS,
    build_overlaps,
    estimate_pair_cost,
)
from catsmooth.density.kernel.truncated.pairs import LevelPairs, RowPairs
from catsmooth.density.kernel.truncated.problem import (
    TruncatedProblem,
    check_overlap_limit,
    concatenate_values,
    find_near_pairs,
    scale_exponentials,
)
from catsmooth.density.kernel.truncated.rows import RowDistances


class _TruncatedGroups(LevelCountGroups):
    """Level-count groups whose total weight `Z` covers only the cells in range."""

    def __init__(self, space: Space, max_steps: int) -> None:
        super().__init__(space)
        self.max_steps = max_steps

    def compute_step_weights(self, log_w: Floats) -> Floats:
        """Return the weights `(B, groups, 2)` by step: 1 for no change, and `(t - 1) w`."""
        change_weights = np.exp(log_w) * self.other_level_counts
        return np.stack([np.ones_like(change_weights), change_weights], axis=2)

    @override
    def compute_log_total(self, log_w: Floats) -> tuple[Floats, Floats]:
        weights = self.compute_step_weights(log_w)
        budget = np.full(len(log_w), self.max_steps)
        logs, derivatives = compute_log_ball_weight(weights, weights * [0, 1], budget, self.counts)
        return logs[:, None], derivatives.sum(axis=1, keepdims=True)


class TruncatedHistogramAlgorithm(HistogramAlgorithm):
    """Counts the pairs of rows once, by their Hamming distance in each level-count group."""

    sizes: _TruncatedGroups

    def __init__(self, problem: TruncatedProblem) -> None:
        super().__init__(problem)
        assert problem.budget is not None
        self.budget = problem.budget
        self.sizes = _TruncatedGroups(self.space, self.budget.max_steps)
        variable_count = len(self.space.sizes)
        # A bin has one column per level count, whereas a pair of rows has one per variable.
        self.operations_per_bin = (
            estimate_pair_cost(variable_count, self.budget) * 100 / (100 + variable_count)
        )

    @classmethod
    @override
    def estimate_cost(cls, problem: TruncatedProblem) -> float:  # type: ignore[override]
        if not (
            problem.shared_bandwidth_count
            and problem.supports_row_algorithms
            and problem.space.is_hamming
        ):
            return np.inf
        return cls.estimate_operations(problem.space, problem.row_count)

    @cached_property
    @override
    def bands(self) -> list[DistanceBand]:
        bands = super().bands
        for _, nearest, weighted_counts in bands:
            distances = nearest[:, None] + np.arange(weighted_counts.shape[1])
            weighted_counts[distances > self.budget.max_steps] = 0
        return bands

    @cached_property
    def _sparse_bins(self) -> tuple[Ints, Floats, Ints]:
        """The near pairs, their distinct bins, and each pair's bin index, for too many bins."""
        table = LevelPairs(self.space, self.budget, self.codes)
        pairs, _ = find_near_pairs(
            RowDistances(self.space, self.codes, self.settings), table, self.operations_per_bin
        )
        groups = 1.0 * (np.array(self.space.sizes)[:, None] == self.sizes.other_level_counts + 1)
        chunks = split_range(pairs.shape[1], 2**22 // len(groups))
        group_distances = [np.not_equal(*self.codes[pairs[:, chunk]]) @ groups for chunk in chunks]
        bins, index = np.unique(
            np.vstack([0 * groups[0], *group_distances]), axis=0, return_inverse=True
        )
        return pairs, bins.T, index

    @override
    def get_pair_bins(self, pairs: PairSum) -> tuple[Floats, Floats]:
        if self.layout.bin_count <= self.settings.max_histogram_bins:
            return super().get_pair_bins(pairs)
        near_pairs, bins, index = self._sparse_bins
        off_diagonal_weights, diagonal_weights = self.leave_one_out.split_coefficients(pairs)
        symmetric_coefficients = (
            off_diagonal_weights[0, near_pairs]
            * self.leave_one_out.weighted_counts[0, near_pairs[::-1]]
        ).sum(axis=0)
        return bins, sum_by_index(index, np.append(diagonal_weights.sum(), symmetric_coefficients))

    def _select_bins_within(self, pairs: PairSum, max_steps: int) -> tuple[RowPairs, Floats]:
        """Return the bins of `pairs` within `max_steps`, nearest first, and their coefficients."""
        group_distances, coefficients = self.get_pair_bins(pairs)
        distances = group_distances.sum(axis=0).astype(np.intp)
        bin_indices = distances.argsort(kind="stable")[: np.count_nonzero(distances <= max_steps)]
        bins = RowPairs(
            group_distances.T, self.sizes.counts, np.empty((len(distances), 0), np.int32), distances
        )
        return bins.take(bin_indices), coefficients[bin_indices]

    @cached_property
    def _level_pairs(self) -> LevelPairs:
        """The level pairs of one representative variable per group."""
        space = Space.from_nominal_sizes(
            [int(count) + 1 for count in self.sizes.other_level_counts]
        )
        return LevelPairs(space, self.budget, self.codes[:0])

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        form = self.leave_one_out.get_squared_error(name)
        max_steps = self.budget.max_steps
        cross_bins, cross_coefficients = self._select_bins_within(form.cross, max_steps)
        overlap_bins, overlap_coefficients = self._select_bins_within(form.overlap, 2 * max_steps)
        check_overlap_limit(len(overlap_coefficients), self.operations_per_bin, self.budget)
        squared_weights = self.sizes.compute_step_weights(2 * log_w)
        budgets = np.full(len(log_w), max_steps)
        tilts = solve_log_tilt(squared_weights, budgets, self.sizes.counts)[:, 0] / 2
        values = []
        for w, tilt, log_total, mean_distance in zip(
            log_w, tilts, *self.sizes.compute_log_total(log_w), strict=True
        ):
            terms, scale = scale_exponentials(
                cross_coefficients, w * cross_bins.separation - log_total
            )
            kernel_sum = CriterionValue(
                terms.sum()[None],
                (terms @ (cross_bins.separation - mean_distance))[None, None],
                scale,
            )
            value, derivative, log_scale = self._sum_overlaps(
                w, tilt, overlap_bins, overlap_coefficients
            )
            assert derivative is not None
            derivative = derivative.sum(axis=1, keepdims=True) - 2 * mean_distance * value
            overlap_sum = CriterionValue(value, derivative, log_scale - 2 * log_total)
            values.append(overlap_sum.add_scaled(kernel_sum, times=-2))
        return concatenate_values(values)

    def _sum_overlaps(
        self, log_w: Floats, tilt: float, bins: RowPairs, coefficients: Floats
    ) -> CriterionValue:
        """Return the sum of `coefficients` times the unnormalized overlaps of `bins`."""
        if not len(coefficients):
            return CriterionValue(np.zeros(1), np.zeros((1, 1)), np.zeros(1))
        repeated_log_w = log_w.repeat(len(bins.counts))
        overlaps = build_overlaps(self._level_pairs, bins.counts, repeated_log_w, tilt)
        log_unit = overlaps.compute_log_bounds(bins.take(slice(1))).item()
        tasks = split_range(len(coefficients), int(TASK_OPERATIONS / self.operations_per_bin))
        error_budget = overlaps.relative_tolerance * abs(coefficients[0]) / len(tasks)
        task_sums = (
            overlaps.sum_overlaps(bins.take(task), coefficients[task], 0, log_unit, error_budget)
            for task in tasks
        )
        return reduce(CriterionValue.add_scaled, (value for value, _ in task_sums))
