"""A joint model that is raked so that its margins equal known population proportions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_spans
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.density import Density, LogProbabilities, TableDensity
from catsmooth.density.held_out import compute_conditionals, compute_held_out_scores
from catsmooth.density.model import Model, ModelWrapper
from catsmooth.density.poststratified.density import ReweightedDensity
from catsmooth.density.poststratified.raking import DenseMargin, Raking, get_stratum_variables
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array

_MAX_TABULATED_CELLS = 2**19


@dataclass(eq=False)
class PoststratifiedModel(ModelWrapper):
    """The model `inner` with its strata reweighted. Its distribution in a stratum is unchanged.

    Attributes:
        raking: The population margins, and the strata that they define.
        factors: The factor that multiplies each stratum's probability under `inner`.
    """

    raking: Raking
    factors: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.observations.schema.names
        margin_names = "; ".join(
            " x ".join(str(names[variable]) for variable in margin.variable_indices)
            for margin in self.raking.margins
        )
        note = f"Poststratified to the population proportions of {margin_names}."
        self.notes = (*self.inner.notes, note)

    @classmethod
    def fit(cls, inner: Model, margins: Sequence[DenseMargin], workers: Workers) -> Self:
        """Return `inner` raked to `margins`."""
        raking = Raking(inner.density.space, margins)
        table = np.exp(inner.density.compute_log_table(raking.stratum_variables, {}, workers).log)
        return cls(inner, raking, raking.compute_factors(table))

    @cached_property
    @override
    def density(self) -> Density:
        density = self._reweighted_density
        if density.space.cell_count > _MAX_TABULATED_CELLS:
            return density
        variables = list(range(len(density.space.sizes)))
        return TableDensity(
            density.space, np.exp(density.compute_log_table(variables, {}, Workers()).log)
        )

    @property
    @override
    def original_observations(self) -> Observations:
        return self.inner.original_observations

    @cached_property
    def _reweighted_density(self) -> ReweightedDensity:
        return ReweightedDensity(self.inner.density, self.raking.stratum_variables, self.factors)

    @override
    def find_training_rows(self, codes: Ints) -> Ints:
        return self.inner.find_training_rows(codes)

    def compute_held_out_scores(self, rows: Ints, workers: Workers) -> Floats:
        """Return held-out scores with the factors fixed.

        They are biased low, because a stratum's factor would be larger without the held-out row.
        """
        log_factors = self._reweighted_density.get_log_factors(self.observations.codes[rows])
        return compute_held_out_scores(self.inner, rows, workers) + log_factors

    def compute_conditionals(
        self, codes: Ints, requested_mask: Bools, held_out_rows: Ints, workers: Workers
    ) -> Floats:
        """Return the conditionals of `inner`, with those of the stratum variables reweighted."""
        probabilities = compute_conditionals(
            self.inner, codes, requested_mask, held_out_rows, workers
        )
        variables = self.raking.stratum_variables
        level_spans = get_spans(self.observations.schema.level_counts)
        factors = self.factors.reshape(self.raking.space.select_variables(variables).sizes)
        for axis, variable in enumerate(variables):
            other_codes = tuple(codes[:, other] for other in variables if other != variable)
            levels = level_spans[variable]
            odds = probabilities[:, levels] * np.moveaxis(factors, axis, -1)[other_codes]
            probabilities[:, levels] = odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-300)
        return probabilities

    @override
    def score_new_levels(
        self, codes: Ints, new_variables: Ints, workers: Workers
    ) -> LogProbabilities:
        """Return the reweighted scores. A row whose stratum is undetermined is not reweighted."""
        log_probabilities, errors = self.inner.score_new_levels(codes, new_variables, workers)
        has_stratum = codes[:, self.raking.stratum_variables].min(axis=1) >= 0
        log_factors = self._reweighted_density.get_log_factors(codes * has_stratum[:, None])
        return LogProbabilities(log_probabilities + np.where(has_stratum, log_factors, 0), errors)

    @override
    def refit(self, observations: Observations, workers: Workers) -> Model:
        return self.fit(self.inner.refit(observations, workers), self.raking.margins, workers)

    @override
    def to_dict(self) -> StateDict:
        return {
            "kind": "poststratified",
            "inner": self.inner.to_dict(),
            "margins": [
                {"variables": margin.variable_indices, "shares": margin.proportions}
                for margin in self.raking.margins
            ],
            "factors": self.factors,
        }

    @classmethod
    def from_dict(cls, record: StateDict, inner: Model) -> Self:
        """Return the model that `to_dict` serialized, given its deserialized `inner` model."""
        space, margins = inner.density.space, []
        for entry in record["margins"]:
            variables = get_validated_array(entry, "variables", len(entry["variables"]), minimum=0)
            check_invariant((np.diff(variables) > 0).all(), "census columns")
            cell_count = space.select_variables(variables.tolist()).cell_count
            proportions = get_validated_array(entry, "shares", cell_count, minimum=0, maximum=1)
            margins.append(DenseMargin(variables, proportions))
        check_invariant(margins, "census")
        stratum_count = space.select_variables(get_stratum_variables(margins)).cell_count
        factors = get_validated_array(record, "factors", stratum_count, minimum=0)
        return cls(inner, Raking(space, margins), factors)
