"""The complete estimate in canonical codes: networks, their kernels, and empirical components."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, log_sum_exp, split_range
from catsmooth.compute.tiles import TiledSources
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.bandwidths import select_bandwidths
from catsmooth.density.autoregressive.density import NetworkDensity
from catsmooth.density.autoregressive.empirical import (
    EmpiricalScores,
    compute_retained_fractions,
    estimate_discount,
    fit_point_masses,
    score_held_out_empirical,
)
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.fitting import NetworkPlan, fit_networks, plan_networks
from catsmooth.density.autoregressive.held_out import (
    SourceRows,
    evaluate_held_out_groups,
    score_held_out_kernel,
)
from catsmooth.density.autoregressive.high_cardinality import (
    HighCardinalityModel,
    fit_count_models,
    score_count_models,
)
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.settings import COMPUTE_BUDGET, SMOOTHING
from catsmooth.density.density import Density, Given
from catsmooth.density.mixture import MixtureDensity
from catsmooth.density.point_masses import PointMasses


class _MixtureWithSampler(MixtureDensity):
    """A mixture that scores rows as `mixture` does, but draws its samples from `sampler`."""

    def __init__(self, mixture: MixtureDensity, sampler: Density) -> None:
        super().__init__(mixture.members, mixture.weights)
        self.sampler = sampler

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        return self.sampler.sample(count, given, rng, workers)


@dataclass(frozen=True, eq=False)
class AutoregressiveEnsemble:
    """The mixture of point masses, the empirical component, and the model component:

        p        = point_masses + (1 - sum point_masses) smoothed
        smoothed = empirical_weight empirical + (1 - empirical_weight) model
        model    = mean over the networks of (kernel_weight kernel + (1 - kernel_weight) network)

    Attributes:
        count_models: The models of the high-cardinality variables, which all networks use.
        discount: The amount that the empirical component subtracts from each row's count.
        inflated_rows: The rows on which `point_masses` lie.
    """

    rows: TrainingRows
    count_models: list[HighCardinalityModel]
    networks: list[FittedNetwork]
    kernel_weight: float
    empirical_weight: float
    discount: float
    inflated_rows: Ints
    point_masses: Floats
    seed: int

    @classmethod
    def fit(cls, rows: TrainingRows, bandwidth: str | Floats, seed: int, workers: Workers) -> Self:
        """Return the ensemble fitted to `rows`.

        Args:
            bandwidth: The name of a bandwidth selector, or fixed log bandwidths. Only "auto" gives
                the full mixture. Any other value gives the kernel estimate alone.
        """
        selector = bandwidth if isinstance(bandwidth, str) else "fixed"
        # A count model has no bandwidth, so none is used if the bandwidths are fixed or equal.
        use_count_models = selector in ("auto", "each")
        features = FeatureMap.from_rows(rows, separate_high_cardinality=use_count_models)
        count_models = fit_count_models(rows, features.high_cardinality_variables)
        discount = estimate_discount(rows)
        scores = _score_empirical(rows, count_models, discount) if selector == "auto" else None
        plans = plan_networks(rows, features, seed, workers)
        networks, empirical_weight = fit_networks(rows, features, plans, scores, seed, workers)
        kernel_weight = 0.0
        if features.block_count:
            workers.progress.start_stage("Choosing bandwidths")
            log_odds = log(empirical_weight / (1 - empirical_weight))
            log_empirical = np.full(len(rows.observation_groups.row), log_odds)
            if scores is not None:
                log_empirical += scores.log_probabilities
            parameters, kernel_weight = select_bandwidths(
                rows, networks, bandwidth, log_empirical, seed, workers
            )
            networks = [replace(fitted, kernel_parameters=parameters) for fitted in networks]
            workers.progress.report_progress(1, 1)
        ensemble = cls(
            rows,
            count_models,
            networks,
            kernel_weight,
            empirical_weight,
            discount,
            inflated_rows=rows.codes[:0],
            point_masses=np.empty(0),
            seed=seed,
        )
        return ensemble._refit_point_masses(workers) if selector == "auto" else ensemble

    def _refit_point_masses(self, workers: Workers) -> Self:
        """Return a copy whose point masses are fitted to the other components."""
        uncorrected = replace(self, inflated_rows=self.inflated_rows[:0], point_masses=np.empty(0))
        inflated_rows, point_masses = fit_point_masses(self.rows, uncorrected.density, workers)
        return replace(self, inflated_rows=inflated_rows, point_masses=point_masses)

    def warm_refit(self, rows: TrainingRows, workers: Workers) -> Self:
        """Return the ensemble after a short optimization on similar `rows`, starting from this one.

        The autoregressive orders and the bandwidths are unchanged.
        """
        count_models = fit_count_models(rows, self.features.high_cardinality_variables)
        scores = (
            _score_empirical(rows, count_models, self.discount) if self.empirical_weight else None
        )
        plans = [NetworkPlan(old.network.layout, old.table_features) for old in self.networks]
        result = fit_networks(
            rows,
            self.features,
            plans,
            scores,
            self.seed,
            workers,
            step_fraction=COMPUTE_BUDGET.warm_step_fraction,
            warm_starts=self.networks,
        )
        networks = [
            replace(new, kernel_parameters=old.kernel_parameters)
            for new, old in zip(result.networks, self.networks, strict=True)
        ]
        ensemble = replace(
            self,
            rows=rows,
            count_models=count_models,
            networks=networks,
            empirical_weight=result.empirical_weight,
        )
        return ensemble._refit_point_masses(workers) if len(self.point_masses) else ensemble

    @property
    def features(self) -> FeatureMap:
        """The features, which are the same in all networks."""
        return self.networks[0].network.features

    @property
    def model_weight(self) -> float:
        """The total mixture weight of the networks and their kernels."""
        return (1 - float(self.point_masses.sum())) * (1 - self.empirical_weight)

    @property
    def held_out_cost_per_row(self) -> float:
        """The estimated number of operations of `score_held_out` for one observation group."""
        kernel_cost = self.source_rows.sources.operations_per_query if self.kernel_weight else 0
        parameter_count = len(self.networks[0].parameter_vector)
        return len(self.networks) * (kernel_cost + 10.0 * parameter_count + 1e5)

    @cached_property
    def source_rows(self) -> SourceRows:
        """The training rows as the sources of the kernel."""
        return SourceRows(self.rows, self.features, self.rows.weighted_counts)

    @cached_property
    def density(self) -> Density:
        """The mixture as a density.

        The kernel and the empirical component put probability on each training row, which predicts
        well but would disclose those rows in a sample. So samples come from a second mixture, in
        which the networks take over the weight of the kernel and of the rows observed once. A
        kernel estimate that was requested alone, through `bandwidth`, is sampled unchanged.
        """
        networks = self._build_densities(None) if self.kernel_weight < 1 else []
        kernels = self._build_densities(self.source_rows.sources) if self.kernel_weight else []
        weights = [1 - self.kernel_weight] * len(networks) + [self.kernel_weight] * len(kernels)
        empirical = self.rows.weighted_counts * compute_retained_fractions(self.rows, self.discount)
        empirical *= (1 - self.point_masses.sum()) * self.empirical_weight / empirical.sum()
        scoring_mixture = self._build_mixture(networks + kernels, np.array(weights), empirical)
        if not networks:
            return scoring_mixture
        duplicates = empirical * (self.rows.counts > 1)
        sampling_mixture = self._build_mixture(networks, np.ones(len(networks)), duplicates)
        return _MixtureWithSampler(scoring_mixture, sampling_mixture)

    def _build_densities(self, sources: TiledSources | None) -> list[Density]:
        """Return the density of each network, or of its kernel estimate if `sources` is given."""
        return [
            NetworkDensity(fitted, self.count_models, sources, self.seed + index)
            for index, fitted in enumerate(self.networks)
        ]

    def _build_mixture(
        self, densities: list[Density], relative_weights: Floats, empirical: Floats
    ) -> MixtureDensity:
        """Return the mixture of `densities`, an empirical component and the point masses.

        Args:
            relative_weights: The proportions in which `densities` divide the remaining probability.
            empirical: The probability that the empirical component adds to each training row.
        """
        members, discrete_weights = list(densities), []
        for codes, probabilities in (
            (self.rows.codes, empirical),
            (self.inflated_rows, self.point_masses),
        ):
            if total := probabilities.sum():
                members.append(PointMasses(self.rows.space, codes, probabilities / total))
                discrete_weights.append(total)
        weights = relative_weights * (1 - sum(discrete_weights)) / relative_weights.sum()
        return MixtureDensity(members, np.append(weights, discrete_weights))

    def score_held_out(self, group_indices: Ints, workers: Workers, power: float = 1.0) -> Floats:
        """Return the log probability of each observation group's row without one observation.

        Args:
            power: The exponent to which the bandwidths are raised.
        """
        rows, point_mass_total = self.rows, float(self.point_masses.sum())
        row_indices = rows.observation_groups.row[group_indices]
        codes, self_weight = rows.codes[row_indices], rows.observation_groups.weight[group_indices]
        state_count = sum(self.features.node_sizes[: self.features.block_count])
        batch_size = np.clip(2**17 // (state_count + 200), 64, 512)
        tasks = [
            (group_indices[batch], power) for batch in split_range(len(group_indices), batch_size)
        ]
        cost = self.held_out_cost_per_row * len(group_indices)
        results = workers.map(AutoregressiveEnsemble._score_held_out_networks, self, tasks, cost)
        scores = np.concatenate([[], *results])
        log_count_models = score_count_models(self.count_models, codes, self_weight)
        scores += log_count_models + np.log(self.model_weight)
        if self.empirical_weight:
            log_empirical = score_held_out_empirical(rows, self.discount)[group_indices]
            log_weight = np.log((1 - point_mass_total) * self.empirical_weight)
            scores = np.logaddexp(scores, log_empirical + log_weight)
        if point_mass_total:
            points = PointMasses(rows.space, self.inflated_rows, self.point_masses)
            log_points = points.compute_log_probability(
                codes.astype(rows.space.code_dtype), workers
            ).log
            remaining_fractions = np.maximum(1 - self_weight / rows.weighted_counts[row_indices], 0)
            scores = np.logaddexp(scores, log_points + log(remaining_fractions))
        return scores

    def _score_held_out_networks(self, task: tuple[Ints, float]) -> Floats:
        """Return the held-out log probability of the blocks under the model component."""
        group_indices, power = task
        self_weight = self.rows.observation_groups.weight[group_indices]
        log_network_weight = np.full(len(group_indices), log(1 - self.kernel_weight))
        log_terms = []
        for fitted in self.networks:
            output = evaluate_held_out_groups(
                self.rows, fitted, group_indices, SMOOTHING.scoring_damping
            )
            log_terms.append(log_network_weight + output.compute_log_probability())
            if self.kernel_weight:
                queries = self.source_rows.build_queries(output, group_indices, self_weight)
                log_bandwidths = fitted.kernel_parameters.log_bandwidths * power
                parameters = fitted.kernel_parameters._replace(log_bandwidths=log_bandwidths)
                log_kernel = score_held_out_kernel(self.source_rows, (queries, parameters))
                log_terms.append(log_kernel + np.log(self.kernel_weight))
        return log_sum_exp(np.array(log_terms), axis=0) - np.log(len(self.networks))


def _score_empirical(
    rows: TrainingRows, count_models: list[HighCardinalityModel], discount: float
) -> EmpiricalScores:
    """Return the empirical component's leave-one-out scores for each observation group."""
    groups = rows.observation_groups
    log_probabilities = score_held_out_empirical(rows, discount)
    # The networks condition on the high-cardinality variables, so this component must too.
    if count_models:
        log_probabilities -= score_count_models(count_models, rows.codes[groups.row], groups.weight)
    retained_fractions = compute_retained_fractions(rows, discount)[groups.row]
    return EmpiricalScores(log_probabilities, retained_fractions)
