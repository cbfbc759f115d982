"""The max-T resampling test, with Westfall and Young's step-down adjustment.

The overall statistic is the maximum of four standardized statistics: the sum and the maximum over
the pairs of columns, and two kernel statistics. With `B` resampled tables,

    p = (1 + number of resampled statistics >= the observed statistic) / (1 + B).

Every statistic is standardized by moments over the observed and the resampled tables together. The
tables therefore remain exchangeable under the null hypothesis, and permutation p-values are exact.

In the arrays of statistics, row 0 is the observed table and the other rows are the resampled ones.
"""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, split_range, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.independence_data import IndependenceData, get_group_representatives
from catsmooth.estimation.hypothesis.adjustment import regress_out_covariates
from catsmooth.estimation.hypothesis.permutation import PermutationSampler
from catsmooth.estimation.hypothesis.statistics import DependenceStatistics, SideScores
from catsmooth.estimation.hypothesis.wild_bootstrap import WildBootstrapSampler

type _NullSampler = PermutationSampler | WildBootstrapSampler

_BATCH_VALUES = 2**20
_MIN_BATCH_SCORES = 64
# Evaluating a tile's kernels again costs about as much as applying them to this many scores.
_MIN_UNCACHED_BATCH_SCORES = 256
# Drawing one value of a table takes about as long as this many floating-point operations.
_OPERATIONS_PER_DRAWN_VALUE = 1000.0
# Standardized statistics this close are ties, which single precision may round differently.
_TIE_TOLERANCE = 1e-3
# A statistic whose relative standard deviation is below this is constant up to rounding error.
_CONSTANT_TOLERANCE = 1e-5
_MIN_SKEWNESS = 0.05
_MAX_SKEWNESS = 8**0.5  # The skewness of a chi-square variable with one degree of freedom.


class PValues(NamedTuple):
    """The p-values of a test.

    Attributes:
        overall: The p-value of the global null hypothesis.
        pairs: The multiplicity-adjusted p-value of each column of `a` with each column of `b`.
    """

    overall: float
    pairs: Floats


def run_resampling_test(
    rows: IndependenceData, draw_count: int, rng: np.random.Generator, workers: Workers
) -> PValues:
    """Return p-values from permutations if `rows` are exchangeable, or else from sign flips."""
    # The weights are scaled to sum to Kish's effective size, the unit of the features' pseudocount.
    rows = rows._replace(
        weights=rows.weights * (rows.weighted_counts.sum() / (rows.weighted_counts @ rows.weights))
    )
    a, a_cells = rows.a.deduplicate_rows()
    b, b_cells = rows.b.deduplicate_rows()
    # A second cell costs more than a first cell, so the side with fewer cells goes second.
    is_swapped = len(b.codes) > len(a.codes)
    if is_swapped:
        a, b = b, a
        a_cells, b_cells = b_cells, a_cells
    keys = np.column_stack([rows.stratum, a_cells])
    distinct_keys, first_cells = deduplicate_rows(keys, [int(rows.stratum.max()) + 1, len(a.codes)])
    first_side = a.take(distinct_keys[:, 1])
    if rows.given is not None:
        first_side = first_side.append_variables(
            rows.given.take(get_group_representatives(first_cells))
        )
    scores = SideScores.from_side(b, sum_by_index(b_cells, rows.weighted_counts))
    if rows.covariates is not None:
        residuals, b_cells = regress_out_covariates(scores.values, b_cells, rows)
        scores = scores._replace(values=residuals)
    statistics = DependenceStatistics(
        first_side, sum_by_index(first_cells, rows.weighted_counts), len(a.variables), scores, rng
    )

    sampler: _NullSampler
    if rows.is_exchangeable:
        sampler = PermutationSampler(first_cells, b_cells, rows.stratum, rows.counts, scores.values)
    else:
        sampler = WildBootstrapSampler(first_cells, b_cells, rows, scores.values)
    pair_statistics, kernel_statistics = _draw_null_distribution(
        sampler, statistics, draw_count, rng, workers
    )
    if isinstance(sampler, WildBootstrapSampler):
        sampler.rescale_draws(statistics, pair_statistics, kernel_statistics)

    pair_statistics = _standardize_columns(pair_statistics)
    pair_sums = pair_statistics.sum(axis=1)
    pair_statistics = _remove_skewness(pair_statistics)
    components = np.column_stack([pair_sums, pair_statistics.max(axis=1), kernel_statistics])
    maxima = _remove_skewness(_standardize_columns(components)).max(axis=1)
    overall_pvalue = float(_compute_pvalues(maxima, maxima[0]))
    pair_pvalues = _adjust_step_down(pair_statistics).reshape(len(a.variables), -1)
    return PValues(overall_pvalue, pair_pvalues.T if is_swapped else pair_pvalues)


def _draw_null_distribution(
    sampler: _NullSampler,
    statistics: DependenceStatistics,
    draw_count: int,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Floats, Floats]:
    """Return the pair statistics and the kernel statistics, each with `1 + draw_count` rows."""
    min_scores = _MIN_BATCH_SCORES if statistics.is_cached else _MIN_UNCACHED_BATCH_SCORES
    values_per_score = sampler.draw_size + statistics.feature_map.feature_count
    scores_per_batch = max(_BATCH_VALUES // values_per_score, min_scores)
    batches = split_range(draw_count + 1, scores_per_batch // sampler.observed.shape[1])
    # Each batch has a separate seed, so the result does not depend on the workers.
    tasks = list(zip(batches, rng.integers(2**63, size=len(batches)).tolist(), strict=True))
    sampling_operations = _OPERATIONS_PER_DRAWN_VALUE * sampler.draw_size
    operation_count = draw_count * (statistics.operation_count + sampling_operations)
    results = workers.map(_evaluate_batch, (sampler, statistics), tasks, operation_count)
    pair_statistics, kernel_statistics = zip(*results, strict=True)
    return np.concatenate(pair_statistics), np.concatenate(kernel_statistics)


def _evaluate_batch(
    shared: tuple[_NullSampler, DependenceStatistics], task: tuple[slice, int]
) -> tuple[Floats, Floats]:
    """Return the statistics of one batch of tables. Table 0 is replaced by the observed one."""
    sampler, statistics = shared
    batch, seed = task
    residuals = sampler.draw_tables(batch.stop - batch.start, np.random.default_rng(seed))
    if batch.start == 0:
        residuals[:, 0] = sampler.observed
    return statistics(residuals)


def _standardize_columns(values: Floats) -> Floats:
    """Return each column scaled to mean 0 and variance 1. A constant column becomes 0."""
    mean = values.mean(axis=0, dtype=np.float64).astype(values.dtype)
    standard_deviation = values.std(axis=0)
    varying_mask = standard_deviation > _CONSTANT_TOLERANCE * (np.abs(mean) + 0.01)
    return (values - mean) / np.where(varying_mask, standard_deviation, np.inf)


def _remove_skewness(z: Floats) -> Floats:
    """Return approximately normal columns, so that a long tail cannot dominate a maximum.

    This is the Wilson-Hilferty cube-root transformation for the chi-square distribution with the
    column's skewness `g`: `6 / g (cbrt(1 + g z / 2) - 1) + g / 6`.
    """
    skewness = np.clip((z * z * z).mean(axis=0), _MIN_SKEWNESS, _MAX_SKEWNESS)
    return 6 / skewness * (np.cbrt(1 + skewness * z / 2) - 1) + skewness / 6


def _compute_pvalues(null_statistics: Floats, observed: Floats) -> Floats:
    """Return the proportion of `null_statistics` that reach `observed`, counting ties."""
    return (null_statistics >= observed - _TIE_TOLERANCE).mean(axis=0)


def _adjust_step_down(statistics: Floats) -> Floats:
    """Return Westfall and Young's step-down max-T p-values, one for each column.

    Each observed statistic is compared with the resampled maximum over its column and all columns
    with smaller observed statistics. The p-values are then made monotone.
    """
    order = statistics[0].argsort(kind="stable")
    sorted_statistics = statistics[:, order]
    step_pvalues = _compute_pvalues(
        np.maximum.accumulate(sorted_statistics, axis=1), sorted_statistics[0]
    )
    adjusted_pvalues = np.empty(len(order))
    adjusted_pvalues[order] = np.maximum.accumulate(step_pvalues[::-1])[::-1]
    return adjusted_pvalues
