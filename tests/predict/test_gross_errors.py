"""Gross errors in numeric columns."""

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs
from catsmooth.io.encoding.training import read_observations
from catsmooth.predict.outlier_detection.robust_column import RobustColumn

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(50, 5, size),
    "lognormal": lambda rng, size: rng.lognormal(0, 1.5, size).round(3),
    "counts": lambda rng, size: rng.poisson(1.5, size).astype(float),
    "zero-inflated": lambda rng, size: (
        rng.lognormal(5, 0.5, size) * (rng.random(size) < 0.1)
    ).round(2),
    "censored": lambda rng, size: np.minimum(rng.normal(90, 10, size), 100).round(1),
    "bimodal": lambda rng, size: rng.normal(30 * (rng.random(size) < 0.2), 1),
}


def fit_robust_column(values):
    return RobustColumn(read_observations({"x": values}, numeric=["x"]).schema.bins[0])


def simulate_houses(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    size = rng.integers(3, size=row_count)
    price = rng.lognormal(11 + 0.4 * size, 0.2).round(-2)
    return pd.DataFrame(
        {"size": size, "garden": rng.random(row_count) < 0.2 + 0.3 * size, "price": price}
    )


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("sign", [1, -1])
def test_only_gross_errors_have_large_tail_log_ratios(distribution, sign):
    rng = np.random.default_rng(0)
    for _ in range(10):
        values, new_values = (sign * DISTRIBUTIONS[distribution](rng, size) for size in (500, 2000))
        clean_column, extreme_value = fit_robust_column(values), sign * np.abs(values).max()
        assert (clean_column.compute_tail_log_ratios(new_values) > 5).mean() < 0.02
        values[:2] = 100 * extreme_value, 300 * extreme_value
        column = fit_robust_column(values)
        log_ratios = column.compute_tail_log_ratios(values)
        assert log_ratios[:2].min() > max(4, log_ratios[2:].max())
        increasing_errors = extreme_value * np.geomspace(2, 1e6, 50)
        assert (np.diff(column.compute_tail_log_ratios(increasing_errors)) > 0).all()


def test_value_between_two_modes_has_large_tail_log_ratio():
    column = fit_robust_column(DISTRIBUTIONS["bimodal"](np.random.default_rng(0), 1000))
    between_modes, at_mode, missing = column.compute_tail_log_ratios(np.array([15, 30, np.nan]))
    assert between_modes > 4
    assert at_mode < 1
    assert missing == 0


def test_robust_bin_means_are_exact_without_gross_errors():
    column = fit_robust_column(simulate_houses()["price"].to_numpy())
    assert np.array_equal(column.compute_bin_means(), column.bins.means)


@pytest.mark.parametrize("error_rows", [[5], [5, 6, 7]], ids=["one", "three"])
def test_outlier_score_falls_with_error_size_without_masking(error_rows):
    frame, new_rows, scores = simulate_houses(), simulate_houses(100, seed=1), []
    for factor in (10, 100, 10_000):
        corrupted = frame.copy()
        corrupted.loc[error_rows, "price"] *= factor
        detector = cs.OutlierDetector(contamination=0.02).fit(corrupted)
        assert sorted(detector.training_scores_.argsort()[: len(error_rows)]) == error_rows
        assert detector.explain(corrupted.loc[error_rows], top=1).column == ["price"] * len(
            error_rows
        )
        assert (detector.predict(new_rows.assign(price=100 * new_rows["price"])) == -1).all()
        scores.append(detector.training_scores_[error_rows])
    assert (np.diff(scores, axis=0) < 0).all()


def test_gross_error_inside_the_expected_bin_is_detected():
    rng = np.random.default_rng(0)
    length = rng.normal(50, 5, 500)
    frame = pd.DataFrame({"length": length, "width": length / 2 + rng.normal(0, 0.1, 500)})
    frame.loc[length.argmax(), "width"] *= 3
    assert cs.OutlierDetector().fit(frame).training_scores_.argmin() == length.argmax()


def test_gross_error_does_not_bias_imputed_numbers():
    frame, query = simulate_houses(), pd.DataFrame({"size": [0, 1, 2], "price": np.nan})
    expected = cs.fit(frame).impute(query)["price"].to_numpy()
    frame.loc[5, "price"] *= 1000
    assert cs.fit(frame).impute(query)["price"].to_numpy() == pytest.approx(expected, rel=0.03)


def test_point_masses_do_not_inflate_tail_log_ratios_of_nearby_values():
    rng = np.random.default_rng(0)
    repeated_values = np.repeat(np.arange(1, 9) * np.pi, 35)
    values = np.concatenate([repeated_values, rng.uniform(0, 28, 120), rng.uniform(30, 60, 2000)])
    assert fit_robust_column(values).compute_tail_log_ratios(values).max() < 5
