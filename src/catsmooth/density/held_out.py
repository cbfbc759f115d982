"""Held-out scores and full conditionals of any joint model.

The generic method is ten-fold cross-validation. A family with a faster method implements
`HeldOutScorer` or `ConditionalScorer`.
"""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_spans, split_range
from catsmooth.compute.workers import Workers
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.density.density import Density
lazy from catsmooth.density.model import Model

_FOLD_COUNT = 10
_BATCH_VALUES = 2**24


@runtime_checkable
class HeldOutScorer(Protocol):
    """A model with its own method for `compute_held_out_scores`."""

    def compute_held_out_scores(self, rows: Ints, workers: Workers) -> Floats:
        """Return the leave-one-out log probabilities. An approximation should be biased low."""


@runtime_checkable
class ConditionalScorer(Protocol):
    """A model with its own method for `compute_conditionals`."""

    def compute_conditionals(
        self, codes: Ints, requested_mask: Bools, held_out_rows: Ints, workers: Workers
    ) -> Floats:
        """Return the full conditionals."""


def compute_held_out_scores(model: Model, rows: Ints, workers: Workers) -> Floats:
    """Return the log probability of each distinct training row, without one observation of it."""
    if isinstance(model, HeldOutScorer):
        return model.compute_held_out_scores(rows, workers)
    codes = model.observations.codes[rows].astype(model.density.space.code_dtype)
    log_probabilities = np.empty(len(rows))
    for mask, density in model.fold_refits.iterate_densities(model, rows, workers):
        log_probabilities[mask] = density.compute_log_probability(codes[mask], workers).log
    return log_probabilities


def compute_conditionals(
    model: Model, codes: Ints, requested_mask: Bools, held_out_rows: Ints, workers: Workers
) -> Floats:
    """Return each variable's distribution given the rest of a complete row.

    The result has shape `(row_count, level_count)`, with the variables' levels concatenated.

    Args:
        requested_mask: `(row_count, variable_count)`, True where the distribution is needed.
        held_out_rows: For each row, the training row to remove one observation of, or -1.
    """
    if isinstance(model, ConditionalScorer):
        return model.compute_conditionals(codes, requested_mask, held_out_rows, workers)
    probabilities = np.empty((len(codes), sum(model.observations.schema.level_counts)))
    for mask, density in model.fold_refits.iterate_densities(model, held_out_rows, workers):
        probabilities[mask] = enumerate_conditionals(
            density, codes[mask], requested_mask[mask], workers
        )
    return probabilities


def enumerate_conditionals(
    density: Density, codes: Ints, requested_mask: Bools, workers: Workers
) -> Floats:
    """Return the full conditionals of `density`, by scoring each row with every level in turn.

    A variable gets zeros if it is not requested, or if all its levels have probability zero.
    """
    sizes = density.space.sizes
    probabilities = np.zeros((len(codes), sum(sizes)))
    for variable, (size, levels) in enumerate(zip(sizes, get_spans(sizes), strict=True)):
        requested_rows = np.flatnonzero(requested_mask[:, variable])
        for batch in split_range(len(requested_rows), _BATCH_VALUES // (size * len(sizes))):
            rows = requested_rows[batch]
            candidates = np.tile(codes[rows], (size, 1))
            candidates[:, variable] = np.arange(size).repeat(len(rows))
            logs = density.compute_log_probability(candidates, workers).log.reshape(size, -1)
            odds = np.exp(logs - np.maximum(logs.max(axis=0), -1e300))
            probabilities[rows, levels] = (odds / np.maximum(odds.sum(axis=0), 1)).T
    return probabilities


class FoldRefits:
    """A model's refits, each without one observation of every distinct row in a fold.

    A refit is cached on first use, because a Gibbs sampler queries it repeatedly.
    """

    def __init__(self, row_count: int) -> None:
        # Adjacent rows in sorted order are similar, so the folds are random.
        self._row_folds = np.random.default_rng(0).permutation(row_count) % _FOLD_COUNT
        self._densities: dict[int, Density] = {}

    def iterate_densities(
        self, model: Model, held_out_rows: Ints, workers: Workers
    ) -> Iterator[tuple[Bools, Density]]:
        """Yield masks of the queries, each with a density fitted without their held-out rows."""
        query_folds = np.where(held_out_rows < 0, -1, self._row_folds[held_out_rows])
        for fold in np.unique(query_folds).tolist():
            if fold >= 0 and fold not in self._densities:
                groups = ObservationGroups.from_observations(model.observations)
                counts = groups.count.copy()
                counts[np.searchsorted(groups.row, np.flatnonzero(self._row_folds == fold))] -= 1
                training = model.observations.merge_rows(counts)
                self._densities[fold] = model.warm_refit(training, workers).density
            yield query_folds == fold, model.density if fold < 0 else self._densities[fold]
