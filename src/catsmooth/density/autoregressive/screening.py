"""Screening of the pairs of nodes that need a table feature."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, split_range
from catsmooth.compute.space import MAX_DENSE_LEVELS
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.layout import ParameterLayout
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.table_features import TableFeature, count_node_pairs

# Blocks are compared in ranges of `_RANGE_STATES` states, up to `_MAX_RANGE_DISTANCE` ranges apart.
_RANGE_STATES = 512
_MAX_RANGE_DISTANCE = 10
# The screening uses as many rows as `_MAX_OPERATIONS` allows, and at least `_MIN_SAMPLE_SIZE`.
_MAX_OPERATIONS = 2e10
_MIN_SAMPLE_SIZE = 512
# A candidate pair must gain this many nats, or have this expected count in its empty cells.
_MIN_EVIDENCE = 12.0
# Under independence, the empty cells of a deterministic constraint would hold this multiple of
# their Good-Turing estimate, which is the number of cells observed once.
_CONSTRAINT_RATIO = 4.0
# The leave-one-out gain, in nats, that a table feature must exceed.
_MIN_GAIN = 2.0
MAX_TABLE_FEATURE_CELLS = 2**23


class _BlockRange(NamedTuple):
    """Consecutive blocks that each have `state_count` states."""

    blocks: slice
    state_count: int


class _ScreeningSample(NamedTuple):
    """The node states `(nodes, q)` and counts of the sampled rows, and the networks' layouts."""

    states: Ints
    counts: Floats
    layouts: Sequence[ParameterLayout]


class _ParentCandidates(NamedTuple):
    """The best parent of each of the blocks `children`, and its gain, as `(networks, children)`."""

    children: slice
    gains: Floats
    parents: Ints


def select_table_features(
    rows: TrainingRows, features: FeatureMap, layouts: Sequence[ParameterLayout], best_parents: Ints
) -> list[list[TableFeature]]:
    """Return the table features of each network, in descending order of leave-one-out gain.

    The candidate parents of a block are its entry in `best_parents`, and every earlier node with
    more than `MAX_DENSE_LEVELS` states.
    """
    states, node_sizes = features.compute_states(rows.codes), features.node_sizes

    @cache
    def score_pair(parent: int, child: int) -> tuple[float, TableFeature]:
        table = count_node_pairs(rows, features, states, parent, child)
        concentration, gain = table.select_concentration(features.get_block_proportions(child))
        return gain, TableFeature(parent, child, concentration)

    large_nodes = [node for node, size in enumerate(node_sizes) if size > MAX_DENSE_LEVELS]
    selections = []
    for layout, parents in zip(layouts, best_parents, strict=True):
        pairs = [(parent, child) for child, parent in enumerate(parents.tolist()) if parent >= 0]
        node_steps = np.append(layout.block_steps, [-1] * len(features.high_cardinality_variables))
        for parent in large_nodes:
            child_mask = layout.can_depend_on(layout.block_steps, node_steps[[parent]])
            pairs += [(parent, child) for child in np.flatnonzero(child_mask).tolist()]
        selection, total_cells = [], 0
        for gain, feature in sorted((score_pair(*pair) for pair in pairs), reverse=True):
            cell_count = node_sizes[feature.parent] * node_sizes[feature.child]
            if gain > _MIN_GAIN and total_cells + cell_count <= MAX_TABLE_FEATURE_CELLS:
                selection.append(feature)
                total_cells += cell_count
        selections.append(selection)
    return selections


def select_parents(
    rows: TrainingRows, features: FeatureMap, layouts: Sequence[ParameterLayout], workers: Workers
) -> Ints:
    """Return each block's most associated eligible parent, or -1, as `(networks, blocks)`.

    A parent is eligible if the pair shows a deterministic constraint, or if it is strongly
    associated and lies outside the window of pair weights.
    """
    ranges = [
        _BlockRange(slice(span.start + chunk.start, span.start + chunk.stop), factor.state_count)
        for factor, span in zip(features.factors, features.block_spans, strict=True)
        if 1 < factor.state_count <= MAX_DENSE_LEVELS
        for chunk in split_range(factor.block_count, _RANGE_STATES // factor.state_count)
    ]
    widths = [(blocks.stop - blocks.start) * state_count for blocks, state_count in ranges]
    positions = np.cumsum(widths) // _RANGE_STATES
    range_pairs = [
        (left, right)
        for left in range(len(ranges))
        for right in range(left + 1)
        if positions[left] - positions[right] <= _MAX_RANGE_DISTANCE
    ]
    row_cost = 2.0 * sum(widths[left] * widths[right] for left, right in range_pairs)
    max_sample_size = int(_MAX_OPERATIONS / (row_cost + 1e6))
    sample_size = min(len(rows.codes), max(_MIN_SAMPLE_SIZE, max_sample_size))
    row_indices = np.random.default_rng(0).permutation(len(rows.codes))[:sample_size]
    states = features.compute_states(rows.codes[row_indices])
    sample = _ScreeningSample(states, rows.counts[row_indices].astype(np.float32), layouts)

    tasks = [(ranges[left], ranges[right]) for left, right in range_pairs]
    best_gains = np.zeros((len(layouts), features.block_count))
    best_parents = np.full(best_gains.shape, -1)
    for results in workers.map(_compare_ranges, sample, tasks, row_cost * (sample_size + 500)):
        for children, gains, parents in results:
            is_better = gains > best_gains[:, children]
            best_parents[:, children] = np.where(is_better, parents, best_parents[:, children])
            best_gains[:, children] = np.maximum(gains, best_gains[:, children])
    return best_parents


def _compare_ranges(
    sample: _ScreeningSample, ranges: tuple[_BlockRange, _BlockRange]
) -> list[_ParentCandidates]:
    """Return, for the blocks of each of two ranges, the best parents in the other range."""
    left, right = ranges
    gains, is_constraint = _score_block_pairs(sample, left, right)
    return [
        _find_best_parents(sample.layouts, left.blocks, right.blocks, gains, is_constraint),
        _find_best_parents(sample.layouts, right.blocks, left.blocks, gains.T, is_constraint.T),
    ]


def _score_block_pairs(
    sample: _ScreeningSample, left: _BlockRange, right: _BlockRange
) -> tuple[Floats, Bools]:
    """Return the gain of each pair of blocks, and whether it shows a deterministic constraint.

    The gain is half the likelihood-ratio statistic for independence, minus its degrees of freedom.
    Both results have shape `(left blocks, right blocks)`.
    """
    left_indicators, right_indicators = (
        (sample.states[blocks] == np.arange(state_count)[:, None, None]).astype(np.float32)
        for blocks, state_count in (left, right)
    )
    # The tables have the axes (left state, left block, right state, right block).
    row_count = len(sample.counts)
    weighted_left = (left_indicators * sample.counts).reshape(-1, row_count)
    observed = weighted_left @ right_indicators.reshape(-1, row_count).T
    observed = observed.reshape(*left_indicators.shape[:2], *right_indicators.shape[:2])
    left_margins = (left_indicators @ sample.counts)[..., None, None]
    right_margins = right_indicators @ sample.counts
    expected = left_margins * (right_margins / sample.counts.sum())

    def sum_by_pair(values: Floats | Bools) -> Floats:
        return values.sum(axis=0, dtype=np.float32).sum(axis=1)

    gains = sum_by_pair(observed * np.log(np.maximum(observed, 0.5) / np.maximum(expected, 1e-20)))
    gains -= ((left_margins > 0).sum(axis=0)[..., 0] - 1) * ((right_margins > 0).sum(axis=0) - 1)
    singleton_counts = sum_by_pair((observed == 1) & (left_margins > 1) & (right_margins > 1))
    expected_in_empty_cells = sum_by_pair(expected * (observed == 0))
    is_constraint = expected_in_empty_cells > _MIN_EVIDENCE + _CONSTRAINT_RATIO * singleton_counts
    # With about one row per level, a constraint can have too many parameters to show a gain.
    return np.where(is_constraint, np.maximum(gains, 1), gains), is_constraint


def _find_best_parents(
    layouts: Sequence[ParameterLayout],
    children: slice,
    parents: slice,
    gains: Floats,
    is_constraint: Bools,
) -> _ParentCandidates:
    """Return the eligible parent with the largest of `gains`, for each child in each layout."""
    eligible_gains = []
    for layout in layouts:
        steps = layout.block_steps[children], layout.block_steps[parents]
        is_distant_association = (gains > _MIN_EVIDENCE) & ~layout.is_within_window(*steps)
        is_eligible = layout.can_depend_on(*steps) & (is_constraint | is_distant_association)
        eligible_gains.append(gains * is_eligible)
    best_parents = np.argmax(eligible_gains, axis=2) + parents.start
    return _ParentCandidates(children, np.max(eligible_gains, axis=2), best_parents)
