"""Checks of the theorems of Grund (1993) on the risk and the limits of the estimate.

Each Monte Carlo tolerance is at least five standard errors.
"""

import numpy as np
lazy from scipy import stats

from catsmooth import theory
from catsmooth.reproduce.checks import (
    Theorem,
    compute_max_error,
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
    estimate_scaled_bias,
    estimate_scaled_covariance,
)


def verify_exact_risk(simulations: SharedSimulations) -> Theorem:
    """Return the checks of (3.1) and (3.2) against an enumeration of all samples."""
    n, w, grid = 8, 0.3, np.linspace(0, 1, 101)
    curve, coarse_grid = theory.risk_curve(TRUE_TABLE, n, grid), grid[::10]
    enumerated_risks = [
        theory.simulate(TRUE_TABLE, n, bandwidth=bandwidth, replications="all").risk
        for bandwidth in coarse_grid
    ]
    mean_criterion = compute_mean_criterion(TRUE_TABLE, n, w, "prediction-error")
    expected_criterion = theory.risk(TRUE_TABLE, n - 1, w).total + 1 - (TRUE_TABLE**2).sum()
    series = [
        Series("MSSE (dots: all samples)", grid, curve.total),
        Series("", coarse_grid, enumerated_risks, "dots"),
        Series("squared bias", grid, curve.bias_squared),
        Series("variance", grid, curve.variance),
    ]
    return Theorem(
        "(3.1), (3.2)",
        "The exact risk, and its unbiased estimate",
        "MSSE = |Ap - p|² + tr(A S(p) A')/n. The least-squares criterion LS has the mean "
        "MSSE + 1 - |p|², with the MSSE taken at n - 1.",
        f"2 by 2 table p = {tuple(TRUE_TABLE.ravel().tolist())}; every sample of n = {n}.",
        [
            expect_all_near(
                "Formula against enumeration", curve.total[::10], enumerated_risks, 1e-13
            ),
            expect_near(f"Mean of LS at w = {w}", mean_criterion, expected_criterion, 1e-12),
        ],
        Plot("bandwidth w", "mean summed squared error", series),
    )


def verify_bias(simulations: SharedSimulations) -> Theorem:
    """Return the checks of Theorem 5.1, which compare the simulated bias with its limit."""
    limits = simulations.limits.bias.ravel()
    biases = np.array([estimate_scaled_bias(simulations.runs[n], n) for n in SAMPLE_SIZES])
    checks, series = [], []
    for index, limit in enumerate(limits):
        bias = biases[SAMPLE_SIZES.index(DEFAULT_SIZE), index]
        checks.append(expect_near(f"n times the bias of cell {index + 1}", bias, limit, 0.02))
        series.append(Series(f"cell {index + 1}", SAMPLE_SIZES, biases[:, index], "line-dots"))
        series.append(Series("", SAMPLE_SIZES, limit, "dashed"))
    return Theorem(
        "Theorem 5.1",
        "The bias is of order 1/n",
        "E[k] - p = b/n + O(1/n²), where b = κHp and κ = -tr(H S(p)) / |Hp|².",
        DEFAULT_SETTING,
        checks,
        Plot("sample size n", "n times the bias (dashed: b)", series, log_axes="x"),
    )


def verify_normal_limit(simulations: SharedSimulations) -> Theorem:
    """Return the checks of Theorems 5.2 and 5.3 on the covariance and normality of the estimate."""
    n, limits = LARGEST_SIZE, simulations.limits
    run = simulations.runs[n]
    z_scores = (run.estimates[:, 0, 0] - TRUE_TABLE[0, 0]) * np.sqrt(n / limits.covariance[0, 0])
    densities, edges = np.histogram(z_scores, 25, density=True)
    grid = np.linspace(-4, 4, 200)
    series = [
        Series("normal limit", grid, stats.norm.pdf(grid)),
        Series("simulated", (edges[1:] + edges[:-1]) / 2, densities, "dots"),
    ]
    covariance = estimate_scaled_covariance(run.estimates, n)
    kolmogorov_distance = stats.kstest(z_scores, "norm").statistic
    coverage = np.mean(np.abs(z_scores) < 1.96)
    return Theorem(
        "Theorems 5.2, 5.3",
        "The estimate is asymptotically normal",
        "n Cov(k) tends to S(p), n MSSE tends to 1 - |p|², and √n (k - p) has a normal limit.",
        f"The same table; the samples of n = {n:,}.",
        [
            expect_all_near(
                "Largest difference of n Cov(k) from S(p)", covariance, limits.covariance, 0.014
            ),
            expect_near("n MSSE", n * run.risk, limits.scaled_risk, 0.025),
            expect_at_most("Kolmogorov distance of cell 1", kolmogorov_distance, 0.02),
            expect_near("Coverage of its 95% interval", coverage, 0.95, 0.01),
        ],
        Plot("standardized error of cell 1", "density", series),
    )


def verify_error_distribution(simulations: SharedSimulations) -> Theorem:
    """Return the checks of Theorem 5.4, which compare the empirical and limiting CDFs of n SSE."""
    runs, grid = simulations.runs, np.linspace(0, 4, 161)
    scaled_errors = np.sort(DEFAULT_SIZE * runs[DEFAULT_SIZE].errors)
    limit_cdf = theory.error_law(TRUE_TABLE).cdf(grid)
    empirical_cdf = np.searchsorted(scaled_errors, grid) / len(scaled_errors)
    difference, large_sample_difference = (
        n * np.abs(runs[n].errors - runs[n].raw_errors).mean()
        for n in (DEFAULT_SIZE, 100 * DEFAULT_SIZE)
    )
    decay = large_sample_difference / difference
    series = [
        Series("limiting distribution", grid, limit_cdf),
        Series("simulated", grid[::6], empirical_cdf[::6], "dots"),
    ]
    return Theorem(
        "Theorem 5.4",
        "The distribution of the squared error",
        "n SSE converges in distribution to U'S(p)U for a standard normal U, and n times its "
        "difference from the SSE of the direct estimate tends to 0.",
        DEFAULT_SETTING,
        [
            expect_all_near("Largest difference between the CDFs", empirical_cdf, limit_cdf, 0.02),
            expect_at_most("Mean of n |SSE - direct SSE|", difference, 0.05),
            expect_near("Fraction of that mean left at 100 times the size", decay, 0.1, 0.01),
        ],
        Plot("n SSE", "distribution function", series),
    )


def verify_per_variable_bandwidths(simulations: SharedSimulations) -> Theorem:
    """Return the checks of Theorem 5.5, from a simulation with one bandwidth for each variable."""
    n, replications = 10**5, 400
    limits = theory.first_order(TRUE_TABLE, bandwidth="each")
    run = theory.simulate(
        TRUE_TABLE,
        n,
        bandwidth="each",
        criterion="prediction-error",
        replications=replications,
        random_state=simulations.rng,
    )
    first_scaled, second_scaled = (n * run.bandwidths).T
    bias = estimate_scaled_bias(run, n)
    covariance = estimate_scaled_covariance(run.estimates, n)
    direct_covariance = estimate_scaled_covariance(run.counts / n, n)
    series = [
        Series("samples", first_scaled, second_scaled, "dots"),
        Series("limit κ", limits.kappa[:1], limits.kappa[1:], "dots"),
    ]
    return Theorem(
        "Theorem 5.5",
        "One bandwidth for each variable",
        "Under A5 to A7 the same limits hold, with κ solving Gκ = g.",
        f"The same table; {replications} samples of n = {n:,}.",
        [
            expect_at_most("Assumptions that fail", len(theory.assumptions(TRUE_TABLE).failed), 0),
            expect_near("Mean of n w, first variable", first_scaled.mean(), limits.kappa[0], 0.03),
            expect_near(
                "Mean of n w, second variable", second_scaled.mean(), limits.kappa[1], 0.25
            ),
            expect_all_near("Largest difference from b", bias, limits.bias.ravel(), 0.025),
            expect_all_near(
                "Largest difference from the direct n Cov", covariance, direct_covariance, 0.001
            ),
        ],
        Plot("n w of the first variable", "n w of the second variable", series),
    )


def verify_consistency(simulations: SharedSimulations) -> Theorem:
    """Return the checks of Theorem 5.6, on a table that has a cell of probability zero."""
    p, max_errors = np.array([0.7, 0.3, 0]), []
    for n in SAMPLE_SIZES:
        run = theory.simulate(
            p, n, kernel="pseudo-bayes", criterion="prediction-error", random_state=simulations.rng
        )
        max_errors.append(compute_max_error(run.estimates, p))
    decay = max_errors[-1] / max_errors[0]
    series = [Series("simulated", SAMPLE_SIZES, max_errors, "line-dots")]
    return Theorem(
        "Theorem 5.6",
        "Consistency needs no assumptions",
        "k tends to p even where A1 to A4 fail.",
        "Pseudo-Bayes kernel and p = (0.7, 0.3, 0), which violates A1; 1,000 samples of each size.",
        [
            expect_at_most(f"Largest error at n = {LARGEST_SIZE:,}", max_errors[-1], 0.003),
            expect_at_most(f"As a fraction of that at n = {SAMPLE_SIZES[0]}", decay, 0.025),
        ],
        Plot("sample size n", "largest error", series, log_axes="xy"),
    )


def verify_sample_optimum_gain(simulations: SharedSimulations) -> Theorem:
    """Return the checks of Theorem 6.2, which compare each sample's exact gain with `gamma`."""
    n, optima = LARGEST_SIZE, simulations.sample_optima
    positive_mask = optima.bandwidth > 0
    direct_discrepancy = np.median(np.abs(optima.gain - optima.gamma)[positive_mask])
    gain_over_chosen = 1 - optima.error / simulations.runs[n].errors
    chosen_discrepancy = np.median(np.abs(gain_over_chosen - optima.gamma))
    small_sample_optima = theory.actual_optimum(TRUE_TABLE, simulations.runs[100].counts[:300])
    series = [
        Series("samples of n = 100", small_sample_optima.gamma, small_sample_optima.gain, "dots"),
        Series("equality", [0, 1], [0, 1], "dashed"),
    ]
    return Theorem(
        "Theorem 6.2",
        "The gain from the optimal bandwidth of each sample",
        "The minimizer w* of the SSE reduces it by the fraction gamma + O(1/√n), relative to both "
        "the direct estimate and the chosen bandwidth.",
        f"The same table; the checks use the samples of n = {n:,}.",
        [
            expect_at_most(
                "Median |gain - gamma| over the direct estimate, where w* > 0",
                direct_discrepancy,
                n**-0.5,
            ),
            expect_at_most(
                "Median |gain - gamma| over the chosen bandwidth", chosen_discrepancy, 10 * n**-0.5
            ),
            expect_near("Proportion of samples with w* > 0", np.mean(positive_mask), 0.5, 0.02),
            expect_near("Mean of gamma", optima.gamma.mean(), simulations.mean_gamma_limit, 0.012),
        ],
        Plot("gamma", "gain over the direct estimate", series),
    )


def verify_excess_risk(simulations: SharedSimulations) -> Theorem:
    """Return the checks of `FirstOrder.excess_risk` against an enumeration of all samples."""
    p, sample_sizes = [0.6, 0.3, 0.1], [5, 10, 20, 40, 80, 160, 320, 640]
    excess_risks = []
    for n in sample_sizes:
        run = theory.simulate(
            p, n, kernel="pseudo-bayes", criterion="prediction-error", replications="all"
        )
        excess_risks.append(n**2 * (run.risk - run.raw_risk))
    limit = theory.first_order(p, kernel="pseudo-bayes").excess_risk
    series = [
        Series("all samples", sample_sizes, excess_risks, "line-dots"),
        Series("limit", sample_sizes, limit, "dashed"),
    ]
    return Theorem(
        "Beyond the paper",
        "Smoothing can increase the risk",
        "With the bandwidth chosen from the data, n² (MSSE - direct MSSE) tends to "
        "2 ∇κ'S(p)Hp - |b|², which can be positive.",
        f"Pseudo-Bayes kernel and p = {tuple(p)}; every sample.",
        [
            expect_at_least("The limit", limit, 0),
            expect_near(f"Exact at n = {sample_sizes[-1]}", excess_risks[-1], limit, 0.01),
        ],
        Plot("sample size n", "n² (MSSE - direct MSSE)", series, log_axes="x"),
    )


THEOREMS = (
    verify_exact_risk,
    verify_bias,
    verify_normal_limit,
    verify_error_distribution,
    verify_per_variable_bandwidths,
    verify_consistency,
    verify_sample_optimum_gain,
    verify_excess_risk,
)
