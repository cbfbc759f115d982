"""The forms in which rows, targets and weights reach the classifier and the regressor."""

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs
from catsmooth.cli.prediction import read_labeled_rows
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.data.limits import MAX_LEVELS, allow_predictor_levels
from catsmooth.io.encoding.training import read_observations

PREDICTOR_CLASSES = [cs.KernelClassifier, cs.KernelRegressor]


def predict_numbers(model, rows):
    """Return a classifier's probability of the second class, or a regressor's mean."""
    return model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)


def simulate_rows(level_count, row_count=3000):
    rng = np.random.default_rng(0)
    level = rng.integers(level_count, size=row_count)
    y = (rng.random(row_count) < np.linspace(0.14, 0.91, level_count)[level]).astype(int)
    return pd.DataFrame({"level": [f"L{index}" for index in level], "y": y})


@pytest.mark.parametrize("predictor_class", PREDICTOR_CLASSES)
@pytest.mark.parametrize("level_count", [2, 6, 50])
def test_aggregated_rows_with_counts_equal_individual_rows(predictor_class, level_count):
    rows = simulate_rows(level_count)
    table = rows.value_counts().reset_index()
    expected = predict_numbers(predictor_class().fit(rows[["level"]], rows["y"]), table[["level"]])
    model = predictor_class().fit(table[["level"]], table["y"], sample_weight=table["count"])
    np.testing.assert_allclose(predict_numbers(model, table[["level"]]), expected, atol=1e-6)


def test_class_weights_multiply_counts():
    rows = simulate_rows(4)
    table, options = rows.value_counts().reset_index(), {"class_weight": {1: 3}}
    expected = cs.KernelClassifier(**options).fit(rows[["level"]], rows["y"])
    model = cs.KernelClassifier(**options).fit(table[["level"]], table["y"], table["count"])
    query = table[["level"]]
    np.testing.assert_allclose(model.predict_proba(query), expected.predict_proba(query), atol=1e-6)


def test_group_means_with_counts_are_reproduced():
    table = simulate_rows(6).groupby("level")["y"].agg(["mean", "size"]).reset_index()
    model = cs.KernelRegressor().fit(table[["level"]], table["mean"], table["size"])
    np.testing.assert_allclose(model.predict(table[["level"]]), table["mean"], atol=0.01)


def test_aggregated_rows_with_fractional_weights_raise_an_error():
    table = simulate_rows(6).value_counts(normalize=True).reset_index()
    with pytest.raises(cs.CatsmoothError, match="look aggregated"):
        cs.KernelClassifier().fit(table[["level"]], table["y"], table["proportion"])


@pytest.mark.parametrize("features", ["numbers", "many labels", "few labels", "factorial"])
@pytest.mark.parametrize("weights", ["minority", "survey", "bootstrap"])
def test_integer_weights_of_individual_rows_are_not_counts(features, weights):
    rng = np.random.default_rng(0)
    X = {
        "numbers": rng.normal(size=(256, 1)),
        "many labels": rng.integers(4, size=(256, 10)),
        "few labels": rng.integers(3, size=(256, 2)),
        "factorial": np.indices([4] * 4).reshape(4, -1).T,
    }[features]
    y = rng.random(256) < 0.25
    sample_weight = {
        "minority": np.where(y, 3, 1),
        # Large weights on every cell of a factorial design are indistinguishable from counts.
        "survey": rng.integers(1, 6 if features == "factorial" else 5000, 256),
        "bootstrap": rng.poisson(1, 256),
    }[weights]
    probabilities = cs.KernelClassifier().fit(X, y, sample_weight).predict_proba(X)
    expected = cs.KernelClassifier().fit(X, y, sample_weight * np.pi).predict_proba(X)
    np.testing.assert_allclose(probabilities, expected, atol=0.01)


@pytest.mark.parametrize("predictor_class", PREDICTOR_CLASSES)
@pytest.mark.parametrize("float_type", ["float64", "float32"])
def test_single_row_prediction_equals_batch_prediction(predictor_class, float_type):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": rng.normal(size=1500).round(1).astype(float_type),
            "count": pd.array(rng.integers(40, size=1500), "Int64"),
            "size": pd.Categorical(rng.choice(list("SML"), 1500)),
            "code": [f"c{index}" for index in rng.integers(50, size=1500)],
            "flag": rng.random(1500) < 0.5,
        }
    )
    y = (X["x"] + (X["size"] == "S") + rng.normal(size=1500) > 0).astype(int)
    X.iloc[:4, :4] = X.iloc[:4, :4].mask(np.eye(4, dtype=bool))
    model = predictor_class().fit(X, y)
    expected = predict_numbers(model, X)[:6]
    single_row_predictions = [predict_numbers(model, X[index : index + 1])[0] for index in range(6)]
    np.testing.assert_allclose(single_row_predictions, expected, atol=1e-5)
    records = X.iloc[:6, ::-1].astype({"x": str}).astype({"x": float}).to_dict("records")
    from_dicts = [predict_numbers(model, record)[0] for record in records]
    np.testing.assert_allclose(
        [from_dicts, predict_numbers(model, records)], [expected] * 2, atol=1e-5
    )


@pytest.mark.parametrize("predictor_class", PREDICTOR_CLASSES)
@pytest.mark.parametrize(
    "y",
    [
        None,
        [0, 1],
        1,
        [0, 1, np.nan, 1],
        [0, 1, np.inf, 1],
        [0, None, 1, 1],
        [[0, 1]] * 4,
        [1j, 2j] * 2,
        [{"a": 1}] * 4,
        [[0], [1, 2], [0], [1]],
        pd.array([0, 1, None, 1], "Int64"),
        ["a", 1, None, "b"],
    ],
    ids=str,
)
def test_invalid_target_raises_an_error_in_fit(predictor_class, y):
    with pytest.raises(cs.CatsmoothError, match=r"\by\b"):
        predictor_class().fit([["a"], ["b"]] * 2, y)


@pytest.mark.parametrize("predictor_class", PREDICTOR_CLASSES)
def test_invalid_target_raises_an_error_in_score(predictor_class):
    model = predictor_class().fit([["a"], ["b"]] * 4, [0, 1] * 4)
    for y in ([0], [0, np.nan]):
        with pytest.raises(cs.CatsmoothError, match=r"\by\b"):
            model.score([["a"], ["b"]], y)


def test_continuous_target_error_suggests_the_regressor():
    with pytest.raises(cs.CatsmoothError, match="KernelRegressor"):
        cs.KernelClassifier().fit([["a"], ["b"]] * 2, [0.1, 0.7, 1.2, 3.4])


def test_feature_may_exceed_the_joint_model_level_limit(tmp_path):
    level = np.repeat(np.arange(MAX_LEVELS + 500), 2)
    X = pd.DataFrame({"shop": [f"s{index}" for index in level]})
    y = np.random.default_rng(0).normal(size=MAX_LEVELS + 500)[level]
    cs.KernelRegressor().fit(X, y + np.tile([0.1, -0.1], MAX_LEVELS + 500)).save(tmp_path / "model")
    np.testing.assert_allclose(cs.load(tmp_path / "model").predict(X[-50:]), y[-50:], atol=0.2)
    with pytest.raises(cs.CatsmoothError, match="20,000"):
        cs.fit(X)


def test_feature_from_a_file_may_exceed_the_joint_model_level_limit(tmp_path):
    lines = "".join(f"s{index // 2},{index % 3}\n" for index in range(2 * MAX_LEVELS + 1000))
    (tmp_path / "rows.csv").write_text("shop,y\n" + lines)
    rows = read_labeled_rows(
        cs.DataFile(tmp_path / "rows.csv"), "y", VariableOptions(), is_numeric=False
    )
    assert rows.schema.level_counts == (MAX_LEVELS + 500, 3)


def test_level_limit_note_states_the_predictor_limit(monkeypatch):
    monkeypatch.setattr("catsmooth.data.limits.MAX_PREDICTOR_LEVELS", 1200)
    columns = {"shop": [f"s{index // 4}" for index in range(6000)], "y": ["a", "b"] * 3000}
    with allow_predictor_levels():
        notes = read_observations(columns).notes
    assert any("more levels than the limit, 1,200," in str(note) for note in notes)
