"""Checks of the bandwidth selectors and the truncated kernel of Grund (1993)."""

import numpy as np

from catsmooth import theory
from catsmooth.arrays import Floats
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.reproduce.checks import (
    Check,
    Theorem,
    expect_all_near,
    expect_at_least,
    expect_at_most,
    expect_near,
)
from catsmooth.reproduce.plots import Plot, Series
from catsmooth.reproduce.simulations import (
    DEFAULT_SETTING,
    DEFAULT_SIZE,
    LARGEST_SIZE,
    SAMPLE_SIZES,
    TRUE_TABLE,
    SharedSimulations,
    compute_mean_criterion,
)

_REPLICATIONS = 2000
_AT_LARGEST_SIZE = f"at n = {LARGEST_SIZE:,}"


def verify_least_squares(simulations: SharedSimulations) -> Theorem:
    """Return the checks of Theorem 6.1, on quantiles of the chosen over the optimal bandwidth."""

    def simulate_pseudo_bayes_ratios(n: int) -> Floats:
        run = theory.simulate(
            TRUE_TABLE,
            n,
            kernel="pseudo-bayes",
            criterion="prediction-error",
            replications=len(simulations.runs[n].errors),
            random_state=simulations.rng,
        )
        optimum = theory.optimal_bandwidth(TRUE_TABLE, n, kernel="pseudo-bayes")
        return run.bandwidths[:, 0] / optimum.bandwidth

    ratio_functions = {
        "Nominal": simulations.compute_bandwidth_ratios,
        "Pseudo-Bayes": simulate_pseudo_bayes_ratios,
    }
    checks, series = [], []
    for kernel_name, get_ratios in ratio_functions.items():
        quantiles = np.array([np.quantile(get_ratios(n), [0.05, 0.5, 0.95]) for n in SAMPLE_SIZES])
        name = f"{kernel_name}: distance of the 5% and 95% quantiles from 1"
        checks += [
            expect_all_near(name, quantiles[SAMPLE_SIZES.index(DEFAULT_SIZE)], 1, 0.1),
            expect_all_near(f"{kernel_name}: the same {_AT_LARGEST_SIZE}", quantiles[-1], 1, 0.01),
        ]
        series += [
            Series(f"{kernel_name}, 5% and 95%", SAMPLE_SIZES[1:], quantiles[1:, 0], "line-dots"),
            Series("", SAMPLE_SIZES[1:], quantiles[1:, 2], "line-dots"),
        ]
    scaled_optimum = LARGEST_SIZE * theory.optimal_bandwidth(TRUE_TABLE, LARGEST_SIZE).bandwidth
    name = f"n times the optimum {_AT_LARGEST_SIZE}"
    checks.append(expect_near(name, scaled_optimum, simulations.limits.kappa, 0.001))
    return Theorem(
        "Theorem 6.1",
        "Least squares finds the optimal bandwidth",
        "The chosen bandwidth, divided by the one that minimizes the MSSE, tends to 1.",
        f"{DEFAULT_SETTING} The pseudo-Bayes kernel uses separate samples.",
        checks,
        Plot("sample size n", "chosen over optimal bandwidth", series, log_axes="x"),
    )


def verify_plug_in(simulations: SharedSimulations) -> Theorem:
    """Return the checks of the plug-in bandwidth (7.29) against its formula and its limit."""
    runs = {
        n: theory.simulate(
            TRUE_TABLE,
            n,
            bandwidth="plugin",
            replications=_REPLICATIONS,
            random_state=simulations.rng,
        )
        for n in SAMPLE_SIZES
    }
    scaled_medians = [n * np.median(run.bandwidths) for n, run in runs.items()]
    run, kappa = runs[DEFAULT_SIZE], simulations.limits.kappa
    scaled_bandwidths = DEFAULT_SIZE * run.bandwidths[:5, 0]
    sample_kappas = [theory.first_order(counts / DEFAULT_SIZE).kappa for counts in run.counts[:5]]
    series = [
        Series("median", SAMPLE_SIZES, scaled_medians, "line-dots"),
        Series("κ", SAMPLE_SIZES, kappa, "dashed"),
    ]
    return Theorem(
        "(7.29)",
        "The plug-in bandwidth",
        "The optimal bandwidth is κ/n to first order, and κ may be estimated from the frequencies.",
        f"The same table; {_REPLICATIONS:,} samples of each size.",
        [
            expect_all_near(
                "Largest |n w - κ(y)| in five samples", scaled_bandwidths, sample_kappas, 1e-4
            ),
            expect_near(f"Median of n w {_AT_LARGEST_SIZE}", scaled_medians[-1], kappa, 0.01),
        ],
        Plot("sample size n", "n times the bandwidth", series, log_axes="x"),
    )


def verify_likelihood(simulations: SharedSimulations) -> Theorem:
    """Return the checks of the mean of the likelihood criterion, and of its bandwidth's limit."""
    scaled_medians, scaled_optima = [], []
    for n in SAMPLE_SIZES:
        run = theory.simulate(
            TRUE_TABLE, n, replications=_REPLICATIONS, random_state=simulations.rng
        )
        optimum = theory.optimal_bandwidth(TRUE_TABLE, n, loss="kullback-leibler")
        scaled_medians.append(n * np.median(run.bandwidths))
        scaled_optima.append(n * optimum.bandwidth)
    limit = simulations.limits.kappa_likelihood
    series = [
        Series("chosen, median", SAMPLE_SIZES, scaled_medians, "line-dots"),
        Series("minimum Kullback-Leibler risk", SAMPLE_SIZES, scaled_optima, "line-dots"),
        Series("limit", SAMPLE_SIZES, limit, "dashed"),
        Series("κ of least squares", SAMPLE_SIZES, simulations.limits.kappa, "dashed"),
    ]

    n, w = 8, 0.3
    mean_criterion = compute_mean_criterion(TRUE_TABLE, n, w, "likelihood")
    entropy = -(TRUE_TABLE * np.log(TRUE_TABLE)).sum()
    expected_criterion = entropy + theory.kl_risk(TRUE_TABLE, n - 1, w)
    return Theorem(
        "Beyond the paper",
        "Likelihood cross-validation",
        "Its mean is the entropy plus the Kullback-Leibler risk at n - 1. n times its bandwidth, "
        "and n times the minimizer of that risk, tend to (Σ Hp/p - tr H) / Σ (Hp)²/p, not to κ.",
        f"The same table; {_REPLICATIONS:,} samples of each size.",
        [
            expect_near(f"Its mean at n = {n}, w = {w}", mean_criterion, expected_criterion, 1e-11),
            expect_near(f"Median of n w {_AT_LARGEST_SIZE}", scaled_medians[-1], limit, 0.01),
            expect_near(f"n times the optimum {_AT_LARGEST_SIZE}", scaled_optima[-1], limit, 0.002),
        ],
        Plot("sample size n", "n times the bandwidth", series, log_axes="x"),
    )


def verify_truncated_kernel(simulations: SharedSimulations) -> Theorem:
    """Return the checks of the truncated kernel (2.6): its matrix, limit and assumptions."""
    p = np.arange(1, 13).reshape(2, 3, 2) / 78
    n, replications, kernel = 10**6, 200, AitchisonAitken(radius=1)
    run = theory.simulate(
        p,
        n,
        kernel=kernel,
        criterion="prediction-error",
        replications=replications,
        random_state=simulations.rng,
    )
    kappa_ratio = n * np.median(run.bandwidths) / theory.first_order(p).kappa
    failures = {"A2", "kernel"}.intersection(theory.assumptions(p, kernel=kernel).failed)
    identity_failures = theory.assumptions(p, kernel=AitchisonAitken(radius=0)).failed
    grid = np.linspace(0, 1, 51)
    series = [
        Series(name, grid, theory.risk_curve(p, 40, grid, kernel=AitchisonAitken(radius=h)).total)
        for name, h in (("h = 1", 1), ("h = 2", 2), ("no truncation", None))
    ]
    return Theorem(
        "(2.6)",
        "The truncated kernel",
        "Weights beyond a distance h are 0. On nominal variables the matrix stays doubly "
        "stochastic, and for h ≥ 1 the derivative H, and so every limit, is unchanged.",
        f"2 by 3 by 2 table with p proportional to 1, ..., 12; {replications} samples of "
        f"n = {n:,}.",
        [
            *_compare_truncated_matrices(p.shape, w=0.4),
            expect_near("h = 1: median of n w over the untruncated κ", kappa_ratio, 1, 0.005),
            expect_at_most("h = 1: failures of A2, or of double stochasticity", len(failures), 0),
            expect_at_least("h = 0: failures of A2", identity_failures.count("A2"), 1),
        ],
        Plot("bandwidth w", "MSSE at n = 40", series),
    )


def _compare_truncated_matrices(shape: tuple[int, ...], w: float) -> list[Check]:
    """Return checks of a nominal and an ordinal truncated kernel against the definition (2.6)."""
    cells = np.indices(shape).reshape(len(shape), -1).T
    differences = np.abs(cells[:, None] - cells)
    checks = []
    for name, h, kernel, ordered, distances in (
        ("Nominal", 1, AitchisonAitken(radius=1), None, (differences > 0).sum(axis=2)),
        ("Ordinal", 2, AitchisonAitken(max_distance=2), [1], differences.sum(axis=2)),
    ):
        weights = w**distances * (distances <= h)
        matrix = theory.kernel_matrix(shape, w, kernel=kernel, ordered=ordered)
        label = f"{name}, h = {h}: largest difference from the definition"
        checks.append(expect_all_near(label, matrix, weights / weights.sum(axis=0), 1e-14))
    return checks


THEOREMS = (verify_least_squares, verify_plug_in, verify_likelihood, verify_truncated_kernel)
