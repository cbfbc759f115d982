"""The truncated kernel: its criteria, its estimate, and its action on tables."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import cast, override

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.compute.algorithm import (
    Algorithm,
    AlgorithmFactory,
    CriterionProblem,
    select_cheapest_algorithm,
)
from catsmooth.compute.factors import LOG_ZERO, compute_log_bandwidth
from catsmooth.compute.leave_one_out import CriterionValue, LeaveOneOut, SquaredErrorName
from catsmooth.compute.space import Space
from catsmooth.density.density import Density
from catsmooth.density.kernel.selection.criteria import INFINITY_THRESHOLD
from catsmooth.density.kernel.truncated.cutoff import MAX_STEPS, Cutoff, StepBudget
from catsmooth.density.kernel.truncated.density import (
    TruncatedDensity,
    build_table_density,
    may_underflow,
)
from catsmooth.density.kernel.truncated.histogram_algorithm import TruncatedHistogramAlgorithm
from catsmooth.density.kernel.truncated.problem import TruncatedProblem
from catsmooth.density.kernel.truncated.rows import RowDistances
from catsmooth.density.kernel.truncated.table_algorithm import (
    TruncatedTableAlgorithm,
    estimate_table_operations,
    get_max_cells,
    smooth_truncated,
)
from catsmooth.density.kernel.truncated.tile_algorithm import TruncatedTileAlgorithm
from catsmooth.errors import LimitError, Option, OptionError


class TruncatedKernel:
    """Weights `prod_v w_v ** d_v(x, y)` on the cells `x` in range of `y`, normalized over `x`.

    `AitchisonAitken` delegates its `Kernel` methods to this class when its cutoff is binding.
    """

    def __init__(self, cutoff: Cutoff) -> None:
        self.cutoff = cutoff

    def compute_budget(self, space: Space, *, needs_table: bool = False) -> StepBudget | None:
        """Return the cutoff in steps, or None if the distances have no common step.

        Raises:
            LimitError: If the computation needs the full table, and the table is too large.
        """
        budget = self.cutoff.compute_budget(space)
        option = self.cutoff.option
        if estimate_table_operations(space, self.cutoff, budget) < np.inf:
            return budget
        limit_text = (
            f" needs a table of at most {get_max_cells(budget):,} cells, and this one is larger"
        )
        if budget is None:
            raise LimitError(
                option,
                f"{limit_text}, unless the distances are multiples of one step with at most "
                f"{MAX_STEPS:,} steps in range. Round the distances.",
            )
        if space.structural_zeros:
            remedy = ". Fit fewer columns, or leave out one of the two options."
            raise LimitError(Option("impossible"), " with ", option, limit_text + remedy)
        if needs_table:
            raise LimitError(option, f"{limit_text}. Use fewer variables or levels.")
        return budget

    def select_algorithm(self, problem: CriterionProblem) -> Algorithm:
        """Return the cheapest exact algorithm for the criteria of `problem`."""
        problem_fields = {field.name: getattr(problem, field.name) for field in fields(problem)}
        budget = self.compute_budget(
            problem.space, needs_table=not problem.leave_one_out.weighted_counts.all()
        )
        return _GuardedAlgorithm(
            TruncatedProblem(**problem_fields, cutoff=self.cutoff, budget=budget)
        )

    def build_density(
        self, space: Space, codes: Ints, weighted_counts: Floats, bandwidth: Floats
    ) -> Density:
        """Return the estimate from the rows `codes`, at one bandwidth per variable."""
        budget = self.compute_budget(space)
        if budget is None or space.structural_zeros:
            proportions = weighted_counts / weighted_counts.sum()
            log_w = compute_log_bandwidth(bandwidth)
            return build_table_density(space, self.cutoff, budget, codes, proportions, log_w)
        return TruncatedDensity(space, budget, codes, weighted_counts, bandwidth)

    def smooth_tables(self, space: Space, bandwidth: Floats, tables: Floats) -> Floats:
        """Return the kernel matrix times each of `tables`."""
        budget = self.compute_budget(space, needs_table=True)
        return smooth_truncated(
            space, self.cutoff, budget, compute_log_bandwidth(bandwidth), tables
        )


class _FlooredLeaveOneOut(LeaveOneOut):
    """Floors the log sums, so that an empty cell out of range adds 0 instead of `0 * inf`."""

    @override
    def evaluate_likelihood(
        self, rows: slice, log_off_diagonal: Floats, log_diagonal: Floats
    ) -> tuple[Floats, Floats, Floats]:
        return super().evaluate_likelihood(
            rows, np.maximum(log_off_diagonal, LOG_ZERO), log_diagonal
        )


class _GuardedAlgorithm(Algorithm):
    """Wraps the cheapest algorithm, and reports a likelihood that is infinite at all bandwidths."""

    def __init__(self, problem: TruncatedProblem) -> None:
        if problem.is_likelihood:
            original = problem.leave_one_out
            problem = replace(
                problem,
                leave_one_out=_FlooredLeaveOneOut(
                    original.weighted_counts, original.sample_size, original.weights
                ),
            )
        self.problem = problem
        candidates = TruncatedTableAlgorithm, TruncatedHistogramAlgorithm, TruncatedTileAlgorithm
        self.algorithm = select_cheapest_algorithm(
            problem, cast(Sequence[AlgorithmFactory], candidates)
        )
        self.parameter_count = self.algorithm.parameter_count
        self.operation_count = self.algorithm.operation_count
        self.supports_float32 = self.algorithm.supports_float32 and not problem.is_likelihood

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        return self.algorithm.evaluate_squared_error(log_w, name, with_gradient)

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        problem = self.problem
        result = self.algorithm.evaluate_likelihood(log_w, with_gradient)
        if result.value.max() < INFINITY_THRESHOLD or not (
            problem.is_single_sample and problem.leave_one_out.weighted_counts.all()
        ):
            return result
        if with_gradient and not problem.cutoff.is_within_limit(self._min_feasible_limit):
            raise self._build_infinite_likelihood_error()
        # Most infinite values are exact. Recompute in the log domain only if underflow is possible.
        may_be_underflow = problem.needs_log_domain and may_underflow(
            problem.space, problem.cutoff, log_w
        )
        if may_be_underflow and self.parameter_count > 1 and problem.supports_row_algorithms:
            return TruncatedTileAlgorithm(problem).evaluate_likelihood(log_w, with_gradient)
        return result

    def _build_infinite_likelihood_error(self) -> OptionError:
        """Return the error that names the smallest cutoff with a finite likelihood."""
        cutoff = self.problem.cutoff
        min_limit = float(f"{self._min_feasible_limit:.10g}")
        feasible_cutoff = replace(
            cutoff, limit=int(min_limit) if min_limit.is_integer() else min_limit
        )
        distance_text = "lies at least {} from every other row"
        if not cutoff.is_summed:
            distance_text = "differs from every other row in {} or more variables"
        return OptionError(
            "With ",
            cutoff.option,
            " the likelihood criterion is infinite at every bandwidth, because a row seen once "
            f"{distance_text.format(feasible_cutoff.limit)}. Use ",
            feasible_cutoff.option,
            " or ",
            Option("criterion", "least-squares"),
            ".",
        )

    @cached_property
    def _min_feasible_limit(self) -> float:
        """The largest nearest-neighbor distance of a singleton row, or the cutoff if larger."""
        space = self.problem.space
        codes = self.problem.codes
        cutoff = self.problem.cutoff
        zeros = np.zeros((1, len(codes)))
        d_diagonal = self.problem.leave_one_out.evaluate_likelihood(
            slice(0, len(codes)), zeros, zeros
        )[2]
        # Only a singleton row has no diagonal term left in the criterion.
        singletons = np.flatnonzero(d_diagonal == 0)
        min_limit = cutoff.limit
        unrestricted_space = Space(space.sizes, space.ordinal_level_counts, space.custom_distances)
        source_blocks = split_range(len(codes), 1024)
        sources = [
            RowDistances(unrestricted_space, codes[source_block]) for source_block in source_blocks
        ]
        for block in split_range(len(singletons), 1024):
            rows = singletons[block]
            nearest = np.full(block.stop - block.start, np.inf)
            for source_block, source in zip(source_blocks, sources, strict=True):
                terms = [
                    cutoff.measure_distances(factor_distances)[None]
                    for factor_distances in source.compute_distances(codes[rows])
                ]
                [distances] = source.sum_terms(terms)
                self_mask = rows[:, None] == np.arange(source_block.start, source_block.stop)
                distances[self_mask] = np.inf
                nearest = np.minimum(nearest, distances.min(axis=1))
                # A row with a neighbor this near cannot increase the maximum.
                rows = rows[nearest > min_limit]
                nearest = nearest[nearest > min_limit]
                if not len(rows):
                    break
            min_limit = nearest.max(initial=min_limit)
        return min_limit
