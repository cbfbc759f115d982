"""Gibbs sampling of the missing values of rows that have too many completions to enumerate."""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_start_offsets, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.density.held_out import compute_conditionals
from catsmooth.density.model import Model


class GibbsSettings(NamedTuple):
    """Settings tuned on imputation accuracy in 15 survey and classification sets of 1,000 rows.

    Attributes:
        step_count: The number of steps of one draw. In a row with more missing values than steps,
            each step updates several values at once.
        chain_count: The number of Markov chains from which a row's marginals are estimated.
        chain_length: The number of states in each of those chains.
    """

    step_count: int = 6
    chain_count: int = 4
    chain_length: int = 3


GIBBS_SETTINGS = GibbsSettings()


class GibbsSampler:
    """A Gibbs sampler for all the missing values of a batch of rows.

    The missing values are numbered in row-major order. Their full conditionals are concatenated in
    one flat array, `probabilities`, which has an *entry* for each level of each missing value. A
    *state* is a completion of all the rows.

    Args:
        held_out_rows: For each query, the training row to hold out, or -1. The kernel on that row
            would otherwise pin each missing value to the level that it had in training.
        log_level_factors: A term to add to each level's log probability, `(S,)`.
    """

    def __init__(
        self,
        model: Model,
        codes: Ints,
        held_out_rows: Ints,
        log_level_factors: Floats,
        workers: Workers,
    ) -> None:
        self.model, self.workers = model, workers
        self.space = model.density.space
        self.codes = codes
        self.held_out_rows = held_out_rows
        self.log_level_factors = log_level_factors

        # Arrays with one element per missing value. The rank in the row starts from 1.
        self.row_indices, self.variable_indices = np.nonzero(codes < 0)
        self.missing_count = len(self.row_indices)
        counts_by_row = np.bincount(self.row_indices, minlength=len(codes))
        self.row_missing_counts = counts_by_row[self.row_indices]
        self.ranks_in_row = (
            np.arange(self.missing_count) - get_start_offsets(counts_by_row)[self.row_indices] + 1
        )
        self.level_counts = np.array(self.space.sizes)[self.variable_indices]
        self.entry_offsets = get_start_offsets(self.level_counts)

        # Arrays with one element per entry: its missing value, and its level among all `S`.
        self.entry_values = np.repeat(np.arange(self.missing_count), self.level_counts)
        shifts = get_start_offsets(self.space.sizes)[self.variable_indices] - self.entry_offsets
        self.entry_levels = np.arange(len(self.entry_values)) + shifts[self.entry_values]

    def sample_completion(self, rng: np.random.Generator, state: Ints | None = None) -> Ints:
        """Return a completion of the rows, starting from `state` or from the latent class model."""
        if state is None:
            row_count, variable_count = self.codes.shape
            [state] = self._draw_initial_states(rng.random((1, row_count, variable_count + 1)))
        probabilities, step_count = np.zeros(len(self.entry_values)), GIBBS_SETTINGS.step_count
        for step in range(step_count):
            # The start is close enough for two sweeps, and a single missing value needs one step.
            is_unfinished = step < 2 * self.row_missing_counts - 1
            update_mask = self._select_for_step(step, step_count) & is_unfinished
            self._update_conditionals(probabilities, state, update_mask)
            uniforms = rng.random(self.missing_count)
            state = self._resample_values(state, update_mask, probabilities, uniforms)
        return state

    def estimate_marginals(self) -> Floats:
        """Return the Rao-Blackwellized marginal distributions of the missing values, `(rows, S)`.

        Each is the mean of its full conditionals over all the states of the chains. All rows use
        common random numbers, so a row's result does not depend on the other rows.
        """
        row_count, variable_count = self.codes.shape
        uniforms = _draw_stratified_uniforms(variable_count + 1)
        initial_shape = GIBBS_SETTINGS.chain_count, row_count, variable_count + 1
        initial_states = self._draw_initial_states(np.broadcast_to(uniforms[:, :1], initial_shape))
        probabilities, sums = np.zeros((2, len(self.entry_values)))
        state = initial_states[0]
        self._update_conditionals(probabilities, state, np.ones(self.missing_count, bool))
        for initial_state, chain_uniforms in zip(initial_states, uniforms[:, 1:], strict=True):
            stale_mask = self._find_stale_conditionals(state, initial_state)
            self._update_conditionals(probabilities, initial_state, stale_mask)
            state = initial_state
            sums += probabilities
            for step, step_uniforms in enumerate(chain_uniforms):
                update_mask = self._select_for_step(step, len(chain_uniforms))
                new_state = self._resample_values(
                    state, update_mask, probabilities, step_uniforms[self.variable_indices]
                )
                self._update_conditionals(
                    probabilities, new_state, self._find_stale_conditionals(state, new_state)
                )
                state = new_state
                sums += probabilities
        result = np.zeros((row_count, len(self.log_level_factors)))
        entry_rows = self.row_indices[self.entry_values]
        result[entry_rows, self.entry_levels] = _normalize_by_group(sums, self.entry_values)
        return result

    def _draw_initial_states(self, uniforms: Floats) -> Ints:
        """Return completions from the latent class model. Infeasible rows keep a missing value."""
        latent_class_model = self.model.latent_classes
        return latent_class_model.sample_completions(self.codes, self.log_level_factors, uniforms)

    def _select_for_step(self, step: int, step_count: int) -> Bools:
        """Return the mask of the values to update at `step`. `step_count` steps cover them all."""
        period = np.minimum(self.row_missing_counts, step_count)
        return self.ranks_in_row % period == step % period

    def _find_stale_conditionals(self, old_state: Ints, new_state: Ints) -> Bools:
        """Return the mask of the missing values for which another value of the row has changed."""
        is_changed = old_state != new_state
        return (
            is_changed.sum(axis=1)[self.row_indices]
            > is_changed[self.row_indices, self.variable_indices]
        )

    def _update_conditionals(self, probabilities: Floats, state: Ints, value_mask: Bools) -> None:
        """Write the full conditionals of the masked values, given `state`, into `probabilities`."""
        is_complete_row = state.min(axis=1) >= 0
        value_mask = value_mask & is_complete_row[self.row_indices]
        if not value_mask.any():
            return
        request_mask = np.zeros(state.shape, bool)
        request_mask[self.row_indices[value_mask], self.variable_indices[value_mask]] = True
        row_mask = request_mask.any(axis=1)
        row_conditionals = compute_conditionals(
            self.model,
            state[row_mask],
            request_mask[row_mask],
            self.held_out_rows[row_mask],
            self.workers,
        )
        entries = np.flatnonzero(value_mask[self.entry_values])
        values, levels = self.entry_values[entries], self.entry_levels[entries]
        result_rows = (row_mask.cumsum() - 1)[self.row_indices[values]]
        odds = row_conditionals[result_rows, levels] * np.exp(self.log_level_factors)[levels]
        probabilities[entries] = _normalize_by_group(odds, values)

    def _resample_values(
        self, state: Ints, value_mask: Bools, probabilities: Floats, uniforms: Floats
    ) -> Ints:
        """Return `state` with the masked values redrawn, by inverse transform sampling."""
        cumulative = np.append(0, probabilities.cumsum())
        lower = cumulative[self.entry_offsets]
        upper = cumulative[self.entry_offsets + self.level_counts]
        entries = cumulative.searchsorted(lower + uniforms * (upper - lower), "right") - 1
        levels = entries - self.entry_offsets
        value_mask = value_mask & (levels < self.level_counts)
        new_state = state.copy()
        new_state[self.row_indices[value_mask], self.variable_indices[value_mask]] = levels[
            value_mask
        ]
        # Values that are updated together can form a structural zero. Such a move is rejected.
        return np.where(self.space.is_structural_zero(new_state)[:, None], state, new_state)


def _draw_stratified_uniforms(width: int) -> Floats:
    """Return seeded uniforms `(chains, chain length, width)`, a Latin hypercube over the chains."""
    rng, chain_count = np.random.default_rng(0), GIBBS_SETTINGS.chain_count
    shape = GIBBS_SETTINGS.chain_length, width, chain_count
    strata = rng.permuted(np.broadcast_to(np.arange(chain_count), shape), axis=2)
    return np.moveaxis((strata + rng.random(shape)) / chain_count, 2, 0)


def _normalize_by_group(odds: Floats, group_index: Ints) -> Floats:
    """Return `odds` scaled to sum to 1 in each group, except in a group where all are 0."""
    totals = sum_by_index(group_index, odds)
    return odds / np.where(totals > 0, totals, 1)[group_index]
