"""The encoding of blocks as input features, and the decoding of predictors into logits.

Blocks with the same number of states form a `BlockGroup`, whose arrays have shape `(G, T, q)`.
The *free logits* of a block are one logit per state, except that a binary block has only one.
"""

from collections.abc import Sequence
from typing import Self, override

import numpy as np

from catsmooth.arrays import Floats, Ints, get_spans
from catsmooth.compute.factors import JointFactor, KernelFactor
from catsmooth.compute.space import MAX_DENSE_LEVELS, Space
from catsmooth.density.autoregressive.margins import compute_pseudocount_proportions
from catsmooth.density.autoregressive.rows import TrainingRows

_MAX_ORDINAL_FEATURES = 7
# Log odds are clipped in training: float32 squares of smaller odds would be slow subnormal numbers.
_MAX_LOG_ODDS = 20.0


class BlockGroup:
    """Blocks with the same number of states, which are processed as one array.

    Attributes:
        basis: The features of each state, `(G, T, r)`.
        proportions: The marginal proportion of each state, `(G, T)`.
        feature_means: The mean of each feature, `(G, r)`.
        log_proportions: The log of `proportions` as free logits, with a trailing axis of length 1.
        rare_scores: `1 - proportion / largest proportion` for each state, `(G, T)`. It is 0 for
            the most frequent state and near 1 for a rare one, however the states are coded.
    """

    def __init__(
        self, factor: KernelFactor, basis: Floats, proportions: Floats, feature_means: Floats
    ) -> None:
        self.factor = factor
        self.basis = basis
        self.proportions = proportions
        self.feature_means = feature_means
        self.log_proportions = self.to_free_logits(np.log(proportions)[..., None])
        self.rare_scores = 1 - proportions / proportions.max(axis=1, keepdims=True)
        self._state_offsets = factor.state_count * np.arange(factor.block_count)[:, None]

    def astype(self, dtype: type) -> Self:
        """Return a copy whose arrays have the given `dtype`."""
        arrays = self.basis, self.proportions, self.feature_means
        converted: list[Floats] = [array.astype(dtype) for array in arrays]
        return type(self)(self.factor, *converted)

    def to_free_logits(self, logits: Floats) -> Floats:
        """Return the free logits, given a logit for every state."""
        return logits

    def to_full_logits(self, logits: Floats) -> Floats:
        """Return a logit for every state: the inverse of `to_free_logits`, up to a constant."""
        return logits

    def get_rare_scores(self, states: Ints) -> Floats:
        """Return the `rare_scores` of `states`, `(G, q)`."""
        return self.rare_scores.take(states + self._state_offsets, mode="clip")

    def compute_inputs(self, states: Ints) -> Floats:
        """Return the centered features `(G, r, q)` of `states`, which has shape `(G, q)`."""
        inputs = self.apply_basis_transpose(
            self.factor.encode_one_hot(states).astype(self.basis.dtype)
        )
        inputs -= self.feature_means[..., None]
        return inputs

    def apply_basis(self, predictor: Floats) -> Floats:
        """Return the free logits `basis @ predictor`, for a predictor of shape `(G, r, q)`."""
        return self.basis @ predictor

    def apply_basis_transpose(self, values: Floats) -> Floats:
        """Return `basis.T @ values` as `(G, r, q)`, given one value per free logit."""
        return self.basis.swapaxes(1, 2) @ values

    def compute_residuals(self, logits: Floats, states: Ints) -> tuple[Floats, Floats]:
        """Return each row's log-likelihood, and the residuals `softmax(logits) - indicators`.

        The residuals are the gradient of the negative log-likelihood in the free logits.
        """
        probabilities = logits - logits.max(axis=1, keepdims=True)
        np.exp(np.maximum(probabilities, -_MAX_LOG_ODDS, out=probabilities), out=probabilities)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        row_count = states.shape[1]
        observed_index = (states + self._state_offsets) * row_count + np.arange(row_count)
        likelihoods = probabilities.take(observed_index)
        probabilities.put(observed_index, likelihoods - 1)
        return np.log(likelihoods).sum(axis=0), probabilities


class BinaryGroup(BlockGroup):
    """Blocks with two states. Each has one free logit, and its one feature is the state itself."""

    @override
    def to_free_logits(self, logits: Floats) -> Floats:
        return logits[:, 1:] - logits[:, :1]

    @override
    def to_full_logits(self, logits: Floats) -> Floats:
        return np.concatenate([np.zeros_like(logits), logits], axis=1)

    @override
    def get_rare_scores(self, states: Ints) -> Floats:
        scores = self.rare_scores
        return scores[:, :1] + states * (scores[:, 1:] - scores[:, :1])

    @override
    def compute_inputs(self, states: Ints) -> Floats:
        return states[:, None].astype(self.basis.dtype) - (self.feature_means[..., None] + 0.5)

    @override
    def apply_basis(self, predictor: Floats) -> Floats:
        return predictor

    @override
    def apply_basis_transpose(self, values: Floats) -> Floats:
        return values

    @override
    def compute_residuals(self, logits: Floats, states: Ints) -> tuple[Floats, Floats]:
        sign = 1 - 2 * states[:, None].astype(logits.dtype)
        # With `odds` against the observed state, the residual is `sign * odds / (1 + odds)`.
        odds = np.exp(np.minimum(np.maximum(sign * logits, -_MAX_LOG_ODDS), _MAX_LOG_ODDS))
        normalizer = 1 + odds
        odds *= sign
        odds /= normalizer
        return -np.log(normalizer, out=normalizer).sum(axis=0)[0], odds


def build_block_group(
    factor: KernelFactor, basis: Floats, proportions: Floats, feature_means: Floats
) -> BlockGroup:
    """Return a `BinaryGroup` if `basis` is the binary contrast, and otherwise a `BlockGroup`."""
    is_binary = basis.shape[1:] == (2, 1) and (basis[..., 0] == [-0.5, 0.5]).all()
    return (BinaryGroup if is_binary else BlockGroup)(factor, basis, proportions, feature_means)


class FeatureMap:
    """All the block groups, and their positions among the blocks, features and free logits.

    Attributes:
        block_spans: The range of each group among all blocks.
        feature_spans: The range of each group among all features, including padding.
        logit_spans: The range of each group among all free logits.
        block_locations: For each block, the index of its group and its index in that group.
        node_sizes: The number of states of each node.
        feature_blocks: The block of each feature.
        feature_mask: False for the zero features that pad the bases of a group to one width.
    """

    def __init__(
        self, space: Space, groups: Sequence[BlockGroup], high_cardinality_variables: Sequence[int]
    ) -> None:
        self.space = space
        self.groups = groups
        self.high_cardinality_variables = list(high_cardinality_variables)
        self.factors = [group.factor for group in groups]
        self.block_spans = get_spans([factor.block_count for factor in self.factors])
        self.feature_spans = get_spans([group.feature_means.size for group in groups])
        self.logit_spans = get_spans([group.log_proportions.size for group in groups])
        self.logit_count = sum(group.log_proportions.size for group in groups)
        self.block_locations = [
            (group_index, index_in_group)
            for group_index, factor in enumerate(self.factors)
            for index_in_group in range(factor.block_count)
        ]
        self.block_count = len(self.block_locations)
        group_by_block = [groups[group_index] for group_index, _ in self.block_locations]
        self.node_sizes = [group.factor.state_count for group in group_by_block]
        self.node_sizes += [space.sizes[variable] for variable in high_cardinality_variables]
        block_widths = np.array([group.basis.shape[2] for group in group_by_block], np.intp)
        self.feature_blocks = np.repeat(np.arange(self.block_count), block_widths)
        group_masks = [group.basis.any(axis=1).ravel() for group in groups]
        self.feature_mask = np.concatenate([np.empty(0, bool), *group_masks])

    @classmethod
    def from_rows(cls, rows: TrainingRows, *, separate_high_cardinality: bool) -> Self:
        """Return the features of `rows`.

        Args:
            separate_high_cardinality: If false, every variable is in a block, however many levels
                it has.
        """
        space = rows.space
        linked_variables = set(space.linked_variables)
        high_cardinality_variables = [
            variable
            for variable, size in reversed(list(enumerate(space.sizes)))
            if separate_high_cardinality and size > MAX_DENSE_LEVELS
            if not space.ordinal_level_counts[variable] and variable not in linked_variables
        ]
        groups = []
        for factor in select_block_factors(space, high_cardinality_variables):
            basis = _build_basis(space, factor)
            proportions = compute_state_proportions(rows, factor)
            feature_means = np.einsum("gt,gtr->gr", proportions, basis)
            groups.append(build_block_group(factor, basis, proportions, feature_means))
        return cls(space, groups, high_cardinality_variables)

    def astype(self, dtype: type) -> Self:
        """Return a copy whose arrays have the given `dtype`."""
        groups = [group.astype(dtype) for group in self.groups]
        return type(self)(self.space, groups, self.high_cardinality_variables)

    def get_block_proportions(self, block: int) -> Floats:
        """Return the marginal proportions of the states of one block."""
        group_index, index_in_group = self.block_locations[block]
        return self.groups[group_index].proportions[index_in_group]

    def compute_states(self, codes: Ints) -> Ints:
        """Return the state of each node in each row, `(nodes, q)`, negative where it is missing."""
        if codes.min(initial=0) >= 0:
            block_states = [factor.get_states(codes) for factor in self.factors]
        else:
            clipped = np.maximum(codes, 0)
            block_states = [
                np.where(codes.T[factor.variables].min(axis=1) < 0, -1, factor.get_states(clipped))
                for factor in self.factors
            ]
        return np.concatenate([*block_states, codes.T[self.high_cardinality_variables]])


def select_block_factors(space: Space, excluded_variables: Sequence[int]) -> list[KernelFactor]:
    """Return the kernel factors of `space`, except those of `excluded_variables`."""
    return [factor for factor in space.factors if factor.variables[0, 0] not in excluded_variables]


def compute_state_proportions(rows: TrainingRows, factor: KernelFactor) -> Floats:
    """Return the marginal proportions of the states of each block of `factor`, `(G, T)`."""
    block_totals = [
        rows.sum_by_state(states, factor.state_count) for states in factor.get_states(rows.codes)
    ]
    return np.array([compute_pseudocount_proportions(totals) for totals in block_totals])


def _build_basis(space: Space, factor: KernelFactor) -> Floats:
    """Return the features of each state of each block, padded with zeros to `(G, T, r)`.

    A linked block concatenates the features of its variables.
    """
    state_levels = factor.combinations.T if isinstance(factor, JointFactor) else [slice(None)]
    block_bases = []
    for variables in factor.variables:
        variable_bases = [
            _build_variable_basis(space, variable)[levels]
            for variable, levels in zip(variables, state_levels, strict=True)
        ]
        block_bases.append(np.hstack(variable_bases))
    max_width = max(block_basis.shape[1] for block_basis in block_bases)
    basis = np.zeros((factor.block_count, factor.state_count, max_width))
    for block, block_basis in enumerate(block_bases):
        basis[block, :, : block_basis.shape[1]] = block_basis
    return basis


def _build_variable_basis(space: Space, variable: int) -> Floats:
    """Return the features of each level of one variable, `(levels, features)`.

    An unordered variable has indicators of its most frequent levels. An ordinal variable has
    low-frequency cosines, divided by their frequency so that equal priors favor smooth effects,
    and an indicator for its missing level if it has one.
    """
    size, ordinal_size = space.sizes[variable], space.ordinal_level_counts[variable]
    if size <= 2:
        return np.array([[-0.5], [0.5]])[:size, : size - 1]
    if not ordinal_size:
        return np.eye(size, min(size, MAX_DENSE_LEVELS))
    unordered_size = size - ordinal_size
    frequencies = np.arange(1, min(ordinal_size, _MAX_ORDINAL_FEATURES - unordered_size + 1))
    midpoints = np.arange(ordinal_size)[:, None] + 0.5
    cosines = np.cos(np.pi * midpoints * frequencies / ordinal_size) / frequencies
    indicators = np.eye(size, unordered_size, -ordinal_size)
    return np.hstack([np.pad(cosines, ((0, unordered_size), (0, 0))), indicators])
