"""Exact queries on an Aitchison-Aitken estimate, which use the kernel's product form."""

from collections.abc import Sequence
from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, split_range, sum_by_index
from catsmooth.compute.factors import (
    LOG_ZERO,
    LOG_ZERO_THRESHOLD,
    JointFactor,
    KernelFactor,
    compute_log_bandwidth,
)
from catsmooth.compute.histogram_algorithm import compute_log_kernel_sums
from catsmooth.compute.kronecker import smooth_table
from catsmooth.compute.space import MAX_TABLE_CELLS, Space
from catsmooth.compute.table_algorithm import TableAlgorithm
from catsmooth.compute.terms import ProductKernel
from catsmooth.compute.tiles import TiledSources, compute_kernel_sums
from catsmooth.compute.workers import Workers
from catsmooth.density.density import (
    Density,
    Given,
    LogProbabilities,
    TableDensity,
    draw_indices_from_logs,
    draw_states,
    restore_log_zeros,
)

# A table entry below this may have lost digits to underflow.
_LOG_UNDERFLOW_THRESHOLD = -600.0


class ProductDensity(Density):
    """The Aitchison-Aitken estimate from weighted source rows.

    Each query uses the cheapest of the full table, Hamming distance histograms and tiles. The
    table is considered only if it has at most `max_table_cells` cells.
    """

    def __init__(
        self,
        space: Space,
        codes: Ints,
        weighted_counts: Floats,
        bandwidth: Floats,
        *,
        max_table_cells: int = MAX_TABLE_CELLS,
    ) -> None:
        self.max_table_cells = max_table_cells
        self.space = space
        self.codes = codes
        self.weighted_counts = weighted_counts
        self.log_w = compute_log_bandwidth(bandwidth)[None]
        self.log_sample_size = float(np.log(weighted_counts.sum()))

    @cached_property
    def tabulated(self) -> TableDensity:
        """The estimate as a full table."""
        return TableDensity(self.space, self._smooth_margin(range(len(self.space.sizes)), None))

    @cached_property
    def _kernel(self) -> _SourceKernel:
        return _SourceKernel(
            TiledSources(self.space.factors, self.codes, self.weighted_counts), self.log_w
        )

    def _is_table_cheaper(self, alternative_operations: float) -> bool:
        """Return whether the table is cached, or costs less than `alternative_operations`."""
        return self.space.cell_count <= self.max_table_cells and (
            "tabulated" in self.__dict__
            or TableAlgorithm.estimate_operations(self.space, 0) < alternative_operations
        )

    def _smooth_margin(self, variables: Sequence[int], source_weights: Floats | None) -> Floats:
        """Return the smoothed marginal table of `variables`.

        `source_weights` replaces the proportions of the source rows, unless it is None.
        """
        margin_space = self.space.select_variables(variables)
        source_weights = (
            self.weighted_counts / self.weighted_counts.sum()
            if source_weights is None
            else source_weights
        )
        is_full_table = margin_space.sizes == self.space.sizes and list(variables) == sorted(
            variables
        )
        cell_indices = margin_space.get_cell_index(
            self.codes if is_full_table else self.codes[:, variables]
        )
        table = sum_by_index(cell_indices, source_weights, margin_space.cell_count)[None]
        return smooth_table(margin_space, self.log_w[:, variables], table)[0]

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        is_complete = codes.min(initial=0) >= 0
        pair_count = len(codes) * (len(self.codes) + 300.0)
        if is_complete and self._is_table_cheaper(pair_count * (2 * sum(self.space.sizes) + 100)):
            logs = self.tabulated.compute_log_probability(codes, workers).log
            underflow_mask = logs < _LOG_UNDERFLOW_THRESHOLD
            if underflow_mask.any() and not self.space.structural_zeros:
                logs[underflow_mask] = self._score_by_tiles(codes[underflow_mask], workers)
            return LogProbabilities(logs)
        if is_complete and self.space.is_hamming and len(codes) and np.ptp(self.log_w) == 0:
            log_w = self.log_w[0, 0]
            sums = compute_log_kernel_sums(
                self.space, self.codes, self.weighted_counts, codes, log_w, workers
            )
            return LogProbabilities(restore_log_zeros(sums - self.log_sample_size))
        return LogProbabilities(self._score_by_tiles(codes, workers))

    def _score_by_tiles(self, codes: Ints, workers: Workers) -> Floats:
        """Return the log probabilities of `codes`, which may have missing values."""
        sources = self._kernel.sources
        tasks = [codes[rows] for rows in split_range(len(codes), sources.get_queries_per_task())]
        operation_count = sources.operations_per_query * len(codes)
        sums = workers.map(_SourceKernel.compute_log_sums, self._kernel, tasks, operation_count)
        return np.concatenate([np.empty(0), *sums]) - self.log_sample_size

    def _compute_source_posterior(self, given: Given) -> Floats:
        """Return the log of each source row's contribution to the probability of `given`."""
        if not given:
            return np.log(self.weighted_counts) - self.log_sample_size
        return self.compute_log_contributions(self.build_query_rows(1, given))[0]

    def compute_log_contributions(self, codes: Ints) -> Floats:
        """Return the log of each source's contribution to a few rows' probabilities, `(q, u)`."""
        return (
            self._kernel.sources.compute_log_contributions(self._kernel.compute_terms(codes))
            - self.log_sample_size
        )

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        if set(variables).intersection(self.space.linked_variables):
            return super().compute_log_table(variables, given, workers)
        logs = restore_log_zeros(self._compute_source_posterior(given))
        log_max = max(float(logs.max()), LOG_ZERO)
        return LogProbabilities(
            log(self._smooth_margin(variables, np.exp(logs - log_max))) + log_max
        )

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        is_hamming = self.space.is_hamming
        cell_count = self.space.cell_count
        # The choice depends only on sizes, so that a seed gives the same rows whatever is cached.
        if (
            not (given or is_hamming)
            and max(self.space.sizes) * count > 4 * cell_count <= self.max_table_cells
        ):
            return self.tabulated.sample(count, given, rng, workers)
        source_codes = self.codes[
            draw_indices_from_logs(self._compute_source_posterior(given), count, rng)
        ]
        codes = source_codes.astype(self.space.code_dtype)
        if is_hamming:
            self._perturb_nominal(codes, rng)
        else:
            given_row = self.build_query_rows(1, given)
            for factor in self.space.factors:
                perturb_codes(factor, self.log_w, build_state_mask(factor, given_row), codes, rng)
        if given:
            codes[:, list(given)] = list(given.values())
        return codes

    def _perturb_nominal(self, codes: Ints, rng: np.random.Generator) -> None:
        """Redraw each value of `codes` in place, uniformly, with probability `t w / Z`."""
        sizes, w = np.array(self.space.sizes), np.exp(self.log_w[0])
        draw_ranges = (1 + (sizes - 1) * w) / np.maximum(w, 1e-300)
        for rows in split_range(len(codes), 2**16 // len(sizes)):
            levels = rng.random(codes[rows].shape) * draw_ranges
            codes[rows] = np.where(levels < sizes, levels, codes[rows])


def build_state_mask(factor: KernelFactor, given: Ints) -> Floats | None:
    """Return a log mask `(1, T, 1)` of the joint states that match the row `given`.

    It is None if `factor` is not a `JointFactor`, or if no level is given.
    """
    if not (isinstance(factor, JointFactor) and (given >= 0).any()):
        return None
    return np.where(factor.get_compatible_mask(given), 0, -np.inf)


def perturb_codes(
    factor: KernelFactor,
    log_w: Floats,
    log_base: Floats | None,
    codes: Ints,
    rng: np.random.Generator,
) -> None:
    """Redraw the variables of `factor` in `codes`, in place, from the kernel at their levels.

    `log_base` `(G, T, 1)` is added to the log weights, unless it is None.
    """
    width = factor.variables.size * factor.state_count
    # Rows are the innermost axis, which must not be too short for NumPy to be efficient.
    for rows in split_range(len(codes), max(2**18 // width, min(32, 2**22 // width))):
        [logs] = factor.compute_log_weights(
            log_w, factor.compute_distances(factor.get_states(codes[rows]))
        )
        if log_base is not None:
            logs += log_base
            logs -= logs.max(axis=1, keepdims=True)
        drawn = factor.get_codes(draw_states(np.exp(logs), rng.random(logs[:, 0].shape)))
        codes[rows, factor.variables.ravel()] = drawn.reshape(factor.variables.size, -1).T


class _SourceKernel(ProductKernel):
    """A product kernel with its source rows, which is the data that scoring tasks share."""

    def __init__(self, sources: TiledSources, log_w: Floats) -> None:
        super().__init__(sources.factors, log_w)
        self.sources = sources

    def compute_log_sums(self, codes: Ints) -> Floats:
        """Return the log kernel sum at each row of `codes`."""
        terms = self.compute_terms(codes)
        has_zeros = any(term.min() <= LOG_ZERO_THRESHOLD for term in terms)
        return compute_kernel_sums(self.sources, terms, has_zeros=has_zeros).log_sum[0]
