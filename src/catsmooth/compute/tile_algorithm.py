"""The tile algorithm, which compares all pairs of distinct rows, with per-variable bandwidths."""

from collections.abc import Callable
from functools import reduce
from typing import override

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Floats, split_range
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.factors import LOG_ZERO
from catsmooth.compute.leave_one_out import CriterionValue, LeaveOneOut, PairSum, SquaredErrorName
from catsmooth.compute.space import Space
from catsmooth.compute.terms import KernelTerms, OverlapTerms, QueryStates
from catsmooth.compute.tiles import TiledSources, compute_kernel_sums

_BlockScore = tuple[Floats, Floats, Floats, Floats | float]
"""A block's criterion, its derivatives in the log off-diagonal and diagonal, and its log scale."""
_ScoreFunction = Callable[[slice, Floats, Floats], _BlockScore]
"""Scores a block of rows from their log off-diagonal sums and log diagonal entries."""


class TileAlgorithm(Algorithm):
    """Evaluates the criteria of the Aitchison-Aitken kernel, in the precision of `log_w`."""

    supports_float32 = True

    def __init__(self, problem: CriterionProblem) -> None:
        space, leave_one_out = problem.space, problem.leave_one_out
        self.inputs = _TileInputs(
            TiledSources(
                space.factors, problem.codes, leave_one_out.weighted_counts[0], problem.settings
            ),
            leave_one_out,
        )
        self.workers = problem.workers
        self.parameter_count = len(space.sizes)
        self.operation_count = self.estimate_operations(space, problem.row_count)

    @classmethod
    def estimate_cost(cls, problem: CriterionProblem) -> float:
        """Return the operation count of a search, or infinity if `problem` is unsupported."""
        if not problem.is_single_sample or problem.space.needs_table:
            return np.inf
        return problem.evaluation_count * cls.estimate_operations(problem.space, problem.row_count)

    @staticmethod
    def estimate_operations(space: Space, row_count: int) -> float:
        """Return the operation count of one evaluation."""
        feature_count = sum(space.sizes) - len(space.sizes)
        return row_count * (row_count * (4.0 * feature_count + 150) + 1500.0 * feature_count)

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        return self._sum_blocks(log_w, None, with_gradient)

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        return self._sum_blocks(log_w, name, with_gradient)

    def _sum_blocks(
        self, log_w: Floats, form: SquaredErrorName | None, with_gradient: bool
    ) -> CriterionValue:
        """Return the squared error `form`, or the likelihood if it is None, over all rows."""
        sources = self.inputs.sources
        blocks = split_range(sources.row_count, sources.get_queries_per_task(len(log_w)))
        tasks = [(rows, log_w, form, with_gradient) for rows in blocks]
        block_values = self.workers.map(
            _TileInputs.evaluate, self.inputs, tasks, self.operation_count * len(log_w)
        )
        return reduce(CriterionValue.add_scaled, block_values)


class _TileInputs:
    """The data that all tasks share, which is sent to each worker once."""

    def __init__(self, sources: TiledSources, leave_one_out: LeaveOneOut) -> None:
        self.sources, self.leave_one_out = sources, leave_one_out
        self._cached_queries: list[QueryStates] | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_cached_queries": None}

    def evaluate(self, task: tuple[slice, Floats, SquaredErrorName | None, bool]) -> CriterionValue:
        """Return the criterion of one block of rows."""
        rows, log_w, form_name, with_gradient = task
        if form_name is None:
            return self._evaluate_terms(
                KernelTerms, rows, log_w, self._score_likelihood, with_gradient
            )
        form = self.leave_one_out.get_squared_error(form_name)
        overlap = self._evaluate_terms(
            OverlapTerms, rows, log_w, self._build_pair_scorer(form.overlap), with_gradient
        )
        cross = self._evaluate_terms(
            KernelTerms, rows, log_w, self._build_pair_scorer(form.cross), with_gradient
        )
        return overlap.add_scaled(cross, times=-2)

    def _score_likelihood(
        self, rows: slice, log_off_diagonal: Floats, log_diagonal: Floats
    ) -> _BlockScore:
        return *self.leave_one_out.evaluate_likelihood(rows, log_off_diagonal, log_diagonal), 0.0

    def _build_pair_scorer(self, pairs: PairSum) -> _ScoreFunction:
        """Return the function that scores a block's contribution to `pairs`."""

        def score(rows: slice, log_off_diagonal: Floats, log_diagonal: Floats) -> _BlockScore:
            off_diagonal_weights, diagonal_weights = self.leave_one_out.split_coefficients(
                pairs, rows
            )
            log_diagonal = np.where(diagonal_weights != 0, log_diagonal, -np.inf)
            scale = np.maximum(np.maximum(log_off_diagonal, log_diagonal).max(axis=1), LOG_ZERO)
            off_diagonal_term = off_diagonal_weights * np.exp(log_off_diagonal - scale[:, None])
            diagonal_term = diagonal_weights * np.exp(log_diagonal - scale[:, None])
            return (
                (off_diagonal_term + diagonal_term).sum(axis=1),
                off_diagonal_term,
                diagonal_term,
                scale,
            )

        return score

    def _get_queries(self, rows: slice, dtype: DTypeLike) -> list[QueryStates]:
        """Return the states of `rows` in each factor, cached if there is only one block."""
        is_only_block = rows.stop - rows.start == self.sources.row_count
        if (
            is_only_block
            and self._cached_queries
            and self._cached_queries[0].distances.dtype == dtype
        ):
            return self._cached_queries
        queries = [
            QueryStates(factor, states[:, rows], dtype)
            for factor, states in zip(self.sources.factors, self.sources.states, strict=True)
        ]
        if is_only_block:
            self._cached_queries = queries
        return queries

    def _evaluate_terms(
        self,
        terms_class: type[KernelTerms],
        rows: slice,
        log_w: Floats,
        score: _ScoreFunction,
        with_gradient: bool,
    ) -> CriterionValue:
        """Return `score` of the kernel sums of `rows`, backpropagated if `with_gradient`."""
        kernels = [terms_class(queries, log_w) for queries in self._get_queries(rows, log_w.dtype)]
        sums = compute_kernel_sums(
            self.sources,
            [kernel.terms for kernel in kernels],
            excluded_rows=np.arange(rows.start, rows.stop),
            with_state_probabilities=with_gradient,
            has_zeros=float(log_w.min()) <= LOG_ZERO / 2,
        )
        log_diagonal = reduce(np.add, (kernel.compute_log_diagonal() for kernel in kernels))
        value, d_off_diagonal, d_diagonal, scale = score(rows, sums.log_sum, log_diagonal)
        if not with_gradient:
            return CriterionValue(value, None, scale)
        d_off_diagonal, d_diagonal = (
            d[:, None, None].astype(log_w.dtype) for d in (d_off_diagonal, d_diagonal)
        )
        derivative = np.empty(log_w.shape)
        for kernel, adjoint in zip(kernels, sums.state_probabilities, strict=True):
            adjoint *= d_off_diagonal
            adjoint += d_diagonal * kernel.queries.indicators
            derivative[:, kernel.queries.factor.variables] = kernel.backpropagate(adjoint)
        return CriterionValue(value, derivative, scale)
