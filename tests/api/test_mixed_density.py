"""`fit` with a classical bandwidth selector, on data that have numeric columns."""

import json
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import stats

import catsmooth as cs
from catsmooth.cli import main
from catsmooth.compute.space import Space

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference/np_mixed"
NP_RESULTS = json.loads((REFERENCE_DIRECTORY / "values.json").read_text())
ROWS = pd.read_csv(REFERENCE_DIRECTORY / "rows.csv")[["x1", "kind", "x2", "grade"]]
BANDWIDTH = {"x1": 0.5, "kind": 0.2, "x2": 30.0, "grade": 0.4}
OPTIONS = {"ordered": ["grade"], "bins": {"x1": [2, 3, 4], "x2": [100]}}
FIXED_FIT = cs.fit(ROWS, bandwidth=BANDWIDTH, **OPTIONS)


def compute_level_probabilities(column, size, ordinal_level_count, w):
    """Return each level's probability under each training row's kernel, `(levels, rows)`."""
    codes = ROWS[column].rank(method="dense").astype(int) - 1
    return oracle.build_kernel_matrix(Space((size,), (ordinal_level_count,)), [w])[:, codes]


def compute_bin_probabilities(column, edges):
    """Return each bin's probability under each training row's kernel, `(bins, rows)`."""
    bounds = np.array([-np.inf, *edges, np.inf])[:, None]
    return np.diff(stats.norm.cdf(bounds, ROWS[column], BANDWIDTH[column]), axis=0)


def compute_reflected_cdf(column, point):
    """Return each row's kernel CDF at `point`, with the tails reflected into the column's range."""
    kernel, low, high = stats.norm(ROWS[column], BANDWIDTH[column]), *ROWS[column].quantile([0, 1])
    return kernel.cdf(point) - kernel.cdf(2 * low - point) + kernel.sf(2 * high - point)


ROW_KERNELS = [
    compute_bin_probabilities("x1", [2, 3, 4]),
    compute_level_probabilities("kind", 3, 0, 0.2),
    compute_bin_probabilities("x2", [100]),
    compute_level_probabilities("grade", 4, 4, 0.4),
]
EXPECTED_TABLE = np.einsum("an,bn,cn,dn->abcd", *ROW_KERNELS) / len(ROWS)


@pytest.mark.parametrize(
    ("name", "criterion", "np_scale"),
    [("cv.ml", "likelihood", -80), ("cv.ls", "least-squares", -1)],
)
def test_fit_matches_np(name, criterion, np_scale):
    rows, (h1, h2, np_lambda) = ROWS[["x1", "x2", "kind"]], NP_RESULTS[name]["bandwidth"]
    bandwidth = [h1, h2, cs.from_lambda(np_lambda, 3)]
    np_minimum = NP_RESULTS[name]["criterion"] / np_scale
    fixed = cs.fit(rows, bandwidth=bandwidth, criterion=criterion)
    queries = rows[:10].assign(x1=rows.x1 + 0.25, x2=rows.x2 - 5)
    np.testing.assert_allclose(fixed.pmf(queries), NP_RESULTS[name]["fitted"], rtol=1e-10)
    assert fixed.criterion_value == pytest.approx(np_minimum, rel=1e-9)
    best = cs.fit(rows, bandwidth="each", criterion=criterion)
    assert best.criterion_value <= np_minimum + 1e-8 * abs(np_minimum)
    np.testing.assert_allclose(list(best.bandwidth.values()), bandwidth, rtol=2e-3, atol=1e-5)


def test_table_integrates_kernel_over_bins():
    np.testing.assert_allclose(FIXED_FIT.table().to_numpy(), EXPECTED_TABLE, rtol=1e-9)
    given = {"x1": FIXED_FIT.levels["x1"][1], "kind": "c"}
    actual = FIXED_FIT.table("grade", "x2", given=given).to_numpy()
    np.testing.assert_allclose(
        actual, EXPECTED_TABLE[1, 2].T / EXPECTED_TABLE[1, 2].sum(), rtol=1e-9
    )


def test_query_accepts_missing_column_bin_label_and_unseen_level():
    kernel_values = oracle.compute_normal_density(3 - ROWS.x1.to_numpy(), 0.5)
    assert FIXED_FIT.pmf({"x1": 3.0}) == pytest.approx(kernel_values.mean())
    actual = FIXED_FIT.pmf(
        {"x1": [3.0, None], "x2": [FIXED_FIT.levels["x2"][1]] * 2, "kind": ["a", "b"]}
    )
    expected = (
        (kernel_values * ROW_KERNELS[2][1] * ROW_KERNELS[1][0]).mean(),
        EXPECTED_TABLE[:, 1, 1].sum(),
    )
    np.testing.assert_allclose(actual, expected)
    unseen_density = FIXED_FIT.pmf({"x1": 3.0, "kind": "z"}, unseen="rare")
    assert unseen_density == pytest.approx(kernel_values.mean() * 0.2 / 1.6)


def test_distant_query_keeps_full_precision():
    log_kernels = stats.norm.logpdf(1e6, ROWS.x1, 0.5)
    assert FIXED_FIT.logpmf({"x1": 1e6}) == pytest.approx(log_kernels.max() - np.log(80), rel=1e-14)


@pytest.mark.parametrize("given", [{}, {"x2": FIXED_FIT.levels["x2"][0], "kind": "b"}])
def test_samples_match_estimate(given):
    samples = FIXED_FIT.sample(20_000, given=given, random_state=0)
    row_weights = ROW_KERNELS[2][0] * ROW_KERNELS[1][1] if given else np.ones(80)
    for column, points in ("x1", [1.0, 2.5, 2.75, 5.0]), ("x2", [] if given else [60, 90, 150]):
        assert (
            ROWS[column].min()
            <= samples[column].min()
            < samples[column].max()
            <= ROWS[column].max()
        )
        for point in points:
            row_cdfs = compute_reflected_cdf(column, point)
            expected = np.average(row_cdfs, weights=row_weights)
            assert (samples[column] < point).mean() == pytest.approx(expected, abs=0.02)
    grades = samples.grade.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(grades, ROW_KERNELS[3] @ row_weights / row_weights.sum(), atol=0.015)
    if given:
        assert set(samples.kind) == {"b"}
        cdf_values = (
            np.array([compute_reflected_cdf("x2", 80), compute_reflected_cdf("x2", 100)])
            @ ROW_KERNELS[1][1]
        )
        assert (samples.x2 < 100).all()
        assert (samples.x2 < 80).mean() == pytest.approx(cdf_values[0] / cdf_values[1], abs=0.03)


def test_integer_column_is_sampled_as_integers_and_ties_bound_bandwidth():
    ages = np.random.default_rng(0).choice(np.arange(20, 80, 1), 3000, p=[0.03, 1 / 300] * 30)
    estimate = cs.fit(pd.DataFrame({"age": ages}), numeric=["age"], bandwidth="each")
    assert estimate.bandwidth["age"] == pytest.approx(0.4)
    assert "lower limit" in estimate.summary()
    samples = estimate.sample(20_000, random_state=0).age
    assert samples.dtype == np.int64
    table = estimate.table()
    refitted = cs.fit(
        pd.DataFrame({"age": samples}), bins={"age": estimate.observations.schema.bins[0].edges}
    )
    np.testing.assert_allclose(refitted.table().raw, table.probability, atol=0.01)


def test_bin_edge_of_integer_column_has_continuity_correction():
    estimate = cs.fit({"age": [29, 40]}, bins={"age": [30]}, bandwidth={"age": 2})
    expected = stats.norm.cdf(29.5, [29, 40], 2).mean()
    assert estimate.table().probability[0] == pytest.approx(expected)


def test_tail_bin_keeps_full_precision_and_can_be_sampled():
    rows = {"x": [0.1, 0.2, 9.5], "g": ["a", "a", "b"]}
    estimate = cs.fit(rows, bins={"x": [5]}, bandwidth={"x": 0.1, "g": 0})
    given = {"x": estimate.levels["x"][1], "g": "a"}
    expected = np.logaddexp(*stats.norm.logsf(5, [0.1, 0.2], 0.1)) - np.log(3)
    assert estimate.logpmf(given) == pytest.approx(expected)
    samples = estimate.sample(200, given=given, random_state=0)["x"]
    assert 5 <= samples.min() < samples.max() < 5.1


def test_criterion_curve_raises_kernel_to_power():
    squared = {"x1": 0.5 / 2**0.5, "kind": 0.2**2, "x2": 30 / 2**0.5, "grade": 0.4**2}
    squared_fit = cs.fit(ROWS, bandwidth=squared, **OPTIONS)
    [actual] = FIXED_FIT.model.compute_criterion_curve(np.array([2.0]), FIXED_FIT.get_workers())
    assert float(actual) == pytest.approx(squared_fit.criterion_value)
    np.testing.assert_allclose(
        FIXED_FIT.model.relative_bandwidth**2, squared_fit.model.relative_bandwidth
    )


def test_point_mass_is_reported_and_can_be_conditioned_on():
    rng = np.random.default_rng(0)
    is_zero = rng.random(400) < 0.4
    estimate = cs.fit({"x": rng.normal(size=400) * ~is_zero, "is_zero": is_zero}, bandwidth="each")
    assert "point mass at 0," in estimate.summary()
    assert estimate.table("is_zero", given={"x": 0}).probability[1] > 0.8
    assert estimate.table("x").probability.sum() == pytest.approx(1)
    assert not estimate.sample(50, given={"x": "0"}, random_state=0)["x"].any()


def test_structural_zeros_have_probability_zero():
    rows = ROWS[(ROWS.kind != "a") | (ROWS.grade != 1)]
    estimate = cs.fit(rows, bandwidth=BANDWIDTH, impossible=[{"kind": "a", "grade": 1}], **OPTIONS)
    assert estimate.pmf({"x1": 2.0, "kind": "a", "grade": 1}) == 0
    assert estimate.table("kind", "x1", "grade").to_numpy()[0, :, 0].sum() == 0
    assert set(estimate.sample(500, given={"kind": "a"}, random_state=0).grade) == {2, 3, 4}


@pytest.mark.parametrize("criterion", ["likelihood", "least-squares"])
def test_bandwidths_are_invariant_to_units_labels_and_order(criterion):
    original = cs.fit(ROWS, bandwidth="each", criterion=criterion).bandwidth
    transformed = ROWS.assign(x1=ROWS.x1 * 1e-90, x2=ROWS.x2 + 1e9, kind=ROWS.kind.map(ord) % 3)
    actual = cs.fit(transformed.iloc[::-1, ::-1], bandwidth="each", criterion=criterion).bandwidth
    assert actual == pytest.approx(original | {"x1": original["x1"] * 1e-90}, rel=1e-3, abs=0)


def test_shared_selector_fits_one_w_and_one_multiple_of_standard_deviation():
    estimate = cs.fit(ROWS, bandwidth="shared", **OPTIONS)
    best = estimate.bandwidth
    assert best["kind"] == best["grade"]
    assert best["x1"] / ROWS.x1.std() == pytest.approx(best["x2"] / ROWS.x2.std())
    for columns in ("x1", "x2"), ("kind", "grade"):
        for factor in 0.98, 1.02:
            perturbed = best | {column: best[column] * factor for column in columns}
            perturbed_fit = cs.fit(ROWS, bandwidth=perturbed, **OPTIONS)
            assert perturbed_fit.criterion_value > estimate.criterion_value


def test_counts_are_equivalent_to_repeated_rows():
    counts = np.resize([1, 1, 1, 2], 80)
    repeated = cs.fit(ROWS.loc[ROWS.index.repeat(counts)], bandwidth=BANDWIDTH, **OPTIONS)
    counted = cs.fit(ROWS, counts=counts, bandwidth=BANDWIDTH, **OPTIONS)
    assert counted.criterion_value == pytest.approx(repeated.criterion_value)
    assert counted.criterion_value != pytest.approx(FIXED_FIT.criterion_value)


def test_least_squares_bandwidth_is_robust_to_outlier():
    values = np.random.default_rng(0).normal(size=400)
    without_outlier, with_outlier = (
        cs.fit({"x": x}, bandwidth="each", criterion="least-squares").bandwidth["x"]
        for x in (values, np.append(values, 1e12))
    )
    assert with_outlier == pytest.approx(without_outlier, rel=0.02)


def test_likelihood_bandwidth_is_determined_by_outlier():
    values = np.append(np.random.default_rng(0).normal(size=399), 1e9)
    actual = cs.fit({"x": values}, bandwidth="each").bandwidth["x"]
    assert actual == pytest.approx(1e9 / 400**0.5, rel=1e-2)


def test_missing_numbers_fall_back_to_bins_or_raise_error():
    incomplete = ROWS.assign(x1=ROWS.x1.mask(ROWS.index < 3))
    assert (
        "no Gaussian kernel: column 'x1' has missing"
        in cs.fit(incomplete, bandwidth="each").summary()
    )
    assert "gaussian" in repr(cs.fit(incomplete, bandwidth="each", missing="drop"))
    with pytest.raises(cs.CatsmoothError, match="'x1' has missing values"):
        cs.fit(incomplete, bandwidth=BANDWIDTH)
    with pytest.raises(cs.CatsmoothError, match=r"'x2' is 0.* Give a positive number"):
        cs.fit(ROWS, bandwidth=BANDWIDTH | {"x2": 0})


def test_model_saved_by_cli_matches_api_fit(tmp_path, capsys):
    data_path, model_path = REFERENCE_DIRECTORY / "rows.csv", tmp_path / "mixed.model"
    estimate = cs.fit(data_path, bandwidth="each")
    assert main(["fit", str(data_path), "--bandwidth", "each", "-o", str(model_path)]) == 0
    loaded = cs.load(model_path)
    assert loaded.bandwidth == estimate.bandwidth
    assert np.array_equal(loaded.logpmf(ROWS), estimate.logpmf(ROWS))
    expected_samples = pd.DataFrame(estimate.sample(5, random_state=0))
    assert pd.DataFrame(loaded.sample(5, random_state=0)).equals(expected_samples)
    assert loaded.summary(held_out=True) == estimate.summary(held_out=True)
