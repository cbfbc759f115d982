"""Importance sampling of the absent values of partial rows, under one network.

A particle is a source row, drawn from a proposal distribution, and a completion of the query,
drawn by likelihood weighting. Without a kernel there is a single trivial source.
"""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, log_sum_exp, split_range
from catsmooth.compute.factors import LOG_ZERO
from catsmooth.compute.tiles import TiledSources
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.high_cardinality import HighCardinalityModel
from catsmooth.density.autoregressive.kernel import NetworkKernelTerms
from catsmooth.density.autoregressive.sampler import AncestralSampler
from catsmooth.density.density import draw_indices, draw_indices_from_logs, restore_log_zeros
from catsmooth.errors import CatsmoothWarning, Option

_PILOT_COUNT = 8
# Resampling stops drawing particles at this many values, or at 8 particles per requested row.
_MAX_RESAMPLING_VALUES = 2**26


class ImportanceSampler:
    """Estimates marginal probabilities and draws conditional samples where enumeration is too slow.

    Attributes:
        log_source_prior: The log prior probability of each source.
    """

    def __init__(
        self,
        fitted: FittedNetwork,
        count_models: Sequence[HighCardinalityModel],
        sources: TiledSources | None,
        seed: int,
    ) -> None:
        self.fitted, self.count_models, self.sources = fitted, count_models, sources
        self.features, self.seed = fitted.network.features, seed
        self.log_source_prior: Floats = np.zeros(1)
        if sources:
            self.log_source_prior = sources.log_counts - log_sum_exp(sources.log_counts)

    @cached_property
    def ancestral_sampler(self) -> AncestralSampler:
        """The sampler that completes the rows, which is built on first use."""
        return AncestralSampler(self.fitted, self.count_models, self.sources)

    def draw_uniforms(self, count: int, rng: np.random.Generator) -> Floats:
        """Return the random numbers `(nodes, count)` that ancestral sampling consumes."""
        return rng.random((len(self.features.node_sizes), count))

    def estimate_marginals(self, task: tuple[Ints, int]) -> Floats:
        """Return the rows' log marginal probabilities and their standard errors, `(2, q)`.

        `task` is the rows and the number of particles per row. All rows use common random numbers,
        so a row's result does not depend on the other rows in `task`.
        """
        codes, particle_count = task
        rng = np.random.default_rng(self.seed)
        proposals = self._build_proposals(codes, rng)
        _, log_weights = self._draw_particles(
            codes, proposals, particle_count, rng, stop_early=True
        )
        log_means = log_sum_exp(log_weights) - math.log(particle_count)
        relative_weights = np.exp(log_weights - np.maximum(log_means, LOG_ZERO)[:, None])
        errors = relative_weights.std(axis=1, ddof=1) / math.sqrt(particle_count)
        return np.array([log_means, errors])

    def resample_completions(
        self, query: Ints, count: int, batch_size: int, rng: np.random.Generator
    ) -> Ints:
        """Return `count` completions of the single row `query`, by sampling-importance-resampling.

        Particles are drawn in batches until their effective sample size is several times `count`.
        A warning is issued if it is still below `count` at the memory limit.
        """
        proposals = self._build_proposals(query, rng)
        target_size = 4 * count + 100
        max_values = max(_MAX_RESAMPLING_VALUES, 8 * count * query.size)
        batches, log_weights, effective_size = [], np.empty(0), 0.0
        while effective_size < target_size and log_weights.size * query.size < max_values:
            completions, batch_log_weights = self._draw_particles(
                query, proposals, batch_size, rng, stop_early=False
            )
            batches.append(completions)
            log_weights = np.append(log_weights, batch_log_weights)
            if log_weights.max() == -math.inf:
                break
            effective_size = math.exp(2 * log_sum_exp(log_weights) - log_sum_exp(2 * log_weights))
        sampled_indices = draw_indices_from_logs(log_weights, count, rng)
        if effective_size < count:
            warning = CatsmoothWarning(
                f"These {count:,} conditional samples have an effective sample size of about "
                f"{effective_size:,.0f}. Condition on fewer columns, or use the exact ",
                Option("kernel", "aitchison-aitken"),
                ".",
            )
            warnings.warn(warning, stacklevel=2)
        return np.concatenate(batches)[sampled_indices]

    def _build_proposals(self, codes: Ints, rng: np.random.Generator) -> list[Floats]:
        """Return each row's proposal distribution over the sources.

        It approximates the posterior of the source given the row's observed levels, by averaging
        the log kernel terms of those levels over a few pilot completions.
        """
        prior = np.exp(self.log_source_prior)
        if self.sources is None:
            return [prior] * len(codes)
        source_indices = np.tile(draw_indices(np.cumsum(prior), _PILOT_COUNT, rng), len(codes))
        uniforms = np.tile(self.draw_uniforms(_PILOT_COUNT, rng), len(codes))
        pilot_queries = np.repeat(codes, _PILOT_COUNT, axis=0)
        pilots, _ = self.ancestral_sampler.sample_absent(
            pilot_queries, source_indices, uniforms, stop_early=True
        )
        output = self.fitted.evaluate(self.features.compute_states(pilots))
        observed_mask = self.features.compute_states(pilot_queries) >= 0
        observed_states = [
            np.where(observed_mask[span], states, -1)
            for span, states in zip(self.features.block_spans, output.states, strict=True)
        ]
        output = output._replace(states=observed_states)
        kernel = NetworkKernelTerms(self.features.groups, output, self.fitted.kernel_parameters)
        proposals = []
        for rows in split_range(len(pilots), _PILOT_COUNT):
            mean_terms = [term[..., rows].mean(axis=-1, keepdims=True) for term in kernel.log_terms]
            log_posterior = self.sources.compute_log_contributions(mean_terms)[0]
            posterior = np.exp(log_posterior - log_sum_exp(log_posterior))
            # A defensive mixture with the prior bounds the weights if the pilots are misleading.
            proposals.append(0.9 * posterior + 0.1 * prior)
        return proposals

    def _draw_particles(
        self,
        codes: Ints,
        proposals: list[Floats],
        count: int,
        rng: np.random.Generator,
        *,
        stop_early: bool,
    ) -> tuple[Ints, Floats]:
        """Return `count` completions of each row, and their log importance weights `(q, count)`."""
        stratified_points = (np.arange(count) + rng.random(count)) / count
        indices_by_row, probabilities_by_row = [], []
        for proposal in proposals:
            indices = np.searchsorted(np.cumsum(proposal)[:-1], stratified_points)
            indices_by_row.append(indices)
            probabilities_by_row.append(proposal[indices])
        source_indices = np.concatenate(indices_by_row)
        # A Latin hypercube: at every step, one particle falls in each of `count` equal intervals.
        uniforms = rng.permuted((np.arange(count) + self.draw_uniforms(count, rng)) / count, axis=1)
        completions, log_weights = self.ancestral_sampler.sample_absent(
            np.repeat(codes, count, axis=0),
            source_indices,
            np.tile(uniforms, len(codes)),
            stop_early=stop_early,
        )
        log_proposals = np.log(np.concatenate(probabilities_by_row))
        log_weights += self.log_source_prior[source_indices] - log_proposals
        return completions, restore_log_zeros(log_weights).reshape(len(codes), count)
