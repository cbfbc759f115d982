"""Checks of Grund and Hall (1993) on cross-validation, other losses and the pseudo-Bayes kernel."""

import math

import numpy as np

from catsmooth import theory
from catsmooth.arrays import split_range
from catsmooth.density.kernel.aitchison_aitken.conversion import from_lambda
from catsmooth.reproduce.binary_theorems import build_case_model
from catsmooth.reproduce.checks import (
    Theorem,
    expect_all_near,
    expect_at_least,
    expect_at_most,
    expect_near,
)
from catsmooth.reproduce.plots import Plot, Series
from catsmooth.theory import BinaryModel, Fluctuation
from catsmooth.theory.hamming_weights import convolve_log_probabilities

# The dimensions of the example in the paper.
_EXAMPLE_VARIABLE_COUNT = 17
_EXAMPLE_SAMPLE_SIZE = 40
_REPLICATIONS = 10_000
_BATCH_SIZE = 200
_FLUCTUATION_LABELS = {"loss": "SSE - MSSE", "cross_validation": "SSE - CV - T"}


def verify_cross_validation(rng: np.random.Generator) -> Theorem:
    """Return the checks that the mean squares of Theorems 3.1 and 3.2 vanish as `m` grows."""
    variable_counts = range(5, _EXAMPLE_VARIABLE_COUNT + 1, 2)
    checks, series = [], []
    for case in ("B", "isotropic"):
        models = [build_case_model(case, m) for m in variable_counts]
        fluctuations = [
            [model.fluctuation(2**model.m, x / model.m) for x in (0, 0.5, 1)] for model in models
        ]
        for field, name in _FLUCTUATION_LABELS.items():
            label = f"{models[0].kind.capitalize()}, {name}"
            maxima = np.array([max(getattr(value, field) for value in row) for row in fluctuations])
            max_ratio = (maxima[1:] / maxima[:-1]).max()
            checks += [
                expect_at_most(f"{label}: at m = {variable_counts[-1]}", maxima[-1], 0.001),
                expect_at_most(f"{label}: largest ratio of m + 2 to m", max_ratio, 0.4),
            ]
            series.append(Series(label, variable_counts, maxima, "line-dots"))
    return Theorem(
        "Theorems 3.1, 3.2",
        "Loss and cross-validation follow the risk",
        "The mean squares of SSE - MSSE and of SSE - CV - T are small relative to MSSE², where "
        "T = 2p'y - |p|² does not depend on θ.",
        "f = 1 + x + x², with δ = 1/√m (centred) or 1 (isotropic), and n = 2^m; the largest over "
        "θ = 0, 1/(2m) and 1/m.",
        checks,
        Plot("variables m", "mean square over MSSE²", series, log_axes="y"),
    )


def verify_sparse_cross_validation(rng: np.random.Generator) -> Theorem:
    """Return the checks of the exact mean squares against simulation and a sum over all cells."""
    m, n = _EXAMPLE_VARIABLE_COUNT, _EXAMPLE_SAMPLE_SIZE
    theta, grid = 0.3, np.linspace(0.05, 0.45, 41)
    checks, series = [], []
    for model in (build_case_model("C", m), build_case_model("isotropic", m)):
        curve = [model.fluctuation(n, value) for value in grid]
        results = (
            model.fluctuation(n, theta),
            _simulate_fluctuation(model, n, theta, rng),
            theory.fluctuation(model.table(), n, from_lambda(theta)),
        )
        for field, name in _FLUCTUATION_LABELS.items():
            label = f"{model.kind.capitalize()}, {name}"
            exact, simulated, cell_sum = (getattr(result, field) for result in results)
            checks += [
                expect_near(f"{label}: simulated over exact", simulated / exact, 1, 0.12),
                expect_near(f"{label}: sum over all cells, over exact", cell_sum / exact, 1, 1e-8),
            ]
            series.append(Series(label, grid, [getattr(result, field) for result in curve]))
            series.append(Series("", [theta], [simulated], "dots"))
    return Theorem(
        "Theorems 3.1, 3.2",
        f"The mean squares at m = {m} and n = {n}",
        "At the size of the paper's example the mean squares are exact sums. Near the best θ that "
        "of SSE - CV - T is no longer small, because the theorem needs a small mθ³.",
        f"f = 1 + x + x² and δ = 1. The checks are at θ = {theta}, on {_REPLICATIONS:,} samples.",
        checks,
        Plot("θ", "mean square over MSSE² (dots: simulated)", series, log_axes="y"),
    )


def _simulate_fluctuation(
    model: BinaryModel, n: int, theta: float, rng: np.random.Generator
) -> Fluctuation:
    """Return a Monte Carlo estimate of `model.fluctuation(n, theta)`, from the definitions.

    Each sum over all cells is rewritten as a sum over pairs of observations.
    """
    m, d = model.m, np.arange(model.m + 1)
    p, squared_norm = np.exp(model.log_by_ones), model.energies.sum()
    smoothed_p = np.exp(convolve_log_probabilities(model.log_by_ones, 1 - theta, theta))
    # These are the entries of A and of B = A^2 at each Hamming distance d.
    a, b = (x**d * (1 - x) ** (m - d) for x in (theta, 2 * theta * (1 - theta)))
    errors, residuals = np.empty((2, _REPLICATIONS))
    for batch in split_range(_REPLICATIONS, _BATCH_SIZE):
        samples = model.sample(n * len(errors[batch]), random_state=rng).reshape(-1, n, m)
        packed_rows, hamming_weights = samples @ (1 << np.arange(m)), samples.sum(axis=2)
        distances = np.bitwise_count(packed_rows[:, :, None] ^ packed_rows[:, None])
        estimate_norms = b[distances].mean(axis=(1, 2))  # |k|^2
        leave_one_out_means = (a[distances].sum(axis=(1, 2)) - n * a[0]) / (n * (n - 1))
        cv = estimate_norms - 2 * leave_one_out_means
        t = 2 * p[hamming_weights].mean(axis=1) - squared_norm
        errors[batch] = estimate_norms - 2 * smoothed_p[hamming_weights].mean(axis=1) + squared_norm
        residuals[batch] = errors[batch] - cv - t
    risk = model.risk(n, theta).total
    return Fluctuation(
        loss=float(np.mean((errors / risk - 1) ** 2)),
        cross_validation=float(np.mean((residuals / risk) ** 2)),
    )


def verify_kl_risk(rng: np.random.Generator) -> Theorem:
    """Return the checks of the Kullback-Leibler risk against simulation and the weighted risk."""
    model, theta = build_case_model("B", 10), 0.02
    sample_sizes = (40, 200, 1000, 10**4, 10**5)
    p, w = model.table(), float(from_lambda(theta))
    simulated = [
        theory.simulate(p, n, bandwidth=w, replications=400, random_state=rng).kl_risk
        for n in sample_sizes
    ]
    weighted = [math.exp(model.log_weighted_risk(n, theta)) for n in sample_sizes]
    exact = [model.kl_risk(n, theta, replications="all").mean for n in sample_sizes]
    exact_ratios, weighted_ratios = np.divide(simulated, exact), np.divide(simulated, weighted)
    series = [
        Series("Kullback-Leibler (dots: simulated)", sample_sizes, exact),
        Series("", sample_sizes, simulated, "dots"),
        Series("weighted, exact", sample_sizes, weighted, "line-dots"),
    ]
    return Theorem(
        "Section 1",
        "Kullback-Leibler and weighted risk",
        "The Kullback-Leibler risk is close to E Σ (k - p)²/(2p), but only where that is small.",
        "Centred f = 1 + x + x² and δ = 1/√m, at m = 10 and θ = 0.02; 400 samples of each size.",
        [
            expect_all_near("Largest relative error of the simulation", exact_ratios, 1, 0.02),
            expect_near(
                f"Ratio to the weighted risk at n = {sample_sizes[-1]:,}",
                weighted_ratios[-1],
                1,
                0.03,
            ),
            expect_at_most(
                f"Ratio to the weighted risk at n = {sample_sizes[0]}", weighted_ratios[0], 0.5
            ),
        ],
        Plot("sample size n", "risk", series, log_axes="xy"),
    )


def verify_pseudo_bayes(rng: np.random.Generator) -> Theorem:
    """Return the checks of the pseudo-Bayes optimum against its closed form."""
    model = build_case_model("C", _EXAMPLE_VARIABLE_COUNT)
    sample_sizes = [_EXAMPLE_SAMPLE_SIZE * 4**power for power in range(10)]
    aitchison_aitken_ratios = np.array([model.optimum(n).ratio for n in sample_sizes])
    optima = [model.optimum(n, kernel="pseudo-bayes") for n in sample_sizes]
    ratios = np.array([optimum.ratio for optimum in optima])
    bandwidths = [optimum.bandwidth for optimum in optima]
    p = model.table()
    total_variance, squared_distance = 1 - (p**2).sum(), ((p - 1 / p.size) ** 2).sum()
    closed_form = total_variance / (np.array(sample_sizes) * squared_distance + total_variance)
    min_ratio = (ratios / aitchison_aitken_ratios).min()
    series = [
        Series("Aitchison-Aitken", sample_sizes, aitchison_aitken_ratios, "line-dots"),
        Series("pseudo-Bayes", sample_sizes, ratios, "line-dots"),
    ]
    return Theorem(
        "Beyond the paper",
        "The pseudo-Bayes kernel on the same models",
        "Its best weight is s / (n |p - u|² + s), where s = 1 - |p|². It ignores the distances "
        "between cells, so on a smooth model it gains less.",
        f"Centred f = 1 + x + x², δ = 1 and m = {model.m}.",
        [
            expect_all_near("Largest difference from that weight", bandwidths, closed_form, 1e-7),
            expect_at_least("Smallest ratio of its risk to Aitchison-Aitken's", min_ratio, 1),
        ],
        Plot("sample size n", "minimum MSSE over direct MSSE", series, log_axes="xy"),
    )


THEOREMS = (
    verify_cross_validation,
    verify_sparse_cross_validation,
    verify_kl_risk,
    verify_pseudo_bayes,
)
