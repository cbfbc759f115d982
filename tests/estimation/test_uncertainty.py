"""The terms of standard errors and intervals, each against its formula or a simulated truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import catsmooth as cs
from catsmooth.data.design_effects import estimate_design_effects
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.quasi_counts import compute_quasi_counts
from catsmooth.io.encoding.training import read_observations

EVENT = {"y": True}


def test_clustered_design_effect_equals_kish_formula():
    rng, correlation = np.random.default_rng(0), 0.2
    cluster = np.arange(1000).repeat([20] * 500 + [5] * 500)
    # A beta distribution has the intraclass correlation `1 / (a + b + 1)`.
    y = rng.random(len(cluster)) < rng.beta(2, 2, 1000)[cluster]
    observations = read_observations({"group": cluster >= 500, "y": y}, clusters=cluster)
    group, outcome = observations.codes[ObservationGroups.from_observations(observations).row].T
    actual = estimate_design_effects(observations, group.astype(np.intp), 2, [outcome * 1.0])
    assert_allclose(actual, 1 + correlation * np.array([19, 4]), rtol=0.1)


def test_quasi_counts_sum_to_kish_effective_size():
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 0.8, 4000)
    observations = read_observations(rng.integers(2, size=4000), weights=weights)
    cell_index = observations.codes[:, 0].astype(np.intp)
    result = compute_quasi_counts(observations, cell_index, (1, 2), [np.arange(2)])
    assert result.counts.sum() == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=0.03)


@pytest.mark.parametrize("is_numeric", [False, True])
def test_standard_error_follows_each_subgroups_design_variance(is_numeric):
    """Only one subgroup is clustered, which a pooled design effect cannot express."""
    rng, cluster = np.random.default_rng(0), np.arange(200).repeat(20)
    values = rng.normal(rng.normal(size=200)[cluster] * (cluster < 100))
    data = {"group": cluster < 100, "y": values if is_numeric else values > 0}
    result = cs.fit(data, clusters=cluster).mean("y", by="group")
    assert result.raw_error[1] > 2 * result.raw_error[0]
    assert_allclose(result.standard_error[1], result.raw_error[1], rtol=0.15)
    assert result.standard_error[0] < 0.6 * result.standard_error[1]


def test_intervals_use_design_degrees_of_freedom():
    rng, cluster = np.random.default_rng(0), np.arange(6).repeat(50)
    data = {"x": rng.normal(size=300), "y": rng.random(300) < 0.4}
    estimate, t = cs.fit(data, clusters=cluster), stats.t.ppf(0.975, 5)
    model, score = (estimate.mean("x", interval=kind) for kind in ("model", "score"))
    assert_allclose(model.upper - model.lower, 2 * t * model.standard_error)
    assert_allclose(score.upper - score.lower, 2 * t * score.raw_error)
    # Wilson's bounds `p` solve `|raw - p| = t sqrt(p (1 - p) / n)`.
    table = estimate.table(EVENT, interval="score")
    for p in table.lower, table.upper:
        assert_allclose(np.abs(table.raw - p), t * np.sqrt(p * (1 - p) / table.effective_size))


def test_score_interval_of_difference_equals_newcombe_interval():
    estimate = cs.fit_table([[14, 56], [72, 8]])
    contrast = estimate.contrast({1: 1}, between={0: [0, 1]}, interval="score")
    first = stats.binomtest(56, 70).proportion_ci(0.95, "wilson")
    second = stats.binomtest(8, 80).proportion_ci(0.95, "wilson")
    assert_allclose(contrast.lower, 0.7 - np.hypot(0.8 - first.low, second.high - 0.1))
    assert_allclose(contrast.upper, 0.7 + np.hypot(first.high - 0.8, 0.1 - second.low))


@pytest.mark.parametrize("is_numeric", [False, True])
def test_finite_population_adds_variance_of_unsampled_fraction(is_numeric):
    """Sampling half of a population of `N` adds `(1 - 1/2) variance / N` to each variance."""
    rng, areas = np.random.default_rng(0), [f"a{index:02}" for index in range(40)]
    y = rng.normal(size=2000) if is_numeric else rng.random(2000) < 0.5
    estimate = cs.fit({"area": np.repeat(areas, 50), "y": y})
    finite, infinite = (
        estimate.poststratify({"area": dict.fromkeys(areas, size)}).mean("y", by="area")
        for size in (100, 1e9)
    )
    added_variance = np.mean(finite.standard_error**2 - infinite.standard_error**2)
    assert added_variance == pytest.approx(0.5 * y.var() / 100, rel=0.15)


def test_cell_sampling_rates_remove_bias_of_informative_sampling():
    """Oversampled cells have a higher rate, in a pattern that no main effect explains."""
    rng, (row, column) = np.random.default_rng(0), np.indices((20, 20)).reshape(2, -1)
    census = pd.DataFrame({"a": row, "b": column}).map("level {:02}".format)
    is_oversampled = (row + column) % 2
    cell_index = np.arange(400).repeat(rng.poisson(4 + 20 * is_oversampled))
    y = rng.random(len(cell_index)) < 0.3 + 0.2 * is_oversampled[cell_index]
    estimate = cs.fit(census.iloc[cell_index].assign(y=y))
    table = estimate.poststratify(census.assign(n=1e6), counts="n").table(EVENT)
    # The standard error is 0.01, and without the covariate the bias is 0.06.
    assert table.estimate[0] == pytest.approx(0.4, abs=0.03)


def test_response_rates_remove_bias_of_shrinking_toward_frequent_respondents():
    """A quarter of the groups respond rarely, and have a rate of 0.6 instead of 0.4."""
    rng, groups = np.random.default_rng(0), np.repeat([f"g{index:03}" for index in range(300)], 100)
    is_rare_responder = groups < "g075"
    y = rng.random(len(groups)) < np.where(is_rare_responder, 0.6, 0.4)
    is_known = rng.random(len(groups)) < np.where(is_rare_responder, 0.15, 0.9)
    estimate = cs.fit({"group": groups, "y": np.where(is_known, y, None)}, missing="unknown")
    assert estimate.table(EVENT, by="group").estimate[:75].mean() == pytest.approx(0.6, abs=0.04)


def test_benchmarked_standard_errors_follow_delta_method():
    """Benchmarking to a total maps nearly independent rates `x` to `total * x / sum(x)`."""
    data = {"area": list("abcd"), "deaths": [400, 900, 1600, 2500], "people": [1e4] * 4}
    rates = cs.estimate_rates(data, events="deaths", exposure="people", by="area", per=1e4)
    x, total = rates.estimate, 10_000
    jacobian = total / x.sum() * (np.eye(4) - x[:, None] / x.sum())
    expected = np.sqrt(jacobian**2 @ rates.standard_error**2)
    assert_allclose(rates.benchmark(total).standard_error, expected, rtol=0.06)
