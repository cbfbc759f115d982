"""Selection of the kernel's bandwidths and mixture weight by held-out likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.held_out import (
    HeldOutKernelEstimate,
    SourceRows,
    evaluate_held_out_groups,
    score_held_out_kernel,
)
from catsmooth.density.autoregressive.kernel import KernelParameters
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.settings import SMOOTHING

_MAX_BATCH_SIZE = 256
_CLUSTER_FOLD_COUNT = 4
_KERNEL_WEIGHT_GRID = np.array(
    [0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
)
_MIN_LOG_BANDWIDTH = -18.0
_MAX_POWER = 1.5
# The parts of a point of the search.
_BANDWIDTHS, _POWERS = slice(None, -2), slice(-2, None)


class _ScoredPoint(NamedTuple):
    """A point of the search, its best kernel weight, and its penalized gain in nats."""

    point: Floats
    kernel_weight: float
    gain: float


class _ValidationSplit(NamedTuple):
    """The held-out queries of the search, and the sources that they are scored against.

    Attributes:
        group_indices: The observation group of each query.
        query_weights: The weight of each query in the criterion. They sum to 1.
        source_counts: The weighted count of each training row as a source.
        self_weights: The weight that each query removes from the source with the same row.
    """

    group_indices: Ints
    query_weights: Floats
    source_counts: Floats
    self_weights: Floats


def select_bandwidths(
    rows: TrainingRows,
    networks: Sequence[FittedNetwork],
    bandwidth: str | Floats,
    log_empirical: Floats,
    seed: int,
    workers: Workers,
) -> tuple[KernelParameters, float]:
    """Return the kernel's parameters and its mixture weight.

    The weight is 1 unless `bandwidth` is "auto".

    Args:
        bandwidth: The name of a bandwidth selector, or fixed log bandwidths.
        log_empirical: For each observation group, the log of the empirical component's term of the
            mixture, divided by the weight of the model component.
    """
    rng = np.random.default_rng(seed)
    search = _NetworkBandwidthSearch(rows, networks, bandwidth, log_empirical, rng, workers)
    initial_points = [
        np.append(np.full(len(rows.space.sizes), np.log(-log_bandwidth)), powers)
        for log_bandwidth, *powers in SMOOTHING.initial_points
    ]
    best = max(map(search.score_point, initial_points), key=lambda result: result.gain)
    if search.selector == "auto" and best.gain <= SMOOTHING.min_gain:
        return networks[0].kernel_parameters, 0.0
    refined = search.score_point(search.refine_point(best.point, best.kernel_weight))
    if refined.gain > best.gain or search.selector == "each":
        best = refined
    parameters = search.to_kernel_parameters(best.point)
    if not isinstance(bandwidth, str):
        parameters = parameters._replace(log_bandwidths=bandwidth)
    return parameters, best.kernel_weight


class _NetworkBandwidthSearch:
    """The held-out likelihood as a function of the kernel parameters, and its optimizer.

    A point of the search holds each bandwidth `w` as `log(-log w)`, which keeps `w` in (0, 1),
    followed by the two `KernelParameters.powers`.
    """

    def __init__(
        self,
        rows: TrainingRows,
        networks: Sequence[FittedNetwork],
        bandwidth: str | Floats,
        log_empirical: Floats,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        features = networks[0].network.features
        self.bandwidth, self.workers = bandwidth, workers
        self.selector = bandwidth if isinstance(bandwidth, str) else "fixed"
        split = _split_queries_and_sources(rows, rng)
        self.query_weights = split.query_weights
        self.effective_size = 1 / float(self.query_weights @ self.query_weights)
        self.source_rows = SourceRows(rows, features, split.source_counts)
        batch_size = min(_MAX_BATCH_SIZE, self.source_rows.sources.get_queries_per_task())
        self.batches = split_range(len(split.group_indices), batch_size)
        self.queries = []
        for index, batch in enumerate(self.batches):  # The batches cycle through the networks.
            fitted, group_indices = networks[index % len(networks)], split.group_indices[batch]
            output = evaluate_held_out_groups(rows, fitted, group_indices, SMOOTHING.search_damping)
            self.queries.append(
                self.source_rows.build_queries(output, group_indices, split.self_weights[batch])
            )
        self.log_network = np.concatenate(
            [queries.output.compute_log_probability() for queries in self.queries]
        )
        self.log_empirical = log_empirical[split.group_indices]
        # Adjacent levels of an ordinal variable with many levels count as a shorter distance.
        self.distance_scales = np.maximum(np.array(rows.space.ordinal_level_counts) / 3, 1)
        if self.selector == "shared":
            self.distance_scales[:] = self.distance_scales.mean()
        self.has_bandwidth = np.ones(len(rows.space.sizes), bool)
        self.has_bandwidth[features.high_cardinality_variables] = False

    def to_kernel_parameters(self, point: Floats) -> KernelParameters:
        """Return the kernel parameters at `point`. Fixed bandwidths replace those of the point."""
        if isinstance(self.bandwidth, str):
            log_bandwidths = -np.exp(point[_BANDWIDTHS]) / self.distance_scales * self.has_bandwidth
        else:
            log_bandwidths = self.bandwidth
        return KernelParameters(np.maximum(log_bandwidths, _MIN_LOG_BANDWIDTH), point[_POWERS])

    def _score_mixture(
        self, kernel_weight: float, log_kernel: Floats, batch: slice = slice(None)
    ) -> Floats:
        """Return the log probability of the queries under the mixture, up to a constant."""
        with np.errstate(divide="ignore"):
            kernel_term = np.log(kernel_weight) + log_kernel
            network_term = np.log1p(-kernel_weight) + self.log_network[batch]
        return np.logaddexp(np.logaddexp(kernel_term, network_term), self.log_empirical[batch])

    def score_point(self, point: Floats) -> _ScoredPoint:
        """Return the best kernel weight at `point`, and its gain over the mixture without a kernel.

        For the "auto" selector, the gain is reduced by two standard errors.
        """
        parameters = self.to_kernel_parameters(point)
        tasks = [(queries, parameters) for queries in self.queries]
        cost = len(self.query_weights) * self.source_rows.sources.operations_per_query
        results = self.workers.map(score_held_out_kernel, self.source_rows, tasks, cost)
        log_kernel = np.concatenate(list(results))
        kernel_weights = _KERNEL_WEIGHT_GRID.tolist() if self.selector == "auto" else [1.0]
        baseline = self._score_mixture(0, log_kernel)
        gains = np.array([self._score_mixture(w, log_kernel) - baseline for w in kernel_weights])
        best_index = int(np.argmax(gains @ self.query_weights))
        mean_gain = gains[best_index] @ self.query_weights
        total_gain = self.effective_size * mean_gain
        if self.selector == "auto":
            error = np.linalg.norm((gains[best_index] - mean_gain) * self.query_weights)
            # The penalty is capped because a few near-duplicate rows can gain hundreds of nats,
            # which is noisy but clearly positive.
            total_gain -= min(2 * self.effective_size * error, SMOOTHING.max_error_penalty)
        return _ScoredPoint(point, kernel_weights[best_index], float(total_gain))

    def refine_point(self, point: Floats, kernel_weight: float) -> Floats:
        """Return `point` after some steps of Adam, each on one batch of queries."""
        first_moments, second_moments = np.zeros((2, len(point)))
        step_count = SMOOTHING.step_count * (3 if self.selector in ("each", "shared") else 1)
        learning_rates = np.full(len(point), SMOOTHING.learning_rate)
        learning_rates[_POWERS] /= 2
        for step in range(step_count):
            gradient = self._compute_gradient(point, kernel_weight, step % len(self.batches))
            first_moments += 0.5 * (gradient - first_moments)
            second_moments += (gradient**2 - second_moments) / (step + 1)
            step_sizes = learning_rates * min(1, 2 * (1 - step / step_count))
            point = point + step_sizes * first_moments / (np.sqrt(second_moments) + 1e-9)
            point[_POWERS] = point[_POWERS].clip(SMOOTHING.min_powers, _MAX_POWER)
            self.workers.progress.report_progress(step + 1, step_count)
        return point

    def _compute_gradient(self, point: Floats, kernel_weight: float, batch_index: int) -> Floats:
        """Return the gradient at `point` of the log posterior, estimated from one batch.

        A heavy-tailed prior shrinks the bandwidths toward their mean.
        """
        parameters, batch = self.to_kernel_parameters(point), self.batches[batch_index]
        estimate = HeldOutKernelEstimate(
            self.source_rows, self.queries[batch_index], parameters, needs_gradient=True
        )
        log_kernel, weights = estimate.log_probabilities, self.query_weights[batch]
        log_mixture = self._score_mixture(kernel_weight, log_kernel, batch)
        responsibilities = kernel_weight * np.exp(log_kernel - log_mixture)
        derivatives = estimate.compute_gradient(
            self.effective_size * responsibilities * weights / weights.sum()
        )
        d_bandwidths = derivatives.log_bandwidths * parameters.log_bandwidths
        deviations = point[_BANDWIDTHS] - point[_BANDWIDTHS][self.has_bandwidth].mean()
        d_bandwidths -= SMOOTHING.shrinkage * deviations / (1 + deviations**2)
        if self.selector == "shared":
            d_bandwidths[:] = d_bandwidths.mean()
        return np.append(d_bandwidths, derivatives.powers)


def _split_queries_and_sources(rows: TrainingRows, rng: np.random.Generator) -> _ValidationSplit:
    """Return a sample of queries, and the sources to score them against.

    Each query leaves out one observation. With clusters, the queries and the sources come from
    different clusters instead.
    """
    groups, source_counts = rows.observation_groups, rows.weighted_counts.copy()
    group_indices, query_weights = rows.sample_groups(SMOOTHING.max_queries, rng)
    self_weights = groups.weight[group_indices]
    if groups.cluster is not None:
        query_counts = groups.assign_folds(_CLUSTER_FOLD_COUNT, rng)[0]
        group_indices, query_weights = rows.sample_groups(SMOOTHING.max_queries, rng, query_counts)
        source_counts = sum_by_index(groups.row, (groups.count - query_counts) * groups.weight)
        self_weights = np.zeros(len(query_weights))
    if len(source_counts) > SMOOTHING.max_sources:
        # Poisson sampling with probability proportional to size, and inverse-probability weights.
        threshold = source_counts.sum() / SMOOTHING.max_sources
        is_sampled = rng.random(len(source_counts)) * threshold < source_counts
        sampled_counts = np.where(source_counts >= threshold, source_counts, threshold * is_sampled)
        query_rows = groups.row[group_indices]
        original_counts = np.maximum(source_counts[query_rows], 1e-300)
        self_weights = self_weights * sampled_counts[query_rows] / original_counts
        source_counts = sampled_counts
    return _ValidationSplit(group_indices, query_weights, source_counts, self_weights)
