"""The statements of Grund (1993) that disagree with exact computation, with their corrections."""

import numpy as np

from catsmooth import theory
from catsmooth.density.kernel.matrix.kernel import MatrixKernel
from catsmooth.reproduce.checks import (
    Erratum,
    expect_all_near,
    expect_at_least,
    expect_at_most,
    expect_near,
)
from catsmooth.reproduce.simulations import (
    LARGEST_SIZE,
    SharedSimulations,
)


def verify_errata(simulations: SharedSimulations) -> list[Erratum]:
    """Return all errata of the paper, each with its checks."""
    return [
        _verify_distance_definition(),
        _verify_ordinal_kernel(),
        _verify_assumption_a5(),
        _verify_bandwidth_limit(simulations),
        _verify_gamma_limit(simulations),
    ]


def _verify_distance_definition() -> Erratum:
    """Return the erratum for the distance after (2.6), which must make `A(0)` the identity."""
    matrix = theory.kernel_matrix((2, 2), 0)
    return Erratum(
        "After (2.6)",
        "The distance counts the variables that agree.",
        "It counts those that disagree. As printed, no cell keeps any weight at w = 0.",
        [expect_all_near("Corrected: largest entry of |A(0) - I|", matrix, np.eye(4), 1e-15)],
        is_possible_scan_error=True,
    )


def _verify_ordinal_kernel() -> Erratum:
    """Return the erratum for (2.4), from the row and column sums of two ordinal kernels."""
    proportional = theory.kernel_matrix(3, 0.5, ordered=[0])
    completed = theory.kernel_matrix(3, 0.5, kernel=MatrixKernel.ordinal(3))
    completed_sums = [completed.sum(axis=0), completed.sum(axis=1)]
    return Erratum(
        "(2.4)",
        "Proportional weights form a kernel for any distances.",
        "For ordinal distances they are not doubly stochastic. Completing the diagonal fixes this.",
        [
            expect_at_least("3 levels, w = 0.5: the middle row's sum", proportional[1].sum(), 1.01),
            expect_all_near(
                "Completed: largest difference of a sum from 1", completed_sums, 1, 1e-14
            ),
        ],
    )


def _verify_assumption_a5() -> Erratum:
    """Return the erratum for the remark on A5, from a 2 by 2 counterexample."""
    kappa = theory.first_order([[0.5, 0.3], [0.05, 0.15]], bandwidth="each").kappa_unconstrained
    return Erratum(
        "After Theorem 5.5",
        "Failures of A5 are tied to unequal numbers of levels.",
        "A5 also fails with equal ones.",
        [expect_at_most("p = (0.5, 0.3, 0.05, 0.15): first entry of G⁻¹g", kappa[0], 0)],
    )


def _verify_bandwidth_limit(simulations: SharedSimulations) -> Erratum:
    """Return the erratum for Theorem 6.1, which compares the chosen bandwidth with both optima."""
    n, sample_optima = LARGEST_SIZE, simulations.sample_optima.bandwidth
    bandwidths, positive_mask = simulations.runs[n].bandwidths[:, 0], sample_optima > 0
    sample_ratio = np.median(bandwidths[positive_mask] / sample_optima[positive_mask])
    risk_ratio = np.median(simulations.compute_bandwidth_ratios(n))
    return Erratum(
        "Theorem 6.1",
        "The chosen bandwidth approaches the sample's own optimum.",
        "It approaches the non-random minimizer of the MSSE.",
        [
            expect_at_most(f"n = {n:,}: median ratio to the sample's optimum", sample_ratio, 0.1),
            expect_near("Median ratio to the non-random optimum", risk_ratio, 1, 0.001),
        ],
        is_possible_scan_error=True,
    )


def _verify_gamma_limit(simulations: SharedSimulations) -> Erratum:
    """Return the erratum for the limit of `gamma`, from its simulated and limiting means."""
    mean_gamma = simulations.sample_optima.gamma.mean()
    return Erratum(
        "(6.4), (7.38), (7.39)",
        "The gain gamma tends to 0.",
        "It keeps a positive mean.",
        [
            expect_at_least(f"Mean of gamma at n = {LARGEST_SIZE:,}", mean_gamma, 0.1),
            expect_at_least(
                "Mean under the limiting distribution", simulations.mean_gamma_limit, 0.1
            ),
        ],
        is_possible_scan_error=True,
    )
