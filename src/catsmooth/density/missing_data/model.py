"""Any family of joint models, fitted to incomplete rows by stochastic EM.

The missing values are imputed with random draws, the family is fitted to the completed rows, and
the missing values are drawn again from that fit. This is valid if the values are missing at random,
that is, if missingness depends only on observed values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, override

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.distinct import find_row_indices
from catsmooth.data.observations import Observations
from catsmooth.density.density import Density, LogProbabilities, TableDensity
from catsmooth.density.held_out import (
    compute_conditionals,
    compute_held_out_scores,
    enumerate_conditionals,
)
from catsmooth.density.log_linear.sizes import is_small_table
from catsmooth.density.missing_data.completion import IncompleteData, require_observed_values
from catsmooth.density.missing_data.latent_classes import LatentClassModel
from catsmooth.density.model import Model, ModelWrapper
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations
from catsmooth.text import format_count

type _FitFunction = Callable[[Observations], Model]


class EmSettings(NamedTuple):
    """Settings tuned on held-out likelihood and imputation in 15 survey and classification sets.

    Attributes:
        large_table_rounds: The number of rounds after the first fit, on a large table.
        max_rounds: The limit on the rounds before averaging, on a small table.
        tolerance: A small table has converged when a round gains at most this times the median
            count of a row, in observed-data log-likelihood.
        averaged_fit_count: The number of fits of a small table that are averaged after that.
    """

    large_table_rounds: int = 1
    max_rounds: int = 50
    tolerance: float = 0.1
    averaged_fit_count: int = 4


EM_SETTINGS = EmSettings()


@dataclass(eq=False)
class MissingDataModel(ModelWrapper):
    """A joint model fitted by stochastic EM, under the assumption of missing at random.

    Attributes:
        inner: The fit to the last completion, whose rows are this model's `observations`.
        mean_table: The mean cell probabilities of the last few fits, if the table is small.
        completed_rows: For each distinct recorded row, a row of `observations` that completes it,
            or -1.
    """

    data: IncompleteData
    mean_table: Floats | None
    completed_rows: Ints

    def __post_init__(self) -> None:
        super().__post_init__()
        recorded, missing_mask = self.original_observations, self.data.codes < 0
        missing_count = float(recorded.counts @ missing_mask.sum(axis=1))
        incomplete_count = recorded.counts[missing_mask.any(axis=1)].sum()
        notes = [
            f"{format_count(missing_count, 'missing value')} in "
            f"{format_count(incomplete_count, 'row')}: assumed missing at random, and marginalized "
            "by stochastic EM. The cells and the criterion above are those of the last imputed "
            "data set."
        ]
        if empty_count := recorded.sample_size - self.observations.sample_size:
            notes.append(f"Left out {format_count(empty_count, 'row')} with no values.")
        self.notes = (*self.inner.notes, *notes)

    @classmethod
    def fit(
        cls,
        recorded: Observations,
        fit_family: _FitFunction,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Model:
        """Return the stochastic EM fit, or the result of `fit_family` if no value is missing."""
        require_observed_values(recorded, range(len(recorded.schema.variables)))
        data = IncompleteData(recorded.discard_numbers())
        if data.codes.min() >= 0:
            return fit_family(replace(recorded, schema=data.schema, is_missing_at_random=False))
        em = _StochasticEm(data, fit_family, rng, workers)
        # Counts are relative to their median, so that multiplying them all adds no rounds.
        median_count = float(np.median(data.recorded.counts))
        observations, mean_table = em.model.observations, None
        if is_small_table(replace(observations, counts=observations.counts / median_count)):
            em.run_until_converged(EM_SETTINGS.tolerance * median_count)
            mean_table = em.average_tables()
        else:
            for _ in range(EM_SETTINGS.large_table_rounds):
                em.run_round()
        return cls(em.model, data, mean_table, em.find_completed_rows())

    @property
    @override
    def original_observations(self) -> Observations:
        return self.data.recorded

    @cached_property
    @override
    def density(self) -> Density:
        density = self.inner.density
        return density if self.mean_table is None else TableDensity(density.space, self.mean_table)

    @cached_property
    @override
    def latent_classes(self) -> LatentClassModel:
        return self.data.latent_classes

    @override
    def find_training_rows(self, codes: Ints) -> Ints:
        recorded_rows = find_row_indices(self.data.codes, codes)
        return np.where(recorded_rows < 0, -1, self.completed_rows[recorded_rows])

    def compute_conditionals(
        self, codes: Ints, requested_mask: Bools, held_out_rows: Ints, workers: Workers
    ) -> Floats:
        """Return the full conditionals of the averaged table, or else of the last fit."""
        if self.mean_table is not None and held_out_rows.max(initial=-1) < 0:
            return enumerate_conditionals(self.density, codes, requested_mask, workers)
        return compute_conditionals(self.inner, codes, requested_mask, held_out_rows, workers)

    def compute_held_out_scores(self, rows: Ints, workers: Workers) -> Floats:
        """Return the held-out scores of the fit to the last completion."""
        return compute_held_out_scores(self.inner, rows, workers)

    @override
    def score_new_levels(
        self, codes: Ints, new_variables: Ints, workers: Workers
    ) -> LogProbabilities:
        return self.inner.score_new_levels(codes, new_variables, workers)

    @override
    def refit(self, observations: Observations, workers: Workers) -> Model:
        if not observations.is_missing_at_random:
            return self.inner.refit(observations, workers)
        rng = np.random.default_rng(0)
        return self.fit(observations, lambda rows: self.inner.refit(rows, workers), rng, workers)

    @override
    def to_dict(self) -> StateDict:
        return {
            "kind": "unknown-values",
            "last": self.inner.to_dict(),
            "recorded": serialize_observations(self.original_observations),
            "table": self.mean_table,
            "completed": self.completed_rows,
        }

    @classmethod
    def from_dict(cls, record: StateDict, inner: Model) -> Self:
        """Return the model that `to_dict` serialized, given its deserialized `inner` model."""
        data = IncompleteData(deserialize_observations(record["recorded"]))
        schema, codes = inner.observations.schema, inner.observations.codes
        check_invariant(data.schema == schema, "recorded columns")
        completed_rows = get_validated_array(
            record, "completed", len(data.codes), minimum=-1, maximum=len(codes) - 1
        )
        check_invariant(completed_rows.dtype.kind == "i", "completed rows")
        check_invariant(
            ((data.codes == codes[completed_rows]) | (data.codes < 0)).all(), "completed rows"
        )
        mean_table = None
        if record["table"] is not None:
            mean_table = get_validated_array(record, "table", schema.cell_count, minimum=0)
            check_invariant(abs(mean_table.sum() - 1) < 1e-9, "table")
        return cls(inner, data, mean_table, completed_rows)


class _StochasticEm:
    """The state of stochastic EM: the current completion, and the model fitted to it."""

    def __init__(
        self,
        data: IncompleteData,
        fit_family: _FitFunction,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self.data, self.rng, self.workers = data, rng, workers
        self.completion = data.draw_first_completion(rng, workers)
        self.model = fit_family(data.build_observations(self.completion))

    def run_round(self) -> None:
        """Draw a new completion from the model, and refit the model to it with a warm start."""
        data, workers = self.data, self.workers
        workers.progress.start_stage("Imputing the missing values")
        self.completion = data.draw_next_completion(self.model, self.completion, self.rng, workers)
        self.model = self.model.warm_refit(data.build_observations(self.completion), workers)

    def run_until_converged(self, tolerance: float) -> None:
        """Run rounds until the log-likelihood gains at most `tolerance`, up to `max_rounds`."""
        previous = -math.inf
        for _ in range(EM_SETTINGS.max_rounds):
            log_likelihood = self._compute_log_likelihood()
            if not log_likelihood > previous + tolerance:
                break
            previous = log_likelihood
            self.run_round()

    def average_tables(self) -> Floats:
        """Return the mean cell probabilities of the current fit and of a few further rounds."""
        tables = [self._compute_table()]
        for _ in range(EM_SETTINGS.averaged_fit_count - 1):
            self.run_round()
            tables.append(self._compute_table())
        return np.mean(tables, axis=0)

    def find_completed_rows(self) -> Ints:
        """Return a fitted row that completes each distinct recorded row, or -1."""
        result = np.full(len(self.data.codes), -1)
        recorded_rows = self.data.observation_groups.row[self.completion.group_indices]
        result[recorded_rows] = find_row_indices(
            self.model.observations.codes, self.completion.codes
        )
        return result

    def _compute_table(self) -> Floats:
        variables = list(range(len(self.model.observations.schema.variables)))
        table = np.exp(self.model.density.compute_log_table(variables, {}, self.workers).log)
        return table / table.sum()

    def _compute_log_likelihood(self) -> float:
        """Return the observed-data log-likelihood, scaled to the effective sample size."""
        recorded = self.data.recorded
        log_probabilities = self.model.density.compute_log_probability(
            self.data.codes, self.workers
        ).log
        return (
            float(recorded.weighted_counts @ log_probabilities)
            * recorded.effective_size
            / recorded.sample_size
        )
