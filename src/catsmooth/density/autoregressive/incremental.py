"""Evaluation of a network one step at a time, for rows whose blocks are assigned in order."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.factors import KernelFactor
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.kernel import shift_logits
from catsmooth.density.autoregressive.table_features import TableFeatureLayer


class StepBlock(NamedTuple):
    """The block at one step of the autoregressive order, with its arrays taken out of its group.

    Attributes:
        block_index: The index of the block in the `FeatureMap`.
        factor: A kernel factor for this block alone.
        basis: The features of each state, `(T, r)`.
        inputs: The centered features of each state, `(r, T)`.
        intercepts: The logits of the states before any predictor is added, `(T, 1)`.
        table_features: For each table feature of this block, its layer and its index in the layer.
    """

    block_index: int
    variables: Ints
    factor: KernelFactor
    basis: Floats
    inputs: Floats
    intercepts: Floats
    log_proportions: Floats
    rare_scores: Floats
    table_features: list[tuple[TableFeatureLayer, int]]


def build_step_blocks(fitted: FittedNetwork) -> list[StepBlock]:
    """Return the blocks of a network in its autoregressive order."""
    features, space = fitted.network.features, fitted.network.features.space
    table_features: list[list[tuple[TableFeatureLayer, int]]] = [
        [] for _ in range(features.block_count)
    ]
    for layer in fitted.network.table_layers:
        for index_in_layer, child in enumerate(layer.child_nodes):
            table_features[child].append((layer, index_in_layer))
    blocks: list[StepBlock] = []
    # Blocks of one group that have the same number of ordered levels use the same factor.
    factors: dict[tuple[int, int], KernelFactor] = {}
    for group_index, group in enumerate(features.groups):
        offsets = fitted.parameters.intercepts[features.logit_spans[group_index]]
        free_intercepts = group.log_proportions + offsets.reshape(group.log_proportions.shape)
        intercepts = group.to_full_logits(free_intercepts)
        for index, variables in enumerate(group.factor.variables):
            factor_key = group_index, space.ordinal_level_counts[variables[0]]
            if factor_key not in factors:
                factors[factor_key] = space.select_variables(variables.tolist()).factors[0]
            feature_mask = group.basis[index].any(axis=0)
            basis = group.basis[index][:, feature_mask]
            block = StepBlock(
                block_index=len(blocks),
                variables=variables,
                factor=factors[factor_key],
                basis=basis,
                inputs=(basis - group.feature_means[index, feature_mask]).T,
                intercepts=intercepts[index],
                log_proportions=np.log(group.proportions[index, :, None]),
                rare_scores=group.rare_scores[index],
                table_features=table_features[len(blocks)],
            )
            blocks.append(block)
    return [blocks[block_index] for block_index in fitted.network.layout.block_order]


class IncrementalForwardPass:
    """The computation of `ForwardPass`, performed one step at a time.

    For each step in ascending order, call `compute_logits` and then `set_states`. The last axis of
    every array attribute is the rows.

    Args:
        codes: The rows, of which only the high-cardinality variables are read.
    """

    def __init__(self, fitted: FittedNetwork, blocks: Sequence[StepBlock], codes: Ints) -> None:
        self.network, self.parameters, self.blocks = fitted.network, fitted.parameters, blocks
        features, layout = self.network.features, self.network.layout
        self.states = np.empty((len(features.node_sizes), len(codes)), np.int32)
        self.states[features.block_count :] = codes.T[features.high_cardinality_variables]
        self.inputs = np.empty((layout.feature_count, len(codes)))
        self.rare_score_sums = np.zeros(len(codes))
        # The sum of the encodings of the segments before `_segment`.
        self._encodings: Floats = np.zeros((layout.architecture.hidden_size, len(codes)))
        self._segment = -1
        self._weight_block_index = -1

    @property
    def row_count(self) -> int:
        """The number of rows that are being evaluated."""
        return len(self.rare_score_sums)

    def repeat_rows(self, rows: slice, repetitions: int) -> IncrementalForwardPass:
        """Return a copy in which each of `rows` occurs `repetitions` times in succession."""
        result = copy.copy(self)
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                setattr(result, name, values[..., rows].repeat(repetitions, axis=-1))
        return result

    def set_states(self, step: int, states: Ints) -> None:
        """Assign the states of the block at `step`. A negative state contributes average inputs."""
        block, offsets = self.blocks[step], self.network.layout.step_offsets
        self.states[block.block_index] = states
        is_observed = states >= 0
        inputs = block.inputs.take(states, axis=1, mode="clip")
        self.inputs[offsets[step] : offsets[step + 1]] = inputs * is_observed
        mean_score = self.network.mean_rare_scores[block.block_index]
        scores = block.rare_scores.take(states, mode="clip")
        self.rare_score_sums += np.where(is_observed, scores, mean_score)

    def compute_logits(self, step: int) -> Floats:
        """Return the shifted logits `(T, q)` of the block at `step`, given all earlier states."""
        block, layout = self.blocks[step], self.network.layout
        feature_span = slice(layout.step_offsets[step], layout.step_offsets[step + 1])
        logits = np.repeat(block.intercepts, self.row_count, axis=1)
        if feature_span.stop > feature_span.start:
            logits += block.basis @ self._compute_predictor(step, feature_span)
        for layer, index in block.table_features:
            group = self.network.features.groups[layer.group_index]
            offsets = layer.compute_offsets(group, self.states, selection=slice(index, index + 1))
            coefficient = 1 + self.parameters.table_coefficients[layer.coefficient_indices[index]]
            logits += coefficient * group.to_full_logits(offsets)[0]
        return shift_logits(logits)

    def _compute_predictor(self, step: int, feature_span: slice) -> Floats:
        """Return the predictor `(r, q)` of the block at `step`, as `network.py` defines it."""
        layout = self.network.layout
        rare_count_features = self.network.compute_rare_count_features(
            self.rare_score_sums[None], slice(step, step + 1)
        )[:, 0]
        pair_term = self._compute_pair_term(step, feature_span)
        hidden_term = self._compute_hidden_term(layout.step_segments[step], feature_span)
        attenuation_factors = np.exp(-layout.architecture.attenuation * rare_count_features[0])
        rare_count_weights = self.parameters.rare_count_weights[:, feature_span]
        rare_count_term = rare_count_weights.T @ rare_count_features
        return attenuation_factors * (pair_term + hidden_term) + rare_count_term

    def _compute_hidden_term(self, segment: int, feature_span: slice) -> Floats:
        """Return `decoders @ hidden`, after updating the hidden layer if `segment` is new."""
        offsets, parameters = self.network.layout.segment_offsets, self.parameters
        if segment != self._segment:
            for earlier_segment in range(max(self._segment, 0), segment):
                inputs = self.inputs[offsets[earlier_segment] : offsets[earlier_segment + 1]]
                encoders = parameters.encoders[earlier_segment, :, : len(inputs)]
                self._encodings = self._encodings + encoders @ inputs
            self._segment = segment
            self._hidden = np.maximum(self._encodings + parameters.biases[segment, :, None], 0)
        rows = slice(feature_span.start - offsets[segment], feature_span.stop - offsets[segment])
        return parameters.decoders[segment, rows] @ self._hidden

    def _compute_pair_term(self, step: int, feature_span: slice) -> Floats:
        """Return `pair_weights @ inputs` for the features `feature_span`."""
        weight_blocks = self.network.layout.weight_blocks
        index = max(self._weight_block_index, 0)
        while step >= weight_blocks[index].output_steps.stop:
            index += 1
        is_new_block, self._weight_block_index = index != self._weight_block_index, index
        weights = self.parameters.pair_weights[index]
        first_row = weight_blocks[index].rows.start
        first_column = weight_blocks[index].columns.start
        # The first `prefix_width` columns are the features of earlier weight blocks.
        prefix_width = first_row - first_column
        rows = slice(feature_span.start - first_row, feature_span.stop - first_row)
        local_weights = weights[rows, prefix_width : prefix_width + rows.start]
        local_term = local_weights @ self.inputs[first_row : feature_span.start]
        if not prefix_width:
            return local_term
        if is_new_block:  # One matrix product serves all the steps of this weight block.
            self._prefix_terms = weights[:, :prefix_width] @ self.inputs[first_column:first_row]
        return local_term + self._prefix_terms[rows]
