"""Point imputation and multiple imputation, through `Estimate.impute` and `KernelImputer`."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.density.log_linear.sizes import is_small_table
from catsmooth.density.missing_data.gibbs import GibbsSampler


def mask_at_random(codes, missing_rate=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(codes.shape) < missing_rate, np.nan, codes)


def enumerate_completions(estimate, row):
    """Return every completion of `row`, and its probability given the observed values."""
    levels = estimate.levels.values()
    candidates = [
        variable_levels if np.isnan(value) else [value]
        for value, variable_levels in zip(row, levels, strict=True)
    ]
    rows = np.array(list(itertools.product(*candidates)), float)
    probabilities = estimate.pmf(rows)
    return rows, probabilities / probabilities.sum()


@pytest.fixture(scope="module")
def small_estimate():
    return cs.fit(sample_latent_classes(400, [2, 3, 4, 3])[0])


@pytest.fixture(scope="module")
def high_dimensional_estimate():
    return cs.fit(sample_latent_classes(150, [4] * 9)[0], bandwidth=0.25)


@pytest.fixture(scope="module")
def people():
    """Return a frame of five dtypes, a copy with missing values, and the fit to that copy."""
    rng = np.random.default_rng(0)
    is_retired = rng.random(300) < 0.5
    frame = pd.DataFrame(
        {
            "job": pd.Series(np.where(is_retired, "retired", "student"), dtype="str"),
            "size": pd.Categorical.from_codes(is_retired * 2, ["S", "M", "L"], ordered=True),
            "cars": pd.array(is_retired * 2, "Int8"),
            "owns": pd.array(is_retired, "boolean"),
            "income": (rng.normal(20 + 30 * is_retired, 3)).round(1).astype(np.float32),
        }
    )
    # Each of the first 60 rows has one missing value.
    missing_mask = np.eye(5, dtype=bool)[np.arange(300) % 5] & (np.arange(300) < 60)[:, None]
    incomplete = frame.mask(missing_mask)
    return frame, incomplete, cs.fit(incomplete, missing="unknown")


def test_missing_level_is_imputed_with_its_marginal_mode(small_estimate):
    rows = mask_at_random(sample_latent_classes(40, [2, 3, 4, 3], seed=1)[0], 0.5)
    for row, imputed in zip(rows, small_estimate.impute(rows), strict=True):
        completions, probabilities = enumerate_completions(small_estimate, row)
        expected = [
            np.bincount(column.astype(int), probabilities).argmax() for column in completions.T
        ]
        assert imputed.tolist() == expected


def test_sampled_imputations_follow_the_conditional_distribution(high_dimensional_estimate):
    row = np.array([0, 1, 2, 3, 0, *[np.nan] * 4])
    completions, probabilities = enumerate_completions(high_dimensional_estimate, row)
    samples = np.vstack(high_dimensional_estimate.impute(np.tile(row, (60, 1)), draws=15))
    modes = high_dimensional_estimate.impute(row[None])[0].astype(int)
    for index in range(5, 9):
        expected = np.bincount(completions[:, index].astype(int), probabilities)
        actual = np.bincount(samples[:, index].astype(int), minlength=4) / 900
        assert actual == pytest.approx(expected, abs=0.07)
        assert expected[modes[index]] > expected.max() - 0.05


def test_imputation_of_a_row_is_independent_of_its_batch(high_dimensional_estimate):
    rows = mask_at_random(sample_latent_classes(12, [4] * 9, seed=2)[0], 0.5)
    expected = high_dimensional_estimate.impute(rows)[3:5]
    assert np.array_equal(high_dimensional_estimate.impute(rows[3:5]), expected)


def test_training_row_is_held_out_of_its_imputation():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.random(120) < 0.2, rng.integers(4, size=(120, 9))]).astype(float)
    rows[:60, 0] = np.nan
    estimate = cs.fit(rows, missing="unknown", bandwidth=0.5)
    imputed_values = np.array([imputation[:60, 0] for imputation in estimate.impute(rows, draws=8)])
    assert (imputed_values.mean(axis=0) > 0.8).sum() <= 1


def test_draws_are_joint_and_reproducible():
    estimate = cs.fit({"a": [0, 1] * 200, "b": [0, 1] * 200})
    query = np.full((200, 2), np.nan)
    first, second = estimate.impute(query, draws=2)
    assert (first[:, 0] == first[:, 1]).mean() > 0.95
    assert 0.3 < first.mean() < 0.7
    assert not np.array_equal(first, second)
    assert np.array_equal(first, estimate.impute(query, draws=2)[0])


@pytest.mark.parametrize("column_count", [1, 12])
def test_between_imputation_variance_matches_the_standard_error(column_count):
    """A proportion of 0.5 from 200 observations has a standard error of 0.035."""
    rows = np.random.default_rng(0).integers(2, size=(200, column_count))
    query = np.random.default_rng(1).integers(2, size=(2000, column_count)).astype(float)
    query[:, 0] = np.nan
    samples = cs.fit(rows, bandwidth=1.0).impute(query, draws=60)
    assert 0.028 < np.std([imputation[:, 0].mean() for imputation in samples]) < 0.048


def test_imputation_changes_only_the_missing_values_of_a_frame(people):
    frame, incomplete, estimate = people
    rows = incomplete.iloc[::-1, ::-1].assign(note=None).set_axis([7, 7, 3] * 100)
    original, imputed = rows.copy(), estimate.impute(rows)
    pd.testing.assert_frame_equal(rows, original)
    assert imputed.dtypes.equals(rows.dtypes)
    assert imputed.index.equals(rows.index)
    missing_mask = rows.isna().to_numpy()
    pd.testing.assert_frame_equal(imputed.mask(missing_mask), rows.mask(missing_mask))
    for name in ["job", "size", "cars", "owns"]:
        assert imputed[name].tolist() == frame[name][::-1].tolist()
    assert np.abs(imputed["income"].to_numpy() - frame["income"][::-1].to_numpy()).max() < 10


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_tables_keep_their_schema(people, convert):
    frame, incomplete, estimate = people
    rows = convert(incomplete)
    for imputed in [estimate.impute(rows), *estimate.impute(rows, draws=2)]:
        assert type(imputed) is type(rows)
        assert imputed.schema == rows.schema
        assert not imputed.to_pandas().isna().any(axis=None)
    assert estimate.impute(rows).to_pandas()["job"].tolist() == frame["job"].tolist()


def test_impute_accepts_one_row_absent_columns_and_no_rows(people):
    _, incomplete, estimate = people
    row = {"job": None, "cars": 2, "id": "x"}
    assert estimate.impute(row) == {"job": "retired", "cars": 2, "id": "x"}
    assert estimate.impute(pd.DataFrame({"job": [np.nan], "cars": [0]}))["job"][0] == "student"
    pd.testing.assert_frame_equal(estimate.impute(incomplete[:0]), incomplete[:0])


@pytest.mark.parametrize("name", ["grade", None])
def test_series_input_returns_a_series(name):
    column = pd.Series(["a", "a", "b", None], list("wxyz"), name=name)
    pd.testing.assert_series_equal(cs.fit(column).impute(column), column.fillna("a"))


def test_imputed_values_have_the_dtype_of_the_query_column(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n" + "x,1\ny,2\n" * 20)
    imputed = cs.fit(tmp_path / "rows.csv").impute(pd.DataFrame({"a": ["x", "y"], "b": [1, None]}))
    assert imputed["b"].dtype == float
    assert imputed["b"].tolist() == [1, 2]


def test_zero_inflated_column_is_imputed_with_its_mean_and_zero_draws():
    rng = np.random.default_rng(0)
    is_owner = rng.random(600) < 0.5
    rent = np.where(is_owner & (rng.random(600) < 0.85), 0, rng.normal(900, 100, 600).round(2))
    estimate = cs.fit({"owner": is_owner, "rent": rent})
    imputed = estimate.impute({"owner": [True, False], "rent": [None, None]})["rent"]
    assert imputed == pytest.approx([rent[is_owner].mean(), rent[~is_owner].mean()], abs=25)
    imputations = estimate.impute({"owner": [True] * 200, "rent": [None] * 200}, draws=10)
    samples = np.concatenate([imputation["rent"] for imputation in imputations])
    assert (samples == 0).mean() == pytest.approx((rent[is_owner] == 0).mean(), abs=0.04)
    assert samples[samples > 0].mean() == pytest.approx(900, abs=40)


@pytest.mark.parametrize("noise_column_count", [0, 7])
def test_missing_level_and_structural_zeros_are_never_imputed(noise_column_count):
    # The first two columns each have the mode 0, but (0, 0) is a structural zero.
    pairs = [(0, 1), (0, 2), (1, 0), (2, 0)] * 15 + [(1, 1)] * 3 + [(np.nan, np.nan)] * 80
    noise = np.random.default_rng(0).integers(4, size=(143, noise_column_count))
    rows = np.column_stack([pairs, noise])
    estimate = cs.fit(rows, impossible=[{0: 0, 1: 0}], bandwidth=0.1)
    # A small table is enumerated, and any other is sampled.
    assert is_small_table(estimate.observations) == (noise_column_count == 0)
    for imputed in [estimate.impute(rows), *estimate.impute(rows, draws=3)]:
        assert not np.isnan(imputed).any()
        assert (imputed[:, :2] > 0).any(axis=1).all()


def test_invalid_imputation_requests_raise_errors(small_estimate):
    structural_zeros = [{"works": "no", "job": job} for job in "ab"]
    rows = {"works": ["yes", "yes", "no"] * 5, "job": ["a", "b", None] * 5}
    with pytest.raises(cs.CatsmoothError, match=r"\{'works': 'no'\} cannot be filled"):
        cs.fit(rows, impossible=structural_zeros).impute(rows)
    with pytest.raises(cs.CatsmoothError, match="'b' is missing in every row"):
        cs.fit({"a": [0, 1, 0], "b": [None] * 3}).impute({"a": 0, "b": None})
    with pytest.raises(cs.CatsmoothError, match="number of draws is 0"):
        small_estimate.impute([[0, 0, 0, None]], draws=0)
    with pytest.raises(cs.CatsmoothError, match="none of the model's columns"):
        small_estimate.impute({"other": [None]})
    with pytest.raises(cs.CatsmoothError, match="no level 9"):
        small_estimate.impute([[9, 0, 0, None]])
    assert small_estimate.impute([[9, 0, 0, None]], unseen="rare")[0, 0] == 9


def test_kernel_imputer_equals_estimate_impute(people):
    _, incomplete, estimate = people
    imputer = cs.KernelImputer().fit(incomplete)
    pd.testing.assert_frame_equal(imputer.transform(incomplete), estimate.impute(incomplete))
    assert list(imputer.get_feature_names_out()) == list(incomplete)


def test_single_missing_value_in_high_dimensions_gets_its_conditional_mode():
    rows = sample_latent_classes(260, [12] * 7)[0]
    estimate, test_rows = cs.fit(rows[:200], levels=dict.fromkeys(range(7), range(12))), rows[200:]
    model, missing_mask = estimate.model, np.eye(7, dtype=bool)[np.arange(60) % 7]
    conditionals = model.compute_conditionals(
        test_rows, missing_mask, np.full(60, -1), estimate.get_workers()
    )
    imputed = estimate.impute(np.where(missing_mask, np.nan, test_rows))
    expected = conditionals.reshape(60, 7, 12)[missing_mask].argmax(axis=1)
    assert imputed[missing_mask].tolist() == expected.tolist()


def test_gibbs_sampler_cache_does_not_change_marginals(high_dimensional_estimate, monkeypatch):
    rows = mask_at_random(sample_latent_classes(40, [4] * 9, seed=2)[0], 0.3)
    codes = np.nan_to_num(rows, nan=-1).astype(int)
    model, workers = high_dimensional_estimate.model, high_dimensional_estimate.get_workers()
    sampler = GibbsSampler(model, codes, np.full(40, -1), np.zeros(36), workers)
    actual = sampler.estimate_marginals()
    monkeypatch.setattr(
        GibbsSampler,
        "_find_stale_conditionals",
        lambda self, *_: np.ones(len(self.row_indices), bool),
    )
    assert actual == pytest.approx(sampler.estimate_marginals(), abs=1e-6)
