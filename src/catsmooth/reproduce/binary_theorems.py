"""Checks of the theorems of Grund and Hall (1993) on the risk for many binary variables."""

import math
from typing import get_args

import numpy as np

from catsmooth import theory
from catsmooth.arrays import Floats
from catsmooth.density.kernel.aitchison_aitken.conversion import from_lambda
from catsmooth.reproduce.checks import (
    Theorem,
    expect_all_near,
    expect_at_least,
    expect_near,
)
from catsmooth.reproduce.plots import Plot, Series
from catsmooth.theory import BinaryModel
from catsmooth.theory.asymptotics import AsymptoticCase
from catsmooth.theory.binary_models import BinaryModelKind

QUADRATIC_COEFFICIENTS = (1, 1, 1)


def build_case_model(case: AsymptoticCase, m: int = 1000) -> BinaryModel:
    """Return a model with `f = 1 + x + x^2` that belongs to the paper's `case`."""
    kind: BinaryModelKind = "isotropic" if case == "isotropic" else "centred"
    delta = {"A": 1 / m, "B": m**-0.5}.get(case, 1)
    return BinaryModel(kind, m, QUADRATIC_COEFFICIENTS, delta=delta)


def compute_size_for_lambda(model: BinaryModel, case: AsymptoticCase | None, lambda_: float) -> int:
    """Return the sample size at which the paper's lambda equals `lambda_`."""
    log_n = model.asymptotics(1, case=case).log_lambda - math.log(lambda_)
    # The size can exceed the range of a float, so a factor of 2^(m/2) is applied as a bit shift.
    return round(math.exp(log_n - model.m / 2 * math.log(2))) << model.m // 2


def compute_roughness(table: Floats, power: int) -> float:
    """Return the mean of `|p_i - p_j| ** power` over binary cells that differ in one variable."""
    differences = [np.abs(np.diff(table, axis=axis)).ravel() for axis in range(table.ndim)]
    return float(np.mean(np.array(differences) ** power))


def verify_approximate_risk(rng: np.random.Generator) -> Theorem:
    """Return the checks of Theorems 2.1 and 2.3 against the exact risk curves."""

    def build_sine_model(m: int) -> BinaryModel:
        return BinaryModel("centred", m, lambda x: 1 + math.sin(x) / 2, delta=m**-0.75)

    trials: list[tuple[AsymptoticCase, BinaryModel, float]] = [
        ("A", build_sine_model(100), 0.03),
        ("A", build_sine_model(1000), 0.01),
        ("isotropic", build_case_model("isotropic"), 0.01),
    ]
    checks, series = [], []
    for case, model, tolerance in trials:
        m, n = model.m, 2**model.m
        thetas, name = np.linspace(0, m**-0.5, 200), f"{model.kind}, m = {m:,}"
        log_exact = model.risk(n, thetas).log_total
        log_approximate = model.asymptotics(n, case=case).risk(thetas).log_total
        ratios = np.exp(log_approximate - log_exact)
        checks.append(expect_all_near(f"Largest relative error: {name}", ratios, 1, tolerance))
        x, log_n = thetas * m**0.5, m * math.log(2)
        series.append(Series(name, x, np.exp(log_exact + log_n)))
        series.append(Series("", x[::10], np.exp(log_approximate + log_n)[::10], "dots"))
    return Theorem(
        "Theorems 2.1, 2.3",
        "The approximate risk",
        "As m grows with mθ³ tending to 0, the MSSE is about Rθ²/2^m + exp(-2mθ)/n.",
        "n = 2^m and θ up to 1/√m. Centred: f = 1 + sin(x)/2 and δ = m^-0.75. Isotropic: "
        "f = 1 + x + x² and δ = 1.",
        checks,
        Plot("θ √m", "n MSSE (dots: approximation)", series, log_axes="y"),
    )


def verify_limit_optimum(rng: np.random.Generator) -> Theorem:
    """Return the checks of Theorems 2.2 and 2.4 against the exact optimum in each case."""
    lambda_, grid = 5, np.linspace(0, 3.5, 100)
    limit = theory.limit(lambda_)
    checks, series = [], []
    for index, case in enumerate(get_args(AsymptoticCase)):
        model = build_case_model(case)
        n = compute_size_for_lambda(model, case, lambda_)
        optimum = model.optimum(n)
        scaled_theta = 2 * model.m * optimum.theta
        checks += [
            expect_near(f"2mθ at the minimum, case {case}", scaled_theta, limit.x0, 0.01),
            expect_near(f"n times the minimum, case {case}", optimum.ratio, limit.q, 0.003),
        ]
        x = grid[2 * index :: 8]  # The offset keeps the dots of different cases apart.
        scaled_risks = np.exp(model.risk(n, x / (2 * model.m)).log_total + math.log(n))
        series.append(Series(f"exact, case {case}", x, scaled_risks, "dots"))
    series.append(Series("limit", grid, grid**2 / (2 * lambda_) + np.exp(-grid)))
    return Theorem(
        "Theorems 2.2, 2.4",
        "The optimum at a fixed λ",
        "With λ = 2^(m+1) m²/(Rn) and x exp(x) = λ, the best θ is about x/(2m), and n MSSE falls "
        "from 1 to q = (1 + x/2) exp(-x).",
        "f = 1 + x + x², m = 1,000 and λ = 5. δ is 1/m in case A, 1/√m in case B, and 1 otherwise.",
        checks,
        Plot("2mθ", "n MSSE", series),
    )


def verify_regimes(rng: np.random.Generator) -> Theorem:
    """Return the checks of (2.11) and (2.13) against the exact minimum, over a range of lambda."""
    model, lambdas = build_case_model("B"), np.logspace(-3, 20, 24)
    sample_sizes = [compute_size_for_lambda(model, None, lambda_) for lambda_ in lambdas]
    exact = np.array([model.optimum(n).ratio for n in sample_sizes])
    approximations = [model.asymptotics(n) for n in sample_sizes]
    q_ratios = np.array([approximation.q for approximation in approximations]) / exact
    regime_ratios = [approximation.regime_limit.q for approximation in approximations] / exact
    series = [
        Series("q", lambdas, q_ratios, "line-dots"),
        Series("(log λ)² / 2λ, for large λ", lambdas[6:], regime_ratios[6:], "line-dots"),
    ]
    return Theorem(
        "(2.11), (2.13)",
        "The three regimes",
        "As λ tends to 0 smoothing gains nothing; as it tends to infinity n MSSE falls to "
        "(log λ)²/(2λ). That limit is approached slowly, and q is accurate for every λ.",
        "Case B above, with n set for each λ.",
        [
            expect_near("n times the minimum at λ = 0.001", exact[0], 1, 0.001),
            expect_all_near("Largest relative error of q, λ up to 1e20", q_ratios, 1, 0.05),
            expect_near("Large-λ form over the exact one, at 1e20", regime_ratios[-1], 1, 0.2),
        ],
        Plot("λ", "approximate over exact minimum", series, log_axes="x"),
    )


def verify_walsh_spectrum(rng: np.random.Generator) -> Theorem:
    """Return the checks of Lemma 4.1 and its corollaries against the kernel matrix."""
    m, n, theta, grid = 6, 100, 0.1, np.linspace(0, 0.5, 51)
    p = rng.dirichlet(np.ones(2**m)).reshape([2] * m)
    smoothed = theory.kernel_matrix(p.shape, from_lambda(theta)) @ p.ravel()
    coefficients = theory.walsh(smoothed.reshape(p.shape))
    expected_coefficients = theory.walsh(p) * (1 - 2 * theta) ** np.indices(p.shape).sum(axis=0)
    spectrum = theory.spectrum(p)
    spectral_risks = spectrum.risk(n, grid).total
    table_risks = theory.risk_curve(p, n, from_lambda(grid)).total
    series = [
        Series("from the spectrum", grid, spectral_risks),
        Series("from the table", grid[::3], table_risks[::3], "dots"),
    ]
    return Theorem(
        "Lemma 4.1, Corollaries 4.1, 4.2",
        "The Walsh spectrum determines the risk",
        "Smoothing multiplies each Walsh coefficient of order j by (1 - 2θ)^j, so the distance "
        "from uniform and its proportions by order give the entire risk curve.",
        f"A random table of {m} binary variables, and n = {n}.",
        [
            expect_all_near("Error of the eigenvalues", coefficients, expected_coefficients, 1e-14),
            expect_near(
                "|p - u| from the spectrum", spectrum.alpha, np.linalg.norm(p - 0.5**m), 1e-14
            ),
            expect_all_near(
                "Largest relative difference of the curves", spectral_risks / table_risks, 1, 1e-11
            ),
        ],
        Plot("θ", "MSSE", series),
    )


def verify_representative(rng: np.random.Generator) -> Theorem:
    """Return the checks of Theorem 4.1, which compare a random table with its representative."""
    m, n, grid = 4, 200, np.linspace(0, 1, 21)
    p = (0.9 / 2**m + 0.1 * rng.dirichlet(np.ones(2**m))).reshape([2] * m)
    representative = theory.spectrum(p).representative().table()
    risk_ratios = (
        theory.risk_curve(representative, n, grid).total / theory.risk_curve(p, n, grid).total
    )
    roughness_ratio = compute_roughness(representative, 2) / compute_roughness(p, 2)
    hamming_weights = np.indices(p.shape).sum(axis=0).ravel()
    order = hamming_weights.argsort()
    series = [
        Series("the table's cells", hamming_weights, p.ravel(), "dots"),
        Series("its representative", hamming_weights[order], representative.ravel()[order]),
    ]
    return Theorem(
        "Theorem 4.1",
        "Every risk curve has a symmetric representative",
        "Some table that depends only on the number of ones has the same risk at every θ and n. "
        "It need not be non-negative: see the errata.",
        f"A random table of {m} binary variables near the uniform one, and n = {n}.",
        [
            expect_near("Sum of the representative", representative.sum(), 1, 1e-13),
            expect_at_least("Its smallest cell", representative.min(), 0),
            expect_all_near(
                "Largest relative difference of the risk curves", risk_ratios, 1, 1e-11
            ),
            expect_near("Ratio of mean squared neighbor differences", roughness_ratio, 1, 1e-11),
        ],
        Plot("number of ones", "probability", series),
    )


THEOREMS = (
    verify_approximate_risk,
    verify_limit_optimum,
    verify_regimes,
    verify_walsh_spectrum,
    verify_representative,
)
