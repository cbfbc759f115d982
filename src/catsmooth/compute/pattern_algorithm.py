"""The difference-pattern algorithm, for few nominal rows and per-variable bandwidths.

The kernel depends on a pair of rows through its *pattern*, the set of variables in which they
differ. The pairs are counted by pattern once. An evaluation then costs two small matrix products.
"""

from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, sum_by_index
from catsmooth.compute.algorithm import CriterionProblem
from catsmooth.compute.histogram_algorithm import HistogramAlgorithm, LevelCountGroups
from catsmooth.compute.leave_one_out import CriterionValue, PairSum

_MAX_ROWS = 512
_MAX_VARIABLES = 60


class PatternAlgorithm(HistogramAlgorithm):
    """Evaluates the criteria from the counts of the difference patterns between rows."""

    def __init__(self, problem: CriterionProblem) -> None:
        super().__init__(problem)
        self.parameter_count = len(self.space.sizes)
        self.sizes = LevelCountGroups(self.space, pooled=False)
        self.operation_count = self._estimate_evaluation_operations(problem)

    @classmethod
    @override
    def estimate_cost(cls, problem: CriterionProblem) -> float:
        space, row_count = problem.space, problem.row_count
        is_small = row_count <= _MAX_ROWS and len(space.sizes) <= _MAX_VARIABLES
        if (
            not (is_small and space.is_hamming and problem.is_single_sample)
            or problem.needs_log_domain
        ):
            return np.inf
        search_operations = problem.evaluation_count * cls._estimate_evaluation_operations(problem)
        return cls.estimate_operations(space, row_count) + search_operations

    @staticmethod
    def _estimate_evaluation_operations(problem: CriterionProblem) -> float:
        """Return the operation count of one evaluation."""
        row_count = problem.row_count
        variable_count = len(problem.space.sizes)
        return (
            min(2.0**variable_count, row_count**2 / 2) * (6.0 * (row_count + variable_count) + 200)
            + 500.0 * row_count
        )

    @cached_property
    def pattern_counts(self) -> tuple[Floats, Floats]:
        """The patterns `(m, P)`, the empty one first, and each row's counts of them `(P, u)`."""
        row_count, variable_count = self.codes.shape
        key_dtype = np.min_scalar_type(2**variable_count - 1)
        bits = np.left_shift(1, np.arange(variable_count)).astype(key_dtype)
        keys = np.zeros((row_count, row_count), bits.dtype)
        for plane in range((max(self.space.sizes) - 1).bit_length()):
            words = (self.codes >> plane & 1).astype(bits.dtype) @ bits
            keys |= words[:, None] ^ words
        if 2**variable_count <= row_count**2 / 2:
            patterns = np.arange(2**variable_count).astype(bits.dtype)
            index = keys
        else:
            patterns, index = np.unique(keys, return_inverse=True)
        weighted_counts = self.leave_one_out.weighted_counts[0]
        cells = index + np.arange(0, row_count * len(patterns), len(patterns))[:, None]
        pair_weights = np.tile(weighted_counts, row_count)
        counts = sum_by_index(cells.ravel(), pair_weights, row_count * len(patterns)).reshape(
            row_count, -1
        )
        # The rows are distinct, so the empty pattern is the diagonal.
        counts[:, 0] = 0
        return 1.0 * (bits[:, None] & patterns > 0), counts.T

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        patterns, counts = self.pattern_counts
        log_total, mean_distance = self.sizes.compute_log_total(log_w)
        weights = np.exp(log_w @ patterns)
        value, d_sums = self.leave_one_out.evaluate_unnormalized_likelihood(weights @ counts)
        derivative = (weights * (d_sums @ counts.T)) @ patterns.T + mean_distance
        return CriterionValue(value + log_total[:, 0], derivative)

    @override
    def _compute_pair_bins(self, pairs: PairSum) -> tuple[Floats, Floats]:
        patterns, counts = self.pattern_counts
        off_diagonal_weights, diagonal_weights = self.leave_one_out.split_coefficients(pairs)
        coefficients = counts @ off_diagonal_weights[0]
        coefficients[0] = diagonal_weights.sum()
        return patterns, coefficients

    @override
    def _rescale(self, logs: Floats) -> Floats:
        """Return zeros: the largest term is the empty pattern's, whose logarithm is 0."""
        return np.zeros(len(logs))
