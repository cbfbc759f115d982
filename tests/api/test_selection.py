"""Bandwidth selection, against grid searches, general optimizers and closed forms."""

import numpy as np
import oracle
import pytest
from cases import CRITERIA
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import minimize
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.compute.algorithm import CriterionProblem
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.space import Space
from catsmooth.compute.tile_algorithm import TileAlgorithm
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.selection.criteria import Criterion
from catsmooth.density.kernel.selection.per_variable import (
    PerVariableSearchSettings,
    minimize_per_variable,
)

KERNELS = ["aitchison-aitken", "pseudo-bayes", cs.AitchisonAitken(radius=3)]
count_tables = arrays(np.int64, array_shapes(max_dims=3, max_side=4), elements=st.integers(0, 6))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    count_tables.filter(lambda t: t.sum() > 1),
    st.sampled_from(["auto", "shared", "each", "plugin"]),
    st.sampled_from([None, *CRITERIA]),
)
def test_estimate_is_a_distribution_and_invariant_to_relabeling(counts, bandwidth, criterion):
    options = {"bandwidth": bandwidth, "criterion": criterion}
    estimate = cs.fit_table(counts, **options)
    table = estimate.table()
    assert table.probability.min() >= 0
    assert estimate.pmf(table.to_pandas()).sum() == pytest.approx(1)
    assert all(0 <= w <= 1 for w in estimate.bandwidth.values())
    assert (table.lower >= 0).all()
    assert (table.lower <= table.probability).all()
    assert (table.probability <= table.upper).all()
    assert (table.upper <= 1).all()
    relabeled = cs.fit_table(counts[::-1], **options)
    np.testing.assert_allclose(relabeled.table().to_numpy()[::-1], table.to_numpy(), atol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(3))
def test_shared_bandwidth_is_global_minimum(kernel, criterion, seed):
    counts = np.random.default_rng(seed).poisson([0.4, 1, 9][seed], (2, 3, 2))
    options = {"kernel": kernel, "criterion": criterion, "ordered": [1] * (seed == 1)}
    best = cs.fit_table(counts, bandwidth="shared", **options)
    grid_values = [
        cs.fit_table(counts, bandwidth=w, **options).criterion_value
        for w in np.linspace(0, 1, 41) ** 2
    ]
    assert best.criterion_value <= min(grid_values) + 1e-13


def test_lower_of_two_local_minima_is_selected():
    counts = np.reshape([0, 0, 2, 0, 0, 1, 0, 0], (2, 2, 2))
    estimate = cs.fit_table(counts, bandwidth="shared", criterion="prediction-error")
    assert estimate.bandwidth[0] == pytest.approx(0.20282383703905602, rel=1e-8)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("size", [12, 60, 5000])
def test_per_variable_minimum_is_no_worse_than_reference_optimizer(criterion, size):
    rows, _ = sample_latent_classes(size, [2, 3, 4], seed=size)

    def compute_criterion(w):
        return min(cs.fit(rows, bandwidth=w, criterion=criterion).criterion_value, 1e3)

    reference = min(
        minimize(compute_criterion, [w] * 3, bounds=[(0, 1)] * 3, tol=1e-14).fun
        for w in (0.01, 0.5)
    )
    assert cs.fit(rows, bandwidth="each", criterion=criterion).criterion_value <= reference + 1e-11


def test_float32_search_reaches_float64_minimum():
    rows, _ = sample_latent_classes(200, [2] * 30)
    codes, counts = np.unique(rows, axis=0, return_counts=True)
    space, workers = Space.from_nominal_sizes([2] * 30), Workers()
    problem = CriterionProblem(space, codes, LeaveOneOut(1.0 * counts[None], 200.0), workers)
    criterion = Criterion("likelihood", TileAlgorithm(problem), space)
    settings = PerVariableSearchSettings(float32_min_operations=0)
    log_w, objective = minimize_per_variable(criterion, 200, workers.progress, settings)
    minimum = float(criterion.convert_to_criterion(objective))
    float64_fit = cs.fit(rows, levels=[0, 1], bandwidth="each")
    assert minimum == pytest.approx(float64_fit.criterion_value, abs=1e-7)
    # The reported minimum has float64 precision.
    fixed = cs.fit(rows, levels=[0, 1], bandwidth=np.exp(log_w))
    assert fixed.criterion_value == pytest.approx(minimum, rel=1e-12)


@pytest.mark.parametrize("ordered", [[], [1]])
def test_plugin_bandwidth_matches_formula(ordered):
    counts = np.random.default_rng(0).poisson(np.arange(1, 13).reshape(3, 4) * 3)
    frequencies, space = counts.ravel() / counts.sum(), Space((3, 4), (0, 4 * len(ordered)))
    derivative = (oracle.build_kernel_matrix(space, [1e-8] * 2) - np.eye(12)) / 1e-8
    kappa = (
        -np.trace(derivative @ (np.diag(frequencies) - np.outer(frequencies, frequencies)))
        / ((derivative @ frequencies) ** 2).sum()
    )
    actual = cs.fit_table(counts, bandwidth="plugin", ordered=ordered).bandwidth[0]
    assert actual == pytest.approx(kappa / counts.sum(), rel=1e-6)


def test_pseudo_bayes_bandwidth_matches_closed_form():
    counts = np.array([7, 3, 0, 1, 2, 5])
    n, frequencies = 18, counts / 18
    gini, squared_distance = 1 - frequencies @ frequencies, ((frequencies - 1 / 6) ** 2).sum()
    for criterion, expected in (
        ("prediction-error", n * gini / ((n - 1) ** 2 * squared_distance + gini)),
        ("least-squares", gini / ((n - 1) * squared_distance)),
    ):
        estimate = cs.fit_table(counts, kernel="pseudo-bayes", criterion=criterion)
        assert estimate.bandwidth[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("scale", [0.05, 1, 200])
def test_estimate_is_invariant_to_scale_of_custom_distances(scale):
    counts = np.random.default_rng(1).poisson(np.outer([1, 3, 6, 4, 1], [1, 2]))
    distances = np.abs(np.subtract.outer(range(5), range(5)))
    custom = cs.fit_table(counts, kernel=cs.AitchisonAitken(distances={0: scale * distances}))
    ordered = cs.fit_table(counts, ordered=[0], bandwidth="each")
    np.testing.assert_allclose(custom.table().probability, ordered.table().probability, rtol=1e-4)


def test_distant_levels_of_long_ordinal_variable_have_finite_log_probability():
    rows = np.append(np.random.default_rng(0).binomial(300, 0.5, 200), 4999)
    options = {"levels": {0: list(range(5000))}, "ordered": [0]}
    fixed = cs.fit(rows, bandwidth=0.1, **options)
    assert np.isfinite(fixed.criterion_value)
    assert -6000 < fixed.logpmf([2500])[0] < -5000
    assert 0.9 < cs.fit(rows, bandwidth="shared", **options).bandwidth[0] < 1


def test_summary_skips_expensive_criterion():
    rows = np.random.default_rng(0).integers(0, 2, (100_000, 64), np.uint8)
    assert "not computed" in cs.fit(rows, bandwidth=0.2).summary()


def test_ordinal_matrix_kernel_matches_known_values():
    kernel = cs.MatrixKernel.ordinal(3)
    actual = cs.fit_table([1, 0, 0], kernel=kernel, bandwidth=0.5).table().probability
    np.testing.assert_allclose(actual, [0.625, 0.25, 0.125])
    assert 0 < cs.fit_table([9, 4, 1], kernel=kernel).bandwidth[0] < 1
