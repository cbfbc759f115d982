"""Leave-one-out criteria for mixed data, and their gradients in the log bandwidths."""

import math
from abc import ABC, abstractmethod
from functools import reduce
from typing import override

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Floats
from catsmooth.compute.leave_one_out import CriterionValue
from catsmooth.compute.mixed_kernel import KernelBlock, WeightMoments
from catsmooth.compute.terms import KernelTerms, OverlapTerms, QueryStates, WeightTerms
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.gaussian.sample import MixedSample

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class MixedCriterion(ABC):
    """A criterion to minimize, which is a sum over the rows of a `MixedSample`."""

    is_logarithmic = False
    """Whether the criterion is a logarithm, whose differences do not depend on the data's units."""

    def __init__(self, sample: MixedSample) -> None:
        self.sample = sample
        self.operation_count = sample.sources.operations_per_query * len(sample.codes)

    @property
    def reference_scales(self) -> Floats:
        """The spread of each numeric variable, for the normal reference rule."""
        return self.sample.robust_scales

    def evaluate(
        self, log_bandwidth: Floats, workers: Workers, dtype: DTypeLike = np.float64
    ) -> CriterionValue:
        """Return the criterion `(1,)` and its gradient `(1, m)`, with kernel weights in `dtype`."""
        blocks = self.sample.sources.split_queries(len(self.sample.codes))
        tasks = [(rows, log_bandwidth, dtype) for rows in blocks]
        return reduce(
            CriterionValue.add_scaled,
            workers.map(_evaluate_task, self, tasks, self.operation_count),
        )

    @abstractmethod
    def evaluate_block(
        self, rows: slice, log_bandwidth: Floats, dtype: DTypeLike
    ) -> CriterionValue:
        """Return the contribution of `rows` to the criterion."""


def _evaluate_task(
    criterion: MixedCriterion, task: tuple[slice, Floats, DTypeLike]
) -> CriterionValue:
    return criterion.evaluate_block(*task)


class TrainingBlock(KernelBlock):
    """The kernel weights between some of a sample's rows and all of its rows.

    If `leave_out` is true, one observation of each query row is removed from the sources.
    """

    def __init__(
        self,
        sample: MixedSample,
        rows: slice,
        terms_class: type[WeightTerms],
        log_bandwidth: Floats,
        dtype: DTypeLike,
        *,
        leave_out: bool = True,
    ) -> None:
        sources = sample.sources
        log_w = log_bandwidth[None, sample.categorical]
        self.sample = sample
        self.kernels = [
            terms_class(QueryStates(factor, states[:, rows]), log_w)
            for factor, states in zip(sources.factors, sources.states, strict=True)
        ]
        super().__init__(
            sources,
            [kernel.terms for kernel in self.kernels],
            sources.numbers[rows],
            np.exp(log_bandwidth[sample.numeric]),
            dtype,
            self_indices=(rows, sample.log_remaining_fractions[rows]) if leave_out else None,
        )

    def compute_gradient(self, moments: WeightMoments, scales: Floats) -> Floats:
        """Return `sum_ij scales_i weights_ij d log k_ij / d log bandwidth`."""
        derivative = np.empty(len(self.sample.space.sizes))
        categorical_gradient = np.empty(len(self.sample.categorical))
        for kernel, sums in zip(self.kernels, moments.by_state, strict=True):
            [factor_gradient] = kernel.backpropagate(sums * scales)
            categorical_gradient[kernel.queries.factor.variables] = factor_gradient
        derivative[self.sample.categorical] = categorical_gradient
        derivative[self.sample.numeric] = moments.squares @ scales
        return derivative


class _LogDensitySums:
    """`log sum_j count_j k(x_i | x_j)` for a block of rows `i`, with `k` normalized."""

    def __init__(self, block: TrainingBlock, log_bandwidth: Floats) -> None:
        self.block, self.numeric = block, block.sample.numeric
        self.moments = block.compute_moments()
        log_normalizer = (log_bandwidth[self.numeric] + LOG_ROOT_TWO_PI).sum()
        self.logs = np.log(self.moments.total) + block.log_scale - log_normalizer

    def compute_gradient(self, adjoint: Floats) -> Floats:
        """Return the gradient of `adjoint @ logs` in the log bandwidths."""
        derivative = self.block.compute_gradient(self.moments, adjoint / self.moments.total)
        # This term comes from the normalizer's factors 1 / h.
        derivative[self.numeric] -= adjoint.sum()
        return derivative


class LikelihoodCriterion(MixedCriterion):
    """Likelihood cross-validation, `-mean_i log f_(-i)(X_i)`."""

    is_logarithmic = True

    @property
    @override
    def reference_scales(self) -> Floats:
        """The standard deviations. A robust scale would give outliers a negligible likelihood."""
        return self.sample.standard_deviations

    @override
    def evaluate_block(
        self, rows: slice, log_bandwidth: Floats, dtype: DTypeLike
    ) -> CriterionValue:
        sample = self.sample
        block = TrainingBlock(sample, rows, KernelTerms, log_bandwidth, dtype)
        sums = _LogDensitySums(block, log_bandwidth)
        weights = sample.weighted_counts[rows] / sample.sample_size
        value = weights @ (np.log(_compute_remaining_weight(sample, rows)) - sums.logs)
        return CriterionValue(np.array([value]), sums.compute_gradient(-weights)[None])


class ConditionalLikelihood(LikelihoodCriterion):
    """`-mean_i log f_(-i)(y_i | x_i)`: the joint criterion minus that of the features `x`."""

    def __init__(self, sample: MixedSample) -> None:
        super().__init__(sample)
        self.features = LikelihoodCriterion(sample.drop_last_variable())

    @property
    @override
    def reference_scales(self) -> Floats:
        """Robust scales for the features, and the standard deviation for the response."""
        features = self.features.sample.robust_scales
        return np.append(features, self.sample.standard_deviations[len(features) :])

    @override
    def evaluate_block(
        self, rows: slice, log_bandwidth: Floats, dtype: DTypeLike
    ) -> CriterionValue:
        value, derivative, _ = self.features.evaluate_block(rows, log_bandwidth[:-1], dtype)
        assert derivative is not None
        feature_criterion = CriterionValue(value, np.append(derivative, 0)[None])
        joint_criterion = super().evaluate_block(rows, log_bandwidth, dtype)
        return joint_criterion.add_scaled(feature_criterion, times=-1)


class LeastSquaresCriterion(MixedCriterion):
    """Least-squares cross-validation, `integral of f^2 - 2 mean_i f_(-i)(X_i)`."""

    @override
    def evaluate_block(
        self, rows: slice, log_bandwidth: Floats, dtype: DTypeLike
    ) -> CriterionValue:
        sample = self.sample
        weights = sample.weighted_counts[rows] / sample.sample_size
        # Two Gaussian kernels of width h convolve to one of width h sqrt(2).
        log_convolved_bandwidth = log_bandwidth.copy()
        log_convolved_bandwidth[sample.numeric] += math.log(2) / 2
        block = TrainingBlock(
            sample, rows, OverlapTerms, log_convolved_bandwidth, dtype, leave_out=False
        )
        overlap = _compute_weighted_sum(
            _LogDensitySums(block, log_convolved_bandwidth), weights / sample.sample_size
        )
        # Free the weights before the next block is allocated.
        del block
        block = TrainingBlock(sample, rows, KernelTerms, log_bandwidth, dtype)
        cross = _compute_weighted_sum(
            _LogDensitySums(block, log_bandwidth), weights / _compute_remaining_weight(sample, rows)
        )
        return overlap.add_scaled(cross, times=-2)


MIXED_CRITERIA: dict[str, type[MixedCriterion]] = {
    "likelihood": LikelihoodCriterion,
    "least-squares": LeastSquaresCriterion,
}


def _compute_remaining_weight(sample: MixedSample, rows: slice) -> Floats:
    """Return the total weight of the sample without one observation of each of `rows`."""
    return np.maximum(sample.sample_size - sample.weight[rows], 1e-300)


def _compute_weighted_sum(sums: _LogDensitySums, coefficients: Floats) -> CriterionValue:
    """Return `coefficients @ exp(sums.logs)` and its gradient."""
    log_max = sums.logs.max()
    terms = coefficients * np.exp(sums.logs - log_max)
    return CriterionValue(
        terms.sum()[None], sums.compute_gradient(terms)[None], np.array([log_max])
    )
