"""Numeric columns, from the data to scores, samples and saved models."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import catsmooth as cs
from catsmooth.data.schema import ABSENT, UNSEEN
from catsmooth.io.encoding.queries import encode_query
from catsmooth.io.encoding.training import encode_training, read_observations


def simulate_people(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, row_count)
    retired = age + rng.normal(0, 4, row_count) > 64
    income = np.where(retired, 0, rng.lognormal(3 + age / 50, 0.5).round(2))
    return pd.DataFrame({"age": age, "income": income, "retired": np.where(retired, "yes", "no")})


@pytest.fixture(scope="module")
def estimate():
    return cs.fit(simulate_people())


def infer_type(data, **options):
    """Return the type that the first column of `data` is encoded with."""
    variable = read_observations(data, **options).schema.variables[0]
    return "numeric" if variable.bins else "ordinal" if variable.is_ordered else "nominal"


def simulate_level_effects(effects, row_count=1500, seed=0):
    """Return an integer column `x`, a binary `y` whose logit is `effects[x - 1]`, and noise."""
    rng = np.random.default_rng(seed)
    x = rng.integers(len(effects), size=row_count)
    return {
        "x": x + 1,
        "y": rng.logistic(size=row_count) < effects[x],
        "z": rng.integers(3, size=row_count),
    }


@pytest.mark.parametrize("seed", range(4))
def test_inferred_type_is_independent_of_other_columns(seed):
    random_effects = np.random.default_rng(seed).normal(size=60)
    linear_effects = np.linspace(-1.5, 1.5, 60)
    for effects in linear_effects, random_effects, 0 * random_effects:
        for level_count, expected in (60, "numeric"), (11, "ordinal"), (10, "nominal"):
            data = simulate_level_effects(effects[:level_count], seed=seed)
            assert infer_type(data) == expected
            assert infer_type(data["x"]) == expected
            assert infer_type(data["x"], target=data["y"]) == expected
    assert infer_type(np.random.default_rng(seed).normal(45, 12, 500).round()) == "numeric"


def test_options_override_the_inferred_type():
    data = simulate_level_effects(np.linspace(-2, 2, 60))
    for numeric in False, [], {"x": False}:
        assert infer_type(data, numeric=numeric) == "nominal"
    assert infer_type(data, ordered="x") == "ordinal"
    structural_zero = {"x": 1, "y": True, "z": 7}
    assert infer_type(data, impossible=structural_zero, levels={"z": range(8)}) == "nominal"
    assert infer_type(data | {"x": data["x"].astype(str)}) == "nominal"
    assert infer_type(pd.DataFrame(data).astype("category")) == "nominal"
    ordinal_data = simulate_level_effects(np.linspace(-2, 2, 11))
    assert read_observations(ordinal_data).schema.variables[0].levels == tuple(range(1, 12))
    assert infer_type(ordinal_data, numeric="x") == "numeric"
    assert infer_type(ordinal_data, bins={"x": 4}) == "numeric"


def test_density_sums_to_the_bin_probabilities(estimate):
    ages = np.arange(-2000, 2000)
    assert estimate.pmf({"age": ages}).sum() == pytest.approx(1, abs=1e-6)
    bins = estimate.levels["age"]
    assert estimate.pmf({"age": bins}).sum() == pytest.approx(1)
    low, high = map(int, bins[3].split(" to "))
    bin_probability = estimate.pmf({"age": np.arange(low, high + 1)}).sum()
    assert bin_probability == pytest.approx(estimate.pmf({"age": bins[3]})[0])
    by_numbers, by_label = (
        estimate.table("retired", given={"age": age}) for age in ([*range(low, high + 1)], bins[3])
    )
    np.testing.assert_array_equal(by_numbers.count, by_label.count)
    np.testing.assert_allclose(by_numbers.probability, by_label.probability, atol=1e-4)
    assert estimate.pmf({"income": 0})[0] == pytest.approx(
        (simulate_people().income == 0).mean(), abs=0.02
    )
    assert estimate.pmf({"income": None, "age": 30}) == pytest.approx(estimate.pmf({"age": 30}))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_samples_keep_numeric_dtypes_and_distribution(convert):
    data = simulate_people().astype({"age": "int16", "income": "float32"})
    data.loc[::9, "income"] = np.nan
    samples = pl.DataFrame(cs.fit(convert(data), bandwidth=0.01).sample(3000, random_state=0))
    assert samples.dtypes[:2] == [pl.Int16, pl.Float32]
    assert samples["age"].is_between(18, 79).all()
    assert samples["age"].n_unique() == 62
    assert (samples["income"] == 0).sum() / 3000 == pytest.approx(
        (data.income == 0).mean(), abs=0.03
    )
    assert samples["income"].null_count() / 3000 == pytest.approx(1 / 9, abs=0.03)


def test_samples_preserve_associations_and_given_values(estimate):
    samples = estimate.sample(2000, random_state=0)
    assert (samples.income[samples.retired == "yes"] == 0).mean() > 0.9
    assert set(estimate.sample(20, given={"age": 33}, random_state=0).age) == {33}
    within_bin = estimate.sample(50, given={"age": estimate.levels["age"][3]}, random_state=0)
    assert within_bin.age.nunique() > 1
    assert len(estimate.sample(0)) == 0


def test_loaded_model_gives_identical_scores_and_samples(estimate, tmp_path):
    estimate.save(tmp_path / "model")
    loaded, test_rows = cs.load(tmp_path / "model"), simulate_people(50, seed=1)
    np.testing.assert_array_equal(loaded.logpmf(test_rows), estimate.logpmf(test_rows))
    pd.testing.assert_frame_equal(
        loaded.sample(50, random_state=0), estimate.sample(50, random_state=0)
    )


def test_all_input_formats_give_equal_bins_and_numbers(tmp_path):
    data = simulate_people()
    data.loc[::9, "income"] = np.nan
    data.to_csv(tmp_path / "a.csv", index=False)
    data.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    data.to_csv(tmp_path / "c.csv", index=False, na_rep="n/a")
    data.to_parquet(tmp_path / "a.parquet")
    expected, codes = read_observations(data, keep_numbers=True), encode_training(data).codes
    frames = [data.astype({"income": dtype}) for dtype in ("float32", "float32[pyarrow]")]
    frames += [data.convert_dtypes(), pl.from_pandas(data)]
    for source in *tmp_path.iterdir(), *frames:
        actual = read_observations(source, keep_numbers=True)
        assert actual.schema == expected.schema
        np.testing.assert_array_equal(actual.numbers, expected.numbers)
        query = encode_query(actual.schema, source)
        np.testing.assert_array_equal(query.codes, codes)
        np.testing.assert_array_equal(query.numbers, data[["age", "income"]])
    from_counts = read_observations(data.value_counts(dropna=False).reset_index(), counts="count")
    assert from_counts.schema == expected.schema
    np.testing.assert_array_equal(from_counts.counts, expected.discard_numbers().counts)
    dask_frame = pytest.importorskip("dask.dataframe")
    assert read_observations(dask_frame.from_pandas(data, npartitions=3)).schema == expected.schema


def test_unbinned_numbers_follow_variable_and_domain_selection():
    data = {"a": [1.5, 1.5, 1.6, None, None], "b": list("xxxyy"), "c": [3, 3, 3, 4, 5]}
    rows = read_observations(data, bins={"a": 1, "c": 1}, keep_numbers=True)
    assert rows.counts.tolist() == [2, 1, 1, 1]
    assert rows.discard_numbers().counts.tolist() == [3, 2]
    np.testing.assert_array_equal(rows.select_variables([1, 0]).numbers, [[1.5], [1.6], [np.nan]])
    domain = rows.select_domain(rows.codes[:, 1] == 1)
    assert domain.select_variables([2]).numbers.tolist() == [[4], [5]]
    assert rows.select_variables([1]).numbers is None


def test_unseen_number_maps_to_the_nearest_ordinal_level():
    schema = read_observations({"age": range(20, 80, 2), "code": [1, 5] * 15}, ordered="age").schema
    rows = {"age": [76.9, 77.1, 3, 500, None], "code": [1, 1, 1, 1, 4]}
    age_codes, nominal_codes = encode_query(schema, rows, unseen="nearest").codes.T.tolist()
    assert age_codes == [28, 29, 0, 29, ABSENT]
    assert nominal_codes == [0, 0, 0, 0, UNSEEN]


@pytest.mark.parametrize(
    ("replaced_columns", "options", "message"),
    [
        (
            {"income": np.append(np.linspace(0, 1, 599), np.inf)},
            {"columns": "income"},
            "'income' holds an infinite",
        ),
        (
            {"age": np.append(np.arange(599) % 50, -np.inf)},
            {"columns": "age"},
            "'age' holds an infinite",
        ),
        ({}, {"numeric": "retired"}, "'retired' is numeric, but holds"),
        ({"age": None}, {"numeric": "age"}, "no numbers"),
        ({}, {"bins": {"age": [30, 20]}}, "rising order"),
        ({}, {"bins": {"age": [1, np.nan]}}, "rising order"),
        ({}, {"bins": {"age": 0}}, "number of bins"),
        ({}, {"bins": {"height": 3}}, "no column 'height'"),
        ({}, {"bins": [1, 2]}, "must be"),
        ({}, {"numeric": "age", "levels": {"age": range(99)}}, "cannot also"),
        ({}, {"impossible": {"income": 40.0, "retired": "yes"}}, "whole bin"),
    ],
)
def test_invalid_numeric_data_or_options_raise_an_error(replaced_columns, options, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.fit(simulate_people().assign(**replaced_columns), **options)


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), ("old", "Give a number")])
def test_non_finite_or_non_numeric_query_raises_an_error(estimate, value, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        estimate.logpmf({"age": [value]}, unseen="rare")
    with pytest.raises(cs.CatsmoothError, match=message):
        estimate.table("retired", given={"age": value})


def test_categorical_kde_approximates_a_normal_density():
    train, test = np.random.default_rng(0).normal(size=(2, 1000, 2))
    model = cs.CategoricalKDE().fit(train)
    assert model.score(test) / 1000 == pytest.approx(stats.norm.logpdf(test).sum() / 1000, abs=0.1)
    near, far = model.score_samples([[0, 0], [0, 1e6]])
    assert near == pytest.approx(-np.log(2 * np.pi), abs=0.4)
    assert -100 < far < -30
    assert model.sample(5, random_state=0).dtype == np.float64


def test_categorical_kde_uses_survey_weights_and_column_positions():
    X = np.random.default_rng(0).integers(0, [2, 3, 4], (80, 3))
    integer_weighted, fraction_weighted = (
        cs.CategoricalKDE().fit(X, sample_weight=np.where(X[:, 0], weight, 1))
        for weight in (3, 3.0001)
    )
    np.testing.assert_allclose(
        integer_weighted.score_samples(X), fraction_weighted.score_samples(X), atol=1e-3
    )
    for names in [1, 2, 3], [2, 1, 0]:
        actual = integer_weighted.score_samples(pd.DataFrame(X, columns=names))
        np.testing.assert_array_equal(actual, integer_weighted.score_samples(X))
    for invalid_weight in np.nan, -1:
        with pytest.raises(ValueError, match="sample_weight holds"):
            integer_weighted.score(X, sample_weight=[invalid_weight] + [1] * 79)


def test_large_dask_frame_is_rounded_without_changing_its_density():
    dask_frame = pytest.importorskip("dask.dataframe")
    values, test_values = np.split(np.random.default_rng(0).normal(size=605_000), [600_000])
    estimate = cs.fit(dask_frame.from_pandas(pd.DataFrame({"x": values}), npartitions=3))
    assert "rounded" in estimate.summary()
    assert estimate.logpmf(test_values).mean() == pytest.approx(
        stats.norm.logpdf(test_values).mean(), abs=0.01
    )
