"""The methods of `KernelClassifier`, compared with their definitions."""

import numpy as np
import oracle
import pandas as pd
import pytest
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.io.encoding.training import read_observations
from catsmooth.predict.kernel_discriminant import build_conditional_criterion
from catsmooth.predict.labeled_rows import LabeledRows

METHODS = ["auto", "classical", "conditional"]


def test_classical_method_applies_bayes_rule_to_class_densities():
    X, y = sample_latent_classes(90, [2, 3, 4, 2])
    levels = {column: sorted(set(X[:, column].tolist())) for column in range(4)}
    priors = np.array([0.5, 0.3, 0.2])
    joint = priors * np.transpose(
        [cs.fit(X[y == label], levels=levels, bandwidth="shared").pmf(X) for label in range(3)]
    )
    actual = cs.KernelClassifier(method="classical", priors=priors).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(actual, joint / joint.sum(axis=1, keepdims=True), rtol=1e-9)


def test_conditional_method_equals_the_oracle():
    X, y = sample_latent_classes(40, [2, 3, 2])
    rows, space = np.column_stack([X, y]), Space.from_nominal_sizes([2, 3, 2, 3])
    weights = np.random.default_rng(0).uniform(0.5, 2, 40)
    cell_indices, bandwidth = (
        oracle.get_cell_indices(space.sizes, rows),
        np.array([0.2, 0.6, 0.4, 0.1]),
    )
    matrix, log_probabilities = oracle.build_kernel_matrix(space, bandwidth), []
    for index, cell in enumerate(cell_indices):
        table = oracle.compute_estimate(
            matrix, np.delete(cell_indices, index), np.delete(weights, index)
        )
        log_probabilities.append(np.log(table[cell] / table.reshape(-1, 3)[cell // 3].sum()))
    criterion = build_conditional_criterion(
        LabeledRows(read_observations(rows, weights=weights)), Workers()
    )
    loss = criterion.evaluate_objective(np.log([bandwidth]))[0][0]
    assert loss == pytest.approx(-np.average(log_probabilities, weights=weights))

    model = cs.KernelClassifier(method="conditional").fit(X, y)
    selected_bandwidth = [*model.bandwidth_.values(), model._predictor.method.label_bandwidth]
    table = oracle.compute_estimate(
        oracle.build_kernel_matrix(space, selected_bandwidth), cell_indices
    )
    joint = table.reshape(-1, 3)[cell_indices // 3]
    expected = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_data_gives_finite_probabilities(method):
    codes, y = sample_latent_classes(80, [2, 3, 4], classes=2)
    X = pd.DataFrame(codes, columns=list("abc")).map("pqrs".__getitem__).assign(constant="k")
    X.loc[::7, "b"] = None
    labels = np.array(["common", "other"], dtype=object)[y * (np.arange(80) < 20)]
    labels[:2], labels[2] = "pair", "single"
    model = cs.KernelClassifier(method=method).fit(X, labels)
    for queries in (X, X.assign(a="new", constant="other"), X.map(lambda _: "new")):
        log_probabilities = model.predict_log_proba(queries)
        assert np.isfinite(log_probabilities).all()
        np.testing.assert_allclose(np.exp(log_probabilities).sum(axis=1), 1)
    np.testing.assert_array_equal(
        model.predict_proba(X.assign(a="new")), model.predict_proba(X.assign(a=None))
    )


@pytest.mark.parametrize("method", ["auto", "conditional"])
def test_irrelevant_columns_and_nearest_neighbors_are_reported(method):
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (400, 6)), columns=list("abcdef"))
    y = np.where((X.a + X.b) % 3 == 0, "yes", "no")
    model = cs.KernelClassifier(method=method).fit(X[:300], y[:300])
    assert model.irrelevant_ == list("cdef")
    assert model.score(X[300:], y[300:]) == 1
    rows, kernel_weights, labels = model.explain(X[300:], top=3)
    np.testing.assert_array_equal(labels, y[rows])
    assert (X.to_numpy()[rows][:, :, :2] == X.to_numpy()[300:, None, :2]).all()
    assert (np.diff(kernel_weights) <= 1e-15).all()
    assert (kernel_weights.sum(axis=1) <= 1 + 1e-12).all()
