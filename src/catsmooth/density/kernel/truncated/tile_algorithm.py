"""The tile algorithm for the truncated kernel: high-dimensional data, any bandwidths."""

from functools import cached_property, reduce
from typing import NamedTuple, override

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Floats, Ints, log, log_sum_exp, split_range, sum_by_index
from catsmooth.compute.algorithm import Algorithm
from catsmooth.compute.factors import LOG_ZERO
from catsmooth.compute.leave_one_out import CriterionValue, PairSum, SquaredErrorName
from catsmooth.compute.tile_algorithm import TileAlgorithm
from catsmooth.density.kernel.truncated.ball import solve_log_tilt
from catsmooth.density.kernel.truncated.overlaps import (
    TASK_OPERATIONS,
    Overlaps,
    build_overlaps,
    estimate_pair_cost,
)
from catsmooth.density.kernel.truncated.pairs import LevelPairs, RowPairs
from catsmooth.density.kernel.truncated.problem import (
    TruncatedProblem,
    concatenate_values,
    find_near_pairs,
    scale_exponentials,
)
from catsmooth.density.kernel.truncated.rows import TruncatedRows

# The fixed overhead of the NumPy calls in one evaluation, as an operation count.
_OVERHEAD_OPERATIONS = 5e6


class _BandwidthState(NamedTuple):
    """Log bandwidths, each row's `log Z` at them, and its gradient for each class of rows."""

    log_w: Floats
    log_totals: Floats
    total_gradients: Floats


class _OverlapInputs(NamedTuple):
    """The data that the tasks of one overlap sum share. See `Overlaps.sum_overlaps`."""

    overlaps: Overlaps
    log_totals: Floats
    off_diagonal_weights: Floats
    diagonal_weights: Floats
    log_unit: float
    error_budget: float


class TruncatedTileAlgorithm(Algorithm):
    """Sums `K` over masked tiles, and `K'K` over the pairs of rows whose ranges overlap."""

    supports_float32 = True

    def __init__(self, problem: TruncatedProblem) -> None:
        assert problem.budget is not None
        self.rows = TruncatedRows(problem.space, problem.budget, problem.codes, problem.settings)
        self.leave_one_out = problem.leave_one_out
        self.workers = problem.workers.copy_without_executor()
        self.parameter_count = len(problem.space.sizes)
        self.operation_count = self._estimate_tile_cost(problem)
        if not problem.is_likelihood:
            self.operation_count += self._near_pairs.operation_count

    @staticmethod
    def _estimate_tile_cost(problem: TruncatedProblem) -> float:
        return (
            5 * TileAlgorithm.estimate_operations(problem.space, problem.row_count)
            + _OVERHEAD_OPERATIONS
        )

    @classmethod
    def estimate_cost(cls, problem: TruncatedProblem) -> float:
        """Return the operation count of a search, assuming that all pairs of rows overlap."""
        if problem.budget is None or not problem.supports_row_algorithms:
            return np.inf
        pair_count = 0 if problem.is_likelihood else problem.row_count**2 / 2
        overlap_operations = (
            10 * pair_count * estimate_pair_cost(len(problem.space.sizes), problem.budget)
        )
        return problem.evaluation_count * (cls._estimate_tile_cost(problem) + overlap_operations)

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        return concatenate_values(
            self._compute_kernel_sum(_BandwidthState(w, *self.rows.compute_log_totals(w)), None)
            for w in log_w
        )

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        form = self.leave_one_out.get_squared_error(name)
        states = (_BandwidthState(w, *self.rows.compute_log_totals(w)) for w in log_w)
        return concatenate_values(
            self._compute_overlap_sum(state, form.overlap).add_scaled(
                self._compute_kernel_sum(state, form.cross), -2
            )
            for state in states
        )

    def _compute_kernel_sum(self, state: _BandwidthState, pairs: PairSum | None) -> CriterionValue:
        """Return the pair sum `pairs` of `K`, or the likelihood criterion if `pairs` is None."""
        block_values = self.workers.map(
            self._evaluate_block, (state, pairs), self.rows.blocks, self.operation_count
        )
        return reduce(CriterionValue.add_scaled, block_values)

    def _evaluate_block(
        self, shared_data: tuple[_BandwidthState, PairSum | None], block: slice
    ) -> CriterionValue:
        """Return the contribution of the rows in `block` to `_compute_kernel_sum`."""
        (log_w, log_totals, total_gradients), pairs = shared_data
        distances = self.rows.compute_distances(self.rows.codes[block])
        log_weights, _ = self.rows.compute_log_weights(log_w, distances)
        logs = log_weights + (log(self.leave_one_out.weighted_counts) - log_totals)
        np.fill_diagonal(logs[:, block], -np.inf)
        log_sums = log_sum_exp(logs)
        sums = np.array([log_sums, -log_totals[block]])[:, None]
        if pairs is None:
            value, d_off_diagonal, d_diagonal = self.leave_one_out.evaluate_likelihood(block, *sums)
            scale: Floats = np.zeros(1)
        else:
            (d_off_diagonal, d_diagonal), scale = scale_exponentials(
                np.array(self.leave_one_out.split_coefficients(pairs, block)), sums
            )
            value = (d_off_diagonal + d_diagonal).sum(axis=1)
        # d log K[i, j] / d log w = distances[i, j] - d log Z[j] / d log w
        source_weights = np.exp(logs - np.maximum(log_sums, LOG_ZERO)[:, None])
        d_totals = d_off_diagonal[0] @ source_weights
        d_totals[block] += d_diagonal[0]
        derivative = self.rows.sum_mean_distances(
            distances, source_weights, d_off_diagonal[0] * np.isfinite(log_sums)
        )
        derivative -= sum_by_index(self.rows.class_index, d_totals) @ total_gradients
        return CriterionValue(value, derivative[None], scale)

    @cached_property
    def _near_pairs(self) -> _NearPairs:
        return _NearPairs(self.rows)

    def _compute_overlap_sum(self, state: _BandwidthState, pair_sum: PairSum) -> CriterionValue:
        """Return a pair sum of `K'K[i, j] = overlap[i, j] / (Z[i] Z[j])`."""
        near_pairs, rows = self._near_pairs, self.rows
        (off_diagonal_weights,), (diagonal_weights,) = self.leave_one_out.split_coefficients(
            pair_sum
        )
        # The row with the smallest total has the largest self-overlap, so it determines the tilt.
        squared_weights, _ = rows.compute_step_weights(
            2 * state.log_w, state.log_totals.argmin(axis=0, keepdims=True)
        )
        tilt = solve_log_tilt(squared_weights, np.array([rows.budget.max_steps])).item() / 2
        overlaps = build_overlaps(near_pairs.table, near_pairs.counts, state.log_w, tilt)
        log_self_bounds = overlaps.compute_log_bounds(near_pairs.self_pairs) - 2 * state.log_totals
        log_unit = float(log_self_bounds.max())
        error_budget = (
            overlaps.relative_tolerance
            * np.abs(diagonal_weights)
            @ np.exp(log_self_bounds - log_unit)
            / len(near_pairs.tasks)
        )
        inputs = _OverlapInputs(
            overlaps,
            state.log_totals,
            off_diagonal_weights,
            diagonal_weights,
            log_unit,
            error_budget,
        )
        results = self.workers.map(
            self._evaluate_pairs, inputs, near_pairs.tasks, near_pairs.operation_count
        )
        values, class_sums = zip(*results, strict=True)
        value, gradient, scale = reduce(CriterionValue.add_scaled, values)
        return CriterionValue(value, gradient - sum(class_sums) @ state.total_gradients, scale)

    def _evaluate_pairs(self, inputs: _OverlapInputs, task: slice) -> tuple[CriterionValue, Floats]:
        """Return one task's overlap sum, and the sum of the terms that each class's `Z` divides."""
        overlaps, log_totals, off_diagonal_weights, diagonal_weights, log_unit, error_budget = (
            inputs
        )
        first, second = self._near_pairs.rows[:, task]
        weighted_counts = self.leave_one_out.weighted_counts[0]
        class_index = self.rows.class_index
        class_count = len(self.rows.representatives)
        symmetric_coefficients = (
            off_diagonal_weights[first] * weighted_counts[second]
            + off_diagonal_weights[second] * weighted_counts[first]
        )
        coefficients = np.where(first == second, diagonal_weights[first], symmetric_coefficients)
        logs = -log_totals[first] - log_totals[second]
        pairs = self._near_pairs.build_pairs(task, overlaps.dtype)
        value, terms = overlaps.sum_overlaps(pairs, coefficients, logs, log_unit, error_budget)
        first_sums = sum_by_index(class_index[first], terms, class_count)
        return value, first_sums + sum_by_index(class_index[second], terms, class_count)


class _NearPairs:
    """Each row paired with itself, and then the pairs that may overlap, by separation."""

    def __init__(self, source: TruncatedRows) -> None:
        codes, row_count = source.codes, len(source.codes)
        self.table = LevelPairs(source.space, source.budget, codes)
        self.operations_per_pair = estimate_pair_cost(self.table.variable_count, source.budget)
        rows, separations = find_near_pairs(source, self.table, self.operations_per_pair)
        self.rows: Ints = np.hstack([np.tile(np.arange(row_count), (2, 1)), rows])
        self.separations: Ints = np.append(np.zeros(row_count, np.intp), separations)
        self.operation_count = self.operations_per_pair * len(self.separations)
        self.tasks = split_range(
            len(self.separations), int(TASK_OPERATIONS / self.operations_per_pair)
        )
        self.counts = np.ones(len(self.table.nominal_variables))
        self._nominal_codes = np.ascontiguousarray(codes[:, self.table.nominal_variables])
        self._table_offsets = self.table.compute_table_offsets(codes)
        self.self_pairs = self.build_pairs(slice(row_count), np.float64)

    def build_pairs(self, task: slice, dtype: DTypeLike) -> RowPairs:
        """Return the pairs in the slice `task`."""
        first, second = self.rows[:, task]
        codes = self._nominal_codes
        (first_offsets, second_offsets) = self._table_offsets
        differing = codes.take(first, axis=0) != codes.take(second, axis=0)
        table_rows = first_offsets.take(first, axis=0) + second_offsets.take(second, axis=0)
        return RowPairs(differing.astype(dtype), self.counts, table_rows, self.separations[task])
