"""The risks, limits and assumptions for a fixed table, against explicit kernel matrices."""

import numpy as np
import oracle
import pytest
from scipy import optimize, stats

import catsmooth as cs
from catsmooth import theory
from catsmooth.compute.space import Space

SHAPE = (2, 3, 2)
P = np.random.default_rng(1).dirichlet(np.full(12, 3)).reshape(SHAPE)
NOMINAL = Space.from_nominal_sizes(SHAPE)
DISTANCES = np.array([[0, 1, 3], [1, 0, 2], [3, 2, 0.0]])
ORDINAL = cs.MatrixKernel.ordinal(SHAPE)


def build_ordinal_matrix(w):
    steps = np.abs(np.array(oracle.enumerate_cells(SHAPE))[:, None] - oracle.enumerate_cells(SHAPE))
    weights = (np.float64(w) ** steps).prod(axis=2)
    sums = weights.sum(axis=1)
    return weights / sums.max() + np.diag(1 - sums / sums.max())


KERNELS = {
    "nominal": ({}, lambda w: oracle.build_kernel_matrix(NOMINAL, [w] * 3)),
    "ordered": (
        {"ordered": [1]},
        lambda w: oracle.build_kernel_matrix(Space(SHAPE, (0, 3, 0)), [w] * 3),
    ),
    "distances": (
        {"kernel": cs.AitchisonAitken(distances={1: DISTANCES})},
        lambda w: oracle.build_kernel_matrix(Space(SHAPE, (0, 0, 0), {1: DISTANCES}), [w] * 3),
    ),
    "radius": (
        {"kernel": cs.AitchisonAitken(radius=1)},
        lambda w: oracle.build_kernel_matrix(NOMINAL, [w] * 3, radius=1),
    ),
    "pseudo-bayes": (
        {"kernel": "pseudo-bayes"},
        lambda w: oracle.build_pseudo_bayes_matrix(NOMINAL, w),
    ),
    "matrix": ({"kernel": ORDINAL}, build_ordinal_matrix),
}
parametrize_kernels = pytest.mark.parametrize(
    ("options", "build_matrix"), KERNELS.values(), ids=KERNELS
)


def compute_covariance(p):
    return np.diag(p.ravel()) - np.outer(p, p)


def compute_reference_risk(matrix, n):
    return ((matrix @ P.ravel() - P.ravel()) ** 2).sum() + np.trace(
        matrix @ compute_covariance(P) @ matrix.T
    ) / n


def find_reference_minimizer(function):
    return optimize.minimize_scalar(function, bounds=(0, 1), options={"xatol": 1e-9}).x


@parametrize_kernels
def test_risk_and_optimum_match_explicit_matrix(options, build_matrix):
    grid = [0, 0.05, 0.4, 1]
    expected = [compute_reference_risk(build_matrix(w), 30) for w in grid]
    assert theory.risk_curve(P, 30, grid, **options).total == pytest.approx(expected, rel=1e-11)
    optimum = theory.optimal_bandwidth(P, 300, **options)
    expected_bandwidth = find_reference_minimizer(
        lambda w: compute_reference_risk(build_matrix(w), 300)
    )
    assert optimum.bandwidth == pytest.approx(expected_bandwidth, rel=1e-5)
    assert optimum.ratio == pytest.approx(optimum.risk / compute_reference_risk(np.eye(12), 300))


@parametrize_kernels
def test_first_order_constants_match_finite_differences(options, build_matrix):
    p = P.ravel()
    # H is the derivative of the kernel matrix at w = 0, by a second-order forward difference.
    h = (4 * build_matrix(1e-6) - build_matrix(2e-6) - 3 * np.eye(12)) / 2e-6
    limits = theory.first_order(P, **options)
    kappa = -np.trace(h @ compute_covariance(P)) / sum((h @ p) ** 2)
    assert limits.kappa == pytest.approx(kappa, rel=1e-6)
    assert limits.bias.ravel() == pytest.approx(kappa * h @ p, abs=1e-6)
    likelihood = (sum(h @ p / p) - np.trace(h)) / sum((h @ p) ** 2 / p)
    assert limits.kappa_likelihood == pytest.approx(likelihood, rel=1e-6)
    assert 1e7 * theory.optimal_bandwidth(P, 1e7, **options).bandwidth == pytest.approx(kappa, 1e-3)
    assert not {"A1", "A2", "A3", "A4"} & set(theory.assumptions(P, **options).failed)


@parametrize_kernels
def test_sample_optimum_matches_reference_search(options, build_matrix):
    samples = np.random.default_rng(2).multinomial(80, P.ravel(), 4)
    optimum = theory.actual_optimum(P, samples.reshape(-1, *SHAPE), **options)
    for counts, w, error in zip(samples, optimum.bandwidth, optimum.error, strict=True):

        def compute_error(w, counts=counts):
            return ((build_matrix(w) @ counts / 80 - P.ravel()) ** 2).sum()

        assert w == pytest.approx(find_reference_minimizer(compute_error), abs=1e-6)
        assert error == pytest.approx(compute_error(w))
        assert theory.squared_error(P, counts.reshape(SHAPE), w, **options) == pytest.approx(error)


def test_per_variable_optimum_matches_reference_search():
    optimum = theory.optimal_bandwidth(P, 200, bandwidth="each")
    reference = optimize.minimize(
        lambda w: 1e3 * compute_reference_risk(oracle.build_kernel_matrix(NOMINAL, w), 200),
        [0.1] * 3,
        bounds=[(0, 1)] * 3,
        tol=1e-12,
    )
    assert optimum.bandwidth == pytest.approx(reference.x, rel=1e-3)
    large_sample_bandwidth = theory.optimal_bandwidth(P, 10**6, bandwidth="each").bandwidth
    kappa = theory.first_order(P, bandwidth="each").kappa
    assert 1e6 * large_sample_bandwidth == pytest.approx(kappa, rel=0.02)


def test_excess_risk_is_limit_of_enumerated_risk():
    p, n = [0.6, 0.3, 0.1], 600
    simulation = theory.simulate(
        p, n, kernel="pseudo-bayes", criterion="prediction-error", replications="all"
    )
    limit = theory.first_order(p, kernel="pseudo-bayes").excess_risk
    assert limit == pytest.approx(3.083, abs=1e-3)
    assert n**2 * (simulation.risk - simulation.raw_risk) == pytest.approx(limit, abs=0.01)


@pytest.mark.parametrize("p", [P, np.array([[0.5, 0.3], [0.05, 0.15]])])
def test_per_variable_excess_risk_matches_finite_differences(p):
    limits, cost = theory.first_order(p, bandwidth="each"), 0
    for axis, small_bandwidth in enumerate(1e-7 * np.eye(p.ndim)):
        derivative = (theory.kernel_matrix(p.shape, small_bandwidth) @ p.ravel() - p.ravel()) / 1e-7
        displacement = 1e-4 * (compute_covariance(p) @ derivative).reshape(p.shape)
        forward, backward = (
            theory.first_order(p + offset, bandwidth="each").kappa
            for offset in (displacement, -displacement)
        )
        cost += (forward - backward)[axis] / 2e-4
    assert limits.excess_risk == pytest.approx(2 * cost - (limits.bias**2).sum(), rel=1e-4)


def test_fluctuation_of_asymmetric_kernel_matches_enumeration():
    p, n, options = np.array([0.5, 0.3, 0.2]), 5, {"ordered": [0]}
    simulation = theory.simulate(p, n, bandwidth=0.3, replications="all", **options)
    matrix = theory.kernel_matrix(3, 0.3, **options)
    values = [
        oracle.compute_criterion("least-squares", matrix, np.repeat(range(3), counts))
        for counts in simulation.counts
    ]
    residuals = simulation.errors - values - (2 * simulation.counts @ p / n - p @ p)
    exact = theory.fluctuation(p, n, 0.3, **options)
    expected_loss = simulation.weights @ (simulation.errors / simulation.risk - 1) ** 2
    assert exact.loss == pytest.approx(expected_loss)
    expected_cross_validation = simulation.weights @ residuals**2 / simulation.risk**2
    assert exact.cross_validation == pytest.approx(expected_cross_validation)


@pytest.mark.parametrize("cell_count", [2, 3, 40, 400])
def test_error_distribution_of_uniform_table_is_chi_square(cell_count):
    distribution = theory.error_law(np.full(cell_count, 1 / cell_count))
    reference = stats.chi2(cell_count - 1, scale=1 / cell_count)
    levels = np.array([0, 1e-6, 0.1, 0.5, 0.99, 1 - 1e-9, 1])
    assert distribution.cdf(reference.ppf(levels)) == pytest.approx(levels, abs=1e-11)
    assert distribution.quantile(0.95) == pytest.approx(reference.ppf(0.95))


def test_error_distribution_matches_chi_square_series():
    distribution, x = theory.error_law(P), np.array([0.2, 0.9, 3])
    min_eigenvalue = distribution.eigenvalues.min()
    powers = ((1 - min_eigenvalue / distribution.eigenvalues) ** np.arange(1, 600)[:, None]).sum(
        axis=1
    )
    coefficients = [np.sqrt(min_eigenvalue / distribution.eigenvalues).prod()]
    for i in range(1, 600):
        coefficients.append(np.dot(coefficients, powers[:i][::-1]) / (2 * i))
    series = stats.chi2.cdf(x[:, None] / min_eigenvalue, 11 + 2 * np.arange(600)) @ coefficients
    assert distribution.cdf(x) == pytest.approx(series, abs=1e-10)


@pytest.mark.parametrize(
    ("p", "kernel", "name", "message"),
    [
        ([0.7, 0.3, 0], "pseudo-bayes", "A1", "cell (2,)"),
        ([0.5, 0.5], "pseudo-bayes", "A1", "uniform"),
        ([0.5, 0.5], "pseudo-bayes", "A4", "Hp = 0"),
        (P, cs.AitchisonAitken(radius=0), "A2", "1 of 12"),
        (P, cs.AitchisonAitken(distances={1: DISTANCES / 2}), "A3", "distance 0.5"),
        (P, cs.MatrixKernel(lambda w: build_ordinal_matrix(w**0.5)), "A6", "do not converge"),
        ([[0.5, 0.3], [0.05, 0.15]], "aitchison-aitken", "A5", "axis 0"),
        ([[0.4, 0.1], [0.4, 0.1]], "aitchison-aitken", "A7", "axis 0"),
        ([[0.4, 0.1], [0.1, 0.4]], "aitchison-aitken", "A7", "dependent"),
    ],
)
def test_failed_assumption_has_reason(p, kernel, name, message):
    result = theory.assumptions(p, kernel=kernel)
    assert name in result.failed
    assert message in result[name].reason


@pytest.mark.parametrize("n", [10**4, 10**5, 10**6, 10**7])
def test_fitted_bandwidths_approach_their_limits(n):
    p = np.array([[0.4, 0.3], [0.2, 0.1]])
    limits = theory.first_order(p, bandwidth="each")
    for name, kappa in (("least-squares", limits.kappa), ("likelihood", limits.kappa_likelihood)):
        fitted = cs.fit_table(np.rint(n * p), bandwidth="each", criterion=name).bandwidth
        assert n * np.array([*fitted.values()]) == pytest.approx(kappa, rel=0.01)
