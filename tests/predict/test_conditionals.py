"""The models of one column given the others: their imputations and tail probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import average_precision_score

import catsmooth as cs
from catsmooth.io.encoding.training import read_observations
from catsmooth.predict.conditional.correction import LinearCorrection, draw_bootstrap_weights
from catsmooth.predict.conditional.linear import MultivariateNormal
from catsmooth.predict.conditional.tails import AsinhTransform
from catsmooth.predict.families import GaussianFamily

COARSE_BINS = {"quantity": 5, "price": 5, "amount": 5}


def simulate_invoices(row_count, seed=0):
    """Return invoices whose amount is quantity times price, with 10% noise."""
    rng = np.random.default_rng(seed)
    quantity, price = rng.lognormal(2, 1, (2, row_count)).round(2)
    amount = (quantity * price * rng.lognormal(0, 0.1, row_count)).round(2)
    shop = rng.choice(list("abc"), row_count)
    return pd.DataFrame({"shop": shop, "quantity": quantity, "price": price, "amount": amount})


def test_fill_missing_equals_conditional_normal():
    rng = np.random.default_rng(0)
    root, mean = rng.normal(size=(6, 6)), rng.normal(size=6)
    covariance = root @ root.T + np.eye(6)
    features = np.where(rng.random((50, 6)) < 0.4, np.nan, rng.normal(size=(50, 6)))
    normal = MultivariateNormal(mean, np.linalg.inv(covariance))
    for row, filled, inflation in zip(features, *normal.fill_missing(features, 2), strict=True):
        observed_mask = ~np.isnan(row) & (np.arange(6) != 2)
        weights = covariance[:, observed_mask] @ np.linalg.inv(
            covariance[np.ix_(observed_mask, observed_mask)]
        )
        np.testing.assert_allclose(filled, mean + weights @ (row - mean)[observed_mask], atol=1e-10)
        variance = (covariance - weights @ covariance[observed_mask])[2, 2]
        assert inflation == pytest.approx(np.sqrt(variance * normal.precision[2, 2]), abs=1e-5)


def test_em_recovers_moments_with_values_missing_at_random():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.8], [0.8, 1]])
    features = rng.multivariate_normal([0, 0], covariance, 20_000)
    features[features[:, 0] > 0.3, 1] = np.nan
    normal = MultivariateNormal.fit(features, np.ones(20_000))
    np.testing.assert_allclose(normal.mean, 0, atol=0.03)
    np.testing.assert_allclose(np.linalg.inv(normal.precision), covariance, atol=0.04)


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_bootstrap_coefficients_have_least_squares_mean_and_variance(row_count):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(row_count, 2))
    targets = features[:, 0] + rng.normal(size=row_count)
    rows = read_observations({"x": features[:, 0]}, keep_numbers=True)
    correction = LinearCorrection(
        features,
        GaussianFamily(),
        targets[None],
        np.zeros((1, 1)),
        np.arange(row_count),
        rows.weighted_counts,
        2,
    )
    slopes = [
        correction.fit_coefficients(draw_bootstrap_weights(rows, rng))[0, 0] for _ in range(100)
    ]
    expected = np.linalg.lstsq(features, targets)[0][0]
    assert np.mean(slopes) == pytest.approx(expected, abs=0.4 / row_count**0.5)
    assert np.std(slopes) == pytest.approx(row_count**-0.5, rel=0.25)


def test_bootstrap_weights_are_constant_within_clusters():
    data = {"x": np.arange(40) / 7, "school": np.arange(40) // 5}
    rows = read_observations(data, clusters="school", numeric=["x"], keep_numbers=True)
    weights = draw_bootstrap_weights(rows, np.random.default_rng(0))
    assert len(np.unique(weights.round(9))) == 8
    assert weights.sum() == pytest.approx(40)


@pytest.fixture(scope="module")
def imputed_features():
    """Return 12 replicates of a feature `x`, a target `y` with slope 1, and 10 imputed `x`.

    The probability that `x` is missing increases with `y`.
    """
    rng, replicates = np.random.default_rng(0), []
    for seed in range(12):
        x = rng.normal(size=800)
        y = x + 0.5 * rng.normal(size=800)
        data = {"x": np.where(rng.random(800) < expit(y - 1), np.nan, x), "y": y}
        tables = cs.fit(data, missing="unknown").impute(data, draws=10, random_state=seed)
        replicates.append((x, y, np.array([table["x"] for table in tables])))
    return replicates


def test_multiple_imputation_of_a_feature_preserves_its_slope(imputed_features):
    errors, covered_count = [], 0
    for x, y, imputations in imputed_features:
        fits = [stats.linregress(imputed_x, y) for imputed_x in imputations]
        slopes, *_, standard_errors = np.transpose(fits)
        # Rubin's rules for 10 imputations.
        variance = np.mean(standard_errors**2) + 1.1 * slopes.var(ddof=1)
        errors.append(slopes.mean() - stats.linregress(x, y).slope)
        covered_count += abs(slopes.mean() - 1) < 2.1 * variance**0.5
    assert abs(np.mean(errors)) < 0.012
    assert covered_count >= 10


def test_multiple_imputation_intervals_cover_at_nominal_rate(imputed_features):
    """Each block of 20 rows gives a 95% interval for its complete-data mean, 480 in all."""
    is_covered = []
    for x, _, imputations in imputed_features:
        errors = (imputations - x).reshape(10, 40, 20).mean(axis=2)
        half_widths = stats.t.ppf(0.975, 9) * np.sqrt(1.1 * errors.var(axis=0, ddof=1))
        is_covered.append(np.abs(errors.mean(axis=0)) <= half_widths)
    assert 0.92 < np.mean(is_covered) < 0.98


@pytest.mark.parametrize(
    ("level_count", "column_count"), [(2, 8), (4, 12)], ids=["log-linear", "autoregressive"]
)
def test_imputed_labels_preserve_a_weak_association_and_its_variance(level_count, column_count):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=400)
    y = rng.random(400) < 0.42 + 0.16 * x
    rows = np.column_stack([y, x, rng.integers(level_count, size=(400, column_count))]).astype(
        float
    )
    query = np.tile(rows, (5, 1))
    query[:, 0] = np.nan
    imputations = cs.fit(rows).impute(query, draws=40)
    differences = [stats.linregress(table[:, 1], table[:, 0]).slope for table in imputations]
    observed = stats.linregress(x, y)
    assert np.mean(differences) == pytest.approx(observed.slope, abs=0.022)
    assert np.std(differences) == pytest.approx(observed.stderr, rel=0.35)


def test_imputation_error_is_smaller_than_bin_width():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=900), rng.integers(2, size=900)
    y = np.where(group, 2 * x, np.sin(2 * x)) + 0.05 * rng.normal(size=900)
    frame = pd.DataFrame({"x": x, "group": group, "y": y})
    imputed = cs.KernelImputer().fit_transform(frame.assign(y=frame["y"][:700]))
    assert np.sqrt(np.mean((imputed["y"] - y)[700:] ** 2)) < 0.09


def test_jointly_missing_numbers_are_sampled_jointly():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    estimate = cs.fit({"x": x, "y": x + 0.1 * rng.normal(size=500)})
    samples = np.vstack(estimate.impute(np.full((300, 2), np.nan), draws=5))
    assert samples[:, 0].std() == pytest.approx(1, abs=0.15)
    assert np.diff(samples).std() == pytest.approx(0.1, abs=0.025)


def test_incomplete_training_rows_do_not_inflate_imputation_variance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    data = {
        "x": np.where(rng.random(1000) < 0.2, np.nan, x),
        "y": x**2 + 0.2 * rng.normal(size=1000),
    }
    query = np.column_stack([rng.uniform(0.7, 1.5, 300), np.full(300, np.nan)])
    samples = np.vstack(cs.fit(data, missing="unknown").impute(query, draws=5))
    assert np.std(samples[:, 1] - samples[:, 0] ** 2) == pytest.approx(0.2, abs=0.07)


@pytest.mark.parametrize("columns", [["visits"], ["visits", "group"]])
def test_skewed_count_is_imputed_with_its_mean_and_integer_draws(columns):
    rng = np.random.default_rng(0)
    visits = rng.negative_binomial(0.1, 0.2, 2000).astype(float)
    frame = pd.DataFrame({"visits": visits, "group": rng.integers(2, size=2000)})[columns]
    estimate = cs.fit(frame, numeric=["visits"])
    incomplete_rows = frame.assign(visits=np.nan)
    assert estimate.impute(incomplete_rows)["visits"].mean() == pytest.approx(
        visits.mean(), abs=0.03
    )
    samples = pd.concat(estimate.impute(incomplete_rows, draws=5))["visits"]
    assert samples.min() == 0
    assert not (samples % 1).any()
    assert samples.mean() == pytest.approx(visits.mean(), abs=0.08)


def test_all_missing_integer_column_keeps_its_dtype():
    visits = np.random.default_rng(0).negative_binomial(0.1, 0.2, 500)
    incomplete_rows = pd.DataFrame({"visits": pd.array([None, None], "Int64")})
    imputed = cs.fit({"visits": visits}, numeric=True).impute(incomplete_rows)
    assert imputed.dtypes.equals(incomplete_rows.dtypes)


def test_date_is_imputed_and_explained_from_a_related_date():
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=400), "D")
    delays = pd.to_timedelta(rng.integers(2, 5, size=400), "D")
    estimate = cs.fit(pd.DataFrame({"ordered": ordered, "shipped": ordered + delays}))
    row = pd.DataFrame({"ordered": pd.to_datetime(["2024-05-01"]), "shipped": pd.NaT})
    assert estimate.impute(row)["shipped"][0] == pd.Timestamp("2024-05-04")
    explanation = estimate.explain(row.assign(shipped=pd.Timestamp("2024-06-01"))).to_pandas()
    assert explanation.set_index("column")["expected"]["shipped"] == pd.Timestamp("2024-05-04")


def test_imputed_number_never_falls_in_a_structural_zero():
    rng = np.random.default_rng(0)
    shift = rng.choice(["day", "night"], 400)
    day, night = rng.uniform(8, 16, 400), (rng.uniform(16, 32, 400) % 24)
    frame = pd.DataFrame({"shift": shift, "hour": np.where(shift == "day", day, night)})
    impossible = [{"shift": "night", "hour": "8 to <16"}]
    estimate = cs.fit(frame, bins={"hour": [0, 8, 16, 24]}, impossible=impossible)
    incomplete_rows = frame[shift == "night"].assign(hour=np.nan)
    for imputed in [estimate.impute(incomplete_rows), *estimate.impute(incomplete_rows, draws=3)]:
        assert not imputed["hour"].between(8, 16, inclusive="left").any()


def test_asinh_transform_applies_only_to_skewed_columns():
    rng = np.random.default_rng(0)
    assert AsinhTransform.fit(rng.normal(50, 5, 500), np.ones(500)).scale == 0
    values = rng.lognormal(3, 1, 500)
    transform = AsinhTransform.fit(values, np.ones(500))
    assert abs(stats.skew(transform.apply(values))) < 0.5
    np.testing.assert_allclose(transform.invert(transform.apply(values)), values)


# Coarse bins make a fit faster, so only the smallest error uses the default bins.
@pytest.mark.parametrize(("factor", "bins"), [(100, COARSE_BINS), (3, None), (0.01, COARSE_BINS)])
def test_values_inconsistent_with_related_columns_are_detected(factor, bins):
    frame = simulate_invoices(600)
    frame.loc[:17, "amount"] *= factor
    detector = cs.OutlierDetector(bins=bins).fit(frame)
    assert average_precision_score(frame.index < 18, -detector.training_scores_) > 0.95
    explanation = detector.explain(frame[:18], top=4).to_pandas().query("column == 'amount'")
    assert explanation["probability"].max() < 1e-4
    assert (explanation["expected_probability"] == 1).all()
    ratios = explanation["expected"] / (explanation["value"] / factor)
    assert np.median(ratios) == pytest.approx(1, abs=0.1)


def test_tail_probabilities_are_uniform_for_training_and_new_rows():
    frame = simulate_invoices(2000)
    estimate = cs.fit(frame[:1000])
    for rows in (frame[:1000], frame[1000:]):
        explanation = estimate.explain(rows, top=4).to_pandas().query("column == 'amount'")
        proportions = [(explanation["probability"] < level).mean() for level in (0.01, 0.1, 0.5)]
        np.testing.assert_allclose(proportions, [0.01, 0.1, 0.5], atol=0.012, rtol=0.2)


def test_large_point_mass_is_scored_by_its_probability():
    rng = np.random.default_rng(0)
    claims = rng.lognormal(6, 0.5, 1000).round(2) * (rng.random(1000) < 0.3)
    estimate = cs.fit({"claim": claims, "plan": rng.integers(2, size=1000)})
    zero, typical, gross_error = estimate.explain({"claim": [0, 400, 40_000]}, top=1).probability
    assert zero == pytest.approx(0.7, abs=0.04)
    assert typical > 0.8
    assert gross_error < 1e-4


def test_outlier_score_falls_with_distance_beyond_numeric_levels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"bedrooms": rng.integers(1, 5, 300), "garden": rng.random(300) < 0.5})
    frame.loc[:1, "bedrooms"] = 300, 6
    detector = cs.OutlierDetector().fit(frame)
    far, near = detector.training_scores_[:2]
    new_far, new_near = detector.score_samples(frame[:2].assign(bedrooms=[200, 5]))
    assert far < near - 8
    assert new_far < new_near - 8


def test_loaded_model_gives_identical_imputations_and_explanations(tmp_path):
    frame = simulate_invoices(200)[["quantity", "amount"]]
    incomplete = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    estimate = cs.fit(incomplete, missing="unknown")
    estimate.save(tmp_path / "invoices.model")
    loaded = cs.load(tmp_path / "invoices.model")
    # `loaded` explains before it imputes, and `estimate` after. The order must not matter.
    explanation = loaded.explain(frame)
    for draws in (None, 2):
        np.testing.assert_allclose(
            loaded.impute(incomplete, draws), estimate.impute(incomplete, draws)
        )
    np.testing.assert_allclose(explanation.probability, estimate.explain(frame).probability)
