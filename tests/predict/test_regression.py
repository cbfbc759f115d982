"""The means, prediction intervals and conditional densities of `KernelRegressor`."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid

import catsmooth as cs

METHODS = ["auto", "local-constant", "local-linear", "conditional"]


def simulate_regression(row_count, seed=0):
    """Return features, the true mean, and a target with skewed noise that grows with `x`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.uniform(0, 3, row_count), "g": rng.choice(list("abc"), row_count)})
    mean = (2 * np.sin(2 * X.x) * (X.g == "a") + X.x).to_numpy()
    return X, mean, mean + 0.1 * np.exp(X.x.to_numpy() * 0.7) * (rng.gamma(4, 0.5, row_count) - 2)


def compute_coverage_mask(model, X, y, confidence=0.9):
    lower, upper = model.predict_interval(X, confidence).T
    return (lower <= y) & (y <= upper)


@pytest.mark.parametrize("method", METHODS)
def test_predicts_mean_with_nominal_coverage_and_survives_reloading(method, tmp_path):
    (X, _, y), (X_test, mean, y_test) = simulate_regression(600), simulate_regression(4000, seed=1)
    model = cs.KernelRegressor(method=method).fit(X, y)
    assert np.sqrt(np.mean((model.predict(X_test) - mean) ** 2)) < (
        0.1 if method == "auto" else 0.17
    )
    assert compute_coverage_mask(model, X_test, y_test).mean() == pytest.approx(0.9, abs=0.03)
    assert compute_coverage_mask(model, X_test, y_test, 0.5).mean() == pytest.approx(0.5, abs=0.05)
    rows, _, labels = model.explain(X_test[:20], top=3)
    np.testing.assert_array_equal(labels, y[rows])
    assert np.abs(X.x.to_numpy()[rows] - X_test[["x"]][:20].to_numpy()).max() < 0.3

    model.save(tmp_path / "model")
    loaded = cs.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.bandwidth_) == (model.get_params(), model.bandwidth_)
    np.testing.assert_array_equal(
        loaded.predict_interval(X_test[:50]), model.predict_interval(X_test[:50])
    )


def test_intervals_adapt_to_heteroscedastic_skewed_noise():
    (X, _, y), (X_test, mean, y_test) = simulate_regression(1000), simulate_regression(6000, seed=1)
    model = cs.KernelRegressor().fit(X, y)
    is_covered = compute_coverage_mask(model, X_test, y_test)
    for region_mask in (X_test.x < 1, X_test.x > 2):
        assert is_covered[region_mask].mean() == pytest.approx(0.9, abs=0.05)
    lower, upper = model.predict_interval(X_test, 0.9).T
    assert np.mean(upper - mean) > 1.2 * np.mean(mean - lower)


def test_unseen_level_widens_the_interval():
    rng = np.random.default_rng(0)
    effects, town = rng.normal(size=100), np.arange(1000) % 100
    X = pd.DataFrame({"town": [f"t{code}" for code in town]})
    model = cs.KernelRegressor().fit(X, effects[town] + rng.normal(0, 0.1, 1000))
    bounds = model.predict_interval(pd.DataFrame({"town": ["t1", "new"]}), 0.9)
    seen_width, unseen_width = np.ptp(bounds, axis=1)
    assert seen_width == pytest.approx(2 * 1.645 * 0.105, rel=0.25)
    assert unseen_width == pytest.approx(2 * 1.645 * effects.std(), rel=0.15)


def test_intervals_cover_in_small_samples():
    coverages = []
    for seed in range(12):
        (X, _, y), (X_test, _, y_test) = (
            simulate_regression(15, seed),
            simulate_regression(200, 100 + seed),
        )
        coverages.append(
            compute_coverage_mask(cs.KernelRegressor().fit(X, y), X_test, y_test).mean()
        )
    assert 0.85 < np.mean(coverages) < 0.97


def test_linear_trend_is_extrapolated():
    x = np.random.default_rng(0).lognormal(size=(200, 1))
    model = cs.KernelRegressor().fit(x, 3 * x[:, 0] + 1)
    queries = np.array([[0.5], [x.max()], [1.5 * x.max()]])
    np.testing.assert_allclose(model.predict(queries), 3 * queries[:, 0] + 1, rtol=0.02)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-100), (0, 1e100), (1e6, 1)])
def test_intervals_are_equivariant_to_shift_and_scale(shift, scale):
    X, _, y = simulate_regression(150)
    expected = cs.KernelRegressor().fit(X, y).predict_interval(X)
    transformed = X.assign(x=shift + scale * X.x)
    actual = cs.KernelRegressor().fit(transformed, shift + scale * y).predict_interval(transformed)
    np.testing.assert_allclose((actual - shift) / scale, expected, atol=0.02)


def test_prediction_is_the_weighted_mean():
    y = np.arange(200) % 2 * 10.0
    model = cs.KernelRegressor().fit([["a"]] * 200, y, sample_weight=np.where(y, 3, 1))
    assert model.predict([["a"]]) == pytest.approx(7.5, abs=0.1)


@pytest.mark.parametrize("row_count", [2, 3, 40])
@pytest.mark.parametrize("is_constant", [False, True])
def test_degenerate_data_gives_finite_intervals(row_count, is_constant):
    X, _, y = simulate_regression(row_count)
    X = X.assign(
        constant=1.5, incomplete=X.x.where(X.index % 2 == 0), extreme=X.x * 1e30 ** (X.index == 0)
    )
    model = cs.KernelRegressor(numeric=["x", "constant", "incomplete", "extreme"])
    model.fit(X, np.full(row_count, 0.1) if is_constant else y)
    queries = pd.concat([X, X.assign(x=1e100, g="new"), X.assign(x=np.nan, constant=-7.0)])
    bounds = model.predict_interval(queries)
    assert np.isfinite(bounds).all()
    assert (np.diff(bounds) >= 0).all()
    if is_constant:
        np.testing.assert_allclose(bounds, 0.1)


def test_conditional_density_integrates_to_one_with_the_predicted_mean():
    X, _, y = simulate_regression(100)
    model, grid = cs.KernelRegressor(method="conditional").fit(X, y), np.linspace(-8, 12, 1500)
    density = np.exp(model.log_density(X.iloc[[0] * len(grid)], grid))
    assert trapezoid(density, grid) == pytest.approx(1)
    assert trapezoid(density * grid, grid) == pytest.approx(model.predict(X[:1])[0])
    assert not hasattr(cs.KernelRegressor(), "log_density")


def test_fixed_bandwidths_give_the_kernel_weighted_mean():
    X, _, y = simulate_regression(50)
    model = cs.KernelRegressor(bandwidth={"x": 0.4, "g": 0.2}).fit(X, y)
    weights = np.exp(-(((X.x - X.x[0]) / 0.4) ** 2) / 2) * np.where(X.g == X.g[0], 1, 0.2)
    assert model.predict(X[:1])[0] == pytest.approx(np.average(y, weights=weights))


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, ["a", "b"] * 10, "KernelClassifier"),
        ({}, [np.nan, 1] * 10, "NaN"),
        ({}, [np.inf, 1] * 10, "infinity"),
        ({"method": "linear"}, range(20), "local-linear"),
        ({"bandwidth": "plugin"}, range(20), "bandwidth"),
        ({"method": "conditional", "bandwidth": 0.5}, range(20), "bandwidth"),
    ],
)
def test_invalid_target_or_options_raise_an_error(options, y, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.KernelRegressor(**options).fit(simulate_regression(20)[0], list(y))


@pytest.mark.parametrize("confidence", [0, 1, 90, np.nan, "high"])
def test_invalid_confidence_raises_an_error(confidence):
    X, _, y = simulate_regression(20)
    with pytest.raises(cs.CatsmoothError, match="confidence"):
        cs.KernelRegressor(bandwidth=0.5).fit(X, y).predict_interval(X, confidence)


def test_default_interval_covers_at_nominal_rate():
    coverages = []
    for seed in range(4):
        X, _, y = simulate_regression(300, seed)
        X_test, _, y_test = simulate_regression(1000, 100 + seed)
        lower, upper = cs.KernelRegressor().fit(X, y).predict_interval(X_test).T
        coverages.append(np.mean((lower <= y_test) & (y_test <= upper)))
    assert np.mean(coverages) == pytest.approx(0.95, abs=0.025)
