"""The Kullback-Leibler risk, the fluctuations, and the optimal bandwidths of each sample."""

import math

import numpy as np
import oracle
import pytest
from scipy import optimize

import catsmooth as cs
from catsmooth import theory
from catsmooth.compute.space import Space
from catsmooth.theory import BinaryModel

P = np.array([[0.35, 0.2, 0.02], [0.05, 0.1, 0.28]])
SPACE = Space(P.shape, (0, 3))
KL_LOSS = {"loss": "kullback-leibler"}
BINARY_KERNELS = {
    "aitchison-aitken": lambda theta: theta / (1 - theta),
    "pseudo-bayes": lambda theta: 2 * theta,
}


def enumerate_samples(p, n):
    """Return the relative frequencies of every possible sample, and the probability of each."""
    simulation = theory.simulate(p, n, bandwidth=0, replications="all")
    return simulation.counts.reshape(len(simulation.weights), -1) / n, simulation.weights


def compute_reference_kl_risk(p, matrix, samples):
    p = p.ravel()
    frequencies, weights = samples
    return weights @ np.log(p[p > 0] / (frequencies @ matrix.T)[:, p > 0]) @ p[p > 0]


@pytest.mark.parametrize("n", [1, 2, 9])
@pytest.mark.parametrize("w", [[1e-7, 1e-5], [0.3, 0.05], [1, 1]])
@pytest.mark.parametrize("p", [P, np.array([[0.5, 0, 0.1], [0, 0.4, 0]])])
def test_kl_risk_matches_enumeration(p, w, n):
    expected = compute_reference_kl_risk(
        p, oracle.build_kernel_matrix(SPACE, w), enumerate_samples(p, n)
    )
    assert theory.kl_risk(p, n, w, ordered=[1]) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("sharing", ["shared", "each"])
def test_kl_optimum_matches_search_over_all_samples(sharing):
    samples = enumerate_samples(P, 12)
    bandwidth_count = 2 if sharing == "each" else 1
    reference = optimize.minimize(
        lambda w: compute_reference_kl_risk(
            P, oracle.build_kernel_matrix(SPACE, np.resize(w, 2)), samples
        ),
        [0.3] * bandwidth_count,
        bounds=[(1e-3, 1)] * bandwidth_count,
        tol=1e-13,
    )
    optimum = theory.optimal_bandwidth(P, 12, bandwidth=sharing, ordered=[1], **KL_LOSS)
    assert optimum.bandwidth == pytest.approx(reference.x, rel=1e-4)
    assert (optimum.risk, optimum.ratio) == (pytest.approx(reference.fun, rel=1e-9), 0)


@pytest.mark.parametrize(
    ("sharing", "kernel"),
    [("shared", "pseudo-bayes"), ("shared", "aitchison-aitken"), ("each", "aitchison-aitken")],
)
@pytest.mark.parametrize("n", [10**5, 4 * 10**7])
def test_kl_optimum_converges_to_likelihood_limit(sharing, kernel, n):
    p, options = [[0.4, 0.3], [0.2, 0.1]], {"bandwidth": sharing, "kernel": kernel}
    result = n * theory.optimal_bandwidth(p, n, **options, **KL_LOSS).bandwidth
    assert result == pytest.approx(theory.first_order(p, **options).kappa_likelihood, rel=3e-3)


def test_infinite_kl_risk_is_reported_and_never_selected():
    assert theory.kl_risk(P, 50, 0) == math.inf
    with pytest.raises(cs.CatsmoothError, match="infinite at every bandwidth"):
        theory.optimal_bandwidth(P, 50, kernel=cs.AitchisonAitken(radius=1), **KL_LOSS)
    # Smoothing moves probability to an empty cell here, but the risk is infinite without it.
    optimum = theory.optimal_bandwidth([0.7, 0.3, 0], 500, kernel="pseudo-bayes", **KL_LOSS)
    assert optimum.bandwidth > 0
    assert optimum.risk == pytest.approx(1 / 1000, rel=0.01)


@pytest.mark.parametrize("kernel", BINARY_KERNELS)
@pytest.mark.parametrize("kind", ["corner", "isotropic"])
def test_binary_model_matches_its_explicit_table(kind, kernel):
    model, options = BinaryModel(kind, 5, (1, 1, 3)), {"kernel": kernel}
    table, to_bandwidth = model.table(), BINARY_KERNELS[kernel]
    for theta in (0.07, 0.5):
        arguments = table, 30, to_bandwidth(theta)
        result, exact = model.risk(30, theta, **options), theory.risk(*arguments, **options)
        assert result.bias_squared == pytest.approx(exact.bias_squared)
        assert result.total == pytest.approx(exact.total)
        weighted = math.exp(model.log_weighted_risk(30, theta, **options))
        assert weighted == pytest.approx(theory.weighted_risk(*arguments, **options))
        kl = model.kl_risk(30, theta, replications="all", **options).mean
        assert kl == pytest.approx(theory.kl_risk(*arguments, **options), rel=1e-10)
        result = model.fluctuation(30, theta, **options)
        exact = theory.fluctuation(*arguments, **options)
        assert vars(result) == pytest.approx(vars(exact), rel=1e-8, abs=1e-11)
    for loss in ("squared-error", "kullback-leibler"):
        optimum = model.optimum(300, loss=loss, **options)
        exact = theory.optimal_bandwidth(table, 300, loss=loss, **options)
        expected = tuple(vars(exact).values())
        assert (optimum.bandwidth, optimum.risk, optimum.ratio) == pytest.approx(expected)
        assert optimum.bandwidth == pytest.approx(to_bandwidth(optimum.theta))


def test_high_dimensional_pseudo_bayes_matches_stones_closed_form():
    model = BinaryModel("centred", 1000, (1, 1, 1), delta=0.05)
    scaled = model.alpha**2 * 2.0**500 * 2.0**500  # n |p - u|^2 at n = 2^1000, where s = 1
    optimum = model.optimum(2**1000, kernel="pseudo-bayes")
    expected = (1 / (1 + scaled), scaled / (1 + scaled))
    assert (optimum.bandwidth, optimum.ratio) == pytest.approx(expected)
    oracle_size = model.sample_size(log_risk=optimum.log_risk, kernel="pseudo-bayes").oracle
    assert oracle_size / 2**1000 == pytest.approx(1)


@pytest.mark.parametrize("kernel", BINARY_KERNELS)
def test_exact_kl_risk_matches_simulation_at_17_variables(kernel):
    model, n, theta = BinaryModel("centred", 17, (1, 1, 1)), 40, 0.2
    exact = model.kl_risk(n, theta, kernel=kernel, replications="all").mean
    simulated = model.kl_risk(n, theta, kernel=kernel, replications=40)
    assert abs(simulated.mean - exact) < 4 * simulated.standard_error < 0.1 * exact


def test_model_fluctuation_matches_table_at_17_variables():
    model = BinaryModel("centred", 17, (1, 1, 1))
    expected = theory.fluctuation(model.table(), 40, 0.25)
    assert vars(model.fluctuation(40, 0.2)) == pytest.approx(vars(expected), rel=1e-9)


@pytest.mark.parametrize(
    ("options", "matrix"),
    [
        ({"ordered": [1]}, oracle.build_kernel_matrix(SPACE, [0.3, 0.3])),
        ({"kernel": "pseudo-bayes"}, oracle.build_pseudo_bayes_matrix(SPACE, 0.3)),
        (
            {"kernel": cs.AitchisonAitken(radius=1), "ordered": [1]},
            oracle.build_kernel_matrix(SPACE, [0.3, 0.3], radius=1),
        ),
    ],
)
def test_fluctuations_and_weighted_risk_match_enumeration(options, matrix):
    p, n = P.ravel(), 4
    frequencies, weights = enumerate_samples(P, n)
    squared_errors = (frequencies @ matrix.T - p) ** 2
    errors = squared_errors.sum(axis=1)
    rows = [np.repeat(range(6), np.rint(n * y).astype(int)) for y in frequencies]
    residuals = errors - [oracle.compute_criterion("least-squares", matrix, r) for r in rows]
    residuals -= 2 * frequencies @ p - p @ p
    risk = weights @ errors
    result = theory.fluctuation(P, n, 0.3, **options)
    assert result.loss == pytest.approx(weights @ (errors / risk - 1) ** 2)
    assert result.cross_validation == pytest.approx(weights @ residuals**2 / risk**2)
    expected_weighted_risk = weights @ squared_errors @ (0.5 / p)
    assert theory.weighted_risk(P, n, 0.3, **options) == pytest.approx(expected_weighted_risk)


@pytest.mark.parametrize("n", [15, 10**6])
def test_per_variable_sample_optimum_matches_reference_search(n):
    samples, p = np.random.default_rng(3).multinomial(n, P.ravel(), 6), P.ravel()
    stack = samples.reshape(2, 3, *P.shape)
    optimum = theory.actual_optimum(P, stack, bandwidth="each", ordered=[1])
    assert optimum.bandwidth.shape == (2, 3, 2)
    assert (optimum.error <= theory.actual_optimum(P, stack, ordered=[1]).error).all()
    for y, w, error in zip(
        samples / n, optimum.bandwidth.reshape(6, 2), optimum.error.ravel(), strict=True
    ):

        def compute_error(scaled, y=y):
            return n * ((oracle.build_kernel_matrix(SPACE, scaled / n**0.5) @ y - p) ** 2).sum()

        result = [
            optimize.minimize(compute_error, [x, x], bounds=[(0, n**0.5)] * 2, tol=1e-12)
            for x in (0, 3)
        ]
        assert n * error == pytest.approx(min(minimum.fun for minimum in result), rel=1e-7)
        assert n * error == pytest.approx(compute_error(w * n**0.5))
    assert optimum.gain.max() > 0.1
    if n > 1000:
        assert optimum.gamma == pytest.approx(optimum.gain, abs=0.01)


@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ({"ordered": [0]}, False),
        ({"ordered": [0], "kernel": cs.AitchisonAitken(max_distance=1)}, False),
        ({"kernel": cs.AitchisonAitken(distances={0: [[0, 1, 3], [1, 0, 2], [3, 2, 0]]})}, False),
        ({}, True),
        ({"ordered": [0], "kernel": cs.MatrixKernel.ordinal()}, True),
        ({"kernel": "pseudo-bayes"}, True),
    ],
)
def test_assumptions_detect_kernel_that_is_not_doubly_stochastic(options, holds):
    result = theory.assumptions([0.5, 0.3, 0.2], **options)
    assert result.failed == ([] if holds else ["kernel"])
    assert ("not doubly stochastic" in str(result)) != holds


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.optimal_bandwidth(P, 10, loss="kl"), "kullback-leibler"),
        (lambda: theory.optimal_bandwidth(P, 10**9, **KL_LOSS), "kappa_likelihood"),
        (lambda: theory.kl_risk(np.full([2] * 11, 2.0**-11), 10, 0.1), "1,024"),
        (lambda: theory.actual_optimum(P, P, bandwidth="each", kernel="pseudo-bayes"), "one band"),
        (lambda: BinaryModel("corner", 201, (1, 1)).fluctuation(9, 0.1), "200 variables"),
        (lambda: BinaryModel("corner", 5, (1, 1)).fluctuation(2**300, 0.1), "too large"),
        (lambda: BinaryModel("corner", 5, (1, 1)).risk(9, 0.1, kernel="pairwise"), "pseudo-bayes"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        call()
