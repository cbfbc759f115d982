"""Means of numeric columns, their contrasts, and the design-based standard errors of both."""

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs


def simulate_skewed_survey(row_count, seed=0):
    """Return data whose two small groups both fall in the highest bin, and differ sixfold."""
    rng = np.random.default_rng(seed)
    group = rng.choice(3, row_count, p=[0.94, 0.03, 0.03])
    level = rng.lognormal(np.array([0, 3, 4.8])[group], 0.5)
    weight, cluster = rng.uniform(1, 4, row_count).round(1), rng.integers(40, size=row_count)
    return pd.DataFrame({"group": group, "level": level, "weight": weight, "cluster": cluster})


def compute_weighted_means(data):
    totals = data.assign(level=data.level * data.weight).groupby("group").sum()
    return (totals.level / totals.weight).to_numpy()


@pytest.mark.parametrize(
    "options",
    [{}, {"clusters": "cluster"}, {"bins": {"level": 3}}, {"bandwidth": 0}, {"missing": "unknown"}],
    ids=str,
)
def test_group_means_within_one_bin_stay_distinct(options, tmp_path):
    data = simulate_skewed_survey(4000)
    data.loc[:99, "level"] = np.nan
    cs.fit(data, ["group", "level"], weights="weight", **options).save(tmp_path / "model")
    mean = cs.load(tmp_path / "model").mean("level", by="group")
    expected = compute_weighted_means(data[100:])
    np.testing.assert_allclose(mean.raw, expected)
    np.testing.assert_allclose(mean.estimate, expected, rtol=0.12)
    assert ((mean.lower > 0) & (mean.lower < expected) & (expected < mean.upper)).all()


def test_direct_mean_is_exact_under_gaussian_kernel_and_from_file(tmp_path):
    data = simulate_skewed_survey(300)
    data.to_csv(tmp_path / "data.csv", index=False)
    for source, bandwidth in ((data, "shared"), (tmp_path / "data.csv", "auto")):
        estimate = cs.fit(source, ["group", "level"], weights="weight", bandwidth=bandwidth)
        np.testing.assert_allclose(
            estimate.mean("level", by="group").raw, compute_weighted_means(data)
        )


@pytest.mark.parametrize("between_group_deviation", [0, 0.5])
def test_small_subgroup_means_reduce_error_and_cover(between_group_deviation):
    rng, metrics = np.random.default_rng(0), []
    for _ in range(10):
        log_means, group = rng.normal(0, between_group_deviation, 30), rng.integers(30, size=450)
        data = {"group": group.astype(str), "pay": rng.lognormal(log_means[group], 0.8)}
        mean = cs.fit(data).mean("pay", by="group")
        truth = np.exp(log_means + 0.8**2 / 2)
        covered_mask = (mean.lower <= truth) & (truth <= mean.upper)
        errors = [np.mean((values - truth) ** 2) for values in (mean.estimate, mean.raw)]
        metrics.append([covered_mask.mean(), *errors])
    coverage, error, direct_error = np.mean(metrics, axis=0)
    assert coverage > 0.9
    assert error < (0.95 if between_group_deviation else 0.3) * direct_error


@pytest.mark.parametrize("design", ["clusters", "strata"])
def test_direct_standard_errors_equal_taylor_linearization(design):
    data = simulate_skewed_survey(1500).assign(stratum=0)
    psus = data.cluster if design == "clusters" else data.index
    options = {design: "cluster" if design == "clusters" else "stratum"}
    estimate = cs.fit(data, ["group", "level"], weights="weight", **options)
    means = compute_weighted_means(data)
    group_weights = pd.get_dummies(data.group).mul(data.weight, axis=0)
    influence = group_weights.mul(data.level - means[data.group], axis=0) / group_weights.sum()
    totals = influence.groupby(psus).sum().to_numpy()
    covariance = len(totals) * np.cov(totals.T)
    result = estimate.mean("level", by="group")
    np.testing.assert_allclose(result.raw_error, np.sqrt(covariance.diagonal()), rtol=2e-3)
    assert list(result.to_pandas())[-1] == "raw_error"
    for measure, derivatives in (("difference", np.ones(3)), ("ratio", 1 / means)):
        contrast = estimate.contrast("level", between={"group": [2, 0]}, measure=measure)
        gradient = derivatives * [-1, 0, 1]
        assert contrast.raw_error[0] ** 2 == pytest.approx(gradient @ covariance @ gradient, 4e-3)


def test_mean_of_indicator_has_same_direct_standard_error_as_table():
    data = simulate_skewed_survey(800).assign(high=lambda frame: frame.level > 1.2)
    estimate = cs.fit(data, ["group", "high"], weights="weight", clusters="cluster")
    table = estimate.table("high", by="group")
    np.testing.assert_allclose(
        estimate.mean("high", by="group").raw_error, table.raw_error[1::2], atol=1e-12
    )


def test_contrast_of_means_agrees_with_subgroup_means():
    estimate = cs.fit(simulate_skewed_survey(2000), ["group", "level"], weights="weight")
    mean, between = estimate.mean("level", by="group"), {"group": [2, 1]}
    for measure, compare in (("difference", np.subtract), ("ratio", np.divide)):
        result = estimate.contrast("level", between=between, measure=measure)
        assert result.estimate[0] == pytest.approx(compare(*mean.estimate[:0:-1]), rel=0.02)
        assert result.raw[0] == pytest.approx(compare(*mean.raw[:0:-1]))
        assert result.null < result.lower[0] < result.raw[0] < result.upper[0]
    with pytest.raises(cs.CatsmoothError, match="not defined for the mean of level"):
        estimate.contrast("level", between=between, measure="odds-ratio")
