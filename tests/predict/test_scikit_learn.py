"""Conformance of the estimators to scikit-learn's API."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from synthetic import sample_latent_classes

import catsmooth as cs
import catsmooth.sklearn

ESTIMATORS = [
    cs.CategoricalKDE(bandwidth="shared"),
    cs.CategoricalKDE(),
    cs.KernelClassifier(),
    cs.KernelClassifier(method="classical"),
    cs.KernelClassifier(method="conditional"),
    cs.KernelRegressor(),
]


def get_expected_failures(estimator):
    """Return the checks that `estimator` fails by design, with the reason for each."""
    if isinstance(estimator, cs.CategoricalKDE):
        return {}
    reason = "sample_weight holds survey weights, not frequency weights"
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def labeled_data():
    codes, y = sample_latent_classes(120, [2, 3, 4, 3], concentration=0.3)
    X = pd.DataFrame(codes, columns=list("abcd")).map("pqrs".__getitem__).astype(object)
    X.loc[::11, "c"] = np.nan
    return X, np.array(["u", "v", "w"])[y]


def test_grid_search_and_pipeline_run_in_parallel(labeled_data):
    X, y = labeled_data
    search = GridSearchCV(cs.CategoricalKDE(), {"bandwidth": [1e-6, 0.05, 1.0]}, n_jobs=2).fit(X)
    assert search.best_params_ == {"bandwidth": 0.05}
    pipeline = make_pipeline(SimpleImputer(strategy="most_frequent"), cs.KernelClassifier())
    assert cross_val_score(pipeline, X, y, cv=3, n_jobs=2).mean() > 0.7


def test_categorical_kde_equals_fit(labeled_data):
    X = labeled_data[0].astype({"b": pd.CategoricalDtype(list("rqpz"), ordered=True)})
    weights = np.linspace(0.5, 2, len(X))
    model = pickle.loads(pickle.dumps(cs.CategoricalKDE().fit(X, sample_weight=weights)))
    expected = cs.fit(X, weights=weights).logpmf(X)
    np.testing.assert_allclose(model.score_samples(X), expected)
    assert model.score(X) == pytest.approx(expected.sum())
    assert model.estimate_.levels["b"] == list("rqpz")
    assert list(model.sample(2)) == list("abcd")


def test_subpackage_exports_every_estimator():
    exports = {name: getattr(cs, name) for name in cs.__all__}
    expected = {
        name: value
        for name, value in exports.items()
        if isinstance(value, type) and issubclass(value, BaseEstimator)
    }
    actual = {name: getattr(catsmooth.sklearn, name) for name in catsmooth.sklearn.__all__}
    assert actual == expected
