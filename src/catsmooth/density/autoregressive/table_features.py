"""Smoothed conditional-probability-table features, or *table features* for short.

A table feature adds to a block's logits the smoothed log counts of its two-way table against one
parent node. It represents what pair weights learn slowly or cannot represent: a deterministic
constraint, the effect of each level of a high-cardinality variable, or a parent outside the window
of pair weights.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, group_indices, sum_by_index
from catsmooth.compute.space import MAX_DENSE_LEVELS
from catsmooth.density.autoregressive.features import BlockGroup, FeatureMap
from catsmooth.density.autoregressive.pair_counts import PairCounts
from catsmooth.density.autoregressive.rows import TrainingRows

# An empty cell keeps its full pseudocount up to this expected count. Model files depend on it.
_MAX_PLAUSIBLE_EMPTY_COUNT = 3


class TableFeature(NamedTuple):
    """The term `coefficient * log(1 + cell count / (concentration * child proportion))`.

    With a coefficient of 1 and no other terms in the child's logits, the network gives the
    Dirichlet-smoothed estimate of `PairCounts`. Model files store the fields in this order.
    """

    parent: int
    child: int
    concentration: float


class TableFeatureLayer:
    """Table features with distinct children in one block group, stacked for vectorized evaluation.

    Attributes:
        coefficient_indices: The index of each feature among all the network's table features.
        child_indices: The index of each child in the block group `group_index`.
        cell_counts: The tables, stacked by rows. A missing parent reads a final row of zeros.
        table_offsets: The first row of each table in `cell_counts`.
    """

    def __init__(
        self,
        features: FeatureMap,
        coefficient_indices: list[int],
        table_features: list[TableFeature],
        tables: list[Floats],
    ) -> None:
        self.coefficient_indices = np.array(coefficient_indices)
        self.group_index = features.block_locations[table_features[0].child][0]
        self.parent_nodes = np.array([feature.parent for feature in table_features])
        self.child_nodes = np.array([feature.child for feature in table_features])
        self.child_indices = self.child_nodes - features.block_spans[self.group_index].start
        self.cell_counts = np.concatenate([*tables, np.zeros_like(tables[0][:1])])
        self.table_offsets = np.cumsum([0] + [len(table) for table in tables[:-1]])[:, None]
        concentrations = np.array([feature.concentration for feature in table_features])[:, None]
        child_proportions = features.groups[self.group_index].proportions[self.child_indices]
        self.inverse_pseudocounts = 1 / (concentrations * child_proportions)

    def compute_offsets(
        self,
        group: BlockGroup,
        states: Ints,
        self_weight: Floats | None = None,
        selection: slice = slice(None),
    ) -> Floats:
        """Return the free logits that the table features add, before their coefficients.

        Args:
            self_weight: The weight of each row to leave out of its cell.
            selection: The table features of this layer to evaluate.
        """
        parent_states, dtype = states[self.parent_nodes[selection]], group.basis.dtype
        table_rows = np.where(parent_states < 0, -1, parent_states + self.table_offsets[selection])
        counts = self.cell_counts.take(table_rows, axis=0).swapaxes(1, 2).astype(dtype, order="C")
        if self_weight is not None:
            child_indicators = group.factor.encode_one_hot(states[self.child_nodes[selection]])
            counts -= child_indicators * self_weight.astype(np.float32)
        counts *= self.inverse_pseudocounts[selection, :, None].astype(dtype)
        counts += 1
        return group.to_free_logits(np.log(counts, out=counts))


def count_node_pairs(
    rows: TrainingRows, features: FeatureMap, states: Ints, parent: int, child: int
) -> PairCounts:
    """Return the two-way table of the nodes `parent` and `child`, given the rows' `states`."""
    shape = features.node_sizes[parent], features.node_sizes[child]
    return PairCounts(rows, states[parent], states[child], shape)


def build_table_layers(
    rows: TrainingRows, features: FeatureMap, table_features: Sequence[TableFeature]
) -> list[TableFeatureLayer]:
    """Return `table_features` with their counts, in layers that have each child at most once."""
    if not table_features:
        return []
    child_counts, layer_keys = Counter[int](), []
    for feature in table_features:
        layer_keys.append((features.block_locations[feature.child][0], child_counts[feature.child]))
        child_counts[feature.child] += 1
    states, layers = features.compute_states(rows.codes), []
    for indices in group_indices(layer_keys).values():
        members = [table_features[index] for index in indices]
        tables = [_build_count_table(rows, features, states, feature) for feature in members]
        layers.append(TableFeatureLayer(features, indices, members, tables))
    return layers


def _build_count_table(
    rows: TrainingRows, features: FeatureMap, states: Ints, feature: TableFeature
) -> Floats:
    """Return the weighted count of each cell, `(parent states, child states)`.

    An empty cell with a large expected count `e` under independence is probably a structural zero.
    It gets a negative count, which multiplies its pseudocount by `exp(3 - e)`, but leaves at least
    the pseudocount of `PairCounts.min_concentration`. This rule is part of the model file format.
    """
    pairs = count_node_pairs(rows, features, states, feature.parent, feature.child)
    table = np.zeros(pairs.shape, np.float32)
    if pairs.shape[0] <= MAX_DENSE_LEVELS:
        parent_margin = sum_by_index(pairs.parent_states, pairs.counts, pairs.shape[0])
        child_margin = sum_by_index(pairs.child_states, pairs.counts, pairs.shape[1])
        expected = np.outer(parent_margin, child_margin) / rows.observation_count
        min_log_factor = np.log(pairs.min_concentration / feature.concentration)
        log_factors = np.maximum(_MAX_PLAUSIBLE_EMPTY_COUNT - expected, min_log_factor)
        pseudocounts = feature.concentration * features.get_block_proportions(feature.child)
        table[:] = pseudocounts * np.expm1(np.minimum(log_factors, 0))
    table[pairs.parent_states, pairs.child_states] = pairs.weighted_counts
    return table
