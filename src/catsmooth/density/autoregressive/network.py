"""The forward and backward passes of one autoregressive network.

For each block, let `f` be the centered features of the blocks that it depends on, and let the rare
count `k` be 1/2 plus the sum of their `BlockGroup.rare_scores`. Then

    hidden    = max(0, biases + encoders f)         with f from the earlier segments only
    t         = log(k / E k)
    z         = 1 / (2 k) - 1 / (2 E k)
    predictor = exp(-attenuation t) (pair_weights f + decoders hidden) + rare_count_weights (t, z)
    logits    = log proportions + intercepts + basis predictor + table features

The pair `(t, z)` is the count-of-rare-levels features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.layout import NetworkParameters, ParameterLayout
from catsmooth.density.autoregressive.table_features import TableFeatureLayer


class Network:
    """The structure of a network, without parameters. It computes in the dtype of `features`.

    Attributes:
        mean_rare_scores: The expected rare score of each block.
        expected_rare_counts: `E k` at each step, `(steps, 1)`.
    """

    def __init__(
        self,
        features: FeatureMap,
        layout: ParameterLayout,
        table_layers: Sequence[TableFeatureLayer],
    ) -> None:
        self.features = features
        self.layout = layout
        self.table_layers = table_layers
        self.table_feature_count = sum(len(layer.coefficient_indices) for layer in table_layers)
        means = [(group.rare_scores * group.proportions).sum(axis=1) for group in features.groups]
        self.mean_rare_scores = _concatenate_groups(means, np.empty(0))
        self.dtype = self.mean_rare_scores.dtype
        step_means = self.mean_rare_scores[layout.block_order, None]
        self.expected_rare_counts = layout.sum_over_inputs(step_means) + 0.5

    @property
    def parameter_count(self) -> int:
        """The length of the parameter vector."""
        return self.layout.count_parameters(self.table_feature_count)

    def astype(self, dtype: type) -> Network:
        """Return a copy that computes in `dtype`."""
        return Network(self.features.astype(dtype), self.layout, self.table_layers)

    def compute_rare_count_features(self, score_sums: Floats, steps: slice = slice(None)) -> Floats:
        """Return `(t, z)` as `(2, steps, q)`, given the sum of rare scores at each of `steps`."""
        counts, expected = score_sums + 0.5, self.expected_rare_counts[steps]
        return np.stack([np.log(counts / expected), 0.5 / counts - 0.5 / expected])

    def to_autoregressive_order(self, group_values: Sequence[Floats], row_count: int) -> Floats:
        """Return the groups' `(G, r, q)` values as one `(R + 1, q)` array, ending in zeros."""
        result = np.zeros((self.layout.feature_count + 1, row_count), self.dtype)
        flat_values = [values.reshape(-1, row_count) for values in group_values]
        stacked = _concatenate_groups(flat_values, result[:0])
        stacked.take(self.layout.feature_order, axis=0, out=result[:-1], mode="clip")
        return result

    def apply_bases(self, predictor: Floats) -> list[Floats]:
        """Return each group's free logits, given `predictor` of shape `(R + 1, q)`."""
        row_count = predictor.shape[1]
        predictor = predictor.take(self.layout.feature_positions, axis=0)
        return [
            group.apply_basis(predictor[span].reshape(*group.feature_means.shape, row_count))
            for group, span in zip(self.features.groups, self.features.feature_spans, strict=True)
        ]


class GradientTerm(NamedTuple):
    """The per-row gradients of one parameter array, in factored form. Rows are the last axis.

    A row's gradient is the outer product of `left` and `right` if `is_outer`, and otherwise their
    elementwise product.
    """

    left: Floats
    right: Floats
    is_outer: bool

    def sum_rows(self, out: Floats) -> None:
        """Write the sum of the rows' gradients into `out`."""
        if self.is_outer:
            np.matmul(self.left, self.right.swapaxes(-1, -2), out=out)
        else:
            np.vecdot(self.left, self.right, out=out)

    def square(self, row_weights: Floats) -> GradientTerm:
        """Return the term of the squared gradients, multiplied by `row_weights`."""
        return GradientTerm(self.left**2 * row_weights, self.right**2, self.is_outer)

    def compute_output_change(self, step_sizes: Floats) -> Floats:
        """Return the change in each row's product of the parameter array and `right`.

        For each row separately, the parameters move by `step_sizes` times that row's gradient.
        """
        squares = self.right**2
        scaled = step_sizes @ squares if self.is_outer else step_sizes[..., None] * squares
        return scaled * self.left


class ForwardPass:
    """A network evaluated on a batch of rows, with the activations that its gradient needs.

    Args:
        states: The state of each node, `(nodes, q)`. A negative state contributes average inputs.
        self_weight: The weight of each row to leave out of the table features' counts.

    Attributes:
        logits: The free logits of each block group.
    """

    def __init__(
        self,
        network: Network,
        parameters: NetworkParameters,
        states: Ints,
        self_weight: Floats | None = None,
    ) -> None:
        self.network, self.parameters = network, parameters
        features, layout = network.features, network.layout
        self.states = [states[span] for span in features.block_spans]
        self.inputs, rare_scores = self._compute_inputs(states)
        score_sums = layout.sum_over_inputs(rare_scores[layout.block_order])
        step_features = network.compute_rare_count_features(score_sums)
        step_scales = np.exp(-layout.architecture.attenuation * step_features[0])
        self.attenuation_factors = step_scales.take(layout.feature_steps, axis=0)
        self.rare_count_features = step_features.take(layout.feature_steps, axis=1)

        self.segment_inputs = self.inputs.take(layout.segment_features, axis=0)
        encodings = parameters.encoders @ self.segment_inputs
        self.hidden = _sum_over_segments(layout.segment_mask, encodings)
        self.hidden += parameters.biases[..., None]
        np.maximum(self.hidden, 0, out=self.hidden)

        self.logits = network.apply_bases(self._compute_predictor())
        for group, span, logits in zip(
            features.groups, features.logit_spans, self.logits, strict=True
        ):
            intercepts = parameters.intercepts[span].reshape(len(logits), -1, 1)
            logits += group.log_proportions + intercepts
        self.table_offsets = [
            layer.compute_offsets(features.groups[layer.group_index], states, self_weight)
            for layer in network.table_layers
        ]
        for layer, offsets in zip(network.table_layers, self.table_offsets, strict=True):
            coefficients = 1 + parameters.table_coefficients[layer.coefficient_indices, None, None]
            self.logits[layer.group_index][layer.child_indices] += coefficients * offsets

    def _compute_inputs(self, states: Ints) -> tuple[Floats, Floats]:
        """Return the centered features `(R + 1, q)` and the rare scores `(blocks, q)`."""
        network, layout = self.network, self.network.layout
        group_inputs, group_scores = [], []
        for group, group_states in zip(network.features.groups, self.states, strict=True):
            group_inputs.append(group.compute_inputs(group_states))
            group_scores.append(group.get_rare_scores(group_states))
        inputs = network.to_autoregressive_order(group_inputs, states.shape[1])
        rare_scores = _concatenate_groups(group_scores, inputs[:0])
        if states.min(initial=0) < 0:
            observed_mask = states[: network.features.block_count] >= 0
            inputs[:-1] *= observed_mask[layout.block_order[layout.feature_steps]]
            rare_scores = np.where(observed_mask, rare_scores, network.mean_rare_scores[:, None])
        return inputs, rare_scores

    def _compute_predictor(self) -> Floats:
        """Return the `predictor` of the module's formula, `(R + 1, q)`."""
        parameters, weight_blocks = self.parameters, self.network.layout.weight_blocks
        linear = self._gather_from_segments(parameters.decoders @ self.hidden)
        for weight_block, weights in zip(weight_blocks, parameters.pair_weights, strict=True):
            linear[weight_block.rows] += weights @ self.inputs[weight_block.columns]
        predictor = np.zeros_like(self.inputs)
        np.einsum(
            "ar,arq->rq",
            parameters.rare_count_weights,
            self.rare_count_features,
            out=predictor[:-1],
        )
        predictor[:-1] += linear * self.attenuation_factors
        return predictor

    def _gather_from_segments(self, values: Floats) -> Floats:
        """Return `(segments, segment width, q)` values as `(R, q)`, without the padding."""
        flat_values = values.reshape(-1, values.shape[-1])
        return flat_values.take(self.network.layout.segment_positions, axis=0)

    def compute_residuals(self) -> tuple[Floats, list[Floats]]:
        """Return each row's log-likelihood, and each group's gradient of the loss in its logits."""
        log_likelihoods, residuals = np.zeros(self.inputs.shape[1]), []
        groups = self.network.features.groups
        for group, logits, states in zip(groups, self.logits, self.states, strict=True):
            group_log_likelihoods, group_residuals = group.compute_residuals(logits, states)
            log_likelihoods += group_log_likelihoods
            residuals.append(group_residuals)
        return log_likelihoods, residuals

    def compute_gradient_terms(self, residuals: Sequence[Floats]) -> list[GradientTerm]:
        """Return the gradient in each of `NetworkParameters.arrays`, by backpropagation.

        Args:
            residuals: The gradient in each group's logits. Below, `d_x` is the gradient in `x`.
        """
        network, layout, row_count = self.network, self.network.layout, self.inputs.shape[1]
        flat_residuals = [values.reshape(-1, row_count) for values in residuals]
        d_logits = _concatenate_groups(flat_residuals, self.inputs[:0])
        d_coefficients = np.empty((network.table_feature_count, row_count), network.dtype)
        for layer, offsets in zip(network.table_layers, self.table_offsets, strict=True):
            child_residuals = residuals[layer.group_index][layer.child_indices]
            d_coefficients[layer.coefficient_indices] = (child_residuals * offsets).sum(axis=1)

        d_group_predictors = [
            group.apply_basis_transpose(values)
            for group, values in zip(network.features.groups, residuals, strict=True)
        ]
        d_linear = network.to_autoregressive_order(d_group_predictors, row_count)
        d_predictor = d_linear[:-1].copy()
        d_linear[:-1] *= self.attenuation_factors
        d_segments = d_linear.take(layout.segment_features, axis=0)
        d_hidden = self.parameters.decoders.swapaxes(1, 2) @ d_segments
        d_hidden *= self.hidden > 0
        d_encodings = _sum_over_segments(layout.segment_mask.T, d_hidden)

        ones = np.ones(row_count, network.dtype)
        return [
            GradientTerm(d_logits, ones, is_outer=False),
            GradientTerm(d_coefficients, ones, is_outer=False),
            GradientTerm(d_predictor, self.rare_count_features, is_outer=False),
            GradientTerm(d_hidden, ones, is_outer=False),
            GradientTerm(d_encodings, self.segment_inputs, is_outer=True),
            GradientTerm(d_segments, self.hidden, is_outer=True),
            *(
                GradientTerm(d_linear[block.rows], self.inputs[block.columns], is_outer=True)
                for block in layout.weight_blocks
            ),
        ]

    def compute_held_out_change(
        self, inverse_curvature: NetworkParameters, self_weight: Floats
    ) -> list[Floats]:
        """Return the first-order change in each group's logits if each row were left out.

        Removing a row moves each parameter by its `inverse_curvature` times that row's weighted
        gradient, which is one Newton step with a diagonal curvature. The parameter changes are
        then propagated forward to the row's logits.
        """
        network, layout = self.network, self.network.layout
        _, residuals = self.compute_residuals()
        weighted_residuals = [values * self_weight.astype(values.dtype) for values in residuals]
        terms = self.compute_gradient_terms(weighted_residuals)
        # The change in the output of each parameter array.
        intercepts, _, rare_count_terms, biases, encoders, decoders, *pair_terms = [
            term.compute_output_change(step_sizes)
            for term, step_sizes in zip(terms, inverse_curvature.arrays, strict=True)
        ]
        hidden = (_sum_over_segments(layout.segment_mask, encoders) + biases) * (self.hidden > 0)
        linear = self._gather_from_segments(decoders + self.parameters.decoders @ hidden)
        for weight_block, pair_term in zip(layout.weight_blocks, pair_terms, strict=True):
            linear[weight_block.rows] += pair_term
        predictor = np.zeros_like(self.inputs)
        predictor[:-1] = linear * self.attenuation_factors + rare_count_terms.sum(axis=0)
        group_logits = network.apply_bases(predictor)
        return [
            logits + intercepts[span].reshape(logits.shape)
            for logits, span in zip(group_logits, network.features.logit_spans, strict=True)
        ]


def _sum_over_segments(mask: Floats, values: Floats) -> Floats:
    """Return `mask @ values` along the first axis of `(segments, hidden units, q)` values."""
    return (mask @ values.reshape(len(mask), -1)).reshape(values.shape)


def _concatenate_groups(arrays: Sequence[Floats], empty: Floats) -> Floats:
    """Return the concatenated `arrays`, or `empty` if there are none. One array is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [empty])
