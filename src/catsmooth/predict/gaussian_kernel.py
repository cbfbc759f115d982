"""The mixed-data kernel estimators of the R package np, as prediction methods."""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, log
from catsmooth.compute.workers import Workers
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.density.kernel.gaussian.conditional import ConditionalDensity
from catsmooth.density.kernel.gaussian.density import MixedKernelSum
from catsmooth.density.kernel.gaussian.regression import LocalRegression
from catsmooth.density.kernel.gaussian.sample import MixedSample
from catsmooth.density.kernel.gaussian.search import MIN_CATEGORICAL_BANDWIDTH
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod


@dataclass(eq=False)
class GaussianKernelMethod(PredictionMethod):
    """A method whose product kernel is Gaussian in the numeric features.

    Attributes:
        sample: The features and the target, with one row per observation group.
        bandwidth: `w` for a categorical feature, and `h` in its own units for a numeric one.
    """

    data: LabeledRows
    sample: MixedSample
    bandwidth: Floats

    @cached_property
    def features(self) -> MixedSample:
        """The sample without the target."""
        return self.sample.drop_last_variable()

    @property
    @override
    def kernel_decay(self) -> Floats:
        decay, numeric_indices = super().kernel_decay, self.features.numeric
        decay[numeric_indices] = (
            self.features.standard_deviations / self.bandwidth[numeric_indices]
        ) ** 2
        return decay

    @override
    def compute_log_kernel_weights(self, query: Query) -> Floats:
        bandwidth, categorical_indices = self.bandwidth.copy(), self.features.categorical
        bandwidth[categorical_indices] = np.maximum(
            bandwidth[categorical_indices], MIN_CATEGORICAL_BANDWIDTH
        )
        group_weights = MixedKernelSum(self.features, bandwidth).build_block(*query).weights
        # The observation groups of one distinct row are consecutive.
        row_starts = np.flatnonzero(
            np.diff(ObservationGroups.from_observations(self.data.rows).row, prepend=-1)
        )
        return log(np.add.reduceat(group_weights, row_starts, axis=1))

    def predict_leave_one_out(self, workers: Workers) -> Floats:
        """Return a numeric target's leave-one-out fit at each row of `sample`.

        The fit is local-constant unless a subclass overrides it.
        """
        return self._build_regression(degree=0).predict_leave_one_out(workers)

    def _build_regression(self, degree: int) -> LocalRegression:
        return LocalRegression(self.features, self.sample.numbers[:, -1], degree, self.bandwidth)


@dataclass(eq=False)
class LocalRegressionMethod(GaussianKernelMethod):
    """Local-constant (degree 0) or local-linear (degree 1) regression, as in np's `npreg`."""

    degree: int

    @classmethod
    def fit(
        cls, data: LabeledRows, degree: int, bandwidth: str | Floats, workers: Workers
    ) -> LocalRegressionMethod:
        """Return the regression with the given bandwidths, or with those of the named selector."""
        sample = MixedSample.from_observations(data.rows)
        if isinstance(bandwidth, str):
            features, values = sample.drop_last_variable(), sample.numbers[:, -1]
            bandwidth = LocalRegression.fit(features, values, degree, bandwidth, workers).bandwidth
        return cls(data, sample, bandwidth, degree)

    @cached_property
    def _regression(self) -> LocalRegression:
        return self._build_regression(self.degree)

    @override
    def predict_scores(self, query: Query, workers: Workers) -> Floats:
        return self._regression.predict(*query, workers)[:, None]

    @override
    def predict_leave_one_out(self, workers: Workers) -> Floats:
        return self._regression.predict_leave_one_out(workers)

    @override
    def to_dict(self) -> StateDict:
        return {"kind": "local", "bandwidths": self.bandwidth, "degree": self.degree}

    @classmethod
    @override
    def from_dict(cls, record: StateDict, data: LabeledRows) -> LocalRegressionMethod:
        sample = MixedSample.from_observations(data.rows)
        check_invariant(record["degree"] in (0, 1), "degree")
        bandwidth = _deserialize_bandwidths(record, sample.drop_last_variable())
        return cls(data, sample, bandwidth, record["degree"])


@dataclass(eq=False)
class ConditionalDensityMethod(GaussianKernelMethod):
    """The kernel density of a class or a number given the features, as in np's `npcdens`."""

    target_bandwidth: float

    @classmethod
    def fit(cls, data: LabeledRows, workers: Workers) -> ConditionalDensityMethod:
        """Return the density whose bandwidths maximize the leave-one-out likelihood."""
        sample = MixedSample.from_observations(data.rows)
        bandwidth = ConditionalDensity.fit(sample, workers).bandwidth
        return cls(data, sample, bandwidth[:-1], bandwidth[-1])

    @cached_property
    def _density(self) -> ConditionalDensity:
        return ConditionalDensity(self.sample, np.append(self.bandwidth, self.target_bandwidth))

    @override
    def predict_scores(self, query: Query, workers: Workers) -> Floats:
        if self.data.target.bins:
            return self._density.predict_mean(*query, workers)[:, None]
        return self._density.predict_log_probabilities(*query, workers)

    @override
    def compute_log_density(self, query: Query, values: Floats, workers: Workers) -> Floats:
        return self._density.compute_log_density(*query, values, workers)

    @override
    def to_dict(self) -> StateDict:
        return {"kind": "conditional", "bandwidths": self._density.bandwidth}

    @classmethod
    @override
    def from_dict(cls, record: StateDict, data: LabeledRows) -> ConditionalDensityMethod:
        sample = MixedSample.from_observations(data.rows)
        bandwidth = _deserialize_bandwidths(record, sample)
        return cls(data, sample, bandwidth[:-1], bandwidth[-1])


def _deserialize_bandwidths(record: StateDict, sample: MixedSample) -> Floats:
    """Return the saved bandwidths: at most 1 if categorical, and positive if numeric."""
    values = get_validated_array(record, "bandwidths", len(sample.space.sizes), minimum=0)
    check_invariant(
        (values[sample.categorical] <= 1).all() and values[sample.numeric].all(), "bandwidths"
    )
    return values
