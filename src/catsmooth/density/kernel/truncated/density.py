"""Exact queries on a truncated kernel estimate, from a table or from the source rows."""

from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, log_sum_exp, split_range, sum_by_index
from catsmooth.compute.factors import LOG_ZERO, LOG_ZERO_THRESHOLD, compute_log_bandwidth
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.density.density import (
    Density,
    Given,
    LogProbabilities,
    TableDensity,
    draw_indices_from_logs,
    draw_states,
    group_by_missingness,
)
from catsmooth.density.kernel.truncated.ball import (
    apply_tilt,
    compute_log_ball_weight,
    compute_untilt_weights,
    solve_log_tilt,
)
from catsmooth.density.kernel.truncated.cutoff import Cutoff, StepBudget, compute_max_distances
from catsmooth.density.kernel.truncated.rows import TruncatedRows
from catsmooth.density.kernel.truncated.table_algorithm import (
    estimate_table_operations,
    smooth_truncated,
)


def may_underflow(space: Space, cutoff: Cutoff, log_w: Floats) -> bool:
    """Return whether a positive weight could underflow in a table, which does not use logs."""
    max_distance = cutoff.limit * (1 if cutoff.is_summed else compute_max_distances(space).max())
    return float(max_distance * log_w.min(initial=0, where=log_w > LOG_ZERO_THRESHOLD)) < -600


def build_table_density(
    space: Space,
    cutoff: Cutoff,
    budget: StepBudget | None,
    codes: Ints,
    proportions: Floats,
    log_w: Floats,
) -> TableDensity:
    """Return the truncated kernel estimate as a full table."""
    table = sum_by_index(space.get_cell_index(codes), proportions, space.cell_count)[None]
    return TableDensity(space, smooth_truncated(space, cutoff, budget, log_w[None], table)[0])


class TruncatedDensity(Density):
    """The truncated kernel estimate in a space with no structural zeros."""

    def __init__(
        self,
        space: Space,
        budget: StepBudget,
        codes: Ints,
        weighted_counts: Floats,
        bandwidth: Floats,
    ) -> None:
        self.space, self.budget, self.codes = space, budget, codes
        self.proportions = weighted_counts / weighted_counts.sum()
        self.log_w = compute_log_bandwidth(bandwidth)
        self.table_operations = estimate_table_operations(space, budget.cutoff, budget)
        if may_underflow(space, budget.cutoff, self.log_w):
            self.table_operations = np.inf

    @cached_property
    def tabulated(self) -> TableDensity:
        """The estimate as a full table."""
        budget = self.budget
        return build_table_density(
            self.space, budget.cutoff, budget, self.codes, self.proportions, self.log_w
        )

    @cached_property
    def _rows(self) -> TruncatedRows:
        return TruncatedRows(self.space, self.budget, self.codes)

    @cached_property
    def _log_source_weights(self) -> Floats:
        """The log of each source row's proportion divided by its total weight `Z`."""
        return np.log(self.proportions) - self._rows.compute_log_totals(self.log_w)[0]

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        operation_count = (
            len(codes) * (len(self.codes) + 300.0) * (8 * sum(self.space.sizes) + 1000)
        )
        if "tabulated" in self.__dict__ or self.table_operations <= operation_count:
            return self.tabulated.compute_log_probability(codes, workers)
        logs, tasks = np.empty(len(codes)), []
        for rows, _ in group_by_missingness(codes):
            pattern_indices = np.arange(len(codes))[rows]
            tasks += [
                pattern_indices[chunk]
                for chunk in split_range(len(pattern_indices), self._rows.queries_per_task)
            ]
        sums = workers.copy_without_executor().map(
            self._compute_log_sums, (codes, self._log_source_weights), tasks, operation_count
        )
        for rows, result in zip(tasks, sums, strict=True):
            logs[rows] = result
        return LogProbabilities(logs)

    def _compute_log_sums(self, shared_data: tuple[Ints, Floats], rows: Ints) -> Floats:
        """Return the log probabilities of the queries at the indices `rows`."""
        codes, log_source_weights = shared_data
        return log_sum_exp(self._compute_log_weights(codes[rows])[0] + log_source_weights)

    def _compute_log_weights(self, codes: Ints) -> tuple[Floats, Ints]:
        """Return each source's log weight on the cells that match each query, and its steps.

        All queries must have the same missing variables. Both arrays are `(q, u)`, and the steps
        are those of the nonmissing variables.
        """
        rows, max_steps = self._rows, self.budget.max_steps
        missing_mask = codes[0] < 0
        logs, steps = rows.compute_log_weights(self.log_w, rows.compute_distances(codes))
        in_range_mask = steps <= max_steps
        # Sum over the missing variables, which may use the remaining budget.
        if missing_mask.any():
            keys = (rows.class_index * (max_steps + 1) + max_steps - steps)[in_range_mask]
            distinct, index = np.unique(keys, return_inverse=True)
            classes, budgets = np.divmod(distinct, max_steps + 1)
            logs[in_range_mask] += self._sum_missing(missing_mask, classes, budgets)[index]
        return logs, steps

    def _sum_missing(self, missing_mask: Bools, classes: Ints, budgets: Ints) -> Floats:
        """Return the log weight of the missing variables within `budgets`, for row `classes`."""
        rows, logs = self._rows, np.empty(len(classes))
        for chunk in rows.split_balls(len(logs)):
            representatives, inverse = np.unique(
                rows.representatives[classes[chunk]], return_inverse=True
            )
            weights, _ = rows.compute_step_weights(self.log_w, representatives)
            weights = weights[:, missing_mask][inverse]
            logs[chunk], _ = compute_log_ball_weight(weights, weights, budgets[chunk])
        return logs

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        given_row = self.build_query_rows(1, given)
        [logs], [used_steps] = self._compute_log_weights(given_row)
        source_indices = draw_indices_from_logs(logs + self._log_source_weights, count, rng)
        codes = self.codes[source_indices].astype(given_row.dtype)
        width = sum(self.space.sizes) + len(self.log_w) * self.budget.max_variable_steps
        for chunk in split_range(count, 2**20 // width):
            chunk_sources = source_indices[chunk]
            classes, inverse = np.unique(self._rows.class_index[chunk_sources], return_inverse=True)
            representatives = self._rows.representatives[classes]
            weights, _ = self._rows.compute_step_weights(self.log_w, representatives)
            weights[:, given_row[0] >= 0, 1:] = 0
            remaining_steps = self.budget.max_steps - used_steps[chunk_sources]
            steps = _draw_steps(weights[inverse], remaining_steps, rng)
            self._perturb_codes(codes[chunk], steps, rng)
        return np.where(given_row < 0, codes, given_row)

    def _perturb_codes(self, codes: Ints, steps: Ints, rng: np.random.Generator) -> None:
        """Redraw each value of `codes` in place, among the levels that are `steps` away."""
        for factor, distance in zip(
            self.space.factors, self._rows.compute_distances(codes), strict=True
        ):
            variables = factor.variables[:, 0]
            allowed_mask = self.budget.count_steps(distance) == steps.T[variables, None]
            logs = np.where(
                allowed_mask, self.log_w[variables, None, None] * distance, 1e9 * LOG_ZERO
            )
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            codes[:, variables] = draw_states(weights, rng.random(weights[:, 0].shape)).T


def _draw_steps(weights: Floats, budget: Ints, rng: np.random.Generator) -> Ints:
    """Return each variable's steps `(P, m)`, by rejection sampling from the tilted weights."""
    tilt = solve_log_tilt(weights, budget)
    by_step = np.moveaxis(apply_tilt(weights, tilt), 2, 0)
    steps = np.empty(weights.shape[:2], np.intp)
    pending = np.arange(len(budget))
    while len(pending):
        probabilities = by_step.take(pending, axis=1).swapaxes(0, 1)
        steps[pending] = proposal = draw_states(
            probabilities, rng.random(probabilities[:, 0].shape)
        )
        acceptance_probability = compute_untilt_weights(
            tilt[pending, 0], budget[pending] - proposal.sum(axis=1)
        )
        pending = pending[rng.random(len(pending)) >= acceptance_probability]
    return steps
