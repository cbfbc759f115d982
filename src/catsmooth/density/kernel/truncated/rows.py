"""The truncated kernel between rows, at per-variable log bandwidths `(m,)`."""

from functools import reduce

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range, sum_by_index
from catsmooth.compute.factors import LOG_ZERO_THRESHOLD
from catsmooth.compute.settings import DEFAULT_EXECUTION, ExecutionSettings
from catsmooth.compute.space import Space
from catsmooth.compute.tiles import TiledSources
from catsmooth.density.kernel.truncated.ball import compute_log_ball_weight, estimate_support_width
from catsmooth.density.kernel.truncated.cutoff import StepBudget, has_nonbinary_distances


class RowDistances:
    """Sums of per-variable terms between query rows and source rows, by matrix products."""

    def __init__(
        self, space: Space, codes: Ints, settings: ExecutionSettings = DEFAULT_EXECUTION
    ) -> None:
        self.space, self.codes = space, codes
        self.sources = TiledSources(space.factors, codes, np.ones(len(codes)), settings)
        self.queries_per_task = max(16, 2**21 // (len(codes) + sum(space.sizes)))
        self.blocks = split_range(len(codes), self.queries_per_task)

    def compute_distances(self, queries: Ints) -> list[Floats]:
        """Return each factor's distances `(G, T, q)`, with 0 where a query's value is missing."""
        states = [(factor, factor.get_states(queries)) for factor in self.space.factors]
        return [
            factor.compute_distances(factor_states)[:, 0] * (factor_states >= 0)[:, None]
            for factor, factor_states in states
        ]

    def sum_terms(self, terms: list[Floats]) -> Floats:
        """Return the sum of all `terms` `(B, G, T, q)` at each source's levels, `(B, q, u)`."""
        coefficients, constant = self.sources.compute_coefficients(terms)
        tiles = (self.sources.get_tile(rows, np.float64) for rows in self.sources.tiles)
        sums = np.concatenate([coefficients.swapaxes(1, 2) @ tile for tile in tiles], axis=2)
        sums += constant[:, :, None]
        return sums

    def sum_mean_distances(
        self, distances: list[Floats], source_weights: Floats, scales: Floats
    ) -> Floats:
        """Return `sum_i scales_i * (mean distance of query i)` for each variable.

        The means are over the sources, weighted by `source_weights` `(q, u)`.
        """
        tiles = self.sources.tiles
        means = reduce(
            np.add,
            (self.sources.get_tile(tile, np.float64) @ source_weights[:, tile].T for tile in tiles),
        )
        sums = np.empty(len(self.space.sizes))
        probabilities = self.sources.decode_state_probabilities(means[None])
        for factor, states, distance in zip(
            self.space.factors, probabilities, distances, strict=True
        ):
            sums[factor.variables[:, 0]] = (states[0] * distance).sum(axis=1) @ scales
        return sums


class TruncatedRows(RowDistances):
    """Source rows, grouped into classes with the same total weight `Z`.

    The rows of a class differ only in variables with 0/1 distances.

    Attributes:
        class_index: The class of each row.
        representatives: The index of one row of each class.
    """

    def __init__(
        self,
        space: Space,
        budget: StepBudget,
        codes: Ints,
        settings: ExecutionSettings = DEFAULT_EXECUTION,
    ) -> None:
        super().__init__(space, codes, settings)
        self.budget = budget
        variable_count = len(space.sizes)
        nonbinary_variables = [
            variable
            for variable in range(variable_count)
            if has_nonbinary_distances(space, variable)
        ]
        _, self.representatives, self.class_index = np.unique(
            codes[:, nonbinary_variables], return_index=True, return_inverse=True, axis=0
        )
        width = estimate_support_width(variable_count, budget.max_steps, budget.max_variable_steps)
        self.item_size = width * (variable_count + budget.max_variable_steps) + 5 * sum(space.sizes)

    def split_balls(self, ball_count: int) -> list[slice]:
        """Return chunks of `ball_count` balls whose temporaries have a bounded size."""
        return split_range(ball_count, int(2**20 / self.item_size))

    def compute_step_weights(self, log_w: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """Return the weights `(P, m, S)` by step of `rows`, and their derivatives in log w.

        An entry is the total weight of the levels that a variable reaches in that number of steps.
        """
        # The last index collects the levels that are out of range.
        size = self.budget.max_variable_steps + 2
        result = np.empty((2, len(rows), len(log_w), size))
        for factor, distance in zip(
            self.space.factors, self.compute_distances(self.codes[rows]), strict=True
        ):
            variables = factor.variables[:, 0]
            starts = size * np.arange(len(rows) * len(variables)).reshape(len(rows), -1).T[:, None]
            indices = (starts + np.minimum(self.budget.count_steps(distance), size - 1)).ravel()
            weights = np.exp(log_w[variables, None, None] * distance)
            for target, terms in zip(result, (weights, weights * distance), strict=True):
                sums = sum_by_index(indices, terms.ravel(), starts.size * size)
                target[:, variables] = sums.reshape(len(rows), len(variables), size)
        return result[0, ..., :-1], result[1, ..., :-1]

    def compute_log_totals(self, log_w: Floats) -> tuple[Floats, Floats]:
        """Return `log Z` for each row, and its gradient `(classes, m)` for each class."""
        logs = np.empty(len(self.representatives))
        derivatives = np.empty((len(self.representatives), len(log_w)))
        for chunk in self.split_balls(len(logs)):
            budget = np.full(chunk.stop - chunk.start, self.budget.max_steps)
            logs[chunk], derivatives[chunk] = compute_log_ball_weight(
                *self.compute_step_weights(log_w, self.representatives[chunk]), budget
            )
        return logs[self.class_index], derivatives

    def compute_log_weights(self, log_w: Floats, distances: list[Floats]) -> tuple[Floats, Ints]:
        """Return `log W` and the number of steps between queries and sources, both `(q, u)`."""
        terms = []
        for factor, distance in zip(self.space.factors, distances, strict=True):
            factor_log_w = log_w[factor.variables, None]
            # A change with zero weight is treated as exceeding the budget.
            zero_mask = factor_log_w < LOG_ZERO_THRESHOLD
            step_counts = self.budget.count_steps(distance) * np.where(
                zero_mask, self.budget.max_steps + 1, 1
            )
            terms.append(np.array([np.where(zero_mask, 0, factor_log_w) * distance, step_counts]))
        logs, steps = self.sum_terms(terms)
        return np.where(steps <= self.budget.max_steps, logs, -np.inf), steps.astype(np.intp)
