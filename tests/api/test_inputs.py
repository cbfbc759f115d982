"""The input forms and edge cases of `fit`, and its validation errors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from synthetic import sample_latent_classes

import catsmooth as cs


def fit_probabilities(*arguments, **options):
    return cs.fit(*arguments, **options).table().to_numpy()


@pytest.mark.parametrize("bandwidth", ["auto", "shared", "each", "plugin"])
def test_estimate_is_invariant_to_relabeling(bandwidth):
    fits = [
        cs.fit(rows, bandwidth=bandwidth)
        for rows in ([0, 0, 0, 0, 1], [0, 0, 0, 0, 1000], list("aaaab"))
    ]
    for estimate in fits[1:]:
        assert estimate.bandwidth == fits[0].bandwidth
        np.testing.assert_array_equal(estimate.table().to_numpy(), fits[0].table().to_numpy())


def test_counts_equal_repeated_rows():
    from_counts = fit_probabilities({"x": ["a", "b"], "k": [3, 1]}, counts="k", bandwidth=0.25)
    np.testing.assert_array_equal(from_counts, fit_probabilities(list("aaab"), bandwidth=0.25))
    assert from_counts[0] == pytest.approx(0.65)
    large_count_estimate = cs.fit_table([9e9, 1e9], bandwidth="shared")
    assert large_count_estimate.table().probability[0] == pytest.approx(0.9)


def test_bandwidth_equals_closed_form_minimizer():
    estimate = cs.fit_table([9, 1], criterion="likelihood")
    assert estimate.bandwidth[0] == pytest.approx(4 / 31, rel=1e-9)
    assert cs.fit([0, 1, 2, 3], criterion="likelihood").bandwidth[0] == 1


@pytest.mark.parametrize("criterion", ["likelihood", "least-squares", "prediction-error"])
def test_estimate_is_invariant_to_weight_scale(criterion):
    rows, _ = sample_latent_classes(40, [2, 3, 4])
    weights = np.random.default_rng(0).uniform(0.5, 3, 40)
    options = {"criterion": criterion, "levels": {1: [0, 1, 2], 2: [0, 1, 2, 3]}}
    table = cs.fit(rows, weights=weights, **options).table()
    scaled = cs.fit(np.vstack([rows, rows[:1]]), weights=[*1000 * weights, 0], **options).table()
    np.testing.assert_allclose(scaled.probability, table.probability, rtol=1e-6)
    np.testing.assert_allclose(scaled.upper, table.upper, rtol=1e-6)
    assert table.effective_size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_declared_levels_keep_their_order():
    actual = fit_probabilities([1, 1, 1], levels={0: [0, 1]}, bandwidth=1 / 9)
    np.testing.assert_allclose(actual, [0.1, 0.9])
    assert fit_probabilities([1, 1, 1]).tolist() == [1]
    assert fit_probabilities([1, 1, 1], bandwidth="each").tolist() == [1]
    actual = fit_probabilities([0, 0, 1], levels={0: [2, 0, 1]}, bandwidth=1 / 8)
    np.testing.assert_allclose(actual, np.array([3, 17, 10]) / 30)


def test_ordinal_strings_need_a_declared_order_unless_numeric():
    with pytest.raises(cs.CatsmoothError, match="size"):
        cs.fit({"size": ["low", "mid", "high"]}, ordered=["size"])
    estimate = cs.fit({"month": ["1", "2", "10", "5"]}, ordered=["month"])
    assert estimate.levels["month"] == ["1", "2", "5", "10"]
    assert "unevenly spaced" in estimate.summary()


def test_high_dimensional_log_probability_does_not_underflow():
    estimate = cs.fit(np.zeros((1, 2048), int), levels=[0, 1], bandwidth=1 / 9)
    assert estimate.logpmf(np.ones((1, 2048), int))[0] == pytest.approx(-4715.694, abs=1e-3)


@pytest.mark.parametrize("bandwidth", ["shared", "each"])
@pytest.mark.parametrize("criterion", ["likelihood", "least-squares", "prediction-error"])
def test_2048_columns_fit_under_every_criterion(criterion, bandwidth):
    rows, _ = sample_latent_classes(24, [2] * 2048)
    estimate = cs.fit(rows[:20], criterion=criterion, bandwidth=bandwidth)
    assert np.isfinite(estimate.logpmf(rows[:20])).all()
    assert np.isfinite(estimate.criterion_value)
    assert 0 < np.mean(list(estimate.bandwidth.values())) < 1
    if criterion == "least-squares":
        assert estimate.model.compute_criterion(None).factor < 0
        assert "e-" in estimate.summary()


def test_missing_level_is_equidistant_from_ordinal_levels():
    data = {"x": [1, 2, 3, 4, None, None]}
    estimate = cs.fit(data, ordered=["x"], bandwidth=0.3)
    assert "(missing)" in repr(estimate.table())
    assert "missing" in estimate.summary()
    kernel_weights = fit_probabilities(
        {"x": [None]}, levels={"x": [1, 2, 3, 4]}, ordered=["x"], bandwidth=0.3
    )
    assert np.ptp(kernel_weights[:4]) < 1e-15
    assert "2 rows" in cs.fit(data, missing="drop").summary()


def test_missing_query_value_is_marginalized():
    estimate = cs.fit([[0, 0]] * 3 + [[1, 1]], bandwidth=0.25)
    assert estimate.pmf([[None, 1]])[0] == pytest.approx(0.35)
    assert estimate.pmf({1: [1]})[0] == pytest.approx(0.35)


def test_unseen_level_raises_an_error_or_scores_as_if_declared():
    data = {"a": list("xxy"), "b": list("pqq")}
    estimate = cs.fit(data, bandwidth=0.2)
    with pytest.raises(cs.CatsmoothError, match=r"(?s)(?=.*'a')(?=.*'z')(?=.*unseen=)"):
        estimate.pmf({"a": ["z"], "b": ["p"]})
    declared = cs.fit(data, levels={"a": list("xyz")}, bandwidth=0.2)
    actual = estimate.pmf({"a": ["z", "x"], "b": ["p", "p"]}, unseen="rare")
    assert actual[0] == pytest.approx(declared.pmf({"a": "z", "b": "p"})[0])
    assert actual[1] == pytest.approx(estimate.pmf({"a": "x", "b": "p"})[0])


def test_conditioning_on_an_unobserved_combination():
    table = cs.fit([[0, 0, 0], [1, 1, 1], [1, 1, 0]]).table(2, given={0: 0, 1: 1})
    assert table.probability.sum() == pytest.approx(1)
    assert table.observations == 0
    assert "0 observations" in repr(table)
    assert np.isnan(table.raw).all()
    score_table = cs.fit([[0, 0, 0], [1, 1, 1]]).table(2, given={0: 0, 1: 1}, interval="score")
    assert (score_table.upper - score_table.lower == 1).all()
    assert (table.upper - table.lower < 1).all()


@pytest.mark.parametrize("kernel", ["auto", "aitchison-aitken", "pseudo-bayes"])
def test_structural_zeros_have_probability_zero(kernel):
    data = {
        "class": ["crew", "crew", "first", "first"],
        "age": ["adult", "adult", "child", "adult"],
    }
    impossible = [{"class": "crew", "age": "child"}]
    estimate = cs.fit(data, impossible=impossible, kernel=kernel)
    table = estimate.table()
    assert table.probability[1] == table.upper[1] == 0
    assert table.probability.sum() == pytest.approx(1)
    assert estimate.pmf(estimate.sample(500)).min() > 0
    with pytest.raises(cs.CatsmoothError, match="probability zero"):
        estimate.sample(1, given=impossible[0])
    with pytest.raises(cs.CatsmoothError, match="impossible"):
        cs.fit(data, impossible=[{"class": "crew", "age": "adult"}])


@pytest.mark.parametrize("kernel", ["aitchison-aitken", "pseudo-bayes"])
def test_high_dimensional_model_gives_margins_but_rejects_the_full_table(kernel):
    rows, _ = sample_latent_classes(100, [20] * 30)
    rows[rows[:, 0] == 19, 1] = 0
    estimate = cs.fit(rows, levels=list(range(20)), kernel=kernel, impossible=[{0: 19, 1: 19}])
    assert np.isfinite(estimate.logpmf(rows)).all()
    assert estimate.table(0, 1).to_numpy()[19, 19] == 0
    assert estimate.table(3, 7, given={0: 1}).probability.sum() == pytest.approx(1)
    with pytest.raises(cs.CatsmoothError, match=r"1\.07e\+39 cells"):
        estimate.table()


@pytest.mark.parametrize("row_count", [0, 1, 7])
@pytest.mark.parametrize("bandwidth", ["auto", "shared"])
def test_queries_preserve_row_count_and_match_columns_by_name(row_count, bandwidth):
    data = pd.DataFrame(sample_latent_classes(30, [2, 3, 4])[0], columns=list("abc"))
    estimate = cs.fit(data, bandwidth=bandwidth)
    actual = estimate.logpmf(data[:row_count][list("cab")])
    assert actual.shape == (row_count,)
    np.testing.assert_allclose(actual, estimate.logpmf(data)[:row_count])
    assert len(estimate.sample(row_count)) == row_count


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_frame_libraries_give_equal_estimates_and_keep_their_type(convert):
    rows, _ = sample_latent_classes(30, [2, 3])
    data = convert({"a": rows[:, 0], "b": rows[:, 1]})
    estimate = cs.fit(data)
    np.testing.assert_allclose(estimate.table().to_numpy(), fit_probabilities(rows))
    assert type(estimate.sample(3)) is type(data)
    names = ["a", "b", "count", "probability", "lower", "upper", "raw", "effective_size"]
    names += ["standard_error"]
    assert list(estimate.table().to_pandas()) == estimate.table().to_polars().columns == names


def test_sparse_matrix_and_crosstab_equal_dense_rows():
    rows, _ = sample_latent_classes(30, [2, 2])
    np.testing.assert_allclose(fit_probabilities(sparse.csr_array(rows)), fit_probabilities(rows))
    crosstab = pd.crosstab(rows[:, 0], rows[:, 1], margins=True)
    np.testing.assert_allclose(cs.fit_table(crosstab).table().to_numpy(), fit_probabilities(rows))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": [1, "1", "auto", 0.5]}, {"ordered": ["x"]}, "'x'"),
        ({"x": list("ab"), "Freq": [3, 4]}, {}, "counts="),
        ({"id": [f"p{i}" for i in range(300)]}, {}, "'id'"),
        (
            {"height": np.linspace(1, 2, 300), "x": [0, 1] * 150},
            {"levels": {"height": [1]}},
            "'height'",
        ),
        (list("ab"), {"counts": [1, -1]}, "egative"),
        (list("ab"), {"counts": [1, np.nan]}, "NaN|missing"),
        (list("ab"), {"counts": [1, 0.5]}, "whole|fraction"),
        ({"x": []}, {}, "no rows"),
        (["a"], {}, "one observation"),
        (["a"], {"bandwidth": "shared"}, "one observation"),
        (list("ab"), {"bandwidth": 1.5}, "from 0"),
        (list("ab"), {"bandwidth": "cv"}, "'shared'"),
        (list("ab"), {"kernel": "gauss"}, "'pairwise'"),
        (list("ab"), {"criterion": "ml"}, "'likelihood'"),
        ([[0, 1], [1, 0]], {"bandwidth": {0: 0.1}}, "column 1"),
        ([[0, 1], [1, 0]], {"kernel": "pseudo-bayes", "bandwidth": "each"}, "one bandwidth"),
        (list("ab"), {"kernel": "pairwise", "criterion": "least-squares"}, "by likelihood"),
        (list("ab"), {"random_state": -1}, "seed"),
        (list("ab"), {"n_jobs": 0}, "threads"),
        (list("ab"), {"kernel": cs.AitchisonAitken(distances={0: [[0, 1], [2, 0]]})}, "symmetric"),
        (list("ab"), {"kernel": cs.MatrixKernel(lambda w: np.eye(3))}, "2 by 2"),
        (list("ab"), {"kernel": cs.MatrixKernel(lambda w: np.eye(2) + w)}, "doubly stochastic"),
        (list("ab"), {"kernel": cs.MatrixKernel(lambda w: [[1 - w, w], [w, 1 - w]])}, "diagonal"),
        (list("ab"), {"kernel": cs.MatrixKernel(lambda w: np.full((2, 2), 0.5))}, "identity"),
    ],
)
def test_invalid_input_error_names_its_cause(data, options, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.fit(data, **options)
