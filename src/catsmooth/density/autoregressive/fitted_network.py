"""An autoregressive network with its fitted parameters: one member of the ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.density.autoregressive.kernel import KernelParameters, NetworkOutput, shift_logits
from catsmooth.density.autoregressive.layout import NetworkParameters
from catsmooth.density.autoregressive.network import ForwardPass, Network
from catsmooth.density.autoregressive.table_features import TableFeature


@dataclass(frozen=True, eq=False)
class FittedNetwork:
    """A `Network`, its parameters, and the parameters of the kernel that is built on it.

    Attributes:
        parameter_vector: All the network's parameters, in the order of its `ParameterLayout`.
        inverse_curvature: The inverse of the diagonal curvature in each parameter, in float16.
    """

    network: Network
    table_features: list[TableFeature]
    parameter_vector: Floats
    inverse_curvature: Floats
    kernel_parameters: KernelParameters

    @cached_property
    def parameters(self) -> NetworkParameters:
        """The parameter arrays in float64."""
        return self.network.layout.split_parameters(self.parameter_vector.astype(np.float64))

    @cached_property
    def _float32_copies(self) -> tuple[Network, NetworkParameters, NetworkParameters]:
        """The network, its parameters and their inverse curvature, in float32."""
        layout = self.network.layout
        return (
            self.network.astype(np.float32),
            layout.split_parameters(self.parameter_vector.astype(np.float32)),
            layout.split_parameters(self.inverse_curvature.astype(np.float32)),
        )

    def evaluate(self, states: Ints) -> NetworkOutput:
        """Return the network's logits for `states`, which has shape `(nodes, q)`."""
        forward = ForwardPass(self.network, self.parameters, states)
        return self._build_output(forward, forward.logits)

    def evaluate_float32(self, states: Ints) -> NetworkOutput:
        """Return the network's logits in float32, at about half the cost of `evaluate`."""
        network, parameters, _ = self._float32_copies
        forward = ForwardPass(network, parameters, states)
        return self._build_output(forward, forward.logits)

    def evaluate_held_out(self, states: Ints, self_weight: Floats, damping: float) -> NetworkOutput:
        """Return approximate leave-one-out logits for training rows, from one Newton step.

        Args:
            self_weight: The weight of each row to remove from the fit.
            damping: The fraction of the Newton step to take. A diagonal curvature overestimates
                the step.
        """
        network, parameters, inverse_curvature = self._float32_copies
        forward = ForwardPass(network, parameters, states, self_weight)
        changes = forward.compute_held_out_change(inverse_curvature, damping * self_weight)
        logits = [fitted + change for fitted, change in zip(forward.logits, changes, strict=True)]
        return self._build_output(forward, logits)

    def _build_output(self, forward: ForwardPass, free_logits: Sequence[Floats]) -> NetworkOutput:
        full_logits = [
            shift_logits(group.to_full_logits(logits))
            for group, logits in zip(self.network.features.groups, free_logits, strict=True)
        ]
        return NetworkOutput(forward.states, full_logits)
