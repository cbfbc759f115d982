"""Multilevel models of a survey's counts: outcomes within subgroups, and joint tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, log, sum_by_index
from catsmooth.data.design_covariance import estimate_cell_covariance
from catsmooth.data.design_effects import compute_cluster_sizes
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.data.quasi_counts import QuasiCounts, compute_quasi_counts
from catsmooth.density.design_noise import DesignNoise
from catsmooth.multilevel.kernels import LevelKernel
from catsmooth.multilevel.likelihoods import Binomial, Multinomial, Poisson, compute_softmax
from catsmooth.multilevel.solver import MultilevelFit, fit_multilevel


@dataclass(frozen=True, eq=False)
class CountModel:
    """A multilevel model of counts, with the observations and quasi-counts that it was fitted to.

    Attributes:
        cell_index: Each distinct row's flat index in the quasi-counts, or -1.
    """

    fit: MultilevelFit
    observations: Observations
    cell_index: Ints
    quasi_counts: QuasiCounts

    @cached_property
    def score_noise(self) -> DesignNoise | None:
        """The design-based errors of the scores, or None if there is no survey design."""
        observations, (counts, scales, _), fit = self.observations, self.quasi_counts, self.fit
        if observations.design is None:
            return None
        matrix = estimate_cell_covariance(observations, self.cell_index, counts.size).matrix
        if isinstance(fit.likelihood, Poisson):
            return DesignNoise(fit, matrix, scales.reshape(-1, 1), None, 1 + counts.reshape(-1, 1))
        entries = ObservationGroups.from_observations(observations)
        subgroup_index = self.cell_index[entries.row] // counts.shape[1]
        cluster_sizes = compute_cluster_sizes(observations, subgroup_index, len(counts))
        clusters = cluster_sizes.cluster_count[:, None]
        events = self.quasi_counts.observation_counts
        events = np.minimum(events, events.sum(axis=1, keepdims=True) - events)
        effective_counts = 1 / (1 / clusters + 1 / (1 + events))[:, -fit.predictor.shape[1] :]
        probabilities = compute_softmax(expand_logits(fit.predictor) + log(scales))
        return DesignNoise(fit, matrix, scales, probabilities, effective_counts)


def expand_logits(predictor: Floats) -> Floats:
    """Return a predictor for each outcome. A binomial's first outcome gets zero."""
    if predictor.shape[1] > 1:
        return predictor
    return np.concatenate([np.zeros_like(predictor), predictor], axis=1)


def list_cells(kernels: Sequence[LevelKernel]) -> Ints:
    """Return the codes of every combination of levels, with the last variable fastest."""
    sizes = [kernel.level_count for kernel in kernels]
    return np.indices(sizes, np.int32).reshape(len(sizes), math.prod(sizes)).T


def fit_outcome_model(
    observations: Observations,
    cell: Ints,
    subgroups: Ints,
    subgroup_kernels: Sequence[LevelKernel],
    outcome_kernels: Sequence[LevelKernel],
    possible: Bools,
) -> CountModel:
    """Return a binomial or multinomial model of the outcomes in the observed subgroups.

    Args:
        cell: Each distinct row's `subgroup * outcome_count + outcome`, or -1.
        possible: `(subgroup_count, outcome_count)`, False in a structural zero.
    """
    outcomes = list_cells(outcome_kernels)
    cell_codes = [*subgroups.T[:, :, None], *outcomes.T[:, None, :]]
    data = compute_quasi_counts(observations, cell, (len(subgroups), len(outcomes)), cell_codes)
    if len(outcomes) == 2:
        failures, successes = np.hsplit(data.counts * possible.all(axis=1, keepdims=True), 2)
        likelihood = Binomial(successes, failures, np.diff(np.log(data.scales), axis=1))
        fit = fit_multilevel(subgroup_kernels, subgroups, likelihood)
    else:
        multinomial = Multinomial(data.counts, log(data.scales * possible))
        fit = fit_multilevel(
            [*subgroup_kernels, *outcome_kernels], subgroups, multinomial, outcomes
        )
    return CountModel(fit, observations, cell, data._replace(scales=data.scales * possible))


def fit_joint_model(
    observations: Observations,
    cell: Ints,
    kernels: Sequence[LevelKernel],
    possible: Bools,
    start: MultilevelFit | None = None,
) -> CountModel:
    """Return a Poisson model of every cell of a joint table.

    Args:
        cell: Each distinct row's flat index in the table, or -1.
        possible: For each cell, False in a structural zero.
        start: A fit of the same table to similar data.
    """
    cells, last_level_count = list_cells(kernels), max(kernels[-1].level_count, 2)
    shape = (
        (len(cells) // last_level_count, last_level_count)
        if len(cells) % last_level_count == 0
        else (1, len(cells))
    )
    data = compute_quasi_counts(observations, cell, shape, list(cells.T.reshape(-1, *shape)))
    counts, scales = data.counts.ravel(), data.scales.ravel() * possible
    weighted = counts / data.scales.ravel()
    exposure = scales * weighted.mean()
    likelihood = Poisson(counts[:, None], exposure[:, None], prior_scale=1.0)
    if start is not None:
        fit = start.refit(likelihood)
    else:
        margins = [
            sum_by_index(codes, weighted) / weighted.sum() + 0.5 / counts.sum() / (codes.max() + 1)
            for codes in cells.T
        ]
        independent = reduce(np.multiply.outer, [m / m.mean() for m in margins]).ravel()
        initial = np.log((weighted / weighted.mean() + independent / 2) / 1.5)[:, None]
        fit = fit_multilevel(kernels, cells, likelihood, is_joint=True, initial_predictor=initial)
    return CountModel(fit, observations, cell, data._replace(scales=scales.reshape(shape)))
