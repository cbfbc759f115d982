"""Ancestral sampling from one network, and exact tabulation of its distribution."""

import math
from collections.abc import Sequence

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, log_sum_exp, split_range, sum_by_index
from catsmooth.compute.factors import JointFactor, KernelFactor
from catsmooth.compute.tiles import TiledSources
from catsmooth.data.schema import ABSENT, UNSEEN
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.high_cardinality import HighCardinalityModel
from catsmooth.density.autoregressive.incremental import (
    IncrementalForwardPass,
    StepBlock,
    build_step_blocks,
)
from catsmooth.density.density import draw_states

_PREFIXES_PER_BATCH = 2**12


class AncestralSampler:
    """Samples or tabulates the nodes of one network in autoregressive order.

    Args:
        sources: The rows that the kernel is centered on, or None for the network without a kernel.
    """

    def __init__(
        self,
        fitted: FittedNetwork,
        count_models: Sequence[HighCardinalityModel],
        sources: TiledSources | None,
    ) -> None:
        self.fitted, self.count_models, self.sources = fitted, count_models, sources
        self.space = fitted.network.features.space
        self.blocks = build_step_blocks(fitted)
        self.source_states = None if sources is None else np.concatenate(sources.states)

    def _compute_logits(self, forward: IncrementalForwardPass, step: int) -> Floats:
        """Return the logits `(T, q)` at `step`, tempered if there is a kernel."""
        logits = forward.compute_logits(step)
        if self.sources is None:
            return logits
        log_proportions = self.blocks[step].log_proportions
        return self.fitted.kernel_parameters.temper_logits(logits, log_proportions)

    def _get_log_bandwidths(self, block: StepBlock) -> Floats:
        return self.fitted.kernel_parameters.log_bandwidths[block.variables][None]

    def sample_absent(
        self, codes: Ints, source_indices: Ints, uniforms: Floats, *, stop_early: bool = False
    ) -> tuple[Ints, Floats]:
        """Return the rows with their `ABSENT` values sampled, and their log likelihood weights.

        A row's weight is the product of the conditional probabilities of its given levels.

        Args:
            source_indices: The source on which each row's kernel is centered.
            uniforms: Random numbers `(nodes, q)`, for the steps and then for the count models.
            stop_early: Whether to stop after the last step that has a given level. The weights
                are unaffected, but the rows may be incomplete.
        """
        columns, log_weights = codes.T.copy(), np.zeros(len(codes))
        for model, points in zip(self.count_models, uniforms[len(self.blocks) :], strict=True):
            levels = columns[model.variable]
            log_weights += np.log(model.compute_probability(columns.T)) * (levels >= 0)
            levels[:] = np.where(levels == ABSENT, model.sample_levels(columns.T, points), levels)

        forward = IncrementalForwardPass(self.fitted, self.blocks, columns.T)
        given_mask = (codes != ABSENT).any(axis=0)
        given_steps = {
            step for step, block in enumerate(self.blocks) if given_mask[block.variables].any()
        }
        step_count = max(given_steps, default=-1) + 1 if stop_early else len(self.blocks)
        for step, block in enumerate(self.blocks[:step_count]):
            factor, given_codes = block.factor, columns[block.variables]
            logits = self._compute_logits(forward, step)
            if self.source_states is not None:
                source_states = self.source_states[block.block_index, source_indices]
                distances = factor.compute_distances(source_states[None])
                logits += factor.compute_log_weights(self._get_log_bandwidths(block), distances)[
                    0, 0
                ]
            if step in given_steps:
                log_total = log_sum_exp(logits, axis=0)
                logits[~_find_compatible_states(factor, given_codes)] = -np.inf
                log_compatible = log_sum_exp(logits, axis=0)
                log_weights += log_compatible - log_total
                logits -= np.maximum(log_compatible, -1e300)
            states = draw_states(np.exp(logits), uniforms[step])
            is_unseen = given_codes == UNSEEN
            columns[block.variables] = np.where(
                is_unseen, UNSEEN, factor.get_codes(states[None])[0]
            )
            forward.set_states(step, np.where(is_unseen[0], -1, states))
        return columns.T, log_weights

    def compute_table(
        self, step_count: int | None = None, batch_size: int = _PREFIXES_PER_BATCH
    ) -> Floats:
        """Return the flat table of the variables before step `step_count`, by default all of them.

        The high-cardinality variables are always included. With a kernel, the table starts as the
        distribution of the sources, and each block's kernel is applied along its axis in turn. That
        is valid because a block's kernel depends only on the axes that are already transformed.
        The network evaluates about `batch_size` prefixes at a time.
        """
        blocks, root_codes = self.blocks[:step_count], self._enumerate_root_codes()
        table: Floats = np.ones(len(root_codes))
        for model in self.count_models:
            table = table * model.compute_probability(root_codes)
        if self.sources is not None and self.source_states is not None:
            source_cells = np.zeros(self.sources.row_count, np.intp)
            for block in blocks:
                states = self.source_states[block.block_index]
                source_cells = source_cells * block.factor.state_count + states
            source_weights = np.exp(self.sources.log_counts - log_sum_exp(self.sources.log_counts))
            cell_count = math.prod(block.factor.state_count for block in blocks)
            table = np.outer(table, sum_by_index(source_cells, source_weights, cell_count))
        odds_by_step = self._compute_odds(root_codes, len(blocks), batch_size)
        for block, odds in zip(blocks, odds_by_step, strict=True):
            if self.sources is None:
                table = table.reshape(-1, 1) * odds / odds.sum(axis=1, keepdims=True)
            else:
                odds = odds[None, :, :, None]
                operator = block.factor.build_operator(self._get_log_bandwidths(block))
                normalized = table.reshape(*odds.shape[:3], -1) / (odds + operator(odds))
                table = odds * (normalized + operator(normalized))
        return self._to_cell_order(table.ravel(), root_codes, blocks)

    def _enumerate_root_codes(self) -> Ints:
        """Return a row for each combination of the high-cardinality variables, with 0 elsewhere."""
        codes = np.zeros((1, len(self.space.sizes)), self.space.code_dtype)
        for model in self.count_models:
            level_count = len(model.proportions)
            codes = np.repeat(codes, level_count, axis=0)
            codes[:, model.variable] = np.resize(np.arange(level_count), len(codes))
        return codes

    def _compute_odds(self, root_codes: Ints, step_count: int, batch_size: int) -> list[Floats]:
        """Return, for each step, the odds `(prefixes, T)` given each prefix of earlier states.

        The prefixes form a tree. It is traversed depth first, in batches, so that the forward pass
        of each prefix is computed once.
        """
        odds_by_step: list[list[Floats]] = [[] for _ in range(step_count)]
        root = IncrementalForwardPass(self.fitted, self.blocks, root_codes)
        # An entry is a step, a forward pass, some of its rows, and the children of each row.
        root_batches = split_range(len(root_codes), batch_size)
        stack = [(0, root, rows, 1) for rows in reversed(root_batches)]
        while stack and step_count:
            step, parent, rows, child_count = stack.pop()
            forward = parent.repeat_rows(rows, child_count)
            if step:
                states = np.tile(np.arange(child_count), rows.stop - rows.start)
                forward.set_states(step - 1, states)
            odds_by_step[step].append(np.exp(self._compute_logits(forward, step)).T)
            if step + 1 < step_count:
                state_count = self.blocks[step].factor.state_count
                batches = split_range(forward.row_count, batch_size // state_count)
                stack += [(step + 1, forward, rows, state_count) for rows in reversed(batches)]
        return [np.concatenate(arrays) for arrays in odds_by_step]

    def _to_cell_order(
        self, table: Floats, root_codes: Ints, blocks: Sequence[StepBlock]
    ) -> Floats:
        """Return `table`, whose axes are in autoregressive order, with its variables ascending."""
        variables = [model.variable for model in self.count_models]
        variables += [variable for block in blocks for variable in block.variables.tolist()]
        variables.sort()
        table_space = self.space.select_variables(variables)
        strides = np.zeros(len(self.space.sizes), np.intp)
        strides[variables] = table_space.strides
        cells: Ints = root_codes @ strides
        for block in blocks:
            state_levels = block.factor.get_codes(np.arange(block.factor.state_count)[None])[0]
            cells = np.add.outer(cells, strides[block.variables] @ state_levels).ravel()
        result = np.zeros(table_space.cell_count)
        result[cells] = table
        return result


def _find_compatible_states(factor: KernelFactor, given_codes: Ints) -> Bools:
    """Return the mask `(T, q)` of one block's states that match its non-negative `given_codes`."""
    if isinstance(factor, JointFactor):
        return factor.get_compatible_mask(given_codes.T)[0]
    return factor.encode_one_hot(given_codes)[0] | (given_codes < 0)
