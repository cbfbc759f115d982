"""The interface that every fitted prediction method implements."""

from abc import ABC, abstractmethod

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import Schema
from catsmooth.errors import Option, OptionError
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict
from catsmooth.predict.extrapolation import Extrapolation
from catsmooth.predict.labeled_rows import LabeledRows


class PredictionMethod(ABC):
    """A fitted method that scores the target given the features.

    Attributes:
        data: The training rows.
        bandwidth: The kernel bandwidth of each feature.
        background: The sample over which a query's missing values are marginalized, if the method
            needs one. A variable has a negative code there if the method can ignore it directly.
    """

    data: LabeledRows
    bandwidth: Floats
    background: Query | None = None

    @property
    def kernel_decay(self) -> Floats:
        """Each feature's negative log kernel weight between two typical values.

        It is 0 for a feature that the kernel ignores.
        """
        return -np.log(np.maximum(self.bandwidth, 1e-300))

    @property
    def expanded_schema(self) -> Schema:
        """The schema of the features, followed by any that the method derives from them."""
        return self.data.schema

    @abstractmethod
    def predict_scores(self, query: Query, workers: Workers) -> Floats:
        """Return unnormalized log class probabilities `(queries, classes)` or means `(queries, 1)`.

        A variable with a negative code is ignored.
        """

    def extrapolate(self, query: Query, workers: Workers) -> Extrapolation:
        """Return the scores `(outputs, queries)` and their uncertainty from extrapolation."""
        return Extrapolation.from_scores(self.predict_scores(query, workers).T, query)

    @abstractmethod
    def compute_log_kernel_weights(self, query: Query) -> Floats:
        """Return the unnormalized log kernel weights, `(queries, training rows)`."""

    def compute_non_kernel_importance(self, query: Query) -> Floats:
        """Return each feature's effect at `query` through components other than the kernel.

        The effects are scaled so that values up to 1 are negligible.
        """
        return np.zeros(len(self.bandwidth))

    def compute_log_density(self, query: Query, values: Floats, workers: Workers) -> Floats:
        """Return the log conditional density of a numeric target's `values` given `query`."""
        raise OptionError("Only a fit with ", Option("method", "conditional"), " has a density.")

    @abstractmethod
    def to_dict(self) -> StateDict:
        """Return the method's fields of a model file, without the training rows."""

    @classmethod
    @abstractmethod
    def from_dict(cls, record: StateDict, data: LabeledRows) -> PredictionMethod:
        """Return the method that `to_dict` saved, given its training rows."""
