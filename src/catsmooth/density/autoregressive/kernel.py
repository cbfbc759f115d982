"""The product kernel that reweights a network's conditionals toward a source row `y`.

    k(x | y) = prod_v  g_v(x_v) w_v ^ d_v(x_v, y_v) / Z_v(y_v)
    Z_v(y_v) = sum_l  g_v(l) w_v ^ d_v(l, y_v)

Here `v` is a block, `w_v` its bandwidth and `d_v` the distance between its states. A source row
already tends to have the frequent and predictable states, so `g_v` is a tempered version of the
network's conditional distribution.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.factors import LOG_ZERO, FactorOperator
from catsmooth.density.autoregressive.features import BlockGroup

# This lower bound on the shifted logits keeps float32 sums positive.
_MIN_LOGIT = -60.0


def shift_logits(logits: Floats) -> Floats:
    """Return `(..., T, q)` logits minus their maximum over the states, clipped at `_MIN_LOGIT`."""
    return np.maximum(logits - logits.max(axis=-2, keepdims=True), _MIN_LOGIT)


class NetworkOutput(NamedTuple):
    """For each block group, the states `(G, q)` of some rows and a network's logits `(G, T, q)`."""

    states: list[Ints]
    logits: list[Floats]

    def compute_log_probability(self) -> Floats | float:
        """Return each row's log probability of the blocks whose state is not negative."""
        total: Floats | float = 0.0
        for states, logits in zip(self.states, self.logits, strict=True):
            state_index = np.maximum(states, 0)[:, None]
            observed_logits = np.take_along_axis(logits, state_index, axis=1)[:, 0]
            log_probabilities = observed_logits - np.log(np.exp(logits).sum(axis=1))
            total = total + (log_probabilities * (states >= 0)).sum(axis=0)
        return total


class KernelParameters(NamedTuple):
    """The parameters of the kernel.

    Attributes:
        log_bandwidths: `log w` for each variable.
        powers: The tempering exponents in `g = p ^ powers[0] (b / p) ^ powers[1]`, where `p` is
            the marginal distribution of a block and `b` is the network's conditional.
    """

    log_bandwidths: Floats
    powers: Floats

    def temper_logits(self, logits: Floats, log_proportions: Floats) -> Floats:
        """Return the shifted logits of `g`, given those of the network."""
        marginal_power, ratio_power = self.powers.tolist()
        marginal_term = (marginal_power - ratio_power) * log_proportions.astype(logits.dtype)
        return shift_logits(ratio_power * logits + marginal_term)

    @property
    def has_zero_bandwidth(self) -> bool:
        """Whether any variable's bandwidth is 0."""
        return bool(self.log_bandwidths.min() <= LOG_ZERO / 2)


class _GroupIntermediates(NamedTuple):
    """Arrays that the gradient reuses. In the formula, `odds` is `g` and `normalizers` is `Z`."""

    indicators: Floats
    distances: Floats
    operator: FactorOperator
    odds: Floats
    normalizers: Floats


class NetworkKernelTerms:
    """The per-block factors of the log kernel at some query rows `x`.

    Attributes:
        log_terms: For each group, `log k_v(x_v | y_v)` at every state `y_v`, in the layout that
            `compute.tiles` takes.
        log_diagonal: `log k(x | x)` for each query.
    """

    def __init__(
        self, groups: Sequence[BlockGroup], output: NetworkOutput, parameters: KernelParameters
    ) -> None:
        self.groups, self.output = groups, output
        self.variable_count = len(parameters.log_bandwidths)
        self.log_terms: list[Floats] = []
        self.log_diagonal = np.zeros(output.states[0].shape[1])
        self._intermediates: list[_GroupIntermediates] = []
        for group, states, network_logits in zip(groups, output.states, output.logits, strict=True):
            factor = group.factor
            logits = parameters.temper_logits(network_logits, np.log(group.proportions)[..., None])
            log_bandwidths = parameters.log_bandwidths[None].astype(logits.dtype)
            indicators = factor.encode_one_hot(states).astype(logits.dtype)
            distances = factor.compute_distances(states, logits.dtype)
            operator = factor.build_operator(
                log_bandwidths
            )  # It applies the off-diagonal weights only.
            odds = np.exp(logits)[None]
            normalizers = odds + operator(odds)
            log_term = factor.compute_log_weights(log_bandwidths, distances) - np.log(normalizers)
            log_term += (logits * indicators).sum(axis=1, keepdims=True)
            if states.min(initial=0) < 0:
                log_term *= states[:, None] >= 0
            self.log_diagonal += np.einsum("gtq,gtq->q", log_term[0], indicators)
            self.log_terms.append(log_term)
            self._intermediates.append(
                _GroupIntermediates(indicators, distances, operator, odds, normalizers)
            )

    def compute_gradient(
        self, posteriors: Sequence[Floats], d_off_diagonal: Floats, d_diagonal: Floats
    ) -> KernelParameters:
        """Return the gradient of an objective in the kernel parameters, by the chain rule.

        For one source `y`, the derivative of `log k(x | y)` in `log w` is
        `d(x, y) - sum_l k(l | y) d(l, y)`, and in the logit of state `l` it is
        `[x = l] - k(l | y)`.

        Args:
            posteriors: For each group, each query's posterior over the states of its source.
            d_off_diagonal: The derivative in the log kernel sum over the other rows, `(q,)`.
            d_diagonal: The derivative in `log_diagonal`, `(q,)`.
        """
        d_log_bandwidths, d_powers = np.zeros(self.variable_count), np.zeros(2)
        for group, logits, posterior, intermediates in zip(
            self.groups, self.output.logits, posteriors, self._intermediates, strict=True
        ):
            indicators, distances, operator, odds, normalizers = intermediates
            source_weights = posterior * d_off_diagonal + indicators * d_diagonal
            observed_distances = np.einsum("gtq,gktq->gk", source_weights[0], distances)
            source_weights /= normalizers
            expected_distances = operator.compute_gradient(source_weights, odds)[0]
            d_log_bandwidths[group.factor.variables] = observed_distances - expected_distances
            expected_indicators = (odds * (source_weights + operator(source_weights)))[0]
            d_logits = indicators * (d_off_diagonal + d_diagonal) - expected_indicators
            d_marginal_power = np.vdot(d_logits.sum(axis=2), np.log(group.proportions))
            d_powers[:] += d_marginal_power, np.vdot(d_logits, logits) - d_marginal_power
        return KernelParameters(d_log_bandwidths, d_powers)
