"""Exact queries on a Gaussian product kernel estimate."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import override

import numpy as np
lazy from scipy.special import log_ndtr, ndtri_exp

from catsmooth.arrays import Floats, Ints, log, split_range
from catsmooth.compute.factors import LOG_ZERO, compute_log_bandwidth
from catsmooth.compute.mixed_kernel import KernelBlock
from catsmooth.compute.terms import ProductKernel
from catsmooth.compute.workers import Workers
from catsmooth.density.density import (
    Density,
    Given,
    LogProbabilities,
    draw_indices_from_logs,
    restore_log_zeros,
)
from catsmooth.density.kernel.aitchison_aitken.density import build_state_mask, perturb_codes
from catsmooth.density.kernel.gaussian.criteria import LOG_ROOT_TWO_PI
from catsmooth.density.kernel.gaussian.sample import MixedSample

_MAX_CHUNK_ELEMENTS = 2**22


class MixedKernelSum:
    """The estimate `f(x) = sum_j p_j prod_v k_v(x_v | y_jv)` over rows with proportions `p_j`.

    `k_v` is Gaussian for a numeric variable, and Aitchison-Aitken for a categorical one.
    """

    def __init__(self, sample: MixedSample, bandwidth: Floats) -> None:
        self.training_sample = sample
        self.numeric_bandwidths = bandwidth[sample.numeric]
        self.bandwidth = bandwidth
        self.log_w = compute_log_bandwidth(bandwidth[sample.categorical])[None]

    @cached_property
    def kernel(self) -> ProductKernel:
        """The product kernel of the categorical variables."""
        return ProductKernel(self.training_sample.sources.factors, self.log_w)

    def compute_log_density(self, codes: Ints, numbers: Floats, workers: Workers) -> Floats:
        """Return `log f` at each query. A negative code or a NaN is marginalized out."""
        blocks = self.training_sample.sources.map_queries(
            _compute_block_log_density, self, codes, numbers, workers
        )
        return restore_log_zeros(np.concatenate([np.empty(0), *blocks]))

    def build_block(self, codes: Ints, numbers: Floats) -> KernelBlock:
        """Return the kernel weights between a few queries and all source rows."""
        terms = self.kernel.compute_terms(codes[:, self.training_sample.categorical])
        log_factors = self._compute_log_factors(codes, numbers)
        numbers = numbers - self.training_sample.medians
        return KernelBlock(
            self.training_sample.sources,
            terms,
            numbers,
            self.numeric_bandwidths,
            log_factors=log_factors,
        )

    def _compute_log_factors(self, codes: Ints, numbers: Floats) -> Floats | None:
        """Return additional log weights `(q, n)`. Only subclasses have any."""
        return None


def _compute_block_log_density(density: MixedKernelSum, queries: tuple[Ints, Floats]) -> Floats:
    block = density.build_block(*queries)
    log_normalizer = ~np.isnan(queries[1]) @ (np.log(density.numeric_bandwidths) + LOG_ROOT_TWO_PI)
    log_sums = (
        np.log(block.weights.sum(axis=1) / density.training_sample.sample_size) + block.log_scale
    )
    return log_sums - log_normalizer


class GaussianDensity(MixedKernelSum, Density):
    """A `MixedKernelSum` whose queries may give a numeric variable's bin instead of its value.

    Args:
        edges: For each numeric variable, the boundaries between its bins.
    """

    def __init__(self, sample: MixedSample, bandwidth: Floats, edges: Sequence[Floats]) -> None:
        super().__init__(sample, bandwidth)
        self.space = sample.space
        self.bin_edges = [np.concatenate([[-np.inf], cuts, [np.inf]]) for cuts in edges]

    def _standardize_bin_edges(
        self, column: int, bins: Ints, sources: Ints | slice
    ) -> list[Floats]:
        """Return `(edge - y) / h` for the lower and upper edges of `bins`, at the `sources`."""
        values = self.training_sample.numbers[sources, column]
        edges = self.bin_edges[column]
        return [(edges[bins + side] - values) / self.numeric_bandwidths[column] for side in (0, 1)]

    def _compute_log_bin_probabilities(self, column: int, bins: Ints) -> Floats:
        """Return the log probability of each bin under each source's kernel, `(len(bins), n)`."""
        # A declared missing level has probability 0.
        valid_mask = bins < len(self.bin_edges[column]) - 1
        low, high = self._standardize_bin_edges(column, (bins * valid_mask)[:, None], slice(None))
        logs = _compute_log_normal_probability(low, high)
        return np.where(valid_mask[:, None], np.maximum(logs, LOG_ZERO), LOG_ZERO)

    @override
    def _compute_log_factors(self, codes: Ints, numbers: Floats) -> Floats | None:
        """Return the log probabilities `(q, n)` of the bins that replace numeric values, if any."""
        bins = codes[:, self.training_sample.numeric]
        binned_mask = np.isnan(numbers) & (bins >= 0)
        if not binned_mask.any():
            return None
        logs = np.zeros((len(codes), len(self.training_sample.codes)))
        for column in np.flatnonzero(binned_mask.any(axis=0)).tolist():
            distinct, index = np.unique(bins[binned_mask[:, column], column], return_inverse=True)
            bin_logs = self._compute_log_bin_probabilities(column, distinct.astype(np.intp))
            logs[binned_mask[:, column]] += bin_logs[index]
        return logs

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        numbers = np.full((len(codes), len(self.numeric_bandwidths)), np.nan)
        return LogProbabilities(self.compute_log_density(codes, numbers, workers))

    def _compute_source_posterior(self, given: Given) -> tuple[Floats, float]:
        """Return each source's contribution to the probability of `given`, and their log scale."""
        block = self.build_block(
            self.build_query_rows(1, given), np.full((1, len(self.numeric_bandwidths)), np.nan)
        )
        log_scale = restore_log_zeros(block.log_scale).item() - math.log(
            self.training_sample.sample_size
        )
        return block.weights[0], log_scale

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        if set(variables).intersection(self.space.linked_variables):
            return super().compute_log_table(variables, given, workers)
        weights, log_unit = self._compute_source_posterior(given)
        margins = [weights[None], *map(self._compute_margin, variables)]
        # The table is the sum over sources of the outer product of their margins. With the
        # variables split into two groups of about equally many cells, that sum is one matrix
        # product.
        cell_counts = np.cumprod([len(margin) for margin in margins], dtype=float)
        split_index = 1 + int(np.maximum(cell_counts, cell_counts[-1] / cell_counts).argmin())
        max_cell_count = max(
            cell_counts[split_index - 1], cell_counts[-1] / cell_counts[split_index - 1]
        )
        table = sum(
            _compute_outer_product(margins[:split_index], rows)
            @ _compute_outer_product(margins[split_index:], rows).T
            for rows in split_range(len(weights), _MAX_CHUNK_ELEMENTS // max_cell_count)
        )
        return LogProbabilities(log(table).ravel() + log_unit)

    def _compute_margin(self, variable: int) -> Floats:
        """Return the probability of each level under each source's kernel, `(levels, n)`."""
        sample = self.training_sample
        levels = np.arange(self.space.sizes[variable])
        if variable in sample.numeric:
            return np.exp(
                self._compute_log_bin_probabilities(sample.numeric.index(variable), levels)
            )
        return compute_level_kernel(sample, variable, self.bandwidth[variable])

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        return self.draw_rows(count, given, rng)[0]

    def draw_rows(self, count: int, given: Given, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Return the codes and numeric values of `count` rows, drawn conditionally on `given`."""
        sample = self.training_sample
        weights, log_unit = self._compute_source_posterior(given)
        source_indices = draw_indices_from_logs(log(weights) + max(log_unit, LOG_ZERO), count, rng)
        codes = sample.codes[source_indices].astype(self.space.code_dtype)
        levels = codes[:, sample.categorical]
        given_row = self.build_query_rows(1, given)[:, sample.categorical]
        for factor in sample.sources.factors:
            perturb_codes(factor, self.log_w, build_state_mask(factor, given_row), levels, rng)
        codes[:, sample.categorical] = levels
        noise = rng.standard_normal((count, len(self.numeric_bandwidths)))
        numbers = np.empty(noise.shape)
        for column, variable in enumerate(sample.numeric):
            if variable in given:
                low, high = self._standardize_bin_edges(
                    column, np.array(given[variable]), source_indices
                )
                noise[:, column] = _draw_truncated_normal(low, high, rng)
            numbers[:, column] = (
                sample.numbers[source_indices, column]
                + noise[:, column] * self.numeric_bandwidths[column]
            )
            codes[:, variable] = self.bin_edges[column][1:-1].searchsorted(
                numbers[:, column], "right"
            )
        codes[:, list(given)] = list(given.values())
        return codes, numbers


def compute_level_kernel(sample: MixedSample, variable: int, w: float) -> Floats:
    """Return a categorical variable's kernel at each level and source row, `(levels, n)`."""
    kernel = ProductKernel(
        sample.space.select_variables([variable]).factors, compute_log_bandwidth(np.array([[w]]))
    )
    [terms] = kernel.compute_terms(np.arange(sample.space.sizes[variable])[:, None])
    return np.exp(terms[0, 0, sample.codes[:, variable]].T)


def _compute_outer_product(margins: Sequence[Floats], rows: slice) -> Floats:
    """Return the flat outer product of `margins` for each source in `rows`, `(cells, rows)`."""
    source_count = rows.stop - rows.start
    return reduce(
        lambda product, margin: (product[:, None] * margin[:, rows]).reshape(-1, source_count),
        margins,
        np.ones((1, source_count)),
    )


def _compute_lower_tail_logs(low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """Return `log Phi` at both ends of intervals, and the sign of their reflection.

    An interval above zero is reflected into the lower tail, where `Phi` keeps its precision.
    """
    sign = np.where(low > 0, -1.0, 1.0)
    ends = sign * low, sign * high
    return log_ndtr(np.minimum(*ends)), np.maximum(log_ndtr(np.maximum(*ends)), LOG_ZERO), sign


def _compute_log_normal_probability(low: Floats, high: Floats) -> Floats:
    """Return `log(Phi(high) - Phi(low))`."""
    log_lower, log_upper, _ = _compute_lower_tail_logs(low, high)
    return log_upper + log(-np.expm1(log_lower - log_upper))


def _draw_truncated_normal(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """Return standard normal draws truncated to `[low, high]`, by inverting the CDF."""
    log_lower, log_upper, sign = _compute_lower_tail_logs(low, high)
    uniforms = rng.random(len(low))
    return sign * ndtri_exp(log_upper + np.log1p(uniforms * np.expm1(log_lower - log_upper)))
