"""The statements of Grund and Hall (1993) that disagree with exact computation, corrected."""

import itertools
import math

import numpy as np

from catsmooth import theory
from catsmooth.arrays import log_sum_exp
from catsmooth.density.kernel.aitchison_aitken.conversion import from_lambda
from catsmooth.reproduce.binary_theorems import (
    QUADRATIC_COEFFICIENTS,
    build_case_model,
    compute_roughness,
    compute_size_for_lambda,
)
from catsmooth.reproduce.checks import (
    Check,
    Erratum,
    expect_at_least,
    expect_at_most,
    expect_near,
)
from catsmooth.reproduce.simulations import (
    TRUE_TABLE,
    compute_mean_criterion,
)
from catsmooth.theory import BinaryModel
from catsmooth.theory.asymptotics import AsymptoticCase


def verify_errata() -> list[Erratum]:
    """Return all errata of the paper, each with its checks."""
    return [
        Erratum(
            "Section 1",
            "40 observations in 2^17 cells is about 3e-3 a cell.",
            "It is 3.05e-4.",
            [],
            is_possible_scan_error=True,
        ),
        _verify_zero_derivative(),
        _verify_isotropic_bias(),
        Erratum(
            "Theorem 2.2, case C",
            "rho = 16.",
            "rho = 32.",
            _compare_bias_constants(build_case_model("C"), "C", printed_ratio=16 / 32),
        ),
        _verify_convexity(),
        _verify_log_log_term(),
        _verify_leave_one_out_exponents(),
        _verify_cross_validation_offset(),
        _verify_representative_sign(),
        _verify_representative_roughness(),
        _verify_quadratic_bias(),
        _verify_case_b_constant(),
        _verify_appendix_constants(),
    ]


def _verify_zero_derivative() -> Erratum:
    """Return the erratum for (2.8), from a counterexample with `f'(0) = 0`."""
    m, theta = 100, 0.1
    model = BinaryModel("centred", m, lambda x: 2 + math.cos(x), delta=m**-0.75)
    ratio = model.risk(2**m, theta).total * 2**m / math.exp(-2 * m * theta)
    return Erratum(
        "(2.8)",
        "The approximation allows f'(0) = 0.",
        "It needs f'(0) ≠ 0.",
        [expect_at_least("f = 2 + cos x, m = 100, θ = 0.1: exact over printed", ratio, 100)],
    )


def _verify_isotropic_bias() -> Erratum:
    """Return the erratum for (2.15), from the exact squared bias of an isotropic model."""
    model, n, theta = build_case_model("isotropic", 8), 40, 0.1
    exact = theory.risk(model.table(), n, from_lambda(theta)).bias_squared
    printed = math.exp(model.asymptotics(n, case="isotropic").log_r) / 2**model.m
    return Erratum(
        "(2.15)",
        "The bias term has no θ².",
        "It has the factor θ².",
        [
            expect_at_least("m = 8, θ = 0.1: printed over exact", printed / exact, 10),
            expect_near("Corrected over exact", printed * theta**2 / exact, 1, 1e-10),
        ],
        is_possible_scan_error=True,
    )


def _compare_bias_constants(
    model: BinaryModel, case: AsymptoticCase, printed_ratio: float
) -> list[Check]:
    """Return checks that the corrected bias constant predicts the minimum risk, unlike the printed.

    For each constant, `n` is set so that lambda is 5, and the exact minimum is compared with `q`.
    The printed constant is `printed_ratio` times the corrected one.
    """
    lambda_ = 5
    q = theory.limit(lambda_).q
    printed = model.optimum(compute_size_for_lambda(model, case, lambda_ * printed_ratio)).ratio
    corrected = model.optimum(compute_size_for_lambda(model, case, lambda_)).ratio
    return [
        expect_at_least("m = 1,000, λ = 5: n times the minimum, as printed", printed, 1.1 * q),
        expect_near("Corrected, against q", corrected, q, 0.003),
    ]


def _verify_convexity() -> Erratum:
    """Return the erratum for Remark 2.3, from a risk curve that has two local minima."""
    even_parity_table = (np.indices([2] * 4).sum(axis=0) % 2 == 0) / 8
    grid = np.linspace(0, 0.5, 501)
    curve = theory.spectrum(even_parity_table).risk(8, grid).total
    minimum_mask = np.diff(np.sign(np.diff(curve, append=np.inf))) > 0
    min_curvature = np.diff(curve, 2).min() / grid[1] ** 2
    return Erratum(
        "Remark 2.3",
        "The MSSE is convex in θ, with one minimum.",
        "It is not convex, and for a general p it can have two minima.",
        [
            expect_at_least("Uniform on even parity, m = 4, n = 8: minima", minimum_mask.sum(), 2),
            expect_at_most("Smallest second derivative", min_curvature, 0),
        ],
    )


def _verify_log_log_term() -> Erratum:
    """Return the erratum for Remark 2.5, from the risk at `theta = log(lambda) / (2m)`."""
    model = build_case_model("B")
    asymptotics = model.asymptotics(compute_size_for_lambda(model, "B", 1e20), case="B")
    log_risk = asymptotics.risk(asymptotics.log_lambda / (2 * model.m)).log_total
    ratio = math.exp(log_risk + asymptotics.log_n) / asymptotics.regime_limit.q
    return Erratum(
        "Remark 2.5",
        "The log log λ term of the best θ is essential.",
        "The risk (2.13) is reached without it.",
        [expect_near("λ = 1e20: risk without it, over (2.13)", ratio, 1, 0.01)],
    )


def _verify_leave_one_out_exponents() -> Erratum:
    """Return the erratum for section 3, from the bias of each version of the criterion."""
    n, theta, p = 6, 0.2, TRUE_TABLE.ravel()
    w = float(from_lambda(theta))
    corrected_mean = compute_mean_criterion(TRUE_TABLE, n, w, "least-squares")
    printed_kernel = np.where(np.eye(4), (1 - theta) ** 2, theta * (1 - theta))
    printed_mean = corrected_mean + 2 * p @ (theory.kernel_matrix((2, 2), w) - printed_kernel) @ p
    risk = theory.risk(TRUE_TABLE, n, w).total
    printed_bias = abs(printed_mean + p @ p - risk)
    return Erratum(
        "Section 3",
        "The leave-one-out estimate has indicators as exponents.",
        "Its exponents are Hamming distances.",
        [
            expect_at_least("m = 2, n = 6: |E[CV] + |p|² - MSSE|, as printed", printed_bias, 0.01),
            expect_at_most("Corrected", abs(corrected_mean + p @ p - risk), 1e-13),
        ],
        is_possible_scan_error=True,
    )


def _verify_cross_validation_offset() -> Erratum:
    """Return the erratum for `T` in Theorem 3.2, from the mean squares at two values of `m`."""
    printed_at_6, corrected_at_6 = _compute_mean_squares(m=6)
    printed_at_10, corrected_at_10 = _compute_mean_squares(m=10)
    return Erratum(
        "Theorem 3.2",
        "T = p'y.",
        "T = 2p'y - |p|².",
        [
            expect_at_least(
                "n = 8^m, best θ: mean square over MSSE² at m = 6, as printed", printed_at_6, 1
            ),
            expect_at_least("At m = 10 it has grown", printed_at_10, printed_at_6),
            expect_at_most("Corrected, at m = 6", corrected_at_6, 1),
            expect_at_most("At m = 10 it has shrunk", corrected_at_10, corrected_at_6 / 4),
        ],
    )


def _compute_mean_squares(m: int) -> tuple[float, float]:
    """Return `E(SSE - CV - T)^2 / MSSE^2` for the printed `T` and for the corrected `T`.

    The printed `T` adds `p'(y - p)` to a difference whose linear term is `2 (Ap - p)'(y - p)`.
    """
    model, n = build_case_model("B", m), 8**m
    optimum, table = model.optimum(n), model.table()
    corrected = theory.fluctuation(table, n, optimum.bandwidth).cross_validation
    p = table.ravel()
    bias = theory.kernel_matrix(table.shape, optimum.bandwidth) @ p - p
    covariance = np.cov(p, bias, aweights=p, ddof=0)
    return corrected + (covariance[0, 0] + 4 * covariance[0, 1]) / (n * optimum.risk**2), corrected


def _verify_representative_sign() -> Erratum:
    """Return the erratum for Theorem 4.1 (I), from a class with no non-negative representative."""
    min_cell = theory.spectrum([[0.5, 0.45], [0.03, 0.02]]).representative().by_ones.min()
    return Erratum(
        "Theorem 4.1 (I)",
        "The representative is a distribution.",
        "It can be negative for every choice of signs.",
        [expect_at_most("p = (0.5, 0.45, 0.03, 0.02): best smallest cell", min_cell, -0.01)],
    )


def _verify_representative_roughness() -> Erratum:
    """Return the erratum for Theorem 4.1 (II), from a table rougher than its representatives."""
    p = np.array([[6, 4], [1, 3]]) / 14
    spectrum = theory.spectrum(p)
    representatives = [
        spectrum.representative(signs).table() for signs in itertools.product((1, -1), repeat=2)
    ]
    max_absolute = max(compute_roughness(table, 1) for table in representatives)
    max_squared = max(compute_roughness(table, 2) for table in representatives)
    p_absolute, p_squared = compute_roughness(p, 1), compute_roughness(p, 2)
    return Erratum(
        "Theorem 4.1 (II)",
        "The representative is the roughest of its class.",
        "Squared differences between neighbors tie; absolute ones refute it.",
        [
            expect_near(
                "p = (6, 4, 1, 3)/14: mean square, against p's", max_squared, p_squared, 1e-14
            ),
            expect_at_most(
                "Mean absolute difference, against 99% of p's", max_absolute, 0.99 * p_absolute
            ),
        ],
    )


def _verify_quadratic_bias() -> Erratum:
    """Return the erratum for (A.6), from the exact squared bias of a centered quadratic model."""
    m, delta, theta = 8, 0.5, 0.1
    table = BinaryModel("centred", m, QUADRATIC_COEFFICIENTS, delta=delta).table()
    exact = theory.risk(table, 40, from_lambda(theta)).bias_squared
    linear_term = m * (delta * theta / (1 + m * delta**2 / 4)) ** 2 / 2**m
    relative_quadratic_term = (m - 1) * (delta * (1 - theta)) ** 2
    printed = linear_term * (1 + relative_quadratic_term)
    corrected = linear_term * (1 + 2 * relative_quadratic_term)
    return Erratum(
        "(A.6)",
        "The squared bias lacks a factor 2 in its a₂ term.",
        "It is as in (A.2).",
        [
            expect_at_most("m = 8, δ = 0.5, θ = 0.1: printed over exact", printed / exact, 0.9),
            expect_near("Corrected over exact", corrected / exact, 1, 1e-10),
        ],
    )


def _verify_case_b_constant() -> Erratum:
    """Return the erratum for the bias constant of case B, at `spread = m delta^2 = 2`."""
    m, spread = 1000, 2
    model = BinaryModel("centred", m, QUADRATIC_COEFFICIENTS, delta=math.sqrt(spread / m))
    printed_ratio = (1 + spread) / (spread * (1 + 2 * spread))
    return Erratum(
        "Appendix, case B",
        "The numerator of rho is a₁² + a₂² l, where l is the limit of mδ².",
        f"It is l (a₁² + 2 a₂² l). The check takes l = {spread}.",
        _compare_bias_constants(model, "B", printed_ratio),
    )


def _verify_appendix_constants() -> Erratum:
    """Return the erratum for the normalizing constant `c` and for the leading term of `sum p^2`."""
    m = 1000
    # The central cell has the probability c f(0) / 2^m.
    case_a_model = BinaryModel("centred", m, (2, 1, 1), delta=1 / m)
    c = math.exp(case_a_model.log_by_ones[m // 2] + m * math.log(2)) / 2
    # For f = x^2, 2^m sum p^2 is E[f^2] / E[f]^2 over uniform cells, and E[f] = m / 4.
    square_model = BinaryModel("centred", m, (0, 0, 1))
    coefficient = math.exp(log_sum_exp(square_model.log_energies) + m * math.log(2)) / 4**2
    return Erratum(
        "Appendix",
        "c tends to f(0), and the sum of p² has the term 3m²/10.",
        "c tends to 1/f(0), and the term is 3m²/16.",
        [
            expect_near("c at m = 1,000 and f(0) = 2", c, 1 / 2, 0.001),
            expect_near("The coefficient of m², by direct sum", coefficient, 3 / 16, 0.001),
        ],
        is_possible_scan_error=True,
    )
