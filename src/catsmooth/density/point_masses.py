"""A discrete distribution with finite support, such as the empirical distribution."""

from collections.abc import Sequence
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, sum_by_index
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.schema import UNSEEN
from catsmooth.density.density import (
    Density,
    Given,
    LogProbabilities,
    draw_indices,
    group_by_missingness,
)


class PointMasses(Density):
    """The distribution that gives the rows `codes` their `probabilities`, and other rows zero."""

    def __init__(self, space: Space, codes: Ints, probabilities: Floats) -> None:
        self.space, self.codes, self.probabilities = space, codes, probabilities

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        probability, support_size = np.zeros(len(codes)), len(self.codes)
        seen_rows = np.flatnonzero((codes != UNSEEN).all(axis=1))
        for rows, observed_mask in group_by_missingness(codes[seen_rows]):
            if not observed_mask.any():
                probability[seen_rows[rows]] = 1
                continue
            stacked = np.concatenate(
                [self.codes[:, observed_mask], codes[seen_rows[rows]][:, observed_mask]]
            )
            cell = deduplicate_rows(stacked, np.array(self.space.sizes)[observed_mask].tolist())[1]
            marginal = sum_by_index(cell[:support_size], self.probabilities, len(cell))
            probability[seen_rows[rows]] = marginal[cell[support_size:]]
        return LogProbabilities(log(probability))

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        table = self.space.select_variables(variables)
        cells = table.get_cell_index(self.codes[:, list(variables)])
        return LogProbabilities(
            log(sum_by_index(cells, self._mask_probabilities(given), table.cell_count))
        )

    def _mask_probabilities(self, given: Given) -> Floats:
        """Return the probabilities, with zero for each row that contradicts `given`."""
        return self.probabilities * (self.codes[:, list(given)] == list(given.values())).all(axis=1)

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        indices = draw_indices(np.cumsum(self._mask_probabilities(given)), count, rng)
        return self.codes[indices].astype(self.space.code_dtype)
