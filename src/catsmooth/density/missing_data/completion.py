"""The imputation step of stochastic EM: random completions of the training data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_start_offsets, split_range, sum_by_index
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations, aggregate_rows
from catsmooth.data.schema import ABSENT, Schema
from catsmooth.density.density import Density, TableDensity
from catsmooth.density.kernel.base import build_space
from catsmooth.density.log_linear.sizes import is_small_table
from catsmooth.density.missing_data.enumeration import enumerate_completions
from catsmooth.density.missing_data.latent_classes import LatentClassModel
from catsmooth.density.missing_data.posterior import (
    MissingValuePosterior,
    Perturbation,
    can_enumerate,
    find_held_out_rows,
)
from catsmooth.density.missing_data.saturated import fit_saturated_table
from catsmooth.density.model import Model
from catsmooth.errors import DataError, Option

# Duplicates of an incomplete row are imputed separately, up to this many values in total.
_MAX_SAMPLED_VALUES = 2**21


class Completion(NamedTuple):
    """Completed rows, each of which represents `counts` observations of one observation group."""

    group_indices: Ints
    codes: Ints
    counts: Floats


@dataclass(frozen=True, eq=False)
class IncompleteData:
    """Training data whose missing values are to be imputed.

    Attributes:
        recorded: The observations as they were read, in which a missing value is an extra last
            level of its variable.
    """

    recorded: Observations

    @cached_property
    def schema(self) -> Schema:
        """The schema without the missing levels and the structural zeros that refer to them."""
        variables = tuple(
            replace(variable, levels=variable.levels[:-1]) if variable.has_missing else variable
            for variable in self.recorded.schema.variables
        )
        structural_zeros = tuple(
            pattern
            for pattern in self.recorded.schema.structural_zeros
            if all(code < len(variables[index].levels) for index, code in pattern)
        )
        return Schema(variables, structural_zeros)

    @cached_property
    def codes(self) -> Ints:
        """The distinct recorded rows, with `ABSENT` for each missing value."""
        codes, sizes = self.recorded.codes, self.schema.level_counts
        dtype = np.min_scalar_type(-max(sizes))
        return np.where(codes < sizes, codes, np.int32(ABSENT)).astype(dtype)

    @cached_property
    def observation_groups(self) -> ObservationGroups:
        """The observation groups. An entirely missing row would only add noise, so it counts 0."""
        groups = ObservationGroups.from_observations(self.recorded)
        has_observed_value = self.codes.max(axis=1)[groups.row] >= 0
        return replace(groups, count=groups.count * has_observed_value)

    @property
    def _weighted_counts(self) -> Floats:
        return self.observation_groups.sum_weights_by_row(self.observation_groups.count)

    @cached_property
    def latent_classes(self) -> LatentClassModel:
        """The latent class model of the incomplete rows."""
        rng = np.random.default_rng(0)
        return LatentClassModel.fit(
            build_space(self.schema), self.codes, self._weighted_counts, rng
        )

    def build_observations(self, completion: Completion) -> Observations:
        """Return `completion` as observations with the recorded weights and survey design.

        Raises:
            DataError: If a row of `completion` still has a missing value.
        """
        recorded, groups = self.recorded, self.observation_groups
        group_indices = completion.group_indices
        infeasible_groups = group_indices[(completion.codes < 0).any(axis=1)]
        if len(infeasible_groups):
            raise build_no_completion_error(
                self.schema, self.codes[groups.row[infeasible_groups[0]]]
            )
        return aggregate_rows(
            self.schema,
            completion.codes,
            completion.counts,
            None if recorded.weights is None else groups.weight[group_indices],
            design=recorded.design and recorded.design.take(group_indices),
            container=recorded.container,
            notes=recorded.notes,
        )

    def draw_first_completion(self, rng: np.random.Generator, workers: Workers) -> Completion:
        """Return the completion from which stochastic EM starts.

        If every row's completions can be enumerated, it is drawn from a saturated model, after
        which few rounds are needed. Otherwise it is drawn from the latent class model.
        """
        space = build_space(self.schema)
        if self._is_enumerated.all():
            prior = self._fit_independence_model(space)
            saturated = fit_saturated_table(prior, self.codes, self._weighted_counts, workers)
            return self._allocate_completions(saturated, rng, workers)
        group_indices, codes, counts = self._split_groups()
        level_count = sum(space.sizes)
        for batch in split_range(len(codes), _MAX_SAMPLED_VALUES // level_count):
            uniforms = rng.random((1, batch.stop - batch.start, codes.shape[1] + 1))
            [codes[batch]] = self.latent_classes.sample_completions(
                codes[batch], np.zeros(level_count), uniforms
            )
        return Completion(group_indices, codes, counts)

    def draw_next_completion(
        self, model: Model, previous: Completion, rng: np.random.Generator, workers: Workers
    ) -> Completion:
        """Return a completion drawn from `model`, which was fitted to the `previous` one."""
        is_sampled = ~self._is_enumerated[previous.group_indices]
        group_indices, counts = previous.group_indices[is_sampled], previous.counts[is_sampled]
        previous_codes = previous.codes[is_sampled]
        incomplete_codes = self.codes[self.observation_groups.row[group_indices]]
        posterior = MissingValuePosterior(
            model, incomplete_codes, find_held_out_rows(model, previous_codes), workers
        )
        no_perturbation = Perturbation(np.zeros(sum(self.schema.level_counts)))
        [codes] = posterior.sample_completions([no_perturbation], rng, previous_codes)
        enumerated = self._allocate_completions(model.density, rng, workers)
        return _concatenate_completions([Completion(group_indices, codes, counts), enumerated])

    def _fit_independence_model(self, space: Space) -> TableDensity:
        """Return the product of the observed margins, restricted to the possible cells."""
        weighted_counts, margins = self._weighted_counts, []
        for column, size in zip(self.codes.T, space.sizes, strict=True):
            counts = sum_by_index(column[column >= 0], weighted_counts[column >= 0], size) + 0.5
            margins.append(counts / counts.sum())
        table = reduce(np.kron, margins) * space.support_mask
        return TableDensity(space, table / table.sum())

    @cached_property
    def _is_enumerated(self) -> Bools:
        """The mask of the groups whose completions are enumerated rather than sampled.

        Enumeration cannot hold a row out of the model, so it is limited to small tables.
        """
        is_small = is_small_table(replace(self.recorded, schema=self.schema))
        return can_enumerate(self.schema, self.codes)[self.observation_groups.row] & is_small

    def _split_groups(self) -> Completion:
        """Return the incomplete groups split into nearly equal parts, with values still missing.

        Each part gets its own draw. The size of a part is the median count of the sampled groups,
        so multiplying all counts adds no draws.
        """
        row_indices, counts = self.observation_groups.row, self.observation_groups.count
        is_incomplete = self.codes.min(axis=1)[row_indices] < 0
        sampled_counts = counts[is_incomplete & ~self._is_enumerated & (counts > 0)]
        observations_per_draw = float(np.median(sampled_counts)) if len(sampled_counts) else 1.0
        max_draws = max(1, _MAX_SAMPLED_VALUES // (is_incomplete.sum() * self.codes.shape[1]))
        draw_limits = np.where(is_incomplete, max_draws, 1)
        draw_counts = np.minimum(np.ceil(counts / observations_per_draw), draw_limits).astype(
            np.intp
        )
        group_indices = np.repeat(np.arange(len(draw_counts)), draw_counts)
        index_in_group = (
            np.arange(len(group_indices)) - get_start_offsets(draw_counts)[group_indices]
        )
        split_counts: Floats = (counts[group_indices] + index_in_group) // draw_counts[
            group_indices
        ]
        return Completion(group_indices, self.codes[row_indices[group_indices]], split_counts)

    def _allocate_completions(
        self, density: Density, rng: np.random.Generator, workers: Workers
    ) -> Completion:
        """Return the enumerated groups' counts, allocated to completions under `density`."""
        codes, counts = self.codes[self.observation_groups.row], self.observation_groups.count
        completions = [Completion(np.arange(0), codes[:0], counts[:0])]
        enumerated_groups = np.flatnonzero(self._is_enumerated & (counts > 0))
        for batch, enumeration in enumerate_completions(density, codes, enumerated_groups, workers):
            group_indices = batch[enumeration.row_indices]
            infeasible_groups = np.setdiff1d(batch, group_indices)
            if len(infeasible_groups):
                raise build_no_completion_error(self.schema, codes[infeasible_groups[0]])
            allocation = enumeration.allocate_counts(counts[batch], rng.random(len(batch)))
            is_used = allocation > 0
            completions.append(
                Completion(group_indices[is_used], enumeration.codes[is_used], allocation[is_used])
            )
        return _concatenate_completions(completions)


def _concatenate_completions(completions: list[Completion]) -> Completion:
    return Completion(*map(np.concatenate, zip(*completions, strict=True)))


def require_observed_values(observations: Observations, variables: Iterable[int]) -> None:
    """Raise `DataError` if any of `variables` is missing in every row of `observations`."""
    for index in variables:
        variable = observations.schema.variables[index]
        if variable.has_missing and observations.codes[:, index].min() == len(variable.levels) - 1:
            raise DataError(
                f"Column {variable.name!r} is missing in every row that is fitted, so there is "
                "nothing to learn its values from. Leave it out with ",
                Option("columns"),
                ".",
            )


def build_no_completion_error(schema: Schema, row_codes: Ints) -> DataError:
    """Return the error for a row whose completions all have probability zero."""
    observed_values = {
        variable.name: variable.levels[code]
        for variable, code in zip(schema.variables, row_codes, strict=True)
        if code >= 0
    }
    return DataError(
        f"The missing values in the row {observed_values!r:.300} cannot be filled: every "
        "completion has probability zero. If a question does not apply there, give that answer a "
        "label of its own; otherwise correct the row, ",
        Option("impossible"),
        " or a bandwidth of 0.",
    )
