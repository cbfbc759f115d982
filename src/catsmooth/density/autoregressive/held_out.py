"""Leave-one-out scores of training rows, under a network and under the kernel estimate."""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.compute.leave_one_out import add_diagonal_term
from catsmooth.compute.tiles import TiledSources, compute_kernel_sums
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.kernel import (
    KernelParameters,
    NetworkKernelTerms,
    NetworkOutput,
)
from catsmooth.density.autoregressive.rows import TrainingRows


class HeldOutQueries(NamedTuple):
    """Training observations at which to evaluate the kernel estimate without them.

    Attributes:
        output: The network's held-out logits at the queries.
        source_indices: The source that equals each query's row, or -1.
        log_remaining_counts: The log weighted count of that source without the query.
        log_totals: The log weighted count of all the sources without the query.
    """

    output: NetworkOutput
    source_indices: Ints
    log_remaining_counts: Floats
    log_totals: Floats


class SourceRows:
    """The training rows with positive `weighted_counts`, as the sources of a kernel sum."""

    def __init__(self, rows: TrainingRows, features: FeatureMap, weighted_counts: Floats) -> None:
        self.group_rows = rows.observation_groups.row
        self.block_groups = features.groups
        self.weighted_counts = weighted_counts
        is_source = weighted_counts > 0
        self.source_indices = np.where(is_source, np.cumsum(is_source) - 1, -1)
        self.sources = TiledSources(
            features.factors, rows.codes[is_source], weighted_counts[is_source]
        )

    def build_queries(
        self, output: NetworkOutput, group_indices: Ints, self_weight: Floats
    ) -> HeldOutQueries:
        """Return a query for each observation group, with `self_weight` removed from its row."""
        rows = self.group_rows[group_indices]
        row_counts, total = self.weighted_counts[rows], self.weighted_counts.sum()
        self_weight = np.minimum(self_weight, row_counts)
        totals = np.maximum(total - self_weight, 1e-12 * total)
        return HeldOutQueries(
            output, self.source_indices[rows], log(row_counts - self_weight), np.log(totals)
        )


def evaluate_held_out_groups(
    rows: TrainingRows, fitted: FittedNetwork, group_indices: Ints, damping: float
) -> NetworkOutput:
    """Return the network's logits for each observation group, without one of its observations."""
    groups = rows.observation_groups
    states = fitted.network.features.compute_states(rows.codes[groups.row[group_indices]])
    return fitted.evaluate_held_out(states, groups.weight[group_indices], damping)


class HeldOutKernelEstimate:
    """The leave-one-out kernel estimate at some queries.

    Attributes:
        log_probabilities: The log of the estimate at each query.
    """

    def __init__(
        self,
        source_rows: SourceRows,
        queries: HeldOutQueries,
        parameters: KernelParameters,
        *,
        needs_gradient: bool,
    ) -> None:
        self._terms = NetworkKernelTerms(source_rows.block_groups, queries.output, parameters)
        sums = compute_kernel_sums(
            source_rows.sources,
            self._terms.log_terms,
            excluded_rows=queries.source_indices,
            with_state_probabilities=needs_gradient,
            has_zeros=parameters.has_zero_bandwidth,
        )
        log_diagonal = self._terms.log_diagonal + queries.log_remaining_counts
        log_sums, off_diagonal_fractions = add_diagonal_term(sums.log_sum[0], log_diagonal)
        self.log_probabilities = log_sums - queries.log_totals
        self._posteriors = sums.state_probabilities
        self._off_diagonal_fractions = np.nan_to_num(off_diagonal_fractions)

    def compute_gradient(self, query_weights: Floats) -> KernelParameters:
        """Return the gradient of `query_weights @ log_probabilities`. Requires `needs_gradient`."""
        dtype = self._posteriors[0].dtype
        d_off_diagonal = query_weights * self._off_diagonal_fractions
        d_diagonal = query_weights - d_off_diagonal
        return self._terms.compute_gradient(
            self._posteriors, d_off_diagonal.astype(dtype), d_diagonal.astype(dtype)
        )


def score_held_out_kernel(
    source_rows: SourceRows, task: tuple[HeldOutQueries, KernelParameters]
) -> Floats:
    """Return the log of the leave-one-out kernel estimate at the queries of `task`."""
    return HeldOutKernelEstimate(source_rows, *task, needs_gradient=False).log_probabilities
