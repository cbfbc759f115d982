"""Probabilities and samples under one network, or under its kernel estimate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, log_sum_exp, split_range
from catsmooth.compute.space import MAX_TABLE_CELLS, Space
from catsmooth.compute.tiles import TiledSources, compute_kernel_sums
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import ABSENT, UNSEEN
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.high_cardinality import (
    HighCardinalityModel,
    score_count_models,
)
from catsmooth.density.autoregressive.importance_sampling import ImportanceSampler
from catsmooth.density.autoregressive.kernel import NetworkKernelTerms
from catsmooth.density.autoregressive.sampler import AncestralSampler
from catsmooth.density.density import (
    Density,
    Given,
    LogProbabilities,
    TableDensity,
    concatenate_log_probabilities,
    draw_indices_from_logs,
    group_by_missingness,
)

# A requested table with more cells than this is summed from the full table, if that fits in memory.
_MAX_CELLWISE_TABLE_CELLS = 4096
# Costs are estimated numbers of operations.
_MAX_ENUMERATION_COST_PER_QUERY = 2e10
_MIN_PARTICLES = 16
_MAX_PARTICLES = 512
_MAX_TABLE_PARTICLES = 8192
# The number of states that the simulation of one query may evaluate, over all rows and particles.
_MAX_SIMULATED_STATES = 2**23


@dataclass(frozen=True)
class QuerySettings:
    """The thresholds that select tabulation, enumeration or simulation for a query.

    Attributes:
        max_tabulated_cells: In a space of up to this many cells, every query is answered exactly.
        always_tabulated_cells: Up to this many cells, tabulating is faster than planning a query.
        tabulation_cost_per_cell: The estimated operation count of tabulating one cell.
        max_enumeration_cost_per_row: The operation count that enumerating one row may take.
        always_enumerated_completions: A row with up to this many completions is enumerated at any
            cost, unless simulating it would take fewer particles.
    """

    max_tabulated_cells: int = 2**22
    always_tabulated_cells: int = 2**15
    tabulation_cost_per_cell: float = 1e4
    max_enumeration_cost_per_row: float = 3e9
    always_enumerated_completions: int = 64


class _RowBudget(NamedTuple):
    """A partial row with up to `max_completions` is enumerated. Any other row is simulated."""

    max_completions: float
    particle_count: int


class _MissingPattern(NamedTuple):
    """Query rows with the same absent variables, and the mask and space of those to sum over."""

    rows: slice | Ints
    summed_mask: Bools
    summed_space: Space


class NetworkDensity(Density):
    """The distribution of one network, or the mean of its kernels over the source rows.

    The probability of a complete row is exact. A marginal probability is exact if the completions
    can be enumerated, and is otherwise estimated by importance sampling. A variable coded `UNSEEN`
    is not summed out, and counts as an average level.

    The partial rows of a query divide one compute budget, so in a larger query each row gets fewer
    enumerated completions and fewer particles.

    Args:
        sources: The rows that the kernel is centered on, or None for the network without a kernel.

    Attributes:
        variable_steps: The step of each variable. It is negative for a high-cardinality variable.
        is_independent: Whether the network has no term that connects two nodes.
    """

    def __init__(
        self,
        fitted: FittedNetwork,
        count_models: Sequence[HighCardinalityModel],
        sources: TiledSources | None,
        seed: int,
        settings: QuerySettings | None = None,
    ) -> None:
        self.settings = settings or QuerySettings()
        network, features = fitted.network, fitted.network.features
        self.fitted, self.count_models, self.sources = fitted, count_models, sources
        self.space, self.features = features.space, features
        self.importance_sampler = ImportanceSampler(fitted, count_models, sources, seed)
        self.state_count = sum(features.node_sizes[: features.block_count]) + len(count_models)
        self.forward_pass_cost = 4.0 * len(fitted.parameter_vector) + 2e3 * self.state_count + 2e4
        self.cost_per_row = self.forward_pass_cost + (
            sources.operations_per_query if sources else 0
        )
        self.variable_steps = np.empty(len(self.space.sizes), np.intp)
        self.variable_steps[features.high_cardinality_variables] = np.arange(-len(count_models), 0)
        for factor, span in zip(features.factors, features.block_spans, strict=True):
            self.variable_steps[factor.variables] = network.layout.block_steps[span, None]
        self.is_independent = not (
            network.layout.feature_count or network.table_feature_count or count_models
        )
        self.may_simulate = not self.can_tabulate and not self.is_independent
        self._prefix_marginals: dict[int, TableDensity] = {}

    @property
    def can_tabulate(self) -> bool:
        """Whether the space is small enough for every query to be answered exactly."""
        return self.space.cell_count <= self.settings.max_tabulated_cells

    @property
    def sampler(self) -> AncestralSampler:
        """The ancestral sampler of this density."""
        return self.importance_sampler.ancestral_sampler

    @property
    def full_table(self) -> TableDensity:
        """The probability of every cell, which is computed on first use."""
        return self._get_prefix_marginal(self.features.block_count)

    def _get_prefix_marginal(self, step_count: int) -> TableDensity:
        """Return the cached marginal table of the variables before step `step_count`."""
        if step_count not in self._prefix_marginals:
            space = self.space
            if step_count < self.features.block_count:
                space = self._select_space(self.variable_steps < step_count)
            table = self.sampler.compute_table(step_count)
            self._prefix_marginals[step_count] = TableDensity(space, table)
        return self._prefix_marginals[step_count]

    def _select_space(self, variable_mask: Bools) -> Space:
        return self.space.select_variables(np.flatnonzero(variable_mask).tolist())

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        partial_count = int((codes == ABSENT).any(axis=1).sum())
        return self._score_rows(codes, workers, self._divide_budget(partial_count, _MAX_PARTICLES))

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        cell_count = self.space.select_variables(variables).cell_count
        if cell_count > _MAX_CELLWISE_TABLE_CELLS and self.space.cell_count <= MAX_TABLE_CELLS:
            return self.full_table.compute_log_table(variables, given, workers)
        budget = self._divide_budget(cell_count, _MAX_TABLE_PARTICLES)
        batches = self.iterate_table_rows(variables, given)
        return concatenate_log_probabilities(
            [self._score_rows(codes, workers, budget) for codes in batches]
        )

    def _divide_budget(self, row_count: int, max_particles: int) -> _RowBudget:
        """Return the budget of each row of a query that has `row_count` partial rows."""
        row_count = max(row_count, 1)
        particle_count = _MAX_SIMULATED_STATES // (row_count * self.state_count)
        particle_count = min(max(particle_count, _MIN_PARTICLES), max_particles)
        # Enumeration is exact, so it is also preferred wherever it costs no more than simulation.
        simulation_cost = particle_count * self.forward_pass_cost
        max_cost = max(_MAX_ENUMERATION_COST_PER_QUERY / row_count, simulation_cost)
        max_cost = min(max_cost, self.settings.max_enumeration_cost_per_row)
        min_completions = min(self.settings.always_enumerated_completions, particle_count)
        return _RowBudget(max(max_cost / self.cost_per_row, min_completions), particle_count)

    def _score_rows(self, codes: Ints, workers: Workers, budget: _RowBudget) -> LogProbabilities:
        """Return the scores of `codes`, each by tabulation, enumeration or simulation."""
        cell_count, min_code = self.space.cell_count, codes.min(initial=0)
        is_always_tabulated = (
            self.can_tabulate and cell_count <= self.settings.always_tabulated_cells
        )
        if min_code == UNSEEN:
            # A new level of a linked variable matches no state of its block, so it is summed out.
            codes, linked_variables = codes.copy(), self.space.linked_variables
            codes[:, linked_variables] = np.maximum(codes[:, linked_variables], ABSENT)
        elif min_code == ABSENT and is_always_tabulated:
            return self.full_table.compute_log_probability(codes, workers)

        enumerated_patterns, is_simulated = [], np.zeros(len(codes), bool)
        for rows, given_mask in group_by_missingness((codes != ABSENT).view(np.int8) - 1):
            summed_mask = self._find_summed_variables(given_mask)
            summed_space = self._select_space(summed_mask)
            if self.can_tabulate or summed_space.cell_count <= budget.max_completions:
                enumerated_patterns.append(_MissingPattern(rows, summed_mask, summed_space))
            else:
                is_simulated[rows] = True
        if self.can_tabulate and min_code > UNSEEN:
            scores = self._score_by_prefix_marginal(codes, enumerated_patterns, workers)
            if scores is not None:
                return scores

        log_probabilities = np.full(len(codes), -np.inf)
        for pattern in enumerated_patterns:
            log_probabilities[pattern.rows] = self._sum_completions(codes, pattern, workers)
        rows = np.flatnonzero(is_simulated & ~self.space.is_structural_zero(codes))
        if not len(rows):
            return LogProbabilities(log_probabilities)
        errors = np.zeros(len(codes))
        estimates = self._simulate_marginals(codes[rows], budget.particle_count, workers)
        log_probabilities[rows], errors[rows] = estimates
        return LogProbabilities(log_probabilities, errors)

    def _find_summed_variables(self, given_mask: Bools) -> Bools:
        """Return the mask of the absent variables that some given variable depends on.

        The conditionals of the other absent variables sum to 1, so those need no enumeration.
        """
        steps = self.variable_steps
        if self.is_independent:
            return ~given_mask & np.isin(steps, steps[given_mask])
        last_given_step = steps[given_mask].max(initial=-len(self.count_models) - 1)
        return ~given_mask & (steps <= last_given_step)

    def _score_by_prefix_marginal(
        self, codes: Ints, missing_patterns: list[_MissingPattern], workers: Workers
    ) -> LogProbabilities | None:
        """Return scores from the table of all steps up to the last given variable.

        Return None if enumerating the completions of `missing_patterns` costs no more.
        """
        completion_count = sum(
            len(codes[pattern.rows]) * pattern.summed_space.cell_count
            for pattern in missing_patterns
        )
        given_mask = (codes != ABSENT).any(axis=0)
        step_count = 1 + int(self.variable_steps[given_mask].max(initial=0))
        prefix_mask = self.variable_steps < step_count
        prefix_cell_count = self._select_space(prefix_mask).cell_count
        tabulation_cost = self.settings.tabulation_cost_per_cell * prefix_cell_count
        if completion_count * self.cost_per_row <= tabulation_cost:
            return None
        marginal = self._get_prefix_marginal(min(step_count, self.features.block_count))
        return marginal.compute_log_probability(codes[:, prefix_mask], workers)

    def _sum_completions(self, codes: Ints, pattern: _MissingPattern, workers: Workers) -> Floats:
        """Return the exact log marginal probabilities of `codes[pattern.rows]`, by enumeration."""
        codes, completion_count = codes[pattern.rows], pattern.summed_space.cell_count
        results: list[Floats] = [np.empty(0)]
        for batch in split_range(len(codes), 2**26 // (completion_count * codes.shape[1])):
            completions = _build_completions(
                codes[batch], pattern.summed_mask, pattern.summed_space
            )
            log_probabilities = self._score_exactly(completions, workers)
            results.append(log_sum_exp(log_probabilities.reshape(-1, completion_count)))
        return np.concatenate(results)

    def _simulate_marginals(self, codes: Ints, particle_count: int, workers: Workers) -> Floats:
        """Return the estimated log marginal probabilities and their standard errors, `(2, q)`."""
        batches = split_range(len(codes), 2**21 // (particle_count * self.state_count))
        tasks = [(codes[batch], particle_count) for batch in batches]
        cost = len(codes) * particle_count * self.forward_pass_cost
        results = workers.map(
            ImportanceSampler.estimate_marginals, self.importance_sampler, tasks, cost
        )
        return np.hstack(list(results))

    def _score_exactly(self, codes: Ints, workers: Workers) -> Floats:
        """Return the log probabilities of rows that have no variable left to sum over."""
        possible_rows = np.flatnonzero(~self.space.is_structural_zero(codes))
        if self.sources:
            batch_size = self.sources.get_queries_per_task()
        else:  # Keep the activations of a batch in the CPU cache.
            batch_size = max(64, 2**17 // (self.state_count + 200))
        tasks = [
            codes[possible_rows[batch]] for batch in split_range(len(possible_rows), batch_size)
        ]
        cost = self.cost_per_row * len(possible_rows)
        results = workers.map(NetworkDensity._score_batch, self, tasks, cost)
        log_probabilities = np.full(len(codes), -np.inf)
        log_probabilities[possible_rows] = np.concatenate([np.empty(0), *results])
        return log_probabilities

    def _score_batch(self, codes: Ints) -> Floats:
        """Return the log probabilities of one batch of `_score_exactly`."""
        output = self.fitted.evaluate(self.features.compute_states(codes))
        log_probabilities = score_count_models(self.count_models, codes)
        if self.sources is None:
            return log_probabilities + output.compute_log_probability()
        parameters = self.fitted.kernel_parameters
        log_terms = NetworkKernelTerms(self.features.groups, output, parameters).log_terms
        log_sums = compute_kernel_sums(
            self.sources, log_terms, has_zeros=parameters.has_zero_bandwidth
        ).log_sum[0]
        return log_probabilities + log_sums - log_sum_exp(self.sources.log_counts)

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        max_batch_size = 2**22 // (self.state_count + 64)
        if not given:
            return self._sample_unconditionally(count, min(max_batch_size, 2**13), rng)
        if self.can_tabulate:
            return self.full_table.sample(count, given, rng, workers)
        query = self.build_query_rows(1, given)
        absent_mask = query[0] < 0
        absent_space = self._select_space(absent_mask)
        if absent_space.cell_count <= self._divide_budget(1, _MAX_PARTICLES).max_completions:
            completions = _build_completions(query, absent_mask, absent_space)
            return completions[
                draw_indices_from_logs(self._score_exactly(completions, workers), count, rng)
            ]
        batch_size = min(max_batch_size, max(1024, 4 * count))
        return self.importance_sampler.resample_completions(query, count, batch_size, rng)

    def _sample_unconditionally(
        self, count: int, batch_size: int, rng: np.random.Generator
    ) -> Ints:
        """Return `count` rows by ancestral sampling, each from a random source."""
        codes = self.build_query_rows(count, {})
        source_indices = draw_indices_from_logs(
            self.importance_sampler.log_source_prior, count, rng
        )
        for batch in split_range(count, batch_size):
            uniforms = self.importance_sampler.draw_uniforms(batch.stop - batch.start, rng)
            codes[batch], _ = self.sampler.sample_absent(
                codes[batch], source_indices[batch], uniforms
            )
        return codes


def _build_completions(codes: Ints, variable_mask: Bools, space: Space) -> Ints:
    """Return each row once for every cell of `space`, the space of the masked variables."""
    completions = np.repeat(codes, space.cell_count, axis=0)
    if variable_mask.any():
        completions[:, variable_mask] = np.tile(space.enumerate_cells(), (len(codes), 1))
    return completions
