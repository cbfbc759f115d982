"""Walsh spectra, exact risks and asymptotics of models for binary variables."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import linalg, special, stats

import catsmooth as cs
from catsmooth import theory
from catsmooth.theory import BinaryModel


@pytest.mark.parametrize("m", [1, 2, 3, 6])
def test_spectrum_risk_matches_table_risk(m):
    p = np.random.default_rng(m).dirichlet(np.ones(2**m)).reshape([2] * m)
    expected_coefficients = linalg.hadamard(2**m) @ p.ravel() / 2 ** (m / 2)
    assert theory.walsh(p).ravel() == pytest.approx(expected_coefficients)
    spectrum, thetas = theory.spectrum(p), np.linspace(0, 0.5, 7)
    expected = theory.risk_curve(p, 20, cs.from_lambda(thetas))
    assert spectrum.risk(20, thetas).bias_squared == pytest.approx(expected.bias_squared)
    assert spectrum.risk(20, thetas).variance == pytest.approx(expected.variance)
    expected_optimum = theory.optimal_bandwidth(p, 20)
    assert spectrum.optimum(20).bandwidth == pytest.approx(expected_optimum.bandwidth)
    assert spectrum.alpha == pytest.approx(np.linalg.norm(p - 2**-m))
    assert spectrum.shares.sum() == pytest.approx(1)
    squared_differences = [np.diff(p, axis=axis).ravel() ** 2 for axis in range(m)]
    assert spectrum.roughness == pytest.approx(np.mean(squared_differences))
    assert spectrum.same_risk(theory.spectrum(p[::-1].T))
    assert not spectrum.same_risk(theory.spectrum(0.99 * p + 0.01 / 2**m))


@pytest.mark.parametrize("kind", ["corner", "centred", "isotropic"])
@pytest.mark.parametrize("m", [1, 2, 7])
def test_model_matches_its_explicit_table(kind, m):
    model = BinaryModel(kind, m, lambda x: 2 + math.sin(x + 1), delta=0.7)
    table, w = model.table(), float(cs.from_lambda(0.1))
    assert model.energies == pytest.approx(theory.spectrum(table).energies, rel=1e-10, abs=1e-25)
    expected_risk = theory.weighted_risk(table, 30, w)
    assert math.exp(model.log_weighted_risk(30, 0.1)) == pytest.approx(expected_risk)
    representative = model.representative()
    assert representative.is_distribution
    assert model.same_risk(theory.spectrum(representative.table()))


@pytest.mark.parametrize(("m", "delta"), [(60, 1), (1000, 1), (1001, 0.01), (3000, 0.05)])
def test_risk_of_independent_variables_matches_closed_form(m, delta):
    model, mean_sign = BinaryModel("centred", m, math.exp, delta=delta), math.tanh(delta / 2)
    for theta in (0.003, 0.1, 0.45):
        r = 1 - 2 * theta
        log_norm, log_cross_term, log_smoothed_norm = (
            m * math.log((1 + mean_sign**2 * r**k) / 2) for k in range(3)
        )
        bias = special.logsumexp([log_norm, log_cross_term, log_smoothed_norm], b=[1, -2, 1])
        variance = special.logsumexp([m * math.log((1 + r**2) / 2), log_smoothed_norm], b=[1, -1])
        risk = model.risk(2**m, theta)
        assert risk.log_bias_squared == pytest.approx(bias, abs=1e-6 if delta < 0.05 else 1e-8)
        assert risk.log_variance == pytest.approx(variance - m * math.log(2), abs=1e-9)


def test_energies_match_exact_integer_arithmetic():
    m = 90
    cell_weights = np.random.default_rng(0).integers(0, 9, m + 1).tolist()
    class_weights = [math.comb(m, v) * cell_weight for v, cell_weight in enumerate(cell_weights)]
    exact = []
    for j in range(m + 1):
        total = sum(
            class_weight * (-1) ** i * math.comb(v, i) * math.comb(m - v, j - i)
            for v, class_weight in enumerate(class_weights)
            for i in range(min(v, j) + 1)
        )
        exact.append(float(Fraction(total, sum(class_weights)) ** 2 / (math.comb(m, j) * 2**m)))
    model = BinaryModel("corner", m, lambda x: cell_weights[round(x)])
    assert model.energies == pytest.approx(exact, rel=1e-8, abs=0)


@pytest.mark.parametrize("m", [2, 3, 50, 5000])
def test_isotropic_weights_match_bessel_series(m):
    log_probabilities = BinaryModel("isotropic", m, math.exp).log_by_ones
    expected = special.hyp0f1(m / 2, np.arange(m + 1) / 4)
    assert np.exp(log_probabilities - log_probabilities[0]) == pytest.approx(expected, rel=1e-10)


def test_samples_follow_model_distribution():
    model = BinaryModel("corner", 4, (1, 1, 1))
    counts = np.bincount(model.sample(20_000) @ [8, 4, 2, 1])
    assert stats.chisquare(counts, 20_000 * model.table().ravel()).pvalue > 1e-3
    assert np.array_equal(model.sample(9, random_state=3), model.sample(9, random_state=3))


def test_simulated_kl_risk_matches_enumeration():
    model = BinaryModel("corner", 2, (1, 1, 1))
    exact = theory.simulate(model.table(), 6, bandwidth=0.25, replications="all").kl_risk
    result = model.kl_risk(6, 0.2, replications=300)
    assert abs(result.mean - exact) < 4 * result.standard_error < 0.4 * exact


@pytest.mark.parametrize(
    ("kind", "delta", "case"),
    [
        ("centred", 1e-3, "A"),
        ("centred", 1000**-0.5, "B"),
        ("centred", 1, "C"),
        ("isotropic", 1, "isotropic"),
        ("corner", 1, None),
    ],
)
def test_asymptotic_optimum_approximates_exact_optimum(kind, delta, case):
    model = BinaryModel(kind, 1000, (1, 1, 1), delta=delta)
    n = round(Fraction(model.asymptotics(2**1000, case=case).lambda_) * 2**1000 / 5)
    approximate, exact = model.asymptotics(n, case=case), model.optimum(n)
    assert (approximate.lambda_, approximate.regime) == (pytest.approx(5), "moderate")
    assert (approximate.theta, approximate.q) == pytest.approx((exact.theta, exact.ratio), rel=0.01)
    assert approximate.risk(exact.theta).log_total == pytest.approx(exact.log_risk, abs=0.01)
    assert approximate.condition == pytest.approx(1000 * exact.theta**3, rel=0.03)
    assert model.asymptotics(n * 100, case=case).regime == "small"
    assert model.asymptotics(n // 100, case=case).regime == "large"


def test_optimum_is_global_with_two_local_minima():
    spectrum = theory.spectrum((np.indices([2] * 4).sum(axis=0) % 2 == 0) / 8)
    for n in (2, 8, 40):
        grid_minimum = spectrum.risk(n, np.linspace(0, 0.5, 5001)).log_total.min()
        assert spectrum.optimum(n).log_risk == pytest.approx(grid_minimum, abs=1e-6)


@pytest.mark.parametrize("m", [12, 1200])
def test_sample_sizes_are_minimal_for_target_risk(m):
    model = BinaryModel("centred", m, (1, 1, 1), delta=0.3)
    target = -(m + 3) * math.log(2)
    sizes = model.sample_size(log_risk=target)
    assert model.risk(sizes.raw, 0).log_total == pytest.approx(target, abs=1e-4)
    assert model.optimum(sizes.oracle).log_risk <= target
    assert model.optimum(sizes.oracle * 999 // 1000).log_risk > target


def test_representative_with_negative_cell_is_not_distribution():
    result = theory.spectrum([[0.5, 0.45], [0.03, 0.02]]).representative()
    assert not result.is_distribution
    assert result.by_ones.min() == pytest.approx(-0.0589, abs=1e-4)


def test_large_regime_formulas_converge_to_exact_limit():
    asymptotics = BinaryModel("centred", 1000, (1, 1, 1)).asymptotics(2**400)
    exact = theory.limit(asymptotics.lambda_)
    assert asymptotics.regime == "large"
    assert asymptotics.regime_limit.x0 == pytest.approx(exact.x0, rel=1e-3)
    assert asymptotics.regime_limit.q / exact.q == pytest.approx(1, abs=0.05)
