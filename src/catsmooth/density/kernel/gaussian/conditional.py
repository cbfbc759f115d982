"""The conditional density of a sample's last variable given the others, as in np's `npcdens`."""

from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.gaussian.criteria import ConditionalLikelihood
from catsmooth.density.kernel.gaussian.density import MixedKernelSum, compute_level_kernel
from catsmooth.density.kernel.gaussian.sample import MixedSample
from catsmooth.density.kernel.gaussian.search import (
    TUNING,
    BandwidthLimits,
    MixedSearchSettings,
    floor_bandwidths,
    select_mixed_bandwidth,
)


@dataclass(eq=False)
class ConditionalDensity:
    """The estimate `f(y | x) = f(x, y) / f(x)`, with the same bandwidths for `x` in both.

    Queries hold only the features. A negative code or a NaN marginalizes its feature out.

    Attributes:
        sample: The features, followed by the response, which may be categorical or numeric.
        bandwidth: `w` or `h` for each variable of `sample`.
    """

    sample: MixedSample
    bandwidth: Floats

    @classmethod
    def fit(
        cls, sample: MixedSample, workers: Workers, settings: MixedSearchSettings = TUNING
    ) -> ConditionalDensity:
        """Return the estimate that maximizes the leave-one-out likelihood of the response."""
        is_response = np.array(sample.numeric) == len(sample.space.sizes) - 1
        response_limits = astuple(BandwidthLimits.from_density_sample(sample))
        feature_limits = astuple(BandwidthLimits.from_feature_sample(sample))
        limits = BandwidthLimits(*np.where(is_response, response_limits, feature_limits))
        criterion = ConditionalLikelihood(sample)
        return cls(sample, select_mixed_bandwidth(criterion, limits, "each", workers, settings))

    @cached_property
    def _positive_bandwidth(self) -> Floats:
        return floor_bandwidths(self.bandwidth, self.sample)

    @cached_property
    def feature_density(self) -> MixedKernelSum:
        """The marginal estimate `f(x)`."""
        return MixedKernelSum(self.sample.drop_last_variable(), self._positive_bandwidth[:-1])

    def predict_log_probabilities(self, codes: Ints, numbers: Floats, workers: Workers) -> Floats:
        """Return the log probability of each level of a categorical response, `(q, levels)`."""
        kernel = compute_level_kernel(
            self.sample, len(self.bandwidth) - 1, self._positive_bandwidth[-1]
        )
        return log(self._compute_weighted_means(kernel.T, codes, numbers, workers))

    def predict_mean(self, codes: Ints, numbers: Floats, workers: Workers) -> Floats:
        """Return the conditional mean of a numeric response."""
        return self._compute_weighted_means(self.sample.numbers[:, -1:], codes, numbers, workers)[
            :, 0
        ]

    def compute_log_density(
        self, codes: Ints, numbers: Floats, response: Floats, workers: Workers
    ) -> Floats:
        """Return `log f(response | features)` for a numeric response."""
        joint = MixedKernelSum(self.sample, self._positive_bandwidth)
        logs = joint.compute_log_density(codes, np.column_stack([numbers, response]), workers)
        return logs - self.feature_density.compute_log_density(codes, numbers, workers)

    def _compute_weighted_means(
        self, values: Floats, codes: Ints, numbers: Floats, workers: Workers
    ) -> Floats:
        """Return the kernel-weighted means of the source rows' `(n, k)` `values` at each query."""
        sources = self.feature_density.training_sample.sources
        means = sources.map_queries(
            _compute_block_means, (self.feature_density, values), codes, numbers, workers
        )
        return np.vstack([values[:0], *means])


def _compute_block_means(
    shared_data: tuple[MixedKernelSum, Floats], queries: tuple[Ints, Floats]
) -> Floats:
    features, values = shared_data
    weights = features.build_block(*queries).weights
    return weights @ values / weights.sum(axis=1, keepdims=True)
