"""Kernel ridge regression and Nadaraya-Watson class probabilities.

Both components are computed within the leaves of one or more partitions of the training points.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.compute.workers import Workers
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array
from catsmooth.predict.ensemble.covariate_patterns import CovariatePatterns
from catsmooth.predict.ensemble.folds import EnsembleFolds
from catsmooth.predict.ensemble.marginal_likelihood import DIAGONAL_JITTER, compute_inverse_cholesky
from catsmooth.predict.ensemble.metric import ArdMetric, RationalQuadraticKernel, ScaledPoints
from catsmooth.predict.ensemble.partition import (
    build_partition,
    count_left_leaves,
    find_occupied_leaves,
    is_valid_partition,
)
from catsmooth.predict.tuning import TUNING

_MAX_TASK_QUERIES = 1024
# A block of this many distances fits in the processor's cache.
_DISTANCE_BLOCK_VALUES = 2**17
# Prepared leaves are cached between queries if all partitions have at most this many values.
_MAX_CACHED_LEAF_VALUES = 2**22
_VALID_EXPONENTS = (0, 1, 2, 4, 8, 16, 32, 64)


class _LeafData(NamedTuple):
    """The scaled points, dual coefficients and class counts of the patterns in one leaf."""

    sources: ScaledPoints
    dual_coefficients: Floats
    class_counts: Floats


class _LeafQuery(NamedTuple):
    """A prediction task: query points that all fall in one leaf."""

    points: Floats
    partition_index: int
    leaf_index: int
    include_classes: bool


class _LeafSolution(NamedTuple):
    """The fit within one leaf. The last axis of each array indexes the leaf's patterns.

    Attributes:
        dual_coefficients: `A^-1 y`, where `A` is the kernel matrix plus the noise variances.
        inverse_diagonal: The diagonal of `A^-1`.
        neighbor_class_sums: The kernel-weighted class counts of the leaf's other patterns.
    """

    dual_coefficients: Floats
    inverse_diagonal: Floats
    neighbor_class_sums: Floats


@dataclass(frozen=True, eq=False)
class KernelComponents:
    """A fitted kernel ridge regression and, for classes, a Nadaraya-Watson estimator.

    Attributes:
        points: The embedded covariate patterns.
        regression_kernel: The kernel of the ridge regression.
        class_kernel: The narrower kernel of the Nadaraya-Watson estimator.
        ratio_floor: Added to each class's ratio of probability to prior, before the logarithm.
        dual_coefficients: The regression's coefficients, `(partitions, outputs, patterns)`.
    """

    patterns: CovariatePatterns
    points: Floats
    metric: ArdMetric
    regression_kernel: RationalQuadraticKernel
    class_kernel: RationalQuadraticKernel
    ratio_floor: float
    partitions: list[Floats]
    dual_coefficients: Floats

    @cached_property
    def leaf_members(self) -> list[list[Ints]]:
        """For each partition, the indices of the patterns in each nonempty leaf."""
        return [
            [members for _, members in find_occupied_leaves(partition, left_counts, self.points)]
            for partition, left_counts in zip(self.partitions, self._left_leaf_counts, strict=True)
        ]

    @cached_property
    def _left_leaf_counts(self) -> list[list[int]]:
        return list(map(count_left_leaves, self.partitions))

    @cached_property
    def _leaf_cache(self) -> dict[tuple[int, int], _LeafData]:
        return {}

    def get_leaf(self, partition_index: int, leaf_index: int) -> _LeafData:
        """Return one leaf's training data, which is cached if the model is small."""
        if (leaf := self._leaf_cache.get((partition_index, leaf_index))) is None:
            members = self.leaf_members[partition_index][leaf_index]
            coefficients = self.dual_coefficients[partition_index]
            leaf = _LeafData(
                self.scale_sources(members),
                coefficients[:, members],
                self.compute_class_counts(members),
            )
            values_per_partition = self.points.size + 2 * coefficients.size
            if values_per_partition * len(self.partitions) <= _MAX_CACHED_LEAF_VALUES:
                self._leaf_cache[partition_index, leaf_index] = leaf
        return leaf

    def scale_sources(self, pattern_indices: Ints | slice) -> ScaledPoints:
        """Return the points of some patterns, prepared for `iterate_distances`."""
        return self.metric.scale_points(self.points[pattern_indices]).to_sources()

    def predict_components(
        self, points: Floats, include_classes: bool, workers: Workers
    ) -> list[Floats]:
        """Return the regression's scores and, if `include_classes`, the Nadaraya-Watson scores.

        Each array is `(outputs, points)`.
        """
        task_rows, tasks, pair_count = [], [], 0
        for partition_index, partition in enumerate(self.partitions):
            left_counts = self._left_leaf_counts[partition_index]
            for leaf_index, row_indices in find_occupied_leaves(partition, left_counts, points):
                pair_count += len(row_indices) * len(self.leaf_members[partition_index][leaf_index])
                for batch in split_range(len(row_indices), _MAX_TASK_QUERIES):
                    task_rows.append(row_indices[batch])
                    task_points = points[row_indices[batch]]
                    tasks.append(
                        _LeafQuery(task_points, partition_index, leaf_index, include_classes)
                    )
        regression = np.zeros((self.patterns.output_count, len(points)))
        class_sums = np.zeros((self.patterns.class_count if include_classes else 0, len(points)))
        operation_count = pair_count * (2.0 * points.shape[1] + 4 * len(regression) + 100)
        results = workers.map(_predict_leaf, self, tasks, operation_count)
        for row_indices, (leaf_regression, leaf_sums) in zip(task_rows, results, strict=True):
            regression[:, row_indices] += leaf_regression
            class_sums[:, row_indices] += leaf_sums
        return [regression / len(self.partitions), *self.compute_class_scores(class_sums)]

    def compute_class_scores(self, class_sums: Floats) -> list[Floats]:
        """Return the Nadaraya-Watson scores in a list, which is empty if there are no classes.

        A score is `log(probability / prior + ratio_floor)`, where the probabilities are the
        normalized kernel-weighted counts `class_sums`. Two classes give one score, the difference.
        """
        if not len(class_sums):
            return []
        priors = self.patterns.class_proportions[:, None]
        totals = np.maximum(class_sums, 0) + 1e-200 * priors
        log_ratios = np.log(totals / (totals.sum(axis=0) * priors) + self.ratio_floor)
        return [log_ratios[1:] - log_ratios[:1] if len(log_ratios) == 2 else log_ratios]

    def compute_class_counts(self, pattern_indices: Ints) -> Floats:
        """Return the effective count of each class at some patterns, `(classes, patterns)`."""
        targets, weights = (array[:, pattern_indices] for array in self.patterns.outcomes)
        return _expand_to_classes(targets, self.patterns.class_count) * weights

    def iterate_distances(
        self, points: Floats, sources: ScaledPoints
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield cache-sized batches of `points`, each with its distances `(batch, sources)`."""
        scaled_points = self.metric.scale_points(points)
        # With many coordinates or outputs, a small batch would spend its time reading `sources`.
        min_batch_size = points.shape[1] + self.patterns.output_count
        batch_size = max(_DISTANCE_BLOCK_VALUES // len(sources.augmented), min_batch_size)
        for batch in split_range(len(points), batch_size):
            yield batch, self.metric.compute_distances(scaled_points.take(batch), sources)

    def to_dict(self) -> StateDict:
        """Return the kernel components' fields of a model file."""
        return {
            "stretch": self.metric.weights,
            "vote": np.array([self.class_kernel.rate, self.ratio_floor]),
            "tails": [self.regression_kernel.exponent, self.class_kernel.exponent],
            "partitions": self.partitions,
            "weights": self.dual_coefficients,
        }

    @classmethod
    def from_dict(
        cls, record: StateDict, patterns: CovariatePatterns, points: Floats, hamming_count: int
    ) -> KernelComponents:
        """Return the validated components that `to_dict` saved."""
        coordinate_count, partitions = points.shape[1], record["partitions"]
        check_invariant(
            partitions and all(is_valid_partition(tree, coordinate_count) for tree in partitions),
            "partitions",
        )
        check_invariant(all(exponent in _VALID_EXPONENTS for exponent in record["tails"]), "tails")
        regression_exponent, class_exponent = map(int, record["tails"])
        class_rate, ratio_floor = get_validated_array(record, "vote", 2, minimum=1e-100)
        components = cls(
            patterns,
            points,
            ArdMetric(
                get_validated_array(record, "stretch", coordinate_count, minimum=0), hamming_count
            ),
            RationalQuadraticKernel(1, regression_exponent),
            RationalQuadraticKernel(class_rate, class_exponent),
            ratio_floor,
            partitions,
            get_validated_array(
                record, "weights", len(partitions), patterns.output_count, len(patterns)
            ),
        )
        leaf_counts = [(len(partition) + 1) // 2 for partition in partitions]
        check_invariant(list(map(len, components.leaf_members)) == leaf_counts, "partitions")
        return components


def fit_kernel_components(
    patterns: CovariatePatterns,
    points: Floats,
    metric: ArdMetric,
    noise_variance: float,
    folds: EnsembleFolds,
    workers: Workers,
) -> tuple[KernelComponents, list[Floats]]:
    """Fit the kernel components, given one observation's `noise_variance` relative to the signal.

    Returns:
        The components, and each one's leave-one-out scores `(outputs, test groups)`.
    """
    leaf_size = np.clip(TUNING.leaf_rows_per_coordinate * points.shape[1], *TUNING.leaf_size_range)
    components = _initialize_components(patterns, points, metric, leaf_size)
    partition_count, pattern_index = len(components.partitions), folds.pattern_index
    pattern_noise = noise_variance / patterns.weights + DIAGONAL_JITTER
    dual_coefficients = np.empty((partition_count, patterns.output_count, len(patterns)))

    # The following arrays have one column per test group.
    group_targets = folds.group_outcomes.targets
    centered_targets = group_targets - patterns.mean_outcome
    centered_pattern_means = patterns.outcomes.targets[:, pattern_index] - patterns.mean_outcome
    weight_fractions = folds.observation_weights / patterns.weights[pattern_index]
    group_noise = pattern_noise[pattern_index]
    regression = np.zeros_like(centered_targets)
    self_counts = folds.observation_weights * _expand_to_classes(
        group_targets, patterns.class_count
    )
    class_sums = partition_count * (components.compute_class_counts(pattern_index) - self_counts)

    for partition_index, leaves in enumerate(components.leaf_members):
        # Points that no coordinate separates can overfill a leaf, which is then solved in batches.
        leaf_batches = [
            np.array_split(members, -(-len(members) // leaf_size)) for members in leaves
        ]
        batches = [batch for split_leaf in leaf_batches for batch in split_leaf]
        solution = _solve_batches(components, batches, pattern_noise, workers)
        # With leverage h, an observation's leave-one-out fit is y + (fitted - y) / (1 - h).
        fitted = centered_pattern_means - group_noise * solution.dual_coefficients[:, pattern_index]
        leverage = weight_fractions * (1 - group_noise * solution.inverse_diagonal[pattern_index])
        regression += centered_targets + (fitted - centered_targets) / np.maximum(
            1 - leverage, 1e-12
        )
        class_sums += solution.neighbor_class_sums[:, pattern_index]
        # A leaf predicts the mean of its batches' regressions.
        for members, split_leaf in zip(leaves, leaf_batches, strict=True):
            solution.dual_coefficients[:, members] /= len(split_leaf)
        dual_coefficients[partition_index] = solution.dual_coefficients
    held_out_scores = [regression / partition_count, *components.compute_class_scores(class_sums)]
    return replace(components, dual_coefficients=dual_coefficients), held_out_scores


def _initialize_components(
    patterns: CovariatePatterns, points: Floats, metric: ArdMetric, leaf_size: int
) -> KernelComponents:
    """Return components with their kernels and partitions, and no dual coefficients yet."""
    value_count = len(patterns) * patterns.output_count
    if len(patterns) <= leaf_size or value_count > TUNING.max_multi_partition_values:
        partition_count = 1
    else:
        partition_count = 3 if leaf_size == TUNING.leaf_size_range[1] else 2
    variances = metric.compute_variances(points, patterns.weights)
    mean_distance = max(2 * float(variances @ metric.weights), 1e-9)
    class_rate = TUNING.nadaraya_watson_mean_distance / mean_distance
    return KernelComponents(
        patterns,
        points,
        metric,
        RationalQuadraticKernel(1, TUNING.regression_kernel_exponent),
        RationalQuadraticKernel(class_rate, TUNING.nadaraya_watson_exponent),
        TUNING.nadaraya_watson_floor,
        [build_partition(points, metric, leaf_size, rank) for rank in range(partition_count)],
        np.empty(0),
    )


def _solve_batches(
    components: KernelComponents, batches: list[Ints], pattern_noise: Floats, workers: Workers
) -> _LeafSolution:
    """Return the solutions of `batches`, which cover all patterns, merged in pattern order."""
    patterns = components.patterns
    merged = _LeafSolution(
        np.empty((patterns.output_count, len(patterns))),
        np.empty(len(patterns)),
        np.empty((patterns.class_count, len(patterns))),
    )
    tasks = [(members, pattern_noise[members]) for members in batches]
    operation_count = sum(float(len(members)) ** 3 for members in batches)
    solutions = workers.map(_solve_leaf, components, tasks, operation_count)
    for members, solution in zip(batches, solutions, strict=True):
        for merged_array, leaf_array in zip(merged, solution, strict=True):
            merged_array[..., members] = leaf_array
    return merged


def _solve_leaf(components: KernelComponents, task: tuple[Ints, Floats]) -> _LeafSolution:
    """Return the fit within one leaf. `task` holds its pattern indices and noise variances."""
    members, noise_variances = task
    class_counts = components.compute_class_counts(members)
    kernel_matrix = np.empty((len(members), len(members)))
    class_sums = np.empty_like(class_counts)
    sources = components.scale_sources(members)
    for batch, distances in components.iterate_distances(components.points[members], sources):
        kernel_matrix[batch] = components.regression_kernel.compute_weights(distances)
        if len(class_counts):
            neighbor_weights = components.class_kernel.compute_weights(distances)
            np.fill_diagonal(neighbor_weights[:, batch], 0)
            class_sums[:, batch] = class_counts @ neighbor_weights.T
    np.fill_diagonal(kernel_matrix, 1 + noise_variances)
    inverse_factor = compute_inverse_cholesky(kernel_matrix)
    targets = components.patterns.outcomes.targets[:, members] - components.patterns.mean_outcome
    return _LeafSolution(
        dual_coefficients=targets @ inverse_factor.T @ inverse_factor,
        inverse_diagonal=np.einsum("ij,ij->j", inverse_factor, inverse_factor),
        neighbor_class_sums=class_sums,
    )


def _predict_leaf(components: KernelComponents, task: _LeafQuery) -> tuple[Floats, Floats]:
    """Return one leaf's regression scores and kernel-weighted class counts at `task.points`."""
    leaf = components.get_leaf(task.partition_index, task.leaf_index)
    class_counts = leaf.class_counts if task.include_classes else leaf.class_counts[:0]
    regression = np.empty((len(leaf.dual_coefficients), len(task.points)))
    class_sums = np.empty((len(class_counts), len(task.points)))
    for batch, distances in components.iterate_distances(task.points, leaf.sources):
        regression[:, batch] = (
            leaf.dual_coefficients @ components.regression_kernel.compute_weights(distances).T
        )
        if len(class_counts):
            class_sums[:, batch] = (
                class_counts @ components.class_kernel.compute_weights(distances).T
            )
    return regression, class_sums


def _expand_to_classes(targets: Floats, class_count: int) -> Floats:
    """Return one row of `targets` per class: two for a binary target, none for a numeric one."""
    return np.vstack([1 - targets, targets]) if class_count == 2 else targets[:class_count]
