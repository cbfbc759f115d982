"""The Gaussian product kernel's criteria, regression and conditional density, on arrays."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from cases import SPACES

from catsmooth.compute.mixed_kernel import MixedKernelSettings
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.gaussian.conditional import ConditionalDensity
from catsmooth.density.kernel.gaussian.criteria import (
    ConditionalLikelihood,
    LeastSquaresCriterion,
    LikelihoodCriterion,
)
from catsmooth.density.kernel.gaussian.density import MixedKernelSum
from catsmooth.density.kernel.gaussian.regression import LocalRegression, SquaredResiduals
from catsmooth.density.kernel.gaussian.sample import MixedSample
from catsmooth.density.kernel.gaussian.search import (
    BandwidthLimits,
    MixedSearchSettings,
    select_mixed_bandwidth,
)
from catsmooth.errors import LimitError

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference/np_mixed"
NP_RESULTS = json.loads((REFERENCE_DIRECTORY / "values.json").read_text())
ROWS = pd.read_csv(REFERENCE_DIRECTORY / "rows.csv")
QUERIES = ROWS[:10].assign(x1=ROWS.x1 + 0.25, x2=ROWS.x2 - 5)
WORKERS = Workers()
# Small blocks, explicit numeric differences, and indexing in place of one-hot products.
UNEXPANDED = MixedKernelSettings(
    block_pairs=0, max_one_hot_states=3, max_expanded_float32=1e-9, max_expanded_float64=1e-9
)
ALWAYS_FLOAT32 = MixedSearchSettings(float32_min_operations=0)
parametrize_settings = pytest.mark.parametrize(
    "settings", [MixedKernelSettings(), UNEXPANDED], ids=["expanded", "unexpanded"]
)


class MixedCase:
    """A sample of the variables of `space` and two numeric ones, with counts and unequal weights.

    Attributes:
        row_indices: The row of `sample` for each observation, which is the oracle's unit.
    """

    def __init__(self, space, settings, row_count=24):
        rng = np.random.default_rng(0)
        grid = np.array(
            [c for c in oracle.enumerate_cells(space.sizes) if oracle.is_possible(space, c)]
        )
        codes = grid[rng.choice(len(grid), row_count)]
        numbers = rng.normal(size=(row_count, 2)) * [1, 30] + [1e6, 0]
        counts, weights = rng.choice([1, 1, 3], row_count), rng.choice([0.3, 1, 4], row_count)
        weights /= np.average(weights, weights=counts)
        mixed_space = replace(
            space,
            sizes=(*space.sizes, 1, 1),
            ordinal_level_counts=(*space.ordinal_level_counts, 0, 0),
        )
        numeric_indices = [len(space.sizes), len(space.sizes) + 1]
        padded_codes = np.pad(codes, ((0, 0), (0, 2)))
        self.space, self.row_indices = space, np.repeat(np.arange(row_count), counts)
        self.sample = MixedSample(
            mixed_space, numeric_indices, padded_codes, numbers, weights, 1.0 * counts, settings
        )
        self.w, self.h = rng.uniform(0.2, 0.8, len(space.sizes)), np.array([0.8, 25.0])
        self.bandwidth = np.append(self.w, self.h)
        self.y = numbers[:, 1] / 30 + codes[:, 0] + rng.normal(size=row_count)
        self.weights, self.numbers = weights[self.row_indices], numbers[self.row_indices]
        self.cell_indices = oracle.get_cell_indices(space.sizes, codes)[self.row_indices]

    def build_kernel_matrix(self, numeric_count=2, **options):
        """Return the kernel between all observations, with `numeric_count` numeric variables."""
        rows = self.cell_indices, self.numbers[:, :numeric_count]
        h = self.h[:numeric_count]
        return oracle.build_mixed_kernel_matrix(self.space, self.w, h, rows, rows, **options)

    def compute_held_out_fits(self, degree):
        """Return the local polynomial fit at each observation, without that observation."""
        codes, x, y = self.sample.codes[self.row_indices], self.numbers, self.y[self.row_indices]
        fits = []
        for i, row in enumerate(codes):
            weights = self.weights * oracle.compute_normal_density(x - x[i], self.h).prod(axis=1)
            for v, w in enumerate(self.w):
                weights *= [
                    w ** oracle.compute_distance(self.space, v, row[v], c) for c in codes[:, v]
                ]
            weights[i] = 0
            fits.append(oracle.fit_local_polynomial(weights, x, y, x[i], degree))
        return np.array(fits)


def evaluate_criterion(criterion, bandwidth):
    value, _, log_scale = criterion.evaluate(np.log(bandwidth), WORKERS)
    return (value * np.exp(log_scale)).item()


def assert_value_and_gradient(criterion, bandwidth, expected):
    """Check the value against `expected`, and the gradient by finite differences."""
    assert evaluate_criterion(criterion, bandwidth) == pytest.approx(expected, rel=1e-8)
    steps = np.exp(1e-5 * np.eye(len(bandwidth)))
    differences = [
        evaluate_criterion(criterion, bandwidth * step)
        - evaluate_criterion(criterion, bandwidth / step)
        for step in steps
    ]
    for dtype, tolerance in (np.float64, 1e-6), (np.float32, 1e-4):
        _, [gradient], log_scale = criterion.evaluate(np.log(bandwidth), WORKERS, dtype)
        actual = gradient * np.exp(log_scale) * 2e-5
        np.testing.assert_allclose(actual, differences, atol=tolerance * np.abs(differences).max())


@parametrize_settings
@pytest.mark.parametrize("kind", ["ordinal", "custom", "structural-zeros"])
def test_density_criteria_match_oracle(kind, settings):
    case = MixedCase(SPACES[kind], settings)
    proportions = case.weights / case.weights.sum()
    held_out = oracle.compute_held_out_means(case.build_kernel_matrix(), case.weights)
    expected = -proportions @ np.log(held_out)
    assert_value_and_gradient(LikelihoodCriterion(case.sample), case.bandwidth, expected)

    integral = proportions @ case.build_kernel_matrix(overlap=True) @ proportions
    expected = integral - 2 * proportions @ held_out
    assert_value_and_gradient(LeastSquaresCriterion(case.sample), case.bandwidth, expected)

    feature_kernel = case.build_kernel_matrix(numeric_count=1)
    expected = -proportions @ np.log(
        held_out / oracle.compute_held_out_means(feature_kernel, case.weights)
    )
    assert_value_and_gradient(ConditionalLikelihood(case.sample), case.bandwidth, expected)


@pytest.mark.parametrize("degree", [0, 1])
@parametrize_settings
def test_local_regression_matches_oracle(degree, settings):
    case = MixedCase(SPACES["ordinal"], settings)
    fits = case.compute_held_out_fits(degree)
    model = LocalRegression(case.sample, case.y, degree, case.bandwidth)
    np.testing.assert_allclose(
        model.predict_leave_one_out(WORKERS)[case.row_indices], fits, rtol=1e-7
    )
    criterion = SquaredResiduals(case.sample, case.y, degree)
    errors = (fits - case.y[case.row_indices]) / criterion.response_scale
    assert_value_and_gradient(
        criterion, case.bandwidth, np.average(errors**2, weights=case.weights)
    )


def encode_columns(frame, columns):
    """Return the level codes and the numeric values of `columns`."""
    levels = {"kind": ["a", "b", "c"], "grade": [1, 2, 3, 4]}
    codes = [frame[c].map(levels[c].index) if c in levels else [0] * len(frame) for c in columns]
    return np.array(codes).T, frame[[c for c in columns if c not in levels]].to_numpy()


def load_np_case(name, columns):
    """Return the sample of `columns`, and np's bandwidths with its `lambda` converted to `w`."""
    sizes = tuple({"kind": 3, "grade": 4}.get(column, 1) for column in columns)
    space = Space(sizes, tuple(4 * (size == 4) for size in sizes))
    numeric, ones = [index for index, size in enumerate(sizes) if size == 1], np.ones(len(ROWS))
    bandwidth, kind_index = np.array(NP_RESULTS[name]["bandwidth"]), columns.index("kind")
    bandwidth[kind_index] /= 2 * (1 - bandwidth[kind_index])
    return MixedSample(space, numeric, *encode_columns(ROWS, columns), ones, ones), bandwidth


@pytest.mark.parametrize(
    ("name", "criterion_class", "np_scale"),
    [("cv.ml", LikelihoodCriterion, -len(ROWS)), ("cv.ls", LeastSquaresCriterion, -1)],
)
def test_density_matches_np_and_minimum_is_no_worse(name, criterion_class, np_scale):
    columns = ["x1", "x2", "kind"]
    sample, bandwidth = load_np_case(name, columns)
    np_minimum = NP_RESULTS[name]["criterion"] / np_scale
    density, criterion = MixedKernelSum(sample, bandwidth), criterion_class(sample)
    log_densities = density.compute_log_density(*encode_columns(QUERIES, columns), WORKERS)
    np.testing.assert_allclose(np.exp(log_densities), NP_RESULTS[name]["fitted"], rtol=1e-10)
    assert evaluate_criterion(criterion, bandwidth) == pytest.approx(np_minimum, rel=1e-9)
    best = select_mixed_bandwidth(
        criterion, BandwidthLimits.from_density_sample(sample), "each", WORKERS
    )
    assert evaluate_criterion(criterion, best) <= np_minimum + 1e-8 * abs(np_minimum)


@pytest.mark.parametrize(("name", "degree"), [("lc", 0), ("ll", 1)])
def test_regression_matches_np_and_minimum_is_no_worse(name, degree):
    columns, y = ["x1", "x2", "kind", "grade"], ROWS.y.to_numpy()
    sample, bandwidth = load_np_case(name, columns)
    model = LocalRegression(sample, y, degree, bandwidth)
    result = model.predict(*encode_columns(QUERIES, columns), WORKERS)
    np.testing.assert_allclose(result, NP_RESULTS[name]["fitted"], rtol=1e-9)
    np_minimum = NP_RESULTS[name]["criterion"]
    mean_squared_error = np.mean((model.predict_leave_one_out(WORKERS) - y) ** 2)
    assert mean_squared_error == pytest.approx(np_minimum, rel=1e-8)
    best = LocalRegression.fit(sample, y, degree, "each", WORKERS)
    assert np.mean((best.predict_leave_one_out(WORKERS) - y) ** 2) <= np_minimum * (1 + 1e-8)


@pytest.mark.parametrize("columns", [["x1", "x2", "kind", "y"], ["x1", "x2", "kind"]])
def test_conditional_density_matches_np_and_minimum_is_no_worse(columns):
    name = columns[-1]
    sample, bandwidth = load_np_case(name, columns)
    np_minimum = -NP_RESULTS[name]["criterion"] / len(ROWS)
    model, queries = ConditionalDensity(sample, bandwidth), encode_columns(QUERIES, columns[:-1])
    if name == "y":
        log_densities = model.compute_log_density(*queries, QUERIES.y.to_numpy(), WORKERS)
        regression = LocalRegression(
            sample.drop_last_variable(), ROWS.y.to_numpy(), 0, bandwidth[:-1]
        )
        np.testing.assert_allclose(
            model.predict_mean(*queries, WORKERS), regression.predict(*queries, WORKERS)
        )
    else:
        log_probabilities = model.predict_log_probabilities(*queries, WORKERS)
        np.testing.assert_allclose(np.exp(log_probabilities).sum(axis=1), 1)
        log_densities = log_probabilities[np.arange(10), encode_columns(QUERIES, [name])[0][:, 0]]
    np.testing.assert_allclose(np.exp(log_densities), NP_RESULTS[name]["fitted"], rtol=1e-10)
    criterion = ConditionalLikelihood(sample)
    assert evaluate_criterion(criterion, bandwidth) == pytest.approx(np_minimum, rel=1e-9)
    best = ConditionalDensity.fit(sample, WORKERS)
    assert evaluate_criterion(criterion, best.bandwidth) <= np_minimum + 1e-8


def test_local_linear_fit_accepts_constant_column_and_limits_column_count():
    sample = load_np_case("ll", ["x1", "x2", "kind", "grade"])[0]
    sample = replace(sample, numbers=sample.numbers * [1, 0])
    y = 2 * sample.numbers[:, 0] + 1
    model = LocalRegression.fit(sample, y, 1, "each", WORKERS)
    np.testing.assert_allclose(model.predict_leave_one_out(WORKERS), y)
    # With 80 rows, 1,200 columns have more than 10**8 pairwise products.
    large_sample = load_np_case("ll", ["x1", "x2", "kind", *["x1"] * 1198])[0]
    with pytest.raises(LimitError, match="local-constant"):
        LocalRegression.fit(large_sample, y, 1, "each", WORKERS)


def test_float32_conditional_search_is_robust_to_outlying_feature():
    sample = load_np_case("y", ["x1", "x2", "kind", "y"])[0]
    sample = replace(sample, numbers=sample.numbers.copy())
    sample.numbers[0, 0] = 1e4
    criterion = ConditionalLikelihood(sample)
    expected = evaluate_criterion(criterion, ConditionalDensity.fit(sample, WORKERS).bandwidth)
    float32_fit = ConditionalDensity.fit(sample, WORKERS, ALWAYS_FLOAT32)
    assert evaluate_criterion(criterion, float32_fit.bandwidth) == pytest.approx(expected, rel=1e-5)


def test_float32_regression_search_reaches_np_minimum():
    sample, y = load_np_case("ll", ["x1", "x2", "kind", "grade"])[0], ROWS.y.to_numpy()
    model = LocalRegression.fit(sample, y, 1, "each", WORKERS, ALWAYS_FLOAT32)
    fits = model.predict_leave_one_out(WORKERS)
    assert np.mean((fits - y) ** 2) == pytest.approx(NP_RESULTS["ll"]["criterion"], rel=1e-5)


@pytest.mark.parametrize("degree", [0, 1])
def test_regression_ignores_missing_features_and_stays_finite(degree):
    columns, y = ["x1", "x2", "kind", "grade"], ROWS.y.to_numpy()
    sample = load_np_case("ll", columns)[0]
    codes, numbers = encode_columns(QUERIES, columns)
    model = LocalRegression(sample, y, degree, np.array([0.6, 30, 0.0, 0.3]))
    model_without_kind = LocalRegression(sample, y, degree, np.array([0.6, 30, 1.0, 0.3]))
    codes[:, 2] = -1
    result = model.predict(codes, numbers, WORKERS)
    np.testing.assert_allclose(
        result, model_without_kind.predict(*encode_columns(QUERIES, columns), WORKERS)
    )
    empty_query_result = model.predict(np.full((1, 4), -1), np.full((1, 2), np.nan), WORKERS)
    assert empty_query_result == pytest.approx(y.mean())
    assert np.isfinite(model.predict(codes, numbers * 1e200, WORKERS)).all()
