"""The conditional distribution of each row's missing values given its observed values.

It is enumerated exactly where a row has few completions, and otherwise Gibbs sampled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_start_offsets, split_range
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import Schema
from catsmooth.density.log_linear.sizes import SMALL_TABLE_CELLS, is_small_table
from catsmooth.density.missing_data.enumeration import (
    Enumeration,
    count_completions,
    enumerate_completions,
)
from catsmooth.density.missing_data.gibbs import GibbsSampler
from catsmooth.density.model import Model

# Scoring this many completions costs about as much as Gibbs sampling.
_MAX_COMPLETIONS = 64
# A density that is too large to marginalize exactly has dependency networks, which give a full
# conditional for less than the cost of one score. Sampling is then preferred sooner.
_MAX_COMPLETIONS_IF_SIMULATED = 8
_LEVELS_PER_BATCH = 2**22


def can_enumerate(schema: Schema, codes: Ints, max_completions: int = _MAX_COMPLETIONS) -> Bools:
    """Return the mask of the rows that have few enough completions to score them all."""
    has_few_completions = count_completions(codes, schema.level_counts) <= max_completions
    return has_few_completions | (schema.cell_count <= SMALL_TABLE_CELLS)


def find_held_out_rows(model: Model, codes: Ints) -> Ints:
    """Return the training row to hold out for each query row, or -1.

    In a large table, a query that equals a training row is assumed to be that row. In a small
    table, no row is held out.
    """
    return (
        np.full(len(codes), -1)
        if is_small_table(model.observations)
        else model.find_training_rows(codes)
    )


class Perturbation(NamedTuple):
    """Log factors that reweight a distribution: per level `(S,)`, and per cell of a small table."""

    log_level_factors: Floats
    log_cell_factors: Floats | None = None


@dataclass(frozen=True, eq=False)
class MissingValuePosterior:
    """The posterior distribution, under `model`, of the missing values of the query rows `codes`.

    Attributes:
        held_out_rows: For each query, the training row to hold out of `model`, or -1.
    """

    model: Model
    codes: Ints
    held_out_rows: Ints
    workers: Workers

    def iterate_marginals(self, perturbation: Perturbation) -> Iterator[tuple[Ints, Floats]]:
        """Yield batches of incomplete rows, as row indices and level probabilities `(rows, S)`.

        The probabilities are all 0 in a row that has no possible completion.
        """
        sizes = self.model.density.space.sizes
        for rows, enumeration in self._enumerate_batches():
            perturbed = self._apply_perturbation(enumeration, perturbation)
            yield rows, perturbed.compute_marginals(len(rows), sizes)
        for rows in self._split_sampled_rows():
            yield rows, self._build_sampler(rows, perturbation).estimate_marginals()

    def sample_completions(
        self,
        perturbations: Sequence[Perturbation],
        rng: np.random.Generator,
        initial_codes: Ints | None = None,
    ) -> Ints:
        """Return one completion of the rows under each perturbation, `(draws, rows, variables)`.

        A row that has no possible completion keeps a missing value.

        Args:
            initial_codes: An earlier completion, from which Gibbs sampling continues.
        """
        completions = np.repeat(self.codes[None], len(perturbations), axis=0)
        for rows, enumeration in self._enumerate_batches():
            for codes, perturbation in zip(completions, perturbations, strict=True):
                perturbed = self._apply_perturbation(enumeration, perturbation)
                is_drawn = perturbed.allocate_counts(np.ones(len(rows)), rng.random(len(rows))) > 0
                codes[rows[perturbed.row_indices[is_drawn]]] = perturbed.codes[is_drawn]
        for rows in self._split_sampled_rows():
            state = None if initial_codes is None else initial_codes[rows]
            for codes, perturbation in zip(completions, perturbations, strict=True):
                codes[rows] = self._build_sampler(rows, perturbation).sample_completion(rng, state)
        return completions

    def _enumerate_batches(self) -> Iterator[tuple[Ints, Enumeration]]:
        """Yield batches of the incomplete rows that are enumerated, with their completions."""
        rows = np.flatnonzero((self.codes < 0).any(axis=1) & self._find_enumerated_rows())
        return enumerate_completions(self.model.density, self.codes, rows, self.workers)

    def _split_sampled_rows(self) -> list[Ints]:
        """Return the indices of the incomplete rows that are Gibbs sampled, in batches."""
        rows = np.flatnonzero((self.codes < 0).any(axis=1) & ~self._find_enumerated_rows())
        batch_size = _LEVELS_PER_BATCH // sum(self.model.density.space.sizes)
        return [rows[batch] for batch in split_range(len(rows), batch_size)]

    def _find_enumerated_rows(self) -> Bools:
        """Return the mask of the rows that have few completions and no training row to hold out."""
        may_simulate, schema = self.model.density.may_simulate, self.model.observations.schema
        max_completions = _MAX_COMPLETIONS_IF_SIMULATED if may_simulate else _MAX_COMPLETIONS
        return can_enumerate(schema, self.codes, max_completions) & (self.held_out_rows < 0)

    def _build_sampler(self, rows: Ints, perturbation: Perturbation) -> GibbsSampler:
        return GibbsSampler(
            self.model,
            self.codes[rows],
            self.held_out_rows[rows],
            perturbation.log_level_factors,
            self.workers,
        )

    def _apply_perturbation(
        self, enumeration: Enumeration, perturbation: Perturbation
    ) -> Enumeration:
        """Return `enumeration` with its weights multiplied by the factors of `perturbation`."""
        space = self.model.density.space
        log_factors = np.zeros(len(enumeration.codes))
        for column, offset in zip(enumeration.codes.T, get_start_offsets(space.sizes), strict=True):
            log_factors += perturbation.log_level_factors[offset:][column]
        if perturbation.log_cell_factors is not None:
            log_factors += perturbation.log_cell_factors[space.get_cell_index(enumeration.codes)]
        return enumeration.reweight(np.exp(log_factors))
