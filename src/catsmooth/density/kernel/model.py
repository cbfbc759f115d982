"""The model of a categorical kernel estimator."""

from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.density import Density, LogProbabilities
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.matrix.kernel import MatrixKernel
from catsmooth.density.kernel.pseudo_bayes.kernel import PseudoBayes
from catsmooth.density.kernel.selection.bandwidth import BandwidthSelector
from catsmooth.density.kernel.selection.criteria import ScaledFloat
from catsmooth.density.model import BandwidthModel
from catsmooth.io.model_files.archive import StateDict, check_invariant

_KERNEL_CLASSES: dict[str, type[Kernel]] = {
    "aitchison-aitken": AitchisonAitken,
    "pseudo-bayes": PseudoBayes,
    "ordinal": MatrixKernel,
}


class KernelModel(BandwidthModel):
    """A categorical kernel estimate. `bandwidth` is fixed values or the name of a selector."""

    def __init__(
        self,
        observations: Observations,
        kernel: Kernel,
        criterion: str,
        bandwidth: str | Floats,
        workers: Workers,
    ) -> None:
        self.observations = observations
        self.kernel = kernel
        self.criterion = criterion
        self.kernel_name = kernel.name
        self.space = kernel.build_space(observations.schema)
        if isinstance(bandwidth, str):
            self.selector = bandwidth
            self.bandwidth, self._criterion_value = self._build_selector(workers).select_bandwidth(
                bandwidth
            )
        else:
            self.selector, self.bandwidth = "fixed", bandwidth

    def _build_selector(self, workers: Workers) -> BandwidthSelector:
        codes = self.observations.codes
        leave_one_out = LeaveOneOut.from_observations(self.observations)
        return BandwidthSelector(
            self.kernel, self.space, codes, leave_one_out, self.criterion, workers
        )

    @cached_property
    @override
    def density(self) -> Density:
        observations = self.observations
        return self.kernel.build_density(
            self.space, observations.codes, observations.weighted_counts, self.bandwidth
        )

    @override
    def compute_criterion(self, workers: Workers) -> ScaledFloat:
        if self._criterion_value is None:
            [self._criterion_value] = self._build_selector(workers).evaluate_criterion(
                self.bandwidth[None]
            )
        return self._criterion_value

    @override
    def compute_criterion_curve(self, powers: Floats, workers: Workers) -> list[ScaledFloat]:
        return self._build_selector(workers).evaluate_criterion(self.bandwidth ** powers[:, None])

    @override
    def score_new_levels(
        self, codes: Ints, new_variables: Ints, workers: Workers
    ) -> LogProbabilities:
        space = self.kernel.add_new_levels(self.space, new_variables.tolist())
        codes = codes.astype(space.code_dtype)
        codes[:, new_variables] = np.array(self.space.sizes)[new_variables]
        observations = self.observations
        density = self.kernel.build_density(
            space, observations.codes, observations.weighted_counts, self.bandwidth
        )
        return density.compute_log_probability(codes, workers)

    @override
    def refit(self, observations: Observations, workers: Workers) -> KernelModel:
        bandwidth = self.bandwidth if self.selector == "fixed" else self.selector
        return KernelModel(observations, self.kernel, self.criterion, bandwidth, workers)

    @override
    def warm_refit(self, observations: Observations, workers: Workers) -> KernelModel:
        model = KernelModel(observations, self.kernel, self.criterion, self.bandwidth, workers)
        model.selector = self.selector
        return model

    @override
    def to_dict(self) -> StateDict:
        record: StateDict = {
            "kind": "kernel",
            "rule": self.selector,
            "criterion": self.criterion,
            "bandwidth": self.bandwidth,
            "value": None if self._criterion_value is None else np.array(self._criterion_value),
        }
        return record | self.kernel.to_dict(self.space)

    @classmethod
    def from_dict(cls, record: StateDict, observations: Observations) -> KernelModel:
        """Return the model saved by `to_dict`."""
        check_invariant(record["kernel"] in _KERNEL_CLASSES, "kernel")
        kernel = _KERNEL_CLASSES[record["kernel"]].from_dict(record, observations.schema)
        model = cls(observations, kernel, record["criterion"], record["bandwidth"], Workers())
        model.selector = record["rule"]
        if record["value"] is not None:
            model._criterion_value = ScaledFloat(*record["value"].tolist())
        return model
