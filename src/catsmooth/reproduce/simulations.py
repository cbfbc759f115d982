"""The simulations that several checks of Grund (1993) have in common."""

from functools import cached_property

import numpy as np

from catsmooth import theory
from catsmooth.api.fitting import fit_table
from catsmooth.arrays import Floats
from catsmooth.density.kernel.selection.criteria import CriterionName

TRUE_TABLE = np.array([[0.4, 0.3], [0.2, 0.1]])
SAMPLE_SIZES = (100, 1000, 10**4, 10**5, 10**6)
DEFAULT_SIZE = 10**4
LARGEST_SIZE = SAMPLE_SIZES[-1]
REPLICATIONS = 20_000
DEFAULT_SETTING = (
    f"2 by 2 table p = {tuple(TRUE_TABLE.ravel().tolist())}, nominal kernel, bandwidth by the "
    f"paper's least squares; {REPLICATIONS:,} samples, of n = {DEFAULT_SIZE:,} unless stated."
)
_LIMIT_DRAW_COUNT = 400_000


class SharedSimulations:
    """Simulations of `TRUE_TABLE`, with the bandwidth chosen by the paper's least squares.

    Attributes:
        rng: The generator of all random numbers on the page. Results therefore depend on the order
            in which the checks run.
        limits: The first-order constants of `TRUE_TABLE`.
        runs: The simulation for each of `SAMPLE_SIZES`.
    """

    def __init__(self, seed: int, *, replications: int = REPLICATIONS) -> None:
        """Simulate `replications` samples of each size."""
        self.rng = np.random.default_rng(seed)
        self.limits = theory.first_order(TRUE_TABLE)
        self.runs = {
            n: theory.simulate(
                TRUE_TABLE,
                n,
                criterion="prediction-error",
                replications=replications,
                random_state=self.rng,
            )
            for n in SAMPLE_SIZES
        }

    @cached_property
    def sample_optima(self) -> theory.ActualOptimum:
        """The bandwidth that minimizes the SSE of each sample of `LARGEST_SIZE`."""
        return theory.actual_optimum(TRUE_TABLE, self.runs[LARGEST_SIZE].counts)

    @cached_property
    def mean_gamma_limit(self) -> float:
        """`E[gamma]` under the limiting normal distribution of the sampling error."""
        errors = self.rng.multivariate_normal(
            np.zeros(TRUE_TABLE.size), self.limits.covariance, _LIMIT_DRAW_COUNT
        )
        bias = self.limits.bias.ravel()
        cosines = errors @ bias / np.linalg.norm(errors, axis=1) / np.linalg.norm(bias)
        return float(np.mean(np.minimum(cosines, 0) ** 2))

    def compute_bandwidth_ratios(self, n: int) -> Floats:
        """Return each sample's chosen bandwidth, divided by the one that minimizes the MSSE."""
        return self.runs[n].bandwidths[:, 0] / theory.optimal_bandwidth(TRUE_TABLE, n).bandwidth


def estimate_scaled_bias(run: theory.Simulation, n: int) -> Floats:
    """Return `n mean(k - y)`, which estimates `n (E[k] - p)` without the sampling error of `y`."""
    return (n * run.estimates - run.counts).mean(axis=0).ravel()


def estimate_scaled_covariance(tables: Floats, n: int) -> Floats:
    """Return `n` times the sample covariance matrix of the cells of a stack of `tables`."""
    return n * np.cov(tables.reshape(len(tables), -1).T)


def compute_mean_criterion(p: Floats, n: int, bandwidth: float, criterion: CriterionName) -> float:
    """Return the exact mean, over all samples, of the criterion value that `fit_table` reports."""
    run = theory.simulate(p, n, bandwidth=bandwidth, replications="all")
    fits = (fit_table(counts, bandwidth=bandwidth, criterion=criterion) for counts in run.counts)
    return float(run.weights @ [float(fit.criterion_value) for fit in fits])
