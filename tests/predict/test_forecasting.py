"""Dates as features, and predictions beyond the training range."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import catsmooth as cs
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.extrapolation import TrainingRanges
from catsmooth.predict.tuning import TUNING

TIME = np.arange(600.0)
BOUNDED_SERIES = {
    "three periods": 10 + np.sin(TIME / 30),
    "one period": 10 + np.sin(TIME / 95),
    "many periods": 10 + np.sin(TIME / 8),
    "step": 9 + 2 * (TIME > 250),
    "saturating": 11 - 2 * np.exp(-TIME / 60),
}


@pytest.mark.parametrize("name", BOUNDED_SERIES)
def test_forecast_of_bounded_series_is_bounded_with_widening_intervals(name):
    values = BOUNDED_SERIES[name] + np.random.default_rng(0).normal(0, 0.1, 600)
    model = cs.KernelRegressor(numeric=[0]).fit(TIME[:, None], values)
    future = [[599], [700], [900], [9000]]
    assert (np.abs(model.predict(future) - 10) < 1.4).all()
    widths = np.ptp(model.predict_interval(future), axis=1)
    assert (np.diff(widths) > 0).all()
    assert widths[2] > 2 * widths[0]


def test_intervals_cover_the_continuation_of_an_oscillation():
    time = np.arange(900.0)[:, None]
    values = np.sin(time[:, 0] / 30) + np.random.default_rng(0).normal(0, 0.1, 900)
    model = cs.KernelRegressor(numeric=[0]).fit(time[:600], values[:600])
    lower, upper = model.predict_interval(time[600:]).T
    assert np.mean((lower <= values[600:]) & (values[600:] <= upper)) > 0.9


def test_linear_trend_is_extrapolated_per_group_in_both_directions():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(0, 10, 800), "group": rng.choice(["up", "down"], 800)})
    y = np.where(X["group"] == "up", 2, -1) * X["x"] + rng.normal(0, 0.2, 800)
    query = pd.DataFrame({"x": [13.0, 13, -3, -3], "group": ["up", "down"] * 2})
    actual = cs.KernelRegressor().fit(X, y).predict(query)
    np.testing.assert_allclose(actual, [26, -13, -6, 3], atol=1)


def test_classifier_is_not_overconfident_beyond_the_training_range():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, (3000, 1))
    model = cs.KernelClassifier().fit(x, rng.random(3000) < 0.5 + 0.3 * np.sin(x[:, 0]))
    assert (np.abs(model.predict_proba([[-10], [25], [40]]) - 0.5) < 0.4).all()


@pytest.mark.parametrize("convert", [lambda dates: dates, lambda dates: dates.strftime("%Y-%m-%d")])
def test_date_feature_extrapolates_a_linear_trend(convert):
    X = pd.DataFrame({"date": convert(pd.date_range("2024-01-01", periods=101))})
    y = np.arange(100) + np.random.default_rng(0).normal(0, 0.5, 100)
    assert cs.KernelRegressor().fit(X[:100], y).predict(X[100:])[0] == pytest.approx(100, abs=1)


def test_seasonal_and_weekday_effects_are_forecast(tmp_path):
    dates = pd.date_range("2021-01-01", periods=1300)
    mean = (
        np.arange(1300) / 200
        + 3 * np.sin(dates.day_of_year.to_numpy() / 58.1)
        + 2 * (dates.day_of_week > 4)
    )
    X, y = pd.DataFrame({"date": dates}), mean + np.random.default_rng(0).normal(0, 0.3, 1300)
    model = cs.KernelRegressor().fit(X[:1100], y[:1100])
    assert np.sqrt(np.mean((model.predict(X[1100:]) - mean[1100:]) ** 2)) < 0.35
    assert list(model.bandwidth_) == ["date"]
    assert model.irrelevant_ == []
    assert model.explain(X[:3]).rows.shape == (3, 5)
    model.save(tmp_path / "sales.model")
    query = X[1100:].mask(np.arange(200)[:, None] == 3)
    expected = model.predict_interval(query)
    np.testing.assert_allclose(cs.load(tmp_path / "sales.model").predict_interval(query), expected)


def test_independent_daily_effects_are_recovered():
    rng = np.random.default_rng(0)
    day, effects = np.repeat(np.arange(200), 8), rng.normal(size=200)
    X = pd.DataFrame({"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")})
    model = cs.KernelRegressor().fit(X, effects[day] + rng.normal(0, 0.3, 1600))
    assert np.sqrt(np.mean((model.predict(X) - effects[day]) ** 2)) < 0.15


def test_classifier_uses_time_of_day():
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(0, 86_400 * 60, 900))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    X, is_night = pd.DataFrame({"time": times}), times.hour < 6
    X.loc[::50, "time"] = None
    assert cs.KernelClassifier().fit(X[:700], is_night[:700]).score(X[700:], is_night[700:]) > 0.96


def test_extrapolated_slope_is_shrunk_by_its_standard_error():
    def compute_scores(x):
        return x + x**2 + 0.2 * np.cos(25 * x)

    def compute_shrunk_slope(x):
        fit = stats.linregress(x, compute_scores(x))
        variance = fit.stderr**2 * (len(x) - 2) / TUNING.profile_effective_size
        return fit.slope * (1 - variance / fit.slope**2)

    grid = np.linspace(0, 1, TUNING.profile_point_count)
    slope = min(compute_shrunk_slope(grid), compute_shrunk_slope(grid[len(grid) // 2 :]))
    query = Query(np.zeros((2, 1), int), np.array([[1.5], [4.0]]))
    ranges = TrainingRanges.from_values(grid[:, None])
    result = ranges.extrapolate(lambda rows: compute_scores(rows.numbers.T), query)
    # The trend continues for at most one range width.
    assert result.scores[0] == pytest.approx(compute_scores(1) + slope * np.array([0.5, 1]))
    assert result.distance == pytest.approx([0.5, 3])


def test_interval_widens_with_distance_even_if_the_fit_is_constant():
    """With an uninformative feature, the error scale is `sqrt(1 + distance^2)` times as large."""
    rng = np.random.default_rng(0)
    model = cs.KernelRegressor().fit(np.linspace(0, 1, 200)[:, None], rng.normal(size=200))
    widths = np.ptp(model.predict_interval([[1.0], [2.0], [4.0]]), axis=1)
    assert widths / widths[0] == pytest.approx(np.hypot(1, [0, 1, 3]), rel=0.05)
