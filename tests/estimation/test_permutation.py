"""The components of the permutation tests, each against its definition."""

from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
from scipy import stats

from catsmooth.data.independence_data import IndependenceData, VariableSet
from catsmooth.data.schema import Variable
from catsmooth.estimation.hypothesis.features import ColumnFeatures, compute_principal_components
from catsmooth.estimation.hypothesis.permutation import PermutationSampler
from catsmooth.estimation.hypothesis.resampling import (
    _adjust_step_down,
    _remove_skewness,
    _standardize_columns,
)
from catsmooth.estimation.hypothesis.statistics import DependenceStatistics, SideScores
from catsmooth.estimation.hypothesis.tuning import TUNING
from catsmooth.estimation.hypothesis.wild_bootstrap import WildBootstrapSampler


def build_side(codes, ordered=False):
    sizes = codes.max(axis=0) + 1
    return VariableSet(
        [Variable(index, tuple(range(size)), ordered) for index, size in enumerate(sizes)], codes
    )


def compute_statistics(a, b, counts, **options):
    """Return the observed pair statistics, the kernel statistics and their evaluator."""
    (a, a_cell), (b, b_cell) = a.deduplicate_rows(), b.deduplicate_rows()
    scores = SideScores.from_side(b, np.bincount(b_cell, counts))
    sampler = PermutationSampler(a_cell, b_cell, np.zeros(len(counts), int), counts, scores.values)
    rng = np.random.default_rng(0)
    statistics = DependenceStatistics(
        a, np.bincount(a_cell, counts), len(a.variables), scores, rng, **options
    )
    pairs, kernels = statistics(sampler.observed[:, None])
    return pairs[0], kernels[0], statistics


@pytest.mark.parametrize("is_hypergeometric", [False, True])
def test_drawn_tables_follow_exact_stratified_permutation_distribution(is_hypergeometric):
    first, second = np.array([0, 0, 1, 2, 2, 3, 4, 4]), np.array([0, 1, 1, 2, 0, 0, 1, 0])
    stratum, scores = (first > 2).astype(int), np.array([[1.0], [10], [100]], np.float32)
    orders = product(permutations(second[:5]), permutations(second[5:]))
    exact_counts = Counter(tuple(np.bincount(first, scores[[*a, *b], 0])) for a, b in orders)
    cost = 0 if is_hypergeometric else 99
    sampler = PermutationSampler(
        first, second, stratum, np.ones(8), scores, hypergeometric_cost=cost
    )
    assert sampler.is_hypergeometric == is_hypergeometric
    mean = np.average(list(exact_counts), axis=0, weights=list(exact_counts.values()))
    np.testing.assert_allclose(sampler.expected[:, 0], mean)
    sums = sampler.draw_tables(7200, np.random.default_rng(0))[..., 0] + sampler.expected
    drawn_counts = Counter(map(tuple, sums.round().T))
    assert set(drawn_counts) == set(exact_counts)
    actual_counts = [drawn_counts[key] for key in exact_counts]
    expected_counts = [10 * count for count in exact_counts.values()]
    assert stats.chisquare(actual_counts, expected_counts).pvalue > 0.01


def test_wild_bootstrap_draws_are_signed_sums_of_centered_cluster_terms():
    rng = np.random.default_rng(0)
    first, second, cluster = rng.integers(0, [4, 3, 3], (60, 3)).T
    stratum, weights, scores = first // 2, rng.gamma(2, size=60), rng.normal(size=(3, 2))
    sides = build_side(first[:, None]), build_side(second[:, None])
    rows = IndependenceData(*sides, None, stratum, np.ones(60), weights, cluster + 1)
    observed, terms = np.zeros((4, 2)), np.zeros((3, 4, 2))
    indicators, row_scores = np.eye(4)[first], scores[second]
    for stratum_index, cluster_index in product(range(2), range(3)):
        stratum_mask = stratum == stratum_index
        cluster_mask = stratum_mask & (cluster == cluster_index)
        stratum_weights = weights[stratum_mask]
        x = indicators[cluster_mask] - np.average(indicators[stratum_mask], 0, stratum_weights)
        y = row_scores[cluster_mask] - np.average(row_scores[stratum_mask], 0, stratum_weights)
        observed += x.T * weights[cluster_mask] @ y
        leverage = weights[cluster_mask].sum() / stratum_weights.sum()
        y += np.average(y, 0, weights[cluster_mask]) * ((1 - leverage) ** -0.5 - 1)
        terms[cluster_index] += x.T * weights[cluster_mask] @ y
    sampler = WildBootstrapSampler(first, second, rows, scores.astype(np.float32))
    np.testing.assert_allclose(sampler.observed, observed, atol=1e-4)
    exact = np.tensordot(list(product([-1, 1], repeat=3)), terms, 1)
    draws = sampler.draw_tables(200, rng).swapaxes(0, 1)
    matches = np.abs(draws[:, None] - exact).max(axis=(2, 3)) < 1e-4
    assert matches.any(axis=1).all()
    assert matches.sum(axis=0).min() > 10


def test_draws_without_clusters_have_the_design_variance_under_informative_weights():
    rng = np.random.default_rng(0)
    first, second = (rng.random((2, 4000)) < [[0.3], [0.4]]).astype(int)
    is_oversampled = first * second == 1
    sampled_mask = is_oversampled | (rng.random(4000) < 0.3)
    first, second = first[sampled_mask], second[sampled_mask]
    weights = np.where(is_oversampled, 0.3, 1)[sampled_mask]
    zeros = np.zeros(len(first), int)
    sides = build_side(first[:, None]), build_side(second[:, None])
    rows = IndependenceData(*sides, None, zeros, np.ones(len(first)), weights, zeros)
    binary_side = build_side(np.arange(2)[:, None])
    scores = SideScores.from_side(binary_side, np.bincount(second, weights))
    statistics = DependenceStatistics(binary_side, np.bincount(first, weights), 1, scores, rng)
    sampler = WildBootstrapSampler(first, second, rows, scores.values)
    tables = np.hstack([sampler.observed[:, None], sampler.draw_tables(5000, rng)])
    pairs, kernels = statistics(tables)
    sampler.rescale_draws(statistics, pairs, kernels)
    terms = weights * np.prod([x - np.average(x, weights=weights) for x in (first, second)], axis=0)
    wald_statistic = terms.sum() ** 2 / (terms @ terms)
    assert pairs[0, 0] / pairs[1:].mean() == pytest.approx(wald_statistic, rel=0.1)


def test_nominal_pair_statistic_equals_pearson_chi_square():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, [2, 5, 3], (200, 3)), rng.integers(0, [4, 2], (200, 2))
    counts = rng.integers(1000, 9000, 200).astype(float)
    expected = [
        stats.chi2_contingency(
            np.histogram2d(x, y, [x.max() + 1, y.max() + 1], weights=counts)[0], correction=False
        ).statistic
        for x in a.T
        for y in b.T
    ]
    actual = compute_statistics(build_side(a), build_side(b), counts)[0] / counts.sum()
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_ordinal_pair_statistic_equals_anderson_darling():
    table = np.array([[5, 9, 4, 1, 2], [2, 4, 8, 6, 1]]) * 1e4
    sample, level = np.indices(table.shape).reshape(2, -1, 1)
    proportions, total = table.sum(axis=0) / table.sum(), table.sum()
    cdf = proportions.cumsum()[:-1]
    cdf_difference = np.subtract(*(table.cumsum(axis=1) / table.sum(axis=1, keepdims=True)))[:-1]
    terms = cdf_difference**2 / (cdf * (1 - cdf)) * (proportions[:-1] + proportions[1:])
    sides = build_side(level, ordered=True), build_side(sample)
    actual = compute_statistics(*sides, table.ravel())[0] / total
    assert actual == pytest.approx(table.sum(axis=1).prod() / total * terms.sum(), 1e-3)


def test_missing_ordinal_level_has_mean_features_and_an_indicator():
    codes = np.arange(5)[:, None]
    columns = ColumnFeatures([Variable("x", (1, 2, 3, 4, None), True)], codes, np.ones(5))
    features = columns(codes)
    np.testing.assert_allclose(features[4, :3], features[:4, :3].mean(axis=0), 1e-6)
    assert features[:, 3].tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(("row_count", "tolerance"), [(300, 0.005), (2500, 0.1)])
@pytest.mark.parametrize("is_cached", [True, False])
def test_kernel_statistic_equals_maximum_mean_discrepancy(row_count, tolerance, is_cached):
    """The statistic is exact if every row is a landmark, and otherwise approximate."""
    rng = np.random.default_rng(1)
    codes, sample = rng.integers(0, 3, (row_count, 8)), np.arange(row_count) % 2
    codes[::6, 0] = codes[::6, 1]
    _, kernel_statistics, statistics = compute_statistics(
        build_side(codes),
        build_side(sample[:, None]),
        np.ones(row_count),
        max_cached_values=2**25 * is_cached,
    )
    assert statistics.is_cached == is_cached
    hamming_distances = sum(column[:, None] != column for column in codes.T)
    signs = 2.0 * sample - 1
    for value, decay in zip(kernel_statistics, TUNING.decay_rates, strict=True):
        kernel = np.exp(-2 * decay * hamming_distances / statistics.kernel.distance_scale)
        assert value == pytest.approx(signs @ kernel @ signs, rel=tolerance + 5 / row_count)


def test_principal_components_reconstruct_centered_kernel():
    codes, weights = np.indices((3, 4)).reshape(2, -1).T, np.arange(1.0, 13)
    proportions, distance = weights / weights.sum(), 2.0 * (codes[:, None] != codes).sum(axis=2)
    distance_scale = np.sqrt(
        proportions @ distance**2 @ proportions - (proportions @ distance @ proportions) ** 2
    )
    centering = np.eye(12) - proportions
    components = centering @ compute_principal_components(*build_side(codes), weights, 20)
    kernel = centering @ np.exp(-TUNING.decay_rates[0] * distance / distance_scale) @ centering.T
    np.testing.assert_allclose(components @ components.T, kernel, atol=1e-4)


def test_skewness_removal_gives_normal_upper_quantiles():
    values = np.random.default_rng(0).chisquare([1, 5, 200], (40_000, 3))
    quantiles = np.quantile(_remove_skewness(_standardize_columns(values)), 0.995, axis=0)
    np.testing.assert_allclose(quantiles, stats.norm.ppf(0.995), atol=0.12)


def test_step_down_adjustment_uses_maximum_of_remaining_columns():
    scores = np.array([[3.0, 1, 2], [4, 0, 0], [2.5, 0, 0], [0, 1, 0], [0, 1.5, 0]])
    np.testing.assert_allclose(_adjust_step_down(scores), [0.4, 0.6, 0.4])
