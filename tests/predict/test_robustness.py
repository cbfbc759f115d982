"""Inputs on which the default predictors could be overconfident or biased."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss

import catsmooth as cs


def build_postcodes(level_count, rows_per_level):
    """Return each row's level index, and a frame with that level as a string."""
    level = np.repeat(np.arange(level_count), rows_per_level)
    return level, pd.DataFrame({"postcode": [f"P{code:03}" for code in level]})


def simulate_mixed_data(row_count, seed=0):
    """Return a numeric and a categorical feature, and a binary target from a logistic model."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=row_count), "g": rng.choice(list("abc"), row_count)})
    return X, (rng.logistic(size=row_count) < 2 * X.x + (X.g == "a") - 2).to_numpy(int)


def test_continuous_features_are_classified_with_default_options():
    X, y = load_breast_cancer(return_X_y=True)
    test_mask = np.arange(len(y)) % 3 == 0
    model = cs.KernelClassifier().fit(X[~test_mask], y[~test_mask])
    assert model.score(X[test_mask], y[test_mask]) >= 0.96


@pytest.mark.parametrize("options", [{}, {"ordered": ["age"]}])
@pytest.mark.parametrize("ages", [range(20, 80, 2), range(20, 120, 2)], ids=["30", "50"])
def test_unseen_number_is_interpolated_between_levels(options, ages):
    X = pd.DataFrame({"age": np.repeat(ages, 10)})
    model = cs.KernelClassifier(**options).fit(X, X.age > 50)
    actual = model.predict_proba(pd.DataFrame({"age": [77, 53, 200, 23, 49]}))[:, 1]
    np.testing.assert_allclose(actual, [1, 1, 1, 0, 0], atol=0.03)


@pytest.mark.parametrize(
    ("level_count", "proportion"), [(400, 0.5), (400, 0.2), (20, 0.5), (20, 0.2)]
)
def test_unseen_level_gets_the_class_proportions(level_count, proportion):
    level, X = build_postcodes(level_count, 2000 // level_count)
    model = cs.KernelClassifier().fit(X, level >= level_count * (1 - proportion))
    actual = model.predict_proba(pd.DataFrame({"postcode": ["new", None]}))[:, 1]
    np.testing.assert_allclose(actual, proportion, atol=0.04)


def test_missing_number_gets_the_class_proportions():
    x = np.random.default_rng(0).normal(size=(300, 1))
    model = cs.KernelClassifier().fit(x, x[:, 0] > 1)
    assert model.predict_proba([[np.nan]])[0, 1] == pytest.approx((x > 1).mean(), abs=0.04)


def test_missing_feature_keeps_a_class_that_the_background_sample_lacks():
    """The class proportions count as one more completion, so a rare class stays possible."""
    x = np.linspace(0, 1, 1000)[:, None]
    y = np.digitize(x[:, 0], [0.5, 0.995])
    model = cs.KernelClassifier().fit(x, y)
    completions = model.predict_proba(model._predictor.method.background.numbers)
    assert 2 not in completions.argmax(axis=1)
    expected = np.vstack([completions, np.bincount(y) / len(y)]).mean(axis=0)
    assert model.predict_proba([[np.nan]])[0] == pytest.approx(expected, rel=0.01)


def test_high_cardinality_predictions_are_invariant_to_relabeling():
    rng = np.random.default_rng(0)
    level, X = build_postcodes(600, 5)
    y, probabilities = rng.integers(2, size=600)[level], []
    for frame in (
        X,
        pd.DataFrame({"postcode": [f"Q{code}" for code in rng.permutation(600)[level]]}),
    ):
        model = cs.KernelClassifier().fit(frame, y)
        assert model.score(frame, y) == 1
        probabilities.append(model.predict_proba(frame))
    np.testing.assert_allclose(*probabilities, atol=1e-3)


def test_integer_feature_may_hold_nominal_codes():
    level, _ = build_postcodes(200, 10)
    y = np.random.default_rng(0).integers(2, size=200)[level]
    assert cs.KernelClassifier().fit(level[:, None], y).score(level[:, None], y) == 1


def test_predictions_are_invariant_to_relabeling_and_row_order():
    X, y = simulate_mixed_data(300)
    relabeled = X.assign(g=X.g.map({"a": "z", "b": "y", "c": "x"}))
    expected = cs.KernelClassifier().fit(X, y).predict_proba(X)
    actual = cs.KernelClassifier().fit(relabeled[::-1], y[::-1]).predict_proba(relabeled)
    np.testing.assert_allclose(expected, actual, atol=1e-3)


def test_identifier_column_does_not_increase_log_loss():
    (X, y), (X_test, y_test) = simulate_mixed_data(600), simulate_mixed_data(2000, seed=1)
    baseline_loss = log_loss(y_test, cs.KernelClassifier().fit(X, y).predict_proba(X_test))
    model = cs.KernelClassifier().fit(X.assign(id=[f"n{i}" for i in range(600)]), y)
    assert log_loss(y_test, model.predict_proba(X_test.assign(id="new"))) < 1.03 * baseline_loss


@pytest.mark.parametrize("method", ["auto", "classical", "conditional"])
def test_integer_sample_weights_are_not_frequency_weights(method):
    X, y = simulate_mixed_data(200)
    probabilities = [
        cs.KernelClassifier(method=method).fit(X, y, np.where(y, *weights)).predict_proba(X)
        for weights in ((3, 1), (3.0001, 1), (3000, 1000))
    ]
    np.testing.assert_allclose(probabilities[1:], [probabilities[0]] * 2, atol=5e-3)


def test_class_weights_equal_sample_weights():
    X, y = simulate_mixed_data(400)
    weighted = cs.KernelClassifier().fit(X, y, np.where(y, 3, 1)).predict_proba(X)
    by_class = cs.KernelClassifier(class_weight={1: 3}).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(by_class, weighted, atol=1e-6)
    balanced = cs.KernelClassifier(class_weight="balanced").fit(X, y).predict_proba(X)[:, 1]
    assert (balanced[y == 0].mean() + balanced[y == 1].mean()) / 2 == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("weights", [{2: 1}, {0: -1}, {0: np.nan}, {0: 0, 1: 0}, "even", [1, 2]])
def test_invalid_class_weights_raise_an_error(weights):
    with pytest.raises(cs.CatsmoothError, match="class_weight"):
        cs.KernelClassifier(class_weight=weights).fit(*simulate_mixed_data(30))


@pytest.mark.parametrize("predictor_class", [cs.KernelClassifier, cs.KernelRegressor])
def test_columns_match_by_position_and_invalid_score_weights_raise(predictor_class):
    X = np.random.default_rng(0).integers(3, size=(90, 3))
    model = predictor_class().fit(X, X[:, 0])
    renamed = pd.DataFrame(X, columns=[1, 2, 3])
    np.testing.assert_array_equal(model.predict(renamed), model.predict(X))
    for invalid_weight in (np.nan, -1):
        with pytest.raises(cs.CatsmoothError, match="sample_weight"):
            model.score(X, X[:, 0], np.append(invalid_weight, np.ones(89)))


def test_duplicated_rows_do_not_increase_confidence():
    X, y = simulate_mixed_data(200)
    duplicated = pd.concat([X, X])
    expected = cs.KernelClassifier().fit(X, y).predict_proba(X)
    actual = cs.KernelClassifier().fit(duplicated, np.tile(y, 2)).predict_proba(X)
    assert np.abs(actual - expected).mean() < 0.03
    widths = [
        np.ptp(cs.KernelRegressor().fit(rows, values).predict_interval(X), axis=1).mean()
        for rows, values in ((X, X.x + y), (duplicated, np.tile(X.x + y, 2)))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_large_cell_counts_are_not_oversmoothed():
    doses, proportions = np.array([0.1, 0.25, 0.7, 1.3]), np.array([0.1, 0.6, 0.3, 0.9])
    y = (np.arange(2000) < 2000 * proportions[:, None]).ravel()
    model = cs.KernelClassifier(numeric=[0]).fit(np.repeat(doses, 2000)[:, None], y)
    np.testing.assert_allclose(model.predict_proba(doses[:, None])[:, 1], proportions, atol=0.015)


def test_uninformative_features_give_the_class_proportions():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(800, 6)), rng.random(800) < 0.3
    probabilities = cs.KernelClassifier().fit(X[:400], y[:400]).predict_proba(X[400:])[:, 1]
    assert log_loss(y[400:], probabilities) < 1.02 * log_loss(y[400:], np.full(400, y[:400].mean()))


def test_threshold_effect_is_learned_and_noise_features_are_irrelevant():
    X = pd.DataFrame(np.random.default_rng(0).lognormal(size=(1500, 5)), columns=list("abcde"))
    y = (X.a > 2) & (X.b < 1.5)
    model = cs.KernelClassifier().fit(X[:800], y[:800])
    assert log_loss(y[800:], model.predict_proba(X[800:])) < 0.02
    assert model.irrelevant_ == list("cde")


@pytest.mark.parametrize("predictor_class", [cs.KernelClassifier, cs.KernelRegressor])
def test_permuting_irrelevant_features_jointly_preserves_predictions(predictor_class):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(1100, 120))
    signal = 3 * X[:, 0] + X[:, 1:] @ rng.normal(0, 0.15, 119)
    model = predictor_class().fit(X[:800], (signal > np.median(signal))[:800].astype(int))
    predict = getattr(model, "predict_proba", model.predict)
    shuffled = X[800:].copy()
    shuffled[:, model.irrelevant_] = rng.permutation(shuffled[:, model.irrelevant_])
    assert np.sqrt(np.mean((predict(shuffled) - predict(X[800:])) ** 2)) < 0.04


@pytest.mark.parametrize("class_count", [2, 3])
def test_decision_function_equals_log_odds(class_count):
    X, y = simulate_mixed_data(200)
    model = cs.KernelClassifier().fit(X, y + (class_count - 2) * (X.g == "c"))
    probabilities = model.predict_proba(X)
    expected = np.log(probabilities / (1 - probabilities))
    expected = expected[:, 1] if class_count == 2 else expected
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-6)
