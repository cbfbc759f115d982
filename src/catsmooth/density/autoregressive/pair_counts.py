"""A sparse two-way contingency table of a parent node against a child node."""

from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.density.autoregressive.rows import TrainingRows

_CONCENTRATION_GRID_SIZE = 14


class PairCounts:
    """The observed cells of a two-way table, sorted by parent state and then by child state.

    With a Dirichlet prior of concentration `a` around the child's marginal proportions `p`, the
    weighted counts `n` give the estimate

        P(child | parent) = (n[parent, child] + a p[child]) / (n[parent] + a)

    Attributes:
        shape: The numbers of parent states and of child states.
        observation_weights: The typical weight `sum w^2 / sum w` of an observation in each cell.
        parent_totals: The weighted count of each parent state.
    """

    def __init__(
        self, rows: TrainingRows, parent_states: Ints, child_states: Ints, shape: tuple[int, int]
    ) -> None:
        cells, cell_index = deduplicate_rows(np.column_stack([parent_states, child_states]), shape)
        self.parent_states, self.child_states = cells.T.astype(np.int64)
        self.shape = shape
        self.counts = sum_by_index(cell_index, rows.counts)
        self.weighted_counts = sum_by_index(cell_index, rows.weighted_counts)
        squared_weights = sum_by_index(cell_index, rows.squared_weights)
        self.observation_weights = squared_weights / np.maximum(self.weighted_counts, 1e-300)
        self.parent_totals = sum_by_index(self.parent_states, self.weighted_counts, shape[0])
        # Even under a deterministic constraint, the empty cells total about half an observation.
        self.min_concentration = 0.5 / np.count_nonzero(self.parent_totals)

    def select_concentration(self, child_proportions: Floats) -> tuple[float, float]:
        """Return the concentration with the best leave-one-out likelihood, and its gain.

        The gain is in nats, relative to predicting the child from `child_proportions` alone.
        """
        grid = np.geomspace(self.min_concentration, 100 * self.shape[1], _CONCENTRATION_GRID_SIZE)
        self_weights = self.observation_weights
        cell_counts = np.maximum(self.weighted_counts - self_weights, 0)
        parent_counts = np.maximum(self.parent_totals[self.parent_states] - self_weights, 0)
        cell_ratios = cell_counts / child_proportions[self.child_states]
        gains = [
            self.weighted_counts @ np.log((cell_ratios + a) / (parent_counts + a)) for a in grid
        ]
        return float(grid[np.argmax(gains)]), float(max(gains))

    def build_dense_rows(self, parent_states: Ints) -> Floats:
        """Return the table's row for each of `parent_states`, as `(q, child states)`."""
        distinct_states, inverse = np.unique(parent_states, return_inverse=True)
        cell_mask = np.isin(self.parent_states, distinct_states)
        row_indices = np.searchsorted(distinct_states, self.parent_states[cell_mask])
        table = np.zeros((len(distinct_states), self.shape[1]))
        table[row_indices, self.child_states[cell_mask]] = self.weighted_counts[cell_mask]
        return table[inverse]

    @cached_property
    def _flat_cells(self) -> Ints:
        return self.parent_states * self.shape[1] + self.child_states

    def get_cell_counts(self, parent_states: Ints, child_states: Ints) -> Floats:
        """Return the weighted count of each cell, or 0 where either state is negative."""
        flat_cells = parent_states.astype(np.int64) * self.shape[1] + child_states
        index = np.searchsorted(self._flat_cells[:-1], flat_cells)
        is_observed = (self._flat_cells[index] == flat_cells) & (child_states >= 0)
        return self.weighted_counts[index] * is_observed

    def get_parent_totals(self, parent_states: Ints) -> Floats:
        """Return the weighted count of each parent state, or 0 where it is negative."""
        return self.parent_totals.take(parent_states, mode="clip") * (parent_states >= 0)

    def find_child_states(self, parent_states: Ints, offsets: Floats) -> Ints:
        """Return the child state at which each parent's cumulative count reaches its offset."""
        starts = np.searchsorted(self.parent_states, parent_states, "left")
        stops = np.searchsorted(self.parent_states, parent_states, "right")
        cumulative = np.concatenate([[0], np.cumsum(self.weighted_counts)])
        index = np.searchsorted(cumulative, cumulative[starts] + offsets, side="right") - 1
        return self.child_states[np.minimum(index, stops - 1)]
