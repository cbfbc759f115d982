"""The autoregressive model as a `Model`, in the original codes of the data."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.schema import UNSEEN
from catsmooth.density.autoregressive import format1
from catsmooth.density.autoregressive.canonical import RelabeledDensity, Relabeling
from catsmooth.density.autoregressive.dependency_networks import DependencyNetworkEnsemble
from catsmooth.density.autoregressive.ensemble import AutoregressiveEnsemble
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.serialization import deserialize_ensemble, serialize_ensemble
from catsmooth.density.autoregressive.settings import SMOOTHING
from catsmooth.density.density import Density, LogProbabilities
from catsmooth.density.kernel.selection.criteria import ScaledFloat
from catsmooth.density.model import BandwidthModel
from catsmooth.density.new_levels import estimate_log_new_level_probabilities
from catsmooth.io.model_files.archive import StateDict
from catsmooth.text import format_count, format_label

# The criterion is computed on a sample of rows if all rows would take more operations than this.
_CRITERION_OPERATIONS = 5e11
_CRITERION_CURVE_OPERATIONS = 3e10
_MIN_CRITERION_SAMPLE_SIZE = 64
_MAX_NAMES_IN_NOTE = 10


@dataclass(eq=False)
class AutoregressiveModel(BandwidthModel):
    """The default joint model for high-dimensional data: an ensemble of autoregressive networks.

    Attributes:
        relabeling: The map from the codes of `observations` to the canonical codes of `ensemble`.
    """

    observations: Observations
    relabeling: Relabeling
    ensemble: AutoregressiveEnsemble
    bandwidth: Floats
    selector: str
    notes: tuple[str, ...] = ()
    kernel_name = "pairwise"
    criterion = "likelihood"
    is_criterion_cheap = True

    def __post_init__(self) -> None:
        self._dependency_networks: DependencyNetworkEnsemble | None = None

    @classmethod
    def fit(
        cls, observations: Observations, bandwidth: str | Floats, seed: int, workers: Workers
    ) -> Self:
        """Return the model fitted to `observations`.

        Args:
            bandwidth: The name of a bandwidth selector, or a fixed bandwidth for each variable.
        """
        relabeling = Relabeling.from_observations(observations)
        rows = TrainingRows.from_observations(observations, relabeling)
        if isinstance(bandwidth, str):
            selector = bandwidth
            ensemble = AutoregressiveEnsemble.fit(rows, selector, seed, workers)
            log_bandwidths = ensemble.networks[0].kernel_parameters.log_bandwidths
            bandwidths = np.exp(log_bandwidths)[relabeling.positions]
        else:
            selector, bandwidths = "fixed", bandwidth
            log_bandwidths = compute_log_bandwidth(bandwidths)[relabeling.order]
            ensemble = AutoregressiveEnsemble.fit(rows, log_bandwidths, seed, workers)
        high_cardinality_names = [
            observations.schema.names[relabeling.order[model.variable]]
            for model in ensemble.count_models
        ]
        notes = _build_notes(ensemble, selector, high_cardinality_names)
        return cls(observations, relabeling, ensemble, bandwidths, selector, notes)

    @cached_property
    @override
    def density(self) -> Density:
        return RelabeledDensity(self.ensemble.density, self.relabeling)

    @override
    def score_new_levels(
        self, codes: Ints, new_variables: Ints, workers: Workers
    ) -> LogProbabilities:
        """Return scores in which a new level acts as an average level on the other variables.

        A row with a new level cannot duplicate a training row, so the probability of the new level
        is taken within the model component.
        """
        log_probabilities, errors = self.density.compute_log_probability(codes, workers)
        unseen_mask = codes == UNSEEN
        log_factors = unseen_mask @ self._log_new_levels - np.log(self.ensemble.model_weight)
        corrections = np.minimum(log_factors, 0) * unseen_mask.any(axis=1)
        return LogProbabilities(log_probabilities + corrections, errors)

    @cached_property
    def _log_new_levels(self) -> Floats:
        return estimate_log_new_level_probabilities(self.observations)

    def compute_held_out_scores(self, rows: Ints, workers: Workers) -> Floats:
        """Return approximate leave-one-out log probabilities, from one Newton step."""
        return self.ensemble.score_held_out(self._find_first_groups(rows), workers)

    def compute_conditionals(
        self, codes: Ints, requested_mask: Bools, held_out_rows: Ints, workers: Workers
    ) -> Floats:
        """Return the full conditionals from dependency networks, which are fitted on first use."""
        if self._dependency_networks is None:
            rows, seed = self.ensemble.rows, self.ensemble.seed
            self._dependency_networks = DependencyNetworkEnsemble(rows, seed, workers)
        held_out_groups = np.where(held_out_rows < 0, -1, self._find_first_groups(held_out_rows))
        probabilities = self._dependency_networks.predict_conditionals(
            self.relabeling.encode_rows(codes), held_out_groups, workers
        )
        return self.relabeling.decode_level_values(probabilities)

    def _find_first_groups(self, row_indices: Ints) -> Ints:
        """Return the first observation group of each of the given rows of `observations`."""
        rows = self.ensemble.rows
        return np.searchsorted(rows.observation_groups.row, rows.row_index[row_indices])

    @override
    def compute_criterion(self, workers: Workers) -> ScaledFloat:
        if self._criterion_value is None:
            [self._criterion_value] = self._compute_criteria(
                np.ones(1), workers, _CRITERION_OPERATIONS
            )
        return self._criterion_value

    @override
    def compute_criterion_curve(self, powers: Floats, workers: Workers) -> list[ScaledFloat]:
        return self._compute_criteria(powers, workers, _CRITERION_CURVE_OPERATIONS)

    def _compute_criteria(
        self, powers: Floats, workers: Workers, max_operations: float
    ) -> list[ScaledFloat]:
        """Return the mean held-out log loss with the bandwidths raised to each of `powers`."""
        max_sample_size = int(max_operations / self.ensemble.held_out_cost_per_row)
        sample_size = max(_MIN_CRITERION_SAMPLE_SIZE, max_sample_size)
        indices, weights = self.ensemble.rows.sample_groups(sample_size, np.random.default_rng(0))
        return [
            ScaledFloat(-float(weights @ self.ensemble.score_held_out(indices, workers, power)))
            for power in powers.tolist()
        ]

    @override
    def with_bandwidth(self, bandwidth: Floats) -> Self:
        log_bandwidths = compute_log_bandwidth(bandwidth)[self.relabeling.order]
        networks = []
        for fitted in self.ensemble.networks:
            parameters = fitted.kernel_parameters._replace(log_bandwidths=log_bandwidths)
            networks.append(replace(fitted, kernel_parameters=parameters))
        # If the fit gave the kernel no weight, the bandwidths would have no effect, so it gets all.
        kernel_weight = self.ensemble.kernel_weight or float(self.ensemble.features.block_count > 0)
        ensemble = replace(self.ensemble, networks=networks, kernel_weight=kernel_weight)
        return replace(self, ensemble=ensemble, bandwidth=bandwidth)

    @override
    def warm_refit(self, observations: Observations, workers: Workers) -> Self:
        rows = TrainingRows.from_observations(observations, self.relabeling)
        ensemble = self.ensemble.warm_refit(rows, workers)
        return replace(self, observations=observations, ensemble=ensemble)

    @override
    def refit(self, observations: Observations, workers: Workers) -> Self:
        bandwidth = self.bandwidth if self.selector == "fixed" else self.selector
        return self.fit(observations, bandwidth, self.ensemble.seed, workers)

    @override
    def to_dict(self) -> StateDict:
        return {
            "kind": "pairwise-chains",
            **serialize_ensemble(self.relabeling, self.ensemble),
            "bandwidth": self.bandwidth,
            "rule": self.selector,
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, record: StateDict, observations: Observations) -> Self:
        """Return the model that `to_dict` serialized, migrating a format 1 record first."""
        if record["format"] == 1:
            record = format1.migrate_record(record, observations)
        relabeling, ensemble = deserialize_ensemble(record, observations)
        notes = tuple(record["notes"])
        return cls(observations, relabeling, ensemble, record["bandwidth"], record["rule"], notes)


def _build_notes(
    ensemble: AutoregressiveEnsemble, selector: str, high_cardinality_names: list[Hashable]
) -> tuple[str, ...]:
    """Return the sentences that describe the fit in the model summary."""
    notes = [
        f"The model is an ensemble of {len(ensemble.networks)} autoregressive networks "
        "(NADE-like), each with a different order of the variables."
    ]
    if selector == "auto":
        model_weight = ensemble.model_weight
        kernel_weight = ensemble.kernel_weight * model_weight
        notes.append(
            f"Mixture weights: autoregressive networks {model_weight - kernel_weight:.0%}, kernel "
            f"estimate {kernel_weight:.0%}, empirical distribution of the rows "
            f"{1 - model_weight:.0%}."
        )
    if high_cardinality_names:
        names = ", ".join(map(format_label, high_cardinality_names[:_MAX_NAMES_IN_NOTE]))
        if len(high_cardinality_names) > _MAX_NAMES_IN_NOTE:
            names += ", ..."
        notes.append(
            "Smoothed conditional probability tables, with no bandwidth, are used for "
            f"{format_count(len(high_cardinality_names), 'high-cardinality variable')}: {names}."
        )
    has_selected_bandwidths = selector != "fixed" and ensemble.kernel_weight > 0
    if has_selected_bandwidths and len(ensemble.rows.codes) > SMOOTHING.max_sources:
        notes.append("The bandwidths were selected on a seeded random sample of the rows.")
    return tuple(notes)
